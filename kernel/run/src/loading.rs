//! Loading the data of a training run's tasks, of which there may be thousands.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use coevo_core::service::progress::Progress;
use coevo_core::{Result, lock};
use coevo_verifiers::Loaded;

use crate::{Context, Task};

/// The most tasks whose warnings are shown. Tasks that come of one file tend to share its faults.
const MAX_WARNED_TASKS: usize = 3;

/// A task that a run searches on, with its data.
pub(crate) struct LoadedTask {
    pub task: Task,
    pub loaded: Loaded,
}

/// Calls `load` on each of `tasks`, and names the task in its error and in its warnings.
pub(crate) fn load_each(
    tasks: Vec<Task>,
    context: &Context,
    load: impl Fn(&Task, &Context) -> Result<Loaded>,
) -> Result<Vec<LoadedTask>> {
    let progress = &context.progress;
    let warnings = Arc::new(HeldWarnings {
        progress: progress.clone(),
        held: Mutex::default(),
    });
    let holding = Context {
        progress: warnings.clone(),
        ..context.clone()
    };
    let total = tasks.len() as u64;
    let mut seen = HashSet::new();
    let mut warned_tasks = 0;
    let mut all = Vec::new();
    for task in tasks {
        let name = &task.snapshot.name;
        let loaded = load(&task, &holding);
        let mut texts = std::mem::take(&mut *lock(&warnings.held));
        texts.retain(|text| seen.insert(text.clone()));
        warned_tasks += usize::from(!texts.is_empty());
        // A warning may explain the error that follows it.
        if warned_tasks <= MAX_WARNED_TASKS || loaded.is_err() {
            for text in texts {
                progress.warn(&format!("{name}: {text}"));
            }
        }
        let loaded = loaded.map_err(|e| e.context(name))?;
        all.push(LoadedTask { task, loaded });
        progress.bar("loading tasks", all.len() as u64, total);
    }
    if warned_tasks > MAX_WARNED_TASKS {
        progress.warn(&format!(
            "{warned_tasks} tasks have warnings about their data, and only those of the first \
             {MAX_WARNED_TASKS} are shown"
        ));
    }
    Ok(all)
}

/// Passes on everything but warnings.
struct HeldWarnings {
    progress: Arc<dyn Progress>,
    held: Mutex<Vec<String>>,
}

impl Progress for HeldWarnings {
    fn bar(&self, label: &str, done: u64, total: u64) {
        self.progress.bar(label, done, total);
    }

    fn status(&self, text: &str) {
        self.progress.status(text);
    }

    fn say(&self, text: &str) {
        self.progress.say(text);
    }

    fn warn(&self, text: &str) {
        lock(&self.held).push(text.into());
    }
}
