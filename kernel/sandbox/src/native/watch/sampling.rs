//! Holds a native guest to its own limits and to the budget of all guests, one sample at a time.

use std::time::Duration;

use coevo_core::lock;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::{EarlyEnd, Observed, SAMPLE_INTERVAL, Watcher};
use crate::native::os;
use crate::native::process::Process;

/// The time between two samples of a guest that does nothing but wait, for its host or for memory.
const IDLE_SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

impl Observed {
    /// The time since the last call that counts against the guest.
    pub(super) fn take_elapsed(&mut self) -> Duration {
        let elapsed = self.stopwatch.take();
        let was_unwatched = self.last_seen.renew();
        self.was_interrupted |= was_unwatched;
        if self.is_paused {
            Duration::ZERO
        } else if was_unwatched {
            // The guest may have spent the gap waiting for coevo, or have been suspended with it.
            elapsed.min(SAMPLE_INTERVAL)
        } else {
            elapsed
        }
    }
}

impl Watcher {
    /// Checks the guest's processes, and gives the time until the next check.
    pub(super) fn sample(&self, process: &Process) -> Result<Duration, EarlyEnd> {
        let sample = os::sample(process.pid, process.init(), self.limits.memory);
        let memory = sample.memory;
        let pids = sample.processes.keys().copied();
        let pids: Vec<_> = pids.map(Pid::from_raw).collect();

        let mut observed = lock(&self.observed);
        observed.was_interrupted |= sample.is_stopped;
        let elapsed = observed.take_elapsed();
        let used_before = observed.meter.used();
        observed.meter.record(elapsed, sample)?;
        if let Some(signal) = self.follow_budget(&mut observed, memory)? {
            process.signal_all(&pids, signal);
        }
        let has_worked = !elapsed.is_zero() || observed.meter.used() != used_before;
        let is_resumed = !observed.is_paused && observed.stopwatch.is_running();
        if has_worked || is_resumed {
            Ok(SAMPLE_INTERVAL)
        } else {
            Ok(IDLE_SAMPLE_INTERVAL)
        }
    }

    /// Tells the budget that the guest has `memory` bytes. It gives the signal that pauses or
    /// resumes the guest, if either is due.
    fn follow_budget(
        &self,
        observed: &mut Observed,
        memory: u64,
    ) -> Result<Option<Signal>, EarlyEnd> {
        if observed.is_paused {
            observed.is_paused = self.share.must_wait();
            // A process that was being made may have missed the signal, so it is sent again.
            let signal = if observed.is_paused {
                Signal::SIGSTOP
            } else {
                Signal::SIGCONT
            };
            return Ok(Some(signal));
        }
        // A guest that is still starting must not wait, because others wait for its permit.
        if observed.start_permit.is_some() || self.share.try_use(memory) {
            return Ok(None);
        }
        // A guest can see a pause on its clock, and cannot see a fresh start.
        if observed.leaves_no_trace {
            return Err(EarlyEnd::OutgrewBudget { bytes: memory });
        }
        self.share.overran(memory);
        observed.is_paused = true;
        observed.was_interrupted = true;
        Ok(Some(Signal::SIGSTOP))
    }
}
