//! Reading a Chat Completions response.

use coevo_core::abi::{Finish, Reply, ToolCall, Usage};
use coevo_core::service::model::Completion;
use serde_json::Value;

use crate::failure::{Failure, Fault};
use crate::protocols::json::{arguments, items, string};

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
    let tool_calls = items(&message["tool_calls"]).iter().enumerate();
    let reasoning = message["reasoning_content"]
        .as_str()
        .or(message["reasoning"].as_str());
    Ok(Completion {
        reply: Reply {
            text: text(&message["content"]),
            finish: finish(finish_reason, message)?,
            tool_calls: tool_calls
                .map(|(index, call)| tool_call(index, call))
                .collect(),
            usage: usage(&response["usage"]),
        },
        reasoning: reasoning.unwrap_or_default().into(),
        ..Completion::default()
    })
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
        Some(reason @ ("error" | "insufficient_system_resource")) => Err(Failure::new(
            Fault::Transient,
            format!("it broke off its reply with `{reason}`"),
        )),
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
    let count = |name| usage[name].as_u64().unwrap_or(0);
    let input_tokens = count("prompt_tokens");
    // Some servers count reasoning only in the total.
    let rest_of_total = count("total_tokens").saturating_sub(input_tokens);
    Usage {
        input_tokens,
        output_tokens: count("completion_tokens").max(rest_of_total),
        estimated: false,
    }
}
