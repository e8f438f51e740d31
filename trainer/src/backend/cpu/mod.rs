//! Fused kernels for the CPU.
//!
//! A row's result depends on that row and its context alone: never on the batch around it, the
//! number of threads, or how its context is divided among segments.

mod attention;
mod gemm;
mod int8;
pub mod math;
mod packed;
pub mod pool;
mod simd;

use std::ops::{Deref, Range};
use std::sync::Arc;

use candle_core::{CpuStorage, Device, Result, Storage, Tensor, bail};

use super::{Backend, Chunk, Linear, Precision};
use crate::family::{Config, Heads};
use gemm::{Left, Out, Right};
use packed::{PANEL, Packed};
pub use simd::Isa;

/// The floats in the widest vector, and in a cache line.
pub const LANES: usize = 16;

pub struct Fused(pub Isa);

impl Fused {
    /// Whether the model's sizes are whole vectors and blocks, as those of published models are.
    pub fn suits(config: &Config) -> bool {
        let widths = [
            config.hidden,
            config.intermediate,
            config.heads.queries * config.heads.size,
        ];
        config.heads.size.is_multiple_of(LANES)
            && widths.iter().all(|width| width.is_multiple_of(int8::BLOCK))
    }
}

/// The floats of a contiguous tensor on the CPU, borrowed.
pub struct Host<'a> {
    storage: Box<dyn Deref<Target = Storage> + 'a>,
    range: Range<usize>,
}

impl<'a> Host<'a> {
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

impl Deref for Host<'_> {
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
    let values = pool::tiles(
        &pool::edges(rows, 6144usize.div_ceil(columns)),
        columns,
        columns,
        |tile| {
            isa.vectorised(
                #[inline(always)]
                || {
                    for (row, values) in tile.rows.zip(tile.values.chunks_mut(tile.stride)) {
                        write(row, &mut values[..columns]);
                    }
                },
            );
        },
    );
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

impl Backend for Fused {
    fn device(&self) -> &Device {
        &Device::Cpu
    }

    fn linear(&self, weight: &Tensor, precision: Precision) -> Result<Arc<dyn Linear>> {
        Ok(Arc::new(Packed::new(self.0, weight, precision)?))
    }

    fn outer(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let ((depth, rows), columns) = (a.dims2()?, b.dim(1)?);
        let stride = columns.next_multiple_of(LANES);
        let b = b.pad_with_zeros(1, 0, stride - columns)?;
        let (isa, a, b) = (self.0, &*Host::new(a)?, &*Host::new(&b)?);
        let values = pool::tiles(&[0, rows], columns, PANEL, |tile| {
            let (a, b) = (
                Left::new(a, depth, rows, rows),
                Right::new(&b[tile.columns.start..], tile.stride, stride),
            );
            gemm::multiply(
                isa,
                a.transposed(),
                b,
                Out::new(tile.values, tile.stride, false),
            );
        });
        matrix(values, columns)
    }

    fn rms_norm(&self, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
        let ((rows, columns), x, weight) = (x.dims2()?, &*Host::new(x)?, &*Host::new(weight)?);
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
        let ((rows, columns), x, weight, dy) = (
            x.dims2()?,
            &*Host::new(x)?,
            &*Host::new(weight)?,
            &*Host::new(dy)?,
        );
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
                let along = math::dot(out, x) * inverse * inverse / columns as f32;
                for (out, x) in out.iter_mut().zip(x) {
                    *out = (*out - x * along) * inverse;
                }
            },
        )
    }

    fn swiglu(&self, gate_up: &Tensor) -> Result<Tensor> {
        let ((rows, columns), gate_up) = (gate_up.dims2()?, &*Host::new(gate_up)?);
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
        let ((rows, half), gate_up, dy) = (dy.dims2()?, &*Host::new(gate_up)?, &*Host::new(dy)?);
        by_rows(
            self.0,
            rows,
            2 * half,
            #[inline(always)]
            |index, out| {
                let (gate, up, dy) = (
                    row(gate_up, 2 * index, half),
                    row(gate_up, 2 * index + 1, half),
                    row(dy, index, half),
                );
                let (d_gate, d_up) = out[..2 * half].split_at_mut(half);
                for i in 0..half {
                    let open = math::sigmoid(gate[i]);
                    d_gate[i] = dy[i] * up[i] * open * (1.0 + gate[i] * (1.0 - open));
                    d_up[i] = dy[i] * gate[i] * open;
                }
            },
        )
    }

    fn rope(&self, qkv: &Tensor, heads: Heads, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let ((rows, half), qkv, cos, sin) = (
            cos.dims2()?,
            &*Host::new(qkv)?,
            &*Host::new(cos)?,
            &*Host::new(sin)?,
        );
        by_rows(
            self.0,
            rows,
            heads.width(),
            #[inline(always)]
            |index, out| {
                out.copy_from_slice(row(qkv, index, heads.width()));
                let (cos, sin) = (row(cos, index, half), row(sin, index, half));
                for head in out[..heads.value(0)].chunks_mut(heads.size) {
                    // A head's size is a multiple of 16, so its halves are whole eights.
                    let (x, y) = head.split_at_mut(half);
                    let pairs = x
                        .as_chunks_mut::<8>()
                        .0
                        .iter_mut()
                        .zip(y.as_chunks_mut::<8>().0);
                    for ((x, y), (&cos, &sin)) in
                        pairs.zip(cos.as_chunks::<8>().0.iter().zip(sin.as_chunks::<8>().0))
                    {
                        let (mut new_x, mut new_y) = (*x, *y);
                        for i in 0..8 {
                            (new_x[i], new_y[i]) =
                                (x[i] * cos[i] - y[i] * sin[i], y[i] * cos[i] + x[i] * sin[i]);
                        }
                        (*x, *y) = (new_x, new_y);
                    }
                }
            },
        )
    }

    fn attention(
        &self,
        qkv: &Tensor,
        heads: Heads,
        layer: usize,
        chunks: &[Chunk],
    ) -> Result<Tensor> {
        attention::forward(self.0, qkv, heads, layer, chunks)
    }

    fn attention_backward(
        &self,
        qkv: &Tensor,
        heads: Heads,
        chunks: &[Chunk],
        dy: &Tensor,
    ) -> Result<Tensor> {
        attention::backward(self.0, qkv, heads, chunks, dy)
    }
}
