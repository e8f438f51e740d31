//! Requests to a model, and its replies.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::{Result, host};

/// A request for one model reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use = "a chat does nothing until it is sent"]
pub struct Chat {
    /// The role to ask.
    pub model: String,
    /// The conversation so far.
    pub messages: Vec<Message>,
    /// The most tokens of the reply.
    pub max_tokens: Option<u32>,
    /// From 0 to 2.
    pub temperature: Option<f64>,
    /// Texts that end the reply.
    pub stop: Vec<String>,
    /// The start of the reply.
    pub prefill: Option<String>,
    /// Functions that the model may ask for.
    pub tools: Vec<ToolSpec>,
    /// From 0 to 1.
    pub top_p: Option<f64>,
    /// Whether the model must ask for a function.
    pub tool_choice: Option<ToolChoice>,
    /// The form that the reply's text must have.
    pub response_format: Option<ResponseFormat>,
}

impl Chat {
    /// One user message, for the executor.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self::of([Message::new("user", prompt)])
    }

    /// A conversation, for the executor.
    pub fn of(messages: impl IntoIterator<Item = Message>) -> Self {
        Self {
            model: "executor".into(),
            messages: messages.into_iter().collect(),
            max_tokens: None,
            temperature: None,
            stop: Vec::new(),
            prefill: None,
            tools: Vec::new(),
            top_p: None,
            tool_choice: None,
            response_format: None,
        }
    }

    /// Puts a system message first.
    pub fn system(mut self, text: impl Into<String>) -> Self {
        self.messages.insert(0, Message::new("system", text));
        self
    }

    /// Asks another role, which the task must grant.
    pub fn model(self, role: impl Into<String>) -> Self {
        Self {
            model: role.into(),
            ..self
        }
    }

    /// Limits the reply's length.
    pub fn max_tokens(self, tokens: u32) -> Self {
        Self {
            max_tokens: Some(tokens),
            ..self
        }
    }

    /// Sets the sampling temperature, from 0 to 2.
    pub fn temperature(self, temperature: f64) -> Self {
        Self {
            temperature: Some(temperature),
            ..self
        }
    }

    /// Samples only from the likeliest tokens that have this much probability together.
    pub fn top_p(self, share: f64) -> Self {
        Self {
            top_p: Some(share),
            ..self
        }
    }

    /// Says whether the model must ask for a function.
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        Self {
            tool_choice: Some(choice),
            ..self
        }
    }

    /// Asks for a reply that is JSON.
    pub fn response_format(self, format: ResponseFormat) -> Self {
        Self {
            response_format: Some(format),
            ..self
        }
    }

    /// Adds a text that ends the reply.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop.push(text.into());
        self
    }

    /// Starts the reply. Its text continues this and does not repeat it.
    pub fn prefill(self, text: impl Into<String>) -> Self {
        Self {
            prefill: Some(text.into()),
            ..self
        }
    }

    /// Adds a function that the model may ask for. `parameters` is a JSON Schema.
    pub fn tool(
        mut self,
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: Value,
    ) -> Self {
        self.tools.push(ToolSpec {
            name: name.into(),
            description: description.into(),
            parameters,
        });
        self
    }

    /// Waits for the reply.
    pub fn send(self) -> Result<Reply> {
        host::chat(self)
    }
}

/// Whether a model must ask for a function.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    Auto,
    /// It must not.
    None,
    /// It must ask for some function.
    Required,
    /// It must ask for this one.
    Name(String),
}

/// The form that a reply's text must have.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ResponseFormat {
    /// Any JSON object.
    JsonObject,
    /// JSON that is meant to fit this JSON Schema.
    Schema(Value),
    /// JSON that the server holds to this schema. Servers take only some schemas for that.
    StrictSchema(Value),
}

/// A picture in a message.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Image {
    /// `data:image/TYPE;base64,DATA`.
    pub url: String,
    /// How many characters of the message's content come before it.
    pub position: usize,
}

/// One turn of a conversation.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// `system`, `developer`, `user`, `assistant` or `tool`.
    pub role: String,
    /// Its text.
    pub content: String,
    /// In an `assistant` message, the functions that the model asked for.
    pub tool_calls: Vec<ToolCall>,
    /// In a `tool` message, the call that it answers.
    pub tool_call_id: Option<String>,
    /// In a `user` or `tool` message, its pictures.
    pub images: Vec<Image>,
}

impl Message {
    /// A message of plain text.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            ..Self::default()
        }
    }

    /// Adds a picture after the text so far. `media_type` is such as `image/png`.
    pub fn image(mut self, media_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.images.push(Image {
            url: format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(bytes)),
            position: self.content.chars().count(),
        });
        self
    }
}

/// A function that a model may ask for.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolSpec {
    /// What the model calls it.
    pub name: String,
    /// What it does.
    pub description: String,
    /// A JSON Schema for its arguments.
    pub parameters: Value,
}

/// A model's request for a function. The harness, not the host, acts on it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolCall {
    /// Tells it from the reply's other calls.
    pub id: String,
    /// The function.
    pub name: String,
    /// Its arguments.
    pub arguments: Value,
}

impl ToolCall {
    /// A call, as a test or a worked example needs one.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: Value) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments,
        }
    }

    /// The message that gives the model this call's result.
    pub fn answer(&self, result: impl Into<String>) -> Message {
        Message {
            tool_call_id: Some(self.id.clone()),
            ..Message::new("tool", result)
        }
    }
}

/// A model's reply, without its reasoning.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// What it wrote.
    pub text: String,
    /// Why it stopped.
    pub finish: Finish,
    /// The functions that it asks for.
    pub tool_calls: Vec<ToolCall>,
    /// What it cost.
    pub usage: Usage,
}

impl Reply {
    /// A finished reply, as a test needs one.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    /// The reply as the next turn of its conversation.
    pub fn message(&self) -> Message {
        Message {
            tool_calls: self.tool_calls.clone(),
            ..Message::new("assistant", &self.text)
        }
    }
}

/// Why a model stopped writing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// It was done, or it wrote a stop text.
    #[default]
    Stop,
    /// The reply was cut at a token limit.
    Length,
    /// It asks for functions.
    ToolCalls,
    /// The model or its vendor refused.
    Filtered,
    /// The vendor's own word.
    Other(String),
}

/// The tokens of one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Of the prompt.
    pub input_tokens: u64,
    /// Of the reply and its reasoning.
    pub output_tokens: u64,
    /// The server reported no usage, so the counts come from the length of the text.
    pub estimated: bool,
}
