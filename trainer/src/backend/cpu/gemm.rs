//! The matrix product `[rows, depth] · [depth, columns]`, on one thread.
//!
//! Each output is one chain of multiply-adds in the order of the inner index. So its bits do not
//! depend on the other rows, on the tiling, or on where a product was split and resumed.

#![allow(unsafe_code)]

use super::LANES;
use super::simd::{IS_ARM, Isa, Kernel, Vector, prefetch};

/// The left operand: a `[rows, depth]` matrix whose entry `(r, k)` is
/// `values[r * stride + k * step]`.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub depth: usize,
    pub stride: usize,
    pub step: usize,
}

impl<'a> Left<'a> {
    pub fn new(values: &'a [f32], rows: usize, depth: usize, stride: usize) -> Self {
        Self {
            values,
            rows,
            depth,
            stride,
            step: 1,
        }
    }

    pub fn transposed(self) -> Self {
        Self {
            values: self.values,
            rows: self.depth,
            depth: self.rows,
            stride: self.step,
            step: self.stride,
        }
    }
}

/// The right operand: a `[depth, columns]` matrix of 32-bit words, whose rows are `stride` words
/// apart. `columns` is a multiple of [`LANES`].
#[derive(Clone, Copy)]
pub struct Right<'a> {
    pub words: &'a [f32],
    pub columns: usize,
    pub stride: usize,
    /// Whether each word holds two `bf16`, from two successive rows, in place of one `f32`.
    pub paired: bool,
    /// The operand of the next product, which is prefetched while this one runs.
    pub next: &'a [f32],
}

impl<'a> Right<'a> {
    pub fn new(words: &'a [f32], columns: usize, stride: usize) -> Self {
        Self {
            words,
            columns,
            stride,
            paired: false,
            next: &[],
        }
    }
}

/// The `[rows, columns]` matrix that takes the product.
pub struct Out<'a> {
    pub values: &'a mut [f32],
    pub stride: usize,
    /// Whether the product is added to what is there.
    pub accumulate: bool,
}

impl<'a> Out<'a> {
    /// The product overwrites `values`.
    pub fn new(values: &'a mut [f32], stride: usize) -> Self {
        Self {
            values,
            stride,
            accumulate: false,
        }
    }

    /// The product is added to `values` if `accumulate` is true.
    pub fn accumulating(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }
}

/// Writes `a·b` to `out`. The assertions here are what make the unsafe code below sound.
pub fn multiply(isa: Isa, a: Left, b: Right, out: Out) {
    let per_word = 1 + usize::from(b.paired);
    assert!(
        a.rows > 0
            && a.depth > 0
            && a.depth.is_multiple_of(per_word)
            && b.columns.is_multiple_of(LANES)
    );
    assert!((a.rows - 1) * a.stride + (a.depth - 1) * a.step < a.values.len());
    assert!((a.depth / per_word - 1) * b.stride + b.columns <= b.words.len());
    assert!((a.rows - 1) * out.stride + b.columns <= out.values.len());
    if b.paired {
        isa.run(Product::<true> { a, b, out })
    } else {
        isa.run(Product::<false> { a, b, out })
    }
}

/// Spreads the prefetching of some memory evenly over a kernel's work.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    at: *const u8,
    step: usize,
}

impl Prefetcher {
    /// Covers `memory` in `calls` calls of [`Self::advance`].
    #[inline(always)]
    pub fn new(memory: &[f32], calls: usize) -> Self {
        Self {
            at: memory.as_ptr().cast(),
            step: size_of_val(memory).div_ceil(calls),
        }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        prefetch(self.at);
        self.at = self.at.wrapping_add(self.step);
    }
}

/// The most rows whose sums are held in registers at once.
pub const MAX_TILE_ROWS: usize = 6;

/// Calls `$this.tile::<$vector, ROWS, $width>`, with `$rows` turned into the constant `ROWS`.
macro_rules! tile {
    ($this:ident, $vector:ty, $rows:expr, $width:literal, $($argument:expr),*) => {
        match $rows {
            1 => $this.tile::<$vector, 1, $width>($($argument),*),
            2 => $this.tile::<$vector, 2, $width>($($argument),*),
            3 => $this.tile::<$vector, 3, $width>($($argument),*),
            4 => $this.tile::<$vector, 4, $width>($($argument),*),
            5 => $this.tile::<$vector, 5, $width>($($argument),*),
            _ => $this.tile::<$vector, 6, $width>($($argument),*),
        }
    };
}
pub(super) use tile;

struct Product<'a, const PAIRED: bool> {
    a: Left<'a>,
    b: Right<'a>,
    out: Out<'a>,
}

impl<const PAIRED: bool> Kernel for Product<'_, PAIRED> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(mut self) {
        let rows = self.a.rows;
        let columns = self.b.columns;
        // Paired weights take two registers a vector, which leaves Arm no room for the last row.
        let tile_rows = MAX_TILE_ROWS - usize::from(IS_ARM && PAIRED);
        let tiles = rows.div_ceil(tile_rows);
        let prefetches = tiles * columns / LANES * self.a.depth.div_ceil(2);
        let prefetcher = &mut Prefetcher::new(self.b.next, prefetches);
        for index in 0..tiles {
            let top = rows * index / tiles;
            let height = rows * (index + 1) / tiles - top;
            let mut left = 0;
            while left < columns {
                // SAFETY: the tile lies in the matrices, whose bounds `multiply` checked.
                left += unsafe {
                    // AVX2, with 8 lanes, has too few registers for a tile 4 vectors wide.
                    match (columns - left) / V::LANES {
                        4.. if V::LANES != 8 => tile!(self, V, height, 4, top, left, prefetcher),
                        2.. => tile!(self, V, height, 2, top, left, prefetcher),
                        _ => tile!(self, V, height, 1, top, left, prefetcher),
                    }
                };
            }
        }
    }
}

impl<const PAIRED: bool> Product<'_, PAIRED> {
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
        let Left {
            depth,
            stride,
            step,
            ..
        } = self.a;
        let out_stride = self.out.stride;
        // SAFETY: the caller promises the instructions, and that the tile lies in the matrices.
        unsafe {
            let mut a = self.a.values.as_ptr().add(top * stride);
            let mut b = self.b.words.as_ptr().add(left);
            let out = self.out.values.as_mut_ptr().add(top * out_stride + left);
            let mut sums = [[V::splat(0.0); WIDTH]; ROWS];
            if self.out.accumulate {
                for r in 0..ROWS {
                    for c in 0..WIDTH {
                        sums[r][c] = V::load(out.add(r * out_stride + c * V::LANES));
                    }
                }
            }
            let word_rows = if PAIRED { depth / 2 } else { depth };
            for _ in 0..word_rows {
                for half in 0..=usize::from(PAIRED) {
                    let mut weights = [V::splat(0.0); WIDTH];
                    for c in 0..WIDTH {
                        let words = V::load(b.add(c * V::LANES));
                        weights[c] = match (PAIRED, half) {
                            (false, _) => words,
                            (true, 0) => words.low(),
                            (true, _) => words.high(),
                        };
                    }
                    for r in 0..ROWS {
                        let input = V::splat(*a.add(r * stride));
                        for c in 0..WIDTH {
                            sums[r][c] = sums[r][c].add_product(input, weights[c]);
                        }
                    }
                    a = a.wrapping_add(step);
                }
                b = b.wrapping_add(self.b.stride);
                if PAIRED {
                    for _ in 0..WIDTH * V::LANES / LANES {
                        prefetcher.advance();
                    }
                }
            }
            for r in 0..ROWS {
                for c in 0..WIDTH {
                    sums[r][c].store(out.add(r * out_stride + c * V::LANES));
                }
            }
        }
        WIDTH * V::LANES
    }
}
