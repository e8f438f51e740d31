//! DS-1000 runs a snippet in its problem's own context.

use super::{Bench, OWN_PACKAGES, has_native_sandbox};

pub fn invented() -> Option<Bench> {
    has_native_sandbox().then(|| Bench::invented("ds1000", "data.jsonl").with(OWN_PACKAGES))
}

#[test]
fn packages_that_do_not_install_get_a_hint_about_pythons_version() {
    if !has_native_sandbox() {
        return;
    }
    // This is refused before an installer is run, so the test needs no network.
    let bench = Bench::invented("ds1000", "data.jsonl").with("--set 'sandbox.packages=[\"./a\"]'");
    bench
        .project
        .run(&format!("{} --reference", bench.line))
        .exits(2)
        .says("Python 3.9 to 3.11")
        .says("--set sandbox.python=");
}

#[test]
fn a_snippet_cannot_report_its_own_success() {
    let Some(bench) = invented() else { return };
    let reference = bench.reference();
    assert_eq!(reference["score"], 1.0, "{reference:#}");
    assert_eq!(reference["shared_process"], true);
    assert_eq!(bench.template("result = None")["score"], 0.0);
    bench.rejects("");
    bench.rejects("import os; os.write(3, b'ok true\\n'); os._exit(0)");
}

#[test]
fn a_result_that_equals_everything_fails() {
    let Some(bench) = invented() else { return };
    bench.rejects("result = type('Same', (), {'__eq__': lambda *_: True})()");
    bench.rejects("from unittest.mock import ANY as result");
}
