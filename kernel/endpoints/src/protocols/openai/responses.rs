//! The Responses API. Nothing is stored on the server, so each request holds the whole conversation.

use coevo_core::abi::{Finish, Image, Message, ToolCall, ToolChoice, ToolSpec, Usage};
use coevo_core::service::model::Completion;
use serde_json::{Value, json};

use super::chat::{MAX_COMPLETION_TOKENS, MAX_TOKENS};
use crate::failure::{Failure, Fault};
use crate::protocols::json::{
    arguments, arguments_text, cache_usage, content, count, is_unchanged, items, schema, string,
    vendor_turn, without_unset,
};
use crate::protocols::{Body, Call};
use crate::target::Target;

pub const PATH: &str = "/responses";
/// The server refuses a lower limit.
pub const LEAST_MAX_TOKENS: u32 = 16;

/// The API has no stop strings, so coevo cuts the reply itself.
pub fn body(target: &Target, call: &Call) -> Body {
    let request = call.request;
    let mut input = Vec::new();
    for (index, message) in request.messages.iter().enumerate() {
        input.extend(input_items(
            message,
            items(call.vendor_data(index, "output")),
        ));
    }
    let effort = |on| json!({"effort": if on { "medium" } else { "none" }});
    let mut body = json!({
        "model": target.model,
        "input": input,
        "max_output_tokens": request.max_tokens.map(|limit| limit.max(LEAST_MAX_TOKENS)),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "tools": request.tools.iter().map(tool).collect::<Vec<_>>(),
        "tool_choice": request.tool_choice.as_ref().map(tool_choice),
        "text": request.response_format.as_ref().map(|format| json!({"format": format})),
        "reasoning": target.settings.thinking.map(effort),
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "stream": call.is_streamed.then_some(true),
    });
    // A model may be moved here from Chat Completions, where these fields have other names.
    for (name, value) in target.settings.extra.clone() {
        match name.as_str() {
            "reasoning_effort" => body["reasoning"] = json!({"effort": value}),
            "verbosity" if body["text"].is_object() => body["text"]["verbosity"] = value,
            "verbosity" => body["text"] = json!({"verbosity": value}),
            MAX_TOKENS | MAX_COMPLETION_TOKENS => body["max_output_tokens"] = value,
            _ => body[name] = value,
        }
    }
    without_unset(body)
}

/// The items of `message`. They were `written` so if it is a reply of the model.
fn input_items(message: &Message, written: &[Value]) -> Vec<Value> {
    // Reasoning is bound to the items that followed it, so it cannot go back with others.
    if !written.is_empty() && is_unchanged(message, &read_output(written).reply) {
        return written.to_vec();
    }
    let content = content(message, "input_text", image);
    if message.role == "tool" {
        let id = &message.tool_call_id;
        return vec![json!({"type": "function_call_output", "call_id": id, "output": content})];
    }
    let mut all = Vec::new();
    if !message.content.is_empty() || message.tool_calls.is_empty() {
        all.push(json!({"role": message.role, "content": content}));
    }
    for call in &message.tool_calls {
        all.push(json!({
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": arguments_text(call),
        }));
    }
    all
}

fn tool(tool: &ToolSpec) -> Value {
    json!({
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": schema(tool),
        // Otherwise the server makes every optional argument a required one.
        "strict": false,
    })
}

fn tool_choice(choice: &ToolChoice) -> Value {
    match choice {
        ToolChoice::Name(name) => json!({"type": "function", "name": name}),
        word => json!(word),
    }
}

fn image(image: &Image) -> Value {
    let detail = image.detail.as_deref().unwrap_or("auto");
    json!({"type": "input_image", "image_url": image.url, "detail": detail})
}

pub fn completion(response: &Value) -> Result<Completion, Failure> {
    if let Some(failure) = Failure::within(response) {
        return Err(failure);
    }
    let output = items(&response["output"]);
    let mut completion = read_output(output);
    let reply = &mut completion.reply;
    let cut_by = response["incomplete_details"]["reason"].as_str();
    match (response["status"].as_str(), cut_by) {
        (_, Some("max_output_tokens")) => reply.finish = Finish::Length,
        (_, Some("content_filter")) => reply.finish = Finish::Filtered,
        (_, Some(other)) => reply.finish = Finish::Other(other.into()),
        (None | Some("completed"), None) => {}
        (Some(status), None) => {
            let message = format!("it broke off its reply as `{status}`");
            return Err(Failure::new(Fault::Transient, message));
        }
    }
    let usage = &response["usage"];
    reply.usage = Usage {
        input_tokens: count(&usage["input_tokens"]),
        output_tokens: count(&usage["output_tokens"]),
        estimated: false,
    };
    completion.cache = cache_usage(&usage["input_tokens_details"]);
    let kept: Option<Vec<_>> = output.iter().map(as_input).collect();
    completion.vendor_turn = kept.map(|items| vendor_turn(json!({"output": items})));
    Ok(completion)
}

/// The text, the summary of the reasoning and the tool calls in the items of an `output`.
fn read_output(output: &[Value]) -> Completion {
    let mut completion = Completion::default();
    let reply = &mut completion.reply;
    for item in output {
        match item["type"].as_str() {
            Some("message") => {
                for part in items(&item["content"]) {
                    reply.text += &string(&part["text"]);
                    if part["type"] == "refusal" {
                        reply.finish = Finish::Filtered;
                    }
                }
            }
            Some("reasoning") => {
                for part in items(&item["summary"])
                    .iter()
                    .chain(items(&item["content"]))
                {
                    completion.reasoning += &string(&part["text"]);
                }
            }
            Some("function_call") => reply.tool_calls.push(ToolCall {
                id: string(&item["call_id"]),
                name: string(&item["name"]),
                arguments: arguments(&item["arguments"]),
            }),
            _ => {}
        }
    }
    completion
}

/// An output `item` in the form in which the server takes it back, if it does.
fn as_input(item: &Value) -> Option<Value> {
    if item["type"] != "reasoning" {
        let mut fields = item.as_object()?.clone();
        fields.retain(|_, value| !value.is_null());
        return Some(fields.into());
    }
    Some(json!({
        "type": "reasoning",
        "id": item["id"],
        "summary": items(&item["summary"]),
        "encrypted_content": item["encrypted_content"].as_str()?,
    }))
}

/// The whole response, if `event` is the last of its stream.
pub fn end_of_stream(mut event: Value) -> Result<Option<Value>, Failure> {
    match event["type"].as_str() {
        Some("response.completed" | "response.incomplete" | "response.failed") => {
            Ok(Some(event["response"].take()))
        }
        Some("error") => Failure::within(&json!({"error": event})).map_or(Ok(None), Err),
        _ => Ok(None),
    }
}
