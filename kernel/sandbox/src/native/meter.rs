//! What a native guest has used, from samples of its processes. It touches neither clock nor kernel.

use std::time::Duration;

use coevo_core::abi::Status;
use coevo_core::{Allowance, Limits};

use crate::ending::Stop;

/// The most processes and threads of one guest.
pub const TASKS: u64 = 512;

/// The processes of one guest, at one moment.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// Since they started.
    pub processor: Duration,
    /// Bytes that no file backs.
    pub memory: u64,
    pub tasks: u64,
    /// Whether any is on a processor or waits for one.
    pub is_runnable: bool,
}

pub struct Meter {
    limits: Limits,
    processor: Duration,
    /// Time outside host calls.
    elapsed: Duration,
    /// The part of that in which it had nothing to run.
    asleep: Duration,
    /// By solvers and tools.
    nested: Allowance,
}

impl Meter {
    pub fn new(limits: Limits) -> Self {
        let zero = Duration::ZERO;
        Self { limits, processor: zero, elapsed: zero, asleep: zero, nested: Allowance::default() }
    }

    /// A nanosecond of processor time is one fuel. Time is what the guest would have taken alone:
    /// its wait for a processor is not counted.
    fn total(&self) -> Allowance {
        Allowance {
            fuel: self.nested.fuel.saturating_add(self.processor.as_nanos() as u64),
            time: self.nested.time + self.elapsed.min(self.asleep + self.processor),
        }
    }

    pub fn used(&self) -> Allowance {
        let (total, most) = (self.total(), self.limits.allowance());
        Allowance { fuel: total.fuel.min(most.fuel), time: total.time.min(most.time) }
    }

    pub fn left(&self) -> Allowance {
        let (used, most) = (self.used(), self.limits.allowance());
        Allowance { fuel: most.fuel - used.fuel, time: most.time - used.time }
    }

    /// Counts `elapsed` time outside host calls, at whose end `sample` was taken.
    pub fn record(&mut self, elapsed: Duration, sample: Sample) -> Result<(), Stop> {
        self.elapsed += elapsed;
        self.asleep += if sample.is_runnable { Duration::ZERO } else { elapsed };
        self.processor = self.processor.max(sample.processor);
        if sample.memory > self.limits.memory {
            Err(Stop::out_of_memory(&self.limits))
        } else if sample.tasks > TASKS {
            Err(Stop::Failed(Status::OverBudget, format!("it started more than {TASKS} processes and threads")))
        } else {
            self.check()
        }
    }

    /// Counts the moments after the last sample as busy, so that a short guest is not free.
    pub fn finish(&mut self, elapsed: Duration) {
        self.elapsed += elapsed;
        self.processor += elapsed;
    }

    pub fn charge(&mut self, used: Allowance) -> Result<(), Stop> {
        self.nested.fuel = self.nested.fuel.saturating_add(used.fuel);
        self.nested.time += used.time;
        self.check()
    }

    fn check(&self) -> Result<(), Stop> {
        let left = self.left();
        if left.fuel == 0 {
            let (fuel, seconds) = (self.limits.fuel, self.limits.fuel as f64 / 1e9);
            let reason =
                format!("it burned all of its {fuel} fuel, or {seconds:.1} s of processor time (`limits.fuel`)");
            Err(Stop::Failed(Status::OutOfFuel, reason))
        } else if left.time.is_zero() {
            Err(Stop::timeout(&self.limits))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_is_what_the_guest_would_take_alone() {
        let seconds = Duration::from_secs;
        let time = |elapsed, processor, is_runnable| {
            let mut meter = Meter::new(Limits::default());
            meter
                .record(seconds(elapsed), Sample { processor: seconds(processor), is_runnable, ..Sample::default() })
                .unwrap();
            meter.used().time.as_secs()
        };
        assert_eq!(time(50, 1, true), 1, "waiting for a processor");
        assert_eq!(time(50, 1, false), 50, "asleep");
        assert_eq!(time(2, 8, true), 2, "on four processors");
    }
}
