//! Why one attempt gave no reply, and whose fault that is.

use std::time::Duration;

use coevo_core::{Error, json, text};
use serde_json::Value;

use crate::quirks::has_word;
use crate::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No connection could be made.
    Unreachable,
    /// No reply came in time.
    Timeout,
    /// The server broke on this request, or the connection dropped.
    Transient,
    /// The server says that it is too busy or not ready, or a proxy that it was too slow.
    Overloaded,
    RateLimit,
    /// The server will not take this request, though it may take others.
    Request,
    /// The reply reached its token limit before it began, which OpenAI may report as an error.
    Cut,
    /// A guardrail stopped this request, or the key may not use the model.
    Forbidden,
    /// The key is missing or wrong.
    Key,
    /// The account has no credit left.
    Quota,
    /// The URL or the model's name is wrong.
    Address,
    Redirect,
    /// The reply is too large to hold.
    Oversized,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub fault: Fault,
    pub status: Option<u16>,
    /// It may hold the key, so it leaves this crate only through [`Self::to_error`] and
    /// [`Self::for_log`].
    pub message: String,
    /// The wait that the server asked for.
    pub retry_after: Option<Duration>,
    /// The server's `x-should-retry`.
    pub should_retry: Option<bool>,
}

/// How much of a server's message is shown.
const MAX_MESSAGE_BYTES: usize = 600;
pub const UNFINISHED_STREAM: &str = "its stream ended early";
const GARBLED: &str = "its reply is not in the protocol's form";

// Servers give these three faults many different statuses, so they are known by their words.
const QUOTA: [&str; 4] = [
    "insufficient_quota",
    "_spend_limit_reached",
    "credit balance",
    "billing_error",
];
const BAD_KEY: [&str; 4] = [
    "api key not valid",
    "api_key_invalid",
    "invalid_api_key",
    "pass a valid api key",
];
const NO_MODEL: [&str; 5] = [
    "model_not_found",
    "model not exist",
    "not a valid model",
    "invalid model",
    "unknown model",
];

const CUT: [&str; 1] = ["could not finish the message because max_tokens"];
/// A server that asks for a longer wait is taken to ask for this.
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(365 * 86_400);

/// Words by which a refusal blames the size of that one request.
const SIZE: [&str; 11] = [
    "context length",
    "context_length",
    "context limit",
    "context size",
    "context window",
    "maximum context",
    "too long",
    "too large",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
];

/// Whether `text` holds any of `phrases`, which are in lower case.
pub fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

impl Failure {
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self {
            fault,
            status: None,
            message: message.into(),
            retry_after: None,
            should_retry: None,
        }
    }

    /// A response with an error's `status`, and with the wait that its headers ask for. It knows the
    /// errors of every vendor, because a gateway passes them on whichever protocol the client speaks.
    pub fn of_status(status: u16, body: &str, retry_after: Option<Duration>) -> Self {
        let retry_after = retry_after.or_else(|| retry_delay_in(body));
        let fault = match status {
            300..400 => Fault::Redirect,
            400..500 if mentions(body, &QUOTA) => Fault::Quota,
            402 if retry_after.is_some() => Fault::RateLimit,
            402 => Fault::Quota,
            403 => Fault::Forbidden,
            401 | 407 => Fault::Key,
            400 if mentions(body, &CUT) => Fault::Cut,
            400 if mentions(body, &BAD_KEY) => Fault::Key,
            400 if mentions(body, &NO_MODEL) => Fault::Address,
            // The request alone exceeds the account's tokens per minute, so waiting cannot help.
            429 if mentions(body, &["request too large"]) => Fault::Request,
            429 => Fault::RateLimit,
            408 | 503 | 504 | 524 | 529 => Fault::Overloaded,
            409 | 500.. => Fault::Transient,
            404 | 405 | 410 => Fault::Address,
            400..500 => Fault::Request,
            _ => Fault::Address,
        };
        Self {
            status: Some(status),
            retry_after: retry_after.map(|wait| wait.min(LONGEST_ASKED_WAIT)),
            ..Self::new(fault, message_in(body))
        }
    }

    /// The `error` in a successful response's body or stream, if there is one.
    pub fn within(value: &Value) -> Option<Self> {
        let error = value.get("error").filter(|error| !error.is_null())?;
        let status = implied_status(error);
        Some(Self {
            status: None,
            ..Self::of_status(status, &value.to_string(), None)
        })
    }

    /// A successful response that is not what the protocol promises, as from a proxy in trouble.
    pub fn garbled(body: impl std::fmt::Display) -> Self {
        Self::new(Fault::Transient, format!("{GARBLED}: {body}"))
    }

    /// Whether it is a refusal that names the size of its request as the cause.
    pub fn blames_request(&self) -> bool {
        let is_too_large = self.status == Some(413);
        self.fault == Fault::Request && (is_too_large || mentions(&self.message, &SIZE))
    }

    /// Whether the server declined the request, and did not break on it. With these statuses, words
    /// about a key, credit or a model may be the prompt's own, quoted back.
    pub fn is_refusal(&self) -> bool {
        matches!(self.fault, Fault::Request | Fault::Forbidden)
            || matches!(self.status, Some(400 | 403 | 422))
    }

    /// The status and the message, safe to show. The key is masked before the message is cut, so
    /// that a cut cannot leave part of it.
    pub fn summary(&self, target: &Target) -> String {
        let message = target.scrubbed(&self.message);
        let message = text::printable(&text::cut(message.trim(), MAX_MESSAGE_BYTES));
        match self.status {
            Some(status) => format!("HTTP {status}: {message}"),
            None => message,
        }
    }

    /// The cause to log, with the key masked. A refusal may quote the prompt, and a garbled
    /// response holds the reply, so the server's words are left out of those.
    pub fn for_log(&self, target: &Target) -> String {
        if self.is_refusal() {
            "the request was refused".into()
        } else if self.message.starts_with(GARBLED) {
            GARBLED.into()
        } else {
            self.summary(target)
        }
    }

    /// The error of a request that is itself at fault. A guest can read it, so it names no address.
    pub fn to_refusal(&self, target: &Target) -> Error {
        let name = target.name();
        let summary = self.summary(target);
        if self.is_refusal() {
            return Error::refused(format!("`{name}` refused a request: {summary}"));
        }
        Error::refused(format!("`{name}` fails on this request alone: {summary}"))
    }

    /// The error of a server that failed `attempts` times, with the key masked.
    pub fn to_outage(&self, target: &Target, attempts: u32) -> Error {
        let mut failed = format!("`{}` at {} failed", target.name(), target.base);
        if attempts > 1 {
            failed += &format!(" after {attempts} attempts");
        }
        if let Some(wait) = self.retry_after.filter(|wait| wait.as_secs() > 0) {
            failed += &format!(", and asks to wait {} s", wait.as_secs());
        }
        let summary = self.summary(target);
        Error::outage(format!("{failed}: {summary}")).hint(self.remedy(target))
    }

    fn remedy(&self, target: &Target) -> String {
        let mut extra_fields = target.settings.extra.keys();
        if self.fault == Fault::Request
            && let Some(field) = extra_fields.find(|field| has_word(&self.message, field))
        {
            return format!("correct or remove `{field}` in the model's `extra`");
        }
        if self.message == UNFINISHED_STREAM {
            return "check the server, or set the model's `stream = false`".into();
        }
        if matches!(self.fault, Fault::Key | Fault::Forbidden)
            && let Some(key) = target.key()
        {
            return format!("check the key in `{}` and its permissions", key.variable);
        }
        let remedy = match self.fault {
            Fault::Key | Fault::Forbidden => {
                "no key was sent: put it in an environment variable, and name that in `api_key_env`"
            }
            Fault::Unreachable => {
                "check that the server is running, and that the base URL is right"
            }
            Fault::Timeout => "raise the model's `timeout`, or lower its `concurrency`",
            Fault::Transient | Fault::Overloaded | Fault::RateLimit => {
                "check the server and the account's limits; the model's `patience` and `retries` \
                 say how long coevo keeps trying"
            }
            Fault::Request | Fault::Cut => {
                "it refuses even the plainest request; check the account's limits and the model"
            }
            Fault::Quota => "add credit to the account, or raise its spending limit",
            Fault::Address => {
                "check the model's name and the base URL, which for `openai/` usually ends in `/v1`"
            }
            Fault::Redirect => {
                "coevo follows no redirect, which could carry a key elsewhere; give the final URL"
            }
            Fault::Oversized => {
                "set the model's `max_tokens`, and check that the URL is a model server's"
            }
        };
        remedy.into()
    }
}

/// The status that `error` would have had, if it had not come inside a successful response.
fn implied_status(error: &Value) -> u16 {
    if let Some(code @ 400..600) = error["code"].as_u64() {
        return code as u16;
    }
    let named = |field: &str| status_named(error[field].as_str()?);
    named("code").or_else(|| named("type")).unwrap_or(502)
}

fn status_named(name: &str) -> Option<u16> {
    Some(match name {
        "invalid_request_error" | "invalid_prompt" | "context_length_exceeded" => 400,
        "authentication_error" => 401,
        "billing_error" | "insufficient_quota" => 402,
        "permission_error" | "bio_policy" | "misalignment_policy_violation" => 403,
        "not_found_error" => 404,
        "rate_limit_error" | "rate_limit_exceeded" => 429,
        "overloaded_error" => 529,
        _ => return None,
    })
}

/// The JSON in an error's `body`. Gemini wraps it in a list.
fn parse_error(body: &str) -> Option<Value> {
    let value = json::parse(body).ok()?;
    let value = value.get(0).unwrap_or(&value);
    Some(value.get("error").unwrap_or(value).clone())
}

/// The wait that Gemini names in an error's body, as in `"retryDelay": "26s"`.
fn retry_delay_in(body: &str) -> Option<Duration> {
    let error = parse_error(body)?;
    let mut details = error["details"].as_array()?.iter();
    let delay = details.find_map(|detail| detail["retryDelay"].as_str())?;
    Duration::try_from_secs_f64(delay.strip_suffix('s')?.parse().ok()?).ok()
}

/// The message in an error's body, with the parameter that it blames.
fn message_in(body: &str) -> String {
    let Some(error) = parse_error(body) else {
        return body.into();
    };
    let message = match error["message"].as_str().or(error.as_str()) {
        Some(message) => message.to_owned(),
        None => error.to_string(),
    };
    // OpenRouter passes on its provider's own words in `metadata.raw`.
    let detail = error["param"]
        .as_str()
        .or(error["metadata"]["raw"].as_str());
    match detail {
        Some(detail) if !message.contains(detail) => format!("{message} ({detail})"),
        _ => message,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_response_is_blamed_on_the_right_party() {
        let cases = [
            (
                400,
                "This model's maximum context length is 8192 tokens",
                Fault::Request,
            ),
            (413, "", Fault::Request),
            (
                429,
                "Request too large for gpt on tokens per min",
                Fault::Request,
            ),
            (451, "Your input was flagged", Fault::Request),
            (401, "", Fault::Key),
            (403, "", Fault::Forbidden),
            (
                400,
                r#"[{"error": {"message": "API key not valid."}}]"#,
                Fault::Key,
            ),
            (
                429,
                r#"{"error": {"message": "no", "code": "insufficient_quota"}}"#,
                Fault::Quota,
            ),
            (
                429,
                r#"{"error": {"details": "enforced_spend_limit_reached"}}"#,
                Fault::Quota,
            ),
            (400, "Your credit balance is too low", Fault::Quota),
            (402, "", Fault::Quota),
            (429, "slow down", Fault::RateLimit),
            (408, "", Fault::Overloaded),
            (409, "", Fault::Transient),
            (500, "", Fault::Transient),
            (529, "", Fault::Overloaded),
            (404, "", Fault::Address),
            (400, "Model Not Exist", Fault::Address),
            (307, "", Fault::Redirect),
        ];
        for (status, body, fault) in cases {
            assert_eq!(
                Failure::of_status(status, body, None).fault,
                fault,
                "{status} {body}"
            );
        }
        let waiting = Failure::of_status(402, "", Some(Duration::MAX));
        assert_eq!(waiting.fault, Fault::RateLimit);
        assert_eq!(waiting.retry_after, Some(LONGEST_ASKED_WAIT));

        let of_gemini = json!([{"error": {"details": [{}, {"retryDelay": "2.5s"}]}}]);
        let limited = Failure::of_status(429, &of_gemini.to_string(), None);
        assert_eq!(limited.retry_after, Some(Duration::from_millis(2500)));
    }

    #[test]
    fn a_success_can_carry_an_error() {
        let fault = |value| Failure::within(&value).map(|failure| failure.fault);
        assert_eq!(
            fault(json!({"error": {"code": 429, "message": "upstream"}})),
            Some(Fault::RateLimit)
        );
        assert_eq!(
            fault(json!({"error": {"type": "overloaded_error"}})),
            Some(Fault::Overloaded)
        );
        assert_eq!(
            fault(json!({"error": {"type": "invalid_request_error"}})),
            Some(Fault::Request)
        );
        assert_eq!(fault(json!({"error": null, "choices": []})), None);
    }
}
