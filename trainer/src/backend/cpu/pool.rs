//! Dividing a kernel's work among rayon's threads.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Once;

use rayon::prelude::*;

use super::LANES;

const CACHE_LINE_BYTES: usize = 64;

thread_local! {
    static SCRATCH: RefCell<Vec<Aligned>> = const { RefCell::new(Vec::new()) };
}

/// A pointer to a matrix that several threads fill.
struct SharedPointer(*mut f32);
// SAFETY: each task writes only to floats that it has to itself.
unsafe impl Sync for SharedPointer {}

impl SharedPointer {
    fn get(&self) -> *mut f32 {
        self.0
    }
}

/// The first call starts the pool, with candle's choice of size: one thread for each fast core. If
/// the WebAssembly compiler has started it before, it has a thread for every core.
pub fn threads() -> usize {
    static START: Once = Once::new();
    START.call_once(candle_core::utils::init_global_threadpool);
    rayon::current_num_threads()
}

/// Runs `work` on one of the pool's threads. From any other thread, each of its many short jobs
/// would have to wake a worker and then sleep.
pub fn enter<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    threads();
    rayon::scope(|_| work())
}

/// Calls `task` with the index and the items of each of `items.chunks_mut(size)`.
pub fn chunks<T: Send>(items: &mut [T], size: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    let chunks = items.par_chunks_mut(size).enumerate();
    chunks.for_each(|(index, chunk)| task(index, chunk));
}

/// The results of `task` for each index below `tasks`, in order.
pub fn map<T: Send>(tasks: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
    (0..tasks).into_par_iter().map(&task).collect()
}

/// A part of a matrix for one task to compute. `values` starts with whatever was there before.
pub struct Tile<'a> {
    /// Which block of rows it is in.
    pub block: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// The distance between rows of `values`: the columns, rounded up to whole vectors.
    pub stride: usize,
    pub values: &'a mut [f32],
}

/// Builds a matrix of `columns` columns from tiles that are `width` wide. Block `i` of its rows
/// is `edges[i]..edges[i + 1]`.
pub fn tiles(
    edges: &[usize],
    columns: usize,
    width: usize,
    task: impl Fn(Tile) + Sync,
) -> Vec<f32> {
    assert!(edges[0] == 0 && edges.is_sorted());
    let len = edges[edges.len() - 1] * columns;
    let tiles_across = columns.div_ceil(width);
    let mut matrix = Vec::<f32>::with_capacity(len);
    let start = SharedPointer(matrix.as_mut_ptr());
    let tasks = (edges.len() - 1) * tiles_across;
    (0..tasks).into_par_iter().for_each(|index| {
        let block = index / tiles_across;
        let left = index % tiles_across * width;
        let rows = edges[block]..edges[block + 1];
        let width = width.min(columns - left);
        let stride = width.next_multiple_of(LANES);
        scratch(rows.len() * stride, |values| {
            task(Tile {
                block,
                rows: rows.clone(),
                columns: left..left + width,
                stride,
                values,
            });
            for (row, values) in rows.zip(values.chunks_exact(stride)) {
                // SAFETY: the tile lies in the matrix's allocation and overlaps no other.
                unsafe {
                    start
                        .get()
                        .add(row * columns + left)
                        .copy_from_nonoverlapping(values.as_ptr(), width)
                };
            }
        });
    });
    // SAFETY: the tiles cover the matrix, and `for_each` panics unless every one was written.
    unsafe { matrix.set_len(len) };
    matrix
}

/// The boundaries, from 0 to `rows`, that divide `rows` evenly into blocks of at most `size`.
pub fn edges(rows: usize, size: usize) -> Vec<usize> {
    let blocks = rows.div_ceil(size).max(1);
    (0..=blocks).map(|block| rows * block / blocks).collect()
}

/// Lends `task` a buffer of `len` floats, which holds whatever its last user left in it.
pub fn scratch<T>(len: usize, task: impl FnOnce(&mut [f32]) -> T) -> T {
    let spare = SCRATCH
        .with_borrow_mut(Vec::pop)
        .filter(|buffer| buffer.len() >= len);
    let mut buffer = spare.unwrap_or_else(|| Aligned::zeros(len.next_power_of_two()));
    let result = task(&mut buffer[..len]);
    SCRATCH.with_borrow_mut(|spares| spares.push(buffer));
    result
}

/// Floats that start on a cache line.
pub struct Aligned {
    buffer: Vec<f32>,
    used: Range<usize>,
}

impl Aligned {
    pub fn zeros(len: usize) -> Self {
        let buffer = vec![0.0f32; len + LANES];
        let start = buffer.as_ptr().align_offset(CACHE_LINE_BYTES).min(LANES);
        Self {
            buffer,
            used: start..start + len,
        }
    }
}

impl Deref for Aligned {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.buffer[self.used.clone()]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.buffer[self.used.clone()]
    }
}
