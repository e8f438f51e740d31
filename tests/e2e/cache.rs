//! A reply that one command paid for is reused by another, and only where it fits.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use coevo_core::service::journal::Journal;
use coevo_journal::Store;
use coevo_testkit::{Answer, Server};
use serde_json::{Value, json};

use crate::ladder::{self, ITEMS, lineage, rewrite, script, server_with};
use crate::project::{Project, checkout};

const SEARCH: &str = "run task --method best-of-n --budget 2";

/// The ladder, with an executor whose every reply has 15 tokens and costs 2 cents.
fn priced(server: &Server) -> Project {
    ladder::project_with(&format!(
        "[models.executor]\nname = '{}'\nprices = {{ input = 1000, output = 2000 }}\n\
         [models.policy]\nname = '{}'\nprices = {{ input = 0, output = 0 }}",
        server.openai("executor"),
        server.openai("policy")
    ))
}

/// A command's JSON, and how many requests the executor got during it.
struct Counted {
    result: Value,
    sent: usize,
}

impl Counted {
    fn run(project: &Project, server: &Server, line: &str) -> Self {
        let before = server.requests_to("executor").len();
        let result = project.json(line);
        let sent = server.requests_to("executor").len() - before;
        Self { result, sent }
    }

    fn executor(&self) -> &Value {
        &self.result["spend"]["roles"]["executor"]
    }
}

/// A server that never gives the same reply twice.
fn counting_server() -> Server {
    let count = AtomicUsize::new(0);
    Server::start(move |_| count.fetch_add(1, Ordering::Relaxed).to_string())
}

#[test]
fn a_second_eval_pays_nothing_and_says_so() {
    let server = Server::start(script);
    let project = priced(&server);
    let first = Counted::run(&project, &server, "eval task --cache c");
    let second = Counted::run(&project, &server, "eval task --cache c");
    assert_eq!([first.sent, second.sent], [ITEMS, 0]);
    assert_eq!(first.executor()["reused"]["requests"], 0);
    let expected = json!({
        "requests": 0, "input_tokens": 0, "output_tokens": 0, "dollars": 0.0,
        "cached_tokens": 0, "cache_write_tokens": 0, "trained_tokens": 0, "estimated_requests": 0,
        "reused": {
            "requests": 4, "input_tokens": 40, "output_tokens": 20, "dollars": 0.08,
            "estimated_requests": 0,
        },
    });
    assert_eq!(*second.executor(), expected);
    for key in ["score", "items", "usage"] {
        assert_eq!(first.result[key], second.result[key]);
    }

    // The cap is below the price of one reply.
    project
        .run("eval task --cache c --set caps.dollars=0.01")
        .exits(0)
        .says("Reused: 4 replies from the cache, worth 60 tokens ($0.0800); `--no-cache`");
    for line in ["eval task --cache c --no-cache", "eval task", "eval task"] {
        assert_eq!(Counted::run(&project, &server, line).sent, ITEMS, "{line}");
    }
}

#[test]
fn a_run_reuses_an_eval_and_replays_and_resumes_without_the_cache() {
    let server = Server::start(script);
    let project = priced(&server);
    let alone = Counted::run(&project, &server, &format!("{SEARCH} --out alone"));
    project.json("eval task --cache c");
    let run = Counted::run(&project, &server, &format!("{SEARCH} --cache c --out run"));
    assert_eq!(run.sent, alone.sent - ITEMS);
    assert_eq!(run.executor()["requests"], run.sent);
    assert_eq!(run.executor()["reused"]["requests"], ITEMS);
    assert_eq!(lineage(&project, "run"), lineage(&project, "alone"));
    project.run("report run").says("Reused    4 replies");

    fs::remove_dir_all(project.path("c")).unwrap();
    let before = server.count();
    assert_eq!(project.json("replay run")["replay"]["same"], true);
    let resumed = Counted::run(&project, &server, "resume run");
    assert_eq!(server.count(), before);
    assert_eq!(resumed.executor(), run.executor());
}

#[test]
fn a_warm_start_and_a_resume_reuse_an_earlier_run_but_not_its_proposals() {
    let server = server_with(|_| rewrite(60));
    let project = priced(&server);
    let first = project.json(&format!("{SEARCH} --cache c --out first"));
    let proposals = server.requests_to("policy").len();

    let again = Counted::run(&project, &server, &format!("{SEARCH} --cache c"));
    assert_eq!(again.sent, 0);
    assert_eq!(server.requests_to("policy").len(), 2 * proposals);

    let line = format!("{SEARCH} --cache c --harness first");
    let warm = Counted::run(&project, &server, &line);
    assert_eq!(warm.sent, 0);
    assert_eq!(warm.result["initial"]["test"], first["best"]["test"]);

    project.write("mine.py", ladder::harness(59));
    project.json("eval task --harness mine.py --split all --cache c");
    let resumed = Counted::run(&project, &server, "resume first --add mine.py --cache c");
    assert_eq!(resumed.sent, 0);
    assert!(resumed.executor()["reused"]["requests"].as_u64() > Some(0));
}

#[test]
fn whatever_may_change_a_reply_is_asked_again() {
    let server = Server::start(script);
    let project = priced(&server);
    let eval = |flags: &str| {
        let line = format!("eval task --split all --cache c {flags}");
        Counted::run(&project, &server, &line).sent
    };
    assert_eq!(eval(""), 3 * ITEMS);
    for flags in [
        "--seed 7",
        "--set models.executor.temperature=0.5",
        "--set models.executor.max_tokens=99",
        "--set models.executor.thinking=false",
        "--set models.executor.extra={top_k=5}",
        "--set models.executor.extra={top_k=6}",
    ] {
        assert_eq!(eval(flags), 3 * ITEMS, "{flags}");
    }
    for flags in [
        "--workers 1",
        "--set models.executor.timeout=99",
        "--set models.executor.concurrency=2",
        "--set models.executor.prices={input=1,output=1}",
    ] {
        assert_eq!(eval(flags), 0, "{flags}");
    }
}

#[test]
fn a_url_from_the_environment_counts_and_no_key_is_stored() {
    const KEY: &str = "sk-not-for-the-cache-0123456789";
    let project = ladder::project_with("[models.executor]\nname = 'openai/m'\napi_key_env = 'K'");
    let start = || Server::start(|request| format!("I saw {}", request.key().unwrap()));
    let servers = [start(), start()];
    for server in [&servers[0], &servers[1], &servers[0]] {
        let mut command = project.command("eval task --cache c");
        command
            .env("OPENAI_BASE_URL", server.url() + "/v1")
            .env("K", KEY);
        project.finish(&mut command).exits(0);
        assert_eq!(server.count(), ITEMS);
    }
    let mut stored = String::new();
    for file in fs::read_dir(project.path("c")).unwrap() {
        stored += &String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap());
    }
    assert!(stored.contains("I saw") && !stored.contains(KEY) && !stored.contains("127.0.0.1"));
}

#[test]
fn each_vote_and_each_item_keeps_its_own_sample() {
    let server = counting_server();
    let project = ladder::project(&server);
    let eval = |votes: usize| {
        let harness = format!(
            "import coevo\ndef solve(item):\n    \
             return [coevo.complete('Pick.') for _ in range({votes})]\n"
        );
        project.write("task/harness.py", harness);
        Counted::run(&project, &server, "eval task --cache c")
    };
    let three = eval(3);
    let five = eval(5);
    assert_eq!([three.sent, five.sent], [3 * ITEMS, 2 * ITEMS]);

    let votes = |eval: &Counted, index: usize| -> Vec<String> {
        serde_json::from_value(eval.result["items"][index]["output"].clone()).unwrap()
    };
    let mut all = std::collections::HashSet::new();
    for index in 0..ITEMS {
        assert_eq!(votes(&three, index), votes(&five, index)[..3]);
        all.extend(votes(&five, index));
    }
    assert_eq!(all.len(), 5 * ITEMS);
}

#[test]
fn a_hidden_field_changes_the_judges_requests_and_not_the_executors() {
    let server = server_with(|_| "Yes.");
    let project = priced(&server);
    let line = format!(
        "eval task --split all --cache c --set verifier.kind=judge --set models.judge={}",
        server.openai("judge")
    );
    project.json(&line);
    let again = project.json(&line);
    assert_eq!(again["spend"]["roles"]["judge"]["reused"]["requests"], 12);
    assert_eq!(server.count(), 2 * 3 * ITEMS);

    let data = project.read("task/numbers.jsonl");
    project.write(
        "task/numbers.jsonl",
        data.replace("\"double\": ", "\"double\": 9"),
    );
    assert_eq!(Counted::run(&project, &server, &line).sent, 0);
    assert_eq!(server.requests_to("judge").len(), 2 * 3 * ITEMS);
}

#[test]
fn a_refusal_is_asked_again() {
    let filtered = json!({
        "choices": [{"message": {"content": ""}, "finish_reason": "content_filter"}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 0},
    });
    let server = Server::start(move |request| match request.last() {
        "0 1" => Answer::error(400, "the prompt exceeds the maximum context length"),
        "0 2" => Answer::raw(200, &filtered),
        _ => script(request),
    });
    let project = priced(&server);
    let line = "eval task --split all --cache c";
    project.json(line);
    assert_eq!(Counted::run(&project, &server, line).sent, 2);
}

#[test]
fn an_eval_that_meets_an_outage_prints_what_it_has_and_pays_only_for_the_rest() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let answered = Arc::new(AtomicUsize::new(0));
    let server = Server::start({
        let is_mended = is_mended.clone();
        let answered = answered.clone();
        move |request| {
            if answered.load(Ordering::Relaxed) >= 3 && !is_mended.load(Ordering::Relaxed) {
                return Answer::error(401, "the key has expired");
            }
            answered.fetch_add(1, Ordering::Relaxed);
            script(request)
        }
    });
    let project = priced(&server);
    let ran = project
        .run("eval task --workers 1")
        .exits(1)
        .says("on only 3 of 4 items")
        .says("pays only for the rest");
    assert!(!ran.stderr.contains("resume"), "{ran}");

    let result = project.run("eval task --workers 1 --json").exits(1).json();
    assert_eq!(result["score"], Value::Null);
    assert_eq!(result["items"].as_array().unwrap().len(), 3);
    assert_eq!(result["partial"]["scored"], 3);
    assert_eq!(result["partial"]["total"], ITEMS);
    assert_eq!(result["partial"]["score"], 0.0);

    is_mended.store(true, Ordering::Relaxed);
    let finished = project.run("eval task --json").exits(0);
    let result = finished.says("Reused: 3 replies").json();
    assert_eq!(result["partial"], Value::Null);
    assert_eq!(answered.load(Ordering::Relaxed), ITEMS);
    // A finished evaluation leaves nothing that could go stale.
    assert_eq!(Counted::run(&project, &server, "eval task").sent, ITEMS);
}

#[test]
fn an_eval_that_meets_a_cap_goes_on_from_there() {
    let server = Server::start(script);
    let project = priced(&server);
    let capped = "eval task --split all --set caps.tokens=650 --set models.executor.max_tokens=5";
    let one_at_a_time = format!("{capped} --workers 1");
    let ran = project
        .run(&one_at_a_time)
        .exits(1)
        .says("of 12 items")
        .says("650 tokens")
        .says("--set caps.tokens=");
    assert!(!ran.stderr.contains("resume"), "{ran}");
    assert!((1..3 * ITEMS).contains(&server.count()), "{ran}");

    let has_finished = (0..3 * ITEMS).any(|_| project.run(capped).code == 0);
    assert!(has_finished);
    assert_eq!(server.count(), 3 * ITEMS);

    project
        .run(&format!("{one_at_a_time} --no-cache"))
        .exits(1)
        .says("a repeat pays again");
}

#[test]
fn a_capped_run_keeps_enough_for_the_test_when_its_validation_was_reused() {
    let server = Server::start(script);
    let project = priced(&server);
    let flags = "--cache c --set models.executor.max_tokens=5";
    project.json(&format!("eval task {flags}"));
    let search = "run task --method best-of-n --budget 100 --set search.stop_at_perfect=false";
    let line = format!("{search} --set caps.dollars=1.6 {flags}");
    let run = Counted::run(&project, &server, &line);
    assert_eq!(run.executor()["reused"]["requests"], ITEMS);
    assert_eq!(run.result["status"], "stopped");
    assert!(run.result["best"]["test"].is_f64(), "{}", run.result);
    assert!(run.sent <= 80);
}

#[test]
fn a_run_keeps_time_for_the_test_when_its_validation_was_reused() {
    let server = Server::start(script);
    let project = priced(&server);
    project.json("eval task --cache c");
    project.json(&format!("{SEARCH} --out run --cache c --workers 1"));

    // Two harnesses wait for a reply on each test item in turn, and a quarter is added.
    let store = Store::read_only(&project.path("run")).unwrap();
    let reserve = store.read("reserve", "").unwrap().unwrap();
    assert_eq!(reserve["waits"], 2.5 * ITEMS as f64);
}

#[test]
fn the_rows_of_a_comparison_share_replies_and_each_shows_its_cost_alone() {
    let server = Server::start(script);
    let project = priced(&server);
    let compare = "compare task --methods best-of-n --variant a --variant b --seeds 1 --budget 2";
    let run = |flags: &str| Counted::run(&project, &server, &format!("{compare} {flags}"));
    let shared = run("--out shared");
    let apart = run("--out apart --no-cache");
    assert_eq!(2 * shared.sent, apart.sent);
    for index in 0..2 {
        let row = &shared.result["rows"][index];
        let alone = &apart.result["rows"][index];
        for key in ["test", "tokens", "dollars"] {
            assert_eq!(row[key], alone[key], "{key}");
        }
        assert_eq!(alone["paid_tokens"], alone["tokens"]);
    }
    let second = &shared.result["rows"][1];
    assert_eq!(second["paid_dollars"], 0.0);
    assert_eq!(second["reused_requests"], shared.sent as f64);
    project
        .run(&format!("{compare} --out shared"))
        .exits(0)
        .says("would have cost alone");

    // Under a cap, a later row would get further for what the earlier one paid.
    assert_eq!(run("--out capped --set caps.dollars=1000").sent, apart.sent);
}

#[test]
fn several_processes_share_one_cache() {
    let server = Server::start(script);
    let project = priced(&server);
    let line = |seed: usize| format!("eval task --split all --cache c --seed {seed}");
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let project = &project;
            scope.spawn(move || {
                let ran = project.run(&line(seed)).exits(0);
                assert!(!ran.stderr.contains("warning"), "{ran}");
            });
        }
    });
    for seed in 0..4 {
        assert_eq!(Counted::run(&project, &server, &line(seed)).sent, 0);
    }
}

#[test]
fn a_damaged_or_unusable_cache_is_named_and_loses_nothing() {
    const JUNK: &str = "not a database, but long enough to be read as one";
    let server = Server::start(script);
    let project = priced(&server);
    project.write("damaged/replies.db", JUNK).write("file", "");
    project.json(&format!("{SEARCH} --out alone"));
    for (cache, warning) in [
        ("damaged", "`damaged/replies.db` is damaged"),
        ("file", "cannot use the cache in `file`"),
    ] {
        let out = format!("run-{cache}");
        let line = format!("{SEARCH} --cache {cache} --out {out}");
        project.run(&line).exits(0).says(warning);
        assert_eq!(lineage(&project, &out), lineage(&project, "alone"));
    }
    assert_eq!(project.read("damaged/replies.db"), JUNK);
}

#[test]
fn a_local_model_is_known_by_its_weights_and_an_adapter_is_never_reused() {
    let project = ladder::project_with("[models.executor]\nname = 'model'\nmax_tokens = 2");
    let reused = |flags: &str| {
        let result = project.json(&format!("eval task --cache c {flags}"));
        result["spend"]["roles"]["executor"]["reused"]["requests"].clone()
    };
    fs::create_dir(project.path("task/model")).unwrap();
    for weights_seed in [1, 2] {
        coevo_trainer::write_tiny_checkpoint(&project.path("task/model"), weights_seed).unwrap();
        assert_eq!(reused(""), 0);
        assert_eq!(reused(""), ITEMS);
    }

    let base = checkout().join("trainer/src/tests/recorded/llama");
    let base = base.display();
    let plain = format!("--set 'models.executor.name={base}'");
    let adapted = format!("{plain} --set 'models.executor.adapter={base}/adapter'");
    for (flags, expected) in [(&plain, 0), (&adapted, 0), (&adapted, 0), (&plain, ITEMS)] {
        assert_eq!(reused(flags), expected, "{flags}");
    }
}
