//! Earlier tool calls, in the form in which a chat template can show them.

use coevo_core::abi::{Message, ToolCall};
use coevo_core::hash;
use serde_json::{Value, json};

use super::reply::{CALL_CLOSE, CALL_LIST, CALL_OPEN};

const MISTRAL_ID_LEN: usize = 9;

/// What a template needs of a message that holds tool calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallFormat {
    /// It reads `tool_calls`, in OpenAI's form.
    Field,
    /// Mistral's also reads `tool_calls`, but refuses an id unless it is nine letters and digits.
    FieldWithShortIds,
    /// SmolLM3's asks the model for calls in tags, and then shows only a message's content. So the
    /// calls go back into the content, or the model would see answers to calls that it never made.
    Content,
}

impl CallFormat {
    pub fn of_template(source: &str) -> Self {
        if source.contains(CALL_LIST) {
            Self::FieldWithShortIds
        } else if source.contains(CALL_OPEN) && !source.contains("tool_calls") {
            Self::Content
        } else {
            Self::Field
        }
    }

    /// `message` as the template reads it. `dumps` writes JSON as the template's `tojson` does.
    pub fn message<E>(
        self,
        message: &Message,
        dumps: impl Fn(&Value) -> Result<String, E>,
    ) -> Result<Value, E> {
        let mut json = json!({ "role": message.role, "content": message.content });
        if self == Self::Content {
            let mut content = message.content.clone();
            for call in &message.tool_calls {
                if !content.is_empty() {
                    content.push('\n');
                }
                content += &format!("{CALL_OPEN}\n{}\n{CALL_CLOSE}", dumps(&function(call))?);
            }
            json["content"] = content.into();
        } else if !message.tool_calls.is_empty() {
            let calls = message.tool_calls.iter().map(|call| {
                json!({ "id": self.id(&call.id), "type": "function", "function": function(call) })
            });
            json["tool_calls"] = calls.collect();
        }
        if let Some(id) = &message.tool_call_id {
            json["tool_call_id"] = self.id(id).into();
        }
        Ok(json)
    }

    fn id(self, id: &str) -> String {
        match self {
            Self::FieldWithShortIds => hash::sha256(id)[..MISTRAL_ID_LEN].into(),
            Self::Field | Self::Content => id.into(),
        }
    }
}

fn function(call: &ToolCall) -> Value {
    json!({ "name": call.name, "arguments": call.arguments_object() })
}
