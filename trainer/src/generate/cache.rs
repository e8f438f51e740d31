//! The prefix cache: recent sequences, with the segments that hold their keys and values.

use std::collections::HashMap;
use std::sync::Arc;

use coevo_core::service::trainer::Adapter;

use crate::backend::{Span, prefix};

/// A sequence that spared another at least this many tokens is a shared prefix.
const WORTHWHILE: usize = 16;
/// A shared prefix outlives this many later requests, which are mostly never seen again.
const HEAD_START: u64 = 4096;
const MOST_ENTRIES: usize = 512;

struct Entry {
    adapter: Option<Adapter>,
    tokens: Vec<u32>,
    context: Vec<Span>,
    /// How many of its tokens it took from other entries.
    borrowed: usize,
    /// The lowest goes first.
    priority: u64,
}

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
        Self { entries: Vec::new(), capacity, clock: 0 }
    }

    /// The context of the longest known start of `tokens`.
    pub fn find(&mut self, adapter: Option<&Adapter>, tokens: &[u32]) -> Vec<Span> {
        self.clock += 1;
        let candidates = self.entries.iter_mut().rev().filter(|entry| entry.adapter.as_ref() == adapter);
        let best = candidates.map(|entry| (common_prefix(&entry.tokens, tokens), entry)).max_by_key(|(len, _)| *len);
        let Some((len, entry)) = best else { return Vec::new() };
        let head_start = if len >= entry.borrowed + WORTHWHILE { HEAD_START } else { 0 };
        entry.priority = entry.priority.max(self.clock + head_start);
        prefix(&entry.context, len)
    }

    /// Offers `context` to later sequences. What is not computed yet must be before they read it.
    pub fn insert(&mut self, adapter: Option<&Adapter>, tokens: &[u32], context: &[Span], borrowed: usize) {
        let (adapter, tokens, context) = (adapter.cloned(), tokens.to_vec(), prefix(context, tokens.len()));
        self.entries.push(Entry { adapter, tokens, context, borrowed, priority: self.clock });
        // The newest always stays: a prompt longer than the whole cache is the most worth sharing.
        while self.entries.len() > MOST_ENTRIES || (self.entries.len() > 1 && self.held() > self.capacity) {
            let older = self.entries[..self.entries.len() - 1].iter().enumerate();
            let Some((least, _)) = older.min_by_key(|(_, entry)| entry.priority) else { break };
            self.entries.remove(least);
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    fn held(&self) -> usize {
        room(self.entries.iter().flat_map(|entry| &entry.context))
    }
}

/// The tokens that the segments of `spans` have room for, each counted once.
pub fn room<'a>(spans: impl Iterator<Item = &'a Span>) -> usize {
    spans.map(|span| (Arc::as_ptr(&span.segment), span.segment.capacity)).collect::<HashMap<_, _>>().values().sum()
}
