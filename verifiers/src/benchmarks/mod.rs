//! The field's benchmarks. Each is a data format and a verifier kind of one name.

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
use crate::kinds::{Build, Case, invalid};
use crate::value::{self, Fields};

pub struct Benchmark {
    pub name: &'static str,
    pub kind: Build,
    format: fn(&Task) -> Result<Box<dyn Format>>,
    /// The command that downloads the pinned revision, and the path that it leaves.
    download: (&'static str, &'static str),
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

pub fn find(name: &str) -> Option<&'static Benchmark> {
    ALL.iter().find(|benchmark| benchmark.name == name)
}

impl Benchmark {
    pub fn open(&self, task: &Task, has_data: bool) -> Result<Box<dyn Format>> {
        let (name, (command, path), data) = (self.name, self.download, &task.data);
        let missing = match task.data_path() {
            Some(path) if !path.exists() => format!("`{}` does not exist", path.display()),
            _ if !has_data => format!("`{name}` needs its data, which coevo does not ship"),
            _ if !data.inputs.is_empty() || data.answer.is_some() || data.id.is_some() => {
                return Err(Error::input(format!(
                    "the `{name}` format fixes the inputs, the answer and the id"
                ))
                .hint("remove `data.inputs`, `data.answer` and `data.id`"));
            }
            _ => return (self.format)(task),
        };
        Err(Error::input(missing).hint(format!(
            "download it with this command, then pass `--data {path}`:\n\n{command}"
        )))
    }
}

/// A job for a program under test, whose time limit was published for native Python. In WebAssembly
/// that limit is fuel, so that a verdict does not hang on the machine's load.
fn contest_job(case: &Case, program: Program) -> Job {
    /// What the Python runner burns on the work of one native second, with room to spare.
    const FUEL_A_SECOND: f64 = 20e9;
    let solver = Program::Solver {
        source: "".into(),
        language: "python".into(),
        stdin: "".into(),
        files: [].into(),
    };
    let mut job = Job {
        backend: Some(case.kernel.sandbox.backend(&solver)),
        ..case.job(program)
    };
    if job.backend == Some(Backend::Wasm) {
        job.limits.fuel = job
            .limits
            .fuel
            .min((job.limits.seconds * FUEL_A_SECOND) as u64);
        job.limits.seconds *= 10.0;
    }
    job
}

fn not_text(wanted: &str) -> Verdict {
    invalid(format!("the output is not a string; return {wanted}"))
}

/// The arguments of a tool call.
fn arguments<T: DeserializeOwned>(args: Fields) -> Result<T, HostError> {
    serde_json::from_value(args.into())
        .map_err(|e| HostError::Invalid(format!("the tool's arguments are wrong: {e}")))
}

/// One line for each row, made from its id and its output.
fn json_lines(rows: &[(Item, Verdict)], line: impl Fn(&str, &str) -> Value) -> String {
    rows.iter()
        .map(|(item, verdict)| format!("{}\n", line(&item.id, &value::text(&verdict.output))))
        .collect()
}
