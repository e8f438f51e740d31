//! Verifiers, task scripts and feedback levels: what is scored, and who sees what.

use coevo_testkit::{Answer, Request, Server};
use serde_json::{Value, json};

use crate::project::Project;

const ECHO: &str = "def solve(item):\n    return item['said']\n";

fn project(settings: &str, harness: &str) -> Project {
    let project = Project::new();
    project.write(
        "task/task.toml",
        format!("goal = 'Answer.'\nharness = 'harness.py'\n{settings}"),
    );
    project.write("task/harness.py", harness);
    project
}

/// One field of every item of an evaluation.
pub fn column(result: &Value, field: &str) -> Value {
    result["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

/// A task whose harness says the first of each pair, where the second is the answer.
fn saying(verifier: &str, pairs: Value) -> Project {
    let data = "data = { path = 'd.json', inputs = ['said'], answer = 'gold' }";
    let project = project(&format!("{data}\n[verifier]\n{verifier}"), ECHO);
    let records: Value = pairs
        .as_array()
        .unwrap()
        .iter()
        .map(|pair| json!({"said": pair[0], "gold": pair[1]}))
        .collect();
    project.write("task/d.json", records.to_string());
    project
}

#[test]
fn each_kind_scores_by_its_rule() {
    for (verifier, pairs, scores) in [
        (
            "kind = 'exact'",
            json!([["Paris\n", "Paris"], ["paris", "Paris"], [4, "4"]]),
            [1.0, 0.0, 1.0],
        ),
        (
            "kind = 'number'\ntolerance = 0.1",
            json!([["so 1,000.05", 1000], ["3 or 4", 3], [null, 0]]),
            [1.0, 0.0, 0.0],
        ),
        (
            "kind = 'choice'",
            json!([
                ["It is Red.", "red"],
                ["red or blue", "Blue"],
                ["red", "blue"]
            ]),
            [1.0, 0.0, 0.0],
        ),
        (
            "kind = 'f1'",
            json!([
                ["the red car", "red bus"],
                ["Rome", ["Milan", "rome"]],
                ["", "x"]
            ]),
            [0.5, 1.0, 0.0],
        ),
    ] {
        let project = saying(verifier, pairs);
        assert_eq!(
            column(&project.json("eval task --split all"), "score"),
            json!(scores),
            "{verifier}"
        );
        assert_eq!(
            project.json("eval task --split all --reference")["score"],
            1.0,
            "{verifier}"
        );
    }
}

#[test]
fn half_of_a_surrogate_pair_is_read_as_a_replacement_character() {
    let records = [
        r#"{"said": "cut \ud83d", "gold": "cut \ufffd"}"#,
        r#"{"said": ["\ude00 \ud83d\ude00"], "gold": ["\udfff 😀"], "\ud800": 1}"#,
    ];
    let array = format!("[{}]", records.join(","));
    let wrapped = format!(r#"{{"examples": {array}}}"#);
    for text in [records.join("\n"), array, wrapped] {
        let project = saying("kind = 'exact'", json!([]));
        project.write("task/d.json", &text);
        let result = project.json("eval task --split all");
        assert_eq!(
            column(&result, "output"),
            json!(["cut \u{fffd}", ["\u{fffd} 😀"]]),
            "{text}"
        );
        assert_eq!(result["score"], 1.0, "{text}");
    }
}

#[test]
fn a_judge_marks_the_output_and_its_words_stay_out_of_the_verdict() {
    let server = Server::start(|request: &Request| match request.text() {
        text if text.contains("\"right\"") => "Yes, it is HIDDEN.",
        text if text.contains("\"wrong\"") => "No, it is HIDDEN.",
        _ => "Perhaps HIDDEN.",
    });
    let project = saying(
        "kind = 'judge'",
        json!([
            ["right", "HIDDEN"],
            ["wrong", "HIDDEN"],
            ["odd", "HIDDEN"],
            ["", "x"]
        ]),
    );
    let result = project.json(&format!(
        "eval task --split all --set models.judge={}",
        server.openai("judge")
    ));
    assert_eq!(column(&result, "score"), json!([1.0, 0.0, 0.0, 0.0]));
    assert_eq!(
        column(&result, "status"),
        json!(["ok", "ok", "invalid-output", "ok"])
    );
    assert!(server.count() == 4 && !result["items"].to_string().contains("HIDDEN"));

    let cut_off = Server::start(|_: &Request| Answer::text("Let me think").truncated());
    project
        .run(&format!(
            "eval task --split all --set models.judge={}",
            cut_off.openai("judge")
        ))
        .exits(2)
        .says("models.judge.max_tokens");
}

#[test]
fn a_script_gets_the_record_and_only_a_finite_number_is_a_score() {
    let said = ["plain", "full", "low", "nan", "bool", "raise", "loop"];
    let project = saying(
        "kind = 'script'\nrange = [-5, 5]\noptions.bonus = 2\nlimits.fuel = 300_000_000",
        said.iter().map(|said| json!([said, 1])).collect(),
    );
    let verifier = r#"
import coevo
from helper import ONE

def score(item, output, *, options):
    while output == "loop":
        pass
    score = item["gold"] + options["bonus"]
    feedback = coevo.run("print(6 * 7)").stdout
    full = {"score": score, "feedback": feedback, "size": 4, "odd": float("inf")}
    return {"plain": ONE, "full": full, "low": -99, "nan": float("nan"), "bool": True}[output]
"#;
    project
        .write("task/verifier.py", verifier)
        .write("task/helper.py", "ONE = 1");
    let result = project.json("eval task --split all");
    assert_eq!(
        column(&result, "score"),
        json!([1.0, 3.0, -5.0, -5.0, -5.0, -5.0, -5.0])
    );
    assert_eq!(
        column(&result, "status").as_array().unwrap()[2..4],
        ["ok", "invalid-output"]
    );
    assert_eq!(
        (&result["items"][1]["feedback"], &result["metrics"]),
        (&json!("42\n"), &json!({"size": 4.0}))
    );
}

#[test]
fn a_broken_script_is_the_tasks_fault_and_not_a_score() {
    let project = project(
        "verifier.kind = 'script'",
        "def solve(item):\n    return 1\n",
    );
    for (verifier, message) in [
        (
            "def score(item, output:\n",
            "`verifier.py` cannot be loaded: SyntaxError",
        ),
        (
            "def mark(item, output): return 1",
            "has no function `score`",
        ),
        ("def score(output): return 1", "cannot be called"),
        (
            "def score(item, output, *, seconds): return seconds",
            "verifier.timed",
        ),
    ] {
        project
            .write("task/verifier.py", verifier)
            .run("eval task")
            .exits(2)
            .says(message);
    }
    assert!(
        project.json("eval task --set verifier.timed=true")["score"]
            .as_f64()
            .unwrap()
            > 0.0
    );
}

#[test]
fn tools_are_reached_by_grant_and_know_a_secret_that_the_guest_does_not() {
    let harness = r#"
import coevo

def attempt(name, **args):
    try:
        return coevo.tool(name, **args)
    except coevo.HostError as error:
        return type(error).__name__

def solve(item):
    counts = [attempt("probe", by=2) for _ in range(200)]
    refusals = [attempt("reveal"), attempt("probe", by=1, item={}), attempt("probe")]
    return {"sees": sorted(item), "last": counts[-1], "refusals": refusals}
"#;
    let tools = r#"
total = 0

def probe(by, *, item, options):
    global total
    total += by * options["step"]
    return [total, item["secret"][:8]]

def reveal(*, item):
    return item
"#;
    let settings = "verifier = { kind = 'script', options.step = 3 }\ngrants.tools = ['probe']\n\
        limits.calls = 203";
    let project = project(settings, harness);
    project.write(
        "task/verifier.py",
        "def score(item, output):\n    return int(output['last'] == [1200, item['secret'][:8]])",
    );
    project.run("eval task").exits(2).says("no such tool");
    let result = project.write("task/tools.py", tools).json("eval task");
    let outputs = column(&result, "output");
    assert_eq!(
        (&result["score"], &outputs[0]["sees"]),
        (&json!(1.0), &json!(["seed"]))
    );
    assert_eq!(
        outputs[0]["refusals"],
        json!(["Denied", "Failed", "Failed"])
    );
    assert_ne!(outputs[0]["last"], outputs[1]["last"]);
    assert_eq!(
        column(
            &project.write("task/notes.py", "").json("eval task"),
            "output"
        ),
        outputs
    );
    project
        .run("eval task --set 'grants.tools=[\"prob\"]'")
        .exits(2)
        .says("has no function `prob`");

    // The harness pays for a tool's work.
    project.write(
        "task/tools.py",
        "def probe(**_):\n    while True:\n        pass",
    );
    let result = project.json("eval task --set limits.fuel=300000000 --set data.validation=1");
    assert_eq!(column(&result, "status"), json!(["out-of-fuel"]));
}

#[test]
fn prepare_makes_each_splits_items_from_raw_files() {
    let settings = "verifier.kind = 'script'\n[data]\nformat = 'files'\npath = 'raw'\n\
        inputs = ['past']\n\
                    train = 1\nvalidation = 2\ntest = 1";
    let project = project(settings, "def solve(item):\n    return item\n");
    let verifier = r#"
import json

def prepare(records, *, split, files):
    series = json.load(files["deep/series.json"])
    start = {"train": 0, "validation": 10, "test": -2}[split]
    return [{"past": series[start + n], "next": series[start + n + 1]} for n in range(len(records))]

def score(item, output):
    return item["next"]
"#;
    project.write("task/verifier.py", verifier);
    project.write(
        "task/raw/deep/series.json",
        json!((0..200_000).collect::<Vec<_>>()).to_string(),
    );
    let result = project.json("eval task --split all");
    assert_eq!(
        column(&result, "output"),
        json!([{"past": 0}, {"past": 10}, {"past": 11}, {"past": 199_998}])
    );
    assert_eq!(
        column(&result, "score"),
        json!([1.0, 11.0, 12.0, 199_999.0])
    );
    project
        .run("eval task --set 'data.inputs=[\"pst\"]'")
        .exits(2)
        .says("did you mean `past`?");
    project
        .write("task/raw/deep/series.json", "[")
        .run("eval task")
        .exits(2)
        .says("`prepare` of `verifier.py`");
}

#[test]
fn the_policy_sees_what_the_feedback_level_allows_and_no_more() {
    for (level, sees_inputs, sees_answers) in [
        ("hashes", false, false),
        ("traces", true, false),
        ("answers", true, true),
    ] {
        let server =
            Server::start(|_: &Request| "```python\ndef solve(item):\n    return 'other'\n```");
        let settings = "verifier.kind = 'exact'\n[data]\ninputs = ['said']\nanswer = 'gold'\n\
                        train = 'train.csv'\nvalidation = 'validation.csv'\ntest = 'test.csv'";
        let project = project(settings, ECHO);
        for split in ["train", "validation", "test"] {
            project.write(
                &format!("task/{split}.csv"),
                format!("said,gold,note\n{split}-input,{split}-answer,aside"),
            );
        }
        let policy = server.openai("policy");
        project.json(&format!(
            "run task --out out --method best-of-n --budget 1 --policy {policy} \
             --set search.feedback={level}"
        ));
        let prompts: String = server
            .requests()
            .iter()
            .map(|request| request.text())
            .collect();
        let seen = [
            "train-input",
            "train-answer",
            "validation-answer",
            "test-",
            "aside",
        ]
        .map(|text| prompts.contains(text));
        assert_eq!(
            seen,
            [sees_inputs, sees_answers, false, false, false],
            "{level}: {prompts}"
        );
    }
}
