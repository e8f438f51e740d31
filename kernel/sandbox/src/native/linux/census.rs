//! Samples a guest's processes from `/proc`.

use std::collections::HashMap;
use std::fs;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use coevo_core::lock;
use nix::unistd::{Pid, getsid};

use crate::native::meter::{Member, Sample};

/// The unit of processor time in `/proc`.
const CLOCK_TICK: Duration = Duration::from_millis(10);
/// How long one listing of the machine's processes serves every guest.
const FRESH: Duration = Duration::from_millis(10);

type Sessions = HashMap<Pid, Vec<Pid>>;
static LISTING: Mutex<Option<(Instant, Sessions)>> = Mutex::new(None);

fn list() -> Sessions {
    let mut sessions = Sessions::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok())
            .map(Pid::from_raw);
        if let Some((pid, Ok(session))) = pid.map(|pid| (pid, getsid(Some(pid)))) {
            sessions.entry(session).or_default().push(pid);
        }
    }
    sessions
}

fn members(session: Pid) -> Vec<Pid> {
    let mut listing = lock(&LISTING);
    listing.take_if(|(listed, _)| listed.elapsed() > FRESH);
    let (_, sessions) = listing.get_or_insert_with(|| (Instant::now(), list()));
    sessions.get(&session).cloned().unwrap_or_default()
}

/// A process chooses its own name, which is in these files and need not be UTF-8.
fn read(pid: Pid, file: &str) -> Option<String> {
    fs::read(format!("/proc/{pid}/{file}"))
        .ok()
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The sum of the lines such as `RssAnon: 12 kB` whose name is one of `names`, in bytes.
fn bytes(text: &str, names: [&str; 3]) -> Option<u64> {
    let lines = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .filter(|(name, _)| names.contains(name));
    lines
        .filter_map(|(_, size)| size.split_whitespace().next()?.parse::<u64>().ok())
        .map(|size| size << 10)
        .reduce(|a, b| a + b)
}

fn resident(pid: Pid) -> u64 {
    let of = |file: &str| bytes(&read(pid, file)?, ["RssAnon", "RssShmem", "VmSwap"]);
    // Once the first thread has exited, only the others tell of the process's memory.
    let threads = || {
        fs::read_dir(format!("/proc/{pid}/task"))
            .into_iter()
            .flatten()
            .flatten()
    };
    of("status")
        .or_else(|| {
            threads()
                .find_map(|thread| of(&format!("task/{}/status", thread.file_name().display())))
        })
        .unwrap_or(0)
}

/// A process's share of the pages that it has in common with others. It is slow to read.
fn share(pid: Pid) -> u64 {
    let share = read(pid, "smaps_rollup")
        .and_then(|text| bytes(&text, ["Pss_Anon", "Pss_Shmem", "SwapPss"]));
    share
        .filter(|&share| share > 0)
        .unwrap_or_else(|| resident(pid))
}

/// The processes of `session`. Their memory is exact only where it may be over `memory_limit`.
pub fn sample(session: Pid, memory_limit: u64) -> Sample {
    let members = members(session);
    let mut sample = Sample::default();
    for &pid in &members {
        let Some(stat) = read(pid, "stat") else {
            continue;
        };
        // After the name come the state, at 11 four times (its own and its dead children's), and at 17 the threads.
        let fields: Vec<_> = stat
            .rsplit(')')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect();
        let number = |at: usize| {
            fields
                .get(at)
                .and_then(|field| field.parse::<u32>().ok())
                .unwrap_or(0)
        };
        let [own, reaped] =
            [11, 13].map(|at| CLOCK_TICK * number(at) + CLOCK_TICK * number(at + 1));
        sample.members.insert(
            pid.as_raw(),
            Member {
                own,
                reaped,
                is_runnable: fields.first() == Some(&"R"),
            },
        );
        sample.tasks += u64::from(number(17));
        sample.memory += resident(pid);
    }
    if sample.memory > memory_limit && members.len() > 1 {
        sample.memory = members.into_iter().map(share).sum();
    }
    sample
}
