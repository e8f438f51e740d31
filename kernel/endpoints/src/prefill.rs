//! Getting a reply to start with a given text, the prefill, on servers with and without support.

use coevo_core::abi::Message;
use coevo_core::reply::{skip_repeated_space, without_prefill};
use coevo_core::service::model::Request;

/// A low estimate, so that the room left for a prefill is enough.
const MIN_BYTES_PER_TOKEN: usize = 3;

/// What a server does with a final assistant message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrefillSupport {
    /// It cannot be relied on to continue the message.
    None,
    Continues,
    /// It continues the message, and may repeat it at the start of the reply, as llama.cpp does.
    MayEcho,
}

/// How a request's prefill reaches the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefill<'a> {
    None,
    /// As a final assistant message, which the server continues.
    Sent(&'a str),
    /// As a final assistant message, to a server that may repeat it.
    Echoed(&'a str),
    /// As an instruction to begin the reply with it.
    Asked(&'a str),
}

impl<'a> Prefill<'a> {
    pub fn new(text: Option<&'a str>, support: PrefillSupport) -> Self {
        let Some(text) = text.filter(|text| !text.trim().is_empty()) else {
            return Self::None;
        };
        match support {
            PrefillSupport::None => Self::Asked(text),
            PrefillSupport::Continues => Self::Sent(text),
            PrefillSupport::MayEcho => Self::Echoed(text),
        }
    }

    /// Whether the last message is the start of the reply.
    pub fn is_sent(self) -> bool {
        matches!(self, Self::Sent(_) | Self::Echoed(_))
    }

    /// Changes `request` to carry the prefill in its messages.
    pub fn apply(self, request: &mut Request) {
        match self {
            Self::None => {}
            Self::Sent(prefill) | Self::Echoed(prefill) => {
                // Anthropic refuses final white space, and many chat templates trim it.
                let message = Message::new("assistant", prefill.trim_end());
                request.messages.push(message);
            }
            Self::Asked(prefill) => ask_to_begin_with(prefill, request),
        }
    }

    /// The part of the reply's `text` that follows the prefill.
    pub fn continuation(self, text: &str) -> &str {
        match self {
            Self::None => text,
            Self::Sent(prefill) => skip_repeated_space(prefill, text),
            Self::Echoed(prefill) => {
                let rest = text.trim_start().strip_prefix(prefill.trim());
                skip_repeated_space(prefill, rest.unwrap_or(text))
            }
            Self::Asked(prefill) => without_prefill(text, prefill),
        }
    }
}

fn ask_to_begin_with(prefill: &str, request: &mut Request) {
    let instruction =
        format!("Begin your reply with exactly the following text, and continue it:\n{prefill}");
    match request.messages.last_mut() {
        Some(last) if last.role == "user" => last.content += &format!("\n\n{instruction}"),
        _ => request.messages.push(Message::new("user", instruction)),
    }
    // The model has to write the prefill, which takes tokens and may itself hold a stop string.
    let room = u32::try_from(prefill.len().div_ceil(MIN_BYTES_PER_TOKEN)).unwrap_or(u32::MAX);
    request.max_tokens = request.max_tokens.map(|limit| limit.saturating_add(room));
    request.stop.clear();
}
