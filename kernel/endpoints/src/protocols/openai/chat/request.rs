//! The body of a Chat Completions request.

use coevo_core::abi::{Image, Message, ResponseFormat, ToolCall, ToolChoice, ToolSpec};
use serde_json::{Value, json};

use super::{EXTRA_CONTENT, MAX_COMPLETION_TOKENS, MAX_TOKENS, REASONING_CONTENT};
use crate::protocols::json::{arguments_text, content, mark_for_cache, schema, without_unset};
use crate::protocols::openai::{Dialect, EMPTY_REASONING, NO_REASONING, STAND_IN_SIGNATURE};
use crate::protocols::{Body, Call};
use crate::target::Target;

/// OpenAI takes no more stop strings than this. coevo applies the rest to the reply itself.
const MAX_STOPS: usize = 4;
/// What Gemini takes as the signature of a tool call that it did not write.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub fn body(target: &Target, dialect: Dialect, call: &Call) -> Body {
    let request = call.request;
    let limit_name = match dialect {
        Dialect::OpenAi | Dialect::Azure => MAX_COMPLETION_TOKENS,
        _ => MAX_TOKENS,
    };
    let mut messages = Vec::new();
    for (index, each) in request.messages.iter().enumerate() {
        messages.push(message(each, index, call));
    }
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
        "tool_choice": request.tool_choice.as_ref().map(tool_choice),
        "response_format": request.response_format.as_ref().map(response_format),
    });
    if call.prefilled && dialect == Dialect::Vllm {
        body["continue_final_message"] = true.into();
        body["add_generation_prompt"] = false.into();
    }
    if let Some(on) = target.settings.thinking {
        set_thinking(&mut body, dialect, on);
    }
    if call.is_streamed {
        body["stream"] = true.into();
        body["stream_options"] = json!({"include_usage": true});
    }
    let mut body = without_unset(body);
    body.extend(target.settings.extra.clone());
    if call.quirks.contains(&NO_REASONING) {
        body.insert("reasoning_effort".into(), "none".into());
    }
    body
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
        Dialect::OpenAi | Dialect::Azure | Dialect::Ollama | Dialect::Gemini => {
            body["reasoning_effort"] = effort.into();
        }
        Dialect::Generic => {
            body["chat_template_kwargs"] = switches;
            body["reasoning_effort"] = effort.into();
        }
    }
}

/// Writes `message`, which has this `index` in `call`, with all that its vendor wants back.
fn message(message: &Message, index: usize, call: &Call) -> Value {
    let mut value = json!({"role": message.role, "content": content(message, "text", image)});
    if let Some(id) = &message.tool_call_id {
        value["tool_call_id"] = id.as_str().into();
    }
    if call.cache_marks.contains(&index) {
        mark_for_cache(&mut value["content"]);
    }
    if message.role == "assistant" && call.quirks.contains(&EMPTY_REASONING) {
        value[REASONING_CONTENT] = "".into();
    }
    for (name, field) in call
        .vendor_data(index, "message")
        .as_object()
        .into_iter()
        .flatten()
    {
        value[name] = field.clone();
    }

    let signatures = call.vendor_data(index, "calls");
    let write = |each: &ToolCall| tool_call(each, &signatures[&each.id]);
    let mut calls: Vec<_> = message.tool_calls.iter().map(write).collect();
    // Of parallel calls, Gemini signs and checks only the first.
    if let Some(first) = calls.first_mut()
        && first.get(EXTRA_CONTENT).is_none()
        && call.quirks.contains(&STAND_IN_SIGNATURE)
    {
        first[EXTRA_CONTENT] = json!({"google": {"thought_signature": UNSIGNED}});
    }
    if !calls.is_empty() {
        value["tool_calls"] = calls.into();
    }
    value
}

fn tool_call(call: &ToolCall, extra_content: &Value) -> Value {
    let function = json!({"name": call.name, "arguments": arguments_text(call)});
    let mut value = json!({"id": call.id, "type": "function", "function": function});
    if !extra_content.is_null() {
        value[EXTRA_CONTENT] = extra_content.clone();
    }
    value
}

fn tool(tool: &ToolSpec) -> Value {
    let function =
        json!({"name": tool.name, "description": tool.description, "parameters": schema(tool)});
    json!({"type": "function", "function": function})
}

fn tool_choice(choice: &ToolChoice) -> Value {
    match choice {
        ToolChoice::Name(name) => json!({"type": "function", "function": {"name": name}}),
        word => json!(word),
    }
}

fn response_format(format: &ResponseFormat) -> Value {
    let ResponseFormat::JsonSchema {
        name,
        schema,
        strict,
    } = format
    else {
        return json!(format);
    };
    let schema = json!({"name": name, "schema": schema, "strict": strict});
    json!({"type": "json_schema", "json_schema": schema})
}

fn image(image: &Image) -> Value {
    let source = without_unset(json!({"url": image.url, "detail": image.detail}));
    json!({"type": "image_url", "image_url": source})
}
