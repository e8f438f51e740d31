//! Whether to try again, and when. This is the only retry layer in coevo.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;

use crate::failure::{Failure, Fault};

/// About a minute and a half of backoff in all, which outlasts a rate limit's window.
const RETRIES: u32 = 8;
/// A server that was never reached is most likely absent, and a reply that timed out may be billed.
const FEW_RETRIES: u32 = 2;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// Asked to wait longer than this, the run stops, and its user can resume it later.
const LONGEST_WAIT: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    RetryIn(Duration),
    GiveUp,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// The `retries` setting.
    pub retries: Option<u32>,
    /// Whether the server has replied before.
    pub proven: bool,
}

impl Policy {
    /// What follows the `failure` of attempt number `attempt`, from 1. `jitter` is from 0 to 1.
    pub fn after(self, failure: &Failure, attempt: u32, jitter: f64) -> Next {
        let usual = match (failure.fault, failure.should_retry) {
            (Fault::Key | Fault::Quota, _) | (_, Some(false)) => return Next::GiveUp,
            (Fault::Unreachable, _) if !self.proven => FEW_RETRIES,
            (Fault::Slow, _) => FEW_RETRIES,
            (Fault::Unreachable | Fault::Passing | Fault::RateLimit, _) | (_, Some(true)) => {
                RETRIES
            }
            _ => return Next::GiveUp,
        };
        if attempt > self.retries.unwrap_or(usual) {
            return Next::GiveUp;
        }
        match failure.retry_after {
            Some(wait) if wait > LONGEST_WAIT => Next::GiveUp,
            Some(wait) => Next::RetryIn(wait.mul_f64(1.0 + jitter / 4.0)),
            None => {
                let backoff = FIRST_WAIT
                    .saturating_mul(2u32.saturating_pow(attempt - 1))
                    .min(LONGEST_BACKOFF);
                Next::RetryIn(backoff.mul_f64(1.0 - jitter / 4.0))
            }
        }
    }
}

/// The wait that `retry-after-ms` or `Retry-After` asks for, the latter in seconds or as a date.
pub fn asked_wait(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let number = |name, unit: f64| {
        Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok()
    };
    let date = || {
        Some(
            httpdate::parse_http_date(header("retry-after")?)
                .ok()?
                .duration_since(now)
                .unwrap_or_default(),
        )
    };
    number("retry-after-ms", 0.001)
        .or_else(|| number("retry-after", 1.0))
        .or_else(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn retry(seconds: f64) -> Next {
        Next::RetryIn(Duration::from_secs_f64(seconds))
    }

    #[test]
    fn only_passing_faults_are_retried() {
        let usual = Policy {
            retries: None,
            proven: true,
        };
        let unproven = Policy {
            proven: false,
            ..usual
        };
        let cases = [
            (usual, Fault::Passing, 1, retry(0.5)),
            (usual, Fault::RateLimit, 4, retry(4.0)),
            (usual, Fault::Unreachable, 8, retry(30.0)),
            (usual, Fault::Passing, 9, Next::GiveUp),
            (usual, Fault::Slow, 2, retry(1.0)),
            (usual, Fault::Slow, 3, Next::GiveUp),
            (unproven, Fault::Unreachable, 3, Next::GiveUp),
            (
                Policy {
                    retries: Some(1000),
                    ..unproven
                },
                Fault::Unreachable,
                1000,
                retry(30.0),
            ),
            (
                Policy {
                    retries: Some(0),
                    ..usual
                },
                Fault::Passing,
                1,
                Next::GiveUp,
            ),
            (usual, Fault::Key, 1, Next::GiveUp),
            (usual, Fault::Quota, 1, Next::GiveUp),
            (usual, Fault::Request, 1, Next::GiveUp),
            (usual, Fault::Address, 1, Next::GiveUp),
            (usual, Fault::Redirect, 1, Next::GiveUp),
        ];
        for (policy, fault, attempt, next) in cases {
            assert_eq!(
                policy.after(&Failure::new(fault, ""), attempt, 0.0),
                next,
                "{policy:?} {fault:?} {attempt}"
            );
        }
    }

    #[test]
    fn the_server_has_a_say() {
        let after = |fault, seconds: Option<u64>, should_retry, jitter| {
            let failure = Failure {
                retry_after: seconds.map(Duration::from_secs),
                should_retry,
                ..Failure::new(fault, "")
            };
            Policy {
                retries: None,
                proven: true,
            }
            .after(&failure, 1, jitter)
        };
        assert_eq!(after(Fault::RateLimit, Some(8), None, 0.0), retry(8.0));
        assert_eq!(after(Fault::RateLimit, Some(8), None, 1.0), retry(10.0));
        assert_eq!(after(Fault::RateLimit, None, None, 1.0), retry(0.375));
        assert_eq!(
            after(Fault::RateLimit, Some(86_400), None, 0.0),
            Next::GiveUp
        );
        assert_eq!(after(Fault::Passing, None, Some(false), 0.0), Next::GiveUp);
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
