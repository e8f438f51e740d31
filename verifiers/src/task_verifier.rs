//! The verifier service: shows a guest its part of a record, runs it, and has the result scored.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::{GuestGrants, Kernel};
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::{Backend, Host, Job, Outcome, Program, Sandbox};
use coevo_core::service::verifier::{
    Direction, Feedback, Item, Manifest, Shown, Split, SplitManifest, Verdict, Verifier,
};
use coevo_core::{Error, Harness, Result, hash};
use tokio::sync::OnceCell;

use crate::Task;
use crate::data::{self, Entry, Format, Record, Splits};
use crate::kinds::{self, Case, Kind};
use crate::read::Reader;
use crate::scripts::{self, Preparer, Toolbox};

/// A task whose data has been read, checked and split.
pub struct Loaded {
    task: Task,
    format: Box<dyn Format>,
    kind: Box<dyn Kind>,
    preparer: Option<Preparer>,
    entries: Splits,
    items: BTreeMap<Split, Vec<Item>>,
    manifest: Manifest,
}

/// Reads, checks and splits the task's data, with no sandbox, model or network.
pub fn load(task: Task, progress: &dyn Progress) -> Result<Loaded> {
    let mut kind = kinds::build(&task)?;
    crate::recipe::check_revisions(&task)?;
    let (about, settings) = (kind.about(), &task.verifier);
    let overruled = settings.direction != Direction::Maximize
        || settings.range.is_some_and(|r| Some(r) != about.range);
    if about.range.is_some() && overruled {
        return Err(Error::input(format!(
            "the `{}` verifier scores from 0 to 1, and more is better",
            settings.kind
        ))
        .hint("remove `verifier.direction` and `verifier.range`"));
    }
    scripts::check_grants(&task, about.tools)?;

    let mut reader = Reader::new(progress);
    let (format, entries) = data::load(&task, &mut *kind, &mut reader)?;
    if entries[&Split::Validation].is_empty() {
        return Err(
            Error::input("the validation split is empty, so no harness could be selected")
                .hint("set `data.validation` to 1 or more, and leave records for it"),
        );
    }
    kind.admitted(&mut reader)?;
    let preparer = Preparer::new(&task, &mut reader)?;
    reader.files.extend(
        task.scripts
            .iter()
            .map(|(name, text)| (name.clone(), hash::sha256(text))),
    );

    let items: BTreeMap<_, _> = entries
        .iter()
        .map(|(split, entries)| (*split, items(*split, entries)))
        .collect();
    let summary = |items: &[Item]| {
        let hashes: Vec<_> = items.iter().map(|item| &item.hash).collect();
        SplitManifest {
            count: items.len(),
            sha256: hash::of(&hashes),
        }
    };
    let manifest = Manifest {
        kind: settings.kind.clone(),
        direction: settings.direction,
        range: about.range.or(settings.range),
        splits: items
            .iter()
            .map(|(split, items)| (*split, summary(items)))
            .collect(),
        files: reader.files,
        reproducible: about.reproducible && settings.sandbox != Some(Backend::Native),
        shared_process: about.shared_process,
    };
    Ok(Loaded {
        task,
        format,
        kind,
        preparer,
        entries,
        items,
        manifest,
    })
}

fn items(split: Split, entries: &[Entry]) -> Vec<Item> {
    let item = |(index, entry): (usize, &Entry)| Item {
        split,
        index,
        id: entry.id.clone(),
        hash: hex::encode(entry.hash),
        label: hex::encode(entry.hash),
        domain: entry.domain.clone(),
    };
    entries.iter().enumerate().map(item).collect()
}

impl Loaded {
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The models that scoring calls.
    pub fn roles(&self) -> Vec<&'static str> {
        self.kind
            .about()
            .judged
            .then_some("judge")
            .into_iter()
            .collect()
    }

    pub fn connect(mut self, kernel: Kernel) -> Arc<TaskVerifier> {
        let python = Program::Load {
            code: Harness::single("harness.py", "").into(),
            function: "solve".into(),
        };
        self.manifest.reproducible &= kernel.sandbox.backend(&python) == Backend::Wasm;
        let mut scorers = kernel.clone();
        if let Some(backend) = self.task.verifier.sandbox {
            scorers.sandbox = Arc::new(Pinned(kernel.sandbox.clone(), backend));
        }
        Arc::new(TaskVerifier {
            loaded: self.into(),
            kernel,
            scorers,
            ready: OnceCell::new(),
        })
    }

    fn entry(&self, item: &Item) -> Result<&Entry> {
        let entry = self.entries[&item.split]
            .get(item.index)
            .filter(|entry| hex::encode(entry.hash) == item.hash);
        entry.ok_or_else(|| {
            Error::input(format!(
                "the item `{}` is no longer in the `{}` split",
                item.id, item.split
            ))
            .hint("put the data back as it was when the run began")
        })
    }

    fn record(&self, item: &Item) -> Result<Record> {
        self.format.record(self.entry(item)?.stored.fields()?)
    }
}

/// A sandbox that runs everything in one back end.
struct Pinned(Arc<dyn Sandbox>, Backend);

#[async_trait]
impl Sandbox for Pinned {
    async fn run(&self, job: Job, host: Arc<dyn Host>) -> Result<Outcome> {
        let backend = job.backend.unwrap_or_else(|| self.backend(&job.program));
        self.0
            .run(
                Job {
                    backend: Some(backend),
                    ..job
                },
                host,
            )
            .await
    }

    fn backend(&self, program: &Program) -> Backend {
        if matches!(program, Program::Command(_)) {
            Backend::Native
        } else {
            self.1
        }
    }
}

pub struct TaskVerifier {
    loaded: Arc<Loaded>,
    kernel: Kernel,
    /// The kernel of scorers, tools and programs under test.
    scorers: Kernel,
    ready: OnceCell<Result<()>>,
}

impl TaskVerifier {
    /// Scores the data's own reference solution.
    pub async fn reference(&self, item: &Item) -> Result<Verdict> {
        let case = self.case(item).await?;
        let output = self.loaded.kind.answer(&case.record);
        if output.is_null() {
            return Err(
                Error::input("the data has no reference solutions").hint("score a harness instead")
            );
        }
        let verdict = self.loaded.kind.score(&case, &output).await?;
        Ok(self.settle(Verdict { output, ..verdict }))
    }

    /// The benchmark's official predictions file, where it has one.
    pub fn predictions(&self, model_name: &str, rows: &[(Item, Verdict)]) -> Option<String> {
        self.loaded.kind.predictions(model_name, rows)
    }

    /// Fails where the task's own scripts or programs cannot run, so that no candidate is blamed for it.
    async fn ready(&self) -> Result<()> {
        let Loaded { task, kind, .. } = &*self.loaded;
        let check = || async {
            scripts::check_tools(task, kind.about().tools, &self.scorers).await?;
            kind.ready(&self.scorers).await
        };
        self.ready.get_or_init(check).await.clone()
    }

    async fn case(&self, item: &Item) -> Result<Case> {
        self.ready().await?;
        let Loaded {
            task,
            kind,
            preparer,
            entries,
            ..
        } = &*self.loaded;
        let (record, attachments) = if let Some(preparer) = preparer {
            self.loaded.entry(item)?;
            (
                preparer
                    .record(
                        &self.scorers,
                        &*self.loaded.format,
                        &entries[&item.split],
                        item,
                    )
                    .await?,
                Arc::default(),
            )
        } else {
            let (loaded, item) = (self.loaded.clone(), item.clone());
            let read = move || {
                let record = loaded.record(&item)?;
                loaded
                    .format
                    .attachments(&record)
                    .map(|attachments| (Arc::new(record), Arc::new(attachments)))
            };
            tokio::task::spawn_blocking(read).await??
        };
        let limits = task.verifier.limits.over(kind.about().limits);
        Ok(Case {
            kernel: self.scorers.clone(),
            record,
            attachments,
            label: item.hash.clone(),
            prompts: task.prompts.clone(),
            limits,
            seconds: 0.0,
        })
    }

    /// Gives a failure the worst score, and nothing a worse one: crashing never pays.
    fn settle(&self, mut verdict: Verdict) -> Verdict {
        let manifest = self.manifest();
        let fitness = |score| manifest.direction.fitness(score);
        let below = verdict
            .score
            .zip(manifest.worst())
            .is_some_and(|(score, worst)| fitness(score) < fitness(worst));
        if verdict.status != Status::Ok || below {
            verdict.score = manifest.worst();
        }
        Verdict {
            shared_process: manifest.shared_process,
            ..verdict
        }
    }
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
        self.ready().await?;
        self.loaded
            .kind
            .check(&self.kernel, harness, self.loaded.task.limits)
            .await
    }

    async fn verify(&self, harness: &Arc<Harness>, item: &Item) -> Result<Verdict> {
        let Loaded { task, kind, .. } = &*self.loaded;
        let mut case = self.case(item).await?;
        let tools = Toolbox::open(task, &**kind, &case).await?;
        let charter = GuestGrants {
            grants: task.grants.clone(),
            limits: task.limits,
            tools,
            label: case.label.clone(),
        };
        let (outcome, trace) = kind.run(&self.kernel, harness, &case, charter).await?;
        let Outcome {
            status,
            output,
            stdout,
            stderr,
            reason,
            used,
        } = outcome;
        case.seconds = used.time.as_secs_f64();
        let verdict = match status {
            Status::Ok => kind.score(&case, &output).await?,
            _ => Verdict {
                status,
                feedback: reason.unwrap_or_default(),
                ..Verdict::default()
            },
        };
        Ok(self.settle(Verdict {
            output,
            trace,
            stdout,
            stderr,
            fuel: used.fuel,
            ..verdict
        }))
    }

    fn show(&self, item: &Item) -> Result<Shown> {
        let feedback = self.loaded.task.feedback;
        if item.split == Split::Test || feedback == Feedback::Hashes {
            return Ok(Shown::default());
        }
        let record = self.loaded.record(item)?;
        let answered = item.split == Split::Train && feedback == Feedback::Answers;
        let answer = answered
            .then(|| self.loaded.kind.answer(&record))
            .filter(|answer| !answer.is_null());
        Ok(Shown {
            input: Some(record.input.into()),
            answer,
        })
    }

    fn listed(&self, split: Split, file: &Path) -> Result<Vec<Item>> {
        let Loaded {
            task,
            format,
            entries,
            items,
            ..
        } = &*self.loaded;
        let places = data::listed(
            task,
            &**format,
            split,
            &entries[&split],
            &task.folder.join(file),
        )?;
        Ok(places
            .into_iter()
            .map(|place| items[&split][place].clone())
            .collect())
    }
}
