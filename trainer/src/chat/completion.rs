//! The two ends of a request to a model that is sampled token by token: what it may ask, and the
//! reply that the tokens make.

use coevo_core::abi::{Finish, Reply, ToolChoice, Usage};
use coevo_core::reply::{Reasoning, ReplyParts, split_reasoning};
use coevo_core::service::model::{Completion, Request, Sampled, image_bytes};
use coevo_core::{Error, Result};

use super::{Chat, reply};

/// Brings `request` down to what plain sampling can do, or refuses it in the name of `model`.
pub fn adapt(request: &mut Request, model: &str) -> Result<()> {
    if image_bytes(&request.messages) > 0 {
        return Err(Error::refused(format!("{model} takes no images")));
    }
    match request.tool_choice.take() {
        None | Some(ToolChoice::Auto) => {}
        Some(ToolChoice::None) => request.tools.clear(),
        Some(ToolChoice::Required | ToolChoice::Name(_)) => {
            return Err(Error::refused(format!(
                "{model} cannot be made to call a tool; leave out `tool_choice`"
            )));
        }
    }
    request.ask_for_format_in_words();
    Ok(())
}

/// The temperature, or `None` for greedy decoding.
pub fn temperature(request: &Request) -> Option<f64> {
    request.temperature.filter(|&temperature| temperature > 0.0)
}

/// A prompt, and the tokens that have been drawn after it.
pub struct Draw<'a> {
    pub tokens: &'a [u32],
    pub prompt_len: usize,
    pub opens_reasoning: bool,
    /// Those of the drawn tokens, where the request asks for them.
    pub logprobs: &'a [f32],
    /// Why no token will follow, if none will.
    pub ending: Option<Finish>,
}

impl Chat {
    /// The reply to `request`, if `draw` is the whole of it.
    pub fn completion(&self, request: &Request, draw: Draw<'_>) -> Result<Option<Completion>> {
        let drawn = &draw.tokens[draw.prompt_len..];
        let ended = drawn
            .last()
            .is_some_and(|token| self.eos_tokens.contains(token));
        if !ended && draw.ending.is_none() && request.stop.is_empty() {
            return Ok(None);
        }
        let without_eos = &draw.tokens[..draw.tokens.len() - usize::from(ended)];
        let text = self.decode(without_eos, draw.prompt_len)?;
        let known = if draw.opens_reasoning {
            Reasoning::Opened
        } else {
            Reasoning::Possible
        };
        let prefill = request.prefill.as_deref().unwrap_or_default();
        let ReplyParts { reasoning, answer } = split_reasoning(&text, prefill, known);
        let (answer, finish) = match reply::first_stop(answer, &request.stop) {
            Some(stop) => (&answer[..stop], Finish::Stop),
            None if ended => (answer, Finish::Stop),
            None => match draw.ending {
                Some(ending) => (answer, ending),
                None => return Ok(None),
            },
        };
        let (text, tool_calls) = if request.tools.is_empty() {
            (answer.into(), vec![])
        } else {
            reply::split_tool_calls(answer, &request.tools)
        };
        let finish = if finish == Finish::Stop && !tool_calls.is_empty() {
            Finish::ToolCalls
        } else {
            finish
        };
        let usage = Usage {
            input_tokens: draw.prompt_len as u64,
            output_tokens: drawn.len() as u64,
            estimated: false,
        };
        let sampled = request.logprobs.then(|| Sampled {
            tokens: drawn.to_vec(),
            logprobs: draw.logprobs.to_vec(),
            temperature: temperature(request).unwrap_or(1.0),
        });
        Ok(Some(Completion {
            reply: Reply {
                text,
                finish,
                tool_calls,
                usage,
            },
            reasoning,
            sampled,
            ..Completion::default()
        }))
    }
}
