//! The operations that a decoder is made of, each with its backward pass.
//!
//! Activations are `[rows, columns]` tensors of `f32`, with one row for each token. The backward
//! passes are written out, with no autograd, so no gradient is computed for a frozen weight. Each
//! takes `dy`, the gradient of the operation's output, and returns the gradient of its input.

pub mod cpu;
mod kv;
mod plain;

use std::sync::Arc;

use candle_core::{Device, Result, Tensor};
use sha2::Sha256;

use crate::family::Heads;
pub use kv::{Chunk, Segment, Span, prefix};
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
            _ => Err(
                coevo_core::Error::input(format!("`{name}` is not a precision")).hint(
                    "set `precision` to `f32`, `bf16` or `int8`, or leave it out to keep the \
                 checkpoint's",
                ),
            ),
        }
    }

    /// The bits that one weight takes in memory.
    pub fn bits(self) -> usize {
        match self {
            Self::F32 => 32,
            Self::Bf16 => 16,
            // Every 32 weights also share a 32-bit scale.
            Self::Int8 => 9,
        }
    }
}

/// A frozen matrix `W` of shape `[outputs, inputs]`.
pub trait Linear: Send + Sync {
    /// `x·Wᵀ + residual`, from `[rows, inputs]` to `[rows, outputs]`.
    fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor>;
    /// `dy·W + residual`, from `[rows, outputs]` to `[rows, inputs]`.
    fn backward(&self, dy: &Tensor, residual: Option<&Tensor>) -> Result<Tensor>;
    /// Rows of `W`, which is how tokens are embedded.
    fn rows(&self, ids: &[u32]) -> Result<Tensor>;
    /// Feeds the weights, as they are in memory, to `hasher`.
    fn hash(&self, hasher: &mut Sha256) -> Result<()>;
}

pub trait Backend: Send + Sync {
    fn device(&self) -> &Device;

    /// Converts `weight`, a tensor on the CPU, to this backend's own layout.
    fn linear(&self, weight: &Tensor, precision: Precision) -> Result<Arc<dyn Linear>>;

    /// `aᵀ·b`, the sum of the outer products of their rows. A matrix's gradient has this form.
    fn outer(&self, a: &Tensor, b: &Tensor) -> Result<Tensor>;

    /// `x + y`, where `y` has the shape of `x`, or is one row to add to each row of `x`.
    fn add(&self, x: &Tensor, y: &Tensor) -> Result<Tensor>;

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

    /// Applies RoPE to the queries and keys of `[rows, q | k | v]`. `cos` and `sin` are
    /// `[rows, head size / 2]`.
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
    /// Returns the gradient of `qkv`. Every chunk's whole context must lie in this batch.
    fn attention_backward(
        &self,
        qkv: &Tensor,
        heads: Heads,
        chunks: &[Chunk],
        dy: &Tensor,
    ) -> Result<Tensor>;
}
