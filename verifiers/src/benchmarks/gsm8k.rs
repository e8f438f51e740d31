//! GSM8K: the last number of the output must be the one after `####`, digit for digit.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use coevo_core::service::verifier::{Split, Verdict};
use coevo_core::{Error, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Benchmark;
use crate::Task;
use crate::data::{Format, Identity, Record};
use crate::kinds::{Case, Kind, marked, number, wrong};
use crate::read::{Reader, Sink};
use crate::settings::SplitSource;
use crate::value::{self, Fields, string};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "gsm8k",
    kind: |_| {
        Ok(Box::new(Gsm8k {
            searched: Vec::new(),
        }))
    },
    format: |task| {
        Ok(Box::new(Gsm8k {
            searched: searched(task),
        }))
    },
    download: (
        "curl -fLO https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/train.jsonl",
        "train.jsonl",
    ),
};

/// The pinned revision's files: each one's size, and the hash of its trimmed questions and answers.
const TRAIN: (usize, &str) = (
    7473,
    "f17601ecfbf6da6ab2fee0a4f3f1f2cd1a949bf8e74cab0bc16c655dd48f4fbc",
);
const TEST: (usize, &str) = (
    1319,
    "c5b1da44f494863d8fdd63656e6914de8bfdc73cdb98ae07fbd332c73f1ef21d",
);

struct Gsm8k {
    searched: Vec<PathBuf>,
}

/// The paths that training and validation items come from.
fn searched(task: &Task) -> Vec<PathBuf> {
    let files = [Split::Train, Split::Validation]
        .into_iter()
        .filter_map(|split| match task.data.source(split)? {
            SplitSource::File(file) => Some(task.folder.join(file)),
            _ => None,
        });
    files
        .chain(task.data_path())
        .filter(|_| !task.whole)
        .collect()
}

impl Format for Gsm8k {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        let path = &if path.is_dir() {
            path.join("train.jsonl")
        } else {
            path.into()
        };
        let (mut count, mut hasher) = (0, Sha256::new());
        reader.read(path, &["question", "answer"], &mut |path, row| {
            count += 1;
            let (question, answer) = (
                string(&row.fields, "question")?,
                string(&row.fields, "answer")?,
            );
            hasher.update(format!("{}\0{}\0", question.trim(), answer.trim()));
            sink(path, row)
        })?;
        match (count, hex::encode(hasher.finalize()).as_str()) {
            TEST if self.searched.contains(path) => {
                reader.warn(path, "this is GSM8K's test set; use it only as `data.test`")
            }
            TRAIN | TEST => {}
            _ if count == TRAIN.0 || count == TEST.0 => {
                return Err(Error::input(format!(
                    "`{}` does not match the hash of GSM8K's pinned revision",
                    path.display()
                ))
                .hint(format!("download it again:\n\n{}", BENCHMARK.download.0)));
            }
            _ => reader.warn(
                path,
                "this is not a whole file of GSM8K's pinned revision, so its hash is unknown",
            ),
        }
        Ok(())
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let input = value::object(json!({"question": string(&fields, "question")?}));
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
    fn admit(&mut self, record: &Record) -> Result<Value> {
        number::gold(&record.answer).map(Value::from)
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        Ok(match number::last_decimal(&value::text(output)) {
            None => wrong("the output holds no number"),
            said => marked(said == number::last_decimal(&value::text(&case.record.answer))),
        })
    }
}
