//! A run's head: its status, scores and spend at a glance.
//!
//! A page may list hundreds of runs, so reading a head never goes through all of a run's candidates
//! or requests. Only of a run that has not ended are the charges added up, each of them once.

use std::path::Path;

use coevo_core::gateway::{Charge, Revision};
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::Verdict;
use coevo_core::spend::Spend;
use coevo_core::{Error, Result};
use coevo_run::{Record, RunResult, Status};
use coevo_search::record::{Best, Candidate, Ending, TestOpening, Update};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::verdicts::test_interval;

/// The kinds of entry of which a run has few.
const SHORT_KINDS: [&str; 4] = [Best::KIND, TestOpening::KIND, Update::KIND, Revision::KIND];
/// The fields of `result.json` that are right when only those kinds are listed.
const RESULT_FIELDS: [&str; 11] = [
    "status", "reason", "task", "method", "seed", "budget", "initial", "best", "gain", "baseline",
    "training",
];
/// The same, of its receipt.
const RECEIPT_FIELDS: [&str; 4] = ["settings", "verifier", "models", "test_openings"];

/// A view of a journal that lists only the [`SHORT_KINDS`]. Any entry can still be read by its key.
struct ShortListsOnly<'a>(&'a dyn Journal);

impl Journal for ShortListsOnly<'_> {
    fn read(&self, kind: &str, key: &str) -> Result<Option<Value>> {
        self.0.read(kind, key)
    }

    fn write(&self, kind: &str, key: &str, value: Value) -> Result<()> {
        self.0.write(kind, key, value)
    }

    fn keys(&self, kind: &str) -> Result<Vec<String>> {
        if SHORT_KINDS.contains(&kind) {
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
    /// Rounded to the millisecond, which keeps the JSON short.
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

/// The fields of `result.json` that take the long lists to compute.
#[derive(Deserialize)]
struct Totals {
    proposals: Option<u64>,
    spend: Spend,
}

/// The sum of a run's charges so far.
#[derive(Clone, Default)]
pub struct Charges {
    /// How many processes had worked on the run. A new one may price earlier charges.
    sessions: usize,
    counted: usize,
    spend: Spend,
}

impl Charges {
    /// Adds those that are new.
    fn update(&mut self, journal: &dyn Journal, sessions: usize) -> Result<()> {
        let keys = journal.keys(Charge::KIND)?;
        if sessions != self.sessions || keys.len() < self.counted {
            *self = Self {
                sessions,
                ..Self::default()
            };
        }
        for key in &keys[self.counted..] {
            if let Some(Charge { role, spent }) = journal.get(key)? {
                self.spend.roles.entry(role).or_default().add(&spent);
            }
            self.counted += 1;
        }
        Ok(())
    }
}

/// Refuses a training run.
pub fn check_has_page(folder: &Path, journal: &dyn Journal) -> Result<()> {
    if !journal
        .get("")?
        .is_some_and(|record| Record::is_training(&record))
    {
        return Ok(());
    }
    let folder = folder.display();
    Err(Error::input("a training run has no page").hint(format!(
        "`coevo report {folder}` prints its results, and `--csv FILE` exports its candidates"
    )))
}

/// `charges` are those that an earlier call has added up.
pub fn read(folder: &Path, journal: &dyn Journal, charges: &mut Charges) -> Result<Value> {
    check_has_page(folder, journal)?;
    let result = RunResult::read(folder, &ShortListsOnly(journal))?;
    let mut head = public_fields(&result);
    let has_ended = result.record.status.is_some();
    if result.is_running {
        head["status"] = json!("running");
        head["reason"] = Value::Null;
    }

    let ending = journal.get::<Ending>("")?.unwrap_or_default();
    head["perfect"] = json!(ending.perfect && result.status == Status::Complete);

    for (name, standing) in [
        ("initial", &result.summary.initial),
        ("best", &result.summary.best),
    ] {
        let manifest = &result.record.manifest;
        if standing.test.is_some() && standing.test_interval.is_none() {
            head[name]["test_interval"] =
                json!(test_interval(journal, manifest, &standing.sha256)?);
        }
    }
    head["leaders"] = json!(leaders(journal)?);

    // `result.json` has the totals of a run that has ended, unless an earlier process left that file.
    let candidates = journal.keys(Candidate::KIND)?;
    let last_key = candidates.last().map_or("", String::as_str);
    let seconds = spend_at(journal, last_key)?.seconds;
    let written = written_totals(folder).filter(|it| has_ended && it.spend.seconds >= seconds);
    let totals = match written {
        Some(totals) => totals,
        None => {
            charges.update(journal, result.record.sessions.len())?;
            charges.spend.seconds = seconds.max(result.spend.seconds);
            head["items_done"] = json!(journal.keys(Verdict::KIND)?.len());
            Totals {
                proposals: None,
                spend: charges.spend.clone(),
            }
        }
    };
    head["candidates"] = json!(candidates.len());
    head["proposals"] = json!(totals.proposals);
    head["cost"] = json!(Cost::of(&totals.spend));
    head["roles"] = json!(totals.spend.roles);
    Ok(head)
}

/// What a head takes from `result.json`.
fn public_fields(result: &RunResult) -> Value {
    let mut public = json!(result);
    let mut head = json!({});
    for key in RESULT_FIELDS {
        head[key] = public[key].take();
    }
    for key in RECEIPT_FIELDS {
        head[key] = public["receipt"][key].take();
    }
    head
}

/// Each candidate that was the best at some time, in order.
fn leaders(journal: &dyn Journal) -> Result<Vec<Value>> {
    let mut leaders = Vec::new();
    for best in journal.all::<Best>()? {
        let best = best?;
        let spend = spend_at(journal, &best.id.to_string())?;
        leaders.push(json!({
            "id": best.id,
            "after": best.after,
            "validation": best.validation,
            "cost": Cost::of(&spend),
        }));
    }
    Ok(leaders)
}

/// What the run had spent when it stored the candidate with this key.
fn spend_at(journal: &dyn Journal, key: &str) -> Result<Spend> {
    Ok(journal.get::<Candidate>(key)?.unwrap_or_default().spend)
}

fn written_totals(folder: &Path) -> Option<Totals> {
    let bytes = std::fs::read(folder.join("result.json")).ok()?;
    serde_json::from_slice(&bytes).ok()
}
