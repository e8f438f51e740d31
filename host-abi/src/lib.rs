//! The messages of the host ABI, as `wit/host.wit` defines them.
//!
//! The WIT package is the public contract. This crate is internal to coevo: it mirrors the
//! package in Rust, and its JSON form is what native guests send over their pipe.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The name and version of the WIT package.
pub const PACKAGE: &str = "coevo:host@1.1.0";

/// The text of the WIT package.
pub const WIT: &str = include_str!("../wit/host.wit");

/// How a guest ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Ok,
    Error,
    OutOfFuel,
    OutOfMemory,
    Timeout,
    OverBudget,
    InvalidOutput,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One turn of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// `system`, `user`, `assistant` or `tool`. A guest may also write `developer` for `system`.
    pub role: String,
    #[serde(default)]
    pub content: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// In a `tool` message, the call that it answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

/// A picture in a message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Image {
    /// `data:image/TYPE;base64,DATA`.
    pub url: String,
    /// How many characters of the message's content come before it. Unset, all of them do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// The parts of an image's URL.
pub struct ImageData<'a> {
    /// Such as `image/png`.
    pub media_type: &'a str,
    pub base64: &'a str,
}

impl Image {
    /// The picture, if the URL holds it and is not an address to fetch it from.
    pub fn data(&self) -> Option<ImageData<'_>> {
        let (media_type, base64) = self.url.strip_prefix("data:")?.split_once(";base64,")?;
        let data = ImageData { media_type, base64 };
        media_type.starts_with("image/").then_some(data)
    }
}

/// A stretch of a message.
pub enum Part<'a> {
    Text(&'a str),
    Image(&'a Image),
}

impl Message {
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            ..Self::default()
        }
    }

    /// Its text and its images, in their order.
    pub fn parts(&self) -> Vec<Part<'_>> {
        let mut parts = Vec::new();
        let mut rest = self.content.as_str();
        let mut characters_taken = 0;
        for image in &self.images {
            let position = image.position.unwrap_or(usize::MAX);
            let wanted = position.saturating_sub(characters_taken);
            let end = rest.char_indices().nth(wanted);
            let (text, later) = rest.split_at(end.map_or(rest.len(), |(byte, _)| byte));
            parts.extend([Part::Text(text), Part::Image(image)]);
            characters_taken = characters_taken.max(position);
            rest = later;
        }
        parts.push(Part::Text(rest));
        parts.retain(|part| !matches!(part, Part::Text("")));
        parts
    }
}

/// A function that a model may ask for. The guest, not the host, acts on the request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    #[serde(default)]
    pub description: String,
    /// A JSON Schema for the arguments.
    #[serde(default)]
    pub parameters: Value,
}

/// A model's request for a function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl ToolCall {
    /// The arguments as an object, which is all that models take back. A string that holds one, as
    /// in OpenAI's form, is read. Anything else is put under the name `arguments`.
    pub fn arguments_object(&self) -> Map<String, Value> {
        let wrapped = || Map::from_iter([("arguments".into(), self.arguments.clone())]);
        match &self.arguments {
            Value::Object(fields) => fields.clone(),
            Value::Null => Map::new(),
            Value::String(text) if text.trim().is_empty() => Map::new(),
            Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| wrapped()),
            _ => wrapped(),
        }
    }
}

/// A guest's request for one model reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Chat {
    /// The role to ask, such as `executor`.
    pub model: String,
    pub messages: Vec<Message>,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub stop: Vec<String>,
    /// The start of the reply. The reply's text continues it and does not repeat it.
    pub prefill: Option<String>,
    pub tools: Vec<ToolSpec>,
    // Stored replies are found by a hash of this struct, so an unset field from here on is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_choice: Option<ToolChoice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_format: Option<ResponseFormat>,
}

/// Whether a model must ask for a function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ToolChoice {
    Auto,
    None,
    Required,
    /// It must ask for this one.
    Name(String),
}

/// The form that a reply's text must have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum ResponseFormat {
    JsonObject,
    JsonSchema {
        name: String,
        schema: Map<String, Value>,
        #[serde(default)]
        strict: bool,
    },
}

/// Why a model stopped writing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Finish {
    #[default]
    Stop,
    /// The reply was cut at a token limit.
    Length,
    ToolCalls,
    /// The model or its vendor refused.
    Filtered,
    #[serde(untagged)]
    Other(String),
}

/// The tokens of one request. Output tokens include reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The server reported no usage, so the counts come from the length of the text.
    #[serde(default)]
    pub estimated: bool,
}

/// A model's reply, without its reasoning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub finish: Finish,
    #[serde(default)]
    pub tool_calls: Vec<ToolCall>,
    pub usage: Usage,
}

/// A guest's request to run a solver in a fresh sandbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub source: String,
    /// `python`, or `wasi` for a WASI command whose bytes `source` holds in base64.
    pub language: String,
    pub stdin: String,
    /// Text files that the solver can read, by relative path.
    pub files: BTreeMap<String, String>,
    pub limits: RunLimits,
}

/// Limits for a solver. Each can only lower what its caller has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunLimits {
    pub fuel: Option<u64>,
    /// Bytes.
    pub memory: Option<u64>,
    pub seconds: Option<f64>,
    /// Bytes.
    pub output: Option<u64>,
}

/// How a solver ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ran {
    pub status: Status,
    pub stdout: String,
    pub stderr: String,
}

/// A script's HTTP request to one of its task's services.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceRequest {
    pub service: String,
    pub method: String,
    pub path: String,
    /// Names and values. A name may repeat.
    pub query: Vec<(String, String)>,
    pub headers: BTreeMap<String, String>,
    pub body: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceReply {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub text: String,
}

/// Why a host call gave no result. The guest can catch it and go on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "message", rename_all = "kebab-case")]
pub enum HostError {
    /// The task did not grant it.
    Denied(String),
    /// The request is malformed, or the model cannot take it.
    Invalid(String),
    /// A tool ran and failed, or a service gave no usable reply.
    Failed(String),
}

/// Everything that a guest can ask of the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    Chat(Chat),
    ChatMany(Vec<Chat>),
    Run(Run),
    Tool {
        name: String,
        args: Map<String, Value>,
    },
    Request(ServiceRequest),
    Note(String),
}

/// The result of the [`Call`] of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Chat(Reply),
    ChatMany(Vec<Result<Reply, HostError>>),
    Run(Ran),
    Tool(Value),
    Request(ServiceReply),
    Note,
}
