//! Packing trajectories into batches. Those with a common prefix share its rows, in the forward
//! pass and in the backward pass.

use candle_core::Result;
use coevo_core::Error;
use coevo_core::service::model::Sampled;
use coevo_core::service::trainer::Turn;

use super::objective::Weighting;
use crate::backend::{Chunk, Span, prefix};
use crate::chat::Chat;
use crate::decoder::{Batch, Decoder};
use crate::generate::cache::common_prefix;

/// A prompt and its reply, as tokens.
pub struct Trajectory {
    /// The prompt, and then the tokens that are scored.
    pub tokens: Vec<u32>,
    pub prompt_len: usize,
    /// The scored tokens' log-probabilities when they were sampled.
    pub old_logprobs: Option<Vec<f32>>,
    pub temperature: f64,
    pub weighting: Weighting,
}

impl Trajectory {
    pub fn all(
        turns: &[Turn],
        chat: &Chat,
        thinking: Option<bool>,
    ) -> coevo_core::Result<Vec<Self>> {
        turns
            .iter()
            .map(|turn| Self::new(turn, chat, thinking))
            .collect()
    }

    fn new(turn: &Turn, chat: &Chat, thinking: Option<bool>) -> coevo_core::Result<Self> {
        let prompt = chat.prompt(&turn.messages, &turn.tools, &turn.prefill, thinking)?;
        let mut trajectory = Self {
            prompt_len: prompt.tokens.len(),
            tokens: prompt.tokens,
            old_logprobs: None,
            temperature: 1.0,
            weighting: Weighting::default(),
        };
        if let Some(sampled) = &turn.sampled {
            check_sampled(sampled, chat.vocabulary)?;
            trajectory.tokens.extend(&sampled.tokens);
            trajectory.old_logprobs = Some(sampled.logprobs.clone());
            trajectory.temperature = sampled.temperature;
        } else {
            trajectory.tokens.extend(chat.encode(&turn.text)?);
            if turn.ended {
                trajectory.tokens.push(chat.eos_tokens[0]);
            }
        }
        chat.check_length(trajectory.inputs().len())?;
        Ok(trajectory)
    }

    pub fn scored(&self) -> &[u32] {
        &self.tokens[self.prompt_len..]
    }

    /// The tokens that go through the decoder. The last one predicts nothing, so it is left out.
    fn inputs(&self) -> &[u32] {
        &self.tokens[..self.tokens.len() - 1]
    }
}

fn check_sampled(sampled: &Sampled, vocabulary: usize) -> coevo_core::Result<()> {
    let is_known = |&token: &u32| (token as usize) < vocabulary;
    if sampled.tokens.iter().all(is_known)
        && sampled.tokens.len() == sampled.logprobs.len()
        && sampled.temperature > 0.0
    {
        return Ok(());
    }
    Err(Error::input("a trajectory was not drawn by this model")
        .hint("train the model that wrote it"))
}

/// A token that a row of logits predicts.
pub struct Target {
    /// The index of its trajectory.
    pub trajectory: usize,
    /// Its index among that trajectory's scored tokens.
    pub index: usize,
}

/// A batch, with the target of each of its `logit_rows`.
#[derive(Default)]
pub struct Pack {
    pub batch: Batch,
    pub targets: Vec<Target>,
}

/// Makes one pack at a time, so that only one pack's keys and values are in memory.
pub fn packs(decoder: &Decoder, trajectories: &[Trajectory]) -> impl Iterator<Item = Result<Pack>> {
    let mut order: Vec<_> = (0..trajectories.len())
        .filter(|&index| !trajectories[index].scored().is_empty())
        .collect();
    // Once sorted, each trajectory shares its longest prefix with the one just before it.
    order.sort_by_key(|&index| &trajectories[index].tokens);
    let mut order = order.into_iter().peekable();
    std::iter::from_fn(move || {
        let first = &trajectories[*order.peek()?];
        let plan = decoder.plan();
        let max_rows = plan.pack_rows(first.tokens.len(), first.prompt_len);
        let mut pack = Pack::default();
        let mut previous: &[u32] = &[];
        while let Some(&index) = order.peek() {
            let trajectory = &trajectories[index];
            // The prompt's last token predicts a scored token. No row that has a loss is shared.
            let shareable = &trajectory.tokens[..trajectory.prompt_len - 1];
            let shared = common_prefix(previous, shareable);
            if pack.batch.tokens.len() + trajectory.inputs().len() - shared > max_rows {
                break;
            }
            if let Err(error) = pack.push(decoder, index, trajectory, shared) {
                return Some(Err(error));
            }
            previous = trajectory.inputs();
            order.next();
        }
        Some(Ok(pack))
    })
}

impl Pack {
    /// Appends the trajectory that has `index`. Its first `shared` tokens reuse the rows of the
    /// trajectory before it.
    fn push(
        &mut self,
        decoder: &Decoder,
        index: usize,
        trajectory: &Trajectory,
        shared: usize,
    ) -> Result<()> {
        let batch = &mut self.batch;
        let first_row = batch.tokens.len();
        batch.tokens.extend(&trajectory.inputs()[shared..]);
        let rows = first_row..batch.tokens.len();

        let scored = trajectory.scored().len();
        for (scored_index, row) in (rows.end - scored..rows.end).enumerate() {
            batch.logit_rows.push(row as u32);
            self.targets.push(Target {
                trajectory: index,
                index: scored_index,
            });
        }

        let mut context = match batch.chunks.last() {
            Some(previous) => prefix(&previous.context, shared),
            None => Vec::new(),
        };
        context.push(Span {
            segment: decoder.pack_segment(rows.len())?,
            len: rows.len(),
        });
        batch.chunks.push(Chunk { rows, context });
        Ok(())
    }
}
