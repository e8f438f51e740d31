//! A guest that stays for one item and answers requests, so that many calls cost one sandbox.
//!
//! The guest loops on `request = coevo.tool("next", reply=...)`. Its clock stops while it waits.

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::{Answer, Call};
use coevo_core::service::sandbox::{Answered, Halt, Host, Job, NoHost, Outcome, Sandbox};
use coevo_core::{Allowance, Result};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

/// A guest's reply, what it has left, and the way to hand it the next request.
type Turn = (Value, Allowance, oneshot::Sender<Value>);

pub struct Resident {
    /// Dropping it ends the guest.
    guest: JoinSet<Result<Outcome>>,
    turns: mpsc::UnboundedReceiver<Turn>,
    waiting: Option<oneshot::Sender<Value>>,
    ended: Option<Outcome>,
    whole: Allowance,
    left: Allowance,
}

impl Resident {
    pub fn start(sandbox: Arc<dyn Sandbox>, job: Job) -> Self {
        let (sender, turns) = mpsc::unbounded_channel();
        let (whole, mut guest) = (job.limits.allowance(), JoinSet::new());
        guest.spawn(async move { sandbox.run(job, Arc::new(Relay(sender))).await });
        Self { guest, turns, waiting: None, ended: None, whole, left: whole }
    }

    /// Waits until the guest has loaded, or gives how it ended.
    pub async fn ready(&mut self) -> Result<Result<(), Outcome>> {
        if self.waiting.is_some() { Ok(Ok(())) } else { Ok(self.reply().await?.map(drop)) }
    }

    /// The guest's reply to `request`, or how it ended.
    pub async fn ask(&mut self, request: Value) -> Result<Result<Value, Outcome>> {
        if let Err(outcome) = self.ready().await? {
            return Ok(Err(outcome));
        }
        // A guest that has gone is found out by `reply`.
        let _ = self.waiting.take().map(|waiting| waiting.send(request));
        self.reply().await
    }

    /// What the guest has used so far.
    pub fn used(&self) -> Allowance {
        self.ended.as_ref().map_or(less(self.whole, self.left), |outcome| outcome.used)
    }

    async fn reply(&mut self) -> Result<Result<Value, Outcome>> {
        loop {
            if let Some(outcome) = &self.ended {
                return Ok(Err(outcome.clone()));
            }
            tokio::select! {
                biased;
                Some((reply, left, waiting)) = self.turns.recv() => {
                    (self.left, self.waiting) = (left, Some(waiting));
                    return Ok(Ok(reply));
                }
                ended = self.guest.join_next() => {
                    let gone = || coevo_core::Error::outage("a sandbox was used after it had failed");
                    self.ended = Some(ended.ok_or_else(gone)???);
                }
            }
        }
    }
}

pub fn less(more: Allowance, fewer: Allowance) -> Allowance {
    Allowance { fuel: more.fuel.saturating_sub(fewer.fuel), time: more.time.saturating_sub(fewer.time) }
}

struct Relay(mpsc::UnboundedSender<Turn>);

#[async_trait]
impl Host for Relay {
    async fn call(&self, call: Call, left: Allowance) -> Result<Answered, Halt> {
        let mut args = match call {
            Call::Tool { name, args } if name == "next" => args,
            other => return NoHost.call(other, left).await,
        };
        let (waiting, request) = oneshot::channel();
        // Where nobody listens any more, `waiting` is dropped and the guest ends below.
        let _ = self.0.send((args.remove("reply").unwrap_or_default(), left, waiting));
        let request = request.await.map_err(|_| Halt::OverBudget("its item is over".into()))?;
        Ok(Ok(Answer::Tool(request)).into())
    }
}
