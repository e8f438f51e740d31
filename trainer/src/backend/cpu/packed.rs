//! Weights laid out once, at load, in the order that the kernels read them.

use std::ops::Range;

use candle_core::{DType, Result, Tensor, bail};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use sha2::{Digest, Sha256};

use super::gemm::{self, Left, Out, Right};
use super::int8::{self, BLOCK, Block, WORDS};
use super::pool::{self, Aligned, Tile};
use super::{Floats, Isa, LANES, math, matrix};
use crate::backend::{Linear, Precision};

/// The outputs in one panel of weights. One task multiplies by one panel.
pub const PANEL: usize = 64;
/// The least and the most rows of the input that one task takes.
const MIN_TASK_ROWS: usize = 12;
const MAX_FORWARD_TASK_ROWS: usize = 192;
const MAX_BACKWARD_TASK_ROWS: usize = 384;
/// The blocks of the input that one task quantises.
const QUANTISED_BLOCKS_PER_TASK: usize = 512;
/// The rows of `W` that a task of the backward pass unpacks at a time.
const UNPACKED_ROWS: usize = 512;

/// `Wᵀ` in panels of `[depth, PANEL]` words; the last may be narrower. A word has 32 bits, and
/// holds weights of one output: one `f32`, two `bf16` or four bytes.
pub struct Packed {
    isa: Isa,
    precision: Precision,
    outputs: usize,
    inputs: usize,
    /// The words that one output's weights take.
    depth: usize,
    words: Aligned,
}

impl Packed {
    pub fn new(isa: Isa, weight: &Tensor, precision: Precision) -> Result<Self> {
        let (outputs, inputs) = weight.dims2()?;
        let depth = inputs * precision.bits() / 32;
        let mut words = Aligned::zeros(depth * outputs.next_multiple_of(LANES));
        let failure = std::sync::OnceLock::new();
        pool::chunks(&mut words, depth * PANEL, |index, panel| {
            let width = panel.len() / depth;
            let rows = weight.narrow(0, index * PANEL, width.min(outputs - index * PANEL));
            match rows.and_then(|rows| encode(isa, &rows, precision)) {
                Ok(rows) => transpose(&rows, depth, depth, panel, width),
                Err(error) => {
                    // Only the first failure is kept.
                    let _ = failure.set(error);
                }
            }
        });
        if let Some(error) = failure.into_inner() {
            return Err(error);
        }
        Ok(Self {
            isa,
            precision,
            outputs,
            inputs,
            depth,
            words,
        })
    }

    fn panel(&self, index: usize) -> Right<'_> {
        let mut panels = self.words[index * self.depth * PANEL..].chunks(self.depth * PANEL);
        let words = panels.next().unwrap_or_default();
        let next = panels.next().unwrap_or_default();
        let columns = words.len() / self.depth;
        Right {
            words,
            columns,
            stride: columns,
            paired: self.precision == Precision::Bf16,
            next,
        }
    }

    /// Reads `W[output, inputs]` into `row`. The range starts and ends at even numbers.
    fn read(&self, output: usize, inputs: Range<usize>, row: &mut [f32]) {
        let panel_start = output / PANEL * PANEL;
        let stride = PANEL.min(self.outputs.next_multiple_of(LANES) - panel_start);
        // The output's words are every `stride`th word from here.
        let column = &self.words[panel_start * self.depth + output - panel_start..];
        match self.precision {
            Precision::F32 => {
                for (value, k) in row.iter_mut().zip(inputs) {
                    *value = column[k * stride];
                }
            }
            Precision::Bf16 => {
                let (pairs, _) = row.as_chunks_mut();
                for (pair, k) in pairs.iter_mut().zip(inputs.start / 2..inputs.end / 2) {
                    let word = column[k * stride].to_bits();
                    *pair = [f32::from_bits(word << 16), f32::from_bits(word & !0xffff)];
                }
            }
            Precision::Int8 => {
                for (value, k) in row.iter_mut().zip(inputs) {
                    let word = |index: usize| column[(k / BLOCK * WORDS + index) * stride];
                    let byte = word(k % BLOCK / 4).to_ne_bytes()[k % 4] as i8;
                    let scale = word(WORDS - 1);
                    *value = f32::from(byte) * scale;
                }
            }
        }
    }

    /// Builds a `[rows, columns]` product from the tiles that `compute` fills, and adds `residual`.
    fn product(
        &self,
        rows: usize,
        columns: usize,
        max_task_rows: usize,
        residual: Option<&Tensor>,
        compute: impl Fn(&mut Tile) + Sync,
    ) -> Result<Tensor> {
        let residual = residual.map(Floats::new).transpose()?;
        let residual = residual.as_deref();
        // A narrow product is cut across its rows as well, so that every thread has tasks.
        let blocks = (2 * pool::threads()).div_ceil(columns.div_ceil(PANEL));
        let task_rows = rows.div_ceil(blocks).clamp(MIN_TASK_ROWS, max_task_rows);
        let edges = pool::edges(rows, task_rows);
        let values = pool::tiles(&edges, columns, PANEL, |mut tile| {
            compute(&mut tile);
            let Some(residual) = residual else { return };
            self.isa.vectorised(
                #[inline(always)]
                || {
                    for (row, values) in tile.rows.zip(tile.values.chunks_mut(tile.stride)) {
                        math::add(values, &residual[row * columns..][tile.columns.clone()]);
                    }
                },
            );
        });
        matrix(values, columns)
    }
}

/// The values of a flat tensor. Candle is optimised only lightly, and its own conversion is slow
/// for a whole model.
fn as_f32(weight: &Tensor) -> Result<Vec<f32>> {
    Ok(match weight.dtype() {
        DType::BF16 => weight.to_vec1::<bf16>()?.to_f32_vec(),
        DType::F16 => weight.to_vec1::<f16>()?.to_f32_vec(),
        _ => weight.to_dtype(DType::F32)?.to_vec1()?,
    })
}

fn as_bf16(weight: &Tensor) -> Result<Vec<bf16>> {
    if weight.dtype() == DType::BF16 {
        return weight.to_vec1();
    }
    Ok(as_f32(weight)?.into_iter().map(bf16::from_f32).collect())
}

/// Converts each row of `weight` to words of the given precision.
fn encode(isa: Isa, weight: &Tensor, precision: Precision) -> Result<Vec<f32>> {
    let weight = weight.flatten_all()?;
    Ok(match precision {
        Precision::F32 => as_f32(&weight)?,
        Precision::Bf16 => {
            let word = |[low, high]: &[bf16; 2]| {
                u32::from(low.to_bits()) | u32::from(high.to_bits()) << 16
            };
            let values = as_bf16(&weight)?;
            let (pairs, _) = values.as_chunks();
            pairs.iter().map(word).map(f32::from_bits).collect()
        }
        Precision::Int8 => {
            let values = as_f32(&weight)?;
            let mut blocks = vec![Block::default(); values.len() / BLOCK];
            quantise(isa, &values, &mut blocks);
            let mut words = Vec::with_capacity(blocks.len() * WORDS);
            for block in blocks {
                words.extend(block.words);
                words.push(block.scale);
            }
            words
        }
    })
}

fn quantise(isa: Isa, values: &[f32], blocks: &mut [Block]) {
    isa.vectorised(
        #[inline(always)]
        || {
            for (block, values) in blocks.iter_mut().zip(values.as_chunks().0) {
                *block = Block::new(values);
            }
        },
    );
}

/// Writes the first `columns` of each row of `from` as a column of `to`.
pub fn transpose(
    from: &[f32],
    columns: usize,
    from_stride: usize,
    to: &mut [f32],
    to_stride: usize,
) {
    let rows = from.len().div_ceil(from_stride);
    for column in 0..columns {
        for (row, value) in to[column * to_stride..][..rows].iter_mut().enumerate() {
            *value = from[row * from_stride + column];
        }
    }
}

impl Linear for Packed {
    fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let rows = x.dim(0)?;
        let inputs = self.inputs;
        let x = &*Floats::new(x)?;
        if self.precision != Precision::Int8 {
            return self.product(
                rows,
                self.outputs,
                MAX_FORWARD_TASK_ROWS,
                residual,
                |tile| {
                    let x = &x[tile.rows.start * inputs..];
                    let a = Left::new(x, tile.rows.len(), inputs, inputs);
                    let b = self.panel(tile.columns.start / PANEL);
                    gemm::multiply(self.isa, a, b, Out::new(tile.values, tile.stride));
                },
            );
        }

        let mut quantised = vec![Block::default(); x.len() / BLOCK];
        pool::chunks(&mut quantised, QUANTISED_BLOCKS_PER_TASK, |index, part| {
            let start = index * QUANTISED_BLOCKS_PER_TASK * BLOCK;
            quantise(self.isa, &x[start..], part);
        });
        let blocks = inputs / BLOCK;
        self.product(
            rows,
            self.outputs,
            MAX_FORWARD_TASK_ROWS,
            residual,
            |tile| {
                let a = &quantised[tile.rows.start * blocks..tile.rows.end * blocks];
                let b = self.panel(tile.columns.start / PANEL);
                int8::multiply(self.isa, a, blocks, b, Out::new(tile.values, tile.stride));
            },
        )
    }

    fn backward(&self, dy: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let rows = dy.dim(0)?;
        let outputs = self.outputs;
        let dy = &*Floats::new(dy)?;
        // This product needs `W`, and the panels hold `Wᵀ`. To keep no second copy of the matrix,
        // each task unpacks the part that it needs, a few rows at a time.
        let compute = |tile: &mut Tile| {
            pool::scratch(UNPACKED_ROWS * tile.stride, |weights| {
                for first in (0..outputs).step_by(UNPACKED_ROWS) {
                    let depth = UNPACKED_ROWS.min(outputs - first);
                    let unpacked = weights.chunks_mut(tile.stride);
                    for (output, row) in (first..first + depth).zip(unpacked) {
                        self.read(output, tile.columns.clone(), row);
                    }
                    let dy = &dy[tile.rows.start * outputs + first..];
                    let a = Left::new(dy, tile.rows.len(), depth, outputs);
                    let b = Right::new(weights, tile.stride, tile.stride);
                    let out = Out::new(tile.values, tile.stride).accumulating(first > 0);
                    gemm::multiply(self.isa, a, b, out);
                }
            });
        };
        self.product(rows, self.inputs, MAX_BACKWARD_TASK_ROWS, residual, compute)
    }

    fn rows(&self, ids: &[u32]) -> Result<Tensor> {
        if let Some(id) = ids.iter().find(|&&id| id as usize >= self.outputs) {
            bail!("there is no row {id}");
        }
        let mut values = vec![0.0; ids.len() * self.inputs];
        pool::chunks(&mut values, self.inputs, |index, row| {
            self.read(ids[index] as usize, 0..self.inputs, row)
        });
        matrix(values, self.inputs)
    }

    fn hash(&self, hasher: &mut Sha256) -> Result<()> {
        hasher.update(bytemuck::cast_slice::<f32, u8>(&self.words));
        Ok(())
    }
}
