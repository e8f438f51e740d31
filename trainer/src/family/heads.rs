//! The attention heads, which lie side by side in a row of `[q | k | v]`.

use candle_core::{Result, Tensor};

use crate::backend::cut;

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// The number of query heads.
    pub queries: usize,
    /// The number of key heads, which is also the number of value heads.
    pub keys: usize,
    /// The width of one head.
    pub size: usize,
}

impl Heads {
    /// How many query heads share one key head, in grouped-query attention.
    pub fn group(self) -> usize {
        self.queries / self.keys
    }

    /// The first column of a key head.
    pub fn key_column(self, head: usize) -> usize {
        (self.queries + head) * self.size
    }

    /// The first column of a value head.
    pub fn value_column(self, head: usize) -> usize {
        self.key_column(self.keys + head)
    }

    /// The columns of all the query heads.
    pub fn query_width(self) -> usize {
        self.queries * self.size
    }

    /// The columns of a whole row of `[q | k | v]`.
    pub fn width(self) -> usize {
        self.value_column(self.keys)
    }

    /// The factor of attention scores, `1/√size`.
    pub fn scale(self) -> f32 {
        1.0 / (self.size as f32).sqrt()
    }

    /// Splits `[rows, q | k | v]` into its three parts.
    pub fn split(self, qkv: &Tensor) -> Result<[Tensor; 3]> {
        let part = |start: usize, heads: usize| cut(qkv, 1, start..start + heads * self.size);
        Ok([
            part(0, self.queries)?,
            part(self.key_column(0), self.keys)?,
            part(self.value_column(0), self.keys)?,
        ])
    }
}
