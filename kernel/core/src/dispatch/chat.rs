//! `chat` and `chat-many`: a guest's way to the models that it was granted.

use super::share::equal_share;
use super::{Caller, Dispatcher, Event, QUOTED_NAME_BYTES, faults};
use crate::abi::{Chat, HostError, Reply};
use crate::gateway::{PricedReply, Reuse};
use crate::markers::Markers;
use crate::service::model::{Request, image_bytes};
use crate::service::sandbox::Halt;
use crate::{Error, ErrorKind, hash, lock, text};

/// No tokeniser puts more bytes of ordinary text into a token than this. A prompt that is too long
/// even at this rate is over budget, and is not sent.
const MAX_BYTES_PER_TOKEN: u64 = 16;

impl Dispatcher {
    /// Answers each of `chats`, side by side.
    pub(super) async fn chat(
        &self,
        mut chats: Vec<Chat>,
    ) -> Result<Vec<Result<Reply, HostError>>, Halt> {
        self.charge_calls(chats.len())?;
        for chat in &mut chats {
            self.tidy(chat);
        }
        let limit = self.guest.limits.tokens;
        let over_budget = || {
            Halt::OverBudget(format!(
                "it needed more than {limit} tokens (`limits.tokens`)"
            ))
        };
        let left = limit.saturating_sub(lock(&self.ledger).usage.tokens);
        let bytes = serde_json::to_vec(&chats).map_or(u64::MAX, |json| json.len() as u64);
        let images: usize = chats.iter().map(|chat| image_bytes(&chat.messages)).sum();
        if !chats.is_empty() && (bytes - images as u64) / MAX_BYTES_PER_TOKEN >= left {
            return Err(over_budget());
        }

        let left = u32::try_from(left).unwrap_or(u32::MAX);
        let mut share = None;
        if chats.len() > 1 && self.kernel.revision >= 2 {
            let asked: Vec<_> = chats.iter().map(|chat| self.known_limit(chat)).collect();
            share = Some(equal_share(&asked, left));
        }

        // Labels are given out before any request starts, so they do not depend on which reply
        // comes first.
        let mut requests = Vec::new();
        for chat in &chats {
            let label = self.next_label(chat);
            requests.push(self.ask(chat, label, left, share));
        }
        let results = futures::future::try_join_all(requests).await?;

        let mut ledger = lock(&self.ledger);
        let mut replies = Vec::new();
        for (chat, result) in chats.into_iter().zip(results) {
            match result {
                Ok(priced) => {
                    let reply = priced.completion.reply;
                    ledger.exchanges.push(priced.key);
                    ledger.usage.add_reply(&priced.spent);
                    ledger.usage.unanswered.count_reply(&reply);
                    if let Some(turn) = priced.completion.vendor_turn {
                        ledger.turns.remember(&chat, &reply, turn);
                    }
                    ledger.trace.push(Event::chat(chat, &reply));
                    replies.push(Ok(reply));
                }
                Err(error) => {
                    replies.push(Err(error.clone()));
                    ledger.trace.push(Event::Refused { error });
                }
            }
        }
        if ledger.usage.tokens > limit {
            Err(over_budget())
        } else {
            Ok(replies)
        }
    }

    /// Brings a guest's `chat` into the form that every model takes, and takes out block markers.
    fn tidy(&self, chat: &mut Chat) {
        for message in &mut chat.messages {
            if message.role == "developer" {
                message.role = "system".into();
            }
        }
        match &self.markers {
            Some(markers) => markers.remove_from_chat(chat),
            None => {
                let texts = chat.messages.iter().map(|it| it.content.as_str());
                Markers::within(texts).remove_from_chat(chat);
            }
        }
    }

    /// The token limit that `chat` has by itself or by the settings of whichever model answers.
    fn known_limit(&self, chat: &Chat) -> Option<u32> {
        let models = self.kernel.gateway.settings(&chat.model);
        let limits: Option<Vec<_>> = models.iter().map(|model| model.max_tokens).collect();
        chat.max_tokens.or_else(|| limits?.into_iter().max())
    }

    /// Counts one more use of `chat`, and gives its label in the reply cache. The label holds the
    /// item and that count, so a guest that repeats a request gets a fresh sample.
    fn next_label(&self, chat: &Chat) -> String {
        let mut ledger = lock(&self.ledger);
        let request = hash::of(chat);
        let repeats = ledger.repeats.entry(request.clone()).or_default();
        *repeats += 1;
        format!("{}/{request}/{repeats}", self.guest.label)
    }

    /// Sends one request, if it is granted and well formed. The inner error is for the guest to
    /// catch; the outer one ends the guest. A request that is one of several has a `share`.
    async fn ask(
        &self,
        chat: &Chat,
        label: String,
        tokens_left: u32,
        share: Option<u32>,
    ) -> Result<Result<PricedReply, HostError>, Halt> {
        if !self.guest.grants.models.contains(&chat.model) {
            let model = text::cut(&chat.model, QUOTED_NAME_BYTES);
            return Ok(Err(HostError::Denied(format!(
                "the model `{model}` is not granted; add it to `grants.models`"
            ))));
        }
        if let Some(fault) = faults::of_chat(chat) {
            return Ok(Err(HostError::Invalid(fault.into())));
        }
        let most = share.unwrap_or(tokens_left);
        let request = Request {
            messages: chat.messages.clone(),
            max_tokens: chat.max_tokens.map(|asked| asked.min(most)),
            token_share: share.filter(|_| chat.max_tokens.is_none()),
            temperature: chat.temperature,
            top_p: chat.top_p,
            stop: chat.stop.clone(),
            prefill: chat.prefill.clone().filter(|prefill| !prefill.is_empty()),
            tools: chat.tools.clone(),
            // Servers refuse a choice where there are no tools.
            tool_choice: chat.tool_choice.clone().filter(|_| !chat.tools.is_empty()),
            response_format: chat.response_format.clone(),
            vendor_turns: lock(&self.ledger).turns.find_in(chat),
            ..Request::default()
        };
        let gateway = &self.kernel.gateway;
        if gateway.drains() != self.earlier_drains {
            return Err(Error::stopped("nothing waits for this guest any more").into());
        }
        let reuse = match self.guest.caller {
            Caller::Proposer => Reuse::Never,
            Caller::Harness | Caller::Script { .. } => Reuse::Allowed,
        };
        match gateway.answer(&chat.model, request, &label, reuse).await {
            Ok(priced) => Ok(Ok(priced)),
            Err(error) if error.kind == ErrorKind::Refused => {
                lock(&self.ledger).usage.unanswered.refused += 1;
                Ok(Err(HostError::Invalid(error.cause)))
            }
            Err(error) => Err(error.into()),
        }
    }
}
