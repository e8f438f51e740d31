//! The benchmarks: right answers pass, and empty, wrong and cheating ones do not.
//!
//! `invented` scores every benchmark on the records in `tests/fixtures/benchmarks`. Each
//! benchmark's own module sets those records up, and tests what is special to it.

mod bird;
mod ds1000;
mod gsm8k;
mod humaneval;
mod invented;
mod livecodebench;
mod locomo;
mod longmemeval;
mod polyglot;
mod swe_bench;

use std::fs;
use std::path::Path;

use coevo_testkit::{Request, Server, skip};
use serde_json::Value;

use crate::project::{Project, checkout};

/// Uses the Python on `PATH`, which has the tests' packages, in place of a template's pinned set.
const OWN_PACKAGES: &str = "--set sandbox.packages=[] --set sandbox.python=python3";

/// An expression for a harness of a memory benchmark: the item's keys, and those in its history.
const HISTORY_KEYS: &str = "[sorted(item), \
    sorted({key for s in item['history'] for part in [s, *s['turns']] for key in part})]";

/// A folder, and the `coevo eval` command for one benchmark's template in it.
struct Bench {
    project: Project,
    line: String,
    /// A scripted judge that `line` names, which must live as long as it does.
    judge: Option<Server>,
}

impl Bench {
    /// The template `name`, on every record at `data`.
    fn new(name: &str, data: impl AsRef<Path>) -> Self {
        let data = data.as_ref().display();
        Self {
            project: Project::new(),
            line: format!("eval {name} --data '{data}' --split all"),
            judge: None,
        }
    }

    /// As `new`, in a copy of the benchmark's folder of invented records.
    fn invented(name: &str, data: &str) -> Self {
        let bench = Self::new(name, data);
        let fixtures = checkout().join("tests/fixtures/benchmarks").join(name);
        copy_tree(&fixtures, &bench.project.path(""));
        bench
    }

    fn with(mut self, flags: &str) -> Self {
        self.line = format!("{} {flags}", self.line);
        self
    }

    fn with_judge(self, judge: Server) -> Self {
        let mut bench = self.with(&format!("--set models.judge={}", judge.openai("judge")));
        bench.judge = Some(judge);
        bench
    }

    /// Evaluates the data's own solutions.
    fn reference(&self) -> Value {
        self.project.json(&format!("{} --reference", self.line))
    }

    /// Writes `candidate.py`, whose `solve` is `function` of the invented records' harness.
    fn choose(&self, function: &str) {
        let source = self.project.read("harness.py");
        self.project
            .write("candidate.py", format!("{source}\nsolve = {function}\n"));
    }

    /// Evaluates `function` of the invented records' harness.
    fn calling(&self, function: &str) -> Value {
        self.choose(function);
        self.evaluate_candidate()
    }

    /// Evaluates a harness whose `solve` returns the Python `expression`.
    fn returning(&self, expression: &str) -> Value {
        let source = format!("import coevo\n\ndef solve(item):\n    return {expression}\n");
        self.project.write("candidate.py", source);
        self.evaluate_candidate()
    }

    fn evaluate_candidate(&self) -> Value {
        self.project
            .json(&format!("{} --harness candidate.py", self.line))
    }

    /// Asserts that a harness which always returns `output` scores 0.
    #[track_caller]
    fn rejects(&self, output: impl Into<Value>) {
        let result = self.returning(&output.into().to_string());
        assert_eq!(result["score"], 0.0, "{result:#}");
    }

    /// Evaluates the template's own harness, with an executor that always says `reply`.
    fn template(&self, reply: &'static str) -> Value {
        let server = Server::start(move |_: &Request| reply);
        let line = format!("{} --executor {}", self.line, server.openai("m"));
        let result = self.project.json(&line);
        for item in items(&result) {
            assert_eq!(item["status"], "ok", "{result:#}");
        }
        result
    }
}

fn items(result: &Value) -> &[Value] {
    result["items"].as_array().unwrap()
}

/// The item of `result` that has this `id`.
#[track_caller]
fn item<'a>(result: &'a Value, id: &str) -> &'a Value {
    let found = items(result).iter().find(|item| item["id"] == id);
    found.unwrap_or_else(|| panic!("no item `{id}` in {result:#}"))
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let entry = entry.unwrap();
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

/// Whether a native sandbox works on this machine. If none does, the test is reported as skipped.
pub fn has_native_sandbox() -> bool {
    let project = Project::new();
    project.write("h.py", "def solve(item):\n    return 1\n");
    let ran = project.run("exec h.py --sandbox native");
    if ran.code == 0 {
        return true;
    }
    // Any other failure is a fault, and must not pass for a skip.
    ran.says("this machine has no native sandbox");
    skip("this machine has no native sandbox");
    false
}
