//! DS-1000. A problem's own context runs the snippet, so tests and snippet share a process.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::Kernel;
use coevo_core::service::sandbox::{Backend, Job, NoHost, Program};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Harness, Result, text};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Benchmark, not_text};
use crate::Task;
use crate::data::{Format, Record};
use crate::kinds::{About, Case, Kind, marked, reason, wrong};
use crate::read::{Reader, Sink};
use crate::value::{self, Fields, string};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "ds1000",
    kind: |task| Ok(Box::new(Ds1000::new(task)?)),
    format: |task| Ok(Box::new(Ds1000::new(task)?)),
    download: (
        "curl -fL -o ds1000.jsonl https://huggingface.co/datasets/xlangai/DS-1000/resolve/4416080ac5cb80bdf7576aefb8f9a0b4d5426a44/test.jsonl",
        "ds1000.jsonl",
    ),
};

const LIBRARIES: [&str; 7] = [
    "matplotlib",
    "numpy",
    "pandas",
    "pytorch",
    "scipy",
    "sklearn",
    "tensorflow",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Ds1000 {
    /// The libraries whose problems are kept; all, when empty.
    libraries: Vec<String>,
    /// The modules that the kept problems are about.
    #[serde(skip)]
    modules: BTreeSet<String>,
}

impl Ds1000 {
    fn new(task: &Task) -> Result<Self> {
        let options: Self = task.options()?;
        match options
            .libraries
            .iter()
            .find(|name| !LIBRARIES.contains(&name.to_lowercase().as_str()))
        {
            Some(name) => Err(Error::input(format!("DS-1000 has no library `{name}`"))
                .hint(text::suggest(name, LIBRARIES))),
            None => Ok(options),
        }
    }
}

#[derive(Deserialize)]
struct Metadata {
    problem_id: Value,
    library: String,
}

fn program(function: &str, args: Vec<Value>) -> Program {
    Program::Call {
        code: Harness::single("driver.py", include_str!("driver.py")).into(),
        function: function.into(),
        args,
    }
}

impl Format for Ds1000 {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        reader.read(path, &[], &mut |path, row| {
            let Metadata { library, .. } = value::nested(&row.fields, "metadata")?;
            let kept = self.libraries.is_empty()
                || self
                    .libraries
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(&library));
            if kept { sink(path, row) } else { Ok(()) }
        })
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        value::field(&fields, "code_context")?;
        let Metadata {
            problem_id,
            library,
        } = value::nested(&fields, "metadata")?;
        let input =
            value::object(json!({"prompt": string(&fields, "prompt")?, "library": library}));
        let answer = value::find(&fields, "reference_code")
            .cloned()
            .unwrap_or_default();
        Ok(Record {
            id: Some(value::text(&problem_id).into()),
            domain: Some(library),
            input,
            answer,
            fields,
        })
    }
}

#[async_trait]
impl Kind for Ds1000 {
    fn about(&self) -> About {
        About::default().within(120.0, 8 << 30).in_shared_process()
    }

    fn admit(&mut self, record: &Record) -> Result<Value> {
        self.modules.extend(
            record
                .domain
                .as_ref()
                .map(|library| library.to_lowercase().replace("pytorch", "torch")),
        );
        Ok(Value::Null)
    }

    async fn ready(&self, kernel: &Kernel) -> Result<()> {
        let program = program("missing", vec![json!(self.modules)]);
        let job = Job {
            program,
            limits: self.about().limits,
            seed: 0,
            backend: Some(Backend::Native),
        };
        let outcome = kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        match outcome.output.as_str() {
            Some("") => Ok(()),
            Some(missing) => Err(Error::input(format!("the problems need packages that are not installed: {missing}"))
                .hint("add them to `sandbox.packages`, or leave their problems out with `verifier.options.libraries`")),
            None => {
                Err(Error::outage(format!("native Python does not start: {}", reason(&outcome)))
                    .hint("run `coevo doctor`"))
            }
        }
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let Some(snippet) = output.as_str() else {
            return Ok(not_text("a snippet of Python"));
        };
        // The snippet could report a result in the driver's place, and does not know this one.
        let nonce = rand::random::<u32>();
        let args = vec![
            string(&case.record.fields, "code_context")?.into(),
            snippet.into(),
            nonce.into(),
        ];
        let job = Job {
            backend: Some(Backend::Native),
            ..case.job(program("main", args))
        };
        let outcome = case.kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        Ok(match &outcome.output {
            passed if *passed == nonce => marked(true),
            Value::Array(fault) if fault.len() == 2 && fault[0] == nonce => Verdict {
                status: Status::Error,
                ..wrong(format!("the problem's tests do not load: {}", fault[1]))
            },
            // The rest of an exception's text could quote the tests.
            _ => wrong(format!(
                "the tests failed: {}",
                text::cut(reason(&outcome).split(':').next().unwrap_or_default(), 80)
            )),
        })
    }
}
