//! An answer in Anthropic's Messages API.

use serde_json::{Value, json};

use super::{Answer, halves};
use crate::Vendor;

pub fn message(answer: &Answer) -> Value {
    let mut blocks = Vec::new();
    if let Some(seal) = answer.seal_of(Vendor::Anthropic) {
        blocks.push(json!({"type": "thinking", "thinking": "", "signature": seal}));
        blocks.push(json!({"type": "redacted_thinking", "data": seal}));
    }
    if let Some(thinking) = &answer.reasoning {
        blocks.push(json!({"type": "thinking", "thinking": thinking}));
    }
    if !answer.text.is_empty() {
        blocks.push(json!({"type": "text", "text": answer.text}));
    }
    for call in &answer.tool_calls {
        let input = &call.arguments;
        blocks.push(json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input}));
    }
    let usage = answer.usage.map(|usage| {
        json!({
            "input_tokens": usage.input_tokens - usage.cached_tokens - usage.written_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": usage.written_tokens,
            "output_tokens": usage.output_tokens,
        })
    });
    json!({
        "type": "message",
        "content": blocks,
        "stop_reason": answer.finish(["end_turn", "max_tokens", "refusal", "tool_use"]),
        "usage": usage,
    })
}

pub fn events(message: &Value) -> Vec<Value> {
    let mut first_usage = message["usage"].clone();
    first_usage["output_tokens"] = 1.into();
    let mut events = vec![
        json!({"type": "message_start", "message": {"content": [], "usage": first_usage}}),
        json!({"type": "ping"}),
    ];
    let blocks = message["content"].as_array().into_iter().flatten();
    for (index, block) in blocks.enumerate() {
        events.extend(block_events(index, block));
    }
    events.push(json!({
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"]},
        "usage": {"output_tokens": message["usage"]["output_tokens"]},
    }));
    events.push(json!({"type": "message_stop"}));
    events
}

/// The events that send one block of content: empty at first, and then in pieces.
fn block_events(index: usize, block: &Value) -> Vec<Value> {
    let mut empty = block.clone();
    let mut deltas = Vec::new();
    for field in ["text", "thinking", "signature"] {
        if let Some(text) = block[field].as_str() {
            empty[field] = "".into();
            let delta = |piece| json!({"type": format!("{field}_delta"), field: piece});
            deltas.extend(halves(text).map(delta));
        }
    }
    if let Some(input) = block.get("input") {
        empty["input"] = json!({});
        let delta = |piece| json!({"type": "input_json_delta", "partial_json": piece});
        deltas.extend(halves(&input.to_string()).map(delta));
    }
    let mut events =
        vec![json!({"type": "content_block_start", "index": index, "content_block": empty})];
    for delta in deltas {
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
    }
    events.push(json!({"type": "content_block_stop", "index": index}));
    events
}
