//! What the policy is told of a harness's environment, and that it is true.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use coevo_core::Limits;
use coevo_core::abi::Status;
use coevo_core::service::sandbox::{Backend, Outcome};
use coevo_journal::Store;
use coevo_run::task::templates;
use coevo_run::{Context, ExecOptions, Record, Run, Task};
use coevo_sandbox::{WASM_MISSING_MODULES, WASM_PYTHON_VERSION};
use coevo_testkit::{Server, stored_runs};
use insta::assert_snapshot;
use regex::Regex;
use serde_json::{Value, json};

use crate::{parse, task};

const ONE_EACH: [&str; 3] = ["data.train=1", "data.validation=1", "data.test=0"];

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn environment(task: &str, changes: &[impl AsRef<str>]) -> String {
    let context = Context::default();
    let task = Task::open(task, &parse(changes), &context.defaults).unwrap();
    coevo_run::dry_run(&task, 1, &context).unwrap().environment
}

/// The invented records of the template `name`, if it is a benchmark. Those that are not ready in
/// the fixtures are made in `folder`.
fn invented_records(name: &str, folder: &Path) -> Option<PathBuf> {
    let fixtures = checkout().join("tests/fixtures/benchmarks").join(name);
    let made = folder.join("data.json");
    match name {
        "bird" => {
            fs::copy(fixtures.join("dev.json"), &made).unwrap();
            let database = folder.join("dev_databases/orchard");
            fs::create_dir_all(&database).unwrap();
            let create = "import sqlite3; \
                sqlite3.connect('orchard.sqlite').execute('CREATE TABLE trees (id)')";
            let mut python = Command::new("python3");
            python.args(["-c", create]).current_dir(&database);
            assert!(python.status().unwrap().success());
            fs::create_dir(database.join("database_description")).unwrap();
            fs::write(database.join("database_description/trees.csv"), "id\n").unwrap();
            Some(made)
        }
        "swe-bench" => {
            let record = |id: &str| {
                json!({
                    "instance_id": id, "repo": "own/toy", "base_commit": "0".repeat(40),
                    "problem_statement": id, "patch": "", "test_patch": "", "eval_script": "true",
                    "FAIL_TO_PASS": ["a"], "PASS_TO_PASS": [],
                })
            };
            fs::write(&made, json!([record("a"), record("b")]).to_string()).unwrap();
            Some(made)
        }
        _ => {
            let paths = ["data.jsonl", "data.json", "data"].map(|file| fixtures.join(file));
            paths.into_iter().find(|path| path.exists())
        }
    }
}

fn of_template(name: &str, changes: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut changes: Vec<_> = changes.iter().map(|change| change.to_string()).collect();
    if let Some(data) = invented_records(name, folder.path()) {
        changes.push(format!("data.path={}", data.display()));
        changes.extend(ONE_EACH.map(String::from));
    }
    environment(name, &changes)
}

/// The environment of a task that has these files, and a harness.
fn of_files(files: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("harness.py"), "def solve(item): ...\n").unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    environment(folder.path().to_str().unwrap(), &[""; 0])
}

#[test]
fn the_templates_read_as_recorded() {
    for name in ["humaneval", "bird", "circles", "rust"] {
        assert_snapshot!(name, of_template(name, &[]));
    }
}

#[test]
fn every_template_has_one() {
    for name in templates::names() {
        let text = of_template(name, &[]);
        assert!(text.starts_with("# Environment\n"), "{name}: {text}");
        assert_eq!(text.trim_end(), text, "{name}");
        assert!(text.len() < 6_000, "{name} has {} bytes", text.len());
        assert!(text.contains("with only these fields"), "{name}: {text}");
        assert!(!text.contains("(...)"), "{name} has an undescribed tool");
        let settings: toml::Table = templates::files(name).unwrap().source().parse().unwrap();
        let is_script = settings["verifier"]["kind"].as_str() == Some("script");
        assert_eq!(text.contains("The output must be"), !is_script, "{name}");
    }
}

#[test]
fn a_native_task_shows_its_packages_and_tools_and_no_secret() {
    let settings = r#"goal = "Answer."
        harness = "harness.py"
        verifier.kind = "exact"
        grants.tools = ["lookup", "imported"]
        sandbox = { kind = "native", packages = ["numpy==2.4.6", "own @ file:///CANARY"] }
        [data]
        train = "train.jsonl"
        validation = "validation.jsonl"
        test = "test.jsonl"
        inputs = ["question", "notes"]
        answer = "CANARY_answer"
        [models.executor]
        name = "openai/small@http://127.0.0.1:9/CANARY"
        max_tokens = 512
        temperature = 0.5"#;
    let tools = r#"from json import loads as imported

def lookup(word: str, limit: int = 3, key="CANARY", *, item) -> list[str]:
    """The meanings of a word, the commonest first."""
    return item["CANARY_hidden"]

def ungranted():
    """CANARY"""
"#;
    let record = |question: &str, notes: Value| {
        json!({
            "question": question,
            "notes": notes,
            "CANARY_answer": "a",
            "CANARY_hidden": 1,
        })
    };
    let train = record("CANARY 1", json!({"CANARY": [1]}));
    // Only the other splits have a boolean.
    let text = of_files(&[
        ("task.toml", settings),
        ("tools.py", tools),
        ("train.jsonl", &train.to_string()),
        (
            "validation.jsonl",
            &record("CANARY 2", json!(true)).to_string(),
        ),
        ("test.jsonl", &record("CANARY 3", json!(true)).to_string()),
    ]);
    for secret in ["CANARY", "boolean", "127.0.0.1"] {
        assert!(!text.contains(secret), "{secret}: {text}");
    }
    assert_snapshot!("native", text);
}

#[test]
fn a_program_for_an_evaluator_is_told_of_no_item_and_no_call() {
    let settings = "goal = 'Go.'\nharness = 'harness.py'\nverifier.kind = 'openevolve'";
    let evaluator = "def evaluate(path): return {'combined_score': 1}\n";
    let text = of_files(&[("task.toml", settings), ("evaluator.py", evaluator)]);
    assert_snapshot!("openevolve", text);
}

/// What the first group of `pattern` matches in a file of the checkout.
fn names_in(path: &str, pattern: &str) -> Vec<String> {
    let source = fs::read_to_string(checkout().join(path)).unwrap();
    let pattern = Regex::new(pattern).unwrap();
    let names = pattern.captures_iter(&source);
    let names: Vec<_> = names.map(|found| found[1].to_owned()).collect();
    assert!(!names.is_empty(), "{path}");
    names
}

#[test]
fn every_public_name_of_the_python_sdk_appears_when_it_is_granted() {
    let text = of_template("minimize", &["grants.models=[\"executor\"]"]);
    for name in names_in(
        "guest-sdk/python/coevo/__init__.py",
        r#"(?m)^    "(\w+)",$"#,
    ) {
        let declared = Regex::new(&format!(r"(?m)^(def|class) {name}\b")).unwrap();
        // Two replace the host in a unit test, and two are for a task's scripts.
        let is_for_others = ["Host", "use", "request", "Response"].contains(&name.as_str());
        assert_eq!(declared.is_match(&text), !is_for_others, "{name}: {text}");
    }
    for name in names_in(
        "guest-sdk/python/coevo/_values.py",
        r"self\.(\w+)[^=(\n]* = ",
    ) {
        let is_shown = text.contains(&format!("\n    {name}: "));
        assert!(is_shown || name == "headers", "{name}: {text}");
    }
}

#[test]
fn every_public_name_of_the_rust_sdk_appears_when_it_is_granted() {
    let folder = tempfile::tempdir().unwrap();
    templates::files("rust")
        .unwrap()
        .write(folder.path())
        .unwrap();
    fs::write(folder.path().join("tools.py"), "def peek(): ...\n").unwrap();
    let changes = ["grants.models=[\"executor\"]", "grants.tools=[\"peek\"]"];
    let text = environment(folder.path().to_str().unwrap(), &changes);
    for module in ["lib", "chat", "error", "run"] {
        let path = format!("guest-sdk/rust/src/{module}.rs");
        for item in names_in(&path, r"pub ((?:fn|struct|enum|type|const|trait) \w+)") {
            let declared = Regex::new(&format!(r"(?m)^ *{item}\b")).unwrap();
            assert!(declared.is_match(&text), "{item}: {text}");
        }
    }
    assert_snapshot!("rust_with_every_grant", text);
}

/// Runs `source` as a harness in WebAssembly.
async fn run_guest(source: &str, item: Value, limits: Limits) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let harness = folder.path().join("harness.py");
    fs::write(&harness, source).unwrap();
    let options = ExecOptions {
        harness,
        item,
        limits,
        backend: Backend::Wasm,
        executor: None,
        seed: 1,
    };
    let executed = coevo_run::execute(options, &Context::default()).await;
    executed.unwrap().outcome
}

#[tokio::test(flavor = "multi_thread")]
async fn a_real_guest_has_the_python_that_is_described() {
    let source = r#"
import coevo, sys, threading, time

def fails(code):
    try:
        exec(code, {})
    except Exception:
        return True
    return False

def solve(modules):
    ran = []
    threading.Thread(target=lambda: ran.append(1)).start()
    claims = [f"import {name}" for name in [*modules, "numpy"]] + [
        "import subprocess; subprocess.run(['true'])",
        "import socket; socket.socket()",
        "import asyncio; asyncio.run(asyncio.sleep(0))",
        "import signal; signal.alarm(0)",
    ]
    solvers = [
        ("", {}),
        ("1 / 0", {}),
        ("while True: pass", {"fuel": 10**8}),
        ("bytearray(1 << 26)", {"memory": "8MiB"}),
        ("import time; time.sleep(2)", {"seconds": 1}),
        ("print('a' * 99)", {"output": 9}),
    ]
    start, total = time.monotonic(), 0.0
    for i in range(10_000):
        total += i * 0.5 - i % 7
    return {
        "turn": (time.monotonic() - start) / 10_000,
        "version": "%d.%d" % sys.version_info[:2],
        "is_32_bit": sys.maxsize < 2**32,
        "thread": ran,
        "working": [code for code in claims if not fails(code)],
        "statuses": [coevo.run(code, limits=limits).status for code, limits in solvers],
    }
"#;
    let outcome = run_guest(source, json!(WASM_MISSING_MODULES), Limits::default()).await;
    assert_eq!(outcome.reason, None);
    let found = outcome.output.to_value();
    assert_eq!(found["version"], WASM_PYTHON_VERSION);
    assert_eq!(found["is_32_bit"], true);
    assert_eq!(found["thread"], json!([1]));
    assert_eq!(found["working"], json!([]));
    let fuel = found["turn"].as_f64().unwrap() * coevo_sandbox::FUEL_PER_CLOCK_SECOND as f64;
    assert!((1_000.0..4_000.0).contains(&fuel), "a turn burned {fuel}");

    let statuses = "ok error out-of-fuel out-of-memory timeout over-budget";
    let statuses: Vec<_> = statuses.split(' ').collect();
    assert_eq!(found["statuses"], json!(statuses));
    let text = of_template("circles", &[]);
    for status in statuses {
        assert!(text.contains(&format!("`{status}`")), "{status}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_that_watches_the_clock_ends_within_its_fuel() {
    let limits = Limits {
        fuel: 1_000_000_000,
        ..Limits::default()
    };
    let text = of_template("circles", &[&format!("limits.fuel={}", limits.fuel)]);
    let stated = Regex::new(r"has gained ([\d.]+) s").unwrap();
    let deadline: f64 = stated.captures(&text).unwrap()[1].parse().unwrap();
    let source = "
import time

def solve(seconds):
    start = time.monotonic()
    try:
        while time.monotonic() - start < seconds:
            sum(range(100))
    except BaseException:
        pass
";
    for (share, status) in [(0.95, Status::Ok), (1.05, Status::OutOfFuel)] {
        let outcome = run_guest(source, json!(deadline * share), limits).await;
        assert_eq!(outcome.status, status, "{share} of {deadline} s");
    }
}

fn stored_environment(folder: &Path, context: &Context) -> String {
    let record = Record::load(&Store::read_only(folder).unwrap()).unwrap();
    let task = record.task(&[], &context.defaults).unwrap();
    task.recipe.environment
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_keeps_the_environment_that_it_began_with() {
    let context = Context::default();
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(stored_runs::script);
    let task = task(folder.path(), &server, &["search.budget=1"], &context);
    let planned = coevo_run::dry_run(&task, 1, &context).unwrap().environment;
    let out = folder.path().join("run");
    Run::start(task, 1, Some(&out), &context).await.unwrap();
    let run = Run::reopen(&out, &[], &context).unwrap();
    assert_eq!(run.resume(&context).await.unwrap().error, None);
    assert_eq!(stored_environment(&out, &context), planned);

    let older = tempfile::tempdir().unwrap();
    stored_runs::all()[0].copy_to(older.path());
    assert_eq!(stored_environment(older.path(), &context), "");
}
