//! OpenAI's Chat Completions protocol, which most other servers speak too.

mod dialect;
mod request;
mod response;

use coevo_core::Result;
use coevo_core::service::model::{Completion, ModelSettings};
use serde_json::Value;

use super::{Call, Encoded, Listing, ListingRoute, Protocol, json};
use crate::failure::Failure;
use crate::key::{KeyHeader, Vendor};
use crate::prefill::PrefillSupport;
use crate::quirks::{OPTIONAL_PARAMETERS, Quirk, Refusal};
use crate::target::Target;
pub use dialect::Dialect;

const OPENAI: Vendor = Vendor {
    host: "api.openai.com",
    key_variables: &["OPENAI_API_KEY"],
    url_variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
};

const DEEPSEEK: Vendor = Vendor {
    host: "api.deepseek.com",
    key_variables: &["DEEPSEEK_API_KEY"],
    url_variables: &[],
};

const GEMINI: Vendor = Vendor {
    host: "generativelanguage.googleapis.com",
    key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    url_variables: &[],
};

const OPENROUTER: Vendor = Vendor {
    host: "openrouter.ai",
    key_variables: &["OPENROUTER_API_KEY"],
    url_variables: &[],
};

/// The token limit has two names, and some servers accept only one of them.
const MAX_TOKENS: &str = "max_tokens";
const MAX_COMPLETION_TOKENS: &str = "max_completion_tokens";

pub struct OpenAiChat;

impl Protocol for OpenAiChat {
    fn prefix(&self) -> &'static str {
        "openai"
    }

    fn default_url(&self) -> &'static str {
        "https://api.openai.com/v1"
    }

    fn url_variables(&self) -> &'static [&'static str] {
        OPENAI.url_variables
    }

    fn chat_path(&self) -> &'static str {
        "/chat/completions"
    }

    fn vendors(&self) -> &'static [Vendor] {
        &[OPENAI, DEEPSEEK, GEMINI, OPENROUTER]
    }

    fn key_header(&self) -> KeyHeader {
        KeyHeader {
            name: "authorization",
            prefix: "Bearer ",
        }
    }

    fn check(&self, settings: &ModelSettings) -> Result<()> {
        if let Some(name) = &settings.server {
            Dialect::parse(name)?;
        }
        Ok(())
    }

    fn reserved_fields(&self) -> &'static [&'static str] {
        &["model", "messages", "stream", "tools", "n"]
    }

    fn prefill_support(&self, target: &Target) -> PrefillSupport {
        match Dialect::of(target) {
            Dialect::LlamaCpp if !target.is_vendor() => PrefillSupport::MayEcho,
            Dialect::LlamaCpp | Dialect::Vllm | Dialect::DeepSeek => PrefillSupport::Continues,
            _ => PrefillSupport::None,
        }
    }

    fn encode(&self, target: &Target, call: &Call) -> Encoded {
        let dialect = Dialect::of(target);
        let url = if call.prefilled && dialect == Dialect::DeepSeek {
            // DeepSeek continues a message only in its beta API.
            let root = target.root().trim_end_matches("/beta");
            format!("{root}/beta{}", self.chat_path())
        } else {
            url(target, self.chat_path())
        };
        Encoded {
            url,
            body: request::body(target, dialect, call),
            streamed: false,
        }
    }

    fn decode(&self, response: &Value) -> Result<Completion, Failure> {
        response::completion(response)
    }

    fn workaround(&self, refusal: &Refusal) -> Option<Quirk> {
        if let Some(parameter) = refusal.first_blamed(&OPTIONAL_PARAMETERS) {
            return Some(Quirk::Drops(parameter));
        }
        let is_rename = |quirk: &Quirk| matches!(quirk, Quirk::Renames { .. });
        if refusal.tried.iter().any(is_rename) {
            return None;
        }
        let from = refusal.first_blamed(&[MAX_TOKENS, MAX_COMPLETION_TOKENS])?;
        let to = match from {
            MAX_TOKENS => MAX_COMPLETION_TOKENS,
            _ => MAX_TOKENS,
        };
        Some(Quirk::Renames { from, to })
    }

    fn listing_route(&self, target: &Target) -> ListingRoute {
        let list_is_public = Dialect::of(target) == Dialect::OpenRouter;
        ListingRoute {
            url: url(target, "/models"),
            // Without `/v1`, a missing route more likely means that the base URL is wrong.
            optional: url(target, "").ends_with("/v1"),
            key_check_url: list_is_public.then(|| url(target, "/key")),
        }
    }

    fn decode_listing(&self, target: &Target, response: &Value) -> Listing {
        let dialect = Dialect::of(target);
        let model = target.model.as_str();
        let is_alias = |id: &str| match dialect {
            // A variant such as `NAME:free` is listed as `NAME`.
            Dialect::OpenRouter => model.split_once(':').is_some_and(|(plain, _)| plain == id),
            // Gemini adds the prefix, and Ollama the suffix.
            _ => id.trim_start_matches("models/").trim_end_matches(":latest") == model,
        };
        let advice = match (dialect, json::first_owner(response)) {
            (Dialect::Generic, Some("llamacpp")) => {
                Some("set `server = \"llama.cpp\"` for true prefill")
            }
            (Dialect::Generic, Some("vllm")) => Some("set `server = \"vllm\"` for true prefill"),
            _ => None,
        };
        Listing {
            advice,
            ..json::listing(response, |id| id == model || is_alias(id))
        }
    }
}

/// The URL of `path`. In this protocol the base URL already holds the version.
fn url(target: &Target, path: &str) -> String {
    format!("{}{path}", target.base.as_str().trim_end_matches('/'))
}
