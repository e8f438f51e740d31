//! The wire protocols of model servers, each a module behind [`Protocol`].
//!
//! To add one, implement the trait, add it to [`PROTOCOLS`], and add its prefix to
//! `coevo_core::service::model::PROTOCOLS`. A protocol only translates: it does no I/O and never
//! sees a key, so retries, limits, logging and masking hold for it with no code of its own.

pub mod anthropic;
mod json;
pub mod openai;

use coevo_core::Result;
use coevo_core::service::model::{Completion, ModelSettings, Request};
use serde_json::{Map, Value};

use crate::failure::{Failure, Fault};
use crate::key::{KeyHeader, Vendor};
use crate::prefill::PrefillSupport;
use crate::quirks::{Quirk, Quirks, Refusal};
use crate::target::Target;

pub const PROTOCOLS: &[&dyn Protocol] = &[&openai::OpenAiChat, &anthropic::AnthropicMessages];

/// The fields of a request's JSON body.
pub type Body = Map<String, Value>;

pub trait Protocol: Sync {
    /// What stands before the first `/` in a model's name.
    fn prefix(&self) -> &'static str;

    /// Where a model goes when neither its name nor the environment gives a URL.
    fn default_url(&self) -> &'static str;

    /// The environment variables that replace [`Self::default_url`], in order of precedence.
    fn url_variables(&self) -> &'static [&'static str];

    /// How the URL of a chat request ends, such as `/messages`.
    fn chat_path(&self) -> &'static str;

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

    /// What the server does with a final assistant message.
    fn prefill_support(&self, target: &Target) -> PrefillSupport;

    /// Writes a request in the server's terms.
    fn encode(&self, target: &Target, call: &Call) -> Encoded;

    /// Reads the JSON of a successful response.
    fn decode(&self, response: &Value) -> Result<Completion, Failure>;

    /// A decoder for one streamed response, if this protocol ever asks for a stream.
    fn stream_decoder(&self) -> Option<Box<dyn StreamDecoder>> {
        None
    }

    /// Reads a response with an error's status. The default knows the errors of every vendor,
    /// because a gateway passes on its provider's error whichever protocol the client speaks.
    fn decode_error(&self, status: u16, body: &str, asks_to_wait: bool) -> Failure {
        Failure::of_status(status, body, asks_to_wait)
    }

    /// The change to a refused request, such as a dropped parameter, that may get it accepted.
    fn workaround(&self, refusal: &Refusal) -> Option<Quirk>;

    /// Where `coevo doctor` finds the server's models.
    fn listing_route(&self, target: &Target) -> ListingRoute;

    /// Reads the server's list of models, which is null if the server has no such route.
    fn decode_listing(&self, target: &Target, response: &Value) -> Listing;
}

/// Assembles a response from server-sent events, one event at a time.
pub trait StreamDecoder: Send {
    /// Takes the `data` of the next event. After the last event it returns the whole response, in
    /// the form that [`Protocol::decode`] reads.
    fn push(&mut self, data: &str) -> Result<Option<Value>, Failure>;
}

/// What a protocol is asked to encode.
pub struct Call<'a> {
    /// The prefill, if there is one, is already among its messages.
    pub request: &'a Request,
    /// Whether the last message is the start of the reply.
    pub prefilled: bool,
    /// The workarounds that this server needs.
    pub quirks: &'a Quirks,
}

/// A request as a protocol writes it, before the `extra` setting and the quirks are applied.
pub struct Encoded {
    pub url: String,
    pub body: Body,
    /// Whether the body asks for server-sent events.
    pub streamed: bool,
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

/// Reads the body of a successful response, which is JSON or a stream of server-sent events.
pub fn decode_body(protocol: &dyn Protocol, body: &str) -> Result<Completion, Failure> {
    if let Ok(response) = serde_json::from_str(body) {
        return protocol.decode(&response);
    }
    let mut events = body
        .lines()
        .filter_map(|line| line.strip_prefix("data:"))
        .peekable();
    let (Some(mut decoder), Some(_)) = (protocol.stream_decoder(), events.peek()) else {
        return Err(Failure::garbled(body));
    };
    for data in events {
        if let Some(response) = decoder.push(data)? {
            return protocol.decode(&response);
        }
    }
    Err(Failure::new(Fault::Transient, "its stream ended early"))
}
