//! Evo2: one policy, as Proposer and as Reflector, grows a tree of harnesses and learns from it.
//!
//! Departures from the published method:
//!
//! - Rounds go on until the budget is spent.
//! - A role with no good trajectory is left out of SFT, and the run goes on.
//! - A harness that was seen before earns the reward of its known score, and adds no node.
//! - Scores are put on the scale of 0 to 1 by `Search::value`.
//! - A remote policy writes its action as text, and is not trained.
//! - Plain text does not replace a prompt; a `block` edit does that.

mod reflection;
mod reflector;
mod revision;
mod settings;
mod tree;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::trainer::{Adapter, Average, Lora, Objective};
use futures::future::try_join_all;
use rand::seq::SliceRandom;

use self::reflection::Strategy;
pub use self::settings::{Parents, Settings, Train};
use self::tree::Tree;
use super::SearchMethod;
use crate::prompt::View;
use crate::search::{Child, EditRequest, Node, Policy, Rollout, Search, centred};
use crate::templates::NamedPrompts;

/// How far a token's probability ratio may move from 1 before it is clipped.
const CLIP: f64 = 0.2;

const PROMPTS: NamedPrompts = &[
    (
        "evo2/reflect",
        include_str!("../../prompts/evo2/reflect.j2"),
    ),
    (
        "evo2/describe",
        include_str!("../../prompts/evo2/describe.j2"),
    ),
    (
        "evo2/borrow",
        "{{ directive }} Borrow this strategy: {{ description }}",
    ),
    ("evo2/action-prefill", "Action:"),
    ("evo2/donor-prefill", "Action: crossover\nDonor:"),
    (
        "evo2/directive-prefill",
        "{{ chosen }}\nDirective: {{ opening }}",
    ),
];

#[async_trait]
impl SearchMethod for Settings {
    fn prompts(&self) -> NamedPrompts {
        PROMPTS
    }

    fn validate(&self) -> Result<()> {
        self.check()
    }

    fn lora(&self) -> Option<Lora> {
        (self.train != Train::None).then(|| Lora {
            rank: self.lora_rank,
            alpha: self.lora_alpha.unwrap_or(self.lora_rank as f64),
            targets: self.lora_targets.clone(),
        })
    }

    fn plan(&self, _shared: &crate::Settings, trainable: bool) -> Vec<String> {
        self.describe(trainable)
    }

    async fn run(&self, search: &Search, root: Node) -> Result<()> {
        let root_value = search.value(root.score);
        let mut evo2 = Evo2 {
            search,
            settings: self,
            policy: Policy::start(search).await?,
            tree: Tree::new(root, root_value),
            library: Vec::new(),
        };

        let trajectories = evo2.collect().await?;
        evo2.imitate(trajectories).await?;

        // The counterpart is the policy as it was when the round began.
        let mut counterpart = None;
        let mut step = 0;
        while search.has_budget() {
            if step % self.steps == 0 {
                counterpart = evo2.policy.adapter().cloned();
            }
            evo2.reinforce(step, counterpart.as_ref()).await?;
            evo2.policy.release_earlier(counterpart.as_ref()).await?;
            step += 1;
        }
        Ok(())
    }
}

struct Evo2<'a> {
    search: &'a Search,
    settings: &'a Settings,
    policy: Policy<'a>,
    tree: Tree,
    /// Best first.
    library: Vec<Strategy>,
}

/// The rollouts of each role.
#[derive(Default)]
struct Trajectories {
    proposer: Vec<Rollout>,
    reflector: Vec<Rollout>,
}

/// Whether an edit followed a directive. The published method calls the two Type A and Type B.
#[derive(Clone, Copy, serde::Serialize)]
enum EditType {
    #[serde(rename = "A")]
    Free,
    #[serde(rename = "B")]
    Directed,
}

impl Evo2<'_> {
    /// The first stage: free edits, with a reflection on each result. Gives the trajectories that
    /// were valid and did no harm.
    async fn collect(&mut self) -> Result<Trajectories> {
        let search = self.search;
        let mut trajectories = Trajectories::default();
        let mut collected = 0;
        while collected < self.settings.collect && search.budget_left() > 0 {
            let wanted = search.settings.batch.min(self.settings.collect - collected);
            let mut edits = Vec::new();
            for id in search.take_ids(wanted)? {
                let view = self.draw_parent(&format!("collect/{id}")).await?;
                edits.push(self.edit_request(id, &view, self.policy.adapter())?);
                collected += 1;
            }
            let mut nodes = Vec::new();
            for mut child in search.propose(edits).await? {
                nodes.extend(self.commit(&mut child, "collect", EditType::Free)?);
                trajectories.proposer.push(Rollout {
                    turns: child.recovered.iter().cloned().collect(),
                    ..child.rollout()
                });
            }

            let label = format!("collect/{collected}");
            let reflections = self.revise_collected(&mut nodes, &label).await?;
            trajectories.reflector.extend(reflections);
            self.add_to_library(&nodes).await?;
        }
        let is_good = |rollout: &Rollout| rollout.reward >= 0.0 && rollout.carries_loss();
        trajectories.proposer.retain(is_good);
        trajectories.reflector.retain(is_good);
        Ok(trajectories)
    }

    /// Reflects on `nodes`, and replaces each that gets a valid revision. Gives the reflections.
    async fn revise_collected(&mut self, nodes: &mut [Node], label: &str) -> Result<Vec<Rollout>> {
        let mut views = Vec::new();
        for node in nodes.iter().take(self.affordable(nodes.len() as u64)) {
            let label = format!("collect/reflect/{}", node.id);
            views.push(self.search.view(node, &label).await?);
        }
        let adapter = self.policy.adapter().cloned();
        let revisions = self.revise(&views, &[], adapter.as_ref(), label).await?;

        let mut rollouts = Vec::new();
        for (node, revision) in nodes.iter_mut().zip(revisions) {
            if let Some(revised) = revision.node {
                *node = revised;
            }
            rollouts.push(revision.rollout);
        }
        Ok(rollouts)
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

    /// The second stage, SFT. Each step takes one trajectory of each role.
    async fn imitate(&mut self, mut trajectories: Trajectories) -> Result<()> {
        if !self.settings.train.sft() {
            return Ok(());
        }
        let mut rng = self.search.rng("sft");
        trajectories.proposer.shuffle(&mut rng);
        trajectories.reflector.shuffle(&mut rng);
        let optimiser = self.settings.optimiser();
        for step in 0..self.settings.sft_steps {
            let groups = [&trajectories.proposer, &trajectories.reflector].map(|role| {
                if role.is_empty() {
                    Vec::new()
                } else {
                    vec![role[step % role.len()].clone()]
                }
            });
            let objective = Objective::Supervised;
            self.policy.step(objective, optimiser, &groups).await?;
            self.policy.release_earlier(None).await?;
        }
        Ok(())
    }

    /// One step of the third stage, GRPO: a group from each role, and one update over both. On odd
    /// steps the Proposer gets a directive, and the Reflector is offered the library.
    async fn reinforce(&mut self, step: u64, counterpart: Option<&Adapter>) -> Result<()> {
        let is_directed = step % 2 == 1;
        let proposer = self.proposer_group(step, is_directed, counterpart).await?;
        let reflector = self.reflector_group(step, is_directed, counterpart).await?;
        if !self.settings.train.grpo() {
            return Ok(());
        }
        let objective = Objective::Clipped {
            low: CLIP,
            high: CLIP,
            average: Average::FixedLength(self.search.edit_token_limit()),
        };
        let groups = [proposer, reflector].map(with_advantages);
        let optimiser = self.settings.optimiser();
        self.policy.step(objective, optimiser, &groups).await
    }

    /// Several edits of one parent, under the counterpart's directive if the step `is_directed`.
    async fn proposer_group(
        &mut self,
        step: u64,
        is_directed: bool,
        counterpart: Option<&Adapter>,
    ) -> Result<Vec<Rollout>> {
        let ids = self.search.take_ids(self.settings.group)?;
        let mut view = self.draw_parent(&format!("propose/{step}")).await?;
        if is_directed {
            let label = format!("direct/{step}");
            view.directive = self.direct(&view, counterpart, &label).await?;
        }
        let edit_type = match view.directive {
            Some(_) => EditType::Directed,
            None => EditType::Free,
        };
        let mut edits = Vec::new();
        for id in ids {
            edits.push(self.edit_request(id, &view, self.policy.adapter())?);
        }
        let mut group = Vec::new();
        for mut child in self.search.propose(edits).await? {
            self.commit(&mut child, "proposer", edit_type)?;
            group.push(child.rollout());
        }
        Ok(group)
    }

    /// Several reflections on one harness, whose directives the counterpart carries out.
    async fn reflector_group(
        &mut self,
        step: u64,
        offers_library: bool,
        counterpart: Option<&Adapter>,
    ) -> Result<Vec<Rollout>> {
        let count = self.affordable(self.settings.reflector_group());
        if count == 0 {
            return Ok(Vec::new());
        }
        let label = format!("reflect/{step}");
        let views = vec![self.draw_parent(&label).await?; count];
        let mut strategies = Vec::new();
        if offers_library {
            strategies.extend(self.library.iter().take(self.settings.strategies).cloned());
        }
        let revisions = self
            .revise(&views, &strategies, counterpart, &label)
            .await?;
        Ok(revisions.into_iter().map(|done| done.rollout).collect())
    }

    /// How many of `wanted` reflections to make. Each may need an edit from the budget.
    fn affordable(&self, wanted: u64) -> usize {
        if self.settings.has_reflector() {
            wanted.min(self.search.budget_left()) as usize
        } else {
            0
        }
    }

    /// Draws a parent, and runs it for feedback.
    async fn draw_parent(&self, label: &str) -> Result<View> {
        let mut rng = self.search.rng(&format!("parent/{label}"));
        let parent = self.tree.draw(self.settings, &mut rng);
        self.search.view(parent, label).await
    }

    fn edit_request(&self, id: u64, view: &View, writer: Option<&Adapter>) -> Result<EditRequest> {
        let mut edit = self.search.edit_request(id, view)?.written_by(writer);
        edit.keep_prefix = true;
        Ok(edit)
    }

    /// Commits `child`. Every new valid one joins the tree, even if it is worse than its parent.
    fn commit(&mut self, child: &mut Child, stage: &str, kind: EditType) -> Result<Option<Node>> {
        child.set_detail("stage", stage);
        child.set_detail("type", kind);
        let node = self.search.commit(child)?;
        if let Some(node) = &node {
            let value = self.search.value(node.score);
            self.tree.insert(node.clone(), value);
        }
        Ok(node)
    }
}

/// Sets each advantage to the reward less the group's mean, in which truncated samples count.
pub(crate) fn with_advantages(mut group: Vec<Rollout>) -> Vec<Rollout> {
    let rewards: Vec<_> = group.iter().map(|rollout| rollout.reward).collect();
    for (rollout, advantage) in group.iter_mut().zip(centred(&rewards)) {
        rollout.advantage = advantage;
    }
    group
}
