//! `verifier.aggregate`, `data.repeats` and the baseline, in whole runs.

use coevo_search::record::Candidate;
use coevo_testkit::Server;
use serde_json::{Value, json};

use crate::ladder;
use crate::tickets::{self, NEVER, RIGHT};

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!(
        (value.as_f64().unwrap() - expected).abs() < 1e-9,
        "{value} is not {expected}"
    );
}

#[test]
fn a_constant_wins_on_accuracy_and_the_summary_says_so_but_it_loses_on_macro_f1() {
    let policy = tickets::proposing(NEVER);
    let project = tickets::project(&policy);
    project
        .run("run task --out mean --budget 1")
        .exits(0)
        .says("0.8000  (always the commonest answer)")
        .says("a constant beats the initial harness");
    let by_mean = project.json("report mean");
    assert_eq!(by_mean["best"]["id"], 1);
    assert_eq!(
        by_mean["baseline"],
        json!({"validation": 0.8, "test": 0.8, "beats_initial": true})
    );

    let by_f1 = project.json("run task --out f1 --budget 1 --set verifier.aggregate=macro-f1");
    assert!(
        policy
            .requests()
            .last()
            .unwrap()
            .text()
            .contains("is their macro-F1")
    );
    let eager = (1.0 / 2.0 + 2.0 / 3.0) / 2.0;
    let constant = 8.0 / 9.0 / 2.0;
    assert_eq!(
        (&by_f1["best"]["id"], &by_f1["baseline"]["beats_initial"]),
        (&json!(0), &json!(false))
    );
    assert_near(&by_f1["best"]["test"], eager);
    assert_near(&by_f1["baseline"]["test"], constant);
    let reward = ladder::stored::<Candidate>(&project, "f1")[1].reward;
    assert_near(&json!(reward), constant - eager);
    let interval = &by_f1["best"]["test_interval"];
    assert!(
        interval["low"].as_f64() < Some(eager) && Some(eager) < interval["high"].as_f64(),
        "{interval}"
    );
}

#[test]
fn a_tasks_own_aggregate_chooses_the_best_and_the_run_resumes_and_replays() {
    const PRECISION: &str = "
def aggregate(results):
    flagged = [result for result in results if result['given'] == ['urgent']]
    return sum(result['item']['label'] == 'urgent' for result in flagged) / max(1, len(flagged))
";
    let policy = tickets::proposing(RIGHT);
    let project = tickets::project(&policy);
    project.write("task/verifier.py", PRECISION);
    project
        .run("eval task")
        .exits(0)
        .says("Score 0.6000")
        .says("set `verifier.aggregate`");

    let own = "--set verifier.aggregate=script --set search.stop_at_perfect=false";
    let result = project.json(&format!("run task --out run --budget 1 {own}"));
    assert_near(&result["initial"]["validation"], 1.0 / 3.0);
    assert_near(&result["gain"]["mean"], 2.0 / 3.0);
    assert!(result["gain"]["low"].as_f64() > Some(0.0), "{result:#}");
    assert_eq!(project.json("resume run --budget 2")["best"]["test"], 1.0);
    project.run("replay run").exits(0);

    project.write(
        "task/verifier.py",
        "def aggregate(results):\n    return results[0]['nope']",
    );
    project
        .run(&format!("run task --out broken {own}"))
        .exits(2)
        .says("`aggregate` failed: KeyError");
}

#[test]
fn repeats_sample_the_executor_anew_and_count_as_one_record_in_an_interval() {
    let server = Server::start(|_| "2");
    let project = ladder::project(&server);
    let once = project.json("eval task --split all");
    let thrice = project.json("eval task --split all --set data.repeats=3 --no-cache");
    assert_eq!(thrice["items"].as_array().unwrap().len(), 36);
    assert_eq!(thrice["spend"]["roles"]["executor"]["requests"], 36);
    // Every repeat agrees with the first, so they add no certainty.
    let [once, thrice] = [once, thrice].map(|it| it["interval"]["high"].as_f64().unwrap());
    assert!(once <= thrice && thrice < once + 0.05, "{once} {thrice}");
}

#[test]
fn a_failure_without_a_range_is_explained_and_with_one_it_is_counted() {
    let policy = tickets::proposing(NEVER);
    let project = tickets::project(&policy);
    project.write("task/verifier.py", "def score(item, output):\n    return 1");
    project.write("task/harness.py", tickets::harness("1 / (n % 5)"));
    let run = "run task --budget 0 --set verifier.kind=script";
    project
        .run(&format!("{run} --out a"))
        .exits(2)
        .says("set `verifier.range =");
    project
        .run(&format!("{run} --out b --set verifier.range=[0,1]"))
        .exits(0)
        .says("the initial harness fails on 4 of 20 validation items");
}

#[test]
fn a_comparison_subtracts_no_accuracy_from_a_macro_f1() {
    let policy = tickets::proposing(NEVER);
    let project = tickets::project(&policy);
    let variants = "--variant mean --variant f1:verifier.aggregate=macro-f1";
    let table = project.json(&format!(
        "compare task {variants} --seeds 1 --budget 0 --out runs"
    ));
    assert_eq!(table["rows"][1]["aggregate"], "macro-f1");
    assert!(table["rows"][1]["difference"].is_null() && !table["rows"][1]["test"].is_null());
}
