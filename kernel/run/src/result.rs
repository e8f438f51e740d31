//! `result.json`: the public account of a run, read from its journal.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use coevo_core::evaluate::Audit;
use coevo_core::gateway::{self, Revision, Workaround};
use coevo_core::service::journal::Journal;
use coevo_core::spend::Spend;
use coevo_core::{Harness, Result, hash};
use coevo_journal::Store;
use coevo_search::record::Candidate;
use coevo_search::{Summary, TaskSummary, task_journal};
use regex::Regex;
use serde::Serialize;
use serde::ser::Serializer;
use serde_json::{Value, json};
use toml::Table;

use crate::recipe::Recipe;
use crate::task_set::{Member, NamedTask, TaskSet};
use crate::{Record, Status, UnansweredItems, openings};

pub struct RunResult {
    pub status: Status,
    /// Whether a process is working on it. Its status is then `Stopped`.
    pub is_running: bool,
    /// Why the run is not complete.
    pub reason: Option<String>,
    pub folder: PathBuf,
    pub record: Record,
    pub summary: Summary,
    pub spend: Spend,
    /// Why the first proposal was of no use. It is set only where all of them were wasted.
    pub first_fault: Option<String>,
    pub unanswered: UnansweredItems,
    model_revisions: BTreeMap<String, String>,
    workarounds: BTreeSet<Workaround>,
    /// What a [`replay`](crate::replay) found.
    pub replay: Option<Audit>,
}

impl RunResult {
    /// The results of the run in `folder`, which may be going on.
    pub fn open(folder: &Path) -> Result<Self> {
        Self::read(folder, &Store::read_only(folder)?)
    }

    /// Like [`open`](Self::open), for a journal that is open already.
    pub fn read(folder: &Path, journal: &dyn Journal) -> Result<Self> {
        Self::of(folder, journal, Record::load(journal)?)
    }

    pub(crate) fn of(folder: &Path, journal: &dyn Journal, record: Record) -> Result<Self> {
        let is_running = record.status.is_none() && Store::is_live(folder);
        let reason = match record.status {
            Some(_) => record.reason.clone(),
            None if is_running => Some("it is still running".into()),
            None => Some("its process was killed".into()),
        };
        let mut model_revisions = BTreeMap::new();
        for pinned in journal.all::<Revision>()? {
            let pinned = pinned?;
            model_revisions.insert(without_folders(&pinned.model), pinned.revision);
        }
        let mut summary = coevo_search::summary(journal)?;
        summary.test_openings += openings::count(folder);
        let all_wasted = summary.failures.values().sum::<u64>() == summary.proposals;
        let first_proposal = match summary.tasks.iter().position(|task| task.proposals > 0) {
            Some(index) => first_proposal(&task_journal(journal, index))?,
            None => first_proposal(journal)?,
        };
        Ok(Self {
            status: record.status.unwrap_or(Status::Stopped),
            is_running,
            reason,
            folder: folder.into(),
            record,
            unanswered: UnansweredItems::of_run(journal, &summary)?,
            summary,
            spend: gateway::stored_spend(journal)?,
            first_fault: first_proposal
                .filter(|_| all_wasted)
                .map(|first| first.reason),
            model_revisions,
            workarounds: journal.all()?.collect::<Result<_>>()?,
            replay: None,
        })
    }

    /// Whether the run came to its own end: its budget, its target or a cap. A run that spent its
    /// budget on unusable replies has ended, although it failed.
    pub fn has_ended(&self) -> bool {
        let summary = &self.summary;
        let is_as_searched = self.status != Status::Failed && self.reason == summary.stopped;
        (summary.ended && is_as_searched) || self.is_wasted()
    }

    /// Whether the run spent its whole budget without one usable reply.
    pub fn is_wasted(&self) -> bool {
        self.summary.wasted && self.summary.proposals == self.record.budget()
    }

    /// Whether the run has nothing that was paid for or found.
    pub fn is_empty(&self) -> bool {
        self.summary.proposals == 0 && self.spend.total().requests == 0
    }

    /// What is needed to check or repeat the run. It holds no output, weight or local path.
    fn receipt(&self) -> Value {
        let record = &self.record;
        let written = record.snapshot.table();
        let added: Vec<_> = record.steering.added.iter().map(Harness::sha256).collect();
        let mut receipt = json!({
            "format": record.format,
            "settings": written,
            "recipe": recipe_receipt(&record.recipe, &written),
            "budgets": record.budgets,
            "hints": record.steering.hints,
            "added": added,
            "verifier": record.manifest,
            "models": self.model_revisions,
            "workarounds": self.workarounds,
            "adapters": record.adapters,
            "processes": record.sessions,
            "test_openings": self.summary.test_openings,
            "test_was_seen": record.test_was_seen,
            "steps": self.summary.steps,
        });
        if let Some(set) = &record.training {
            receipt["other_tasks"] = set.others.iter().map(named_task_receipt).collect();
            let manifests = set.members.iter().map(|member| json!(member.manifest));
            receipt["verifiers"] = manifests.collect();
        }
        drop_folders(&mut receipt);
        receipt
    }

    /// What a training run did on each of its tasks.
    fn tasks(&self, set: &TaskSet) -> Value {
        let pairs = set.members.iter().zip(&self.summary.tasks);
        let describe = |(member, summary): (&Member, &TaskSummary)| {
            json!({
                "name": member.name,
                "where": member.variant.filter,
                "proposals": summary.proposals,
                "initial": summary.initial.validation,
                "best": summary.best.validation,
            })
        };
        pairs.map(describe).collect()
    }
}

fn recipe_receipt(recipe: &Recipe, written: &Table) -> Value {
    json!({
        "revisions": recipe.revisions,
        "settings": recipe.defaults.resolve(written),
        "prompts": hash::of(&recipe.defaults.prompts),
    })
}

fn named_task_receipt(task: &NamedTask) -> Value {
    let written = task.snapshot.table();
    json!({
        "task": task.snapshot.name,
        "recipe": recipe_receipt(&task.recipe, &written),
        "settings": written,
    })
}

impl Serialize for RunResult {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self {
            summary, record, ..
        } = self;
        let mut result = json!({
            "status": self.status,
            "reason": self.reason.as_deref().map(without_folders),
            "task": record.snapshot.name,
            "method": record.method,
            "seed": record.seed,
            "budget": record.budget(),
            "proposals": summary.proposals,
            "initial": summary.initial,
            "best": summary.best,
            "gain": summary.gain,
            "baseline": summary.baseline,
            "front": summary.front,
            "training": summary.training,
            "mean_reward": summary.mean_reward,
            "failures": summary.failures,
            "dropped": summary.dropped,
            "unanswered": self.unanswered,
            "spend": self.spend,
            "receipt": self.receipt(),
        });
        if let Some(state) = &record.remote_state {
            result["training"]["remote_state"] = json!(state);
        }
        if let Some(set) = &record.training {
            for key in ["initial", "best", "gain", "front"] {
                result[key] = Value::Null;
            }
            result["tasks"] = self.tasks(set);
            result["curve"] = json!(summary.curve);
        }
        if let Some(audit) = &self.replay {
            result["replay"] = json!({
                "same": audit.differences.is_empty(),
                "recomputed": audit.recomputed,
                "reused": audit.reused,
                "differences": audit.differences,
            });
        }
        result.serialize(serializer)
    }
}

/// The first candidate that a model was asked for.
fn first_proposal(journal: &dyn Journal) -> Result<Option<Candidate>> {
    for candidate in journal.all::<Candidate>()? {
        let candidate = candidate?;
        if candidate.role.is_some() {
            return Ok(Some(candidate));
        }
    }
    Ok(None)
}

fn drop_folders(value: &mut Value) {
    match value {
        Value::String(text) => *text = without_folders(text),
        Value::Array(values) => values.iter_mut().for_each(drop_folders),
        Value::Object(fields) => fields.values_mut().for_each(drop_folders),
        _ => {}
    }
}

/// `text` with each absolute path cut to its last part. A path counts where it starts the text, or
/// follows `=` or a backtick.
fn without_folders(text: &str) -> String {
    static FOLDERS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(^|[=`])/(?:[^/`\n]+/)+([^/`\n])").ok());
    FOLDERS.as_ref().map_or(text.into(), |folders| {
        folders.replace_all(text, "$1$2").into()
    })
}

#[cfg(test)]
mod tests {
    use super::without_folders;

    #[test]
    fn a_receipt_names_files_but_not_their_folders() {
        assert_eq!(without_folders("/home/a b/data.csv"), "data.csv");
        assert_eq!(without_folders("--data=/home/a/data/"), "--data=data/");
        assert_eq!(
            without_folders("cannot write `/home/a/run.db`: full"),
            "cannot write `run.db`: full"
        );
        assert_eq!(
            without_folders("openai/m@http://127.0.0.1:1/v1"),
            "openai/m@http://127.0.0.1:1/v1"
        );
    }
}
