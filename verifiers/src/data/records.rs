//! The `records` format: any table, with its fields named in `[data]`.
//!
//! A guest sees the fields that `data.inputs` lists, in that order and spelt that way. Every other
//! field is hidden.

use std::path::Path;

use coevo_core::{Error, Result};

use super::{Format, Identity, Record, answer, seeds};
use crate::fields::{FieldValue, Fields};
use crate::read::{Reader, Row, Sink};
use crate::value::{self, same_name};
use crate::{AnswerFields, DataSettings, Task, scripts};

/// The field that names a record where `data.id` is not set.
const DEFAULT_ID: &str = "id";

/// The names of the fields that have a meaning.
#[derive(Clone)]
pub struct Records {
    inputs: Vec<String>,
    answer: Option<AnswerFields>,
    conversation: Option<String>,
    id: Option<String>,
    domain: Option<String>,
    identity: Identity,
    /// Whether the records have yet to go through `prepare`, which may add inputs and the answer.
    awaits_prepare: bool,
}

impl Records {
    /// The format that `[data]` describes. It refuses to show a guest the answer.
    pub fn new(task: &Task, needs_answer: bool) -> Result<Self> {
        let data = &task.data;
        if data.inputs.is_empty() {
            return Err(Error::input("`data.inputs` is not set").hint(
                "list the fields that the harness may see, such as `inputs = [\"question\"]`",
            ));
        }
        match &data.answer {
            Some(answer) => check_answer(answer, data)?,
            None if needs_answer || data.conversation.is_some() => {
                return Err(Error::input(format!(
                    "the `{}` verifier needs `data.answer`",
                    task.verifier.kind
                ))
                .hint("name the field that holds the right answer, such as `answer = \"label\"`"));
            }
            None => {}
        }
        Ok(Self::with_inputs(data.inputs.clone(), task))
    }

    pub(super) fn with_inputs(inputs: Vec<String>, task: &Task) -> Self {
        let awaits_prepare = scripts::prepares(task);
        let identity = if awaits_prepare || !task.grants.tools.is_empty() {
            Identity::Whole
        } else if task.verifier.kind == "script" {
            Identity::Fields
        } else {
            Identity::Answer
        };
        Self {
            inputs,
            answer: task.data.answer.clone(),
            conversation: task.data.conversation.clone(),
            id: task.data.id.clone(),
            domain: task.data.domain.clone(),
            identity,
            awaits_prepare,
        }
    }

    /// The task's format for the records that `prepare` has returned.
    pub fn prepared(task: &Task) -> Self {
        Self {
            awaits_prepare: false,
            id: None,
            domain: None,
            ..Self::with_inputs(seeds::inputs(task), task)
        }
    }

    /// Every field that `[data]` names.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.inputs
            .iter()
            .chain(self.answer.iter().flat_map(AnswerFields::names))
            .chain(&self.id)
            .chain(&self.domain)
            .map(String::as_str)
    }

    /// Renames each field that `[data]` names to the spelling that it has there.
    fn respell(&self, mut fields: Fields) -> Result<Fields> {
        for name in self.names() {
            if fields.get(name).is_some() {
                continue;
            }
            let keys = fields.keys().filter(|key| same_name(key, name));
            let mut alike = keys.cloned().collect::<Vec<_>>().into_iter();
            let Some(first) = alike.next() else {
                continue;
            };
            if let Some(second) = alike.next() {
                return Err(Error::input(format!(
                    "both `{first}` and `{second}` could be the field `{name}`"
                ))
                .hint("spell it in `[data]` exactly as the file does"));
            }
            if let Some(value) = fields.remove(&first) {
                fields.insert(name.into(), value);
            }
        }
        Ok(fields)
    }

    /// The value of an input. It may be absent only if `prepare` can still add it.
    fn required(&self, fields: &Fields, name: &str) -> Result<Option<FieldValue>> {
        if self.awaits_prepare && fields.get(name).is_none() {
            return Ok(None);
        }
        Ok(Some(value::field(fields, name)?.clone()))
    }
}

/// Refuses an `answer` that a guest would see, or that names no field.
fn check_answer(answer: &AnswerFields, data: &DataSettings) -> Result<()> {
    for name in answer.names() {
        if let Some(input) = data.inputs.iter().find(|input| same_name(input, name)) {
            return Err(shown_answer(input, "is"));
        }
    }
    match answer {
        AnswerFields::Several(names) if names.is_empty() || data.conversation.is_some() => {
            Err(Error::input("`data.answer` does not name one field")
                .hint("write it as `answer = \"label\"`"))
        }
        _ => Ok(()),
    }
}

fn shown_answer(input: &str, relation: &str) -> Error {
    Error::input(format!(
        "`data.inputs` lists `{input}`, which {relation} the answer"
    ))
    .hint("remove it from `inputs`: a harness must never see the answer")
}

impl Format for Records {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        let names: Vec<_> = self.names().collect();
        let (Some(conversation), Some(AnswerFields::One(reply))) =
            (&self.conversation, &self.answer)
        else {
            return reader.read(path, &names, sink);
        };
        reader.read(path, &names, &mut |path, Row { mut fields, at, .. }| {
            answer::take_last_reply(&mut fields, conversation, reply)?;
            sink(path, Row::held(fields, at))
        })
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let fields = self.respell(fields)?;
        let mut input = Fields::new();
        for name in &self.inputs {
            if let Some(value) = self.required(&fields, name)? {
                input.insert(name.clone(), value);
            }
        }
        for name in self.answer.iter().flat_map(AnswerFields::names) {
            if let Some((outer, _)) = name.split_once('.')
                && value::find(&fields, name).is_none()
                && value::find(&input, outer).is_some()
                && !self.awaits_prepare
            {
                return Err(shown_answer(outer, "holds"));
            }
        }
        let answer = match self.answer.as_ref().map(|it| answer::read(&fields, it)) {
            Some(Err(_)) if self.awaits_prepare => None,
            answer => answer.transpose()?,
        };
        let id = match &self.id {
            Some(name) => Some(value::field(&fields, name)?),
            None => value::find(&fields, DEFAULT_ID),
        };
        Ok(Record {
            id: id.map(|id| id.text().trim().into()),
            domain: None,
            input,
            answer: answer.unwrap_or_default(),
            fields,
        })
    }

    fn identity(&self) -> Identity {
        self.identity
    }

    fn id_field(&self) -> Option<&str> {
        Some(self.id.as_deref().unwrap_or(DEFAULT_ID))
    }
}
