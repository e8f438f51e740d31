//! `prepare(records)` of `verifier.py`: makes a split's items from seeds, records or raw files.
//!
//! It runs once for a split, when that split is first used, so a large file is parsed at most three
//! times and the test items do not exist until the test is opened.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use coevo_core::abi::{Answer, Call, HostError, Status};
use coevo_core::dispatch::Kernel;
use coevo_core::service::sandbox::{Answered, Halt, Host, Job, NoHost};
use coevo_core::service::verifier::{Item, Split};
use coevo_core::{Allowance, Error, Limits, Result, hash};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Scripts, VERIFIER};
use crate::data::records::Records;
use crate::data::{Entry, Format, Record};
use crate::kinds::reason;
use crate::read::{self, Reader};
use crate::{Task, value};

/// No candidate has a hand in `prepare`, so its limits only stop a runaway.
const LIMITS: Limits = Limits {
    fuel: 1 << 50,
    memory: 3 << 30,
    seconds: 3600.0,
    calls: 0,
    tokens: 0,
    output: 1 << 30,
};
/// The most bytes of one read.
const CHUNK: u64 = 1 << 19;

pub fn prepares(task: &Task) -> bool {
    let defines = |source: &String| source.lines().any(|line| line.starts_with("def prepare("));
    task.verifier.kind == "script" && task.scripts.get(VERIFIER).is_some_and(defines)
}

type Prepared = Result<BTreeMap<usize, Arc<Record>>>;

pub struct Preparer {
    scripts: Scripts,
    format: Records,
    files: Arc<Files>,
    limits: Limits,
    seed: u64,
    /// Each split's records, by their item's index.
    splits: BTreeMap<Split, OnceCell<Prepared>>,
}

impl Preparer {
    pub fn new(task: &Task, reader: &mut Reader) -> Result<Option<Self>> {
        if !prepares(task) {
            return Ok(None);
        }
        let mut files = BTreeMap::new();
        if let Some(path) = task
            .data_path()
            .filter(|_| task.data.format.as_deref() == Some("files"))
        {
            let paths = match path.is_dir() {
                true => read::tree(&path)?
                    .into_iter()
                    .map(|name| (path.join(&name), name))
                    .collect(),
                false => vec![(
                    path.clone(),
                    path.file_name()
                        .unwrap_or_default()
                        .to_string_lossy()
                        .into(),
                )],
            };
            if paths.is_empty() {
                return Err(Error::input(format!("`{}` holds no files", path.display()))
                    .hint("check `data.path`"));
            }
            for (path, name) in paths {
                reader.files.insert(name.clone(), read::sha256(&path)?);
                let size = path
                    .metadata()
                    .map_err(|e| Error::unreadable(&path, e))?
                    .len();
                files.insert(name, (path, size));
            }
        }
        let memory = LIMITS.memory.max(task.verifier.limits.over(LIMITS).memory);
        Ok(Some(Self {
            scripts: Scripts::new(task, include_str!("prepare.py")),
            format: Records::prepared(task),
            files: Arc::new(Files(files)),
            limits: Limits { memory, ..LIMITS },
            seed: task.data.seed.unwrap_or(task.seed),
            splits: Split::ALL.map(|split| (split, OnceCell::new())).into(),
        }))
    }

    /// The record of `item`, which is one of `entries`.
    pub async fn record(
        &self,
        kernel: &Kernel,
        format: &dyn Format,
        entries: &[Entry],
        item: &Item,
    ) -> Result<Arc<Record>> {
        let origin = |entry: &Entry| entry.made_for.unwrap_or(item.split);
        let split = origin(&entries[item.index]);
        let prepare = || async {
            let indices: Vec<_> = (0..entries.len())
                .filter(|index| origin(&entries[*index]) == split)
                .collect();
            let raw = indices
                .iter()
                .map(|index| Ok(format.record(entries[*index].stored.fields()?)?.fields));
            let records = self
                .prepare(kernel, split, raw.collect::<Result<_>>()?)
                .await;
            let records = records
                .map_err(|e| e.context(format_args!("`prepare` of `{VERIFIER}`, on `{split}`")))?;
            Ok(indices.into_iter().zip(records).collect())
        };
        Ok(self.splits[&split]
            .get_or_init(prepare)
            .await
            .as_ref()
            .map_err(Clone::clone)?[&item.index]
            .clone())
    }

    async fn prepare(
        &self,
        kernel: &Kernel,
        split: Split,
        raw: Vec<value::Fields>,
    ) -> Result<Vec<Arc<Record>>> {
        let count = raw.len();
        let sizes: BTreeMap<_, _> = self
            .files
            .0
            .iter()
            .map(|(name, (_, size))| (name, size))
            .collect();
        let program = self
            .scripts
            .call(vec![raw.into(), json!(split), json!(sizes)]);
        let seed = hash::seed(self.seed, &format!("prepare/{split}"));
        let outcome = kernel
            .sandbox
            .run(
                Job {
                    program,
                    limits: self.limits,
                    seed,
                    backend: None,
                },
                self.files.clone(),
            )
            .await?;
        if outcome.status != Status::Ok {
            return Err(Error::input(reason(&outcome)).hint("check the data, or mend the function"));
        }
        match outcome.output {
            Value::Array(records)
                if records.len() == count && records.iter().all(Value::is_object) =>
            {
                records
                    .into_iter()
                    .map(|record| self.format.record(value::object(record)).map(Arc::new))
                    .collect()
            }
            _ => Err(Error::input(format!("it did not return {count} dicts"))
                .hint("return one for each record, in order")),
        }
    }
}

/// The path and size of each file that `prepare` may read, by name.
struct Files(BTreeMap<String, (PathBuf, u64)>);

#[async_trait]
impl Host for Files {
    async fn call(&self, call: Call, left: Allowance) -> Result<Answered, Halt> {
        #[derive(Deserialize)]
        struct Read {
            name: String,
            offset: u64,
            length: u64,
        }
        let Call::Tool { args, .. } = call else {
            return NoHost.call(call, left).await;
        };
        let asked = serde_json::from_value::<Read>(args.into()).ok();
        let Some(((path, size), read)) =
            asked.and_then(|read| Some((self.0.get(&read.name)?.clone(), read)))
        else {
            return Ok(Err(HostError::Denied(
                "`prepare` can only read its `files`".into(),
            ))
            .into());
        };
        let chunk = tokio::task::spawn_blocking(move || {
            let mut bytes =
                vec![0; read.length.min(CHUNK).min(size.saturating_sub(read.offset)) as usize];
            let filled =
                File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, read.offset));
            filled
                .map(|()| BASE64_STANDARD.encode(bytes))
                .map_err(|e| Error::unreadable(&path, e))
        });
        Ok(Ok(Answer::Tool(chunk.await.map_err(Error::from)??.into())).into())
    }
}
