//! A guest that stays alive and answers requests, so that many calls cost one sandbox.
//!
//! The guest loops on `request = coevo.tool("next", reply=...)`, and its clock stops while it
//! waits. While it has a partner, `coevo.tool("partner", request=...)` gives that other resident's
//! reply. Its only other host calls are requests to services, where it is given a host for them.

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::{Answer, Call};
use coevo_core::service::sandbox::{Answered, Halt, Host, Job, NoHost, Outcome, Sandbox};
use coevo_core::{Allowance, Error, Result};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;

/// What a guest hands over when it calls `next`.
struct Turn {
    /// Its reply to the last request.
    reply: Value,
    /// The fuel and time that it has left.
    left: Allowance,
    /// Takes its next request.
    next_request: oneshot::Sender<Value>,
}

type Partner = Arc<Mutex<Option<Resident>>>;

/// Which of two residents ended before a reply came, and how.
pub enum Ended {
    Guest(Outcome),
    Partner(Outcome),
}

pub struct Resident {
    /// The task that runs the guest. Dropping it ends the guest.
    guest: JoinSet<Result<Outcome>>,
    turns: mpsc::UnboundedReceiver<Turn>,
    /// Set while the guest waits for a request.
    next_request: Option<oneshot::Sender<Value>>,
    ended: Option<Outcome>,
    partner: Partner,
    /// The fuel and time that the guest began with.
    allowance: Allowance,
    /// What it had left of them at its last turn.
    left: Allowance,
}

impl Resident {
    pub fn start(sandbox: Arc<dyn Sandbox>, job: Job) -> Self {
        Self::with_services(sandbox, job, Arc::new(NoHost))
    }

    /// Starts a resident whose requests to the task's services go to `services`.
    pub fn with_services(sandbox: Arc<dyn Sandbox>, job: Job, services: Arc<dyn Host>) -> Self {
        let (sender, turns) = mpsc::unbounded_channel();
        let allowance = job.limits.allowance();
        let partner = Partner::default();
        let relay = Relay {
            turns: sender,
            partner: partner.clone(),
            services,
        };
        let mut guest = JoinSet::new();
        guest.spawn(async move { sandbox.run(job, Arc::new(relay)).await });
        Self {
            guest,
            turns,
            next_request: None,
            ended: None,
            partner,
            allowance,
            left: allowance,
        }
    }

    /// Waits until the guest has loaded. The inner error is how it ended instead.
    pub async fn ready(&mut self) -> Result<Result<(), Outcome>> {
        if self.next_request.is_some() {
            return Ok(Ok(()));
        }
        // The guest's first turn answers no request.
        Ok(self.reply().await?.map(|_| ()))
    }

    /// The guest's reply to `request`. The inner error is how it ended instead.
    pub async fn ask(&mut self, request: Value) -> Result<Result<Value, Outcome>> {
        if let Err(outcome) = self.ready().await? {
            return Ok(Err(outcome));
        }
        if let Some(next_request) = self.next_request.take() {
            // This fails only if the guest has ended, which `reply` reports.
            let _ = next_request.send(request);
        }
        self.reply().await
    }

    /// Like [`ask`](Self::ask), with `partner` for this one request.
    pub async fn ask_with(
        &mut self,
        partner: Resident,
        request: Value,
    ) -> Result<Result<Value, Ended>> {
        *self.partner.lock().await = Some(partner);
        let reply = self.ask(request).await;
        let partner = self.partner.lock().await.take();
        Ok(match (reply?, partner.and_then(|partner| partner.ended)) {
            (Ok(reply), _) => Ok(reply),
            // The end of a partner ends the guest too, so it is the cause.
            (Err(_), Some(outcome)) => Err(Ended::Partner(outcome)),
            (Err(outcome), None) => Err(Ended::Guest(outcome)),
        })
    }

    /// The fuel and time that the guest has used so far.
    pub fn used(&self) -> Allowance {
        match &self.ended {
            Some(outcome) => outcome.used,
            None => less(self.allowance, self.left),
        }
    }

    /// Waits for the guest's next turn or its end.
    async fn reply(&mut self) -> Result<Result<Value, Outcome>> {
        if let Some(outcome) = &self.ended {
            return Ok(Err(outcome.clone()));
        }
        tokio::select! {
            biased;
            Some(turn) = self.turns.recv() => {
                self.left = turn.left;
                self.next_request = Some(turn.next_request);
                Ok(Ok(turn.reply))
            }
            joined = self.guest.join_next() => {
                let Some(joined) = joined else {
                    return Err(Error::outage("a sandbox was used after it had failed"));
                };
                let outcome = joined??;
                tracing::debug!(status = %outcome.status, "a resident guest ended");
                self.ended = Some(outcome.clone());
                Ok(Err(outcome))
            }
        }
    }
}

/// `allowance` less `taken`, and never below zero.
pub fn less(allowance: Allowance, taken: Allowance) -> Allowance {
    Allowance {
        fuel: allowance.fuel.saturating_sub(taken.fuel),
        time: allowance.time.saturating_sub(taken.time),
    }
}

/// The host of a resident guest.
struct Relay {
    turns: mpsc::UnboundedSender<Turn>,
    partner: Partner,
    services: Arc<dyn Host>,
}

impl Relay {
    /// Hands over `reply` and waits for the next request. There is none once the resident is gone.
    async fn next(&self, reply: Value, left: Allowance) -> Option<Value> {
        let (next_request, request) = oneshot::channel();
        let turn = Turn {
            reply,
            left,
            next_request,
        };
        self.turns.send(turn).ok()?;
        request.await.ok()
    }
}

#[async_trait]
impl Host for Relay {
    async fn call(&self, call: Call, left: Allowance) -> Result<Answered, Halt> {
        let mut partner = self.partner.lock().await;
        let answer = match (call, partner.as_mut()) {
            (Call::Tool { name, mut args }, Some(partner)) if name == "partner" => {
                let request = args.remove("request").unwrap_or_default();
                partner.ask(request).await?.ok()
            }
            (Call::Tool { name, mut args }, _) if name == "next" => {
                // The partner is changed while the guest waits here, so the lock must be free.
                drop(partner);
                let reply = args.remove("reply").unwrap_or_default();
                self.next(reply, left).await
            }
            (request @ Call::Request(_), _) => return self.services.call(request, left).await,
            (other, _) => return NoHost.call(other, left).await,
        };
        match answer {
            Some(answer) => Ok(Ok(Answer::Tool(answer)).into()),
            None => Err(Halt::OverBudget("its item is over".into())),
        }
    }

    fn only_relays(&self) -> bool {
        true
    }
}
