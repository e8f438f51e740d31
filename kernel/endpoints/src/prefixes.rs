//! Finding the starts of prompts that repeat, for servers that cache one only where it is marked.
//!
//! Writing to such a cache costs more than plain input, so a prefix is marked only when there is a
//! sign that it will come again.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use coevo_core::service::model::Request;

/// How long the servers keep a prefix that is not used.
const LIFETIME: Duration = Duration::from_secs(300);
/// No server caches fewer than 512 tokens.
const LEAST_BYTES: usize = 1024;

/// The prefixes of recent requests, by their hashes.
#[derive(Default)]
pub struct Prefixes {
    seen: HashMap<u64, Seen>,
    /// Old prefixes are forgotten when there are this many.
    tidy_at: usize,
}

struct Seen {
    at: Instant,
    was_whole_request: bool,
}

struct Prefix {
    hash: u64,
    /// The index of its last message.
    end: usize,
}

impl Prefixes {
    /// Adds `request`, and gives the indices of the messages that end a prefix worth caching.
    pub fn marks(&mut self, request: &Request, now: Instant) -> Vec<usize> {
        let is_recent = |seen: &Seen| now - seen.at < LIFETIME;
        if self.seen.len() >= self.tidy_at {
            self.seen.retain(|_, seen| is_recent(seen));
            self.tidy_at = 2 * self.seen.len();
        }
        let last = request.messages.len().saturating_sub(1);
        let mut shared = None;
        let mut is_growing = false;
        for Prefix { hash, end } in prefixes(request) {
            let earlier = self.seen.remove(&hash).filter(is_recent);
            // Equal requests are mostly votes, which are sent at once and so cannot share a cache.
            if end < last && earlier.is_some() {
                shared = Some(end);
            }
            let was_whole_request = earlier.is_some_and(|seen| seen.was_whole_request);
            is_growing |= end < last && was_whole_request;
            let seen = Seen {
                at: now,
                was_whole_request: was_whole_request || end == last,
            };
            self.seen.insert(hash, seen);
        }
        // A conversation that has grown once is likely to grow again.
        shared
            .into_iter()
            .chain(is_growing.then_some(last))
            .collect()
    }
}

/// The prefixes of `request` that are long enough to be cached, shortest first.
fn prefixes(request: &Request) -> Vec<Prefix> {
    let tools = serde_json::to_vec(&request.tools).unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    tools.hash(&mut hasher);
    let mut bytes = tools.len();
    let mut prefixes = Vec::new();
    for (end, message) in request.messages.iter().enumerate() {
        let json = serde_json::to_vec(message).unwrap_or_default();
        json.hash(&mut hasher);
        bytes += json.len();
        if bytes >= LEAST_BYTES {
            let hash = hasher.finish();
            prefixes.push(Prefix { hash, end });
        }
    }
    prefixes
}

#[cfg(test)]
mod tests {
    use coevo_core::abi::Message;

    use super::*;

    #[test]
    fn only_a_prefix_that_repeats_is_marked() {
        let long = "Follow the rules. ".repeat(100);
        let zero = Instant::now();
        let mut prefixes = Prefixes::default();
        let cases: [(&[&str], u64, &[usize]); 8] = [
            (&[&long, "first item"], 0, &[]),
            (&[&long, "second item"], 0, &[0]),
            (&[&long, "second item"], 0, &[0]),
            (&[&long, "second item", "a call", "its result"], 0, &[1, 3]),
            (&["short", "one"], 0, &[]),
            (&["short", "one", "two"], 0, &[]),
            (&[&long, "third item"], 299, &[0]),
            (&[&long, "fourth item"], 600, &[]),
        ];
        for (texts, seconds, marks) in cases {
            let request = Request {
                messages: texts
                    .iter()
                    .map(|text| Message::new("user", *text))
                    .collect(),
                ..Request::default()
            };
            let now = zero + Duration::from_secs(seconds);
            assert_eq!(prefixes.marks(&request, now), marks, "{:?}", &texts[1..]);
        }
    }
}
