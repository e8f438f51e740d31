//! The matrix product in 8 bits. Weights and inputs both have a scale for every 32 values, so an
//! outlier costs only its own block's precision.

#![allow(unsafe_code)]

use super::gemm::{MAX_TILE_ROWS, Out, Prefetcher, Right, tile};
use super::simd::{IS_ARM, Isa, Kernel, Vector};
use super::{LANES, math};

/// How many values share a scale.
pub const BLOCK: usize = 32;
/// The 32-bit words in a block of weights: eight that hold four bytes each, and then the scale.
pub const WORDS: usize = BLOCK / 4 + 1;

/// [`BLOCK`] values, each quantised to a signed byte.
#[derive(Clone, Copy, Default)]
pub struct Block {
    /// Four signed bytes to a word.
    pub words: [f32; BLOCK / 4],
    pub scale: f32,
    /// The bits of the integer `-128 · sum`, which cancels what [`Vector::BYTE_OFFSET`] adds to a
    /// dot product with this block. Arm has no such offset, and skips the sum.
    correction: f32,
}

impl Block {
    #[inline(always)]
    pub fn new(values: &[f32; BLOCK]) -> Self {
        // Positive floats are ordered as their bits are, and a maximum of integers vectorises.
        let max_bits = values
            .iter()
            .fold(0, |max, value| value.abs().to_bits().max(max));
        let scale = f32::from_bits(max_bits) / 127.0;
        let inverse = if scale.is_normal() { 1.0 / scale } else { 0.0 };
        let mut bytes = [0i8; BLOCK];
        let mut sum = 0;
        for (byte, value) in bytes.iter_mut().zip(values) {
            *byte = (value * inverse + math::ROUNDER).to_bits() as i8;
            if !IS_ARM {
                sum += i32::from(*byte);
            }
        }
        Self {
            words: bytemuck::cast(bytes),
            scale,
            correction: f32::from_bits((-128 * sum) as u32),
        }
    }
}

/// Writes `a·b` to `out`. Each row of `a` is `blocks` blocks, and `b` has [`WORDS`] rows for each
/// of those blocks.
pub fn multiply(isa: Isa, a: &[Block], blocks: usize, b: Right, out: Out) {
    let rows = a.len() / blocks;
    assert!(rows > 0 && b.columns.is_multiple_of(LANES) && !out.accumulate);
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
        let rows = self.a.len() / self.blocks;
        let columns = self.b.columns;
        // A tile holds both integer and float sums, so the tallest needs 32 registers.
        let has_32_registers = IS_ARM || V::LANES == 16;
        let tile_rows = if has_32_registers { MAX_TILE_ROWS } else { 4 };
        let tiles = rows.div_ceil(tile_rows);
        let calls = tiles * columns.div_ceil(LANES.min(2 * V::LANES)) * self.blocks * (WORDS - 1);
        let prefetcher = &mut Prefetcher::new(self.b.next, calls);
        for index in 0..tiles {
            let top = rows * index / tiles;
            let height = rows * (index + 1) / tiles - top;
            let mut left = 0;
            while left < columns {
                // SAFETY: the tile lies in the matrices, whose bounds `multiply` checked.
                left += unsafe {
                    match (columns - left) / V::LANES {
                        2.. => tile!(self, V, height, 2, top, left, prefetcher),
                        _ => tile!(self, V, height, 1, top, left, prefetcher),
                    }
                };
            }
        }
    }
}

impl Product<'_> {
    /// Computes the tile at row `top` and column `left`, which has `ROWS` rows of `WIDTH` vectors,
    /// in registers. Returns the number of its columns.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn tile<V: Vector, const ROWS: usize, const WIDTH: usize>(
        &mut self,
        top: usize,
        left: usize,
        prefetcher: &mut Prefetcher,
    ) -> usize {
        let blocks = self.blocks;
        let stride = self.b.stride;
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
                            let weights = V::load(b.add(word * stride + c * V::LANES));
                            dots[r][c] = dots[r][c].dot_bytes(weights, inputs);
                        }
                    }
                    for _ in 0..(WIDTH * V::LANES).div_ceil(LANES) {
                        prefetcher.advance();
                    }
                }
                for r in 0..ROWS {
                    let input_scale = V::splat((*a.add(r * blocks)).scale);
                    for c in 0..WIDTH {
                        let weight_scales = V::load(b.add((WORDS - 1) * stride + c * V::LANES));
                        let scale = input_scale.mul(weight_scales);
                        sums[r][c] = sums[r][c].add_product(dots[r][c].integers_to_floats(), scale);
                    }
                }
            }
            for r in 0..ROWS {
                for c in 0..WIDTH {
                    let offset = (top + r) * self.out.stride + left + c * V::LANES;
                    sums[r][c].store(self.out.values.as_mut_ptr().add(offset));
                }
            }
        }
        WIDTH * V::LANES
    }
}
