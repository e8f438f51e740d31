//! The prefix cache: recent sequences, with the segments that hold their keys and values.
//!
//! Most requests are never seen again. So half of the capacity is reserved for prefixes that have
//! been shared, and a flood of other requests does not push those out.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use coevo_core::service::trainer::Adapter;

use crate::backend::{Span, prefix};

/// A prompt counts as shared once another has reused this many of the tokens that it computed.
const MIN_SHARED_TOKENS: usize = 16;
const MAX_PROMPTS: usize = 512;

struct CachedPrompt {
    adapter: Option<Adapter>,
    tokens: Vec<u32>,
    context: Vec<Span>,
    /// How many of its leading tokens it reused from other prompts.
    reused: usize,
    shared: bool,
    /// The cache's clock when it was inserted or last shared.
    last_used: u64,
    lease: Weak<()>,
}

/// Keeps a prompt in the cache. While its sequence runs, evicting it would free nothing.
pub type Lease = Arc<()>;

pub struct PrefixCache {
    /// Oldest first.
    prompts: Vec<CachedPrompt>,
    /// The most tokens that the prompts' segments may have room for.
    capacity: usize,
    /// Counts the lookups.
    clock: u64,
}

/// The length of the longest common prefix.
pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl PrefixCache {
    pub fn new(capacity: usize) -> Self {
        Self {
            prompts: Vec::new(),
            capacity,
            clock: 0,
        }
    }

    /// The context of the longest cached prefix of `tokens`.
    pub fn find(&mut self, adapter: Option<&Adapter>, tokens: &[u32]) -> Vec<Span> {
        self.clock += 1;
        // `max_by_key` takes the last of equal matches, so in reverse it takes the oldest.
        let best = self
            .prompts
            .iter_mut()
            .rev()
            .filter(|prompt| prompt.adapter.as_ref() == adapter)
            .map(|prompt| (common_prefix(&prompt.tokens, tokens), prompt))
            .max_by_key(|(len, _)| *len);
        let Some((len, prompt)) = best else {
            return Vec::new();
        };
        if len >= prompt.reused + MIN_SHARED_TOKENS {
            prompt.shared = true;
            prompt.last_used = self.clock;
        }
        prefix(&prompt.context, len)
    }

    /// Offers `context` to later sequences. It need not be computed yet, but the caller must
    /// compute it before any of them reads it.
    pub fn insert(
        &mut self,
        adapter: Option<&Adapter>,
        tokens: &[u32],
        context: &[Span],
        reused: usize,
    ) -> Lease {
        let lease = Lease::default();
        self.prompts.push(CachedPrompt {
            adapter: adapter.cloned(),
            tokens: tokens.to_vec(),
            context: prefix(context, tokens.len()),
            reused,
            shared: false,
            last_used: self.clock,
            lease: Arc::downgrade(&lease),
        });
        while self.is_over_capacity() && self.evict() {}
        lease
    }

    /// The tokens that [`Self::find`] would find.
    pub fn prefix_len(&self, adapter: Option<&Adapter>, tokens: &[u32]) -> usize {
        self.prompts
            .iter()
            .filter(|prompt| prompt.adapter.as_ref() == adapter)
            .map(|prompt| common_prefix(&prompt.tokens, tokens))
            .max()
            .unwrap_or(0)
    }

    /// Drops one prompt. Returns whether any could be dropped.
    pub fn evict(&mut self) -> bool {
        let Some(index) = self.next_to_evict() else {
            return false;
        };
        self.prompts.remove(index);
        true
    }

    pub fn clear(&mut self) {
        self.prompts.clear();
    }

    fn is_over_capacity(&self) -> bool {
        let spans = self.prompts.iter().flat_map(|prompt| &prompt.context);
        self.prompts.len() > MAX_PROMPTS || allocated_tokens(spans) > self.capacity
    }

    /// The least recently used prompt with no lease. Shared prompts go first only while they take
    /// more than their half of the capacity.
    fn next_to_evict(&self) -> Option<usize> {
        let shared = self.prompts.iter().filter(|prompt| prompt.shared);
        let shared_tokens = allocated_tokens(shared.flat_map(|prompt| &prompt.context));
        let evict_shared = shared_tokens > self.capacity / 2;
        let (index, _) = self
            .prompts
            .iter()
            .enumerate()
            .filter(|(_, prompt)| prompt.lease.strong_count() == 0)
            .min_by_key(|(_, prompt)| {
                let is_spared = prompt.shared != evict_shared;
                (is_spared, prompt.last_used)
            })?;
        Some(index)
    }
}

/// The tokens that the segments of `spans` have room for, with each segment counted once.
pub fn allocated_tokens<'a>(spans: impl Iterator<Item = &'a Span>) -> usize {
    let capacities: HashMap<_, _> = spans
        .map(|span| (Arc::as_ptr(&span.segment), span.segment.capacity))
        .collect();
    capacities.values().sum()
}
