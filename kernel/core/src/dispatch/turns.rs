//! Finding the model's earlier replies in a guest's request, to send back what their vendor wants.
//!
//! A guest sees only a reply's text and tool calls, and may change those. The rest stays here.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::abi::{Chat, Message, Reply};
use crate::hash;
use crate::service::model::VendorTurn;

/// The replies to one guest that came with a [`VendorTurn`], oldest first. A guest that is run
/// again gets the stored replies, and so the same turns.
#[derive(Default)]
pub(super) struct Turns(Vec<Turn>);

struct Turn {
    role: String,
    /// The [`place`] of the reply in its conversation.
    place: String,
    reply: Reply,
    vendor_turn: Arc<VendorTurn>,
}

impl Turns {
    pub fn remember(&mut self, chat: &Chat, reply: &Reply, vendor_turn: Arc<VendorTurn>) {
        self.0.push(Turn {
            role: chat.model.clone(),
            place: place(&chat.messages),
            reply: reply.clone(),
            vendor_turn,
        });
    }

    /// The vendor's turn for each message of `chat` that is an earlier reply, by its index.
    pub fn find_in(&self, chat: &Chat) -> BTreeMap<usize, Arc<VendorTurn>> {
        let mut found = BTreeMap::new();
        for (index, message) in chat.messages.iter().enumerate() {
            if self.0.is_empty() || message.role != "assistant" {
                continue;
            }
            let place = place(&chat.messages[..index]);
            // Some servers number the calls of every reply from 0, so ids alone do not decide.
            let closeness = |turn: &&Turn| (turn.has_arguments_of(message), turn.place == place);
            let is_match = |turn: &&Turn| turn.role == chat.model && turn.may_be(message);
            if let Some(turn) = self.0.iter().filter(is_match).max_by_key(closeness) {
                found.insert(index, turn.vendor_turn.clone());
            }
        }
        found
    }
}

impl Turn {
    /// Whether `message` has one of the reply's calls, or else is its text.
    fn may_be(&self, message: &Message) -> bool {
        let calls = &self.reply.tool_calls;
        match message.tool_calls.first() {
            Some(first) => calls
                .iter()
                .any(|call| call.id == first.id && call.name == first.name),
            None => calls.is_empty() && self.reply.text.trim() == message.content.trim(),
        }
    }

    fn has_arguments_of(&self, message: &Message) -> bool {
        let mut pairs = self.reply.tool_calls.iter().zip(&message.tool_calls);
        pairs.all(|(own, other)| own.arguments_object() == other.arguments_object())
    }
}

/// Names the place that follows the `earlier` messages.
fn place(earlier: &[Message]) -> String {
    hash::of(&(earlier.len(), earlier.last()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::abi::ToolCall;

    fn chat(messages: &[Message]) -> Chat {
        Chat {
            messages: messages.to_vec(),
            ..Chat::default()
        }
    }

    fn calling(arguments: Value) -> Message {
        let call = ToolCall {
            id: "call_0".into(),
            name: "look".into(),
            arguments,
        };
        Message {
            tool_calls: vec![call],
            ..Message::new("assistant", "")
        }
    }

    #[test]
    fn replies_whose_calls_share_an_id_each_get_their_own_turn() {
        let result = Message::new("tool", "nothing");
        let mut messages = vec![Message::new("user", "Find it.")];
        let mut turns = Turns::default();
        for (tokens, page) in [(1, 1), (2, 2), (3, 1)] {
            let message = calling(json!({"page": page}));
            let reply = Reply {
                tool_calls: message.tool_calls.clone(),
                ..Reply::default()
            };
            let turn = VendorTurn {
                tokens,
                ..VendorTurn::default()
            };
            turns.remember(&chat(&messages), &reply, turn.into());
            messages.extend([message, result.clone()]);
        }
        let found = |messages: &[Message]| -> Vec<_> {
            let found = turns.find_in(&chat(messages)).into_iter();
            found.map(|(index, turn)| (index, turn.tokens)).collect()
        };
        assert_eq!(found(&messages), [(1, 1), (3, 2), (5, 3)]);

        // The guest has dropped the start, and written the arguments in OpenAI's form.
        assert_eq!(found(&[calling(json!(r#"{"page": 2}"#))]), [(0, 2)]);
        assert_eq!(found(&[Message::new("assistant", "Mine.")]), []);
    }
}
