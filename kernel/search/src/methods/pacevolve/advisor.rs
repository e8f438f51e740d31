//! The advisor: it proposes ideas, judges their novelty and selects one experiment.
//!
//! A remote advisor answers each question in prose. A local one continues a prefill for one
//! sentence, and chooses by log-probability, so that even a tiny model gives usable advice.

use coevo_core::Result;
use coevo_core::abi::Message;
use coevo_core::service::trainer::Turn;
use futures::future::try_join_all;
use serde_json::json;

use super::pool::{Idea, Pool};
use super::{PacEvolve, TrainOn};
use crate::edit::Fault;
use crate::prompt::View;
use crate::record::Outcome;
use crate::reply::{ModelReply, choice, fields, numbers, sentence};
use crate::search::{AdviceRequest, Refusal, numbered_options};

/// One rollout's advice.
pub(super) struct Advice {
    /// The island's pool as the step began, then the ideas that were judged new.
    pub pool: Pool,
    /// What to try, or why the advice is unusable.
    pub selection: Result<Selection, Fault>,
    /// What the advisor is trained on.
    pub turns: Vec<Turn>,
    pub exchanges: Vec<String>,
    /// The key of the last exchange in which the advisor refused.
    pub refused: Option<String>,
}

pub(super) struct Selection {
    /// The index of the chosen idea in the advice's pool.
    pub idea_index: usize,
    pub experiment: String,
}

impl Advice {
    /// The reply in `answer`. A refusal is noted.
    fn unless_refused(&mut self, answer: Result<ModelReply, Refusal>) -> Option<ModelReply> {
        answer
            .map_err(|refusal| self.refused = Some(refusal.exchange))
            .ok()
    }

    fn add_reply(&mut self, reply: &ModelReply) {
        self.exchanges.push(reply.exchange.clone());
        self.turns.push(reply.turn.clone());
    }
}

impl PacEvolve<'_> {
    /// The advice for the rollout `id`, on the parent in `view` and its island's `pool`.
    pub(super) async fn advise(&self, id: u64, view: &View, pool: &Pool) -> Result<Advice> {
        let no_idea = Fault::new(Outcome::Malformed, "the advisor proposed no idea");
        let mut advice = Advice {
            pool: pool.clone(),
            selection: Err(no_idea),
            turns: Vec::new(),
            exchanges: Vec::new(),
            refused: None,
        };
        let proposed = self.propose_ideas(id, view, &mut advice).await?;
        for idea in self.keep_novel(id, proposed, &mut advice).await? {
            advice.pool.add(idea);
        }
        if advice.pool.ideas.is_empty() {
            return Ok(advice);
        }
        if self.settings.train_on == TrainOn::Selection {
            advice.turns.clear();
        }
        advice.selection = self.select(id, view, &mut advice).await?;
        Ok(advice)
    }

    async fn propose_ideas(&self, id: u64, view: &View, advice: &mut Advice) -> Result<Vec<Idea>> {
        let settings = self.settings;
        let templates = &self.search.templates;
        let is_local = self.search.policy_is_trainable();
        // A local advisor is sampled once for each idea. A remote one gives all in one reply.
        let samples = if is_local { settings.ideas } else { 1 };
        let mut view = self.with_pool(view, &advice.pool)?;
        view.set("count", settings.ideas / samples);

        let template = templates.own_or(&settings.ideas_prompt, "pacevolve/ideas")?;
        let messages = self.search.messages(template, &view)?;
        let opening = templates.render_optional(&settings.idea_prefill, &view)?;
        let prefill = templates.render("pacevolve/idea-prefill", &json!({"opening": opening}))?;
        let asking = (0..samples).map(|n| self.ask(&messages, &prefill, format!("ideas/{id}/{n}")));

        let mut texts = Vec::new();
        for answer in try_join_all(asking).await? {
            let Some(reply) = advice.unless_refused(answer) else {
                continue;
            };
            if reply.truncated {
                advice.exchanges.push(reply.exchange);
                advice.selection = Err(cut_short());
                continue;
            }
            advice.add_reply(&reply);
            if is_local {
                texts.extend(reply.sentence_after(&opening));
            } else {
                let ideas = fields(reply.text(), &["idea"]);
                texts.extend(ideas.iter().filter_map(|idea| sentence(&idea.text)));
            }
        }
        texts.truncate(settings.ideas);
        Ok(texts.iter().map(|text| Idea::new(text)).collect())
    }

    /// The `proposed` ideas that repeat none of the pool, in their words or in the advisor's view.
    async fn keep_novel(
        &self,
        id: u64,
        mut proposed: Vec<Idea>,
        advice: &mut Advice,
    ) -> Result<Vec<Idea>> {
        let known = &advice.pool.ideas;
        proposed.retain(|new| known.iter().all(|old| !old.says_the_same(new)));
        if known.is_empty() || proposed.is_empty() {
            return Ok(proposed);
        }
        let label = format!("novelty/{id}");
        let repeats = if self.search.policy_is_trainable() {
            self.weigh_repeats(&proposed, advice, label).await?
        } else {
            self.ask_for_repeats(&proposed, advice, label).await?
        };
        let numbered = (1..).zip(proposed);
        let novel = numbered.filter(|(number, _)| !repeats.contains(number));
        Ok(novel.map(|(_, idea)| idea).collect())
    }

    fn novelty_question(&self, known: &Pool, proposed: &[Idea]) -> Result<Vec<Message>> {
        let variables = json!({"pool": known, "proposed": proposed});
        let templates = &self.search.templates;
        templates.question("pacevolve/novelty", &variables)
    }

    /// The numbers, from 1, of the `proposed` ideas that a local advisor takes for known ones.
    async fn weigh_repeats(
        &self,
        proposed: &[Idea],
        advice: &mut Advice,
        label: String,
    ) -> Result<Vec<usize>> {
        let templates = &self.search.templates;
        let prefill = templates.text("pacevolve/novelty-prefill")?;
        let new = templates.text("pacevolve/novelty-new")?;
        let same = templates.text("pacevolve/novelty-same")?;
        let mut rng = self.search.rng(&label);
        let mut repeats = Vec::new();
        for (number, idea) in (1..).zip(proposed) {
            let messages = self.novelty_question(&advice.pool, std::slice::from_ref(idea))?;
            let choice = self.policy.weigh(&messages, prefill, &[new, same]).await?;
            if let Some(answer) = choice.draw(&mut rng) {
                if answer.turn.text == same {
                    repeats.push(number);
                }
                advice.turns.push(answer.turn);
            }
        }
        Ok(repeats)
    }

    /// The numbers, from 1, of the `proposed` ideas that a remote advisor takes for known ones.
    async fn ask_for_repeats(
        &self,
        proposed: &[Idea],
        advice: &mut Advice,
        label: String,
    ) -> Result<Vec<usize>> {
        let messages = self.novelty_question(&advice.pool, proposed)?;
        let Some(reply) = advice.unless_refused(self.ask(&messages, "", label).await?) else {
            return Ok(Vec::new());
        };
        advice.add_reply(&reply);
        let known_numbers = 1..=advice.pool.ideas.len();
        let mut repeats = Vec::new();
        for field in fields(reply.text(), &["proposal"]) {
            let named = numbers(&field.text);
            let names_known_idea = named.first().is_some_and(|n| known_numbers.contains(n));
            if field.text.to_lowercase().starts_with("same") && names_known_idea {
                repeats.extend(field.numbers);
            }
        }
        Ok(repeats)
    }

    /// The idea and the experiment that the advisor selects from its pool.
    async fn select(
        &self,
        id: u64,
        view: &View,
        advice: &mut Advice,
    ) -> Result<Result<Selection, Fault>> {
        let view = self.with_pool(view, &advice.pool)?;
        let own = &self.settings.select_prompt;
        let template = self.search.templates.own_or(own, "pacevolve/select")?;
        let messages = self.search.messages(template, &view)?;
        let label = format!("select/{id}");
        if self.search.policy_is_trainable() {
            return self.select_locally(&messages, view, advice, label).await;
        }
        let reply = advice.unless_refused(self.ask(&messages, "", label).await?);
        let idea_count = advice.pool.ideas.len();
        Ok(whole_reply(reply, advice).and_then(|reply| {
            read_selection(reply.text(), idea_count).ok_or_else(|| {
                let reason = "the advisor's reply lacks `Choice:` with the number of an idea, or \
                              `Experiment:`";
                Fault::new(Outcome::Malformed, reason)
            })
        }))
    }

    /// A local advisor draws the idea by log-probability, and then writes the experiment.
    async fn select_locally(
        &self,
        messages: &[Message],
        mut view: View,
        advice: &mut Advice,
        label: String,
    ) -> Result<Result<Selection, Fault>> {
        let templates = &self.search.templates;
        let options = numbered_options(1..=advice.pool.ideas.len());
        let prefill = templates.text("pacevolve/choice-prefill")?;
        let choice = self.policy.weigh(messages, prefill, &options).await?;
        let Some(drawn) = choice.draw(&mut self.search.rng(&label)) else {
            return Ok(Err(refused()));
        };

        view.set("idea", &advice.pool.ideas[drawn.index].description);
        let opening = templates.render_optional(&self.settings.experiment_prefill, &view)?;
        let chosen = format!("{prefill}{}", drawn.turn.text);
        let variables = json!({"chosen": chosen, "opening": opening});
        let prefill = templates.render("pacevolve/experiment-prefill", &variables)?;
        advice.turns.push(drawn.turn);

        let reply = advice.unless_refused(self.ask(messages, &prefill, label).await?);
        Ok(whole_reply(reply, advice).map(|reply| {
            // An advisor with nothing to add has the idea carried out as it stands.
            let experiment = reply.sentence_after(&opening).or(sentence(&opening));
            Selection {
                idea_index: drawn.index,
                experiment: experiment.unwrap_or_default(),
            }
        }))
    }

    /// The advisor's reply, unless it refuses. Only a local advisor gets `prefill`.
    pub(super) async fn ask(
        &self,
        messages: &[Message],
        prefill: &str,
        label: String,
    ) -> Result<Result<ModelReply, Refusal>> {
        let request = AdviceRequest {
            messages: messages.to_vec(),
            prefill: Some(prefill.trim_end().into()),
            max_tokens: self.settings.sentence_tokens,
            adapter: self.policy.adapter(),
        };
        self.search.ask_for_advice(request, &label).await
    }

    /// `ideas` and their experiments, as a prompt lists them.
    pub(super) fn in_words(&self, ideas: &[Idea]) -> Result<String> {
        let variables = json!({"pool": ideas});
        self.search.templates.render("pacevolve/pool", &variables)
    }

    /// `view` with `pool` as a variable, and in words as its context.
    fn with_pool(&self, view: &View, pool: &Pool) -> Result<View> {
        let mut view = view.clone();
        view.context = self.in_words(&pool.ideas)?;
        view.set("pool", pool);
        Ok(view)
    }
}

/// Adds `reply` to `advice`, and gives it back unless it was refused or cut short.
fn whole_reply(reply: Option<ModelReply>, advice: &mut Advice) -> Result<ModelReply, Fault> {
    let reply = reply.ok_or_else(refused)?;
    advice.add_reply(&reply);
    if reply.truncated {
        return Err(cut_short());
    }
    Ok(reply)
}

/// Reads `Choice:`, which counts from 1 among `idea_count` ideas, and `Experiment:`.
fn read_selection(reply: &str, idea_count: usize) -> Option<Selection> {
    let fields = fields(reply, &["choice", "experiment"]);
    let idea_index = choice(&fields)?.checked_sub(1)?;
    let experiment = fields.iter().rfind(|field| field.label == "experiment")?;
    (idea_index < idea_count).then(|| Selection {
        idea_index,
        experiment: experiment.text.clone(),
    })
}

fn refused() -> Fault {
    Fault::new(Outcome::Refused, "the advisor refused the request")
}

fn cut_short() -> Fault {
    let reason = "the advisor's reply was cut at its token limit";
    Fault::new(Outcome::Truncated, reason)
}
