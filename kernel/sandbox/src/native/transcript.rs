//! A native guest's host calls, kept so that it can run again without making them twice.

use std::collections::VecDeque;
use std::sync::Arc;

use coevo_core::abi::{Answer, Call, Status};
use coevo_core::service::sandbox::{Answered, Halt, Host};
use coevo_core::{Allowance, hash};
use serde_json::json;
use tokio::runtime::Handle;

use crate::budget::Share;
use crate::nesting;
use crate::task::AbortOnDrop;

/// The most bytes that are kept of one guest's calls.
const MAX_BYTES: usize = 16 << 20;

/// The host's answer to a call.
#[derive(Clone)]
pub struct Reply {
    /// As the guest reads it.
    pub json: String,
    pub used: Allowance,
}

impl From<Answered> for Reply {
    fn from(answered: Answered) -> Self {
        Self {
            json: json!(answered.answer).to_string(),
            used: answered.used,
        }
    }
}

struct Exchange {
    call_sha256: String,
    reply: Result<Reply, Halt>,
    is_failed_solver: bool,
}

/// A call that the host is still answering. It has a task of its own, so it goes on if its guest
/// is killed.
struct Pending {
    call_sha256: String,
    task: AbortOnDrop<Result<Answered, Halt>>,
}

#[derive(PartialEq)]
enum Mode {
    Recording,
    Replaying,
    /// There was too much to keep.
    Overflowed,
}

pub struct Transcript {
    host: Arc<dyn Host>,
    share: Arc<Share>,
    mode: Mode,
    exchanges: VecDeque<Exchange>,
    bytes: usize,
    pending: Option<Pending>,
}

impl Transcript {
    pub fn new(host: Arc<dyn Host>, share: Arc<Share>) -> Self {
        Self {
            host,
            share,
            mode: Mode::Recording,
            exchanges: VecDeque::new(),
            bytes: 0,
            pending: None,
        }
    }

    /// Whether the host has answered no call.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Answers `call`, which the guest wrote as `json`. A call that it also made the first time
    /// gets the same reply, and the host does not see it.
    pub async fn call(&mut self, json: &str, call: Call, left: Allowance) -> Result<Reply, Halt> {
        let call_sha256 = hash::sha256(json);
        if let Some(exchange) = self.take_earlier(&call_sha256) {
            return exchange.reply;
        }
        let host = self.host.clone();
        let open_call = self.share.begin_call(&call, &*host);
        let task = AbortOnDrop::spawn(&Handle::current(), async move {
            let _open_call = open_call;
            nesting::answer(host, call, left).await
        });
        let pending = self.pending.insert(Pending { call_sha256, task });
        let answered = pending.task.join().await;
        self.record(answered?)
    }

    fn take_earlier(&mut self, call_sha256: &str) -> Option<Exchange> {
        if self.mode != Mode::Replaying {
            return None;
        }
        // A resident's call holds its last reply, which may differ this time. It must still get
        // the same requests in the same order.
        if self.host.only_relays() {
            return self.exchanges.pop_front();
        }
        // A guest's threads may make their calls in another order.
        let is_same = |exchange: &Exchange| exchange.call_sha256 == call_sha256;
        let index = self.exchanges.iter().position(is_same)?;
        self.exchanges.remove(index)
    }

    /// Ends the pending call with what the host `answered`.
    fn record(&mut self, answered: Result<Answered, Halt>) -> Result<Reply, Halt> {
        let is_failed_solver = answered.as_ref().is_ok_and(is_failed_solver);
        let reply = answered.map(Reply::from);
        let Some(Pending { call_sha256, .. }) = self.pending.take() else {
            return reply;
        };
        self.bytes += call_sha256.len() + reply.as_ref().map_or(0, |reply| reply.json.len());
        if self.mode != Mode::Recording {
            return reply;
        }
        if self.bytes > MAX_BYTES {
            self.mode = Mode::Overflowed;
            self.exchanges.clear();
        } else {
            let reply = reply.clone();
            self.exchanges.push_back(Exchange {
                call_sha256,
                reply,
                is_failed_solver,
            });
        }
        reply
    }

    /// Gets ready for the guest to run again, and says whether it can. This waits for a pending
    /// call, which the host has already counted.
    pub async fn rewind(&mut self) -> coevo_core::Result<bool> {
        if let Some(pending) = &mut self.pending {
            let answered = pending.task.join().await?;
            if let Err(Halt::Error(error)) = self.record(answered) {
                return Err(error);
            }
        }
        if self.mode == Mode::Recording {
            self.mode = Mode::Replaying;
        }
        Ok(self.mode == Mode::Replaying)
    }

    /// Has the solvers that failed run again, if the guest asks for them again.
    pub fn forget_failed_solvers(&mut self) {
        self.exchanges.retain(|exchange| !exchange.is_failed_solver);
    }
}

fn is_failed_solver(answered: &Answered) -> bool {
    matches!(&answered.answer, Ok(Answer::Run(solved)) if solved.status == Status::Error)
}
