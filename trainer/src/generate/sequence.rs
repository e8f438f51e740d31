//! One request, from its prompt to its reply.

use std::ops::Range;

use coevo_core::abi::{Finish, Reply, Usage};
use coevo_core::hash::{self, Rng};
use coevo_core::service::model::{Completion, Sampled};
use coevo_core::{Error, Result};

use super::Job;
use super::cache::{Cache, Lease};
use crate::backend::cpu::pool;
use crate::backend::{Chunk, Span, prefix};
use crate::chat::{Chat, Prompt, reply};
use crate::decoder::{Batch, Decoder};
use crate::distribution::{Distribution, likeliest};
use crate::failed;

/// A reply's limit when its request sets none.
const MAX_TOKENS: u32 = 512;

pub struct Sequence {
    pub job: Job,
    /// The prompt, and then the reply so far.
    tokens: Vec<u32>,
    prompt: usize,
    opens_reasoning: bool,
    /// The length at which the reply is cut.
    limit: usize,
    /// Every span but the last is full or belongs to another sequence.
    pub context: Vec<Span>,
    /// The tokens whose keys and values are in `context`, or will be when the batch has run.
    fed: usize,
    logprobs: Vec<f32>,
    rng: Rng,
    _lease: Option<Lease>,
    pub result: Option<Result<Completion>>,
}

impl Sequence {
    pub fn new(
        job: Job,
        Prompt {
            tokens,
            opens_reasoning,
        }: Prompt,
        context: usize,
    ) -> Self {
        let limit =
            context.min(tokens.len() + job.request.max_tokens.unwrap_or(MAX_TOKENS) as usize);
        let (prompt, rng) = (tokens.len(), hash::rng(job.request.seed, "sampling"));
        Self {
            job,
            tokens,
            prompt,
            opens_reasoning,
            limit,
            context: vec![],
            fed: 0,
            logprobs: vec![],
            rng,
            _lease: None,
            result: None,
        }
    }

    /// Takes what the cache has of the prompt, and promises it the rest.
    pub fn begin(&mut self, decoder: &Decoder, cache: &mut Cache) -> Result<()> {
        // The last token is always computed, for its logits.
        self.context = cache.find(self.job.adapter_id(), &self.tokens[..self.prompt - 1]);
        self.fed = self.context.iter().map(|span| span.len).sum();
        let (len, reply) = (
            self.prompt - self.fed,
            self.limit.saturating_sub(self.prompt + 1),
        );
        self.context.push(Span {
            segment: decoder.segment(len + reply.min(4)).map_err(failed)?,
            len,
        });
        self._lease =
            Some(cache.insert(self.job.adapter_id(), &self.tokens, &self.context, self.fed));
        Ok(())
    }

    /// Whether others may be counting on parts of its prompt that are not computed yet.
    pub fn owes_prompt(&self) -> bool {
        self.fed < self.prompt
    }

    /// Adds at most `room` of its waiting tokens to `batch`. Says whether it will have logits.
    pub fn feed(&mut self, decoder: &Decoder, batch: &mut Batch, room: usize) -> Result<bool> {
        if !self.owes_prompt() {
            match self.context.last_mut() {
                Some(last) if last.len < last.segment.capacity => last.len += 1,
                _ => {
                    // Segments double with the reply.
                    let tokens = (self.fed - self.prompt)
                        .clamp(32, 512)
                        .min(self.limit - self.fed);
                    self.context.push(Span {
                        segment: decoder.segment(tokens).map_err(failed)?,
                        len: 1,
                    });
                }
            }
        }
        let Range { start, end } = self.fed..self.tokens.len().min(self.fed + room);
        let rows = batch.tokens.len()..batch.tokens.len() + end - start;
        batch.tokens.extend(&self.tokens[start..end]);
        batch.chunks.push(Chunk {
            rows,
            context: prefix(&self.context, end),
        });
        self.fed = end;
        if end == self.tokens.len() {
            batch.wanted.push(batch.tokens.len() as u32 - 1);
        }
        Ok(end == self.tokens.len())
    }

    /// Draws the next token, and sets `result` if that ends the reply.
    pub fn advance(&mut self, logits: &[f32], chat: &Chat) {
        self.result = self
            .draw(logits)
            .and_then(|()| self.completion(chat))
            .transpose();
    }

    fn temperature(&self) -> Option<f64> {
        self.job
            .request
            .temperature
            .filter(|&temperature| temperature > 0.0)
    }

    fn draw(&mut self, logits: &[f32]) -> Result<()> {
        let (mut token, temperature) = (likeliest(logits), self.temperature());
        if !logits[token as usize].is_finite() {
            return Err(Error::outage("the model's logits are not finite").hint(
                "its weights are damaged, or training diverged and needs a lower learning rate",
            ));
        }
        if temperature.is_some() || self.job.request.logprobs {
            pool::scratch(logits.len(), |weights| {
                let distribution = Distribution::new(logits, temperature.unwrap_or(1.0), weights);
                if temperature.is_some() {
                    token = distribution.draw(self.job.request.top_p.unwrap_or(1.0), &mut self.rng);
                }
                self.logprobs.push(distribution.logprob(token));
            });
        }
        self.tokens.push(token);
        Ok(())
    }

    /// The reply, if it is over.
    pub fn completion(&self, chat: &Chat) -> Result<Option<Completion>> {
        let (request, drawn) = (&self.job.request, &self.tokens[self.prompt..]);
        let ended = drawn.last().is_some_and(|token| chat.ends.contains(token));
        let full = self.tokens.len() >= self.limit;
        if !ended && !full && request.stop.is_empty() {
            return Ok(None);
        }
        let text = chat.decode(
            &self.tokens[..self.tokens.len() - usize::from(ended)],
            self.prompt,
        )?;
        let (reasoning, answer) = reply::split_reasoning(&text, self.opens_reasoning);
        let (answer, finish) = match reply::first_stop(answer, &request.stop) {
            Some(stop) => (&answer[..stop], Finish::Stop),
            None if ended => (answer, Finish::Stop),
            None if full => (answer, Finish::Length),
            None => return Ok(None),
        };
        let (text, tool_calls) = if request.tools.is_empty() {
            (answer.into(), vec![])
        } else {
            reply::split_tool_calls(answer)
        };
        let finish = if finish == Finish::Stop && !tool_calls.is_empty() {
            Finish::ToolCalls
        } else {
            finish
        };
        let usage = Usage {
            input_tokens: self.prompt as u64,
            output_tokens: drawn.len() as u64,
            estimated: false,
        };
        let sampled = request.logprobs.then(|| Sampled {
            tokens: drawn.to_vec(),
            logprobs: self.logprobs.clone(),
            temperature: self.temperature().unwrap_or(1.0),
        });
        Ok(Some(Completion {
            reply: Reply {
                text,
                finish,
                tool_calls,
                usage,
            },
            reasoning: reasoning.into(),
            sampled,
        }))
    }
}
