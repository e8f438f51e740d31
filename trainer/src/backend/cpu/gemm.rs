//! The matrix product, on one thread.
//!
//! Each output is one chain of multiply-adds in the order of the inner index. So its bits do not
//! depend on the other rows, on the tiling, or on where a product was split and resumed.

#![allow(unsafe_code)]

use super::LANES;
use super::simd::{Isa, Kernel, Vector, prefetch};

/// A `[rows, depth]` matrix whose entry `(r, k)` is `values[r * stride + k * step]`.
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

/// A `[depth, columns]` matrix of 32-bit words, with `columns` a multiple of [`LANES`].
#[derive(Clone, Copy)]
pub struct Right<'a> {
    pub words: &'a [f32],
    pub columns: usize,
    pub stride: usize,
    /// Whether a word holds a column's `bf16` of two successive rows.
    pub paired: bool,
    /// Memory to bring into the cache meanwhile.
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

/// A `[rows, columns]` matrix to write.
pub struct Out<'a> {
    pub values: &'a mut [f32],
    pub stride: usize,
    /// Whether the product is added to what is there.
    pub resume: bool,
}

impl<'a> Out<'a> {
    pub fn new(values: &'a mut [f32], stride: usize, resume: bool) -> Self {
        Self {
            values,
            stride,
            resume,
        }
    }
}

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

/// Calls `$this.tile::<$vector, ROWS, $width>` with `$rows`, at most 6, as a constant.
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
        let (rows, columns, tiles) = (self.a.rows, self.b.columns, self.a.rows.div_ceil(6));
        let ahead = &mut Prefetcher::new(
            self.b.next,
            tiles * columns / LANES * self.a.depth.div_ceil(2),
        );
        for index in 0..tiles {
            let (top, bottom) = (rows * index / tiles, rows * (index + 1) / tiles);
            let mut left = 0;
            while left < columns {
                // SAFETY: the tile lies in the matrices, whose bounds `multiply` checked.
                left += unsafe {
                    // AVX2 has only 16 registers.
                    match (columns - left) / V::LANES {
                        4.. if V::LANES != 8 => tile!(self, V, bottom - top, 4, top, left, ahead),
                        2.. => tile!(self, V, bottom - top, 2, top, left, ahead),
                        _ => tile!(self, V, bottom - top, 1, top, left, ahead),
                    }
                };
            }
        }
    }
}

impl<const PAIRED: bool> Product<'_, PAIRED> {
    /// Computes `ROWS` rows of `WIDTH` vectors in registers. Gives the number of columns.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn tile<V: Vector, const ROWS: usize, const WIDTH: usize>(
        &mut self,
        top: usize,
        left: usize,
        ahead: &mut Prefetcher,
    ) -> usize {
        let (
            Left {
                depth,
                stride,
                step,
                ..
            },
            out_stride,
        ) = (self.a, self.out.stride);
        // SAFETY: the caller promises the instructions, and that the tile lies in the matrices.
        unsafe {
            let (mut a, mut b) = (
                self.a.values.as_ptr().add(top * stride),
                self.b.words.as_ptr().add(left),
            );
            let out = self.out.values.as_mut_ptr().add(top * out_stride + left);
            let mut sums = [[V::splat(0.0); WIDTH]; ROWS];
            if self.out.resume {
                for r in 0..ROWS {
                    for c in 0..WIDTH {
                        sums[r][c] = V::load(out.add(r * out_stride + c * V::LANES));
                    }
                }
            }
            for _ in 0..if PAIRED { depth / 2 } else { depth } {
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
                        ahead.advance();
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
