//! Taking apart a model's answer: where it stops, and the tools that it calls.

use coevo_core::abi::ToolCall;
use coevo_core::reply::THINK_OPEN;
use serde_json::Value;

const CALL_OPEN: &str = "<tool_call>";
const CALL_CLOSE: &str = "</tool_call>";

/// Whether the template has left the model in the middle of its reasoning.
pub fn opens_reasoning(prompt: &str) -> bool {
    prompt.trim_end().ends_with(THINK_OPEN)
}

/// Where the first of `stops` begins.
pub fn first_stop(text: &str, stops: &[String]) -> Option<usize> {
    stops
        .iter()
        .filter(|stop| !stop.is_empty())
        .filter_map(|stop| text.find(stop))
        .min()
}

/// Takes the tool calls out of `text`, and returns the remaining text with them. Qwen writes each
/// call in tags, and Llama 3 writes one as its whole reply. A malformed call stays in the text.
pub fn split_tool_calls(text: &str) -> (String, Vec<ToolCall>) {
    if let Some(call) = parse_call(text, 0) {
        return (String::new(), vec![call]);
    }
    let mut parts = text.split(CALL_OPEN);
    let mut rest = parts.next().unwrap_or_default().to_owned();
    let mut calls = Vec::new();
    for part in parts {
        if let Some((json, after)) = part.split_once(CALL_CLOSE)
            && let Some(call) = parse_call(json, calls.len())
        {
            calls.push(call);
            rest += after;
        } else {
            rest.extend([CALL_OPEN, part]);
        }
    }
    if !calls.is_empty() {
        rest = rest.trim().into();
    }
    (rest, calls)
}

fn parse_call(json: &str, index: usize) -> Option<ToolCall> {
    let call: Value = serde_json::from_str(json).ok()?;
    Some(ToolCall {
        id: format!("call_{index}"),
        name: call["name"].as_str()?.into(),
        arguments: call.get("arguments").or(call.get("parameters"))?.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn well_formed_calls_leave_the_text() {
        let (text, calls) = split_tool_calls(
            "a<tool_call>\n{\"name\": \"f\", \"arguments\": {\"x\": 1}}\n</tool_call><tool_call>{",
        );
        assert_eq!(
            (&*text, &*calls[0].name, &calls[0].arguments["x"]),
            ("a<tool_call>{", "f", &1.into())
        );
        assert_eq!(
            split_tool_calls(r#"{"name": "g", "parameters": {}}"#).1[0].name,
            "g"
        );
        assert_eq!(
            split_tool_calls(r#"{"name": "Ada"}"#),
            (r#"{"name": "Ada"}"#.into(), vec![])
        );
    }
}
