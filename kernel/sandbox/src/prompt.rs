//! A bare prompt as the harness. It is no code, so it needs no sandbox: it is one host call.

use coevo_core::abi::{Answer, Call, Chat, HostError, Message, Status};
use coevo_core::json::Json;
use coevo_core::markers::Markers;
use coevo_core::service::sandbox::Outcome;
use coevo_core::{Allowance, Result};
use serde_json::Value;

use crate::JobContext;
use crate::ending::{Ending, Output, Stop};

/// Asks the executor about `item`. Without one, there is nothing to check.
pub async fn run(prompt: &str, item: Option<Json>, context: JobContext) -> Result<Outcome> {
    let ending = match item {
        Some(item) => ask(prompt, &item.to_value(), &context).await,
        None => Ok(None),
    };
    Output::new(&context.limits).outcome(ending, Allowance::default())
}

async fn ask(prompt: &str, item: &Value, context: &JobContext) -> Ending {
    let prompt = Markers::within([prompt]).remove_from(prompt);
    let chat = Chat {
        model: "executor".into(),
        messages: messages(prompt.replace("\r\n", "\n").trim(), item),
        ..Chat::default()
    };
    let left = context.limits.allowance();
    match context.host.call(Call::Chat(chat), left).await?.answer {
        Ok(Answer::Chat(reply)) => Ok(Some(Value::from(reply.text.trim()).to_string())),
        Ok(_) => Err(Stop::Died("the host answered another call".into())),
        Err(HostError::Denied(why) | HostError::Invalid(why) | HostError::Failed(why)) => {
            Err(Stop::Failed(Status::Error, why))
        }
    }
}

/// A prompt that names a field is a template for the user's message. Any other is the system
/// message, and the item is the user's. A field that holds chat messages is sent as those.
fn messages(prompt: &str, item: &Value) -> Vec<Message> {
    if let Some(filled) = fill(prompt, item) {
        return vec![Message::new("user", filled)];
    }
    let mut messages = Vec::new();
    if !prompt.is_empty() {
        messages.push(Message::new("system", prompt));
    }
    let Some(fields) = item.as_object() else {
        messages.push(Message::new("user", text(item)));
        return messages;
    };
    let mut chat = Vec::new();
    let mut lines = Vec::new();
    for (name, value) in fields {
        match conversation(value) {
            Some(turns) if chat.is_empty() => chat = turns,
            _ if fields.len() == 1 => lines.push(text(value)),
            _ => lines.push(format!("{name}: {}", text(value))),
        }
    }
    if chat.is_empty() {
        messages.push(Message::new("user", lines.join("\n")));
    } else if !lines.is_empty() {
        messages.push(Message::new("system", lines.join("\n")));
    }
    messages.extend(chat);
    messages
}

/// The messages that `value` lists, if each has a role and a text.
fn conversation(value: &Value) -> Option<Vec<Message>> {
    let message = |it: &Value| Some(Message::new(it["role"].as_str()?, it["content"].as_str()?));
    let turns = value.as_array().filter(|turns| !turns.is_empty())?;
    turns.iter().map(message).collect()
}

/// Whether `prompt` has a place for the field `name`.
pub fn names_field(prompt: &str, name: &str) -> bool {
    fill(prompt, &serde_json::json!({name: ""})).is_some()
}

/// `template` with each `{field}` or `{{ field }}` replaced, if it has any. All other braces stay,
/// and so do those in a field's value.
fn fill(template: &str, item: &Value) -> Option<String> {
    let mut filled = String::new();
    let mut rest = template;
    let mut has_field = false;
    while let Some(start) = rest.find('{') {
        filled += &rest[..start];
        rest = &rest[start..];
        if let Some((value, after)) = leading_field(rest, item) {
            filled += &text(value);
            rest = after;
            has_field = true;
        } else {
            filled.push('{');
            rest = &rest[1..];
        }
    }
    has_field.then(|| filled + rest)
}

/// The value of the field that `template` starts with, and the text after it.
fn leading_field<'a>(template: &'a str, item: &'a Value) -> Option<(&'a Value, &'a str)> {
    [("{{", "}}"), ("{", "}")].iter().find_map(|(open, close)| {
        let (name, after) = template.strip_prefix(open)?.split_once(close)?;
        Some((item.get(name.trim())?, after))
    })
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_prompt_is_a_template_only_if_it_names_a_field() {
        let one = json!({"q": "why {n}?"});
        let two = json!({"q": "why {n}?", "n": [1]});
        let turns =
            json!([{"role": "assistant", "content": "Hi"}, {"role": "user", "content": "?"}]);
        let chat = json!({"chat": turns, "n": 1});
        for (prompt, item, expected) in [
            (
                "Be.",
                &chat,
                "system: Be.|system: n: 1|assistant: Hi|user: ?",
            ),
            ("Be brief.", &one, "system: Be brief.|user: why {n}?"),
            ("", &two, "user: q: why {n}?\nn: [1]"),
            ("{q} {{ n }}", &two, "user: why {n}? [1]"),
            ("{\"a\": {q}} {x} {", &one, "user: {\"a\": why {n}?} {x} {"),
            ("{\"a\": 1}", &one, "system: {\"a\": 1}|user: why {n}?"),
        ] {
            let line = |message: &Message| format!("{}: {}", message.role, message.content);
            let lines: Vec<_> = messages(prompt, item).iter().map(line).collect();
            assert_eq!(lines.join("|"), expected);
        }
    }
}
