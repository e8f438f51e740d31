//! Servers that limit, fail or filter. None of it ends a run for good, or passes for a score.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use coevo_testkit::{Answer, Request, Server};
use nix::sys::resource::Resource;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::ladder::{self, lineage, script};
use crate::resume::{Running, limit};

/// A limit on the rate of requests.
#[derive(Clone, Copy, Debug)]
struct Bucket {
    /// Requests for each second.
    rate: f64,
    capacity: f64,
    names_wait: bool,
}

impl Bucket {
    /// A server with this limit on its executor. It notes when it takes each request.
    fn serve(self, taken: Arc<Mutex<Vec<Instant>>>) -> Server {
        let level = Mutex::new((self.capacity, Instant::now()));
        ladder::server_with_executor(move |request| {
            let (tokens, last) = &mut *level.lock().unwrap();
            let now = Instant::now();
            let refill = (now - std::mem::replace(last, now)).as_secs_f64() * self.rate;
            *tokens = self.capacity.min(*tokens + refill);
            if *tokens >= 1.0 {
                *tokens -= 1.0;
                taken.lock().unwrap().push(now);
                return script(request);
            }
            let refusal = Answer::error(429, "Rate limit reached.");
            let wait = ((1.0 - *tokens) / self.rate).ceil().to_string();
            match self.names_wait {
                true => refusal.header("retry-after", &wait),
                false => refusal,
            }
        })
    }

    /// Checks that a search under this limit ends as an unhindered one, and prints its pace.
    fn search(self, flags: &str) {
        let taken = Arc::default();
        let servers = [self.serve(Arc::clone(&taken)), Server::start(script)];
        let [limited, unhindered] = servers.each_ref().map(|server| {
            let project = ladder::project(server);
            let result = project.json(&format!("run task --out run {flags}"));
            (
                lineage(&project, "run"),
                result["best"].clone(),
                result["spend"]["roles"].clone(),
            )
        });
        assert_eq!(limited, unhindered);
        let refusals = servers[0].count() - servers[1].count();
        assert!(refusals > 0);

        let taken = taken.lock().unwrap();
        let seconds = (taken[taken.len() - 1] - taken[0]).as_secs_f64();
        let share = taken.len() as f64 / (self.capacity + self.rate * seconds);
        let requests = taken.len();
        println!("{self:?}, {flags}: {share:.2} of the rate, {requests} taken, {refusals} refused");
    }
}

#[test]
fn a_rate_limit_changes_no_result() {
    for names_wait in [false, true] {
        let bucket = Bucket {
            rate: 10.0,
            capacity: 3.0,
            names_wait,
        };
        bucket.search("--budget 4");
    }
}

#[test]
#[ignore = "a measurement of about six minutes"]
fn measure_the_pace_under_a_rate_limit() {
    let cases = [
        (5.0 / 60.0, 5.0, "--method best-of-n --budget 4"),
        (5.0, 5.0, "--method evo2 --budget 64"),
        (5.0, 5.0, "--method best-of-n --budget 200"),
        (5.0, 1.0, "--method best-of-n --budget 200"),
    ];
    std::thread::scope(|scope| {
        for (rate, capacity, flags) in cases {
            for names_wait in [false, true] {
                let bucket = Bucket {
                    rate,
                    capacity,
                    names_wait,
                };
                scope.spawn(move || bucket.search(flags));
            }
        }
    });
}

#[test]
fn an_outage_is_waited_out_in_sight_and_a_signal_ends_the_wait() {
    let is_down = Arc::new(AtomicBool::new(true));
    let server = ladder::server_with_executor({
        let is_down = is_down.clone();
        move |request| match is_down.load(Ordering::SeqCst) {
            true => Answer::error(503, "Back soon.").header("retry-after", "300"),
            false => script(request),
        }
    });
    let project = ladder::project(&server);
    let mut running = Running::start(&project, "run task --budget 2 --out run");
    let is_shown = || {
        project
            .read("log")
            .contains("for up to 900 s (`patience`): 0 s so far")
    };
    running.wait_until(&project, || is_shown() && server.count() == ladder::ITEMS);
    running.send(Signal::SIGTERM);
    assert_eq!(running.0.wait().unwrap().code(), Some(130));
    assert_eq!(server.count(), ladder::ITEMS);

    let impatient = project.run("resume run --set models.executor.patience=60");
    impatient.exits(1).says("Back soon.").says("`patience`");
    let capped = "resume run --set models.executor.patience=900 --set caps.seconds";
    let seconds = project.json("report run")["spend"]["seconds"]
        .as_f64()
        .unwrap();
    let stopped = project.json(&format!("{capped}={}", seconds.ceil() + 2.0));
    assert_eq!(stopped["status"], "stopped");

    is_down.store(false, Ordering::SeqCst);
    assert_eq!(
        project.json(&format!("{capped}=9999"))["status"],
        "complete"
    );
}

/// The number that `request` asks the executor to double, unless it is a probe.
pub fn number(request: &Request) -> Option<u64> {
    request.last().split_once(' ')?.1.parse().ok()
}

#[test]
fn items_that_get_no_answer_are_named_and_counted() {
    let server = ladder::server_with_executor(|request| match number(request).map(|n| n % 4) {
        Some(0) => Answer::error(500, "Broken.").header("retry-after", "0"),
        Some(1) => Answer::error(403, "Blocked by a guardrail."),
        Some(2) => Answer::text("").filtered(),
        _ => script(request),
    });
    let project = ladder::project(&server);
    let scored = project.json("eval task --split all");
    let items = scored["items"].as_array().unwrap();
    let count = |cause| {
        items
            .iter()
            .filter(|item| item["unanswered"][cause] == 1)
            .count()
    };
    assert_eq!(
        [count("refused"), count("filtered"), count("cut")],
        [6, 3, 0]
    );
    project
        .run("eval task --split all")
        .says("content filter")
        .says("On 3 items a reply was filtered; the first has the id `2`");

    let ran = project.run("run task --budget 2 --out run").exits(0);
    ran.says("Refused   the server refused a request in")
        .says("Filtered  a reply was");
    let unanswered = &project.json("report run")["unanswered"];
    for (cause, remainders) in [("refused", &[0, 1][..]), ("filtered", &[2])] {
        let tally = &unanswered[cause];
        let has_cause = |id: &Value| {
            let n: u64 = id.as_str().unwrap().parse().unwrap();
            remainders.contains(&(n % 4))
        };
        let named = tally["items"].as_array().unwrap();
        assert!(!named.is_empty() && named.iter().all(has_cause), "{tally}");
        assert!(tally["initial"] != 0 && tally["runs"].as_u64() >= tally["initial"].as_u64());
    }
    assert_eq!(
        unanswered["cut"],
        json!({"runs": 0, "initial": 0, "best": 0, "items": []})
    );
    assert_eq!(project.json("replay run")["replay"]["same"], true);
}

#[test]
fn an_initial_harness_whose_requests_are_all_refused_is_not_told_to_mend_itself() {
    let server = ladder::server_with_executor(|request| match number(request) {
        Some(_) => Answer::error(403, "Blocked by a guardrail."),
        None => "OK".into(),
    });
    let ran = ladder::project(&server).run("run task").exits(2);
    ran.says("Blocked by a guardrail.").says("mend the server");
}

#[test]
fn a_bad_budget_of_memory_or_lost_data_leaves_a_run_as_it_was() {
    let server = Server::start(script);
    let project = ladder::project(&server);
    project.run("run task --budget 1 --out run").exits(0);
    for value in ["abc", "32"] {
        let mut resume = project.command("resume run --budget 2");
        let ran = project.finish(resume.env("COEVO_GUEST_MEMORY", value));
        ran.exits(2).says("COEVO_GUEST_MEMORY").says("32GiB");
    }
    std::fs::remove_file(project.path("task/numbers.jsonl")).unwrap();
    project
        .run("resume run --budget 2")
        .exits(2)
        .says("`--data PATH`");
    assert_eq!(project.json("report run")["status"], "complete");
}

#[test]
fn a_judge_that_gives_no_answer_is_counted_too() {
    let asked = AtomicUsize::new(0);
    let server = ladder::server_with(move |_| match asked.fetch_add(1, Ordering::SeqCst) {
        0 => Answer::error(400, "The context is too long."),
        _ => Answer::text("").filtered(),
    });
    let judge = server.anthropic("judge");
    let line = format!("eval task --set verifier.kind=judge --set models.judge={judge}");
    let ran = ladder::project(&server).run(&line);
    ran.says("On 1 item the server refused")
        .says("On 3 items a reply was filtered");
    let turns = server
        .requests_to("judge")
        .into_iter()
        .flat_map(|request| request.messages);
    assert!(turns.into_iter().all(|(_, text)| !text.is_empty()));
}

#[test]
fn a_harness_that_votes_works_with_few_open_files() {
    let server = Server::start(|request| script(request).after(Duration::from_millis(50)));
    let project = ladder::project(&server);
    let votes = "coevo.complete_many([f\"100 {item['n']}\"] * 48)[0]";
    let harness = format!("import coevo\ndef solve(item):\n    return {votes}\n");
    project.write("task/harness.py", harness);
    let mut command = project.command("eval task --split all --set limits.calls=48 --json");
    limit(&mut command, Resource::RLIMIT_NOFILE, 256);
    let ran = project.finish(&mut command).exits(0);
    assert!(!ran.stderr.contains("warning"), "{ran}");
    assert_eq!(
        (&ran.json()["score"], server.count()),
        (&json!(1.0), 12 * 48)
    );
}
