//! The record of a guest's host calls, held to a bounded size.

use serde::{Deserialize, Serialize};

use crate::abi::{Chat, Finish, HostError, Message, Part, Ran, Reply};
use crate::text::cut;

/// The most bytes kept of one text.
const TEXT_BYTES: usize = 16 << 10;
/// The most bytes kept of one guest's calls.
const TRACE_BYTES: usize = 256 << 10;

/// One host call, as people and the policy read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "kebab-case")]
pub enum Event {
    Chat {
        model: String,
        prompt: String,
        reply: String,
        finish: Finish,
    },
    Run {
        source: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        stdin: String,
        ran: Ran,
    },
    /// The arguments and the result are JSON, unless they were cut.
    Tool {
        name: String,
        args: String,
        result: String,
    },
    Note {
        text: String,
    },
    Refused {
        error: HostError,
    },
}

impl Event {
    pub(super) fn chat(chat: Chat, reply: &Reply) -> Self {
        let mut turns: Vec<_> = chat
            .messages
            .iter()
            .map(|message| format!("{}: {}", message.role, in_words(message)))
            .collect();
        turns.extend(chat.prefill.map(|prefill| format!("assistant: {prefill}")));
        let mut text = reply.text.clone();
        for call in &reply.tool_calls {
            text += &format!("\n{}({})", call.name, call.arguments);
        }
        Self::Chat {
            model: chat.model,
            prompt: turns.join("\n"),
            reply: text,
            finish: reply.finish.clone(),
        }
    }

    /// The texts whose length a guest or a model decides.
    fn texts(&mut self) -> Vec<&mut String> {
        match self {
            Self::Chat { prompt, reply, .. } => vec![prompt, reply],
            Self::Run { source, stdin, ran } => {
                vec![source, stdin, &mut ran.stdout, &mut ran.stderr]
            }
            Self::Tool { args, result, .. } => vec![args, result],
            Self::Note { text } => vec![text],
            Self::Refused {
                error: HostError::Denied(text) | HostError::Invalid(text) | HostError::Failed(text),
            } => {
                vec![text]
            }
        }
    }
}

/// The text of `message`, with a word for each of its images.
fn in_words(message: &Message) -> String {
    let word = |part| match part {
        Part::Text(text) => text,
        Part::Image(_) => "[image]",
    };
    message.parts().into_iter().map(word).collect()
}

/// The first calls of one guest. Those after [`TRACE_BYTES`] are only counted.
#[derive(Default)]
pub(super) struct Trace {
    events: Vec<Event>,
    bytes: usize,
    dropped: u64,
}

impl Trace {
    pub fn push(&mut self, mut event: Event) {
        if self.bytes >= TRACE_BYTES {
            self.dropped += 1;
            return;
        }
        for text in event.texts() {
            if text.len() > TEXT_BYTES {
                *text = cut(text, TEXT_BYTES).into_owned();
            }
            self.bytes += text.len() + size_of::<Event>();
        }
        self.events.push(event);
    }

    pub fn into_events(mut self) -> Vec<Event> {
        if self.dropped > 0 {
            self.events.push(Event::Note {
                text: format!("[... {} more calls cut ...]", self.dropped),
            });
        }
        self.events
    }
}
