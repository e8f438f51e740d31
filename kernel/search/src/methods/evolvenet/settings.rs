//! `[search.evolvenet]`. The defaults are the published ones.

use std::path::PathBuf;

use coevo_core::Result;
use serde::{Deserialize, Serialize};

use super::MERGER;
use crate::propose::POLICY;
use crate::settings::require;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The most clients. There are never more than training items, or than domains to share out.
    pub clients: usize,
    /// By domain when unset, if the training items have several.
    pub sharding: Option<Sharding>,
    /// Files that each list one client's training items. They replace `clients` and `sharding`.
    pub shards: Vec<PathBuf>,
    /// Rounds after which to end, even with budget left.
    pub rounds: Option<u64>,

    /// Edits in a row that each branch makes in a round.
    pub local_rounds: u64,
    pub branches: usize,
    /// Whether edits take turns to repair, to try a hypothesis and to audit.
    pub stances: bool,
    /// Whether a client is asked for expertise in its home domain.
    pub specialist: bool,
    /// Whether a client sees its scores. If not, the policy judges traces.
    pub supervised: bool,
    /// Whether a client starts from its own last result, and not from the global harness.
    pub warm_start: bool,
    /// Whether the text of a client's items may reach the merger.
    pub share_items: bool,

    pub aggregate: Aggregate,
    pub merge: Rule,
    /// The lines by which one merge may grow the global harness.
    pub budget_lines: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sharding {
    Dealt,
    Domain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Aggregate {
    Merge,
    SelectBest,
    Route,
}

/// What a merge may adopt. `prompts/evolvenet/rule.j2` puts each into words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    Scoped,
    GlobalOnly,
    Holistic,
    Quorum,
    Ties,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clients: 5,
            sharding: None,
            shards: Vec::new(),
            rounds: None,
            local_rounds: 1,
            branches: 1,
            stances: true,
            specialist: true,
            supervised: true,
            warm_start: false,
            share_items: true,
            aggregate: Aggregate::Merge,
            merge: Rule::Scoped,
            budget_lines: 150,
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<()> {
        require(
            (1..=4096).contains(&self.clients),
            "evolvenet.clients",
            "between 1 and 4096",
        )?;
        require(
            (1..=4096).contains(&self.local_rounds),
            "evolvenet.local_rounds",
            "between 1 and 4096",
        )?;
        require(
            (1..=64).contains(&self.branches),
            "evolvenet.branches",
            "between 1 and 64",
        )?;
        require(self.rounds != Some(0), "evolvenet.rounds", "at least 1")
    }

    pub(crate) fn roles(&self) -> Vec<&'static str> {
        if self.aggregate == Aggregate::Merge {
            vec![POLICY, MERGER]
        } else {
            vec![POLICY]
        }
    }

    pub(crate) fn plan(&self) -> Vec<String> {
        let Self {
            local_rounds,
            branches,
            budget_lines,
            ..
        } = self;
        let clients = match self.shards.len() {
            0 => format!("up to {} clients", self.clients),
            files => format!("{files} clients, one for each shard file,"),
        };
        let edits = *local_rounds * *branches as u64;
        let aggregate = match self.aggregate {
            Aggregate::Merge => {
                format!("a merge adds up to {budget_lines} lines, and gets one retry at the gate")
            }
            Aggregate::SelectBest => {
                "the client that is best on validation becomes the global harness".into()
            }
            Aggregate::Route => {
                "each domain is routed to its best client, if that passes the gate".into()
            }
        };
        let end = self
            .rounds
            .map(|rounds| format!("end after round {rounds}"));
        let lines = [
            format!("in a round, {clients} edit the harness on their shards, {edits} time(s) each"),
            aggregate,
        ];
        lines.into_iter().chain(end).collect()
    }
}
