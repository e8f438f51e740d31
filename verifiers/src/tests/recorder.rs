//! A fake sandbox and fake models, which record all that reaches a model's code.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use coevo_core::abi::{Call, Chat, Message, Reply, Run, Status};
use coevo_core::dispatch::{DISPATCH_REVISION, Kernel};
use coevo_core::gateway::{Gateway, Member};
use coevo_core::service::journal::{Journal, Scratch};
use coevo_core::service::model::{Completion, Model, ModelSettings, Request};
use coevo_core::service::progress::Silent;
use coevo_core::service::sandbox::{Backend, Host, Job, Outcome, Program, Sandbox};
use coevo_core::{Harness, Result, lock};
use serde_json::{Value, json};

use crate::{Loaded, TaskVerifier, value};

/// What the fake harness returns.
pub const OUTPUT: &str = "7";

pub fn harness() -> Arc<Harness> {
    Harness::single("harness.py", "def solve(item): ...").into()
}

#[derive(Default)]
pub struct Recorder {
    pub journal: Arc<Scratch>,
    /// What harnesses, solvers and programs under test could observe, in order.
    observations: Mutex<Vec<Value>>,
    /// The judge's requests, which no such code sees.
    pub judged: Mutex<Vec<Request>>,
}

impl Recorder {
    /// A kernel with this sandbox, an ensemble of two executors, and a judge that never decides.
    pub fn connect(self: &Arc<Self>, loaded: Loaded) -> Arc<TaskVerifier> {
        loaded.connect(self.kernel(), self.journal.clone(), Arc::new(Silent))
    }

    pub fn kernel(self: &Arc<Self>) -> Kernel {
        const SEED: u64 = 1;
        let member = |name: &'static str| Member {
            settings: ModelSettings {
                name: name.into(),
                ..ModelSettings::default()
            },
            model: Some(Arc::new(FakeModel {
                name,
                recorder: self.clone(),
            })),
        };
        let roles = BTreeMap::from([
            ("executor".into(), vec![member("first"), member("second")]),
            ("judge".into(), vec![member("judge")]),
        ]);
        let journal: Arc<dyn Journal> = self.journal.clone();
        Kernel {
            sandbox: self.clone(),
            gateway: Gateway::new(roles, journal, SEED, Default::default()).unwrap(),
            seed: SEED,
            revision: DISPATCH_REVISION,
            web: Default::default(),
        }
    }

    /// Takes the observations so far. They are text, so that the order of keys counts too.
    pub fn take(&self) -> Vec<String> {
        let observations = std::mem::take(&mut *lock(&self.observations));
        observations.iter().map(Value::to_string).collect()
    }

    fn observe(&self, observation: Value) {
        lock(&self.observations).push(observation);
    }

    /// Makes each kind of host call, as a curious harness would.
    async fn play_harness(&self, job: &Job, host: &dyn Host) -> Value {
        self.observe(json!({"harness": job}));
        let chat = Call::Chat(Chat {
            model: "executor".into(),
            messages: vec![Message::new("user", "Hello.")],
            ..Chat::default()
        });
        for call in [
            chat.clone(),
            chat,
            solver_call(),
            tool_call("draw", json!({})),
        ] {
            let answered = host.call(call, job.limits.allowance()).await;
            self.observe(json!({"answered": format!("{answered:?}")}));
        }
        OUTPUT.into()
    }

    /// Plays a `tools.py` whose tool returns its own seed and limits, and nothing of the record.
    async fn play_tools(job: &Job, host: &dyn Host) -> Value {
        let reply = json!({"reply": {"result": {"seed": job.seed, "limits": job.limits}}});
        let next = || host.call(tool_call("next", reply.clone()), job.limits.allowance());
        while next().await.is_ok() {}
        Value::Null
    }

    /// Plays a `score` that runs the output as a program under test.
    async fn play_score(job: &Job, host: &dyn Host) -> Value {
        let left = job.limits.allowance();
        host.call(solver_call(), left).await.unwrap();
        json!(1)
    }

    /// Plays a `prepare` that hides what follows a `|` in the field `q`.
    fn play_prepare(records: &Value) -> Value {
        let mut records = records.clone();
        for record in records.as_array_mut().unwrap() {
            let question = value::text(&record["q"]).into_owned();
            record["q"] = question.split('|').next().into();
        }
        records
    }
}

fn solver_call() -> Call {
    Call::Run(Run {
        source: "print(1)".into(),
        language: "python".into(),
        ..Run::default()
    })
}

fn tool_call(name: &str, args: Value) -> Call {
    Call::Tool {
        name: name.into(),
        args: value::object(args),
    }
}

#[async_trait]
impl Sandbox for Recorder {
    async fn run(&self, job: Job, host: Arc<dyn Host>) -> Result<Outcome> {
        let (source, args) = match &job.program {
            Program::Call { code, args, .. } => (code.source(), args.as_slice()),
            _ => ("", [].as_slice()),
        };
        let output = if source == harness().source() {
            self.play_harness(&job, &*host).await
        } else if source == include_str!("../scripts/serve.py") {
            Self::play_tools(&job, &*host).await
        } else if source == include_str!("../scripts/score.py") {
            Self::play_score(&job, &*host).await
        } else if source == include_str!("../scripts/prepare.py") {
            Self::play_prepare(&args[1].to_value())
        } else if source == include_str!("../scripts/check.py") {
            Value::Null
        } else {
            // Whatever else runs is a solver or a program under test.
            self.observe(json!({"program": job}));
            Value::Null
        };
        Ok(Outcome {
            output: output.into(),
            reason: None,
            ..Outcome::failed(Status::Ok, "")
        })
    }

    fn backend(&self, _: &Program) -> Backend {
        Backend::Wasm
    }
}

struct FakeModel {
    name: &'static str,
    recorder: Arc<Recorder>,
}

#[async_trait]
impl Model for FakeModel {
    async fn revision(&self) -> Result<String> {
        Ok("1".into())
    }

    /// An executor replies with its name and the whole request, so the harness observes both.
    async fn chat(&self, request: Request) -> Result<Completion> {
        let text = if self.name == "judge" {
            lock(&self.recorder.judged).push(request);
            "Perhaps.".into()
        } else {
            json!({"model": self.name, "request": request}).to_string()
        };
        let reply = Reply {
            text,
            ..Reply::default()
        };
        Ok(Completion {
            reply,
            ..Completion::default()
        })
    }
}
