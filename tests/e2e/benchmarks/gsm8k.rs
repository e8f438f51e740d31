//! GSM8K compares the output's last number with the answer.

use coevo_testkit::real_data;

use super::{Bench, item};

pub fn invented() -> Option<Bench> {
    Some(Bench::invented("gsm8k", "data.jsonl"))
}

#[test]
fn only_the_exact_last_number_counts() {
    let Some(bench) = invented() else { return };
    assert_eq!(item(&bench.template("It is $1200."), "1")["score"], 1.0);
    for output in ["", "1200 or 7", "1200.5"] {
        bench.rejects(output);
    }
}

#[test]
fn real_references_pass() {
    let Some(data) = real_data("gsm8k/test.jsonl") else {
        return;
    };
    assert_eq!(Bench::new("gsm8k", data).reference()["score"], 1.0);
}
