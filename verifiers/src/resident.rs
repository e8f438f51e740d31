//! A guest that stays for one item and answers requests, so that many calls cost one sandbox.
//!
//! The guest loops on `request = coevo.tool("next", reply=...)`. Its clock stops while it waits.
//! While it has a partner, `coevo.tool("partner", request=...)` gives that other guest's reply.

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::{Answer, Call};
use coevo_core::service::sandbox::{Answered, Halt, Host, Job, NoHost, Outcome, Sandbox};
use coevo_core::{Allowance, Result};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;

/// A guest's reply, what it has left, and the way to hand it the next request.
type Turn = (Value, Allowance, oneshot::Sender<Value>);
type Partner = Arc<Mutex<Option<Resident>>>;

/// The guest that ended before a reply came.
pub enum Ended {
    Guest(Outcome),
    Partner(Outcome),
}

pub struct Resident {
    /// Dropping it ends the guest.
    guest: JoinSet<Result<Outcome>>,
    turns: mpsc::UnboundedReceiver<Turn>,
    waiting: Option<oneshot::Sender<Value>>,
    ended: Option<Outcome>,
    partner: Partner,
    whole: Allowance,
    left: Allowance,
}

impl Resident {
    pub fn start(sandbox: Arc<dyn Sandbox>, job: Job) -> Self {
        let (sender, turns) = mpsc::unbounded_channel();
        let (whole, mut guest) = (job.limits.allowance(), JoinSet::new());
        let partner = Partner::default();
        let relay = Relay {
            turns: sender,
            partner: partner.clone(),
        };
        guest.spawn(async move { sandbox.run(job, Arc::new(relay)).await });
        Self {
            guest,
            turns,
            waiting: None,
            ended: None,
            partner,
            whole,
            left: whole,
        }
    }

    /// Waits until the guest has loaded, or gives how it ended.
    pub async fn ready(&mut self) -> Result<Result<(), Outcome>> {
        if self.waiting.is_some() {
            Ok(Ok(()))
        } else {
            Ok(self.reply().await?.map(drop))
        }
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

    /// As `ask`, with `partner` for this one request.
    pub async fn ask_with(
        &mut self,
        partner: Resident,
        request: Value,
    ) -> Result<Result<Value, Ended>> {
        *self.partner.lock().await = Some(partner);
        let reply = self.ask(request).await;
        let partners_end = self
            .partner
            .lock()
            .await
            .take()
            .and_then(|partner| partner.ended);
        Ok(reply?.map_err(|outcome| partners_end.map_or(Ended::Guest(outcome), Ended::Partner)))
    }

    /// What the guest has used so far.
    pub fn used(&self) -> Allowance {
        self.ended
            .as_ref()
            .map_or(less(self.whole, self.left), |outcome| outcome.used)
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
    Allowance {
        fuel: more.fuel.saturating_sub(fewer.fuel),
        time: more.time.saturating_sub(fewer.time),
    }
}

struct Relay {
    turns: mpsc::UnboundedSender<Turn>,
    partner: Partner,
}

#[async_trait]
impl Host for Relay {
    async fn call(&self, call: Call, left: Allowance) -> Result<Answered, Halt> {
        let mut partner = self.partner.lock().await;
        let answer = match (call, partner.as_mut()) {
            (Call::Tool { name, mut args }, Some(partner)) if name == "partner" => partner
                .ask(args.remove("request").unwrap_or_default())
                .await?
                .ok(),
            (Call::Tool { name, mut args }, _) if name == "next" => {
                drop(partner);
                let (waiting, request) = oneshot::channel();
                // Where nobody listens any more, `waiting` is dropped.
                let _ = self
                    .turns
                    .send((args.remove("reply").unwrap_or_default(), left, waiting));
                request.await.ok()
            }
            (other, _) => return NoHost.call(other, left).await,
        };
        let answer = answer.ok_or_else(|| Halt::OverBudget("its item is over".into()))?;
        Ok(Ok(Answer::Tool(answer)).into())
    }

    fn only_relays(&self) -> bool {
        true
    }
}
