//! Reading a Messages response, and assembling one from a stream.

use coevo_core::abi::{Finish, ToolCall, Usage};
use coevo_core::service::model::{CacheUsage, Completion};
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::protocols::StreamDecoder;
use crate::protocols::json::{append, arguments, count, string, vendor_turn};

pub fn completion(message: &Value) -> Result<Completion, Failure> {
    if let Some(failure) = Failure::within(message) {
        return Err(failure);
    }
    let Some(blocks) = message["content"].as_array() else {
        return Err(Failure::garbled(message));
    };
    let usage = &message["usage"];
    let mut completion = read_blocks(blocks);
    completion.cache = CacheUsage {
        read_tokens: count(&usage["cache_read_input_tokens"]),
        written_tokens: count(&usage["cache_creation_input_tokens"]),
    };
    completion.reply.finish = finish(&message["stop_reason"]);
    completion.reply.usage = Usage {
        input_tokens: count(&usage["input_tokens"])
            .saturating_add(completion.cache.read_tokens)
            .saturating_add(completion.cache.written_tokens),
        output_tokens: count(&usage["output_tokens"]),
        estimated: false,
    };
    if blocks.iter().any(is_opaque) {
        // The server may write a blank block of text, and refuses to take one back.
        let is_blank = |block: &Value| block["text"].as_str().is_some_and(|t| t.trim().is_empty());
        let kept: Vec<_> = blocks.iter().filter(|block| !is_blank(block)).collect();
        completion.vendor_turn = Some(vendor_turn(json!({"content": kept})));
    }
    Ok(completion)
}

/// The text, the reasoning and the tool calls in a message's `blocks`.
pub fn read_blocks(blocks: &[Value]) -> Completion {
    let mut completion = Completion::default();
    let reply = &mut completion.reply;
    for block in blocks {
        match block["type"].as_str() {
            Some("text") => reply.text += &string(&block["text"]),
            Some("thinking") => completion.reasoning += &string(&block["thinking"]),
            Some("tool_use") => reply.tool_calls.push(ToolCall {
                id: string(&block["id"]),
                name: string(&block["name"]),
                arguments: arguments(&block["input"]),
            }),
            _ => {}
        }
    }
    completion
}

/// Whether `block` holds something that a reply's text and calls do not.
pub fn is_opaque(block: &Value) -> bool {
    !matches!(block["type"].as_str(), Some("text" | "tool_use"))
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

/// What has arrived so far of a streamed message.
#[derive(Default)]
pub struct PartialMessage {
    blocks: Vec<Map<String, Value>>,
    usage: Map<String, Value>,
    stop_reason: Value,
}

impl StreamDecoder for PartialMessage {
    fn push(&mut self, event: Value) -> Result<Option<Value>, Failure> {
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
                for block in &mut self.blocks {
                    // A stream spells out a call's arguments as text.
                    if let Some(written) = block.remove("partial_json") {
                        block.insert("input".into(), arguments(&written));
                    }
                }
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
        for field in ["text", "thinking", "signature", "partial_json"] {
            if let Some(piece) = event["delta"][field].as_str() {
                append(block, field, piece);
            }
        }
        Ok(())
    }
}
