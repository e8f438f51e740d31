//! Measures the real time that a guest spends outside host calls.

use std::time::{Duration, Instant};

pub struct Stopwatch {
    /// The time measured before `running_since`, and not yet taken.
    measured: Duration,
    /// Unset while the stopwatch is paused.
    running_since: Option<Instant>,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self {
            measured: Duration::ZERO,
            running_since: Some(Instant::now()),
        }
    }

    pub fn pause(&mut self) {
        if let Some(since) = self.running_since.take() {
            self.measured += since.elapsed();
        }
    }

    pub fn resume(&mut self) {
        self.running_since.get_or_insert_with(Instant::now);
    }

    pub fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    /// The time measured since the last call.
    pub fn take(&mut self) -> Duration {
        if let Some(since) = &mut self.running_since {
            let now = Instant::now();
            self.measured += now - *since;
            *since = now;
        }
        std::mem::take(&mut self.measured)
    }
}
