//! An answer in OpenAI's Responses API.

use serde_json::{Value, json};

use super::Answer;

pub fn response(answer: &Answer) -> Value {
    let seal = answer.seal.as_ref().map_or("", |seal| &seal.text);
    let mut output = Vec::new();
    if answer.seal.is_some() || answer.reasoning.is_some() {
        let part = |text| json!({"type": "summary_text", "text": text});
        output.push(json!({
            "type": "reasoning",
            "id": format!("rs_{seal}"),
            "status": "completed",
            "summary": answer.reasoning.iter().map(part).collect::<Vec<_>>(),
            "encrypted_content": seal,
        }));
    }
    if !answer.text.is_empty() {
        output.push(json!({
            "type": "message",
            "id": format!("msg_{seal}"),
            "role": "assistant",
            "phase": null,
            "content": [{"type": "output_text", "text": answer.text, "annotations": []}],
        }));
    }
    for call in &answer.tool_calls {
        output.push(json!({
            "type": "function_call",
            "id": format!("fc_{seal}"),
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments.to_string(),
        }));
    }
    let usage = answer.usage.map(|usage| {
        json!({
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cached_tokens,
                "cache_write_tokens": usage.written_tokens,
            },
            "output_tokens": usage.output_tokens,
        })
    });
    let reason = answer.finish(["", "max_output_tokens", "content_filter", ""]);
    json!({
        "object": "response",
        "status": if reason.is_empty() { "completed" } else { "incomplete" },
        "incomplete_details": (!reason.is_empty()).then(|| json!({"reason": reason})),
        "error": null,
        "output": output,
        "usage": usage,
    })
}

pub fn events(response: &Value) -> Vec<Value> {
    let begun = json!({"object": "response", "status": "in_progress", "output": []});
    let mut events = vec![json!({"type": "response.created", "response": begun})];
    for item in response["output"].as_array().into_iter().flatten() {
        events.push(json!({"type": "response.output_item.done", "item": item}));
    }
    let status = response["status"].as_str().unwrap_or_default();
    events.push(json!({"type": format!("response.{status}"), "response": response}));
    events
}
