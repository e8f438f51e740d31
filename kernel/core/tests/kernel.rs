//! Grants, budgets and the reply cache, against a fake sandbox and a fake model.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use coevo_core::abi::{Answer, Call, Chat, HostError, Message, Reply, Run, Status, Usage};
use coevo_core::dispatch::{Caller, DISPATCH_REVISION, Event, GuestGrants, GuestRun, Kernel};
use coevo_core::gateway::{Exchange, Gateway, Member};
use coevo_core::json::Json;
use coevo_core::service::journal::{Journal, Scratch};
use coevo_core::service::model::{Completion, Model, ModelSettings, Prices, Request};
use coevo_core::service::sandbox::{Backend, Halt, Host, Job, Outcome, Program, Sandbox};
use coevo_core::spend::Caps;
use coevo_core::usage::{ItemUsage, MeanUsage};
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
            _ => vec![Json::of(&chat("executor", "from a solver"))],
        };
        let mut answers = Vec::new();
        for call in calls {
            match host.call(call.get().unwrap(), job.limits.allowance()).await {
                Ok(answered) => answers.push(answered.answer),
                Err(Halt::OverBudget(reason)) => {
                    return Ok(Outcome::failed(Status::OverBudget, reason));
                }
                Err(Halt::Error(error)) => return Err(error),
            }
        }
        let output = Json::of(&answers);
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
                revision: DISPATCH_REVISION,
                web: Default::default(),
            },
            model,
        }
    }

    /// A rig whose executor has one member for each of `prices`, which are for one reply.
    fn ensemble(journal: Arc<dyn Journal>, prices: &[Option<f64>]) -> Self {
        let mut rig = Self::fresh();
        let mut members = Vec::new();
        for (index, price) in prices.iter().enumerate() {
            let settings = ModelSettings {
                name: format!("member-{index}"),
                prices: price.map(|dollars| Prices {
                    output: dollars * 100_000.0,
                    ..Prices::default()
                }),
                ..ModelSettings::default()
            };
            members.push(Member {
                settings,
                model: Some(rig.model.clone()),
            });
        }
        let roles = [("executor".into(), members)].into();
        rig.kernel.gateway = Gateway::new(roles, journal, 1, Caps::default()).unwrap();
        rig
    }

    async fn usage(&self, calls: &[Call]) -> ItemUsage {
        self.run("a", Limits::default(), calls).await.unwrap().usage
    }

    fn fresh() -> Self {
        Self::new(Arc::new(Scratch::default()), Caps::default())
    }

    async fn run(&self, item: &str, limits: Limits, calls: &[Call]) -> Result<GuestRun> {
        let args = calls.iter().map(Json::of).collect();
        let program = Program::Call {
            code: Arc::default(),
            function: "solve".into(),
            args,
        };
        self.kernel
            .run(
                program,
                GuestGrants {
                    caller: Caller::Harness,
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
                .outcome
                .output
                .to_value(),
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
    let status = async |limits| rig.run("a", limits, &three).await.unwrap().outcome.status;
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
    // A request costs 100 tokens, and is sent only where about 800 are left.
    let rig = Rig::new(
        Arc::new(Scratch::default()),
        Caps {
            tokens: Some(950),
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
async fn only_a_stored_run_lets_each_of_many_requests_have_all_the_tokens() {
    let chat = Chat {
        model: "executor".into(),
        messages: vec![Message::new("user", "hi")],
        max_tokens: Some(50_000),
        ..Chat::default()
    };
    let many = [Call::ChatMany(vec![chat; 4])];
    for (revision, max_tokens) in [(1, 32_000), (DISPATCH_REVISION, 8000)] {
        let stored: Arc<dyn Journal> = Arc::new(Scratch::default());
        let mut rig = Rig::new(stored.clone(), Caps::default());
        rig.kernel.revision = revision;
        rig.answers("a", &many).await;
        let exchanges = stored.all::<Exchange>().unwrap();
        let limits: Vec<_> = exchanges.map(|e| e.unwrap().request.max_tokens).collect();
        assert_eq!(limits, [Some(max_tokens); 4]);
    }
}

#[tokio::test]
async fn a_guest_that_outlives_a_drain_can_spend_nothing() {
    let rig = Rig::fresh();
    let host = || {
        rig.kernel.host(GuestGrants {
            caller: Caller::Harness,
            grants: Grants::default(),
            limits: Limits::default(),
            tools: None,
            label: "a".into(),
        })
    };
    let abandoned = host();
    rig.kernel.gateway.drain().await;
    let left = Limits::default().allowance();
    assert!(abandoned.call(chat("executor", "hi"), left).await.is_err());
    assert_eq!(rig.model.0.load(Ordering::SeqCst), 0);
    assert!(host().call(chat("executor", "hi"), left).await.is_ok());
    assert_eq!(rig.model.0.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn a_flood_of_notes_leaves_a_bounded_trace() {
    let notes = vec![Call::Note("x".repeat(100_000)); 100];
    let ran = Rig::fresh()
        .run("a", Limits::default(), &notes)
        .await
        .unwrap();
    let trace = ran.trace;
    assert!(json!(trace).to_string().len() < 300_000);
    assert!(matches!(trace.last(), Some(Event::Note { text }) if text.contains("more calls cut")));
}

#[tokio::test]
async fn usage_counts_new_shared_and_stored_replies_alike() {
    let journal = Arc::new(Scratch::default());
    let rig = Rig::ensemble(journal.clone(), &[Some(1.0), Some(100.0)]);
    let calls = vec![chat("executor", "hi"); 8];
    let (new, shared) = tokio::join!(rig.usage(&calls), rig.usage(&calls));
    assert_eq!(rig.requests(), 8);
    assert_eq!(new, shared);
    assert_eq!((new.calls, new.tokens), (8, 800));
    assert_eq!(new.dollars, rig.kernel.gateway.spend().total().dollars);
    let dollars = new.dollars.unwrap();
    assert!(8.0 < dollars && dollars < 800.0, "both members answer");

    // A stored reply keeps the price that was paid for it, as the run's spend does.
    let resumed = Rig::ensemble(journal, &[Some(2.0), Some(2.0)]);
    assert_eq!(resumed.usage(&calls).await, new);
}

#[tokio::test]
async fn dollars_are_unknown_only_if_a_reply_has_no_price() {
    let rig = Rig::fresh();
    let refused = [chat("executor", "too long"), chat("policy", "denied")];
    let unanswered = rig.usage(&refused).await;
    assert_eq!((unanswered.calls, unanswered.host_calls), (0, 2));
    assert_eq!(MeanUsage::of(&[unanswered]).unwrap().dollars, Some(0.0));

    let mixed = Rig::ensemble(Arc::new(Scratch::default()), &[Some(1.0), None]);
    let partly_priced = mixed.usage(&vec![chat("executor", "hi"); 8]).await;
    let mean = MeanUsage::of(&[unanswered, partly_priced]).unwrap();
    assert_eq!((mean.calls, mean.tokens, mean.dollars), (4.0, 400.0, None));
}

#[tokio::test]
async fn a_guest_that_goes_over_budget_has_a_usage() {
    let limits = Limits {
        tokens: 150,
        ..Limits::default()
    };
    let calls = vec![chat("executor", "hi"); 3];
    let ran = Rig::fresh().run("a", limits, &calls).await.unwrap();
    assert_eq!(ran.outcome.status, Status::OverBudget);
    assert_eq!((ran.usage.calls, ran.usage.tokens), (2, 200));
}
