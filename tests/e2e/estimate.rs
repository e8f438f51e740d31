//! The estimate of `--dry-run` and `new`, beside what real runs spend.
//!
//! `templates.rs` and `benchmarks/invented.rs` hold their templates to it too. With `--nocapture`,
//! each run prints its figures.

use std::fs;

use coevo_core::hash;
use coevo_search::Method;
use coevo_testkit::{Answer, Request, Server};
use serde_json::{Value, json};

use crate::ladder;
use crate::project::{Project, checkout};
use crate::resume::train_a_tiny_policy;

const PRICES: &str = "{input=1,output=4}";
const WHOLE_BUDGET: &str = "--set search.stop_at_perfect=false";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

#[track_caller]
fn assert_within(range: &Value, real: f64, what: &str) {
    let is_within = (number(&range["low"])..=number(&range["high"])).contains(&real);
    assert!(is_within, "{what}: {real} is not within {range}");
}

/// Runs `line`, asserts that each role's spend is within the estimate, and gives the result.
#[track_caller]
pub fn run_within_estimate(project: &Project, label: &str, line: &str) -> Value {
    let estimate = project.json(&format!("{line} --dry-run"))["estimate"].take();
    let result = project.json(line);
    assert_spend_within(&estimate, &result, label);
    result
}

#[track_caller]
fn assert_spend_within(estimate: &Value, result: &Value, label: &str) {
    let spend = &result["spend"]["roles"];
    let mut calls = 0.0;
    for (role, bill) in estimate["roles"].as_object().unwrap() {
        let spent = &spend[role];
        let what = format!("{label}, {role}");
        assert_within(&bill["calls"], number(&spent["requests"]), &what);
        calls += number(&spent["requests"]);
        // A scripted server's own counts of tokens have nothing to do with the text.
        if spent["estimated_requests"] == spent["requests"] {
            let tokens = number(&spent["input_tokens"]) + number(&spent["output_tokens"]);
            assert_within(&bill["tokens"], tokens, &format!("{what}, tokens"));
            assert_within(&bill["dollars"], number(&spent["dollars"]), &what);
        }
    }
    for role in spend.as_object().unwrap().keys() {
        assert!(estimate["roles"][role].is_object(), "{label}: no {role}");
    }
    let range = &estimate["calls"];
    assert_within(range, calls, label);
    println!(
        "calls of {label}: {} <= {calls} <= {}",
        range["low"], range["high"]
    );
}

/// Holds a short search on the template `name` to its estimate. Where its harness is Python, each
/// edit is new, and so are that edit's requests.
#[track_caller]
pub fn search_template(project: &Project, name: &str, flags: &str) {
    let path = checkout().join(format!("harness-templates/{name}/harness.py"));
    let source = fs::read_to_string(path).unwrap_or_default();
    let server = Server::start(move |request: &Request| {
        if request.model == "executor" {
            return Answer::text("music").without_usage();
        }
        let luck = hash::seed(0, &request.text()) % 10_000;
        let option = format!("temperature=0.{luck}, max_tokens=");
        let edited = source.replace("max_tokens=", &option);
        let advice = "Idea: Vary.\nChoice: 1\nExperiment: Vary.\nAction: revise\nDirective: Vary.";
        Answer::text(format!("{advice}\n\n````python\n{edited}# {luck}\n````")).without_usage()
    });
    let line = format!(
        "run {name} --executor {} --policy {} --set search.enforce_blocks=false \
         {WHOLE_BUDGET} {flags}",
        server.openai("executor"),
        server.openai("policy")
    );
    let result = run_within_estimate(project, name, &line);
    assert_eq!(result["proposals"], result["budget"]);
}

#[test]
fn intents_stays_within_its_estimate() {
    search_template(&Project::new(), "intents", "--budget 6");
}

#[test]
fn eplb_and_kuairec_stay_within_their_estimates() {
    let few_items = "--set data.train=1 --set data.validation=1 --set data.test=0";
    search_template(&Project::new(), "eplb", &format!("--budget 1 {few_items}"));
    if crate::benchmarks::has_native_sandbox() {
        search_template(&Project::new(), "kuairec", "--budget 1");
    }
}

#[test]
fn the_rust_template_stays_within_its_estimate() {
    let project = Project::new();
    let ran = project.run("eval rust --set data.validation=1");
    if ran.stderr.contains("cannot be compiled here") {
        return coevo_testkit::skip("this machine cannot compile a Rust harness");
    }
    // The replies hold no Rust, so the one proposal is wasted and nothing more is compiled.
    search_template(&project, "rust", "--budget 1");
}

/// The task of `ladder`, with priced models and enough items for screening.
fn large_ladder(server: &Server) -> Project {
    let project = ladder::project_with(&format!(
        "[models]\nexecutor = {{name='{}', prices={PRICES}}}\n\
         policy = {{name='{}', prices={PRICES}}}",
        server.openai("executor"),
        server.openai("policy")
    ));
    let records = (1..=110).map(|n| format!("{}\n", json!({"n": n, "double": 2 * n})));
    project.write("task/numbers.jsonl", records.collect::<String>());
    let settings = project
        .read("task/task.toml")
        .replace("train = 4", "train = 30")
        .replace("validation = 4", "validation = 60")
        .replace("test = 4", "test = 20");
    project.write("task/task.toml", settings);
    project
}

#[test]
fn every_method_stays_within_its_estimate() {
    let server = Server::start(|request| ladder::script(request).without_usage());
    let project = large_ladder(&server);
    let mut searches = Vec::new();
    for method in Method::ALL {
        searches.push(format!("--method {method}"));
    }
    searches.push("--method evo2 --set search.screen=none".into());
    searches.push("--method evolvenet --set search.evolvenet.aggregate=select-best".into());
    for flags in searches {
        let line = format!("run task --budget 8 {WHOLE_BUDGET} {flags}");
        run_within_estimate(&project, &flags, &line);
    }
}

#[test]
fn an_agent_stays_within_its_estimate() {
    let server = Server::start(|request| crate::agent::script(request).without_usage());
    let line = format!("run task --budget 3 --set search.proposer=agent {WHOLE_BUDGET}");
    run_within_estimate(&large_ladder(&server), "an agent", &line);
}

#[test]
fn a_trained_policy_stays_within_its_estimate() {
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    train_a_tiny_policy(&project);
    for method in ["evo2", "pacevolve"] {
        let line = format!(
            "run task --budget 8 --method {method} --set search.pacevolve.sentence_tokens=4"
        );
        // Its advice is often cut short, which may waste every proposal.
        let estimate = project.json(&format!("{line} --dry-run"))["estimate"].take();
        let result = project.run(&format!("{line} --json")).json();
        assert_eq!(result["proposals"], 8);
        assert_spend_within(&estimate, &result, &format!("trained {method}"));
    }
}

#[test]
fn the_estimate_names_missing_prices_and_a_cap_that_comes_first() {
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    let price = |role| format!("--set 'models.{role}.prices={PRICES}'");
    let half_priced = format!(
        "run task --dry-run --set models.policy.name={}",
        server.openai("p")
    );
    let half_priced = format!("{half_priced} {}", price("executor"));
    let estimate = &project.json(&half_priced)["estimate"];
    assert_eq!(estimate["dollars"], Value::Null);
    assert!(estimate["roles"]["executor"]["dollars"].is_object());
    project
        .run(&half_priced)
        .says("To see dollars, give `models.policy` `prices = {");

    let priced = format!("{half_priced} {}", price("policy"));
    let estimate = &project.json(&priced)["estimate"];
    let high = |bill: &Value| number(&bill["dollars"]["high"]);
    let roles = &estimate["roles"];
    assert!((high(estimate) - high(&roles["executor"]) - high(&roles["policy"])).abs() < 1e-9);
    let capped = |cap| project.run(&format!("{priced} --set caps.dollars={cap}"));
    capped(0.001).says("`caps.dollars = 0.001` will end the run sooner");
    capped(1.0).says("`caps.dollars = 1` may end the run sooner");
    assert!(!capped(1e6).exits(0).stdout.contains("end the run"));
    assert_eq!(server.count(), 0);
}

/// Makes a task from `rows` records, of which `distinct` differ, and gives the size of each split.
fn new_task(project: &Project, rows: usize, distinct: usize) -> [u64; 3] {
    let row = |n: usize| format!("note {},{}\n", n % distinct, ["yes", "no"][n % 2]);
    let records: String = (0..rows).map(row).collect();
    project.write("data.csv", format!("text,label\n{records}"));
    let name = format!("task-{rows}-{distinct}");
    let made = project.run(&format!("new {name} --data data.csv")).exits(0);
    let plan = project.json(&format!("run {name} --dry-run"));
    let splits = &plan["verifier"]["splits"];
    let sizes = ["train", "validation", "test"].map(|name| splits[name]["count"].as_u64().unwrap());

    let least_calls = &plan["estimate"]["calls"]["low"];
    let made = made.says(&format!(
        "Estimate for 24 proposals by evo2: {least_calls} to "
    ));
    let is_bounded = made.stdout.contains("200 validation and");
    assert_eq!(is_bounded, sizes[1] == 200, "{made}");
    sizes
}

#[test]
fn new_bounds_the_splits_of_a_large_file_and_gives_the_estimate() {
    let project = Project::new();
    assert_eq!(new_task(&project, 100_000, 100_000), [400, 200, 400]);
    assert_eq!(new_task(&project, 1000, 1000), [400, 200, 250]);
    assert_eq!(new_task(&project, 100, 100), [50, 25, 25]);
    assert_eq!(new_task(&project, 5000, 100), [50, 25, 25]);
}

#[test]
fn new_makes_a_task_that_has_no_estimate_yet() {
    Project::new()
        .run("new maths --template gsm8k")
        .exits(0)
        .says("There is no estimate yet");
}
