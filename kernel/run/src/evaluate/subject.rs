//! What an evaluation is about: a task or a run, one harness or two, and whose splits.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use coevo_core::service::progress::{Progress, Silent};
use coevo_core::service::verifier::{Item, Split};
use coevo_core::{Error, Harness, Result};
use coevo_journal::Store;
use toml::Value;

use crate::items::Items;
use crate::task::{Change, DataOptions, keep_answers_out};
use crate::warm_start::{read_harness, run_of};
use crate::{Context, DEFAULT_SEED, Record, Task, openings};

/// In place of a path, it stands for the harness that the task or the run began with.
const INITIAL: &str = "initial";
/// The keys of `[data]` that decide which split a record is in. The first three are the splits.
const SPLIT_KEYS: [&str; 6] = ["train", "validation", "test", "group", "stratify", "seed"];

/// What the user has named.
pub struct EvalRequest<'a> {
    /// A task's folder, a template, or a run's folder.
    pub task: &'a str,
    pub changes: Vec<Change>,
    /// Unset, it is a task's own harness, or a run's best.
    pub harness: Option<&'a Path>,
    pub against: Option<&'a Path>,
    /// Unset, it is that of the run which is named, if one is.
    pub seed: Option<u64>,
}

impl EvalRequest<'_> {
    /// Whether it changes a setting whose key has this `start`.
    fn changes(&self, start: &str) -> bool {
        self.changes
            .iter()
            .any(|change| change.key.starts_with(start))
    }
}

pub struct Subject {
    /// Its harness is the one to score.
    pub task: Task,
    pub seed: u64,
    /// The harness to compare it with.
    pub rival: Option<Harness>,
    /// The runs that the task and the harnesses come from.
    pub(super) runs: Vec<PathBuf>,
}

impl Subject {
    /// The task's own harness.
    pub fn of(task: Task, seed: u64) -> Self {
        Self {
            runs: Vec::from_iter(run_of(&task.harness_path())),
            task,
            seed,
            rival: None,
        }
    }

    pub fn open(request: &EvalRequest<'_>, context: &Context) -> Result<Self> {
        let run = Path::new(request.task);
        let is_run = Store::exists(run);
        let mut subject = if is_run {
            Self::of_run(run, request, context)?
        } else {
            let mut changes = request.changes.clone();
            if let Some(path) = request.harness.filter(|path| !is_initial(path)) {
                changes.push(Change::path("harness", path)?);
            }
            let task = Task::open(request.task, &changes, &context.defaults)?;
            Self::of(task, request.seed.unwrap_or(DEFAULT_SEED))
        };

        let initial = || -> Result<Harness> {
            let task = Task::open(request.task, &request.changes, &context.defaults)?;
            Ok(task.snapshot.harness)
        };
        subject.rival = match request.against {
            Some(path) if !is_initial(path) => Some(subject.read(path)?),
            Some(_) if is_run => Some(subject.task.snapshot.harness.clone()),
            Some(_) => Some(initial()?),
            None => None,
        };
        let path = request.harness.unwrap_or(run);
        if is_run && !is_initial(path) {
            subject.task.snapshot.harness = subject.read(path)?;
        }
        let changes_split = |key: &&str| request.changes(&format!("data.{key}"));
        if !is_run && request.seed.is_none() && !SPLIT_KEYS.iter().any(changes_split) {
            subject.take_splits_of_run(context)?;
        }
        Ok(subject)
    }

    /// The task of the run in `folder`, under that run's recipe.
    fn of_run(folder: &Path, request: &EvalRequest<'_>, context: &Context) -> Result<Self> {
        let record = Record::load_in(folder, &Store::read_only(folder)?)?;
        if record.is_training() {
            let cause = format!(
                "`{}` is a training run, which has no best harness",
                request.task
            );
            return Err(Error::input(cause).hint("name one of its tasks"));
        }
        let task = record.task(&request.changes, &context.defaults)?;
        if request.changes("harness") {
            return Err(Error::input("a run's `harness` cannot be set")
                .hint("name another harness with `--harness PATH`"));
        }
        if request.seed.is_some_and(|seed| seed != record.seed) {
            context.progress.warn(
                "another seed may deal other splits than the run's, so its harnesses may have been \
                 evolved on some of these items",
            );
        }
        // Items' hashes cover their answers as the verifier reads them.
        if !request.changes("data.") && !request.changes("verifier.") {
            let load =
                |task: &Task, _: &Context| task.load(DataOptions::split(record.seed), &Silent);
            record.load_data(vec![task.clone()], context, load)?;
        }
        Ok(Self {
            task,
            seed: request.seed.unwrap_or(record.seed),
            rival: None,
            runs: Vec::from_iter(run_of(folder)),
        })
    }

    /// Reads the harness at `path`, and notes any run that it comes from.
    fn read(&mut self, path: &Path) -> Result<Harness> {
        // A run's harness comes from its journal, whatever else is in its folder.
        if !Store::exists(path) {
            keep_answers_out(path, &self.task.snapshot.folder, &self.task.file.data)?;
        }
        let run = run_of(path).filter(|run| !self.runs.contains(run));
        self.runs.extend(run);
        read_harness(path, &self.task.corpus())
    }

    /// Deals the records as a harness's own run did, if that had the same data. Under any other
    /// splits, the harness has been evolved on some of the test items.
    fn take_splits_of_run(&mut self, context: &Context) -> Result<()> {
        let Some(run) = self.runs.first() else {
            return Ok(());
        };
        // The harness has been read, and is of use without its run's journal.
        let Ok(store) = Store::read_only(run) else {
            return Ok(());
        };
        let record = Record::load_in(run, &store)?;
        let mut snapshot = self.task.snapshot.clone();
        let mut settings = snapshot.table();
        let earlier = record.snapshot.table();
        if let Some(Value::Table(data)) = settings.get_mut("data") {
            for key in SPLIT_KEYS {
                let of_run = earlier.get("data").and_then(|data| data.get(key));
                // A split's own file is a part of the data, and not of how that is dealt.
                let names_file = |value: Option<&Value>| value.is_some_and(Value::is_str);
                if SPLIT_KEYS[..3].contains(&key)
                    && (names_file(of_run) || names_file(data.get(key)))
                {
                    continue;
                }
                match of_run {
                    Some(value) => data.insert(key.into(), value.clone()),
                    None => data.remove(key),
                };
            }
        }
        snapshot.settings = settings.to_string();

        let dealt_again = Task::restore(snapshot, self.task.recipe.clone(), &[])?;
        let loaded = dealt_again.load(DataOptions::split(record.seed), &Silent);
        let is_same = loaded.is_ok_and(|loaded| {
            let test = Items::load(&store).unwrap_or_default().test;
            let hashes: HashSet<_> = test.iter().map(|item| &item.hash).collect();
            let has_same_test = loaded
                .items(Split::Test)
                .iter()
                .any(|it| hashes.contains(&it.hash));
            has_same_test || loaded.manifest().files == record.manifest.files
        });
        let is_news = record.seed != self.seed || dealt_again.file.data != self.task.file.data;
        if is_same && is_news {
            context.progress.say(&format!(
                "The splits are those of the run `{}`, with its seed {}.",
                run.display(),
                record.seed
            ));
            self.task = dealt_again;
            self.seed = record.seed;
        }
        Ok(())
    }

    /// The hashes of the task's own test items, where its data can be split.
    pub(super) fn test_hashes(&self) -> Vec<String> {
        let Ok(loaded) = self.task.load(DataOptions::split(self.seed), &Silent) else {
            return Vec::new();
        };
        let items = loaded.items(Split::Test).iter();
        items.map(|item| item.hash.clone()).collect()
    }

    /// Counts an opening for each run whose test items are among `items`, and gives those items' hashes.
    pub(super) fn open_tests(&self, items: &[Item], progress: &dyn Progress) -> HashSet<String> {
        let harnesses = [&self.task.snapshot.harness].into_iter().chain(&self.rival);
        let harnesses: Vec<_> = harnesses.map(Harness::sha256).collect();
        let mut test_hashes = HashSet::new();
        for run in &self.runs {
            let listed = Store::read_only(run).and_then(|store| Items::load(&store));
            let test = listed.unwrap_or_default().test.into_iter();
            let hashes: HashSet<_> = test.map(|item| item.hash).collect();
            if !items.iter().any(|item| hashes.contains(&item.hash)) {
                continue;
            }
            let opening = format!("an opening of the test split of `{}`", run.display());
            match openings::add(run, &harnesses) {
                Ok(()) => progress.say(&format!("This counts as {opening}.")),
                Err(error) => progress.warn(&format!("this is {opening}, and {}", error.cause)),
            }
            test_hashes.extend(hashes);
        }
        test_hashes
    }
}

fn is_initial(path: &Path) -> bool {
    path == Path::new(INITIAL) && !path.exists()
}
