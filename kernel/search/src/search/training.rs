//! The policy that a method trains. Every result of the trainer passes through the journal.

use std::sync::Mutex;

use coevo_core::abi::Message;
use coevo_core::evaluate::mean;
use coevo_core::hash::{self, Rng};
use coevo_core::service::journal::Entry;
use coevo_core::service::model::Sampled;
use coevo_core::service::trainer::{
    Adapter, Lora, Objective, Optimiser, Sample, Step, Trainer, Turn,
};
use coevo_core::{Error, ErrorKind, Result, lock};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use super::{Search, diverged};
use crate::record::{Phase, Update};

/// Stands in for the log-probability of an impossible option, because JSON has no infinity.
const LEAST_LOG_PROBABILITY: f64 = -1e4;

/// A reward that differs from the mean by at most this share of it differs only by rounding.
const ROUNDING: f64 = 1e-12;

/// The adapter that training began with. Its key is empty.
#[derive(Serialize, Deserialize)]
struct FirstAdapter(Adapter);

impl Entry for FirstAdapter {
    const KIND: &'static str = "first-adapter";
}

/// The mean token log-probability of each option of a choice, or the model's refusal. Its key is a
/// hash of the adapter and the options.
#[derive(Serialize, Deserialize)]
struct Likelihoods(Result<Vec<f64>>);

impl Entry for Likelihoods {
    const KIND: &'static str = "likelihoods";
}

/// The kinds under which the journal holds the trainer's answers.
pub const TRAINER_KINDS: [&str; 2] = [FirstAdapter::KIND, Likelihoods::KIND];

/// One trajectory of the policy, and what it earned.
#[derive(Clone, Debug, Default)]
pub struct Rollout {
    pub turns: Vec<Turn>,
    pub reward: f64,
    /// A supervised step ignores it.
    pub advantage: f64,
    /// Whether the reward is the penalty for an invalid reply.
    pub invalid: bool,
    /// A truncated rollout is recorded, and carries no loss.
    pub truncated: bool,
}

impl Rollout {
    pub fn carries_loss(&self) -> bool {
        !self.truncated && !self.turns.is_empty()
    }
}

pub struct Policy<'a> {
    search: &'a Search,
    weights: Mutex<Weights>,
    /// Held while options are weighed, so that a question asked twice at once is computed once.
    weighing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Weights {
    /// Unset when the policy is not trained.
    adapter: Option<Adapter>,
    /// Earlier adapters that are not yet released.
    earlier: Vec<Adapter>,
    steps: u64,
}

impl Weights {
    /// Takes the earlier adapters, but for `keep` and the latest.
    fn take_needless(&mut self, keep: Option<&Adapter>) -> Vec<Adapter> {
        let all_but_latest = ..self.earlier.len().saturating_sub(1);
        let is_needless = |adapter: &mut Adapter| Some(&*adapter) != keep;
        let needless = self.earlier.extract_if(all_but_latest, is_needless);
        needless.collect()
    }
}

impl<'a> Policy<'a> {
    /// The run's policy. It is trained if its model can be, and the method has an adapter to train.
    pub async fn start(search: &'a Search) -> Result<Self> {
        let policy = Self {
            search,
            weights: Mutex::default(),
            weighing: tokio::sync::Mutex::default(),
        };
        let Some(lora) = search.settings.lora() else {
            return Ok(policy);
        };
        if let Some(trainer) = policy.trainer() {
            let adapter = policy.first_adapter(trainer, &lora).await?;
            lock(&policy.weights).adapter = Some(adapter);
        } else if let Some(reason) = search.settings.why_untrained(false) {
            search.services.progress.say(&reason);
        }
        Ok(policy)
    }

    async fn first_adapter(&self, trainer: &dyn Trainer, lora: &Lora) -> Result<Adapter> {
        let journal = self.search.journal();
        if let Some(FirstAdapter(adapter)) = journal.get("")? {
            return Ok(adapter);
        }
        self.stop_if_offline("adapters")?;
        let seed = self.search.rng("adapter").random();
        let adapter = trainer.start(lora, seed).await?;
        journal.put("", &FirstAdapter(adapter.clone()))?;
        Ok(adapter)
    }

    fn trainer(&self) -> Option<&'a dyn Trainer> {
        self.search.services.trainer.as_deref()
    }

    /// An offline search ends where it would have to ask the trainer for one of these `results`.
    fn stop_if_offline(&self, results: &str) -> Result<()> {
        if self.search.is_offline() {
            let cause = format!("the journal holds no more {results}");
            return Err(Error::stopped(cause));
        }
        Ok(())
    }

    /// The weights as they are now, which no step changes. Unset when the policy is not trained.
    pub fn adapter(&self) -> Option<Adapter> {
        lock(&self.weights).adapter.clone()
    }

    /// Weighs each of `options` as the continuation of `prefill`, by a softmax over their mean
    /// token log-probabilities. A policy that is remote, or that refuses, gives an empty choice.
    pub async fn weigh(
        &self,
        messages: &[Message],
        prefill: &str,
        options: &[impl AsRef<str>],
    ) -> Result<Choice> {
        let Some(trainer) = self.trainer() else {
            return Ok(Choice::default());
        };
        let mut turns = Vec::new();
        for text in options {
            turns.push(Turn {
                messages: messages.to_vec(),
                prefill: prefill.into(),
                text: text.as_ref().into(),
                ..Turn::default()
            });
        }
        match self.likelihoods(trainer, &turns).await? {
            Likelihoods(Ok(means)) => Ok(Choice::by_softmax(turns, &means)),
            Likelihoods(Err(_)) => Ok(Choice::default()),
        }
    }

    async fn likelihoods(&self, trainer: &dyn Trainer, turns: &[Turn]) -> Result<Likelihoods> {
        let journal = self.search.journal();
        let adapter = self.adapter();
        let key = hash::of(&(&adapter, turns));
        let _weighing = self.weighing.lock().await;
        if let Some(stored) = journal.get(&key)? {
            return Ok(stored);
        }
        self.stop_if_offline("log-probabilities")?;
        self.search.services.gateway.admit()?;
        let likelihoods = match trainer.score(adapter.as_ref(), turns).await {
            Ok(scored) => Likelihoods(Ok(scored.iter().map(mean_log_probability).collect())),
            Err(error) if error.kind == ErrorKind::Refused => Likelihoods(Err(error)),
            Err(error) => return Err(error),
        };
        journal.put(&key, &likelihoods)?;
        Ok(likelihoods)
    }

    /// Takes one step and records it. Without a signal, it records a skipped step and never calls
    /// the trainer. A policy that is not trained does neither.
    pub async fn step(
        &self,
        objective: Objective,
        optimiser: Optimiser,
        groups: &[Vec<Rollout>],
    ) -> Result<()> {
        let (Some(trainer), Some(adapter)) = (self.trainer(), self.adapter()) else {
            return Ok(());
        };
        let groups: Vec<_> = groups.iter().filter(|group| !group.is_empty()).collect();
        let step = Step {
            adapter: adapter.clone(),
            objective,
            optimiser,
            groups: groups.iter().map(|group| samples(group)).collect(),
        };
        let mut update = self.skipped_update(&step, &groups);

        let journal = self.search.journal();
        let key = lock(&self.weights).steps.to_string();
        match journal.get::<Update>(&key)? {
            Some(stored) if stored.sha256 == update.sha256 => update = stored,
            Some(_) => return Err(diverged("training step", &key)),
            None => {
                if update.groups_without_signal < groups.len() as u64 {
                    self.train(trainer, &step, &mut update).await?;
                }
                self.search.add_record(&key, &update)?;
            }
        }
        tracing::debug!(
            step = key,
            phase = ?update.phase,
            updated = update.updated,
            loss = update.loss,
            groups_without_signal = update.groups_without_signal,
            "recorded a training step"
        );
        let mut weights = lock(&self.weights);
        weights.steps += 1;
        if let Some(new) = update.adapter
            && new != adapter
        {
            weights.earlier.push(adapter);
            weights.adapter = Some(new);
        }
        Ok(())
    }

    /// The record of `step`, as it stands if the trainer is not called.
    fn skipped_update(&self, step: &Step, groups: &[&Vec<Rollout>]) -> Update {
        let phase = match step.objective {
            Objective::Supervised => Phase::Sft,
            _ => Phase::Rl,
        };
        let has_signal = |rollout: &Rollout| {
            rollout.carries_loss() && (phase == Phase::Sft || rollout.advantage != 0.0)
        };
        let mut update = Update {
            phase,
            after: self.search.proposals(),
            sha256: hash::of(step),
            adapter: Some(step.adapter.clone()),
            ..Update::default()
        };
        for group in groups {
            let rewards = group.iter().map(|rollout| rollout.reward);
            update.rewards.push(rewards.collect());
            let advantages = group.iter().map(|rollout| rollout.advantage);
            update.advantages.push(advantages.collect());
            if !group.iter().any(has_signal) {
                update.groups_without_signal += 1;
            }
        }
        update
    }

    /// Has the trainer take `step`, and adds its report to `update`. A refused step stays skipped.
    async fn train(&self, trainer: &dyn Trainer, step: &Step, update: &mut Update) -> Result<()> {
        self.stop_if_offline("training steps")?;
        self.search.services.gateway.admit()?;
        let progress = &self.search.services.progress;
        progress.bar("training step", 0, 1);
        let report = trainer.step(step).await;
        progress.bar("training step", 1, 1);
        let report = match report {
            Ok(report) => report,
            Err(error) if error.kind == ErrorKind::Refused => {
                progress.warn(&format!("a training step was skipped: {}", error.cause));
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        let finite = |value: f64| value.is_finite().then_some(value);
        update.loss = finite(report.loss);
        update.gradient_norm = finite(report.gradient_norm);
        update.entropy = finite(report.entropy);
        update.tokens = report.tokens;
        update.updated = report.updated;
        update.parameters_changed = report.parameters_changed;
        update.adapter = Some(report.adapter);
        Ok(())
    }

    /// Deletes the earlier adapters. Call it only when all that they wrote is in the journal, and
    /// `keep` any that the method would still use with a larger budget.
    ///
    /// What the last step needed stays until the next, so a journal that loses its end, as in a
    /// careless copy, can take that step again.
    pub async fn release_earlier(&self, keep: Option<&Adapter>) -> Result<()> {
        let Some(trainer) = self.trainer() else {
            return Ok(());
        };
        let needless = lock(&self.weights).take_needless(keep);
        if needless.is_empty() || self.search.is_offline() {
            return Ok(());
        }
        self.search.journal().sync()?;
        for adapter in needless {
            trainer.release(&adapter).await?;
        }
        Ok(())
    }
}

/// The rollouts of `group` that carry a loss, as the trainer takes them.
fn samples(group: &[Rollout]) -> Vec<Sample> {
    group
        .iter()
        .filter(|rollout| rollout.carries_loss())
        .map(|rollout| Sample {
            turns: rollout.turns.clone(),
            advantage: rollout.advantage,
        })
        .collect()
}

fn mean_log_probability(sampled: &Sampled) -> f64 {
    let mean = sampled.logprobs.iter().sum::<f32>() / sampled.logprobs.len() as f32;
    f64::from(mean).max(LEAST_LOG_PROBABILITY)
}

/// Options that the policy has weighed.
#[derive(Default)]
pub struct Choice {
    options: Vec<WeightedOption>,
}

#[derive(Clone)]
pub struct WeightedOption {
    /// Its index among the options that were offered.
    pub index: usize,
    /// The option as the policy's reply, on which it can be trained.
    pub turn: Turn,
    weight: f64,
}

impl Choice {
    fn by_softmax(turns: Vec<Turn>, log_probabilities: &[f64]) -> Self {
        let highest = log_probabilities.iter().copied().fold(f64::MIN, f64::max);
        let mut options = Vec::new();
        for (turn, log_probability) in turns.into_iter().zip(log_probabilities) {
            options.push(WeightedOption {
                index: options.len(),
                turn,
                weight: (log_probability - highest).exp(),
            });
        }
        Self { options }
    }

    /// Draws one option by weight, if there is any.
    pub fn draw(&self, rng: &mut Rng) -> Option<WeightedOption> {
        let drawn = self.options.choose_weighted(rng, |option| option.weight);
        drawn.ok().cloned()
    }
}

/// Options for [`Policy::weigh`] that are numbers, each with the space that follows a prefill.
pub fn numbered_options(numbers: impl Iterator<Item = usize>) -> Vec<String> {
    numbers.map(|number| format!(" {number}")).collect()
}

/// Each reward less the mean. Equal rewards give exact zeros, which rounding alone would not.
pub fn centred(rewards: &[f64]) -> Vec<f64> {
    let mean = mean(rewards).unwrap_or(0.0);
    let centre = |reward: &f64| {
        if (reward - mean).abs() <= ROUNDING * mean.abs() {
            0.0
        } else {
            reward - mean
        }
    };
    rewards.iter().map(centre).collect()
}
