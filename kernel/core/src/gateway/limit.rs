//! Choosing the token limit that a request is sent with, which gives it a worst cost.
//!
//! A request with `max_tokens` is sent as it is. Under a cap or with a share, one without is sent
//! with a limit of ours. That limit is not part of the stored request, so it must not decide what
//! is stored: a request is sent again wherever the limit may have cut its reply or got it refused.

use super::Observed;
use crate::Result;
use crate::abi::Finish;
use crate::service::model::{Completion, ModelSettings, Prices, Request, TokenBounds};
use crate::spend::{Amount, Caps};

/// Stands for no limit.
const UNLIMITED: u32 = u32::MAX;
/// Our limit for a model that has written no long reply. Few servers refuse one so low.
const FIRST_LIMIT: u32 = 4096;
/// Where a cap leaves less than our limit, it is lowered, but not below this.
const LOWEST_LIMIT: u32 = 256;
/// A reply that reaches this limit would never have ended, and is kept as it is.
const HIGHEST_LIMIT: u32 = 1 << 18;
/// The limit is multiplied by this where it was too low.
const GROWTH: u32 = 4;

/// Words of a refusal that blames what the prompt says.
const ABOUT_CONTENT: [&str; 3] = ["content_filter", "content policy", "flagged"];
/// Words of a refusal that blames too long a prompt, too high a limit, or their sum.
const ABOUT_LENGTH: [&str; 9] = [
    "context length",
    "context_length",
    "context limit",
    "context size",
    "context window",
    "too long",
    "is too large",
    "maximum allowed",
    "http 413",
];
/// Words of a refusal that names the limit.
const ABOUT_LIMIT: [&str; 5] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxoutputtokens",
    "budget",
];

/// The limits that the next attempt at a request may have.
pub(super) struct Limit {
    bounds: TokenBounds,
    prices: Option<Prices>,
    /// Whether a cap counts this model's output.
    is_capped: bool,
    /// The limit in effect if the request is sent unchanged.
    unchanged: u32,
    /// The limit in effect with no cap. A reply that is cut there is the request's own result.
    own: u32,
    /// What is sent if the caps have room for it.
    wanted: u32,
    /// Below this, the request waits or the run stops.
    least: u32,
    /// Set once the server has taken the request, and a limit of ours has cut the reply.
    was_cut: bool,
    /// A limit that the server refused, and that may be too high for it.
    pub refused: Option<u32>,
    /// Set once no limit is sent, because the server writes less than `refused` by itself.
    is_dropped: bool,
}

/// What to do with the result of an attempt.
#[derive(Debug, PartialEq)]
pub(super) enum Next {
    Store,
    SendAgain,
}

impl Limit {
    pub fn new(
        request: &Request,
        mut bounds: TokenBounds,
        settings: &ModelSettings,
        observed: Observed,
        caps: Caps,
    ) -> Self {
        bounds.input = bounds.input.saturating_add(observed.hidden_input);
        let is_capped = caps.count(Amount::of_tokens(0, 1, settings.prices));
        let given = request.max_tokens.or(bounds.forced_limit);
        let unchanged = given.or(bounds.default_limit).unwrap_or(UNLIMITED);
        let own = unchanged.min(request.token_share.unwrap_or(UNLIMITED));
        let longest = observed.longest_reply.clamp(LOWEST_LIMIT, HIGHEST_LIMIT);

        let mut wanted = own;
        if unchanged == UNLIMITED && is_capped {
            wanted = own.min(FIRST_LIMIT.max(2 * longest));
        }
        if unchanged == UNLIMITED
            && let Some(refused) = observed.refused_limit
            && (refused..UNLIMITED).contains(&wanted)
        {
            wanted = wanted.min(longest.max(refused / 2));
        }
        let mut least = wanted;
        if is_capped && given.is_none() && !thinks(settings) {
            least = wanted.min(longest);
        }
        Self {
            bounds,
            prices: settings.prices,
            is_capped,
            unchanged,
            own,
            wanted,
            least,
            was_cut: false,
            refused: None,
            is_dropped: false,
        }
    }

    /// The request's share, if it is below the limit that the request would have had.
    pub fn share(&self) -> Option<u32> {
        (self.own < self.unchanged).then_some(self.own)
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
        if limit != self.unchanged && !self.is_dropped {
            sent.max_tokens = Some(limit);
        }
        sent
    }

    /// Judges the `result` of an attempt with `limit`, and prepares the next one if there is one.
    pub fn after(&mut self, limit: u32, result: &Result<Completion>) -> Next {
        if limit == self.unchanged || self.is_dropped {
            return Next::Store;
        }
        match result {
            Ok(completion) if limit < self.own.min(HIGHEST_LIMIT) && is_cut(completion, limit) => {
                self.after_cut(limit);
                Next::SendAgain
            }
            Ok(_) => Next::Store,
            Err(refusal) => self.after_refusal(limit, &refusal.cause.to_lowercase()),
        }
    }

    fn after_cut(&mut self, limit: u32) {
        self.was_cut = true;
        if let Some(refused) = self.refused {
            self.drop_limit(refused);
        } else {
            self.wanted = self.own.min(self.wanted.max(GROWTH * limit));
            self.least = self.own.min(2 * limit);
        }
    }

    /// Finds out whether `limit` is what the server refused. A refusal costs nothing.
    fn after_refusal(&mut self, limit: u32, cause: &str) -> Next {
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| cause.contains(phrase));
        if mentions(&ABOUT_CONTENT) {
            return Next::Store;
        }
        if self.unchanged != UNLIMITED {
            // What is too long with our limit is too long with the request's own, which is higher.
            if mentions(&ABOUT_LENGTH) {
                return Next::Store;
            }
            self.send_exactly(self.unchanged);
        } else if !self.is_capped
            || self.was_cut
            || mentions(&ABOUT_LENGTH)
            || limit >= HIGHEST_LIMIT
        {
            self.drop_limit(limit);
        } else if self.refused.is_none() && limit > LOWEST_LIMIT {
            // Servers word a limit that is too high in many ways, but they then take a lower one.
            self.refused = Some(limit);
            self.send_exactly(LOWEST_LIMIT);
        } else if mentions(&ABOUT_LIMIT) {
            let too_low = self.refused.take().unwrap_or(limit);
            self.send_exactly(GROWTH * too_low);
        } else {
            return Next::Store;
        }
        Next::SendAgain
    }

    fn send_exactly(&mut self, limit: u32) {
        self.wanted = limit;
        self.least = limit;
    }

    /// Sends no limit, and still reserves the one that was `refused`.
    fn drop_limit(&mut self, refused: u32) {
        self.refused = Some(refused);
        self.is_dropped = true;
        self.send_exactly(refused);
    }
}

/// Whether `completion` could be the reply to its request with `share`, whichever share it had.
pub(super) fn suits_share(
    completion: &Completion,
    share: Option<u32>,
    settings: &ModelSettings,
) -> bool {
    if completion.token_share == share {
        return true;
    }
    let had_effect = |earlier| thinks(settings) || is_cut(completion, earlier);
    let length = completion.reply.usage.output_tokens;
    !completion.token_share.is_some_and(had_effect)
        && share.is_none_or(|share| length <= u64::from(share))
}

/// A model that thinks may do so for a part of its limit, so a limit changes even a whole reply.
fn thinks(settings: &ModelSettings) -> bool {
    settings.thinking == Some(true)
}

/// Whether `limit` ended the reply. One that is far shorter met a limit of the model's own.
fn is_cut(completion: &Completion, limit: u32) -> bool {
    let reply = &completion.reply;
    // An estimate counts four bytes as a token, and a token may hold only one.
    let slack = if reply.usage.estimated { 8 } else { 2 };
    reply.finish == Finish::Length && reply.usage.output_tokens >= u64::from(limit / slack)
}
