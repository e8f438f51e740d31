//! What a harness uses on an item, as the host measures it.

use serde::{Deserialize, Serialize};

use crate::spend::Spent;
use crate::unanswered::Unanswered;

/// What a harness used on one item. A stored reply counts like a new one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ItemUsage {
    /// Requests that a model answered.
    pub calls: u64,
    /// All that counts against `limits.calls`: requests, solvers and tool calls.
    pub host_calls: u64,
    /// Input and output tokens.
    pub tokens: u64,
    /// Null if a model that answered has no prices, even a local one. With no answer it is 0.
    pub dollars: Option<f64>,
    #[serde(skip_serializing_if = "Unanswered::is_empty")]
    pub unanswered: Unanswered,
}

impl Default for ItemUsage {
    /// The usage of a harness that made no call.
    fn default() -> Self {
        Self {
            calls: 0,
            host_calls: 0,
            tokens: 0,
            dollars: Some(0.0),
            unanswered: Unanswered::default(),
        }
    }
}

impl ItemUsage {
    pub fn add(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.host_calls = self.host_calls.saturating_add(other.host_calls);
        self.tokens = self.tokens.saturating_add(other.tokens);
        self.unanswered.add(other.unanswered);
        self.dollars = match (self.dollars, other.dollars) {
            (Some(own), Some(more)) => Some(own + more),
            _ => None,
        };
    }

    /// Adds a reply that cost `spent`. Its host call was counted when it was asked for.
    pub(crate) fn add_reply(&mut self, spent: &Spent) {
        self.add(&Self {
            calls: spent.requests,
            tokens: spent.tokens(),
            dollars: spent.dollars,
            ..Self::default()
        });
    }
}

/// What a harness uses on an average item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MeanUsage {
    pub calls: f64,
    pub tokens: f64,
    pub dollars: Option<f64>,
}

impl MeanUsage {
    /// The mean of `items`, unless there are none.
    pub fn of(items: &[ItemUsage]) -> Option<Self> {
        if items.is_empty() {
            return None;
        }
        let count = items.len() as f64;
        let dollars: Option<f64> = items.iter().map(|item| item.dollars).sum();
        Some(Self {
            calls: items.iter().map(|item| item.calls as f64).sum::<f64>() / count,
            tokens: items.iter().map(|item| item.tokens as f64).sum::<f64>() / count,
            dollars: dollars.map(|dollars| dollars / count),
        })
    }
}
