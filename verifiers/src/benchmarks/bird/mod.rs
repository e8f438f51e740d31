//! BIRD: the harness turns a question into SQL, whose rows must be the reference query's, as sets.

mod database;
mod sql;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use coevo_core::abi::{Answer, HostError, Status};
use coevo_core::dispatch::{Kernel, Tools};
use coevo_core::harness::is_relative_path;
use coevo_core::service::sandbox::{Answered, Halt, Sandbox};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Allowance, Error, Limits, Result};
use serde::Deserialize;
use serde_json::json;

use super::{Benchmark, Download, GIB, arguments, not_text};
use crate::data::{Format, Record};
use crate::fields::{FieldValue, Fields};
use crate::kinds::{About, Case, Kind, marked, wrong};
use crate::read::{self, Reader, Sink};
use crate::value::{self, ToolArguments, string};
use crate::{Task, ToolDescription};
use sql::Query;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "bird",
    kind: |task| Ok(Box::new(Bird::new(task)?)),
    format: |task| Ok(Box::new(Bird::new(task)?)),
    download: Download {
        command: "curl -fLO https://bird-bench.oss-cn-beijing.aliyuncs.com/dev.zip && \
            unzip dev.zip && (cd dev_20240627 && unzip dev_databases.zip && \
            echo '630272f2b1c44d8cef2c3b246f623355cf0bbc1e832c81061df895530dfc2f06  dev.json' \
            | shasum -a 256 -c)",
        path: "dev_20240627/dev.json",
    },
};

/// The limits of one call of the `sql` tool.
const TOOL_TIME: Duration = Duration::from_secs(10);
const TOOL_ROWS: usize = 1_000;
const TOOL_BYTES: usize = 256 << 10;

/// A query with more rows than the reference is wrong, and can be stopped early. The count at which
/// it is stopped is rounded up to a multiple of this, to keep the reference's out of its sandbox.
const ROW_LIMIT_STEP: usize = 10_000;

/// `[verifier.options]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    databases: Option<PathBuf>,
}

struct Bird {
    /// The folder that holds a folder for each database.
    databases: PathBuf,
    /// The names of the databases that the questions are about.
    used: BTreeSet<String>,
}

/// The file of questions that `data.path` stands for.
fn questions_file(path: &Path) -> PathBuf {
    if path.is_dir() {
        path.join("dev.json")
    } else {
        path.into()
    }
}

/// `train_databases` beside `train.json` and so on, where that exists, or else `dev_databases`.
fn databases_beside(questions: &Path) -> PathBuf {
    let stem = questions.file_stem().unwrap_or_default().display();
    let own = questions.with_file_name(format!("{stem}_databases"));
    if own.is_dir() {
        own
    } else {
        questions.with_file_name("dev_databases")
    }
}

fn database_name(record: &Record) -> &str {
    record.input["database"].as_str().unwrap_or_default()
}

impl Bird {
    fn new(task: &Task) -> Result<Self> {
        let databases = match task.options::<Options>()?.databases {
            Some(folder) => task.folder.join(folder),
            None => {
                let path = task.data_path().unwrap_or(task.folder.clone());
                databases_beside(&questions_file(&path))
            }
        };
        Ok(Self {
            databases,
            used: BTreeSet::new(),
        })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.databases.join(name).join(format!("{name}.sqlite"))
    }

    /// The database's path without links, which would lead nowhere inside a sandbox.
    fn canonical_file(&self, name: &str) -> Result<PathBuf> {
        let file = self.file(name);
        file.canonicalize().map_err(|e| Error::unreadable(&file, e))
    }
}

impl Format for Bird {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        reader.read(&questions_file(path), &["db_id", "question"], sink)
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let name = string(&fields, "db_id")?.trim().to_owned();
        let file = self.file(&name);
        if !is_relative_path(&name) || !file.is_file() {
            let cause = format!("there is no database at `{}`", file.display());
            return Err(Error::input(cause).hint(
                "unpack `dev_databases.zip` beside the questions, \
                 or set `verifier.options.databases`",
            ));
        }
        let evidence = value::find(&fields, "evidence")
            .map(FieldValue::text)
            .unwrap_or_default();
        let input = json!({
            "question": string(&fields, "question")?,
            "evidence": evidence,
            "database": name,
        });
        Ok(Record {
            id: string(&fields, "question_id").ok(),
            domain: Some(name),
            input: Fields::of(input),
            answer: string(&fields, "SQL")?.into(),
            fields,
        })
    }

    fn attachments(&self, record: &Record) -> Result<Fields> {
        let file = self.file(database_name(record));
        Ok(Fields::of(json!({
            "schema": database::schema(&file)?,
            "descriptions": database::descriptions(&file)?,
        })))
    }
}

#[async_trait]
impl Kind for Bird {
    fn expected_output(&self) -> Option<&'static str> {
        Some("a string with one bare SQLite query, which must give the right set of rows")
    }

    fn describe_tools(&self) -> Vec<ToolDescription> {
        vec![ToolDescription {
            name: "sql".into(),
            signature: "(query: str) -> dict".into(),
            docstring: format!(
                "Runs one read-only SQLite query on the item's database, for at most {} s. Gives \
                 `{{\"columns\": [str], \"rows\": [[value]], \"truncated\": bool}}` with at most \
                 {TOOL_ROWS} rows. A query that fails is a `Failed` error with the reason.",
                TOOL_TIME.as_secs()
            ),
        }]
    }

    fn about(&self) -> About {
        About {
            tools: &["sql"],
            // Queries run on the machine's own version of SQLite, against the clock.
            reproducible: false,
            ..About::default().within(30.0, GIB)
        }
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        self.used.insert(database_name(record).into());
        Ok(FieldValue::NULL)
    }

    fn admitted(&mut self, reader: &mut Reader) -> Result<()> {
        for name in &self.used {
            let file = self.file(name);
            // This fails for a file that is not a database.
            database::schema(&file)?;
            reader.note(&file, read::sha256(&file)?);
        }
        Ok(())
    }

    async fn ready(&self, kernel: &Kernel) -> Result<()> {
        for name in &self.used {
            let file = self.canonical_file(name)?;
            sql::check(&*kernel.sandbox, &file, self.about().limits).await?;
        }
        Ok(())
    }

    async fn tools(&self, case: &Case) -> Result<Option<Box<dyn Tools>>> {
        Ok(Some(Box::new(SqlTool {
            sandbox: case.kernel.sandbox.clone(),
            file: self.canonical_file(database_name(&case.record))?,
            memory: case.limits.memory,
        })))
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let Some(text) = output.as_str() else {
            return Ok(not_text("one SQL query"));
        };
        let reference = Query {
            sandbox: &*case.kernel.sandbox,
            file: &self.canonical_file(database_name(&case.record))?,
            text: &case.record.answer.text(),
            time: case.limits.allowance().time,
            memory: case.limits.memory,
        };
        let finished = reference.row_set(None).await?;
        // No candidate had a part in this process, so its death is the machine's fault.
        if finished.crashed
            && let Err(cause) = &finished.result
        {
            return Err(
                Error::outage(format!("the process of a reference query died: {cause}"))
                    .hint("check that the machine has free memory, and try again"),
            );
        }
        let Ok(expected) = finished.result else {
            return Ok(Verdict {
                status: Status::Error,
                ..wrong("the reference query failed or took too long")
            });
        };
        let candidate = Query { text, ..reference };
        let max_rows = (expected.count / ROW_LIMIT_STEP + 1) * ROW_LIMIT_STEP;
        Ok(match candidate.row_set(Some(max_rows)).await?.result {
            Ok(rows) if rows == expected => marked(true),
            Ok(_) => wrong("the query gives other rows than the reference query"),
            Err(cause) => wrong(format!("the query failed: {cause}")),
        })
    }
}

/// The `sql` tool, which lets a harness look into its item's database.
struct SqlTool {
    sandbox: Arc<dyn Sandbox>,
    file: PathBuf,
    memory: u64,
}

#[async_trait]
impl Tools for SqlTool {
    async fn call(&self, _: &str, args: ToolArguments, limits: Limits) -> Result<Answered, Halt> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            query: String,
        }
        let text = match arguments::<Arguments>(args) {
            Ok(arguments) => arguments.query,
            Err(error) => return Ok(Err(error).into()),
        };
        let query = Query {
            sandbox: &*self.sandbox,
            file: &self.file,
            text: &text,
            time: limits.allowance().time.min(TOOL_TIME),
            memory: self.memory,
        };
        let finished = query.table(TOOL_ROWS, TOOL_BYTES).await?;
        let answer = match finished.result {
            Ok(table) => Ok(Answer::Tool(json!(table))),
            Err(cause) => Err(HostError::Failed(cause)),
        };
        let used = Allowance {
            fuel: 0,
            time: finished.time,
        };
        Ok(Answered { answer, used })
    }
}
