//! The items on which a model gave no answer, counted for a run's results.

use std::collections::BTreeSet;

use coevo_core::Result;
use coevo_core::service::journal::Journal;
use coevo_core::service::verifier::Split;
use coevo_core::unanswered::UnansweredRun;
use coevo_search::{Summary, task_journal};
use serde::Serialize;

/// The most items that are named for one cause.
const NAMED_ITEMS: usize = 20;

/// The runs of a harness on an item in which some request got no answer, by cause.
#[derive(Default, Serialize)]
pub struct UnansweredItems {
    pub refused: Tally,
    pub filtered: Tally,
    pub cut: Tally,
}

#[derive(Default, Serialize)]
pub struct Tally {
    /// Over all harnesses and splits.
    pub runs: u64,
    /// Those of the initial harness on validation and test items, which its scores rest on.
    pub initial: u64,
    /// Likewise for the best harness.
    pub best: u64,
    /// The first ids of the items, in alphabetical order. It names no test item.
    pub items: BTreeSet<String>,
}

impl UnansweredItems {
    /// Counts those of the run in `journal`, which has this `summary`.
    pub(crate) fn of_run(journal: &dyn Journal, summary: &Summary) -> Result<Self> {
        let mut items = Self::default();
        items.add_stored(journal, summary)?;
        for index in 0..summary.tasks.len() {
            items.add_stored(&task_journal(journal, index), summary)?;
        }
        Ok(items)
    }

    fn add_stored(&mut self, journal: &dyn Journal, summary: &Summary) -> Result<()> {
        for run in journal.all::<UnansweredRun>()? {
            let run = run?;
            self.refused.add(run.requests.refused, &run, summary);
            self.filtered.add(run.requests.filtered, &run, summary);
            self.cut.add(run.requests.cut, &run, summary);
        }
        Ok(())
    }
}

impl Tally {
    /// Adds `run`, if it has any `requests` with this tally's cause.
    fn add(&mut self, requests: u64, run: &UnansweredRun, summary: &Summary) {
        if requests == 0 {
            return;
        }
        self.runs += 1;
        if run.split != Split::Train {
            self.initial += u64::from(run.harness == summary.initial.sha256);
            self.best += u64::from(run.harness == summary.best.sha256);
        }
        if run.split != Split::Test {
            self.items.insert(run.item.clone());
        }
        if self.items.len() > NAMED_ITEMS {
            self.items.pop_last();
        }
    }
}
