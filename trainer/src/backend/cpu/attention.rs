//! Causal grouped-query attention, over keys and values that stay where they were written.

use std::ops::Range;

use candle_core::{CpuStorage, InplaceOp1, Layout, Result, Tensor, bail};

use super::gemm::{Left, Out, Right, multiply};
use super::packed::transpose;
use super::{Host, Isa, LANES, by_rows, math, matrix, pool};
use crate::backend::Chunk;
use crate::family::Heads;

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

fn store(qkv: &[f32], heads: Heads, layer: usize, chunk: &Chunk) -> Result<()> {
    let ((segment, start), width, size) = (chunk.destination(), heads.width(), heads.size);
    let (capacity, rows) = (
        segment.capacity,
        &qkv[chunk.rows.start * width..chunk.rows.end * width],
    );
    let layer = layer * heads.keys * size * capacity;
    segment.keys.inplace_op1(&Write(|keys: &mut [f32]| {
        transpose(
            &rows[heads.key(0)..],
            heads.keys * size,
            width,
            &mut keys[layer + start..],
            capacity,
        );
    }))?;
    segment.values.inplace_op1(&Write(|values: &mut [f32]| {
        for (token, row) in (start..).zip(rows.chunks(width)) {
            for (head, value) in row[heads.value(0)..].chunks(size).enumerate() {
                values[layer + (head * capacity + token) * size..][..size].copy_from_slice(value);
            }
        }
    }))
}

/// Turns rows of scores into weights. Each `group` of rows sees one key more than the last, and
/// the first sees `visible`.
fn softmax(
    isa: Isa,
    scores: &mut [f32],
    stride: usize,
    visible: Range<usize>,
    group: usize,
    scale: f32,
) {
    let padded = (visible.end - 1).next_multiple_of(LANES);
    isa.vectorised(
        #[inline(always)]
        || {
            for (index, row) in scores.chunks_mut(stride).enumerate() {
                let row = &mut row[..padded];
                row[visible.start + index / group..].fill(f32::NEG_INFINITY);
                let most = math::max(row);
                for score in row.iter_mut() {
                    *score = math::exp((*score - most) * scale);
                }
                let total = math::sum(row);
                math::scale(row, 1.0 / total);
            }
        },
    );
}

pub fn forward(
    isa: Isa,
    qkv: &Tensor,
    heads: Heads,
    layer: usize,
    chunks: &[Chunk],
) -> Result<Tensor> {
    const TOKENS: usize = 16;
    let (qkv, size, group) = (Host::new(qkv)?, heads.size, heads.group());
    let qkv = &*qkv;
    pool::map(chunks.len(), |index| {
        store(qkv, heads, layer, &chunks[index])
    })
    .into_iter()
    .collect::<Result<()>>()?;

    let spans = || chunks.iter().flat_map(|chunk| &chunk.context);
    let borrowed = spans().map(|span| {
        Ok((
            Host::new(&span.segment.keys)?,
            Host::new(&span.segment.values)?,
        ))
    });
    let borrowed = borrowed.collect::<Result<Vec<_>>>()?;
    let stored: Vec<_> = spans()
        .zip(&borrowed)
        .map(|(span, (keys, values))| (span, &**keys, &**values))
        .collect();

    // Each block of rows has its chunk's context and the position of its first row.
    let (mut edges, mut blocks, mut rest) = (vec![0], Vec::new(), &stored[..]);
    for chunk in chunks {
        let context;
        (context, rest) = rest.split_at(chunk.context.len());
        for edge in pool::edges(chunk.rows.len(), TOKENS).windows(2) {
            edges.push(chunk.rows.start + edge[1]);
            blocks.push((context, chunk.positions().start + edge[0]));
        }
    }

    // A tile is some tokens' queries for one key head: `[tokens · group, size]`.
    let values = pool::tiles(&edges, heads.queries * size, group * size, |tile| {
        let ((context, position), head) = (blocks[tile.block], tile.columns.start / (group * size));
        let (rows, seen) = (tile.rows.len() * group, position + tile.rows.len());
        for (row, queries) in tile.rows.zip(tile.values.chunks_mut(tile.stride)) {
            queries.copy_from_slice(&qkv[row * heads.width()..][tile.columns.clone()]);
        }
        let parts = || {
            context.iter().scan(0, |next, &(span, keys, values)| {
                let (first, capacity) = (*next, span.segment.capacity);
                let (len, at) = (
                    span.len.min(seen - first),
                    (layer * heads.keys + head) * size * capacity,
                );
                *next += len;
                (len > 0).then(|| (first, len, capacity, &keys[at..], &values[at..]))
            })
        };
        // A span's scores run on to a whole vector, and the next span's overwrite the excess.
        let stride = seen.next_multiple_of(LANES) + LANES;
        pool::scratch(rows * stride, |scores| {
            for (first, len, capacity, keys, _) in parts() {
                let keys = Right::new(keys, len.next_multiple_of(LANES), capacity);
                let out = Out::new(&mut scores[first..], stride, false);
                multiply(isa, Left::new(tile.values, rows, size, size), keys, out);
            }
            softmax(
                isa,
                scores,
                stride,
                position + 1..seen + 1,
                group,
                heads.scale(),
            );
            for (first, len, _, _, values) in parts() {
                let weights = Left::new(&scores[first..], rows, len, stride);
                multiply(
                    isa,
                    weights,
                    Right::new(values, size, size),
                    Out::new(tile.values, size, first > 0),
                );
            }
        });
    });
    matrix(values, heads.queries * size)
}

pub fn backward(
    isa: Isa,
    qkv: &Tensor,
    heads: Heads,
    chunks: &[Chunk],
    dy: &Tensor,
) -> Result<Tensor> {
    let (rows, size, qkv, dy) = (qkv.dim(0)?, heads.size, Host::new(qkv)?, Host::new(dy)?);
    let (qkv, dy) = (&*qkv, &*dy);
    let contexts: Vec<_> = chunks
        .iter()
        .map(|chunk| chunk.context_rows(chunks))
        .collect();
    // Each query head sums into gradients of its own, so the order of sums is fixed.
    let gradients = pool::map(heads.queries, |head| {
        let mut gradient = vec![0.0; rows * 3 * size];
        for (chunk, context) in chunks.iter().zip(&contexts) {
            Head {
                isa,
                heads,
                head,
                qkv,
                dy,
            }
            .backward(chunk, context, &mut gradient);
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
                let places = [
                    head * size,
                    heads.key(head / heads.group()),
                    heads.value(head / heads.group()),
                ];
                for (at, part) in places
                    .into_iter()
                    .zip(gradient[row * 3 * size..].chunks(size))
                {
                    math::add(&mut out[at..], part);
                }
            }
        },
    )
}

/// One query head's view of a backward pass.
struct Head<'a> {
    isa: Isa,
    heads: Heads,
    head: usize,
    qkv: &'a [f32],
    dy: &'a [f32],
}

impl Head<'_> {
    /// Adds what `chunk`'s queries cause to `gradient`, which is `[rows, dq | dk | dv]`.
    fn backward(&self, chunk: &Chunk, context: &[usize], gradient: &mut [f32]) {
        const TOKENS: usize = 48;
        let Self {
            isa,
            heads,
            head,
            qkv,
            dy,
        } = *self;
        let (size, width, dy_width) = (heads.size, heads.width(), heads.queries * heads.size);
        let stride = context.len().next_multiple_of(LANES);

        // `[context, k | v]`, its transpose, and its gradient.
        let mut kv = Vec::with_capacity(context.len() * 2 * size);
        for row in context {
            for at in [
                heads.key(head / heads.group()),
                heads.value(head / heads.group()),
            ] {
                kv.extend_from_slice(&qkv[row * width + at..][..size]);
            }
        }
        let (mut turned, mut d_kv) = (vec![0.0; 2 * size * stride], vec![0.0; kv.len()]);
        for (block, rows) in kv.chunks(LANES * 2 * size).enumerate() {
            transpose(
                rows,
                2 * size,
                2 * size,
                &mut turned[block * LANES..],
                stride,
            );
        }

        for edge in pool::edges(chunk.rows.len(), TOKENS).windows(2) {
            let (top, rows) = (chunk.rows.start + edge[0], edge[1] - edge[0]);
            let seen = chunk.positions().start + edge[1];
            let padded = seen.next_multiple_of(LANES);
            let (q, dy) = (
                &qkv[top * width + head * size..],
                &dy[top * dy_width + head * size..],
            );
            pool::scratch(2 * rows * padded, |scratch| {
                let (weights, d_scores) = scratch.split_at_mut(rows * padded);
                let (keys, values) = (
                    Right::new(&turned, padded, stride),
                    Right::new(&turned[size * stride..], padded, stride),
                );
                multiply(
                    isa,
                    Left::new(q, rows, size, width),
                    keys,
                    Out::new(weights, padded, false),
                );
                softmax(
                    isa,
                    weights,
                    padded,
                    seen - rows + 1..seen + 1,
                    1,
                    heads.scale(),
                );
                multiply(
                    isa,
                    Left::new(dy, rows, size, dy_width),
                    values,
                    Out::new(d_scores, padded, false),
                );
                softmax_backward(isa, weights, d_scores, padded, heads.scale());

                let (weights, d_scores) = (
                    Left::new(weights, rows, seen, padded),
                    Left::new(d_scores, rows, seen, padded),
                );
                let dq = Out::new(&mut gradient[top * 3 * size..], 3 * size, false);
                multiply(isa, d_scores, Right::new(&kv, size, 2 * size), dq);
                multiply(
                    isa,
                    d_scores.transposed(),
                    Right::new(q, size, width),
                    Out::new(&mut d_kv, 2 * size, true),
                );
                let dv = Out::new(&mut d_kv[size..], 2 * size, true);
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
