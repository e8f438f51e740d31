//! Pieces of JSON that the protocols read or write in the same way.

use coevo_core::abi::ToolSpec;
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
        Some(text) => serde_json::from_str(text).unwrap_or_else(|_| written.clone()),
        None => written.clone(),
    }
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
