//! Whether to try again, and when. This is the only retry layer in coevo.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;

use crate::failure::{Failure, Fault};

/// About a minute and a half of backoff in all, which outlasts a rate limit's window.
const RETRIES: u32 = 8;
/// For a server that was never reached, which is most likely absent, and for a request that timed
/// out, which may be billed each time.
const FEW_RETRIES: u32 = 2;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// If a server asks for a longer wait than this, the run stops, and its user can resume it later.
const LONGEST_WAIT: Duration = Duration::from_secs(900);
/// The largest share by which a wait is varied, so that requests do not all return at once.
const JITTER: f64 = 0.25;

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
    pub has_replied: bool,
}

impl Policy {
    /// What follows the `failure` of attempt number `attempt`, from 1. `jitter` is from 0 to 1.
    pub fn after(self, failure: &Failure, attempt: u32, jitter: f64) -> Next {
        let Some(default_retries) = self.default_retries(failure) else {
            return Next::GiveUp;
        };
        if attempt > self.retries.unwrap_or(default_retries) {
            return Next::GiveUp;
        }
        match failure.retry_after {
            Some(wait) if wait > LONGEST_WAIT => Next::GiveUp,
            Some(wait) => Next::RetryIn(wait.mul_f64(1.0 + jitter * JITTER)),
            None => {
                let backoff = FIRST_WAIT
                    .saturating_mul(2u32.saturating_pow(attempt - 1))
                    .min(LONGEST_BACKOFF);
                Next::RetryIn(backoff.mul_f64(1.0 - jitter * JITTER))
            }
        }
    }

    /// How often to retry when the `retries` setting is unset, or `None` if a retry cannot help.
    fn default_retries(self, failure: &Failure) -> Option<u32> {
        if failure.should_retry == Some(false) {
            return None;
        }
        match failure.fault {
            Fault::Key | Fault::Quota => None,
            Fault::Unreachable if !self.has_replied => Some(FEW_RETRIES),
            Fault::Timeout => Some(FEW_RETRIES),
            Fault::Unreachable | Fault::Transient | Fault::RateLimit => Some(RETRIES),
            _ if failure.should_retry == Some(true) => Some(RETRIES),
            _ => None,
        }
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

    fn retry(seconds: f64) -> Next {
        Next::RetryIn(Duration::from_secs_f64(seconds))
    }

    #[test]
    fn only_transient_faults_are_retried() {
        let usual = Policy {
            retries: None,
            has_replied: true,
        };
        let unproven = Policy {
            has_replied: false,
            ..usual
        };
        let cases = [
            (usual, Fault::Transient, 1, retry(0.5)),
            (usual, Fault::RateLimit, 4, retry(4.0)),
            (usual, Fault::Unreachable, 8, retry(30.0)),
            (usual, Fault::Transient, 9, Next::GiveUp),
            (usual, Fault::Timeout, 2, retry(1.0)),
            (usual, Fault::Timeout, 3, Next::GiveUp),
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
                Fault::Transient,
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
                has_replied: true,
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
