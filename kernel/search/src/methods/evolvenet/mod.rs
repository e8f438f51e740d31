//! EvolveNet: clients evolve a harness side by side on their own shards, and their work is merged.
//!
//! Departures from the published method:
//!
//! - Rounds go on until the budget is spent. A merge and its retry each count as a proposal.
//! - The retry is shown no validation item: only mean scores, and items that the clients shared.
//! - With no budget left for a merge, the round ends with `select-best`.
//! - The line budget is enforced: a merge that exceeds it is a failed attempt.
//! - Where scores are not just right or wrong, the gate compares totals.
//! - Under `append` edits, a merge chooses among the clients' added lines.
//! - `route` builds a harness that really routes, and runs it.
//! - There is no audit of the source: the kernel's grants keep other models and answers out of
//!   reach.

mod changes;
mod client;
mod gate;
mod lines;
mod merge;
mod quotation;
mod refusal;
mod report;
mod route;
mod settings;
mod shards;
mod work;

use async_trait::async_trait;
use coevo_core::evaluate::Evaluation;
use coevo_core::{Harness, Result};
use futures::future::try_join_all;
use serde_json::json;

use self::client::{Client, Version};
use self::gate::Flips;
use self::report::{ClientEvent, GateEvent};
pub use self::settings::{Aggregate, Rule, Settings, Sharding};
use self::shards::{Shard, shards};
use super::SearchMethod;
use crate::estimate::{Counter, Work};
use crate::record::Event;
use crate::search::{Child, Item, Node, POLICY, Policy, Search};
use crate::templates::NamedPrompts;

/// The role that merges the clients' harnesses.
const MERGER: &str = "merger";

const PROMPTS: NamedPrompts = &[
    (
        "evolvenet/branches",
        include_str!("../../prompts/evolvenet/branches.j2"),
    ),
    (
        "evolvenet/clients",
        include_str!("../../prompts/evolvenet/clients.j2"),
    ),
    (
        "evolvenet/judge",
        include_str!("../../prompts/evolvenet/judge.j2"),
    ),
    (
        "evolvenet/line",
        include_str!("../../prompts/evolvenet/line.j2"),
    ),
    (
        "evolvenet/lines",
        include_str!("../../prompts/evolvenet/lines.j2"),
    ),
    (
        "evolvenet/merge",
        include_str!("../../prompts/evolvenet/merge.j2"),
    ),
    (
        "evolvenet/rule",
        include_str!("../../prompts/evolvenet/rule.j2"),
    ),
    (
        "evolvenet/stance",
        include_str!("../../prompts/evolvenet/stance.j2"),
    ),
    ("evolvenet/judge-prefill", "Choice:"),
    ("evolvenet/line-prefill", "Answer:"),
    ("evolvenet/line-yes", " Yes"),
    ("evolvenet/line-no", " No"),
    // No model reads the router. It is part of a harness's hash, so a run must keep its text.
    ("evolvenet/router", include_str!("router.py")),
];

#[async_trait]
impl SearchMethod for Settings {
    /// Since revision 2, the retry of a merge is shown no validation item.
    fn revision(&self) -> u32 {
        2
    }

    fn prompts(&self) -> NamedPrompts {
        PROMPTS
    }

    fn validate(&self) -> Result<()> {
        self.check()
    }

    fn roles(&self) -> Vec<&'static str> {
        match self.aggregate {
            Aggregate::Merge => vec![POLICY, MERGER],
            Aggregate::SelectBest | Aggregate::Route => vec![POLICY],
        }
    }

    fn plan(&self, _shared: &crate::Settings, _trainable: bool) -> Vec<String> {
        self.describe()
    }

    /// Refuses a task that cannot be shared out or routed.
    fn admit(&self, search: &Search, initial: &Harness) -> Result<()> {
        shards(search, self)?;
        if self.aggregate == Aggregate::Route {
            route::domain_field(search, initial)?;
        }
        Ok(())
    }

    fn work(&self, counter: &Counter<'_>) -> Result<Work> {
        self.count_work(counter)
    }

    async fn run(&self, search: &Search, root: Node) -> Result<()> {
        let shards = shards(search, self)?;
        for (client, shard) in (1..).zip(&shards) {
            let items: Vec<_> = shard.items.iter().map(Item::id).collect();
            let event = json!({"client": client, "items": items, "domains": shard.domains});
            search.record_event("shard", event)?;
        }
        let mut net = EvolveNet {
            search,
            settings: self,
            policy: Policy::start(search).await?,
            round: 0,
            global: root.clone(),
            accepted: root,
        };
        let mut warm_starts = vec![None; shards.len()];

        while self.rounds.is_none_or(|rounds| net.round < rounds) && search.has_budget() {
            for node in search.take_added().await? {
                if node.fitness >= net.accepted.fitness {
                    net.accepted = node.clone();
                    net.global = node;
                    warm_starts.fill(None);
                }
            }
            // An added harness with a perfect score ends the search.
            if search.budget_left() == 0 {
                break;
            }
            net.round += 1;
            let mut updates = net.evolve(&shards, &warm_starts).await?;
            if self.warm_start {
                warm_starts = updates.iter().map(|u| Some(u.chosen.clone())).collect();
            }
            updates.retain(|update| update.chosen.node.harness != net.global.harness);
            if updates.is_empty() {
                continue;
            }
            match self.aggregate {
                Aggregate::Merge if search.budget_left() > 0 => net.merge(&updates).await?,
                Aggregate::Merge | Aggregate::SelectBest => net.select_best(&updates).await?,
                Aggregate::Route => net.route(&updates).await?,
            }
        }
        Ok(())
    }

    fn highlights(&self, events: &[Event]) -> Vec<String> {
        report::highlights(events)
    }
}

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
struct ClientUpdate<'a> {
    client: Client<'a>,
    chosen: Version,
}

impl<'a> EvolveNet<'a> {
    /// Broadcasts the global harness, and has every client make its edits and choose one result.
    async fn evolve(
        &self,
        shards: &'a [Shard],
        warm_starts: &[Option<Version>],
    ) -> Result<Vec<ClientUpdate<'a>>> {
        let mut starting = Vec::new();
        for (index, shard) in shards.iter().enumerate() {
            let warm_start = warm_starts[index].clone();
            starting.push(Client::start(self, index + 1, shard, warm_start));
        }
        let mut clients = try_join_all(starting).await?;

        // A round that the budget cuts short still keeps a proposal for its merge.
        let will_merge = self.settings.aggregate == Aggregate::Merge;
        let reserved = u64::from(will_merge && self.search.budget_left() > 1);
        for _ in 0..self.settings.local_rounds {
            self.edit_branches(&mut clients, reserved).await?;
        }

        let choosing = clients.iter().map(|client| client.choose(&self.policy));
        let choices = try_join_all(choosing).await?;
        let mut updates = Vec::new();
        for (client, chosen) in clients.into_iter().zip(choices) {
            let update = ClientUpdate { client, chosen };
            let event = ClientEvent::of(&update, self.round);
            self.search.record_event("client", event)?;
            updates.push(update);
        }
        Ok(updates)
    }

    /// One edit of each branch of each client, as far as the budget less `reserved` allows.
    async fn edit_branches(&self, clients: &mut [Client<'_>], reserved: u64) -> Result<()> {
        let search = self.search;
        let wanted = (clients.len() * self.settings.branches) as u64;
        let taken = search.take_ids(wanted.min(search.budget_left() - reserved))?;

        // Ids are dealt in turn, so each client gets one edit before any gets two. Each round
        // starts with the next client.
        let mut ids = vec![Vec::new(); clients.len()];
        let first = self.round as usize - 1;
        for (turn, id) in taken.enumerate() {
            ids[(first + turn) % clients.len()].push(id);
        }
        let editing = clients
            .iter()
            .zip(ids)
            .map(|(client, ids)| client.edit(ids));
        let children_by_client = try_join_all(editing).await?;

        let mut in_order: Vec<_> = children_by_client.iter().flatten().collect();
        in_order.sort_by_key(|child| child.record.id);
        for child in in_order {
            search.commit(child)?;
        }
        for (client, children) in clients.iter_mut().zip(children_by_client) {
            for (branch, child) in children.into_iter().enumerate() {
                client.advance(branch, child);
            }
        }
        Ok(())
    }

    /// The client that is best on validation becomes the global harness, unless that one is better.
    async fn select_best(&mut self, updates: &[ClientUpdate<'_>]) -> Result<()> {
        let entrants = self.validate_clients(updates).await?;
        if let Some(child) = self.winner(&entrants) {
            let flips = self.flips(child).await?;
            if self.gate(child, &flips, flips.is_no_worse, 1)? {
                self.global = self.accepted.clone();
            }
        }
        Ok(())
    }

    /// The first of `entrants` with the best validation score.
    fn winner<'c>(&self, entrants: &'c [Child]) -> Option<&'c Child> {
        let fitness = |child: &Child| self.search.node(child).map(|node| node.fitness);
        let mut best = entrants.first()?;
        for child in entrants {
            if fitness(child) > fitness(best) {
                best = child;
            }
        }
        Some(best)
    }

    /// Each client's harness, scored on validation and committed.
    async fn validate_clients(&self, updates: &[ClientUpdate<'_>]) -> Result<Vec<Child>> {
        let search = self.search;
        let mut drafts = Vec::new();
        for ClientUpdate { client, chosen } in updates {
            let mut child = search.assemble(&self.global, chosen.node.harness.clone());
            child.record.donor = Some(chosen.node.id);
            child.set_detail("client", client.number);
            drafts.push(child);
        }
        // A router may want a specialist that would lose a race over all domains.
        let mut children = match self.settings.aggregate {
            Aggregate::Route => search.score_all(drafts, search.validation()).await?,
            _ => search.validate(drafts).await?,
        };
        for child in &mut children {
            self.commit(child, "select-best")?;
        }
        Ok(children)
    }

    /// `draft`, screened, scored on validation and committed.
    async fn validate(&self, draft: Child, stage: &str) -> Result<Child> {
        let mut child = self.search.validate(vec![draft]).await?.remove(0);
        self.commit(&mut child, stage)?;
        Ok(child)
    }

    fn commit(&self, child: &mut Child, stage: &str) -> Result<()> {
        child.set_detail("stage", stage);
        child.set_detail("round", self.round);
        self.search.commit(child)?;
        Ok(())
    }

    /// The verdicts of `node` on validation, which the journal holds.
    async fn verdicts(&self, node: &Node) -> Result<Evaluation> {
        let search = self.search;
        search.evaluate(&node.harness, search.validation()).await
    }

    /// What `child` does to the validation items, against the last harness that passed the gate.
    async fn flips(&self, child: &Child) -> Result<Flips> {
        // Since revision 2, a child with no score may have run on some items, in another order.
        if child.record.validation.is_none() && self.search.revisions.method >= 2 {
            return Ok(Flips::default());
        }
        let before = self.verdicts(&self.accepted).await?;
        let direction = self.search.direction();
        Ok(Flips::between(&before, &child.evaluation, direction))
    }

    /// Records the gate's decision, and says whether `child` was accepted. A valid child that
    /// `passes` becomes the run's best, even on a tie, unless its cost speaks against it.
    fn gate(&mut self, child: &Child, flips: &Flips, passes: bool, attempt: u32) -> Result<bool> {
        let node = self.search.node(child).filter(|_| passes);
        let event = GateEvent::of(self.round, attempt, child, flips, node.is_some());
        self.search.record_event("gate", event)?;
        let Some(node) = node else {
            return Ok(false);
        };
        let search = self.search;
        let keeps_lead = |best: Node| {
            let is_better = search.is_better(best.merit(), node.merit());
            best.harness == node.harness || (is_better && search.revisions.method >= 2)
        };
        if !search.best().is_some_and(keeps_lead) {
            self.search.set_best(&node)?;
        }
        self.accepted = node;
        Ok(true)
    }
}
