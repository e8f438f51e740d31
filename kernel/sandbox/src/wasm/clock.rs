//! The two kinds of time that a WebAssembly guest has.
//!
//! [`TimeUsed`] is held against `limits.seconds`. It counts real processor time, and the guest
//! cannot read it. The clock that the guest can read, [`now`], is virtual and repeats exactly.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use nix::time::ClockId;
use tokio::task::yield_now;
use wasmtime::AsContext;
use wasmtime_wasi::p2::Pollable;

use super::state::{State, fuel_burned};

pub const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;
/// Every guest's wall clock starts at the first instant of 2025.
const WALL_CLOCK_START: u64 = 1_735_689_600 * NANOSECONDS_PER_SECOND;
/// The guest's clock runs at 5 billion fuel a second, about the pace of a slow machine.
const FUEL_PER_NANOSECOND: u64 = 5;
/// The fuel that moves a WebAssembly guest's clock by one second.
pub const FUEL_PER_CLOCK_SECOND: u64 = FUEL_PER_NANOSECOND * NANOSECONDS_PER_SECOND;

/// The guest's monotonic clock, in nanoseconds. It follows from fuel and sleep alone.
///
/// The fuel of tools is left out. A tool is given the item's hidden fields, and its fuel depends on
/// them, so a guest could otherwise learn of them by reading its clock before and after a call.
pub fn now(store: impl AsContext<Data = State>) -> u64 {
    let store = store.as_context();
    let state = store.data();
    let fuel = fuel_burned(&store).saturating_sub(state.tool_fuel);
    (fuel / FUEL_PER_NANOSECOND).saturating_add(state.time.slept())
}

/// The guest's wall clock, in nanoseconds since 1970.
pub fn wall_clock(store: impl AsContext<Data = State>) -> u64 {
    WALL_CLOCK_START.saturating_add(now(store))
}

/// The time that a guest has used, in nanoseconds.
#[derive(Default)]
pub struct TimeUsed {
    /// On a processor, by the guest and by its solvers and tools.
    busy: AtomicU64,
    /// Asleep. A sleep takes no real time.
    slept: AtomicU64,
}

impl TimeUsed {
    pub fn used(&self) -> Duration {
        Duration::from_nanos(self.busy.load(Ordering::Relaxed)) + Duration::from_nanos(self.slept())
    }

    pub fn charge(&self, time: Duration) {
        self.busy
            .fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }

    fn slept(&self) -> u64 {
        self.slept.load(Ordering::Relaxed)
    }

    /// Drives `guest`, and charges it the processor time of each poll. Gives nothing once it has
    /// used more than `limit`.
    pub async fn run_within<T>(
        &self,
        limit: Duration,
        guest: impl Future<Output = T>,
    ) -> Option<T> {
        let mut guest = pin!(guest);
        poll_fn(|context| {
            let start = thread_time();
            let poll = guest.as_mut().poll(context);
            self.charge(thread_time().saturating_sub(start));
            if self.used() > limit {
                Poll::Ready(None)
            } else {
                poll.map(Some)
            }
        })
        .await
    }
}

/// The processor time that this thread has used.
fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID
        .now()
        .map(Duration::from)
        .unwrap_or_default()
}

/// A sleep that moves the guest's clock and does not wait.
pub struct Timer {
    time: Arc<TimeUsed>,
    /// The guest's total of sleep at which the timer is due.
    due: u64,
}

impl Timer {
    pub fn new(state: &State, nanoseconds: u64) -> Self {
        Self {
            time: state.time.clone(),
            due: state.time.slept().saturating_add(nanoseconds),
        }
    }
}

#[async_trait]
impl Pollable for Timer {
    async fn ready(&mut self) {
        if self.time.slept() < self.due {
            // If the guest also polls a stream that is ready, that stream wins here, and no time
            // passes.
            yield_now().await;
            self.time.slept.fetch_max(self.due, Ordering::Relaxed);
            // This lets `run_within` end a guest that has slept past its limit.
            yield_now().await;
        }
    }
}
