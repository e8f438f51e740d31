//! Macro-F1, and the score of the commonest answer.

use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::service::verifier::{Split, Verdict, Verifier};
use serde_json::{Value, json};

use super::recorder::Recorder;
use super::{Folder, block_on, settings};
use crate::{Task, TaskVerifier};

const MACRO_F1: &str = "verifier.aggregate = 'macro-f1'";

/// A verifier whose validation items have these `answers`.
fn verifier(kind: &str, aggregate: &str, answers: &[Value]) -> Arc<TaskVerifier> {
    let folder = Folder::new();
    let record = |(index, answer)| format!("{}\n", json!({"q": index, "a": answer}));
    folder.write(
        "d.jsonl",
        answers.iter().enumerate().map(record).collect::<String>(),
    );
    let settings = format!("{aggregate}\n{}", settings(kind, "path = 'd.jsonl'"));
    let task = Task {
        whole: true,
        ..folder.task(&settings)
    };
    Arc::<Recorder>::default().connect(crate::load(task, &folder).unwrap())
}

/// The aggregate of `outputs`, of which a null stands for a crash.
fn aggregate(verifier: &TaskVerifier, outputs: &[Value]) -> f64 {
    let verdict = |output: &Value| Verdict {
        status: if output.is_null() {
            Status::Error
        } else {
            Status::Ok
        },
        output: output.clone().into(),
        ..Verdict::default()
    };
    let verdicts: Vec<_> = outputs.iter().map(verdict).collect();
    let all = [Vec::from_iter(0..outputs.len())];
    let items = verifier.items(Split::Validation);
    block_on(verifier.aggregate(items, &verdicts, &all))
        .unwrap()
        .scores[0]
        .unwrap()
}

fn labels(letters: &str) -> Vec<Value> {
    let label = |letter| {
        if letter == '!' {
            Value::Null
        } else {
            json!(letter)
        }
    };
    letters.chars().map(label).collect()
}

#[test]
fn macro_f1_weighs_each_label_alike() {
    for kind in ["choice", "exact", "set"] {
        let verifier = verifier(kind, MACRO_F1, &labels("XXXXXXXXYY"));
        for (outputs, expected) in [
            ("XXXXXXXXYY", 1.0),
            ("XXXXXXXXXX", (16.0 / 18.0 + 0.0) / 2.0),
            ("XXXXXYYYYY", (10.0 / 13.0 + 4.0 / 7.0) / 2.0),
            // A crash and an unknown label each miss the right label, and add none.
            ("XXXXXXX!YZ", (14.0 / 15.0 + 2.0 / 3.0) / 2.0),
        ] {
            let score = aggregate(&verifier, &labels(outputs));
            assert!(
                (score - expected).abs() < 1e-12,
                "{kind} {outputs}: {score}"
            );
        }
    }
}

#[test]
fn macro_f1_counts_each_member_of_a_set() {
    let verifier = verifier("set", MACRO_F1, &[json!(["x", "y"]), json!(["x"])]);
    let score = aggregate(&verifier, &[json!("x, y"), json!("y")]);
    assert!((score - 2.0 / 3.0).abs() < 1e-12, "{score}");
}

#[test]
fn the_baseline_gives_the_commonest_answer_if_there_is_one() {
    let baseline = |aggregate, answers| {
        let verifier = verifier("choice", aggregate, &labels(answers));
        block_on(verifier.baseline(Split::Validation)).unwrap()
    };
    assert_eq!(baseline("", "XXXXXXXXYY"), Some(0.8));
    assert_eq!(baseline(MACRO_F1, "XXXXXXXXYY"), Some(8.0 / 18.0));
    assert_eq!(baseline("", "XYZ"), None);
}

#[test]
fn the_baseline_of_objects_has_the_commonest_value_of_each_field() {
    let answers = [
        json!({"name": "a", "note": null}),
        json!({"name": "b", "note": null}),
    ];
    let verifier = verifier("json", "", &answers);
    assert_eq!(
        block_on(verifier.baseline(Split::Validation)).unwrap(),
        Some(0.5)
    );
}

#[test]
fn a_label_that_macro_f1_leaves_out_is_named() {
    let folder = Folder::new();
    folder
        .write("train.csv", "q,a\n1,x\n2,rare")
        .write("d.csv", "q,a\n3,x\n4,x");
    let data = settings("choice", "path = 'd.csv'\ntrain = 'train.csv'");
    folder.load(&format!("{MACRO_F1}\n{data}")).unwrap();
    assert!(folder.warned("(1, such as `rare`)"));
}

#[test]
fn an_aggregate_that_the_task_cannot_have_is_refused() {
    let folder = Folder::new();
    folder.write("d.csv", "q,a\n1,2\n2,3\n3,4\n4,5");
    let task = |aggregate| format!("{aggregate}\n{}", settings("number", "path = 'd.csv'"));
    folder.refuses(&task(MACRO_F1), "`macro-f1` needs labels");
    folder.refuses(
        &task("verifier.aggregate = 'script'"),
        "needs a `verifier.py`",
    );
}
