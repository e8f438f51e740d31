//! Host-call dispatch: check the grant, charge the budget, call the service, record the event.
//!
//! Every back end sends its guests' calls here, so this is the whole of what a guest can reach.

mod chat;
mod faults;
mod share;
mod trace;
mod turns;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde_json::{Map, Value};

pub use trace::Event;
use trace::Trace;
use turns::Turns;

use crate::abi::{Answer, Call, HostError, Ran, Run, RunLimits, ServiceRequest};
use crate::gateway::Gateway;
use crate::markers::Markers;
use crate::service::sandbox::{
    Answered, Halt, Host, Job, NoHost, Outcome, Program, Sandbox, no_services,
};
use crate::usage::ItemUsage;
use crate::web::WebServices;
use crate::{Allowance, Grants, Limits, Result, hash, lock, text};

/// A guest chooses the names in its calls, so an error quotes only this much of one.
pub(crate) const QUOTED_NAME_BYTES: usize = 100;

/// The newest revision of what the host makes of a guest's calls.
///
/// In revision 1, each request of a `chat-many` may use all the tokens that the guest has left. In
/// revision 2 they share them. Since revision 3, the block markers of a harness's text files are
/// taken out of its requests.
pub const DISPATCH_REVISION: u32 = 3;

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
    pub web: Arc<WebServices>,
    /// The run's seed.
    pub seed: u64,
    /// The run's [`DISPATCH_REVISION`].
    pub revision: u32,
}

/// Whose code a guest is.
#[derive(Clone, Debug, PartialEq)]
pub enum Caller {
    Harness,
    /// A task's `tools.py` or `verifier.py`, which alone may call the task's services.
    Script {
        /// Names this guest's requests to services in the journal. A service may keep state, so
        /// the label differs for each harness and item, and no reply is shared between them.
        service_label: String,
    },
    /// A program that proposes edits. Its requests are the search's own, and are never cached.
    Proposer,
}

/// What one guest is given.
pub struct GuestGrants {
    pub caller: Caller,
    pub grants: Grants,
    pub limits: Limits,
    pub tools: Option<Arc<dyn Tools>>,
    /// Names the item, for the guest's random numbers and the reply cache. The guest is not shown
    /// the label, but it can test guesses against its random numbers, so the label must not depend
    /// on a hidden field.
    pub label: String,
}

/// What one guest did, from its start to its end.
#[derive(Debug)]
pub struct GuestRun {
    pub outcome: Outcome,
    /// Its host calls.
    pub trace: Vec<Event>,
    /// What those calls used, however the guest ended.
    pub usage: ItemUsage,
    /// The journal's key for each reply that it got.
    pub exchanges: Vec<String>,
}

impl Kernel {
    /// Runs `program` once with what `guest` grants.
    pub async fn run(&self, program: Program, guest: GuestGrants) -> Result<GuestRun> {
        let markers = match &program {
            Program::Call { code, .. } | Program::Driver { code, .. } if self.revision >= 3 => {
                Markers::of(code)
            }
            _ => Markers::default(),
        };
        let job = Job {
            program,
            limits: guest.limits,
            seed: hash::seed(self.seed, &guest.label),
            backend: None,
        };
        let dispatcher = self.dispatcher(guest, Some(markers));
        let outcome = self.sandbox.run(job, dispatcher.clone()).await?;
        let mut ledger = lock(&dispatcher.ledger);
        Ok(GuestRun {
            outcome,
            trace: std::mem::take(&mut ledger.trace).into_events(),
            usage: ledger.usage,
            exchanges: std::mem::take(&mut ledger.exchanges),
        })
    }

    /// A host that answers with what `guest` grants, for code that the caller runs itself.
    pub fn host(&self, guest: GuestGrants) -> Arc<dyn Host> {
        self.dispatcher(guest, None)
    }

    fn dispatcher(&self, guest: GuestGrants, markers: Option<Markers>) -> Arc<Dispatcher> {
        Arc::new(Dispatcher {
            kernel: self.clone(),
            guest,
            markers,
            ledger: Mutex::default(),
            earlier_drains: self.gateway.drains(),
        })
    }
}

/// The host of one guest.
struct Dispatcher {
    kernel: Kernel,
    guest: GuestGrants,
    /// Those of the guest's text files. Where its files are unknown, any line that is one counts.
    markers: Option<Markers>,
    ledger: Mutex<Ledger>,
    /// The gateway's [`drains`](Gateway::drains) when the guest began.
    earlier_drains: u64,
}

/// What one guest has done so far.
#[derive(Default)]
struct Ledger {
    usage: ItemUsage,
    /// How often each distinct request has been made.
    repeats: HashMap<String, u64>,
    exchanges: Vec<String>,
    trace: Trace,
    turns: Turns,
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
            Call::Run(run) => self.run_solver(run, left).await,
            Call::Tool { name, args } => self.call_tool(name, args, left).await,
            Call::Request(request) => self.call_service(request).await,
            Call::Note(text) => {
                self.record(Event::Note { text });
                Ok(Ok(Answer::Note).into())
            }
        }
    }

    fn models(&self) -> &[String] {
        &self.guest.grants.models
    }
}

impl Dispatcher {
    /// Counts calls, refused ones too, and gives the number made so far.
    fn charge_calls(&self, calls: usize) -> Result<u64, Halt> {
        let mut ledger = lock(&self.ledger);
        ledger.usage.host_calls += calls as u64;
        let limit = self.guest.limits.calls;
        if ledger.usage.host_calls > limit {
            return Err(Halt::OverBudget(format!(
                "it asked for more than {limit} host calls (`limits.calls`)"
            )));
        }
        Ok(ledger.usage.host_calls)
    }

    fn record(&self, event: Event) {
        lock(&self.ledger).trace.push(event);
    }

    /// Records a refusal, and gives it as the call's answer.
    fn refuse(&self, error: HostError) -> Answered {
        self.record(Event::Refused {
            error: error.clone(),
        });
        Err(error).into()
    }

    /// Runs a solver in a fresh sandbox that has no host calls.
    async fn run_solver(&self, run: Run, left: Allowance) -> Result<Answered, Halt> {
        let call_number = self.charge_calls(1)?;
        if let Some(fault) = faults::of_solver(&run) {
            return Ok(self.refuse(HostError::Invalid(fault)));
        }
        let label = format!("{}/solver/{call_number}", self.guest.label);
        let job = Job {
            program: Program::Solver {
                source: run.source.clone(),
                language: run.language,
                stdin: run.stdin.clone(),
                files: run.files,
            },
            limits: self.guest.limits.nested(left, run.limits),
            seed: hash::seed(self.kernel.seed, &label),
            backend: None,
        };
        let outcome = self.kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        let mut ran = Ran {
            status: outcome.status,
            stdout: outcome.stdout,
            stderr: outcome.stderr,
        };
        if ran.stderr.is_empty() {
            ran.stderr = outcome.reason.unwrap_or_default();
        }
        self.record(Event::Run {
            source: run.source,
            stdin: run.stdin,
            ran: ran.clone(),
        });
        Ok(Answered {
            answer: Ok(Answer::Run(ran)),
            used: outcome.used,
        })
    }

    async fn call_tool(
        &self,
        name: String,
        args: Map<String, Value>,
        left: Allowance,
    ) -> Result<Answered, Halt> {
        self.charge_calls(1)?;
        let tools = match &self.guest.tools {
            Some(tools) if self.guest.grants.tools.contains(&name) => tools,
            _ => {
                let name = text::cut(&name, QUOTED_NAME_BYTES);
                return Ok(self.refuse(HostError::Denied(format!(
                    "the tool `{name}` is not granted; add it to `grants.tools`"
                ))));
            }
        };
        let limits = self.guest.limits.nested(left, RunLimits::default());
        let answered = tools.call(&name, args.clone(), limits).await?;
        match &answered.answer {
            Ok(Answer::Tool(result)) => self.record(Event::Tool {
                name,
                args: Value::Object(args).to_string(),
                result: result.to_string(),
            }),
            Ok(_) => {}
            Err(error) => self.record(Event::Refused {
                error: error.clone(),
            }),
        }
        Ok(answered)
    }

    async fn call_service(&self, request: ServiceRequest) -> Result<Answered, Halt> {
        let call_number = self.charge_calls(1)?;
        let Caller::Script { service_label } = &self.guest.caller else {
            return Ok(self.refuse(no_services()));
        };
        let label = format!("{service_label}/{call_number}");
        let answer = self.kernel.web.send(&request, label).await?;
        Ok(answer.map(Answer::Request).into())
    }
}
