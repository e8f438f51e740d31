//! Scoring trajectories, and the gradient of a step's loss.

pub mod adam;
mod objective;
pub mod pack;
mod service;

use candle_core::{Device, Result, Tensor};
use coevo_core::service::model::Sampled;
use coevo_core::service::trainer::{Objective, Step};

use crate::adapter::Weights;
use crate::backend::cpu::{Host, pool};
use crate::chat::Chat;
use crate::decoder::{Decoder, Updates};
use crate::distribution::Distribution;
use crate::memory;
pub use adam::Adam;
pub use objective::Share;
pub use pack::Trajectory;
use pack::{Pack, packs};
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

/// Each trajectory's log-probabilities, at temperature 1.
pub fn score(
    decoder: &Decoder,
    updates: Option<&Updates>,
    trajectories: &[Trajectory],
) -> Result<Vec<Sampled>> {
    let empty = |t: &Trajectory| Sampled {
        tokens: t.scored().to_vec(),
        logprobs: Vec::new(),
        temperature: 1.0,
    };
    let (mut scores, width): (Vec<_>, _) = (
        trajectories.iter().map(empty).collect(),
        decoder.config.vocabulary,
    );
    for pack in packs(decoder, trajectories) {
        let Pack { batch, targets } = pack?;
        let pass = decoder.pass(updates, &batch)?;
        let hidden = pass.forward()?;
        for part in memory::logit_parts(&decoder.config, targets.len()) {
            let logits = pass
                .logits(&hidden, &batch.wanted[part.clone()])?
                .to_device(&Device::Cpu)?;
            for (logits, &(index, token)) in Host::new(&logits)?.chunks(width).zip(&targets[part]) {
                let token = trajectories[index].scored()[token];
                let logprob = pool::scratch(width, |weights| {
                    Distribution::new(logits, 1.0, weights).logprob(token)
                });
                scores[index].logprobs.push(logprob);
            }
        }
    }
    Ok(scores)
}

/// The step's trajectories that carry a signal, each with its share of the loss.
pub fn signal(
    chat: &Chat,
    thinking: Option<bool>,
    step: &Step,
) -> coevo_core::Result<Vec<Trajectory>> {
    let (mut samples, mut lengths) = (Vec::new(), vec![Vec::new(); step.groups.len()]);
    for (group, lengths) in step.groups.iter().zip(&mut lengths) {
        for sample in group {
            let turns = Trajectory::all(&sample.turns, chat, thinking)?;
            lengths.push(turns.iter().map(|turn| turn.scored().len()).sum());
            samples.push((turns, sample.advantage));
        }
    }
    let mut signal = Vec::new();
    for ((turns, advantage), weight) in samples
        .into_iter()
        .zip(objective::weights(step.objective, &lengths))
    {
        if step.objective == Objective::Supervised || advantage != 0.0 {
            signal.extend(turns.into_iter().map(|turn| Trajectory {
                share: Share { weight, advantage },
                ..turn
            }));
        }
    }
    Ok(signal)
}

/// `kept` gives, for a number of rows, how many layers keep their activations.
pub fn loss(
    decoder: &Decoder,
    weights: &Weights,
    objective: Objective,
    trajectories: &[Trajectory],
    kept: impl Fn(usize) -> usize,
) -> Result<Loss> {
    let (updates, width) = (Updates::new(decoder, weights)?, decoder.config.vocabulary);
    let mut loss = Loss {
        gradient: vec![0.0; weights.values.len()],
        ..Loss::default()
    };
    for pack in packs(decoder, trajectories) {
        let Pack { batch, targets } = pack?;
        let slopes = |part: std::ops::Range<usize>, logits: &Tensor| {
            let (logits, targets) = (logits.to_device(&Device::Cpu)?, &targets[part]);
            let (logits, mut d_logits) = (&*Host::new(&logits)?, vec![0.0; targets.len() * width]);
            let mut rows: Vec<_> = d_logits
                .chunks_mut(width)
                .map(|row| (row, 0.0, 0.0))
                .collect();
            pool::chunks(&mut rows, 1, |row, results| {
                let ((index, at), (d_logits, value, entropy)) = (targets[row], &mut results[0]);
                let (trajectory, logits) = (&trajectories[index], &logits[row * width..][..width]);
                let (token, distribution) = (
                    trajectory.scored()[at],
                    Distribution::new(logits, trajectory.temperature, d_logits),
                );
                let logprob = distribution.logprob(token);
                let old = trajectory.old.as_ref().map_or(logprob, |old| old[at]);
                let slope;
                (*value, slope) =
                    objective::token_loss(objective, trajectory.share, logprob.into(), old.into());
                *entropy = distribution.entropy();
                distribution.into_gradient(token, slope);
            });
            for (_, value, entropy) in rows {
                (loss.value, loss.entropy, loss.tokens) =
                    (loss.value + value, loss.entropy + entropy, loss.tokens + 1);
            }
            Tensor::from_vec(d_logits, (targets.len(), width), &Device::Cpu)
        };
        decoder.pass(Some(&updates), &batch)?.backward(
            kept(batch.tokens.len()),
            slopes,
            &mut loss.gradient,
        )?;
    }
    Ok(loss)
}
