//! The part of each cap that the search leaves for scoring the test split.
//!
//! The search says what it expects the test to cost. The gateway adds headroom, since even the
//! test's last request is sent only if its worst cost fits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Gateway;
use super::entries::SINGLETON;
use crate::service::journal::{Entry, Journal};
use crate::spend::{Amount, Caps};
use crate::{Result, lock};

#[derive(Default)]
pub(super) struct TestReserve {
    expected: Amount,
    /// The worst cost of the dearest request that a guest or a verifier has made.
    headroom: Amount,
    /// Whether the caps had room for all of it when it was set.
    is_affordable: bool,
    time: ReservedTime,
    /// How many replies the cache has lacked, and how long they took in all.
    replies: u32,
    waited: Duration,
}

impl TestReserve {
    /// A reserve that holds nothing yet, and knows the headroom of earlier executions.
    pub fn stored(journal: &dyn Journal) -> Result<Self> {
        let Headroom(headroom) = journal.get(SINGLETON)?.unwrap_or_default();
        Ok(Self {
            headroom,
            ..Self::default()
        })
    }

    fn with_headroom(&self, expected: Amount) -> Amount {
        if expected == Amount::default() {
            return expected;
        }
        expected + self.headroom
    }

    pub fn seconds(&self) -> f64 {
        let mean_wait = self.waited / self.replies.max(1);
        self.time.seconds + self.time.waits * mean_wait.as_secs_f64()
    }

    pub fn wanted(&self) -> Amount {
        self.with_headroom(self.expected)
    }

    /// A test that the caps cannot pay for gets at most half of them, so the search has some.
    pub fn held(&self, caps: Caps) -> Amount {
        if self.is_affordable {
            self.wanted()
        } else {
            self.wanted().min(caps.amount() * 0.5)
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Headroom(Amount);

impl Entry for Headroom {
    const KIND: &'static str = "headroom";
}

/// The time that the test is expected to take.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct ReservedTime {
    seconds: f64,
    /// How many replies in a row it will wait for besides.
    waits: f64,
}

impl Entry for ReservedTime {
    const KIND: &'static str = "reserve";
}

impl Gateway {
    /// Fails unless the caps still have room for a test that is `expected` to cost so much.
    pub fn afford_test(&self, expected: Amount) -> Result<()> {
        let needed = lock(&self.budget.holds).test.with_headroom(expected);
        self.budget.caps.check(self.budget.paid() + needed)
    }

    /// Keeps the search from what the test is `expected` to cost, in place of any earlier amount.
    pub fn reserve_for_test(&self, expected: Amount) {
        let is_affordable = self.afford_test(expected).is_ok();
        tracing::info!(?expected, is_affordable, "reserving for the test split");
        let test = &mut lock(&self.budget.holds).test;
        test.expected = expected;
        test.is_affordable = is_affordable;
    }

    /// Whether all that was last reserved for the test is held.
    pub fn holds_whole_test(&self) -> bool {
        lock(&self.budget.holds).test.is_affordable
    }

    /// Keeps the search from so many `seconds`, and from the time of so many `waits` for a reply
    /// that the cache lacks. Both are measured once in a run; a resumed run reads them from the
    /// journal.
    pub fn reserve_time(&self, seconds: f64, waits: f64) -> Result<()> {
        let stored = self.journal.get(SINGLETON)?;
        let reserved = stored.unwrap_or(ReservedTime { seconds, waits });
        lock(&self.budget.holds).test.time = reserved;
        self.journal.put(SINGLETON, &reserved)
    }

    /// Records how long a guest or a verifier waited for a reply that the cache lacked.
    pub(super) fn record_wait(&self, wait: Duration) {
        let test = &mut lock(&self.budget.holds).test;
        test.replies += 1;
        test.waited += wait;
    }

    /// Lets the rest of each cap be spent.
    pub fn release_reserve(&self) {
        let mut holds = lock(&self.budget.holds);
        holds.test.expected = Amount::default();
        holds.test.time = ReservedTime::default();
        holds.stop = None;
    }

    /// Makes the headroom enough for a request whose worst cost is `worst`.
    pub(super) fn raise_headroom(&self, worst: Amount) -> Result<()> {
        let test = &mut lock(&self.budget.holds).test;
        if worst.fits(test.headroom) {
            return Ok(());
        }
        test.headroom = test.headroom.max(worst);
        self.journal.put(SINGLETON, &Headroom(test.headroom))
    }
}
