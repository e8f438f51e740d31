//! Requests that a model gave no answer to. Their items mostly score as wrong, so results count
//! them.

use serde::{Deserialize, Serialize};

use crate::abi::{Finish, Reply};
use crate::service::journal::Entry;
use crate::service::verifier::Split;

/// How many requests got no answer, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unanswered {
    /// The server would not take the request, or failed on it and on no other.
    pub refused: u64,
    /// The model declined, or its vendor withheld the reply.
    pub filtered: u64,
    /// The reply reached its token limit before its answer began.
    pub cut: u64,
}

impl Unanswered {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, other: Self) {
        self.refused += other.refused;
        self.filtered += other.filtered;
        self.cut += other.cut;
    }

    /// Counts `reply` if it is no answer.
    pub fn count_reply(&mut self, reply: &Reply) {
        self.filtered += u64::from(reply.finish == Finish::Filtered);
        self.cut += u64::from(is_cut_before_answer(reply));
    }
}

pub fn is_cut_before_answer(reply: &Reply) -> bool {
    reply.finish == Finish::Length && reply.text.trim().is_empty() && reply.tool_calls.is_empty()
}

/// One harness's run on one item, in which some request got no answer. It has the key of its
/// verdict, and spares the results from reading every verdict.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnansweredRun {
    /// The harness's hash.
    pub harness: String,
    pub split: Split,
    /// The item's id.
    pub item: String,
    pub requests: Unanswered,
}

impl Entry for UnansweredRun {
    const KIND: &'static str = "unanswered";
}
