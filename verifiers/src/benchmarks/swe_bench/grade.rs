//! Decides from the tests' results whether a patch resolves an instance, by the official rules.

use super::instance::Instance;
use super::log::{Results, TestStatus};

pub struct Grade<'a> {
    /// The tests that should have begun to pass, and did not.
    pub unfixed: Vec<&'a str>,
    /// The tests that passed before, and now fail. One that is skipped does not count.
    pub broken: Vec<&'a str>,
}

impl<'a> Grade<'a> {
    pub fn new(instance: &'a Instance, results: &Results) -> Self {
        let to_fix = instance.fail_to_pass.iter().map(String::as_str);
        let to_keep = instance.pass_to_pass.iter().map(String::as_str);
        Self {
            unfixed: to_fix
                .filter(|test| status(test, results) != TestStatus::Passed)
                .collect(),
            broken: to_keep
                .filter(|test| status(test, results) == TestStatus::Failed)
                .collect(),
        }
    }

    pub fn is_resolved(&self) -> bool {
        self.unfixed.is_empty() && self.broken.is_empty()
    }
}

/// A test that is not in the log has failed.
fn status(test: &str, results: &Results) -> TestStatus {
    let exact = results.get(test).copied();
    exact
        .or_else(|| status_of_cut_name(test, results))
        .unwrap_or(TestStatus::Failed)
}

/// Some lists have a name that was cut inside its parameters, such as `test[a`. It stands for the
/// tests that begin with it, if either all or none of them passed.
fn status_of_cut_name(test: &str, results: &Results) -> Option<TestStatus> {
    let is_cut = test.matches('[').count() > test.matches(']').count();
    if !is_cut {
        return None;
    }
    let mut statuses = results
        .iter()
        .filter(|(name, _)| name.starts_with(test))
        .map(|(_, status)| *status);
    let first = statuses.next()?;
    let passed = |status| status == TestStatus::Passed;
    let all_agree = statuses.all(|status| passed(status) == passed(first));
    all_agree.then_some(first)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::super::log::parse;
    use super::*;

    #[test]
    fn a_name_that_was_cut_needs_its_tests_to_agree() {
        let log = "PASSED a[x 1]\nPASSED a[x 2]\nPASSED b[x 1]\nFAILED b[x 2] - no";
        let results = parse("astropy/astropy", log);
        assert_eq!(
            status_of_cut_name("a[x", &results),
            Some(TestStatus::Passed)
        );
        assert_eq!(status_of_cut_name("b[x", &results), None);
        assert_eq!(status_of_cut_name("a", &results), None);
    }

    #[test]
    fn grades_are_those_of_the_official_reports() {
        let Some(sample) = coevo_testkit::real_data("swe-bench-verified/sample.jsonl") else {
            return;
        };
        let Some(logs) = coevo_testkit::real_data("swe-bench-verified/logs") else {
            return;
        };
        let mut graded = 0;
        for line in fs::read_to_string(sample).unwrap().lines() {
            let instance = Instance::new(&serde_json::from_str(line).unwrap()).unwrap();
            let id = &instance.id;
            let read = |name| fs::read_to_string(logs.join(id).join(name));
            let Ok(log) = read("test_output.txt") else {
                continue;
            };
            let reports: Value = serde_json::from_str(&read("report.json").unwrap()).unwrap();
            let failures = |list: &str| &reports[id]["tests_status"][list]["failure"];

            let grade = Grade::new(&instance, &parse(&instance.repo, &log));
            assert_eq!(&json!(grade.unfixed), failures("FAIL_TO_PASS"), "{id}");
            assert_eq!(&json!(grade.broken), failures("PASS_TO_PASS"), "{id}");
            assert_eq!(reports[id]["resolved"], grade.is_resolved(), "{id}");
            graded += 1;
        }
        assert!(graded > 0, "no instance of the sample has a log");
    }
}
