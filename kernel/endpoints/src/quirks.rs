//! Parameters that a server refuses, and what to send in their place.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::{Map, Value};

use crate::failure::mentions;
use crate::server::Server;

pub type Body = Map<String, Value>;

/// The two names of the OpenAI protocol's token limit.
const LIMITS: [&str; 2] = ["max_tokens", "max_completion_tokens"];

/// Parameters that a request can do without. Where a refusal names several, the first here goes.
const OPTIONAL: [&str; 14] = [
    "top_p",
    "top_k",
    "min_p",
    "temperature",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
    "stop",
    "stop_sequences",
    "reasoning_effort",
    "chat_template_kwargs",
    "reasoning",
    "thinking",
];

/// Words that blame one request's size or one value's range, which other requests need not share.
const ABOUT_THE_VALUE: [&str; 12] = [
    "context",
    "too large",
    "too long",
    "too many",
    "exceed",
    "maximum",
    "minimum",
    "range",
    "between",
    "at most",
    "less than",
    "greater than",
];

/// One way in which a server departs from its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quirk {
    Drops(&'static str),
    /// It wants the token limit under its other name than this.
    Renames(&'static str),
    NoPrefill,
    /// An Anthropic model that thinks only within a stated budget.
    BudgetedThinking,
}

pub type Quirks = BTreeSet<Quirk>;

impl Quirk {
    /// The quirk that would explain why `body` was refused with `message`. It is a guess until the
    /// changed request succeeds.
    pub fn suspect(
        message: &str,
        body: &Body,
        server: Server,
        prefilled: bool,
        known: &Quirks,
    ) -> Option<Self> {
        if mentions(message, &ABOUT_THE_VALUE) {
            return None;
        }
        let blamed = |name: &&str| body.contains_key(*name) && names(message, name);
        let adaptive = body
            .get("thinking")
            .is_some_and(|thinking| thinking["type"] == "adaptive");
        let renamed = known.iter().any(|quirk| matches!(quirk, Self::Renames(_)));
        let about_prefill = [
            "prefill",
            "prefix",
            "continue_final_message",
            "add_generation_prompt",
        ];
        let quirk = match OPTIONAL.into_iter().find(blamed) {
            _ if prefilled && mentions(message, &about_prefill) => Self::NoPrefill,
            Some("thinking") if adaptive && !known.contains(&Self::BudgetedThinking) => {
                Self::BudgetedThinking
            }
            Some(name) => Self::Drops(name),
            None if server == Server::Anthropic || renamed => return None,
            None => Self::Renames(LIMITS.into_iter().find(blamed)?),
        };
        Some(quirk).filter(|quirk| !known.contains(quirk))
    }

    pub fn apply(self, body: &mut Body) {
        match self {
            Self::Drops(name) => drop(body.remove(name)),
            Self::Renames(name) => {
                let limit = body.remove(name);
                body.extend(limit.map(|limit| (other_limit(name).into(), limit)));
            }
            Self::NoPrefill | Self::BudgetedThinking => {}
        }
    }
}

impl fmt::Display for Quirk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drops(name @ ("stop" | "stop_sequences")) => {
                write!(f, "refuses `{name}`, so coevo cuts replies itself")
            }
            Self::Drops(name) => write!(f, "refuses `{name}`, so it is no longer sent"),
            Self::Renames(name) => write!(
                f,
                "refuses `{name}`, so it is sent as `{}`",
                other_limit(name)
            ),
            Self::NoPrefill => write!(f, "refuses a prefill, so the prompt asks for it"),
            Self::BudgetedThinking => write!(
                f,
                "refuses adaptive thinking, so it gets half of `max_tokens` to think"
            ),
        }
    }
}

fn other_limit(name: &str) -> &'static str {
    LIMITS[usize::from(name == LIMITS[0])]
}

/// Whether `message` has `name` as a whole word.
pub fn names(message: &str, name: &str) -> bool {
    message
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .any(|word| word.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_points_to_one_parameter_that_was_sent() {
        let body = json!({"max_tokens": 9, "temperature": 0.7, "top_p": 0.9, "thinking": {"type": "adaptive"}});
        let cases = [
            (
                "Unsupported value: 'temperature' does not support 0.7",
                Some(Quirk::Drops("temperature")),
            ),
            (
                "`temperature` and `top_p` cannot both be specified",
                Some(Quirk::Drops("top_p")),
            ),
            (
                "`temperature` may only be set to 1 when thinking is enabled",
                Some(Quirk::Drops("temperature")),
            ),
            (
                "'max_tokens' is not supported. Use 'max_completion_tokens'",
                Some(Quirk::Renames("max_tokens")),
            ),
            (
                "adaptive thinking is not supported on this model",
                Some(Quirk::BudgetedThinking),
            ),
            (
                "This model does not support assistant message prefill",
                Some(Quirk::NoPrefill),
            ),
            ("Unknown parameter: 'seed'", None),
            ("temperatures are nice", None),
            ("temperature: range: 0..1", None),
            ("max_tokens is too large: 9", None),
            ("The maximum context length is 8; lower max_tokens", None),
        ];
        for (message, quirk) in cases {
            let suspect = Quirk::suspect(
                message,
                body.as_object().unwrap(),
                Server::Generic,
                true,
                &Quirks::new(),
            );
            assert_eq!(suspect, quirk, "{message}");
        }
    }
}
