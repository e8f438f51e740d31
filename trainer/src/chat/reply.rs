//! Taking apart a model's answer: where it stops, and the tools that it calls.

use coevo_core::abi::{ToolCall, ToolSpec};
use coevo_core::reply::THINK_OPEN;
use serde_json::{Map, Value, json};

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
/// call in tags, as SmolLM3 does: as JSON, or from Qwen3.5 on as more tags. Llama 3 writes one as its whole reply, and Mistral a list of
/// them. A malformed call stays in the text.
pub fn split_tool_calls(text: &str, tools: &[ToolSpec]) -> (String, Vec<ToolCall>) {
    if let Some(calls) = parse_whole_reply(text) {
        return (String::new(), calls);
    }
    let mut parts = text.split(CALL_OPEN);
    let mut rest = parts.next().unwrap_or_default().to_owned();
    let mut calls = Vec::new();
    for part in parts {
        if let Some((body, after)) = part.split_once(CALL_CLOSE)
            && let Some(json) = serde_json::from_str(body)
                .ok()
                .or_else(|| from_tags(body, tools))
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

/// Reads `<function=NAME><parameter=KEY>VALUE</parameter>...</function>` as a call in JSON.
fn from_tags(body: &str, tools: &[ToolSpec]) -> Option<Value> {
    let inside = body.trim().strip_prefix("<function=")?;
    let (name, mut rest) = inside.strip_suffix("</function>")?.split_once('>')?;
    let schema = json!(tools.iter().find(|tool| tool.name == name));
    let mut arguments = Map::new();
    while !rest.trim().is_empty() {
        let opened = rest.trim_start().strip_prefix("<parameter=")?;
        let (key, opened) = opened.split_once('>')?;
        let (text, after) = opened.split_once("</parameter>")?;
        // A value stands on lines of its own.
        let text = text.strip_prefix('\n').unwrap_or(text);
        let text = text.strip_suffix('\n').unwrap_or(text);
        // Text has no quotes, so only the schema tells the text `1` from the number.
        let is_text = schema["parameters"]["properties"][key]["type"] == "string";
        let value = match serde_json::from_str(text) {
            Ok(value) if !is_text => value,
            _ => Value::from(text),
        };
        arguments.insert(key.into(), value);
        rest = after;
    }
    Some(json!({ "name": name, "arguments": arguments }))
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
            &[],
        );
        assert_eq!(
            (&*text, &*calls[0].name, &calls[0].arguments["x"]),
            ("a<tool_call>{", "f", &1.into())
        );
        assert_eq!(
            split_tool_calls(r#"{"name": "g", "parameters": {}}"#, &[]).1[0].name,
            "g"
        );
        assert_eq!(
            split_tool_calls(r#"{"name": "Ada"}"#, &[]),
            (r#"{"name": "Ada"}"#.into(), vec![])
        );
    }

    #[test]
    fn a_list_holds_calls_only_if_every_item_is_one() {
        let list =
            r#" [{"name": "f", "arguments": {}}, {"name": "g", "arguments": {}, "id": "x"}]"#;
        for reply in [list.to_owned(), format!("{CALL_LIST}{list}")] {
            let (text, calls) = split_tool_calls(&reply, &[]);
            assert_eq!(text, "");
            assert_eq!([&calls[0].name, &calls[1].name], ["f", "g"]);
            assert_eq!([&calls[0].id, &calls[1].id], ["call_0", "call_1"]);
        }
        for reply in ["[]", r#"[{"name": "f", "arguments": {}}, 1]"#] {
            assert_eq!(split_tool_calls(reply, &[]), (reply.into(), vec![]));
        }
    }

    #[test]
    fn the_schema_gives_the_types_of_parameters_in_tags() {
        let properties = json!({"text": {"type": "string"}, "line": {"type": "integer"}});
        let tool =
            json!({"name": "f", "description": "", "parameters": {"properties": properties}});
        let tools = [serde_json::from_value(tool).unwrap()];
        let reply = "<tool_call>\n<function=f>\n<parameter=text>\n 1\n\n</parameter>\n\
                     <parameter=line>\n2\n</parameter>\n</function>\n</tool_call>";
        let (text, calls) = split_tool_calls(reply, &tools);
        assert_eq!(text, "");
        assert_eq!(calls[0].name, "f");
        assert_eq!(calls[0].arguments, json!({"text": " 1\n", "line": 2}));

        let unclosed = reply.replace("</parameter>\n</function>", "</function>");
        assert_eq!(
            split_tool_calls(&unclosed, &tools),
            (unclosed.clone(), vec![])
        );
    }
}
