//! Reserving the worst cost of a request before it is sent, so that a cap is never passed.
//!
//! What is paid, what is reserved and what is held for the test split never add up to more than a
//! cap. A reply is charged before its reservation ends, so no cost is ever left out of that sum.

use super::Gateway;
use super::budget::Budget;
use crate::spend::{Amount, Caps};
use crate::{Error, Result, lock};

/// A part of the caps that only its holder may spend. Drop it once the cost is charged.
pub struct Reservation<'a> {
    budget: &'a Budget,
    amount: Amount,
    /// What the caps left when it was made, were nothing in flight.
    pub(super) room: Amount,
}

impl Reservation<'_> {
    /// The caps under which another process keeps within this reservation.
    pub fn caps(&self) -> Caps {
        self.budget.caps.lowered_to(self.amount)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut holds = lock(&self.budget.holds);
        holds.reservations -= 1;
        holds.reserved = match holds.reservations {
            // This also clears what rounding has left.
            0 => Amount::default(),
            _ => holds.reserved - self.amount,
        };
        self.budget.released.notify_one();
    }
}

impl Gateway {
    /// Reserves the amount that `size` gives for the room that the caps leave. It waits for other
    /// reservations to end, and fails only if the amount does not fit with none of them.
    pub(super) async fn reserve(&self, size: impl Fn(Amount) -> Amount) -> Result<Reservation<'_>> {
        let _turn = self.budget.queue.lock().await;
        loop {
            self.admit()?;
            if let Some(reservation) = self.try_reserve(&size)? {
                return Ok(reservation);
            }
            tracing::debug!("a request waits for room under a cap");
            self.budget.released.notified().await;
        }
    }

    /// Gives nothing if the amount has to wait.
    fn try_reserve(&self, size: impl Fn(Amount) -> Amount) -> Result<Option<Reservation<'_>>> {
        let budget = &self.budget;
        let mut holds = lock(&budget.holds);
        let paid = budget.paid();
        let left = budget.caps.amount() - paid - holds.test.held(budget.caps);
        let room = left.max(Amount::default());
        let amount = size(room);
        if (holds.reserved + amount).fits(room) {
            holds.reserved = holds.reserved + amount;
            holds.reservations += 1;
            return Ok(Some(Reservation {
                budget,
                amount,
                room,
            }));
        }
        if holds.reservations > 0 {
            return Ok(None);
        }
        let stop = budget.caps.passed_by(paid + holds.test.wanted() + amount);
        Err(holds.stop_with(stop))
    }

    /// Reserves `fraction` of what the caps leave, for another process to spend.
    pub async fn reserve_part(&self, fraction: f64) -> Result<Reservation<'_>> {
        let capped = |room: f64| if room.is_finite() { room } else { 0.0 };
        let size = |room: Amount| Amount {
            dollars: fraction * capped(room.dollars),
            tokens: fraction * capped(room.tokens),
        };
        self.reserve(size).await
    }

    /// Stops the run, because a process that had all that the caps leave ended with `stop`.
    pub fn adopt_stop(&self, stop: &Error) -> Error {
        self.stop(self.budget.caps.restate(stop))
    }

    /// Answers new work with `stop` until [`release_reserve`](Self::release_reserve).
    pub fn stop(&self, stop: Error) -> Error {
        lock(&self.budget.holds).stop_with(stop)
    }
}
