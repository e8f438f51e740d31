//! Parameters that a server refuses, and what to send in their place.
//!
//! Models differ in what they accept, and no server says so in advance. So coevo guesses a
//! [`Quirk`] from the words of a refusal, and sends the request again with that one change.

use std::collections::BTreeSet;
use std::fmt;

use crate::failure::mentions;
use crate::protocols::{Body, Protocol};

/// Parameters that a request can do without. Where a refusal names several, the first here is
/// dropped. The list spans protocols, because the `extra` setting can add any of them to any body.
pub const OPTIONAL_PARAMETERS: [&str; 14] = [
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

/// Words that blame a final assistant message.
const ABOUT_PREFILL: [&str; 4] = [
    "prefill",
    "prefix",
    "continue_final_message",
    "add_generation_prompt",
];

/// One way in which requests must be changed for a server to accept them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quirk {
    /// The parameter is left out.
    Drops(&'static str),
    /// The parameter is sent under another name.
    Renames {
        from: &'static str,
        to: &'static str,
    },
    /// The prompt asks for the prefill.
    NoPrefill,
    /// A change that one protocol defines, and makes when it encodes. The text tells the user.
    Other(&'static str),
}

pub type Quirks = BTreeSet<Quirk>;

/// A request that a server refused, with the reason that it gave.
pub struct Refusal<'a> {
    pub message: &'a str,
    pub body: &'a Body,
    /// Whether the last message was the start of the reply.
    pub prefilled: bool,
    /// The quirks that the request already allowed for.
    pub tried: &'a Quirks,
}

impl Refusal<'_> {
    /// A new quirk that would explain the refusal. It is a guess until the changed request
    /// succeeds.
    pub fn suspect(&self, protocol: &dyn Protocol) -> Option<Quirk> {
        if mentions(self.message, &ABOUT_THE_VALUE) {
            return None;
        }
        let quirk = if self.prefilled && mentions(self.message, &ABOUT_PREFILL) {
            Quirk::NoPrefill
        } else {
            protocol.workaround(self)?
        };
        (!self.tried.contains(&quirk)).then_some(quirk)
    }

    /// The first of `parameters` that the request had and the message names.
    pub fn first_blamed(&self, parameters: &[&'static str]) -> Option<&'static str> {
        parameters
            .iter()
            .copied()
            .find(|&name| self.body.contains_key(name) && has_word(self.message, name))
    }
}

impl Quirk {
    /// Changes a body that has been encoded.
    pub fn apply(self, body: &mut Body) {
        match self {
            Self::Drops(name) => {
                body.remove(name);
            }
            Self::Renames { from, to } => {
                if let Some(value) = body.remove(from) {
                    body.insert(to.into(), value);
                }
            }
            // These took effect before or during encoding.
            Self::NoPrefill | Self::Other(_) => {}
        }
    }
}

/// The text follows the model's name in a warning.
impl fmt::Display for Quirk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drops(name @ ("stop" | "stop_sequences")) => {
                write!(f, "refuses `{name}`, so coevo cuts replies itself")
            }
            Self::Drops(name) => write!(f, "refuses `{name}`, so it is no longer sent"),
            Self::Renames { from, to } => write!(f, "refuses `{from}`, so it is sent as `{to}`"),
            Self::NoPrefill => write!(f, "refuses a prefill, so the prompt asks for it"),
            Self::Other(description) => f.write_str(description),
        }
    }
}

/// Whether `message` has `name` as a whole word.
pub fn has_word(message: &str, name: &str) -> bool {
    message
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .any(|word| word.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::protocols::anthropic::{AnthropicMessages, BUDGETED_THINKING};
    use crate::protocols::openai::OpenAiChat;

    #[test]
    fn a_refusal_points_to_one_parameter_that_was_sent() {
        let body = json!({
            "max_tokens": 9,
            "temperature": 0.7,
            "top_p": 0.9,
            "thinking": {"type": "adaptive"},
        });
        let suspect = |protocol: &dyn Protocol, message| {
            let refusal = Refusal {
                message,
                body: body.as_object().unwrap(),
                prefilled: true,
                tried: &Quirks::new(),
            };
            refusal.suspect(protocol)
        };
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
            assert_eq!(suspect(&OpenAiChat, message), quirk, "{message}");
            assert_eq!(suspect(&AnthropicMessages, message), quirk, "{message}");
        }

        let message = "'max_tokens' is not supported. Use 'max_completion_tokens'";
        let rename = Quirk::Renames {
            from: "max_tokens",
            to: "max_completion_tokens",
        };
        assert_eq!(suspect(&OpenAiChat, message), Some(rename));
        assert_eq!(suspect(&AnthropicMessages, message), None);

        let message = "adaptive thinking is not supported on this model";
        assert_eq!(
            suspect(&AnthropicMessages, message),
            Some(BUDGETED_THINKING)
        );
    }
}
