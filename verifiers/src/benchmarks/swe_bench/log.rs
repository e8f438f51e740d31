//! Reads each test's status from the log of a repository's test runner.
//!
//! An instance's lists of tests were made by the official log parsers. So the names here must come
//! out exactly as theirs do, even where that cuts a name at a space.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::instance::{END, EXIT_CODE, START};
use crate::value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TestStatus {
    Passed,
    Skipped,
    Failed,
}

/// Each test's status, by its name.
pub type Results = BTreeMap<String, TestStatus>;

pub fn parse(repo: &str, log: &str) -> Results {
    if let Some((_, rest)) = log.split_once(START)
        && let Some((tests_only, _)) = rest.split_once(END)
    {
        let results = parse_with_failures_last(repo, tests_only);
        if !results.is_empty() {
            return results;
        }
    }
    parse_with_failures_last(repo, log)
}

/// Whether the test command's exit code, which `log` must hold, fits the log's `results`.
///
/// By the official rule, a command that fails must have reported a failed test. Otherwise the log
/// is not that of the run, and the code under test may have printed it.
pub fn agrees_with_exit_code(repo: &str, log: &str, results: &Results) -> bool {
    // Code under test prints before the script does, so the last such line is the script's.
    let Some((_, from_code)) = log.rsplit_once(EXIT_CODE) else {
        return false;
    };
    from_code.lines().next() == Some("0")
        || results.values().any(|status| *status == TestStatus::Failed)
        || (repo == "sympy/sympy" && has_sympy_traceback(log))
}

/// SymPy heads each failure's traceback with `____ path.py:test ____`. That is the only sign of a
/// failure in a file's last test, whose own line ends with the file's result. The pattern is as
/// loose as the official one.
fn has_sympy_traceback(log: &str) -> bool {
    static HEADING: LazyLock<Regex> = LazyLock::new(|| value::regex(r" .*\.py:.* "));
    let after_start = log.split_once(START).map_or(log, |(_, rest)| rest);
    HEADING.is_match(before_end(after_start))
}

fn before_end(log: &str) -> &str {
    log.split_once(END).map_or(log, |(tests, _)| tests)
}

/// The last lines that the tests printed, without the shell's trace of its commands.
pub fn last_lines(log: &str) -> String {
    const LINES: usize = 8;
    let is_output = |line: &&str| !line.trim().is_empty() && !line.starts_with('+');
    let lines: Vec<_> = before_end(log).lines().filter(is_output).collect();
    lines[lines.len().saturating_sub(LINES)..].join("\n")
}

/// Lets a `FAILED` line overrule any other. pytest lists failures last, so a later line that says
/// otherwise was printed by the code under test.
fn parse_with_failures_last(repo: &str, log: &str) -> Results {
    let mut results = parse_lines(repo, log);
    let failures: Vec<_> = log
        .lines()
        .filter(|line| line.starts_with("FAILED "))
        .collect();
    results.extend(parse_lines(repo, &failures.join("\n")));
    results
}

fn parse_lines(repo: &str, log: &str) -> Results {
    let lines = log.lines();
    match repo {
        "django/django" => django(log),
        "sympy/sympy" => lines.filter_map(sympy).collect(),
        "astropy/astropy" | "scikit-learn/scikit-learn" | "sphinx-doc/sphinx" => {
            lines.filter_map(pytest_with_spaces).collect()
        }
        "psf/requests" | "pylint-dev/pylint" | "pydicom/pydicom" => lines
            .filter_map(pytest)
            .map(|(name, status)| (shorten_parameter(name), status))
            .collect(),
        "mwaskom/seaborn" => lines
            .filter_map(|line| pytest(line).or_else(|| pytest_verbose(line)))
            .collect(),
        "matplotlib/matplotlib" => log
            .replace("MouseButton.LEFT", "1")
            .replace("MouseButton.RIGHT", "3")
            .lines()
            .filter_map(pytest)
            .collect(),
        _ => lines.filter_map(pytest).collect(),
    }
}

fn pytest_status(word: &str) -> Option<TestStatus> {
    match word {
        "PASSED" | "XFAIL" => Some(TestStatus::Passed),
        "SKIPPED" => Some(TestStatus::Skipped),
        "FAILED" | "ERROR" => Some(TestStatus::Failed),
        _ => None,
    }
}

/// `PASSED name`, with the name up to its first space.
fn pytest(line: &str) -> Option<(String, TestStatus)> {
    let (word, rest) = line.split_once(' ')?;
    let name = rest.split_whitespace().next()?;
    Some((name.into(), pytest_status(word)?))
}

/// `name PASSED [ 50%]`.
fn pytest_verbose(line: &str) -> Option<(String, TestStatus)> {
    let (name, rest) = line.split_once(' ')?;
    rest.starts_with("PASSED ")
        .then(|| (name.into(), TestStatus::Passed))
}

/// `PASSED name` or `name PASSED`, perhaps in colour, with the spaces in the name kept.
fn pytest_with_spaces(line: &str) -> Option<(String, TestStatus)> {
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[\d+m|[\x01-\x1f]").expect("a valid pattern"));
    let plain = COLOUR.replace_all(line, "");
    let mut line: &str = &plain;
    if line.starts_with("FAILED") {
        // The failure's message follows the dash.
        line = line.split(" - ").next()?;
    }
    let words: Vec<_> = line.split_whitespace().collect();
    if words.len() < 2 {
        return None;
    }
    let (first, name) = words.split_first()?;
    if let Some(status) = pytest_status(first) {
        return Some((name.join(" "), status));
    }
    let (last, name) = words.split_last()?;
    Some((name.join(" "), pytest_status(last)?))
}

/// Turns `test[/a/b]` into `test[/b]`: a parameter that is an absolute path keeps its last part.
fn shorten_parameter(name: String) -> String {
    let Some((test, rest)) = name.split_once('[') else {
        return name;
    };
    let Some((parameter, _)) = rest.rsplit_once(']') else {
        return name;
    };
    let is_path =
        parameter.starts_with('/') && !parameter.starts_with("//") && !parameter.contains('*');
    if is_path {
        let last_part = parameter.rsplit('/').next().unwrap_or_default();
        format!("{test}[/{last_part}]")
    } else {
        format!("{test}[{parameter}]")
    }
}

/// `test_name ok`.
fn sympy(line: &str) -> Option<(String, TestStatus)> {
    let mut words = line.split_whitespace();
    let name = words.next().filter(|name| name.starts_with("test_"))?;
    let status = match words.last()? {
        "ok" => TestStatus::Passed,
        "E" | "F" => TestStatus::Failed,
        _ => return None,
    };
    Some((name.into(), status))
}

fn django_status(word: &str) -> Option<TestStatus> {
    match word {
        "ok" | "OK" => Some(TestStatus::Passed),
        "skipped" => Some(TestStatus::Skipped),
        "FAIL" | "E" | "F" => Some(TestStatus::Failed),
        _ => pytest_status(word),
    }
}

/// `name ... ok`, where the test's own output may push the `ok` to a later line.
fn django(log: &str) -> Results {
    // This test prints the version in the middle of its own line.
    const VERSION_TEST: &str = "--version is equivalent to version";
    let mut results = Results::new();
    let mut running_test = None;
    for line in log.lines().map(str::trim) {
        if line.contains(VERSION_TEST) {
            results.insert(VERSION_TEST.into(), TestStatus::Passed);
        }
        if let Some((name, _)) = line.split_once(" ... ") {
            running_test = Some(name);
        }
        if let Some((name, status)) = django_line(line, running_test) {
            results.insert(name.into(), status);
        }
    }
    results
}

fn django_line<'a>(line: &'a str, running_test: Option<&'a str>) -> Option<(&'a str, TestStatus)> {
    if let Some((name, _)) = line.split_once(" ... skipped") {
        Some((name, TestStatus::Skipped))
    } else if let Some((name, word)) = line.rsplit_once(" ... ") {
        Some((name, django_status(word.trim())?))
    } else if let Some(rest) = line.strip_prefix("FAIL:").or(line.strip_prefix("ERROR:")) {
        Some((rest.split_whitespace().next()?, TestStatus::Failed))
    } else if line.starts_with("ok") {
        Some((running_test?, TestStatus::Passed))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_fails_must_have_reported_a_failure() {
        let agrees = |repo: &str, tests: &str, ending: &str| {
            let log = format!("{START}\n{tests}\n{END}\n{ending}\n");
            agrees_with_exit_code(repo, &log, &parse(repo, &log))
        };
        let passed = format!("{EXIT_CODE}0");
        let failed = format!("{EXIT_CODE}1");
        assert!(agrees("a/b", "PASSED a", &passed));
        assert!(agrees("a/b", "PASSED a\nFAILED unlisted", &failed));
        assert!(!agrees("a/b", "PASSED a", &failed));
        assert!(!agrees("a/b", &format!("PASSED a\n{passed}"), &failed));
        assert!(!agrees("a/b", "PASSED a", ""));

        let last_fails = "test_a ok\ntest_b F   [FAIL]\n___ t/test_x.py:test_b ___";
        assert!(agrees("sympy/sympy", last_fails, &failed));
        assert!(!agrees("sympy/sympy", "test_a ok", &failed));
    }

    #[test]
    fn each_runner_names_its_tests() {
        for (repo, log, name, expected) in [
            (
                "pallets/flask",
                "FAILED t.py::a[x y] - boom",
                "t.py::a[x",
                TestStatus::Failed,
            ),
            (
                "pallets/flask",
                "FAILED t.py::a\nPASSED t.py::a",
                "t.py::a",
                TestStatus::Failed,
            ),
            (
                "psf/requests",
                "PASSED t.py::a[/tmp/x/y]",
                "t.py::a[/y]",
                TestStatus::Passed,
            ),
            (
                "astropy/astropy",
                "\x1b[32mPASSED\x1b[0m t.py::a[x y]",
                "t.py::a[x y]",
                TestStatus::Passed,
            ),
            (
                "mwaskom/seaborn",
                "t.py::a PASSED [ 50%]",
                "t.py::a",
                TestStatus::Passed,
            ),
            (
                "matplotlib/matplotlib",
                "XFAIL t.py::a[MouseButton.LEFT]",
                "t.py::a[1]",
                TestStatus::Passed,
            ),
            (
                "sympy/sympy",
                "test_a F\ntest_b f",
                "test_a",
                TestStatus::Failed,
            ),
            (
                "django/django",
                "test_a (m.T) ... a warning\nok",
                "test_a (m.T)",
                TestStatus::Passed,
            ),
            (
                "django/django",
                "test_a (m.T) ... skipped 'no GIS'",
                "test_a (m.T)",
                TestStatus::Skipped,
            ),
        ] {
            assert_eq!(parse(repo, log), [(name.into(), expected)].into(), "{repo}");
        }
    }
}
