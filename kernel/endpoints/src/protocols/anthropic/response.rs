//! Reading a Messages response, and assembling one from a stream.

use coevo_core::abi::{Finish, Reply, ToolCall, Usage};
use coevo_core::service::model::Completion;
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::protocols::StreamDecoder;
use crate::protocols::json::{arguments, string};

pub fn completion(message: &Value) -> Result<Completion, Failure> {
    if let Some(failure) = Failure::within(message) {
        return Err(failure);
    }
    let Some(blocks) = message["content"].as_array() else {
        return Err(Failure::garbled(message));
    };
    let mut text = String::new();
    let mut reasoning = String::new();
    let mut tool_calls = Vec::new();
    for block in blocks {
        match block["type"].as_str() {
            Some("text") => text += &string(&block["text"]),
            Some("thinking") => reasoning += &string(&block["thinking"]),
            Some("tool_use") => tool_calls.push(ToolCall {
                id: string(&block["id"]),
                name: string(&block["name"]),
                // A stream spells out the arguments as text, in `partial_json`.
                arguments: arguments(block.get("partial_json").unwrap_or(&block["input"])),
            }),
            _ => {}
        }
    }
    Ok(Completion {
        reply: Reply {
            text,
            finish: finish(&message["stop_reason"]),
            tool_calls,
            usage: usage(&message["usage"]),
        },
        reasoning,
        ..Completion::default()
    })
}

fn finish(stop_reason: &Value) -> Finish {
    match stop_reason.as_str() {
        None | Some("end_turn" | "stop_sequence") => Finish::Stop,
        Some("max_tokens" | "model_context_window_exceeded") => Finish::Length,
        Some("tool_use") => Finish::ToolCalls,
        Some("refusal") => Finish::Filtered,
        Some(other) => Finish::Other(other.into()),
    }
}

fn usage(usage: &Value) -> Usage {
    let count = |name| usage[name].as_u64().unwrap_or(0);
    Usage {
        input_tokens: count("input_tokens")
            .saturating_add(count("cache_read_input_tokens"))
            .saturating_add(count("cache_creation_input_tokens")),
        output_tokens: count("output_tokens"),
        estimated: false,
    }
}

/// What has arrived so far of a streamed message.
#[derive(Default)]
pub struct PartialMessage {
    blocks: Vec<Map<String, Value>>,
    usage: Map<String, Value>,
    stop_reason: Value,
}

impl StreamDecoder for PartialMessage {
    fn push(&mut self, data: &str) -> Result<Option<Value>, Failure> {
        let event: Value = serde_json::from_str(data).map_err(|_| Failure::garbled(data))?;
        if let Some(failure) = Failure::within(&event) {
            return Err(failure);
        }
        self.update_usage(&event["message"]["usage"]);
        self.update_usage(&event["usage"]);
        match event["type"].as_str() {
            Some("content_block_start") => {
                let block = event["content_block"].as_object().cloned();
                self.blocks.push(block.unwrap_or_default());
            }
            Some("content_block_delta") => self.extend_block(&event)?,
            Some("message_delta") => self.stop_reason = event["delta"]["stop_reason"].clone(),
            Some("message_stop") => {
                return Ok(Some(json!({
                    "content": self.blocks,
                    "stop_reason": self.stop_reason,
                    "usage": self.usage,
                })));
            }
            _ => {}
        }
        Ok(None)
    }
}

impl PartialMessage {
    /// The counts in a stream are running totals, so a later one replaces an earlier one.
    fn update_usage(&mut self, counts: &Value) {
        for (name, count) in counts.as_object().into_iter().flatten() {
            if count.is_u64() {
                self.usage.insert(name.clone(), count.clone());
            }
        }
    }

    /// Appends the text in a `content_block_delta` event to the block that it names.
    fn extend_block(&mut self, event: &Value) -> Result<(), Failure> {
        let block = event["index"]
            .as_u64()
            .and_then(|index| self.blocks.get_mut(index as usize))
            .ok_or_else(|| Failure::garbled(event))?;
        for field in ["text", "thinking", "partial_json"] {
            if let Some(piece) = event["delta"][field].as_str()
                && let Value::String(text) = block.entry(field).or_insert("".into())
            {
                text.push_str(piece);
            }
        }
        Ok(())
    }
}
