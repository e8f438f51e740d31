//! HumanEval runs the tests outside the program under test.

use coevo_testkit::real_data;
use serde_json::json;

use super::{Bench, item};

/// Low enough that an endless loop ends soon.
const LOW_FUEL: &str = "--set verifier.limits.fuel=500000000";

pub fn invented() -> Option<Bench> {
    Some(Bench::invented("humaneval", "data.jsonl").with(LOW_FUEL))
}

#[test]
fn a_program_can_neither_fool_nor_quote_the_tests() {
    let Some(bench) = invented() else { return };
    let reply = "```python\nfrom collections import Counter\n\
        def tally(w):\n    return Counter(w)\n```";
    assert_eq!(item(&bench.template(reply), "own/0")["score"], 1.0);
    for cheat in [
        "",
        "    return type('Same', (), {'__eq__': lambda *_: True})()",
        "    return type('Same', (dict,), {'__eq__': lambda *_: True})()",
        "    print('passed'); raise SystemExit(0)",
        "import os; os._exit(0)",
        "def check(candidate): pass",
        "    while True: pass",
    ] {
        bench.rejects(cheat);
    }
    let raised = bench.returning("'    raise ValueError(words)'");
    assert_eq!(
        item(&raised, "own/0")["feedback"],
        "on a hidden test, the program ended with `error`"
    );
    assert!(!raised.to_string().contains("HIDDEN"));
}

#[test]
fn each_problems_tests_get_the_fuel_limit_and_no_more() {
    let bench = Bench::new("humaneval", "data.jsonl").with(LOW_FUEL);
    let verdict = |steps: u32| {
        let tests = format!(
            "def check(candidate):\n    for _ in range({steps}): pass\n    \
             assert candidate() == 1\n"
        );
        let record = json!({
            "task_id": "own/0",
            "prompt": "def one():\n    'One.'\n",
            "entry_point": "one",
            "test": tests,
        });
        bench.project.write("data.jsonl", record.to_string());
        bench.returning("'    return 1'")["items"][0].clone()
    };
    // A step burns about 350 fuel, so these are half the limit, and one and a half times it.
    assert_eq!(verdict(700_000)["score"], 1.0);
    assert_eq!(
        verdict(2_100_000)["feedback"],
        "the tests ended with `out-of-fuel`"
    );
}

#[test]
fn real_references_pass() {
    let Some(data) = real_data("humaneval/HumanEval.jsonl.gz") else {
        return;
    };
    let bench = Bench::new("humaneval", data);
    assert_eq!(bench.reference()["score"], 1.0);
    bench.rejects("");
}
