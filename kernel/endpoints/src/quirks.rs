//! Parameters that a server refuses, and what to send in their place.
//!
//! Models differ in what they accept, and no server says so in advance. So coevo guesses a
//! [`Quirk`] from the words of a refusal, and sends the request again with that one change.

use std::collections::BTreeSet;
use std::fmt;

use crate::failure::mentions;
use crate::protocols::Body;
use crate::target::Target;

/// Parameters that a request can do without. Where a refusal names several, the first here is
/// dropped. The list spans protocols, because the `extra` setting can add any of them to any body.
pub const OPTIONAL_PARAMETERS: [&str; 16] = [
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
    "stream_options",
    "include",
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

/// Words that blame the reasoning that was sent back, as a signature does that no longer fits an
/// edited conversation.
const ABOUT_VENDOR_TURNS: [&str; 5] = [
    "signature",
    "encrypted",
    "cannot be modified",
    "required following item",
    "items are not persisted",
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
    /// Earlier replies go back as their text and calls alone.
    NoVendorTurns,
    NoCacheMarks,
    Streams,
    NoStream,
    /// A change that one protocol defines, and makes when it encodes.
    Other(&'static Change),
}

/// The words for a [`Quirk`]: "[problem] in requests, so [remedy]".
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub problem: &'static str,
    pub remedy: &'static str,
}

pub type Quirks = BTreeSet<Quirk>;

/// A quirk to try. It is a guess until the changed request succeeds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Workaround {
    pub quirk: Quirk,
    /// Whether other requests of the kind will need it too.
    pub is_lasting: bool,
}

impl Workaround {
    pub fn lasting(quirk: Quirk) -> Self {
        Self {
            quirk,
            is_lasting: true,
        }
    }

    pub fn once(quirk: Quirk) -> Self {
        Self {
            quirk,
            is_lasting: false,
        }
    }
}

/// A request that a server refused, with the reason that it gave.
pub struct Refusal<'a> {
    pub target: &'a Target,
    pub message: &'a str,
    pub body: &'a Body,
    /// Whether the last message was the start of the reply.
    pub prefilled: bool,
    pub has_vendor_turns: bool,
    /// The quirks that the request already allowed for.
    pub tried: &'a Quirks,
}

impl Refusal<'_> {
    /// A new workaround that the message points to.
    pub fn suspect(&self) -> Option<Workaround> {
        let of_protocol = self.protocol_workaround();
        // A protocol's own quirk comes from words that only its vendor uses.
        if of_protocol.is_some_and(|workaround| matches!(workaround.quirk, Quirk::Other(_))) {
            return of_protocol;
        }
        if self.mentions(&ABOUT_THE_VALUE) {
            return None;
        }
        let workaround = if self.has_vendor_turns && self.mentions(&ABOUT_VENDOR_TURNS) {
            Workaround::once(Quirk::NoVendorTurns)
        } else if self.prefilled && self.mentions(&ABOUT_PREFILL) {
            Workaround::lasting(Quirk::NoPrefill)
        } else if has_word(self.message, "cache_control") {
            Workaround::lasting(Quirk::NoCacheMarks)
        } else if self.first_blamed(&["stream"]).is_some() {
            Workaround::lasting(Quirk::NoStream)
        } else {
            return of_protocol;
        };
        self.if_new(workaround).or(of_protocol)
    }

    pub fn protocol_workaround(&self) -> Option<Workaround> {
        self.if_new(self.target.protocol.workaround(self)?)
    }

    /// A workaround for a refusal that points to none: to leave out what servers most differ in.
    pub fn last_resort(&self) -> Option<Workaround> {
        if self.has_vendor_turns {
            return self.if_new(Workaround::once(Quirk::NoVendorTurns));
        }
        self.if_new(Workaround::once(Quirk::NoPrefill))
            .filter(|_| self.prefilled)
    }

    fn if_new(&self, workaround: Workaround) -> Option<Workaround> {
        (!self.tried.contains(&workaround.quirk)).then_some(workaround)
    }

    /// Whether the message holds any of `phrases`, which are in lower case.
    pub fn mentions(&self, phrases: &[&str]) -> bool {
        mentions(self.message, phrases)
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
            // The others took effect before or during encoding.
            _ => {}
        }
    }

    /// What follows the model's name in a warning. `requests` names those that are changed.
    pub fn describe(self, requests: impl fmt::Display) -> String {
        let (problem, remedy): (String, String) = match self {
            Self::Drops(name @ ("stop" | "stop_sequences")) => (
                format!("refuses `{name}`"),
                "coevo cuts replies itself".into(),
            ),
            Self::Drops(name) => (format!("refuses `{name}`"), "it is left out".into()),
            Self::Renames { from, to } => {
                (format!("refuses `{from}`"), format!("it is sent as `{to}`"))
            }
            Self::NoPrefill => ("refuses a prefill".into(), "the prompt asks for it".into()),
            Self::NoVendorTurns => (
                "refuses its earlier reasoning".into(),
                "it is left out".into(),
            ),
            Self::NoCacheMarks => ("refuses `cache_control`".into(), "nothing is cached".into()),
            Self::Streams => ("times out".into(), "replies are streamed".into()),
            Self::NoStream => ("refuses `stream`".into(), "replies come whole".into()),
            Self::Other(change) => (change.problem.into(), change.remedy.into()),
        };
        format!("{problem} in {requests}, so {remedy}")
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
    use crate::protocols::anthropic::BUDGETED_THINKING;
    use crate::tests::target;

    #[test]
    fn a_refusal_points_to_one_parameter_that_was_sent() {
        let body = json!({
            "max_tokens": 9,
            "temperature": 0.7,
            "top_p": 0.9,
            "thinking": {"type": "adaptive"},
        });
        let suspect = |protocol: &str, message| {
            let name = format!("{protocol}/m@http://127.0.0.1:1");
            let refusal = Refusal {
                target: &target(&name, json!({}), &[]).unwrap(),
                has_vendor_turns: false,
                message,
                body: body.as_object().unwrap(),
                prefilled: true,
                tried: &Quirks::new(),
            };
            refusal.suspect().map(|workaround| workaround.quirk)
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
            assert_eq!(suspect("openai", message), quirk, "{message}");
            assert_eq!(suspect("anthropic", message), quirk, "{message}");
        }

        let message = "'max_tokens' is not supported. Use 'max_completion_tokens'";
        let rename = Quirk::Renames {
            from: "max_tokens",
            to: "max_completion_tokens",
        };
        assert_eq!(suspect("openai", message), Some(rename));
        assert_eq!(suspect("anthropic", message), None);

        let message = "adaptive thinking is not supported on this model";
        assert_eq!(suspect("anthropic", message), Some(BUDGETED_THINKING));
    }
}
