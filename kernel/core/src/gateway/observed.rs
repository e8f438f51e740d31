//! What a model's replies have shown about the cost of its next one.
//!
//! It is kept in the journal, so that a resumed run and the nodes of a cluster know it too.

use serde::{Deserialize, Serialize};

use super::{Gateway, Route};
use crate::abi::Finish;
use crate::service::journal::Entry;
use crate::service::model::{Completion, TokenBounds};
use crate::{Result, lock};

/// What one model has shown in one role.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    /// The output tokens of the longest reply that was not cut.
    pub(super) longest_reply: u32,
    /// The most input tokens that a server counted beyond the bound, as for a prompt of its own.
    pub(super) hidden_input: u64,
    /// The lowest limit of ours that was too high for the server.
    pub(super) refused_limit: Option<u32>,
}

impl Entry for Observed {
    const KIND: &'static str = "observed";
}

impl Gateway {
    pub(super) fn observed(&self, route: &Route, role: &str) -> Result<Observed> {
        Ok(self.journal.get(&key(route, role))?.unwrap_or_default())
    }

    /// Learns from the reply to a request with these `bounds`, which the server may have `refused`
    /// with a higher limit.
    pub(super) fn observe(
        &self,
        route: &Route,
        role: &str,
        completion: &Completion,
        bounds: TokenBounds,
        refused: Option<u32>,
    ) -> Result<()> {
        let _turn = lock(&self.budget.observing);
        let before = self.observed(route, role)?;
        let usage = completion.reply.usage;
        let hidden = usage.input_tokens.saturating_sub(bounds.input);
        let mut after = Observed {
            hidden_input: before.hidden_input.max(hidden),
            refused_limit: before.refused_limit.into_iter().chain(refused).min(),
            ..before
        };
        if completion.reply.finish != Finish::Length {
            let length = u32::try_from(usage.output_tokens).unwrap_or(u32::MAX);
            after.longest_reply = before.longest_reply.max(length);
        }
        if after == before {
            return Ok(());
        }
        self.journal.put(&key(route, role), &after)
    }
}

fn key(route: &Route, role: &str) -> String {
    format!("{role}/{}", route.model_name())
}
