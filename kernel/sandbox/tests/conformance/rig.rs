//! A real kernel around one back end, with a scripted model and tools.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use coevo_core::abi::{Answer, Finish, HostError, Reply, Status, ToolCall, Usage};
use coevo_core::dispatch::{
    Caller, DISPATCH_REVISION, Event, GuestGrants, GuestRun, Kernel, Tools,
};
use coevo_core::gateway::{Gateway, Member};
use coevo_core::service::journal::Scratch;
use coevo_core::service::model::{Completion, Model, Request};
use coevo_core::service::progress::Silent;
use coevo_core::service::sandbox::{
    Answered, Backend, Command, Halt, Job, NoHost, Outcome, Program, Sandbox,
};
use coevo_core::web::WebServices;
use coevo_core::{Allowance, Grants, Harness, Limits, Result, lock};
use coevo_sandbox::{Budget, Sandboxes, Settings, user_cache};
use serde_json::{Map, Value, json};

pub struct Rig {
    pub target: &'static str,
    pub settings: Settings,
    pub sandboxes: Arc<Sandboxes>,
    pub limits: Limits,
    pub seed: u64,
    pub label: &'static str,
    /// What each call of a tool burns.
    pub tool_fuel: u64,
    /// The journal that guests share. Without one, each has its own.
    pub journal: Option<Arc<Scratch>>,
    pub caller: Caller,
    pub web: Arc<WebServices>,
    pub model: Arc<Parrot>,
    pub probe: Arc<Harness>,
}

/// Each has a budget of its own, so that no test waits for the guests of another.
pub fn sandboxes(settings: Settings) -> Arc<Sandboxes> {
    sandboxes_within(settings, 3 << 30)
}

pub fn sandboxes_within(settings: Settings, memory: u64) -> Arc<Sandboxes> {
    let budget = Budget::new(memory);
    Sandboxes::with_budget(settings, user_cache(), 256, Arc::new(Silent), budget)
}

/// Waits for something that a guest or another process is about to do.
pub async fn until(what: &str, is_done: impl Fn() -> bool) {
    for _ in 0..3000 {
        if is_done() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("{what} never happened");
}

/// The host's path of the file called `name` in a guest's working folder.
pub fn find_scratch_file(name: &str) -> Option<PathBuf> {
    let working_folders = |parent: PathBuf| {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries.map(|entry| entry.path().join("work"))
    };
    let parents = [std::env::temp_dir(), "/var/tmp".into()];
    let mut folders: Vec<_> = parents.into_iter().flat_map(working_folders).collect();
    // A forked guest's folder lies inside its template's.
    folders.extend(folders.clone().into_iter().flat_map(working_folders));
    let mut files = folders.into_iter().map(|folder| folder.join(name));
    files.find(|path| path.exists())
}

impl Rig {
    /// A rig for `target`, unless this machine lacks it.
    pub async fn on(target: &'static str) -> Option<Self> {
        let probe = Arc::new(Harness::single(
            "probe.py",
            include_str!("../guests/probe.py"),
        ));
        let is_cold = target.starts_with("cold_");
        let target = target.trim_start_matches("cold_");
        let isolation = serde_json::from_value(target.into()).ok();
        let kind = if isolation.is_some() {
            Backend::Native
        } else {
            Backend::Wasm
        };
        let settings = Settings {
            kind,
            isolation,
            warm: is_cold.then_some(false),
            ..Settings::default()
        };
        let sandboxes = sandboxes(settings.clone());
        let nothing = Program::Command(Command {
            argv: vec!["true".into()],
            ..Command::default()
        });
        if kind == Backend::Native
            && let Err(error) = sandboxes.run(job(nothing), Arc::new(NoHost)).await
        {
            assert!(
                error
                    .cause
                    .starts_with("this machine has no native sandbox"),
                "{error}"
            );
            coevo_testkit::skip(error.cause);
            return None;
        }
        let mut rig = Self {
            target,
            settings,
            sandboxes,
            limits: Limits::default(),
            seed: 0,
            label: "item",
            tool_fuel: 0,
            journal: None,
            caller: Caller::Harness,
            web: Arc::default(),
            model: Arc::default(),
            probe,
        };
        if target == "rust" {
            rig.probe = Arc::new(tree("kernel/sandbox/tests/guests/probe"));
            if let Err(error) = rig
                .sandboxes
                .run(job(load(rig.probe.clone())), Arc::new(NoHost))
                .await
            {
                assert!(
                    error.cause.contains("cannot be compiled here")
                        || error.cause.contains("has no native"),
                    "{error}"
                );
                coevo_testkit::skip(error.cause);
                return None;
            }
        }
        Some(rig)
    }

    /// Gives guests a virtual environment in `folder`, which has only `modules`.
    pub fn install(&mut self, folder: &Path, modules: &[(&str, &str)]) {
        let made = std::process::Command::new("python3")
            .args(["-m", "venv", "--without-pip"])
            .arg(folder)
            .status();
        assert!(made.unwrap().success());
        let library = fs::read_dir(folder.join("lib")).unwrap().next().unwrap();
        let packages = library.unwrap().path().join("site-packages");
        for (name, source) in modules {
            fs::write(packages.join(format!("{name}.py")), source).unwrap();
        }
        self.settings.python = Some(folder.join("bin/python"));
        self.sandboxes = sandboxes(self.settings.clone());
    }

    pub fn is_native(&self) -> bool {
        !matches!(self.target, "wasm" | "rust")
    }

    pub async fn traced(&self, program: Program) -> (Outcome, Vec<Event>) {
        let ran = self.try_run(program).await.unwrap();
        (ran.outcome, ran.trace)
    }

    /// How many requests the model has had.
    pub fn requests(&self) -> usize {
        lock(&self.model.requests).len()
    }

    /// Runs `guests`, and does `meanwhile` while the first of their requests wait for the model.
    pub async fn while_model_waits<T>(
        &self,
        guests: impl Future<Output = T>,
        meanwhile: impl Future<Output = ()>,
    ) -> T {
        let earlier = self.requests();
        let closed = self.model.gate.write().await;
        let open_afterwards = async {
            until("a request", || self.requests() > earlier).await;
            meanwhile.await;
            drop(closed);
        };
        tokio::join!(guests, open_afterwards).0
    }

    pub async fn try_run(&self, program: Program) -> Result<GuestRun> {
        let member = Member {
            settings: Default::default(),
            model: Some(self.model.clone()),
        };
        let roles = [("executor".into(), vec![member])].into();
        let journal = self.journal.clone().unwrap_or_default();
        let gateway = Gateway::new(roles, journal, 0, Default::default()).unwrap();
        let grants = Grants {
            tools: vec!["echo".into(), "broken".into()],
            ..Grants::default()
        };
        let guest = GuestGrants {
            caller: self.caller.clone(),
            grants,
            limits: self.limits,
            tools: Some(Arc::new(Echo {
                fuel: self.tool_fuel,
            })),
            label: self.label.into(),
        };
        let kernel = Kernel {
            sandbox: self.sandboxes.clone(),
            gateway,
            seed: self.seed,
            revision: DISPATCH_REVISION,
            web: self.web.clone(),
        };
        kernel.run(program, guest).await
    }

    pub async fn run(&self, program: Program) -> Outcome {
        self.traced(program).await.0
    }

    /// Tells the probe to do `action` with `argument`.
    pub async fn probe(&self, action: &str, argument: impl Into<Value>) -> Outcome {
        self.run(solve(
            self.probe.clone(),
            json!({ "do": action, "with": argument.into() }),
        ))
        .await
    }

    pub async fn harness(&self, source: &str) -> Outcome {
        self.run(solve(Harness::single("harness.py", source), json!({})))
            .await
    }

    pub async fn solver(&self, source: &str, stdin: &str) -> Outcome {
        self.run(Program::Solver {
            source: source.into(),
            language: "python".into(),
            stdin: stdin.into(),
            files: Default::default(),
        })
        .await
    }
}

pub fn job(program: Program) -> Job {
    Job {
        program,
        limits: Limits::default(),
        seed: 0,
        backend: None,
    }
}

/// The harness in a folder of the checkout.
pub fn tree(folder: &str) -> Harness {
    Harness::read(
        &Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../..")
            .join(folder),
    )
    .unwrap()
}

pub fn load(code: impl Into<Arc<Harness>>) -> Program {
    Program::Load {
        code: code.into(),
        function: "solve".into(),
    }
}

pub fn solve(code: impl Into<Arc<Harness>>, item: Value) -> Program {
    Program::Call {
        code: code.into(),
        function: "solve".into(),
        args: vec![item.into()],
    }
}

/// Calls `function(*args)` of the Python module `source`.
pub fn call(source: &str, function: &str, args: Value) -> Program {
    Program::Call {
        code: Harness::single("guest.py", source).into(),
        function: function.into(),
        args: serde_json::from_value(args).unwrap(),
    }
}

pub trait Check {
    /// The outcome of a guest that must have succeeded.
    fn ok(self) -> Outcome;
    /// The outcome of a guest that must have ended with `status`, for a reason that holds `words`.
    fn ends(self, status: Status, words: &str) -> Outcome;
}

impl Check for Outcome {
    #[track_caller]
    fn ok(self) -> Outcome {
        assert_eq!(
            self.status,
            Status::Ok,
            "{:?}\n{}",
            self.reason,
            self.stderr
        );
        self
    }

    #[track_caller]
    fn ends(self, status: Status, words: &str) -> Outcome {
        let reason = self.reason.as_deref().unwrap_or_default();
        assert!(
            self.status == status && reason.contains(words),
            "{}: {reason}\n{:.2000}",
            self.status,
            self.stderr
        );
        assert_eq!(self.output.to_value(), Value::Null);
        self
    }
}

/// Repeats the last message in capitals, or asks for the first tool on offer.
#[derive(Default)]
pub struct Parrot {
    pub requests: Mutex<Vec<Request>>,
    /// Replies wait while a test holds this.
    pub gate: tokio::sync::RwLock<()>,
}

#[async_trait]
impl Model for Parrot {
    async fn revision(&self) -> Result<String> {
        Ok("parrot".into())
    }

    async fn chat(&self, request: Request) -> Result<Completion> {
        lock(&self.requests).push(request.clone());
        let _open = self.gate.read().await;
        let ask = |name: &str| ToolCall {
            id: "call-1".into(),
            name: name.into(),
            arguments: json!({ "a": 1 }),
        };
        let reply = Reply {
            text: request.messages.last().unwrap().content.to_uppercase(),
            finish: if request.tools.is_empty() {
                Finish::Stop
            } else {
                Finish::ToolCalls
            },
            tool_calls: request.tools.iter().map(|tool| ask(&tool.name)).collect(),
            usage: Usage {
                input_tokens: 10,
                output_tokens: 5,
                estimated: false,
            },
        };
        Ok(Completion {
            reply,
            ..Completion::default()
        })
    }
}

/// Tools of which `echo` returns its arguments and any other fails. Each call burns `fuel`.
struct Echo {
    fuel: u64,
}

#[async_trait]
impl Tools for Echo {
    async fn call(
        &self,
        name: &str,
        args: Map<String, Value>,
        _: Limits,
    ) -> Result<Answered, Halt> {
        let answer = if name == "echo" {
            Ok(Answer::Tool(args.into()))
        } else {
            Err(HostError::Failed("broken".into()))
        };
        let used = Allowance {
            fuel: self.fuel,
            ..Allowance::default()
        };
        Ok(Answered { answer, used })
    }
}
