//! Trajectories as batches. Those with the same start share its rows, forward and backward.

use candle_core::Result;
use coevo_core::Error;
use coevo_core::service::trainer::Turn;

use super::objective::Share;
use crate::backend::{Chunk, Span, prefix};
use crate::chat::Chat;
use crate::decoder::{Batch, Decoder};
use crate::generate::cache::common_prefix;
use crate::memory::PACK;

/// A turn in tokens.
pub struct Trajectory {
    /// The prompt, and then the tokens that are scored.
    pub tokens: Vec<u32>,
    pub prompt: usize,
    /// The scored tokens' log-probabilities when they were drawn.
    pub old: Option<Vec<f32>>,
    pub temperature: f64,
    pub share: Share,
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
        let mut tokens = chat
            .prompt(&turn.messages, &[], &turn.prefill, thinking)?
            .tokens;
        let prompt = tokens.len();
        match &turn.sampled {
            Some(sampled) => {
                let known = sampled
                    .tokens
                    .iter()
                    .all(|&token| (token as usize) < chat.vocabulary);
                if !(known
                    && sampled.tokens.len() == sampled.logprobs.len()
                    && sampled.temperature > 0.0)
                {
                    return Err(Error::input("a trajectory was not drawn by this model")
                        .hint("train the model that wrote it"));
                }
                tokens.extend(&sampled.tokens);
            }
            None => tokens.extend(
                chat.encode(&turn.text)?
                    .into_iter()
                    .chain(turn.ended.then_some(chat.ends[0])),
            ),
        }
        chat.check_length(tokens.len() - 1)?;
        let (old, temperature) = turn
            .sampled
            .as_ref()
            .map_or((None, 1.0), |s| (Some(s.logprobs.clone()), s.temperature));
        Ok(Self {
            tokens,
            prompt,
            old,
            temperature,
            share: Share::default(),
        })
    }

    pub fn scored(&self) -> &[u32] {
        &self.tokens[self.prompt..]
    }
}

/// A batch, and for each of its wanted rows the trajectory and the scored token that it predicts.
#[derive(Default)]
pub struct Pack {
    pub batch: Batch,
    pub targets: Vec<(usize, usize)>,
}

/// One pack at a time, so that only its keys and values are in memory.
pub fn packs(decoder: &Decoder, trajectories: &[Trajectory]) -> impl Iterator<Item = Result<Pack>> {
    let mut order: Vec<_> = (0..trajectories.len())
        .filter(|&index| !trajectories[index].scored().is_empty())
        .collect();
    // In this order each shares the most with the one before it.
    order.sort_by_key(|&index| &trajectories[index].tokens);
    let mut order = order.into_iter().peekable();
    std::iter::from_fn(move || {
        let first = &trajectories[*order.peek()?].tokens;
        let (mut pack, mut previous, limit) =
            (Pack::default(), &[][..], PACK.max(first.len() + PACK / 4));
        while let Some(&index) = order.peek() {
            let Trajectory { tokens, prompt, .. } = &trajectories[index];
            // The last token predicts nothing, and every row that has a loss is the trajectory's own.
            let inputs = &tokens[..tokens.len() - 1];
            let (shared, start) = (
                common_prefix(previous, &tokens[..prompt - 1]),
                pack.batch.tokens.len(),
            );
            let rows = start..start + inputs.len() - shared;
            if rows.end > limit {
                break;
            }
            let mut context = pack
                .batch
                .chunks
                .last()
                .map_or(Vec::new(), |last| prefix(&last.context, shared));
            match decoder.segment(rows.len()) {
                Ok(segment) => context.push(Span {
                    segment,
                    len: rows.len(),
                }),
                Err(error) => return Some(Err(error)),
            }
            let scored = tokens.len() - prompt;
            pack.targets.extend((0..scored).map(|token| (index, token)));
            pack.batch
                .wanted
                .extend((rows.end - scored..rows.end).map(|row| row as u32));
            pack.batch.tokens.extend(&inputs[shared..]);
            pack.batch.chunks.push(Chunk { rows, context });
            previous = inputs;
            order.next();
        }
        Some(Ok(pack))
    })
}
