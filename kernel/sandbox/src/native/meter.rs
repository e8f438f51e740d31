//! Works out what a native guest has used, from samples of its processes.
//!
//! It is given the samples and the time, and reads neither itself, so it can be tested exactly.

use std::collections::HashMap;
use std::time::Duration;

use coevo_core::abi::Status;
use coevo_core::{Allowance, Limits};

use crate::ending::Stop;

/// The most processes and threads of one guest.
pub const MAX_TASKS: u64 = 512;

/// The processes of one guest, at one moment.
#[derive(Default)]
pub struct Sample {
    /// By process id.
    pub processes: HashMap<i32, ProcessUsage>,
    /// Bytes that no file backs.
    pub memory: u64,
    /// Processes and threads.
    pub tasks: u64,
    /// Whether a signal has stopped any of them.
    pub is_stopped: bool,
}

/// One process of a sample.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ProcessUsage {
    /// Its processor time.
    pub own: Duration,
    /// That of the children that it has waited for.
    pub reaped: Duration,
    /// Whether it is on a processor or waits for one.
    pub is_runnable: bool,
}

pub struct Meter {
    limits: Limits,
    /// The processes of the latest sample.
    processes: HashMap<i32, ProcessUsage>,
    /// The processor time that samples have seen, added up process by process.
    sampled_processor: Duration,
    /// The best estimate of the guest's processor time.
    processor: Duration,
    /// Real time outside host calls.
    elapsed: Duration,
    /// The part of `elapsed` in which no process was known to want a processor.
    asleep: Duration,
    /// What the guest's solvers and tools have used.
    nested: Allowance,
}

impl Meter {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            processes: HashMap::new(),
            sampled_processor: Duration::ZERO,
            processor: Duration::ZERO,
            elapsed: Duration::ZERO,
            asleep: Duration::ZERO,
            nested: Allowance::default(),
        }
    }

    /// A nanosecond of processor time is one fuel. Time is what the guest would have taken alone:
    /// its wait for a processor is not counted.
    fn total(&self) -> Allowance {
        let own_fuel = self.processor.as_nanos() as u64;
        let own_time = self.elapsed.min(self.asleep + self.processor);
        Allowance {
            fuel: self.nested.fuel.saturating_add(own_fuel),
            time: self.nested.time + own_time,
        }
    }

    /// What the guest has used, but no more than its limits.
    pub fn used(&self) -> Allowance {
        let total = self.total();
        let most = self.limits.allowance();
        Allowance {
            fuel: total.fuel.min(most.fuel),
            time: total.time.min(most.time),
        }
    }

    pub fn left(&self) -> Allowance {
        let used = self.used();
        let most = self.limits.allowance();
        Allowance {
            fuel: most.fuel - used.fuel,
            time: most.time - used.time,
        }
    }

    /// Counts `elapsed` time outside host calls, at whose end `sample` was taken.
    pub fn record(&mut self, elapsed: Duration, sample: Sample) -> Result<(), Stop> {
        self.elapsed += elapsed;
        // The interval counts as a wait for a processor only if a runnable process was there at
        // both of its ends. Otherwise a guest could stop its clock with a chain of brief children.
        let wanted_processor = sample
            .processes
            .iter()
            .any(|(pid, usage)| usage.is_runnable && self.processes.contains_key(pid));
        if !wanted_processor {
            self.asleep += elapsed;
        }
        for (pid, usage) in &sample.processes {
            let before = self.processes.get(pid).copied().unwrap_or_default();
            self.sampled_processor += usage.own.saturating_sub(before.own);
        }
        // The kernel's total misses children that no one waits for, and the samples miss children
        // that live between two of them. So the larger of the two is taken.
        let kernel_total = sample
            .processes
            .values()
            .map(|usage| usage.own + usage.reaped)
            .sum();
        self.processor = self.processor.max(self.sampled_processor).max(kernel_total);
        self.processes = sample.processes;
        if sample.memory > self.limits.memory {
            Err(Stop::out_of_memory(&self.limits))
        } else if sample.tasks > MAX_TASKS {
            Err(Stop::Failed(
                Status::OverBudget,
                format!("it started more than {MAX_TASKS} processes and threads"),
            ))
        } else {
            self.check()
        }
    }

    /// Counts the moments after the last sample as busy, so that a short guest is not free.
    pub fn finish(&mut self, elapsed: Duration) {
        self.elapsed += elapsed;
        self.processor += elapsed;
    }

    /// Counts what a solver or a tool used.
    pub fn charge(&mut self, used: Allowance) -> Result<(), Stop> {
        self.nested.fuel = self.nested.fuel.saturating_add(used.fuel);
        self.nested.time += used.time;
        self.check()
    }

    fn check(&self) -> Result<(), Stop> {
        let left = self.left();
        if left.fuel == 0 {
            let fuel = self.limits.fuel;
            let seconds = fuel as f64 / 1e9;
            let reason = format!(
                "it burned all of its {fuel} fuel, or {seconds:.1} s of processor time \
                 (`limits.fuel`)"
            );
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

    /// The seconds and processor seconds of a guest with one process. `process` gives its id and
    /// its processor time at each second.
    fn used(is_runnable: bool, process: impl Fn(u64) -> (i32, Duration)) -> (u64, u64) {
        let mut meter = Meter::new(Limits {
            fuel: u64::MAX,
            ..Limits::default()
        });
        for second in 0..=40 {
            let (pid, own) = process(second);
            let processes = [(
                pid,
                ProcessUsage {
                    own,
                    is_runnable,
                    ..ProcessUsage::default()
                },
            )]
            .into();
            meter
                .record(
                    Duration::from_secs(second.min(1)),
                    Sample {
                        processes,
                        ..Sample::default()
                    },
                )
                .unwrap();
        }
        (
            meter.used().time.as_secs(),
            meter.used().fuel / 1_000_000_000,
        )
    }

    #[test]
    fn time_is_what_the_guest_would_take_alone() {
        let millis = Duration::from_millis;
        assert_eq!(
            used(true, |second| (1, millis(100 * second))),
            (4, 4),
            "waiting for a processor"
        );
        assert_eq!(used(false, |_| (1, millis(0))), (40, 0), "asleep");
        assert_eq!(
            used(true, |second| (1, millis(4000 * second))),
            (40, 160),
            "on four processors"
        );
    }

    #[test]
    fn children_that_no_one_waits_for_are_counted() {
        let millis = Duration::from_millis;
        assert_eq!(
            used(true, |second| (
                second as i32 / 4,
                millis(1000 * (second % 4))
            )),
            (40, 30)
        );
        assert_eq!(
            used(true, |second| (second as i32, millis(0))),
            (40, 0),
            "each too brief to measure"
        );
    }
}
