//! Host-call dispatch: check the grant, charge the budget, call the service, record the event.
//!
//! Every back end sends its guests' calls here, so this is the whole of what a guest can reach.

mod chat;
mod trace;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde_json::{Map, Value};

pub use trace::Event;
use trace::Trace;

use crate::abi::{Answer, Call, HostError, Ran, Run};
use crate::gateway::Gateway;
use crate::service::sandbox::{Answered, Halt, Host, Job, NoHost, Outcome, Program, Sandbox};
use crate::{Allowance, Grants, Limits, Result, harness, hash, lock};

/// The task's tools, for one item.
#[async_trait]
pub trait Tools: Send + Sync {
    /// Calls a tool that is already known to be granted, within `limits`.
    async fn call(
        &self,
        name: &str,
        args: Map<String, Value>,
        limits: Limits,
    ) -> Result<Answered, Halt>;
}

/// The services behind the host ABI.
#[derive(Clone)]
pub struct Kernel {
    pub sandbox: Arc<dyn Sandbox>,
    pub gateway: Arc<Gateway>,
    /// The run's seed.
    pub seed: u64,
}

/// What one guest is given.
pub struct GuestGrants {
    pub grants: Grants,
    pub limits: Limits,
    pub tools: Option<Arc<dyn Tools>>,
    /// Names the item, for the guest's random numbers and the reply cache. The guest never sees it.
    pub label: String,
}

impl Kernel {
    /// Runs `program` once under `charter`, and gives its outcome and its host calls.
    pub async fn run(
        &self,
        program: Program,
        charter: GuestGrants,
    ) -> Result<(Outcome, Vec<Event>)> {
        let job = Job {
            program,
            limits: charter.limits,
            seed: hash::seed(self.seed, &charter.label),
            backend: None,
        };
        let dispatcher = self.dispatcher(charter);
        let outcome = self.sandbox.run(job, dispatcher.clone()).await?;
        let trace = std::mem::take(&mut lock(&dispatcher.ledger).trace);
        Ok((outcome, trace.into_events()))
    }

    /// The host calls under `charter`, for a harness that runs in its user's own program.
    pub fn host(&self, charter: GuestGrants) -> Arc<dyn Host> {
        self.dispatcher(charter)
    }

    fn dispatcher(&self, charter: GuestGrants) -> Arc<Dispatcher> {
        Arc::new(Dispatcher {
            kernel: self.clone(),
            charter,
            ledger: Mutex::default(),
        })
    }
}

struct Dispatcher {
    kernel: Kernel,
    charter: GuestGrants,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    calls: u64,
    tokens: u64,
    /// How often each distinct request has been made.
    repeats: HashMap<String, u64>,
    trace: Trace,
}

#[async_trait]
impl Host for Dispatcher {
    async fn call(&self, call: Call, left: Allowance) -> Result<Answered, Halt> {
        match call {
            Call::Chat(chat) => {
                let reply = self.chat(vec![chat]).await?.remove(0);
                Ok(reply.map(Answer::Chat).into())
            }
            Call::ChatMany(chats) => Ok(Ok(Answer::ChatMany(self.chat(chats).await?)).into()),
            Call::Run(run) => self.run(run, left).await,
            Call::Tool { name, args } => self.tool(name, args, left).await,
            Call::Note(text) => {
                self.record(Event::Note { text });
                Ok(Ok(Answer::Note).into())
            }
        }
    }
}

impl Dispatcher {
    /// Counts calls, refused ones too, and gives the number made so far.
    fn charge_calls(&self, calls: usize) -> Result<u64, Halt> {
        let mut ledger = lock(&self.ledger);
        ledger.calls += calls as u64;
        match self.charter.limits.calls {
            limit if ledger.calls > limit => Err(Halt::OverBudget(format!(
                "it asked for more than {limit} host calls (`limits.calls`)"
            ))),
            _ => Ok(ledger.calls),
        }
    }

    fn record(&self, event: Event) {
        lock(&self.ledger).trace.push(event);
    }

    fn refuse(&self, error: HostError) -> HostError {
        self.record(Event::Refused {
            error: error.clone(),
        });
        error
    }

    async fn run(&self, run: Run, left: Allowance) -> Result<Answered, Halt> {
        let number = self.charge_calls(1)?;
        let Run {
            source,
            language,
            stdin,
            files,
            limits,
        } = run;
        if !matches!(language.as_str(), "python" | "wasi") {
            let error = HostError::Invalid("a solver's language is `python` or `wasi`".into());
            return Ok(Err(self.refuse(error)).into());
        }
        if files.len() > harness::MAX_FILES || !harness::is_tree(files.keys()) {
            let error = HostError::Invalid(format!(
                "a solver has at most {} files, with relative paths that hold no `..` and do not clash",
                harness::MAX_FILES
            ));
            return Ok(Err(self.refuse(error)).into());
        }
        let job = Job {
            program: Program::Solver {
                source: source.clone(),
                language,
                stdin,
                files,
            },
            limits: self.charter.limits.nested(left, limits),
            seed: hash::seed(
                self.kernel.seed,
                &format!("{}/solver/{number}", self.charter.label),
            ),
            backend: None,
        };
        let Outcome {
            status,
            stdout,
            mut stderr,
            reason,
            used,
            ..
        } = self.kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        if stderr.is_empty() {
            stderr = reason.unwrap_or_default();
        }
        let ran = Ran {
            status,
            stdout,
            stderr,
        };
        self.record(Event::Run {
            source,
            ran: ran.clone(),
        });
        Ok(Answered {
            answer: Ok(Answer::Run(ran)),
            used,
        })
    }

    async fn tool(
        &self,
        name: String,
        args: Map<String, Value>,
        left: Allowance,
    ) -> Result<Answered, Halt> {
        self.charge_calls(1)?;
        let Some(tools) = self
            .charter
            .tools
            .as_ref()
            .filter(|_| self.charter.grants.tools.contains(&name))
        else {
            let name = crate::text::cut(&name, 100);
            let error = HostError::Denied(format!(
                "the tool `{name}` is not granted; add it to `grants.tools`"
            ));
            return Ok(Err(self.refuse(error)).into());
        };
        let limits = self.charter.limits.nested(left, Default::default());
        let answered = tools.call(&name, args.clone(), limits).await?;
        match &answered.answer {
            Ok(Answer::Tool(result)) => {
                self.record(Event::Tool {
                    name,
                    args: Value::Object(args).to_string(),
                    result: result.to_string(),
                });
            }
            Ok(_) => {}
            Err(error) => self.record(Event::Refused {
                error: error.clone(),
            }),
        }
        Ok(answered)
    }
}
