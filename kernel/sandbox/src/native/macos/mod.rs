//! macOS: Seatbelt, through `sandbox-exec`.
#![allow(unsafe_code)]

mod template;

use std::ffi::OsString;
use std::fmt::Write;
use std::io::{self, PipeWriter};
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use coevo_core::scratch::ScratchFolder;
use nix::errno::Errno;
use nix::unistd::{ForkResult, Pid};

pub use template::{Fork, Template};

use super::machine::Memory;
use super::meter::{MAX_TASKS, ProcessUsage, Sample};
use super::process::Launch;
use super::spec::ProcessSpec;
use crate::Isolation;

pub const ISOLATIONS: &[Isolation] = &[Isolation::Seatbelt];
pub const REMEDY: &str = "run coevo outside any other sandbox, or set `sandbox.kind = \"wasm\"`";
pub const PATH: &[&str] = &["/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin"];

/// Leaves a shell outside the sandbox that kills the group when coevo's end of descriptor 4 closes.
const LIFELINE: &str =
    r#"(read -r _ <&4; kill -KILL 0) >/dev/null 2>&1 3>&- & exec /usr/bin/sandbox-exec "$@" 4<&-"#;

/// What every guest may read.
pub fn system() -> &'static [PathBuf] {
    const FIXED: &str = "
        /bin /sbin /usr/bin /usr/sbin /usr/lib /usr/libexec /usr/share
        /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes
        /Library/Apple /Library/Developer/CommandLineTools /Library/Frameworks /Library/Java
        /Applications/Xcode.app /private/var/db/timezone /private/var/select
        /private/var/db/xcode_select_link /private/etc/ssl/openssl.cnf
        /private/etc/ssl/cert.pem /private/etc/apache2/mime.types
        /opt/homebrew/bin /opt/homebrew/lib /opt/homebrew/opt /opt/homebrew/Cellar
        /usr/local/bin /usr/local/lib /usr/local/opt /usr/local/Cellar /usr/local/go /nix/store";
    static SYSTEM: LazyLock<Vec<PathBuf>> =
        LazyLock::new(|| FIXED.split_whitespace().map(PathBuf::from).collect());
    &SYSTEM
}

/// macOS swaps rather than run out of memory, so all of it counts as available.
pub fn memory() -> Memory {
    // SAFETY: it takes only an integer.
    let figure = |name| u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(u64::MAX);
    let total = figure(libc::_SC_PHYS_PAGES).saturating_mul(figure(libc::_SC_PAGESIZE));
    Memory {
        total,
        available: total,
    }
}

/// macOS does not count the processes that it kills for want of memory.
pub fn oom_kills() -> Option<u64> {
    None
}

pub fn not_enforced(_: Isolation) -> Vec<&'static str> {
    vec!["a child that leaves its process group from outliving the guest or exceeding its limits"]
}

pub fn check_gpu() -> coevo_core::Result<()> {
    let error = coevo_core::Error::input("on macOS, no guest can use the GPU");
    Err(error.hint("leave out `--gpu` or `sandbox.gpu`"))
}

/// A port that is free. A guest has no loopback of its own here, so each needs another.
pub fn loopback_port() -> io::Result<u16> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    Ok(listener.local_addr()?.port())
}

pub fn confine(
    isolation: Isolation,
    spec: &ProcessSpec,
    scratch: &ScratchFolder,
) -> io::Result<Launch> {
    if isolation != Isolation::Seatbelt {
        return Err(io::Error::other("it is only on Linux"));
    }
    let folder = spec.folder(scratch);
    let temporary = scratch.temporary();
    let stdin = scratch.stdin();
    let mut argv: Vec<OsString> = ["/bin/sh", "-c", LIFELINE, "sh"].map(Into::into).into();
    let mut profile = include_str!("profile.sb").to_owned();
    let readable = spec
        .readable()
        .into_iter()
        .chain([&*stdin])
        .map(|path| (path, "file-read* file-map-executable"));
    let writable = [&folder, &temporary]
        .map(|path| (path.as_path(), "file-read* file-map-executable file-write*"));
    // Paths go in as parameters, so that no character of one is read as part of the profile.
    for (number, (path, access)) in readable.chain(writable).enumerate() {
        let _ = writeln!(profile, "(allow {access} (subpath (param \"P{number}\")))");
        argv.extend(["-D".into(), parameter(number, path)?]);
    }
    if let Some(port) = spec.loopback_port {
        let address = format!("\"localhost:{port}\"");
        let _ = writeln!(
            profile,
            "(allow network-bind network-inbound (local tcp {address}))"
        );
        let _ = writeln!(profile, "(allow network-outbound (remote tcp {address}))");
    }
    argv.extend(["-p".into(), profile.into()]);
    argv.extend(spec.argv.iter().cloned());
    let (watched, held) = io::pipe()?;
    let confinement = Confinement { _lifeline: held };
    Ok(Launch {
        argv,
        env: spec.variables(&temporary),
        folder,
        extra: Some(watched.into()),
        confinement,
    })
}

/// Seatbelt compares paths after it has followed their links.
fn parameter(number: usize, path: &Path) -> io::Result<OsString> {
    let mut parameter = OsString::from(format!("P{number}="));
    parameter.push(path.canonicalize()?);
    Ok(parameter)
}

/// Holds coevo's end of the pipe that [`LIFELINE`] waits on.
pub struct Confinement {
    _lifeline: PipeWriter,
}

impl Confinement {
    /// `sandbox-exec` does the confining, so the new process has nothing to apply to itself.
    pub fn apply(&self) -> Result<(), Errno> {
        Ok(())
    }
}

/// Runs `child` as a new process.
///
/// # Safety
///
/// `child` must make only system calls, and never return.
pub unsafe fn fork(child: &dyn Fn() -> isize) -> Result<Pid, Errno> {
    // SAFETY: system calls are safe in the child of a process with threads.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => std::process::exit(child() as i32),
    }
}

/// macOS cannot mark a range of descriptors at once.
pub fn close_on_exec_from(_: RawFd) -> bool {
    false
}

/// The processes in the group that `leader` started.
pub fn sample(leader: Pid, _init: Option<Pid>, _memory_limit: u64) -> Sample {
    unsafe extern "C" {
        fn mach_timebase_info(ratio: *mut [u32; 2]) -> i32;
    }
    // One more than the limit, so that a sample can show that the limit was exceeded.
    let mut pids = [0_i32; MAX_TASKS as usize + 1];
    // The numerator and the denominator that turn ticks into nanoseconds.
    let mut ratio = [1, 1];
    // SAFETY: each call writes no more than the size of the array that it is given.
    unsafe {
        mach_timebase_info(&raw mut ratio);
        libc::proc_listpgrppids(
            leader.as_raw(),
            pids.as_mut_ptr().cast(),
            size_of_val(&pids) as i32,
        );
    }
    let mut sample = Sample::default();
    for pid in pids.into_iter().take_while(|&pid| pid > 0) {
        // SAFETY: both are plain numbers, for which zero is valid, and each call is told which
        // one it fills.
        let (usage, task) = unsafe {
            let mut usage: libc::rusage_info_v2 = std::mem::zeroed();
            let mut task: libc::proc_taskinfo = std::mem::zeroed();
            libc::proc_pid_rusage(pid, libc::RUSAGE_INFO_V2, (&raw mut usage).cast());
            libc::proc_pidinfo(
                pid,
                libc::PROC_PIDTASKINFO,
                0,
                (&raw mut task).cast(),
                size_of_val(&task) as i32,
            );
            (usage, task)
        };
        let time = |ticks| Duration::from_nanos(ticks) * ratio[0] / ratio[1];
        let own = time(usage.ri_user_time + usage.ri_system_time);
        let reaped = time(usage.ri_child_user_time + usage.ri_child_system_time);
        sample.processes.insert(
            pid,
            ProcessUsage {
                own,
                reaped,
                is_runnable: task.pti_numrunning > 0,
            },
        );
        sample.memory += usage.ri_phys_footprint;
        sample.tasks += task.pti_threadnum.max(1) as u64;
    }
    sample
}
