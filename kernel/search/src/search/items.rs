//! The items that a method may use: training and validation, and never test.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use coevo_core::evaluate::Evaluation;
use coevo_core::service::verifier::{self, Shown, Split, Verdict};
use coevo_core::{Harness, Result};

use super::Search;
use crate::Services;

/// How many characters of a label or a hash a prompt shows.
const SHOWN_CHARACTERS: usize = 12;

/// A training or validation item.
///
/// The verifier's handle is private for two reasons. A method must not be able to make one for a
/// test item, and it must not read the handle's hash, which covers the answer.
#[derive(Clone)]
pub struct Item(Arc<verifier::Item>);

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.0.index == other.0.index && self.0.split == other.0.split
    }
}

impl fmt::Debug for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label())
    }
}

impl Item {
    fn new(handle: verifier::Item) -> Self {
        Self(Arc::new(handle))
    }

    pub(super) fn all(services: &Services, split: Split) -> Arc<[Self]> {
        let handles = services.evaluator.verifier().items(split);
        handles.iter().cloned().map(Self::new).collect()
    }

    /// The item's name in prompts, which tells nothing of its hidden fields.
    pub fn label(&self) -> String {
        abbreviated(&self.0.label)
    }

    /// The record's own id. It is for people, and must not reach a model.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The value of the task's domain field.
    pub fn domain(&self) -> Option<&str> {
        self.0.domain.as_deref()
    }

    pub(super) fn is_validation(&self) -> bool {
        self.0.split == Split::Validation
    }

    /// A training item of which only the domain matters.
    #[cfg(test)]
    pub fn in_domain(domain: char) -> Self {
        Self::new(verifier::Item {
            domain: Some(domain.into()),
            ..verifier::Item::default()
        })
    }
}

pub(super) fn handles(items: &[Item]) -> Vec<verifier::Item> {
    items.iter().map(|item| (*item.0).clone()).collect()
}

/// The start of a label or a hash, as a prompt shows it.
pub(super) fn abbreviated(name: &str) -> String {
    name.chars().take(SHOWN_CHARACTERS).collect()
}

impl Search {
    /// The items that give feedback.
    pub fn train(&self) -> &[Item] {
        &self.train
    }

    /// The items that reward and select.
    pub fn validation(&self) -> &[Item] {
        &self.validation
    }

    /// The training items that `file` lists, in the format of `data.train`.
    pub fn train_listed_in(&self, file: &Path) -> Result<Vec<Item>> {
        let verifier = self.services.evaluator.verifier();
        let handles = verifier.listed(Split::Train, file)?;
        Ok(handles.into_iter().map(Item::new).collect())
    }

    /// What a policy may see of `item`.
    pub fn show(&self, item: &Item) -> Result<Shown> {
        self.services.evaluator.verifier().show(&item.0)
    }

    /// The verdicts of `harness` on `items`. Those that the journal holds cost nothing.
    pub async fn evaluate(&self, harness: &Arc<Harness>, items: &[Item]) -> Result<Evaluation> {
        self.evaluate_with(harness, items, |_| {}).await
    }

    /// Like [`evaluate`](Self::evaluate), and tells `done` how many items are finished.
    pub(super) async fn evaluate_with(
        &self,
        harness: &Arc<Harness>,
        items: &[Item],
        done: impl Fn(u64),
    ) -> Result<Evaluation> {
        let evaluator = &self.services.evaluator;
        evaluator
            .evaluate_with(harness, &handles(items), done)
            .await
    }

    /// The evaluation that consists of one of `verdicts` for each of `items`.
    pub async fn combine(&self, items: &[Item], verdicts: Vec<Verdict>) -> Result<Evaluation> {
        let evaluator = &self.services.evaluator;
        evaluator.combine(&handles(items), verdicts).await
    }
}
