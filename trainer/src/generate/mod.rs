//! Continuous batching, on a thread of its own.
//!
//! Requests join between two passes of the decoder. Each takes the longest known start of its
//! prompt from the cache, even one that is still to be computed: prompts are fed in the order of
//! their arrival, so it is there in time. A prefix is thus computed once however requests arrive.

pub mod cache;
mod sequence;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use candle_core::Device;
use coevo_core::service::model::{Completion, Request};
use coevo_core::service::trainer::Adapter;
use coevo_core::{Error, Result};
use tokio::sync::oneshot;

use crate::backend::cpu::{Host, pool};
use crate::chat::{Chat, Prompt};
use crate::decoder::{Batch, Decoder, Updates};
use crate::{failed, memory};
use cache::Cache;
use sequence::Sequence;

/// The most rows of one pass.
pub const ROWS: usize = 384;
/// The most sequences under way.
pub const SEQUENCES: usize = 64;

/// An adapter that is ready to run.
pub struct Attached {
    pub id: Adapter,
    pub updates: Updates,
}

struct Job {
    request: Request,
    thinking: Option<bool>,
    adapter: Option<Arc<Attached>>,
    reply: oneshot::Sender<Result<Completion>>,
}

impl Job {
    fn adapter_id(&self) -> Option<&Adapter> {
        self.adapter.as_ref().map(|adapter| &adapter.id)
    }

    fn prompt(&self, chat: &Chat) -> Result<Prompt> {
        let Request {
            messages,
            tools,
            prefill,
            temperature,
            top_p,
            ..
        } = &self.request;
        if temperature.is_some_and(|t| !(t.is_finite() && t >= 0.0))
            || top_p.is_some_and(|p| !(0.0..=1.0).contains(&p))
        {
            return Err(Error::refused(
                "`temperature` must be 0 or more, and `top_p` between 0 and 1",
            ));
        }
        chat.prompt(
            messages,
            tools,
            prefill.as_deref().unwrap_or_default(),
            self.thinking,
        )
    }

    fn answer(self, result: Result<Completion>) {
        // The caller may have gone.
        let _ = self.reply.send(result);
    }
}

/// The way to a model's thread, which ends when this is dropped.
pub struct Generator(mpsc::Sender<Job>);

impl Generator {
    pub fn start(decoder: Arc<Decoder>, chat: Arc<Chat>) -> Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let budget = memory::cached_tokens(&decoder.config);
        let (waiting, active) = (VecDeque::new(), Vec::new());
        let scheduler = Scheduler {
            decoder,
            chat,
            cache: Cache::new(budget),
            budget,
            waiting,
            active,
        };
        std::thread::Builder::new()
            .name("coevo-model".into())
            .spawn(move || scheduler.run(&jobs))
            .map_err(failed)?;
        Ok(Self(sender))
    }

    pub async fn generate(
        &self,
        request: Request,
        thinking: Option<bool>,
        adapter: Option<Arc<Attached>>,
    ) -> Result<Completion> {
        let (reply, answer) = oneshot::channel();
        self.0
            .send(Job {
                request,
                thinking,
                adapter,
                reply,
            })
            .map_err(failed)?;
        answer.await.map_err(failed)?
    }
}

struct Scheduler {
    decoder: Arc<Decoder>,
    chat: Arc<Chat>,
    cache: Cache,
    /// No sequence begins while those under way hold more tokens than this.
    budget: usize,
    waiting: VecDeque<Sequence>,
    /// One adapter's sequences are in the order of their arrival.
    active: Vec<Sequence>,
}

impl Scheduler {
    fn run(mut self, jobs: &mpsc::Receiver<Job>) {
        loop {
            let idle = self.waiting.is_empty() && self.active.is_empty();
            let Ok(first) = idle.then(|| jobs.recv()).transpose() else {
                return;
            };
            let arrived = first.into_iter().chain(jobs.try_iter()).collect();
            let turn = AssertUnwindSafe(|| {
                self.receive(arrived);
                self.admit();
                self.step()
            });
            if let Err(error) =
                catch_unwind(turn).unwrap_or_else(|_| Err(failed("a pass of the decoder panicked")))
            {
                // The cache now promises tokens that were never computed.
                self.cache.clear();
                self.active
                    .drain(..)
                    .for_each(|sequence| sequence.job.answer(Err(error.clone())));
            }
        }
    }

    fn receive(&mut self, jobs: Vec<Job>) {
        let chat = &self.chat;
        let prompts = pool::map(jobs.len(), |index| jobs[index].prompt(chat));
        for (job, prompt) in jobs.into_iter().zip(prompts) {
            match prompt {
                Ok(prompt) => {
                    self.waiting
                        .push_back(Sequence::new(job, prompt, self.decoder.config.context))
                }
                Err(error) => job.answer(Err(error)),
            }
        }
    }

    fn admit(&mut self) {
        self.waiting
            .retain(|sequence| !sequence.job.reply.is_closed());
        while self.has_room()
            && let Some(mut sequence) = self.waiting.pop_front()
        {
            // A limit of no tokens is reached at once.
            match sequence.completion(&self.chat).transpose() {
                Some(result) => sequence.job.answer(result),
                None => match sequence.begin(&self.decoder, &mut self.cache) {
                    Ok(()) => self.active.push(sequence),
                    Err(error) => sequence.job.answer(Err(error)),
                },
            }
        }
    }

    fn has_room(&self) -> bool {
        let Some(first) = self.active.first() else {
            return true;
        };
        // The first is free, so that one long prefix does not keep out those who share it.
        let held = cache::room(self.active.iter().flat_map(|sequence| &sequence.context));
        self.active.len() < SEQUENCES && held - cache::room(first.context.iter()) < self.budget
    }

    /// One pass, for the adapter that has waited longest.
    fn step(&mut self) -> Result<()> {
        self.active
            .retain(|sequence| sequence.owes_prompt() || !sequence.job.reply.is_closed());
        let Some(first) = self.active.first() else {
            return Ok(());
        };
        let adapter = first.job.adapter.clone();
        let served = |sequence: &Sequence| {
            sequence.job.adapter_id() == adapter.as_ref().map(|adapter| &adapter.id)
        };
        self.active.sort_by_key(served);

        let (mut batch, mut drawing) = (Batch::default(), Vec::new());
        for sequence in self.active.iter_mut().filter(|sequence| served(sequence)) {
            let room = ROWS - batch.tokens.len();
            if room > 0 && sequence.feed(&self.decoder, &mut batch, room)? {
                drawing.push(sequence);
            }
        }
        let pass = self
            .decoder
            .pass(adapter.as_ref().map(|adapter| &adapter.updates), &batch)
            .map_err(failed)?;
        let hidden = pass.forward().map_err(failed)?;
        if !drawing.is_empty() {
            let logits = pass
                .logits(&hidden, &batch.wanted)
                .and_then(|logits| logits.to_device(&Device::Cpu))
                .map_err(failed)?;
            let (logits, width) = (
                &*Host::new(&logits).map_err(failed)?,
                self.decoder.config.vocabulary,
            );
            pool::chunks(&mut drawing, 1, |row, sequence| {
                sequence[0].advance(&logits[row * width..][..width], &self.chat)
            });
        }
        for mut sequence in std::mem::take(&mut self.active) {
            match sequence.result.take() {
                Some(result) => sequence.job.answer(result),
                None => self.active.push(sequence),
            }
        }
        Ok(())
    }
}
