//! Whose fault a failure is: that one request's, or the server's.
//!
//! A request is blamed only if it fails again and again while a probe, the plainest request of its
//! kind, succeeds after each failure. Only then does the failure become an item's result.
//!
//! A server that is short of memory may break on every real request, and still answer so small a
//! probe. So the last probe but one repeats a request that the server has answered before.

use crate::failure::{Failure, Fault};

/// A server that fails at random passes so many rounds, at the very worst, once in 30,000 times.
const ROUNDS_FOR_ERROR: u32 = 7;
/// A refusal is the server's own judgement. The second round rules out a block that just ended.
const ROUNDS_FOR_REFUSAL: u32 = 2;
/// Each attempt that timed out may have been billed.
const ROUNDS_FOR_TIMEOUT: u32 = 2;

/// The evidence against one request.
#[derive(Default)]
pub struct Suspicion {
    /// That of its last failure.
    fault: Option<Fault>,
    /// The rounds in a row in which it failed so, and the probe then succeeded.
    rounds: u32,
}

impl Suspicion {
    /// Adds `failure`, and says whether a probe could show whose fault it is.
    pub fn needs_probe(&mut self, failure: &Failure) -> bool {
        // A lone failure is common, and one more attempt settles it.
        let is_repeated = self.fault.replace(failure.fault) == Some(failure.fault);
        let needs_probe = is_repeated && rounds_needed(failure).is_some();
        if !needs_probe {
            self.clear();
        }
        needs_probe
    }

    /// Whether the probe after `failure` should repeat a real request.
    pub fn needs_real_probe(&self, failure: &Failure) -> bool {
        let is_breakage = failure.fault == Fault::Transient && !failure.is_refusal();
        // A round follows it, in case the server has recovered since the request last failed.
        is_breakage && self.rounds + 2 == ROUNDS_FOR_ERROR
    }

    /// Adds that the probe after `failure` succeeded, and says whether that settles it.
    pub fn is_confirmed(&mut self, failure: &Failure) -> bool {
        self.rounds += 1;
        rounds_needed(failure).is_some_and(|needed| self.rounds >= needed)
    }

    /// Adds that the server was at fault.
    pub fn clear(&mut self) {
        self.rounds = 0;
    }
}

/// The rounds that show a request to be the cause of `failure`, if one can be.
fn rounds_needed(failure: &Failure) -> Option<u32> {
    match failure.fault {
        _ if failure.is_refusal() => Some(ROUNDS_FOR_REFUSAL),
        Fault::Transient => Some(ROUNDS_FOR_ERROR),
        Fault::Timeout => Some(ROUNDS_FOR_TIMEOUT),
        _ => None,
    }
}
