//! Anthropic's Messages protocol, whole or streamed.

mod request;
mod response;

use coevo_core::abi::ResponseFormat;
use coevo_core::service::model::{Completion, ModelSettings};
use coevo_core::{Error, Result};
use serde_json::Value;

use super::{Call, Encoded, Listing, ListingRoute, Protocol, StreamDecoder, json};
use crate::failure::Failure;
use crate::key::{KeyHeader, Vendor};
use crate::prefill::PrefillSupport;
use crate::quirks::{Change, OPTIONAL_PARAMETERS, Quirk, Refusal, Workaround};
use crate::target::Target;

const ANTHROPIC: Vendor = Vendor {
    host: "api.anthropic.com",
    key_variables: &["ANTHROPIC_API_KEY"],
    url_variables: &["ANTHROPIC_BASE_URL"],
};

/// Older models think only within a stated budget of tokens.
pub const BUDGETED_THINKING: Quirk = Quirk::Other(&Change {
    problem: "refuses adaptive thinking",
    remedy: "it thinks within `reasoning_tokens`, or else half of `max_tokens`",
});

const CHAT_PATH: &str = "/messages";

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

    fn chat_paths(&self) -> &'static [&'static str] {
        &[CHAT_PATH]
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
        if settings.server.is_some() || settings.api.is_some() {
            let name = if settings.api.is_some() {
                "api"
            } else {
                "server"
            };
            return Err(
                Error::input(format!("`{name}` applies only to `openai/` models"))
                    .hint(format!("remove `{name}`")),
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

    /// The protocol has no plain JSON mode, and takes only schemas that are written to be strict.
    fn enforces(&self, format: &ResponseFormat) -> bool {
        matches!(format, ResponseFormat::JsonSchema { strict: true, .. })
    }

    fn takes_cache_marks(&self, _: &Target) -> bool {
        true
    }

    fn encode(&self, target: &Target, call: &Call) -> Encoded {
        let mut body = request::body(target, call);
        let own_config = body.get("output_config").cloned();
        body.extend(target.settings.extra.clone());
        // `extra` may set the effort there, which must not take the place of the format.
        if let (Some(Value::Object(own)), Some(Value::Object(config))) =
            (own_config, body.get_mut("output_config"))
        {
            config.extend(own);
        }
        Encoded {
            url: url(target, CHAT_PATH),
            body,
        }
    }

    fn decode(&self, response: &Value) -> Result<Completion, Failure> {
        response::completion(response)
    }

    fn stream_decoder(&self) -> Box<dyn StreamDecoder> {
        Box::<response::PartialMessage>::default()
    }

    fn workaround(&self, refusal: &Refusal) -> Option<Workaround> {
        let parameter = refusal.first_blamed(&OPTIONAL_PARAMETERS)?;
        if parameter != "thinking" {
            return Some(Workaround::lasting(Quirk::Drops(parameter)));
        }
        // The fault is in this conversation's turns, such as a tool call that the harness wrote.
        if refusal.mentions(&["block", "redacted_thinking"]) {
            return Some(Workaround::once(Quirk::Drops(parameter)));
        }
        let is_adaptive = refusal.body[parameter]["type"] == "adaptive";
        if is_adaptive
            && refusal.mentions(&["adaptive", "thinking.type"])
            && !refusal.tried.contains(&BUDGETED_THINKING)
        {
            return Some(Workaround::lasting(BUDGETED_THINKING));
        }
        Some(Workaround::lasting(Quirk::Drops(parameter)))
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
