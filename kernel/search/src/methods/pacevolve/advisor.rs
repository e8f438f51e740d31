//! The advisor: it proposes ideas, judges their novelty and selects one experiment. It writes no code.
//!
//! A remote advisor answers each question in prose. A local one continues a prefill for one
//! sentence, and chooses by log-probability, so that even a tiny model gives usable advice.

use coevo_core::Result;
use coevo_core::abi::Message;
use coevo_core::service::trainer::Turn;
use coevo_core::text::cut;
use futures::future::try_join_all;
use serde_json::json;

use super::pool::{Idea, Pool, TEXT_BYTES};
use super::{PacEvolve, TrainOn};
use crate::edit::Fault;
use crate::prompt::{View, render};
use crate::propose::Said;
use crate::record::Outcome;
use crate::speech::{choice, fields, numbers, question, sentence};

/// One rollout's advice.
pub(super) struct Advice {
    /// The island's pool as the step began, then the ideas that were judged new.
    pub pool: Pool,
    /// The place of the chosen idea, and the experiment.
    pub selection: Result<(usize, String), Fault>,
    /// What the advisor is trained on.
    pub turns: Vec<Turn>,
    pub exchanges: Vec<String>,
}

impl Advice {
    fn keep(&mut self, said: &Said) {
        self.exchanges.push(said.key.clone());
        self.turns.push(said.turn.clone());
    }
}

impl PacEvolve<'_> {
    pub(super) async fn advise(&self, id: u64, view: &View, pool: &Pool) -> Result<Advice> {
        let unusable = Err(Fault::new(
            Outcome::Malformed,
            "the advisor proposed no idea",
        ));
        let mut advice = Advice {
            pool: pool.clone(),
            selection: unusable,
            turns: Vec::new(),
            exchanges: Vec::new(),
        };
        let proposed = self.propose_ideas(id, view, &mut advice).await?;
        for idea in self.novel(id, proposed, &mut advice).await? {
            advice.pool.add(idea);
        }
        if !advice.pool.0.is_empty() {
            if self.settings.train_on == TrainOn::Selection {
                advice.turns.clear();
            }
            advice.selection = self.select(id, view, &mut advice).await?;
        }
        Ok(advice)
    }

    async fn propose_ideas(&self, id: u64, view: &View, advice: &mut Advice) -> Result<Vec<Idea>> {
        let (settings, is_local) = (self.settings, self.policy.is_local());
        // A local advisor is sampled once for each idea.
        let (samples, count) = if is_local {
            (settings.ideas, 1)
        } else {
            (1, settings.ideas)
        };
        let mut view = showing(view, &advice.pool)?;
        view.extra.insert("count".into(), count.into());
        let template = settings
            .ideas_prompt
            .as_deref()
            .unwrap_or(include_str!("../../prompts/pacevolve/ideas.j2"));
        let messages = self.search.messages(template, &view)?;
        let opening = render(settings.idea_prefill.as_deref().unwrap_or(""), &view)?;
        let asked = (0..samples).map(|n| {
            self.say(
                &messages,
                format!("Idea: {opening}"),
                format!("ideas/{id}/{n}"),
            )
        });

        let mut ideas = Vec::new();
        for said in try_join_all(asked).await?.into_iter().flatten() {
            if said.truncated {
                advice.exchanges.push(said.key);
                advice.selection = Err(cut_short());
                continue;
            }
            advice.keep(&said);
            match is_local {
                true => ideas.extend(continued(&opening, &said)),
                false => ideas.extend(
                    fields(said.text(), &["idea"])
                        .iter()
                        .filter_map(|field| sentence(&field.text)),
                ),
            }
        }
        Ok(ideas
            .iter()
            .take(settings.ideas)
            .map(|text| Idea::new(text))
            .collect())
    }

    /// The `proposed` ideas that the advisor does not take for one of the pool.
    async fn novel(
        &self,
        id: u64,
        mut proposed: Vec<Idea>,
        advice: &mut Advice,
    ) -> Result<Vec<Idea>> {
        let known = advice.pool.0.clone();
        proposed.retain(|new| known.iter().all(|old| !old.says_the_same(new)));
        if known.is_empty() || proposed.is_empty() {
            return Ok(proposed);
        }
        let ask = |proposed: &[Idea]| {
            question(
                include_str!("../../prompts/pacevolve/novelty.j2"),
                &json!({"pool": known, "proposed": proposed}),
            )
        };
        let (label, mut repeats) = (format!("novelty/{id}"), Vec::new());
        if self.policy.is_local() {
            let mut rng = self.search.rng(&label);
            for (number, idea) in (1..).zip(proposed.chunks(1)) {
                let options = self
                    .policy
                    .weigh(&ask(idea)?, "Proposal 1:", &[" new".into(), " same".into()])
                    .await?;
                let Some((answer, turn)) = options.and_then(|options| options.draw(&mut rng))
                else {
                    continue;
                };
                advice.turns.push(turn);
                repeats.extend((answer == 1).then_some(number));
            }
        } else if let Some(said) = self.say(&ask(&proposed)?, String::new(), label).await? {
            advice.keep(&said);
            let is_repeat = |text: &str| {
                text.to_lowercase().starts_with("same")
                    && numbers(text)
                        .first()
                        .is_some_and(|n| (1..=known.len()).contains(n))
            };
            let judged = fields(said.text(), &["proposal"])
                .into_iter()
                .filter(|field| is_repeat(&field.text));
            repeats.extend(judged.flat_map(|field| field.numbers));
        }
        Ok((1..)
            .zip(proposed)
            .filter(|(number, _)| !repeats.contains(number))
            .map(|(_, idea)| idea)
            .collect())
    }

    async fn select(
        &self,
        id: u64,
        view: &View,
        advice: &mut Advice,
    ) -> Result<Result<(usize, String), Fault>> {
        let (search, label) = (self.search, format!("select/{id}"));
        let refused = || {
            Err(Fault::new(
                Outcome::Refused,
                "the advisor refused the request",
            ))
        };
        let mut view = showing(view, &advice.pool)?;
        let template = self
            .settings
            .select_prompt
            .as_deref()
            .unwrap_or(include_str!("../../prompts/pacevolve/select.j2"));
        let messages = search.messages(template, &view)?;

        let (mut weighed, mut prefill, mut opening) = (None, String::new(), String::new());
        if self.policy.is_local() {
            let numbers: Vec<_> = (1..=advice.pool.0.len())
                .map(|number| format!(" {number}"))
                .collect();
            let options = self.policy.weigh(&messages, "Choice:", &numbers).await?;
            let Some((place, turn)) =
                options.and_then(|options| options.draw(&mut search.rng(&label)))
            else {
                return Ok(refused());
            };
            view.extra.insert(
                "idea".into(),
                advice.pool.0[place].description.clone().into(),
            );
            opening = render(
                self.settings.experiment_prefill.as_deref().unwrap_or(""),
                &view,
            )?;
            (weighed, prefill) = (
                Some(place),
                format!("Choice:{}\nExperiment: {opening}", turn.text),
            );
            advice.turns.push(turn);
        }
        let Some(said) = self.say(&messages, prefill, label).await? else {
            return Ok(refused());
        };
        advice.keep(&said);
        if said.truncated {
            return Ok(Err(cut_short()));
        }
        let selection = match weighed {
            // An advisor with nothing to add has the idea carried out as it stands.
            Some(place) => Some((
                place,
                continued(&opening, &said)
                    .or(sentence(&opening))
                    .unwrap_or_default(),
            )),
            None => {
                let fields = fields(said.text(), &["choice", "experiment"]);
                let place = choice(&fields).and_then(|number| number.checked_sub(1));
                let experiment = fields
                    .into_iter()
                    .rfind(|field| field.label == "experiment")
                    .map(|field| field.text);
                place
                    .filter(|place| *place < advice.pool.0.len())
                    .zip(experiment)
            }
        };
        let form =
            "the advisor's reply lacks `Choice:` with the number of an idea, or `Experiment:`";
        Ok(selection.ok_or_else(|| Fault::new(Outcome::Malformed, form)))
    }

    /// Consolidates a pool that has outgrown its size, and summarises each long history.
    pub(super) async fn tidied(&self, mut pool: Pool, label: String) -> Result<Pool> {
        let size = self.settings.pool;
        if pool.0.len() > size && !self.policy.is_local() {
            let told = json!({"goal": self.search.goal, "context": describe(&pool)?, "size": size});
            let messages = question(
                include_str!("../../prompts/pacevolve/consolidate.j2"),
                &told,
            )?;
            let said = self
                .say(&messages, String::new(), format!("consolidate/{label}"))
                .await?;
            let kept = said
                .filter(|said| !said.truncated)
                .map(|said| fields(said.text(), &["keep"]));
            pool.regroup(
                kept.into_iter()
                    .flatten()
                    .map(|field| (field.numbers, field.text)),
            );
        }
        pool.prune(size);

        for idea in pool
            .0
            .iter_mut()
            .filter(|idea| idea.history.len() >= self.settings.summarise_every)
        {
            let told =
                json!({"goal": self.search.goal, "context": describe(&Pool(vec![idea.clone()]))?});
            let messages = question(include_str!("../../prompts/pacevolve/summarise.j2"), &told)?;
            let said = self
                .say(
                    &messages,
                    "Summary:".into(),
                    format!("summarise/{label}/{}", idea.id),
                )
                .await?;
            let summary = said
                .and_then(|said| sentence(said.text().trim_start().trim_start_matches("Summary:")));
            let summary = summary.unwrap_or_else(|| {
                format!(
                    "{} {} experiments were run.",
                    idea.summary,
                    idea.history.len()
                )
            });
            (idea.summary, idea.history) = (cut(summary.trim(), TEXT_BYTES).into(), Vec::new());
        }
        Ok(pool)
    }

    async fn say(
        &self,
        messages: &[Message],
        prefill: String,
        label: String,
    ) -> Result<Option<Said>> {
        let (prefill, tokens) = (
            Some(prefill.trim_end().into()),
            self.settings.sentence_tokens,
        );
        self.search
            .say(
                messages.to_vec(),
                prefill,
                tokens,
                self.policy.adapter(),
                &label,
            )
            .await
    }
}

fn cut_short() -> Fault {
    Fault::new(
        Outcome::Truncated,
        "the advisor's reply was cut at its token limit",
    )
}

/// The sentence that `opening` began and `said` ended.
fn continued(opening: &str, said: &Said) -> Option<String> {
    sentence(said.text()).and_then(|_| sentence(&format!("{}{}", opening.trim_end(), said.text())))
}

fn describe(pool: &Pool) -> Result<String> {
    render(
        include_str!("../../prompts/pacevolve/pool.j2"),
        &json!({"pool": pool}),
    )
}

/// `view` with `pool` as a variable, and in words as its context.
fn showing(view: &View, pool: &Pool) -> Result<View> {
    let mut view = View {
        context: describe(pool)?,
        ..view.clone()
    };
    view.extra.insert("pool".into(), json!(pool));
    Ok(view)
}
