//! A merge under `append` edits: the merger writes no code, and chooses among the clients' lines.

use std::sync::Arc;

use coevo_core::Result;
use rand::seq::IndexedRandom;
use serde_json::json;

use super::changes::Addition;
use super::merge::Refused;
use super::report::Mechanism;
use super::{EvolveNet, MERGER, Rule, Work};
use crate::edit::{Fault, Format, blocks};
use crate::prompt::View;
use crate::propose::{Child, POLICY};
use crate::record::Outcome;
use crate::speech::{fields, numbers, question};

const MOST_DRAWS: usize = 64;

impl EvolveNet<'_> {
    pub(super) async fn choose_lines(
        &self,
        id: u64,
        view: View,
        works: &[Work<'_>],
        refused: Option<&Refused>,
    ) -> Result<(Child, Vec<Mechanism>)> {
        let additions = self.additions(works);
        let mut child = Child::new(id, Some(self.global.clone()));
        child.record.role = Some(MERGER.into());

        let names = |role| {
            self.search
                .services
                .gateway
                .settings(role)
                .into_iter()
                .map(|model| &model.name)
        };
        let mut adopted = match self.policy.is_local() && names(MERGER).eq(names(POLICY)) {
            true => self.weigh_lines(id, &additions).await?,
            false => self.ask_for_lines(&mut child, view, &additions).await?,
        };
        if self.settings.merge == Rule::Quorum {
            adopted
                .retain(|place| additions[*place].clients.len() > 1 || additions[*place].fixed > 0);
        }
        // The one retry is not spent on the merge that was just refused.
        let mut merged = self.append(&additions, &adopted);
        let again = refused
            .and_then(|(child, _)| child.harness.as_deref())
            .is_some_and(|old| Ok(old) == merged.as_ref());
        if let Some(dropped) = adopted
            .choose(&mut self.search.rng(&format!("drop/{id}")))
            .copied()
            .filter(|_| again)
        {
            adopted.retain(|place| *place != dropped);
            merged = self.append(&additions, &adopted);
        }

        match merged {
            _ if !child.record.outcome.is_valid() => {}
            Err(fault) => child.reject(fault.outcome, &fault.reason),
            Ok(harness) => {
                (child.record.sha256, child.harness) =
                    (Some(harness.sha256()), Some(Arc::new(harness)))
            }
        }
        let mechanism = |(place, addition): (usize, Addition)| Mechanism {
            adopted: adopted.contains(&place),
            clients: addition.clients,
            description: addition.text.trim().into(),
        };
        Ok((
            child,
            additions.into_iter().enumerate().map(mechanism).collect(),
        ))
    }

    /// What the clients appended that the global harness lacks, each text once.
    fn additions(&self, works: &[Work<'_>]) -> Vec<Addition> {
        let blocks = blocks(&self.global.harness);
        let is_held = |new: &Addition| {
            let block = blocks
                .get(new.place)
                .map(|block| block.text.replace("\r\n", "\n"))
                .unwrap_or_default();
            format!("\n{block}").contains(&format!("\n{}", new.text))
        };
        let mut all = Vec::<Addition>::new();
        for new in works
            .iter()
            .flat_map(|work| &work.chosen.additions)
            .filter(|new| !is_held(new))
        {
            match all
                .iter_mut()
                .find(|old| (old.place, &old.text) == (new.place, &new.text))
            {
                Some(old) => {
                    old.clients.extend(&new.clients);
                    (old.fixed, old.broke) = (old.fixed + new.fixed, old.broke + new.broke);
                }
                None => all.push(new.clone()),
            }
        }
        all
    }

    /// The places of the additions that a local merger takes, each drawn by log-probability. A draw
    /// that takes none would waste the proposal, and is made again.
    async fn weigh_lines(&self, id: u64, additions: &[Addition]) -> Result<Vec<usize>> {
        let mut weighed = Vec::new();
        for addition in additions {
            let told = json!({"goal": self.search.goal, "addition": addition, "supervised": self.settings.supervised});
            let messages = question(include_str!("../../prompts/evolvenet/line.j2"), &told)?;
            weighed.push(
                self.policy
                    .weigh(&messages, "Answer:", &[" Yes".into(), " No".into()])
                    .await?,
            );
        }
        let mut rng = self.search.rng(&format!("lines/{id}"));
        let mut is_taken = |place: &usize| {
            matches!(
                weighed[*place].as_ref().and_then(|o| o.draw(&mut rng)),
                Some((0, _))
            )
        };
        let mut draws =
            (0..MOST_DRAWS).map(|_| (0..weighed.len()).filter(&mut is_taken).collect::<Vec<_>>());
        Ok(draws
            .find(|adopted| !adopted.is_empty())
            .unwrap_or_default())
    }

    /// The places of the additions that the merger names. A reply that names none either way rejects `child`.
    async fn ask_for_lines(
        &self,
        child: &mut Child,
        mut view: View,
        additions: &[Addition],
    ) -> Result<Vec<usize>> {
        let search = self.search;
        view.extra.extend([
            ("additions".into(), json!(additions)),
            ("supervised".into(), self.settings.supervised.into()),
        ]);
        let messages = search.messages(include_str!("../../prompts/evolvenet/lines.j2"), &view)?;
        let label = format!("lines/{}", child.record.id);
        let Some(said) = search
            .ask_for(child, MERGER, search.request(MERGER, messages), &label)
            .await?
        else {
            return Ok(Vec::new());
        };
        let fields = fields(said.text(), &["adopt", "reject"]);
        if said.truncated {
            child.reject(Outcome::Truncated, "the reply was cut at its token limit");
        } else if fields.is_empty() {
            child.reject(
                Outcome::Malformed,
                "the reply has no line that begins with `Adopt` or `Reject`",
            );
        }
        let adopted = fields
            .into_iter()
            .filter(|field| field.label == "adopt" && !said.truncated);
        let named = adopted.flat_map(|field| match field.numbers.is_empty() {
            true => numbers(field.text.lines().next().unwrap_or_default()),
            false => field.numbers,
        });
        let named: Vec<_> = named.collect();
        Ok((0..additions.len())
            .filter(|place| named.contains(&(place + 1)))
            .collect())
    }

    /// The global harness with the additions at `places`.
    fn append(
        &self,
        additions: &[Addition],
        places: &[usize],
    ) -> Result<coevo_core::Harness, Fault> {
        if places.is_empty() {
            return Err(Fault::new(Outcome::Unchanged, "the merge adopts nothing"));
        }
        places
            .iter()
            .try_fold((*self.global.harness).clone(), |harness, place| {
                let Addition { text, place, .. } = &additions[*place];
                let mut editor = self.search.editor(Format::Append, *place);
                match editor.apply(&harness, &format!("````````\n{text}````````")) {
                    // An earlier addition held these lines among others.
                    Err(fault) if fault.outcome == Outcome::Unchanged => Ok(harness),
                    applied => applied,
                }
            })
    }
}
