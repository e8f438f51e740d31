//! Anthropic's Messages protocol, whole or streamed.

mod request;
mod response;

use coevo_core::service::model::{Completion, ModelSettings};
use coevo_core::{Error, Result};
use serde_json::Value;

use super::{Call, Encoded, Listing, ListingRoute, Protocol, StreamDecoder, json};
use crate::failure::Failure;
use crate::key::{KeyHeader, Vendor};
use crate::prefill::PrefillSupport;
use crate::quirks::{OPTIONAL_PARAMETERS, Quirk, Refusal};
use crate::target::Target;

const ANTHROPIC: Vendor = Vendor {
    host: "api.anthropic.com",
    key_variables: &["ANTHROPIC_API_KEY"],
    url_variables: &["ANTHROPIC_BASE_URL"],
};

/// Older models think only within a stated budget of tokens.
pub const BUDGETED_THINKING: Quirk =
    Quirk::Other("refuses adaptive thinking, so it gets half of `max_tokens` to think");

pub struct AnthropicMessages;

impl Protocol for AnthropicMessages {
    fn prefix(&self) -> &'static str {
        "anthropic"
    }

    fn default_url(&self) -> &'static str {
        "https://api.anthropic.com"
    }

    fn url_variables(&self) -> &'static [&'static str] {
        ANTHROPIC.url_variables
    }

    fn chat_path(&self) -> &'static str {
        "/messages"
    }

    fn vendors(&self) -> &'static [Vendor] {
        &[ANTHROPIC]
    }

    fn key_header(&self) -> KeyHeader {
        KeyHeader {
            name: "x-api-key",
            prefix: "",
        }
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn check(&self, settings: &ModelSettings) -> Result<()> {
        if settings.server.is_some() {
            return Err(
                Error::input("`server` applies only to `openai/` models").hint("remove `server`")
            );
        }
        Ok(())
    }

    fn reserved_fields(&self) -> &'static [&'static str] {
        &["model", "messages", "stream", "tools", "n"]
    }

    fn default_max_tokens(&self) -> Option<u32> {
        Some(request::DEFAULT_MAX_TOKENS)
    }

    fn prefill_support(&self, target: &Target) -> PrefillSupport {
        if target.is_vendor() {
            PrefillSupport::Continues
        } else {
            // The server may be llama.cpp, which speaks this protocol too.
            PrefillSupport::MayEcho
        }
    }

    fn encode(&self, target: &Target, call: &Call) -> Encoded {
        Encoded {
            url: url(target, self.chat_path()),
            body: request::body(target, call),
            streamed: request::is_streamed(call.request),
        }
    }

    fn decode(&self, response: &Value) -> Result<Completion, Failure> {
        response::completion(response)
    }

    fn stream_decoder(&self) -> Option<Box<dyn StreamDecoder>> {
        Some(Box::<response::PartialMessage>::default())
    }

    fn workaround(&self, refusal: &Refusal) -> Option<Quirk> {
        let parameter = refusal.first_blamed(&OPTIONAL_PARAMETERS)?;
        if parameter == "thinking"
            && refusal.body[parameter]["type"] == "adaptive"
            && !refusal.tried.contains(&BUDGETED_THINKING)
        {
            return Some(BUDGETED_THINKING);
        }
        Some(Quirk::Drops(parameter))
    }

    fn listing_route(&self, target: &Target) -> ListingRoute {
        ListingRoute {
            url: url(target, "/models?limit=1000"),
            optional: true,
            key_check_url: None,
        }
    }

    fn decode_listing(&self, target: &Target, response: &Value) -> Listing {
        // A model is listed as `NAME-YYYYMMDD`, and `NAME` is an alias for it.
        let is_alias = |id: &str| {
            id.rsplit_once('-')
                .is_some_and(|(name, date)| name == target.model && date.len() == "YYYYMMDD".len())
        };
        json::listing(response, |id| id == target.model || is_alias(id))
    }
}

/// The URL of `path`. In this protocol the base URL usually leaves out the version.
fn url(target: &Target, path: &str) -> String {
    format!("{}/v1{path}", target.root())
}
