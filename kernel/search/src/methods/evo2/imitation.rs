//! The first stage: collecting the trajectories that SFT imitates, and the strategy library.

use coevo_core::Result;
use coevo_core::hash::Rng;
use futures::future::try_join_all;
use rand::seq::SliceRandom;

use super::reflection::Strategy;
use super::revision::Revision;
use super::{EditType, Evo2};
use crate::search::{Child, Node, Rollout};

/// What SFT imitates, by kind.
#[derive(Default)]
pub(super) struct Trajectories {
    free_edits: Vec<Rollout>,
    reflections: Vec<Rollout>,
    directed_edits: Vec<Rollout>,
}

impl Trajectories {
    fn kinds(&mut self) -> [&mut Vec<Rollout>; 3] {
        [
            &mut self.free_edits,
            &mut self.reflections,
            &mut self.directed_edits,
        ]
    }

    /// Keeps those that were valid and did no harm, in a random order.
    pub fn keep_good(&mut self, rng: &mut Rng) {
        for kind in self.kinds() {
            kind.retain(|each| !each.invalid && each.reward >= 0.0 && each.carries_loss());
            kind.shuffle(rng);
        }
    }

    /// The groups of the SFT step with this index: one trajectory of each kind that has any.
    pub fn batch(&mut self, step: usize) -> [Vec<Rollout>; 3] {
        self.kinds()
            .map(|kind| Vec::from_iter(kind.iter().cycle().nth(step).cloned()))
    }
}

impl Evo2<'_> {
    /// Makes free edits, with a reflection on each result, and adds them to `trajectories`.
    pub(super) async fn collect(&mut self, trajectories: &mut Trajectories) -> Result<()> {
        let search = self.search;
        let writer = self.policy.adapter();
        let mut collected = 0;
        while collected < self.settings.collect && search.budget_left() > 0 {
            self.adopt_added().await?;
            let wanted = search.settings.batch.min(self.settings.collect - collected);
            let mut edits = Vec::new();
            for id in search.take_ids(wanted)? {
                let label = format!("collect/{id}");
                let parent = self.draw_parent(&label);
                let mut view = search.view(parent, &search.scope(), &label).await?;
                view.stance = search.stance(id)?;
                edits.push(self.edit_request(id, &view, writer.as_ref())?);
                collected += 1;
            }
            let mut nodes = Vec::new();
            for mut child in self.propose(edits).await? {
                nodes.extend(self.commit(&mut child, "collect", EditType::Free)?);
                trajectories.free_edits.push(to_imitate(&child));
            }

            let label = format!("collect/{collected}");
            let judged = self.worth_judging(&mut nodes);
            for revision in self.revise_collected(judged, &label).await? {
                trajectories.reflections.push(revision.rollout);
                if search.revisions.method >= 2 {
                    trajectories.directed_edits.extend(revision.edit);
                }
            }
            if self.is_frugal() {
                self.undescribed.extend(nodes);
            } else {
                self.add_to_library(&nodes).await?;
            }
        }
        Ok(())
    }

    /// Those of the collected `nodes` to reflect on. For a frugal search that is the best harness.
    fn worth_judging<'n>(&self, nodes: &'n mut [Node]) -> &'n mut [Node] {
        if !self.is_frugal() {
            return nodes;
        }
        let best = self.search.best().map(|best| best.id);
        match nodes.iter().position(|node| Some(node.id) == best) {
            Some(index) => &mut nodes[index..=index],
            None => &mut [],
        }
    }

    /// Reflects on `nodes`, and replaces each that gets a valid revision.
    async fn revise_collected(&mut self, nodes: &mut [Node], label: &str) -> Result<Vec<Revision>> {
        let mut views = Vec::new();
        for node in nodes.iter().take(self.affordable(nodes.len() as u64)) {
            let label = format!("collect/reflect/{}", node.id);
            views.push(self.view_to_judge(node, &label).await?);
        }
        let adapter = self.policy.adapter();
        let revisions = self.revise(&views, &[], adapter.as_ref(), label).await?;

        for (node, revision) in nodes.iter_mut().zip(&revisions) {
            if let Some(revised) = &revision.node {
                *node = revised.clone();
            }
        }
        Ok(revisions)
    }

    /// The strategies that a reflection on `parent` may borrow. A frugal search has only those
    /// described that it offers, and does not offer a harness its own.
    pub(super) async fn strategies_for(&mut self, parent: &Node) -> Result<Vec<Strategy>> {
        let most = self.settings.strategies;
        let mut nodes = std::mem::take(&mut self.undescribed);
        nodes.sort_by(|a, b| b.fitness.total_cmp(&a.fitness));
        nodes.truncate(most);
        let (own, others) = nodes.into_iter().partition(|node| node.id == parent.id);
        self.undescribed = own;
        self.add_to_library(&others).await?;

        let is_offered = |strategy: &&Strategy| !self.is_frugal() || strategy.id != parent.id;
        let offered = self.library.iter().filter(is_offered).take(most);
        Ok(offered.cloned().collect())
    }

    /// Has the policy describe how each of `nodes` works.
    async fn add_to_library(&mut self, nodes: &[Node]) -> Result<()> {
        let described = try_join_all(nodes.iter().map(|node| self.describe(node))).await?;
        for strategy in described.into_iter().flatten() {
            self.search.record_event("strategy", &strategy)?;
            self.library.push(strategy);
        }
        self.library.sort_by(|a, b| b.fitness.total_cmp(&a.fitness));
        Ok(())
    }
}

/// The edit of `child` without its failed turns, and what it earned.
pub(super) fn to_imitate(child: &Child) -> Rollout {
    Rollout {
        turns: child.recovered.clone(),
        ..child.rollout()
    }
}
