//! The OpenAI chat protocol, in each server's dialect.

use coevo_core::abi::{Finish, Message, Reply, ToolCall, ToolSpec, Usage};
use coevo_core::service::model::{Completion, Request};
use serde_json::{Value, json};

use crate::failure::{Failure, Fault};
use crate::server::Server;
use crate::target::Target;

/// OpenAI takes no more stop strings than this. The rest are applied to the reply.
const MOST_STOPS: usize = 4;

/// `prefilled` says that the last message is the start of the reply.
pub fn url(target: &Target, prefilled: bool) -> String {
    match target.server {
        Server::DeepSeek if prefilled => format!(
            "{}/beta/chat/completions",
            target.root().trim_end_matches("/beta")
        ),
        _ => target.url("chat/completions"),
    }
}

/// A request's body, where null stands for a field to leave out.
pub fn body(target: &Target, request: &Request, prefilled: bool) -> Value {
    let server = target.server;
    let limit = if server == Server::OpenAi {
        "max_completion_tokens"
    } else {
        "max_tokens"
    };
    let mut messages: Vec<_> = request.messages.iter().map(message).collect();
    if let Some(last) = messages
        .last_mut()
        .filter(|_| prefilled && server == Server::DeepSeek)
    {
        last["prefix"] = true.into();
    }
    let mut body = json!({
        "model": target.model,
        "messages": messages,
        limit: request.max_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "stop": request.stop.iter().take(MOST_STOPS).collect::<Vec<_>>(),
        "tools": request.tools.iter().map(tool).collect::<Vec<_>>(),
    });
    if prefilled && server == Server::Vllm {
        body["continue_final_message"] = true.into();
        body["add_generation_prompt"] = false.into();
    }
    if let Some(on) = target.settings.thinking {
        let effort = if on { "medium" } else { "none" };
        // Chat templates differ in which of these they read.
        let switches = json!({"enable_thinking": on, "thinking": on});
        match server {
            Server::Vllm | Server::LlamaCpp => body["chat_template_kwargs"] = switches,
            Server::DeepSeek => {
                body["thinking"] = json!({"type": if on { "enabled" } else { "disabled" }})
            }
            Server::OpenRouter => body["reasoning"] = json!({"effort": effort}),
            Server::Generic => {
                body["chat_template_kwargs"] = switches;
                body["reasoning_effort"] = effort.into();
            }
            _ => body["reasoning_effort"] = effort.into(),
        }
    }
    body
}

fn message(message: &Message) -> Value {
    let mut value = json!({"role": message.role, "content": message.content});
    if let Some(id) = &message.tool_call_id {
        value["tool_call_id"] = id.as_str().into();
    }
    if !message.tool_calls.is_empty() {
        let call = |call: &ToolCall| {
            let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
            json!({"id": call.id, "type": "function", "function": function})
        };
        value["tool_calls"] = message.tool_calls.iter().map(call).collect();
    }
    value
}

fn tool(tool: &ToolSpec) -> Value {
    let function =
        json!({"name": tool.name, "description": tool.description, "parameters": schema(tool)});
    json!({"type": "function", "function": function})
}

/// The JSON Schema of a tool's arguments. Both protocols want one even where there are none.
pub fn schema(tool: &ToolSpec) -> Value {
    let given = tool
        .parameters
        .as_object()
        .is_some_and(|schema| !schema.is_empty());
    if given {
        tool.parameters.clone()
    } else {
        json!({"type": "object", "properties": {}})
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

pub fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

pub fn parse(body: &str) -> Result<Completion, Failure> {
    let response: Value = serde_json::from_str(body).map_err(|_| Failure::garbled(body))?;
    let choice = &response["choices"][0];
    if let Some(failure) = Failure::within(&response).or_else(|| Failure::within(choice)) {
        return Err(failure);
    }
    let message = &choice["message"];
    let finish = match choice["finish_reason"].as_str() {
        _ if message["refusal"]
            .as_str()
            .is_some_and(|refusal| !refusal.is_empty()) =>
        {
            Finish::Filtered
        }
        None if !message.is_object() => return Err(Failure::garbled(response)),
        None | Some("stop") => Finish::Stop,
        Some("length") => Finish::Length,
        Some("tool_calls") => Finish::ToolCalls,
        Some("content_filter") => Finish::Filtered,
        Some(reason @ ("error" | "insufficient_system_resource")) => {
            return Err(Failure::new(
                Fault::Passing,
                format!("it broke off its reply with `{reason}`"),
            ));
        }
        Some(other) => Finish::Other(other.into()),
    };
    let text = match &message["content"] {
        Value::Array(parts) => parts
            .iter()
            .filter_map(|part| part["text"].as_str())
            .collect(),
        content => string(content),
    };
    let calls = message["tool_calls"]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate();
    let tool_calls = calls.map(|(index, call)| ToolCall {
        id: call["id"]
            .as_str()
            .filter(|id| !id.is_empty())
            .map_or_else(|| format!("call_{index}"), Into::into),
        name: string(&call["function"]["name"]),
        arguments: arguments(&call["function"]["arguments"]),
    });

    let count = |name| response["usage"][name].as_u64().unwrap_or(0);
    let input_tokens = count("prompt_tokens");
    // Some servers count reasoning only in the total.
    let output_tokens =
        count("completion_tokens").max(count("total_tokens").saturating_sub(input_tokens));
    let usage = Usage {
        input_tokens,
        output_tokens,
        estimated: false,
    };
    Ok(Completion {
        reply: Reply {
            text,
            finish,
            tool_calls: tool_calls.collect(),
            usage,
        },
        reasoning: message["reasoning_content"]
            .as_str()
            .or(message["reasoning"].as_str())
            .unwrap_or_default()
            .into(),
        sampled: None,
    })
}
