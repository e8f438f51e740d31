//! The wire protocols of model servers, each a module behind [`Protocol`].
//!
//! To add one, implement the trait, add it to [`PROTOCOLS`], and add its prefix to
//! `coevo_core::service::model::PROTOCOLS`. A protocol only translates: it does no I/O and never
//! sees a key, so retries, limits, logging and masking hold for it with no code of its own.

pub mod anthropic;
mod json;
pub mod openai;

use coevo_core::Result;
use coevo_core::abi::ResponseFormat;
use coevo_core::service::model::{Completion, ModelSettings, Request};
use reqwest::Url;
use serde_json::{Map, Value};

use crate::failure::Failure;
use crate::key::{KeyHeader, Vendor};
use crate::prefill::PrefillSupport;
use crate::quirks::{Quirks, Refusal, Workaround};
use crate::target::Target;

pub const PROTOCOLS: &[&dyn Protocol] = &[&openai::OpenAi, &anthropic::AnthropicMessages];

/// The fields of a request's JSON body.
pub type Body = Map<String, Value>;

pub trait Protocol: Sync {
    /// What stands before the first `/` in a model's name.
    fn prefix(&self) -> &'static str;

    /// Where a model goes when neither its name nor the environment gives a URL.
    fn default_url(&self) -> &'static str;

    /// The environment variables that replace [`Self::default_url`], in order of precedence.
    fn url_variables(&self) -> &'static [&'static str];

    /// How the URL of a chat request may end, such as `/messages`.
    fn chat_paths(&self) -> &'static [&'static str];

    /// Advice on a base `url` that a vendor gives out for an API that coevo does not speak.
    fn better_url(&self, _url: &Url) -> Option<String> {
        None
    }

    /// The hosted services that speak this protocol, with the variables that hold their keys.
    fn vendors(&self) -> &'static [Vendor];

    /// How a request carries its key.
    fn key_header(&self) -> KeyHeader;

    /// The names and values of other headers that every request carries.
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Checks the settings whose meaning depends on the protocol.
    fn check(&self, settings: &ModelSettings) -> Result<()>;

    /// The fields of a request's body that the `extra` setting may not replace.
    fn reserved_fields(&self) -> &'static [&'static str];

    /// The token limit that is sent for a request that has none.
    fn default_max_tokens(&self) -> Option<u32> {
        None
    }

    /// A lower token limit may have to be raised to this.
    fn least_max_tokens(&self) -> u32 {
        0
    }

    /// What the server does with a final assistant message.
    fn prefill_support(&self, target: &Target) -> PrefillSupport;

    /// Whether the server can hold a reply to `format`. If not, the prompt asks for it.
    fn enforces(&self, _format: &ResponseFormat) -> bool {
        true
    }

    /// The most requests in flight, for a server that is known to take few.
    fn concurrency(&self, _target: &Target) -> Option<usize> {
        None
    }

    /// Whether the server caches a prompt only where the request marks it.
    fn takes_cache_marks(&self, target: &Target) -> bool;

    /// Writes a request in the server's terms, with the fields of the `extra` setting.
    fn encode(&self, target: &Target, call: &Call) -> Encoded;

    /// Reads the JSON of a successful response.
    fn decode(&self, response: &Value) -> Result<Completion, Failure>;

    /// A decoder for one streamed response.
    fn stream_decoder(&self) -> Box<dyn StreamDecoder>;

    /// The change to a refused request, such as a dropped parameter, that may get it accepted.
    fn workaround(&self, refusal: &Refusal) -> Option<Workaround>;

    /// A sign that the server mishandled `request` without saying so, as words after its name.
    fn doubt(&self, _: &Target, _: &Request, _: &Completion) -> Option<String> {
        None
    }

    /// Where `coevo doctor` finds the server's models.
    fn listing_route(&self, target: &Target) -> ListingRoute;

    /// Reads the server's list of models, which is null if the server has no such route.
    fn decode_listing(&self, target: &Target, response: &Value) -> Listing;
}

/// Assembles a response from server-sent events, one event at a time.
pub trait StreamDecoder: Send {
    /// Takes the next event. After the last one it returns the whole response, in the form that
    /// [`Protocol::decode`] reads.
    fn push(&mut self, event: Value) -> Result<Option<Value>, Failure>;

    /// The whole response, if a stream may end here. `is_done` says that it ended with `[DONE]`.
    fn end(&mut self, _is_done: bool) -> Option<Value> {
        None
    }
}

/// What a protocol is asked to encode.
pub struct Call<'a> {
    /// The prefill, if there is one, is already among its messages.
    pub request: &'a Request,
    /// Whether the last message is the start of the reply.
    pub prefilled: bool,
    pub is_streamed: bool,
    /// The indices of the messages that end a prefix for the server to cache.
    pub cache_marks: &'a [usize],
    /// The workarounds that this server needs.
    pub quirks: &'a Quirks,
}

impl Call<'_> {
    /// What the vendor's turn of the message with this `index` holds under `name`, or null.
    pub fn vendor_data(&self, index: usize, name: &str) -> &Value {
        let turn = self.request.vendor_turns.get(&index);
        turn.map_or(&Value::Null, |turn| &turn.data[name])
    }
}

/// A request as a protocol writes it, before the quirks drop or rename any field.
pub struct Encoded {
    pub url: String,
    pub body: Body,
}

pub struct ListingRoute {
    pub url: String,
    /// Whether a server at a correct base URL may still lack the route.
    pub optional: bool,
    /// A URL that tests the key, for a server whose list is public.
    pub key_check_url: Option<String>,
}

/// What a server's list of models says.
pub struct Listing {
    pub ids: Vec<String>,
    /// Whether the target's model is listed, under its own name or an alias.
    pub has_model: bool,
    /// Whether the server ignores the model's name in a request.
    pub ignores_name: bool,
    /// A setting that would suit this server better.
    pub advice: Option<&'static str>,
}

/// The protocol of the models whose names start with `prefix` and a `/`.
pub fn find(prefix: &str) -> Option<&'static dyn Protocol> {
    PROTOCOLS
        .iter()
        .copied()
        .find(|protocol| protocol.prefix() == prefix)
}
