//! Evo2: one policy, as Proposer and as Reflector, grows a tree of harnesses and learns from it.
//!
//! Departures from the published method:
//!
//! - Rounds go on until the budget is spent, and may draw their parents from many tasks.
//! - A kind of trajectory that has no good one is left out of SFT, and the run goes on.
//! - A harness that was seen before earns the reward of its known score, and adds no node.
//! - Scores are put on the scale of 0 to 1 by `Search::value`.
//! - A remote policy writes its action as text, and is not trained.
//! - The policy itself writes out an edit that it only described, in a repair turn.
//! - A group that trains nothing gets a prompt of its own for each sample.
//! - A frozen policy builds on the best harness, or on a stepping stone from it. It is `frugal`: it
//!   reflects only on that harness, may not answer `keep`, and describes a strategy only when the
//!   library is about to be offered.
//!
//! `schedule.rs` has the three stages. This file has what the policy does on one task.

mod advantage;
mod imitation;
mod path;
mod reflection;
mod reflector;
mod revision;
mod schedule;
mod settings;
mod tree;
mod work;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::trainer::{Adapter, Lora};

#[cfg(test)]
pub(crate) use self::advantage::{PenaltyShare, weigh_harm, with_advantages};
use self::path::Path;
use self::reflection::Strategy;
pub(crate) use self::schedule::run;
pub use self::settings::{Parents, Settings, Train};
use self::tree::Tree;
use super::SearchMethod;
use crate::estimate::{Counter, Work};
use crate::prompt::View;
use crate::search::{Child, EditRequest, Node, Policy, Rollout, Search};
use crate::templates::NamedPrompts;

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
    /// Since revision 2, the Reflector also sees passing items, SFT also imitates Type B edits, the
    /// samples of a group share a prompt only where GRPO compares them, and without the Reflector
    /// there are no directives.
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
        schedule::run(search, std::slice::from_ref(search), vec![root]).await
    }
}

/// The policy at work on one task.
struct Evo2<'a> {
    search: &'a Search,
    settings: &'a Settings,
    policy: &'a Policy<'a>,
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

impl EditType {
    fn of(request: &EditRequest) -> Self {
        match request.view.directive {
            Some(_) => Self::Directed,
            None => Self::Free,
        }
    }
}

impl<'a> Evo2<'a> {
    fn new(search: &'a Search, policy: &'a Policy<'a>, root: Node) -> Self {
        let root_value = search.value(root.fitness);
        Self {
            search,
            settings: &search.settings.evo2,
            policy,
            tree: Tree::new(root, root_value),
            path: Path::default(),
            library: Vec::new(),
            undescribed: Vec::new(),
        }
    }

    /// The requests of the Proposer's group with this `number`: several edits of one parent, under
    /// the counterpart's directive if the step `is_directed`.
    async fn proposer_requests(
        &self,
        number: u64,
        is_directed: bool,
        counterpart: Option<&Adapter>,
    ) -> Result<Vec<EditRequest>> {
        let search = self.search;
        let ids = search.take_ids(self.settings.group)?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let label = format!("propose/{number}");
        let parent = self.draw_parent(&label);
        let mut directive = None;
        if is_directed && (self.settings.has_reflector() || search.revisions.method == 1) {
            let judged = self.view_to_judge(parent, &label).await?;
            let label = format!("direct/{number}");
            directive = self.direct(&judged, counterpart, &label).await?;
        }
        let writer = self.policy.adapter();
        let mut edits = Vec::new();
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
            edits.push(self.edit_request(id, &view, writer.as_ref())?);
        }
        Ok(edits)
    }

    /// Scores and commits the `drafts` that the Proposer wrote for one group's requests.
    async fn proposer_group(
        &mut self,
        drafts: Vec<Child>,
        edit_types: Vec<EditType>,
    ) -> Result<Vec<Rollout>> {
        if drafts.is_empty() {
            return Ok(Vec::new());
        }
        let children = self.validate(drafts).await?;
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
        number: u64,
        offers_library: bool,
        counterpart: Option<&Adapter>,
    ) -> Result<Vec<Rollout>> {
        let count = self.affordable(self.settings.reflector_group());
        if count == 0 {
            return Ok(Vec::new());
        }
        let label = format!("reflect/{number}");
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

    async fn propose(&mut self, edits: Vec<EditRequest>) -> Result<Vec<Child>> {
        let drafts = self.search.draft_all(edits).await?;
        self.validate(drafts).await
    }

    /// Screens and scores `drafts`. A frozen search for the best harness also extends its path.
    async fn validate(&mut self, drafts: Vec<Child>) -> Result<Vec<Child>> {
        let search = self.search;
        let takes_stones =
            search.races() && !search.is_trained() && self.parents() == Parents::Best;
        if !takes_stones {
            return search.validate(drafts).await;
        }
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
        if child.is_penalised() {
            child.record.reward = Some(self.settings.invalid_reward());
        }
        let node = self.search.commit(child)?;
        self.add_to_tree(node.clone());
        Ok(node)
    }
}
