//! The body of a Messages request.

use coevo_core::abi::{Image, Message, ResponseFormat, ToolCall, ToolChoice, ToolSpec};
use coevo_core::service::model::Request;
use serde_json::{Value, json};

use super::{BUDGETED_THINKING, response};
use crate::protocols::json::{content, is_unchanged, items, mark_for_cache, schema, without_unset};
use crate::protocols::{Body, Call};
use crate::target::Target;

/// The protocol requires a token limit, and this is sent when the request has none.
pub const DEFAULT_MAX_TOKENS: u32 = 8192;
const MIN_THINKING_BUDGET: u32 = 1024;

fn max_tokens(request: &Request) -> u32 {
    request.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS)
}

pub fn body(target: &Target, call: &Call) -> Body {
    let request = call.request;
    // The protocol refuses a stop string that is all white space.
    let stops = request.stop.iter().filter(|stop| !stop.trim().is_empty());
    without_unset(json!({
        "model": target.model,
        "system": system(call),
        "messages": turns(call),
        "max_tokens": max_tokens(request),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "stop_sequences": stops.collect::<Vec<_>>(),
        "tools": request.tools.iter().map(tool).collect::<Vec<_>>(),
        "tool_choice": request.tool_choice.as_ref().map(tool_choice),
        "output_config": request.response_format.as_ref().and_then(output_config),
        "thinking": thinking(target, call),
        "stream": call.is_streamed.then_some(true),
    }))
}

fn system(call: &Call) -> Option<Value> {
    let mut texts = Vec::new();
    let mut is_marked = false;
    for (index, message) in call.request.messages.iter().enumerate() {
        if message.role == "system" {
            texts.push(message.content.as_str());
            is_marked = call.cache_marks.contains(&index);
        }
    }
    let mut system = Value::from(texts.join("\n\n"));
    if is_marked {
        mark_for_cache(&mut system);
    }
    (system != "").then_some(system)
}

fn thinking(target: &Target, call: &Call) -> Option<Value> {
    if !target.settings.thinking? {
        return Some(json!({"type": "disabled"}));
    }
    if !call.quirks.contains(&BUDGETED_THINKING) {
        return Some(json!({"type": "adaptive"}));
    }
    // The budget must be below the token limit.
    let max_tokens = max_tokens(call.request);
    let wanted = target.settings.reasoning_tokens.unwrap_or(max_tokens / 2);
    let budget = wanted
        .min(max_tokens.saturating_sub(1))
        .max(MIN_THINKING_BUDGET);
    (budget < max_tokens).then(|| json!({"type": "enabled", "budget_tokens": budget}))
}

/// The conversation. All the results of one round of tool calls are one turn of the user.
fn turns(call: &Call) -> Vec<Value> {
    let mut turns: Vec<Value> = Vec::new();
    let mut follows_result = false;
    for (index, message) in call.request.messages.iter().enumerate() {
        let mut content = match message.role.as_str() {
            "system" => continue,
            // The server refuses an empty turn, and joins the turns around a missing one.
            "assistant" if message.content.trim().is_empty() && message.tool_calls.is_empty() => {
                continue;
            }
            "assistant" => assistant_content(message, items(call.vendor_data(index, "content"))),
            "tool" => json!([tool_result(message)]),
            _ => content(message, "text", image),
        };
        if call.cache_marks.contains(&index) {
            mark_for_cache(&mut content);
        }
        let is_result = message.role == "tool";
        match turns
            .last_mut()
            .and_then(|turn| turn["content"].as_array_mut())
        {
            Some(results) if is_result && follows_result => results.push(content[0].take()),
            _ => {
                let role = if is_result { "user" } else { &message.role };
                turns.push(json!({"role": role, "content": content}));
            }
        }
        follows_result = is_result;
    }
    turns
}

/// The content of an assistant's `message`, whose blocks were `written` so if the model wrote it.
fn assistant_content(message: &Message, written: &[Value]) -> Value {
    if written.is_empty() && message.tool_calls.is_empty() {
        return message.content.as_str().into();
    }
    if is_unchanged(message, &response::read_blocks(written).reply) {
        return written.into();
    }
    let opaque = written.iter().filter(|block| response::is_opaque(block));
    let mut blocks: Vec<_> = opaque.cloned().collect();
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
    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments_object()})
}

fn tool_result(message: &Message) -> Value {
    let content = content(message, "text", image);
    json!({"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content})
}

fn tool_choice(choice: &ToolChoice) -> Value {
    match choice {
        ToolChoice::Required => json!({"type": "any"}),
        ToolChoice::Name(name) => json!({"type": "tool", "name": name}),
        word => json!({"type": word}),
    }
}

fn output_config(format: &ResponseFormat) -> Option<Value> {
    let ResponseFormat::JsonSchema { schema, .. } = format else {
        return None;
    };
    Some(json!({"format": {"type": "json_schema", "schema": schema}}))
}

fn image(image: &Image) -> Value {
    let source = image
        .data()
        .map(|data| json!({"type": "base64", "media_type": data.media_type, "data": data.base64}));
    json!({"type": "image", "source": source})
}
