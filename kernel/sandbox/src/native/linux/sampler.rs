//! Samples a guest's processes from `/proc`. They are the processes of one session.

use std::collections::HashMap;
use std::fs;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use coevo_core::lock;
use nix::unistd::{Pid, getsid};

use crate::native::meter::{ProcessUsage, Sample};

/// The unit of processor time in `/proc`.
const CLOCK_TICK: Duration = Duration::from_millis(10);
/// How long one listing of the machine's processes serves every guest.
const LISTING_LIFETIME: Duration = Duration::from_millis(10);

/// Fields of `/proc/PID/stat`, with the names and numbers that proc(5) gives them.
const STATE: usize = 3;
const PPID: usize = 4;
const UTIME: usize = 14;
const STIME: usize = 15;
const CUTIME: usize = 16;
const CSTIME: usize = 17;
const NUM_THREADS: usize = 20;

/// The lines of `/proc/PID/status` that count memory which no file backs.
const RESIDENT_LINES: [&str; 3] = ["RssAnon", "RssShmem", "VmSwap"];
/// The same lines of `/proc/PID/smaps_rollup`, which divides each page among those who share it.
const PROPORTIONAL_LINES: [&str; 3] = ["Pss_Anon", "Pss_Shmem", "SwapPss"];

/// Every process of the machine, by its session.
struct Listing {
    taken: Instant,
    sessions: HashMap<Pid, Vec<Pid>>,
}

static LISTING: Mutex<Option<Listing>> = Mutex::new(None);

impl Listing {
    fn take() -> Self {
        let taken = Instant::now();
        let mut sessions = HashMap::<Pid, Vec<Pid>>::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            if let Ok(pid) = entry.file_name().to_string_lossy().parse()
                && let Ok(session) = getsid(Some(Pid::from_raw(pid)))
            {
                sessions
                    .entry(session)
                    .or_default()
                    .push(Pid::from_raw(pid));
            }
        }
        Self { taken, sessions }
    }
}

fn processes_of(session: Pid) -> Vec<Pid> {
    let mut cached = lock(&LISTING);
    let listing = match &mut *cached {
        Some(listing) if listing.taken.elapsed() <= LISTING_LIFETIME => listing,
        stale => stale.insert(Listing::take()),
    };
    listing.sessions.get(&session).cloned().unwrap_or_default()
}

/// Reads `/proc/PID/FILE`. A process chooses its own name, which need not be UTF-8.
fn read(pid: Pid, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// What is needed of `/proc/PID/stat`.
struct Stat {
    usage: ProcessUsage,
    threads: u32,
    is_stopped: bool,
    /// Its first thread has exited, though others may go on.
    is_zombie: bool,
    parent: Pid,
}

impl Stat {
    fn parse(text: &str) -> Self {
        // The second field is the process's name in brackets. It may hold spaces and brackets of
        // its own, so the fields are counted from the last bracket.
        let after_name = text.rsplit(')').next().unwrap_or_default();
        let fields: Vec<_> = after_name.split_whitespace().collect();
        let field = |number: usize| fields.get(number - STATE).copied().unwrap_or_default();
        let count = |number: usize| field(number).parse::<u32>().unwrap_or(0);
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
            parent: Pid::from_raw(field(PPID).parse().unwrap_or(0)),
        }
    }
}

/// Adds up the lines such as `RssAnon: 12 kB` whose name is one of `names`, in bytes. Gives nothing
/// if the file has none of them.
fn read_bytes(pid: Pid, file: &str, names: [&str; 3]) -> Option<u64> {
    let mut total = None;
    for line in read(pid, file)?.lines() {
        if let Some((name, size)) = line.split_once(':')
            && names.contains(&name)
            && let Ok(kibibytes) = size.trim_end_matches("kB").trim().parse::<u64>()
        {
            total = Some(total.unwrap_or(0) + (kibibytes << 10));
        }
    }
    total
}

/// A process's memory, with the whole of each page that it shares.
fn resident_memory(pid: Pid) -> u64 {
    if let Some(bytes) = read_bytes(pid, "status", RESIDENT_LINES) {
        return bytes;
    }
    // Once the first thread has exited, only the other threads report the process's memory.
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    for thread in threads.into_iter().flatten().flatten() {
        let file = format!("task/{}/status", thread.file_name().display());
        if let Some(bytes) = read_bytes(pid, &file, RESIDENT_LINES) {
            return bytes;
        }
    }
    0
}

/// A process's memory, with only its share of each page that it shares. This is slow to read.
fn proportional_memory(pid: Pid) -> u64 {
    match read_bytes(pid, "smaps_rollup", PROPORTIONAL_LINES) {
        Some(bytes) if bytes > 0 => bytes,
        _ => resident_memory(pid),
    }
}

/// Whether `pid` has no memory but that of its parent, which is one of `counted`. So it is between
/// `vfork` and `exec`, and `/proc` gives the whole of that memory for both.
fn borrows_memory(pid: Pid, counted: &[Pid]) -> bool {
    const KCMP_VM: libc::c_int = 1;
    let Some(stat) = read(pid, "stat").map(|text| Stat::parse(&text)) else {
        return false;
    };
    // The kernel finds the memories of any two zombies the same.
    if stat.is_zombie || !counted.contains(&stat.parent) {
        return false;
    }
    let (child, parent) = (pid.as_raw(), stat.parent.as_raw());
    // SAFETY: it takes only integers.
    unsafe { libc::syscall(libc::SYS_kcmp, child, parent, KCMP_VM, 0, 0) == 0 }
}

/// Samples the processes of `session`. Shared pages are counted once for each process, unless that
/// would put the guest over `memory_limit`; only then is the slow, exact figure read.
pub fn sample(session: Pid, memory_limit: u64) -> Sample {
    let pids = processes_of(session);
    let mut sample = Sample::default();
    for &pid in &pids {
        // The process may have ended since it was listed.
        let Some(text) = read(pid, "stat") else {
            continue;
        };
        let stat = Stat::parse(&text);
        sample.processes.insert(pid.as_raw(), stat.usage);
        sample.tasks += u64::from(stat.threads);
        sample.is_stopped |= stat.is_stopped;
        sample.memory += resident_memory(pid);
    }
    if sample.memory > memory_limit && pids.len() > 1 {
        let owners = pids.iter().filter(|&&pid| !borrows_memory(pid, &pids));
        sample.memory = owners.map(|&pid| proportional_memory(pid)).sum();
    }
    sample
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
