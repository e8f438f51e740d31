//! An answer in OpenAI's Chat Completions API.

use serde_json::{Value, json};

use super::{Answer, halves};
use crate::Vendor;

pub fn completion(answer: &Answer) -> Value {
    let mut calls = Vec::new();
    for call in &answer.tool_calls {
        let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
        calls.push(json!({"id": call.id, "type": "function", "function": function}));
    }
    if let Some(seal) = answer.seal_of(Vendor::Gemini)
        && let Some(first) = calls.first_mut()
    {
        first["extra_content"] = json!({"google": {"thought_signature": seal}});
    }
    let reasoning = answer
        .seal_of(Vendor::DeepSeek)
        .or(answer.reasoning.as_deref());
    let mut message = json!({
        "role": "assistant",
        "content": Some(&answer.text).filter(|text| !text.is_empty()),
        "reasoning_content": reasoning,
        "tool_calls": Some(calls).filter(|calls| !calls.is_empty()),
    });
    if let Some(seal) = answer.seal_of(Vendor::OpenRouter) {
        let detail = json!({"type": "reasoning.text", "index": 0, "text": seal, "signature": seal});
        message["reasoning_details"] = json!([detail]);
    }
    let usage = answer.usage.map(|usage| {
        json!({
            "prompt_tokens": usage.input_tokens,
            "prompt_tokens_details": {
                "cached_tokens": usage.cached_tokens,
                "cache_write_tokens": usage.written_tokens,
            },
            "completion_tokens": usage.output_tokens,
        })
    });
    let finish = answer.finish(["stop", "length", "content_filter", "tool_calls"]);
    json!({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})
}

/// The chunks of a stream. Gemini gives each call whole, and with no index.
pub fn chunks(completion: &Value, is_gemini: bool, wants_usage: bool) -> Vec<Value> {
    let choice = &completion["choices"][0];
    let message = &choice["message"];
    let mut deltas = vec![json!({"role": "assistant"})];
    for field in ["reasoning_content", "content"] {
        if let Some(text) = message[field].as_str() {
            deltas.extend(halves(text).map(|piece| json!({field: piece})));
        }
    }
    let detail = &message["reasoning_details"][0];
    if let Some(text) = detail["text"].as_str() {
        let delta = |field: &str, piece: Value| json!({"reasoning_details": [{"type": detail["type"], "index": 0, field: piece}]});
        deltas.extend(halves(text).map(|piece| delta("text", piece.into())));
        deltas.push(delta("signature", detail["signature"].clone()));
    }
    for (index, call) in message["tool_calls"]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
    {
        if is_gemini {
            deltas.push(json!({"tool_calls": [call]}));
            continue;
        }
        let function = json!({"name": call["function"]["name"], "arguments": ""});
        let opening = json!({"index": index, "id": call["id"], "function": function});
        deltas.push(json!({"tool_calls": [opening]}));
        for piece in halves(call["function"]["arguments"].as_str().unwrap_or_default()) {
            let piece = json!({"index": index, "function": {"arguments": piece}});
            deltas.push(json!({"tool_calls": [piece]}));
        }
    }

    let chunk = |delta| json!({"choices": [{"delta": delta, "finish_reason": null}]});
    let mut chunks: Vec<_> = deltas.into_iter().map(chunk).collect();
    chunks.push(json!({"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}]}));
    if wants_usage {
        chunks.push(json!({"choices": [], "usage": completion["usage"]}));
    }
    chunks
}
