//! Which settings of a stored run may change: only those that no stored reply or verdict rests on.

use std::path::Path;

use coevo_core::gateway::stored_spend;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::model::ModelSettings;
use coevo_core::{Error, Result};
use coevo_journal::Store;
use coevo_search::record::CommandSession;

use crate::task::Change;
use crate::{Context, Record, Task};

/// How the keys of those settings start. A change to a model is looked at more closely.
const FREE_KEYS: [&str; 13] = [
    "caps.",
    "models.",
    "services.",
    // Data may have moved. Its content is checked when it is loaded.
    "files",
    "data.path",
    "data.train",
    "data.validation",
    "data.test",
    "search.target",
    "sandbox.python",
    "sandbox.runner",
    "sandbox.warm",
    "sandbox.preload",
];

/// Refuses `changes` that would make the run in `folder` a different run.
pub fn check(folder: &Path, changes: &[Change], context: &Context) -> Result<()> {
    let store = Store::read_only(folder)?;
    // A coding agent that has never run to its end can still be corrected.
    let has_sessions = !store.keys(CommandSession::KIND)?.is_empty();
    for change in changes {
        let is_correction = !has_sessions && change.key.starts_with("search.command.");
        if !is_correction && !FREE_KEYS.iter().any(|start| change.key.starts_with(start)) {
            return Err(refusal(&change.to_string()));
        }
    }
    let record = Record::load_in(folder, &store)?;
    let spend = stored_spend(&store)?;
    let before = record.task(&[], &context.defaults)?;
    let after = record.task(changes, &context.defaults)?;
    for role in before.file.models.roles() {
        // A role that has never answered can still be corrected.
        let has_answered = spend.roles.contains_key(role);
        if has_answered && behaviour(&before, role) != behaviour(&after, role) {
            return Err(refusal(&format!("that change to `models.{role}`")));
        }
    }
    Ok(())
}

/// The settings of `role` that shape its replies, without those that say how it is reached.
pub fn behaviour(task: &Task, role: &str) -> Vec<ModelSettings> {
    let models = task.models(role).into_iter();
    models.map(ModelSettings::without_route).collect()
}

fn refusal(change: &str) -> Error {
    Error::input(format!("{change} would make this a different run")).hint(
        "start a new run for that; a stored run can change `caps`, `search.target`, the paths of \
         its data and `files`, `services`, and how a model is reached: its base URL, `api_key_env`, `server`, `api`, \
         `stream`, `prompt_cache`, headers, `prices`, `concurrency`, `timeout`, `retries` and \
         `patience`",
    )
}
