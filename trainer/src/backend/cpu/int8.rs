//! The matrix product in 8 bits. Weights and inputs both have a scale for every 32 values, so an
//! outlier costs only its own block's precision.

#![allow(unsafe_code)]

use super::gemm::{Out, Prefetcher, Right, tile};
use super::simd::{Isa, Kernel, Vector};
use super::{LANES, math};

/// The values that share a scale.
pub const BLOCK: usize = 32;
/// The words of a block of weights: eight of four bytes each, and then the scale.
pub const WORDS: usize = BLOCK / 4 + 1;

#[derive(Clone, Copy, Default)]
pub struct Block {
    /// Four signed bytes to a word.
    pub words: [f32; BLOCK / 4],
    pub scale: f32,
    /// The bits of the integer that undoes [`Vector::BYTE_OFFSET`].
    correction: f32,
}

impl Block {
    #[inline(always)]
    pub fn new(values: &[f32; BLOCK]) -> Self {
        // The bits of magnitudes are ordered as the magnitudes are, and integers vectorise.
        let scale = f32::from_bits(
            values
                .iter()
                .fold(0, |most, value| value.abs().to_bits().max(most)),
        ) / 127.0;
        let inverse = if scale.is_normal() { 1.0 / scale } else { 0.0 };
        let (mut bytes, mut sum) = ([0i8; BLOCK], 0);
        for (byte, value) in bytes.iter_mut().zip(values) {
            *byte = (value * inverse + math::ROUNDER).to_bits() as i8;
            sum += i32::from(*byte);
        }
        Self {
            words: bytemuck::cast(bytes),
            scale,
            correction: f32::from_bits((-128 * sum) as u32),
        }
    }
}

/// Multiplies rows of `blocks` blocks each by weights that have [`WORDS`] rows for each block.
pub fn multiply(isa: Isa, a: &[Block], blocks: usize, b: Right, out: Out) {
    let rows = a.len() / blocks;
    assert!(rows > 0 && b.columns.is_multiple_of(LANES) && !out.resume);
    assert!((blocks * WORDS - 1) * b.stride + b.columns <= b.words.len());
    assert!((rows - 1) * out.stride + b.columns <= out.values.len());
    isa.run(Product { a, blocks, b, out });
}

struct Product<'a> {
    a: &'a [Block],
    blocks: usize,
    b: Right<'a>,
    out: Out<'a>,
}

impl Kernel for Product<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(mut self) {
        let (rows, columns) = (self.a.len() / self.blocks, self.b.columns);
        let tiles = rows.div_ceil(if V::LANES == 16 { 6 } else { 4 });
        let calls = tiles * columns.div_ceil(LANES.min(2 * V::LANES)) * self.blocks * (WORDS - 1);
        let ahead = &mut Prefetcher::new(self.b.next, calls);
        for index in 0..tiles {
            let (top, bottom) = (rows * index / tiles, rows * (index + 1) / tiles);
            let mut left = 0;
            while left < columns {
                // SAFETY: the tile lies in the matrices, whose bounds `multiply` checked.
                left += unsafe {
                    match (columns - left) / V::LANES {
                        2.. => tile!(self, V, bottom - top, 2, top, left, ahead),
                        _ => tile!(self, V, bottom - top, 1, top, left, ahead),
                    }
                };
            }
        }
    }
}

impl Product<'_> {
    /// Computes `ROWS` rows of `WIDTH` vectors in registers. Gives the number of columns.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn tile<V: Vector, const ROWS: usize, const WIDTH: usize>(
        &mut self,
        top: usize,
        left: usize,
        ahead: &mut Prefetcher,
    ) -> usize {
        let (blocks, stride) = (self.blocks, self.b.stride);
        // SAFETY: the caller promises the instructions, and that the tile lies in the matrices.
        unsafe {
            let mut sums = [[V::splat(0.0); WIDTH]; ROWS];
            for block in 0..blocks {
                let a = self.a.as_ptr().add(top * blocks + block);
                let b = self.b.words.as_ptr().add(block * WORDS * stride + left);
                let mut dots = [[V::splat(0.0); WIDTH]; ROWS];
                if V::BYTE_OFFSET {
                    for r in 0..ROWS {
                        dots[r] = [V::splat((*a.add(r * blocks)).correction); WIDTH];
                    }
                }
                for word in 0..WORDS - 1 {
                    for r in 0..ROWS {
                        let inputs = V::splat((*a.add(r * blocks)).words[word]);
                        for c in 0..WIDTH {
                            dots[r][c] = dots[r][c]
                                .dot_bytes(V::load(b.add(word * stride + c * V::LANES)), inputs);
                        }
                    }
                    for _ in 0..(WIDTH * V::LANES).div_ceil(LANES) {
                        ahead.advance();
                    }
                }
                for r in 0..ROWS {
                    let input_scale = V::splat((*a.add(r * blocks)).scale);
                    for c in 0..WIDTH {
                        let scale =
                            input_scale.mul(V::load(b.add((WORDS - 1) * stride + c * V::LANES)));
                        sums[r][c] = sums[r][c].add_product(dots[r][c].integers_to_floats(), scale);
                    }
                }
            }
            for r in 0..ROWS {
                for c in 0..WIDTH {
                    sums[r][c].store(
                        self.out
                            .values
                            .as_mut_ptr()
                            .add((top + r) * self.out.stride + left + c * V::LANES),
                    );
                }
            }
        }
        WIDTH * V::LANES
    }
}
