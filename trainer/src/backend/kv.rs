//! The key-value cache, from which attention reads earlier tokens.
//!
//! A sequence's *context* is a list of [`Span`]s, each the start of a [`Segment`]. Sequences with a
//! common prefix hold spans of the same segments, so the prefix is stored once and never copied.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};

use super::cpu::LANES;
use crate::family::{Config, Heads};

/// Room for the keys and values of consecutive tokens. What is written never changes, so any
/// number of sequences can read it in place.
pub struct Segment {
    /// `[layers, key heads, head size, capacity]`
    pub(super) keys: Tensor,
    /// `[layers, key heads, capacity, head size]`
    pub(super) values: Tensor,
    pub capacity: usize,
}

impl Segment {
    /// Room for at least `tokens` tokens.
    pub fn new(config: &Config, tokens: usize, device: &Device) -> Result<Arc<Self>> {
        let Heads { keys, size, .. } = config.heads;
        let capacity = tokens.next_multiple_of(LANES);
        Ok(Arc::new(Self {
            keys: Tensor::zeros((config.layers, keys, size, capacity), DType::F32, device)?,
            values: Tensor::zeros((config.layers, keys, capacity, size), DType::F32, device)?,
            capacity,
        }))
    }
}

/// The first `len` tokens of a segment.
#[derive(Clone)]
pub struct Span {
    pub segment: Arc<Segment>,
    pub len: usize,
}

/// The first `tokens` tokens of `context`.
pub fn prefix(context: &[Span], mut tokens: usize) -> Vec<Span> {
    let mut spans = Vec::new();
    for span in context {
        let len = span.len.min(tokens);
        if len == 0 {
            break;
        }
        let segment = span.segment.clone();
        spans.push(Span { segment, len });
        tokens -= len;
    }
    spans
}

/// The rows of a batch that continue one sequence.
pub struct Chunk {
    pub rows: Range<usize>,
    /// The whole sequence so far. The last span ends with these rows.
    pub context: Vec<Span>,
}

impl Chunk {
    /// The positions of the rows in their sequence.
    pub fn positions(&self) -> Range<usize> {
        let end: usize = self.context.iter().map(|span| span.len).sum();
        end - self.rows.len()..end
    }

    /// The segment that takes the rows' keys and values, and the index in it of the first row.
    pub(super) fn destination(&self) -> (&Segment, usize) {
        let last = &self.context[self.context.len() - 1];
        (&last.segment, last.len - self.rows.len())
    }

    /// For each token of the context, the row of `batch` that computes it.
    pub(super) fn context_rows(&self, batch: &[Self]) -> Vec<usize> {
        let mut rows = Vec::new();
        for span in &self.context {
            let writes_span = |chunk: &&Self| std::ptr::eq(chunk.destination().0, &*span.segment);
            if let Some(writer) = batch.iter().find(writes_span) {
                rows.extend(writer.rows.clone().take(span.len));
            }
        }
        rows
    }
}
