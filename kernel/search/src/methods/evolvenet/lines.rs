//! A merge under `append` edits: the merger writes no code, and chooses among the clients' lines.

use std::sync::Arc;

use coevo_core::{Harness, Result};
use rand::seq::IndexedRandom;
use serde_json::json;

use super::changes::Addition;
use super::merge::MergeDraft;
use super::refusal::Refused;
use super::report::Mechanism;
use super::{ClientUpdate, EvolveNet, MERGER, Rule};
use crate::edit::{Block, Fault, Format, blocks};
use crate::prompt::View;
use crate::record::Outcome;
use crate::reply::{fields, numbers};
use crate::search::Child;

/// How often a local merger's answers are drawn before it is taken to adopt nothing.
const MAX_DRAWS: usize = 64;

/// Longer than any code fence that an addition is likely to hold.
const LONG_FENCE: &str = "````````";

impl EvolveNet<'_> {
    pub(super) async fn merge_lines(
        &self,
        id: u64,
        view: View,
        updates: &[ClientUpdate<'_>],
        refused: Option<&Refused>,
    ) -> Result<MergeDraft> {
        let search = self.search;
        let additions = self.new_additions(updates);
        let mut child = Child::proposal(id, &self.global, MERGER);
        child.group = view.scope.attempts;

        // The indices of the additions that the merge takes.
        let mut adopted = if search.policy_is_trainable() && search.is_played_by_policy(MERGER) {
            self.weigh_lines(id, &additions).await?
        } else {
            self.ask_for_lines(&mut child, view, &additions, refused)
                .await?
        };
        if self.settings.merge == Rule::Quorum {
            adopted.retain(|index| additions[*index].has_quorum());
        }

        // The one retry is not spent on the merge that was just refused, so that loses an addition.
        let mut merged = self.append(&additions, &adopted);
        if let Some(earlier) = refused.and_then(|refused| refused.child.harness.as_deref())
            && merged.as_ref() == Ok(earlier)
            && let Some(&dropped) = adopted.choose(&mut search.rng(&format!("drop/{id}")))
        {
            adopted.retain(|index| *index != dropped);
            merged = self.append(&additions, &adopted);
        }

        if child.record.outcome.is_valid() {
            match merged {
                Ok(harness) => child.set_harness(Some(Arc::new(harness))),
                Err(fault) => child.reject(fault.outcome, &fault.reason),
            }
        }
        let mut mechanisms = Vec::new();
        for (index, addition) in additions.into_iter().enumerate() {
            mechanisms.push(Mechanism {
                adopted: adopted.contains(&index),
                clients: addition.clients,
                description: addition.text.trim().into(),
            });
        }
        Ok(MergeDraft { child, mechanisms })
    }

    /// What the clients appended that the global harness lacks, each text once.
    fn new_additions(&self, updates: &[ClientUpdate<'_>]) -> Vec<Addition> {
        let blocks = blocks(&self.global.harness);
        let mut additions = Vec::<Addition>::new();
        for new in updates.iter().flat_map(|update| &update.chosen.additions) {
            let block = blocks.get(new.block_index);
            if block.is_some_and(|block: &Block| block.holds_lines(&new.text)) {
                continue;
            }
            let is_same =
                |old: &&mut Addition| old.block_index == new.block_index && old.text == new.text;
            match additions.iter_mut().find(is_same) {
                Some(old) => {
                    old.clients.extend(&new.clients);
                    old.fixed += new.fixed;
                    old.broke += new.broke;
                }
                None => additions.push(new.clone()),
            }
        }
        additions
    }

    /// The indices of the additions that a local merger takes, each drawn by log-probability. A
    /// draw that takes none would waste the proposal, and is made again.
    async fn weigh_lines(&self, id: u64, additions: &[Addition]) -> Result<Vec<usize>> {
        let templates = &self.search.templates;
        let prefill = templates.text("evolvenet/line-prefill")?;
        let yes = templates.text("evolvenet/line-yes")?;
        let no = templates.text("evolvenet/line-no")?;
        let mut choices = Vec::new();
        for addition in additions {
            let variables = json!({
                "goal": self.search.goal,
                "addition": addition,
                "supervised": self.settings.supervised,
            });
            let messages = templates.question("evolvenet/line", &variables)?;
            choices.push(self.policy.weigh(&messages, prefill, &[yes, no]).await?);
        }

        let mut rng = self.search.rng(&format!("lines/{id}"));
        let mut adopted = Vec::new();
        for _ in 0..MAX_DRAWS {
            for (index, choice) in choices.iter().enumerate() {
                let answer = choice.draw(&mut rng);
                if answer.is_some_and(|answer| answer.turn.text == yes) {
                    adopted.push(index);
                }
            }
            if !adopted.is_empty() {
                break;
            }
        }
        Ok(adopted)
    }

    /// The indices of the additions that the merger adopts. A reply that is cut short, or that
    /// neither adopts nor rejects anything, rejects `child`.
    async fn ask_for_lines(
        &self,
        child: &mut Child,
        mut view: View,
        additions: &[Addition],
        refused: Option<&Refused>,
    ) -> Result<Vec<usize>> {
        let search = self.search;
        view.set("additions", additions);
        view.set("supervised", self.settings.supervised);
        let messages = search.messages(search.templates.text("evolvenet/lines")?, &view)?;
        let mut request = search.request(MERGER, messages);
        let label = format!("lines/{}", child.record.id);
        if refused.and_then(Refused::fault).is_some() {
            search.restore_wording(MERGER, &mut request, &label)?;
        }
        let Some(reply) = search.ask_for_child(child, MERGER, request, &label).await? else {
            return Ok(Vec::new());
        };
        match read_adopted(reply.text(), reply.truncated) {
            Ok(numbers) => {
                let indices = 0..additions.len();
                Ok(indices.filter(|i| numbers.contains(&(i + 1))).collect())
            }
            Err(fault) => {
                child.reject(fault.outcome, &fault.reason);
                Ok(Vec::new())
            }
        }
    }

    /// The global harness with the additions at `indices`.
    fn append(&self, additions: &[Addition], indices: &[usize]) -> Result<Harness, Fault> {
        if indices.is_empty() {
            return Err(Fault::new(Outcome::Unchanged, "the merge adopts nothing"));
        }
        let mut harness = (*self.global.harness).clone();
        for &index in indices {
            let addition = &additions[index];
            let reply = format!("{LONG_FENCE}\n{}{LONG_FENCE}", addition.text);
            let mut editor = self.search.editor(Format::Append, addition.block_index);
            match editor.apply(&harness, &reply) {
                Ok(extended) => harness = extended,
                // An earlier addition held these lines among others.
                Err(fault) if fault.outcome == Outcome::Unchanged => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(harness)
    }
}

/// The numbers that `reply` adopts, written as `Adopt 1: why` or as `Adopt: 1, 2`.
fn read_adopted(reply: &str, truncated: bool) -> Result<Vec<usize>, Fault> {
    if truncated {
        return Err(Fault::truncated());
    }
    let fields = fields(reply, &["adopt", "reject"]);
    if fields.is_empty() {
        let reason = "the reply has no line that begins with `Adopt` or `Reject`";
        return Err(Fault::new(Outcome::Malformed, reason));
    }
    let mut adopted = Vec::new();
    for field in fields.iter().filter(|field| field.label == "adopt") {
        if field.numbers.is_empty() {
            adopted.extend(numbers(field.first_line()));
        } else {
            adopted.extend(&field.numbers);
        }
    }
    Ok(adopted)
}
