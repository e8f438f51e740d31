//! Samples a guest's processes from `/proc`.

use std::fs;

use nix::unistd::Pid;

use super::processes::{self, Stat, read};
use crate::native::meter::Sample;

/// The lines of `/proc/PID/status` that count memory which no file backs.
const RESIDENT_LINES: [&str; 3] = ["RssAnon", "RssShmem", "VmSwap"];
/// The same lines of `/proc/PID/smaps_rollup`, which divides each page among those who share it.
const PROPORTIONAL_LINES: [&str; 3] = ["Pss_Anon", "Pss_Shmem", "SwapPss"];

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
    let Some(stat) = Stat::of(pid) else {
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

/// Samples the guest that `leader` started, and whose orphans go to `init`. Shared pages are counted
/// once for each process, unless that would put the guest over `memory_limit`; only then is the
/// slow, exact figure read.
pub fn sample(leader: Pid, init: Option<Pid>, memory_limit: u64) -> Sample {
    let mut pids = processes::descending_from(&[leader, init.unwrap_or(leader)]);
    pids.retain(|&pid| Some(pid) != init);
    let mut sample = Sample::default();
    for &pid in &pids {
        // The process may have ended since it was listed.
        let Some(stat) = Stat::of(pid) else {
            continue;
        };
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
