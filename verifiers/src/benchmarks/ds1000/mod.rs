//! DS-1000: the harness writes a snippet of data science code, which must pass hidden tests.
//!
//! A problem's own `code_context` runs the snippet, so the tests and the snippet share a process.
//! That is a native one, because the problems need packages such as NumPy.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::Kernel;
use coevo_core::json::Json;
use coevo_core::service::sandbox::{Backend, Job, NoHost, Program};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Harness, Result, text};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Benchmark, Download, GIB, not_text};
use crate::Task;
use crate::data::{Format, Record};
use crate::fields::{FieldValue, Fields};
use crate::kinds::{About, Case, Kind, call, marked, reason, wrong};
use crate::read::{Reader, Sink};
use crate::value::{self, string};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "ds1000",
    kind: |task| Ok(Box::new(Ds1000::new(task)?)),
    format: |task| Ok(Box::new(Ds1000::new(task)?)),
    download: Download {
        command: "curl -fL -o ds1000.jsonl https://huggingface.co/datasets/xlangai/DS-1000/\
            resolve/4416080ac5cb80bdf7576aefb8f9a0b4d5426a44/test.jsonl",
        path: "ds1000.jsonl",
    },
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

/// The most bytes of an exception's name that go into the feedback.
const EXCEPTION_BYTES: usize = 80;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Ds1000 {
    /// The option that lists the libraries whose problems are kept. Empty keeps them all.
    libraries: Vec<String>,
    /// The Python modules that the kept problems are about.
    #[serde(skip)]
    modules: BTreeSet<String>,
}

impl Ds1000 {
    fn new(task: &Task) -> Result<Self> {
        let options: Self = task.options()?;
        for name in &options.libraries {
            if !LIBRARIES.contains(&name.to_lowercase().as_str()) {
                return Err(Error::input(format!("DS-1000 has no library `{name}`"))
                    .hint(text::suggest(name, LIBRARIES)));
            }
        }
        Ok(options)
    }

    fn keeps(&self, library: &str) -> bool {
        let is_listed = |name: &String| name.eq_ignore_ascii_case(library);
        self.libraries.is_empty() || self.libraries.iter().any(is_listed)
    }
}

#[derive(Deserialize)]
struct Metadata {
    problem_id: Value,
    library: String,
}

/// A call to `function` of `driver.py`.
fn program(function: &str, args: Vec<Json>) -> Program {
    let driver = Harness::single("driver.py", include_str!("driver.py"));
    call(driver.into(), function, args)
}

/// Adds to the hint of `error` which Pythons the template's packages can be installed for.
fn name_python_versions(error: Error) -> Error {
    const VERSIONS: &str = "the `ds1000` template's packages have wheels only for Python 3.9 to \
        3.11, so name one of those with `--set sandbox.python=PATH`; on macOS, `/usr/bin/python3` \
        is 3.9";
    let hint = match &error.hint {
        Some(hint) => format!("{hint}\n{VERSIONS}"),
        None => VERSIONS.into(),
    };
    error.hint(hint)
}

impl Format for Ds1000 {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        reader.read(path, &[], &mut |path, row| {
            let Metadata { library, .. } = value::nested(&row.fields, "metadata")?;
            if self.keeps(&library) {
                sink(path, row)?;
            }
            Ok(())
        })
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        // A record without tests is refused as it is loaded, and not when it is first scored.
        value::field(&fields, "code_context")?;
        let Metadata {
            problem_id,
            library,
        } = value::nested(&fields, "metadata")?;
        let input = Fields::of(json!({"prompt": string(&fields, "prompt")?, "library": library}));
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
    fn expected_output(&self) -> Option<&'static str> {
        Some("a string with a bare snippet of Python")
    }

    fn about(&self) -> About {
        About::default().within(120.0, 8 * GIB).in_shared_process()
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        if let Some(library) = &record.domain {
            let module = library.to_lowercase().replace("pytorch", "torch");
            self.modules.insert(module);
        }
        Ok(FieldValue::NULL)
    }

    async fn ready(&self, kernel: &Kernel) -> Result<()> {
        let program = program("missing", vec![Json::of(&self.modules)]);
        let job = Job {
            program,
            limits: self.about().limits,
            seed: 0,
            backend: Some(Backend::Native),
        };
        // This is the task's first native guest, so its packages are installed now.
        let ran = kernel.sandbox.run(job, Arc::new(NoHost)).await;
        let outcome = ran.map_err(name_python_versions)?;
        match outcome.output.get::<String>().as_deref() {
            Some("") => Ok(()),
            Some(missing) => {
                let cause = format!("the problems need packages that are not installed: {missing}");
                Err(Error::input(cause).hint(
                    "add them to `sandbox.packages`, \
                     or leave their problems out with `verifier.options.libraries`",
                ))
            }
            None => {
                let cause = format!("native Python does not start: {}", reason(&outcome));
                Err(Error::outage(cause).hint("run `coevo doctor`"))
            }
        }
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let Some(snippet) = output.as_str() else {
            return Ok(not_text("a snippet of Python"));
        };
        // The snippet could report a result in the driver's place. So a result counts only if it
        // holds this number, which the snippet is not given.
        let nonce = rand::random::<u32>();
        let args = vec![
            string(&case.record.fields, "code_context")?.into(),
            snippet.into(),
            nonce.into(),
            // Revision 1 passed a result that equals everything.
            (!case.has_first_scorer).into(),
        ];
        let job = Job {
            backend: Some(Backend::Native),
            ..case.job(program("main", args))
        };
        let outcome = case.kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        Ok(match &outcome.output.to_value() {
            passed if *passed == nonce => marked(true),
            Value::Array(fault) if fault.len() == 2 && fault[0] == nonce => Verdict {
                status: Status::Error,
                ..wrong(format!("the problem's tests do not load: {}", fault[1]))
            },
            _ => {
                // Only the exception's name is given, because its text could quote the tests.
                let reason = reason(&outcome);
                let exception = reason.split(':').next().unwrap_or_default();
                let exception = text::cut(exception, EXCEPTION_BYTES);
                wrong(format!("the tests failed: {exception}"))
            }
        })
    }
}
