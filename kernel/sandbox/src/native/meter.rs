//! What a native guest has used, from samples of its processes. It touches neither clock nor kernel.

use std::collections::HashMap;
use std::time::Duration;

use coevo_core::abi::Status;
use coevo_core::{Allowance, Limits};

use crate::ending::Stop;

/// The most processes and threads of one guest.
pub const TASKS: u64 = 512;

/// The processes of one guest, at one moment.
#[derive(Default)]
pub struct Sample {
    /// By process id.
    pub members: HashMap<i32, Member>,
    /// Bytes that no file backs.
    pub memory: u64,
    pub tasks: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Member {
    /// Its processor time.
    pub own: Duration,
    /// That of the children that it has waited for.
    pub reaped: Duration,
    /// Whether it is on a processor or waits for one.
    pub is_runnable: bool,
}

pub struct Meter {
    limits: Limits,
    members: HashMap<i32, Member>,
    /// The processor time that samples have seen, process by process.
    seen: Duration,
    processor: Duration,
    /// Time outside host calls.
    elapsed: Duration,
    /// The part of that in which it was not known to want a processor.
    asleep: Duration,
    /// By solvers and tools.
    nested: Allowance,
}

impl Meter {
    pub fn new(limits: Limits) -> Self {
        let zero = Duration::ZERO;
        Self {
            limits,
            members: HashMap::new(),
            seen: zero,
            processor: zero,
            elapsed: zero,
            asleep: zero,
            nested: Allowance::default(),
        }
    }

    /// A nanosecond of processor time is one fuel. Time is what the guest would have taken alone:
    /// its wait for a processor is not counted.
    fn total(&self) -> Allowance {
        Allowance {
            fuel: self
                .nested
                .fuel
                .saturating_add(self.processor.as_nanos() as u64),
            time: self.nested.time + self.elapsed.min(self.asleep + self.processor),
        }
    }

    pub fn used(&self) -> Allowance {
        let (total, most) = (self.total(), self.limits.allowance());
        Allowance {
            fuel: total.fuel.min(most.fuel),
            time: total.time.min(most.time),
        }
    }

    pub fn left(&self) -> Allowance {
        let (used, most) = (self.used(), self.limits.allowance());
        Allowance {
            fuel: most.fuel - used.fuel,
            time: most.time - used.time,
        }
    }

    /// Counts `elapsed` time outside host calls, at whose end `sample` was taken.
    pub fn record(&mut self, elapsed: Duration, sample: Sample) -> Result<(), Stop> {
        self.elapsed += elapsed;
        // Only a process in two samples running is known to have waited. Briefer ones must not stop the clock.
        let waited = sample
            .members
            .iter()
            .any(|(pid, member)| member.is_runnable && self.members.contains_key(pid));
        self.asleep += if waited { Duration::ZERO } else { elapsed };
        for (pid, member) in &sample.members {
            self.seen += member.own.saturating_sub(
                self.members
                    .get(pid)
                    .map_or(Duration::ZERO, |before| before.own),
            );
        }
        // The kernel's count misses children that no one waits for, and ours misses brief ones.
        let counted = sample
            .members
            .values()
            .map(|member| member.own + member.reaped)
            .sum();
        self.processor = self.processor.max(self.seen).max(counted);
        self.members = sample.members;
        if sample.memory > self.limits.memory {
            Err(Stop::out_of_memory(&self.limits))
        } else if sample.tasks > TASKS {
            Err(Stop::Failed(
                Status::OverBudget,
                format!("it started more than {TASKS} processes and threads"),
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

    pub fn charge(&mut self, used: Allowance) -> Result<(), Stop> {
        self.nested.fuel = self.nested.fuel.saturating_add(used.fuel);
        self.nested.time += used.time;
        self.check()
    }

    fn check(&self) -> Result<(), Stop> {
        let left = self.left();
        if left.fuel == 0 {
            let (fuel, seconds) = (self.limits.fuel, self.limits.fuel as f64 / 1e9);
            let reason = format!(
                "it burned all of its {fuel} fuel, or {seconds:.1} s of processor time (`limits.fuel`)"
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

    /// The seconds and processor seconds of a guest with one process, whose id and time are given for each second.
    fn used(is_runnable: bool, process: impl Fn(u64) -> (i32, Duration)) -> (u64, u64) {
        let mut meter = Meter::new(Limits {
            fuel: u64::MAX,
            ..Limits::default()
        });
        for second in 0..=40 {
            let (pid, own) = process(second);
            let members = [(
                pid,
                Member {
                    own,
                    is_runnable,
                    ..Member::default()
                },
            )]
            .into();
            meter
                .record(
                    Duration::from_secs(second.min(1)),
                    Sample {
                        members,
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
