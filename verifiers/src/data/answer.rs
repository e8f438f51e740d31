//! Where a record has its answer: in a field, inside one, in several, or as the end of a chat.

use coevo_core::{Error, Result};
use serde_json::Value;

use crate::AnswerFields;
use crate::fields::{FieldValue, Fields};
use crate::value::{self, quote};

/// The answer of the record with `fields`.
pub fn read(fields: &Fields, answer: &AnswerFields) -> Result<FieldValue> {
    match answer {
        AnswerFields::One(name) => field(fields, name),
        AnswerFields::Several(names) => {
            let mut object = Fields::new();
            for name in names {
                object.insert(name.clone(), field(fields, name)?);
            }
            Ok(object.to_value().into())
        }
    }
}

/// Whether the record has anything in a field of its answer.
pub fn is_given(fields: &Fields, answer: &AnswerFields) -> bool {
    let is_filled = |name: &String| {
        field(fields, name).is_ok_and(|value| !value.is_blank() && value.text() != "[]")
    };
    answer.names().iter().any(is_filled)
}

/// The field called `name`. Failing that, `answers.text` is the `text` of the field `answers`.
fn field(fields: &Fields, name: &str) -> Result<FieldValue> {
    if value::find(fields, name).is_none()
        && let Some((outer, path)) = name.split_once('.')
        && let Some(outer) = value::find(fields, outer)
        && let Ok(outer) = outer.parse()
        && let Some(inner) = path.split('.').try_fold(outer, step)
    {
        return Ok(inner.into());
    }
    value::field(fields, name).cloned()
}

/// The value at `key` of an object, or those of each object in a list.
fn step(outer: Value, key: &str) -> Option<Value> {
    match outer {
        Value::Array(list) => list.into_iter().map(|inner| step(inner, key)).collect(),
        mut other => other.get_mut(key).map(Value::take),
    }
}

/// Whether `value` is a list of chat messages, each with a role and a content.
pub fn is_conversation(value: &Value) -> bool {
    let is_message = |it: &Value| it["role"].is_string() && it.get("content").is_some();
    value
        .as_array()
        .is_some_and(|list| !list.is_empty() && list.iter().all(is_message))
}

/// Takes the assistant's last message out of the field `conversation`, into the field `answer`.
pub fn take_last_reply(fields: &mut Fields, conversation: &str, answer: &str) -> Result<()> {
    let mut messages: Vec<Value> = value::field(fields, conversation)?
        .parse()
        .unwrap_or_default();
    let Some(mut reply) = messages.pop_if(|last| last["role"] == "assistant") else {
        return Err(Error::input(format!(
            "the field {} does not end with a message of the assistant",
            quote(conversation)
        ))
        .hint("mend or remove the record, or remove `data.conversation`"));
    };
    // No other spelling of the field may keep the answer.
    let spellings = fields
        .keys()
        .filter(|key| value::same_name(key, conversation));
    for key in Vec::from_iter(spellings.cloned()) {
        fields.insert(key, messages.clone().into());
    }
    fields.insert(answer.into(), reply["content"].take().into());
    Ok(())
}
