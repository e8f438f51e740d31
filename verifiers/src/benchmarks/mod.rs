//! The published benchmarks that coevo can score.
//!
//! Each is a data format and a verifier kind that share a name. A new one is a module, a line of
//! [`ALL`], a template, and a case in `tests/e2e/benchmarks/invented.rs`. Whatever a model wrote is
//! run only in a sandbox or a container.

mod bird;
mod ds1000;
mod gsm8k;
mod host;
mod humaneval;
mod livecodebench;
mod locomo;
mod longmemeval;
mod polyglot;
mod swe_bench;

use coevo_core::abi::HostError;
use coevo_core::service::sandbox::{Backend, Job, Program};
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Task;
use crate::data::Format;
use crate::fields::FieldValue;
use crate::kinds::{Build, Case, invalid};
use crate::value::ToolArguments;

const GIB: u64 = 1 << 30;

/// The fuel that the WebAssembly Python burns on the work of one native second, with room to spare.
const FUEL_PER_SECOND: f64 = 20e9;
/// Where fuel stands in for a time limit, the clock is only a backstop, at this multiple of it.
const BACKSTOP_FACTOR: f64 = 10.0;

pub struct Benchmark {
    pub name: &'static str,
    pub kind: Build,
    format: fn(&Task) -> Result<Box<dyn Format>>,
    download: Download,
}

/// How a user gets the pinned revision of a benchmark's data.
struct Download {
    /// A shell command.
    command: &'static str,
    /// The file or folder that the command leaves, to pass as `--data`.
    path: &'static str,
}

pub const ALL: &[Benchmark] = &[
    gsm8k::BENCHMARK,
    humaneval::BENCHMARK,
    livecodebench::BENCHMARK,
    polyglot::BENCHMARK,
    bird::BENCHMARK,
    ds1000::BENCHMARK,
    swe_bench::BENCHMARK,
    locomo::BENCHMARK,
    longmemeval::BENCHMARK,
];

/// Whether the verifier `kind` is a benchmark's, which knows its own fields.
pub fn is_benchmark(kind: &str) -> bool {
    ALL.iter().any(|benchmark| benchmark.name == kind)
}

pub fn find(name: &str) -> Option<&'static Benchmark> {
    ALL.iter().find(|benchmark| benchmark.name == name)
}

impl Benchmark {
    /// The benchmark's data format. If the data is missing, the error says how to download it.
    pub fn open(&self, task: &Task, has_data: bool) -> Result<Box<dyn Format>> {
        let name = self.name;
        if let Some(path) = task.data_path().filter(|path| !path.exists()) {
            return Err(self.missing_data(format!("`{}` does not exist", path.display())));
        }
        if !has_data {
            let cause = format!("`{name}` needs its data, which coevo does not ship");
            return Err(self.missing_data(cause));
        }
        let data = &task.data;
        if !data.inputs.is_empty() || data.answer.is_some() || data.id.is_some() {
            let cause = format!("the `{name}` format fixes the inputs, the answer and the id");
            let hint = "remove `data.inputs`, `data.answer` and `data.id`";
            return Err(Error::input(cause).hint(hint));
        }
        (self.format)(task)
    }

    fn missing_data(&self, cause: String) -> Error {
        let Download { command, path } = self.download;
        Error::input(cause).hint(format!(
            "download it with this command, then pass `--data {path}`:\n\n{command}"
        ))
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A job for a program under test, whose time limit was published for native Python.
///
/// It runs where the task's Python solvers do. In WebAssembly the time limit becomes fuel, so that
/// a verdict does not depend on the machine's load.
fn contest_job(case: &Case, program: Program) -> Job {
    let any_solver = Program::Solver {
        source: "".into(),
        language: "python".into(),
        stdin: "".into(),
        files: [].into(),
    };
    let backend = case.kernel.sandbox.backend(&any_solver);
    let mut job = case.job(program);
    job.backend = Some(backend);
    if backend == Backend::Wasm {
        let fuel = (job.limits.seconds * FUEL_PER_SECOND) as u64;
        job.limits.fuel = job.limits.fuel.min(fuel);
        job.limits.seconds *= BACKSTOP_FACTOR;
    }
    job
}

/// The verdict for a harness that had to return a string, and did not.
fn not_text(wanted: &str) -> Verdict {
    invalid(format!("the output is not a string; return {wanted}"))
}

/// The arguments of a tool call.
fn arguments<T: DeserializeOwned>(args: ToolArguments) -> Result<T, HostError> {
    serde_json::from_value(args.into())
        .map_err(|e| HostError::Invalid(format!("the tool's arguments are wrong: {e}")))
}

/// A predictions file with one JSON line for each item, which `line` makes from its id and output.
fn json_lines(rows: &[(Item, Verdict)], line: impl Fn(&str, &str) -> Value) -> String {
    rows.iter()
        .map(|(item, verdict)| {
            format!(
                "{}\n",
                line(&item.id, &FieldValue::of(&verdict.output).text())
            )
        })
        .collect()
}
