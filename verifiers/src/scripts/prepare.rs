//! `prepare(records)` of `verifier.py`, which makes a split's items from seeds, records or files.
//!
//! It runs once for a split, when that split is first used. So a large file is parsed at most three
//! times, and the test items do not exist until the test split is opened.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use coevo_core::abi::{Answer, Call, HostError, Status};
use coevo_core::dispatch::Kernel;
use coevo_core::json::Json;
use coevo_core::service::sandbox::{Answered, Halt, Host, Job, NoHost};
use coevo_core::service::verifier::{Item, Split};
use coevo_core::{Allowance, Error, Limits, Result, hash};
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::{Scripts, VERIFIER, verifier_defines};
use crate::Task;
use crate::data::records::Records;
use crate::data::{FILES, Format, IndexedRecord, Record};
use crate::fields::Fields;
use crate::kinds::reason;
use crate::read::{self, Reader};

/// No candidate has a hand in `prepare`, so its limits only stop a runaway.
const LIMITS: Limits = Limits {
    fuel: 1 << 50,
    memory: 3 << 30,
    seconds: 3600.0,
    calls: 0,
    tokens: 0,
    output: 1 << 30,
};
/// The most bytes that one read of a file returns.
const MAX_READ: u64 = 1 << 19;

/// Whether the task's `verifier.py` defines `prepare`.
pub fn prepares(task: &Task) -> bool {
    task.verifier.kind == "script" && verifier_defines(task, "prepare")
}

/// What `prepare` returned for one split, by the index of each record's item.
type Prepared = BTreeMap<usize, Arc<Record>>;

pub struct Preparer {
    scripts: Scripts,
    /// The format of the records that `prepare` returns.
    format: Records,
    files: Arc<FileHost>,
    limits: Limits,
    seed: u64,
    splits: BTreeMap<Split, OnceCell<Result<Prepared>>>,
}

impl Preparer {
    /// The task's preparer, if it has a `prepare`.
    pub fn new(task: &Task, reader: &mut Reader) -> Result<Option<Self>> {
        if !prepares(task) {
            return Ok(None);
        }
        let files = match task.data_path() {
            Some(path) if task.data.format.as_deref() == Some(FILES) => {
                FileHost::open(&path, reader)?
            }
            _ => FileHost::default(),
        };
        let memory = LIMITS.memory.max(task.verifier.limits.over(LIMITS).memory);
        Ok(Some(Self {
            scripts: Scripts::new(task, include_str!("prepare.py")),
            format: Records::prepared(task),
            files: files.into(),
            limits: Limits { memory, ..LIMITS },
            seed: task.data.seed.unwrap_or(task.seed),
            splits: Split::ALL.map(|split| (split, OnceCell::new())).into(),
        }))
    }

    /// The prepared record of `item`. `records` are those of its split, in `raw_format`.
    pub async fn record(
        &self,
        kernel: &Kernel,
        raw_format: &dyn Format,
        records: &[IndexedRecord],
        item: &Item,
    ) -> Result<Arc<Record>> {
        // `eval --split all` puts all seeds in one split. Each is still prepared with its own.
        let origin = |record: &IndexedRecord| record.made_for.unwrap_or(item.split);
        let split = origin(&records[item.index]);
        // The repeats of a record share what `prepare` makes of it.
        let records = &records[..records.partition_point(|record| record.repeat == 0)];
        let prepare_split = || async {
            let mut indices = Vec::new();
            let mut raw = Vec::new();
            for (index, record) in records.iter().enumerate() {
                if origin(record) == split {
                    indices.push(index);
                    raw.push(raw_format.record(record.stored.fields()?)?.fields);
                }
            }
            let prepared = self.prepare(kernel, split, raw).await.map_err(|error| {
                error.context(format_args!("`prepare` of `{VERIFIER}`, on `{split}`"))
            })?;
            Ok(indices.into_iter().zip(prepared).collect())
        };
        match self.splits[&split].get_or_init(prepare_split).await {
            Ok(prepared) => Ok(prepared[&(item.index % records.len())].clone()),
            Err(error) => Err(error.clone()),
        }
    }

    /// Runs `prepare` on the `raw` records of `split`.
    async fn prepare(
        &self,
        kernel: &Kernel,
        split: Split,
        raw: Vec<Fields>,
    ) -> Result<Vec<Arc<Record>>> {
        let count = raw.len();
        let args = vec![
            Json::of(&raw),
            Json::of(&split),
            Json::of(&self.files.sizes()),
        ];
        drop(raw);
        let job = Job {
            program: self.scripts.call(args),
            limits: self.limits,
            seed: hash::seed(self.seed, &format!("prepare/{split}")),
            backend: None,
        };
        let outcome = kernel.sandbox.run(job, self.files.clone()).await?;
        tracing::info!(
            %split,
            records = count,
            status = %outcome.status,
            seconds = outcome.used.time.as_secs_f64(),
            "ran `prepare`"
        );
        if outcome.status != Status::Ok {
            return Err(Error::input(reason(&outcome)).hint("check the data, or mend the function"));
        }
        match outcome.output.get::<Vec<Fields>>() {
            Some(rows) if rows.len() == count => rows
                .into_iter()
                .map(|row| self.format.record(row).map(Arc::new))
                .collect(),
            _ => Err(Error::input(format!("it did not return {count} dicts"))
                .hint("return one for each record, in order")),
        }
    }
}

/// The host of `prepare`. It lets the function read the files of `data.path`, and do nothing else.
#[derive(Default)]
struct FileHost {
    /// Each file, by its name relative to `data.path`.
    files: BTreeMap<String, ReadableFile>,
}

#[derive(Clone)]
struct ReadableFile {
    path: PathBuf,
    size: u64,
}

/// The arguments with which `prepare.py` asks for a part of a file.
#[derive(Deserialize)]
struct ReadRequest {
    name: String,
    offset: u64,
    length: u64,
}

impl FileHost {
    /// Lists the file at `path`, or the files below it, and tells `reader` their hashes.
    fn open(path: &Path, reader: &mut Reader) -> Result<Self> {
        let mut host = Self::default();
        if path.is_dir() {
            for name in read::tree(path)? {
                host.add(path.join(&name), name, reader)?;
            }
        } else {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            host.add(path.into(), name.into(), reader)?;
        }
        if host.files.is_empty() {
            return Err(Error::input(format!("`{}` holds no files", path.display()))
                .hint("check `data.path`"));
        }
        Ok(host)
    }

    fn add(&mut self, path: PathBuf, name: String, reader: &mut Reader) -> Result<()> {
        reader.files.insert(name.clone(), read::sha256(&path)?);
        let metadata = path.metadata().map_err(|e| Error::unreadable(&path, e))?;
        let size = metadata.len();
        self.files.insert(name, ReadableFile { path, size });
        Ok(())
    }

    fn sizes(&self) -> BTreeMap<&String, u64> {
        let files = self.files.iter();
        files.map(|(name, file)| (name, file.size)).collect()
    }
}

impl ReadableFile {
    /// Up to `length` bytes from `offset`, in Base64.
    fn read(&self, offset: u64, length: u64) -> Result<String> {
        let length = length.min(MAX_READ).min(self.size.saturating_sub(offset));
        let mut bytes = vec![0; length as usize];
        File::open(&self.path)
            .and_then(|file| file.read_exact_at(&mut bytes, offset))
            .map_err(|e| Error::unreadable(&self.path, e))?;
        Ok(BASE64_STANDARD.encode(bytes))
    }
}

#[async_trait]
impl Host for FileHost {
    async fn call(&self, call: Call, left: Allowance) -> Result<Answered, Halt> {
        let Call::Tool { args, .. } = call else {
            return NoHost.call(call, left).await;
        };
        if let Ok(request) = serde_json::from_value::<ReadRequest>(args.into())
            && let Some(file) = self.files.get(&request.name).cloned()
        {
            let read = move || file.read(request.offset, request.length);
            let joined = tokio::task::spawn_blocking(read).await;
            let chunk = joined.map_err(Error::from)??;
            return Ok(Ok(Answer::Tool(chunk.into())).into());
        }
        let denied = HostError::Denied("`prepare` can only read its `files`".into());
        Ok(Err(denied).into())
    }
}
