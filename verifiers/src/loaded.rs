//! Loading a task: its data is read, checked and split, and its manifest is drawn up.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use coevo_core::dispatch::Kernel;
use coevo_core::service::journal::Journal;
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::Backend;
use coevo_core::service::verifier::{Direction, Item, Manifest, Split, SplitManifest};
use coevo_core::{Error, Result, hash};
use serde_json::Value;

use crate::data::{self, Format, IndexedRecord, Record, Splits};
use crate::kinds::{self, About, Kind, judge};
use crate::read::{Reader, TableSettings};
use crate::references::ReferenceChecks;
use crate::scripts::{self, Preparer};
use crate::seeding::Seeding;
use crate::{Task, TaskVerifier, VerifierSettings, aggregate, recipe};

/// A task whose data has been read, checked and split.
pub struct Loaded {
    pub(crate) task: Task,
    pub(crate) format: Box<dyn Format>,
    pub(crate) kind: Box<dyn Kind>,
    /// Set where `prepare` of `verifier.py` makes the items.
    pub(crate) preparer: Option<Preparer>,
    pub(crate) seeding: Seeding,
    pub(crate) records: Splits,
    /// A handle to each of `records`, in the same order.
    pub(crate) items: BTreeMap<Split, Vec<Item>>,
    pub(crate) manifest: Manifest,
}

/// An item as the data has it, for people.
pub struct Example {
    /// The fields that a guest sees, before any `prepare`.
    pub input: Value,
    /// Null where the record has none.
    pub answer: Value,
}

/// Reads, checks and splits the task's data, with no sandbox, model or network.
pub fn load(task: Task, progress: &dyn Progress) -> Result<Loaded> {
    let mut kind = kinds::build(&task)?;
    let about = kind.about();
    recipe::check_revisions(&task)?;
    recipe::warn_of_replaced_scorer(&task, progress);
    check_range(&task.verifier, about)?;
    aggregate::check_settings(&task, about, progress)?;
    scripts::check_grants(&task, about.tools)?;

    let mut reader = Reader::new(TableSettings::of(&task), progress);
    let (format, records) = data::load(&task, &mut *kind, &mut reader)?;
    if records[&Split::Validation].is_empty() {
        return Err(
            Error::input("the validation split is empty, so no harness could be selected")
                .hint("set `data.validation` to 1 or more, and leave records for it"),
        );
    }
    kind.admitted(&mut reader)?;
    let preparer = Preparer::new(&task, &mut reader)?;
    for (name, text) in &task.scripts {
        reader.files.insert(name.clone(), hash::sha256(text));
    }

    let seeding = Seeding::new(&task);
    let items: BTreeMap<_, _> = records
        .iter()
        .map(|(split, records)| (*split, items(*split, records, &seeding)))
        .collect();
    let manifest = manifest(&task.verifier, about, &items, reader.files);
    tracing::info!(
        kind = task.verifier.kind,
        train = items[&Split::Train].len(),
        validation = items[&Split::Validation].len(),
        test = items[&Split::Test].len(),
        scorer_revision = task.scorer_revision,
        seeding_revision = task.seeding_revision,
        "loaded the task's data"
    );
    let loaded = Loaded {
        task,
        format,
        kind,
        preparer,
        seeding,
        records,
        items,
        manifest,
    };
    loaded.warn_of_unscored_labels(progress)?;
    Ok(loaded)
}

/// Refuses a direction or a range that contradicts the kind's own.
fn check_range(settings: &VerifierSettings, about: About) -> Result<()> {
    let Some(fixed) = about.range else {
        return Ok(());
    };
    if settings.direction == Direction::Maximize && settings.range.unwrap_or(fixed) == fixed {
        return Ok(());
    }
    Err(Error::input(format!(
        "the `{}` verifier scores from 0 to 1, and more is better",
        settings.kind
    ))
    .hint("remove `verifier.direction` and `verifier.range`"))
}

fn items(split: Split, records: &[IndexedRecord], seeding: &Seeding) -> Vec<Item> {
    let distinct = records.partition_point(|record| record.repeat == 0);
    let mut first_by_group = HashMap::new();
    let mut items = Vec::new();
    for (index, record) in records.iter().enumerate() {
        let first = match &record.group {
            Some(group) => *first_by_group.entry(group).or_insert(index),
            None => index % distinct,
        };
        items.push(Item {
            split,
            index,
            id: record.id.clone(),
            hash: hex::encode(record.hash),
            label: seeding.item_label(record),
            domain: record.domain.clone(),
            repeat: record.repeat,
            cluster: (first != index).then_some(first),
        });
    }
    items
}

fn manifest(
    settings: &VerifierSettings,
    about: About,
    items: &BTreeMap<Split, Vec<Item>>,
    files: BTreeMap<String, String>,
) -> Manifest {
    let mut splits = BTreeMap::new();
    for (split, items) in items {
        let hashes: Vec<_> = items.iter().map(|item| &item.hash).collect();
        let summary = SplitManifest {
            count: items.len(),
            sha256: hash::of(&hashes),
            repeats: items
                .last()
                .map(|last| last.repeat + 1)
                .filter(|it| *it > 1),
        };
        splits.insert(*split, summary);
    }
    Manifest {
        kind: settings.kind.clone(),
        direction: settings.direction,
        range: about.range.or(settings.range),
        aggregate: settings.aggregate.unwrap_or_default(),
        splits,
        files,
        reproducible: about.reproducible && settings.sandbox != Some(Backend::Native),
        shared_process: about.shared_process,
    }
}

impl Loaded {
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Adds the hash of other files that verdicts rest on, so that a resume finds a change in them.
    pub fn add_file_hash(&mut self, name: &str, sha256: String) {
        self.manifest.files.insert(name.into(), sha256);
    }

    /// The input and the answer of `item`. A test item is shown to nobody.
    pub fn example(&self, item: &Item) -> Result<Option<Example>> {
        if item.split == Split::Test {
            return Ok(None);
        }
        let record = self.read(item)?;
        Ok(Some(Example {
            input: record.input.to_value(),
            answer: record.answer.to_value(),
        }))
    }

    /// The items of `split`, in their fixed order.
    pub fn items(&self, split: Split) -> &[Item] {
        &self.items[&split]
    }

    /// The roles of the models that scoring calls.
    pub fn roles(&self) -> Vec<&'static str> {
        if self.kind.about().judged {
            vec![judge::ROLE]
        } else {
            Vec::new()
        }
    }

    /// The mean size of the fields that a guest is handed, over some validation items and before
    /// any `prepare`.
    pub fn mean_input_bytes(&self) -> Result<f64> {
        const MEASURED_ITEMS: usize = 64;
        let items = &self.items[&Split::Validation];
        let measured = &items[..items.len().min(MEASURED_ITEMS)];
        let mut bytes = 0;
        for item in measured {
            let record = self.read(item)?;
            let attachments = self.format.attachments(&record)?;
            for field in record.input.values().chain(attachments.values()) {
                bytes += field.text().len();
            }
        }
        Ok(bytes as f64 / measured.len().max(1) as f64)
    }

    /// Gives the task a sandbox and models, so that it can score harnesses. The `journal` keeps
    /// which items are skipped.
    pub fn connect(
        mut self,
        kernel: Kernel,
        journal: Arc<dyn Journal>,
        progress: Arc<dyn Progress>,
    ) -> Arc<TaskVerifier> {
        self.kind.warn_to(progress.clone());
        let reference_checks = ReferenceChecks::new(journal, progress);
        Arc::new(TaskVerifier::new(self, kernel, reference_checks))
    }

    /// The record that `item` is a handle to. It fails if the data has changed since.
    pub(crate) fn find(&self, item: &Item) -> Result<&IndexedRecord> {
        match self.records[&item.split].get(item.index) {
            Some(record) if hex::encode(record.hash) == item.hash => Ok(record),
            _ => Err(Error::input(format!(
                "the item `{}` is no longer in the `{}` split",
                item.id, item.split
            ))
            .hint("put the data back as it was when the run began")),
        }
    }

    /// The whole record of `item` as the data has it, before any `prepare`.
    pub(crate) fn read(&self, item: &Item) -> Result<Record> {
        self.format.record(self.find(item)?.stored.fields()?)
    }
}
