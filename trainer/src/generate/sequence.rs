//! One request, from its prompt to its reply.

use coevo_core::abi::Finish;
use coevo_core::hash::{self, Rng};
use coevo_core::service::model::Completion;
use coevo_core::{Error, Result};

use super::Call;
use super::cache::{Lease, PrefixCache};
use crate::backend::cpu::pool;
use crate::backend::{Chunk, Span, prefix};
use crate::chat::completion::{Draw, temperature};
use crate::chat::{Chat, Prompt};
use crate::decoder::{Batch, Decoder};
use crate::distribution::{Distribution, argmax};

/// A reply's limit when its request sets none.
pub const DEFAULT_MAX_TOKENS: u32 = 512;
/// The segment of a prompt also has room for this many tokens of the reply.
const REPLY_ROOM_IN_PROMPT_SEGMENT: usize = 4;
/// The bounds on the tokens of each later segment.
const MIN_REPLY_SEGMENT: usize = 32;
const MAX_REPLY_SEGMENT: usize = 512;

pub struct Sequence {
    pub call: Call,
    /// The prompt, and then the reply so far.
    tokens: Vec<u32>,
    prompt_len: usize,
    opens_reasoning: bool,
    /// The length at which the reply is cut.
    limit: usize,
    /// Every span but the last is full or belongs to another sequence.
    pub context: Vec<Span>,
    /// How many tokens have been put in a batch, and so have their keys and values in `context`.
    fed: usize,
    logprobs: Vec<f32>,
    rng: Rng,
    _lease: Option<Lease>,
    /// Set once the reply is over.
    pub result: Option<Result<Completion>>,
}

impl Sequence {
    /// `max_len` is the length of the model's context.
    pub fn new(call: Call, prompt: Prompt, max_len: usize) -> Self {
        let prompt_len = prompt.tokens.len();
        let max_tokens = call.request.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
        Self {
            rng: hash::rng(call.request.seed, "sampling"),
            call,
            tokens: prompt.tokens,
            prompt_len,
            opens_reasoning: prompt.opens_reasoning,
            limit: max_len.min(prompt_len + max_tokens as usize),
            context: vec![],
            fed: 0,
            logprobs: vec![],
            _lease: None,
            result: None,
        }
    }

    /// Takes the part of the prompt that the cache has, and enters the whole prompt in the cache.
    pub fn begin(&mut self, decoder: &Decoder, cache: &mut PrefixCache) -> Result<()> {
        let adapter = self.call.adapter_id();
        // The last token is always computed, for its logits.
        self.context = cache.find(adapter, &self.tokens[..self.prompt_len - 1]);
        self.fed = self.context.iter().map(|span| span.len).sum();
        tracing::debug!(
            prompt_tokens = self.prompt_len,
            cached_tokens = self.fed,
            "generating"
        );

        let len = self.prompt_len - self.fed;
        // The last token of a reply is never fed back, so it needs no room.
        let reply_len = self.limit.saturating_sub(self.prompt_len + 1);
        let room = len + reply_len.min(REPLY_ROOM_IN_PROMPT_SEGMENT);
        let segment = decoder.segment(room)?;
        self.context.push(Span { segment, len });
        self._lease = Some(cache.insert(adapter, &self.tokens, &self.context, self.fed));
        Ok(())
    }

    /// The most tokens that it would allocate room for, if it began now.
    pub fn tokens_needed(&self, cache: &PrefixCache) -> usize {
        let reusable = &self.tokens[..self.prompt_len - 1];
        self.limit - cache.prefix_len(self.call.adapter_id(), reusable)
    }

    /// The most tokens that it may still allocate room for, once it has begun.
    pub fn tokens_unallocated(&self) -> usize {
        let used: usize = self.context.iter().map(|span| span.len).sum();
        let last = self.context.last();
        let unused = last.map_or(0, |span| span.segment.capacity - span.len);
        self.limit.saturating_sub(used + unused)
    }

    /// Whether part of the prompt is still to be computed.
    pub fn is_prefilling(&self) -> bool {
        self.fed < self.prompt_len
    }

    /// Adds at most `room` of its waiting tokens to `batch`. Returns whether that was all of them,
    /// in which case the batch will give the logits of its next token.
    pub fn feed(&mut self, decoder: &Decoder, batch: &mut Batch, room: usize) -> Result<bool> {
        if !self.is_prefilling() {
            self.grow_context(decoder)?;
        }
        let end = self.tokens.len().min(self.fed + room);
        let first_row = batch.tokens.len();
        batch.tokens.extend(&self.tokens[self.fed..end]);
        batch.chunks.push(Chunk {
            rows: first_row..batch.tokens.len(),
            context: prefix(&self.context, end),
        });
        self.fed = end;
        let fed_all = end == self.tokens.len();
        if fed_all {
            batch.logit_rows.push(batch.tokens.len() as u32 - 1);
        }
        Ok(fed_all)
    }

    /// Makes room in the context for one more token of the reply.
    fn grow_context(&mut self, decoder: &Decoder) -> Result<()> {
        if let Some(last) = self.context.last_mut()
            && last.len < last.segment.capacity
        {
            last.len += 1;
            return Ok(());
        }
        // A new segment is as long as the reply so far, so the room doubles each time.
        let tokens = (self.fed - self.prompt_len)
            .clamp(MIN_REPLY_SEGMENT, MAX_REPLY_SEGMENT)
            .min(self.limit - self.fed);
        let segment = decoder.segment(tokens)?;
        self.context.push(Span { segment, len: 1 });
        Ok(())
    }

    /// Samples the next token, and sets `result` if that ends the reply.
    pub fn advance(&mut self, logits: &[f32], chat: &Chat) {
        self.result = self
            .sample(logits)
            .and_then(|()| self.completion(chat))
            .transpose();
    }

    fn sample(&mut self, logits: &[f32]) -> Result<()> {
        let temperature = temperature(&self.call.request);
        let mut token = argmax(logits);
        if !logits[token as usize].is_finite() {
            return Err(Error::outage("the model's logits are not finite").hint(
                "its weights are damaged, or training diverged and needs a lower learning rate",
            ));
        }
        if temperature.is_some() || self.call.request.logprobs {
            pool::scratch(logits.len(), |weights| {
                let distribution = Distribution::new(logits, temperature.unwrap_or(1.0), weights);
                if temperature.is_some() {
                    let top_p = self.call.request.top_p.unwrap_or(1.0);
                    token = distribution.sample(top_p, &mut self.rng);
                }
                self.logprobs.push(distribution.logprob(token));
            });
        }
        self.tokens.push(token);
        Ok(())
    }

    /// The reply, if it is over.
    pub fn completion(&self, chat: &Chat) -> Result<Option<Completion>> {
        let draw = Draw {
            tokens: &self.tokens,
            prompt_len: self.prompt_len,
            opens_reasoning: self.opens_reasoning,
            logprobs: &self.logprobs,
            ending: (self.tokens.len() >= self.limit).then_some(Finish::Length),
        };
        chat.completion(&self.call.request, draw)
    }
}
