//! Weights laid out once, at load, in the order that the kernels read them.

use std::ops::Range;

use candle_core::{DType, Result, Tensor, bail};
use half::bf16;
use sha2::{Digest, Sha256};

use super::gemm::{self, Left, Out, Right};
use super::int8::{self, BLOCK, Block, WORDS};
use super::pool::{self, Aligned, Tile};
use super::{Host, Isa, LANES, math, matrix};
use crate::backend::{Linear, Precision};

/// The outputs of one panel, which is one task's worth.
pub const PANEL: usize = 64;

/// `Wᵀ` in panels of `[depth, PANEL]` words; the last may be narrower. A word is one `f32`, two
/// `bf16` or four bytes of one output.
pub struct Packed {
    isa: Isa,
    precision: Precision,
    outputs: usize,
    inputs: usize,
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
                Err(error) => drop(failure.set(error)),
            }
        });
        failure.into_inner().map_or(
            Ok(Self {
                isa,
                precision,
                outputs,
                inputs,
                depth,
                words,
            }),
            Err,
        )
    }

    fn panel(&self, index: usize) -> Right<'_> {
        let mut panels = self.words[index * self.depth * PANEL..].chunks(self.depth * PANEL);
        let (words, next) = (
            panels.next().unwrap_or_default(),
            panels.next().unwrap_or_default(),
        );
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
        let (first, width) = (output / PANEL * PANEL, self.outputs.next_multiple_of(LANES));
        let (column, stride) = (
            &self.words[first * self.depth + output - first..],
            PANEL.min(width - first),
        );
        match self.precision {
            Precision::F32 => row
                .iter_mut()
                .zip(inputs)
                .for_each(|(value, k)| *value = column[k * stride]),
            Precision::Bf16 => {
                for (pair, k) in row
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(inputs.start / 2..inputs.end / 2)
                {
                    let word = column[k * stride].to_bits();
                    *pair = [f32::from_bits(word << 16), f32::from_bits(word & !0xffff)];
                }
            }
            Precision::Int8 => {
                for (value, k) in row.iter_mut().zip(inputs) {
                    let word = |index: usize| column[(k / BLOCK * WORDS + index) * stride];
                    *value =
                        f32::from(word(k % BLOCK / 4).to_ne_bytes()[k % 4] as i8) * word(WORDS - 1);
                }
            }
        }
    }

    /// A `[rows, columns]` product from tiles of at most `height` rows, with `plus` added.
    fn product(
        &self,
        (rows, columns): (usize, usize),
        height: usize,
        plus: Option<&Tensor>,
        compute: impl Fn(&mut Tile) + Sync,
    ) -> Result<Tensor> {
        let plus = plus.map(Host::new).transpose()?;
        let plus = plus.as_deref();
        // A narrow product is cut across its rows as well, so that every thread has tasks.
        let blocks = (2 * pool::threads()).div_ceil(columns.div_ceil(PANEL));
        let edges = pool::edges(rows, rows.div_ceil(blocks).clamp(12, height));
        let values = pool::tiles(&edges, columns, PANEL, |mut tile| {
            compute(&mut tile);
            let Some(plus) = plus else { return };
            self.isa.vectorised(
                #[inline(always)]
                || {
                    for (row, values) in tile.rows.zip(tile.values.chunks_mut(tile.stride)) {
                        math::add(values, &plus[row * columns..][tile.columns.clone()]);
                    }
                },
            );
        });
        matrix(values, columns)
    }
}

/// Each row of `weight` as words.
fn encode(isa: Isa, weight: &Tensor, precision: Precision) -> Result<Vec<f32>> {
    let weight = weight.flatten_all()?;
    Ok(match precision {
        Precision::F32 => weight.to_dtype(DType::F32)?.to_vec1()?,
        Precision::Bf16 => {
            let word = |[low, high]: &[bf16; 2]| {
                u32::from(low.to_bits()) | u32::from(high.to_bits()) << 16
            };
            weight
                .to_dtype(DType::BF16)?
                .to_vec1()?
                .as_chunks()
                .0
                .iter()
                .map(word)
                .map(f32::from_bits)
                .collect()
        }
        Precision::Int8 => {
            let values = weight.to_dtype(DType::F32)?.to_vec1()?;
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
    fn forward(&self, x: &Tensor, plus: Option<&Tensor>) -> Result<Tensor> {
        let (shape, inputs, x) = ((x.dim(0)?, self.outputs), self.inputs, Host::new(x)?);
        let x = &*x;
        if self.precision != Precision::Int8 {
            return self.product(shape, 192, plus, |tile| {
                let a = Left::new(
                    &x[tile.rows.start * inputs..],
                    tile.rows.len(),
                    inputs,
                    inputs,
                );
                let out = Out::new(tile.values, tile.stride, false);
                gemm::multiply(self.isa, a, self.panel(tile.columns.start / PANEL), out);
            });
        }
        const TASK: usize = 512;
        let (mut quantised, blocks) = (vec![Block::default(); x.len() / BLOCK], inputs / BLOCK);
        pool::chunks(&mut quantised, TASK, |index, part| {
            quantise(self.isa, &x[index * TASK * BLOCK..], part)
        });
        self.product(shape, 192, plus, |tile| {
            let a = &quantised[tile.rows.start * blocks..tile.rows.end * blocks];
            let out = Out::new(tile.values, tile.stride, false);
            int8::multiply(
                self.isa,
                a,
                blocks,
                self.panel(tile.columns.start / PANEL),
                out,
            );
        })
    }

    fn backward(&self, dy: &Tensor, plus: Option<&Tensor>) -> Result<Tensor> {
        // No second copy of the weights is kept: each task turns round this many outputs at a time.
        const DEPTH: usize = 512;
        let (shape, outputs, dy) = ((dy.dim(0)?, self.inputs), self.outputs, Host::new(dy)?);
        let dy = &*dy;
        self.product(shape, 384, plus, |tile| {
            pool::scratch(DEPTH * tile.stride, |weights| {
                for first in (0..outputs).step_by(DEPTH) {
                    let depth = DEPTH.min(outputs - first);
                    for (output, row) in (first..first + depth).zip(weights.chunks_mut(tile.stride))
                    {
                        self.read(output, tile.columns.clone(), row);
                    }
                    let a = Left::new(
                        &dy[tile.rows.start * outputs + first..],
                        tile.rows.len(),
                        depth,
                        outputs,
                    );
                    let b = Right::new(weights, tile.stride, tile.stride);
                    gemm::multiply(
                        self.isa,
                        a,
                        b,
                        Out::new(tile.values, tile.stride, first > 0),
                    );
                }
            });
        })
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
