//! The parts of a run's recipe that services read: prompt texts and revisions.
//!
//! A run stores its recipe when it starts, and is resumed and replayed from that. So a release may
//! reword any prompt. To change what the code itself does to a run, it adds a revision and keeps
//! the earlier ones.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The text of every built-in prompt, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prompts(pub BTreeMap<String, String>);

impl Prompts {
    /// Makes prompts from pairs of a name and a text.
    pub fn new(named: &[(&str, &str)]) -> Self {
        let owned = named
            .iter()
            .map(|(name, text)| (name.to_string(), text.to_string()));
        Self(owned.collect())
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        self.0.get(name).map(String::as_str).ok_or_else(|| {
            Error::outage(format!("the run's recipe has no prompt `{name}`"))
                .hint("this is a fault in coevo; please report it")
        })
    }

    /// Adds the prompts of `other`, which replace those of the same name.
    #[must_use]
    pub fn overlaid(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }
}

/// Which behaviour of the code a run was made with. Each counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revisions {
    /// The search method: what it draws, asks and selects, and what fills its prompts.
    pub method: u32,
    /// What all methods share in making a proposal: what fills a prompt, and what gets a repair.
    #[serde(default = "first_revision")]
    pub prompting: u32,
    /// How a reply becomes an edit.
    pub edit_parser: u32,
    /// The task's kind of verifier: how it takes an answer, and scores an output.
    pub scorer: u32,
    /// What an item's [`label`](crate::service::verifier::Item::label) is made from.
    pub seeding: u32,
    /// What the host makes of a guest's calls.
    #[serde(default = "first_revision")]
    pub dispatch: u32,
    /// How the cells of a table become values.
    #[serde(default = "first_revision")]
    pub reading: u32,
}

/// The revision of a part that a stored recipe does not name.
fn first_revision() -> u32 {
    1
}
