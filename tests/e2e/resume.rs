//! A run that is killed, interrupted or out of disk loses nothing, and a replay checks it.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

use coevo_core::gateway::Exchange;
use coevo_core::hash;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::Verdict;
use coevo_journal::Store;
use coevo_testkit::{Answer, Request, Server};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{self, SigHandler, Signal};
use nix::unistd::Pid;
use rand::RngExt;
use serde_json::{Value, json};

use crate::ladder::{self, lineage, rewrite, script, server_with, stored_requests};
use crate::project::Project;

const PATIENCE: Duration = Duration::from_secs(300);
const KILLS: usize = 20;

/// A `coevo` in the background. It does not outlive its test.
pub struct Running(pub Child);

impl Running {
    pub fn start(project: &Project, line: &str) -> Self {
        Self::spawn(project, project.command(line))
    }

    /// Its standard error goes to the project's `log`.
    pub fn spawn(project: &Project, mut command: Command) -> Self {
        let log = fs::File::create(project.path("log")).unwrap();
        Self(command.stdout(Stdio::null()).stderr(log).spawn().unwrap())
    }

    pub fn send(&self, signal: Signal) {
        signal::kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    #[track_caller]
    pub fn wait_until(&mut self, project: &Project, condition: impl Fn() -> bool) {
        while !condition() {
            assert!(
                self.0.try_wait().unwrap().is_none(),
                "it ended early:\n{}",
                project.read("log")
            );
            sleep(Duration::from_millis(3));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Gives `command` a limit that it cannot raise. A write past a limit on the size of files fails, as
/// on a full disk.
#[allow(unsafe_code)]
pub fn limit(command: &mut Command, resource: Resource, most: u64) {
    let set_limit = move || {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { signal::signal(Signal::SIGXFSZ, SigHandler::SigIgn) }?;
        Ok(setrlimit(resource, most, most)?)
    };
    // SAFETY: `set_limit` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(set_limit) };
}

/// Asserts that `run` is complete, and is the same run as `whole`.
#[track_caller]
pub fn assert_same(project: &Project, run: &str, whole: &str) {
    assert_eq!(lineage(project, run), lineage(project, whole));
    let read =
        |run| serde_json::from_str::<Value>(&project.read(&format!("{run}/result.json"))).unwrap();
    let run = read(run);
    let whole = read(whole);
    assert_eq!(run["status"], "complete");
    for field in [
        "/proposals",
        "/initial",
        "/best",
        "/training",
        "/unanswered",
        "/receipt/test_openings",
    ] {
        assert_eq!(
            run.pointer(field).unwrap(),
            whole.pointer(field).unwrap(),
            "{field}"
        );
    }
    // Totals carry over. A reply that was charged, and lost before it was stored, is paid for
    // again.
    for (role, spent) in whole["spend"]["roles"].as_object().unwrap() {
        assert!(
            run["spend"]["roles"][role]["output_tokens"].as_u64()
                >= spent["output_tokens"].as_u64(),
            "{role}"
        );
    }
}

/// Runs the ladder task with `flags` twice: unbroken in `whole`, and in `run` with 20 kills at
/// seeded moments. The two must end alike, and no request may be sent once its reply is stored.
/// `prepare` can change the task first.
pub fn survives_kills(flags: &str, prepare: impl FnOnce(&Project)) -> Project {
    survives_kills_with(script, flags, prepare)
}

/// Like [`survives_kills`], with other models.
pub fn survives_kills_with(
    script: fn(&Request) -> Answer,
    flags: &str,
    prepare: impl FnOnce(&Project),
) -> Project {
    // While kills remain, the run's last request goes unanswered, so the run cannot end between
    // them.
    let last = Arc::new(Mutex::new(None));
    let withheld = last.clone();
    let server = Server::start(move |request| match &*withheld.lock().unwrap() {
        Some(last) if *last == request.text() => script(request).held(),
        _ => script(request).after(Duration::from_millis(2)),
    });
    let project = ladder::project(&server);
    prepare(&project);
    project
        .run(&format!("run task --out whole {flags}"))
        .exits(0);
    let needed = stored_requests(&project, "whole");
    *last.lock().unwrap() = needed.last().cloned();

    let progress = |run| {
        Store::read_only(&project.path(run))
            .and_then(|store| store.keys(Exchange::KIND))
            .map_or(0, |keys| keys.len())
    };
    let mut rng = hash::rng(1, flags);
    let replies = progress("whole");
    let mut moments: Vec<_> = (0..KILLS)
        .map(|_| rng.random_range(1..replies - 2 * ladder::ITEMS))
        .collect();
    moments.sort_unstable();

    let mut line = format!("run task --out run {flags}");
    let mut stored = Vec::new();
    for moment in moments.into_iter().map(Some).chain([None]) {
        let before = server.count();
        if let Some(moment) = moment {
            let mut running = Running::start(&project, &line);
            running.wait_until(&project, || progress("run") >= moment);
            sleep(Duration::from_micros(rng.random_range(0..10_000)));
            running.send(Signal::SIGKILL);
            assert_eq!(
                running.0.wait().unwrap().signal(),
                Some(9),
                "{}",
                project.read("log")
            );
        } else {
            server.release();
            project.run(&line).exits(0);
        }
        // A request that the last process sent as it died may arrive late, but it was not stored.
        let sent: Vec<_> = server.requests()[before..]
            .iter()
            .map(Request::text)
            .collect();
        for text in &sent {
            let count = |texts: &[String]| texts.iter().filter(|other| *other == text).count();
            assert!(
                count(&stored) < count(&needed),
                "sent again after it was stored:\n{text}"
            );
        }
        (line, stored) = ("resume run".into(), stored_requests(&project, "run"));
    }
    assert_same(&project, "run", "whole");
    project.run("replay run").exits(0);
    project
}

/// Asserts that the ladder task with `flags` gives the same run at 1 worker and at 8, whatever the
/// order in which replies arrive.
pub fn ignores_workers(flags: &str) {
    let server = Server::start(|request| {
        script(request).after(Duration::from_millis(request.index as u64 * 7 % 10))
    });
    let project = ladder::project(&server);
    for workers in [1, 8] {
        project
            .run(&format!(
                "run task --out {workers} --workers {workers} {flags}"
            ))
            .exits(0);
    }
    assert_same(&project, "8", "1");
    project
        .run(&format!("run task --out other --seed 7 {flags}"))
        .exits(0);
    assert_ne!(lineage(&project, "other"), lineage(&project, "1"));
}

#[test]
fn evo2_survives_kills() {
    survives_kills("--method evo2 --budget 24", |_| {});
}

#[test]
fn best_of_n_survives_kills() {
    survives_kills("--method best-of-n --budget 24", |_| {});
}

#[test]
fn gepa_survives_kills() {
    survives_kills("--method gepa --budget 24", ladder::spoil_answers);
}

/// Gives the ladder task a tiny random policy, which ends a comment in the block about half of the
/// time. The rest of its replies are cut, and that difference is a signal to train on. Each byte is
/// a token to it, so its prompts go without the environment.
pub fn train_a_tiny_policy(project: &Project) {
    fs::create_dir(project.path("task/tiny")).unwrap();
    coevo_trainer::write_tiny_checkpoint(&project.path("task/tiny"), 1).unwrap();
    let stop = json!(('a'..='z').collect::<Vec<_>>());
    let search = format!(
        "edit = 'block'\nrepairs = 0\n\
         evo2 = {{ sentence_tokens = 4, learning_rate = 0.01 }}\n\
         prompt = {{ prefill = 'LEVEL = 100  # ', max_tokens = 6, stop = {stop}, cases = 1, \
         environment = false }}"
    );
    let task = project.read("task/task.toml");
    let kept: Vec<_> = task
        .lines()
        .filter(|line| !line.starts_with("policy = "))
        .collect();
    let task = kept.join("\n");
    let task = task.replace("[search]", &format!("[search]\n{search}"));
    project.write("task/task.toml", format!("{task}\npolicy = 'tiny'\n"));
}

#[test]
fn training_survives_kills() {
    let project = survives_kills("--method evo2 --budget 32", train_a_tiny_policy);
    let training = &project.json("report run")["training"];
    assert!(
        training["active"] == true && training["rl_steps"].as_u64() >= Some(3),
        "{training}"
    );
    let weights =
        |run| fs::read(project.path(&format!("{run}/adapter/adapter_model.safetensors"))).unwrap();
    assert!(weights("run") == weights("whole"), "the adapters differ");
}

#[test]
fn evo2_ignores_workers() {
    ignores_workers("--method evo2 --budget 16");
}

#[test]
fn best_of_n_ignores_workers() {
    ignores_workers("--method best-of-n --budget 16");
}

#[test]
fn a_budget_of_300_killed_at_180_ends_at_300() {
    let asked = Mutex::new(0..);
    let server =
        server_with(
            move |_| match (asked.lock().unwrap().next(), Answer::text(rewrite(100))) {
                (Some(180), answer) => answer.held(),
                (_, answer) => answer,
            },
        );
    let project = ladder::project(&server);
    let mut running = Running::start(
        &project,
        "run task --out run --method best-of-n --budget 300 --set search.batch=1",
    );
    running.wait_until(&project, || server.requests_to("policy").len() > 180);
    project
        .run("resume run")
        .exits(2)
        .says("another coevo process");
    drop(running);
    assert_eq!(project.json("report run")["proposals"], 180);

    let result = project.json("resume run");
    assert_eq!(
        (
            &result["proposals"],
            &result["spend"]["roles"]["policy"]["requests"]
        ),
        (&json!(300), &json!(300))
    );
    assert_eq!(
        server.requests_to("policy").len(),
        301,
        "only the request in flight is sent twice"
    );
}

/// A run in `run` that waits for held replies, beside the same run unbroken in `whole`. Also gives
/// the requests that the unbroken one made.
fn stalled() -> (Server, Project, Running, usize) {
    let steady = Server::start(script);
    let server = Server::start(|request| match request.index {
        ..20 => script(request),
        _ => script(request).held(),
    });
    let project = ladder::project(&steady);
    project.run("run task --budget 8 --out whole").exits(0);
    let models = format!(
        "--executor {} --policy {}",
        server.openai("executor"),
        server.openai("policy")
    );
    let running = Running::start(&project, &format!("run task --budget 8 --out run {models}"));
    assert!(server.wait_for(21, PATIENCE));
    (server, project, running, steady.count())
}

#[test]
fn ctrl_c_and_other_signals_store_the_replies_on_their_way() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let (server, project, mut running, needed) = stalled();
        running.send(signal);
        running.wait_until(&project, || project.read("log").contains("Ctrl-C"));
        if signal == Signal::SIGHUP {
            // A terminal that closes may send a second.
            running.send(signal);
            sleep(Duration::from_millis(100));
        }
        server.release();
        assert_eq!(running.0.wait().unwrap().code(), Some(130));
        assert!(project.read("log").contains("coevo resume run"));
        assert_eq!(project.json("report run")["status"], "stopped");

        project.run("resume run").exits(0);
        assert_same(&project, "run", "whole");
        assert_eq!(server.count(), needed);
    }
}

#[test]
fn a_second_ctrl_c_does_not_wait() {
    let (server, project, mut running, _) = stalled();
    running.send(Signal::SIGINT);
    running.wait_until(&project, || project.read("log").contains("Ctrl-C"));
    running.send(Signal::SIGINT);
    assert_eq!(running.0.wait().unwrap().code(), Some(130));
    server.release();
    project.run("resume run").exits(0);
    assert_same(&project, "run", "whole");
}

#[test]
fn a_full_disk_stops_the_run_and_loses_nothing() {
    let server = Server::start(script);
    let project = ladder::project(&server);
    project.run("run task --budget 16 --out whole").exits(0);

    for (line, bytes) in [
        ("run task --budget 16 --out run", 300_000),
        ("resume run", 500_000),
        ("resume run", 700_000),
    ] {
        let mut command = project.command(line);
        limit(&mut command, Resource::RLIMIT_FSIZE, bytes);
        project
            .finish(&mut command)
            .exits(1)
            .says("run.db")
            .says("disk has room");
    }
    project.run("resume run").exits(0);
    assert_same(&project, "run", "whole");
}

#[test]
fn an_extended_run_keeps_its_past_and_counts_each_opening_of_the_test() {
    let inspired = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let is_inspired = inspired.clone();
    let server = ladder::server_with(move |_| {
        ladder::rewrite(if is_inspired.load(std::sync::atomic::Ordering::SeqCst) {
            100
        } else {
            0
        })
    });
    let project = ladder::project(&server);
    let openings = |line| {
        let result = project.json(line);
        json!([result["proposals"], result["receipt"]["test_openings"]])
    };
    assert_eq!(openings("run task --budget 5 --out run"), json!([5, 1]));
    let past = lineage(&project, "run");
    let requests = server.count();
    assert_eq!(
        (openings("resume run"), server.count()),
        (json!([5, 1]), requests)
    );

    assert_eq!(
        openings("resume run --budget 7"),
        json!([7, 1]),
        "the same winner is not tested again"
    );
    inspired.store(true, std::sync::atomic::Ordering::SeqCst);
    assert_eq!(openings("resume run --budget 12"), json!([12, 2]));
    assert_eq!(lineage(&project, "run")[..past.len()], past);
    assert_eq!(stored_requests(&project, "run").len(), server.count());
    assert_eq!(openings("replay run"), json!([12, 2]));
}

#[test]
fn a_replay_needs_no_server_and_finds_a_changed_verdict() {
    let server = Server::start(script);
    let project = ladder::project(&server);
    let result = project.json("run task --budget 8 --out run");
    drop(server);

    let journal = fs::read(project.path("run/run.db")).unwrap();
    let replayed = project.json("replay run");
    assert_eq!(
        (&replayed["replay"]["same"], &replayed["best"]),
        (&json!(true), &result["best"])
    );
    assert_eq!(
        replayed["replay"]["recomputed"],
        ladder::stored::<Verdict>(&project, "run").len()
    );
    assert!(
        journal == fs::read(project.path("run/run.db")).unwrap(),
        "a replay changes nothing"
    );

    // The first verdict is on the validation split and steers the search. The last is on the test
    // split.
    for pick in [<[String]>::first, <[String]>::last] {
        project.write("run/run.db", &journal);
        let store = Store::resume(&project.path("run")).unwrap();
        let key = pick(&store.keys(Verdict::KIND).unwrap()).unwrap().clone();
        let mut verdict = store.read(Verdict::KIND, &key).unwrap().unwrap();
        verdict["score"] = json!(0.5);
        store.write(Verdict::KIND, &key, verdict).unwrap();
        store.settle();
        drop(store);
        let replayed = project
            .run("replay run --json")
            .exits(1)
            .says("score 0.5")
            .json();
        assert_eq!(replayed["replay"]["same"], false);
    }
}
