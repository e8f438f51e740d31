//! OpenAI's protocol: its [`chat`] API, which most other servers speak too, and [`responses`].

mod chat;
mod dialect;
mod responses;

use coevo_core::Result;
use coevo_core::service::model::{Api, Completion, ModelSettings, Request};
use reqwest::Url;
use serde_json::Value;

use super::{Call, Encoded, Listing, ListingRoute, Protocol, StreamDecoder, json};
use crate::failure::Failure;
use crate::key::{KeyHeader, Vendor};
use crate::prefill::PrefillSupport;
use crate::quirks::{Change, OPTIONAL_PARAMETERS, Quirk, Refusal, Workaround};
use crate::target::Target;
use chat::{MAX_COMPLETION_TOKENS, MAX_TOKENS};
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

const USES_RESPONSES: Quirk = Quirk::Other(&Change {
    problem: "refuses the Chat Completions API",
    remedy: "the Responses API is used",
});
const NO_REASONING: Quirk = Quirk::Other(&Change {
    problem: "cannot reason on the Chat Completions API",
    remedy: "`reasoning_effort` is `none`",
});
const STAND_IN_SIGNATURE: Quirk = Quirk::Other(&Change {
    problem: "wants a signature on each tool call",
    remedy: "a call that it did not write has a stand-in",
});
const EMPTY_REASONING: Quirk = Quirk::Other(&Change {
    problem: "wants the reasoning of each earlier reply",
    remedy: "a reply that has none is sent with an empty one",
});

/// Ollama answers one request at a time, and those in its queue would time out.
const OLLAMA_CONCURRENCY: usize = 4;
/// Ollama cuts no prompt to fewer tokens than this.
const OLLAMA_LEAST_CONTEXT: u64 = 1024;
/// Prose has about four bytes in a token, and hardly any text has this many.
const MOST_BYTES_PER_TOKEN: u64 = 6;

pub struct OpenAi;

impl Protocol for OpenAi {
    fn prefix(&self) -> &'static str {
        "openai"
    }

    fn default_url(&self) -> &'static str {
        "https://api.openai.com/v1"
    }

    fn url_variables(&self) -> &'static [&'static str] {
        OPENAI.url_variables
    }

    fn chat_paths(&self) -> &'static [&'static str] {
        &[chat::PATH, responses::PATH]
    }

    fn better_url(&self, url: &Url) -> Option<String> {
        let is_deployment = url.path().contains("/deployments/");
        let is_dated = url.query().is_some() || is_deployment || url.path() == "/";
        (dialect::is_azure(url) && is_dated).then(|| {
            let origin = url.origin().ascii_serialization();
            format!(
                "on Azure, write `openai/DEPLOYMENT@{origin}/openai/v1`, and name the key's \
                 variable in `api_key_env`"
            )
        })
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
            _ if target.settings.api == Some(Api::Responses) => PrefillSupport::None,
            Dialect::LlamaCpp if !target.is_vendor() => PrefillSupport::MayEcho,
            Dialect::LlamaCpp | Dialect::Vllm | Dialect::DeepSeek => PrefillSupport::Continues,
            _ => PrefillSupport::None,
        }
    }

    fn least_max_tokens(&self) -> u32 {
        responses::LEAST_MAX_TOKENS
    }

    fn concurrency(&self, target: &Target) -> Option<usize> {
        (Dialect::of(target) == Dialect::Ollama).then_some(OLLAMA_CONCURRENCY)
    }

    fn takes_cache_marks(&self, target: &Target) -> bool {
        Dialect::of(target) == Dialect::OpenRouter && target.model.starts_with("anthropic/")
    }

    fn encode(&self, target: &Target, call: &Call) -> Encoded {
        if target.settings.api == Some(Api::Responses) || call.quirks.contains(&USES_RESPONSES) {
            return Encoded {
                url: url(target, responses::PATH),
                body: responses::body(target, call),
            };
        }
        let dialect = Dialect::of(target);
        let url = if call.prefilled && dialect == Dialect::DeepSeek {
            // DeepSeek continues a message only in its beta API.
            let root = target.root().trim_end_matches("/beta");
            format!("{root}/beta{}", chat::PATH)
        } else {
            url(target, chat::PATH)
        };
        Encoded {
            url,
            body: chat::body(target, dialect, call),
        }
    }

    fn decode(&self, response: &Value) -> Result<Completion, Failure> {
        if response["object"] == "response" {
            return responses::completion(response);
        }
        chat::completion(response)
    }

    fn stream_decoder(&self) -> Box<dyn StreamDecoder> {
        Box::<Decoder>::default()
    }

    fn workaround(&self, refusal: &Refusal) -> Option<Workaround> {
        let named = vendors_quirk(refusal).filter(|quirk| !refusal.tried.contains(quirk));
        let dropped = || refusal.first_blamed(&OPTIONAL_PARAMETERS).map(Quirk::Drops);
        let quirk = named.or_else(dropped).or_else(|| renamed_limit(refusal));
        quirk.map(Workaround::lasting)
    }

    fn doubt(&self, target: &Target, request: &Request, completion: &Completion) -> Option<String> {
        let usage = completion.reply.usage;
        let tokens = usage.input_tokens;
        let bytes: usize = request.messages.iter().map(|turn| turn.content.len()).sum();
        let is_cut = Dialect::of(target) == Dialect::Ollama
            && tokens >= OLLAMA_LEAST_CONTEXT
            && bytes as u64 / MOST_BYTES_PER_TOKEN > tokens;
        is_cut.then(|| {
            format!(
                "counted only {tokens} tokens in a prompt of {bytes} bytes, so Ollama has probably \
                 cut it to its context; start Ollama with a higher `OLLAMA_CONTEXT_LENGTH`"
            )
        })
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
        if dialect == Dialect::Azure {
            // Its list holds the models on offer, and a request names a deployment.
            return json::listing(&Value::Null, |_| false);
        }
        Listing {
            advice,
            ..json::listing(response, |id| id == model || is_alias(id))
        }
    }
}

/// The quirk that a refusal names in words of one vendor's own.
fn vendors_quirk(refusal: &Refusal) -> Option<Quirk> {
    let may_change_api = refusal.target.settings.api.is_none();
    let is_chat = refusal.body.contains_key("messages");
    let has_effort = refusal.body.contains_key("reasoning_effort");
    if is_chat && may_change_api && refusal.mentions(&["v1/responses", "not a chat model"]) {
        Some(USES_RESPONSES)
    } else if is_chat && refusal.mentions(&["set reasoning_effort to 'none'"]) {
        Some(NO_REASONING)
    } else if refusal.mentions(&["missing a thought_signature"]) {
        Some(STAND_IN_SIGNATURE)
    } else if refusal.mentions(&["must be passed back", "reasoning_content is missing"]) {
        Some(EMPTY_REASONING)
    } else if has_effort && refusal.mentions(&["only works in thinking mode"]) {
        Some(Quirk::Drops("reasoning_effort"))
    } else {
        None
    }
}

fn renamed_limit(refusal: &Refusal) -> Option<Quirk> {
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

/// Reads a stream of either API. Only the events of the Responses API have a type.
#[derive(Default)]
struct Decoder(chat::PartialCompletion);

impl StreamDecoder for Decoder {
    fn push(&mut self, event: Value) -> Result<Option<Value>, Failure> {
        if event["type"].is_string() && event.get("choices").is_none() {
            return responses::end_of_stream(event);
        }
        self.0.push(&event).map(|()| None)
    }

    fn end(&mut self, is_done: bool) -> Option<Value> {
        std::mem::take(&mut self.0).end(is_done)
    }
}

/// The URL of `path`. In this protocol the base URL already holds the version.
fn url(target: &Target, path: &str) -> String {
    format!("{}{path}", target.base.as_str().trim_end_matches('/'))
}
