//! The `reply` proposer: one reply is the edit, and further turns repair it.

use std::sync::Arc;

use coevo_core::Result;
use coevo_core::abi::Message;
use coevo_core::service::trainer::Turn;
use serde_json::json;

use super::{Child, EditRequest, Search};
use crate::edit::{Editor, Fault};
use crate::record::Outcome;
use crate::reply::ModelReply;

/// Asks for the edit, and for repairs, until a harness runs or the turns run out.
pub(super) async fn draft(
    search: &Search,
    edit: &EditRequest,
    editor: Editor,
    child: Child,
) -> Result<Child> {
    let mut draft = Draft {
        search,
        edit,
        editor,
        child,
        repairs: 0,
        crash_repairs: 0,
        crashed: None,
    };
    let mut request = edit.request.clone();
    loop {
        let turn = draft.repairs + draft.crash_repairs;
        let label = format!("edit/{}/{turn}", edit.id);
        if turn > 0 || edit.quotes_fault {
            search.restore_wording(edit.role, &mut request, &label)?;
        }
        let asked = search.ask_for_child(&mut draft.child, edit.role, request.clone(), &label);
        let Some(reply) = asked.await? else {
            return Ok(draft.finish());
        };
        let Some(complaint) = draft.take(&reply).await? else {
            return Ok(draft.finish());
        };
        draft.child.set_harness(None);
        let written = format!("{}{}", reply.turn.prefill, reply.text());
        request.messages.push(Message::new("assistant", written));
        request
            .messages
            .push(Message::new("user", complaint.trim()));
    }
}

struct Draft<'a> {
    search: &'a Search,
    edit: &'a EditRequest,
    editor: Editor,
    child: Child,
    repairs: u32,
    crash_repairs: u32,
    /// The child as it was when it last loaded and then crashed.
    crashed: Option<Child>,
}

impl Draft<'_> {
    /// Applies `reply`, and gives the request for a repair if one is needed and allowed.
    async fn take(&mut self, reply: &ModelReply) -> Result<Option<String>> {
        if self.child.note.is_empty() {
            self.child.set_note(reply.prose());
        }
        match self.apply(reply).await? {
            Some(fault) => self.complain_of_fault(&fault, reply),
            None => {
                self.child.recovered = self.as_first_reply(reply).into_iter().collect();
                self.complain_of_crash()
            }
        }
    }

    /// Gives the child the harness that `reply` makes. Says what is wrong, if the reply makes no
    /// harness or one that does not load.
    async fn apply(&mut self, reply: &ModelReply) -> Result<Option<Fault>> {
        if reply.truncated {
            return Ok(Some(Fault::truncated()));
        }
        let parent = &self.edit.view.node.harness;
        let text = self.wrapped(reply.text());
        let harness = match text.and_then(|text| self.editor.apply(parent, &text)) {
            Ok(harness) => Arc::new(harness),
            Err(fault) => return Ok(Some(fault)),
        };
        let checking = self
            .search
            .load_and_check(self.edit, &mut self.child, harness);
        let fault = checking.await?;
        if fault.is_some() {
            // Any of the hunks may be to blame, so the repair starts again without them.
            self.editor.kept.clear();
        }
        Ok(fault)
    }

    /// The edit that the task's `wrap` template makes of `reply`, or else the reply itself. A
    /// template may fail on one reply and suit the next, so its failure does not end the run.
    fn wrapped(&self, reply: &str) -> Result<String, Fault> {
        let Some(template) = &self.search.settings.prompt.wrap else {
            return Ok(reply.into());
        };
        let mut variables = self.edit.view.clone();
        variables.set("reply", reply);
        let rendered = self.search.templates.render_source(template, &variables);
        rendered.map_err(|error| Fault::new(Outcome::Malformed, error.cause))
    }

    fn complain_of_fault(&mut self, fault: &Fault, reply: &ModelReply) -> Result<Option<String>> {
        let only_describes = self.search.revisions.prompting >= 2
            && fault.outcome == Outcome::Malformed
            && !reply.text().trim().is_empty();
        if self.repairs >= self.edit.repairs || !(only_describes || fault.can_be_repaired()) {
            self.child.reject(fault.outcome, &fault.reason);
            return Ok(None);
        }
        self.repairs += 1;
        tracing::debug!(id = self.edit.id, outcome = %fault.outcome, "asking for a repair");

        let mut variables = self.edit.view.clone();
        variables.set("reason", &fault.reason);
        variables.set("kept", self.editor.kept.len());
        variables.set("builds_on_draft", self.editor.has_draft());
        let prompt = if only_describes { "extract" } else { "repair" };
        self.search.templates.render(prompt, &variables).map(Some)
    }

    fn complain_of_crash(&mut self) -> Result<Option<String>> {
        let crashes = &self.child.check.crashes;
        if crashes.is_empty() || self.crash_repairs >= self.edit.crash_repairs {
            return Ok(None);
        }
        self.crash_repairs += 1;
        tracing::debug!(id = self.edit.id, "asking for the repair of a crash");

        if let Some(harness) = &self.child.harness {
            self.editor.build_on(harness);
        }
        self.crashed = Some(self.child.clone());
        let variables = json!({"crashes": crashes, "builds_on_draft": self.editor.has_draft()});
        self.search.templates.render("crash", &variables).map(Some)
    }

    /// The turn that a policy with no need of repairs would have written, where that is known.
    fn as_first_reply(&self, last: &ModelReply) -> Option<Turn> {
        let messages = self.child.turns.first()?.messages.clone();
        let is_wrapped = self.search.settings.prompt.wrap.is_some();
        match self.editor.whole_diff() {
            Some(text) if self.child.turns.len() > 1 && !is_wrapped => Some(Turn {
                messages,
                text,
                ended: true,
                ..Turn::default()
            }),
            None if self.editor.has_draft() => None,
            _ => Some(Turn {
                messages,
                ..last.turn.clone()
            }),
        }
    }

    /// The child. If the repair of a crash was of no use, that is the harness that crashed.
    fn finish(self) -> Child {
        match self.crashed {
            Some(mut crashed) if !self.child.record.outcome.is_valid() => {
                crashed.turns = self.child.turns;
                crashed.record.exchanges = self.child.record.exchanges;
                crashed
            }
            _ => self.child,
        }
    }
}
