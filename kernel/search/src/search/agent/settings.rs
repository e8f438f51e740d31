//! `[search.agent]`: what an agent may spend on one proposal.

use coevo_core::Result;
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
