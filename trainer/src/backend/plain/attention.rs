//! Causal grouped-query attention from candle's own operations.
//!
//! All the chunks of one row attend at once, so the operations of a decoding pass do not grow with
//! its batch. A longer chunk attends in blocks of queries, so its scores never exist all at once.

use std::ops::Range;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::ops::softmax_last_dim;

use super::layout::{Block, Builder, Group, Layout};
use super::{add_at, cut};
use crate::backend::{Attention, Chunk, Pool};
use crate::family::Heads;
use crate::memory::Plan;

/// The columns that the backward pass adds to a head. One is needed, but a GPU's fast products
/// take widths that are multiples of 8.
const EXTRA_COLUMNS: usize = 8;

pub struct GatheredAttention<'a> {
    heads: Heads,
    layout: Layout,
    /// Without these, every context lies in the batch itself.
    writes: Option<Writes<'a>>,
}

/// Where the batch's keys and values go in the pool.
struct Writes<'a> {
    pool: &'a Pool,
    /// Those of the longer chunks. Candle's scatter would write them one row after another.
    runs: Vec<Run>,
    /// Those of the chunks of one row.
    scatter: Option<Scatter>,
}

/// Consecutive items that have consecutive places.
struct Run {
    items: Range<usize>,
    first_place: usize,
}

struct Scatter {
    rows: Tensor,
    /// `[rows, k | v]`: each row's slot, repeated.
    slots: Tensor,
}

/// Divides `places` into runs. The first belongs to the item `first_item`.
fn runs(places: &[usize], mut first_item: usize) -> Vec<Run> {
    let mut runs = Vec::new();
    for run in places.chunk_by(|place, next| place + 1 == *next) {
        runs.push(Run {
            items: first_item..first_item + run.len(),
            first_place: run[0],
        });
        first_item += run.len();
    }
    runs
}

impl<'a> Writes<'a> {
    fn new(pool: &'a Pool, chunks: &[Chunk], contexts: &[Vec<usize>]) -> Result<Self> {
        let mut long_runs = Vec::new();
        let mut rows = Vec::new();
        let mut slots = Vec::new();
        for (chunk, context) in chunks.iter().zip(contexts) {
            match context[chunk.positions()] {
                [slot] => {
                    rows.push(chunk.rows.start as u32);
                    slots.push(slot as u32);
                }
                ref own => long_runs.extend(runs(own, chunk.rows.start)),
            }
        }
        let mut scatter = None;
        if !rows.is_empty() {
            let layer = pool.layer(0);
            let shape = (rows.len(), layer.dim(1)?);
            let slots = Tensor::new(slots, layer.device())?.unsqueeze(1)?;
            scatter = Some(Scatter {
                rows: Tensor::new(rows, layer.device())?,
                slots: slots.broadcast_as(shape)?.contiguous()?,
            });
        }
        Ok(Self {
            pool,
            runs: long_runs,
            scatter,
        })
    }

    /// Stores `kv`, which is `[rows, k | v]`, and returns the layer's part of the pool.
    fn store(&self, kv: &Tensor, layer: usize) -> Result<&Tensor> {
        let stored = self.pool.layer(layer);
        for run in &self.runs {
            stored.slice_set(&cut(kv, 0, run.items.clone())?, 0, run.first_place)?;
        }
        if let Some(Scatter { rows, slots }) = &self.scatter {
            stored.scatter_set(slots, &kv.index_select(rows, 0)?, 0)?;
        }
        Ok(stored)
    }
}

impl Block {
    /// Its part of `[queries, width]`, as `[matrices, queries of one matrix, width]`.
    fn query_part(&self, x: &Tensor, group: &Group) -> Result<Tensor> {
        cut(x, 0, self.queries.clone())?.reshape((group.matrices, (), x.dim(1)?))
    }

    /// Its part of `[matrices, context, width]`. A product reads this in place.
    fn key_part(&self, x: &Tensor) -> Result<Tensor> {
        x.narrow(1, 0, self.keys)
    }

    /// The attention weights of its parts of the scaled queries and of the keys, in the keys' type.
    ///
    /// The scores are always `f32`. Some models' scores run into the thousands, and bf16 would round
    /// away the small differences between them, which are all that the softmax reads.
    fn weights(&self, q: &Tensor, k: &Tensor) -> Result<Tensor> {
        let exact_k = k.to_dtype(DType::F32)?;
        let mut scores = q.matmul(&exact_k.t()?)?.flatten_to(1)?; // [queries, keys]
        let unmasked = self.keys - self.mask.dim(1)?;
        if unmasked == 0 {
            scores = (scores + &self.mask)?;
        } else {
            add_at(&scores, &self.mask, 1, unmasked)?;
        }
        let weights = softmax_last_dim(&scores)?.to_dtype(k.dtype())?;
        weights.reshape((q.dim(0)?, (), self.keys))
    }
}

impl<'a> GatheredAttention<'a> {
    pub fn new(heads: Heads, chunks: &'a [Chunk], plan: &Plan, device: &Device) -> Result<Self> {
        let pool = chunks.first().and_then(Chunk::pool);
        let places = |chunk: &Chunk| match pool {
            Some(_) => chunk.context_slots(),
            None => chunk.context_rows(chunks),
        };
        let contexts: Vec<_> = chunks.iter().map(places).collect();
        let writes = pool.map(|pool| Writes::new(pool, chunks, &contexts));
        let builder = Builder::new(heads, pool.is_some(), plan, device);
        Ok(Self {
            heads,
            writes: writes.transpose()?,
            layout: builder.build(chunks, contexts)?,
        })
    }

    /// The head rows of `x` that `indices` name.
    fn select(&self, x: &Tensor, indices: &Tensor) -> Result<Tensor> {
        x.reshape(((), self.heads.size))?.index_select(indices, 0)
    }

    /// `[queries, size]` in `f32`. They are scaled here, which is less work than scaling their scores.
    fn scaled_queries(&self, qkv: &Tensor) -> Result<Tensor> {
        let queries = self.select(qkv, &self.layout.queries)?;
        queries.to_dtype(DType::F32)? * f64::from(self.heads.scale())
    }

    /// A group's keys and its values, each `[matrices, context, size]`.
    fn gather(&self, source: &Tensor, group: &Group) -> Result<[Tensor; 2]> {
        let key_heads = self.heads.keys;
        let shape = (group.matrices, (), self.heads.size);
        let head_rows = source.reshape(((), self.heads.size))?;
        // A value follows its key by as many head rows as there are key heads.
        let from_values = cut(&head_rows, 0, key_heads..head_rows.dim(0)?)?;
        Ok([
            head_rows.index_select(&group.keys, 0)?.reshape(shape)?,
            from_values.index_select(&group.keys, 0)?.reshape(shape)?,
        ])
    }

    /// Joins the blocks' results, each `[queries, size]`, into `[rows, q]`.
    fn by_row(&self, results: Vec<Tensor>) -> Result<Tensor> {
        Tensor::cat(&results, 0)?
            .index_select(&self.layout.inverse_order, 0)?
            .reshape(((), self.heads.query_width()))
    }
}

impl Attention for GatheredAttention<'_> {
    fn forward(&self, qkv: &Tensor, layer: usize) -> Result<Tensor> {
        let kv_columns = self.heads.key_column(0)..self.heads.width();
        let source = match &self.writes {
            Some(writes) => writes.store(&cut(qkv, 1, kv_columns)?, layer)?,
            None => qkv,
        };
        let q = self.scaled_queries(qkv)?;
        let mut attended = Vec::new();
        for group in &self.layout.groups {
            let [k, v] = self.gather(source, group)?;
            for block in &group.blocks {
                let weights = block.weights(&block.query_part(&q, group)?, &block.key_part(&k)?)?;
                attended.push(weights.matmul(&block.key_part(&v)?)?.flatten_to(1)?);
            }
        }
        self.by_row(attended)
    }

    fn backward(&self, qkv: &Tensor, output: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let Heads { keys, size, .. } = self.heads;
        let rows = qkv.dim(0)?;
        let dtype = qkv.dtype();
        let device = qkv.device();
        let q = self.scaled_queries(qkv)?;
        let dy = self.select(dy, &self.layout.order)?;

        // The softmax's backward pass subtracts `sum(weights · d_weights)`, which is the same as
        // `sum(output · dy)`. With its negative beside `dy`, and ones beside the values, the
        // product that gives `d_weights` does that subtraction too.
        let output = self.select(output, &self.layout.order)?;
        let mean = (output.to_dtype(DType::F32)? * dy.to_dtype(DType::F32)?)?.sum_keepdim(1)?;
        let padding = Tensor::zeros((dy.dim(0)?, EXTRA_COLUMNS - 1), dtype, device)?;
        let wide_dy = Tensor::cat(&[&dy, &mean.neg()?.to_dtype(dtype)?, &padding], 1)?;

        let mut dq = Vec::new();
        // Many blocks add to a key's gradient, so it is summed in `f32`.
        let d_kv = Tensor::zeros((2 * keys, rows, size), DType::F32, device)?;
        for group in &self.layout.groups {
            let [k, v] = self.gather(qkv, group)?;
            let length = k.dim(1)?;
            let ones = Tensor::ones((keys, length, EXTRA_COLUMNS), dtype, device)?;
            let wide_v = Tensor::cat(&[v, ones], 2)?;
            let d_context = Tensor::zeros((2 * keys, length, size), DType::F32, device)?;
            for block in &group.blocks {
                let q = block.query_part(&q, group)?;
                let k = block.key_part(&k)?;
                // The forward pass did not keep its weights, so they are computed again.
                let weights = block.weights(&q, &k)?;
                let dv = weights.t()?.matmul(&block.query_part(&dy, group)?)?;
                let wide_dy = block.query_part(&wide_dy, group)?;
                let d_scores = (wide_dy.matmul(&block.key_part(&wide_v)?.t()?)? * weights)?;
                dq.push(d_scores.matmul(&k)?.flatten_to(1)?);
                let dk = d_scores.t()?.matmul(&q.to_dtype(dtype)?)?;
                let d_block = Tensor::cat(&[dk, dv], 0)?.to_dtype(DType::F32)?;
                add_at(&d_context, &d_block, 1, 0)?;
            }
            for run in runs(&group.context, 0) {
                add_at(&d_kv, &cut(&d_context, 1, run.items)?, 1, run.first_place)?;
            }
        }
        let dq = (self.by_row(dq)? * f64::from(self.heads.scale()))?;
        let d_kv = d_kv.to_dtype(dtype)?.transpose(0, 1)?.reshape((rows, ()))?;
        Tensor::cat(&[dq, d_kv], 1)
    }
}
