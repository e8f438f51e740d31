//! What `coevo eval` says beside a score, and `eval` on a run.

use serde_json::{Value, json};

use crate::data::column;
use crate::tickets::{self, NEVER, RIGHT};

#[test]
fn a_score_has_an_interval_and_mistakes_and_two_harnesses_are_paired() {
    let policy = tickets::proposing(RIGHT);
    let project = tickets::project(&policy);
    let ran = project
        .run("eval task --mistakes 2")
        .exits(0)
        .says("Score 0.6000 on 20 items, 95% interval [0.3866, 0.7812]")
        .says("Always giving the commonest answer scores 0.8000")
        .says("Output    urgent\n  Expected  usual");
    assert_eq!(ran.stdout.matches("Input     n: ").count(), 2, "{ran}");
    assert_eq!(
        project.json("eval task --split test")["mistakes"],
        json!([])
    );

    let of_all = project.json("eval task --split all --mistakes 50");
    assert_eq!(of_all["mistakes"].as_array().unwrap().len(), 20 - 8);
    project.write("crash.py", tickets::harness("1 / 0"));
    project
        .run("eval task --against crash.py")
        .says("  20 items ended with `error`");

    project.write("never.py", tickets::harness(NEVER));
    let against = &project.json("eval task --harness never.py --against initial")["against"];
    assert_eq!(
        [&against["score"], &against["fixed"], &against["broken"]],
        [&json!(0.6), &json!(8), &json!(4)]
    );
    let [low, mean, high] =
        ["low", "mean", "high"].map(|key| against["gain"][key].as_f64().unwrap());
    assert!(
        low < 0.0 && (mean - 0.2).abs() < 1e-9 && high > 0.4,
        "{against}"
    );
}

#[test]
fn a_run_is_scored_on_its_own_splits_and_its_test_openings_are_counted() {
    let policy = tickets::proposing(RIGHT);
    let project = tickets::project(&policy);
    project
        .run("run task --out run --budget 1 --seed 7")
        .exits(0);
    let ids = |result: &Value| column(result, "id");
    let of_seed = ids(&project.json("eval task --split test --seed 7"));
    assert_ne!(of_seed, ids(&project.json("eval task --split test")));

    assert_eq!(project.json("eval run")["score"], 1.0);
    assert_eq!(project.json("eval run --harness initial")["score"], 0.6);
    assert_eq!(project.json("report run")["receipt"]["test_openings"], 1);

    for subject in ["run", "task --harness run/best --data task/tickets.jsonl"] {
        let ran = project
            .run(&format!("eval {subject} --split test --json"))
            .exits(0);
        assert_eq!(ids(&ran.says("counts as an opening").json()), of_seed);
    }
    project
        .run("report run")
        .says("the test split has been opened 3 times");
    assert!(
        project
            .read("run/result.json")
            .contains("\"test_openings\": 3")
    );
    project.run("replay run").exits(0);
}

#[test]
fn a_runs_harness_meets_the_test_file_that_the_task_names_now() {
    let policy = tickets::proposing(RIGHT);
    let project = tickets::project(&policy);
    let settings = project.read("task/task.toml");
    for (name, n) in [("old", 100), ("new", 200)] {
        let record = json!({"id": name, "n": n, "kind": 0, "label": "urgent"});
        project.write(&format!("task/{name}.jsonl"), record.to_string());
    }
    project.write(
        "task/task.toml",
        settings.replace("test = 20", "test = 'old.jsonl'"),
    );
    project
        .run("run task --out run --budget 0 --seed 7")
        .exits(0);
    project.write(
        "task/task.toml",
        settings.replace("test = 20", "test = 'new.jsonl'"),
    );
    let result = project.json("eval task --harness run --split test");
    assert_eq!(column(&result, "id"), json!(["new"]));
}
