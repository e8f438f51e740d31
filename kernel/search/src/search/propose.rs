//! Drafting a child: asking for an edit, applying it, and asking for repairs.

use std::sync::Arc;

use coevo_core::Result;
use coevo_core::abi::Message;
use coevo_core::service::model::Request;
use coevo_core::service::trainer::{Adapter, Turn};
use coevo_core::text::cut;
use futures::future::try_join_all;
use serde_json::json;

use super::{Child, Node, POLICY, Search};
use crate::edit::{Editor, Fault, Format};
use crate::prompt::View;
use crate::record::Outcome;
use crate::reply::ModelReply;

/// The most bytes of the sandbox's reason for not loading a harness that a model is told.
const LOAD_FAULT_BYTES: usize = 1500;

/// A request for one edit.
#[derive(Clone, Debug)]
pub struct EditRequest {
    /// The id of the candidate that it will become.
    pub id: u64,
    pub parent: Node,
    /// The second parent of a crossover.
    pub donor: Option<u64>,
    pub role: &'static str,
    pub request: Request,
    /// Turns that the model gets to mend the edit.
    pub repairs: u32,
    /// Whether a repair keeps the SEARCH/REPLACE blocks that applied, and asks only for the rest.
    pub keep_prefix: bool,
    /// Whether the prompt quotes an earlier child's reason. See [`Search::restore_wording`].
    pub quotes_fault: bool,
    format: Format,
    /// The end of the request's prefill that is part of the edit.
    edit_start: String,
    /// The block that a `block` or `append` edit changes.
    block_index: usize,
}

impl EditRequest {
    /// Has `adapter` write the edit, so that it can be trained on the reply.
    #[must_use]
    pub fn written_by(mut self, adapter: Option<&Adapter>) -> Self {
        self.request.logprobs = adapter.is_some();
        self.request.adapter = adapter.cloned();
        self
    }
}

impl Search {
    /// The request to the policy to edit the harness of `view`, in the task's wording.
    pub fn edit_request(&self, id: u64, view: &View) -> Result<EditRequest> {
        self.edit_request_to(POLICY, id, view, self.edit_messages(view)?)
    }

    /// The messages that ask for an edit of the harness of `view`, in the task's wording.
    pub fn edit_messages(&self, view: &View) -> Result<Vec<Message>> {
        let template = self.templates.own_or(&self.settings.prompt.edit, "edit")?;
        self.messages(template, view)
    }

    /// Like [`edit_request`](Self::edit_request), for any role and wording.
    pub fn edit_request_to(
        &self,
        role: &'static str,
        id: u64,
        view: &View,
        messages: Vec<Message>,
    ) -> Result<EditRequest> {
        let settings = &self.settings.prompt;
        let edit_start = self.templates.render_optional(&settings.prefill, view)?;
        let mut request = self.request(role, messages);
        if settings.prefill.is_some() {
            let prefill = match view.format {
                Format::Append => format!("{}{edit_start}", view.block),
                _ => edit_start.clone(),
            };
            request.prefill = (!prefill.is_empty()).then_some(prefill);
        }
        request.stop = settings.stop.clone();
        request.max_tokens = settings.max_tokens.or(request.max_tokens);
        Ok(EditRequest {
            id,
            parent: view.node.clone(),
            donor: None,
            role,
            request,
            repairs: self.settings.repairs,
            keep_prefix: false,
            quotes_fault: false,
            format: view.format,
            edit_start,
            block_index: view.block_index,
        })
    }

    /// Drafts every edit side by side, and scores the results on the validation split.
    pub async fn propose(&self, edits: Vec<EditRequest>) -> Result<Vec<Child>> {
        let drafts = try_join_all(edits.into_iter().map(|edit| self.draft(edit))).await?;
        self.score_all(drafts, self.validation()).await
    }

    /// An editor for edits of any form, within the task's bounds.
    pub fn editor(&self, format: Format, block_index: usize) -> Editor {
        Editor {
            format,
            block_index,
            edit_start: String::new(),
            pattern: None,
            max_file_bytes: self.settings.max_file_bytes,
            enforce_blocks: self.settings.enforce_blocks,
            keep_prefix: false,
            kept: Vec::new(),
        }
    }

    /// Asks for the edit, and for repairs, until a harness loads or the turns run out. The child is
    /// not yet scored.
    pub async fn draft(&self, edit: EditRequest) -> Result<Child> {
        let mut editor = self.editor(edit.format, edit.block_index);
        editor.edit_start = edit.edit_start;
        editor.keep_prefix = edit.keep_prefix;
        editor.pattern = self.settings.prompt.compiled_pattern()?;

        let mut request = edit.request;
        let mut child = Child::proposal(edit.id, &edit.parent, edit.role);
        child.record.donor = edit.donor;
        child.record.adapter = request.adapter.clone();

        let mut repairs = 0;
        loop {
            let label = format!("edit/{}/{repairs}", edit.id);
            if repairs > 0 || edit.quotes_fault {
                self.restore_wording(edit.role, &mut request, &label)?;
            }
            let asked = self.ask_for_child(&mut child, edit.role, request.clone(), &label);
            let Some(reply) = asked.await? else {
                return Ok(child);
            };
            let applied = self.apply_reply(&mut child, &edit.parent, &mut editor, &reply);
            let Some(fault) = applied.await? else {
                child.recovered = Some(as_first_reply(&child.turns[0], &reply, &editor, repairs));
                return Ok(child);
            };
            if repairs >= edit.repairs || !fault.can_be_repaired() {
                child.reject(fault.outcome, &fault.reason);
                return Ok(child);
            }

            tracing::debug!(id = edit.id, outcome = %fault.outcome, "asking for a repair");
            child.set_harness(None);
            let variables = json!({"reason": fault.reason, "kept": editor.kept.len()});
            let repair = self.templates.render("repair", &variables)?;
            let written = format!("{}{}", reply.turn.prefill, reply.text());
            request.messages.push(Message::new("assistant", written));
            request
                .messages
                .push(Message::new("user", repair.trim_end()));
            repairs += 1;
        }
    }

    /// Gives `child` the harness that `reply` makes of `parent`. Says what is wrong, if the reply
    /// makes no harness or one that does not load.
    async fn apply_reply(
        &self,
        child: &mut Child,
        parent: &Node,
        editor: &mut Editor,
        reply: &ModelReply,
    ) -> Result<Option<Fault>> {
        if reply.truncated {
            return Ok(Some(Fault::truncated()));
        }
        let harness = match editor.apply(&parent.harness, reply.text()) {
            Ok(harness) => Arc::new(harness),
            Err(fault) => return Ok(Some(fault)),
        };
        let load_fault = self.services.evaluator.check(&harness).await?;
        child.set_harness(Some(harness));
        let Some(load_fault) = load_fault else {
            return Ok(None);
        };
        // Any of the hunks may be to blame, so the repair starts again from the parent.
        editor.kept.clear();
        let reason = format!(
            "the program cannot be loaded: {}",
            cut(&load_fault, LOAD_FAULT_BYTES)
        );
        Ok(Some(Fault::new(Outcome::Unloadable, reason)))
    }
}

/// The turn that a policy with no need of repairs would have written.
fn as_first_reply(first: &Turn, last: &ModelReply, editor: &Editor, repairs: u32) -> Turn {
    let messages = first.messages.clone();
    match editor.whole_diff() {
        Some(text) if repairs > 0 => Turn {
            messages,
            text,
            ended: true,
            ..Turn::default()
        },
        _ => Turn {
            messages,
            ..last.turn.clone()
        },
    }
}
