//! Choosing the token limit that a request is sent with, which gives it a worst cost.
//!
//! A request with `max_tokens` is sent as it is. Under a cap, one without is sent with a limit of
//! ours. That limit is not part of the stored request, so it must not decide what is stored: a
//! reply that it cut is asked for again with a higher one, and a request that was refused for it
//! is sent again without it.

use crate::abi::{Finish, Usage};
use crate::service::model::{Completion, Prices, Request, TokenBounds};
use crate::spend::Amount;
use crate::{Error, Result};

/// Stands for no limit.
const UNLIMITED: u32 = u32::MAX;
/// Our limit for a role that has written no long reply. Few servers refuse one so low.
const FIRST_LIMIT: u32 = 4096;
/// Where a cap leaves less than our limit, it is lowered, but not below this.
const LOWEST_LIMIT: u32 = 256;
/// A reply that reaches this limit would never have ended, and is kept as it is.
const HIGHEST_LIMIT: u32 = 1 << 18;
/// The limit is multiplied by this after it has cut a reply.
const GROWTH: u32 = 4;
/// Words of a refusal that may be about the limit.
const ABOUT_THE_LIMIT: [&str; 3] = ["token", "context", "length"];

/// What the replies to one role have shown.
#[derive(Clone, Copy, Default)]
pub(super) struct Observed {
    /// The output tokens of the longest reply that was not cut.
    longest_reply: u32,
    /// The most input tokens that a server counted beyond the bound, as for a prompt of its own.
    hidden_input: u64,
}

impl Observed {
    pub fn add(&mut self, completion: &Completion, bounds: TokenBounds) {
        let Usage {
            input_tokens,
            output_tokens,
            ..
        } = completion.reply.usage;
        let hidden = input_tokens.saturating_sub(bounds.input);
        self.hidden_input = self.hidden_input.max(hidden);
        if completion.reply.finish != Finish::Length {
            let length = output_tokens.min(HIGHEST_LIMIT.into()) as u32;
            self.longest_reply = self.longest_reply.max(length);
        }
    }
}

/// The limits that the next attempt at a request may have.
pub(super) struct Limit {
    bounds: TokenBounds,
    prices: Option<Prices>,
    /// The limit in effect if the request is sent unchanged.
    unchanged: u32,
    /// The limit in effect with no cap. A reply that is cut there is the request's own result.
    own: u32,
    /// What is sent if the caps have room for it.
    wanted: u32,
    /// Below this, the request waits or the run stops.
    least: u32,
    /// Set once the server has refused `wanted`, and so is known to write less by itself.
    is_refused: bool,
}

/// What to do with the result of an attempt.
#[derive(Debug, PartialEq)]
pub(super) enum Next {
    Store,
    SendAgain,
}

impl Limit {
    /// `is_capped` says whether a cap counts this model's output.
    pub fn new(
        request: &Request,
        mut bounds: TokenBounds,
        prices: Option<Prices>,
        observed: Observed,
        is_capped: bool,
    ) -> Self {
        bounds.input = bounds.input.saturating_add(observed.hidden_input);
        let given = request.max_tokens.or(bounds.forced_limit);
        let unchanged = given.or(bounds.default_limit).unwrap_or(UNLIMITED);
        let own = unchanged.min(request.token_share.unwrap_or(UNLIMITED));
        let mut wanted = own;
        let mut least = own;
        if is_capped && given.is_none() {
            if unchanged == UNLIMITED {
                wanted = own.min(FIRST_LIMIT.max(2 * observed.longest_reply));
            }
            least = wanted.min(LOWEST_LIMIT.max(observed.longest_reply));
        }
        Self {
            bounds,
            prices,
            unchanged,
            own,
            wanted,
            least,
            is_refused: false,
        }
    }

    /// The most that an attempt with `limit` can cost.
    pub fn worst_cost(&self, limit: u32) -> Amount {
        let limit = limit.max(self.bounds.forced_limit.unwrap_or(0));
        let output = u64::from(limit) + self.bounds.added_output;
        Amount::of_tokens(self.bounds.input, output, self.prices)
    }

    /// The least room in which the request can be sent.
    pub fn least_room(&self) -> Amount {
        self.worst_cost(self.least)
    }

    /// The limit to send where the caps leave `room`. It may still be too high for that.
    pub fn within(&self, room: Amount) -> u32 {
        let mut low = self.least;
        let mut high = self.wanted;
        while low < high {
            let middle = high - (high - low) / 2;
            if self.worst_cost(middle).fits(room) {
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        low
    }

    /// `request` as the model gets it.
    pub fn apply(&self, request: &Request, limit: u32) -> Request {
        let mut sent = request.clone();
        if limit != self.unchanged && !self.is_refused {
            sent.max_tokens = Some(limit);
        }
        sent
    }

    /// Judges the `result` of an attempt with `limit`, and prepares the next one if there is one.
    pub fn after(&mut self, limit: u32, result: &Result<Completion>) -> Next {
        if limit == self.unchanged || self.is_refused {
            return Next::Store;
        }
        match result {
            Ok(completion) if limit < self.own.min(HIGHEST_LIMIT) && is_cut(completion, limit) => {
                self.wanted = self.own.min(self.wanted.max(GROWTH * limit));
                self.least = self.own.min(2 * limit);
                Next::SendAgain
            }
            Err(refusal) if self.unchanged == UNLIMITED && may_blame_limit(refusal) => {
                self.is_refused = true;
                self.wanted = limit;
                self.least = limit;
                Next::SendAgain
            }
            _ => Next::Store,
        }
    }
}

/// Whether `limit` ended the reply. One that is far shorter met a limit of the model's own.
fn is_cut(completion: &Completion, limit: u32) -> bool {
    let reply = &completion.reply;
    reply.finish == Finish::Length && reply.usage.output_tokens >= u64::from(limit / 2)
}

fn may_blame_limit(refusal: &Error) -> bool {
    let cause = refusal.cause.to_lowercase();
    ABOUT_THE_LIMIT.iter().any(|word| cause.contains(word))
}
