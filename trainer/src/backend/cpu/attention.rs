//! Causal grouped-query attention. It reads keys and values in their segments, with no copy.

use std::ops::Range;

use candle_core::{CpuStorage, InplaceOp1, Layout, Result, Tensor, bail};

use super::gemm::{Left, Out, Right, multiply};
use super::packed::transpose;
use super::pool::Tile;
use super::{Floats, Isa, LANES, by_rows, math, matrix, pool};
use crate::backend::Chunk;
use crate::family::Heads;

/// The most tokens whose queries one task of the forward pass takes.
const FORWARD_TOKENS: usize = 16;
/// The most tokens whose scores the backward pass holds at once.
const BACKWARD_TOKENS: usize = 48;

/// Changes a tensor's floats in place.
struct Write<F>(F);

impl<F: Fn(&mut [f32])> InplaceOp1 for Write<F> {
    fn name(&self) -> &'static str {
        "write"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
        let CpuStorage::F32(values) = storage else {
            bail!("keys and values are f32")
        };
        self.0(&mut values[layout.start_offset()..]);
        Ok(())
    }
}

/// Copies the keys and values in `chunk`'s rows of `qkv` to its segment.
fn store(qkv: &[f32], heads: Heads, layer: usize, chunk: &Chunk) -> Result<()> {
    let (segment, start) = chunk.destination();
    let capacity = segment.capacity;
    let width = heads.width();
    let size = heads.size;
    let rows = &qkv[chunk.rows.start * width..chunk.rows.end * width];
    let layer_start = layer * heads.keys * size * capacity;
    let tensors = segment.tensors()?;
    tensors.keys.inplace_op1(&Write(|keys: &mut [f32]| {
        let from = &rows[heads.key_column(0)..];
        let to = &mut keys[layer_start + start..];
        transpose(from, heads.keys * size, width, to, capacity);
    }))?;
    tensors.values.inplace_op1(&Write(|values: &mut [f32]| {
        for (token, row) in (start..).zip(rows.chunks(width)) {
            for (head, value) in row[heads.value_column(0)..].chunks(size).enumerate() {
                let offset = layer_start + (head * capacity + token) * size;
                values[offset..][..size].copy_from_slice(value);
            }
        }
    }))
}

/// Turns rows of scores into attention weights, with the causal mask. The rows are the queries at
/// `positions`, with `group` rows for each position.
fn softmax(
    isa: Isa,
    scores: &mut [f32],
    stride: usize,
    positions: Range<usize>,
    group: usize,
    scale: f32,
) {
    let padded = positions.end.next_multiple_of(LANES);
    isa.vectorised(
        #[inline(always)]
        || {
            for (index, row) in scores.chunks_mut(stride).enumerate() {
                let row = &mut row[..padded];
                let position = positions.start + index / group;
                row[position + 1..].fill(f32::NEG_INFINITY);
                let max = math::max(row);
                for score in row.iter_mut() {
                    *score = math::exp((*score - max) * scale);
                }
                let total = math::sum(row);
                math::scale(row, 1.0 / total);
            }
        },
    );
}

/// A span of a context, with the floats of its segment.
struct StoredSpan<'a> {
    /// The position of its first token in the sequence.
    position: usize,
    len: usize,
    capacity: usize,
    keys: &'a [f32],
    values: &'a [f32],
}

/// A few consecutive rows of one chunk.
struct QueryBlock<'a> {
    /// The position of its first row in the sequence.
    position: usize,
    context: &'a [StoredSpan<'a>],
}

/// Returns `[rows, q]`.
pub fn forward(
    isa: Isa,
    qkv: &Tensor,
    heads: Heads,
    layer: usize,
    chunks: &[Chunk],
) -> Result<Tensor> {
    let qkv = &*Floats::new(qkv)?;
    let store_chunk = |index: usize| store(qkv, heads, layer, &chunks[index]);
    for result in pool::map(chunks.len(), store_chunk) {
        result?;
    }

    // The guards stay on this thread, and the tasks get plain slices.
    let mut guards = Vec::new();
    for span in chunks.iter().flat_map(|chunk| &chunk.context) {
        let tensors = span.segment.tensors()?;
        let keys = Floats::new(&tensors.keys)?;
        let values = Floats::new(&tensors.values)?;
        guards.push((keys, values));
    }
    let mut spans = Vec::with_capacity(guards.len());
    for chunk in chunks {
        let mut position = 0;
        for span in &chunk.context {
            let (keys, values) = &guards[spans.len()];
            spans.push(StoredSpan {
                position,
                len: span.len,
                capacity: span.segment.capacity,
                keys,
                values,
            });
            position += span.len;
        }
    }

    let mut edges = vec![0];
    let mut blocks = Vec::new();
    let mut first_span = 0;
    for chunk in chunks {
        let context = &spans[first_span..][..chunk.context.len()];
        first_span += context.len();
        for edge in pool::edges(chunk.rows.len(), FORWARD_TOKENS).windows(2) {
            edges.push(chunk.rows.start + edge[1]);
            let position = chunk.positions().start + edge[0];
            blocks.push(QueryBlock { position, context });
        }
    }

    let group_width = heads.group() * heads.size;
    let values = pool::tiles(&edges, heads.query_width(), group_width, |tile| {
        blocks[tile.block].attend(isa, qkv, heads, layer, tile);
    });
    matrix(values, heads.query_width())
}

impl QueryBlock<'_> {
    /// Computes `tile`, which is this block's output for the query heads of one key head. Its
    /// values, `[tokens · group, size]`, hold the queries first and then the output.
    fn attend(&self, isa: Isa, qkv: &[f32], heads: Heads, layer: usize, tile: Tile) {
        let size = heads.size;
        let group = heads.group();
        let key_head = tile.columns.start / (group * size);
        let rows = tile.rows.len() * group;
        // The keys that the block's last token can see.
        let visible = self.position + tile.rows.len();
        for (row, queries) in tile.rows.zip(tile.values.chunks_mut(tile.stride)) {
            queries.copy_from_slice(&qkv[row * heads.width()..][tile.columns.clone()]);
        }
        let spans = self
            .context
            .iter()
            .take_while(|span| span.position < visible);
        let visible_len = |span: &StoredSpan| span.len.min(visible - span.position);
        let head_start = |span: &StoredSpan| (layer * heads.keys + key_head) * size * span.capacity;

        // A span's scores are rounded up to a whole vector, and the next span's overwrite the
        // excess. The extra vector here takes the excess of the last span.
        let stride = visible.next_multiple_of(LANES) + LANES;
        pool::scratch(rows * stride, |scores| {
            for span in spans.clone() {
                let queries = Left::new(tile.values, rows, size, size);
                let columns = visible_len(span).next_multiple_of(LANES);
                let keys = Right::new(&span.keys[head_start(span)..], columns, span.capacity);
                let out = Out::new(&mut scores[span.position..], stride);
                multiply(isa, queries, keys, out);
            }
            let positions = self.position..visible;
            softmax(isa, scores, stride, positions, group, heads.scale());
            for span in spans {
                let weights = Left::new(&scores[span.position..], rows, visible_len(span), stride);
                let values = Right::new(&span.values[head_start(span)..], size, size);
                let out = Out::new(tile.values, size).accumulating(span.position > 0);
                multiply(isa, weights, values, out);
            }
        });
    }
}

/// Returns the gradient of `qkv`, `[rows, dq | dk | dv]`.
pub fn backward(
    isa: Isa,
    qkv: &Tensor,
    heads: Heads,
    chunks: &[Chunk],
    dy: &Tensor,
) -> Result<Tensor> {
    let rows = qkv.dim(0)?;
    let size = heads.size;
    let qkv = &*Floats::new(qkv)?;
    let dy = &*Floats::new(dy)?;
    let contexts: Vec<_> = chunks
        .iter()
        .map(|chunk| chunk.context_rows(chunks))
        .collect();
    // Each query head sums into a gradient of its own, and those are added afterwards. So the order
    // of the sums does not depend on the threads.
    let gradients = pool::map(heads.queries, |head| {
        let query_head = QueryHead {
            isa,
            heads,
            head,
            qkv,
            dy,
        };
        let mut gradient = vec![0.0; rows * 3 * size];
        for (chunk, context) in chunks.iter().zip(&contexts) {
            query_head.backward(chunk, context, &mut gradient);
        }
        gradient
    });
    by_rows(
        isa,
        rows,
        heads.width(),
        #[inline(always)]
        |row, out| {
            out.fill(0.0);
            for (head, gradient) in gradients.iter().enumerate() {
                let key_head = head / heads.group();
                let columns = [
                    head * size,
                    heads.key_column(key_head),
                    heads.value_column(key_head),
                ];
                let parts = gradient[row * 3 * size..].chunks(size);
                for (column, part) in columns.into_iter().zip(parts) {
                    math::add(&mut out[column..], part);
                }
            }
        },
    )
}

/// The backward pass of one query head.
struct QueryHead<'a> {
    isa: Isa,
    heads: Heads,
    head: usize,
    qkv: &'a [f32],
    dy: &'a [f32],
}

impl QueryHead<'_> {
    /// The keys and values that this head reads in the rows `context`: `[context, k | v]`.
    fn gather_kv(&self, context: &[usize]) -> Vec<f32> {
        let heads = self.heads;
        let key_head = self.head / heads.group();
        let mut kv = Vec::with_capacity(context.len() * 2 * heads.size);
        for row in context {
            for column in [heads.key_column(key_head), heads.value_column(key_head)] {
                kv.extend_from_slice(&self.qkv[row * heads.width() + column..][..heads.size]);
            }
        }
        kv
    }

    /// Adds the gradient that flows through `chunk`'s queries to `gradient`, which is this head's
    /// `[rows, dq | dk | dv]`. `context` has the row of each token that the chunk attends to.
    fn backward(&self, chunk: &Chunk, context: &[usize], gradient: &mut [f32]) {
        let Self {
            isa,
            heads,
            head,
            qkv,
            dy,
        } = *self;
        let size = heads.size;
        let width = heads.width();
        let dy_width = heads.query_width();

        let kv = self.gather_kv(context);
        let mut d_kv = vec![0.0; kv.len()];
        // [k | v, context], with each row padded to `stride`.
        let stride = context.len().next_multiple_of(LANES);
        let mut kv_transposed = vec![0.0; 2 * size * stride];
        for (block, rows) in kv.chunks(LANES * 2 * size).enumerate() {
            let to = &mut kv_transposed[block * LANES..];
            transpose(rows, 2 * size, 2 * size, to, stride);
        }

        for edge in pool::edges(chunk.rows.len(), BACKWARD_TOKENS).windows(2) {
            let top = chunk.rows.start + edge[0];
            let rows = edge[1] - edge[0];
            let visible = chunk.positions().start + edge[1];
            let padded = visible.next_multiple_of(LANES);
            let q = &qkv[top * width + head * size..];
            let dy = &dy[top * dy_width + head * size..];
            pool::scratch(2 * rows * padded, |scratch| {
                // Both are [rows, padded].
                let (weights, d_scores) = scratch.split_at_mut(rows * padded);

                // The forward pass did not keep its weights, so they are computed again.
                let queries = Left::new(q, rows, size, width);
                let keys = Right::new(&kv_transposed, padded, stride);
                multiply(isa, queries, keys, Out::new(weights, padded));
                let positions = visible - rows..visible;
                softmax(isa, weights, padded, positions, 1, heads.scale());

                // d_weights = dy·vᵀ, which then goes back through the softmax.
                let d_output = Left::new(dy, rows, size, dy_width);
                let values = Right::new(&kv_transposed[size * stride..], padded, stride);
                multiply(isa, d_output, values, Out::new(d_scores, padded));
                softmax_backward(isa, weights, d_scores, padded, heads.scale());

                let weights = Left::new(weights, rows, visible, padded);
                let d_scores = Left::new(d_scores, rows, visible, padded);
                // dq = d_scores·k
                let dq = Out::new(&mut gradient[top * 3 * size..], 3 * size);
                multiply(isa, d_scores, Right::new(&kv, size, 2 * size), dq);
                // dk += d_scoresᵀ·q
                let dk = Out::new(&mut d_kv, 2 * size).accumulating(true);
                multiply(isa, d_scores.transposed(), Right::new(q, size, width), dk);
                // dv += weightsᵀ·dy
                let dv = Out::new(&mut d_kv[size..], 2 * size).accumulating(true);
                multiply(
                    isa,
                    weights.transposed(),
                    Right::new(dy, size, dy_width),
                    dv,
                );
            });
        }
        for (row, d_kv) in context.iter().zip(d_kv.chunks(2 * size)) {
            math::add(&mut gradient[(row * 3 + 1) * size..], d_kv);
        }
    }
}

/// Turns the gradient of `weights` into that of their scores.
fn softmax_backward(isa: Isa, weights: &[f32], gradient: &mut [f32], stride: usize, scale: f32) {
    isa.vectorised(
        #[inline(always)]
        || {
            for (weights, gradient) in weights.chunks(stride).zip(gradient.chunks_mut(stride)) {
                let mean = math::dot(weights, gradient);
                for (weight, gradient) in weights.iter().zip(gradient) {
                    *gradient = weight * (*gradient - mean) * scale;
                }
            }
        },
    );
}
