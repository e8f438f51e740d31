//! Evo2: one policy, as Proposer and as Reflector, grows a tree of harnesses and learns from it.
//!
//! Departures from the published method:
//!
//! - Rounds go on until the budget is spent.
//! - A kind of trajectory that has no good one is left out of SFT, and the run goes on.
//! - A harness that was seen before earns the reward of its known score, and adds no node.
//! - Scores are put on the scale of 0 to 1 by `Search::value`.
//! - A remote policy writes its action as text, and is not trained.
//! - The policy itself writes out an edit that it only described, in a repair turn.
//! - A group that trains nothing gets a prompt of its own for each sample.
//! - A frozen policy builds on the best harness, or on a stepping stone from it. It is `frugal`: it
//!   reflects only on that harness, may not answer `keep`, and describes a strategy only when the
//!   library is about to be offered.

mod imitation;
mod path;
mod reflection;
mod reflector;
mod revision;
mod settings;
mod tree;
mod work;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::trainer::{Adapter, Average, Lora, Objective};

use self::path::Path;
use self::reflection::Strategy;
pub use self::settings::{Parents, Settings, Train};
use self::tree::Tree;
use super::SearchMethod;
use crate::estimate::{Counter, Work};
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
    /// Since revision 2, the Reflector also sees passing items, SFT also imitates Type B edits, and
    /// the samples of a group share a prompt only where GRPO compares them.
    fn revision(&self) -> u32 {
        2
    }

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

    fn work(&self, counter: &Counter<'_>) -> Result<Work> {
        Ok(self.count_work(counter))
    }

    async fn run(&self, search: &Search, root: Node) -> Result<()> {
        let root_value = search.value(root.fitness);
        let mut evo2 = Evo2 {
            search,
            settings: self,
            policy: Policy::start(search).await?,
            tree: Tree::new(root, root_value),
            path: Path::default(),
            library: Vec::new(),
            undescribed: Vec::new(),
        };

        let trajectories = evo2.collect().await?;
        evo2.imitate(trajectories).await?;
        evo2.score_last_stone().await?;

        // The counterpart is the policy as it was when the round began.
        let mut counterpart = None;
        let mut step = 0;
        while search.has_budget() {
            evo2.adopt_added().await?;
            if step % self.steps == 0 {
                counterpart = evo2.policy.adapter().cloned();
            }
            evo2.reinforce(step, counterpart.as_ref()).await?;
            evo2.policy.release_earlier(counterpart.as_ref()).await?;
            evo2.score_last_stone().await?;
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
    path: Path,
    /// Best first.
    library: Vec<Strategy>,
    /// The collected harnesses that a frugal search has not yet had described.
    undescribed: Vec<Node>,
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
        let search = self.search;
        let ids = search.take_ids(self.settings.group)?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let label = format!("propose/{step}");
        let parent = self.draw_parent(&label);
        let mut directive = None;
        if is_directed {
            let judged = self.view_to_judge(parent, &label).await?;
            let label = format!("direct/{step}");
            directive = self.direct(&judged, counterpart, &label).await?;
        }
        let mut edits = Vec::new();
        let mut edit_types = Vec::new();
        for id in ids {
            // Where prompts may differ, only the first edit follows the directive.
            let is_led = edits.is_empty() && directive.is_some();
            let view = if is_led || self.groups_share_a_prompt() {
                View {
                    directive: directive.clone(),
                    ..search.view(parent, &search.scope(), &label).await?
                }
            } else {
                search.view_for(id, parent, &search.scope()).await?
            };
            edits.push(self.edit_request(id, &view, self.policy.adapter())?);
            edit_types.push(match view.directive {
                Some(_) => EditType::Directed,
                None => EditType::Free,
            });
        }
        let children = self.propose(edits).await?;
        let mut group = Vec::new();
        for (mut child, edit_type) in children.into_iter().zip(edit_types) {
            self.commit(&mut child, "proposer", edit_type)?;
            group.push(child.rollout());
        }
        Ok(group)
    }

    /// GRPO compares replies to one prompt. Without it, different prompts find more.
    fn groups_share_a_prompt(&self) -> bool {
        let is_reinforced = self.policy.adapter().is_some() && self.settings.train.grpo();
        is_reinforced || self.search.revisions.method == 1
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
        let parent = self.draw_parent(&label).clone();
        let views = self.views_to_judge(&parent, count, &label).await?;
        let mut strategies = Vec::new();
        if offers_library {
            strategies = self.strategies_for(&parent).await?;
        }
        let revisions = self
            .revise(&views, &strategies, counterpart, &label)
            .await?;
        Ok(revisions.into_iter().map(|done| done.rollout).collect())
    }

    /// A view of `node` for each of `count` reflections.
    async fn views_to_judge(&self, node: &Node, count: usize, label: &str) -> Result<Vec<View>> {
        if self.groups_share_a_prompt() {
            return Ok(vec![self.view_to_judge(node, label).await?; count]);
        }
        let mut views = Vec::new();
        for number in 1..=count as u64 {
            let mut view = self
                .view_to_judge(node, &format!("{label}/{number}"))
                .await?;
            view.stance = self.search.stance(number)?;
            views.push(view);
        }
        Ok(views)
    }

    /// How many of `wanted` reflections to make. Each may need an edit from the budget.
    fn affordable(&self, wanted: u64) -> usize {
        if self.settings.has_reflector() {
            wanted.min(self.search.budget_left()) as usize
        } else {
            0
        }
    }

    fn is_frugal(&self) -> bool {
        self.settings.is_frugal(self.search.is_trained())
    }

    fn parents(&self) -> Parents {
        self.settings.parents(self.search.is_trained())
    }

    fn draw_parent(&self, label: &str) -> &Node {
        if let Some(stone) = self.path.end() {
            return stone;
        }
        let mut rng = self.search.rng(&format!("parent/{label}"));
        self.tree
            .draw(self.parents(), self.settings.root_share, &mut rng)
    }

    /// Drafts and screens `edits`. A frozen search for the best harness also extends its path.
    async fn propose(&mut self, edits: Vec<EditRequest>) -> Result<Vec<Child>> {
        let search = self.search;
        let takes_stones =
            search.races() && !search.is_trained() && self.parents() == Parents::Best;
        if !takes_stones {
            return search.propose(edits).await;
        }
        let drafts = search.draft_all(edits).await?;
        let children = search.validate_at(drafts, self.path.bar()).await?;
        self.path.follow(search, &children);
        Ok(children)
    }

    /// Once the budget is spent, the end of the path gets its chance of a whole score.
    async fn score_last_stone(&mut self) -> Result<()> {
        let search = self.search;
        if search.budget_left() > 0 {
            return Ok(());
        }
        let path = std::mem::take(&mut self.path);
        let Some((stone, best)) = path.end().zip(search.best()) else {
            return Ok(());
        };
        let mut draft = search.assemble(&best, stone.harness.clone());
        draft.record.donor = Some(stone.id);
        for mut child in search.validate(vec![draft]).await? {
            child.set_detail("stage", "last-stone");
            self.add_to_tree(search.commit(&child)?);
        }
        Ok(())
    }

    /// The user's harnesses join the tree. One that takes the lead is built on next.
    async fn adopt_added(&mut self) -> Result<()> {
        for node in self.search.take_added().await? {
            if self.search.best().is_some_and(|best| best.id == node.id) {
                self.path = Path::default();
            }
            self.add_to_tree(Some(node));
        }
        Ok(())
    }

    fn add_to_tree(&mut self, node: Option<Node>) {
        if let Some(node) = node {
            let value = self.search.value(node.fitness);
            self.tree.insert(node, value);
        }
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
        self.add_to_tree(node.clone());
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
