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
fn real_references_pass() {
    let Some(data) = real_data("locomo/locomo10.json") else {
        return;
    };
    assert_eq!(Bench::new("locomo", data).reference()["score"], 1.0);
}
