//! Asking for an edit: the request, and the proposer that turns it into a child.

use std::sync::Arc;

use coevo_core::abi::Message;
use coevo_core::service::model::Request;
use coevo_core::service::trainer::Adapter;
use coevo_core::text::cut;
use coevo_core::{Harness, Result};
use futures::future::try_join_all;

use super::{Child, Item, POLICY, Search, agent, repair};
use crate::edit::{Editor, Fault, Format};
use crate::prompt::View;
use crate::record::Outcome;
use crate::settings::Proposer;

/// The most bytes of the sandbox's reason for not loading a harness that a model is told.
const LOAD_FAULT_BYTES: usize = 1500;

/// A method's own rule for harnesses. It says why it turns one down, if it does.
pub type Veto = Arc<dyn Fn(&Harness) -> Option<String> + Send + Sync>;

/// A request for one edit.
#[derive(Clone)]
pub struct EditRequest {
    /// The id of the candidate that it will become.
    pub id: u64,
    /// The parent, as the proposer is shown it.
    pub view: View,
    /// The second parent of a crossover.
    pub donor: Option<u64>,
    pub role: &'static str,
    pub request: Request,
    /// Turns that the model gets to mend an edit that does not apply, parse or load.
    pub repairs: u32,
    /// Turns that it gets, beside those, to mend a harness that crashes on a training item.
    pub crash_repairs: u32,
    /// Whether a repair keeps the SEARCH/REPLACE blocks that applied, and asks only for the rest.
    pub keep_prefix: bool,
    /// Whether the prompt quotes an earlier child's reason. See [`Search::restore_wording`].
    pub quotes_fault: bool,
    /// A harness that this turns down is `rejected`, and never runs on an item.
    pub veto: Option<Veto>,
    /// The end of the request's prefill that is part of the edit.
    edit_start: String,
    /// The training items on which the new harness is checked.
    pub(super) check_items: Vec<Item>,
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
        let mut request = self.request(role, messages);
        let mut edit_start = String::new();
        // These settings shape a reply that is the edit itself, which an agent's replies are not.
        if self.settings.proposer == Proposer::Reply {
            let mut prefill = self.templates.render_optional(&settings.prefill, view)?;
            if settings.prefill.is_some() && settings.wrap.is_none() {
                edit_start = prefill.clone();
                if view.format == Format::Append {
                    prefill.insert_str(0, &view.block);
                }
            }
            request.prefill = (!prefill.is_empty()).then_some(prefill);
            request.stop = settings.stop.clone();
        }
        request.max_tokens = settings.max_tokens.or(request.max_tokens);
        Ok(EditRequest {
            id,
            view: view.clone(),
            donor: None,
            role,
            request,
            repairs: self.settings.repairs,
            crash_repairs: self.settings.repairs,
            keep_prefix: false,
            quotes_fault: false,
            veto: None,
            edit_start,
            check_items: self.items_to_check(id, view),
        })
    }

    /// Drafts every edit side by side, and [`validate`](Self::validate)s the results.
    pub async fn propose(&self, edits: Vec<EditRequest>) -> Result<Vec<Child>> {
        let drafts = self.draft_all(edits).await?;
        self.validate(drafts).await
    }

    pub async fn draft_all(&self, edits: Vec<EditRequest>) -> Result<Vec<Child>> {
        try_join_all(edits.into_iter().map(|edit| self.draft(edit))).await
    }

    /// An editor for edits of any form, within the task's bounds.
    pub fn editor(&self, format: Format, block_index: usize) -> Editor {
        Editor {
            format,
            block_index,
            editable: self.editable.clone(),
            max_file_bytes: self.settings.max_file_bytes,
            enforce_blocks: self.settings.enforce_blocks,
            revision: self.revisions.edit_parser,
            ..Editor::default()
        }
    }

    /// Has the task's proposer make the edit. The child is checked, and not yet scored.
    pub async fn draft(&self, edit: EditRequest) -> Result<Child> {
        let mut editor = self.editor(edit.view.format, edit.view.block_index);
        editor.edit_start = edit.edit_start.clone();
        editor.keep_prefix = edit.keep_prefix;
        editor.pattern = self.settings.prompt.compiled_pattern()?;

        let mut child = Child::proposal(edit.id, &edit.view.node, edit.role);
        child.record.donor = edit.donor;
        child.record.adapter = edit.request.adapter.clone();
        child.group = edit.view.scope.attempts;

        let mut child = match self.settings.proposer {
            Proposer::Reply => repair::draft(self, &edit, editor, child).await?,
            Proposer::Agent => agent::draft(self, &edit, editor, child).await?,
            Proposer::Command => agent::command::draft(self, &edit, editor, child).await?,
        };
        child.reject_if_check_failed();
        Ok(child)
    }

    /// Gives `child` its `harness`, and checks that on training items. Says why it cannot run,
    /// if it cannot.
    pub(super) async fn load_and_check(
        &self,
        edit: &EditRequest,
        child: &mut Child,
        harness: Arc<Harness>,
    ) -> Result<Option<Fault>> {
        child.set_harness(Some(harness.clone()));
        if let Some(fault) = self.obstacle(edit, &harness).await? {
            return Ok(Some(fault));
        }
        child.check = self.check(&edit.view, &harness, &edit.check_items).await?;
        Ok(None)
    }

    /// Why `harness` cannot run, if the sandbox cannot load it or the method turns it down.
    pub(super) async fn obstacle(
        &self,
        edit: &EditRequest,
        harness: &Arc<Harness>,
    ) -> Result<Option<Fault>> {
        let Some(cause) = self.services.evaluator.check(harness).await? else {
            let reason = edit.veto.as_ref().and_then(|veto| veto(harness));
            return Ok(reason.map(|reason| Fault::new(Outcome::Rejected, reason)));
        };
        let cause = cut(&cause, LOAD_FAULT_BYTES);
        let reason = format!("the program cannot be loaded: {cause}");
        Ok(Some(Fault::new(Outcome::Unloadable, reason)))
    }
}
