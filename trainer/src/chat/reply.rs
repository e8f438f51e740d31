//! Taking apart a model's answer: where it stops, and the tools that it calls.

use coevo_core::abi::ToolCall;
use coevo_core::reply::THINK_OPEN;
use serde_json::Value;

pub const CALL_OPEN: &str = "<tool_call>";
pub const CALL_CLOSE: &str = "</tool_call>";
/// Mistral's token before a list of calls. Where it is a special token, decoding drops it.
pub const CALL_LIST: &str = "[TOOL_CALLS]";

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
/// call in tags, as SmolLM3 does. Llama 3 writes one as its whole reply, and Mistral a list of
/// them. A malformed call stays in the text.
pub fn split_tool_calls(text: &str) -> (String, Vec<ToolCall>) {
    if let Some(calls) = parse_whole_reply(text) {
        return (String::new(), calls);
    }
    let mut parts = text.split(CALL_OPEN);
    let mut rest = parts.next().unwrap_or_default().to_owned();
    let mut calls = Vec::new();
    for part in parts {
        if let Some((json, after)) = part.split_once(CALL_CLOSE)
            && let Ok(json) = serde_json::from_str(json)
            && let Some(call) = parse_call(&json, calls.len())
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

/// The calls of a reply that is nothing but one call, or a list of them.
fn parse_whole_reply(text: &str) -> Option<Vec<ToolCall>> {
    let json = text.trim_start().trim_start_matches(CALL_LIST);
    let calls = match serde_json::from_str(json).ok()? {
        Value::Array(calls) if !calls.is_empty() => calls,
        call => vec![call],
    };
    let numbered = calls.iter().enumerate();
    numbered
        .map(|(index, call)| parse_call(call, index))
        .collect()
}

fn parse_call(call: &Value, index: usize) -> Option<ToolCall> {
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

    #[test]
    fn a_list_holds_calls_only_if_every_item_is_one() {
        let list =
            r#" [{"name": "f", "arguments": {}}, {"name": "g", "arguments": {}, "id": "x"}]"#;
        for reply in [list.to_owned(), format!("{CALL_LIST}{list}")] {
            let (text, calls) = split_tool_calls(&reply);
            assert_eq!(text, "");
            assert_eq!([&calls[0].name, &calls[1].name], ["f", "g"]);
            assert_eq!([&calls[0].id, &calls[1].id], ["call_0", "call_1"]);
        }
        for reply in ["[]", r#"[{"name": "f", "arguments": {}}, 1]"#] {
            assert_eq!(split_tool_calls(reply), (reply.into(), vec![]));
        }
    }
}
