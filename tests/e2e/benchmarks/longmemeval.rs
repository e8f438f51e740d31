//! LongMemEval has a judge mark each answer.

use coevo_testkit::{Request, Server, real_data};
use serde_json::json;

use super::{Bench, HISTORY_KEYS, item};

pub fn invented() -> Option<Bench> {
    // A right answer is in the judge's prompt twice: as the reference, and as the response.
    let judge = Server::start(|request: &Request| {
        let prompt = request.text();
        let is_there_twice = |answer| prompt.matches(answer).count() == 2;
        if is_there_twice("Marmalade") || is_there_twice("Tromsdal") {
            "Yes"
        } else {
            "No"
        }
    });
    Some(Bench::invented("longmemeval", "data.json").with_judge(judge))
}

#[track_caller]
fn shows_no_evidence(bench: &Bench) {
    let keys = json!([
        ["date", "history", "question"],
        ["content", "date", "role", "turns"]
    ]);
    assert_eq!(bench.returning(HISTORY_KEYS)["items"][0]["output"], keys);
}

#[test]
fn an_item_holds_neither_evidence_nor_session_ids() {
    let Some(bench) = invented() else { return };
    shows_no_evidence(&bench);
    assert_eq!(item(&bench.template("Marmalade"), "own_1")["score"], 1.0);
}

#[test]
fn real_records_reach_the_judge() {
    let Some(data) = real_data("longmemeval/longmemeval_s.json") else {
        return;
    };
    let judge = Server::start(|_: &Request| "Yes");
    let bench = Bench::new("longmemeval", data).with_judge(judge);
    assert_eq!(bench.template("An answer.")["score"], 1.0);
    shows_no_evidence(&bench);
}
