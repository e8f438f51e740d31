//! A run at a glance, at a cost that does not grow with its candidates or its requests.

use std::path::Path;

use coevo_core::Result;
use coevo_core::gateway::Revision;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::spend::Spend;
use coevo_journal::Store;
use coevo_search::record::{Best, Candidate, Opening, Update};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::verdicts::Items;
use crate::run::{Folder, Record, RunResult};

/// The fields of `result.json` and of its receipt that are right without the long lists.
const OF_RESULT: [&str; 10] = [
    "status", "reason", "task", "method", "seed", "budget", "initial", "best", "gain", "training",
];
const OF_RECEIPT: [&str; 4] = ["settings", "verifier", "models", "test_openings"];

/// A journal in which only the short lists have entries.
struct Skimmed<'a>(&'a dyn Journal);

impl Journal for Skimmed<'_> {
    fn read(&self, kind: &str, key: &str) -> Result<Option<Value>> {
        self.0.read(kind, key)
    }

    fn write(&self, kind: &str, key: &str, value: Value) -> Result<()> {
        self.0.write(kind, key, value)
    }

    fn keys(&self, kind: &str) -> Result<Vec<String>> {
        let is_short = [Best::KIND, Opening::KIND, Update::KIND, Revision::KIND].contains(&kind);
        if is_short {
            self.0.keys(kind)
        } else {
            Ok(Vec::new())
        }
    }
}

/// What a run had spent at some point.
#[derive(Serialize)]
pub struct Cost {
    tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dollars: Option<f64>,
    seconds: f64,
}

impl Cost {
    pub fn of(spend: &Spend) -> Self {
        let total = spend.total();
        Self {
            tokens: total.tokens(),
            dollars: total.dollars,
            seconds: (spend.seconds * 1e3).round() / 1e3,
        }
    }
}

#[derive(Deserialize)]
struct Totals {
    proposals: Option<u64>,
    spend: Spend,
}

pub fn read(folder: &Path, journal: &dyn Journal) -> Result<Value> {
    let record = Record::load(journal)?;
    let result = RunResult::read(&Folder(folder.into()), &Skimmed(journal), &record)?;
    let mut public = json!(result);
    let mut head = json!({});
    OF_RESULT
        .iter()
        .for_each(|key| head[key] = public[key].take());
    OF_RECEIPT
        .iter()
        .for_each(|key| head[key] = public["receipt"][key].take());
    if record.status.is_none() && Store::is_live(folder) {
        (head["status"], head["reason"]) = ("running".into(), Value::Null);
    }

    let items = Items::load(journal)?;
    for (name, standing) in [
        ("initial", &result.summary.initial),
        ("best", &result.summary.best),
    ] {
        if standing.test.is_some() {
            head[name]["interval"] = json!(items.test_interval(journal, &standing.sha256)?);
        }
    }

    let spend_by = |key: &str| {
        journal
            .get::<Candidate>(key)
            .map(|stored| stored.unwrap_or_default().spend)
    };
    let leader = |best: Result<Best>| {
        let Best {
            id,
            after,
            validation,
            ..
        } = best?;
        Ok(
            json!({"id": id, "after": after, "validation": validation, "cost": Cost::of(&spend_by(&id.to_string())?)}),
        )
    };
    head["leaders"] = journal.all()?.map(leader).collect::<Result<_>>()?;

    // A run that has ended has its totals in `result.json`. Until then, its last candidate has the spend.
    let candidates = journal.keys(Candidate::KIND)?;
    let so_far = spend_by(candidates.last().map_or("", String::as_str))?;
    let written = std::fs::read(folder.join("result.json"))
        .ok()
        .filter(|_| record.status.is_some());
    let written = written.and_then(|bytes| serde_json::from_slice::<Totals>(&bytes).ok());
    let Totals { proposals, spend } = written
        .filter(|totals| totals.spend.seconds >= so_far.seconds)
        .unwrap_or(Totals {
            proposals: None,
            spend: so_far,
        });
    (head["candidates"], head["proposals"]) = (json!(candidates.len()), json!(proposals));
    (head["cost"], head["roles"]) = (json!(Cost::of(&spend)), json!(spend.roles));
    Ok(head)
}
