//! EvolveNet: clients evolve a harness side by side on their own shards, and their work is merged.
//!
//! Departures from the published method:
//!
//! - Rounds go on until the budget is spent. A merge and its retry each count as a proposal.
//! - With no budget left for a merge, the round ends with `select-best`.
//! - The line budget is enforced: a merge that exceeds it is a failed attempt.
//! - Where scores are not just right or wrong, the gate compares totals.
//! - Under `append` edits, a merge chooses among the clients' added lines.
//! - `route` builds a harness that really routes, and runs it.
//! - There is no audit of the source: the kernel's grants keep other models and answers out of reach.

mod changes;
mod client;
mod gate;
mod lines;
mod merge;
mod report;
mod route;
mod settings;
mod shards;

use coevo_core::Result;
use coevo_core::evaluate::Evaluation;
use coevo_core::service::verifier::Split;
use futures::future::try_join_all;
use serde_json::json;

use self::client::{Client, Version};
use self::gate::Flips;
pub(crate) use self::report::highlights;
use self::report::{Gate, Returned};
pub use self::settings::{Aggregate, Rule, Settings, Sharding};
use self::shards::{Shard, shards};
use crate::propose::Child;
use crate::training::Policy;
use crate::{Node, Search};

const MERGER: &str = "merger";

struct EvolveNet<'a> {
    search: &'a Search,
    settings: &'a Settings,
    policy: Policy<'a>,
    /// Counts from 1.
    round: u64,
    /// The harness that is broadcast.
    global: Node,
    /// The last harness that passed the gate. It is `global`, unless it routes.
    accepted: Node,
}

/// A client at the end of its round, with the harness that it sends back.
struct Work<'a> {
    client: Client<'a>,
    chosen: Version,
}

/// Refuses, before anything is paid, a task that cannot be shared out or routed.
pub(crate) fn admit(search: &Search, initial: &coevo_core::Harness) -> Result<()> {
    shards(search)?;
    if search.settings.evolvenet.aggregate == Aggregate::Route {
        route::domain_field(search, initial)?;
    }
    Ok(())
}

pub(crate) async fn run(search: &Search, root: Node) -> Result<()> {
    let (settings, shards) = (&search.settings.evolvenet, shards(search)?);
    for (number, Shard { items, domains }) in (1..).zip(&shards) {
        let items: Vec<_> = items.iter().map(|item| &item.id).collect();
        search.note(
            "shard",
            json!({"client": number, "items": items, "domains": domains}),
        )?;
    }
    let policy = Policy::start(search).await?;
    let mut net = EvolveNet {
        search,
        settings,
        policy,
        round: 0,
        global: root.clone(),
        accepted: root,
    };
    let mut warm = vec![None; shards.len()];

    while settings.rounds.is_none_or(|rounds| net.round < rounds) && search.more() {
        net.round += 1;
        let mut works = net.evolve(&shards, &warm).await?;
        if settings.warm_start {
            warm = works.iter().map(|work| Some(work.chosen.clone())).collect();
        }
        works.retain(|work| work.chosen.node.harness != net.global.harness);
        match settings.aggregate {
            _ if works.is_empty() => {}
            Aggregate::Merge if search.left() > 0 => net.merge(&works).await?,
            Aggregate::Merge | Aggregate::SelectBest => net.select_best(&works).await?,
            Aggregate::Route => net.route(&works).await?,
        }
    }
    Ok(())
}

impl<'a> EvolveNet<'a> {
    /// Broadcasts the global harness, and has every client make its edits and choose one result.
    async fn evolve(&self, shards: &'a [Shard], warm: &[Option<Version>]) -> Result<Vec<Work<'a>>> {
        let (search, round) = (self.search, self.round);
        let begun = (1..).zip(shards.iter().zip(warm));
        let begun = begun.map(|(number, (shard, warm))| {
            Client::begin(search, number, shard, &self.global, warm.clone())
        });
        let mut clients = try_join_all(begun).await?;

        // A round that the budget cuts short still keeps a proposal for its merge, and gives each
        // client one edit before any gets two.
        let for_merge = u64::from(self.settings.aggregate == Aggregate::Merge && search.left() > 1);
        let count = clients.len();
        for _ in 0..self.settings.local_rounds {
            let wanted = (count * self.settings.branches) as u64;
            let mut ids = vec![Vec::new(); count];
            for (turn, id) in
                (round as usize - 1..).zip(search.take(wanted.min(search.left() - for_merge))?)
            {
                ids[turn % count].push(id);
            }
            let edits = try_join_all(
                clients
                    .iter()
                    .zip(ids)
                    .map(|(client, ids)| client.edit(ids, round)),
            )
            .await?;
            let mut children: Vec<_> = edits.iter().flatten().collect();
            children.sort_by_key(|child| child.record.id);
            children
                .into_iter()
                .try_for_each(|child| search.commit(child).map(drop))?;
            for (client, children) in clients.iter_mut().zip(edits) {
                children
                    .into_iter()
                    .enumerate()
                    .for_each(|(branch, child)| client.grow(branch, child));
            }
        }

        let chosen = try_join_all(
            clients
                .iter()
                .map(|client| client.choose(&self.policy, round)),
        )
        .await?;
        let works: Vec<_> = clients
            .into_iter()
            .zip(chosen)
            .map(|(client, chosen)| Work { client, chosen })
            .collect();
        works
            .iter()
            .try_for_each(|work| search.note("client", Returned::of(work, round)))?;
        Ok(works)
    }

    /// Asks for a merge, and once more if the gate refuses it.
    async fn merge(&mut self, works: &[Work<'_>]) -> Result<()> {
        let search = self.search;
        let mut refused = None;
        for attempt in 1..=2 {
            let Some(id) = search.take(1)?.next() else {
                break;
            };
            let (mut child, mechanisms) = self.draft_merge(id, works, refused.as_ref()).await?;
            self.enforce_line_budget(&mut child);
            let child = self.validate(child, "merge").await?;
            let flips = self.flips(&child).await?;
            search.note(
                "merge",
                report::Merge::of(self.round, works, &child, mechanisms),
            )?;
            if self.gate(&child, &flips, flips.holds, attempt)? {
                self.global = self.accepted.clone();
                break;
            }
            refused = Some((child, flips));
        }
        Ok(())
    }

    /// The client that is best on validation becomes the global harness, unless that one is better.
    async fn select_best(&mut self, works: &[Work<'_>]) -> Result<()> {
        let entrants = self.validate_clients(works).await?;
        if let Some(child) = self.winner(&entrants) {
            let flips = self.flips(child).await?;
            if self.gate(child, &flips, flips.holds, 1)? {
                self.global = self.accepted.clone();
            }
        }
        Ok(())
    }

    /// The first of `entrants` with the best validation score.
    fn winner<'c>(&self, entrants: &'c [Child]) -> Option<&'c Child> {
        let fitness = |child: &Child| self.search.node(child).map(|node| node.fitness);
        entrants.iter().reduce(|best, next| {
            if fitness(next) > fitness(best) {
                next
            } else {
                best
            }
        })
    }

    /// Each client's harness, scored on validation and committed.
    async fn validate_clients(&self, works: &[Work<'_>]) -> Result<Vec<Child>> {
        let drafts = works.iter().map(|Work { client, chosen }| {
            let mut child = self
                .search
                .assemble(&self.global, chosen.node.harness.clone());
            child.record.donor = Some(chosen.node.id);
            child
                .record
                .details
                .insert("client".into(), client.number.into());
            child
        });
        let scored = self
            .search
            .score_all(drafts.collect(), self.search.items(Split::Validation))
            .await?;
        scored
            .into_iter()
            .map(|child| self.commit(child, "select-best"))
            .collect()
    }

    async fn validate(&self, child: Child, stage: &str) -> Result<Child> {
        self.commit(
            self.search
                .score(child, self.search.items(Split::Validation))
                .await?,
            stage,
        )
    }

    fn commit(&self, mut child: Child, stage: &str) -> Result<Child> {
        child.record.details.extend([
            ("stage".into(), stage.into()),
            ("round".into(), self.round.into()),
        ]);
        self.search.commit(&child).map(|_| child)
    }

    /// The verdicts of `node` on validation, which the journal holds.
    async fn verdicts(&self, node: &Node) -> Result<Evaluation> {
        self.search
            .services
            .evaluator
            .evaluate(&node.harness, self.search.items(Split::Validation))
            .await
    }

    /// What `child` does to the validation items, against the last harness that passed the gate.
    async fn flips(&self, child: &Child) -> Result<Flips> {
        let before = self.verdicts(&self.accepted).await?;
        Ok(Flips::between(
            &before,
            &child.evaluation,
            self.search.manifest().direction,
        ))
    }

    /// Records the gate's decision. A valid `child` that `passes` becomes the run's best, even on a tie.
    fn gate(&mut self, child: &Child, flips: &Flips, passes: bool, attempt: u32) -> Result<bool> {
        let node = self.search.node(child).filter(|_| passes);
        let accepted = node.is_some();
        self.search.note(
            "gate",
            Gate::of(self.round, attempt, child, flips, accepted),
        )?;
        if let Some(node) = node {
            if self
                .search
                .best()
                .is_none_or(|best| best.harness != node.harness)
            {
                self.search.crown(&node)?;
            }
            self.accepted = node;
        }
        Ok(accepted)
    }
}
