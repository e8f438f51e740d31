//! The implementer: it codes the advisor's experiments, and tries again when one fails as it runs.

use std::ops::Range;

use coevo_core::Result;
use coevo_core::abi::Message;
use futures::future::try_join_all;

use super::advisor::{Advice, Selection};
use super::{IMPLEMENTER, PacEvolve};
use crate::prompt::View;
use crate::record::Outcome;
use crate::reply::without_reasoning;
use crate::search::{Child, EditRequest, Node, POLICY};

impl PacEvolve<'_> {
    /// A scored child for each of `ids`, from the view and the advice at the same index.
    pub(super) async fn implement_all(
        &self,
        ids: Range<u64>,
        views: &[View],
        advice: &[Advice],
    ) -> Result<Vec<Child>> {
        let search = self.search;
        let mut drafting = Vec::new();
        for ((id, view), advice) in ids.zip(views).zip(advice) {
            drafting.push(self.implement(id, view, advice));
        }
        let (mut edits, drafts): (Vec<_>, Vec<_>) =
            try_join_all(drafting).await?.into_iter().unzip();
        let mut children = search.validate(drafts).await?;

        for _ in 1..self.settings.evaluation_attempts {
            let mut retrying = Vec::new();
            for (edit, child) in edits.iter_mut().zip(children) {
                retrying.push(self.retry_if_failed(edit.as_mut(), child));
            }
            let drafts = try_join_all(retrying).await?;
            children = search.validate(drafts).await?;
        }
        Ok(children)
    }

    /// A draft of the advisor's experiment, and the request that gave it. Unusable advice spends
    /// the proposal without a request.
    async fn implement(
        &self,
        id: u64,
        view: &View,
        advice: &Advice,
    ) -> Result<(Option<EditRequest>, Child)> {
        let selection = match &advice.selection {
            Ok(selection) => selection,
            Err(fault) => {
                let mut child = Child::proposal(id, &view.node, POLICY);
                child.turns = advice.turns.clone();
                child.reject(fault.outcome, &fault.reason);
                return Ok((None, child));
            }
        };
        let search = self.search;
        let mut view = view.clone();
        view.directive = Some(directive(advice, selection));
        let messages = search.edit_messages(&view)?;
        let mut edit = search.edit_request_to(IMPLEMENTER, id, &view, messages)?;
        edit.repairs = self.settings.compile_attempts - 1;
        edit.crash_repairs = self.settings.evaluation_attempts - 1;
        let child = search.draft(edit.clone()).await?;
        Ok((Some(edit), child))
    }

    /// Another draft if `child` failed on validation items. No model may see those,
    /// so the implementer is shown how the child fails on training items.
    async fn retry_if_failed(&self, edit: Option<&mut EditRequest>, child: Child) -> Result<Child> {
        // A child that failed its check has had its attempts, and so has an agent.
        let has_failed_validation =
            child.record.outcome == Outcome::Failed && !child.evaluation.verdicts.is_empty();
        if !has_failed_validation || self.search.settings.has_agent() {
            return Ok(child);
        }
        let (Some(edit), Some(harness), Some(turn)) = (edit, &child.harness, child.turns.last())
        else {
            return Ok(child);
        };
        let search = self.search;
        let failed = Node {
            harness: harness.clone(),
            ..edit.view.node.clone()
        };
        let label = format!("mend/{}", edit.id);
        let view = search.view(&failed, &edit.view.scope, &label).await?;
        let written = format!("{}{}", turn.prefill, without_reasoning(&turn.text));
        let failures = search.templates.render("pacevolve/mend", &view)?;
        let messages = &mut edit.request.messages;
        messages.push(Message::new("assistant", written));
        messages.push(Message::new("user", failures.trim()));

        let mut retried = search.draft(edit.clone()).await?;
        retried.record.exchanges = [child.record.exchanges, retried.record.exchanges].concat();
        Ok(retried)
    }
}

/// The chosen idea and then its experiment, unless the experiment already begins with the idea.
fn directive(advice: &Advice, selection: &Selection) -> String {
    let idea = &advice.pool.ideas[selection.idea_index].description;
    let experiment = &selection.experiment;
    if experiment.starts_with(idea.trim_end_matches('.')) {
        experiment.trim().into()
    } else {
        format!("{idea}\n{experiment}").trim().into()
    }
}
