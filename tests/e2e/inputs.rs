//! Bad input gets one message with its cause and its remedy, and nothing is overwritten.

use coevo_testkit::Server;
use insta::assert_snapshot;

use crate::project::Project;

const TASK: &str = r#"goal = "Double the number."
harness = "harness.py"

[data]
path = "numbers.jsonl"
inputs = ["n"]
answer = "double"

[verifier]
kind = "number"
"#;

/// A task to double numbers, whose harness is right only for 0.
pub fn doubling() -> Project {
    let project = Project::new();
    let records: String = (0..40)
        .map(|n| format!("{{\"n\": {n}, \"double\": {}}}\n", 2 * n))
        .collect();
    project
        .write("task/task.toml", TASK)
        .write("task/numbers.jsonl", records);
    project.write(
        "task/harness.py",
        "def solve(item):\n    return item[\"n\"]\n",
    );
    project
}

/// The one message of a command that is refused as bad input and leaves no run.
fn refusal(project: &Project, line: &str) -> String {
    let ran = project.run(line).exits(2);
    assert_eq!(
        (ran.stdout.as_str(), ran.stderr.matches("error:").count()),
        ("", 1),
        "{ran}"
    );
    assert!(!project.path("runs/task-1").exists());
    ran.says("hint: ").stderr
}

#[test]
fn a_missing_task_harness_or_data_file_is_named() {
    let project = doubling();
    assert_snapshot!(refusal(&project, "run intent"), @r"
    error: `intent` is neither a folder nor a built-in template

    hint: did you mean `intents`?
    ");
    assert!(refusal(&project, "run task --data absent.csv").contains("absent.csv"));
    assert!(refusal(&project, "eval task --harness absent.py").contains("absent.py"));
    assert!(refusal(&project, "exec absent.py").contains("absent.py"));
    assert!(refusal(&project, "resume task").contains("holds no `run.db`"));
}

#[test]
fn an_unknown_key_is_named_with_its_line_and_its_nearest_spelling() {
    let project = doubling();
    project.write("task/task.toml", format!("{TASK}\n[search]\nbugdet = 3\n"));
    assert_snapshot!(refusal(&project, "run task"), @r"
    error: task/task.toml, line 13: unknown key `bugdet`

    hint: did you mean `budget`?
    ");
}

#[test]
fn a_broken_record_is_named_by_its_line() {
    let project = doubling();
    project.write(
        "task/numbers.jsonl",
        project.read("task/numbers.jsonl") + "{\"n\": 41, \"double\n",
    );
    assert!(refusal(&project, "run task").contains("line 41"));
}

#[test]
fn a_harness_without_solve_is_refused_before_any_model_is_paid() {
    let project = doubling();
    let server = Server::start(|_| "unused");
    project.write("task/harness.py", "def answer(item):\n    return 1\n");
    for command in ["run", "eval"] {
        assert!(
            refusal(
                &project,
                &format!("{command} task --policy {}", server.openai("m"))
            )
            .contains("solve")
        );
    }
    assert_eq!(server.count(), 0);
}

#[test]
fn a_failed_download_names_the_model_and_the_run_can_be_resumed() {
    let project = doubling();
    let mut command = project.command("run task --policy hf/nobody/nothing --out run");
    let ran = project
        .finish(command.env("HF_HUB_CACHE", project.path("hub")))
        .exits(1);
    assert_eq!(
        ran.says("nobody/nothing")
            .says("coevo resume run")
            .stderr
            .matches("error:")
            .count(),
        1
    );
    assert_eq!(project.json("report run")["status"], "failed");
}

#[test]
fn a_harness_folder_that_holds_the_answers_is_refused() {
    let project = doubling();
    assert!(refusal(&project, "run task --set harness=task").contains("could read the answers"));
    project
        .write("own/harness.py", "")
        .write("own/copy.jsonl", project.read("task/numbers.jsonl"));
    assert!(
        refusal(&project, "eval task --harness own --data own/copy.jsonl").contains("copy.jsonl")
    );
}

#[test]
fn an_existing_folder_is_never_overwritten() {
    let project = doubling();
    project.write("mine/notes.txt", "keep");
    assert!(refusal(&project, "run task --out mine").contains("`mine` already exists"));
    assert!(refusal(&project, "new mine").contains("`mine` already exists"));
    assert_eq!(project.path("mine").read_dir().unwrap().count(), 1);
    assert_eq!(project.read("mine/notes.txt"), "keep");
}

#[test]
fn what_a_run_would_refuse_is_found_before_any_request() {
    let server = Server::start(|_| "Hello.");
    let project = Project::new();
    let model = server.openai("m");
    let task = format!("intents --executor {model} --policy {model}");
    let route = "--set search.evolvenet.aggregate=route";
    let cap = "--set caps.dollars=5";
    for (line, said) in [
        (format!("run {task} --dry-run {cap}"), "has no prices"),
        (
            format!("run {task} --dry-run --method evolvenet {route}"),
            "names its domain",
        ),
        (
            format!("run {task} --dry-run --set data.inputs=text"),
            "write a list",
        ),
        (
            format!("compare {task} --methods best-of-n,evolvenet {route} --out rows"),
            "names its domain",
        ),
    ] {
        project.run(&line).exits(2).says(said);
    }
    assert_eq!(server.count(), 0);
    let doctor = project
        .run(&format!("doctor {task} {cap} --set models.judge=opnai/m"))
        .exits(1);
    assert!(
        doctor.stdout.contains("has no prices") && doctor.stdout.contains("`openai/NAME"),
        "{doctor}"
    );
}

#[test]
fn a_dry_run_needs_no_network_model_or_sandbox() {
    let project = Project::new();
    let mut command = project.command("run intents --dry-run --budget 7 --json");
    command
        .env("COEVO_CACHE", project.path("cache"))
        .env("HF_HUB_CACHE", project.path("hub"))
        .env("PATH", "");
    let plan = project.finish(&mut command).exits(0).json();
    assert_eq!(
        (
            &plan["budget"],
            &plan["verifier"]["splits"]["test"]["count"]
        ),
        (&7.into(), &200.into())
    );
    assert!(plan["memory"].as_u64().unwrap() > 200 << 20);
    assert_eq!(
        project.path("cache").read_dir().unwrap().count(),
        1,
        "only the template is unpacked"
    );
    assert!(!project.path("hub").exists() && !project.path("runs").exists());
}
