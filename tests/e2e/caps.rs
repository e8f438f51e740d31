//! A cap is never passed, and leaves enough to score the test split.

use std::time::Duration;

use coevo_core::hash;
use coevo_core::service::journal::Journal;
use coevo_journal::Store;
use coevo_testkit::{Answer, Request, Server};
use serde_json::{Value, json};

use crate::ladder::{self, lineage};
use crate::project::{Project, checkout};

/// Dollars for a million tokens.
const INPUT_PRICE: f64 = 0.1;
const OUTPUT_PRICE: f64 = 1.0;
const ONE_BY_ONE: &str = "--method best-of-n --set search.batch=1 --set search.screen=none \
                          --set search.check_items=0";

const CHEAP: &str = r#"import coevo
def solve(item):
    return coevo.complete(f"0 {item['n']}", max_tokens=8)
"#;

/// It is always right, and would pass for wrong if it could catch a cap.
const VOTER: &str = r#"import coevo
def solve(item):
    try:
        return coevo.complete_many([f"100 {item['n']}"] * 5, max_tokens=2000)[0]
    except BaseException:
        return "0"
"#;

/// The input and output tokens of the reply to `request`. The executor uses all of its limit.
fn usage(request: &Request) -> (u64, u64) {
    let limit = request.body["max_tokens"].as_u64();
    let output = match &*request.model {
        "executor" => limit.unwrap_or(100),
        _ => 100,
    };
    (request.text().len() as u64 / 4 + 10, output)
}

/// A server whose policy proposes the harness that `edit` gives.
fn server(edit: fn(&Request) -> String) -> Server {
    Server::start(move |request| {
        let answer = match &*request.model {
            "executor" => ladder::script(request),
            _ => Answer::text(format!("```python\n{}```", edit(request))),
        };
        let (input, output) = usage(request);
        answer.usage(input, output)
    })
}

/// What the server would bill for all that it was asked.
fn billed(server: &Server) -> f64 {
    let cost = |request: &Request| {
        let (input, output) = usage(request);
        (input as f64 * INPUT_PRICE + output as f64 * OUTPUT_PRICE) / 1e6
    };
    server.requests().iter().map(cost).sum()
}

fn reported(result: &Value) -> f64 {
    let roles = result["spend"]["roles"].as_object().unwrap().values();
    roles.map(|role| role["dollars"].as_f64().unwrap()).sum()
}

fn project(server: &Server) -> Project {
    let project = ladder::project(server);
    project.write("task/harness.py", CHEAP);
    project
}

fn prices() -> String {
    let prices = format!("prices={{input={INPUT_PRICE},output={OUTPUT_PRICE}}}");
    format!("--set models.executor.{prices} --set models.policy.{prices}")
}

/// The `--set` that the reason for a stop suggests.
fn suggested(result: &Value) -> &str {
    let reason = result["reason"].as_str().unwrap();
    reason.split('`').nth(1).expect(reason)
}

#[test]
fn a_dear_winner_is_tested_within_the_cap() {
    // Each proposal is a new voter, which costs 4 cents on a split and a cent on an item.
    let server = server(|request| {
        let prompt = format!("{}100 ", request.index);
        VOTER.replace("100 ", &prompt)
    });
    let project = project(&server);
    // The default settings check several voters side by side, and the cap ends that.
    let to_the_cap = format!("{ONE_BY_ONE} --set search.stop_at_perfect=false");
    for (index, settings) in ["", ONE_BY_ONE, &to_the_cap].into_iter().enumerate() {
        let before = billed(&server);
        let run = format!("run task --budget 20 --out run-{index} {settings}");
        let result = project.json(&format!("{run} {} --set caps.dollars=0.10", prices()));
        let cost = billed(&server) - before;
        assert!(cost <= 0.10, "{cost}");
        assert!((reported(&result) - cost).abs() < 1e-9);
        assert_eq!(result["best"]["test"], result["best"]["validation"]);
        assert_eq!(result["initial"]["test"], 0.0, "{settings}");
        if !settings.is_empty() {
            assert_eq!(result["best"]["test"], 1.0, "{settings}");
        }
        let replayed = project.json(&format!("replay run-{index}"));
        assert_eq!(replayed["replay"]["same"], true);
    }
}

#[test]
fn a_winner_whose_test_cannot_be_paid_waits_for_a_higher_cap() {
    // The first cap ends the voter's validation, and the second leaves too little for its test.
    for (cap, proposals) in [(0.03, 0), (0.06, 1)] {
        let server = server(|_| VOTER.into());
        let project = project(&server);
        let run = format!("run task --budget 3 {ONE_BY_ONE} {}", prices());
        let stopped = project.json(&format!("{run} --out run --set caps.dollars={cap}"));
        assert!(billed(&server) <= cap);
        assert_eq!(stopped["proposals"], proposals, "{stopped}");
        assert_eq!(stopped["best"]["id"], 0, "{stopped}");
        assert_eq!(stopped["best"]["test"], 0.0, "{stopped}");
        assert_eq!(project.json("replay run")["replay"]["same"], true);

        let again = project.json("resume run");
        assert_eq!(again["best"], stopped["best"]);
        assert!(billed(&server) <= cap);
        let mut result = again;
        for _ in 0..3 {
            if result["status"] == "stopped" {
                result = project.json(&format!("resume run {}", suggested(&result)));
            }
        }
        let whole = project.json(&format!("{run} --out whole"));
        assert_eq!(result["best"]["test"], 1.0, "{result}");
        assert_eq!(result["best"], whole["best"]);
        assert_eq!(lineage(&project, "run"), lineage(&project, "whole"));
    }
}

#[test]
fn every_method_keeps_its_cap_and_its_test_as_harnesses_grow_dearer() {
    // A higher level is right more often, and has longer replies.
    let server = server(|request| {
        let level = hash::seed(0, &request.text()) % 90;
        let prompt = CHEAP.replace("\"0 ", &format!("\"{level} "));
        prompt.replace("=8", &format!("={}", 8 + 20 * level))
    });
    let project = project(&server);
    for method in ["best-of-n", "evo2", "openevolve", "evolvenet", "gepa"] {
        let run = format!("run task --method {method} --budget 8 {}", prices());
        let whole = format!("{method}-whole");
        let all = reported(&project.json(&format!("{run} --out {whole}")));
        for share in [0.3, 0.7] {
            let cap = share * all;
            let out = format!("{method}-{share}");
            let before = billed(&server);
            let result = project.json(&format!("{run} --out {out} --set caps.dollars={cap}"));
            assert!(billed(&server) - before <= cap, "{out}");
            assert_eq!(result["status"], "stopped", "{out}");
            assert!(result["best"]["test"].is_f64(), "{out}");
            let replayed = project.json(&format!("replay {out}"));
            assert_eq!(replayed["replay"]["same"], true, "{out}");
            project.json(&format!("resume {out} --set caps.dollars=100"));
            assert_eq!(lineage(&project, &out), lineage(&project, &whole));
        }
    }
}

#[test]
fn a_cap_too_low_for_any_test_is_said_to_be() {
    let server = server(|_| CHEAP.into());
    let project = project(&server);
    project.write("task/harness.py", VOTER.replace("100 ", "0 "));
    let run = format!("run task --budget 1 {}", prices());
    let ran = project.run(&format!("{run} --set caps.dollars=0.06"));
    ran.exits(0).says("may end without test scores");
    assert!(billed(&server) <= 0.06);
}

#[test]
fn the_requests_of_one_call_share_the_tokens_that_are_left() {
    for limit in [", max_tokens=30000", ""] {
        let server = server(|_| CHEAP.into());
        let project = project(&server);
        let call = format!("coevo.complete_many(['0 1'] * 16{limit})");
        let harness = format!("import coevo\ndef solve(item):\n    return {call}[0]\n");
        project.write("task/harness.py", harness);
        project.json("eval task --no-cache --set limits.tokens=32000");
        let requests = server.requests();
        assert_eq!(requests.len(), 16 * ladder::ITEMS);
        assert!(requests.iter().all(|sent| sent.body["max_tokens"] == 2000));
    }
}

#[test]
fn more_votes_pay_only_for_the_new_ones() {
    let server = Server::start(|_| "1");
    let project = project(&server);
    for votes in [3, 5] {
        let call = format!("coevo.complete_many([str(item['n'])] * {votes})");
        let harness = format!("import coevo\ndef solve(item):\n    return {call}[0]\n");
        project.write("task/harness.py", harness);
        project.json("eval task --cache c");
        assert_eq!(server.count(), votes * ladder::ITEMS);
    }
}

#[test]
fn prices_that_come_at_a_resume_count_the_earlier_spend() {
    let server = server(|request| format!("{CHEAP}# {}\n", request.index));
    let project = project(&server);
    project.json(&format!("run task --budget 3 --out run {ONE_BY_ONE}"));
    let earlier = billed(&server);
    let result = project.json(&format!(
        "resume run --budget 6 {} --set caps.dollars={earlier}",
        prices()
    ));
    assert_eq!(result["status"], "stopped", "{result}");
    assert_eq!(billed(&server), earlier);
    assert!((reported(&result) - earlier).abs() < 1e-12, "{result}");
    assert_eq!(project.json("replay run")["replay"]["same"], true);
}

#[test]
fn the_time_reserved_for_the_test_leaves_out_a_download() {
    const DOWNLOAD: Duration = Duration::from_secs(6);
    let server = server(|_| CHEAP.into());
    let project = project(&server);
    // The files are in the cache already, so all the wait is for their listing.
    let commit = "a".repeat(40);
    let mut listing = Vec::new();
    let tiny = checkout().join("tests/fixtures/runs/inputs/tiny");
    for file in tiny.read_dir().unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let bytes = std::fs::read(file.path()).unwrap();
        listing.push(json!({"path": name, "oid": "", "lfs": {"oid": hash::sha256(&bytes)}}));
        let cached = format!("hub/models--org--tiny/snapshots/{commit}/{name}");
        project.write(&cached, bytes);
    }
    let hub = Server::start(move |_| Answer::raw(200, json!(listing)).after(DOWNLOAD));
    let mut command = project.command(&format!(
        "run task --budget 1 --out run --executor hf/org/tiny@{commit} --set caps.seconds=600"
    ));
    command.env("HF_ENDPOINT", hub.url());
    command.env("HF_HUB_CACHE", project.path("hub"));
    command.env_remove("HF_HUB_OFFLINE").env_remove("HF_TOKEN");
    project.finish(&mut command).exits(0);
    assert_eq!(hub.count(), 1);

    // With the download, the two harnesses would be given twice its time.
    let store = Store::read_only(&project.path("run")).unwrap();
    let reserve = store.read("reserve", "").unwrap().unwrap();
    let seconds = reserve["seconds"].as_f64().unwrap();
    let too_long = 2.0 * DOWNLOAD.as_secs_f64();
    assert!(0.0 < seconds && seconds < too_long, "{seconds}");
}

/// Stands for Ray, and runs each job on a thread of the driver's machine.
const LOCAL_RAY: &str = r#"from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

pool = ThreadPoolExecutor(8)

def init(**_):
    pass

def remote(**_):
    def start(function, job):
        future = pool.submit(function, job)
        return SimpleNamespace(future=lambda: future)
    return lambda function: SimpleNamespace(remote=lambda job: start(function, job))
"#;

fn run_on_ray(project: &Project, flags: &str) -> Value {
    project.write("packages/ray.py", LOCAL_RAY);
    let ours = std::path::Path::new(env!("CARGO_BIN_EXE_coevo")).parent();
    let path = std::env::var("PATH").unwrap();
    let mut command = project.command(&format!("run task {flags} --ray local --json"));
    command.env("PATH", format!("{}:{path}", ours.unwrap().display()));
    command.env("PYTHONPATH", project.path("packages"));
    project.finish(&mut command).exits(0).json()
}

#[test]
fn a_cap_holds_where_other_processes_send_the_requests() {
    // In the last case, the jobs of several voters are waiting when the cap stops the search.
    for (cap, batch, best) in [(0.03, 1, 0.0), (0.10, 1, 1.0), (0.03, 8, 0.0)] {
        let server = server(|request| VOTER.replace("100 ", &format!("{}100 ", request.index)));
        let project = project(&server);
        let settings = ONE_BY_ONE.replace("batch=1", &format!("batch={batch}"));
        let line = format!(
            "--budget 8 {settings} {} --set caps.dollars={cap}",
            prices()
        );
        let result = run_on_ray(&project, &line);
        assert!(billed(&server) <= cap, "{}", billed(&server));
        assert!((reported(&result) - billed(&server)).abs() < 1e-9);
        assert_eq!(result["best"]["test"], best, "{result}");
    }
}

#[test]
fn a_node_knows_what_earlier_replies_have_shown() {
    let server = Server::start(|request| match &*request.model {
        "executor" => Answer::text("1").usage(10, 3000),
        _ => Answer::text(ladder::rewrite(1)),
    });
    let project = ladder::project(&server);
    let line = format!("--budget 1 {ONE_BY_ONE} --set caps.tokens=100000000");
    run_on_ray(&project, &line);
    let requests = server.requests_to("executor");
    assert_eq!(requests[0].body["max_tokens"], 4096);
    assert_eq!(requests.last().unwrap().body["max_tokens"], 6000);
}

#[test]
fn a_scorer_can_ask_for_the_usage_that_the_host_measured() {
    let server = Server::start(|_| Answer::text("1").usage(1000, 200));
    let project = project(&server);
    project.write("task/harness.py", VOTER).write(
        "task/verifier.py",
        "def score(item, output, *, usage):\n    \
         return {'score': len(usage), 'priced': usage['dollars'] is not None, **usage}\n",
    );
    let eval = "eval task --no-cache --set verifier.kind=script";
    let priced = project.json(&format!("{eval} {}", prices()));
    let metrics = &priced["metrics"];
    assert_eq!(priced["score"], 3.0, "{priced}");
    assert_eq!(
        json!([metrics["calls"], metrics["tokens"]]),
        json!([5.0, 6000.0])
    );
    assert!((metrics["dollars"].as_f64().unwrap() - 0.0015).abs() < 1e-12);
    assert_eq!(project.json(eval)["metrics"]["priced"], 0.0);
}
