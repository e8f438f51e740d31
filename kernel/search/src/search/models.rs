//! Asking a role's model for a reply, through the gateway and so through the journal.

use std::collections::HashMap;
use std::sync::Mutex;

use coevo_core::abi::{Finish, Message};
use coevo_core::gateway::Exchange;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::model::{ModelSettings, ModelSource, Request};
use coevo_core::service::trainer::{Adapter, Turn};
use coevo_core::{Error, Result, lock};

use super::{Child, LABEL_PREFIX, Search};
use crate::LocalSampling;
use crate::record::Outcome;
use crate::reply::ModelReply;

/// The role that proposes edits, and is trained if its model can be.
pub const POLICY: &str = "policy";

/// The texts at which a local policy's advice ends.
const SENTENCE_ENDS: [&str; 2] = ["\n", ". "];

/// A question to the policy whose answer is prose and not an edit.
///
/// A remote policy is sent only the messages, and answers freely. A local one may be too small for
/// that, so it continues `prefill` for one sentence.
#[derive(Default)]
pub struct AdviceRequest {
    pub messages: Vec<Message>,
    pub prefill: Option<String>,
    /// The token limit of the sentence.
    pub max_tokens: u32,
    /// The weights that write the sentence, and can then be trained on it.
    pub adapter: Option<Adapter>,
}

/// A model would not take a request.
pub struct Refusal {
    /// The key of the stored exchange.
    pub exchange: String,
    pub cause: String,
}

impl Search {
    /// Whether the policy is one local or Tinker model, which has log-probabilities and can be
    /// trained. The methods call such a policy local, and any other remote.
    pub fn policy_is_trainable(&self) -> bool {
        self.services.trainer.is_some()
    }

    /// Whether `role` is played by the policy's own models.
    pub fn is_played_by_policy(&self, role: &str) -> bool {
        let names = |role| {
            let models = self.services.gateway.settings(role);
            models.into_iter().map(|model| &model.name)
        };
        names(role).eq(names(POLICY))
    }

    /// A request to `role`. A model that can be trained gets the run's sampling where its settings
    /// are silent.
    pub fn request(&self, role: &str, messages: Vec<Message>) -> Request {
        let mut request = Request {
            messages,
            ..Request::default()
        };
        let models = self.services.gateway.settings(role);
        let with_sampling = |model| Some((model, self.default_sampling(model)?));
        if let Some((model, sampling)) = models.into_iter().find_map(with_sampling) {
            request.temperature = model.temperature.is_none().then_some(sampling.temperature);
            request.top_p = model.top_p.is_none().then_some(sampling.top_p);
            request.max_tokens = model.max_tokens.is_none().then_some(sampling.max_tokens);
        }
        request
    }

    /// An endpoint has none, and uses its server's.
    fn default_sampling(&self, model: &ModelSettings) -> Option<LocalSampling> {
        match ModelSource::parse(&model.name).ok()? {
            ModelSource::Endpoint { .. } => None,
            // The server's loss is that of the model's own distribution.
            ModelSource::Tinker { .. } => Some(LocalSampling {
                temperature: 1.0,
                top_p: 1.0,
                ..self.local_sampling
            }),
            ModelSource::Hub { .. } | ModelSource::Folder(_) => Some(self.local_sampling.clone()),
        }
    }

    /// The token limit of a local policy's edits.
    pub fn edit_token_limit(&self) -> u32 {
        let models = self.services.gateway.settings(POLICY);
        let of_model = models.first().and_then(|model| model.max_tokens);
        let limit = self.settings.prompt.max_tokens.or(of_model);
        limit.unwrap_or(self.local_sampling.max_tokens)
    }

    /// One reply of `role`, or why the model refused this request. `label` names the sample, so
    /// equal requests with different labels get different replies.
    pub async fn ask(
        &self,
        role: &str,
        request: Request,
        label: &str,
    ) -> Result<Result<ModelReply, Refusal>> {
        let messages = request.messages.clone();
        let tools = request.tools.clone();
        let prefill = request.prefill.clone().unwrap_or_default();
        let has_stops = !request.stop.is_empty();
        let label = self.whole_label(label);
        let gateway = &self.services.gateway;
        let (exchange, answer) = gateway.exchange(role, request, &label).await?;
        let completion = match answer {
            Ok(completion) => completion,
            Err(Error { cause, .. }) => return Ok(Err(Refusal { exchange, cause })),
        };
        let truncated = completion.reply.finish == Finish::Length;
        let usage = completion.reply.usage;
        let turn = Turn {
            messages,
            tools,
            prefill,
            text: completion.reply.text,
            ended: !has_stops && !truncated,
            sampled: completion.sampled,
        };
        Ok(Ok(ModelReply {
            exchange,
            turn,
            tool_calls: completion.reply.tool_calls,
            vendor_turn: completion.vendor_turn,
            tokens: usage.input_tokens.saturating_add(usage.output_tokens),
            truncated,
            may_hold_reasoning: self.revisions.edit_parser == 1,
        }))
    }

    /// Like [`ask`](Self::ask), and adds the reply to `child`. A refusal rejects the child.
    pub async fn ask_for_child(
        &self,
        child: &mut Child,
        role: &str,
        request: Request,
        label: &str,
    ) -> Result<Option<ModelReply>> {
        match self.ask(role, request, label).await? {
            Ok(reply) => {
                child.record.exchanges.push(reply.exchange.clone());
                child.turns.push(reply.turn.clone());
                Ok(Some(reply))
            }
            Err(Refusal { exchange, cause }) => {
                let reason = format!("the {role} refused the request: {cause}");
                child.record.refused = Some(exchange);
                child.reject(Outcome::Refused, &reason);
                Ok(None)
            }
        }
    }

    /// The policy's advice, unless it refuses the request.
    pub async fn ask_for_advice(
        &self,
        advice: AdviceRequest,
        label: &str,
    ) -> Result<Result<ModelReply, Refusal>> {
        let mut request = self.request(POLICY, advice.messages);
        if self.policy_is_trainable() {
            request.prefill = advice.prefill;
            request.max_tokens = Some(advice.max_tokens);
            request.logprobs = advice.adapter.is_some();
            request.adapter = advice.adapter;
            request.stop = SENTENCE_ENDS.map(String::from).into();
        }
        self.ask(POLICY, request, label).await
    }

    /// Gives the last message of `request` the wording that it had when it was first sent.
    ///
    /// Call this when that message quotes a fault. A fault is worded by this release's parsers and
    /// not by the recipe, so in other words the request would miss its stored reply and be paid for
    /// again. The stored request is the one with the same role, label and earlier messages.
    pub fn restore_wording(&self, role: &str, request: &mut Request, label: &str) -> Result<()> {
        let label = self.whole_label(label);
        for key in self.shared.stored_requests.keys(self.journal(), &label)? {
            let Some(stored) = self.journal().get::<Exchange>(&key)? else {
                continue;
            };
            let messages = stored.request.messages;
            if stored.role == role && all_but_last(&messages) == all_but_last(&request.messages) {
                if messages != request.messages {
                    tracing::debug!(label, "a stored request keeps its earlier wording");
                }
                // The rest of the stored request holds what the gateway added, so it is not taken.
                request.messages = messages;
                break;
            }
        }
        Ok(())
    }
}

fn all_but_last(messages: &[Message]) -> &[Message] {
    &messages[..messages.len().saturating_sub(1)]
}

/// Finds the search's exchanges of earlier executions by their labels.
pub(super) struct StoredRequests {
    /// Unset until it is needed, because making it reads every exchange of the run.
    index: Mutex<Option<KeysByLabel>>,
}

type KeysByLabel = HashMap<String, Vec<String>>;

impl StoredRequests {
    pub fn new(is_resumed: bool) -> Self {
        let index = (!is_resumed).then(KeysByLabel::new);
        Self {
            index: Mutex::new(index),
        }
    }

    /// The keys of the exchanges with `label`, oldest first.
    fn keys(&self, journal: &dyn Journal, label: &str) -> Result<Vec<String>> {
        let mut slot = lock(&self.index);
        let index = match &*slot {
            Some(index) => index,
            None => &*slot.insert(index_by_label(journal)?),
        };
        Ok(index.get(label).cloned().unwrap_or_default())
    }
}

fn index_by_label(journal: &dyn Journal) -> Result<KeysByLabel> {
    let mut index = KeysByLabel::new();
    for key in journal.keys(Exchange::KIND)? {
        if let Some(exchange) = journal.get::<Exchange>(&key)?
            && exchange.label.starts_with(LABEL_PREFIX)
        {
            index.entry(exchange.label).or_default().push(key);
        }
    }
    tracing::debug!(labels = index.len(), "indexed the stored requests");
    Ok(index)
}
