//! Trying a new harness on a few training items, before its validation is paid for.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::evaluate::Evaluation;
use coevo_core::{Harness, Result};
use rand::seq::IndexedRandom;

use super::score::{is_usable, why_failed};
use super::{Child, Item, ItemResult, Merit, Search};
use crate::prompt::{Case, View};
use crate::record::Outcome;

/// The most crashes that a repair is shown.
const SHOWN_CRASHES: usize = 2;

/// How a new harness did beside its parent, on some training items.
#[derive(Clone, Debug, Default)]
pub struct Check {
    pub items: Vec<Item>,
    /// The items on which it scores better than its parent.
    pub fixed: Vec<Item>,
    pub broke: Vec<Item>,
    /// The first items on which it does not end `ok` and its parent does, as its proposer may see
    /// them.
    pub crashes: Vec<Case>,
    /// Set where the items are the parent's worst and best, and both have a score on them.
    pub merits: Option<Merits>,
    /// Set if it crashes so badly that validation would be wasted.
    failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug)]
pub struct Merits {
    pub parent: Merit,
    pub child: Merit,
}

/// What a candidate that is never scored keeps of its check, for people.
#[derive(Clone, Debug)]
struct Failure {
    reason: String,
    metrics: BTreeMap<String, f64>,
}

impl Search {
    /// The items on which to check the proposal `id`. Two thirds are those on which its parent did
    /// worst, and the rest are those on which it did best.
    pub(super) fn items_to_check(&self, id: u64, view: &View) -> Vec<Item> {
        let count = self.settings.check_items;
        let ranked = &view.ranked;
        if ranked.is_empty() {
            let mut rng = self.rng(&format!("check/{id}"));
            return view.scope.items.sample(&mut rng, count).cloned().collect();
        }
        let count = count.min(ranked.len());
        let best = count / 3;
        [&ranked[..count - best], &ranked[ranked.len() - best..]].concat()
    }

    /// Runs `harness` on `items`, and compares it with the harness of `view`.
    pub(super) async fn check(
        &self,
        view: &View,
        harness: &Arc<Harness>,
        items: &[Item],
    ) -> Result<Check> {
        let before = self.evaluate(&view.node.harness, items).await?;
        let has_failed = |after: &Evaluation| {
            let mut pairs = after.verdicts.iter().zip(&before.verdicts);
            pairs.any(|(new, old)| new.score.is_none() && old.status == Status::Ok)
        };
        let after = self.evaluate_at_risk(harness, items, has_failed).await?;
        let mut check = Check {
            items: items[..after.verdicts.len()].into(),
            ..Check::default()
        };
        if !view.ranked.is_empty()
            && let Some(parent) = self.merit_of(&before)
            && let Some(child) = self.merit_of(&after)
        {
            check.merits = Some(Merits { parent, child });
        }
        let mut crashes = Vec::new();
        let results = ItemResult::zip(items, &after.verdicts);
        for (new, old) in results.into_iter().zip(&before.verdicts) {
            if self.fitness_of(new.verdict) > self.fitness_of(old) {
                check.fixed.push(new.item.clone());
            } else if self.fitness_of(new.verdict) < self.fitness_of(old) {
                check.broke.push(new.item.clone());
            }
            if new.verdict.status != Status::Ok && old.status == Status::Ok {
                crashes.push(new);
            }
        }
        if crashes.is_empty() {
            return Ok(check);
        }

        if !is_usable(&after) {
            check.failure = Some(Failure {
                reason: why_failed(&after, "training items"),
                metrics: after.metrics(),
            });
        }
        crashes.truncate(SHOWN_CRASHES);
        let room = self.settings.prompt.bytes / 2;
        check.crashes = self.cases(&view.scope, &crashes, room, &mut self.seen(&[]))?;
        Ok(check)
    }
}

impl Child {
    /// Rejects the child if its check shows that validation would be wasted.
    pub(super) fn reject_if_check_failed(&mut self) {
        if let Some(failure) = self.check.failure.clone() {
            self.reject(Outcome::Failed, &failure.reason);
            self.record.metrics = failure.metrics;
            self.record.status = self.check.crashes.first().map(|case| case.status);
        }
    }
}
