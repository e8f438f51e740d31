//! The operations that a decoder is made of, each with its backward pass.
//!
//! Activations are `[rows, columns]` tensors, with one row for each token. They are `f32`, or on a
//! GPU `bf16` if the weights are. The backward passes are written out, with no autograd, so no
//! gradient is computed for a frozen weight. Each takes `dy`, the gradient of the operation's
//! output, and returns the gradient of its input.

pub mod cpu;
mod kv;
mod kv_pool;
mod plain;

use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};
use sha2::Sha256;

use crate::family::Heads;
use crate::memory::{Memory, Plan};
pub use kv::{Chunk, Segment, Span, prefix};
pub use kv_pool::Pool;
pub use plain::{Plain, cut};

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
    /// Feeds the weights as they are in memory, or checksums of them, to `hasher`.
    fn hash(&self, hasher: &mut Sha256) -> Result<()>;
}

/// Causal attention among the chunks of one batch.
pub trait Attention {
    /// Stores every chunk's keys and values, and then lets each row attend to its context. So a
    /// chunk may build on an earlier one of the same batch. Returns `[rows, q]`.
    fn forward(&self, qkv: &Tensor, layer: usize) -> Result<Tensor>;
    /// Returns the gradient of `qkv`. The batch must be a pack, which holds all its contexts.
    fn backward(&self, qkv: &Tensor, output: &Tensor, dy: &Tensor) -> Result<Tensor>;
}

/// The token that a row of logits should predict.
pub struct Label {
    pub token: u32,
    pub temperature: f64,
}

/// What a row of logits makes of its [`Label`].
#[derive(Clone, Copy, Default)]
pub struct TokenScore {
    pub logprob: f32,
    /// That of the whole distribution, in nats.
    pub entropy: f64,
}

/// A loss's derivative with respect to a label's log-probability, given its row and that value.
pub type Slope<'a> = &'a (dyn Fn(usize, f32) -> f64 + Sync);

pub trait Backend: Send + Sync {
    fn device(&self) -> &Device;

    /// The type of the activations of a model whose weights have this precision.
    fn activation_type(&self, weights: Precision) -> DType;

    fn memory(&self) -> Result<Memory>;

    /// Whether generation keeps its keys and values in one [`Pool`].
    fn uses_pool(&self) -> bool;

    /// Converts `weight`, a tensor on the CPU or on the device, to this backend's own layout.
    fn linear(&self, weight: &Tensor, precision: Precision) -> Result<Arc<dyn Linear>>;

    /// `aᵀ·b` in `f32`: the sum of the outer products of their rows, as a matrix's gradient is.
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

    /// Prepares the attention of a batch, for all its layers.
    fn attention<'a>(
        &'a self,
        heads: Heads,
        chunks: &'a [Chunk],
        plan: &Plan,
    ) -> Result<Box<dyn Attention + 'a>>;

    /// Scores each row of `[rows, vocabulary]` against its label.
    fn score(&self, logits: &Tensor, labels: &[Label]) -> Result<Vec<TokenScore>>;
    /// Returns the scores, and the gradient of `logits` for the loss that has this `slope`.
    fn score_backward(
        &self,
        logits: &Tensor,
        labels: &[Label],
        slope: Slope,
    ) -> Result<(Vec<TokenScore>, Tensor)>;
}
