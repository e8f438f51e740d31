//! The policy that a method trains, with every effect of the trainer passing through the journal.

use std::sync::Arc;

use coevo_core::abi::Message;
use coevo_core::service::journal::Entry;
use coevo_core::service::trainer::{Adapter, Objective, Optimiser, Sample, Step, Trainer, Turn};
use coevo_core::{ErrorKind, Result, hash};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use crate::Search;
use crate::record::{Phase, Update};
use crate::search::diverged;

/// The first adapter.
#[derive(Serialize, Deserialize)]
struct FirstAdapter(Adapter);

impl Entry for FirstAdapter {
    const KIND: &'static str = "first-adapter";
}

/// The mean token log-probability of each option, or the model's refusal, by a hash of the question.
#[derive(Serialize, Deserialize)]
struct Likelihoods(Result<Vec<f64>>);

impl Entry for Likelihoods {
    const KIND: &'static str = "likelihoods";
}

/// One trajectory of the policy, and what it earned.
#[derive(Clone, Debug, Default)]
pub struct Rollout {
    pub turns: Vec<Turn>,
    pub reward: f64,
    /// A supervised step ignores it.
    pub advantage: f64,
    /// A truncated rollout is recorded, and carries no loss.
    pub truncated: bool,
}

impl Rollout {
    fn carries_loss(&self) -> bool {
        !self.truncated && !self.turns.is_empty()
    }
}

pub struct Policy<'a> {
    search: &'a Search,
    /// Unset when the policy is not trained.
    adapter: Option<Adapter>,
    /// Earlier adapters that are not yet released.
    earlier: Vec<Adapter>,
    steps: u64,
    /// Held while options are weighed, so that a question asked twice at once is computed once.
    weighing: tokio::sync::Mutex<()>,
}

impl<'a> Policy<'a> {
    /// The run's policy. It is trained if it is local and the settings name an adapter to train.
    pub async fn start(search: &'a Search) -> Result<Self> {
        let mut policy = Self {
            search,
            adapter: None,
            earlier: Vec::new(),
            steps: 0,
            weighing: Default::default(),
        };
        match (policy.trainer(), search.settings.lora()) {
            (Some(trainer), Some(lora)) => {
                policy.adapter = Some(match search.journal().get("")? {
                    Some(FirstAdapter(adapter)) => adapter,
                    None => {
                        let seed = search.rng("adapter").random();
                        let first = FirstAdapter(trainer.start(&lora, seed).await?);
                        search.journal().put("", &first)?;
                        first.0
                    }
                });
            }
            (None, Some(_)) => search
                .services
                .progress
                .say(&search.settings.untrained(false).unwrap_or_default()),
            (_, None) => {}
        }
        Ok(policy)
    }

    fn trainer(&self) -> Option<&'a Arc<dyn Trainer>> {
        self.search.services.trainer.as_ref()
    }

    /// The weights as they are now, which a clone freezes. Unset when the policy is not trained.
    pub fn adapter(&self) -> Option<&Adapter> {
        self.adapter.as_ref()
    }

    /// Whether the policy has log-probabilities, trained or not.
    pub fn is_local(&self) -> bool {
        self.trainer().is_some()
    }

    /// A turn for each of `options` as the continuation of `prefill`, weighted by a softmax over
    /// their mean token log-probabilities. There is none if the policy is remote, or refuses.
    pub async fn weigh(
        &self,
        messages: &[Message],
        prefill: &str,
        options: &[String],
    ) -> Result<Option<Options>> {
        let Some(trainer) = self.trainer() else {
            return Ok(None);
        };
        let turn = |text: &String| Turn {
            messages: messages.to_vec(),
            prefill: prefill.into(),
            text: text.clone(),
            ..Turn::default()
        };
        let turns: Vec<_> = options.iter().map(turn).collect();
        let key = hash::of(&(&self.adapter, &turns));
        let _weighing = self.weighing.lock().await;
        let likelihoods = match self.search.journal().get(&key)? {
            Some(Likelihoods(stored)) => stored,
            None => {
                self.search.services.gateway.admit()?;
                // The floor keeps an impossible option a JSON number.
                let mean =
                    |all: &[f32]| f64::from(all.iter().sum::<f32>() / all.len() as f32).max(-1e4);
                let likelihoods = Likelihoods(match trainer.score(self.adapter(), &turns).await {
                    Err(error) if error.kind != ErrorKind::Refused => return Err(error),
                    scored => scored
                        .map(|scored| scored.iter().map(|option| mean(&option.logprobs)).collect()),
                });
                self.search.journal().put(&key, &likelihoods)?;
                likelihoods.0
            }
        };
        Ok(likelihoods.ok().map(|likelihoods| {
            let top = likelihoods.iter().copied().fold(f64::MIN, f64::max);
            let weighted = turns
                .into_iter()
                .zip(likelihoods)
                .map(|(turn, mean)| (turn, (mean - top).exp()));
            Options(weighted.enumerate().collect())
        }))
    }

    /// Takes one step and records it. Without a signal, it records a skipped step and never calls
    /// the trainer. A policy that is not trained does neither.
    pub async fn step(
        &mut self,
        objective: Objective,
        optimiser: Optimiser,
        groups: &[Vec<Rollout>],
    ) -> Result<()> {
        let (Some(trainer), Some(adapter)) = (self.trainer(), self.adapter.clone()) else {
            return Ok(());
        };
        let groups: Vec<_> = groups.iter().filter(|group| !group.is_empty()).collect();
        let phase = if objective == Objective::Supervised {
            Phase::Sft
        } else {
            Phase::Rl
        };
        let teaches = |rollout: &Rollout| {
            rollout.carries_loss() && (phase == Phase::Sft || rollout.advantage != 0.0)
        };
        let with_signal = groups
            .iter()
            .filter(|group| group.iter().any(teaches))
            .count();
        let samples = groups.iter().map(|group| {
            let kept = group.iter().filter(|rollout| rollout.carries_loss());
            kept.map(|rollout| Sample {
                turns: rollout.turns.clone(),
                advantage: rollout.advantage,
            })
            .collect()
        });
        let step = Step {
            adapter: adapter.clone(),
            objective,
            optimiser,
            groups: samples.collect(),
        };
        let each = |field: fn(&Rollout) -> f64| {
            groups
                .iter()
                .map(|group| group.iter().map(field).collect())
                .collect()
        };
        let mut update = Update {
            phase,
            after: self.search.proposals(),
            sha256: hash::of(&step),
            rewards: each(|rollout| rollout.reward),
            advantages: each(|rollout| rollout.advantage),
            groups_without_signal: (groups.len() - with_signal) as u64,
            adapter: Some(adapter.clone()),
            ..Update::default()
        };

        let key = self.steps.to_string();
        match self.search.journal().get::<Update>(&key)? {
            Some(stored) if stored.sha256 == update.sha256 => update = stored,
            Some(_) => return Err(diverged("training step", &key)),
            None => {
                if with_signal > 0 {
                    self.take(&**trainer, &step, &mut update).await?;
                }
                self.search.journal().put(&key, &update)?;
            }
        }
        self.steps += 1;
        if let Some(new) = update.adapter.filter(|new| *new != adapter) {
            self.earlier.push(adapter);
            self.adapter = Some(new);
        }
        Ok(())
    }

    async fn take(&self, trainer: &dyn Trainer, step: &Step, update: &mut Update) -> Result<()> {
        let progress = &self.search.services.progress;
        self.search.services.gateway.admit()?;
        progress.bar("training step", 0, 1);
        let report = trainer.step(step).await;
        progress.bar("training step", 1, 1);
        match report {
            Ok(report) => {
                let finite = |value: f64| value.is_finite().then_some(value);
                (update.loss, update.gradient_norm) =
                    (finite(report.loss), finite(report.gradient_norm));
                (update.entropy, update.tokens) = (finite(report.entropy), report.tokens);
                (update.updated, update.parameters_changed) =
                    (report.updated, report.parameters_changed);
                update.adapter = Some(report.adapter);
            }
            Err(error) if error.kind == ErrorKind::Refused => {
                progress.warn(&format!("a training step was skipped: {}", error.cause));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Deletes every earlier adapter but `keep`. Call it at a barrier, where all that those adapters
    /// wrote is in the journal, and keep any that the method would still use with a larger budget.
    pub async fn release_earlier(&mut self, keep: Option<&Adapter>) -> Result<()> {
        let Some(trainer) = self.trainer() else {
            return Ok(());
        };
        for adapter in std::mem::take(&mut self.earlier) {
            if Some(&adapter) == keep {
                self.earlier.push(adapter);
            } else if !self.search.is_replay() {
                trainer.release(&adapter).await?;
            }
        }
        Ok(())
    }
}

/// What [`Policy::weigh`] found: each option's place, turn and weight.
pub struct Options(Vec<(usize, (Turn, f64))>);

impl Options {
    /// Draws one option: its place, and the turn to train on.
    pub fn draw(&self, rng: &mut hash::Rng) -> Option<(usize, Turn)> {
        let (place, (turn, _)) = self
            .0
            .choose_weighted(rng, |(_, (_, weight))| *weight)
            .ok()?;
        Some((*place, turn.clone()))
    }
}

/// Each reward less the mean. Equal rewards give exact zeros, which rounding alone would not.
pub fn centred(rewards: &[f64]) -> Vec<f64> {
    let mean = coevo_core::evaluate::mean(rewards).unwrap_or(0.0);
    let centre = |reward: &f64| {
        if (reward - mean).abs() <= 1e-12 * mean.abs() {
            0.0
        } else {
            reward - mean
        }
    };
    rewards.iter().map(centre).collect()
}
