//! When the next request may start. It reads no clock, so a test can play out hours in no time.
//!
//! Requests start at least a `gap` apart. There is none until the server says that it has too many.
//! Each such refusal widens the gap and each start narrows it, so the pace stays near the server's
//! limit, whether that counts requests, tokens or requests in flight.

use std::time::{Duration, Instant};

/// The least pause after a refusal, and the least gap that one leaves.
const LEAST_WAIT: Duration = Duration::from_millis(10);
/// The first pause is short, because the gap was nearly right. It doubles while refusals go on.
const LONGEST_FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The most by which refusals in a row multiply the gap. A limit that resets once a minute refuses
/// for a long time, which says little about the pace.
const WIDENING: f64 = 1.5;
/// The share by which a start narrows the gap, for each start since the last refusal.
const NARROWING_BY_START: f64 = 0.01;
/// And for each second of the gap, so that refusals at random cannot bring the pace to a halt.
const NARROWING_BY_SECOND: f64 = 0.01;
const MOST_NARROWING: f64 = 0.3;
/// Timers cannot keep a shorter gap.
const LEAST_GAP: Duration = Duration::from_millis(1);
/// `Retry-After` is rounded up to this.
const ROUNDING: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Pace {
    gap: Duration,
    next_start: Instant,
    /// Until when the server has asked for no request.
    held_until: Instant,
    /// The last pause, and the widest that the gap may get while refusals follow it directly.
    pause: Duration,
    widest_gap: Duration,
    /// Counts the times that the pace was lowered. Requests from before the last one say nothing
    /// about the present pace.
    round: u64,
    starts_in_round: u32,
    in_flight: usize,
    /// The most requests in flight. It falls when requests time out.
    window: f64,
}

/// What a request knows of the pace at which it started.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    round: u64,
    is_first_of_round: bool,
    gap: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Wait {
    Until(Instant),
    /// Until a request ends.
    ForRoom,
}

/// What the end of a request shows about the server's load.
#[derive(Clone, Copy, Debug)]
pub enum Load {
    Unknown,
    /// It replied.
    Light,
    /// It refused the request as one too many, and may have named a wait.
    Limited(Option<Duration>),
    /// It took the request and did not reply in time.
    Swamped,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            gap: Duration::ZERO,
            next_start: now,
            held_until: now,
            pause: Duration::ZERO,
            widest_gap: Duration::ZERO,
            round: 0,
            starts_in_round: 0,
            in_flight: 0,
            window: f64::INFINITY,
        }
    }

    /// Starts a request, unless it has to wait.
    pub fn start(&mut self, now: Instant) -> Result<Ticket, Wait> {
        let due = self.next_start.max(self.held_until);
        if now < due {
            return Err(Wait::Until(due));
        }
        if (self.in_flight + 1) as f64 > self.window {
            return Err(Wait::ForRoom);
        }
        let ticket = Ticket {
            round: self.round,
            is_first_of_round: self.starts_in_round == 0,
            gap: self.gap,
        };
        self.in_flight += 1;
        self.starts_in_round = self.starts_in_round.saturating_add(1);
        self.next_start = now + self.gap;
        self.narrow_gap();
        Ok(ticket)
    }

    fn narrow_gap(&mut self) {
        let share = NARROWING_BY_START * f64::from(self.starts_in_round)
            + NARROWING_BY_SECOND * self.gap.as_secs_f64();
        self.gap = self.gap.mul_f64(1.0 - share.min(MOST_NARROWING));
        if self.gap < LEAST_GAP {
            self.gap = Duration::ZERO;
        }
    }

    /// Ends the request that has `ticket`.
    pub fn end(&mut self, ticket: Ticket, load: Load, now: Instant) {
        let is_current = ticket.round == self.round;
        match load {
            Load::Light => self.window += 1.0 / self.window,
            Load::Limited(asked) => {
                // The request itself waits the whole time. Others try whether it was rounded up.
                let hold = asked.unwrap_or_default().saturating_sub(ROUNDING);
                self.held_until = self.held_until.max(now + hold);
                if is_current {
                    self.slow_down(ticket, now);
                }
            }
            Load::Swamped if is_current => {
                self.window = (self.in_flight as f64 / 2.0).max(1.0);
                self.begin_round();
            }
            Load::Swamped | Load::Unknown => {}
        }
        self.in_flight -= 1;
    }

    fn slow_down(&mut self, refused: Ticket, now: Instant) {
        if refused.is_first_of_round && !self.pause.is_zero() {
            self.pause = LONGEST_PAUSE.min(2 * self.pause);
        } else {
            self.pause = (refused.gap / 4).clamp(LEAST_WAIT, LONGEST_FIRST_PAUSE);
            self.widest_gap = refused.gap.mul_f64(WIDENING).max(LEAST_WAIT);
        }
        self.gap = self.widest_gap.min(refused.gap + self.pause);
        self.next_start = now + self.pause;
        self.begin_round();
    }

    fn begin_round(&mut self) {
        self.round += 1;
        self.starts_in_round = 0;
    }
}

#[cfg(test)]
mod tests;
