//! Reading a Chat Completions response.

use std::sync::Arc;

use coevo_core::abi::{Finish, Reply, ToolCall, Usage};
use coevo_core::service::model::{CacheUsage, Completion, VendorTurn};
use serde_json::{Value, json};

use super::{EXTRA_CONTENT, REASONING_CONTENT, REASONING_DETAILS};
use crate::failure::{Failure, Fault};
use crate::protocols::Body;
use crate::protocols::json::{self, arguments, count, items, string, without_unset};

pub fn completion(response: &Value) -> Result<Completion, Failure> {
    let choice = &response["choices"][0];
    if let Some(failure) = Failure::within(response).or_else(|| Failure::within(choice)) {
        return Err(failure);
    }
    let message = &choice["message"];
    let finish_reason = choice["finish_reason"].as_str();
    if finish_reason.is_none() && !message.is_object() {
        return Err(Failure::garbled(response));
    }
    let mut tool_calls = Vec::new();
    for (index, call) in items(&message["tool_calls"]).iter().enumerate() {
        tool_calls.push(tool_call(index, call));
    }
    let reasoning = message[REASONING_CONTENT]
        .as_str()
        .or(message["reasoning"].as_str());
    Ok(Completion {
        vendor_turn: vendor_turn(message, &tool_calls),
        reply: Reply {
            text: text(&message["content"]),
            finish: finish(finish_reason, message)?,
            tool_calls,
            usage: usage(&response["usage"]),
        },
        reasoning: reasoning.unwrap_or_default().into(),
        cache: cache_usage(&response["usage"]),
        ..Completion::default()
    })
}

/// The fields that go back with `message`, and the signature of each of its `calls` by id.
fn vendor_turn(message: &Value, calls: &[ToolCall]) -> Option<Arc<VendorTurn>> {
    let fields = without_unset(json!({
        REASONING_CONTENT: message[REASONING_CONTENT],
        REASONING_DETAILS: message[REASONING_DETAILS],
        EXTRA_CONTENT: message[EXTRA_CONTENT],
    }));
    let mut signatures = Body::new();
    for (call, written) in calls.iter().zip(items(&message["tool_calls"])) {
        if let Some(extra) = written.get(EXTRA_CONTENT).filter(|extra| !extra.is_null()) {
            signatures.insert(call.id.clone(), extra.clone());
        }
    }
    if fields.is_empty() && signatures.is_empty() {
        return None;
    }
    Some(json::vendor_turn(
        json!({"message": fields, "calls": signatures}),
    ))
}

fn finish(reason: Option<&str>, message: &Value) -> Result<Finish, Failure> {
    if !string(&message["refusal"]).is_empty() {
        return Ok(Finish::Filtered);
    }
    match reason {
        None | Some("stop") => Ok(Finish::Stop),
        Some("length") => Ok(Finish::Length),
        Some("tool_calls") => Ok(Finish::ToolCalls),
        Some("content_filter") => Ok(Finish::Filtered),
        Some("error") => Err(Failure::new(Fault::Transient, "it broke off its reply")),
        Some("insufficient_system_resource") => {
            let message = "it broke off its reply for lack of resources";
            Err(Failure::new(Fault::Overloaded, message))
        }
        Some(other) => Ok(Finish::Other(other.into())),
    }
}

/// A message's content is a string, or a list of parts.
fn text(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts
            .iter()
            .filter_map(|part| part["text"].as_str())
            .collect(),
        _ => string(content),
    }
}

fn tool_call(index: usize, call: &Value) -> ToolCall {
    let mut id = string(&call["id"]);
    if id.is_empty() {
        id = format!("call_{index}");
    }
    ToolCall {
        id,
        name: string(&call["function"]["name"]),
        arguments: arguments(&call["function"]["arguments"]),
    }
}

fn usage(usage: &Value) -> Usage {
    let input_tokens = count(&usage["prompt_tokens"]);
    // Some servers count reasoning only in the total.
    let rest_of_total = count(&usage["total_tokens"]).saturating_sub(input_tokens);
    Usage {
        input_tokens,
        output_tokens: count(&usage["completion_tokens"]).max(rest_of_total),
        estimated: false,
    }
}

fn cache_usage(usage: &Value) -> CacheUsage {
    let mut cache = json::cache_usage(&usage["prompt_tokens_details"]);
    // DeepSeek has a name of its own for it.
    cache.read_tokens = cache
        .read_tokens
        .max(count(&usage["prompt_cache_hit_tokens"]));
    cache
}
