//! Fused kernels for the CPU.
//!
//! This file has the operations that work on one row at a time. `packed` has the linear layers, on
//! top of the matrix products in `gemm` and `int8`. `simd` chooses the instructions, and `pool`
//! spreads the work over threads.
//!
//! A row's result depends on that row and its context alone: never on the batch around it, the
//! number of threads, or how its context is divided among segments.

mod attention;
mod gemm;
mod int8;
mod loss;
pub mod math;
mod packed;
pub mod pool;
mod simd;

use std::ops::{Deref, Range};
use std::sync::Arc;

use candle_core::{CpuStorage, DType, Device, Result, Storage, Tensor, bail};

use super::{Attention, Backend, Chunk, Label, Linear, Precision, Slope, TokenScore};
use crate::family::{Config, Heads};
use crate::memory::{Memory, Plan};
use gemm::{Left, Out, Right};
use packed::{PANEL, Packed};
pub use simd::Isa;

/// The floats in the widest vector, and in a cache line.
pub const LANES: usize = 16;
/// About how many floats one task of [`by_rows`] writes.
const FLOATS_PER_TASK: usize = 6144;

/// The backend of these kernels, on one instruction set.
pub struct Fused(pub Isa);

impl Fused {
    /// Whether the model's sizes are whole vectors and blocks, as those of published models are.
    pub fn supports(config: &Config) -> bool {
        let widths = [
            config.hidden,
            config.intermediate,
            config.heads.query_width(),
        ];
        config.heads.size.is_multiple_of(LANES)
            && widths.iter().all(|width| width.is_multiple_of(int8::BLOCK))
    }
}

/// The floats of a contiguous tensor on the CPU, borrowed.
pub struct Floats<'a> {
    storage: Box<dyn Deref<Target = Storage> + 'a>,
    range: Range<usize>,
}

impl<'a> Floats<'a> {
    pub fn new(tensor: &'a Tensor) -> Result<Self> {
        let (storage, layout) = tensor.storage_and_layout();
        match (&*storage, layout.contiguous_offsets()) {
            (Storage::Cpu(CpuStorage::F32(_)), Some((start, end))) => Ok(Self {
                storage: Box::new(storage),
                range: start..end,
            }),
            _ => bail!("expected contiguous f32 on the CPU, not {tensor:?}"),
        }
    }
}

impl Deref for Floats<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &**self.storage {
            Storage::Cpu(CpuStorage::F32(values)) => &values[self.range.clone()],
            _ => unreachable!("`new` checked the storage"),
        }
    }
}

fn matrix(values: Vec<f32>, columns: usize) -> Result<Tensor> {
    let rows = values.len() / columns;
    Tensor::from_vec(values, (rows, columns), &Device::Cpu)
}

/// Builds a matrix from an `#[inline(always)]` closure that writes the row of a given index.
fn by_rows(
    isa: Isa,
    rows: usize,
    columns: usize,
    write: impl Fn(usize, &mut [f32]) + Sync,
) -> Result<Tensor> {
    let edges = pool::edges(rows, FLOATS_PER_TASK.div_ceil(columns));
    let values = pool::tiles(&edges, columns, columns, |tile| {
        isa.vectorised(
            #[inline(always)]
            || {
                for (row, values) in tile.rows.zip(tile.values.chunks_mut(tile.stride)) {
                    write(row, &mut values[..columns]);
                }
            },
        );
    });
    matrix(values, columns)
}

#[inline(always)]
fn row(matrix: &[f32], index: usize, columns: usize) -> &[f32] {
    &matrix[index * columns..][..columns]
}

#[inline(always)]
fn inverse_rms(x: &[f32], epsilon: f32) -> f32 {
    1.0 / (math::dot(x, x) / x.len() as f32 + epsilon).sqrt()
}

/// RoPE on one head: it rotates each value of the first half with its partner in the second.
#[inline(always)]
fn rotate(head: &mut [f32], cos: &[f32], sin: &[f32]) {
    // A head's size is a multiple of `LANES`, so its halves divide into these with none left over.
    const STEP: usize = LANES / 2;
    let (x, y) = head.split_at_mut(cos.len());
    let (x, _) = x.as_chunks_mut::<STEP>();
    let (y, _) = y.as_chunks_mut::<STEP>();
    let (cos, _) = cos.as_chunks::<STEP>();
    let (sin, _) = sin.as_chunks::<STEP>();
    for ((x, y), (&cos, &sin)) in x.iter_mut().zip(y).zip(cos.iter().zip(sin)) {
        let mut new_x = *x;
        let mut new_y = *y;
        for i in 0..STEP {
            new_x[i] = x[i] * cos[i] - y[i] * sin[i];
            new_y[i] = y[i] * cos[i] + x[i] * sin[i];
        }
        *x = new_x;
        *y = new_y;
    }
}

impl Backend for Fused {
    fn device(&self) -> &Device {
        &Device::Cpu
    }

    fn activation_type(&self, _weights: Precision) -> DType {
        DType::F32
    }

    fn memory(&self) -> Result<Memory> {
        Memory::of(&Device::Cpu)
    }

    fn uses_pool(&self) -> bool {
        false
    }

    fn linear(&self, weight: &Tensor, precision: Precision) -> Result<Arc<dyn Linear>> {
        Ok(Arc::new(Packed::new(self.0, weight, precision)?))
    }

    fn outer(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (depth, rows) = a.dims2()?;
        let columns = b.dim(1)?;
        let stride = columns.next_multiple_of(LANES);
        let b = b.pad_with_zeros(1, 0, stride - columns)?;
        let a = &*Floats::new(a)?;
        let b = &*Floats::new(&b)?;
        let values = pool::tiles(&[0, rows], columns, PANEL, |tile| {
            let a = Left::new(a, depth, rows, rows).transposed();
            let b = Right::new(&b[tile.columns.start..], tile.stride, stride);
            gemm::multiply(self.0, a, b, Out::new(tile.values, tile.stride));
        });
        matrix(values, columns)
    }

    fn add(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let (rows, columns) = x.dims2()?;
        let x = &*Floats::new(x)?;
        let y = &*Floats::new(y)?;
        let y_rows = y.len() / columns;
        by_rows(
            self.0,
            rows,
            columns,
            #[inline(always)]
            |index, out| {
                let x = row(x, index, columns);
                let y = row(y, index % y_rows, columns);
                for ((out, x), y) in out.iter_mut().zip(x).zip(y) {
                    *out = x + y;
                }
            },
        )
    }

    fn rms_norm(&self, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
        let (rows, columns) = x.dims2()?;
        let x = &*Floats::new(x)?;
        let weight = &*Floats::new(weight)?;
        by_rows(
            self.0,
            rows,
            columns,
            #[inline(always)]
            |index, out| {
                let x = row(x, index, columns);
                let inverse = inverse_rms(x, epsilon);
                for ((out, x), weight) in out.iter_mut().zip(x).zip(weight) {
                    *out = x * inverse * weight;
                }
            },
        )
    }

    fn rms_norm_backward(
        &self,
        x: &Tensor,
        weight: &Tensor,
        epsilon: f32,
        dy: &Tensor,
    ) -> Result<Tensor> {
        let (rows, columns) = x.dims2()?;
        let x = &*Floats::new(x)?;
        let weight = &*Floats::new(weight)?;
        let dy = &*Floats::new(dy)?;
        by_rows(
            self.0,
            rows,
            columns,
            #[inline(always)]
            |index, out| {
                for ((out, dy), weight) in out.iter_mut().zip(row(dy, index, columns)).zip(weight) {
                    *out = dy * weight;
                }
                let x = row(x, index, columns);
                let inverse = inverse_rms(x, epsilon);
                // Scaling `x` does not change the output, so its component is removed.
                let along_x = math::dot(out, x) * inverse * inverse / columns as f32;
                for (out, x) in out.iter_mut().zip(x) {
                    *out = (*out - x * along_x) * inverse;
                }
            },
        )
    }

    fn swiglu(&self, gate_up: &Tensor) -> Result<Tensor> {
        let (rows, columns) = gate_up.dims2()?;
        let gate_up = &*Floats::new(gate_up)?;
        by_rows(
            self.0,
            rows,
            columns / 2,
            #[inline(always)]
            |index, out| {
                let (gate, up) = row(gate_up, index, columns).split_at(columns / 2);
                for ((out, &gate), up) in out.iter_mut().zip(gate).zip(up) {
                    *out = gate * math::sigmoid(gate) * up;
                }
            },
        )
    }

    fn swiglu_backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let (rows, half) = dy.dims2()?;
        let gate_up = &*Floats::new(gate_up)?;
        let dy = &*Floats::new(dy)?;
        by_rows(
            self.0,
            rows,
            2 * half,
            #[inline(always)]
            |index, out| {
                let gate = row(gate_up, 2 * index, half);
                let up = row(gate_up, 2 * index + 1, half);
                let dy = row(dy, index, half);
                let (d_gate, d_up) = out[..2 * half].split_at_mut(half);
                for i in 0..half {
                    let sigmoid = math::sigmoid(gate[i]);
                    d_gate[i] = dy[i] * up[i] * sigmoid * (1.0 + gate[i] * (1.0 - sigmoid));
                    d_up[i] = dy[i] * gate[i] * sigmoid;
                }
            },
        )
    }

    fn rope(&self, qkv: &Tensor, heads: Heads, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let (rows, half) = cos.dims2()?;
        let qkv = &*Floats::new(qkv)?;
        let cos = &*Floats::new(cos)?;
        let sin = &*Floats::new(sin)?;
        by_rows(
            self.0,
            rows,
            heads.width(),
            #[inline(always)]
            |index, out| {
                out.copy_from_slice(row(qkv, index, heads.width()));
                let cos = row(cos, index, half);
                let sin = row(sin, index, half);
                for head in out[..heads.value_column(0)].chunks_mut(heads.size) {
                    rotate(head, cos, sin);
                }
            },
        )
    }

    fn attention<'a>(
        &'a self,
        heads: Heads,
        chunks: &'a [Chunk],
        _plan: &Plan,
    ) -> Result<Box<dyn Attention + 'a>> {
        let isa = self.0;
        Ok(Box::new(FusedAttention { isa, heads, chunks }))
    }

    fn score(&self, logits: &Tensor, labels: &[Label]) -> Result<Vec<TokenScore>> {
        loss::score(logits, labels)
    }

    fn score_backward(
        &self,
        logits: &Tensor,
        labels: &[Label],
        slope: Slope,
    ) -> Result<(Vec<TokenScore>, Tensor)> {
        loss::score_backward(logits, labels, slope)
    }
}

struct FusedAttention<'a> {
    isa: Isa,
    heads: Heads,
    chunks: &'a [Chunk],
}

impl Attention for FusedAttention<'_> {
    fn forward(&self, qkv: &Tensor, layer: usize) -> Result<Tensor> {
        attention::forward(self.isa, qkv, self.heads, layer, self.chunks)
    }

    fn backward(&self, qkv: &Tensor, _output: &Tensor, dy: &Tensor) -> Result<Tensor> {
        attention::backward(self.isa, qkv, self.heads, self.chunks, dy)
    }
}
