//! The tasks of a training run: making them from those that the user names, and storing them.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use coevo_core::service::model::{ModelSettings, ModelSource};
use coevo_core::service::verifier::Manifest;
use coevo_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::check::check_models;
use crate::loading::{LoadedTask, load_each};
use crate::recipe::{Defaults, Recipe};
use crate::task::{Change, DataOptions, Snapshot, Variant};
use crate::{Context, Task};

/// What a training run's record holds beside its first named task.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskSet {
    /// The other tasks that the user named.
    pub others: Vec<NamedTask>,
    /// The tasks that are searched, in the order of the journal's sections.
    pub members: Vec<Member>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NamedTask {
    #[serde(rename = "task")]
    pub snapshot: Snapshot,
    pub recipe: Recipe,
}

/// One of the tasks that `[train]` made of a named one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// The index of the named task, where the record's own is 0.
    pub source: usize,
    pub variant: Variant,
    pub manifest: Manifest,
}

/// A training run that has been checked, and has not begun.
pub(crate) struct NewTraining {
    /// The first named task, which gives the budget, the caps and the models.
    pub lead: Task,
    pub set: TaskSet,
    pub tasks: Vec<LoadedTask>,
}

impl NewTraining {
    /// Makes, checks and loads the tasks that come of `sources`, which the user named.
    pub fn new(mut sources: Vec<Task>, seed: u64, context: &Context) -> Result<Self> {
        make_names_distinct(&mut sources);
        let Some((first, others)) = sources.split_first() else {
            return Err(Error::input("there is no task to train on").hint("name one"));
        };
        check_can_train(first).map_err(|e| in_task(e, first))?;
        for task in others {
            check_agrees(task, first).map_err(|e| in_task(e, task))?;
        }

        let mut members = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            for variant in source.variants(seed).map_err(|e| in_task(e, source))? {
                members.push(Member {
                    name: format!("{}{}", source.snapshot.name, variant.name),
                    source: index,
                    variant,
                    manifest: Manifest::default(),
                });
            }
        }
        let load = |task: &Task, context: &Context| {
            task.file.search.validate(&task.snapshot.harness)?;
            let loaded = task.load(DataOptions::split(seed), &*context.progress);
            let loaded = loaded.map_err(|error| with_overrides(error, task))?;
            check_models(task, seed, &loaded, context)?;
            Ok(loaded)
        };
        let mut tasks = load_each(member_tasks(&members, &sources)?, context, load)?;
        for (member, LoadedTask { task, loaded }) in members.iter_mut().zip(&mut tasks) {
            member.manifest = loaded.manifest().clone();
            // The tasks of one source differ only in their records, and so share an environment.
            let recipe = &mut sources[member.source].recipe;
            if recipe.environment.is_empty() {
                recipe.environment = crate::environment::describe(task, loaded)?;
            }
            task.recipe.environment = recipe.environment.clone();
        }

        let lead = sources.remove(0);
        let others = sources.into_iter().map(NamedTask::of).collect();
        Ok(Self {
            lead,
            set: TaskSet { others, members },
            tasks,
        })
    }
}

impl NamedTask {
    fn of(task: Task) -> Self {
        Self {
            snapshot: task.snapshot,
            recipe: task.recipe,
        }
    }
}

impl TaskSet {
    /// The tasks that are searched. `lead` is the record's own, and has had `changes` already. The
    /// other named tasks get them here, and keep them.
    pub(crate) fn restore(
        &mut self,
        lead: &Task,
        changes: &[Change],
        current: &Defaults,
    ) -> Result<Vec<Task>> {
        let mut sources = vec![lead.clone()];
        for other in &mut self.others {
            let recipe = other.recipe.completed(current);
            let task = Task::restore(other.snapshot.clone(), recipe, changes)?;
            *other = NamedTask::of(task.clone());
            sources.push(task);
        }
        member_tasks(&self.members, &sources)
    }
}

/// The task of each of `members`. `sources` are the named tasks, of which there is at least one.
fn member_tasks(members: &[Member], sources: &[Task]) -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    for member in members {
        let source = sources.get(member.source).ok_or_else(|| {
            Error::input("the run's list of tasks is damaged")
                .hint("restore `run.db` from a copy, or start a new run")
        })?;
        let mut task = source.variant(&member.variant)?;
        // Its models' prices are checked against the caps that the run has.
        task.file.caps = sources[0].file.caps;
        tasks.push(task);
    }
    Ok(tasks)
}

/// Adds a number to each name that an earlier task has, since results tell tasks apart by name.
fn make_names_distinct(tasks: &mut [Task]) {
    let mut taken = HashSet::new();
    for task in tasks {
        let own = task.snapshot.name.clone();
        let mut number = 1;
        while !taken.insert(task.snapshot.name.clone()) {
            number += 1;
            task.snapshot.name = format!("{own}-{number}");
        }
    }
}

/// Refuses a `first` task whose policy would not be trained.
fn check_can_train(first: &Task) -> Result<()> {
    if first.trainable_policy().is_none() {
        return Err(Error::input(
            "the policy is not one local model or one Tinker model, so it cannot be trained",
        )
        .hint(
            "name a checkpoint, as `--policy hf/HuggingFaceTB/SmolLM2-135M-Instruct`, or a \
             model on a training server, as `--policy tinker/ORG/NAME`",
        ));
    }
    if first.file.search.lora().is_none() {
        return Err(Error::input("`search.evo2.train` is `none`")
            .hint("pass `--set search.evo2.train=both`"));
    }
    Ok(())
}

/// Refuses a `task` that asks for other models, services, files or another sandbox than the run's `first` one.
fn check_agrees(task: &Task, first: &Task) -> Result<()> {
    let differs = |what: &str, hint: &str| {
        let name = &first.snapshot.name;
        Err(Error::input(format!("{what} is not that of `{name}`")).hint(hint))
    };
    let granted = task.file.grants.models.iter().map(String::as_str);
    for role in ["policy", "executor", "judge"].into_iter().chain(granted) {
        if canonical_models(task, role) != canonical_models(first, role) {
            let hint = format!("give all tasks the same one, with `--set models.{role}=MODEL`");
            return differs(&format!("`models.{role}`"), &hint);
        }
    }
    if task.file.sandbox != first.file.sandbox {
        let hint = "give all tasks the same one, such as with `--set sandbox.kind=native`";
        return differs("`[sandbox]`", hint);
    }
    if task.file.services != first.file.services {
        return differs("`[services]`", "list the same services in all tasks");
    }
    if canonical_files(task) != canonical_files(first) {
        return differs("`files`", "list the same files in all tasks");
    }
    Ok(())
}

/// The real path of each of the task's `files`, by the path at which guests find it.
fn canonical_files(task: &Task) -> BTreeMap<String, Option<PathBuf>> {
    let files = task.corpus().0.into_iter();
    let real = |(name, path): (String, PathBuf)| (name, path.canonicalize().ok());
    files.map(real).collect()
}

/// The models of `role`, with one path for each folder. Tasks that lie side by side may all name
/// `../model`.
fn canonical_models(task: &Task, role: &str) -> Vec<ModelSettings> {
    let mut models = task.models(role);
    for model in &mut models {
        for name in [&mut model.name].into_iter().chain(&mut model.tokenizer) {
            if let Ok(ModelSource::Folder(path)) = ModelSource::parse(name)
                && let Ok(path) = path.canonicalize()
            {
                *name = path.to_string_lossy().into();
            }
        }
        if let Some(Ok(path)) = model.adapter.as_ref().map(|path| path.canonicalize()) {
            model.adapter = Some(path);
        }
    }
    models
}

/// Adds to an error in `task`'s data that `[data]` may not be the place to mend it.
fn with_overrides(mut error: Error, task: &Task) -> Error {
    if task.file.train.set.contains_key("data")
        && let Some(hint) = &mut error.hint
    {
        *hint += "; in training, the `data` of `[train.set]` overrides `[data]`";
    }
    error
}

fn in_task(error: Error, task: &Task) -> Error {
    error.context(&task.snapshot.name)
}
