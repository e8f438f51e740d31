//! Kinds of request. A server may take one kind and refuse another, so what it shows of one is not
//! applied to the rest.

use std::fmt;

use coevo_core::abi::{Message, ToolCall, ToolSpec};
use coevo_core::service::model::Request;
use serde_json::json;

/// The prompt that finds out whether a server fails on every request.
pub const PROBE: &str = "Say OK.";
/// The Responses API takes no lower limit.
pub const PROBE_MAX_TOKENS: u32 = 16;
const PROBE_TOOL: &str = "wait";
/// Mistral takes only ids of nine letters and digits.
const PROBE_CALL_ID: &str = "probe0001";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub tools: ToolUse,
    pub has_prefill: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ToolUse {
    #[default]
    None,
    Offered,
    /// The conversation holds calls of tools.
    Called,
}

impl Kind {
    pub fn of(request: &Request) -> Self {
        let has_calls = |message: &Message| !message.tool_calls.is_empty();
        let tools = if request.messages.iter().any(has_calls) {
            ToolUse::Called
        } else if request.tools.is_empty() {
            ToolUse::None
        } else {
            ToolUse::Offered
        };
        Self {
            tools,
            has_prefill: request.prefill.is_some(),
        }
    }

    /// Whether requests of this kind have all that those of `other` have, and so need the same
    /// workarounds.
    pub fn includes(self, other: Self) -> bool {
        self.tools >= other.tools && self.has_prefill >= other.has_prefill
    }

    /// The plainest request of this kind.
    pub fn probe(self) -> Request {
        let mut request = Request {
            messages: vec![Message::new("user", PROBE)],
            max_tokens: Some(PROBE_MAX_TOKENS),
            prefill: self.has_prefill.then(|| "O".into()),
            ..Request::default()
        };
        if self.tools >= ToolUse::Offered {
            request.tools.push(ToolSpec {
                name: PROBE_TOOL.into(),
                description: "Waits a moment.".into(),
                parameters: json!({"type": "object", "properties": {"why": {"type": "string"}}}),
            });
        }
        if self.tools == ToolUse::Called {
            let call = ToolCall {
                id: PROBE_CALL_ID.into(),
                name: PROBE_TOOL.into(),
                arguments: json!({}),
            };
            request.messages.push(Message {
                tool_calls: vec![call],
                ..Message::new("assistant", "")
            });
            request.messages.push(Message {
                tool_call_id: Some(PROBE_CALL_ID.into()),
                ..Message::new("tool", PROBE)
            });
        }
        request
    }
}

/// The text names requests of this kind, in the plural.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tools = match self.tools {
            ToolUse::None => None,
            ToolUse::Offered => Some("tools"),
            ToolUse::Called => Some("results of tools"),
        };
        match (tools, self.has_prefill) {
            (None, false) => write!(f, "requests"),
            (None, true) => write!(f, "requests with a prefill"),
            (Some(tools), false) => write!(f, "requests with {tools}"),
            (Some(tools), true) => write!(f, "requests with {tools} and a prefill"),
        }
    }
}
