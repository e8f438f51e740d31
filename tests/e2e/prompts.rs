//! What reaches a policy from a real task: its environment, and nothing of held-out records.

use coevo_core::hash;
use coevo_search::Method;
use coevo_testkit::{Answer, Request, Server};
use serde_json::json;

use crate::project::Project;

const TASK: &str = r#"goal = "Give the word."
harness = "harness"

[data]
inputs = ["text"]
answer = "word"
train = "train.jsonl"
validation = "validation.jsonl"
test = "test.jsonl"

[verifier]
kind = "exact"

[search]
budget = 7
evolvenet.clients = 2
pacevolve.group = 2
pacevolve.k = 2
"#;

/// A harness that puts its item into every channel that a trace has. By its `NUMBER`, it then
/// fails, fails only on validation items, or is right on some items.
fn harness(number: u64) -> String {
    format!(
        r#"import sys

import coevo

NUMBER = {number}


def solve(item):
    text = item["text"]
    print(text)
    print(text, file=sys.stderr)
    coevo.note(text)
    reply = coevo.complete(text)
    if NUMBER % 5 == 1 or (NUMBER % 5 == 2 and text[0] == "v"):
        raise ValueError(text)
    return reply.replace("input", "answer") if (NUMBER + int(text[-1])) % 2 else reply
"#
    )
}

/// The executor echoes. An agent makes an edit, tries it, and reads every line of every file.
fn script(request: &Request) -> Answer {
    if request.model == "executor" {
        return Answer::text(request.last());
    }
    let program = harness(hash::seed(0, &request.text()) % 1000);
    if request.body.get("tools").is_none() {
        let advice =
            "Idea: Vary it.\nChoice: 1\nExperiment: Do so.\nAction: revise\nDirective: Go.";
        return Answer::text(format!("{advice}\n\n```python\n{program}```"));
    }
    if request.messages.len() > 1 {
        return Answer::text("").tool_call("submit", json!({"summary": "Varied."}));
    }
    Answer::text("")
        .tool_call(
            "edit",
            json!({"path": "program/harness.py", "new": program}),
        )
        .tool_call("try", json!({}))
        .tool_call("search", json!({"pattern": "(validation|test)-"}))
        .tool_call("search", json!({"pattern": "train-"}))
}

fn project(server: &Server) -> Project {
    let project = Project::new();
    let executor = server.openai("executor");
    let policy = server.openai("policy");
    let models = format!("[models]\nexecutor = '{executor}'\npolicy = '{policy}'");
    project.write("task/task.toml", format!("{TASK}\n{models}"));
    project.write("task/harness/harness.py", harness(0));
    for split in ["train", "validation", "test"] {
        let record = |n| {
            let record = json!({
                "text": format!("{split}-input-{n}"),
                "word": format!("{split}-answer-{n}"),
                format!("{split}-field"): format!("{split}-hidden"),
            });
            format!("{record}\n")
        };
        let records: String = (0..4).map(record).collect();
        project.write(&format!("task/{split}.jsonl"), records);
    }
    project
}

/// Every request to the policy from the server's request number `first` on, as JSON.
fn sent_since(server: &Server, first: usize) -> String {
    let requests = server.requests_to("policy").into_iter();
    let new = requests.filter(|request| request.index >= first);
    new.map(|request| request.body.to_string()).collect()
}

#[test]
fn a_canary_in_held_out_records_reaches_no_prompt_and_no_file_of_an_agent() {
    let server = Server::start(script);
    let project = project(&server);
    for method in Method::ALL.iter().map(|method| method.name()) {
        for proposer in ["reply", "agent"] {
            for feedback in ["hashes", "traces", "answers"] {
                let first = server.count();
                let flags = format!(
                    "--method {method} --set search.proposer={proposer} \
                     --set search.feedback={feedback}"
                );
                project.run(&format!("run task {flags}")).exits(0);

                let sent = sent_since(&server, first);
                for canary in ["validation-", "test-", "train-hidden"] {
                    assert!(!sent.contains(canary), "{canary} with {flags}");
                }
                assert_eq!(
                    sent.contains("train-input"),
                    feedback != "hashes",
                    "{flags}"
                );
                assert_eq!(
                    sent.contains("Expected: "),
                    feedback == "answers",
                    "{flags}"
                );
                let has_read_traces = proposer == "agent" && feedback != "hashes";
                assert_eq!(sent.contains(".md:"), has_read_traces, "{flags}");
            }
        }
    }
}

#[test]
fn every_prompt_of_a_run_begins_with_the_same_environment() {
    let server = Server::start(script);
    let project = project(&server);
    let plan = project.json("run task --dry-run");
    let environment = plan["environment"].as_str().unwrap();
    assert!(environment.contains("def run(") && environment.contains("`text` (string)"));
    for method in Method::ALL.iter().map(|method| method.name()) {
        project.run(&format!("run task --method {method}")).exits(0);
    }
    for request in server.requests_to("policy") {
        assert!(request.messages[0].1.starts_with(environment));
    }
}

#[test]
fn only_editable_files_change_and_the_others_are_shown_while_they_fit() {
    let server = Server::start(|request| match request.messages.len() {
        _ if request.model == "executor" => Answer::text(request.last()),
        1 => Answer::text(format!("File: harness.py\n```\n{}```", harness(3))),
        _ => Answer::text("```\nBe right.\n```"),
    });
    let project = project(&server);
    project.write("task/harness/prompts/ask.md", "Be brief.\n");
    project.write("task/harness/corpus.txt", "A long text.\n".repeat(2000));
    let editable = "--set search.editable=[\"prompts/*.md\"]";
    let result = project.json(&format!("run task --budget 1 {editable}"));
    assert_eq!(result["failures"], json!({}));

    let repair = server.requests_to("policy")[1].text();
    for text in [
        "File: harness.py (read-only)",
        "File: prompts/ask.md\n```\nBe brief.",
        "Read-only files that are not shown: corpus.txt",
        "it changes `harness.py`, and only these may change: `prompts/*.md`",
    ] {
        assert!(repair.contains(text), "{text} in {repair}");
    }
    project
        .run("run task --set search.editable=[\"prompt.md\"]")
        .exits(2)
        .says("matches no text file");
}
