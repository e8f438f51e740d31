//! The prefix cache: recent sequences, with the segments that hold their keys and values.
//!
//! Most requests are never seen again, so prefixes that were shared have half of the room to
//! themselves, and a flood of other requests does not push them out.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use coevo_core::service::trainer::Adapter;

use crate::backend::{Span, prefix};

/// A sequence that spared another at least this many tokens is a shared prefix.
const WORTHWHILE: usize = 16;
const MOST_ENTRIES: usize = 512;

struct Entry {
    adapter: Option<Adapter>,
    tokens: Vec<u32>,
    context: Vec<Span>,
    /// How many of its tokens it took from other entries.
    borrowed: usize,
    shared: bool,
    used: u64,
    lease: Weak<()>,
}

/// Keeps an entry in the cache. While its sequence runs, dropping the entry would free nothing.
pub type Lease = Arc<()>;

pub struct Cache {
    /// Oldest first.
    entries: Vec<Entry>,
    /// The most tokens that the entries' segments may have room for.
    capacity: usize,
    clock: u64,
}

pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        Self {
            entries: Vec::new(),
            capacity,
            clock: 0,
        }
    }

    /// The context of the longest known start of `tokens`.
    pub fn find(&mut self, adapter: Option<&Adapter>, tokens: &[u32]) -> Vec<Span> {
        self.clock += 1;
        let candidates = self
            .entries
            .iter_mut()
            .rev()
            .filter(|entry| entry.adapter.as_ref() == adapter);
        let best = candidates
            .map(|entry| (common_prefix(&entry.tokens, tokens), entry))
            .max_by_key(|(len, _)| *len);
        let Some((len, entry)) = best else {
            return Vec::new();
        };
        if len >= entry.borrowed + WORTHWHILE {
            (entry.shared, entry.used) = (true, self.clock);
        }
        prefix(&entry.context, len)
    }

    /// Offers `context` to later sequences. What is not computed yet must be before they read it.
    pub fn insert(
        &mut self,
        adapter: Option<&Adapter>,
        tokens: &[u32],
        context: &[Span],
        borrowed: usize,
    ) -> Lease {
        let (adapter, tokens, context) = (
            adapter.cloned(),
            tokens.to_vec(),
            prefix(context, tokens.len()),
        );
        let lease = Lease::default();
        let entry = Entry {
            adapter,
            tokens,
            context,
            borrowed,
            shared: false,
            used: self.clock,
            lease: Arc::downgrade(&lease),
        };
        self.entries.push(entry);
        while self.entries.len() > MOST_ENTRIES || self.held(|_| true) > self.capacity {
            let shared_first = self.held(|entry| entry.shared) > self.capacity / 2;
            let free = self
                .entries
                .iter()
                .enumerate()
                .filter(|(_, entry)| entry.lease.strong_count() == 0);
            let Some((index, _)) =
                free.min_by_key(|(_, entry)| (entry.shared != shared_first, entry.used))
            else {
                break;
            };
            self.entries.remove(index);
        }
        lease
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    fn held(&self, counts: fn(&&Entry) -> bool) -> usize {
        room(
            self.entries
                .iter()
                .filter(counts)
                .flat_map(|entry| &entry.context),
        )
    }
}

/// The tokens that the segments of `spans` have room for, each counted once.
pub fn room<'a>(spans: impl Iterator<Item = &'a Span>) -> usize {
    spans
        .map(|span| (Arc::as_ptr(&span.segment), span.segment.capacity))
        .collect::<HashMap<_, _>>()
        .values()
        .sum()
}
