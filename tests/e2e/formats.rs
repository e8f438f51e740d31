//! A stored run of each released format opens whole. The fixtures are never regenerated.

use std::fs;

use serde_json::Value;

use crate::project::{Project, checkout};

/// Asserts that `now` has every key and value of `then`. A later release may add keys.
fn assert_keeps(now: &Value, then: &Value, path: &str) {
    match (now, then) {
        (_, Value::Object(fields)) => {
            for (key, value) in fields {
                assert_keeps(
                    now.get(key)
                        .unwrap_or_else(|| panic!("{path}/{key} is gone")),
                    value,
                    &format!("{path}/{key}"),
                );
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter()
                .zip(then)
                .for_each(|(now, then)| assert_keeps(now, then, path));
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

#[test]
fn a_run_of_every_format_opens_whole() {
    for format in 1..=coevo_journal::FORMAT {
        let (project, fixture) = (
            Project::new(),
            checkout().join(format!("tests/fixtures/run-format-{format}")),
        );
        let stored = |name| fs::read_to_string(fixture.join(name)).unwrap();
        project.write("run/run.db", fs::read(fixture.join("run.db")).unwrap());

        let now = project.json("report run --html page.html --trajectories replies.jsonl");
        assert_keeps(
            &now,
            &serde_json::from_str(&stored("result.json")).unwrap(),
            "",
        );
        let lines = |text: String| {
            text.lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap())
                .collect()
        };
        assert_keeps(
            &lines(project.read("replies.jsonl")),
            &lines(stored("replies.jsonl")),
            "replies",
        );
        assert!(
            project
                .read("page.html")
                .contains(now["best"]["sha256"].as_str().unwrap())
        );

        project.write("numbers.jsonl", stored("numbers.jsonl"));
        assert_eq!(
            project.json("replay run --data numbers.jsonl")["replay"]["same"],
            true
        );
    }
}
