//! The tasks of a training run: making them from those that the user names, and storing them.

use coevo_core::service::verifier::Manifest;
use coevo_core::{Error, Result};
use coevo_verifiers::Loaded;
use serde::{Deserialize, Serialize};

use crate::check::load_checked;
use crate::recipe::{Defaults, Recipe};
use crate::task::{Change, Snapshot, Variant};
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

/// A task that a run searches on, with its data.
pub(crate) struct LoadedTask {
    pub task: Task,
    pub loaded: Loaded,
}

/// A training run that has been checked, and has not begun.
pub(crate) struct NewTraining {
    /// The first named task, which gives the budget, the caps and the models.
    pub lead: Task,
    pub set: TaskSet,
    pub tasks: Vec<LoadedTask>,
}

impl NewTraining {
    /// Makes, checks and loads the tasks that come of the `named` ones.
    pub fn new(named: Vec<Task>, seed: u64, context: &Context) -> Result<Self> {
        let Some(first) = named.first() else {
            return Err(Error::input("there is no task to train on").hint("name one"));
        };
        for task in &named {
            check_can_train(task, first).map_err(|e| in_task(e, task))?;
        }
        let mut sources = Vec::new();
        let mut members = Vec::new();
        let mut tasks = Vec::new();
        for mut source in named {
            for variant in source.variants(seed).map_err(|e| in_task(e, &source))? {
                let mut task = source.variant(&variant)?;
                let loaded = load_checked(&task, seed, context).map_err(|e| in_task(e, &task))?;
                if source.recipe.environment.is_empty() {
                    source.recipe.environment = crate::environment::describe(&task, &loaded)?;
                    task.recipe = source.recipe.clone();
                }
                members.push(Member {
                    name: task.snapshot.name.clone(),
                    source: sources.len(),
                    variant,
                    manifest: loaded.manifest().clone(),
                });
                tasks.push(LoadedTask { task, loaded });
            }
            sources.push(source);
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
        let mut tasks = Vec::new();
        for member in &self.members {
            let source = sources.get(member.source).ok_or_else(|| {
                Error::input("the run's list of tasks is damaged")
                    .hint("restore `run.db` from a copy, or start a new run")
            })?;
            tasks.push(source.variant(&member.variant)?);
        }
        Ok(tasks)
    }
}

/// Refuses a `task` that cannot train the policy of the run whose `first` task is given.
fn check_can_train(task: &Task, first: &Task) -> Result<()> {
    if task.trainable_policy().is_none() {
        return Err(
            Error::input("the policy is not one local model, so it cannot be trained")
                .hint("name a checkpoint, as `--policy hf/HuggingFaceTB/SmolLM2-135M-Instruct`"),
        );
    }
    if task.file.search.lora().is_none() {
        return Err(Error::input("`search.evo2.train` is `none`")
            .hint("pass `--set search.evo2.train=both`"));
    }
    let differs = |what: &str, hint: &str| {
        let name = &first.snapshot.name;
        Err(Error::input(format!("{what} is not that of `{name}`")).hint(hint))
    };
    for role in ["policy", "executor", "judge"] {
        if task.models(role) != first.models(role) {
            let hint = format!("give all tasks the same one, with `--set models.{role}=MODEL`");
            return differs(&format!("`models.{role}`"), &hint);
        }
    }
    if task.file.sandbox != first.file.sandbox {
        let hint = "give all tasks the same one, such as with `--set sandbox.kind=native`";
        return differs("`[sandbox]`", hint);
    }
    Ok(())
}

fn in_task(error: Error, task: &Task) -> Error {
    error.context(&task.snapshot.name)
}
