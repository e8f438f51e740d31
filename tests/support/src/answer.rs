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
    tool_calls: Vec<ToolCall>,
    truncated: bool,
    usage: Option<Usage>,
    raw: Option<Raw>,
    headers: Vec<(String, String)>,
    pub(crate) delay: Duration,
    pub(crate) held: bool,
    pub(crate) dropped: bool,
}

#[derive(Clone, Debug)]
struct ToolCall {
    id: String,
    name: String,
    arguments: Value,
}

#[derive(Clone, Copy, Debug)]
struct Usage {
    input_tokens: u64,
    output_tokens: u64,
}

/// A response that is sent as it is, in either protocol.
#[derive(Clone, Debug)]
struct Raw {
    status: u16,
    body: String,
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
            ..Self::default()
        }
        .usage(10, 5)
    }

    /// Exactly this status and body.
    pub fn raw(status: u16, body: impl ToString) -> Self {
        Self {
            raw: Some(Raw {
                status,
                body: body.to_string(),
            }),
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

    /// Adds a call of a tool, after any earlier ones.
    pub fn tool_call(mut self, name: &str, arguments: Value) -> Self {
        self.tool_calls.push(ToolCall {
            id: format!("call_{}", self.tool_calls.len() + 1),
            name: name.into(),
            arguments,
        });
        self
    }

    pub fn usage(self, input_tokens: u64, output_tokens: u64) -> Self {
        Self {
            usage: Some(Usage {
                input_tokens,
                output_tokens,
            }),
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
        let mut status = 200;
        let mut content_type = "application/json";
        let body = if let Some(raw) = &self.raw {
            status = raw.status;
            raw.body.clone()
        } else if request.path.ends_with("/models") {
            json!({"data": []}).to_string()
        } else if !request.is_anthropic() {
            self.openai().to_string()
        } else if request.body["stream"] == true {
            content_type = "text/event-stream";
            event_stream(&self.anthropic())
        } else {
            self.anthropic().to_string()
        };
        let mut response = Response::builder()
            .status(status)
            .header("content-type", content_type);
        for (name, value) in &self.headers {
            response = response.header(name, value);
        }
        response
            .body(Body::from(body))
            .expect("a valid status and headers")
    }

    /// Chooses among a protocol's words for why a reply ended.
    fn finish(&self, [stop, length, tool]: [&'static str; 3]) -> &'static str {
        if self.truncated {
            length
        } else if !self.tool_calls.is_empty() {
            tool
        } else {
            stop
        }
    }

    fn openai(&self) -> Value {
        let mut tool_calls = Vec::new();
        for call in &self.tool_calls {
            let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
            tool_calls.push(json!({"id": call.id, "type": "function", "function": function}));
        }
        let message = json!({
            "role": "assistant",
            "content": Some(&self.text).filter(|text| !text.is_empty()),
            "reasoning_content": self.reasoning,
            "tool_calls": Some(tool_calls).filter(|calls| !calls.is_empty()),
        });
        let usage = self.usage.map(|usage| {
            json!({"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens})
        });
        let finish = self.finish(["stop", "length", "tool_calls"]);
        json!({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})
    }

    fn anthropic(&self) -> Value {
        let mut blocks = Vec::new();
        if let Some(thinking) = &self.reasoning {
            blocks.push(json!({"type": "thinking", "thinking": thinking}));
        }
        if !self.text.is_empty() {
            blocks.push(json!({"type": "text", "text": self.text}));
        }
        for ToolCall {
            id,
            name,
            arguments,
        } in &self.tool_calls
        {
            blocks.push(json!({"type": "tool_use", "id": id, "name": name, "input": arguments}));
        }
        let usage = self.usage.map(|usage| {
            json!({"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens})
        });
        json!({
            "type": "message",
            "content": blocks,
            "stop_reason": self.finish(["end_turn", "max_tokens", "tool_use"]),
            "usage": usage,
        })
    }
}

/// An Anthropic message as server-sent events.
fn event_stream(message: &Value) -> String {
    let usage = &message["usage"];
    let start = json!({
        "content": [],
        "usage": {"input_tokens": usage["input_tokens"], "output_tokens": 1},
    });
    let mut events = vec![
        json!({"type": "message_start", "message": start}),
        json!({"type": "ping"}),
    ];
    let blocks = message["content"].as_array().into_iter().flatten();
    for (index, block) in blocks.enumerate() {
        events.extend(block_events(index, block));
    }
    events.push(json!({
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"]},
        "usage": {"output_tokens": usage["output_tokens"]},
    }));
    events.push(json!({"type": "message_stop"}));

    let mut stream = String::new();
    for event in events {
        let name = event["type"].as_str().unwrap_or("");
        stream += &format!("event: {name}\ndata: {event}\n\n");
    }
    stream
}

/// The events that send one block of content: empty at first, and then in two pieces.
fn block_events(index: usize, block: &Value) -> [Value; 4] {
    let field = match block["type"].as_str() {
        Some("tool_use") => "input",
        Some("thinking") => "thinking",
        _ => "text",
    };
    let delta = |piece: &str| match field {
        "input" => json!({"type": "input_json_delta", "partial_json": piece}),
        _ => json!({"type": format!("{field}_delta"), field: piece}),
    };
    let mut empty = block.clone();
    empty[field] = if field == "input" {
        json!({})
    } else {
        json!("")
    };
    let whole = match &block[field] {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let (first, second) = whole.split_at(whole.floor_char_boundary(whole.len() / 2));
    [
        json!({"type": "content_block_start", "index": index, "content_block": empty}),
        json!({"type": "content_block_delta", "index": index, "delta": delta(first)}),
        json!({"type": "content_block_delta", "index": index, "delta": delta(second)}),
        json!({"type": "content_block_stop", "index": index}),
    ]
}
