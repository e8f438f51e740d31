//! The body of a Messages request.

use coevo_core::abi::{Message, ToolCall, ToolSpec};
use coevo_core::service::model::Request;
use serde_json::{Value, json};

use super::BUDGETED_THINKING;
use crate::protocols::json::{schema, without_unset};
use crate::protocols::{Body, Call};
use crate::target::Target;

/// The protocol requires a token limit, and this is sent when the request has none.
pub const DEFAULT_MAX_TOKENS: u32 = 8192;
const MIN_THINKING_BUDGET: u32 = 1024;

/// Whether the reply may take so long that it must be streamed.
pub fn is_streamed(request: &Request) -> bool {
    max_tokens(request) > DEFAULT_MAX_TOKENS
}

fn max_tokens(request: &Request) -> u32 {
    request.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS)
}

pub fn body(target: &Target, call: &Call) -> Body {
    let request = call.request;
    let mut system = Vec::new();
    let mut conversation = Vec::new();
    for message in &request.messages {
        if message.role == "system" {
            system.push(message.content.as_str());
        } else {
            conversation.push(message);
        }
    }
    let system = system.join("\n\n");
    let turns = conversation.chunk_by(|a, b| is_tool_result(a) && is_tool_result(b));
    // The protocol refuses a stop string that is all white space.
    let stops = request.stop.iter().filter(|stop| !stop.trim().is_empty());
    without_unset(json!({
        "model": target.model,
        "system": (!system.is_empty()).then_some(system),
        "messages": turns.map(turn).collect::<Vec<_>>(),
        "max_tokens": max_tokens(request),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "stop_sequences": stops.collect::<Vec<_>>(),
        "tools": request.tools.iter().map(tool).collect::<Vec<_>>(),
        "thinking": thinking(target, call),
        "stream": is_streamed(request).then_some(true),
    }))
}

fn thinking(target: &Target, call: &Call) -> Option<Value> {
    if !target.settings.thinking? {
        return Some(json!({"type": "disabled"}));
    }
    if !call.quirks.contains(&BUDGETED_THINKING) {
        return Some(json!({"type": "adaptive"}));
    }
    // The budget must be below the token limit. After a tool call the server also wants the
    // earlier thinking blocks back, and coevo does not keep them.
    let max_tokens = max_tokens(call.request);
    if max_tokens <= MIN_THINKING_BUDGET || call.request.messages.iter().any(is_tool_result) {
        return None;
    }
    let budget = (max_tokens / 2).max(MIN_THINKING_BUDGET);
    Some(json!({"type": "enabled", "budget_tokens": budget}))
}

fn is_tool_result(message: &Message) -> bool {
    message.role == "tool"
}

/// One turn, which is either a single message or all the results of one round of tool calls.
fn turn(messages: &[&Message]) -> Value {
    match messages {
        [message] if !is_tool_result(message) => {
            json!({"role": message.role, "content": content(message)})
        }
        results => {
            let blocks: Value = results.iter().copied().map(tool_result).collect();
            json!({"role": "user", "content": blocks})
        }
    }
}

fn content(message: &Message) -> Value {
    if message.tool_calls.is_empty() {
        return message.content.as_str().into();
    }
    let mut blocks = Vec::new();
    if !message.content.trim().is_empty() {
        blocks.push(json!({"type": "text", "text": message.content}));
    }
    blocks.extend(message.tool_calls.iter().map(tool_use));
    blocks.into()
}

fn tool(tool: &ToolSpec) -> Value {
    json!({"name": tool.name, "description": tool.description, "input_schema": schema(tool)})
}

fn tool_use(call: &ToolCall) -> Value {
    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})
}

fn tool_result(message: &Message) -> Value {
    json!({"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content})
}
