//! LiveCodeBench runs the public tests and then the private ones.

use coevo_testkit::real_data;
use serde_json::json;

use super::{Bench, has_native_sandbox, item, items};

pub fn invented() -> Option<Bench> {
    Some(Bench::invented("livecodebench", "data.jsonl"))
}

#[test]
fn feedback_quotes_only_public_tests() {
    let Some(bench) = invented() else { return };
    for item in items(&bench.calling("wrong")) {
        assert_eq!(item["feedback"], "private test 1: a wrong answer");
    }
    // This also shows that `sys` is imported, and has 64 bits in WebAssembly too.
    assert_eq!(
        item(&bench.returning("'print(sys.maxsize)'"), "own_a")["feedback"],
        "public test 1: expected `3`, got `9223372036854775807`"
    );
    let idle = bench.template("```python\npass\n```");
    assert!(!idle.to_string().contains("private"), "{idle:#}");
}

#[test]
fn a_result_that_equals_everything_fails() {
    let Some(bench) = invented() else { return };
    bench.rejects(
        "class Solution:\n    def extremes(self, crates):\n        \
         return type('Same', (int,), {'__eq__': lambda *_: True})(-1)",
    );
}

#[test]
fn what_passes_on_a_contests_machine_passes() {
    let Some(bench) = invented() else { return };
    let total = "sum(map(int, input().split()))";
    for (program, score) in [
        (format!("print(bisect_left(range(10**10), {total}))"), 1.0),
        (format!("print({total}); sys.exit(1)"), 1.0),
        ("sys.exit(0)".into(), 0.0),
        (format!("print({total}); 1 / 0"), 0.0),
    ] {
        let result = bench.returning(&json!(program).to_string());
        assert_eq!(item(&result, "own_a")["score"], score, "{program}");
    }
}

#[test]
fn programs_can_run_natively() {
    if !has_native_sandbox() {
        return;
    }
    let Some(bench) = invented() else { return };
    let bench = bench.with("--set sandbox.kind=native");
    assert_eq!(bench.calling("right")["score"], 1.0);
}

#[test]
fn right_programs_pass_real_problems() {
    let Some(data) = real_data("livecodebench/complete_records.jsonl") else {
        return;
    };
    let short_sort = json!(
        "for _ in range(int(input())):\n    print('YES' if any(map(eq, input(), 'abc')) else 'NO')"
    );
    let count_seniors = json!(
        "class Solution:\n    def countSeniors(self, details: List[str]) -> int:\n        \
         return sum(int(d[11:13]) > 60 for d in details)"
    );
    let bench = Bench::new("livecodebench", data);
    let right = format!("{count_seniors} if item['function'] else {short_sort}");
    assert_eq!(bench.returning(&right)["score"], 1.0);
    bench.rejects("");
}
