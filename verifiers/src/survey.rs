//! A guess at the fields and the verifier of a data file, for `coevo new`.

use std::collections::BTreeSet;
use std::path::Path;

use coevo_core::service::progress::Silent;
use coevo_core::{Error, Result, text};

use crate::kinds::choice::Choice;
use crate::kinds::number;
use crate::read::Reader;
use crate::value::{self, Fields, same_name};

/// Names of answer fields, likeliest first.
const ANSWERS: &str =
    "answer answers label target gold output solution class category intent response completion";
/// Names of input fields. Where a file has some, the guess shows no others: those may give the answer away.
const INPUTS: &str = "question input text prompt problem message query body context passage instruction sentence sentence1 \
    sentence2 premise hypothesis choices options title content";
/// How many records the guess rests on.
const SAMPLE: usize = 5_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    pub records: usize,
    pub inputs: Vec<String>,
    pub answer: String,
    pub kind: String,
    /// The labels, where the kind is `choice`.
    pub labels: Vec<String>,
}

/// Surveys the file at `path`, whose answers are in the field `answer` where the user has said so.
pub fn survey(path: &Path, answer: Option<&str>) -> Result<Survey> {
    let (mut records, mut sample) = (0, Vec::<Fields>::new());
    Reader::new(&Silent).read(path, &[], &mut |_, row| {
        records += 1;
        sample.extend((records <= SAMPLE).then_some(row.fields));
        Ok(())
    })?;
    let everywhere = |name: &&String| {
        sample
            .iter()
            .all(|fields| value::find(fields, name).is_some())
    };
    let names: Vec<_> = sample
        .iter()
        .take(1)
        .flat_map(Fields::keys)
        .filter(everywhere)
        .map(|name| name.trim())
        .collect();
    let others: Vec<_> = names.iter().copied().filter(|name| !is_id(name)).collect();
    let called = |known| others.iter().copied().find(|name| same_name(name, known));
    let has_labels = |name: &&str| {
        let values: BTreeSet<_> = sample
            .iter()
            .filter_map(|fields| value::find(fields, name))
            .map(value::text)
            .collect();
        (2..=sample.len() / 4).contains(&values.len())
    };
    let answer = match answer {
        Some(answer) => called(answer).ok_or_else(|| {
            Error::input(format!(
                "the records of `{}` do not all have the field `{answer}`",
                path.display()
            ))
            .hint(text::suggest(answer, others.iter().copied()))
        })?,
        None => {
            let labelled = || others.iter().copied().skip(1).rfind(has_labels);
            ANSWERS
                .split(' ')
                .find_map(called)
                .or_else(labelled)
                .or(others.last().copied())
                .unwrap_or_default()
        }
    };

    let mut inputs: Vec<String> = others
        .iter()
        .filter(|name| **name != answer)
        .map(|name| (*name).into())
        .collect();
    let usual = |name: &String| INPUTS.split(' ').any(|known| same_name(name, known));
    if inputs.iter().any(usual) {
        inputs.retain(usual);
    }
    if inputs.is_empty() {
        return Err(Error::input(format!(
            "the records of `{}` share no input and answer fields",
            path.display()
        ))
        .hint("give each record at least two fields, such as `question` and `answer`"));
    }

    let answers: Vec<_> = sample
        .iter()
        .filter_map(|fields| value::find(fields, answer))
        .collect();
    let mut choice = Choice::default();
    answers
        .iter()
        .try_for_each(|answer| choice.add(value::text(answer).trim()))?;
    let labels = choice.labels();
    let words = answers
        .iter()
        .map(|answer| value::text(answer).split_whitespace().count())
        .sum::<usize>()
        / answers.len();
    let numeric = answers.iter().all(|answer| number::gold(answer).is_ok());
    let scalar = answers
        .iter()
        .all(|answer| !answer.is_array() && !answer.is_object());
    let few = labels.len() <= if numeric { 5 } else { 200 } && 2 * labels.len() <= answers.len();
    let kind = match () {
        () if few && scalar && words <= 5 => "choice",
        () if numeric => "number",
        () if words <= 2 || !scalar => "exact",
        () => "f1",
    };
    let labels = if kind == "choice" { labels } else { Vec::new() };
    Ok(Survey {
        records,
        inputs,
        answer: answer.into(),
        kind: kind.into(),
        labels,
    })
}

fn is_id(name: &str) -> bool {
    let name = name.to_lowercase();
    ["id", "idx", "index", "uid", "uuid"].contains(&name.as_str())
        || name.ends_with("_id")
        || name.ends_with(" id")
}
