//! The `records` format: any table, with its fields named in `[data]`.

use std::path::Path;

use coevo_core::{Error, Result};
use serde_json::Value;

use super::{Format, Identity, Record};
use crate::read::{Reader, Sink};
use crate::value::{self, Fields, same_name};
use crate::{Task, scripts};

#[derive(Clone)]
pub struct Records {
    inputs: Vec<String>,
    answer: Option<String>,
    id: Option<String>,
    domain: Option<String>,
    identity: Identity,
    /// Whether `prepare` has yet to make the inputs and the answer.
    unprepared: bool,
}

impl Records {
    pub fn new(task: &Task, needs_answer: bool) -> Result<Self> {
        let data = &task.data;
        if data.inputs.is_empty() {
            return Err(Error::input("`data.inputs` is not set").hint(
                "list the fields that the harness may see, such as `inputs = [\"question\"]`",
            ));
        }
        match &data.answer {
            Some(answer) if data.inputs.iter().any(|input| same_name(input, answer)) => {
                Err(Error::input(format!(
                    "`data.inputs` lists `{answer}`, which is the answer"
                ))
                .hint("remove it from `inputs`: a harness must never see the answer"))
            }
            None if needs_answer => Err(Error::input(format!(
                "the `{}` verifier needs `data.answer`",
                task.verifier.kind
            ))
            .hint("name the field that holds the right answer, such as `answer = \"label\"`")),
            _ => Ok(Self::showing(data.inputs.clone(), task)),
        }
    }

    pub(super) fn showing(inputs: Vec<String>, task: &Task) -> Self {
        let unprepared = scripts::prepares(task);
        let identity = match () {
            () if unprepared || !task.grants.tools.is_empty() => Identity::Whole,
            () if task.verifier.kind == "script" => Identity::Fields,
            () => Identity::Answer,
        };
        let data = task.data.clone();
        Self {
            inputs,
            answer: data.answer,
            id: data.id,
            domain: data.domain,
            identity,
            unprepared,
        }
    }

    /// The same format, for records that `prepare` has returned.
    pub fn prepared(task: &Task) -> Self {
        Self {
            unprepared: false,
            id: None,
            domain: None,
            ..Self::showing(super::seeds::inputs(task), task)
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.inputs
            .iter()
            .chain(&self.answer)
            .chain(&self.id)
            .chain(&self.domain)
            .map(String::as_str)
    }

    /// Spells each field that `[data]` names as it does there.
    fn respell(&self, mut fields: Fields) -> Result<Fields> {
        for name in self.names() {
            if fields.contains_key(name) {
                continue;
            }
            let alike: Vec<_> = fields
                .keys()
                .filter(|key| same_name(key, name))
                .cloned()
                .collect();
            if let [first, second, ..] = alike.as_slice() {
                return Err(Error::input(format!(
                    "both `{first}` and `{second}` could be the field `{name}`"
                ))
                .hint("spell it in `[data]` exactly as the file does"));
            }
            if let Some(value) = alike.first().and_then(|key| fields.shift_remove(key)) {
                fields.insert(name.into(), value);
            }
        }
        Ok(fields)
    }
}

impl Format for Records {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        reader.read(path, &self.names().collect::<Vec<_>>(), sink)
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let fields = self.respell(fields)?;
        let due = |name: &&String| !self.unprepared || fields.contains_key(*name);
        let inputs = self
            .inputs
            .iter()
            .filter(due)
            .map(|name| Ok((name.clone(), value::field(&fields, name)?.clone())));
        let input = inputs.collect::<Result<_>>()?;
        let answer = self
            .answer
            .as_ref()
            .filter(due)
            .map(|name| value::field(&fields, name))
            .transpose()?;
        let id = match &self.id {
            Some(name) => Some(value::field(&fields, name)?),
            None => value::find(&fields, "id"),
        };
        let id = id.map(|id| value::text(id).trim().into());
        Ok(Record {
            id,
            domain: None,
            input,
            answer: answer.cloned().unwrap_or(Value::Null),
            fields,
        })
    }

    fn identity(&self) -> Identity {
        self.identity
    }

    fn id_field(&self) -> Option<&str> {
        self.id.as_deref().or(Some("id"))
    }
}
