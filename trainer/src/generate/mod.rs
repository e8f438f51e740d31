//! Generation with continuous batching, on a thread of its own.
//!
//! Requests join between two passes of the decoder. Each takes the longest cached prefix of its
//! prompt, even one that is still to be computed. That is safe because prompts are fed in the order
//! of their arrival, so the prefix is computed before it is read. A shared prefix is thus computed
//! once, however the requests arrive.

pub mod cache;
mod sequence;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use candle_core::{DType, Device};
use coevo_core::service::model::{Completion, Request};
use coevo_core::service::trainer::Adapter;
use coevo_core::{Error, Result};
use tokio::sync::oneshot;

use crate::backend::cpu::{Floats, pool};
use crate::chat::{Chat, Prompt};
use crate::decoder::{Batch, Decoder, LoraLayers};
use crate::failed;
use crate::memory::MAX_SEQUENCES;
use cache::{PrefixCache, allocated_tokens};
pub use sequence::DEFAULT_MAX_TOKENS;
use sequence::Sequence;

/// An adapter that is ready to run.
pub struct LoadedAdapter {
    pub id: Adapter,
    pub layers: LoraLayers,
}

/// A request, with the channel to the caller who waits for its reply.
struct Call {
    request: Request,
    thinking: Option<bool>,
    adapter: Option<Arc<LoadedAdapter>>,
    reply: oneshot::Sender<Result<Completion>>,
}

impl Call {
    fn adapter_id(&self) -> Option<&Adapter> {
        self.adapter.as_ref().map(|adapter| &adapter.id)
    }

    fn is_cancelled(&self) -> bool {
        self.reply.is_closed()
    }

    /// Checks the request, and turns it into tokens.
    fn prompt(&self, chat: &Chat) -> Result<Prompt> {
        let request = &self.request;
        let temperature = request.temperature.unwrap_or(0.0);
        let top_p = request.top_p.unwrap_or(1.0);
        if !(0.0..f64::INFINITY).contains(&temperature) || !(0.0..=1.0).contains(&top_p) {
            return Err(Error::refused(
                "`temperature` must be 0 or more, and `top_p` between 0 and 1",
            ));
        }
        let prefill = request.prefill.as_deref().unwrap_or_default();
        chat.prompt(&request.messages, &request.tools, prefill, self.thinking)
    }

    fn answer(self, result: Result<Completion>) {
        // The caller may have gone.
        let _ = self.reply.send(result);
    }
}

/// A handle to a model's generating thread. The thread ends when this is dropped.
pub struct Generator(mpsc::Sender<Call>);

impl Generator {
    pub fn start(decoder: Arc<Decoder>, chat: Arc<Chat>) -> Result<Self> {
        let (sender, calls) = mpsc::channel();
        let plan = decoder.plan();
        let scheduler = Scheduler {
            decoder,
            chat,
            cache: PrefixCache::new(plan.cached_tokens),
            token_budget: plan.cached_tokens,
            waiting: VecDeque::new(),
            running: Vec::new(),
        };
        std::thread::Builder::new()
            .name("coevo-model".into())
            .spawn(move || scheduler.run(&calls))
            .map_err(failed)?;
        Ok(Self(sender))
    }

    pub async fn generate(
        &self,
        request: Request,
        thinking: Option<bool>,
        adapter: Option<Arc<LoadedAdapter>>,
    ) -> Result<Completion> {
        let (reply, answer) = oneshot::channel();
        let call = Call {
            request,
            thinking,
            adapter,
            reply,
        };
        self.0.send(call).map_err(failed)?;
        answer.await.map_err(failed)?
    }
}

struct Scheduler {
    decoder: Arc<Decoder>,
    chat: Arc<Chat>,
    cache: PrefixCache,
    /// No sequence begins while the running ones hold more tokens than this.
    token_budget: usize,
    waiting: VecDeque<Sequence>,
    /// The sequences of any one adapter are in the order of their arrival.
    running: Vec<Sequence>,
}

impl Scheduler {
    fn run(mut self, calls: &mpsc::Receiver<Call>) {
        loop {
            let mut arrived = Vec::new();
            if self.waiting.is_empty() && self.running.is_empty() {
                // With nothing to do, the thread sleeps until a call arrives.
                let Ok(call) = calls.recv() else { return };
                arrived.push(call);
            }
            arrived.extend(calls.try_iter());
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                pool::enter(|| {
                    self.receive(arrived);
                    self.admit();
                    self.step()
                })
            }));
            match outcome {
                Ok(Ok(())) => {}
                Ok(Err(error)) => self.fail_running(&error),
                Err(_panic) => self.fail_running(&failed("a pass of the decoder panicked")),
            }
        }
    }

    fn fail_running(&mut self, error: &Error) {
        let sequences = self.running.len();
        tracing::warn!(sequences, cause = error.cause, "a decoder pass failed");
        // The cache lists tokens that will now never be computed.
        self.cache.clear();
        for sequence in self.running.drain(..) {
            sequence.call.answer(Err(error.clone()));
        }
    }

    /// Tokenises new calls in parallel, and queues those that are valid.
    fn receive(&mut self, calls: Vec<Call>) {
        let chat = &self.chat;
        let context = self.decoder.config.context;
        let prompts = pool::map(calls.len(), |index| calls[index].prompt(chat));
        for (call, prompt) in calls.into_iter().zip(prompts) {
            match prompt {
                Ok(prompt) => self.waiting.push_back(Sequence::new(call, prompt, context)),
                Err(error) => call.answer(Err(error)),
            }
        }
    }

    /// Starts waiting sequences while there is room for them.
    fn admit(&mut self) {
        self.waiting
            .retain(|sequence| !sequence.call.is_cancelled());
        while self.has_room()
            && let Some(mut sequence) = self.waiting.pop_front()
        {
            // A request for zero tokens is complete before it begins.
            if let Some(result) = sequence.completion(&self.chat).transpose() {
                sequence.call.answer(result);
                continue;
            }
            if !self.free_slots_for(&sequence) && !self.running.is_empty() {
                self.waiting.push_front(sequence);
                return;
            }
            match sequence.begin(&self.decoder, &mut self.cache) {
                Ok(()) => self.running.push(sequence),
                Err(error) => sequence.call.answer(Err(error)),
            }
        }
    }

    /// Evicts cached prompts until the pool, if there is one, holds `sequence` and those that run
    /// at their longest. Returns whether it does. A sequence that runs alone is tried even if not,
    /// since most replies end early.
    fn free_slots_for(&mut self, sequence: &Sequence) -> bool {
        while let Some(free) = self.decoder.free_slots() {
            let promised: usize = self.running.iter().map(Sequence::tokens_unallocated).sum();
            if promised + sequence.tokens_needed(&self.cache) <= free {
                break;
            }
            if !self.cache.evict() {
                return false;
            }
        }
        true
    }

    fn has_room(&self) -> bool {
        let Some(first) = self.running.first() else {
            return true;
        };
        // The first sequence is not counted, so a long prefix does not keep out those who share it.
        let spans = self.running.iter().flat_map(|sequence| &sequence.context);
        let held = allocated_tokens(spans) - allocated_tokens(first.context.iter());
        self.running.len() < MAX_SEQUENCES && held < self.token_budget
    }

    /// Runs one pass, for the adapter that has waited longest.
    fn step(&mut self) -> Result<()> {
        // A cancelled sequence still finishes its prompt, because others may share it.
        self.running
            .retain(|sequence| sequence.is_prefilling() || !sequence.call.is_cancelled());
        let Some(first) = self.running.first() else {
            return Ok(());
        };
        let adapter = first.call.adapter.clone();
        let adapter_id = adapter.as_ref().map(|adapter| &adapter.id);
        let is_served = |sequence: &Sequence| sequence.call.adapter_id() == adapter_id;
        // This stable sort moves the served sequences to the back, so another adapter goes next.
        self.running.sort_by_key(is_served);

        let max_rows = self.decoder.plan().pass_rows;
        let mut batch = Batch::default();
        let mut sampling = Vec::new();
        for sequence in &mut self.running {
            let room = max_rows - batch.tokens.len();
            if room > 0 && is_served(sequence) {
                let needs_token = sequence.feed(&self.decoder, &mut batch, room)?;
                if needs_token {
                    sampling.push(sequence);
                }
            }
        }
        let lora = adapter.as_ref().map(|adapter| &adapter.layers);
        run_and_sample(&self.decoder, lora, &batch, &mut sampling, &self.chat).map_err(failed)?;

        for mut sequence in std::mem::take(&mut self.running) {
            match sequence.result.take() {
                Some(result) => sequence.call.answer(result),
                None => self.running.push(sequence),
            }
        }
        Ok(())
    }
}

/// Runs `batch`, and gives each of the `sampling` sequences its next token.
fn run_and_sample(
    decoder: &Decoder,
    lora: Option<&LoraLayers>,
    batch: &Batch,
    sampling: &mut [&mut Sequence],
    chat: &Chat,
) -> candle_core::Result<()> {
    let pass = decoder.pass(lora, batch)?;
    let hidden = pass.forward()?;
    if sampling.is_empty() {
        return Ok(());
    }
    let logits = pass.logits(&hidden, &batch.logit_rows)?; // [sampling, vocabulary]
    let logits = logits.to_dtype(DType::F32)?.to_device(&Device::Cpu)?;
    let logits = &*Floats::new(&logits)?;
    let vocabulary = decoder.config.vocabulary;
    pool::chunks(sampling, 1, |row, sequence| {
        sequence[0].advance(&logits[row * vocabulary..][..vocabulary], chat);
    });
    Ok(())
}
