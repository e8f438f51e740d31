//! Assembling a Chat Completions response from its chunks.

use serde_json::{Value, json};

use super::{EXTRA_CONTENT, REASONING_CONTENT, REASONING_DETAILS};
use crate::failure::Failure;
use crate::protocols::Body;
use crate::protocols::json::{append, items, string};

const TEXT_FIELDS: [&str; 4] = ["content", "refusal", "reasoning", REASONING_CONTENT];

/// What has arrived so far of a streamed response.
#[derive(Default)]
pub struct PartialCompletion {
    message: Body,
    calls: Vec<PartialCall>,
    reasoning_details: Vec<Body>,
    finish_reason: Value,
    usage: Value,
}

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    extra_content: Value,
}

impl PartialCompletion {
    pub fn push(&mut self, chunk: &Value) -> Result<(), Failure> {
        let choice = &chunk["choices"][0];
        if let Some(failure) = Failure::within(choice) {
            return Err(failure);
        }
        replace_if_set(&mut self.usage, &chunk["usage"]);
        replace_if_set(&mut self.finish_reason, &choice["finish_reason"]);
        let delta = &choice["delta"];
        for name in TEXT_FIELDS {
            if let Some(piece) = delta[name].as_str() {
                append(&mut self.message, name, piece);
            }
        }
        if !delta[EXTRA_CONTENT].is_null() {
            let extra_content = delta[EXTRA_CONTENT].clone();
            self.message.insert(EXTRA_CONTENT.into(), extra_content);
        }
        for piece in items(&delta["tool_calls"]) {
            self.extend_call(piece);
        }
        for piece in items(&delta[REASONING_DETAILS])
            .iter()
            .filter_map(Value::as_object)
        {
            self.extend_details(piece);
        }
        Ok(())
    }

    /// The whole response, if it has a reason to end or the stream has said that it `is_done`.
    pub fn end(self, is_done: bool) -> Option<Value> {
        let is_empty = self.message.is_empty() && self.calls.is_empty();
        if self.finish_reason.is_null() && (is_empty || !is_done) {
            return None;
        }
        let mut message = Value::Object(self.message);
        message["tool_calls"] = self.calls.into_iter().map(PartialCall::end).collect();
        message[REASONING_DETAILS] = self.reasoning_details.into();
        let choice = json!({"message": message, "finish_reason": self.finish_reason});
        Some(json!({"choices": [choice], "usage": self.usage}))
    }

    fn extend_call(&mut self, piece: &Value) {
        let index = piece["index"].as_u64();
        let id = string(&piece["id"]);
        let name = string(&piece["function"]["name"]);
        // Gemini leaves out the index, or gives each call the same. Then a new id starts a call, and
        // with no id either, a name does.
        let continues = |call: &PartialCall| match (index, id.is_empty()) {
            (_, false) => call.id == id,
            (Some(_), true) => call.index == index,
            (None, true) => name.is_empty(),
        };
        let position = self.calls.iter().rposition(continues).unwrap_or_else(|| {
            self.calls.push(PartialCall {
                index,
                id,
                ..PartialCall::default()
            });
            self.calls.len() - 1
        });
        let call = &mut self.calls[position];
        if !name.is_empty() {
            call.name = name;
        }
        call.arguments += &string(&piece["function"]["arguments"]);
        replace_if_set(&mut call.extra_content, &piece[EXTRA_CONTENT]);
    }

    /// A signature is valid only for the whole of its text, so the pieces of one text are joined.
    fn extend_details(&mut self, piece: &Body) {
        let continues = |last: &&mut Body| {
            let is_alike = |name| last.get(name) == piece.get(name);
            is_alike("type") && is_alike("index") && !piece.contains_key("data")
        };
        let Some(last) = self.reasoning_details.last_mut().filter(continues) else {
            return self.reasoning_details.push(piece.clone());
        };
        for (name, value) in piece {
            match (name.as_str(), value) {
                ("text" | "summary", Value::String(text)) => append(last, name, text),
                _ => replace_if_set(last.entry(name).or_insert(Value::Null), value),
            }
        }
    }
}

impl PartialCall {
    fn end(self) -> Value {
        let function = json!({"name": self.name, "arguments": self.arguments});
        json!({"id": self.id, "function": function, EXTRA_CONTENT: self.extra_content})
    }
}

fn replace_if_set(old: &mut Value, new: &Value) {
    if !new.is_null() && new != "" {
        old.clone_from(new);
    }
}
