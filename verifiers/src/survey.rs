//! A guess at the fields and the verifier of a data file, for `coevo new`.

use std::collections::BTreeSet;
use std::path::Path;

use coevo_core::service::progress::Silent;
use coevo_core::{Error, Result, text};

use crate::fields::{FieldValue, Fields};
use crate::kinds::choice::Choice;
use crate::kinds::number;
use crate::read::Reader;
use crate::value::{self, same_name};

/// The usual names of an answer field, likeliest first.
const ANSWER_NAMES: &str =
    "answer answers label target gold output solution class category intent response completion";
/// The usual names of input fields.
const INPUT_NAMES: &str = "question input text prompt problem message query body context passage \
    instruction sentence sentence1 sentence2 premise hypothesis choices options title content";
/// How many records the guess rests on.
const SAMPLE_SIZE: usize = 5_000;

/// The most distinct answers that are taken for labels, where they are numbers and where not.
const MAX_NUMERIC_LABELS: usize = 5;
const MAX_TEXT_LABELS: usize = 200;
/// The most words that answers have on average, to be taken for labels or to be matched exactly.
const MAX_LABEL_WORDS: usize = 5;
const MAX_EXACT_WORDS: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    /// The number of records in the file.
    pub records: usize,
    pub inputs: Vec<String>,
    pub answer: String,
    pub kind: String,
    /// The labels, where the kind is `choice`.
    pub labels: Vec<String>,
}

/// The first records of a file.
struct Sample {
    sample: Vec<Fields>,
    /// The number of records in the whole file.
    records: usize,
}

fn read_sample(path: &Path) -> Result<Sample> {
    let mut records = 0;
    let mut sample = Vec::new();
    Reader::new(&Silent).read(path, &[], &mut |_, row| {
        records += 1;
        if sample.len() < SAMPLE_SIZE {
            sample.push(row.fields);
        }
        Ok(())
    })?;
    Ok(Sample { sample, records })
}

/// The names of the fields that the records at `path` share, without ids.
pub fn shared_fields(path: &Path) -> Result<Vec<String>> {
    let sample = read_sample(path)?.sample;
    Ok(shared_names(&sample).into_iter().map(Into::into).collect())
}

/// Surveys the file at `path`. `answer` is the field with the answers, if the user has named it.
pub fn survey(path: &Path, answer: Option<&str>) -> Result<Survey> {
    let Sample { sample, records } = read_sample(path)?;
    let names = shared_names(&sample);
    let answer = match answer {
        None => guess_answer(&names, &sample),
        Some(answer) => find_name(&names, answer).ok_or_else(|| {
            Error::input(format!(
                "the records of `{}` do not all have the field `{answer}`",
                path.display()
            ))
            .hint(text::suggest(answer, names.iter().copied()))
        })?,
    };
    let inputs = guess_inputs(&names, answer);
    if inputs.is_empty() {
        return Err(Error::input(format!(
            "the records of `{}` share no input and answer fields",
            path.display()
        ))
        .hint("give each record at least two fields, such as `question` and `answer`"));
    }

    let answers: Vec<_> = column(&sample, answer).collect();
    let mut choice = Choice::default();
    for answer in &answers {
        choice.add(answer.text().trim())?;
    }
    let labels = choice.labels();
    let kind = guess_kind(&answers, labels.len());
    Ok(Survey {
        records,
        inputs,
        answer: answer.into(),
        kind: kind.into(),
        labels: if kind == "choice" { labels } else { Vec::new() },
    })
}

/// The values of the field `name` in the records that have it.
fn column<'a>(sample: &'a [Fields], name: &str) -> impl Iterator<Item = &'a FieldValue> {
    sample.iter().filter_map(|fields| value::find(fields, name))
}

/// The names of the fields that every record has, without ids.
fn shared_names(sample: &[Fields]) -> Vec<&str> {
    let Some(first) = sample.first() else {
        return Vec::new();
    };
    first
        .keys()
        .map(|name| name.trim())
        .filter(|name| !is_id(name) && column(sample, name).count() == sample.len())
        .collect()
}

fn is_id(name: &str) -> bool {
    let name = name.to_lowercase();
    ["id", "idx", "index", "uid", "uuid"].contains(&name.as_str())
        || name.ends_with("_id")
        || name.ends_with(" id")
}

/// The one of `names` that is a spelling of `wanted`.
fn find_name<'a>(names: &[&'a str], wanted: &str) -> Option<&'a str> {
    names.iter().copied().find(|name| same_name(name, wanted))
}

/// The answer is a field with a usual name. Failing that, it is the last field after the first that
/// has few distinct values, and failing that, the last field.
fn guess_answer<'a>(names: &[&'a str], sample: &[Fields]) -> &'a str {
    let has_few_values = |name: &&str| {
        let values: BTreeSet<_> = column(sample, name).map(FieldValue::text).collect();
        (2..=sample.len() / 4).contains(&values.len())
    };
    ANSWER_NAMES
        .split(' ')
        .find_map(|usual| find_name(names, usual))
        .or_else(|| names.iter().copied().skip(1).rfind(has_few_values))
        .or(names.last().copied())
        .unwrap_or_default()
}

/// Where some fields have the usual names of inputs, only those are inputs, because the others may
/// give the answer away. Otherwise every field but the answer is one.
fn guess_inputs(names: &[&str], answer: &str) -> Vec<String> {
    let mut inputs: Vec<String> = names.iter().map(|name| name.to_string()).collect();
    inputs.retain(|name| name != answer);
    if inputs.iter().any(|name| is_usual_input(name)) {
        inputs.retain(|name| is_usual_input(name));
    }
    inputs
}

pub fn is_usual_input(name: &str) -> bool {
    INPUT_NAMES.split(' ').any(|usual| same_name(name, usual))
}

/// The verifier that suits `answers`, of which `distinct` differ.
fn guess_kind(answers: &[&FieldValue], distinct: usize) -> &'static str {
    let count_words = |answer: &&FieldValue| answer.text().split_whitespace().count();
    let mean_words = answers.iter().map(count_words).sum::<usize>() / answers.len().max(1);
    let are_numbers = answers.iter().all(|answer| number::gold(answer).is_ok());
    let are_scalars = answers.iter().all(|answer| !answer.is_nested());
    let max_labels = if are_numbers {
        MAX_NUMERIC_LABELS
    } else {
        MAX_TEXT_LABELS
    };
    // Labels repeat: on average, each comes at least twice.
    let are_few = distinct <= max_labels && 2 * distinct <= answers.len();

    if are_few && are_scalars && mean_words <= MAX_LABEL_WORDS {
        "choice"
    } else if are_numbers {
        "number"
    } else if mean_words <= MAX_EXACT_WORDS || !are_scalars {
        "exact"
    } else {
        "f1"
    }
}
