//! Calling a harness on new items, in the sandbox and with the settings that it was scored with.

use std::sync::{Arc, Mutex};

use coevo_core::dispatch::{Caller, GuestGrants, Kernel};
use coevo_core::service::journal::Journal;
use coevo_core::service::sandbox::{Outcome, Program};
use coevo_core::spend::Caps;
use coevo_core::{Error, Grants, Harness, Result, lock};
use coevo_journal::Store;
use serde_json::{Map, Value};
use tempfile::TempDir;

use crate::services::{Services, Wiring};
use crate::task::{DataOptions, Draft, Given, read_text};
use crate::warm_start::read_harness;
use crate::{Context, Record, Task};

/// Stores nothing, so a long-lived program gets fresh replies and does not grow.
struct NoJournal;

impl Journal for NoJournal {
    fn read(&self, _: &str, _: &str) -> Result<Option<Value>> {
        Ok(None)
    }

    fn write(&self, _: &str, _: &str, _: Value) -> Result<()> {
        Ok(())
    }

    fn keys(&self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// A kernel that stores nothing, once the keys of the granted models have been checked.
pub fn live_kernel(wiring: &Wiring<'_>, grants: &Grants, context: &Context) -> Result<Kernel> {
    let services = Services::wire(wiring, Arc::new(NoJournal), context)?;
    let roles: Vec<_> = grants.models.iter().map(String::as_str).collect();
    services.check_keys(&roles)?;
    Ok(services.kernel)
}

pub struct Deployment {
    task: Task,
    harness: Arc<Harness>,
    /// Made for the first call, and again after an outage, which closes a gateway for good.
    kernel: Mutex<Option<Kernel>>,
    context: Context,
    /// Holds the task, unless that is a run's.
    _folder: Option<TempDir>,
}

impl Deployment {
    /// The harness of `draft`. A run's folder stands for its best harness, and brings its task.
    pub fn open(draft: &Draft, context: Context) -> Result<Self> {
        let mut folder = None;
        let task = match &draft.harness {
            Given::Path(run) if Store::exists(run) => {
                let record = Record::load_in(run, &Store::read_only(run)?)?;
                let changes = draft.changes_to(&record.snapshot.table());
                let mut task = record.task(&changes, &context.defaults)?;
                task.snapshot.harness = read_harness(run, &task.corpus())?;
                if let Some(tools) = &draft.tools {
                    let scripts = &mut task.snapshot.scripts;
                    scripts.insert("tools.py".into(), read_text(tools)?);
                }
                task
            }
            _ => {
                let made = tempfile::tempdir();
                let made = made.map_err(|e| Error::unwritable(&std::env::temp_dir(), e))?;
                draft.write(folder.insert(made).path(), &context)?
            }
        };
        Ok(Self {
            harness: Arc::new(task.snapshot.harness.clone()),
            task,
            kernel: Mutex::default(),
            context,
            _folder: folder,
        })
    }

    pub fn harness(&self) -> &Harness {
        &self.harness
    }

    fn kernel(&self) -> Result<Kernel> {
        let mut slot = lock(&self.kernel);
        if let Some(kernel) = &*slot {
            return Ok(kernel.clone());
        }
        let wiring = Wiring {
            caps: Caps::default(),
            has_score_function: false,
            ..Wiring::of(&self.task, rand::random())
        };
        let kernel = live_kernel(&wiring, &self.task.file.grants, &self.context)?;
        Ok(slot.insert(kernel).clone())
    }

    /// Runs the harness on `record`. `label` must differ from that of every other call.
    pub async fn solve(&self, record: Value, label: String) -> Result<Outcome> {
        let kernel = self.kernel()?;
        let record = self.as_record(record);
        let scripts = self.task.for_verifier(DataOptions::split(kernel.seed));
        let tools = coevo_verifiers::tools_for(&scripts, &kernel, record.clone().into(), &label);
        let program = Program::Call {
            code: self.harness.clone(),
            function: "solve".into(),
            args: vec![self.inputs_of(record)?.into()],
        };
        let grants = GuestGrants {
            caller: Caller::Harness,
            grants: self.task.file.grants.clone(),
            limits: self.task.file.limits,
            tools: Some(tools),
            label,
        };
        let ran = kernel.run(program, grants).await;
        if ran.is_err() {
            *lock(&self.kernel) = None;
        }
        Ok(ran?.outcome)
    }

    /// Where the task has one input, a bare value stands for it.
    fn as_record(&self, value: Value) -> Value {
        match self.task.file.data.inputs.as_slice() {
            [only] if !value.is_object() => Map::from_iter([(only.clone(), value)]).into(),
            _ => value,
        }
    }

    /// The fields of `record` that the harness saw in the search. Any other may be the answer.
    fn inputs_of(&self, record: Value) -> Result<Value> {
        let data = &self.task.file.data;
        if data.inputs.is_empty() {
            return Ok(record);
        }
        let mut inputs = Map::new();
        for name in data.inputs.iter().chain(&data.choices) {
            let mut fields = record.as_object().into_iter().flatten();
            let other_spelling = fields.find(|(key, _)| coevo_verifiers::same_name(key, name));
            let Some(value) = record.get(name).or(other_spelling.map(|(_, value)| value)) else {
                return Err(Error::input(format!("the item has no field `{name}`"))
                    .hint("pass a dictionary with each field that the harness was given"));
            };
            inputs.insert(name.clone(), value.clone());
        }
        Ok(inputs.into())
    }
}
