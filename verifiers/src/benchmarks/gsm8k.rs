//! GSM8K: the last number of the output must be the one after `####`, digit for digit.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use coevo_core::service::verifier::{Split, Verdict};
use coevo_core::{Error, Result};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Benchmark, Download};
use crate::Task;
use crate::data::{Format, Identity, Record};
use crate::fields::{FieldValue, Fields};
use crate::kinds::{Case, Kind, marked, number, wrong};
use crate::read::{Reader, Sink};
use crate::settings::SplitSource;
use crate::value::string;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "gsm8k",
    kind: |_| Ok(Box::new(Gsm8k::default())),
    format: |task| Ok(Box::new(Gsm8k::new(task))),
    download: Download {
        command: "curl -fLO https://raw.githubusercontent.com/openai/grade-school-math/\
            3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/train.jsonl",
        path: "train.jsonl",
    },
};

/// Identifies a file of the data, whatever its line endings or layout.
#[derive(PartialEq)]
struct Fingerprint<'a> {
    records: usize,
    /// The hash of the trimmed questions and answers.
    sha256: &'a str,
}

/// The two files of the pinned revision.
const TRAIN: Fingerprint = Fingerprint {
    records: 7473,
    sha256: "f17601ecfbf6da6ab2fee0a4f3f1f2cd1a949bf8e74cab0bc16c655dd48f4fbc",
};
const TEST: Fingerprint = Fingerprint {
    records: 1319,
    sha256: "c5b1da44f494863d8fdd63656e6914de8bfdc73cdb98ae07fbd332c73f1ef21d",
};

#[derive(Default)]
struct Gsm8k {
    /// The paths that a search takes its training and validation items from.
    search_paths: Vec<PathBuf>,
}

impl Gsm8k {
    fn new(task: &Task) -> Self {
        let mut search_paths = Vec::new();
        // A task that is read whole is only evaluated.
        if !task.whole {
            for split in [Split::Train, Split::Validation] {
                if let Some(SplitSource::File(file)) = task.data.source(split) {
                    search_paths.push(task.folder.join(file));
                }
            }
            search_paths.extend(task.data_path());
        }
        Self { search_paths }
    }

    /// Refuses a changed copy of a pinned file, and warns of a subset or of searching the test set.
    fn check(&self, reader: &Reader, path: &Path, found: Fingerprint) -> Result<()> {
        if found == TRAIN || found == TEST {
            if found == TEST && self.search_paths.iter().any(|searched| searched == path) {
                reader.warn(path, "this is GSM8K's test set; use it only as `data.test`");
            }
            return Ok(());
        }
        if found.records == TRAIN.records || found.records == TEST.records {
            let path = path.display();
            let cause = format!("`{path}` does not match the hash of GSM8K's pinned revision");
            let command = BENCHMARK.download.command;
            return Err(Error::input(cause).hint(format!("download it again:\n\n{command}")));
        }
        reader.warn(
            path,
            "this is not a whole file of GSM8K's pinned revision, so its hash is unknown",
        );
        Ok(())
    }
}

impl Format for Gsm8k {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        let file = if path.is_dir() {
            path.join("train.jsonl")
        } else {
            path.into()
        };
        let mut records = 0;
        let mut hasher = Sha256::new();
        reader.read(&file, &["question", "answer"], &mut |path, row| {
            let question = string(&row.fields, "question")?;
            let answer = string(&row.fields, "answer")?;
            hasher.update(format!("{}\0{}\0", question.trim(), answer.trim()));
            records += 1;
            sink(path, row)
        })?;
        let sha256 = &hex::encode(hasher.finalize());
        self.check(reader, &file, Fingerprint { records, sha256 })
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let input = Fields::of(json!({"question": string(&fields, "question")?}));
        Ok(Record {
            input,
            answer: string(&fields, "answer")?.into(),
            fields,
            ..Record::default()
        })
    }

    fn identity(&self) -> Identity {
        Identity::Answer
    }
}

#[async_trait]
impl Kind for Gsm8k {
    fn expected_output(&self) -> Option<&'static str> {
        Some("a text whose last number is the answer")
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        number::gold(&record.answer).map(FieldValue::from)
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        Ok(match number::last_decimal(&output.text()) {
            None => wrong("the output holds no number"),
            found => marked(found == number::last_decimal(&case.record.answer.text())),
        })
    }
}
