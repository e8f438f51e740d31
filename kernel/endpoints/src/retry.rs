//! Whether to try again, and when. This is the only retry layer in coevo.

use std::time::{Duration, Instant, SystemTime};

use reqwest::header::HeaderMap;

use crate::failure::{Failure, Fault};

/// How long an outage is waited out, where the settings do not say.
pub const PATIENCE: Duration = Duration::from_secs(900);
/// For a server that has never responded, which is most likely absent.
const RETRIES_IF_ABSENT: u32 = 2;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// While the server replies to others, a request's wait doubles only this often.
const DOUBLINGS_AMID_REPLIES: u32 = 3;
/// A server that asks for very short waits is believed this many times in a row.
const TRUSTED_WAITS: u32 = 10;
/// How often a request may meet a rate limit while others get through, before it is taken to be
/// too large for that limit.
const REFUSALS_IN_TURN: u32 = 20;
/// The largest share by which a wait is varied, so that requests do not all return at once.
const JITTER: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    RetryIn(Duration),
    GiveUp,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// The `retries` setting.
    pub retries: Option<u32>,
    /// The `patience` setting.
    pub patience: Option<Duration>,
    /// Whether the server has ever responded, if only with an error.
    pub has_responded: bool,
}

/// The failures of one request since the server last replied to any like it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streak {
    pub failures: u32,
    /// The time since the first of them.
    pub duration: Duration,
    began: Option<Instant>,
    /// How many streaks the request had before this one.
    earlier_streaks: u32,
}

impl Streak {
    /// Adds a failure at the time `now`. A `last_reply` since the streak began starts a new one.
    pub fn add(&mut self, now: Instant, last_reply: Option<Instant>) {
        if self.began.is_some_and(|began| Some(began) < last_reply) {
            self.earlier_streaks += 1;
            self.failures = 0;
            self.began = None;
        }
        self.failures += 1;
        self.duration = now - *self.began.get_or_insert(now);
    }

    /// Gives back the retries, because a probe has succeeded. The time runs on, so that the server
    /// is still given up if it takes nothing but probes.
    pub fn forgive(&mut self) {
        self.earlier_streaks += 1;
        self.failures = 0;
    }
}

impl Policy {
    /// How long `failure` is waited out. There is no limit in time where only `retries` is set.
    pub fn patience(self, failure: &Failure) -> Option<Duration> {
        let has_default = self.retries(failure).is_none();
        self.patience.or(has_default.then_some(PATIENCE))
    }

    /// How often a request is sent again while nothing succeeds, if that has a limit.
    fn retries(self, failure: &Failure) -> Option<u32> {
        let is_absent = failure.fault == Fault::Unreachable && !self.has_responded;
        match self.retries {
            // Finding the pace that a server allows takes many refusals, which cost nothing.
            Some(1..) if failure.fault == Fault::RateLimit => None,
            None if is_absent && self.patience.is_none() => Some(RETRIES_IF_ABSENT),
            retries => retries,
        }
    }

    /// What follows `failure`, the last of `streak`. `jitter` is from 0 to 1.
    pub fn after(self, failure: &Failure, streak: Streak, jitter: f64) -> Next {
        let has_retries = self
            .retries(failure)
            .is_none_or(|most| streak.failures <= most);
        let time_left = match self.patience(failure) {
            Some(patience) => patience.saturating_sub(streak.duration),
            None if streak.earlier_streaks > 0 => PATIENCE.saturating_sub(streak.duration),
            None => PATIENCE,
        };
        let asked = failure.retry_after;
        if !can_pass(failure) || !has_retries || time_left <= asked.unwrap_or_default() {
            return Next::GiveUp;
        }
        let wait = match asked {
            // The endpoint's flow sets the pace. Only a request that alone is refused backs off.
            _ if failure.fault == Fault::RateLimit => {
                let alone = streak.earlier_streaks.saturating_sub(REFUSALS_IN_TURN);
                asked.unwrap_or_default().max(backoff(alone))
            }
            Some(asked) if streak.failures + streak.earlier_streaks <= TRUSTED_WAITS => {
                asked.mul_f64(1.0 + jitter * JITTER)
            }
            _ => {
                let step = streak.failures + streak.earlier_streaks.min(DOUBLINGS_AMID_REPLIES);
                let own = backoff(step).mul_f64(1.0 - jitter * JITTER);
                own.max(asked.unwrap_or_default())
            }
        };
        Next::RetryIn(wait.min(time_left))
    }
}

/// The wait after so many `failures`.
fn backoff(failures: u32) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else {
        return Duration::ZERO;
    };
    let wait = FIRST_WAIT.saturating_mul(2u32.saturating_pow(doublings));
    wait.min(LONGEST_BACKOFF)
}

/// Whether waiting may help.
fn can_pass(failure: &Failure) -> bool {
    match failure.fault {
        Fault::Key | Fault::Quota => false,
        Fault::Unreachable
        | Fault::Timeout
        | Fault::Transient
        | Fault::Overloaded
        | Fault::RateLimit => failure.should_retry != Some(false),
        _ => failure.should_retry == Some(true),
    }
}

/// The wait that `retry-after-ms` or `Retry-After` asks for, the latter in seconds or as a date.
pub fn asked_wait(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let duration = |name, unit_seconds: f64| {
        let number: f64 = header(headers, name)?.parse().ok()?;
        Duration::try_from_secs_f64(number * unit_seconds).ok()
    };
    let until_date = || {
        let date = httpdate::parse_http_date(header(headers, "retry-after")?).ok()?;
        Some(date.duration_since(now).unwrap_or_default())
    };
    duration("retry-after-ms", 0.001)
        .or_else(|| duration("retry-after", 1.0))
        .or_else(until_date)
}

/// Whether the server asks for a retry, or asks for none.
pub fn asked_to_retry(headers: &HeaderMap) -> Option<bool> {
    header(headers, "x-should-retry")?.parse().ok()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Policy = Policy {
        retries: None,
        patience: None,
        has_responded: true,
    };

    fn retry(seconds: f64) -> Next {
        Next::RetryIn(Duration::from_secs_f64(seconds))
    }

    fn streak(failures: u32, seconds: u64) -> Streak {
        Streak {
            failures,
            duration: Duration::from_secs(seconds),
            ..Streak::default()
        }
    }

    #[test]
    fn an_outage_is_waited_out_for_the_stated_time_or_number_of_retries() {
        let absent = Policy::default();
        let counted = |retries| Policy {
            retries: Some(retries),
            ..USUAL
        };
        let timed = Policy {
            patience: Some(Duration::from_secs(60)),
            ..absent
        };
        for (policy, fault, streak, next) in [
            (USUAL, Fault::Transient, streak(1, 0), retry(0.5)),
            (USUAL, Fault::Overloaded, streak(4, 4), retry(4.0)),
            (USUAL, Fault::Unreachable, streak(15, 300), retry(30.0)),
            (USUAL, Fault::Timeout, streak(35, 890), retry(10.0)),
            (USUAL, Fault::Transient, streak(36, 900), Next::GiveUp),
            (USUAL, Fault::RateLimit, streak(50, 500), retry(0.0)),
            (USUAL, Fault::RateLimit, streak(50, 900), Next::GiveUp),
            (absent, Fault::Unreachable, streak(2, 1), retry(1.0)),
            (absent, Fault::Unreachable, streak(3, 2), Next::GiveUp),
            (timed, Fault::Unreachable, streak(3, 2), retry(2.0)),
            (timed, Fault::Unreachable, streak(9, 60), Next::GiveUp),
            (
                counted(1000),
                Fault::Transient,
                streak(1000, 30_000),
                retry(30.0),
            ),
            (counted(3), Fault::Transient, streak(4, 4), Next::GiveUp),
            (counted(3), Fault::RateLimit, streak(4, 4), retry(0.0)),
            (counted(0), Fault::RateLimit, streak(1, 0), Next::GiveUp),
            (USUAL, Fault::Key, streak(1, 0), Next::GiveUp),
            (USUAL, Fault::Quota, streak(1, 0), Next::GiveUp),
            (USUAL, Fault::Request, streak(1, 0), Next::GiveUp),
            (USUAL, Fault::Address, streak(1, 0), Next::GiveUp),
            (USUAL, Fault::Redirect, streak(1, 0), Next::GiveUp),
        ] {
            let after = policy.after(&Failure::new(fault, ""), streak, 0.0);
            assert_eq!(after, next, "{policy:?} {fault:?} {streak:?}");
        }
    }

    #[test]
    fn retries_are_spent_only_while_nothing_succeeds() {
        let zero = Instant::now();
        let at = |seconds| zero + Duration::from_secs(seconds);
        let mut streak = Streak::default();
        streak.add(at(10), Some(at(5)));
        streak.add(at(20), Some(at(5)));
        assert_eq!((streak.failures, streak.duration.as_secs()), (2, 10));
        streak.add(at(30), Some(at(25)));
        assert_eq!((streak.failures, streak.duration.as_secs()), (1, 0));
        streak.forgive();
        streak.add(at(40), Some(at(25)));
        assert_eq!((streak.failures, streak.duration.as_secs()), (1, 10));
    }

    #[test]
    fn the_server_has_a_say() {
        let after = |fault, seconds: Option<u64>, should_retry, jitter| {
            let failure = Failure {
                retry_after: seconds.map(Duration::from_secs),
                should_retry,
                ..Failure::new(fault, "")
            };
            USUAL.after(&failure, streak(1, 0), jitter)
        };
        assert_eq!(after(Fault::RateLimit, Some(8), None, 1.0), retry(8.0));
        assert_eq!(after(Fault::Overloaded, Some(8), None, 1.0), retry(10.0));
        assert_eq!(after(Fault::Overloaded, None, None, 1.0), retry(0.375));
        assert_eq!(
            after(Fault::RateLimit, Some(86_400), None, 0.0),
            Next::GiveUp
        );
        assert_eq!(
            after(Fault::Transient, None, Some(false), 0.0),
            Next::GiveUp
        );
        assert_eq!(after(Fault::Request, None, Some(true), 0.0), retry(0.5));
        assert_eq!(after(Fault::Quota, None, Some(true), 0.0), Next::GiveUp);
    }

    #[test]
    fn a_wait_is_read_in_each_form() {
        let wait = |name: &'static str, value: &str| {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            asked_wait(&headers, SystemTime::UNIX_EPOCH).map(|wait| wait.as_secs_f64())
        };
        assert_eq!(wait("retry-after-ms", "250"), Some(0.25));
        assert_eq!(wait("retry-after", "1.5"), Some(1.5));
        assert_eq!(
            wait("retry-after", "Thu, 01 Jan 1970 00:01:00 GMT"),
            Some(60.0)
        );
        for nonsense in ["-1", "NaN", "1e400", "soon"] {
            assert_eq!(wait("retry-after", nonsense), None);
        }
    }
}
