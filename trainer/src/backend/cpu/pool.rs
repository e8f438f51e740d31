//! A thread pool for jobs that last microseconds.
//!
//! The caller works too, and never waits for a helper that has not begun. When another process
//! takes a helper's core in the middle of a task, the caller works alone for a while, so a busy
//! machine costs a core and no more.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use coevo_core::lock;

use super::LANES;

/// How long a helper looks for the next job before it sleeps.
const SPIN: Duration = Duration::from_micros(300);
/// A helper that is this much later than a task explains has lost its core.
const STALL: Duration = Duration::from_millis(1);

static LATEST: Mutex<Option<Arc<Job>>> = Mutex::new(None);
static POSTED: AtomicUsize = AtomicUsize::new(0);
static HELPERS: LazyLock<Vec<Thread>> = LazyLock::new(|| {
    let spawn = |seat| {
        thread::Builder::new()
            .name("coevo-kernels".into())
            .spawn(move || help(seat))
            .ok()
    };
    (1..candle_core::utils::get_num_threads())
        .map_while(spawn)
        .map(|handle| handle.thread().clone())
        .collect()
});

thread_local! {
    static ALONE_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
    static SCRATCH: RefCell<Vec<Aligned>> = const { RefCell::new(Vec::new()) };
}

/// The tasks that one thread starts on. They are neighbours, so it can prefetch for the next.
#[repr(align(64))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

struct Job {
    /// Dangles once every task is finished.
    task: Shared<dyn Fn(usize) + Sync>,
    shares: Vec<Share>,
    finished: AtomicUsize,
    panicked: AtomicBool,
}

/// A pointer whose users have agreed how to share it.
struct Shared<T: ?Sized>(*mut T);
// SAFETY: it points only to a `Sync` closure, or to `Send` values that each task has to itself.
unsafe impl<T: ?Sized> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized> Sync for Shared<T> {}

impl<T: ?Sized> Shared<T> {
    fn get(&self) -> *mut T {
        self.0
    }
}

impl Job {
    /// Runs tasks from share `seat` and then from the others. Gives their number.
    fn work(&self, seat: usize) -> usize {
        let mut count = 0;
        for share in self
            .shares
            .iter()
            .cycle()
            .skip(seat)
            .take(self.shares.len())
        {
            while let Some(index) =
                Some(share.next.fetch_add(1, Relaxed)).filter(|&index| index < share.end)
            {
                // SAFETY: `run` does not return, so the closure lives, until this task is counted.
                let task = unsafe { &*self.task.get() };
                if catch_unwind(AssertUnwindSafe(|| task(index))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                count += 1;
            }
        }
        self.finished.fetch_add(count, Release);
        count
    }
}

fn help(seat: usize) {
    let mut seen = 0;
    loop {
        let idle = Instant::now();
        while POSTED.load(Acquire) == seen {
            if idle.elapsed() < SPIN {
                std::hint::spin_loop()
            } else {
                thread::park()
            }
        }
        seen = POSTED.load(Acquire);
        let job = lock(&LATEST).clone();
        job.map(|job| job.work(seat));
    }
}

pub fn threads() -> usize {
    HELPERS.len() + 1
}

/// Calls `task` once with each index below `tasks`.
fn run(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let (started, threads) = (Instant::now(), threads());
    if tasks < 2 || threads < 2 || ALONE_UNTIL.get().is_some_and(|until| started < until) {
        return (0..tasks).for_each(task);
    }
    // SAFETY: only the lifetime changes, and `Job::work` follows the pointer only while we wait below.
    let task: &'static (dyn Fn(usize) + Sync) = unsafe { std::mem::transmute(task) };
    let share = |seat: usize| Share {
        next: (tasks * seat / threads).into(),
        end: tasks * (seat + 1) / threads,
    };
    let job = Arc::new(Job {
        task: Shared(std::ptr::from_ref(task).cast_mut()),
        shares: (0..threads).map(share).collect(),
        finished: 0.into(),
        panicked: false.into(),
    });
    *lock(&LATEST) = Some(job.clone());
    POSTED.fetch_add(1, Release);
    HELPERS.iter().take(tasks - 1).for_each(Thread::unpark);

    let own = job.work(0);
    let waiting = Instant::now();
    while job.finished.load(Acquire) < tasks {
        if waiting.elapsed() < SPIN {
            std::hint::spin_loop()
        } else {
            thread::yield_now()
        }
    }
    let (waited, one_task) = (waiting.elapsed(), (waiting - started) / own.max(1) as u32);
    if waited > STALL + 2 * one_task {
        ALONE_UNTIL.set(Some(
            Instant::now() + (8 * waited).min(Duration::from_millis(200)),
        ));
    }
    assert!(!job.panicked.load(Relaxed), "a kernel panicked");
}

/// Calls `task` with the index and the items of each of `items.chunks_mut(size)`.
pub fn chunks<T: Send>(items: &mut [T], size: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    let (len, start) = (items.len(), Shared(items.as_mut_ptr()));
    run(len.div_ceil(size), &|index| {
        let at = index * size;
        // SAFETY: the range lies in `items`, and no other index touches it.
        task(index, unsafe {
            std::slice::from_raw_parts_mut(start.get().add(at), size.min(len - at))
        });
    });
}

pub fn map<T: Send>(tasks: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let mut results: Vec<_> = (0..tasks).map(|_| None).collect();
    chunks(&mut results, 1, |index, result| {
        result[0] = Some(task(index))
    });
    results.into_iter().flatten().collect()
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
    let (len, across) = (edges[edges.len() - 1] * columns, columns.div_ceil(width));
    let mut matrix = Vec::<f32>::with_capacity(len);
    let start = Shared(matrix.as_mut_ptr());
    run((edges.len() - 1) * across, &|index| {
        let (block, left) = (index / across, index % across * width);
        let (rows, width) = (edges[block]..edges[block + 1], width.min(columns - left));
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
    // SAFETY: the tiles cover the matrix, and `run` panics unless every one was written.
    unsafe { matrix.set_len(len) };
    matrix
}

/// Edges that divide `rows` evenly into blocks of at most `size`.
pub fn edges(rows: usize, size: usize) -> Vec<usize> {
    let blocks = rows.div_ceil(size).max(1);
    (0..=blocks).map(|block| rows * block / blocks).collect()
}

/// Lends `len` floats of no particular value.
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
        let start = buffer.as_ptr().align_offset(64).min(LANES);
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
