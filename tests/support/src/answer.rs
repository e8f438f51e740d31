//! What a script answers, and its form in each protocol.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use serde_json::{Value, json};

use crate::Request;

/// The scripted server's answer to one request. A string converts into [`Answer::text`].
#[derive(Clone, Debug, Default)]
pub struct Answer {
    text: String,
    reasoning: Option<String>,
    tool_call: Option<(String, Value)>,
    truncated: bool,
    usage: Option<(u64, u64)>,
    raw: Option<(u16, String)>,
    headers: Vec<(String, String)>,
    pub(crate) delay: Duration,
    pub(crate) held: bool,
    pub(crate) dropped: bool,
}

impl<T: Into<String>> From<T> for Answer {
    fn from(text: T) -> Self {
        Self::text(text)
    }
}

impl Answer {
    /// A reply in the request's protocol. It reports 10 input tokens and 5 output tokens.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            usage: Some((10, 5)),
            ..Self::default()
        }
    }

    /// Exactly this status and body.
    pub fn raw(status: u16, body: impl ToString) -> Self {
        Self {
            raw: Some((status, body.to_string())),
            ..Self::default()
        }
    }

    /// An error in the shape that both protocols use.
    pub fn error(status: u16, message: &str) -> Self {
        Self::raw(status, json!({"error": {"message": message}}))
    }

    /// The connection closes with no response.
    pub fn dropped() -> Self {
        Self {
            dropped: true,
            ..Self::default()
        }
    }

    /// Sent only after `delay`.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sent only once [`Server::release`](crate::Server::release) has been called.
    pub fn held(self) -> Self {
        Self { held: true, ..self }
    }

    /// Cut at the token limit. An empty text is then null content.
    pub fn truncated(self) -> Self {
        Self {
            truncated: true,
            ..self
        }
    }

    pub fn reasoning(self, reasoning: &str) -> Self {
        Self {
            reasoning: Some(reasoning.into()),
            ..self
        }
    }

    pub fn tool_call(self, name: &str, arguments: Value) -> Self {
        Self {
            tool_call: Some((name.into(), arguments)),
            ..self
        }
    }

    pub fn usage(self, input_tokens: u64, output_tokens: u64) -> Self {
        Self {
            usage: Some((input_tokens, output_tokens)),
            ..self
        }
    }

    pub fn without_usage(self) -> Self {
        Self {
            usage: None,
            ..self
        }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub(crate) fn render(&self, request: &Request) -> Response {
        let (status, kind, body) = match &self.raw {
            Some((status, body)) => (*status, "application/json", body.clone()),
            None if request.path.ends_with("/models") => {
                (200, "application/json", json!({"data": []}).to_string())
            }
            None if !request.is_anthropic() => (200, "application/json", self.openai().to_string()),
            None if request.body["stream"] == true => {
                (200, "text/event-stream", events(self.anthropic()))
            }
            None => (200, "application/json", self.anthropic().to_string()),
        };
        let response = Response::builder()
            .status(status)
            .header("content-type", kind);
        let response = self
            .headers
            .iter()
            .fold(response, |response, (name, value)| {
                response.header(name, value)
            });
        response
            .body(Body::from(body))
            .expect("a valid status and headers")
    }

    fn finish(&self, [stop, length, tool]: [&'static str; 3]) -> &'static str {
        match &self.tool_call {
            _ if self.truncated => length,
            Some(_) => tool,
            None => stop,
        }
    }

    fn openai(&self) -> Value {
        let content = Some(&self.text).filter(|text| !text.is_empty());
        let calls = self.tool_call.as_ref().map(|(name, arguments)| {
            json!([{"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments.to_string()}}])
        });
        json!({
            "choices": [{
                "message": {"role": "assistant", "content": content, "reasoning_content": self.reasoning, "tool_calls": calls},
                "finish_reason": self.finish(["stop", "length", "tool_calls"]),
            }],
            "usage": self.usage.map(|(input, output)| json!({"prompt_tokens": input, "completion_tokens": output})),
        })
    }

    fn anthropic(&self) -> Value {
        let blocks = [
            self.reasoning.as_ref().map(|thinking| json!({"type": "thinking", "thinking": thinking})),
            (!self.text.is_empty()).then(|| json!({"type": "text", "text": self.text})),
            self.tool_call
                .as_ref()
                .map(|(name, input)| json!({"type": "tool_use", "id": "call_1", "name": name, "input": input})),
        ];
        json!({
            "type": "message",
            "content": blocks.into_iter().flatten().collect::<Vec<_>>(),
            "stop_reason": self.finish(["end_turn", "max_tokens", "tool_use"]),
            "usage": self.usage.map(|(input, output)| json!({"input_tokens": input, "output_tokens": output})),
        })
    }
}

/// An Anthropic message as a stream of events, with each block in two pieces.
fn events(message: Value) -> String {
    let usage = &message["usage"];
    let start = json!({"content": [], "usage": {"input_tokens": usage["input_tokens"], "output_tokens": 1}});
    let mut events = vec![
        json!({"type": "message_start", "message": start}),
        json!({"type": "ping"}),
    ];
    for (index, block) in message["content"]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
    {
        let (field, kind, piece_field) = match block["type"].as_str() {
            Some("text") => ("text", "text_delta", "text"),
            Some("thinking") => ("thinking", "thinking_delta", "thinking"),
            _ => ("input", "input_json_delta", "partial_json"),
        };
        let whole = block[field]
            .as_str()
            .map_or_else(|| block[field].to_string(), Into::into);
        let mut empty = block.clone();
        empty[field] = if field == "input" {
            json!({})
        } else {
            json!("")
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": empty}));
        for piece in <[&str; 2]>::from(whole.split_at(whole.floor_char_boundary(whole.len() / 2))) {
            events.push(
                json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, piece_field: piece}}),
            );
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let delta = json!({"stop_reason": message["stop_reason"]});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": usage["output_tokens"]}}));
    events.push(json!({"type": "message_stop"}));
    events
        .iter()
        .map(|event| {
            format!(
                "event: {}\ndata: {event}\n\n",
                event["type"].as_str().unwrap_or("")
            )
        })
        .collect()
}
