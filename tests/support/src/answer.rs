//! What a script answers. The modules inside give its form in each API.

mod anthropic;
mod chat;
mod responses;

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use serde_json::{Value, json};

use crate::{Request, Vendor};

/// The scripted server's answer to one request. A string converts into [`Answer::text`].
#[derive(Clone, Debug, Default)]
pub struct Answer {
    text: String,
    reasoning: Option<String>,
    tool_calls: Vec<ToolCall>,
    finish: Option<Finish>,
    seal: Option<Seal>,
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
    /// Those of the input tokens that came from the cache, and those that went there.
    cached_tokens: u64,
    written_tokens: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Finish {
    Truncated,
    Filtered,
}

/// What a vendor puts on a reply, and wants back with it.
#[derive(Clone, Debug)]
struct Seal {
    vendor: Vendor,
    text: String,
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
            finish: Some(Finish::Truncated),
            ..self
        }
    }

    /// Stopped by the vendor's filter.
    pub fn filtered(self) -> Self {
        Self {
            finish: Some(Finish::Filtered),
            ..self
        }
    }

    pub(crate) fn sealed(self, vendor: Vendor, text: String) -> Self {
        Self {
            seal: Some(Seal { vendor, text }),
            ..self
        }
    }

    /// Says that so many of the input tokens were read from the cache, and so many written to it.
    pub fn cache(mut self, read: u64, written: u64) -> Self {
        if let Some(usage) = &mut self.usage {
            usage.cached_tokens = read;
            usage.written_tokens = written;
        }
        self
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
                cached_tokens: 0,
                written_tokens: 0,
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
        } else if request.body["stream"] == true {
            content_type = "text/event-stream; charset=utf-8";
            self.stream(request)
        } else {
            self.whole(request).to_string()
        };
        let mut response = Response::builder().status(status);
        if self.headers.iter().all(|(name, _)| name != "content-type") {
            response = response.header("content-type", content_type);
        }
        for (name, value) in &self.headers {
            response = response.header(name, value);
        }
        response
            .body(Body::from(body))
            .expect("a valid status and headers")
    }

    fn whole(&self, request: &Request) -> Value {
        if request.is_anthropic() {
            anthropic::message(self)
        } else if request.is_responses() {
            responses::response(self)
        } else {
            chat::completion(self)
        }
    }

    /// The answer as server-sent events.
    fn stream(&self, request: &Request) -> String {
        let whole = self.whole(request);
        if request.is_anthropic() {
            return named_events(anthropic::events(&whole));
        }
        if request.is_responses() {
            return named_events(responses::events(&whole));
        }
        let wants_usage = request.body["stream_options"]["include_usage"] == true;
        let chunks = chat::chunks(&whole, self.seal_of(Vendor::Gemini).is_some(), wants_usage);
        let lines: String = chunks
            .iter()
            .map(|chunk| format!("data: {chunk}\r\n\r\n"))
            .collect();
        format!(": a comment\n\n{lines}data: [DONE]\n\n")
    }

    fn seal_of(&self, vendor: Vendor) -> Option<&str> {
        let seal = self.seal.as_ref().filter(|seal| seal.vendor == vendor)?;
        Some(&seal.text)
    }

    /// Chooses among an API's words for why a reply ended.
    fn finish(&self, [stop, length, filter, tool]: [&'static str; 4]) -> &'static str {
        match self.finish {
            Some(Finish::Truncated) => length,
            Some(Finish::Filtered) => filter,
            None if self.tool_calls.is_empty() => stop,
            None => tool,
        }
    }
}

fn named_events(events: Vec<Value>) -> String {
    let mut stream = String::new();
    for event in events {
        let name = event["type"].as_str().unwrap_or("");
        stream += &format!("event: {name}\ndata: {event}\n\n");
    }
    stream
}

/// `text` in the two pieces that a stream sends.
fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2))
        .into()
}
