//! Taking apart what a model wrote: reasoning, answer and tool calls.

use coevo_core::abi::ToolCall;
use serde_json::Value;

const THINK: (&str, &str) = ("<think>", "</think>");
const CALL: (&str, &str) = ("<tool_call>", "</tool_call>");

/// Whether the template has left the model in the middle of its reasoning.
pub fn opens_reasoning(prompt: &str) -> bool {
    prompt.trim_end().ends_with(THINK.0)
}

/// The reasoning and the answer. Reasoning that never ends leaves no answer.
pub fn split_reasoning(text: &str, opened: bool) -> (&str, &str) {
    match text
        .trim_start()
        .strip_prefix(THINK.0)
        .or(opened.then_some(text))
    {
        None => ("", text),
        Some(rest) => {
            let (reasoning, answer) = rest.split_once(THINK.1).unwrap_or((rest, ""));
            (reasoning.trim(), answer.trim_start_matches('\n'))
        }
    }
}

/// Where the first of `stops` begins.
pub fn first_stop(text: &str, stops: &[String]) -> Option<usize> {
    stops
        .iter()
        .filter(|stop| !stop.is_empty())
        .filter_map(|stop| text.find(stop))
        .min()
}

/// The text around the calls, and the calls: Qwen's in tags, or Llama 3's as the whole reply.
/// Whatever is not a well-formed call stays in the text.
pub fn split_tool_calls(text: &str) -> (String, Vec<ToolCall>) {
    let parse = |json: &str, index: usize| {
        let call: Value = serde_json::from_str(json).ok()?;
        let arguments = call.get("arguments").or(call.get("parameters"))?.clone();
        Some(ToolCall {
            id: format!("call_{index}"),
            name: call["name"].as_str()?.into(),
            arguments,
        })
    };
    if let Some(call) = parse(text, 0) {
        return (String::new(), vec![call]);
    }
    let mut parts = text.split(CALL.0);
    let (mut rest, mut calls) = (parts.next().unwrap_or_default().to_owned(), Vec::new());
    for part in parts {
        match part
            .split_once(CALL.1)
            .and_then(|(json, after)| Some((parse(json, calls.len())?, after)))
        {
            Some((call, after)) => {
                calls.push(call);
                rest += after;
            }
            None => rest.extend([CALL.0, part]),
        }
    }
    (
        if calls.is_empty() {
            rest
        } else {
            rest.trim().into()
        },
        calls,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_leading_reasoning_is_set_apart() {
        assert_eq!(
            split_reasoning("<think>\nhm\n</think>\n\n  x", false),
            ("hm", "  x")
        );
        assert_eq!(split_reasoning("hm</think>x", true), ("hm", "x"));
        assert_eq!(split_reasoning("<think>cut", false), ("cut", ""));
        assert_eq!(
            split_reasoning(" a <think>b</think>", false),
            ("", " a <think>b</think>")
        );
    }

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
