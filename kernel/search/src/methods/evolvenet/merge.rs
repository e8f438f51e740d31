//! Asking the merger for one harness that holds the best of every client.

use coevo_core::Result;
use coevo_core::service::verifier::Split;
use coevo_core::text::cut;
use serde_json::{Value, json};

use super::changes::{diff, line_count};
use super::gate::Flips;
use super::report::Mechanism;
use super::{EvolveNet, MERGER, Work};
use crate::edit::{self, Format};
use crate::prompt::{View, render};
use crate::propose::Child;
use crate::record::Outcome;
use crate::speech::fields;

/// The most broken validation items that a retry is shown, and the bytes of each output.
const BROKEN_ITEMS: usize = 8;
const OUTPUT_BYTES: usize = 250;

/// A merge that the gate refused.
pub(super) type Refused = (Child, Flips);

impl EvolveNet<'_> {
    /// A merge that is not yet scored, and the merger's account of it.
    pub(super) async fn draft_merge(
        &self,
        id: u64,
        works: &[Work<'_>],
        refused: Option<&Refused>,
    ) -> Result<(Child, Vec<Mechanism>)> {
        let search = self.search;
        let mut view = self.merger_view(id, works, refused).await?;
        if view.format == Format::Append {
            return self.choose_lines(id, view, works, refused).await;
        }
        // Clients may have changed different blocks, and a `block` edit reaches only one.
        if view.format == Format::Block
            && edit::blocks(&self.global.harness).len() > 1
            && search.settings.prompt.prefill.is_none()
        {
            view.format = Format::Diff;
        }
        let messages = search.messages(include_str!("../../prompts/evolvenet/merge.j2"), &view)?;
        let child = search
            .draft(search.order_from(MERGER, id, &view, messages)?)
            .await?;

        // A repair may hold only the edit.
        let accounts = child
            .turns
            .iter()
            .map(|turn| mechanisms(edit::without_reasoning(&turn.text)));
        let account = accounts
            .rev()
            .find(|account| !account.is_empty())
            .unwrap_or_default();
        Ok((child, account))
    }

    pub(super) fn enforce_line_budget(&self, child: &mut Child) {
        let Some(harness) = child
            .harness
            .as_ref()
            .filter(|_| child.record.outcome.is_valid())
        else {
            return;
        };
        let (added, limit) = (
            line_count(harness).saturating_sub(line_count(&self.global.harness)),
            self.settings.budget_lines,
        );
        if added > limit {
            child.reject(
                Outcome::Rejected,
                &format!("it adds {added} lines, and the line budget is {limit}"),
            );
        }
    }

    async fn merger_view(
        &self,
        id: u64,
        works: &[Work<'_>],
        refused: Option<&Refused>,
    ) -> Result<View> {
        let room = self.search.settings.prompt.bytes / works.len().max(1);
        let clients: Vec<_> = works
            .iter()
            .map(|work| self.shared(work, room))
            .collect::<Result<_>>()?;
        let refusal = match refused {
            Some(refused) => self.refusal(refused).await?,
            None => Value::Null,
        };
        let told = json!({
            "clients": clients, "refusal": refusal, "rule": self.settings.merge,
            "budget_lines": self.settings.budget_lines,
        });
        let mut view = self
            .search
            .view_on(&self.global, &[], &format!("merge/{id}"))
            .await?;
        view.context = render(include_str!("../../prompts/evolvenet/clients.j2"), &told)?;
        view.directive = Some(
            render(include_str!("../../prompts/evolvenet/rule.j2"), &told)?
                .trim()
                .into(),
        );
        Ok(view)
    }

    /// All that a client sends to the merger.
    fn shared(&self, Work { client, chosen }: &Work<'_>, room: usize) -> Result<Value> {
        let Flips { fixed, broke, .. } =
            client.flips(&client.broadcast.evaluation, &chosen.evaluation);
        let shown = self.search.settings.prompt.cases;
        let mut places: Vec<_> = match self.settings.supervised {
            _ if !self.settings.share_items => Vec::new(),
            true => broke
                .iter()
                .take(shown / 2)
                .chain(&fixed)
                .copied()
                .collect(),
            false => client.draw(&format!("merge/{}/{}", self.round, client.number)),
        };
        places.truncate(shown);
        let hashes = |places: &[usize]| -> Vec<_> {
            places
                .iter()
                .map(|place| format!("{:.12}", client.shard.items[*place].hash))
                .collect()
        };
        let diff = diff(&self.global.harness, &chosen.node.harness);
        Ok(json!({
            "number": client.number, "domains": client.shard.domains, "items": client.shard.items.len(),
            "diff": cut(&diff, self.search.settings.max_file_bytes), "supervised": self.settings.supervised,
            "fixed": hashes(&fixed), "broke": hashes(&broke), "cases": client.cases(chosen, &places, room)?,
        }))
    }

    /// What the retry is told of the first attempt.
    async fn refusal(&self, (child, flips): &Refused) -> Result<Value> {
        let (search, before) = (self.search, self.verdicts(&self.accepted).await?);
        let mut broken = Vec::new();
        for place in flips.broke.iter().take(BROKEN_ITEMS) {
            let item = &search.items(Split::Validation)[*place];
            // A case gives an eighth of its room to the output.
            let [old, new] = [&before, &child.evaluation]
                .map(|all| search.case(item, &all.verdicts[*place], 8 * OUTPUT_BYTES));
            let (old, new) = (old?, new?);
            broken.push(json!({"hash": old.hash, "input": old.input, "old": old.output, "new": new.output, "status": new.status}));
        }
        // The reason of a harness that ran may quote its scorer.
        let fault = child
            .evaluation
            .verdicts
            .is_empty()
            .then_some(&child.record.reason);
        let diff = child
            .harness
            .as_ref()
            .map(|harness| diff(&self.global.harness, harness))
            .unwrap_or_default();
        Ok(json!({
            "fault": fault, "diff": cut(&diff, search.settings.prompt.bytes), "fixed": flips.fixed.len(),
            "broke": flips.broke.len(), "broken": broken,
        }))
    }
}

/// Reads lines such as `Adopt client 1: a vote`.
fn mechanisms(reply: &str) -> Vec<Mechanism> {
    let named = fields(reply, &["adopt", "reject"])
        .into_iter()
        .filter(|field| !field.numbers.is_empty());
    let mechanism = |field: crate::speech::Field| Mechanism {
        adopted: field.label == "adopt",
        description: field.text.lines().next().unwrap_or_default().into(),
        clients: field.numbers,
    };
    named.map(mechanism).collect()
}
