//! `[search.evolvenet]`. The defaults are the published ones.

use std::path::PathBuf;

use coevo_core::Result;
use serde::{Deserialize, Serialize};

use crate::settings::Table;

const MAX_CLIENTS: u64 = 4096;
const MAX_LOCAL_ROUNDS: u64 = 4096;
const MAX_BRANCHES: u64 = 64;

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

/// How the training items are shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sharding {
    /// Shuffled, and dealt like cards.
    Dealt,
    /// Each domain stays with one client.
    Domain,
}

/// How the clients' harnesses become the next global one.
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
    pub(super) fn check(&self) -> Result<()> {
        let table = Table("search.evolvenet");
        table.require_count("clients", self.clients as u64, MAX_CLIENTS)?;
        table.require_count("local_rounds", self.local_rounds, MAX_LOCAL_ROUNDS)?;
        table.require_count("branches", self.branches as u64, MAX_BRANCHES)?;
        table.require_nonzero("rounds", self.rounds.unwrap_or(1))
    }

    /// A round, in lines for `--dry-run`.
    pub(super) fn describe(&self) -> Vec<String> {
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
        let editing =
            format!("in a round, {clients} edit the harness on their shards, {edits} time(s) each");
        let mut lines = vec![editing, aggregate];
        if let Some(rounds) = self.rounds {
            lines.push(format!("end after round {rounds}"));
        }
        lines
    }
}
