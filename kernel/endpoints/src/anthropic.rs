//! The Anthropic Messages protocol, whole or streamed.

use coevo_core::abi::{Finish, Message, Reply, ToolCall, ToolSpec, Usage};
use coevo_core::service::model::{Completion, Request};
use serde_json::{Value, json};

use crate::failure::{Failure, Fault};
use crate::openai::{arguments, schema, string};
use crate::quirks::{Quirk, Quirks};
use crate::target::Target;

pub const VERSION: &str = "2023-06-01";

/// The protocol requires a limit. A request for more may take so long that it must be streamed.
pub const USUAL_MAX_TOKENS: u32 = 8192;
const LEAST_THINKING_BUDGET: u32 = 1024;

/// A request's body, where null stands for a field to leave out.
pub fn body(target: &Target, request: &Request, quirks: &Quirks) -> Value {
    let max_tokens = request.max_tokens.unwrap_or(USUAL_MAX_TOKENS);
    let (system, turns): (Vec<_>, Vec<_>) = request
        .messages
        .iter()
        .partition(|message| message.role == "system");
    let system = system
        .iter()
        .map(|message| message.content.as_str())
        .collect::<Vec<_>>()
        .join("\n\n");
    let thinking = match target.settings.thinking {
        None => Value::Null,
        Some(false) => json!({"type": "disabled"}),
        Some(true) if !quirks.contains(&Quirk::BudgetedThinking) => json!({"type": "adaptive"}),
        // Thinking within a budget needs room, and after a tool call it needs the earlier thoughts too.
        Some(true)
            if max_tokens <= LEAST_THINKING_BUDGET || turns.iter().any(|m| m.role == "tool") =>
        {
            Value::Null
        }
        Some(true) => {
            json!({"type": "enabled", "budget_tokens": (max_tokens / 2).max(LEAST_THINKING_BUDGET)})
        }
    };
    let tool = |tool: &ToolSpec| json!({"name": tool.name, "description": tool.description, "input_schema": schema(tool)});
    json!({
        "model": target.model,
        "system": (!system.is_empty()).then_some(system),
        "messages": turns.chunk_by(|a, b| a.role == "tool" && b.role == "tool").map(turn).collect::<Vec<_>>(),
        "max_tokens": max_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        // The protocol refuses one that is all white space.
        "stop_sequences": request.stop.iter().filter(|stop| !stop.trim().is_empty()).collect::<Vec<_>>(),
        "tools": request.tools.iter().map(tool).collect::<Vec<_>>(),
        "thinking": thinking,
        "stream": (max_tokens > USUAL_MAX_TOKENS).then_some(true),
    })
}

/// One turn: a message, or the results of one round of tool calls.
fn turn(messages: &[&Message]) -> Value {
    match messages {
        [message] if message.role != "tool" && message.tool_calls.is_empty() => {
            json!({"role": message.role, "content": message.content})
        }
        [message] if message.role != "tool" => {
            let text = (!message.content.trim().is_empty())
                .then(|| json!({"type": "text", "text": message.content}));
            let call = |call: &ToolCall| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments});
            json!({"role": message.role, "content": text.into_iter().chain(message.tool_calls.iter().map(call)).collect::<Value>()})
        }
        results => {
            let result = |m: &&Message| json!({"type": "tool_result", "tool_use_id": m.tool_call_id, "content": m.content});
            json!({"role": "user", "content": results.iter().map(result).collect::<Value>()})
        }
    }
}

pub fn parse(body: &str) -> Result<Completion, Failure> {
    let message = match serde_json::from_str(body) {
        Ok(message) => message,
        Err(_) if body.lines().any(|line| line.starts_with("data:")) => gather(body)?,
        Err(_) => return Err(Failure::garbled(body)),
    };
    if let Some(failure) = Failure::within(&message) {
        return Err(failure);
    }
    let blocks = message["content"]
        .as_array()
        .ok_or_else(|| Failure::garbled(&message))?;
    let of_kind = |kind: &'static str| blocks.iter().filter(move |block| block["type"] == kind);
    let joined = |kind| {
        of_kind(kind)
            .filter_map(|block| block[kind].as_str())
            .collect()
    };
    let tool_calls = of_kind("tool_use").map(|call| ToolCall {
        id: string(&call["id"]),
        name: string(&call["name"]),
        arguments: arguments(call.get("partial_json").unwrap_or(&call["input"])),
    });
    let finish = match message["stop_reason"].as_str() {
        None | Some("end_turn" | "stop_sequence") => Finish::Stop,
        Some("max_tokens" | "model_context_window_exceeded") => Finish::Length,
        Some("tool_use") => Finish::ToolCalls,
        Some("refusal") => Finish::Filtered,
        Some(other) => Finish::Other(other.into()),
    };
    let count = |name| message["usage"][name].as_u64().unwrap_or(0);
    let inputs = [
        "input_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
    ]
    .map(count);
    let input_tokens = inputs.into_iter().fold(0, u64::saturating_add);
    let usage = Usage {
        input_tokens,
        output_tokens: count("output_tokens"),
        estimated: false,
    };
    Ok(Completion {
        reply: Reply {
            text: joined("text"),
            finish,
            tool_calls: tool_calls.collect(),
            usage,
        },
        reasoning: joined("thinking"),
        sampled: None,
    })
}

/// The message that a stream of server-sent events spells out.
fn gather(stream: &str) -> Result<Value, Failure> {
    let (mut blocks, mut usage, mut stop_reason) =
        (Vec::new(), serde_json::Map::new(), Value::Null);
    for data in stream.lines().filter_map(|line| line.strip_prefix("data:")) {
        let event: Value = serde_json::from_str(data).map_err(|_| Failure::garbled(data))?;
        if let Some(failure) = Failure::within(&event) {
            return Err(failure);
        }
        // Counts are running totals.
        let counts = [&event["message"]["usage"], &event["usage"]]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten();
        usage.extend(
            counts
                .filter(|(_, count)| count.is_u64())
                .map(|(name, count)| (name.clone(), count.clone())),
        );
        match event["type"].as_str() {
            Some("content_block_start") => blocks.push(
                event["content_block"]
                    .as_object()
                    .cloned()
                    .unwrap_or_default(),
            ),
            Some("content_block_delta") => {
                let block = event["index"]
                    .as_u64()
                    .and_then(|index| blocks.get_mut(index as usize));
                let block = block.ok_or_else(|| Failure::garbled(&event))?;
                for field in ["text", "thinking", "partial_json"] {
                    if let Some(piece) = event["delta"][field].as_str()
                        && let Value::String(text) = block.entry(field).or_insert("".into())
                    {
                        text.push_str(piece);
                    }
                }
            }
            Some("message_delta") => stop_reason = event["delta"]["stop_reason"].clone(),
            Some("message_stop") => {
                return Ok(json!({"content": blocks, "stop_reason": stop_reason, "usage": usage}));
            }
            _ => {}
        }
    }
    Err(Failure::new(Fault::Passing, "its stream ended early"))
}
