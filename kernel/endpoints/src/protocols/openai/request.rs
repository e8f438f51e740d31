//! The body of a Chat Completions request.

use coevo_core::abi::{Message, ToolCall, ToolSpec};
use serde_json::{Value, json};

use super::{Dialect, MAX_COMPLETION_TOKENS, MAX_TOKENS};
use crate::protocols::json::{schema, without_unset};
use crate::protocols::{Body, Call};
use crate::target::Target;

/// OpenAI takes no more stop strings than this. coevo applies the rest to the reply itself.
const MAX_STOPS: usize = 4;

pub fn body(target: &Target, dialect: Dialect, call: &Call) -> Body {
    let request = call.request;
    let limit_name = match dialect {
        Dialect::OpenAi => MAX_COMPLETION_TOKENS,
        _ => MAX_TOKENS,
    };
    let mut messages: Vec<_> = request.messages.iter().map(message).collect();
    if call.prefilled
        && dialect == Dialect::DeepSeek
        && let Some(last) = messages.last_mut()
    {
        last["prefix"] = true.into();
    }
    let mut body = json!({
        "model": target.model,
        "messages": messages,
        limit_name: request.max_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "stop": request.stop.iter().take(MAX_STOPS).collect::<Vec<_>>(),
        "tools": request.tools.iter().map(tool).collect::<Vec<_>>(),
    });
    if call.prefilled && dialect == Dialect::Vllm {
        body["continue_final_message"] = true.into();
        body["add_generation_prompt"] = false.into();
    }
    if let Some(on) = target.settings.thinking {
        set_thinking(&mut body, dialect, on);
    }
    without_unset(body)
}

/// Turns reasoning on or off, with the fields that `dialect` reads.
fn set_thinking(body: &mut Value, dialect: Dialect, on: bool) {
    let effort = if on { "medium" } else { "none" };
    // Chat templates differ in which of these they read.
    let switches = json!({"enable_thinking": on, "thinking": on});
    match dialect {
        Dialect::Vllm | Dialect::LlamaCpp => body["chat_template_kwargs"] = switches,
        Dialect::DeepSeek => {
            body["thinking"] = json!({"type": if on { "enabled" } else { "disabled" }});
        }
        Dialect::OpenRouter => body["reasoning"] = json!({"effort": effort}),
        Dialect::OpenAi | Dialect::Ollama | Dialect::Gemini => {
            body["reasoning_effort"] = effort.into();
        }
        Dialect::Generic => {
            body["chat_template_kwargs"] = switches;
            body["reasoning_effort"] = effort.into();
        }
    }
}

fn message(message: &Message) -> Value {
    let mut value = json!({"role": message.role, "content": message.content});
    if let Some(id) = &message.tool_call_id {
        value["tool_call_id"] = id.as_str().into();
    }
    if !message.tool_calls.is_empty() {
        value["tool_calls"] = message.tool_calls.iter().map(tool_call).collect();
    }
    value
}

fn tool_call(call: &ToolCall) -> Value {
    let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
    json!({"id": call.id, "type": "function", "function": function})
}

fn tool(tool: &ToolSpec) -> Value {
    let function =
        json!({"name": tool.name, "description": tool.description, "parameters": schema(tool)});
    json!({"type": "function", "function": function})
}
