//! A whole world of fake services. Its task is to collect, in a block, the numbers below 16.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use coevo_core::abi::{Finish, Reply, Status, ToolCall, Usage};
use coevo_core::evaluate::{Evaluator, Mode, mean};
use coevo_core::gateway::{Exchange, Gateway, Member};
use coevo_core::recipe::{Prompts, Revisions};
use coevo_core::service::journal::{Entry, Journal, Scratch};
use coevo_core::service::model::{Completion, Model, ModelSettings, Request, Sampled};
use coevo_core::service::progress::Progress;
use coevo_core::service::trainer::{Adapter, Lora, Step, StepReport, Trainer, Turn};
use coevo_core::service::verifier::{
    Aggregate, Aggregates, Item, Manifest, Shown, Split, Verdict, Verifier,
};
use coevo_core::spend::Caps;
use coevo_core::usage::ItemUsage;
use coevo_core::{Error, Harness, Limits, Result, hash, lock};
use serde_json::{Value, json};

use super::scripts::{curious_agent, guess};
use crate::record::{Candidate, Event};
use crate::{
    LocalSampling, Plan, Services, Settings, Steering, Summary, TrainingTask, task_journal,
};

pub const INITIAL: &str = "KNOWN = [\n    # EVOLVE-BLOCK-START\n    # EVOLVE-BLOCK-END\n]\n";

pub const ENVIRONMENT: &str = "# Environment\nThere are only numbers.";

const SEED: u64 = 7;

type Script = Box<dyn Fn(&Request) -> (String, Finish) + Send + Sync>;

/// The tool calls with which an agent answers a request, each as its name and its arguments.
type AgentScript = Box<dyn Fn(&Request) -> Vec<(&'static str, Value)> + Send + Sync>;

/// Changes the verdict of the harness with this source on the item with this index.
type Grade = Box<dyn Fn(&str, usize, &mut Verdict) + Send + Sync>;

/// One write to the journal.
#[derive(Clone)]
pub struct Write {
    pub kind: String,
    pub key: String,
    pub value: Value,
}

/// Every service at once, with a record of what was asked of each.
pub struct World {
    pub prompts: Prompts,
    pub revisions: Revisions,
    pub local_sampling: LocalSampling,
    pub settings: Settings,
    pub steering: Steering,
    pub initial: &'static str,
    /// The length of a field that every item has.
    pub padding: usize,
    pub local: bool,
    pub workers: usize,
    /// With a count, the policy is trained on that many copies of the task.
    pub task_count: Option<usize>,
    pub caps: Caps,
    pub manifest: Manifest,
    pub script: Script,
    pub agent: AgentScript,
    pub grade: Grade,
    pub stored: Arc<Scratch>,
    /// What the search wrote to `stored`, in order.
    pub writes: Mutex<Vec<Write>>,
    /// The journal fails for good after this many writes, as if the process had been killed.
    pub writes_left: AtomicI64,
    /// Every reply, verdict and training effect that was computed.
    pub effects: Mutex<Vec<String>>,
    pub requests: Mutex<Vec<Request>>,
    /// The prompts after which the trainer weighed options.
    pub weighed: Mutex<Vec<String>>,
    pub steps: Mutex<Vec<Step>>,
    pub released: Mutex<BTreeSet<Adapter>>,
    pub warnings: Mutex<Vec<String>>,
    pub items: BTreeMap<Split, Vec<Item>>,
}

impl World {
    /// `settings` are the lines of `[search]`.
    pub fn new(settings: &str, change: impl FnOnce(&mut Self)) -> Arc<Self> {
        let mut world = Self {
            settings: toml::from_str(&format!("edit = 'append'\n{settings}")).unwrap(),
            prompts: crate::prompts(),
            revisions: Revisions {
                method: 1,
                prompting: crate::PROMPTING_REVISION,
                edit_parser: crate::EDIT_PARSER_REVISION,
                scorer: 1,
                seeding: 1,
                dispatch: 1,
                reading: 1,
            },
            local_sampling: LocalSampling::default(),
            steering: Steering::default(),
            initial: INITIAL,
            padding: 3,
            local: true,
            workers: 1,
            task_count: None,
            caps: Caps::default(),
            manifest: Manifest {
                range: Some((0.0, 1.0)),
                reproducible: true,
                ..Manifest::default()
            },
            script: Box::new(guess),
            agent: Box::new(curious_agent),
            grade: Box::new(|_, _, _| {}),
            stored: Arc::default(),
            writes: Mutex::default(),
            writes_left: i64::MAX.into(),
            effects: Mutex::default(),
            requests: Mutex::default(),
            weighed: Mutex::default(),
            steps: Mutex::default(),
            released: Mutex::default(),
            warnings: Mutex::default(),
            items: BTreeMap::new(),
        };
        world.set_item_count(4);
        world.revisions.method = world.settings.method_revision();
        change(&mut world);
        Arc::new(world)
    }

    /// Gives each split `count` items.
    pub fn set_item_count(&mut self, count: usize) {
        for split in Split::ALL {
            let item = |index| Item {
                split,
                index,
                id: index.to_string(),
                hash: hash::of(&(split, index)),
                label: hash::of(&("label", split, index)),
                ..Item::default()
            };
            self.items.insert(split, (0..count).map(item).collect());
        }
    }

    /// Gives every item one of two domains.
    pub fn add_domains(&mut self) {
        for item in self.items.values_mut().flatten() {
            item.domain = Some(format!("domain-{}", item.index % 2));
        }
    }

    /// Starts the journal with `writes`.
    pub fn preload(&mut self, writes: &[Write]) {
        for Write { kind, key, value } in writes {
            self.stored.write(kind, key, value.clone()).unwrap();
        }
    }

    pub async fn run(self: &Arc<Self>, budgets: &[u64]) -> Result<Summary> {
        self.execute(budgets, Mode::Live).await
    }

    /// Runs a search in which no reply may have been usable, which is a failure that loses nothing.
    pub async fn run_to_end(self: &Arc<Self>, budgets: &[u64]) -> Summary {
        if let Err(error) = self.run(budgets).await {
            assert!(error.cause.contains("were usable"), "{error}");
        }
        self.summary()
    }

    /// The text of every request, in the order of its hash.
    pub fn prompts_sent(&self) -> Vec<String> {
        let mut requests = lock(&self.requests).clone();
        requests.sort_by_key(hash::of);
        let text = |request: &Request| {
            let texts: Vec<_> = request
                .messages
                .iter()
                .map(|m| m.content.as_str())
                .collect();
            texts.join("\n")
        };
        requests.iter().map(text).collect()
    }

    /// The stored request with this label.
    pub fn request(&self, label: &str) -> Request {
        let label = format!("search/{label}");
        let mut exchanges = self.all::<Exchange>().into_iter();
        let found = exchanges.find(|exchange| exchange.label == label);
        found.unwrap_or_else(|| panic!("no `{label}`")).request
    }

    /// The prompt that asked for the proposal `id`.
    pub fn edit_prompt(&self, id: u64) -> String {
        let mut request = self.request(&format!("edit/{id}/0"));
        request.messages.remove(0).content
    }

    pub async fn replay(self: &Arc<Self>, budgets: &[u64]) -> Result<Summary> {
        self.execute(budgets, Mode::Replay).await
    }

    pub async fn execute(self: &Arc<Self>, budgets: &[u64], mode: Mode) -> Result<Summary> {
        let roles = ["policy", "merger", "implementer"];
        let roles = roles.map(|role| (role.into(), vec![self.member(mode)]));
        let journal: Arc<dyn Journal> = self.clone();
        let gateway = Gateway::new(roles.into(), journal.clone(), SEED, self.caps)?;
        let services = |journal: Arc<dyn Journal>| Services {
            evaluator: Evaluator::new(
                self.clone(),
                journal.clone(),
                gateway.clone(),
                self.workers,
                mode,
            ),
            gateway: gateway.clone(),
            journal,
            trainer: self.local.then(|| self.clone() as Arc<dyn Trainer>),
            coding_agent: None,
            progress: self.clone(),
        };
        let plan = Plan {
            goal: "Know.".into(),
            initial: Harness::single("harness.py", self.initial),
            settings: self.settings.clone(),
            seed: SEED,
            budgets: budgets.into(),
            prompts: self.prompts.clone(),
            revisions: self.revisions,
            local_sampling: self.local_sampling.clone(),
            environment: ENVIRONMENT.into(),
            limits: Limits::default(),
            steering: self.steering.clone(),
        };
        let search = match self.task_count {
            Some(count) => {
                let task = |index| TrainingTask {
                    name: format!("task-{index}"),
                    plan: plan.clone(),
                    services: services(Arc::new(task_journal(journal.clone(), index))),
                };
                let tasks = (0..count).map(task).collect();
                tokio::spawn(async move { crate::train(&*journal, tasks).await })
            }
            None => tokio::spawn(crate::run(plan, services(journal))),
        };
        let result = search.await.unwrap();
        gateway.drain().await;
        result.map(|()| self.summary())
    }

    /// The model of any role. Only a live search can call it.
    fn member(self: &Arc<Self>, mode: Mode) -> Member {
        let name = if self.local {
            "hf/fake/policy"
        } else {
            "openai/fake"
        };
        Member {
            settings: ModelSettings {
                name: name.into(),
                ..ModelSettings::default()
            },
            model: (mode == Mode::Live).then(|| self.clone() as Arc<dyn Model>),
        }
    }

    pub fn summary(&self) -> Summary {
        crate::summary(&*self.stored).unwrap()
    }

    pub fn all<E: Entry + 'static>(&self) -> Vec<E> {
        (&*self.stored as &dyn Journal)
            .all()
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    /// Everything that the search decided.
    pub fn lineage(&self) -> (Vec<Candidate>, Vec<Event>, Summary) {
        let untimed = |candidate| Candidate {
            spend: Default::default(),
            ..candidate
        };
        (
            self.all().into_iter().map(untimed).collect(),
            self.all(),
            self.summary(),
        )
    }

    /// How many replies, verdicts and training effects were computed more than once.
    pub fn repeated_effects(&self) -> usize {
        let effects = lock(&self.effects);
        effects.len() - effects.iter().collect::<BTreeSet<_>>().len()
    }

    /// Notes an effect, which takes a while that depends on it and on the workers.
    async fn effect(&self, what: String, adapter: Option<&Adapter>) {
        assert!(
            adapter.is_none_or(|adapter| !lock(&self.released).contains(adapter)),
            "a released adapter is used"
        );
        for _ in 0..hash::seed(self.workers as u64, &what) % 5 {
            tokio::task::yield_now().await;
        }
        if self.writes_left.load(Ordering::SeqCst) > 0 {
            lock(&self.effects).push(what);
        }
    }
}

impl Progress for World {
    fn bar(&self, _: &str, _: u64, _: u64) {}
    fn status(&self, _: &str) {}
    fn say(&self, _: &str) {}

    fn warn(&self, text: &str) {
        lock(&self.warnings).push(text.into());
    }
}

impl Journal for World {
    fn read(&self, kind: &str, key: &str) -> Result<Option<Value>> {
        self.stored.read(kind, key)
    }

    fn write(&self, kind: &str, key: &str, value: Value) -> Result<()> {
        // A charge and its reply count as one write.
        if self
            .writes_left
            .fetch_sub((kind != "charge").into(), Ordering::SeqCst)
            <= 0
        {
            return Err(Error::outage("killed"));
        }
        lock(&self.writes).push(Write {
            kind: kind.into(),
            key: key.into(),
            value: value.clone(),
        });
        self.stored.write(kind, key, value)
    }

    fn keys(&self, kind: &str) -> Result<Vec<String>> {
        self.stored.keys(kind)
    }
}

#[async_trait]
impl Model for World {
    async fn revision(&self) -> Result<String> {
        Ok("1".into())
    }

    async fn chat(&self, request: Request) -> Result<Completion> {
        self.effect(hash::of(&request), request.adapter.as_ref())
            .await;
        let (text, finish) = (self.script)(&request);
        let mut tool_calls = Vec::new();
        if !request.tools.is_empty() {
            for (name, arguments) in (self.agent)(&request) {
                tool_calls.push(ToolCall {
                    id: format!("call-{}", tool_calls.len()),
                    name: name.into(),
                    arguments,
                });
            }
        }
        lock(&self.requests).push(request);
        let usage = Usage {
            input_tokens: 9,
            output_tokens: 1,
            estimated: false,
        };
        Ok(Completion {
            reply: Reply {
                text,
                finish,
                tool_calls,
                usage,
            },
            ..Completion::default()
        })
    }
}

fn is_rare(item: &Item) -> bool {
    item.index.is_multiple_of(4)
}

#[async_trait]
impl Verifier for World {
    fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    fn items(&self, split: Split) -> &[Item] {
        &self.items[&split]
    }

    async fn check(&self, harness: &Arc<Harness>) -> Result<Option<String>> {
        Ok(harness
            .source()
            .contains("unloadable")
            .then(|| "no `solve`".into()))
    }

    /// An item's score is the share of its own four numbers that the harness knows.
    async fn verify(&self, harness: &Arc<Harness>, item: &Item) -> Result<Verdict> {
        self.effect(format!("{}/{}", harness.sha256(), item.hash), None)
            .await;
        if harness.source().contains("crash") {
            return Ok(Verdict {
                status: Status::Error,
                feedback: format!("it crashed on input-{}", item.split),
                ..Verdict::default()
            });
        }
        let known = (0..4)
            .filter(|n| {
                harness
                    .source()
                    .contains(&format!(" {},", 4 * item.index + n))
            })
            .count();
        let output = json!(format!("output-{}-{known}", item.split));
        // Noise: a score that rises while the harness does the same.
        let luck = harness.source().matches("luck").count() as f64 / 64.0;
        let mut verdict = Verdict {
            score: Some(known as f64 / 4.0 + luck),
            output: output.into(),
            stdout: format!("stdout-{}", item.split),
            fuel: Limits::default().fuel / 10 * (item.index as u64 + 1),
            usage: Some(ItemUsage {
                calls: 1,
                host_calls: 2,
                tokens: 100,
                dollars: None,
                ..ItemUsage::default()
            }),
            ..Verdict::default()
        };
        (self.grade)(harness.source(), item.index, &mut verdict);
        Ok(verdict)
    }

    fn show(&self, item: &Item) -> Result<Shown> {
        let mut input =
            json!({"text": format!("input-{}", item.split), "padding": "x".repeat(self.padding)});
        if let Some(domain) = &item.domain {
            input["topic"] = json!(domain);
        }
        Ok(Shown {
            input: Some(input),
            answer: Some(json!(format!("answer-{}", item.split))),
        })
    }

    fn listed(&self, _: Split, _: &Path) -> Result<Vec<Item>> {
        Err(Error::input("the fake task has no files"))
    }

    /// The mean of two means: that of every fourth item, and that of the others.
    async fn aggregate(
        &self,
        items: &[Item],
        verdicts: &[Verdict],
        samples: &[Vec<usize>],
    ) -> Result<Aggregates> {
        let balanced = |sample: &Vec<usize>| {
            let mut parts = [Vec::new(), Vec::new()];
            for at in sample {
                parts[usize::from(is_rare(&items[*at]))].push(verdicts[*at].score?);
            }
            Some((mean(&parts[0])? + mean(&parts[1])?) / 2.0)
        };
        Ok(Aggregates {
            scores: samples.iter().map(balanced).collect(),
            fault: None,
        })
    }

    fn can_compare_on(&self, items: &[Item]) -> Result<bool> {
        let rare = items.iter().filter(|item| is_rare(item)).count();
        Ok(self.manifest.aggregate == Aggregate::Mean || rare >= 5)
    }

    async fn baseline(&self, _: Split) -> Result<Option<f64>> {
        Ok(None)
    }
}

#[async_trait]
impl Trainer for World {
    async fn start(&self, _: &Lora, seed: u64) -> Result<Adapter> {
        self.effect("start".into(), None).await;
        Ok(Adapter(seed.to_string()))
    }

    async fn score(&self, adapter: Option<&Adapter>, turns: &[Turn]) -> Result<Vec<Sampled>> {
        self.effect(hash::of(&(adapter, turns)), adapter).await;
        lock(&self.weighed).push(turns[0].messages[0].content.clone());
        Ok(vec![
            Sampled {
                tokens: vec![0],
                logprobs: vec![-1.0],
                temperature: 1.0
            };
            turns.len()
        ])
    }

    async fn step(&self, step: &Step) -> Result<StepReport> {
        self.effect(hash::of(step), Some(&step.adapter)).await;
        lock(&self.steps).push(step.clone());
        let adapter = Adapter(hash::of(step));
        Ok(StepReport {
            adapter,
            loss: 0.5,
            gradient_norm: 1.0,
            entropy: 2.0,
            tokens: 3,
            updated: true,
            parameters_changed: true,
        })
    }

    async fn release(&self, adapter: &Adapter) -> Result<()> {
        lock(&self.released).insert(adapter.clone());
        Ok(())
    }

    async fn export(&self, _: &Adapter, _: &Path) -> Result<()> {
        Err(Error::input("the fake trainer has no weights"))
    }
}
