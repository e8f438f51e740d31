//! Loops over a row that vectorise inside [`Isa::vectorised`](super::Isa::vectorised). Sums are
//! kept in 16 lanes whatever the registers' width, so their bits are the same everywhere.

use super::LANES;

/// Adding 1.5·2²³ rounds a small float to an integer, which is left in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// `eˣ` to within 3 parts in 10⁷. It is exactly 0 below -87 and stops growing at 88.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // These add up to ln 2. The first has so few bits that its multiples are exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    // With `x = n·ln 2 + r` for an integer `n`, `eˣ = 2ⁿ·eʳ`. `r` is small, so a short series
    // gives `eʳ`, and `2ⁿ` is made by writing `n` into a float's exponent.
    let capped = if x > 88.0 { 88.0 } else { x };
    let rounded = capped * std::f32::consts::LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = capped - n * LN_2_HIGH - n * LN_2_LOW;
    let tail = 1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0)));
    let two_to_n = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < -87.0 {
        0.0
    } else {
        (1.0 + r * (1.0 + r * (0.5 + r * tail))) * two_to_n
    }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// Folds `term(a[i], b[i])` for every `i` with `join`, in a fixed order.
#[inline(always)]
fn reduce(
    a: &[f32],
    b: &[f32],
    start: f32,
    term: impl Fn(f32, f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (a, a_rest) = a.as_chunks::<LANES>();
    let (b, b_rest) = b.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for (a, b) in a.iter().zip(b) {
        for i in 0..LANES {
            lanes[i] = join(lanes[i], term(a[i], b[i]));
        }
    }
    // Without this barrier, the compiler gives the loop above the narrow vectors that suit the
    // loop below.
    let mut lanes = std::hint::black_box(lanes);
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            lanes[i] = join(lanes[i], lanes[i + half]);
        }
    }
    a_rest
        .iter()
        .zip(b_rest)
        .fold(lanes[0], |joined, (&a, &b)| join(joined, term(a, b)))
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    reduce(a, b, 0.0, |a, b| a * b, |a, b| a + b)
}

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    reduce(values, values, 0.0, |a, _| a, |a, b| a + b)
}

#[inline(always)]
pub fn max(values: &[f32]) -> f32 {
    reduce(
        values,
        values,
        f32::NEG_INFINITY,
        |a, _| a,
        |a, b| if a > b { a } else { b },
    )
}

#[inline(always)]
pub fn add(to: &mut [f32], values: &[f32]) {
    for (to, value) in to.iter_mut().zip(values) {
        *to += value;
    }
}

#[inline(always)]
pub fn scale(values: &mut [f32], by: f32) {
    for value in values {
        *value *= by;
    }
}
