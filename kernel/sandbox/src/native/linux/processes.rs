//! Finds a guest's processes in `/proc`.
//!
//! They are those of its session, and of each session that descends from it. Under bubblewrap a
//! process can start a session, but it cannot leave the tree of its namespace's first process.

use std::collections::HashMap;
use std::fs;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use coevo_core::lock;
use nix::unistd::{Pid, getsid};

use crate::native::meter::ProcessUsage;

/// The unit of processor time in `/proc`.
const CLOCK_TICK: Duration = Duration::from_millis(10);
/// How long one listing of the machine's processes serves every guest.
const LISTING_LIFETIME: Duration = Duration::from_millis(10);
/// A session's id is not used again this soon, so what one listing knows of it holds in the next.
const ANCESTRY_LIFETIME: Duration = Duration::from_millis(500);
/// No guest has a deeper tree, because it would have too many processes.
const MAX_ANCESTORS: usize = 1 << 14;

/// Fields of `/proc/PID/stat`, with the names and numbers that proc(5) gives them.
const STATE: usize = 3;
const PPID: usize = 4;
const SESSION: usize = 6;
const UTIME: usize = 14;
const STIME: usize = 15;
const CUTIME: usize = 16;
const CSTIME: usize = 17;
const NUM_THREADS: usize = 20;
const EXIT_CODE: usize = 52;

/// Reads `/proc/PID/FILE`. A process chooses its own name, which need not be UTF-8.
pub fn read(pid: Pid, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// What is needed of `/proc/PID/stat`.
pub struct Stat {
    pub usage: ProcessUsage,
    pub threads: u32,
    pub is_stopped: bool,
    /// Its first thread has exited, though others may go on.
    pub is_zombie: bool,
    /// It is 0 for a process that has none.
    pub parent: Pid,
    pub session: Pid,
    /// For a zombie, the status that `waitpid` would give.
    pub exit_code: i32,
}

impl Stat {
    /// It gives nothing if the process has ended and been reaped.
    pub fn of(pid: Pid) -> Option<Self> {
        read(pid, "stat").map(|text| Self::parse(&text))
    }

    fn parse(text: &str) -> Self {
        // The second field is the process's name in brackets. It may hold spaces and brackets of
        // its own, so the fields are counted from the last bracket.
        let after_name = text.rsplit(')').next().unwrap_or_default();
        let fields: Vec<_> = after_name.split_whitespace().collect();
        let field = |number: usize| fields.get(number - STATE).copied().unwrap_or_default();
        let count = |number: usize| field(number).parse::<u32>().unwrap_or(0);
        let integer = |number: usize| field(number).parse::<i32>().unwrap_or(0);
        let time = |number: usize| CLOCK_TICK * count(number);
        Self {
            usage: ProcessUsage {
                own: time(UTIME) + time(STIME),
                reaped: time(CUTIME) + time(CSTIME),
                is_runnable: field(STATE) == "R",
            },
            threads: count(NUM_THREADS),
            is_stopped: field(STATE) == "T",
            is_zombie: field(STATE) == "Z",
            parent: Pid::from_raw(integer(PPID)),
            session: Pid::from_raw(integer(SESSION)),
            exit_code: integer(EXIT_CODE),
        }
    }
}

/// The sessions of `pid` and of its ancestors. It gives nothing if one of them ends meanwhile.
fn ancestry_of(mut pid: Pid) -> Option<Vec<Pid>> {
    let mut sessions = Vec::new();
    for _ in 0..MAX_ANCESTORS {
        let stat = match Stat::of(pid) {
            Some(stat) => stat,
            // `/proc` may hide another user's process, but a guest has none among its own.
            None if getsid(Some(pid)).is_ok() => break,
            None => return None,
        };
        // A process that is being reaped has no session and no parent.
        if stat.session.as_raw() < 0 {
            return None;
        }
        sessions.push(stat.session);
        pid = stat.parent;
        if pid.as_raw() == 0 {
            break;
        }
    }
    sessions.dedup();
    Some(sessions)
}

/// Every process of the machine, by its session.
pub fn by_session() -> HashMap<Pid, Vec<Pid>> {
    let mut sessions = HashMap::<Pid, Vec<Pid>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Ok(pid) = entry
            .file_name()
            .to_string_lossy()
            .parse()
            .map(Pid::from_raw)
            && let Ok(session) = getsid(Some(pid))
        {
            sessions.entry(session).or_default().push(pid);
        }
    }
    sessions
}

struct Listing {
    taken: Instant,
    members: HashMap<Pid, Vec<Pid>>,
    /// For each session, the sessions that it descends from.
    ancestry: HashMap<Pid, Vec<Pid>>,
}

static LISTING: Mutex<Option<Listing>> = Mutex::new(None);

impl Listing {
    fn take(previous: Option<Self>) -> Self {
        let taken = Instant::now();
        let previous = previous.filter(|listing| listing.taken.elapsed() < ANCESTRY_LIFETIME);
        let mut known = previous.map(|listing| listing.ancestry).unwrap_or_default();
        let members = by_session();
        let mut ancestry = HashMap::new();
        for (session, pids) in &members {
            let find = || pids.iter().find_map(|&pid| ancestry_of(pid));
            if let Some(sessions) = known.remove(session).or_else(find) {
                ancestry.insert(*session, sessions);
            }
        }
        Self {
            taken,
            members,
            ancestry,
        }
    }
}

/// The processes of the sessions `roots`, and of every session that descends from one.
pub fn descending_from(roots: &[Pid]) -> Vec<Pid> {
    let mut cached = lock(&LISTING);
    let listing = match cached.take() {
        Some(listing) if listing.taken.elapsed() <= LISTING_LIFETIME => listing,
        stale => Listing::take(stale),
    };
    let mut pids = Vec::new();
    for (session, members) in &listing.members {
        let mut ancestry = listing.ancestry.get(session).into_iter().flatten();
        if roots.contains(session) || ancestry.any(|ancestor| roots.contains(ancestor)) {
            pids.extend_from_slice(members);
        }
    }
    *cached = Some(listing);
    pids
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_forge_its_times_through_its_name() {
        let stat = Stat::parse("7 (a) S 0 0 (b) R 1 7 7 0 -1 4194304 90 0 0 0 3 4 50 60 20 0 9 0");
        assert!(stat.usage.is_runnable);
        assert_eq!(stat.usage.own, Duration::from_millis(70));
        assert_eq!(stat.usage.reaped, Duration::from_millis(1100));
        assert_eq!(stat.threads, 9);
    }
}
