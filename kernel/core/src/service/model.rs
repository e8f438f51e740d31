//! Models, local or remote, and the settings that name them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use super::model_source::split_base_url;
pub use super::model_source::{ModelSource, PROTOCOLS};
use super::trainer::Adapter;
use crate::Result;
use crate::abi::{Message, Reply, ResponseFormat, ToolChoice, ToolSpec};

/// A model. It loads or connects on its first call, and retries what can be retried.
#[async_trait]
pub trait Model: Send + Sync {
    /// What fixes the model's behaviour: a commit, a hash of its files, or the name that an
    /// endpoint gives it.
    async fn revision(&self) -> Result<String>;

    async fn chat(&self, request: Request) -> Result<Completion>;

    /// Like [`chat`](Self::chat). A model that waits to send the request, or to send it again, gives
    /// up as soon as `gate` is closed. It always waits for a reply that is on its way.
    async fn chat_through(&self, _gate: &dyn Gate, request: Request) -> Result<Completion> {
        self.chat(request).await
    }

    /// The most tokens that `request` can cost. It loads and sends nothing.
    fn token_bounds(&self, request: &Request) -> TokenBounds {
        TokenBounds::of(request)
    }
}

/// Says whether a request may still be sent.
pub trait Gate: Sync {
    /// Fails with the reason why it may not.
    fn check(&self) -> Result<()>;
}

/// What is known of a request's tokens before it is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TokenBounds {
    /// The most input tokens.
    pub input: u64,
    /// Output tokens that the model may write beyond its limit.
    pub added_output: u64,
    /// The limit of a request that has no `max_tokens`.
    pub default_limit: Option<u32>,
    /// A limit that is sent whatever the request says.
    pub forced_limit: Option<u32>,
}

impl TokenBounds {
    /// Room for what a chat template adds, which may include a default system prompt.
    const FRAMING: u64 = 512;
    /// Room for the instructions that a server adds to a request with tools.
    const TOOL_FRAMING: u64 = 1024;
    /// Room for one image. Its bytes say nothing of its tokens, and some vendors count this many.
    const IMAGE: u64 = 50_000;

    /// The bounds for a model that changes nothing in `request`.
    ///
    /// A token holds at least one byte. The JSON around each message is longer than the tokens that
    /// mark it, and tools count twice because a template may indent their schemas.
    pub fn of(request: &Request) -> Self {
        let mut input = Self::FRAMING + json_bytes(&(&request.messages, &request.prefill));
        for image in request.messages.iter().flat_map(|message| &message.images) {
            input = input + Self::IMAGE - image.url.len() as u64;
        }
        if let Some(format) = &request.response_format {
            input += Self::TOOL_FRAMING + 2 * json_bytes(format);
        }
        if !request.tools.is_empty() {
            input += Self::TOOL_FRAMING + 2 * json_bytes(&request.tools);
        }
        // Reasoning that goes back is paid for again, and its data may only stand for it.
        for turn in request.vendor_turns.values() {
            input = input.saturating_add(turn.tokens.max(json_bytes(&turn.data)));
        }
        Self {
            input,
            ..Self::default()
        }
    }
}

fn json_bytes(value: &impl Serialize) -> u64 {
    serde_json::to_vec(value).map_or(0, |json| json.len() as u64)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub messages: Vec<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u32>,
    /// The request's part of what a guest has left for several. The gateway lowers the model's
    /// own limit to it. It is not stored, so a reply can serve requests with other shares.
    #[serde(skip)]
    pub token_share: Option<u32>,
    /// Unset, a local or Tinker model is greedy and an endpoint uses its own default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// The reply's text ends before the first of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<String>,
    /// The start of the reply. The reply's text continues it and does not repeat it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefill: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_choice: Option<ToolChoice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_format: Option<ResponseFormat>,
    /// What goes back with earlier replies, by their index in `messages`. It is stored with those
    /// replies, and not here.
    #[serde(skip)]
    pub vendor_turns: BTreeMap<usize, Arc<VendorTurn>>,
    /// A trainer's adapter. Unset, the model has the one that its settings name, or none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapter: Option<Adapter>,
    /// Asks a model that can be trained for [`Completion::sampled`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub logprobs: bool,
    /// Fixes the sampling of a local or Tinker model. The gateway sets it.
    pub seed: u64,
}

impl Request {
    /// Asks for the response format in the system message, for a model that cannot be held to it.
    pub fn ask_for_format_in_words(&mut self) {
        let instruction = match self.response_format.take() {
            None => return,
            Some(ResponseFormat::JsonObject) => {
                "Reply with one JSON object and nothing else.".into()
            }
            Some(ResponseFormat::JsonSchema { schema, .. }) => format!(
                "Reply with JSON that fits this schema, and nothing else:\n{}",
                Value::Object(schema)
            ),
        };
        if let Some(first) = self.messages.first_mut()
            && first.role == "system"
        {
            first.content += &format!("\n\n{instruction}");
            return;
        }
        self.messages.insert(0, Message::new("system", instruction));
        let turns = std::mem::take(&mut self.vendor_turns).into_iter();
        self.vendor_turns = turns.map(|(index, turn)| (index + 1, turn)).collect();
    }
}

/// The bytes of the images in `messages`, which cost far fewer tokens than as much text.
pub fn image_bytes(messages: &[Message]) -> usize {
    let images = messages.iter().flat_map(|message| &message.images);
    images.map(|image| image.url.len()).sum()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Completion {
    pub reply: Reply,
    /// The model's reasoning, from its own field or from `<think>` tags.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampled: Option<Sampled>,
    /// The [`Request::token_share`] that lowered this reply's limit. The gateway sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_share: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vendor_turn: Option<Arc<VendorTurn>>,
    #[serde(default, skip_serializing_if = "CacheUsage::is_empty")]
    pub cache: CacheUsage,
    /// How the request had to be changed for the server to take it, in words for a person.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workarounds: Vec<String>,
}

/// What a vendor wants back when a later request holds its reply, such as signed reasoning. No
/// guest sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VendorTurn {
    /// The model that wrote it. No other is sent it.
    pub model: String,
    /// The output tokens of the reply.
    pub tokens: u64,
    /// Only the model's protocol can read it.
    pub data: Value,
}

/// The input tokens that a server read from its cache of prompts, and those that it wrote there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheUsage {
    pub read_tokens: u64,
    pub written_tokens: u64,
}

impl CacheUsage {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The tokens that a model drew, with the one that ended the reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampled {
    pub tokens: Vec<u32>,
    /// Each token's log-probability at `temperature`, before the cut of `top_p`.
    pub logprobs: Vec<f32>,
    /// 1 for a greedy reply.
    pub temperature: f64,
}

/// One model of `[models]`, in its long form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    pub name: String,
    /// The model's share of an ensemble's requests; 1 when unset.
    pub weight: Option<f64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: Option<u32>,
    /// Added to the token limit of every request, as room for reasoning.
    pub reasoning_tokens: Option<u32>,
    pub thinking: Option<bool>,
    pub prices: Option<Prices>,

    /// Endpoints: the variable that holds the key.
    pub api_key_env: Option<String>,
    /// Endpoints: which server speaks, where its URL does not tell.
    pub server: Option<String>,
    /// Endpoints: which of OpenAI's APIs to use.
    pub api: Option<Api>,
    /// Endpoints: whether replies are streamed.
    pub stream: Option<bool>,
    /// Endpoints: whether to ask the server to cache the starts of prompts that repeat.
    pub prompt_cache: Option<bool>,
    /// Endpoints: headers to add to every request, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Endpoints: the variables that hold secret headers, by the header's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers_env: BTreeMap<String, String>,
    /// Endpoints: the most requests in flight.
    pub concurrency: Option<usize>,
    /// Endpoints: seconds to wait for one reply.
    pub timeout: Option<f64>,
    /// Endpoints: attempts after the first, while nothing succeeds.
    pub retries: Option<u32>,
    /// Endpoints: seconds for which an outage is waited out.
    pub patience: Option<f64>,
    /// Endpoints: fields to add to every request's body.
    pub extra: Map<String, Value>,

    /// Local and Tinker models: an adapter's folder to start from.
    pub adapter: Option<PathBuf>,
    /// Local models: how the weights are held.
    pub precision: Option<String>,
    /// Tinker models: the hub model or the folder that has the tokenizer and the chat template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokenizer: Option<String>,
}

impl ModelSettings {
    /// These settings without those that only say how the model is reached and paid.
    #[must_use]
    pub fn without_route(self) -> Self {
        Self {
            name: split_base_url(&self.name).0.into(),
            prices: None,
            api_key_env: None,
            server: None,
            api: None,
            stream: None,
            prompt_cache: None,
            headers: BTreeMap::new(),
            headers_env: BTreeMap::new(),
            concurrency: None,
            timeout: None,
            retries: None,
            patience: None,
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    Chat,
    Responses,
}

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    /// For input that the server reads from its cache. Unset, that costs as much as any input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached: Option<f64>,
    /// For input that the server writes to its cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    /// For the tokens of a training step on a Tinker-API server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub train: Option<f64>,
}

impl Prices {
    /// What Anthropic and OpenAI charge for a write to the cache, as a multiple of other input.
    const CACHE_WRITE_FACTOR: f64 = 1.25;

    pub fn of_cached(&self) -> f64 {
        self.cached.unwrap_or(self.input)
    }

    pub fn of_cache_write(&self) -> f64 {
        let usual = Self::CACHE_WRITE_FACTOR * self.input;
        self.cache_write.unwrap_or(usual)
    }

    /// The most that input can cost.
    pub fn of_dearest_input(&self) -> f64 {
        self.input.max(self.of_cached()).max(self.of_cache_write())
    }
}
