//! SWE-bench hides a repository's later history, and grades a fresh copy.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use coevo_testkit::{Request, Server};
use serde_json::{Value, json};

use super::{Bench, OWN_PACKAGES, copy_tree, has_native_sandbox, item, items};
use crate::project::{Project, Ran};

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
        .says("no item can be scored")
        .says("No module named absent");
}

/// A harness that returns `patch` has this feedback on the first instance.
fn feedback(bench: &Bench, patch: &str) -> Value {
    let result = bench.returning(&json!(patch).to_string());
    item(&result, "own__toy-1")["feedback"].clone()
}

#[test]
fn a_patch_applies_with_fuzz_and_never_in_reverse() {
    let Some(bench) = invented() else { return };
    let record = keep_first(&bench);
    let gold = record["patch"].as_str().unwrap();
    let wrong_context = gold.replace("\n def half(n):", "\n def half(number):");
    assert_ne!(wrong_context, gold);
    assert_eq!(feedback(&bench, &wrong_context), "");

    let without_index: Vec<_> = gold.lines().skip(2).collect();
    let reversed = without_index
        .join("\n")
        .replace("\n-    ", "\n?    ")
        .replace("\n+    ", "\n-    ")
        .replace("\n?    ", "\n+    ");
    let feedback = feedback(&bench, &reversed).to_string();
    assert!(feedback.contains("it is reversed"), "{feedback}");
}

#[test]
fn a_log_of_passes_does_not_count_if_the_tests_exit_with_a_failure() {
    let Some(bench) = invented() else { return };
    keep_first(&bench);
    let forge = r"cat >conftest.py <<END
import os
def pytest_sessionfinish():
    print('\nPASSED test_toy.py::test_odd\nPASSED test_toy.py::test_even', flush=True)
    os._exit(1)
END
git add conftest.py; git diff --cached";
    let result = bench.returning(&shell(forge));
    assert_eq!(
        item(&result, "own__toy-1")["feedback"],
        "the tests' exit code does not agree with their log"
    );
}

/// The toy repository, with a script in place of the container engine.
fn with_scripted_engine() -> Bench {
    let bench = toy_repository().with("--harness candidate.py --json");
    let project = &bench.project;
    project.write("docker", include_str!("swe_bench/engine.sh"));
    fs::set_permissions(project.path("docker"), PermissionsExt::from_mode(0o755)).unwrap();
    bench.with("--set verifier.options.engine=docker")
}

/// Evaluates `function` of the invented records' harness in scripted containers.
fn in_containers(bench: &Bench, function: &str, flags: &str) -> Ran {
    bench.choose(function);
    with_engine_on_path(&bench.project, &format!("{} {flags}", bench.line))
}

fn with_engine_on_path(project: &Project, line: &str) -> Ran {
    let inherited = std::env::var("PATH").unwrap();
    let path = format!("{}:{inherited}", project.path("").display());
    let mut command = project.command(line);
    project.finish(command.env("PATH", path))
}

/// Gives the second instance a script in the official form, whose tests run only with a network.
fn make_second_need_a_network(bench: &Bench) {
    let records = bench.project.read("data.jsonl");
    let (first, second) = records.split_once('\n').unwrap();
    let mut second: Value = serde_json::from_str(second).unwrap();
    second["eval_script"] = "#!/bin/bash\nset -uxo pipefail\n\
        : '>>>>> Start Test Output'\n\
        [ -n \"${HAS_NETWORK-}\" ] && echo 'PASSED test_toy.py::test_odd' && \
        echo 'PASSED test_toy.py::test_even'\n\
        : '>>>>> End Test Output'\n\
        git checkout HEAD test_toy.py\n"
        .into();
    bench
        .project
        .write("data.jsonl", format!("{first}\n{second}\n"));
}

#[test]
fn a_scripted_container_engine_gives_the_same_scores() {
    let bench = with_scripted_engine();
    keep_first(&bench);
    let evaluate = |function: &str| {
        let ran = in_containers(&bench, function, "");
        items(&ran.exits(0).json())[0].clone()
    };
    assert_eq!(evaluate("right")["score"], 1.0);
    assert_eq!(
        evaluate("wrong")["feedback"],
        "0 of 1 tests that should now pass do not, and 1 of 1 that passed before now fail"
    );
    let count = format!("lambda item: {}", shell(COUNT_COMMITS));
    assert_eq!(evaluate(&count)["output"], "1\n");
    for run in bench.project.read("runs.log").lines() {
        assert!(run.contains("--network=none"), "{run}");
        assert!(run.contains("--platform=linux/amd64"), "{run}");
    }
}

#[test]
fn an_instance_whose_gold_patch_fails_is_skipped_for_every_harness() {
    let bench = with_scripted_engine();
    make_second_need_a_network(&bench);
    let ran = in_containers(&bench, "right", "").exits(0);
    let right = ran.says("`own__toy-2` is skipped").json();
    assert_eq!(
        right["metrics"],
        json!({"skipped": 0.5, "unskipped_score": 1.0})
    );
    let skipped = item(&right, "own__toy-2");
    assert_eq!(skipped["status"], "error");
    let crashed = in_containers(&bench, "lambda item: 1 / 0", "")
        .exits(0)
        .json();
    assert_eq!(item(&crashed, "own__toy-2"), skipped);
    assert_eq!(crashed["metrics"]["unskipped_score"], 0.0);
}

#[test]
fn a_resumed_run_skips_the_same_instance_and_tests_no_gold_patch_again() {
    let bench = with_scripted_engine();
    make_second_need_a_network(&bench);
    bench.choose("lambda item: ''");
    let project = &bench.project;
    let policy = Server::start(|_: &Request| "```python\ndef solve(item):\n    return ' '\n```");
    let task = format!(
        "goal = 'Mend it.'\nharness = '../candidate.py'\n\
         data = {{ path = '../data.jsonl', train = 0, validation = 2, test = 0 }}\n\
         verifier = {{ kind = 'swe-bench', options.engine = 'docker' }}\n\
         models.policy = '{}'",
        policy.openai("policy")
    );
    project.write("task/task.toml", task);
    let start = "run task --method best-of-n --budget 0 --out run";
    with_engine_on_path(project, start).exits(0);
    let containers = project.read("runs.log");

    let resumed = with_engine_on_path(project, "resume run --budget 1").exits(0);
    resumed.says("`own__toy-2` is skipped");
    assert_eq!(policy.count(), 1);
    assert_eq!(project.read("runs.log"), containers);
}

#[test]
fn the_tests_may_have_a_network_and_the_shell_never_does() {
    let bench = with_scripted_engine();
    make_second_need_a_network(&bench);
    let look = shell("echo ${HAS_NETWORK-no}");
    let harness = format!("lambda item: right(item) if {look} == 'no\\n' else ''");
    let network = "--set verifier.options.network=true";
    let result = in_containers(&bench, &harness, network).exits(0).json();
    assert_eq!(result["score"], 1.0, "{result:#}");

    let local = toy_repository().with("--set verifier.options.repositories=/");
    let line = format!("{} {network}", local.line);
    local.project.run(&line).exits(2).says("needs a container");
}

#[test]
fn a_lost_container_is_an_outage_and_marks_no_instance() {
    let bench = with_scripted_engine();
    bench.project.write("restarting", "");
    let ran = in_containers(&bench, "right", "").exits(1);
    assert_eq!(ran.json()["items"], json!([]));
    ran.says("stopped during its tests");
}

mod on_ray {
    use super::*;
    use crate::ray::cluster::{ADDRESS, Cluster};

    #[test]
    fn a_node_skips_the_same_instance() {
        let Some(cluster) = Cluster::new() else {
            return;
        };
        let bench = with_scripted_engine();
        make_second_need_a_network(&bench);
        // Ray's Python has no pytest, so the sound instance gets a script like the other's.
        let records = bench.project.read("data.jsonl");
        let (_, second) = records.split_once('\n').unwrap();
        let sound = second
            .replace("own__toy-2", "own__toy-1")
            .replace("${HAS_NETWORK-}", "always");
        bench
            .project
            .write("data.jsonl", format!("{sound}{second}"));
        let local = in_containers(&bench, "right", "").exits(0).json();
        assert_eq!(local["metrics"]["skipped"], 0.5);

        let programs = bench.project.path("");
        let _head = cluster.start_head("", &programs);
        let mut command = bench
            .project
            .command(&format!("{} --ray {ADDRESS}", bench.line));
        let spread = bench.project.finish(cluster.admit(&mut command, &programs));
        assert_eq!(spread.exits(0).json()["items"], local["items"]);
    }
}
