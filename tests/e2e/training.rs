//! `coevo train`, with a tiny random policy, and searching with the adapter that it writes.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use coevo_core::gateway::Exchange;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::Verdict;
use coevo_journal::Store;
use coevo_search::task_journal;
use coevo_testkit::{Answer, Request, Server};
use serde_json::{Value, json};

use crate::formats::{csv_rows, json_lines};
use crate::ladder::{self, lineage};
use crate::project::Project;
use crate::resume::{Running, train_a_tiny_policy};

const TRAIN: &str = "train task other --budget 40";
/// The tasks that come of those two.
const NAMES: [&str; 5] = ["task/x/1", "task/x/2", "task/y/1", "task/y/2", "other/1"];

/// Its first harness is always wrong, and any valid edit of it asks the executor.
const HARNESS: &str = r#"import coevo

# EVOLVE-BLOCK-START
LEVEL = 0
# EVOLVE-BLOCK-END


def solve(item):
    return coevo.complete(f"{item['text']}: {' '.join(item['labels'])}") if LEVEL else "none"
"#;

const TASK: &str = r#"goal = "Label the text."
harness = "harness.py"

[data]
path = "texts.jsonl"
inputs = ["text"]
answer = "label"
choices = "labels"
where = { topic = ["x", "y"] }
train = 2
validation = 2
test = 2

[verifier]
kind = "exact"

[search]

[train]
by = "topic"
labels = 2
set.search.prompt.edit = "Improve it."
set.search.evo2 = { groups = 2, group = 4, reflections = 1, reflect_prompt = "Judge it." }

[models]
"#;

/// Each text starts with its label.
fn executor(request: &Request) -> Answer {
    Answer::text(request.last().split(' ').next().unwrap())
}

/// Three records for each of the four labels of the topics x, y and z.
fn records() -> String {
    let mut lines = String::new();
    for topic in ["x", "y", "z"] {
        for number in 0..12 {
            let label = format!("{topic}{}", number % 4);
            let text = format!("{label} {number}");
            lines += &json!({"topic": topic, "label": label, "text": text}).to_string();
            lines.push('\n');
        }
    }
    lines
}

/// `task` makes four tasks of the topics x and y. `other` makes one of z, and collects no edits.
/// Its own `train` counts for nothing, since it is not the first task.
fn project(server: &Server) -> Project {
    let project = Project::new();
    let executor = server.openai("executor");
    project.write("task/task.toml", format!("{TASK}executor = '{executor}'"));
    train_a_tiny_policy(&project);
    let other = project
        .read("task/task.toml")
        .replace(r#"["x", "y"]"#, "'z'")
        .replace(r#"by = "topic""#, "subsets = 1")
        .replace("groups = 2", "collect = 0, train = 'none'")
        .replace("'tiny'", "'../task/tiny'");
    project.write("other/task.toml", other);
    for folder in ["task", "other"] {
        project.write(&format!("{folder}/harness.py"), HARNESS);
        project.write(&format!("{folder}/texts.jsonl"), records());
    }
    project
}

fn adapter(project: &Project, run: &str) -> Vec<u8> {
    fs::read(project.path(&format!("{run}/adapter/adapter_model.safetensors"))).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn texts(values: &[Value]) -> Vec<&str> {
    values.iter().map(|value| value.as_str().unwrap()).collect()
}

fn column(rows: &Value, key: &str) -> Vec<Value> {
    list(rows).iter().map(|row| row[key].clone()).collect()
}

#[test]
fn two_tasks_are_made_into_five_whose_results_are_reported_and_exported() {
    let server = Server::start(executor);
    let project = project(&server);
    let ran = project.run(TRAIN).exits(0);
    let run = "runs/task-train-1";
    ran.says("training on 5 tasks: complete after 40 of 40 proposals")
        .says("mean gain of valid edits\n1 to 10 ")
        .says("5 of 5 found a better harness")
        .says(&format!("{run}: adapter/, result.json\n"))
        .says(&format!("`coevo run TASK --adapter {run}`"));

    let result = project.json(&format!("report {run} --csv c.csv --trajectories t.jsonl"));
    let written = project.read(&format!("{run}/result.json"));
    assert_eq!(result, serde_json::from_str::<Value>(&written).unwrap());
    for key in ["initial", "best", "gain", "front"] {
        assert_eq!(result[key], Value::Null, "{key}");
    }
    let tasks = &result["tasks"];
    assert_eq!(column(tasks, "name"), NAMES);
    assert_eq!(column(tasks, "initial"), [0.0; 5]);
    assert_eq!(column(tasks, "best"), [1.0; 5]);
    assert_eq!(column(&result["curve"], "proposals"), [10; 4]);
    assert!(result["training"]["sft_steps"] == 2 && result["training"]["rl_steps"] != 0);
    let receipt = &result["receipt"];
    assert_eq!(receipt["test_openings"], 0);
    assert_eq!(list(&receipt["verifiers"]).len(), 5);
    assert_eq!(column(&receipt["other_tasks"], "task"), ["other"]);

    // Each task's harness was handed that task's labels, and no label was in two tasks.
    let labels_of = |task: &Value| texts(list(&task["where"]["label"])).join(" ");
    let dealt: BTreeSet<_> = list(tasks).iter().map(labels_of).collect();
    let choices_in = |request: &Request| request.last().split_once(": ").unwrap().1.to_owned();
    assert_eq!(dealt, server.requests().iter().map(choices_in).collect());
    let labels: BTreeSet<_> = dealt.iter().flat_map(|set| set.split(' ')).collect();
    assert_eq!(labels.len(), 10);

    let candidates = column(&csv_rows(&project.read("c.csv")), "task");
    let replies = column(&json_lines(&project.read("t.jsonl")), "task");
    for task in list(tasks) {
        let count = |names: &[Value]| names.iter().filter(|name| **name == task["name"]).count();
        assert_eq!(task["proposals"], count(&candidates) - 1);
        assert!(count(&replies) > 0, "{task}");
    }
}

#[test]
fn training_that_is_killed_or_capped_ends_with_the_unbroken_runs_adapter() {
    // The topic z is first asked about in reinforcement learning.
    let is_holding = Arc::new(AtomicBool::new(false));
    let holds = is_holding.clone();
    let is_about_z = |request: &Request| request.last().starts_with('z');
    let server = Server::start(move |request| {
        if holds.load(Ordering::SeqCst) && is_about_z(request) {
            return executor(request).held();
        }
        executor(request)
    });
    let project = project(&server);
    let whole = project.json(&format!("{TRAIN} --out whole"));
    let assert_same = |run: &str, result: Value| {
        for key in ["status", "tasks", "curve", "training"] {
            assert_eq!(result[key], whole[key], "{run}: {key}");
        }
        assert!(
            adapter(&project, run) == adapter(&project, "whole"),
            "{run}"
        );
    };

    is_holding.store(true, Ordering::SeqCst);
    let earlier = server.count();
    let mut running = Running::start(&project, &format!("{TRAIN} --out killed --workers 1"));
    let is_held = || server.requests()[earlier..].iter().any(is_about_z);
    running.wait_until(&project, is_held);
    let search = "run task --adapter killed";
    project.run(search).exits(2).says("wait for it to end");
    drop(running);
    is_holding.store(false, Ordering::SeqCst);
    server.release();
    project.run(search).exits(2).says("`coevo resume killed`");
    let so_far = project.json("replay killed");
    assert_eq!(so_far["reason"], "its process was killed");
    assert_eq!(so_far["training"]["active"], true);
    assert_same("killed", project.json("resume killed"));

    let half = whole["spend"]["roles"]["policy"]["input_tokens"].as_u64();
    let cap = format!("--set caps.tokens={}", half.unwrap() / 2);
    let capped = project.json(&format!("{TRAIN} --out capped {cap}"));
    assert_eq!(capped["status"], "stopped");
    assert!((1..40).contains(&capped["proposals"].as_u64().unwrap()));
    let report = project.run("report capped");
    report.says("finish the training with `coevo resume capped`");
    let resumed = project.json("resume capped --set caps.tokens=1000000000");
    assert_same("capped", resumed);
}

#[test]
fn training_extends_and_replays_and_a_difference_names_its_task() {
    let server = Server::start(executor);
    let project = project(&server);
    let first = project.json("train task other --budget 19 --out run");
    let first_adapter = adapter(&project, "run");
    let extended = project.json("resume run --budget 40");
    assert_eq!(extended["proposals"], 40);
    let past = list(&first["receipt"]["steps"]);
    assert_eq!(list(&extended["receipt"]["steps"])[..past.len()], *past);
    assert!(adapter(&project, "run") != first_adapter);
    assert_eq!(
        ladder::stored_requests(&project, "run").len(),
        server.count()
    );

    drop(server);
    let replay = &project.json("replay run")["replay"];
    assert!(replay["same"] == true && replay["recomputed"] != 0);

    let store = Store::resume(&project.path("run")).unwrap();
    let section = task_journal(&store, 2);
    let key = &section.keys(Verdict::KIND).unwrap()[0];
    let mut verdict = section.read(Verdict::KIND, key).unwrap().unwrap();
    verdict["output"] = json!("another");
    section.write(Verdict::KIND, key, verdict).unwrap();
    drop(section);
    drop(store);
    project.run("replay run").exits(1).says("task/y/1: harness");
}

#[test]
fn a_search_with_an_adapter_asks_the_trained_policy_and_trains_nothing() {
    let server = Server::start(executor);
    let project = project(&server);
    project.json("train task --budget 16 --set search.evo2.learning_rate=0.5 --out trained");
    // The tiny model writes usable replies by chance, so its prompt must not follow the defaults.
    let search = "run other --budget 4 --set search.stop_at_perfect=false \
                  --set 'search.prompt.edit=Improve it.'";
    let replies = |run: &str, flags: &str| -> Vec<String> {
        let result = project.json(&format!("{search} --out {run} {flags}"));
        assert_eq!(result["receipt"]["steps"], json!([]));
        assert!(!project.path(&format!("{run}/adapter")).exists());
        let store: &dyn Journal = &Store::read_only(&project.path(run)).unwrap();
        let mut replies = Vec::new();
        for key in lineage(&project, run).iter().flat_map(|c| &c.exchanges) {
            let exchange: Exchange = store.get(key).unwrap().unwrap();
            replies.push(exchange.result.unwrap().reply.text);
        }
        replies
    };
    let trained = replies("a", "--adapter trained");
    assert_eq!(trained, replies("b", "--adapter trained/adapter"));
    assert_ne!(trained, replies("c", "--set search.evo2.train=none"));
    assert!(project.json("replay a")["receipt"]["adapters"]["policy"].is_string());

    let remote = format!("--adapter trained --policy {}", server.openai("policy"));
    for flag in ["", "--dry-run"] {
        let refused = project.run(&format!("{search} {remote} {flag}")).exits(2);
        refused.says("apply only to local models");
    }
    let plan = project.run(&format!("{search} --adapter trained --dry-run"));
    plan.exits(0).says("with the adapter ");
    let report = project.run("report a").exits(0);
    report.says("fair only if it was trained on other records");
    project.json("resume trained --budget 32");
    let refused = project.run("resume a").exits(2);
    refused.says("`models.policy.adapter` has changed");
}

#[test]
fn tasks_that_cannot_train_together_are_refused_and_leave_no_folder() {
    let server = Server::start(executor);
    let project = project(&server);
    let other = project.read("other/task.toml");
    for (folder, old, new) in [
        ("remote", "executor = 'openai/", "executor = 'openai/big-"),
        ("native", "[models]", "[sandbox]\nkind = 'native'\n[models]"),
        (
            "served",
            "[models]",
            "[services]\na = 'http://127.0.0.1:9'\n[models]",
        ),
        ("read", "harness =", "files = ['harness.txt']\nharness ="),
        ("large", "[train]", "[train]\nset.data.validation = 9"),
        ("typo", "collect = 0", "colect = 0"),
        ("broken", "\"harness.py\"", "'broken.py'"),
    ] {
        project
            .write(&format!("{folder}/task.toml"), other.replace(old, new))
            .write(&format!("{folder}/harness.py"), HARNESS)
            .write(&format!("{folder}/texts.jsonl"), records());
    }
    project.write("read/harness.txt", "");
    project.write("broken/broken.py", HARNESS.replace("coevo\n", "absent\n"));
    let remote_policy = format!("--policy {}", server.openai("policy"));
    let cluster = format!("--ray {}", server.url());
    for (words, cause, remedy) in [
        (&*remote_policy, "not one local model", "`--policy hf/"),
        ("--set search.evo2.train=none", "is `none`", "train=both"),
        ("remote", "remote: `models.executor`", "--set models."),
        ("native", "native: `[sandbox]` is not", "sandbox.kind"),
        ("served", "served: `[services]` is not", "same services"),
        ("read", "read: `files` is not", "same files"),
        ("typo", "typo: `train.set`", "did you mean `collect`?"),
        ("broken", "broken/1: the initial harness", "coevo eval"),
        ("--set train.by=topics", "`train.by`", "did you mean"),
        ("--set train.labels=5", "`task/x` has 4 answers", "lower"),
        ("--set train.labels=1", "at least 2", "remove it"),
        ("--set train.subsets=0", "between 1 and", "remove it"),
        ("--set data.train=9", "task/x/1: ", "hint:"),
        ("large", "validation 9", "`[train.set]` overrides"),
        (&*cluster, "cannot score on a cluster", "leave out `--ray`"),
    ] {
        let refused = project.run(&format!("train task {words} --out run"));
        refused.exits(2).says(cause).says(remedy);
        assert!(!project.path("run").exists(), "{words}");
    }
    assert_eq!(server.count(), 0);
}

#[test]
fn what_a_training_run_lacks_is_refused_and_leaves_it_as_it_was() {
    let server = Server::start(executor);
    let project = project(&server);
    project.json("train task other --budget 0 --out run");
    let journal = fs::read(project.path("run/run.db")).unwrap();
    project.write("fewer.jsonl", records().replace("z0 0", "z0 99"));
    for (line, cause, remedy) in [
        ("view run --port 0", "has no page", "`coevo report run`"),
        ("report run --html page.html", "has no page", "--csv"),
        ("eval task --harness run", "no best harness", "--adapter"),
        ("run task --harness run", "no best harness", "--adapter"),
        ("run task --adapter run", "no adapter", "`coevo report run`"),
        ("run task --adapter task", "neither a run", "`coevo train`"),
        ("resume run --hint Go.", "no hints", "one task"),
        ("resume run --add task/harness.py", "no hints", "one task"),
        (
            "resume run --set train.labels=3",
            "different run",
            "new run",
        ),
        ("resume run --data fewer.jsonl", "task/x/1: ", "every task"),
        ("replay run --data absent.jsonl", "task/x/1: ", "hint:"),
        ("train task --out run", "exists", "`coevo resume run`"),
    ] {
        project.run(line).exits(2).says(cause).says(remedy);
    }
    assert!(!project.path("page.html").exists());
    assert!(journal == fs::read(project.path("run/run.db")).unwrap());
}

#[test]
fn many_tasks_get_names_of_their_own_and_few_warnings() {
    let server = Server::start(executor);
    let project = project(&server);
    project.write("task/texts.jsonl", records().repeat(2));
    let ran = project.run("train task task --budget 12 --json").exits(0);
    let names = column(&ran.json()["tasks"], "name");
    assert_eq!(names[3..5], ["task/y/2", "task-2/x/1"]);
    assert_eq!(ran.stderr.matches("repeated records").count(), 3, "{ran}");
    ran.says("warning: task/x/1: repeated records")
        .says("tasks have warnings about their data")
        .says("first collect 16 edits in all, so a budget of 12 leaves none");
}
