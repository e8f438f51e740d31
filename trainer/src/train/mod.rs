//! Scoring trajectories, and the gradient of a step's loss.
//!
//! `service` takes a step: it turns the samples into trajectories, `pack` puts those in batches,
//! [`loss_with`] runs them against the `objective`, and `adam` updates the weights.

pub mod adam;
pub mod objective;
pub mod pack;
mod service;

use std::ops::Range;

use candle_core::{Result, Tensor};
use coevo_core::service::model::Sampled;
use coevo_core::service::trainer::{Objective, Step};

use crate::backend::Label;
use crate::chat::Chat;
use crate::decoder::{Decoder, LoraLayers};
use crate::failed;
use crate::memory::Plan;
pub use adam::Adam;
pub use objective::Weighting;
pub use pack::Trajectory;
use pack::{Pack, Target, packs};
pub use service::LocalTrainer;

/// A loss with its gradient, which is laid out as the adapter's values are.
#[derive(Default)]
pub struct Loss {
    pub value: f64,
    pub gradient: Vec<f32>,
    /// Summed over the tokens.
    pub entropy: f64,
    pub tokens: u64,
}

pub fn diverged() -> coevo_core::Error {
    coevo_core::Error::outage("training diverged: the loss or its gradient is not finite")
        .hint("lower the learning rate")
}

/// Plans the passes for the memory that is free now, and checks that every trajectory fits.
pub fn plan_for(decoder: &Decoder, trajectories: &[Trajectory]) -> coevo_core::Result<Plan> {
    let plan = decoder.replan().map_err(failed)?;
    let lengths = trajectories.iter().map(|one| one.tokens.len());
    if let Some(longest) = lengths.max() {
        plan.check_trajectory(longest)?;
    }
    Ok(plan)
}

/// Each trajectory's log-probabilities, at temperature 1.
pub fn score(
    decoder: &Decoder,
    lora: Option<&LoraLayers>,
    trajectories: &[Trajectory],
) -> Result<Vec<Sampled>> {
    let mut scores: Vec<_> = trajectories
        .iter()
        .map(|trajectory| Sampled {
            tokens: trajectory.scored().to_vec(),
            logprobs: Vec::new(),
            temperature: 1.0,
        })
        .collect();
    for pack in packs(decoder, trajectories) {
        let Pack { batch, targets } = pack?;
        let pass = decoder.pass(lora, &batch)?;
        let hidden = pass.forward()?;
        for part in decoder.plan().logit_parts(targets.len()) {
            let logits = pass.logits(&hidden, &batch.logit_rows[part.clone()])?;
            let targets = &targets[part];
            let label = |target: &Target| Label {
                token: scores[target.trajectory].tokens[target.index],
                temperature: 1.0,
            };
            let labels: Vec<_> = targets.iter().map(label).collect();
            for (target, score) in targets.iter().zip(decoder.backend.score(&logits, &labels)?) {
                scores[target.trajectory].logprobs.push(score.logprob);
            }
        }
    }
    Ok(scores)
}

/// The step's trajectories with their weights in the loss. Those that cannot change the gradient,
/// because their advantage is zero, are left out. They still count in the others' weights.
pub fn trajectories(
    chat: &Chat,
    thinking: Option<bool>,
    step: &Step,
) -> coevo_core::Result<Vec<Trajectory>> {
    let mut samples = Vec::new();
    let mut lengths_by_group = Vec::new();
    for group in &step.groups {
        let mut lengths = Vec::new();
        for sample in group {
            let turns = Trajectory::all(&sample.turns, chat, thinking)?;
            lengths.push(turns.iter().map(|turn| turn.scored().len()).sum());
            samples.push((turns, sample.advantage));
        }
        lengths_by_group.push(lengths);
    }
    let weights = objective::token_weights(step.objective, &lengths_by_group);
    let mut trajectories = Vec::new();
    for ((turns, advantage), weight) in samples.into_iter().zip(weights) {
        if step.objective == Objective::Supervised || advantage != 0.0 {
            for mut trajectory in turns {
                trajectory.weighting = Weighting { weight, advantage };
                trajectories.push(trajectory);
            }
        }
    }
    Ok(trajectories)
}

/// [`loss_with`] an adapter that is not ready to run yet.
#[cfg(test)]
pub fn loss(
    decoder: &Decoder,
    weights: &crate::adapter::Weights,
    objective: Objective,
    trajectories: &[Trajectory],
    kept_layers: impl Fn(usize) -> usize,
) -> Result<Loss> {
    let lora = LoraLayers::new(decoder, weights)?;
    loss_with(decoder, &lora, objective, trajectories, kept_layers)
}

/// `kept_layers` says, for a batch of so many rows, how many layers keep their activations.
pub fn loss_with(
    decoder: &Decoder,
    lora: &LoraLayers,
    objective: Objective,
    trajectories: &[Trajectory],
    kept_layers: impl Fn(usize) -> usize,
) -> Result<Loss> {
    let mut loss = Loss::default();
    let mut gradient = vec![0.0; lora.size];
    for pack in packs(decoder, trajectories) {
        let Pack { batch, targets } = pack?;
        let logits_gradient = |part: Range<usize>, logits: &Tensor| {
            let targets = &targets[part];
            add_loss(&mut loss, decoder, objective, trajectories, targets, logits)
        };
        let pass = decoder.pass(Some(lora), &batch)?;
        let kept_layers = kept_layers(batch.tokens.len());
        pass.backward(kept_layers, logits_gradient, &mut gradient)?;
    }
    Ok(Loss { gradient, ..loss })
}

/// Adds the loss and the entropy of `targets` to `total`, and returns the gradient of their
/// `logits`, which are `[targets, vocabulary]`.
fn add_loss(
    total: &mut Loss,
    decoder: &Decoder,
    objective: Objective,
    trajectories: &[Trajectory],
    targets: &[Target],
    logits: &Tensor,
) -> Result<Tensor> {
    let label = |target: &Target| {
        let trajectory = &trajectories[target.trajectory];
        Label {
            token: trajectory.scored()[target.index],
            temperature: trajectory.temperature,
        }
    };
    let token_loss = |row: usize, logprob: f32| {
        let target = &targets[row];
        let trajectory = &trajectories[target.trajectory];
        let old_logprob = match &trajectory.old_logprobs {
            Some(old) => old[target.index],
            None => logprob,
        };
        let weighting = trajectory.weighting;
        objective::token_loss(objective, weighting, logprob.into(), old_logprob.into())
    };
    let labels: Vec<_> = targets.iter().map(label).collect();
    let slope = |row, logprob| token_loss(row, logprob).slope;
    let (scores, d_logits) = decoder.backend.score_backward(logits, &labels, &slope)?;
    // Summing here, in the order of the rows, makes the total independent of the threads.
    for (row, score) in scores.into_iter().enumerate() {
        total.value += token_loss(row, score.logprob).value;
        total.entropy += score.entropy;
        total.tokens += 1;
    }
    Ok(d_logits)
}
