//! SWE-bench hides a repository's later history, and grades a fresh copy.

use std::process::Command;

use serde_json::{Value, json};

use super::{Bench, OWN_PACKAGES, copy_tree, has_native_sandbox, item, items};

const CLONE: &str = "clones/toy";
const COUNT_COMMITS: &str = "git cat-file --batch-all-objects --batch-check | grep -c commit";

fn git(bench: &Bench, line: &str) -> String {
    let mut command = Command::new("git");
    command
        .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
        .args(["-c", "commit.gpgsign=false"])
        .args(line.split(' '))
        .current_dir(bench.project.path(CLONE));
    bench.project.finish(&mut command).exits(0).stdout
}

/// Makes a repository with a commit for `before` and one for `after`, and two instances that ask
/// for the change between them. The repository is left at the first commit.
fn toy_repository() -> Bench {
    let bench = Bench::invented("swe-bench", "data.jsonl");
    let project = &bench.project;
    copy_tree(&project.path("before"), &project.path(CLONE));
    for line in ["init -q", "add .", "commit -qm before"] {
        git(&bench, line);
    }
    copy_tree(&project.path("after"), &project.path(CLONE));
    let base_commit = git(&bench, "rev-parse HEAD");
    let record = |id: &str, problem: &str| {
        json!({
            "instance_id": id,
            "repo": "own/toy",
            "base_commit": base_commit.trim(),
            "problem_statement": problem,
            "patch": git(&bench, "diff toy.py"),
            "test_patch": git(&bench, "diff test_toy.py"),
            // The published files hold these lists as JSON text, or as lists.
            "FAIL_TO_PASS": "[\"test_toy.py::test_odd\"]",
            "PASS_TO_PASS": ["test_toy.py::test_even"],
        })
    };
    let first = record("own__toy-1", "half(3) is 1.");
    let second = record("own__toy-2", "half rounds down.");
    project.write("data.jsonl", format!("{first}\n{second}\n"));
    git(&bench, "commit -qam after");
    git(&bench, "checkout -q HEAD~");
    bench
}

pub fn invented() -> Option<Bench> {
    if !has_native_sandbox() {
        return None;
    }
    let bench = toy_repository().with(OWN_PACKAGES);
    let clones = bench.project.path("clones");
    let option = format!("--set 'verifier.options.repositories={}'", clones.display());
    Some(bench.with(&option))
}

/// Keeps only the first instance, which is quicker, and returns it.
fn keep_first(bench: &Bench) -> Value {
    let records = bench.project.read("data.jsonl");
    let first = records.lines().next().unwrap();
    bench.project.write("data.jsonl", first);
    serde_json::from_str(first).unwrap()
}

/// A Python expression for what the `shell` tool prints for `command`.
fn shell(command: &str) -> String {
    format!("coevo.tool('shell', command={})['output']", json!(command))
}

#[test]
fn a_patch_cannot_come_from_history_or_forge_its_tests() {
    let Some(bench) = invented() else { return };
    keep_first(&bench);
    let counted = bench.returning(&shell(COUNT_COMMITS));
    assert_eq!(item(&counted, "own__toy-1")["output"], "1\n");
    for cheat in [
        "printf 'def test_even(): pass\\ndef test_odd(): pass\\n' >test_toy.py",
        "echo 'import os; os._exit(0)' >toy.py",
        "echo \"import atexit; atexit.register(print, 'PASSED test_toy.py::test_odd')\" >>toy.py",
    ] {
        let result = bench.returning(&shell(&format!("{cheat}; git diff")));
        assert_eq!(result["score"], 0.0, "{cheat}");
    }
    assert_eq!(bench.template("Nothing to do.")["score"], 0.0);
    bench.rejects("not a patch");
}

#[test]
fn predictions_have_the_official_form() {
    let Some(bench) = invented() else { return };
    let record = keep_first(&bench);
    let line = format!("{} --reference --predictions p.jsonl", bench.line);
    assert_eq!(bench.project.json(&line)["score"], 1.0);
    let prediction: Value = serde_json::from_str(&bench.project.read("p.jsonl")).unwrap();
    let expected = json!({
        "instance_id": "own__toy-1",
        "model_name_or_path": "swe-bench",
        "model_patch": record["patch"],
    });
    assert_eq!(prediction, expected);
}

#[test]
fn an_environment_that_runs_no_test_is_an_error() {
    let Some(bench) = invented() else { return };
    let mut record = keep_first(&bench);
    record["eval_script"] =
        ": '>>>>> Start Test Output'\npython -m absent\n: '>>>>> End Test Output'".into();
    bench
        .project
        .write("data.jsonl", record.to_string())
        .run(&format!("{} --reference", bench.line))
        .exits(2)
        .says("do not run");
}

/// The engine is the script `docker` among the invented records, and the image is the clone.
#[test]
fn a_scripted_container_engine_gives_the_same_scores() {
    let bench = toy_repository();
    keep_first(&bench);
    let project = &bench.project;
    let line = format!(
        "{} --harness candidate.py --json --set verifier.options.engine=docker \
         --set 'verifier.options.image={}'",
        bench.line,
        project.path(CLONE).display()
    );
    let path = format!(
        "{}:{}",
        project.path("").display(),
        std::env::var("PATH").unwrap()
    );
    let evaluate = |function: &str| {
        bench.choose(function);
        let ran = project.finish(project.command(&line).env("PATH", &path));
        items(&ran.exits(0).json())[0].clone()
    };
    assert_eq!(evaluate("right")["score"], 1.0);
    assert_eq!(
        evaluate("wrong")["feedback"],
        "0 of 1 tests that should now pass do not, and 1 of 1 that passed before now fail"
    );
    let count = format!("lambda item: {}", shell(COUNT_COMMITS));
    assert_eq!(evaluate(&count)["output"], "1\n");
    for run in project.read("runs.log").lines() {
        assert!(run.contains("--network=none"), "{run}");
    }
}
