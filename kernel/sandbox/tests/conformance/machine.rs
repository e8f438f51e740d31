//! What the machine does to a guest is never its verdict, and what it does itself is no outage.
//!
//! A test that changes its process, or needs mounts of its own, runs again in a child process.

use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

use coevo_core::abi::Status;
use coevo_core::dispatch::GuestRun;
use coevo_core::service::sandbox::{Command, Program};
use coevo_core::{ErrorKind, Result};
use coevo_testkit::skip;
use futures::future::join_all;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, Uid, geteuid, getpgid, setuid};
use serde_json::{Value, json};

use crate::rig::{Check, Rig, call, until};

on!(a_suspension_has_no_effect: wasm bubblewrap landlock);
on!(a_signal_from_outside_has_no_effect: bubblewrap landlock);
on!(a_guest_that_signals_itself_has_failed: bubblewrap landlock);
on!(a_full_disk_is_an_outage_unless_a_guest_filled_it: bubblewrap landlock);
on!(an_oom_kill_is_an_outage_if_memory_is_short: bubblewrap landlock);
on!(no_processes_left_is_an_outage: bubblewrap landlock);
on!(guests_wait_for_descriptors: bubblewrap landlock);
on!(only_abandoned_scratch_folders_are_removed: bubblewrap landlock);

/// Set in a child process, to the part that it plays.
const ROLE: &str = "CONFORMANCE_ROLE";
const NOBODY: u32 = 65_534;

fn guest(function: &str, args: Value) -> Program {
    call(include_str!("../guests/needs.py"), function, args)
}

fn script(script: &str, folder: Option<&Path>) -> Program {
    Program::Command(Command {
        argv: ["sh", "-c", script].map(String::from).into(),
        folder: folder.map(Into::into),
        ..Command::default()
    })
}

#[track_caller]
fn assert_outage(result: Result<GuestRun>, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Outage);
    assert!(error.cause.contains(words), "{error}");
    assert!(error.hint.is_some());
}

/// A command that runs `test` again, after the shell command `set_up`.
fn child(rig: &Rig, test: &str, set_up: &str, temporary: &Path) -> process::Command {
    let mut command = process::Command::new("sh");
    command
        .args(["-c", &format!("{set_up} \"$@\""), "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &format!("machine::{test}::{}", rig.target)])
        .env("TMPDIR", temporary)
        .env(ROLE, "child");
    command
}

#[track_caller]
fn assert_passes(child: &mut process::Command) {
    let output = child.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(report.contains("ok. 1 passed"), "{report}{errors}");
    if errors.contains("SKIPPED") {
        skip(errors);
    }
}

/// Whether this is the child process of `test`. If not, that child has now run and passed.
fn is_child(rig: &Rig, test: &str, set_up: &str) -> bool {
    if std::env::var_os(ROLE).is_some() {
        return true;
    }
    let temporary = tempfile::tempdir().unwrap();
    assert_passes(&mut child(rig, test, set_up, temporary.path()));
    false
}

/// The same, for a child that sees an empty file system of 16 MiB at `folder`.
fn is_child_with_mount(rig: &Rig, test: &str, folder: &str) -> bool {
    let mount = format!("mount -t tmpfs -o size=16m none \"{folder}\"");
    let set_up = format!("exec unshare -rm sh -c '{mount} && exec \"$@\"' sh");
    let mut trial = process::Command::new("sh");
    trial.args(["-c", &format!("{set_up} true")]);
    trial.env("TMPDIR", std::env::temp_dir());
    if std::env::var_os(ROLE).is_none() && !trial.output().unwrap().status.success() {
        skip("this machine allows no private mounts");
        return false;
    }
    is_child(rig, test, &set_up)
}

async fn a_suspension_has_no_effect(mut rig: Rig) {
    if !is_child(&rig, "a_suspension_has_no_effect", "exec") {
        return;
    }
    rig.limits.seconds = 1.5;
    let script = "sleep 0.05; kill -STOP $PPID; sleep 2; kill -CONT $PPID";
    let suspend = async {
        until("a request", || rig.requests() > 0).await;
        let mut shell = tokio::process::Command::new("sh");
        shell.args(["-c", script]).status().await.unwrap()
    };
    let (outcome, suspended) = tokio::join!(rig.run(guest("work", json!([]))), suspend);
    assert!(suspended.success());
    assert_eq!(outcome.ok().output.to_value(), true);
}

/// The process group of this test's `sleep SECONDS`.
fn group_of_sleep(seconds: &str) -> Option<Pid> {
    let command_line = format!("sleep\0{seconds}\0");
    fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let found = fs::read_to_string(entry.path().join("cmdline")).ok();
        found.filter(|found| *found == command_line)?;
        let pid = entry.file_name().to_str()?.parse().ok()?;
        getpgid(Some(Pid::from_raw(pid))).ok()
    })
}

async fn a_signal_from_outside_has_no_effect(mut rig: Rig) {
    rig.limits.seconds = 1.0;
    // A call that was counted twice would pass this limit.
    rig.limits.calls = 2;
    for signal in [
        Signal::SIGKILL,
        Signal::SIGTERM,
        Signal::SIGINT,
        Signal::SIGSTOP,
    ] {
        // No other process on the machine sleeps for just this long.
        let unique = [process::id(), rig.target.len() as u32, signal as u32];
        let seconds = format!("100.{:08}{:02}{:02}", unique[0], unique[1], unique[2]);
        let send = async {
            until("the sleep", || group_of_sleep(&seconds).is_some()).await;
            killpg(group_of_sleep(&seconds).unwrap(), signal).unwrap();
        };
        let conversing = rig.traced(guest("converse", json!([seconds])));
        let (outcome, trace) = rig.while_model_waits(conversing, send).await;
        assert_eq!(
            outcome.ok().output.to_value(),
            json!(["FIRST", "SECOND"]),
            "{signal}"
        );
        assert_eq!(trace.len(), 2);
    }
    assert_eq!(rig.requests(), 8);
}

async fn a_guest_that_signals_itself_has_failed(mut rig: Rig) {
    let signal_itself = |name| guest("signal_itself", json!([name]));
    let killed = rig.run(signal_itself("SIGKILL")).await;
    killed.ends(Status::Error, "code 137");
    assert_eq!(rig.requests(), 1);

    let pretends = "raise OSError(28, 'No space left on device')";
    rig.harness(pretends).await.ends(Status::Error, "No space");

    // What a command does to its caller's folder is done once.
    let folder = tempfile::tempdir().unwrap();
    let command = script("echo ran >> log; kill -KILL $$", Some(folder.path()));
    let killed = rig.run(command).await;
    assert_eq!(killed.output.to_value(), 137);
    assert!(killed.was_interrupted);
    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    assert_eq!(log, "ran\n");

    rig.limits.seconds = 0.3;
    let stopped = rig.run(signal_itself("SIGSTOP")).await;
    stopped.ends(Status::Timeout, "");
}

async fn a_full_disk_is_an_outage_unless_a_guest_filled_it(rig: Rig) {
    let test = "a_full_disk_is_an_outage_unless_a_guest_filled_it";
    if !is_child_with_mount(&rig, test, "$TMPDIR") {
        return;
    }
    let run = |function| rig.run(guest(function, json!([])));
    let functions = ["fill", "save", "fill", "save", "save", "fill", "save"];
    let outcomes = join_all(functions.map(run)).await;
    for (function, outcome) in functions.into_iter().zip(outcomes) {
        if function == "fill" {
            outcome.ends(Status::Error, "No space left");
        } else {
            assert_eq!(outcome.ok().output.to_value(), 1);
        }
    }
    assert_eq!(run("fill_and_solve").await.ok().output.to_value(), "error");

    let kept = tempfile::tempdir().unwrap();
    let filled = rig.run(script("cat /dev/zero > large", Some(kept.path())));
    assert_eq!(filled.await.status, Status::Error);
    drop(kept);

    let filler = std::env::temp_dir().join("filler");
    let fill = async || assert!(fs::write(&filler, vec![1; 17 << 20]).is_err());
    let save = || rig.try_run(guest("save", json!([])));
    assert_outage(rig.while_model_waits(save(), fill()).await, "too full");
    fs::remove_file(&filler).unwrap();
    assert_eq!(save().await.unwrap().outcome.ok().output.to_value(), 1);

    // The disk is full only while the guest's solver runs.
    let earlier = rig.requests();
    let solving = rig.run(guest("solve_between_requests", json!([])));
    let make_room = async {
        until("the second request", || rig.requests() > earlier + 1).await;
        fs::remove_file(&filler).unwrap();
    };
    let (solved, ()) = tokio::join!(rig.while_model_waits(solving, fill()), make_room);
    assert_eq!(solved.ok().output.to_value(), "ok");
    assert_eq!(rig.requests(), earlier + 2);
}

/// The control group here is a mock, and the guest stands in for the kernel's killer.
async fn an_oom_kill_is_an_outage_if_memory_is_short(mut rig: Rig) {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    if !groups.contains("0::") {
        return skip("this machine has no control groups of version 2");
    }
    let test = "an_oom_kill_is_an_outage_if_memory_is_short";
    if !is_child_with_mount(&rig, test, "/sys/fs/cgroup") {
        return;
    }
    let set = |file: &str, text: String| fs::write(format!("/sys/fs/cgroup/{file}"), text).unwrap();
    rig.limits.memory = 1 << 30;
    set("memory.max", "1000000000\n".into());
    set("memory.current", "990000000\n".into());
    let killed_beside = async |cached_bytes: u64| {
        set("memory.stat", format!("inactive_file {cached_bytes}\n"));
        set("memory.events", "oom_kill 0\n".into());
        let count_kill = async { set("memory.events", "oom_kill 1\n".into()) };
        let dying = rig.try_run(guest("signal_itself", json!(["SIGKILL"])));
        rig.while_model_waits(dying, count_kill).await
    };
    assert_outage(killed_beside(0).await, "ran out of memory");
    let with_room = killed_beside(800_000_000).await.unwrap();
    with_room.outcome.ends(Status::Error, "code 137");

    // Less is free than the guest's limit, but its word alone is no sign of that.
    set("memory.stat", "inactive_file 300000000\n".into());
    let complains = "raise OSError(12, 'Cannot allocate memory')";
    rig.harness(complains).await.ends(Status::Error, "Cannot");
}

async fn no_processes_left_is_an_outage(rig: Rig) {
    if !is_child(&rig, "no_processes_left_is_an_outage", "exec") {
        return;
    }
    // The limit does not bind root.
    if geteuid().is_root() {
        let dropped = chown(std::env::temp_dir(), Some(NOBODY), None).is_ok()
            && setuid(Uid::from_raw(NOBODY)).is_ok();
        if !dropped {
            return skip("this test cannot stop being root");
        }
    }
    setrlimit(Resource::RLIMIT_NPROC, 1, 1).unwrap();
    assert_outage(rig.try_run(script("true", None)).await, "no processes left");
}

async fn guests_wait_for_descriptors(rig: Rig) {
    if !is_child(&rig, "guests_wait_for_descriptors", "ulimit -n 256; exec") {
        return;
    }
    let guests = (0..48).map(|_| rig.run(guest("hold_and_solve", json!([1]))));
    for outcome in join_all(guests).await {
        assert_eq!(outcome.ok().output.to_value(), "1\n");
    }
}

/// The scratch folders in `temporary` whose guests have started.
fn scratch_folders(temporary: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(temporary).unwrap().flatten();
    let folders = entries.map(|entry| entry.path());
    folders
        .filter(|it| it.join("work/ready").exists())
        .collect()
}

async fn only_abandoned_scratch_folders_are_removed(rig: Rig) {
    if let Some(role) = std::env::var_os(ROLE) {
        if role == "lingers" {
            let linger = "mkdir -p a/b; chmod 0 a; echo > ready; sleep 50";
            rig.run(script(linger, None)).await;
        }
        return;
    }
    let temporary = tempfile::tempdir().unwrap();
    let temporary = temporary.path();
    let test = "only_abandoned_scratch_folders_are_removed";
    let coevo = || child(&rig, test, "exec", temporary);
    let start = async |count| {
        let mut command = tokio::process::Command::from(coevo());
        command.env(ROLE, "lingers").stdout(Stdio::null());
        let started = command.kill_on_drop(true).spawn().unwrap();
        until("a start", || scratch_folders(temporary).len() == count).await;
        started
    };
    let mut doomed = start(1).await;
    let abandoned = scratch_folders(temporary).remove(0);
    let mut live = start(2).await;

    // One link leads out of the folder. Another is named like a scratch folder, and leads to a
    // folder that looks like one.
    let outside = temporary.join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("lock"), "").unwrap();
    fs::write(outside.join("precious"), "").unwrap();
    symlink(&outside, abandoned.join("work/link")).unwrap();
    symlink(&outside, temporary.join("coevo-guest-0123456789ab")).unwrap();

    doomed.kill().await.unwrap();
    assert_passes(&mut coevo());
    assert!(!abandoned.exists());
    assert_eq!(scratch_folders(temporary).len(), 1);

    live.kill().await.unwrap();
    assert_passes(&mut coevo());
    assert_eq!(scratch_folders(temporary).len(), 0);
    assert!(outside.join("precious").exists());
}
