//! What a run has spent, and the caps that stop it.

mod caps;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::caps::{Amount, Caps, HigherCap, Unit};
use crate::service::model::{Completion, Prices};

/// What one role has spent. A stored reply is counted once, however often it is used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub requests: u64,
    pub input_tokens: u64,
    /// Those of the input tokens that the server read from its cache of prompts.
    #[serde(default)]
    pub cached_tokens: u64,
    /// Those of the input tokens that it wrote there.
    #[serde(default)]
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    /// The tokens of the training steps that a server took, prompts included.
    #[serde(default)]
    pub trained_tokens: u64,
    /// Null where no request had a price.
    pub dollars: Option<f64>,
    /// Requests whose tokens were estimated, because the server reported none.
    pub estimated_requests: u64,
    /// Replies from the cache. They were not paid for, and the figures above leave them out.
    #[serde(default)]
    pub reused: Reused,
}

/// What the replies from the cache would have cost. The fields are those of [`Spent`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reused {
    pub requests: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub dollars: Option<f64>,
    pub estimated_requests: u64,
}

impl Reused {
    /// The same figures, as if they had been paid.
    pub fn as_paid(&self) -> Spent {
        Spent {
            requests: self.requests,
            input_tokens: self.input_tokens,
            output_tokens: self.output_tokens,
            dollars: self.dollars,
            estimated_requests: self.estimated_requests,
            ..Spent::default()
        }
    }
}

impl Spent {
    /// The cost of one request.
    pub fn of(completion: &Completion, prices: Option<Prices>) -> Self {
        let usage = completion.reply.usage;
        let cached_tokens = completion.cache.read_tokens.min(usage.input_tokens);
        let uncached_tokens = usage.input_tokens - cached_tokens;
        let mut spent = Self {
            requests: 1,
            input_tokens: usage.input_tokens,
            cached_tokens,
            cache_write_tokens: completion.cache.written_tokens.min(uncached_tokens),
            output_tokens: usage.output_tokens,
            estimated_requests: usage.estimated.into(),
            ..Self::default()
        };
        spent.dollars = prices.map(|prices| spent.dollars_at(prices));
        spent
    }

    /// What the paid tokens cost at `prices`.
    pub fn dollars_at(&self, prices: Prices) -> f64 {
        let through_cache = self.cached_tokens.saturating_add(self.cache_write_tokens);
        let plain_input = self.input_tokens.saturating_sub(through_cache);
        let input = plain_input as f64 * prices.input
            + self.cached_tokens as f64 * prices.of_cached()
            + self.cache_write_tokens as f64 * prices.of_cache_write();
        let output = self.output_tokens as f64 * prices.output;
        let training = self.trained_tokens as f64 * prices.train.unwrap_or(0.0);
        (input + output + training) / 1e6
    }

    /// The paid figures as reused ones, with nothing paid.
    pub fn as_reused(&self) -> Self {
        Self {
            dollars: self.dollars.map(|_| 0.0),
            reused: Reused {
                requests: self.requests,
                input_tokens: self.input_tokens,
                output_tokens: self.output_tokens,
                dollars: self.dollars,
                estimated_requests: self.estimated_requests,
            },
            ..Self::default()
        }
    }

    /// What would have been paid with no cache.
    pub fn without_cache(&self) -> Self {
        let mut all = self.reused.as_paid();
        all.add_paid(self);
        all
    }

    pub fn add(&mut self, other: &Self) {
        self.add_paid(other);
        let mut reused = self.reused.as_paid();
        reused.add_paid(&other.reused.as_paid());
        self.reused = reused.as_reused().reused;
    }

    fn add_paid(&mut self, other: &Self) {
        self.requests += other.requests;
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.cache_write_tokens = self
            .cache_write_tokens
            .saturating_add(other.cache_write_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.trained_tokens = self.trained_tokens.saturating_add(other.trained_tokens);
        if let Some(more) = other.dollars {
            self.dollars = Some(more + self.dollars.unwrap_or(0.0));
        }
        self.estimated_requests += other.estimated_requests;
    }

    pub fn tokens(&self) -> u64 {
        let sampled = self.input_tokens.saturating_add(self.output_tokens);
        sampled.saturating_add(self.trained_tokens)
    }
}

/// What the run has spent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub roles: BTreeMap<String, Spent>,
    pub seconds: f64,
}

impl Spend {
    pub fn total(&self) -> Spent {
        let mut total = Spent::default();
        for spent in self.roles.values() {
            total.add(spent);
        }
        total
    }
}
