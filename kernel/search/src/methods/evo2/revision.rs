//! Carrying out the Reflector's directives, and rewarding it by what came of them.

use coevo_core::Result;
use coevo_core::service::trainer::Adapter;
use serde_json::json;

use super::imitation::to_imitate;
use super::reflection::{Action, Reflection, Strategy};
use super::{EditType, Evo2};
use crate::prompt::View;
use crate::search::{Child, EditRequest, Node, Rollout};

/// What came of one reflection.
pub(super) struct Revision {
    /// The reflection with its reward.
    pub rollout: Rollout,
    /// The edit that followed the directive, as a trajectory to imitate.
    pub edit: Option<Rollout>,
    /// The revised harness, if it joined the tree.
    pub node: Option<Node>,
}

impl Evo2<'_> {
    /// Has the Reflector judge each view, and the adapter `writer` carry out its directives.
    pub(super) async fn revise(
        &mut self,
        views: &[View],
        strategies: &[Strategy],
        writer: Option<&Adapter>,
        label: &str,
    ) -> Result<Vec<Revision>> {
        let reflections = self.reflect(views, strategies, label).await?;
        let edits = self.directed_edits(views, &reflections, writer)?;
        let mut children = self.propose(edits).await?.into_iter();

        let mut revisions = Vec::new();
        for (view, reflection) in views.iter().zip(reflections) {
            let child = match reflection.directive {
                Some(_) => children.next(),
                None => None,
            };
            revisions.push(self.reward(&view.node, reflection, child).await?);
        }
        Ok(revisions)
    }

    /// A request for an edit for each reflection that has a directive.
    fn directed_edits(
        &self,
        views: &[View],
        reflections: &[Reflection],
        writer: Option<&Adapter>,
    ) -> Result<Vec<EditRequest>> {
        let directed: Vec<_> = views
            .iter()
            .zip(reflections)
            .filter(|(_, reflection)| reflection.directive.is_some())
            .collect();
        let ids = self.search.take_ids(directed.len() as u64)?;

        let mut edits = Vec::new();
        for (id, (view, reflection)) in ids.zip(directed) {
            let mut view = view.clone();
            view.directive = reflection.directive.clone();
            if let Some(donor) = &reflection.donor {
                let variables =
                    json!({"directive": reflection.directive, "description": donor.description});
                view.directive = Some(self.search.templates.render("evo2/borrow", &variables)?);
            }
            let mut edit = self.edit_request(id, &view, writer)?;
            edit.donor = reflection.donor.as_ref().map(|donor| donor.id);
            edits.push(edit);
        }
        Ok(edits)
    }

    /// Commits the `child` that a reflection on `parent` led to, and records the reflection.
    async fn reward(
        &mut self,
        parent: &Node,
        reflection: Reflection,
        mut child: Option<Child>,
    ) -> Result<Revision> {
        let keeps = reflection.action == Some(Action::Keep);
        let invalid = child.as_ref().map_or(!keeps, Child::is_penalised);
        let mut node = None;
        let reward = match &mut child {
            Some(child) => {
                if child.reward() > 0.0 && !self.behaves_differently(parent, child).await? {
                    child.record.reward = Some(0.0);
                }
                node = self.commit(child, "reflector", EditType::Directed)?;
                child.reward()
            }
            None if keeps => 0.0,
            None => self.settings.invalid_reward(),
        };
        let edit = child.as_ref().map(to_imitate);
        let event = json!({
            "candidate": parent.id,
            "action": reflection.action,
            "directive": reflection.directive,
            "donor": reflection.donor.map(|donor| donor.id),
            "child": child.map(|child| child.record.id),
            "reward": reward,
            "exchange": reflection.exchange,
            "refused": reflection.refused,
        });
        self.search.record_event("reflection", event)?;
        let rollout = Rollout {
            turns: reflection.turns,
            reward,
            advantage: 0.0,
            invalid,
            truncated: reflection.truncated,
        };
        Ok(Revision {
            rollout,
            edit,
            node,
        })
    }

    /// Whether `child` has another trace or output than `parent` on any item that gave its reward.
    /// If not, its gain is noise in the score.
    async fn behaves_differently(&self, parent: &Node, child: &Child) -> Result<bool> {
        // A stepping stone has not run on those items, and is not worth running on them for this.
        let Some(harness) = child.harness.as_ref().filter(|_| !parent.is_estimate) else {
            return Ok(true);
        };
        let items = &child.rewarded_items;
        let before = self.search.evaluate(&parent.harness, items).await?;
        let after = self.search.evaluate(harness, items).await?;
        let mut pairs = before.verdicts.iter().zip(&after.verdicts);
        Ok(pairs.any(|(old, new)| old.trace != new.trace || old.output != new.output))
    }
}
