//! `search.proposer = "command"`: a coding agent's program makes the edits, in the native sandbox.

use std::sync::atomic::{AtomicBool, Ordering};

use coevo_testkit::{Answer, Request, Server};
use serde_json::json;

use crate::ladder::{self, lineage};
use crate::project::{Project, checkout, isolations};
use crate::resume::survives_kills_with;
use crate::viewer::held_by_report;

const FLAGS: &str = "--method best-of-n --set search.proposer=command";
const RAISE_LEVEL: &str = "python -c \"p = 'program/harness.py'; \
    t = open(p).read().replace('LEVEL = 0', 'LEVEL = 100'); open(p, 'w').write(t)\"";

fn add_agent(project: &Project) {
    let coder = checkout().join("tests/programs/agents/coder.py");
    let table = format!(
        "[search.command]\nrun = ['{}', '$OPENAI_BASE_URL']",
        coder.display()
    );
    project.write("task/task.toml", project.read("task/task.toml") + &table);
}

fn shell(command: &str) -> Answer {
    Answer::text("").tool_call("shell", json!({"command": command}))
}

/// An agent that reads a trace, edits, tries its edit, and reads that trial's trace.
fn script(request: &Request) -> Answer {
    if request.model == "executor" {
        return ladder::script(request);
    }
    let answer = request.last();
    match request.turn() {
        0 => shell("cat history/0/traces/*.md"),
        1 if answer.contains("[asked the executor]") => shell(&format!("{RAISE_LEVEL}; ./try")),
        2 if answer.contains("status ok, score 1") => shell("cat trials/1/*.md"),
        3 if answer.contains("user: 100 ") => "Raised the level.".into(),
        turn => Answer::error(400, &format!("turn {turn} did not expect: {answer}")),
    }
}

#[test]
fn a_coding_agent_reads_tries_and_edits_under_each_isolation() {
    for isolation in isolations() {
        let server = Server::start(script);
        let project = ladder::project(&server);
        add_agent(&project);
        let isolation = format!("--set sandbox.isolation={isolation}");
        let result = project.json(&format!(
            "run task --out run --budget 1 {FLAGS} {isolation}"
        ));
        assert_eq!(result["best"]["test"], 1.0, "{result}");
        assert_eq!(result["spend"]["roles"]["policy"]["requests"], 4);
        let details = &lineage(&project, "run")[1].details;
        assert_eq!(
            (&details["turns"], &details["trials"]),
            (&json!(4), &json!(1))
        );
        assert!(held_by_report(&project).contains("cat trials/1"));
    }
}

#[test]
fn a_coding_agent_that_is_killed_resumes_to_the_same_run_and_replays() {
    if isolations().is_empty() {
        return;
    }
    let project = survives_kills_with(script, &format!("{FLAGS} --budget 2"), add_agent);
    assert_eq!(project.json("replay run")["replay"]["same"], true);
}

#[test]
fn a_coding_agent_keeps_to_its_files_its_bounds_and_its_limits() {
    if isolations().is_empty() {
        return;
    }
    let run = |command: &str, more: &str| {
        let project = ladder::project_with("");
        let task = project.path("task");
        let command = command.replace("TASK", task.to_str().unwrap());
        // It repeats its command until it is stopped.
        let server = ladder::server_with(move |_| shell(&command));
        add_agent(&project);
        project.write("task/corpus.txt", "CORPUS TEXT");
        project.run(&format!(
            "run task --out run --budget 1 {FLAGS} --executor {} --policy {} \
             --set search.command.turns=2 {more}",
            server.openai("executor"),
            server.openai("policy")
        ));
        let requests = server.requests_to("policy");
        assert_eq!(requests.len(), 2);
        (
            lineage(&project, "run").remove(1),
            requests[1].last().to_owned(),
        )
    };
    let (edit, _) = run(RAISE_LEVEL, "");
    assert_eq!(
        (edit.validation, &edit.details["submitted"]),
        (Some(1.0), &json!(false))
    );

    let (edit, answer) = run("echo 'import os' >> program/harness.py; ./try", "");
    assert_eq!(edit.outcome.to_string(), "out-of-bounds");
    assert!(answer.contains("outside the markers"), "{answer}");

    let readable = "--set 'files=[\"corpus.txt\"]' --set 'sandbox.readable=[\"corpus.txt\"]'";
    let (edit, answer) = run("cat TASK/* corpus.txt ../corpus.txt", readable);
    assert!(
        !answer.contains("CORPUS TEXT") && !answer.contains("double"),
        "{answer}"
    );
    assert!(edit.reason.contains("`search.command.turns`"), "{edit:?}");
}

#[test]
fn a_command_that_cannot_work_ends_the_run_at_once() {
    if isolations().is_empty() {
        return;
    }
    let server = Server::start(script);
    let project = ladder::project(&server);
    let run = |command: &str| {
        project.run(&format!(
            "run task --budget 1 {FLAGS} --set 'search.command.run={command}'"
        ))
    };
    run("[]").exits(2).says("`search.command.run` is not set");
    run("[\"no-such-agent\"]")
        .exits(2)
        .says("no program `no-such-agent`");
    assert_eq!(server.count(), 0);
    run("[\"sh\", \"-c\", \"echo bad flag >&2; exit 3\"]")
        .exits(2)
        .says("it exited with code 3: bad flag");

    let coder = checkout().join("tests/programs/agents/coder.py");
    let corrected = format!("[\"{}\", \"$OPENAI_BASE_URL\"]", coder.display());
    let resume = format!("resume runs/task-1 --set 'search.command.run={corrected}'");
    assert_eq!(project.json(&resume)["best"]["test"], 1.0);

    let line = format!("run task {FLAGS} --set 'search.command.run={corrected}'");
    project
        .run(&format!(
            "{line} --set 'search.command.readable=[\"runs\"]'"
        ))
        .exits(2)
        .says("could read the answers");
}

#[test]
fn a_refused_request_of_a_coding_agent_fails_only_its_edit() {
    if isolations().is_empty() {
        return;
    }
    let has_refused = AtomicBool::new(false);
    let server = Server::start(move |request| {
        if request.model == "policy" && !has_refused.swap(true, Ordering::SeqCst) {
            return Answer::error(400, "this model's maximum context length is 8 tokens");
        }
        script(request)
    });
    let project = ladder::project(&server);
    add_agent(&project);
    let result = project.json(&format!("run task --out run --budget 2 {FLAGS}"));
    assert_eq!(result["failures"], json!({"malformed": 1}));
    assert_eq!(result["best"]["test"], 1.0);
}
