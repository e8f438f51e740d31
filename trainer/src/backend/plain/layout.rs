//! The indices and masks of attention. They are built once for a pass, and serve every layer.
//!
//! Attention reads tensors as *head rows*, `[tokens · heads, size]`, so one `index_select` both
//! picks heads and puts them in the order that a batched product needs. A token's *place* is its
//! slot in the pool, or else its row in the batch.

use std::collections::HashMap;
use std::ops::Range;

use candle_core::{Device, Result, Tensor};

use crate::backend::Chunk;
use crate::family::Heads;
use crate::memory::{Plan, padded_context};

pub struct Layout {
    /// The head row of `[rows, q | k | v]` that each query is, in the order of the blocks.
    pub queries: Tensor,
    /// The same, among the head rows of `[rows, q]`.
    pub order: Tensor,
    /// The permutation that undoes `order`.
    pub inverse_order: Tensor,
    pub groups: Vec<Group>,
}

/// Queries whose keys and values are gathered together: those of one chunk, or those of many chunks
/// that have one row each.
pub struct Group {
    /// The head rows of the keys, in the order `[matrices, padded context]`.
    pub keys: Tensor,
    /// The key heads times the sequences.
    pub matrices: usize,
    /// The places of the context, if the group is one chunk.
    pub context: Vec<usize>,
    pub blocks: Vec<Block>,
}

/// Queries whose scores are computed at once.
pub struct Block {
    /// Its part of [`Layout::queries`].
    pub queries: Range<usize>,
    /// How many leading tokens of the group's padded context it reads.
    pub keys: usize,
    /// `[queries, columns]`, each 0 or minus infinity, to add to the last columns of the scores.
    /// In the columns before those, every query sees every key.
    pub mask: Tensor,
}

/// The shape of a causal mask whose first column is its first token's own key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct MaskShape {
    tokens: usize,
    columns: usize,
}

/// A chunk of one row.
struct Single {
    row: usize,
    /// The places of its context.
    context: Vec<usize>,
}

pub struct Builder<'a> {
    heads: Heads,
    is_pooled: bool,
    plan: &'a Plan,
    device: &'a Device,
    order: Vec<u32>,
    /// Most blocks of a pass have the same mask.
    masks: HashMap<MaskShape, Tensor>,
}

impl<'a> Builder<'a> {
    pub fn new(heads: Heads, is_pooled: bool, plan: &'a Plan, device: &'a Device) -> Self {
        Self {
            heads,
            is_pooled,
            plan,
            device,
            order: Vec::new(),
            masks: HashMap::new(),
        }
    }

    /// `contexts` has the places of each chunk's context.
    pub fn build(mut self, chunks: &[Chunk], contexts: Vec<Vec<usize>>) -> Result<Layout> {
        let mut groups = Vec::new();
        let mut singles = Vec::new();
        for (chunk, context) in chunks.iter().zip(contexts) {
            // Only generation, which has no backward pass, joins sequences in one group.
            if self.is_pooled && chunk.rows.len() == 1 {
                singles.push(Single {
                    row: chunk.rows.start,
                    context,
                });
            } else {
                groups.push(self.chunk_group(chunk, context)?);
            }
        }
        singles.sort_by_key(|single| single.context.len());
        while let Some(longest) = singles.last() {
            let count = self.plan.sequences_per_group(longest.context.len());
            let length = padded_context(longest.context.len());
            let members = singles.split_off(singles.len().saturating_sub(count));
            groups.push(self.singles_group(&members, length)?);
        }

        let query_heads = self.heads.queries as u32;
        let other_heads = 2 * self.heads.keys as u32;
        let queries = self
            .order
            .iter()
            .map(|index| index + index / query_heads * other_heads);
        let mut inverse_order = vec![0; self.order.len()];
        for (position, &index) in (0u32..).zip(&self.order) {
            inverse_order[index as usize] = position;
        }
        Ok(Layout {
            queries: Tensor::from_iter(queries, self.device)?,
            order: Tensor::new(self.order, self.device)?,
            inverse_order: Tensor::new(inverse_order, self.device)?,
            groups,
        })
    }

    fn chunk_group(&mut self, chunk: &Chunk, context: Vec<usize>) -> Result<Group> {
        let mut blocks = Vec::new();
        let tokens = self.plan.tokens_per_block(context.len());
        for offset in (0..chunk.rows.len()).step_by(tokens) {
            let first_row = chunk.rows.start + offset;
            let rows = first_row..chunk.rows.end.min(first_row + tokens);
            blocks.push(self.block(rows, chunk.positions().start + offset)?);
        }
        Ok(Group {
            keys: self.key_rows(&[&context], padded_context(context.len()))?,
            matrices: self.heads.keys,
            context,
            blocks,
        })
    }

    /// The block of `rows`, the first of which has the position `start` in its sequence. Its
    /// queries are in the order `[query heads, tokens]`.
    fn block(&mut self, rows: Range<usize>, start: usize) -> Result<Block> {
        let first_query = self.order.len();
        for head in 0..self.heads.queries {
            for row in rows.clone() {
                self.order.push((row * self.heads.queries + head) as u32);
            }
        }
        let keys = padded_context(start + rows.len());
        let shape = MaskShape {
            tokens: rows.len(),
            columns: keys - start,
        };
        Ok(Block {
            queries: first_query..self.order.len(),
            keys,
            mask: self.causal_mask(shape)?,
        })
    }

    fn causal_mask(&mut self, shape: MaskShape) -> Result<Tensor> {
        if let Some(mask) = self.masks.get(&shape) {
            return Ok(mask.clone());
        }
        let mask = self
            .mask(1..=shape.tokens, shape.columns)?
            .broadcast_left(self.heads.queries)?
            .reshape(((), shape.columns))?;
        self.masks.insert(shape, mask.clone());
        Ok(mask)
    }

    /// One block for all of `singles`, with their contexts padded to `length`. Its queries are in
    /// the order `[key heads, sequences, heads of the key's group]`.
    fn singles_group(&mut self, singles: &[Single], length: usize) -> Result<Group> {
        let heads = self.heads;
        let first_query = self.order.len();
        for key_head in 0..heads.keys {
            for single in singles {
                let first = single.row * heads.queries + key_head * heads.group();
                self.order
                    .extend(first as u32..(first + heads.group()) as u32);
            }
        }
        let mask = self
            .mask(singles.iter().map(|single| single.context.len()), length)?
            .unsqueeze(1)?
            .broadcast_as((heads.keys, singles.len(), heads.group(), length))?
            .reshape(((), length))?;
        let block = Block {
            queries: first_query..self.order.len(),
            keys: length,
            mask,
        };
        let contexts: Vec<_> = singles.iter().map(|single| &single.context[..]).collect();
        Ok(Group {
            keys: self.key_rows(&contexts, length)?,
            matrices: heads.keys * singles.len(),
            context: Vec::new(),
            blocks: vec![block],
        })
    }

    /// A matrix with a row for each of `visible`: that many zeros, and then minus infinity.
    fn mask(&self, visible: impl Iterator<Item = usize>, columns: usize) -> Result<Tensor> {
        let mut values = Vec::<f32>::new();
        for count in visible {
            let start = values.len();
            values.resize(start + count, 0.0);
            values.resize(start + columns, f32::NEG_INFINITY);
        }
        Tensor::from_vec(values, ((), columns), self.device)
    }

    /// The head rows of the keys at `contexts`, in the order `[key heads, contexts, length]`. The
    /// padding repeats a context's first key, and a mask hides it.
    fn key_rows(&self, contexts: &[&[usize]], length: usize) -> Result<Tensor> {
        // The pool's rows are `[k | v]`, and the batch's are `[q | k | v]`.
        let first_key = if self.is_pooled {
            0
        } else {
            self.heads.queries
        };
        let heads_per_token = first_key + 2 * self.heads.keys;
        let mut rows = Vec::with_capacity(self.heads.keys * contexts.len() * length);
        for head in first_key..first_key + self.heads.keys {
            for context in contexts {
                let start = rows.len();
                let head_row = |place: &usize| (place * heads_per_token + head) as u32;
                rows.extend(context.iter().map(head_row));
                rows.resize(start + length, rows[start]);
            }
        }
        Tensor::new(rows, self.device)
    }
}
