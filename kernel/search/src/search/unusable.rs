//! Watching for a policy whose replies are of no use, so that the user learns why.

use coevo_core::text::{cut, printable};
use coevo_core::{Error, Result, lock};

use super::{Child, Search};
use crate::record::Outcome;

/// The most bytes of an unusable reply that an error shows.
const SHOWN_REPLY_BYTES: usize = 1500;
/// The counts of replies that were cut short at which the user is warned.
const WARN_AT: [u64; 3] = [1, 5, 25];

#[derive(Default)]
pub(super) struct Replies {
    has_usable: bool,
    /// Why the last unusable reply was so, and its text.
    last_unusable: String,
    /// What could help with that.
    remedy: &'static str,
    /// New unusable replies in a row.
    in_a_row: u64,
    /// New replies that were cut short or empty.
    cut_short: u64,
}

impl Search {
    /// Takes note of the proposal `child`. Only one that `is_new` can end the run or cause a
    /// warning, so a run that ended on unusable replies can be resumed.
    pub(super) fn watch_replies(&self, child: &Child, is_new: bool) -> Result<()> {
        let replies = &mut *lock(&self.shared.replies);
        if !child.record.outcome.is_unusable() {
            replies.has_usable = true;
            replies.in_a_row = 0;
            return Ok(());
        }
        let reply = last_reply(child);
        let reason = printable(&child.record.reason);
        let shown = printable(&cut(&reply, SHOWN_REPLY_BYTES));
        replies.last_unusable = format!("In the last, {reason}.\n\n{shown}")
            .trim_end()
            .into();
        replies.remedy = remedy(child);
        if !is_new {
            return Ok(());
        }

        // An agent's reply may be all tool calls.
        let has_no_text = reply.trim().is_empty() && !is_by_agent(child);
        let is_empty = child.record.outcome == Outcome::Malformed && has_no_text;
        if is_empty || child.record.outcome == Outcome::Truncated {
            replies.cut_short += 1;
            self.warn_of_cut_replies(replies.cut_short);
        }
        replies.in_a_row += 1;
        if replies.in_a_row < self.settings.max_unusable {
            return Ok(());
        }
        let what = format!("{} replies in a row were unusable", replies.in_a_row);
        Err(replies.error(&what))
    }

    /// The error of a search that has had nothing but unusable replies.
    pub(crate) fn waste(&self) -> Option<Error> {
        let has_improved = lock(&self.state).leaders > 1;
        let proposals = self.proposals();
        let replies = lock(&self.shared.replies);
        if self.is_offline() || proposals == 0 || replies.has_usable || has_improved {
            return None;
        }
        Some(replies.error(&format!("0 of {proposals} replies were usable")))
    }

    fn warn_of_cut_replies(&self, count: u64) {
        if WARN_AT.contains(&count) {
            self.services.progress.warn(&format!(
                "replies that were empty or cut at the token limit: {count}. Raise `max_tokens` \
                 (under `[search.prompt]` or the model), or turn the model's reasoning mode off \
                 with `thinking = false`"
            ));
        }
    }
}

impl Replies {
    fn error(&self, what: &str) -> Error {
        Error::outage(format!("{what}. {}", self.last_unusable)).hint(self.remedy)
    }
}

fn is_by_agent(child: &Child) -> bool {
    child.record.details.contains_key("proposer")
}

/// A stored run cannot change any of these settings.
fn remedy(child: &Child) -> &'static str {
    if child.record.details.get("proposer") == Some(&"command".into()) {
        "start a new run with higher limits under `[search.command]` if it met one, or with a \
         `run` that edits files without asking; the viewer shows what the policy was sent"
    } else if is_by_agent(child) {
        "start a new run with higher limits under `[search.agent]` if it met one, with a model \
         and a server that can call tools, or with `search.proposer = \"reply\"`"
    } else {
        "start a new run with a stronger policy, a higher `max_tokens`, or a simpler \
         `search.edit`: `rewrite` or `block`"
    }
}

/// The last thing that a model wrote for `child`, with its prefill.
fn last_reply(child: &Child) -> String {
    match child.turns.last() {
        Some(turn) => format!("{}{}", turn.prefill, turn.text),
        None => String::new(),
    }
}
