//! From a test log to a grade. The lists of tests were made by the official log parsers, so the names
//! here must come out as theirs do, cut at a space or not.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::instance::{END, Instance, START};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Passed,
    Skipped,
    Failed,
}

pub type Results = BTreeMap<String, Mark>;

pub fn parse(repo: &str, log: &str) -> Results {
    let parse = |log: &str| -> Results {
        let lines = log.lines();
        match repo {
            "django/django" => django(log),
            "sympy/sympy" => lines.filter_map(sympy).collect(),
            "astropy/astropy" | "scikit-learn/scikit-learn" | "sphinx-doc/sphinx" => {
                lines.filter_map(whole_name).collect()
            }
            "psf/requests" | "pylint-dev/pylint" | "pydicom/pydicom" => {
                lines.filter_map(pytest).map(short_path).collect()
            }
            "mwaskom/seaborn" => lines
                .filter_map(|line| pytest(line).or_else(|| verbose(line)))
                .collect(),
            "matplotlib/matplotlib" => log
                .replace("MouseButton.LEFT", "1")
                .replace("MouseButton.RIGHT", "3")
                .lines()
                .filter_map(pytest)
                .collect(),
            _ => lines.filter_map(pytest).collect(),
        }
    };
    // pytest lists failures last, so a later line that says otherwise is the candidate's.
    let parse = |log: &str| {
        let mut results = parse(log);
        let failed = log.lines().filter(|line| line.starts_with("FAILED "));
        results.extend(parse(&failed.collect::<Vec<_>>().join("\n")));
        results
    };
    let marked = log
        .split_once(START)
        .and_then(|(_, rest)| rest.split_once(END));
    marked
        .map(|(tests, _)| parse(tests))
        .filter(|results| !results.is_empty())
        .unwrap_or_else(|| parse(log))
}

/// The tests that should have begun to pass and did not, and those that stopped passing.
pub fn failures<'a>(
    instance: &'a Instance,
    results: &Results,
) -> (Vec<&'a String>, Vec<&'a String>) {
    let mark = |test: &String| {
        results
            .get(test)
            .copied()
            .or_else(|| cut_off(test, results))
            .unwrap_or(Mark::Failed)
    };
    let unmended = instance
        .fail_to_pass
        .iter()
        .filter(|test| mark(test) != Mark::Passed);
    (
        unmended.collect(),
        instance
            .pass_to_pass
            .iter()
            .filter(|test| mark(test) == Mark::Failed)
            .collect(),
    )
}

/// A name that was cut inside its parameters stands for the tests that begin with it, where those agree.
fn cut_off(test: &str, results: &Results) -> Option<Mark> {
    let is_cut = test.matches('[').count() > test.matches(']').count();
    let mut marks = results
        .iter()
        .filter(|(name, _)| is_cut && name.starts_with(test))
        .map(|(_, mark)| *mark);
    marks
        .next()
        .filter(|first| marks.all(|mark| (mark == Mark::Passed) == (*first == Mark::Passed)))
}

fn mark(word: &str) -> Option<Mark> {
    match word {
        "PASSED" | "XFAIL" | "ok" | "OK" => Some(Mark::Passed),
        "SKIPPED" | "skipped" => Some(Mark::Skipped),
        "FAILED" | "ERROR" | "FAIL" | "E" | "F" => Some(Mark::Failed),
        _ => None,
    }
}

fn pytest_mark(word: &str) -> Option<Mark> {
    mark(word).filter(|_| ["PASSED", "XFAIL", "SKIPPED", "FAILED", "ERROR"].contains(&word))
}

/// `PASSED name`, with the name up to its first space.
fn pytest(line: &str) -> Option<(String, Mark)> {
    let (word, rest) = line.split_once(' ')?;
    Some((rest.split_whitespace().next()?.into(), pytest_mark(word)?))
}

/// `name PASSED [ 50%]`.
fn verbose(line: &str) -> Option<(String, Mark)> {
    let (name, rest) = line.split_once(' ')?;
    rest.starts_with("PASSED ")
        .then(|| (name.into(), Mark::Passed))
}

/// A parameter that is an absolute path keeps only its last part.
fn short_path((name, mark): (String, Mark)) -> (String, Mark) {
    let parts = name
        .split_once('[')
        .and_then(|(test, rest)| Some((test, rest.rsplit_once(']')?.0)));
    let name = match parts {
        Some((test, path))
            if path.starts_with('/') && !path.starts_with("//") && !path.contains('*') =>
        {
            format!("{test}[/{}]", path.rsplit('/').next().unwrap_or_default())
        }
        Some((test, parameter)) => format!("{test}[{parameter}]"),
        None => name,
    };
    (name, mark)
}

/// `PASSED name` or `name PASSED`, in colour, with spaces kept in the name.
fn whole_name(line: &str) -> Option<(String, Mark)> {
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[\d+m|[\x01-\x1f]").expect("a valid pattern"));
    let line = COLOUR.replace_all(line, "");
    let line = if line.starts_with("FAILED") {
        line.split(" - ").next()?
    } else {
        &line
    };
    let words: Vec<_> = line.split_whitespace().collect();
    let marked = |(word, name): (&&str, &[&str])| {
        Some((name.join(" "), pytest_mark(word)?)).filter(|_| !name.is_empty())
    };
    words
        .split_first()
        .and_then(marked)
        .or_else(|| words.split_last().and_then(marked))
}

/// `test_name ok`.
fn sympy(line: &str) -> Option<(String, Mark)> {
    let mut words = line.split_whitespace();
    let name = words.next().filter(|name| name.starts_with("test_"))?;
    Some((
        name.into(),
        words
            .last()
            .filter(|word| ["ok", "E", "F"].contains(word))
            .and_then(mark)?,
    ))
}

/// `name ... ok`, where the test's own output may push the `ok` to a later line.
fn django(log: &str) -> Results {
    // This test prints the version in the middle of its own line.
    const VERSION: &str = "--version is equivalent to version";
    let (mut results, mut running) = (Results::new(), None);
    for line in log.lines().map(str::trim) {
        if line.contains(VERSION) {
            results.insert(VERSION.into(), Mark::Passed);
        }
        running = line.split_once(" ... ").map(|(name, _)| name).or(running);
        if let Some((name, _)) = line.split_once(" ... skipped") {
            results.insert(name.into(), Mark::Skipped);
        } else if let Some((name, word)) = line.rsplit_once(" ... ") {
            results.extend(mark(word.trim()).map(|mark| (name.into(), mark)));
        } else if let Some(rest) = line.strip_prefix("FAIL:").or(line.strip_prefix("ERROR:")) {
            results.extend(
                rest.split_whitespace()
                    .next()
                    .map(|name| (name.into(), Mark::Failed)),
            );
        } else if line.starts_with("ok") {
            results.extend(running.map(|name| (name.into(), Mark::Passed)));
        }
    }
    results
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_runner_names_its_tests() {
        for (repo, log, name, expected) in [
            (
                "pallets/flask",
                "FAILED t.py::a[x y] - boom",
                "t.py::a[x",
                Mark::Failed,
            ),
            (
                "pallets/flask",
                "FAILED t.py::a\nPASSED t.py::a",
                "t.py::a",
                Mark::Failed,
            ),
            (
                "psf/requests",
                "PASSED t.py::a[/tmp/x/y]",
                "t.py::a[/y]",
                Mark::Passed,
            ),
            (
                "astropy/astropy",
                "\x1b[32mPASSED\x1b[0m t.py::a[x y]",
                "t.py::a[x y]",
                Mark::Passed,
            ),
            (
                "mwaskom/seaborn",
                "t.py::a PASSED [ 50%]",
                "t.py::a",
                Mark::Passed,
            ),
            (
                "matplotlib/matplotlib",
                "XFAIL t.py::a[MouseButton.LEFT]",
                "t.py::a[1]",
                Mark::Passed,
            ),
            ("sympy/sympy", "test_a F\ntest_b f", "test_a", Mark::Failed),
            (
                "django/django",
                "test_a (m.T) ... a warning\nok",
                "test_a (m.T)",
                Mark::Passed,
            ),
            (
                "django/django",
                "test_a (m.T) ... skipped 'no GIS'",
                "test_a (m.T)",
                Mark::Skipped,
            ),
        ] {
            assert_eq!(parse(repo, log), [(name.into(), expected)].into(), "{repo}");
        }
    }

    #[test]
    fn a_name_that_was_cut_needs_its_tests_to_agree() {
        let results = parse(
            "astropy/astropy",
            "PASSED a[x 1]\nPASSED a[x 2]\nPASSED b[x 1]\nFAILED b[x 2] - no",
        );
        assert_eq!(
            ["a[x", "b[x", "a"].map(|test| cut_off(test, &results)),
            [Some(Mark::Passed), None, None]
        );
    }

    #[test]
    fn grades_are_those_of_the_official_reports() {
        let Some(folder) = coevo_testkit::real_data("swe-bench-verified") else {
            return;
        };
        let mut graded = Vec::new();
        for line in fs::read_to_string(folder.join("sample.jsonl"))
            .unwrap()
            .lines()
        {
            let instance = Instance::new(&serde_json::from_str(line).unwrap()).unwrap();
            let read = |name| fs::read_to_string(folder.join("logs").join(&instance.id).join(name));
            let Ok(log) = read("test_output.txt") else {
                continue;
            };
            let report = serde_json::from_str::<Value>(&read("report.json").unwrap()).unwrap()
                [&instance.id]
                .take();
            let (unmended, broken) = failures(&instance, &parse(&instance.repo, &log));
            let official = ["FAIL_TO_PASS", "PASS_TO_PASS"]
                .map(|list| &report["tests_status"][list]["failure"]);
            assert_eq!(
                json!([unmended, broken]),
                json!(official),
                "{}",
                instance.id
            );
            assert_eq!(
                report["resolved"],
                unmended.is_empty() && broken.is_empty(),
                "{}",
                instance.id
            );
            graded.push(report["resolved"] == true);
        }
        assert_eq!(
            (
                graded.len(),
                graded.iter().filter(|resolved| **resolved).count()
            ),
            (12, 6)
        );
    }
}
