//! Pieces of JSON that the protocols read or write in the same way.

use std::sync::Arc;

use coevo_core::abi::{Image, Message, Part, Reply, ToolCall, ToolSpec};
use coevo_core::service::model::{CacheUsage, VendorTurn};
use serde_json::{Value, json};

use super::{Body, Listing};

/// The fields of `object`, without those that are null or an empty list.
pub fn without_unset(object: Value) -> Body {
    let Value::Object(mut body) = object else {
        return Body::new();
    };
    body.retain(|_, value| match value {
        Value::Null => false,
        Value::Array(list) => !list.is_empty(),
        _ => true,
    });
    body
}

/// The content of `message`: its text, or where it has images, a list of parts.
pub fn content(message: &Message, text_type: &str, write_image: fn(&Image) -> Value) -> Value {
    if message.images.is_empty() {
        return message.content.as_str().into();
    }
    let write = |part| match part {
        // Some servers refuse a part that is only white space.
        Part::Text(text) if text.trim().is_empty() => None,
        Part::Text(text) => Some(json!({"type": text_type, "text": text})),
        Part::Image(image) => Some(write_image(image)),
    };
    message.parts().into_iter().filter_map(write).collect()
}

/// The JSON Schema of a tool's arguments. Servers want one even for a tool that takes none.
pub fn schema(tool: &ToolSpec) -> Value {
    match &tool.parameters {
        Value::Object(schema) if !schema.is_empty() => tool.parameters.clone(),
        _ => json!({"type": "object", "properties": {}}),
    }
}

/// A tool call's arguments. What a model wrote that is not JSON stays as a string.
pub fn arguments(written: &Value) -> Value {
    match written.as_str() {
        Some(text) if text.trim().is_empty() => json!({}),
        Some(text) => coevo_core::json::parse(text).unwrap_or_else(|_| written.clone()),
        None => written.clone(),
    }
}

/// The arguments of `call` as a JSON text, which is how OpenAI's APIs take them.
pub fn arguments_text(call: &ToolCall) -> String {
    Value::Object(call.arguments_object()).to_string()
}

/// Whether `message` says what the model wrote in `reply`, so that the reply can go back whole.
pub fn is_unchanged(message: &Message, reply: &Reply) -> bool {
    let is_same = |(own, other): (&ToolCall, &ToolCall)| {
        own.id == other.id
            && own.name == other.name
            && other.arguments.as_object() == Some(&own.arguments_object())
    };
    message.content.trim() == reply.text.trim()
        && message.tool_calls.len() == reply.tool_calls.len()
        && message
            .tool_calls
            .iter()
            .zip(&reply.tool_calls)
            .all(is_same)
}

pub fn vendor_turn(data: Value) -> Arc<VendorTurn> {
    Arc::new(VendorTurn {
        data,
        ..VendorTurn::default()
    })
}

/// Asks the server to cache the prompt up to the end of a message's `content`.
pub fn mark_for_cache(content: &mut Value) {
    if let Some(text) = content.as_str().filter(|text| !text.trim().is_empty()) {
        *content = json!([{"type": "text", "text": text}]);
    }
    let last = content.as_array_mut().and_then(|blocks| blocks.last_mut());
    // A block of reasoning has to go back as it came.
    let is_markable = |block: &&mut Value| !string(&block["type"]).contains("thinking");
    if let Some(Value::Object(block)) = last.filter(is_markable) {
        block.insert("cache_control".into(), json!({"type": "ephemeral"}));
    }
}

/// Reads the details that both of OpenAI's APIs give of the input tokens.
pub fn cache_usage(details: &Value) -> CacheUsage {
    CacheUsage {
        read_tokens: count(&details["cached_tokens"]),
        written_tokens: count(&details["cache_write_tokens"]),
    }
}

/// Adds a streamed `piece` to the text that `object` has under `name`.
pub fn append(object: &mut Body, name: &str, piece: &str) {
    match object.get_mut(name) {
        Some(Value::String(text)) => text.push_str(piece),
        _ => drop(object.insert(name.into(), piece.into())),
    }
}

/// The number in `value`, or 0.
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// The string in `value`, or an empty one.
pub fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The items of `value`, or none if it is not a list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The owner of the first model in a list of models, which often names the server's software.
pub fn first_owner(response: &Value) -> Option<&str> {
    response["data"][0]["owned_by"].as_str()
}

/// Reads a list of the form `{"data": [{"id": ...}]}`. `is_wanted` recognises the target's model.
pub fn listing(response: &Value, is_wanted: impl Fn(&str) -> bool) -> Listing {
    let ids: Vec<String> = items(&response["data"])
        .iter()
        .filter_map(|model| model["id"].as_str())
        .map(String::from)
        .collect();
    Listing {
        has_model: ids.iter().any(|id| is_wanted(id)),
        // llama.cpp speaks both OpenAI's protocol and Anthropic's.
        ignores_name: first_owner(response) == Some("llamacpp"),
        advice: None,
        ids,
    }
}
