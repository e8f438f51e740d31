//! The rules that hosted services set for a conversation with tools, as their documentation, their
//! SDKs and reports of their errors give them.
//!
//! Each reply carries a seal in the vendor's own field. It follows from the conversation's opening
//! and the reply's turn, so a client that sends back the wrong one is refused too.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use crate::{Answer, Request, Server};

const GEMINI_STAND_IN: &str = "skip_thought_signature_validator";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Anthropic,
    DeepSeek,
    Gemini,
    OpenRouter,
    /// A model of OpenAI that takes tools on Chat Completions only if it does not reason.
    OpenAi,
    /// A model of OpenAI that is only on the Responses API.
    OpenAiResponses,
}

/// The response to a request that breaks a rule.
type Checked = Result<(), Box<Answer>>;

impl Vendor {
    pub const ALL: [Self; 6] = [
        Self::Anthropic,
        Self::DeepSeek,
        Self::Gemini,
        Self::OpenRouter,
        Self::OpenAi,
        Self::OpenAiResponses,
    ];

    /// coevo's name for `model` on a `server` that plays this vendor.
    pub fn model(self, server: &Server, model: &str) -> String {
        match self {
            Self::Anthropic => server.anthropic(model),
            _ => server.openai(model),
        }
    }

    /// Refuses `request` as this vendor would, or else seals what `script` answers.
    pub fn answer(self, request: &Request, script: impl FnOnce(&Request) -> Answer) -> Answer {
        match self.check(request) {
            Ok(()) => script(request).sealed(self, seal(request, request.turn())),
            Err(refusal) => *refusal,
        }
    }

    /// Whether `request` holds the seal of every earlier reply.
    pub fn has_seals(request: &Request) -> bool {
        let body = request.body.to_string();
        (0..request.turn()).all(|turn| body.contains(&seal(request, turn)))
    }

    fn check(self, request: &Request) -> Checked {
        match self {
            Self::OpenAi | Self::OpenAiResponses if request.is_responses() => {
                return check_responses(request);
            }
            Self::OpenAi => check_openai_chat(request)?,
            Self::OpenAiResponses => {
                let message = "This model is only supported in v1/responses and not in \
                               v1/chat/completions.";
                return Err(Answer::error(404, message).into());
            }
            Self::Anthropic => check_anthropic_request(request)?,
            Self::Gemini => require(
                request.body["reasoning_effort"] != "none",
                "Budget 0 is invalid. This model only works in thinking mode.",
            )?,
            Self::DeepSeek | Self::OpenRouter => {}
        }
        let messages = list(&request.body["messages"]).iter();
        let replies = messages.filter(|message| message["role"] == "assistant");
        for (turn, reply) in replies.enumerate() {
            for call in list(&reply["tool_calls"]) {
                check_arguments(&call["function"]["arguments"])?;
            }
            self.check_reply(request, reply, &seal(request, turn))?;
        }
        Ok(())
    }

    /// Checks an earlier `reply` in `request`, which had this `seal` if the model wrote it.
    fn check_reply(self, request: &Request, reply: &Value, seal: &str) -> Checked {
        match self {
            Self::Anthropic => check_anthropic_reply(request, list(&reply["content"]), seal),
            Self::DeepSeek => require(
                request.body.get("tools").is_none() || reply["reasoning_content"].is_string(),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            ),
            Self::Gemini if reply["tool_calls"].is_array() => {
                let signature = &reply["tool_calls"][0]["extra_content"]["google"];
                let signature = &signature["thought_signature"];
                let missing = "Function call is missing a thought_signature in functionCall parts.";
                require(signature.is_string(), missing)?;
                let is_valid = signature == seal || signature == GEMINI_STAND_IN;
                require(is_valid, "Corrupted thought signature.")
            }
            Self::OpenRouter => {
                let is_whole =
                    |detail: &Value| detail["text"] == seal && detail["signature"] == seal;
                let is_valid = list(&reply["reasoning_details"]).iter().all(is_whole);
                require(is_valid, "Invalid `signature` in `thinking` block")
            }
            _ => Ok(()),
        }
    }
}

fn check_openai_chat(request: &Request) -> Checked {
    let body = &request.body;
    require(
        body.get("max_tokens").is_none(),
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use \
         'max_completion_tokens' instead.",
    )?;
    require(
        body.get("tools").is_none() || body["reasoning_effort"] == "none",
        "Function tools with reasoning_effort are not supported for this model in \
         /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort \
         to 'none'.",
    )
}

fn check_responses(request: &Request) -> Checked {
    let body = &request.body;
    for name in [
        "messages",
        "stop",
        "max_tokens",
        "reasoning_effort",
        "stream_options",
    ] {
        require(
            body.get(name).is_none(),
            &format!("Unknown parameter: '{name}'."),
        )?;
    }
    require(
        body["max_output_tokens"]
            .as_u64()
            .is_none_or(|limit| limit >= 16),
        "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16.",
    )?;
    for tool in list(&body["tools"]) {
        require(
            tool["name"].is_string(),
            "Missing required parameter: 'tools[0].name'.",
        )?;
    }
    let input = list(&body["input"]);
    for (index, item) in input.iter().enumerate() {
        let id = item["id"].as_str().unwrap_or_default();
        let (_, sealed) = id.split_once('_').unwrap_or_default();
        if item["type"] == "reasoning" {
            require(
                item.get("status").is_none(),
                "Unknown parameter: 'input[1].status'.",
            )?;
            let mut seals = (0..request.turn()).map(|turn| seal(request, turn));
            let is_valid = seals.any(|seal| item["encrypted_content"] == seal);
            require(
                is_valid,
                "The encrypted content for the item could not be verified.",
            )?;
            let next_id = input.get(index + 1).and_then(|next| next["id"].as_str());
            require(
                next_id.is_some_and(|next| next.ends_with(sealed)),
                "Item of type 'reasoning' was provided without its required following item.",
            )?;
        } else if !id.is_empty() {
            require(
                input[..index]
                    .iter()
                    .any(|earlier| earlier["id"] == format!("rs_{sealed}")),
                "Item was provided without its required 'reasoning' item.",
            )?;
        }
        if item["type"] == "function_call" {
            check_arguments(&item["arguments"])?;
        }
    }
    Ok(())
}

fn check_anthropic_request(request: &Request) -> Checked {
    let marks = request.body.to_string().matches("cache_control").count();
    require(
        marks <= 4,
        "A maximum of 4 blocks with cache_control may be provided.",
    )?;
    let is_empty = |message: &Value| message["content"] == "" || message["content"] == json!([]);
    require(
        !list(&request.body["messages"]).iter().any(is_empty),
        "messages: all messages must have non-empty content except for the optional final \
         assistant message",
    )
}

fn check_anthropic_reply(request: &Request, blocks: &[Value], seal: &str) -> Checked {
    let mut calls = blocks.iter().filter(|block| block["type"] == "tool_use");
    let has_calls = calls.clone().next().is_some();
    let has_objects = calls.all(|call| call["input"].is_object());
    require(
        has_objects,
        "tool_use.input: Input should be a valid dictionary",
    )?;
    match blocks {
        [first, rest @ ..] if first["type"] == "thinking" => {
            require(
                first["signature"] == seal,
                "Invalid `signature` in `thinking` block. The block is bound to a different \
                 conversation.",
            )?;
            require(
                rest.first().is_some_and(|second| second["data"] == seal),
                "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot \
                 be modified.",
            )
        }
        _ => {
            let thinking = request.body["thinking"]["type"].as_str();
            require(
                !has_calls || matches!(thinking, None | Some("disabled")),
                "Expected `thinking` or `redacted_thinking`, but found `tool_use`. When `thinking` \
                 is enabled, a final `assistant` message must start with a thinking block",
            )
        }
    }
}

fn check_arguments(arguments: &Value) -> Checked {
    let parsed = serde_json::from_str::<Value>(arguments.as_str().unwrap_or_default());
    let is_object = parsed.is_ok_and(|value| value.is_object());
    require(
        is_object,
        "The arguments of a function call must be a JSON object.",
    )
}

fn require(holds: bool, message: &str) -> Checked {
    if holds {
        return Ok(());
    }
    Err(Answer::error(400, message).into())
}

/// The seal of the reply with the number `turn`, from 0, in the conversation of `request`.
fn seal(request: &Request, turn: usize) -> String {
    let mut hasher = DefaultHasher::new();
    (request.messages.first(), turn).hash(&mut hasher);
    format!("seal{:x}", hasher.finish())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
