//! From a prompt to a scored child: ask, apply, repair, check, score.

use std::collections::HashSet;
use std::sync::Arc;

use coevo_core::abi::{Finish, Message, Status};
use coevo_core::evaluate::Evaluation;
use coevo_core::service::model::{ModelSource, Request};
use coevo_core::service::trainer::{Adapter, Turn};
use coevo_core::service::verifier::{Item, Split};
use coevo_core::text::cut;
use coevo_core::{ErrorKind, Harness, Result};
use futures::future::try_join_all;

use crate::edit::{self, Editor, Fault, Format};
use crate::prompt::{View, render};
use crate::record::{Candidate, Outcome};
use crate::training::Rollout;
use crate::{Node, Search};

pub const POLICY: &str = "policy";

/// The reward of a proposal that gives no valid harness.
pub const INVALID: f64 = -1.0;

/// How a local model samples where its settings are silent. Left to itself it would be greedy, and
/// every sample of a group the same.
const LOCAL_TEMPERATURE: f64 = 0.8;
const LOCAL_TOP_P: f64 = 0.95;
const LOCAL_MAX_TOKENS: u32 = 1536;

/// A request for one edit.
#[derive(Clone, Debug)]
pub struct Order {
    pub id: u64,
    pub parent: Node,
    pub donor: Option<u64>,
    pub role: &'static str,
    /// Set its `adapter` to choose the weights, and `logprobs` to train on the reply.
    pub request: Request,
    pub repairs: u32,
    /// Whether a repair keeps the SEARCH/REPLACE blocks that applied, and asks only for the rest.
    pub keep_prefix: bool,
    pub format: Format,
    /// The end of the prefill that is part of the edit.
    opening: String,
    /// The block that a `block` or `append` edit changes.
    place: usize,
}

/// A candidate on its way to [`Search::commit`].
#[derive(Clone, Debug)]
pub struct Child {
    pub record: Candidate,
    pub parent: Option<Node>,
    /// Set where the edit applied.
    pub harness: Option<Arc<Harness>>,
    /// Its verdicts, once it is scored.
    pub evaluation: Evaluation,
    /// What the model wrote: the reply, then each repair.
    pub turns: Vec<Turn>,
    /// The edit that applied, as if it had been the first reply.
    pub recovered: Option<Turn>,
}

impl Child {
    pub(crate) fn new(id: u64, parent: Option<Node>) -> Self {
        let record = Candidate {
            id,
            parent: parent.as_ref().map(|parent| parent.id),
            ..Candidate::default()
        };
        Self {
            record,
            parent,
            harness: None,
            evaluation: Evaluation::default(),
            turns: Vec::new(),
            recovered: None,
        }
    }

    pub(crate) fn unasked(id: u64, parent: Option<Node>, harness: Arc<Harness>) -> Self {
        let mut child = Self::new(id, parent);
        (child.record.sha256, child.harness) = (Some(harness.sha256()), Some(harness));
        child
    }

    /// Makes the child invalid. It will not be scored, and adds no node.
    pub fn reject(&mut self, outcome: Outcome, reason: &str) {
        (self.record.outcome, self.record.reason) = (outcome, cut(reason, 2000).into());
        self.record.reward = Some(INVALID);
    }

    /// Its turns and reward, for a reinforcement step.
    pub fn rollout(&self) -> Rollout {
        Rollout {
            turns: self.turns.clone(),
            reward: self.record.reward.unwrap_or(INVALID),
            advantage: 0.0,
            truncated: self.record.outcome == Outcome::Truncated,
        }
    }
}

/// A model's reply.
#[derive(Clone, Debug)]
pub struct Said {
    /// The key of the stored exchange.
    pub key: String,
    pub turn: Turn,
    pub truncated: bool,
}

impl Said {
    /// The reply without its reasoning.
    pub fn text(&self) -> &str {
        edit::without_reasoning(&self.turn.text)
    }
}

impl Search {
    /// A request to `role` that samples, whatever kind of model that is.
    pub fn request(&self, role: &str, messages: Vec<Message>) -> Request {
        let mut request = Request {
            messages,
            ..Request::default()
        };
        let members = self.services.gateway.settings(role);
        let mut local = members
            .iter()
            .filter(|model| ModelSource::parse(&model.name).is_ok_and(|name| name.is_local()));
        if let Some(model) = local.next() {
            request.temperature = model.temperature.is_none().then_some(LOCAL_TEMPERATURE);
            request.top_p = model.top_p.is_none().then_some(LOCAL_TOP_P);
            request.max_tokens = model.max_tokens.is_none().then_some(LOCAL_MAX_TOKENS);
        }
        request
    }

    /// The token limit of the local policy's edits.
    pub fn max_tokens(&self) -> u32 {
        let of_model = self
            .services
            .gateway
            .settings(POLICY)
            .first()
            .and_then(|model| model.max_tokens);
        self.settings
            .prompt
            .max_tokens
            .or(of_model)
            .unwrap_or(LOCAL_MAX_TOKENS)
    }

    /// One reply, or why the model refused this request. `label` names the sample.
    pub async fn ask(
        &self,
        role: &str,
        request: Request,
        label: &str,
    ) -> Result<Result<Said, String>> {
        let (messages, prefill) = (
            request.messages.clone(),
            request.prefill.clone().unwrap_or_default(),
        );
        let ends_turn = request.stop.is_empty();
        match self
            .services
            .gateway
            .exchange(role, request, &format!("search/{label}"))
            .await
        {
            Ok((key, completion)) => {
                let truncated = completion.reply.finish == Finish::Length;
                let (text, sampled) = (completion.reply.text, completion.sampled);
                let turn = Turn {
                    messages,
                    prefill,
                    text,
                    ended: ends_turn && !truncated,
                    sampled,
                };
                Ok(Ok(Said {
                    key,
                    turn,
                    truncated,
                }))
            }
            Err(error) if error.kind == ErrorKind::Refused => Ok(Err(error.cause)),
            Err(error) => Err(error),
        }
    }

    /// One more turn of `child`. A refusal rejects it.
    pub async fn ask_for(
        &self,
        child: &mut Child,
        role: &str,
        request: Request,
        label: &str,
    ) -> Result<Option<Said>> {
        let said = self.ask(role, request, label).await?;
        match &said {
            Ok(said) => {
                child.record.exchanges.push(said.key.clone());
                child.turns.push(said.turn.clone());
            }
            Err(refusal) => child.reject(
                Outcome::Refused,
                &format!("the {role} refused the request: {refusal}"),
            ),
        }
        Ok(said.ok())
    }

    /// The policy's order to edit the harness of `view`, in the task's wording.
    pub fn order(&self, id: u64, view: &View) -> Result<Order> {
        let template = self
            .settings
            .prompt
            .edit
            .as_deref()
            .unwrap_or(include_str!("prompts/edit.j2"));
        self.order_from(POLICY, id, view, self.messages(template, view)?)
    }

    /// Like [`order`](Self::order), for any role and wording.
    pub fn order_from(
        &self,
        role: &'static str,
        id: u64,
        view: &View,
        messages: Vec<Message>,
    ) -> Result<Order> {
        let prompt = &self.settings.prompt;
        let opening = prompt
            .prefill
            .as_deref()
            .map(|prefill| render(prefill, view))
            .transpose()?;
        let so_far = if view.format == Format::Append {
            view.block.as_str()
        } else {
            ""
        };
        let mut request = self.request(role, messages);
        request.prefill = opening
            .as_ref()
            .map(|opening| format!("{so_far}{opening}"))
            .filter(|all| !all.is_empty());
        request.stop = prompt.stop.clone();
        request.max_tokens = prompt.max_tokens.or(request.max_tokens);
        Ok(Order {
            id,
            parent: view.node.clone(),
            donor: None,
            role,
            request,
            repairs: self.settings.repairs,
            keep_prefix: false,
            format: view.format,
            opening: opening.unwrap_or_default(),
            place: view.place,
        })
    }

    /// Drafts every order side by side, and scores the results on the validation split.
    pub async fn propose(&self, orders: Vec<Order>) -> Result<Vec<Child>> {
        let drafts = try_join_all(orders.into_iter().map(|order| self.draft(order))).await?;
        self.score_all(drafts, self.items(Split::Validation)).await
    }

    /// An editor for whole edits of any form, within the task's bounds.
    pub fn editor(&self, format: Format, place: usize) -> Editor {
        Editor {
            format,
            place,
            opening: String::new(),
            pattern: None,
            max_file_bytes: self.settings.max_file_bytes,
            enforce_blocks: self.settings.enforce_blocks,
            keep_prefix: false,
            kept: Vec::new(),
        }
    }

    /// Asks for the edit, and for repairs, until a harness loads or the turns run out.
    pub async fn draft(&self, order: Order) -> Result<Child> {
        let Order {
            id,
            parent,
            role,
            mut request,
            ..
        } = order;
        let mut editor = self.editor(order.format, order.place);
        (editor.opening, editor.keep_prefix) = (order.opening, order.keep_prefix);
        editor.pattern = self.settings.prompt.pattern()?;
        let mut child = Child::new(id, Some(parent.clone()));
        (child.record.donor, child.record.role) = (order.donor, Some(role.into()));
        child.record.adapter = request.adapter.clone();

        loop {
            let attempt = child.turns.len();
            let label = format!("edit/{id}/{attempt}");
            let Some(said) = self
                .ask_for(&mut child, role, request.clone(), &label)
                .await?
            else {
                return Ok(child);
            };
            let applied = match said.truncated {
                true => Err(Fault::new(
                    Outcome::Truncated,
                    "the reply was cut at its token limit",
                )),
                false => editor.apply(&parent.harness, said.text()),
            };
            let fault = match applied {
                Err(fault) => fault,
                Ok(harness) => {
                    let harness = Arc::new(harness);
                    let fault = self.services.evaluator.check(&harness).await?;
                    (child.record.sha256, child.harness) = (Some(harness.sha256()), Some(harness));
                    let Some(fault) = fault else {
                        child.recovered = Some(recovered(&child.turns[0], &said, &editor, attempt));
                        return Ok(child);
                    };
                    editor.kept.clear();
                    Fault::new(
                        Outcome::Unloadable,
                        format!("the program cannot be loaded: {}", cut(&fault, 1500)),
                    )
                }
            };
            if attempt >= order.repairs as usize || !fault.can_be_repaired() {
                child.reject(fault.outcome, &fault.reason);
                return Ok(child);
            }
            (child.record.sha256, child.harness) = (None, None);
            request.messages.push(Message::new(
                "assistant",
                format!("{}{}", said.turn.prefill, said.text()),
            ));
            request
                .messages
                .push(Message::new("user", editor.repair(&fault)));
        }
    }

    /// Scores a draft on `items`, which are all of one split, and rewards its gain over its parent.
    pub async fn score(&self, mut child: Child, items: &[Item]) -> Result<Child> {
        let Some(harness) = child
            .harness
            .clone()
            .filter(|_| child.record.outcome.is_valid())
        else {
            return Ok(child);
        };
        let evaluation = self.services.evaluator.evaluate(&harness, items).await?;
        let (record, score) = (&mut child.record, evaluation.score());
        match items.first().map(|item| item.split) {
            Some(Split::Validation) => record.validation = score,
            _ => record.train = score,
        }
        record.metrics = evaluation.metrics();
        record.status = evaluation.failure().map(|verdict| verdict.status);
        let failed = evaluation
            .verdicts
            .iter()
            .filter(|verdict| verdict.status != Status::Ok)
            .count();
        match score.filter(|_| failed < items.len()) {
            Some(score) => {
                record.reward = child
                    .parent
                    .as_ref()
                    .map(|old| self.value(score) - self.value(old.score))
            }
            None => {
                let first = evaluation
                    .failure()
                    .map(|v| format!(", first with `{}`: {}", v.status, v.feedback));
                let reason = format!(
                    "it failed on {failed} of {} items{}",
                    items.len(),
                    first.unwrap_or_default()
                );
                child.reject(Outcome::Failed, &reason);
            }
        }
        child.evaluation = evaluation;
        Ok(child)
    }

    /// Scores `drafts` side by side. A harness that occurs twice runs once.
    pub async fn score_all(&self, drafts: Vec<Child>, items: &[Item]) -> Result<Vec<Child>> {
        let mut hashes = HashSet::new();
        let (first, repeated): (Vec<_>, Vec<_>) = drafts
            .into_iter()
            .enumerate()
            .partition(|(_, draft)| hashes.insert(draft.record.sha256.clone()));
        let mut children = Vec::new();
        for wave in [first, repeated] {
            let (places, drafts): (Vec<_>, Vec<_>) = wave.into_iter().unzip();
            let scored =
                try_join_all(drafts.into_iter().map(|draft| self.score(draft, items))).await?;
            children.extend(places.into_iter().zip(scored));
        }
        children.sort_by_key(|(place, _)| *place);
        Ok(children.into_iter().map(|(_, child)| child).collect())
    }
}

impl Order {
    /// Has `adapter` write the edit.
    #[must_use]
    pub fn by(mut self, adapter: Option<&Adapter>) -> Self {
        self.request.logprobs = adapter.is_some();
        self.request.adapter = adapter.cloned();
        self
    }
}

/// The turn that a policy with no need of repairs would have written.
fn recovered(first: &Turn, last: &Said, editor: &Editor, repairs: usize) -> Turn {
    match editor.whole_diff().filter(|_| repairs > 0) {
        Some(text) => Turn {
            messages: first.messages.clone(),
            text,
            ended: true,
            ..Turn::default()
        },
        None => Turn {
            messages: first.messages.clone(),
            ..last.turn.clone()
        },
    }
}
