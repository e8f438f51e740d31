//! `[train]`: how `coevo train` makes many tasks of one.

use std::collections::{BTreeMap, BTreeSet};

use coevo_core::{Error, Result, hash};
use coevo_verifiers::AnswerFields;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::{Change, DataOptions, Task};

/// The most tasks that one task is made into.
const MAX_VARIANTS: usize = 10_000;
const WHERE: &str = "data.where";

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrainSettings {
    /// A field. Each of its values makes a task.
    pub by: Option<String>,
    /// How many of the answers each task has.
    pub labels: Option<usize>,
    /// How many such sets of answers there are. Unset, there are enough to use every answer.
    pub subsets: Option<usize>,
    /// Settings that are laid over the task's own.
    pub set: Table,
}

impl TrainSettings {
    /// Whether the task says anything about training.
    pub fn is_set(&self) -> bool {
        *self != Self::default()
    }

    /// The settings under `set`, one by one.
    pub(super) fn changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        add_changes(&mut changes, "", &self.set);
        changes
    }

    fn validate(&self) -> Result<()> {
        if self.labels.is_some_and(|labels| labels < 2) {
            return Err(Error::input("`train.labels` must be at least 2")
                .hint("change it, or remove it to keep the answers together"));
        }
        match self.subsets {
            Some(_) if self.labels.is_none() => {
                Err(Error::input("`train.subsets` needs `train.labels`")
                    .hint("say how many answers each subset has, such as `labels = 6`"))
            }
            Some(subsets) if !(1..=MAX_VARIANTS).contains(&subsets) => {
                let cause = format!("`train.subsets` must be between 1 and {MAX_VARIANTS}");
                Err(Error::input(cause).hint("change it, or remove it to use each answer once"))
            }
            _ => Ok(()),
        }
    }
}

fn add_changes(changes: &mut Vec<Change>, prefix: &str, table: &Table) {
    for (name, value) in table {
        let key = format!("{prefix}{name}");
        match value {
            // A filter is replaced whole, since the fields of the task's own would narrow it.
            Value::Table(inner) if key != WHERE => add_changes(changes, &format!("{key}."), inner),
            _ => changes.push(Change::new(&key, value.clone())),
        }
    }
}

/// A task with only some of its records.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Variant {
    /// What tells it from the task's other variants. It is empty if there are none.
    pub name: String,
    /// The values that it keeps of each field, within those that `data.where` keeps.
    #[serde(rename = "where")]
    pub filter: BTreeMap<String, Vec<String>>,
}

impl Variant {
    /// This variant with only the `values` of `field`, and with `name` added to its own.
    fn narrowed(&self, name: &str, field: &str, values: Vec<String>) -> Self {
        let mut narrower = self.clone();
        narrower.name += &format!("/{name}");
        narrower.filter.insert(field.into(), values);
        narrower
    }
}

impl Task {
    /// The tasks that `[train]` makes of this one.
    pub(crate) fn variants(&self, seed: u64) -> Result<Vec<Variant>> {
        let settings = &self.file.train;
        settings.validate()?;
        let mut variants = vec![Variant::default()];
        if let Some(field) = &settings.by {
            let values = self.field_values(field);
            let values = values.map_err(|e| e.context("`train.by`"))?;
            check_count(values.len())?;
            let whole = Variant::default();
            let of_value = |value: &String| whole.narrowed(value, field, vec![value.clone()]);
            variants = values.iter().map(of_value).collect();
        }
        let Some(size) = settings.labels else {
            return Ok(variants);
        };
        let mut subsets = Vec::new();
        for variant in &variants {
            subsets.extend(self.label_subsets(variant, size, seed)?);
            check_count(subsets.len())?;
        }
        Ok(subsets)
    }

    /// Variants of `variant`, each with `size` of its answers.
    fn label_subsets(&self, variant: &Variant, size: usize, seed: u64) -> Result<Vec<Variant>> {
        let Some(AnswerFields::One(field)) = &self.file.data.answer else {
            return Err(Error::input("`train.labels` needs `data.answer`")
                .hint("name the field that holds the label, or remove `train.labels`"));
        };
        let labels = self.variant(variant)?.field_values(field)?;
        if labels.len() < size {
            let name = format!("{}{}", self.snapshot.name, variant.name);
            let count = labels.len();
            let cause = format!("`train.labels` is {size}, and `{name}` has {count} answers");
            return Err(Error::input(cause).hint("lower it, or remove it"));
        }
        let count = self.file.train.subsets;
        let count = count.unwrap_or(labels.len().div_ceil(size));
        let mut rng = hash::rng(seed, &format!("subsets{}", variant.name));
        let mut subsets = Vec::new();
        for subset in deal(&labels, size, count, &mut rng) {
            let number = subsets.len() + 1;
            subsets.push(variant.narrowed(&number.to_string(), field, subset));
        }
        Ok(subsets)
    }

    /// This task with only the records that `variant` keeps.
    pub(crate) fn variant(&self, variant: &Variant) -> Result<Self> {
        let mut snapshot = self.snapshot.clone();
        snapshot.name += &variant.name;
        let mut changes = Vec::new();
        if !variant.filter.is_empty() {
            let mut filter = Table::new();
            for (field, accepted) in self.file.data.filter.iter().flatten() {
                filter.insert(field.clone(), Vec::from_iter(accepted.0.clone()).into());
            }
            for (field, values) in &variant.filter {
                filter.insert(field.clone(), values.clone().into());
            }
            changes.push(Change::new(WHERE, filter));
        }
        Self::restore(snapshot, self.recipe.clone(), &changes)
    }

    fn field_values(&self, field: &str) -> Result<Vec<String>> {
        // The values are those of all splits, so no seed has a part in them.
        coevo_verifiers::field_values(&self.for_verifier(DataOptions::split(0)), field)
    }
}

fn check_count(count: usize) -> Result<()> {
    if count <= MAX_VARIANTS {
        return Ok(());
    }
    let cause = format!("`[train]` would make more than {MAX_VARIANTS} tasks");
    Err(Error::input(cause).hint("give `train.by` a field with fewer values, or lower `subsets`"))
}

/// `count` hands of `size` different `labels`, dealt from a deck that is shuffled again whenever it
/// runs out. So every label is used about equally often. There are at least `size` labels.
fn deal(labels: &[String], size: usize, count: usize, rng: &mut hash::Rng) -> Vec<Vec<String>> {
    let mut deck = Vec::new();
    let mut hands = Vec::new();
    for _ in 0..count {
        let mut hand = BTreeSet::new();
        while hand.len() < size {
            if deck.is_empty() {
                deck = labels.to_vec();
                deck.shuffle(rng);
            }
            hand.extend(deck.pop());
        }
        hands.push(hand.into_iter().collect());
    }
    hands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_label_is_dealt_before_any_is_dealt_again() {
        let labels: Vec<_> = ('a'..='g').map(String::from).collect();
        let hands = deal(&labels, 3, 3, &mut hash::rng(1, "test"));
        assert!(hands.iter().all(|hand| hand.len() == 3), "{hands:?}");
        assert_eq!(BTreeSet::from_iter(hands[..2].concat()).len(), 6);
        assert_eq!(BTreeSet::from_iter(hands.concat()).len(), 7);
    }
}
