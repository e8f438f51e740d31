//! The verifier service: it shows a guest its part of a record, runs it, and has the output scored.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::{Caller, GuestGrants, Kernel};
use coevo_core::json::Json;
use coevo_core::service::sandbox::{Backend, Host, Job, Outcome, Program, Sandbox};
use coevo_core::service::verifier::{
    Aggregates, Feedback, Item, Manifest, Shown, Split, Verdict, Verifier,
};
use coevo_core::usage::ItemUsage;
use coevo_core::{Error, Harness, Result};
use tokio::sync::OnceCell;

use crate::aggregate::{self, ItemResult};
use crate::data::{self, Record};
use crate::fields::{FieldValue, Fields};
use crate::kinds::{Case, marked};
use crate::references::{self, ReferenceCheck, ReferenceChecks};
use crate::scripts::{self, Toolbox};
use crate::{Loaded, Task};

/// Scores harnesses on the items of one task.
pub struct TaskVerifier {
    loaded: Arc<Loaded>,
    /// The kernel of harnesses.
    kernel: Kernel,
    /// The kernel of scorers, tools and programs under test, which `verifier.sandbox` may put in
    /// another back end.
    scorer_kernel: Kernel,
    /// What came of checking the task's own scripts and programs, which is done once.
    readiness: OnceCell<Result<()>>,
    reference_checks: ReferenceChecks,
}

#[async_trait]
impl Verifier for TaskVerifier {
    fn manifest(&self) -> &Manifest {
        &self.loaded.manifest
    }

    fn items(&self, split: Split) -> &[Item] {
        &self.loaded.items[&split]
    }

    async fn check(&self, harness: &Arc<Harness>) -> Result<Option<String>> {
        let Loaded { task, kind, .. } = &*self.loaded;
        self.ready().await?;
        kind.check(&self.kernel, harness, task.limits).await
    }

    async fn verify(&self, harness: &Arc<Harness>, item: &Item) -> Result<Verdict> {
        let Loaded { task, kind, .. } = &*self.loaded;
        let mut case = self.case(item).await?;
        case.harness_hash = harness.sha256();
        let check = self.check_reference(item, &case).await?;
        if let Some(skipped) = check.and_then(|check| check.skipped_verdict()) {
            return Ok(self.finish(skipped));
        }
        let grants = GuestGrants {
            caller: Caller::Harness,
            grants: task.grants.clone(),
            limits: task.limits,
            tools: Toolbox::open(task, &**kind, &case).await?,
            label: case.label.clone(),
        };
        let ran = kind.run(&self.kernel, harness, &case, grants).await?;
        let outcome = ran.outcome;

        // The harness has ended, so nothing that scoring does can reach it.
        case.seconds = outcome.used.time.as_secs_f64();
        case.usage = ran.usage;
        let scored = match outcome.status {
            Status::Ok => kind.score(&case, &FieldValue::of(&outcome.output)).await?,
            status => Verdict {
                status,
                feedback: outcome.reason.unwrap_or_default(),
                ..Verdict::default()
            },
        };
        let verdict = self.finish(Verdict {
            output: outcome.output,
            trace: ran.trace,
            usage: Some(ran.usage),
            stdout: outcome.stdout,
            stderr: outcome.stderr,
            fuel: outcome.used.fuel,
            ..scored
        });
        tracing::debug!(
            split = %item.split,
            index = item.index,
            status = %verdict.status,
            fuel = verdict.fuel,
            seconds = case.seconds,
            "verified an item"
        );
        Ok(verdict)
    }

    fn set_initial(&self, verdict: &Verdict) {
        self.loaded.kind.set_initial(verdict);
    }

    fn score_like_initial(&self, verdict: &mut Verdict) {
        self.loaded.kind.score_like_initial(verdict);
    }

    fn show(&self, item: &Item) -> Result<Shown> {
        let Loaded { task, kind, .. } = &*self.loaded;
        if item.split == Split::Test || task.feedback == Feedback::Hashes {
            return Ok(Shown::default());
        }
        // `prepare` may mask a part of the inputs as they were read, which may be the answer.
        let may_be_masked = self.loaded.preparer.is_some() && item.split == Split::Validation;
        if may_be_masked && task.seeding_revision > 1 {
            return Ok(Shown::default());
        }
        let record = self.loaded.read(item)?;
        let mut answer = None;
        if item.split == Split::Train && task.feedback == Feedback::Answers {
            answer = Some(kind.answer(&record)).filter(|answer| !answer.is_null());
        }
        Ok(Shown {
            input: Some(record.input.to_value()),
            answer,
        })
    }

    fn listed(&self, split: Split, file: &Path) -> Result<Vec<Item>> {
        let Loaded { task, format, .. } = &*self.loaded;
        let records = &self.loaded.records[&split];
        let indices = data::listed(task, &**format, split, records, &task.folder.join(file))?;
        let items = self.items(split);
        Ok(indices.iter().map(|index| items[*index].clone()).collect())
    }

    async fn aggregate(
        &self,
        items: &[Item],
        verdicts: &[Verdict],
        samples: &[Vec<usize>],
    ) -> Result<Aggregates> {
        self.ready().await?;
        let mut results = Vec::new();
        for (item, verdict) in items.iter().zip(verdicts) {
            let (record, _) = self.content(item).await?;
            results.push(ItemResult { record, verdict });
        }
        self.loaded
            .aggregate(&self.scorer_kernel, &results, samples)
            .await
    }

    fn can_compare_on(&self, items: &[Item]) -> Result<bool> {
        self.loaded.can_compare_on(items)
    }

    async fn baseline(&self, split: Split) -> Result<Option<f64>> {
        let Some(answer) = self.loaded.commonest_answer()? else {
            return Ok(None);
        };
        let output = FieldValue::from(answer);
        let items = self.items(split);
        let mut verdicts = Vec::new();
        for item in items {
            let case = self.case(item).await?;
            verdicts.push(Verdict {
                output: Json::of(&output),
                ..self.loaded.kind.score(&case, &output).await?
            });
        }
        let all = [Vec::from_iter(0..items.len())];
        let aggregates = self.aggregate(items, &verdicts, &all).await?;
        Ok(aggregates.scores.first().copied().flatten())
    }
}

impl TaskVerifier {
    pub(crate) fn new(
        mut loaded: Loaded,
        kernel: Kernel,
        reference_checks: ReferenceChecks,
    ) -> Self {
        // Only WebAssembly has a seeded random source and a virtual clock.
        let python_harness = Program::Load {
            code: Harness::single("harness.py", "").into(),
            function: "solve".into(),
        };
        loaded.manifest.reproducible &= kernel.sandbox.backend(&python_harness) == Backend::Wasm;

        let scorer_kernel = scorer_kernel(&loaded.task, &kernel);
        Self {
            loaded: loaded.into(),
            kernel,
            scorer_kernel,
            readiness: OnceCell::new(),
            reference_checks,
        }
    }

    /// The task's data.
    pub fn loaded(&self) -> &Loaded {
        &self.loaded
    }

    /// Scores the data's own reference solution.
    pub async fn reference(&self, item: &Item) -> Result<Verdict> {
        let case = self.case(item).await?;
        let output = self.loaded.kind.answer(&case.record);
        if output.is_null() {
            return Err(
                Error::input("the data has no reference solutions").hint("score a harness instead")
            );
        }
        let output = FieldValue::from(output);
        // A check has scored the reference already, unless that is empty.
        let verdict = match self.check_reference(item, &case).await? {
            Some(check) if !output.text().trim().is_empty() => {
                check.skipped_verdict().unwrap_or(marked(true))
            }
            _ => self.loaded.kind.score(&case, &output).await?,
        };
        Ok(self.finish(Verdict {
            output: Json::of(&output),
            ..verdict
        }))
    }

    /// The benchmark's official predictions file, where it has one.
    pub fn predictions(&self, model_name: &str, rows: &[(Item, Verdict)]) -> Option<String> {
        self.loaded.kind.predictions(model_name, rows)
    }

    /// Fails where the task's own scripts or programs cannot run, so that no candidate is blamed.
    async fn ready(&self) -> Result<()> {
        let Loaded { task, kind, .. } = &*self.loaded;
        let check = || async {
            tracing::debug!("checking the task's own scripts and programs");
            scripts::check_tools(task, kind.about().tools, &self.scorer_kernel).await?;
            aggregate::check_script(task, &self.scorer_kernel).await?;
            kind.ready(&self.scorer_kernel).await
        };
        self.readiness.get_or_init(check).await.clone()
    }

    /// Whether the item's reference solution passes, for a kind that checks that.
    async fn check_reference(&self, item: &Item, case: &Case) -> Result<Option<ReferenceCheck>> {
        let kind = &self.loaded.kind;
        if !kind.about().checks_references {
            return Ok(None);
        }
        let validation = self.items(Split::Validation);
        let check = kind.check_reference(case);
        let check = self.reference_checks.get(item, validation, check).await?;
        Ok(Some(check))
    }

    /// Gathers what is needed to run and score `item`.
    pub(crate) async fn case(&self, item: &Item) -> Result<Case> {
        let Loaded { task, kind, .. } = &*self.loaded;
        self.ready().await?;
        // An item may come from a journal or another machine, so its own label is not relied on.
        let label = self.loaded.seeding.item_label(self.loaded.find(item)?);
        let (record, attachments) = self.content(item).await?;
        Ok(Case {
            kernel: self.scorer_kernel.clone(),
            record,
            attachments: attachments.into(),
            scorer_label: self.loaded.seeding.scorer_label(&label),
            label,
            item_hash: item.hash.clone(),
            harness_hash: String::new(),
            prompts: task.prompts.clone(),
            has_first_scorer: task.has_first_scorer(),
            limits: task.verifier.limits.over(kind.about().limits),
            seconds: 0.0,
            usage: ItemUsage::default(),
        })
    }

    /// The record of `item` and its attachments.
    async fn content(&self, item: &Item) -> Result<(Arc<Record>, Fields)> {
        if let Some(preparer) = &self.loaded.preparer {
            let format = &*self.loaded.format;
            let records = &self.loaded.records[&item.split];
            let record = preparer.record(&self.scorer_kernel, format, records, item);
            return Ok((record.await?, Fields::new()));
        }
        // A large record is read from the disk again, which must not block the runtime.
        let loaded = self.loaded.clone();
        let item = item.clone();
        tokio::task::spawn_blocking(move || {
            let record = loaded.read(&item)?;
            let attachments = loaded.format.attachments(&record)?;
            Ok((Arc::new(record), attachments))
        })
        .await?
    }

    /// Gives a failure the worst score of the range, and raises any lower score to it. So a crash
    /// never scores better than a bad output.
    fn finish(&self, mut verdict: Verdict) -> Verdict {
        let manifest = self.manifest();
        let fitness = |score| manifest.direction.fitness(score);
        let is_below_range = match (verdict.score, manifest.worst()) {
            (Some(score), Some(worst)) => fitness(score) < fitness(worst),
            _ => false,
        };
        if verdict.status != Status::Ok || is_below_range {
            verdict.score = manifest.worst();
        }
        if self.loaded.kind.about().checks_references {
            references::add_metrics(&mut verdict);
        }
        verdict.shared_process = manifest.shared_process;
        verdict
    }
}

/// `kernel` with its guests in the back end that `verifier.sandbox` names, if that is set.
pub(crate) fn scorer_kernel(task: &Task, kernel: &Kernel) -> Kernel {
    let mut scorer_kernel = kernel.clone();
    if let Some(backend) = task.verifier.sandbox {
        let sandbox = kernel.sandbox.clone();
        scorer_kernel.sandbox = Arc::new(PinnedSandbox { sandbox, backend });
    }
    scorer_kernel
}

/// A sandbox whose jobs run in one back end, unless they name another.
struct PinnedSandbox {
    sandbox: Arc<dyn Sandbox>,
    backend: Backend,
}

#[async_trait]
impl Sandbox for PinnedSandbox {
    async fn run(&self, mut job: Job, host: Arc<dyn Host>) -> Result<Outcome> {
        if job.backend.is_none() {
            job.backend = Some(self.backend(&job.program));
        }
        self.sandbox.run(job, host).await
    }

    fn backend(&self, program: &Program) -> Backend {
        match program {
            Program::Command(_) => Backend::Native,
            _ => self.backend,
        }
    }
}
