//! A real WebAssembly guest observes the same, whatever the hidden fields hold.

use serde_json::{Value, json};

use crate::data::column;
use crate::project::Project;

/// Returns all that a Python guest can find out about its surroundings.
const PROBE: &str = r#"
import os, random, sys, time

import coevo

SOLVER = "import os, random, time; print(random.random(), os.urandom(8).hex(), time.time_ns())"


def clocks():
    return [time.time_ns(), time.monotonic_ns(), time.perf_counter_ns()]


def tool():
    try:
        return coevo.tool("draw")
    except coevo.Denied as error:
        return str(error)


def solve(item):
    return {
        "item": repr(item),
        "clocks": clocks(),
        "random": random.random(),
        "urandom": os.urandom(16).hex(),
        "hash": hash("text"),
        "address": id(object()),
        "environment": dict(os.environ),
        "argv": sys.argv,
        "folder": [os.getcwd(), os.listdir()],
        "solver": coevo.run(SOLVER).stdout,
        "tool": tool(),
        "later_clocks": clocks(),
    }
"#;

const TOOLS: &str = "import random\n\ndef draw():\n    return random.random()\n";

/// Three records, of which the first and the last have the same inputs.
fn records() -> Value {
    json!([
        {"id": "a", "topic": "x", "question": "one", "context": "c", "answer": "yes"},
        {"id": "b", "topic": "x", "question": "two", "context": "c", "answer": "yes"},
        {"id": "c", "topic": "y", "question": "one", "context": "c", "answer": "no"},
    ])
}

/// The same inputs, with other answers, ids and domains, more fields, and another order of fields.
fn other_records() -> Value {
    json!([
        {"answer": "no", "context": "c", "question": "one", "topic": "z", "id": 7},
        {"note": [1, 2], "context": "c", "answer": "a longer one", "topic": "y", "question": "two"},
        {"topic": "x", "id": "q", "context": "c", "answer": "no", "more": "", "question": "one"},
    ])
}

/// What the probe returns for each of `records`, in a task with `more` settings.
fn observe(records: Value, more: &str) -> Value {
    let settings = format!(
        "goal = 'Answer.'
        harness = 'harness.py'
        verifier.kind = 'exact'
        {more}
        [data]
        path = 'd.json'
        inputs = ['question', 'context']
        answer = 'answer'
        domain = 'topic'"
    );
    let project = Project::new();
    project
        .write("task/task.toml", settings)
        .write("task/harness.py", PROBE)
        .write("task/tools.py", TOOLS)
        .write("task/d.json", records.to_string());
    let result = project.json("eval task --split all");
    assert_eq!(
        column(&result, "status"),
        json!(["ok", "ok", "ok"]),
        "{result}"
    );
    column(&result, "output")
}

#[test]
fn a_guest_observes_nothing_of_hidden_fields() {
    let observed = observe(records(), "");
    assert_eq!(observed, observe(other_records(), ""));
    assert_eq!(observed[0], observed[2]);
    for stream in ["random", "urandom", "solver"] {
        assert_ne!(observed[0][stream], observed[1][stream], "{stream}");
    }
}

#[test]
fn a_tool_passes_on_nothing_of_hidden_fields_through_its_random_numbers() {
    let grant = "grants.tools = ['draw']";
    let observed = observe(records(), grant);
    assert_eq!(observed, observe(other_records(), grant));
    // With a tool, records with the same inputs are different problems, with their own streams.
    for stream in ["random", "urandom", "solver", "tool"] {
        assert_ne!(observed[0][stream], observed[2][stream], "{stream}");
    }
}
