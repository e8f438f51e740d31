//! A template: a confined Python that has imported packages, and forks guests on request.
//!
//! Its side is `coevo_runner.warm`. It can read what its guests can, and their scratch folders lie
//! inside its own. Each guest then narrows that to its own folders: under bubblewrap in namespaces
//! of its own, and under Landlock in a domain of its own.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use coevo_core::scratch::ScratchFolder;
use coevo_core::{Error, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::link::Link;
use super::{Lifeline, bpf, bubblewrap, landlock, listener, processes, seccomp};
use crate::Isolation;
use crate::native::process::Process;
use crate::native::spec::ProcessSpec;
use crate::native::warm::Recipe;

/// The requests that a template takes. Each carries descriptors, and nothing else.
const FORK: &[u8] = b"f";
const REAP: &[u8] = b"r";
/// A template has its standard streams and its link to the host, and must open nothing more.
const TEMPLATE_DESCRIPTORS: usize = 4;

pub struct Template {
    process: Process,
    control: Link,
    /// Under bubblewrap, leads to the process that makes each guest's namespaces.
    namespaces: Option<Link>,
    /// The top-level names of all the modules that it has loaded.
    modules: BTreeSet<String>,
    has_forked: AtomicBool,
    has_failed: AtomicBool,
}

/// A guest that a template has forked.
pub struct Fork {
    pid: Pid,
    pidfd: OwnedFd,
    init: Option<Init>,
    _lifeline: Option<Lifeline>,
    template: Arc<Template>,
}

/// The first process of a guest's namespaces. It ends them when its link closes, however coevo ends.
struct Init {
    pid: Pid,
    link: Link,
}

/// The numbers of the system calls that a template makes by number.
fn call_numbers() -> Value {
    json!({
        "capset": libc::SYS_capset,
        "clone": libc::SYS_clone,
        "ioctl": libc::SYS_ioctl,
        "landlock_restrict_self": libc::SYS_landlock_restrict_self,
        "mount": libc::SYS_mount,
        "prctl": libc::SYS_prctl,
        "seccomp": libc::SYS_seccomp,
        "setns": libc::SYS_setns,
        "setsid": libc::SYS_setsid,
        "waitid": libc::SYS_waitid,
    })
}

impl Template {
    /// Returns once the template has imported the modules of `recipe`.
    pub fn start(isolation: Isolation, recipe: &Recipe) -> Result<Self> {
        let scratch = ScratchFolder::new("")?;
        Self::start_in(scratch, isolation, recipe).map_err(|e| Error::outage(e.to_string()))
    }

    fn start_in(scratch: ScratchFolder, isolation: Isolation, recipe: &Recipe) -> io::Result<Self> {
        let mut namespaces = None;
        let mut filter = None;
        let launch = if isolation == Isolation::Bubblewrap {
            let (ours, theirs) = Link::pair()?;
            namespaces = Some(ours);
            filter = Some(bpf::to_hex(&seccomp::for_bubblewrap_template()));
            bubblewrap::launch_template(&recipe.spec, &scratch, theirs.into())?
        } else {
            landlock::launch_template(&recipe.spec, &scratch)?
        };
        let (process, streams) = Process::start(launch, scratch)?;
        let control = Link::new(streams.channel)?;
        let plan = json!({
            "calls": call_numbers(),
            "filter": filter,
            "packages": recipe.packages,
            "variables": recipe.variables,
            "modules": recipe.modules,
        });
        let ready = match control.send(&plan, &[]).and_then(|()| control.reply()) {
            Ok(ready) => ready,
            Err(error) => {
                drop(process);
                let mut complaint = String::new();
                File::from(streams.stderr).read_to_string(&mut complaint)?;
                return Err(io::Error::other(format!("{error} {}", complaint.trim())));
            }
        };
        check_shares_nothing(ready.sender, &recipe.spec)?;
        check_made_no_file(&process, &recipe.spec)?;
        Ok(Self {
            process,
            control,
            namespaces,
            modules: ready.value,
            has_forked: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
        })
    }

    /// Whether it has failed after it had worked.
    pub fn has_died(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed) && self.has_forked.load(Ordering::Relaxed)
    }

    /// Whether it can fork a guest whose own modules have these names. A module that is loaded
    /// already would hide the guest's.
    pub fn can_fork(&self, own_modules: &BTreeSet<String>) -> bool {
        !self.has_failed.load(Ordering::Relaxed) && self.modules.is_disjoint(own_modules)
    }

    /// A scratch folder for one of its guests.
    pub fn scratch_for(&self, stdin: &str) -> Result<ScratchFolder> {
        match &self.process.scratch {
            Some(own) => ScratchFolder::inside(own, stdin),
            None => Err(Error::outage("the template has no folder")),
        }
    }

    /// Forks the guest of `spec`, with `streams` as its first descriptors.
    pub fn fork(
        self: Arc<Self>,
        spec: &ProcessSpec,
        scratch: &ScratchFolder,
        streams: &[OwnedFd],
    ) -> io::Result<Fork> {
        let streams = streams.iter().map(AsRawFd::as_raw_fd).collect();
        let fork = match &self.namespaces {
            Some(namespaces) => self.fork_into_namespaces(namespaces, spec, scratch, streams),
            None => self.fork_into_domain(spec, scratch, streams),
        };
        let mark = match fork {
            Ok(_) => &self.has_forked,
            Err(_) => &self.has_failed,
        };
        mark.store(true, Ordering::Relaxed);
        fork
    }

    fn fork_into_namespaces(
        self: &Arc<Self>,
        namespaces: &Link,
        spec: &ProcessSpec,
        scratch: &ScratchFolder,
        mut descriptors: Vec<RawFd>,
    ) -> io::Result<Fork> {
        let (link, theirs) = Link::pair()?;
        link.send(&bubblewrap::mounts_of_fork(spec, scratch), &[])?;
        namespaces.send_bytes(FORK, &[theirs.as_raw_fd()])?;
        drop(theirs);
        let made = link.reply::<()>()?;
        let Some((pid_namespace, others)) = made.descriptors.split_first() else {
            return Err(io::Error::other("no namespaces came"));
        };
        descriptors.extend(others.iter().map(AsRawFd::as_raw_fd));
        let plan = json!({"folder": bubblewrap::WORK, "variables": {}, "landlock": null});
        let (mut fork, _) = self.request_fork(&plan, &descriptors, Some(pid_namespace))?;
        fork.init = Some(Init {
            pid: made.sender,
            link,
        });
        Ok(fork)
    }

    fn fork_into_domain(
        self: &Arc<Self>,
        spec: &ProcessSpec,
        scratch: &ScratchFolder,
        mut descriptors: Vec<RawFd>,
    ) -> io::Result<Fork> {
        let ruleset = landlock::ruleset_of(spec, scratch)?;
        descriptors.push(ruleset.as_raw_fd());
        let text = |path: &Path| Ok::<_, io::Error>(serde_json::to_value(path)?);
        let temporary = text(&scratch.temporary())?;
        let plan = json!({
            "folder": text(&scratch.work())?,
            "variables": {"HOME": temporary, "TMPDIR": temporary},
            "landlock": {
                "filter": bpf::to_hex(&seccomp::for_landlock(seccomp::Listener::Plain)),
                "flags": listener::FILTER_FLAGS,
            },
        });
        let lifeline = Lifeline::new()?;
        let (mut fork, listeners) = self.request_fork(&plan, &descriptors, None)?;
        lifeline.tie_to(fork.pid)?;
        fork._lifeline = Some(lifeline);
        for listener in listeners {
            listener::serve_fork(listener, &[&scratch.work(), &scratch.temporary()])?;
        }
        Ok(fork)
    }

    /// Has the template fork, and sends `plan` and `descriptors` to the new process alone. It gives
    /// that process once it is confined, and the descriptors that it sends back.
    fn request_fork(
        self: &Arc<Self>,
        plan: &Value,
        descriptors: &[RawFd],
        pid_namespace: Option<&OwnedFd>,
    ) -> io::Result<(Fork, Vec<OwnedFd>)> {
        let (link, theirs) = Link::pair()?;
        link.send(plan, descriptors)?;
        let mut request = vec![theirs.as_raw_fd()];
        request.extend(pid_namespace.map(AsRawFd::as_raw_fd));
        self.control.send_bytes(FORK, &request)?;
        drop(theirs);
        let confined = link.reply::<()>()?;
        let fork = Fork {
            pid: confined.sender,
            pidfd: open_pidfd(confined.sender)?,
            init: None,
            _lifeline: None,
            template: self.clone(),
        };
        Ok((fork, confined.descriptors))
    }
}

/// Refuses a template in which an import has left something that a fork would share between guests,
/// or would lose.
fn check_shares_nothing(template: Pid, spec: &ProcessSpec) -> io::Result<()> {
    let count = |folder| fs::read_dir(format!("/proc/{template}/{folder}")).map(Iterator::count);
    if count("task")? > 1 {
        return Err(io::Error::other("an import has started a thread"));
    }
    if count("fd")? > TEMPLATE_DESCRIPTORS {
        return Err(io::Error::other("an import has left a file open"));
    }
    let readable = spec.readable();
    for mapping in fs::read_to_string(format!("/proc/{template}/maps"))?.lines() {
        let permissions = mapping.split(' ').nth(1).unwrap_or_default();
        let file = Path::new(mapping.find('/').map_or("", |start| &mapping[start..]));
        // A guest can make any other shared mapping writable.
        let is_read_only = readable.iter().any(|folder| file.starts_with(folder));
        if permissions.ends_with('s') && (permissions.contains('w') || !is_read_only) {
            return Err(io::Error::other("an import has left shared memory"));
        }
    }
    Ok(())
}

/// Refuses a template in which an import has made a file, because no guest would find that file.
fn check_made_no_file(process: &Process, spec: &ProcessSpec) -> io::Result<()> {
    let Some(scratch) = &process.scratch else {
        return Ok(());
    };
    let readable = spec.readable();
    for (folder, inside) in [
        (scratch.work(), bubblewrap::WORK),
        (scratch.temporary(), "/tmp"),
    ] {
        for entry in fs::read_dir(folder)? {
            // bubblewrap makes the folders that lead to each mount.
            let seen_as = Path::new(inside).join(entry?.file_name());
            if !readable.iter().any(|path| path.starts_with(&seen_as)) {
                return Err(io::Error::other("an import has made a file"));
            }
        }
    }
    Ok(())
}

fn open_pidfd(pid: Pid) -> io::Result<OwnedFd> {
    // SAFETY: it takes only integers, and makes a new descriptor for us.
    unsafe {
        let number = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0))?;
        Ok(OwnedFd::from_raw_fd(number as RawFd))
    }
}

impl Fork {
    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn init(&self) -> Option<Pid> {
        self.init.as_ref().map(|init| init.pid)
    }

    fn has_ended(&self, timeout: PollTimeout) -> bool {
        let mut watched = [PollFd::new(self.pidfd.as_fd(), PollFlags::POLLIN)];
        while poll(&mut watched, timeout) == Err(Errno::EINTR) {}
        watched[0].any() == Some(true)
    }

    /// How the process has ended. It stays a zombie until [`reap`](Self::reap), so this is read
    /// from `/proc`, and the template never learns it.
    pub fn status(&self) -> nix::Result<WaitStatus> {
        if !self.has_ended(PollTimeout::ZERO) {
            return Ok(WaitStatus::StillAlive);
        }
        let stat = processes::Stat::of(self.pid).filter(|stat| stat.is_zombie);
        WaitStatus::from_raw(self.pid, stat.ok_or(Errno::ESRCH)?.exit_code)
    }

    /// Kills every process in the guest's namespaces, if it has any.
    pub fn end_namespaces(&self) {
        if let Some(init) = &self.init {
            init.link.close();
        }
    }

    /// Waits for the killed process to end, and has the template reap it.
    pub fn reap(&self) {
        self.has_ended(PollTimeout::NONE);
        let pidfd = [self.pidfd.as_raw_fd()];
        if self.template.control.send_bytes(REAP, &pidfd).is_err() {
            self.template.has_failed.store(true, Ordering::Relaxed);
        }
    }
}
