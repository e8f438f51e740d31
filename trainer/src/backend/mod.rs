//! The operations that a decoder is made of, each with its backward pass.
//!
//! Activations are `[rows, columns]` tensors of `f32`, one row a token. The backward passes are
//! written out, so no gradient is ever computed for a frozen weight.

pub mod cpu;
mod plain;

use std::ops::Range;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};
use sha2::Sha256;

use crate::family::{Config, Heads};
pub use plain::Plain;

/// How a matrix of weights is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F32,
    Bf16,
    Int8,
}

impl Precision {
    pub fn parse(name: &str) -> coevo_core::Result<Self> {
        match name {
            "f32" => Ok(Self::F32),
            "bf16" => Ok(Self::Bf16),
            "int8" => Ok(Self::Int8),
            _ => Err(coevo_core::Error::input(format!("`{name}` is not a precision"))
                .hint("set `precision` to `f32`, `bf16` or `int8`, or leave it out to keep the checkpoint's")),
        }
    }

    pub fn bits(self) -> usize {
        match self {
            Self::F32 => 32,
            Self::Bf16 => 16,
            // With a 32-bit scale for every 32 weights.
            Self::Int8 => 9,
        }
    }
}

/// A frozen matrix `W` of shape `[outputs, inputs]`.
pub trait Linear: Send + Sync {
    /// `x·Wᵀ + plus`
    fn forward(&self, x: &Tensor, plus: Option<&Tensor>) -> Result<Tensor>;
    /// `dy·W + plus`
    fn backward(&self, dy: &Tensor, plus: Option<&Tensor>) -> Result<Tensor>;
    /// Rows of `W`, which is how tokens are embedded.
    fn rows(&self, ids: &[u32]) -> Result<Tensor>;
    /// Feeds the weights, as they are in memory, to `hasher`.
    fn hash(&self, hasher: &mut Sha256) -> Result<()>;
}

pub trait Backend: Send + Sync {
    fn device(&self) -> &Device;

    /// Takes over `weight`, a tensor on the CPU.
    fn linear(&self, weight: &Tensor, precision: Precision) -> Result<Arc<dyn Linear>>;

    /// `aᵀ·b`, the gradient of a matrix.
    fn outer(&self, a: &Tensor, b: &Tensor) -> Result<Tensor>;

    fn rms_norm(&self, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor>;
    fn rms_norm_backward(
        &self,
        x: &Tensor,
        weight: &Tensor,
        epsilon: f32,
        dy: &Tensor,
    ) -> Result<Tensor>;

    /// `silu(gate)·up`, from `[gate | up]`.
    fn swiglu(&self, gate_up: &Tensor) -> Result<Tensor>;
    fn swiglu_backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor>;

    /// Turns the queries and keys of `[q | k | v]` by angles of shape `[rows, head size / 2]`.
    /// Its backward pass is the opposite turn.
    fn rope(&self, qkv: &Tensor, heads: Heads, cos: &Tensor, sin: &Tensor) -> Result<Tensor>;

    /// Stores every chunk's keys and values, and then lets each row attend to its context. So a
    /// chunk may build on an earlier one of the same batch.
    fn attention(
        &self,
        qkv: &Tensor,
        heads: Heads,
        layer: usize,
        chunks: &[Chunk],
    ) -> Result<Tensor>;
    /// Every chunk's whole context must lie in this batch.
    fn attention_backward(
        &self,
        qkv: &Tensor,
        heads: Heads,
        chunks: &[Chunk],
        dy: &Tensor,
    ) -> Result<Tensor>;
}

/// Room for the keys and values of consecutive tokens. What is written never changes, so any
/// number of sequences can read it in place.
pub struct Segment {
    /// `[layers, key heads, head size, capacity]`
    keys: Tensor,
    /// `[layers, key heads, capacity, head size]`
    values: Tensor,
    pub capacity: usize,
}

impl Segment {
    /// Room for at least `tokens`.
    pub fn new(config: &Config, tokens: usize, device: &Device) -> Result<Arc<Self>> {
        let (Heads { keys, size, .. }, capacity) =
            (config.heads, tokens.next_multiple_of(cpu::LANES));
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
    let cut = |span: &Span| {
        let len = span.len.min(tokens);
        tokens -= len;
        (len > 0).then(|| Span {
            segment: span.segment.clone(),
            len,
        })
    };
    context.iter().map_while(cut).collect()
}

/// The rows of a batch that continue one sequence.
pub struct Chunk {
    pub rows: Range<usize>,
    /// The whole sequence so far. The last span ends with these rows.
    pub context: Vec<Span>,
}

impl Chunk {
    /// Where the rows stand in their sequence.
    pub fn positions(&self) -> Range<usize> {
        let end: usize = self.context.iter().map(|span| span.len).sum();
        end - self.rows.len()..end
    }

    /// The segment that takes the rows' keys and values, and where in it they start.
    fn destination(&self) -> (&Segment, usize) {
        let last = &self.context[self.context.len() - 1];
        (&last.segment, last.len - self.rows.len())
    }

    /// The row of `batch` that holds each token of the context.
    fn context_rows(&self, batch: &[Self]) -> Vec<usize> {
        let rows = |span: &Span| {
            let owner = batch
                .iter()
                .find(|chunk| std::ptr::eq(chunk.destination().0, &*span.segment));
            owner
                .map_or(0..0, |chunk| chunk.rows.clone())
                .take(span.len)
        };
        self.context.iter().flat_map(rows).collect()
    }
}
