//! LoCoMo shows a conversation without the marks of its evidence.

use coevo_testkit::real_data;
use serde_json::json;

use super::{Bench, HISTORY_KEYS};

pub fn invented() -> Option<Bench> {
    Some(Bench::invented("locomo", "data.json"))
}

#[test]
fn an_item_holds_neither_evidence_nor_category() {
    let Some(bench) = invented() else { return };
    let keys = json!([
        ["history", "question", "speakers"],
        ["content", "date", "image", "role", "turns"]
    ]);
    assert_eq!(bench.returning(HISTORY_KEYS)["items"][0]["output"], keys);
    assert_eq!(bench.template("zzz")["score"], 0.0);
}

#[test]
fn a_hedge_scores_as_officially_unless_the_task_is_strict() {
    let Some(bench) = invented() else { return };
    let hedge = "'Socks (not mentioned)'";
    assert_eq!(bench.returning(hedge)["score"], 0.2);
    let strict = bench.with("--set verifier.options.strict=true");
    assert_eq!(strict.returning(hedge)["score"], 0.0);
    assert_eq!(strict.calling("right")["score"], 1.0);
}

#[test]
fn real_references_pass() {
    let Some(data) = real_data("locomo/locomo10.json") else {
        return;
    };
    assert_eq!(Bench::new("locomo", data).reference()["score"], 1.0);
}
