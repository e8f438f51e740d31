//! BIRD: the query's rows must be the reference query's, as sets.

mod sql;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use coevo_core::abi::{Answer, HostError, Status};
use coevo_core::dispatch::Tools;
use coevo_core::harness::is_relative_path;
use coevo_core::service::sandbox::{Answered, Halt};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Allowance, Error, Limits, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Benchmark, arguments, not_text};
use crate::Task;
use crate::data::{Format, Record};
use crate::kinds::{About, Case, Kind, marked, wrong};
use crate::read::{self, Reader, Sink};
use crate::value::{self, Fields, string};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "bird",
    kind: |task| Ok(Box::new(Bird::new(task)?)),
    format: |task| Ok(Box::new(Bird::new(task)?)),
    download: (
        "curl -fLO https://bird-bench.oss-cn-beijing.aliyuncs.com/dev.zip && unzip dev.zip && (cd dev_20240627 && \
         unzip dev_databases.zip && echo '630272f2b1c44d8cef2c3b246f623355cf0bbc1e832c81061df895530dfc2f06  dev.json' \
         | shasum -a 256 -c)",
        "dev_20240627/dev.json",
    ),
};

/// The limits of one call of the `sql` tool.
const TOOL_TIME: Duration = Duration::from_secs(10);
const TOOL_ROWS: usize = 1_000;
const TOOL_BYTES: usize = 256 << 10;

struct Bird {
    databases: PathBuf,
    used: BTreeSet<String>,
}

fn questions(path: &Path) -> PathBuf {
    if path.is_dir() {
        path.join("dev.json")
    } else {
        path.into()
    }
}

impl Bird {
    fn new(task: &Task) -> Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct Options {
            databases: Option<PathBuf>,
        }
        let databases = match task.options::<Options>()?.databases {
            Some(folder) => task.folder.join(folder),
            None => {
                let path = questions(&task.data_path().unwrap_or(task.folder.clone()));
                let own = format!(
                    "{}_databases",
                    path.file_stem().unwrap_or_default().display()
                );
                Some(path.with_file_name(own))
                    .filter(|own| own.is_dir())
                    .unwrap_or(path.with_file_name("dev_databases"))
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
}

fn database(record: &Record) -> &str {
    record.input["database"].as_str().unwrap_or_default()
}

impl Format for Bird {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        reader.read(&questions(path), &["db_id", "question"], sink)
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let name = string(&fields, "db_id")?.trim().to_owned();
        if !is_relative_path(&name) || !self.file(&name).is_file() {
            return Err(Error::input(format!("there is no database at `{}`", self.file(&name).display()))
                .hint("unpack `dev_databases.zip` beside the questions, or set `verifier.options.databases`"));
        }
        let evidence = value::find(&fields, "evidence")
            .map(value::text)
            .unwrap_or_default();
        let input = json!({"question": string(&fields, "question")?, "evidence": evidence, "database": name});
        let (id, answer) = (
            string(&fields, "question_id").ok(),
            string(&fields, "SQL")?.into(),
        );
        Ok(Record {
            id,
            domain: Some(name),
            input: value::object(input),
            answer,
            fields,
        })
    }

    fn attachments(&self, record: &Record) -> Result<Fields> {
        let file = self.file(database(record));
        let (folder, mut descriptions) =
            (file.with_file_name("database_description"), Fields::new());
        for name in read::listing(&folder).unwrap_or_default() {
            if let Some(table) = name.strip_suffix(".csv") {
                let bytes = fs::read(folder.join(&name))
                    .map_err(|e| Error::unreadable(&folder.join(&name), e))?;
                let text = match encoding_rs::UTF_8.decode(&bytes) {
                    (text, _, false) => text,
                    _ => encoding_rs::WINDOWS_1252.decode(&bytes).0,
                };
                descriptions.insert(table.into(), text.into());
            }
        }
        Ok(value::object(
            json!({"schema": sql::schema(&file)?, "descriptions": descriptions}),
        ))
    }
}

#[async_trait]
impl Kind for Bird {
    fn about(&self) -> About {
        About {
            tools: &["sql"],
            ..About::default().within(30.0, 1 << 30)
        }
    }

    fn admit(&mut self, record: &Record) -> Result<Value> {
        self.used.insert(database(record).into());
        Ok(Value::Null)
    }

    fn admitted(&mut self, reader: &mut Reader) -> Result<()> {
        for file in self.used.iter().map(|name| self.file(name)) {
            sql::schema(&file)?;
            reader.note(&file, read::sha256(&file)?);
        }
        Ok(())
    }

    async fn tools(&self, case: &Case) -> Result<Option<Box<dyn Tools>>> {
        Ok(Some(Box::new(SqlTool {
            file: self.file(database(&case.record)),
            memory: case.limits.memory,
        })))
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let Some(text) = output.as_str() else {
            return Ok(not_text("one SQL query"));
        };
        let (time, memory) = (case.limits.allowance().time, case.limits.memory);
        let query = |text: &str| sql::Query {
            file: self.file(database(&case.record)),
            text: text.into(),
            time,
            memory,
        };
        let gather = |rows: &mut HashSet<_>, row: &sql::Row| {
            rows.insert(sql::digest(row));
            true
        };
        let gold = match query(&value::text(&case.record.answer))
            .fold(HashSet::new(), gather)
            .await?
            .0
        {
            Ok((_, rows)) => rows,
            Err(_) => {
                return Ok(Verdict {
                    status: Status::Error,
                    ..wrong("the reference query failed or took too long")
                });
            }
        };
        // One row too many settles it, so a huge result is never held.
        let (most, expected) = (gold.len(), gold);
        let bounded =
            move |rows: &mut HashSet<_>, row: &sql::Row| gather(rows, row) && rows.len() <= most;
        Ok(match query(text).fold(HashSet::new(), bounded).await?.0 {
            Ok((_, rows)) if rows == expected => marked(true),
            Ok(_) => wrong("the query gives other rows than the reference query"),
            Err(cause) => wrong(format!("the query failed: {cause}")),
        })
    }
}

struct SqlTool {
    file: PathBuf,
    memory: u64,
}

#[async_trait]
impl Tools for SqlTool {
    async fn call(&self, _: &str, args: Fields, limits: Limits) -> Result<Answered, Halt> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            query: String,
        }
        let text = match arguments::<Arguments>(args) {
            Ok(arguments) => arguments.query,
            Err(error) => return Ok(Err(error).into()),
        };
        let keep = |(rows, bytes, cut): &mut (Vec<Value>, usize, bool), row: &sql::Row| {
            *bytes += row
                .iter()
                .map(|cell| 8 + cell.as_bytes().map_or(0, <[u8]>::len))
                .sum::<usize>();
            *cut = rows.len() == TOOL_ROWS || *bytes > TOOL_BYTES;
            rows.extend((!*cut).then(|| sql::json(row)));
            !*cut
        };
        let time = limits.allowance().time.min(TOOL_TIME);
        let query = sql::Query {
            file: self.file.clone(),
            text,
            time,
            memory: self.memory,
        };
        let (result, time) = query.fold(Default::default(), keep).await?;
        let table = |(columns, (rows, _, cut))| {
            Answer::Tool(json!({"columns": columns, "rows": rows, "truncated": cut}))
        };
        Ok(Answered {
            answer: result.map(table).map_err(HostError::Failed),
            used: Allowance { fuel: 0, time },
        })
    }
}
