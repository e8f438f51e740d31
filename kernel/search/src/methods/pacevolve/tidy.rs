//! Keeping an island's pool small enough for a prompt: fewer ideas, and shorter histories.

use coevo_core::Result;
use coevo_core::text::cut;
use serde_json::json;

use super::PacEvolve;
use super::pool::{Idea, Pool, TEXT_BYTES};
use crate::reply::{fields, sentence};

impl PacEvolve<'_> {
    /// Consolidates a pool that has outgrown its size, and summarises each long history.
    pub(super) async fn tidied(&self, mut pool: Pool, label: String) -> Result<Pool> {
        if pool.ideas.len() > self.settings.pool && !self.search.policy_is_trainable() {
            self.consolidate(&mut pool, &label).await?;
        }
        pool.prune(self.settings.pool);
        for idea in &mut pool.ideas {
            if idea.history.len() >= self.settings.summarise_every {
                self.summarise(idea, &label).await?;
            }
        }
        Ok(pool)
    }

    /// Has a remote advisor join and drop ideas. If its reply is of no use, nothing changes.
    async fn consolidate(&self, pool: &mut Pool, label: &str) -> Result<()> {
        let variables = json!({
            "goal": self.search.goal,
            "context": self.in_words(&pool.ideas)?,
            "size": self.settings.pool,
        });
        let templates = &self.search.templates;
        let messages = templates.question("pacevolve/consolidate", &variables)?;
        let label = format!("consolidate/{label}");
        if let Ok(reply) = self.ask(&messages, "", label).await?
            && !reply.truncated
        {
            pool.regroup(&fields(reply.text(), &["keep"]));
        }
        Ok(())
    }

    /// Replaces the history of `idea` with the advisor's summary of it, or else with a count.
    async fn summarise(&self, idea: &mut Idea, label: &str) -> Result<()> {
        let templates = &self.search.templates;
        let variables = json!({
            "goal": self.search.goal,
            "context": self.in_words(std::slice::from_ref(idea))?,
        });
        let messages = templates.question("pacevolve/summarise", &variables)?;
        let prefill = templates.text("pacevolve/summary-prefill")?;
        let label = format!("summarise/{label}/{}", idea.id);
        let reply = self.ask(&messages, prefill, label).await?.ok();

        // A remote advisor gets no prefill, and may write the same heading itself.
        let written =
            reply.and_then(|reply| sentence(reply.text().trim_start().trim_start_matches(prefill)));
        let summary = match written {
            Some(summary) => summary,
            None => {
                let variables = json!({"summary": idea.summary, "count": idea.history.len()});
                templates.render("pacevolve/summary-fallback", &variables)?
            }
        };
        idea.summary = cut(summary.trim(), TEXT_BYTES).into();
        idea.history.clear();
        Ok(())
    }
}
