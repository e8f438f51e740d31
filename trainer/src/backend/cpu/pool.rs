//! A thread pool for jobs that last microseconds.
//!
//! A job is a number of tasks. The calling thread runs tasks too, and takes over those that no
//! worker has begun. If another process takes a worker's core in the middle of a task, the caller
//! has to wait for it. It then works alone for a while, so that such waits stay rare.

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

/// How long a worker looks for the next job before it sleeps.
const SPIN: Duration = Duration::from_micros(300);
/// A worker that keeps the caller waiting this much longer than two tasks take has lost its core.
const STALL_MARGIN: Duration = Duration::from_millis(1);
/// After a stall the caller works alone for this many times the wait, up to [`MAX_TIME_ALONE`].
const TIME_ALONE_PER_WAIT: u32 = 8;
const MAX_TIME_ALONE: Duration = Duration::from_millis(200);
const CACHE_LINE_BYTES: usize = 64;

static LATEST_JOB: Mutex<Option<Arc<Job>>> = Mutex::new(None);
static JOBS_POSTED: AtomicUsize = AtomicUsize::new(0);
static WORKERS: LazyLock<Vec<Thread>> = LazyLock::new(|| {
    let spawn = |thread_index| {
        thread::Builder::new()
            .name("coevo-kernels".into())
            .spawn(move || worker_loop(thread_index))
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

/// The tasks that one thread starts on. They are consecutive, so each can prefetch for the next.
/// The alignment gives each counter a cache line of its own.
#[repr(align(64))]
struct TaskRange {
    next: AtomicUsize,
    end: usize,
}

struct Job {
    /// This pointer dangles once every task is finished.
    task: SharedPointer<dyn Fn(usize) + Sync>,
    ranges: Vec<TaskRange>,
    finished: AtomicUsize,
    panicked: AtomicBool,
}

/// A raw pointer that may cross threads. Each use says why it does not race.
struct SharedPointer<T: ?Sized>(*mut T);
// SAFETY: it points only to a `Sync` closure, or to `Send` values that each task has to itself.
unsafe impl<T: ?Sized> Send for SharedPointer<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized> Sync for SharedPointer<T> {}

impl<T: ?Sized> SharedPointer<T> {
    fn get(&self) -> *mut T {
        self.0
    }
}

impl Job {
    /// Runs the tasks left in this thread's own range, and then in the others. Returns how many.
    fn work(&self, thread_index: usize) -> usize {
        let mut count = 0;
        for range in self
            .ranges
            .iter()
            .cycle()
            .skip(thread_index)
            .take(self.ranges.len())
        {
            loop {
                let index = range.next.fetch_add(1, Relaxed);
                if index >= range.end {
                    break;
                }
                // SAFETY: the closure lives until `run` returns, and `run` waits until this task is
                // counted as finished.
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

fn worker_loop(thread_index: usize) {
    let mut seen = 0;
    loop {
        let idle = Instant::now();
        while JOBS_POSTED.load(Acquire) == seen {
            if idle.elapsed() < SPIN {
                std::hint::spin_loop()
            } else {
                thread::park()
            }
        }
        seen = JOBS_POSTED.load(Acquire);
        let job = lock(&LATEST_JOB).clone();
        if let Some(job) = job {
            job.work(thread_index);
        }
    }
}

pub fn threads() -> usize {
    WORKERS.len() + 1
}

/// Calls `task` once with each index below `tasks`.
fn run(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let started = Instant::now();
    let threads = threads();
    if tasks < 2 || threads < 2 || ALONE_UNTIL.get().is_some_and(|until| started < until) {
        (0..tasks).for_each(task);
        return;
    }
    // SAFETY: only the lifetime changes, and `Job::work` follows the pointer only while this
    // function waits below.
    let task: &'static (dyn Fn(usize) + Sync) = unsafe { std::mem::transmute(task) };
    let range = |thread_index: usize| TaskRange {
        next: (tasks * thread_index / threads).into(),
        end: tasks * (thread_index + 1) / threads,
    };
    let job = Arc::new(Job {
        task: SharedPointer(std::ptr::from_ref(task).cast_mut()),
        ranges: (0..threads).map(range).collect(),
        finished: 0.into(),
        panicked: false.into(),
    });
    *lock(&LATEST_JOB) = Some(job.clone());
    JOBS_POSTED.fetch_add(1, Release);
    WORKERS.iter().take(tasks - 1).for_each(Thread::unpark);

    let own_tasks = job.work(0);
    let waiting = Instant::now();
    while job.finished.load(Acquire) < tasks {
        if waiting.elapsed() < SPIN {
            std::hint::spin_loop()
        } else {
            thread::yield_now()
        }
    }
    let waited = waiting.elapsed();
    let one_task = (waiting - started) / own_tasks.max(1) as u32;
    if waited > STALL_MARGIN + 2 * one_task {
        let time_alone = (TIME_ALONE_PER_WAIT * waited).min(MAX_TIME_ALONE);
        ALONE_UNTIL.set(Some(Instant::now() + time_alone));
    }
    assert!(!job.panicked.load(Relaxed), "a kernel panicked");
}

/// Calls `task` with the index and the items of each of `items.chunks_mut(size)`.
pub fn chunks<T: Send>(items: &mut [T], size: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    let len = items.len();
    let start = SharedPointer(items.as_mut_ptr());
    run(len.div_ceil(size), &|index| {
        let at = index * size;
        // SAFETY: the range lies in `items`, and no other index touches it.
        let chunk =
            unsafe { std::slice::from_raw_parts_mut(start.get().add(at), size.min(len - at)) };
        task(index, chunk);
    });
}

/// The results of `task` for each index below `tasks`, in order.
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
    let len = edges[edges.len() - 1] * columns;
    let tiles_across = columns.div_ceil(width);
    let mut matrix = Vec::<f32>::with_capacity(len);
    let start = SharedPointer(matrix.as_mut_ptr());
    run((edges.len() - 1) * tiles_across, &|index| {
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
    // SAFETY: the tiles cover the matrix, and `run` panics unless every one was written.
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
