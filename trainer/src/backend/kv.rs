//! The key-value cache, from which attention reads earlier tokens.
//!
//! A sequence's *context* is a list of [`Span`]s, each the start of a [`Segment`]. Sequences with a
//! common prefix hold spans of the same segments, so the prefix is stored once and never copied.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor, bail};

use super::cpu::LANES;
use super::kv_pool::{Pool, Slots};
use crate::family::{Config, Heads};

/// Room for the keys and values of consecutive tokens. What is written never changes, so any
/// number of sequences can read it in place.
pub struct Segment {
    room: Room,
    pub capacity: usize,
}

enum Room {
    Own(SegmentTensors),
    Pool(Slots),
    /// None is needed: the segment lasts for one batch, and attention reads that batch's rows.
    Batch,
}

/// Keys and values as the fused CPU kernels read them.
pub(super) struct SegmentTensors {
    /// `[layers, key heads, head size, capacity]`
    pub keys: Tensor,
    /// `[layers, key heads, capacity, head size]`
    pub values: Tensor,
}

impl Segment {
    /// Room for at least `tokens` tokens, in tensors of its own on the CPU.
    pub fn new(config: &Config, tokens: usize) -> Result<Arc<Self>> {
        let Heads { keys, size, .. } = config.heads;
        let capacity = tokens.next_multiple_of(LANES);
        let zeros = |shape: [usize; 4]| Tensor::zeros(&shape, DType::F32, &Device::Cpu);
        let room = Room::Own(SegmentTensors {
            keys: zeros([config.layers, keys, size, capacity])?,
            values: zeros([config.layers, keys, capacity, size])?,
        });
        Ok(Arc::new(Self { room, capacity }))
    }

    /// Room for `capacity` tokens in `pool`, if it has that many slots free.
    pub fn in_pool(pool: &Arc<Pool>, capacity: usize) -> Option<Arc<Self>> {
        let room = Room::Pool(pool.take(capacity)?);
        Some(Arc::new(Self { room, capacity }))
    }

    /// Stands for `capacity` tokens that only their own batch attends to.
    pub fn in_batch(capacity: usize) -> Arc<Self> {
        let room = Room::Batch;
        Arc::new(Self { room, capacity })
    }

    pub(super) fn tensors(&self) -> Result<&SegmentTensors> {
        match &self.room {
            Room::Own(tensors) => Ok(tensors),
            _ => bail!("the segment belongs to another backend"),
        }
    }

    fn slots(&self) -> Option<&Slots> {
        match &self.room {
            Room::Pool(slots) => Some(slots),
            _ => None,
        }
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

    /// The pool that holds its context, if one does.
    pub(super) fn pool(&self) -> Option<&Pool> {
        Some(&self.destination().0.slots()?.pool)
    }

    /// For each token of the context, its slot in the [`Self::pool`].
    pub(super) fn context_slots(&self) -> Vec<usize> {
        let mut indices = Vec::new();
        for span in &self.context {
            if let Some(slots) = span.segment.slots() {
                indices.extend(&slots.indices[..span.len]);
            }
        }
        indices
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
