//! Grants, budgets and the reply cache, against a fake sandbox and a fake model.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use coevo_core::abi::{Answer, Call, Chat, HostError, Message, Reply, Run, Status, Usage};
use coevo_core::dispatch::{Event, GuestGrants, Kernel};
use coevo_core::gateway::{Gateway, Member};
use coevo_core::service::journal::{Journal, Scratch};
use coevo_core::service::model::{Completion, Model, ModelSettings, Request};
use coevo_core::service::sandbox::{Backend, Halt, Host, Job, Outcome, Program, Sandbox};
use coevo_core::spend::Caps;
use coevo_core::{Error, ErrorKind, Grants, Limits, Result};
use serde_json::json;

/// Replies with the number of its requests so far, at 100 tokens each.
#[derive(Default)]
struct Counting(AtomicU64);

#[async_trait]
impl Model for Counting {
    async fn revision(&self) -> Result<String> {
        Ok("one".into())
    }

    async fn chat(&self, request: Request) -> Result<Completion> {
        let number = self.0.fetch_add(1, Ordering::SeqCst) + 1;
        tokio::time::sleep(Duration::from_millis(5)).await;
        match request.messages[0].content.as_str() {
            "too long" => return Err(Error::refused("the prompt is too long")),
            "outage" => return Err(Error::outage("the endpoint is down")),
            _ => {}
        }
        let usage = Usage {
            input_tokens: 90,
            output_tokens: 10,
            estimated: false,
        };
        Ok(Completion {
            reply: Reply {
                text: number.to_string(),
                usage,
                ..Reply::default()
            },
            ..Completion::default()
        })
    }
}

/// A guest that makes the calls that are its arguments, and returns their answers.
struct Puppet;

#[async_trait]
impl Sandbox for Puppet {
    async fn run(&self, job: Job, host: Arc<dyn Host>) -> Result<Outcome> {
        let calls = match job.program {
            Program::Call { args, .. } => args,
            _ => vec![json!(chat("executor", "from a solver"))],
        };
        let mut answers = Vec::new();
        for call in calls {
            match host
                .call(
                    serde_json::from_value(call).unwrap(),
                    job.limits.allowance(),
                )
                .await
            {
                Ok(answered) => answers.push(answered.answer),
                Err(Halt::OverBudget(reason)) => {
                    return Ok(Outcome::failed(Status::OverBudget, reason));
                }
                Err(Halt::Error(error)) => return Err(error),
            }
        }
        let output = json!(answers);
        Ok(Outcome {
            stdout: output.to_string(),
            output,
            reason: None,
            ..Outcome::failed(Status::Ok, "")
        })
    }

    fn backend(&self, _: &Program) -> Backend {
        Backend::Wasm
    }
}

struct Rig {
    kernel: Kernel,
    model: Arc<Counting>,
}

fn chat(model: &str, text: &str) -> Call {
    Call::Chat(Chat {
        model: model.into(),
        messages: vec![Message::new("user", text)],
        ..Chat::default()
    })
}

impl Rig {
    fn new(journal: Arc<dyn Journal>, caps: Caps) -> Self {
        let model = Arc::new(Counting::default());
        let member = || {
            vec![Member {
                settings: ModelSettings::default(),
                model: Some(model.clone()),
            }]
        };
        let gateway = Gateway::new(
            [("executor".into(), member()), ("policy".into(), member())].into(),
            journal,
            1,
            caps,
        );
        Self {
            kernel: Kernel {
                sandbox: Arc::new(Puppet),
                gateway: gateway.unwrap(),
                seed: 1,
            },
            model,
        }
    }

    fn fresh() -> Self {
        Self::new(Arc::new(Scratch::default()), Caps::default())
    }

    async fn run(
        &self,
        item: &str,
        limits: Limits,
        calls: &[Call],
    ) -> Result<(Outcome, Vec<Event>)> {
        let args = calls.iter().map(|call| json!(call)).collect();
        let program = Program::Call {
            code: Arc::default(),
            function: "solve".into(),
            args,
        };
        self.kernel
            .run(
                program,
                GuestGrants {
                    grants: Grants::default(),
                    limits,
                    tools: None,
                    label: item.into(),
                },
            )
            .await
    }

    async fn answers(&self, item: &str, calls: &[Call]) -> Vec<Result<Answer, HostError>> {
        serde_json::from_value(
            self.run(item, Limits::default(), calls)
                .await
                .unwrap()
                .0
                .output,
        )
        .unwrap()
    }

    fn requests(&self) -> u64 {
        self.model.0.load(Ordering::SeqCst)
    }
}

#[tokio::test]
async fn what_is_not_granted_is_denied_and_never_reached() {
    let rig = Rig::fresh();
    let tool = Call::Tool {
        name: "shell".into(),
        args: Default::default(),
    };
    let solver = Call::Run(Run {
        language: "python".into(),
        ..Run::default()
    });
    let answers = rig
        .answers("a", &[chat("policy", "hi"), tool, solver])
        .await;
    assert!(matches!(
        &answers[..2],
        [Err(HostError::Denied(_)), Err(HostError::Denied(_))]
    ));
    assert!(matches!(&answers[2], Ok(Answer::Run(ran)) if ran.stdout.contains("denied")));
    assert_eq!(rig.requests(), 0);
}

#[tokio::test]
async fn cached_replies_count_against_calls_and_tokens() {
    let rig = Rig::fresh();
    let three = vec![chat("executor", "hi"); 3];
    let status = async |limits| rig.run("a", limits, &three).await.unwrap().0.status;
    assert_eq!(
        status(Limits {
            calls: 3,
            tokens: 300,
            ..Limits::default()
        })
        .await,
        Status::Ok
    );
    assert_eq!(
        status(Limits {
            calls: 2,
            ..Limits::default()
        })
        .await,
        Status::OverBudget
    );
    assert_eq!(
        status(Limits {
            tokens: 299,
            ..Limits::default()
        })
        .await,
        Status::OverBudget
    );
    assert_eq!(rig.requests(), 3);
}

#[tokio::test]
async fn a_reply_is_shared_by_item_and_repeat_and_outlives_the_process() {
    let journal = Arc::new(Scratch::default());
    let rig = Rig::new(journal.clone(), Caps::default());
    let twice = vec![chat("executor", "hi"); 2];
    let (first, merged) = tokio::join!(rig.answers("a", &twice), rig.answers("a", &twice));
    assert_eq!(first, merged);
    assert_ne!(first[0], first[1]);
    assert_ne!(rig.answers("b", &twice).await, first);
    assert_eq!(rig.requests(), 4);

    let resumed = Rig::new(journal, Caps::default());
    assert_eq!(resumed.answers("a", &twice).await, first);
    assert_eq!(
        (
            resumed.requests(),
            resumed.kernel.gateway.spend().total().tokens()
        ),
        (0, 400)
    );
}

#[tokio::test]
async fn a_refusal_is_the_guests_to_catch_and_an_outage_is_not() {
    let rig = Rig::fresh();
    assert!(matches!(
        rig.answers("a", &[chat("executor", "too long")]).await[..],
        [Err(HostError::Invalid(_))]
    ));
    let outage = rig
        .run("a", Limits::default(), &[chat("executor", "outage")])
        .await;
    assert_eq!(outage.unwrap_err().kind, ErrorKind::Outage);
}

#[tokio::test]
async fn a_cap_stops_the_request_that_would_pass_it() {
    let rig = Rig::new(
        Arc::new(Scratch::default()),
        Caps {
            tokens: Some(250),
            ..Caps::default()
        },
    );
    let stopped = rig
        .run("a", Limits::default(), &vec![chat("executor", "hi"); 5])
        .await;
    assert_eq!(
        (stopped.unwrap_err().kind, rig.requests()),
        (ErrorKind::Stopped, 2)
    );
}

#[tokio::test]
async fn a_flood_of_notes_leaves_a_bounded_trace() {
    let notes = vec![Call::Note("x".repeat(100_000)); 100];
    let (_, trace) = Rig::fresh()
        .run("a", Limits::default(), &notes)
        .await
        .unwrap();
    assert!(json!(trace).to_string().len() < 300_000);
    assert!(matches!(trace.last(), Some(Event::Note { text }) if text.contains("more calls cut")));
}
