//! A guess at the task in a data file, for `coevo new` and the Python API.
//!
//! `fields` chooses the answer and the inputs from a `sample` of the file and from their `names`.
//! `answers` then reads every answer, and chooses the verifier. What the file leaves open is an error
//! that names the option which settles it.

mod answers;
mod fields;
mod names;
mod sample;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_core::service::progress::Silent;
use coevo_core::{Error, Result};

use self::answers::Answers;
pub use self::answers::ReplyForm;
use self::sample::Sample;
use crate::data::answer;
use crate::fields::Fields;
use crate::read::{self, Reader, TableSettings};
use crate::settings::{ColumnType, Stratify};
use crate::value::{self, quote};
use crate::{AnswerFields, DataSettings, VerifierSettings};

/// What the user has said of the file. All that is empty is guessed.
#[derive(Clone, Default)]
pub struct Known {
    pub answer: Vec<String>,
    pub inputs: Vec<String>,
    pub kind: Option<String>,
    pub columns: Option<Vec<String>>,
    pub sheet: Option<String>,
    /// Whether the user writes Python, where hints name arguments and not flags.
    pub is_python: bool,
}

pub struct Survey {
    /// The number of records in the file, and of those that have no answer.
    pub records: usize,
    pub unanswered: usize,
    /// All of `[data]` but its path and the sizes of its splits.
    pub data: DataSettings,
    pub verifier: VerifierSettings,
    pub reply: ReplyForm,
    /// The bytes in the longest answer.
    pub longest_answer: usize,
    /// The input that holds chat messages.
    pub chat_input: Option<String>,
    /// The fields that are neither inputs, nor the answer, nor ids.
    pub hidden: Vec<String>,
    /// Settings that may suit the data, each in a sentence.
    pub advice: Vec<String>,
}

impl Survey {
    /// The names of the fields of the answer.
    pub fn answer(&self) -> &[String] {
        self.data.answer.as_ref().map_or(&[], AnswerFields::names)
    }
}

/// The file, and how to read it.
struct Source<'a> {
    path: PathBuf,
    known: &'a Known,
}

impl Source<'_> {
    /// Hands each record to `visit`, with a table's cells as they were typed.
    fn read(&self, mut visit: impl FnMut(Fields) -> Result<()>) -> Result<()> {
        let tables = TableSettings {
            columns: self.known.columns.clone(),
            sheet: self.known.sheet.clone(),
            is_all_text: true,
            ..TableSettings::default()
        };
        let named = self.known.answer.iter().chain(&self.known.inputs);
        let named: Vec<_> = named.map(String::as_str).collect();
        Reader::new(tables, &Silent).read(&self.path, &named, &mut |_, row| visit(row.fields))
    }

    /// How the user gives `value` to the option that is `--flag` on the command line.
    fn option(&self, flag: &str, value: &str) -> String {
        if !self.known.is_python {
            let is_one_word = value
                .chars()
                .all(|c| c.is_alphanumeric() || "_-.,".contains(c));
            let mark = if is_one_word { "" } else { "'" };
            return format!("`--{flag} {mark}{value}{mark}`");
        }
        let list = format!("{:?}", Vec::from_iter(value.split(',')));
        match flag {
            "verifier" => format!("`score={value:?}`"),
            "columns" => format!("`settings={{\"data.columns\": {list}}}`"),
            "answer" if !value.contains(',') => format!("`answer={value:?}`"),
            _ => format!("`{flag}={list}`"),
        }
    }

    /// The error for a `question` that the file does not answer.
    fn cannot_tell(&self, question: &str) -> Error {
        let path = self.path.display();
        Error::input(format!("`{path}`: coevo cannot tell {question}"))
    }
}

/// Names as a message lists them.
fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    const MAX_LISTED: usize = 30;
    let quoted = names.into_iter().take(MAX_LISTED).map(|name| quote(name));
    quoted.collect::<Vec<_>>().join(", ")
}

/// The names of the fields that the records at `path` share, without ids.
pub fn shared_fields(path: &Path, known: &Known) -> Result<Vec<String>> {
    let path = path.into();
    let sample = Sample::read(&Source { path, known })?;
    let shared = sample
        .columns
        .into_iter()
        .filter(|it| it.is_shared() && !it.is_id());
    Ok(shared.map(|column| column.name).collect())
}

/// Surveys the file at `path`.
pub fn survey(path: &Path, known: &Known) -> Result<Survey> {
    let path = path.into();
    let source = Source { path, known };
    let sample = Sample::read(&source)?;
    let chosen = fields::choose(&sample, &source)?;

    let mut answers = Answers::default();
    let mut unanswered = 0;
    let mut types = BTreeMap::new();
    source.read(|mut fields| {
        if let Some(conversation) = &chosen.conversation {
            answer::take_last_reply(&mut fields, conversation, &chosen.answer.names()[0])?;
        }
        answers.add(&answer::read(&fields, &chosen.answer).unwrap_or_default());
        unanswered += usize::from(!answer::is_given(&fields, &chosen.answer));
        for name in chosen.inputs.iter().chain(chosen.answer.names()) {
            let cell = value::find(&fields, name).and_then(|cell| cell.as_str());
            if cell.is_some_and(read::is_padded) {
                types.insert(name.clone(), ColumnType::Text);
            }
        }
        Ok(())
    })?;

    let verifier = answers.verifier(&chosen, &source)?;
    if verifier.kind != "choice" {
        types.retain(|name, _| chosen.inputs.contains(name));
    }
    // An empty set is an answer like any other.
    if verifier.kind == "set" && !answers.has_null {
        unanswered = 0;
    }
    let mut advice = answers.advice(&verifier);
    advice.extend(sample.group_advice());
    Ok(Survey {
        records: sample.records,
        unanswered,
        reply: answers.reply_form(&verifier, chosen.options.as_ref()),
        longest_answer: answers.longest,
        chat_input: chosen.chat_input,
        hidden: chosen.hidden,
        advice,
        data: DataSettings {
            inputs: chosen.inputs,
            answer: Some(chosen.answer),
            conversation: chosen.conversation,
            skip_unanswered: (unanswered > 0).then_some(true),
            columns: known.columns.clone(),
            types: (!types.is_empty()).then_some(types),
            sheet: known.sheet.clone(),
            stratify: (verifier.kind == "choice").then_some(Stratify::ByAnswer(true)),
            ..DataSettings::default()
        },
        verifier,
    })
}
