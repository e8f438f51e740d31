//! What the retry of a merge is told of the attempt that the gate refused.

use coevo_core::Result;
use coevo_core::text::cut;
use serde_json::{Value, json};

use super::gate::Flips;
use super::{ClientUpdate, EvolveNet};
use crate::edit::unified_diff;
use crate::excerpt::Seen;
use crate::prompt::Case;
use crate::search::{Child, ItemResult, OUTPUT_SHARE};

/// In revision 1, the most broken validation items that are shown, and the bytes of each output.
const BROKEN_ITEMS: usize = 8;
const OUTPUT_BYTES: usize = 250;

/// A merge that the gate refused.
pub(super) struct Refused {
    pub child: Child,
    pub flips: Flips,
}

impl Refused {
    /// Why the merge never ran, if it did not. The reason of one that ran may quote an item, so the
    /// merger is not told that.
    pub fn fault(&self) -> Option<&str> {
        (!self.child.has_run()).then_some(&self.child.record.reason)
    }
}

impl EvolveNet<'_> {
    /// The variable `refusal` of the merger's prompt.
    pub(super) async fn describe_refusal(
        &self,
        refused: &Refused,
        updates: &[ClientUpdate<'_>],
        seen: &mut Seen,
    ) -> Result<Value> {
        let search = self.search;
        let diff = match &refused.child.harness {
            Some(harness) => unified_diff(&self.global.harness, harness),
            None => String::new(),
        };
        let mut refusal = json!({
            "fault": refused.fault(),
            "diff": cut(&diff, search.settings.prompt.bytes),
            "score": search.node(&refused.child).map(|node| node.score),
            "was_dropped": refused.child.record.screening.is_some(),
            "score_to_beat": self.accepted.score,
            "cases": [],
        });
        if search.revisions.method == 1 {
            refusal["fixed"] = json!(refused.flips.fixed.len());
            refusal["broke"] = json!(refused.flips.broke.len());
            refusal["broken"] = json!(self.broken_validation_items(refused).await?);
        } else {
            refusal["cases"] = json!(self.lost_cases(&refused.child, updates, seen).await?);
        }
        Ok(refusal)
    }

    /// The shared items on which `merge` does worse than the client that shared them.
    async fn lost_cases(
        &self,
        merge: &Child,
        updates: &[ClientUpdate<'_>],
        seen: &mut Seen,
    ) -> Result<Vec<Case>> {
        let search = self.search;
        let is_sound = merge.valid_harness().is_some() || merge.record.screening.is_some();
        let is_shown = is_sound && self.settings.supervised;
        let Some(harness) = merge.harness.as_ref().filter(|_| is_shown) else {
            return Ok(Vec::new());
        };
        let mut items = Vec::new();
        let mut verdicts = Vec::new();
        for ClientUpdate { client, chosen } in updates {
            let flips = client.flips(&client.broadcast.evaluation, &chosen.evaluation);
            for index in self.shared_items(client, &flips) {
                items.push(client.shard.items[index].clone());
                verdicts.push(&chosen.evaluation.verdicts[index]);
            }
        }
        let merged = search.evaluate(harness, &items).await?;
        let mut lost = Vec::new();
        for (result, of_client) in ItemResult::zip(&items, &merged.verdicts)
            .into_iter()
            .zip(verdicts)
        {
            if search.fitness_of(result.verdict) < search.fitness_of(of_client) {
                lost.push(result);
            }
        }
        let prompt = &search.settings.prompt;
        lost.truncate(prompt.cases);
        search.cases(&self.merger_scope(), &lost, prompt.bytes / 2, seen)
    }

    /// Revision 1 showed the validation items that the merge broke, as the published method does.
    async fn broken_validation_items(&self, refused: &Refused) -> Result<Vec<Value>> {
        let search = self.search;
        let scope = search.scope();
        let before = self.verdicts(&self.accepted).await?;
        let after = &refused.child.evaluation;
        let mut broken = Vec::new();
        for &index in refused.flips.broke.iter().take(BROKEN_ITEMS) {
            let item = &search.validation()[index];
            let room = OUTPUT_SHARE * OUTPUT_BYTES;
            let case = |verdict| search.case(&scope, ItemResult { item, verdict }, room);
            let old = case(&before.verdicts[index])?;
            let new = case(&after.verdicts[index])?;
            broken.push(json!({
                "hash": item.label(),
                "input": old.input,
                "old": old.output,
                "new": new.output,
                "status": new.status,
            }));
        }
        Ok(broken)
    }
}
