//! The pace against simulated servers, on a simulated clock.

use std::collections::BTreeMap;

use super::*;

const REQUESTS: u32 = 600;
const CONCURRENCY: u32 = 32;
const REFUSAL_SECONDS: f64 = 0.02;

/// Takes a request at a time, in seconds, or gives the seconds until it would.
trait Server: FnMut(f64) -> Result<(), f64> {}
impl<F: FnMut(f64) -> Result<(), f64>> Server for F {}

fn token_bucket(rate: f64, capacity: f64) -> impl Server {
    let mut tokens = capacity;
    let mut last = 0.0;
    move |now: f64| {
        tokens = capacity.min(tokens + (now - last) * rate);
        last = now;
        if tokens < 1.0 {
            return Err((1.0 - tokens) / rate);
        }
        tokens -= 1.0;
        Ok(())
    }
}

fn so_many_each_minute(limit: u32) -> impl Server {
    let mut taken = BTreeMap::<u64, u32>::new();
    move |now: f64| {
        let count = taken.entry(now as u64 / 60).or_default();
        *count += 1;
        (*count <= limit).then_some(()).ok_or(60.0 - now % 60.0)
    }
}

fn so_many_at_once(limit: usize, latency: f64) -> impl Server {
    let mut ends = Vec::new();
    move |now: f64| {
        ends.retain(|end| *end > now);
        if ends.len() == limit {
            return Err(1.0);
        }
        ends.push(now + latency);
        Ok(())
    }
}

enum Event {
    End(Ticket, Load),
    /// A refused request has waited as long as it was asked to.
    Return,
}

struct Played {
    /// When the last request was taken.
    seconds: f64,
    refusals: u32,
}

/// Sends [`REQUESTS`] requests to `server`, which takes `latency` seconds to reply.
fn play(mut server: impl Server, latency: f64, names_wait: bool) -> Played {
    let zero = Instant::now();
    let mut now = zero;
    let mut pace = Pace::new(now);
    // By their time, and then by the order in which they arose.
    let mut events = BTreeMap::new();
    let mut played = Played {
        seconds: 0.0,
        refusals: 0,
    };
    let mut taken = 0;
    let mut busy = 0;
    for step in 0.. {
        if taken == REQUESTS {
            break;
        }
        let mut due = None;
        match (busy < CONCURRENCY).then(|| pace.start(now)) {
            Some(Ok(ticket)) => {
                played.seconds = (now - zero).as_secs_f64();
                let (seconds, load) = match server(played.seconds) {
                    Ok(()) => {
                        taken += 1;
                        (latency, Load::Light)
                    }
                    Err(wait) => {
                        played.refusals += 1;
                        let asked = names_wait.then(|| Duration::from_secs_f64(wait.ceil()));
                        (REFUSAL_SECONDS, Load::Limited(asked))
                    }
                };
                let end = now + Duration::from_secs_f64(seconds);
                events.insert((end, step), Event::End(ticket, load));
                busy += 1;
                continue;
            }
            Some(Err(Wait::Until(time))) => due = Some(time),
            Some(Err(Wait::ForRoom)) | None => {}
        }
        let next = events.first_entry();
        let Some(next) = next.filter(|next| due.is_none_or(|due| next.key().0 <= due)) else {
            now = due.unwrap();
            continue;
        };
        now = next.key().0;
        if let Event::End(ticket, load) = next.remove() {
            pace.end(ticket, load, now);
            if let Load::Limited(Some(asked)) = load {
                events.insert((now + asked, step), Event::Return);
                continue;
            }
        }
        busy -= 1;
    }
    played
}

#[test]
fn the_pace_stays_near_the_rate_of_a_token_bucket() {
    for rate in [5.0 / 60.0, 1.0, 5.0] {
        for capacity in [1.0, 5.0, 60.0] {
            for latency in [0.002, 3.0] {
                for names_wait in [false, true] {
                    let played = play(token_bucket(rate, capacity), latency, names_wait);
                    let share = (f64::from(REQUESTS) - capacity) / rate / played.seconds;
                    let case = format!("{rate} {capacity} {latency} {names_wait}");
                    assert!(share >= 0.85, "{case}: {share}");
                    // Even a slow limit is asked no more than about once in three seconds in vain.
                    let most = f64::from(REQUESTS) / 2.0 + played.seconds / 3.0;
                    assert!(f64::from(played.refusals) < most, "{case}");
                }
            }
        }
    }
}

#[test]
fn the_pace_follows_limits_of_other_kinds() {
    for names_wait in [false, true] {
        let by_minute = play(so_many_each_minute(60), 1.0, names_wait);
        assert!(by_minute.seconds < 600.0, "{}", by_minute.seconds);

        let at_once = play(so_many_at_once(4, 10.0), 10.0, names_wait);
        let share = f64::from(REQUESTS) / 4.0 * 10.0 / at_once.seconds;
        assert!(share >= 0.7, "{share}");
    }
}

#[test]
fn timeouts_halve_the_number_in_flight_once_and_replies_raise_it() {
    let now = Instant::now();
    let mut pace = Pace::new(now);
    let start_all = |pace: &mut Pace| -> Vec<_> {
        std::iter::from_fn(|| pace.start(now).ok())
            .take(16)
            .collect()
    };
    for (load, started) in [
        (Load::Swamped, 16),
        (Load::Swamped, 8),
        (Load::Light, 4),
        (Load::Light, 4),
        (Load::Light, 5),
    ] {
        let tickets = start_all(&mut pace);
        assert_eq!(tickets.len(), started);
        for ticket in tickets {
            pace.end(ticket, load, now);
        }
    }
}
