//! Runs of every method under a seeded mix of faults. Each must end as its unbroken run does.
//!
//! `COEVO_SOAK_FAULTS` sets how many faults there are, and `COEVO_SOAK_SEED` which.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

use coevo_core::hash::{self, Rng};
use coevo_testkit::{Answer, Request, Server};
use nix::sys::resource::Resource;
use nix::sys::signal::Signal;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::bad_days::number;
use crate::durability::lose_entries;
use crate::ladder::{self, script};
use crate::project::Project;
use crate::resume::{Running, assert_same, limit, train_a_tiny_policy};

const USUAL_FAULTS: u64 = 60;
/// The most requests that one fault fails. More make coevo wait for tens of seconds.
const USUAL_FAILURES: u64 = 3;
/// The most requests between two faults.
const MOST_REQUESTS_BETWEEN: usize = 20;

struct Method {
    flags: &'static str,
    prepare: fn(&Project),
}

const METHODS: [Method; 7] = [
    Method::plain("--method evo2 --budget 24"),
    Method::plain("--method best-of-n --budget 24"),
    Method::plain("--method openevolve --budget 24"),
    Method::plain("--method evolvenet --budget 24 --set search.evolvenet.clients=2"),
    Method::plain("--method pacevolve --budget 24 --set search.pacevolve.group=2"),
    Method {
        flags: "--method gepa --budget 24",
        prepare: ladder::spoil_answers,
    },
    Method {
        flags: "--method evo2 --budget 32",
        prepare: train_a_tiny_policy,
    },
];

impl Method {
    const fn plain(flags: &'static str) -> Self {
        Self {
            flags,
            prepare: |_| {},
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    RateLimit,
    Outage,
    Signal,
    Kill,
    LostTail,
    FullDisk,
}

const FAULTS: [Fault; 6] = [
    Fault::RateLimit,
    Fault::Outage,
    Fault::Signal,
    Fault::Kill,
    Fault::LostTail,
    Fault::FullDisk,
];

/// The usual script, but some prompts are poisoned: they always fail, in the unbroken run too.
fn poisoned(request: &Request) -> Answer {
    if request.model != "executor" || number(request).is_none() {
        return script(request);
    }
    match hash::seed(1, request.last()) % 40 {
        0 => Answer::error(500, "Broken.").header("retry-after", "0"),
        1 => Answer::error(403, "Blocked by a guardrail."),
        2 => Answer::text("").filtered(),
        _ => script(request).after(Duration::from_millis(2)),
    }
}

/// One run, and the faults that it has met.
struct Soak<'a> {
    project: Project,
    server: Server,
    /// What the server answers next, whatever it is asked.
    failures: Arc<Mutex<VecDeque<Answer>>>,
    rng: Rng,
    counts: &'a mut BTreeMap<Fault, u64>,
}

impl Soak<'_> {
    /// Runs `line`, and resumes it after each fault that ends it, until it is complete.
    fn finish(&mut self, line: &str) {
        let mut running = Running::start(&self.project, line);
        while self.let_work(&mut running) {
            let fault = *FAULTS.choose(&mut self.rng).unwrap();
            *self.counts.entry(fault).or_default() += 1;
            if self.inject(fault, &mut running) {
                running = Running::start(&self.project, "resume run");
            }
        }
        let code = running.0.wait().unwrap().code();
        assert_eq!(code, Some(0), "{}", self.project.read("log"));
    }

    /// Waits until the server has recovered and answered some requests. The result is `false` if
    /// the process ends first.
    fn let_work(&mut self, running: &mut Running) -> bool {
        let requests = self.rng.random_range(1..=MOST_REQUESTS_BETWEEN);
        let mut recovered_at = None;
        while running.0.try_wait().unwrap().is_none() {
            if self.failures.lock().unwrap().is_empty() {
                let count = self.server.count();
                if count >= *recovered_at.get_or_insert(count) + requests {
                    sleep(Duration::from_micros(self.rng.random_range(0..5000)));
                    return running.0.try_wait().unwrap().is_none();
                }
            }
            sleep(Duration::from_millis(1));
        }
        false
    }

    /// The result is `true` if `fault` has ended the process.
    fn inject(&mut self, fault: Fault, running: &mut Running) -> bool {
        match fault {
            Fault::RateLimit | Fault::Outage => {
                self.fail_next_requests(fault);
                return false;
            }
            Fault::Signal => {
                let signals = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];
                running.send(*signals.choose(&mut self.rng).unwrap());
                let code = running.0.wait().unwrap().code();
                assert!(
                    matches!(code, Some(0 | 130)),
                    "{}",
                    self.project.read("log")
                );
            }
            Fault::Kill | Fault::LostTail | Fault::FullDisk => {
                running.send(Signal::SIGKILL);
                running.0.wait().unwrap();
            }
        }
        if fault == Fault::LostTail {
            // The first entry is the run's task, which the disk has had for longest.
            let lost = self.rng.random_range(0..8);
            let first = format!("max(2, max(place) - {lost}) FROM entries");
            lose_entries(&self.project, "run", &first);
        }
        if fault == Fault::FullDisk {
            self.resume_on_a_full_disk();
        }
        true
    }

    fn fail_next_requests(&mut self, fault: Fault) {
        let statuses: &[u16] = match fault {
            Fault::RateLimit => &[429],
            _ => &[500, 502, 503, 529],
        };
        let mut failure = Answer::error(*statuses.choose(&mut self.rng).unwrap(), "Not now.");
        let most = setting("COEVO_SOAK_FAILURES", USUAL_FAILURES) as usize;
        let mut requests = self.rng.random_range(1..=most);
        match self.rng.random_range(0..8) {
            0 if fault == Fault::Outage => {
                failure = Answer::dropped();
                requests = requests.min(2);
            }
            0..4 if fault == Fault::RateLimit => {}
            _ => failure = failure.header("retry-after-ms", "5"),
        }
        self.failures
            .lock()
            .unwrap()
            .extend(vec![failure; requests]);
    }

    fn resume_on_a_full_disk(&mut self) {
        let log = self.project.path("run/run.db-wal").metadata();
        let room = log.map_or(0, |log| log.len()) + self.rng.random_range(0..400_000);
        let mut command = self.project.command("resume run");
        limit(&mut command, Resource::RLIMIT_FSIZE, room);
        let ran = self.project.finish(&mut command);
        assert!(
            ran.code == 0 || (ran.code == 1 && ran.stderr.contains("has room")),
            "{ran}"
        );
    }
}

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn no_mix_of_faults_changes_a_result() {
    let faults = setting("COEVO_SOAK_FAULTS", USUAL_FAULTS);
    let seed = setting("COEVO_SOAK_SEED", 1);
    let mut counts = BTreeMap::new();
    let mut runs = 0;
    while runs < METHODS.len() || counts.values().sum::<u64>() < faults {
        let method = &METHODS[runs % METHODS.len()];
        let failures = Arc::new(Mutex::new(VecDeque::new()));
        let next_failure = failures.clone();
        let server = Server::start(move |request| {
            let failure = next_failure.lock().unwrap().pop_front();
            failure.unwrap_or_else(|| poisoned(request))
        });
        let project = ladder::project(&server);
        (method.prepare)(&project);
        let run = format!("run task --seed {} {}", seed + runs as u64, method.flags);
        println!("{run}");
        project.run(&format!("{run} --out whole")).exits(0);

        let mut soak = Soak {
            project,
            server,
            failures,
            rng: hash::rng(seed, &runs.to_string()),
            counts: &mut counts,
        };
        soak.finish(&format!("{run} --out run"));
        assert_same(&soak.project, "run", "whole");
        assert_eq!(soak.project.json("replay run")["replay"]["same"], true);
        runs += 1;
    }
    println!("{runs} runs ended as their unbroken ones, through {counts:?}");
}
