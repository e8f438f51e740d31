//! Asking the merger for one harness that holds the best of every client.

use coevo_core::Result;
use coevo_core::service::verifier::Feedback;
use coevo_core::text::cut;
use serde_json::{Value, json};

use super::changes::line_count;
use super::client::Client;
use super::gate::Flips;
use super::refusal::Refused;
use super::report::{Mechanism, MergeEvent};
use super::{ClientUpdate, EvolveNet, MERGER};
use crate::edit::{self, Format, unified_diff};
use crate::excerpt::Seen;
use crate::prompt::View;
use crate::record::Outcome;
use crate::reply::{fields, without_reasoning};
use crate::search::{Attempts, Child, Scope};

/// A merge and its one retry.
const ATTEMPTS: u32 = 2;

/// The group of the merger's attempts. Clients count from 1.
const MERGER_GROUP: usize = 0;

/// A merge that is not yet scored, and the merger's account of it.
pub(super) struct MergeDraft {
    pub child: Child,
    pub mechanisms: Vec<Mechanism>,
}

impl EvolveNet<'_> {
    /// Asks for a merge, and once more if the gate refuses it.
    pub(super) async fn merge(&mut self, updates: &[ClientUpdate<'_>]) -> Result<()> {
        let mut refused = None;
        for attempt in 1..=ATTEMPTS {
            let Some(id) = self.search.take_ids(1)?.next() else {
                break;
            };
            let mut draft = self.draft_merge(id, updates, refused.as_ref()).await?;
            self.enforce_line_budget(&mut draft.child);
            let child = self.validate(draft.child, "merge").await?;
            let flips = self.flips(&child).await?;
            let event = MergeEvent::of(self.round, updates, &child, draft.mechanisms);
            self.search.record_event("merge", event)?;
            if self.gate(&child, &flips, flips.is_no_worse, attempt)? {
                self.global = self.accepted.clone();
                break;
            }
            refused = Some(Refused { child, flips });
        }
        Ok(())
    }

    async fn draft_merge(
        &self,
        id: u64,
        updates: &[ClientUpdate<'_>],
        refused: Option<&Refused>,
    ) -> Result<MergeDraft> {
        let search = self.search;
        let mut view = self.merger_view(id, updates, refused).await?;
        if view.format == Format::Append {
            return self.merge_lines(id, view, updates, refused).await;
        }
        // Clients may have changed different blocks, and a `block` edit reaches only one.
        if view.format == Format::Block
            && edit::blocks(&self.global.harness).len() > 1
            && search.settings.prompt.prefill.is_none()
        {
            view.format = Format::Diff;
        }
        let messages = search.messages(search.templates.text("evolvenet/merge")?, &view)?;
        let mut edit = search.edit_request_to(MERGER, id, &view, messages)?;
        edit.quotes_fault = refused.and_then(Refused::fault).is_some();
        let child = search.draft(edit).await?;

        // A repair may hold only the edit, so take the last turn that gives an account.
        let mechanisms = child
            .turns
            .iter()
            .map(|turn| read_mechanisms(without_reasoning(&turn.text)))
            .rfind(|account| !account.is_empty())
            .unwrap_or_default();
        Ok(MergeDraft { child, mechanisms })
    }

    fn enforce_line_budget(&self, child: &mut Child) {
        let Some(harness) = child.valid_harness() else {
            return;
        };
        let added = line_count(harness).saturating_sub(line_count(&self.global.harness));
        let limit = self.settings.budget_lines;
        if added > limit {
            let reason = format!("it adds {added} lines, and the line budget is {limit}");
            child.reject(Outcome::Rejected, &reason);
        }
    }

    /// The global harness, with the clients' work as its context and the rule as its directive.
    async fn merger_view(
        &self,
        id: u64,
        updates: &[ClientUpdate<'_>],
        refused: Option<&Refused>,
    ) -> Result<View> {
        let search = self.search;
        let room = search.settings.prompt.bytes / updates.len().max(1);
        let mut seen = search.seen(&[]);
        let mut clients = Vec::new();
        for update in updates {
            clients.push(self.describe_update(update, room, &mut seen)?);
        }
        let refusal = match refused {
            Some(refused) => self.describe_refusal(refused, updates, &mut seen).await?,
            None => Value::Null,
        };
        let variables = json!({
            "clients": clients,
            "refusal": refusal,
            "rule": self.settings.merge,
            "budget_lines": self.settings.budget_lines,
        });
        let rule = search.templates.render("evolvenet/rule", &variables)?;
        let label = format!("merge/{id}");
        let mut view = search.view_without_cases(&self.global, &self.merger_scope(), &label)?;
        view.context = search.templates.render("evolvenet/clients", &variables)?;
        view.directive = Some(rule.trim().into());
        Ok(view)
    }

    /// The merger may run its merge on any training item, and sees the item only if clients share
    /// theirs.
    pub(super) fn merger_scope(&self) -> Scope {
        let mut scope = self.search.scope();
        scope.attempts = Attempts::OfGroup(MERGER_GROUP);
        scope.shows_scores = self.settings.supervised;
        if !self.settings.share_items {
            scope.feedback = Feedback::Hashes;
        }
        scope
    }

    /// All that a client sends to the merger.
    fn describe_update(
        &self,
        update: &ClientUpdate<'_>,
        room: usize,
        seen: &mut Seen,
    ) -> Result<Value> {
        let ClientUpdate { client, chosen } = update;
        let flips = client.flips(&client.broadcast.evaluation, &chosen.evaluation);
        let labels = |indices: &[usize]| -> Vec<_> {
            let items = &client.shard.items;
            indices.iter().map(|index| items[*index].label()).collect()
        };
        let diff = unified_diff(&self.global.harness, &chosen.node.harness);
        Ok(json!({
            "number": client.number,
            "domains": client.shard.domains,
            "items": client.shard.items.len(),
            "diff": cut(&diff, self.search.settings.max_file_bytes),
            "supervised": self.settings.supervised,
            "fixed": labels(&flips.fixed),
            "broke": labels(&flips.broke),
            "cases": client.cases(chosen, &self.shared_items(client, &flips), room, seen)?,
        }))
    }

    /// The indices of the items whose cases `client` shares. At most half are ones that it broke.
    pub(super) fn shared_items(&self, client: &Client<'_>, flips: &Flips) -> Vec<usize> {
        if !self.settings.share_items {
            return Vec::new();
        }
        if !self.settings.supervised {
            return client.draw_items(&format!("merge/{}/{}", self.round, client.number));
        }
        let most = self.search.settings.prompt.cases;
        let broke = flips.broke.iter().take(most / 2);
        broke.chain(&flips.fixed).take(most).copied().collect()
    }
}

/// Reads lines such as `Adopt client 1: a vote`.
fn read_mechanisms(reply: &str) -> Vec<Mechanism> {
    fields(reply, &["adopt", "reject"])
        .into_iter()
        .filter(|field| !field.numbers.is_empty())
        .map(|field| Mechanism {
            adopted: field.label == "adopt",
            description: field.first_line().into(),
            clients: field.numbers,
        })
        .collect()
}
