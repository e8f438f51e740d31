//! Every benchmark is scored through the binary on a few invented records.

use super::{Bench, items};
use crate::estimate::search_template;
use crate::project::Project;

/// Makes a test for each module, on what its `invented()` sets up, and lists them in `TESTED`.
macro_rules! score_each {
    ($($module:ident),*) => {
        const TESTED: &[&str] = &[$(stringify!($module)),*];
        $(
            #[test]
            fn $module() {
                // A module that cannot run here has reported the skip.
                if let Some(bench) = super::$module::invented() {
                    right_scores_1_and_wrong_0(&bench);
                    a_search_stays_within_its_estimate(&bench);
                }
            }
        )*
    };
}

score_each!(
    bird,
    ds1000,
    gsm8k,
    humaneval,
    livecodebench,
    locomo,
    longmemeval,
    polyglot,
    swe_bench
);

fn right_scores_1_and_wrong_0(bench: &Bench) {
    for (function, score) in [("right", 1.0), ("wrong", 0.0)] {
        let result = bench.calling(function);
        assert!(items(&result).len() >= 2, "{result:#}");
        for item in items(&result) {
            // A harness that crashes scores 0 too, without its answer being scored.
            assert_eq!(item["status"], "ok", "{function}: {item:#}");
            assert_eq!(item["score"], score, "{function}: {item:#}");
        }
    }
}

/// Searches from the template's own harness, on two of the records.
fn a_search_stays_within_its_estimate(bench: &Bench) {
    let line = bench.line.replace(" --split all", "");
    let (name, flags) = line.trim_start_matches("eval ").split_once(' ').unwrap();
    let splits = "--set data.train=1 --set data.validation=1 --set data.test=0";
    search_template(
        &bench.project,
        name,
        &format!("{flags} {splits} --budget 2"),
    );
}

/// The benchmarks that the binary has. It lists its formats when it is given an unknown one.
fn benchmark_names() -> Vec<String> {
    let ran = Project::new()
        .run("eval gsm8k --set verifier.kind=exact --set data.format=????????")
        .exits(2);
    let (_, list) = ran.stderr.split_once("use one of").unwrap();
    let quoted = list.split('`').skip(1).step_by(2);
    let benchmarks = quoted.filter(|format| !["records", "files"].contains(format));
    benchmarks.map(String::from).collect()
}

#[test]
fn no_benchmark_lacks_invented_records() {
    let mut modules: Vec<_> = benchmark_names()
        .iter()
        .map(|name| name.replace('-', "_"))
        .collect();
    modules.sort();
    assert_eq!(modules, TESTED, "docs/testing.md says how to add one");
}

#[test]
fn a_template_without_data_prints_the_download() {
    for name in benchmark_names() {
        Project::new()
            .run(&format!("eval {name}"))
            .exits(2)
            .says("https://")
            .says("--data");
    }
}
