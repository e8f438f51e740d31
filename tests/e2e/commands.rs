//! Each command, as a newcomer uses it.

use coevo_testkit::{Request, Server};
use serde_json::json;

use crate::inputs::doubling;
use crate::ladder;
use crate::project::Project;

/// A policy that mends the doubling harness.
pub fn doubler() -> Server {
    Server::start(|_| "```python\ndef solve(item):\n    return 2 * item[\"n\"]\n```")
}

#[test]
fn exec_prints_the_output_and_fails_with_the_guest() {
    let project = Project::new();
    project.write(
        "guest.py",
        "def solve(item):\n    print('\\x1b[2Jhello')\n    return [1 / item['n']]\n",
    );
    let ran = project.run("exec guest.py --input '{\"n\": 4}'").exits(0);
    assert_eq!(ran.json(), json!([0.25]));
    assert!(
        ran.stderr.ends_with("hello\n") && !ran.stderr.contains('\x1b'),
        "{ran}"
    );

    let failed = project
        .run("exec guest.py --input '{\"n\": 0}' --json")
        .exits(1)
        .says("ZeroDivisionError")
        .json();
    assert_eq!(
        (&failed["status"], &failed["output"]),
        (&json!("error"), &json!(null))
    );
    assert!(failed["fuel"].as_u64().unwrap() > 0);
    project
        .run("exec guest.py --fuel 1000")
        .exits(1)
        .says("out-of-fuel");
}

#[test]
fn a_guest_reaches_the_executor_and_not_the_policy() {
    let project = Project::new();
    let server = Server::start(|request: &Request| request.last().to_uppercase());
    project.write(
        "guest.py",
        "import coevo\ndef solve(item):\n    return coevo.complete('hi', model=item)\n",
    );
    let line = format!("exec guest.py --executor {} --input", server.openai("m"));
    assert_eq!(
        project.json(&format!("{line} \"executor\""))["output"],
        "HI"
    );
    project
        .run(&format!("{line} \"policy\""))
        .exits(1)
        .says("grants.models");
    assert_eq!(server.count(), 1);
}

#[test]
fn eval_scores_every_item_and_the_references() {
    let project = doubling();
    let result = project.json("eval task --split all");
    assert_eq!(
        (&result["score"], result["items"].as_array().unwrap().len()),
        (&json!(1.0 / 40.0), 40)
    );
    assert_eq!(
        project.json("eval task --split all --reference")["score"],
        1.0
    );
}

#[test]
fn a_run_leaves_its_results_and_a_receipt_without_paths() {
    let project = doubling();
    let policy = doubler();
    let line = format!(
        "run task --budget 2 --policy {} --data task/numbers.jsonl",
        policy.openai("m")
    );
    project
        .run(&line)
        .exits(0)
        .says("95% interval")
        .says("runs/task-1");

    let result = project.json("report runs/task-1");
    assert_eq!(
        (&result["status"], &result["proposals"]),
        (&json!("complete"), &json!(2))
    );
    assert_eq!(
        (&result["best"]["test"], &result["training"]["active"]),
        (&json!(1.0), &json!(false))
    );
    assert_eq!(
        result["best"]["sha256"],
        coevo_core::hash::sha256(project.read("runs/task-1/best/harness.py"))
    );
    assert_eq!(result["receipt"]["test_openings"], 1);
    let stored = project.read("runs/task-1/result.json");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&stored).unwrap(),
        result
    );
    assert!(!stored.contains(project.path("").to_str().unwrap()));

    assert_eq!(
        project.json("eval task --split test --harness runs/task-1/best")["score"],
        1.0
    );
    project
        .run(&format!("{line} --out runs/task-1"))
        .exits(2)
        .says("coevo resume runs/task-1");
}

#[test]
fn a_resume_refuses_other_data_and_settings_that_change_the_run() {
    let project = doubling();
    let policy = doubler();
    project
        .run(&format!(
            "run task --budget 2 --out run --policy {}",
            policy.openai("m")
        ))
        .exits(0);
    project
        .run("resume run --set limits.calls=1")
        .exits(2)
        .says("a different run");
    project
        .run("resume run --set models.policy.temperature=1")
        .exits(2)
        .says("a different run");
    project
        .run("resume run --budget 1")
        .exits(2)
        .says("can only grow");

    project.write("moved.jsonl", project.read("task/numbers.jsonl"));
    project.write(
        "task/numbers.jsonl",
        project.read("moved.jsonl").replace("78", "79"),
    );
    project.write("task/harness.py", "the run keeps its own copy");
    project.run("resume run").exits(2).says("--data");
    assert_eq!(
        project.json("resume run --data moved.jsonl")["status"],
        "complete"
    );
}

#[test]
fn a_resume_refuses_an_adapter_that_has_changed() {
    let project = doubling();
    let policy = doubler();
    project
        .write("peft/adapter_config.json", "{}")
        .write("peft/adapter_model.safetensors", "first");
    let flags = format!(
        "--budget 1 --out run --policy {} --set models.executor.adapter=peft",
        policy.openai("m")
    );
    assert!(
        project.json(&format!("run task {flags}"))["receipt"]["adapters"]["executor"].is_string()
    );
    project.write("peft/adapter_model.safetensors", "second");
    project
        .run("resume run")
        .exits(2)
        .says("`models.executor.adapter` has changed");
}

#[test]
fn new_makes_a_task_from_a_spreadsheet() {
    let project = Project::new();
    let rows: String = (0..30)
        .map(|n| format!("{n} \"apples\";{}\r\n", ["even", "odd"][n % 2]))
        .collect();
    project.write("my data.csv", format!("Text;Label\r\n{rows}"));
    project
        .run("new task --data 'my data.csv'")
        .exits(0)
        .says("30 records");
    let executor = Server::start(|_| "odd");
    assert_eq!(
        project.json(&format!(
            "eval task --split all --executor {}",
            executor.openai("m")
        ))["score"],
        0.5
    );
    assert!(executor.requests()[0].text().contains("one of: even, odd"));
}

#[test]
fn new_takes_a_column_of_labels_for_the_answer_unless_told() {
    let project = Project::new();
    let rows: String = (0..30)
        .map(|n| format!("note {n},{},2026-01-{n:02}\n", ["sales", "legal"][n % 2]))
        .collect();
    project.write("data.csv", format!("message,team,created\n{rows}"));
    project
        .run("new guessed --data data.csv")
        .exits(0)
        .says("sees `message`, and the `choice` verifier checks `team`");
    project
        .run("new told --data data.csv --answer created")
        .exits(0)
        .says("checks `created`");
    project
        .run("new wrong --data data.csv --answer taem")
        .exits(2)
        .says("did you mean `team`?");
}

#[test]
fn a_mistyped_policy_is_corrected_by_a_resume_and_a_wasted_run_says_why() {
    let project = doubling();
    let chatty = Server::start(|_| "I have no idea.");
    let missing = Server::start(|_| coevo_testkit::Answer::error(404, "no such model"));
    project
        .run(&format!(
            "run task --budget 2 --out run --policy {}",
            missing.openai("lrage")
        ))
        .exits(1);
    project.run("report run").exits(0).says("Failed    ");
    project
        .run(&format!(
            "resume run --set models.policy={}",
            chatty.openai("large")
        ))
        .exits(1)
        .says("the first because")
        .says("I have no idea.");
}

#[test]
fn packages_that_no_guest_would_get_are_pointed_out() {
    let project = doubling();
    let line = r#"run task --dry-run --set 'sandbox.packages=["numpy"]'"#;
    project
        .run(line)
        .exits(0)
        .says("only native guests get `sandbox.packages`");
    assert_eq!(
        project
            .run(&format!("{line} --set sandbox.solvers=native"))
            .exits(0)
            .stderr,
        ""
    );
}

#[test]
fn doctor_loads_the_harness() {
    let project = doubling();
    let server = doubler();
    project.write("task/harness.py", "def solve(item)\n");
    project
        .run(&format!("doctor task --executor {}", server.openai("m")))
        .exits(1)
        .says("FAIL  code");
}

#[test]
fn every_template_is_listed_and_can_be_copied() {
    let project = Project::new();
    let listed = project.run("new --list").exits(0).stdout;
    let templates = crate::project::checkout()
        .join("harness-templates")
        .read_dir()
        .unwrap();
    assert_eq!(
        listed.lines().count(),
        templates
            .filter(|entry| entry.as_ref().unwrap().path().is_dir())
            .count()
    );
    for name in listed.lines().filter_map(|line| line.split(' ').next()) {
        project
            .run(&format!("new my-{name} --template {name}"))
            .exits(0);
        // A template is whole, or else says where its data comes from.
        let ran = project.run(&format!("run my-{name} --dry-run"));
        assert!(
            ran.code == 0 || (ran.code == 2 && ran.stderr.contains("--data")),
            "{name}: {ran}"
        );
    }
}

#[test]
fn doctor_says_how_to_mend_a_dead_endpoint() {
    let project = doubling();
    let report = project
        .run("doctor task --executor openai/m@http://127.0.0.1:9/v1 --json")
        .exits(1)
        .json();
    let findings = report["findings"].as_array().unwrap();
    assert!(
        findings
            .iter()
            .any(|finding| finding["subject"] == "data" && finding["ok"] == true)
    );
    let last = findings.last().unwrap();
    assert!(last["ok"] == false && last["remedy"].is_string(), "{last}");
}

#[test]
fn completions_name_the_commands() {
    Project::new()
        .run("completions bash")
        .exits(0)
        .says("replay");
}

#[test]
fn compare_tabulates_rows_by_seeds_and_never_pays_twice() {
    let project = doubling();
    let good = doubler();
    let idle = Server::start(|_| "I have no idea.");
    let line = format!(
        "compare task --methods best-of-n --variant idle:models.policy={} \
         --variant good:models.policy={} \
         --budget 2 --out runs",
        idle.openai("m"),
        good.openai("m"),
    );
    project
        .run(&format!("{line} --seeds 1,2"))
        .exits(0)
        .says("best-of-n+idle: in 2 of its runs no reply was usable")
        .says("| best-of-n+good |");
    let paid = good.count();
    let table = project.json(&format!("{line} --seeds 1,2,3"));
    assert_eq!(good.count() * 2, paid * 3, "only the third seed is new");
    let rows = table["rows"].as_array().unwrap();
    assert_eq!(
        rows[1]["test"],
        json!({"mean": 1.0, "low": 1.0, "high": 1.0, "values": [1.0, 1.0, 1.0]})
    );
    assert_eq!(rows[0]["test"], rows[0]["initial"]);
    assert!(
        rows[1]["difference"]["mean"].as_f64().unwrap() > 0.8
            && rows[1]["tokens"].as_f64().unwrap() > 0.0
    );

    project
        .run("report runs")
        .exits(2)
        .says("such as `runs/best-of-n+good/seed-1`");
    project
        .run(&format!("{line} --set limits.calls=1"))
        .exits(2)
        .says("a run with other settings");
    project
        .run("compare task --methods best-of-n,evo3 --out other")
        .exits(2)
        .says("did you mean `evo2`?");
    assert!(!project.path("other").exists());
}

#[test]
fn every_failure_with_the_json_flag_prints_json() {
    let server = Server::start(|_| coevo_testkit::Answer::error(401, "no"));
    let project = ladder::project(&server);
    for line in [
        "run absent",
        "run task --budget many",
        "run task --dry-run --set search.bugdet=1",
        "train absent",
        "eval task --harness absent.py",
        "exec absent.py",
        "resume absent",
        "replay absent",
        "report absent",
        "compare absent",
        "abi absent.wasm",
        "openevolve absent.py absent.py",
        "view --unknown",
    ] {
        let error = &project.run(&format!("{line} --json")).exits(2).json()["error"];
        assert_eq!(error["kind"], "input", "{line}");
        assert!(
            error["message"].is_string() && error["hint"].is_string(),
            "{line}"
        );
    }
    // A command that has a result prints that, and nothing more.
    let cut_short = project.run("run task --json").exits(1).json();
    assert_eq!(cut_short["status"], "failed");
    let doctor = project.run("doctor absent --json");
    assert!(doctor.code != 0 && doctor.json().is_object());
}
