//! Spend is counted for each role, and a cap or the target ends a run with its results.

use std::time::Duration;

use coevo_core::abi::Status;
use coevo_core::service::verifier::Verdict;
use coevo_core::usage::ItemUsage;
use coevo_testkit::{Answer, Request, Server};
use serde_json::{Value, json};

use crate::ladder::{self, lineage, rewrite, script, server_with};
use crate::project::Project;

/// A scripted reply has 10 input and 5 output tokens. At these prices, an executor's reply costs
/// 2 cents and a policy's 20.
fn priced(server: &Server) -> Project {
    let model = |role, input, output| {
        format!(
            "[models.{role}]\nname = '{}'\nprices = {{ input = {input}, output = {output} }}\n",
            server.openai(role)
        )
    };
    ladder::project_with(&(model("executor", 1000, 2000) + &model("policy", 10_000, 20_000)))
}

/// The scripted reply, with an input token for each byte. It costs about what a cap reserves.
fn counting_bytes(request: &Request) -> Answer {
    script(request).usage(request.text().len() as u64, 5)
}

/// The tokens that [`counting_bytes`] reported for `requests`.
fn tokens(requests: &[Request]) -> usize {
    requests.iter().map(|sent| sent.text().len() + 5).sum()
}

fn dollars(result: &Value) -> f64 {
    result["spend"]["roles"]
        .as_object()
        .unwrap()
        .values()
        .map(|role| role["dollars"].as_f64().unwrap())
        .sum()
}

#[test]
fn each_role_is_charged_for_exactly_what_the_server_answered() {
    let server = Server::start(script);
    let project = priced(&server);
    let ran = project.run("run task --budget 6 --out run").exits(0);
    let result = project.json("report run");
    for (role, price) in [("executor", 0.02), ("policy", 0.2)] {
        let spent = &result["spend"]["roles"][role];
        let requests = server.requests_to(role).len();
        let counts = json!([
            spent["requests"],
            spent["input_tokens"],
            spent["output_tokens"],
            spent["estimated_requests"]
        ]);
        assert_eq!(counts, json!([requests, 10 * requests, 5 * requests, 0]));
        assert!(
            (spent["dollars"].as_f64().unwrap() - price * requests as f64).abs() < 1e-9,
            "{spent}"
        );
        assert!(
            ran.stdout
                .contains(&format!("${:.2}", price * requests as f64)),
            "{ran}"
        );
    }
}

#[test]
fn a_reply_without_usage_is_not_free() {
    let server = Server::start(|request| script(request).without_usage());
    let result = priced(&server)
        .run("run task --budget 1 --json")
        .exits(0)
        .says("estimated")
        .json();
    let policy = &result["spend"]["roles"]["policy"];
    assert!(
        policy["estimated_requests"] == policy["requests"]
            && policy["dollars"].as_f64().unwrap() > 0.0,
        "{policy}"
    );
}

#[test]
fn a_cap_ends_the_run_with_its_results_and_a_higher_cap_goes_on() {
    let server = Server::start(counting_bytes);
    let project = priced(&server);
    let whole = project.json("run task --budget 24 --out whole");
    let all_tokens = tokens(&server.requests());
    let all_dollars = dollars(&whole);

    for (cap, half) in [
        ("dollars", json!(all_dollars / 2.0)),
        ("tokens", json!(all_tokens / 2)),
    ] {
        let before = server.count();
        let result = project.json(&format!(
            "run task --budget 24 --out {cap} --set caps.{cap}={half}"
        ));
        assert!(
            result["status"] == "stopped" && result["reason"].as_str().unwrap().contains(cap),
            "{result}"
        );
        assert!(
            result["proposals"].as_u64() < Some(24) && result["best"]["test"].is_f64(),
            "{result}"
        );
        let spent = if cap == "dollars" {
            dollars(&result)
        } else {
            tokens(&server.requests()[before..]) as f64
        };
        assert!(spent <= half.as_f64().unwrap(), "{spent} {cap}");
        assert!(project.path(&format!("{cap}/best/harness.py")).exists());
        project.run(&format!("replay {cap}")).exits(0);

        assert_eq!(
            project.json(&format!("resume {cap} --set caps.{cap}=10000000"))["status"],
            "complete"
        );
        assert_eq!(lineage(&project, cap), lineage(&project, "whole"));
    }
}

#[test]
fn a_capped_search_leaves_enough_for_the_test() {
    let server = Server::start(counting_bytes);
    let one_at_a_time = "--method best-of-n --workers 1 --set search.batch=1";
    let result = priced(&server).json(&format!(
        "run task --budget 100 {one_at_a_time} --set caps.tokens=30000"
    ));
    assert!(
        result["status"] == "stopped" && result["best"]["test"].is_f64(),
        "{result}"
    );
    assert!(tokens(&server.requests()) <= 30_000);
}

#[test]
fn a_cap_on_seconds_ends_the_run() {
    let server = Server::start(|request| script(request).after(Duration::from_millis(50)));
    let result = ladder::project(&server).json("run task --budget 1000000 --set caps.seconds=2");
    assert!(
        result["status"] == "stopped" && result["reason"].as_str().unwrap().contains("seconds"),
        "{result}"
    );
}

#[test]
fn a_cap_on_dollars_needs_prices() {
    let server = Server::start(script);
    ladder::project(&server)
        .run("run task --set caps.dollars=1")
        .exits(2)
        .says("prices");
    assert_eq!(server.count(), 0);
}

#[test]
fn the_target_ends_the_run() {
    let server = server_with(|_| rewrite(100));
    let result = ladder::project(&server).json(
        "run task --method best-of-n --set search.target=1 --set search.stop_at_perfect=true",
    );
    assert!(
        result["reason"].as_str().unwrap().contains("target"),
        "{result}"
    );
    assert_eq!(
        (&result["proposals"], &result["best"]["test"]),
        (&json!(4), &json!(1.0))
    );
}

const CRASHES_ON_EVEN_NUMBERS: &str = r#"import coevo
def solve(item):
    reply = coevo.complete(f"0 {item['n']}")
    assert item["n"] % 2
    return reply
"#;

#[test]
fn usage_counts_a_failed_item_and_leaves_out_the_judge() {
    let server = server_with(|request| match &*request.model {
        "judge" => "Yes.".into(),
        _ => format!("```python\n{CRASHES_ON_EVEN_NUMBERS}```"),
    });
    let project = priced(&server);
    project.write("task/harness.py", CRASHES_ON_EVEN_NUMBERS);
    let result = project.json(&format!(
        "run task --method best-of-n --budget 1 --out run \
         --set verifier.kind=judge --set models.judge={}",
        server.openai("judge")
    ));
    assert!(!server.requests_to("judge").is_empty());
    let verdicts = ladder::stored::<Verdict>(&project, "run");
    assert!(verdicts.iter().any(|item| item.status == Status::Error));
    let one_reply = ItemUsage {
        calls: 1,
        host_calls: 1,
        tokens: 15,
        dollars: Some(0.02),
        ..ItemUsage::default()
    };
    assert!(verdicts.iter().all(|item| item.usage == Some(one_reply)));
    assert_eq!(result["initial"]["usage"]["tokens"], 15.0);
}
