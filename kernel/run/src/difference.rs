//! How one candidate of a run differs from another: in its text, and on the validation items.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::time::Duration;

use coevo_core::evaluate::verdict_key;
use coevo_core::service::journal::Journal;
use coevo_core::service::verifier::{Direction, Split, Verdict};
use coevo_core::{Error, Harness, Result};
use coevo_search::record::Candidate;
use similar::TextDiff;

use crate::items::Items;

/// After this long, the diff of a file is still right but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_secs(1);

pub struct Difference {
    /// A unified diff of every file.
    pub diff: String,
    /// Of the listed validation items that both ran on.
    pub moves: Moves,
}

/// On how many of some items a harness scores better than another, and on how many worse.
#[derive(Clone, Copy, Default)]
pub struct Moves {
    pub compared: usize,
    pub fixed: usize,
    pub broken: usize,
}

impl Moves {
    /// Counts one item. A verdict without a score is worse than any other.
    pub(crate) fn add(&mut self, old: &Verdict, new: &Verdict, direction: Direction) {
        let fitness = |verdict: &Verdict| verdict.score.map(|score| direction.fitness(score));
        self.compared += 1;
        match fitness(new).partial_cmp(&fitness(old)) {
            Some(Ordering::Greater) => self.fixed += 1,
            Some(Ordering::Less) => self.broken += 1,
            _ => {}
        }
    }
}

impl Difference {
    /// What the candidate `new` changes in the candidate `old`.
    pub fn between(
        journal: &dyn Journal,
        old: u64,
        new: u64,
        direction: Direction,
    ) -> Result<Self> {
        let old = harness_hash(journal, old)?;
        let new = harness_hash(journal, new)?;
        let mut moves = Moves::default();
        for listed in Items::load(journal)?.listed {
            if listed.item.split == Split::Validation
                && let Some(before) = journal.get(&verdict_key(&old, &listed.item))?
                && let Some(after) = journal.get(&verdict_key(&new, &listed.item))?
            {
                moves.add(&before, &after, direction);
            }
        }
        let old = coevo_search::harness(journal, &old)?;
        let new = coevo_search::harness(journal, &new)?;
        Ok(Self {
            diff: unified_diff(&old, &new),
            moves,
        })
    }
}

fn harness_hash(journal: &dyn Journal, id: u64) -> Result<String> {
    let candidate = journal.get::<Candidate>(&id.to_string())?;
    candidate.and_then(|it| it.sha256).ok_or_else(|| {
        Error::input(format!("the run has no candidate {id} with a harness"))
            .hint("`--csv FILE` lists the candidates; those with a `sha256` have one")
    })
}

fn unified_diff(old: &Harness, new: &Harness) -> String {
    let mut text = String::new();
    for path in old
        .files
        .keys()
        .chain(new.files.keys())
        .collect::<BTreeSet<_>>()
    {
        let [old, new] = [old, new].map(|it| it.files.get(path).map_or("", String::as_str));
        let diff = TextDiff::configure()
            .timeout(DIFF_TIME)
            .diff_lines(old, new);
        text += &diff.unified_diff().header(path, path).to_string();
    }
    text
}
