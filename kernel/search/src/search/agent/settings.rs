//! `[search.agent]` and `[search.command]`: what an agent may spend on one proposal.

use std::collections::BTreeMap;
use std::path::PathBuf;

use coevo_core::{Error, Result, limits};
use serde::{Deserialize, Serialize};

use crate::settings::Table;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Replies of the model, each of which may call several tools.
    pub turns: u64,
    /// Runs of its program on training items.
    pub trials: u64,
    /// Input and output tokens of all turns. No turn begins once they are spent.
    pub tokens: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            turns: 16,
            trials: 4,
            tokens: 400_000,
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<()> {
        let table = Table("search.agent");
        table.require_nonzero("turns", self.turns)?;
        table.require_nonzero("tokens", self.tokens)
    }

    /// The limits, as a line for `--dry-run`.
    pub(crate) fn describe(&self) -> String {
        format!(
            "an agent makes each edit, in at most {} turns, {} trials and about {} tokens",
            self.turns, self.trials, self.tokens
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandSettings {
    /// The coding agent's program and its arguments. It gets the prompt on its standard input.
    pub run: Vec<String>,
    /// Variables beside those of the bridge.
    pub env: BTreeMap<String, String>,
    /// Files and folders that it may read, beside its own installation.
    pub readable: Vec<PathBuf>,
    /// Requests to the policy.
    pub turns: u64,
    pub trials: u64,
    pub tokens: u64,
    /// Its own time, never its wait for the policy or a trial.
    #[serde(deserialize_with = "limits::seconds")]
    pub seconds: f64,
    /// Bytes.
    #[serde(deserialize_with = "limits::size")]
    pub memory: u64,
}

impl Default for CommandSettings {
    fn default() -> Self {
        Self {
            run: Vec::new(),
            env: BTreeMap::new(),
            readable: Vec::new(),
            turns: 48,
            trials: 4,
            tokens: 2_000_000,
            seconds: 600.0,
            memory: 2 << 30,
        }
    }
}

impl CommandSettings {
    pub(crate) fn validate(&self) -> Result<()> {
        if self.run.is_empty() {
            return Err(Error::input("`search.command.run` is not set")
                .hint("give the coding agent's command; docs/agent.md has those of three agents"));
        }
        let table = Table("search.command");
        table.require_nonzero("turns", self.turns)?;
        table.require_nonzero("tokens", self.tokens)
    }

    pub(crate) fn limits(&self) -> Settings {
        Settings {
            turns: self.turns,
            trials: self.trials,
            tokens: self.tokens,
        }
    }
}
