//! Evo2: one policy, as Proposer and as Reflector, grows a tree of harnesses and learns from it.
//!
//! Departures from the published method:
//!
//! - Rounds go on until the budget is spent.
//! - A role with no good trajectory is left out of SFT, and the run goes on.
//! - A harness that was seen before earns the reward of its known score, and adds no node.
//! - Scores are put on the scale of 0 to 1 by [`Search::value`].
//! - A remote policy writes its action as text, and is not trained.
//! - Plain text does not replace a prompt; a `block` edit does that.

mod reflector;
mod settings;
mod tree;

use coevo_core::Result;
use coevo_core::service::trainer::{Adapter, Average, Objective};
use coevo_core::service::verifier::Split;
use futures::future::try_join_all;
use rand::seq::SliceRandom;
use serde_json::json;

use self::reflector::{Action, Reflection, Strategy};
pub use self::settings::{Parents, Settings, Train};
use self::tree::Tree;
use crate::prompt::View;
use crate::propose::{Child, INVALID, Order};
use crate::training::{Policy, Rollout, centred};
use crate::{Node, Search};

/// How far a token's probability ratio may move from 1 before it is clipped.
const CLIP: f64 = 0.2;

struct Evo2<'a> {
    search: &'a Search,
    settings: &'a Settings,
    policy: Policy<'a>,
    tree: Tree,
    /// Best first.
    library: Vec<Strategy>,
}

pub(crate) async fn run(search: &Search, root: Node) -> Result<()> {
    let settings = &search.settings.evo2;
    let tree = Tree::new(root.clone(), search.value(root.score));
    let mut evo2 = Evo2 {
        search,
        settings,
        policy: Policy::start(search).await?,
        tree,
        library: Vec::new(),
    };

    let trajectories = evo2.collect().await?;
    evo2.imitate(trajectories).await?;

    let (mut step, mut counterpart) = (0, None);
    while search.more() {
        if step % settings.steps == 0 {
            counterpart = evo2.policy.adapter().cloned();
        }
        evo2.reinforce(step, counterpart.as_ref()).await?;
        evo2.policy.release_earlier(counterpart.as_ref()).await?;
        step += 1;
    }
    Ok(())
}

impl Evo2<'_> {
    /// Edits freely, reflects on each result, and describes what comes of it for the library. Gives
    /// the Proposer's and the Reflector's valid trajectories that did no harm.
    async fn collect(&mut self) -> Result<[Vec<Rollout>; 2]> {
        let search = self.search;
        let adapter = self.policy.adapter().cloned();
        let (mut proposer, mut reflector) = (Vec::new(), Vec::new());
        let mut collected = 0;
        while collected < self.settings.collect && search.left() > 0 {
            let mut orders = Vec::new();
            for id in search.take(search.settings.batch.min(self.settings.collect - collected))? {
                let view = self.draw(&format!("collect/{id}")).await?;
                orders.push(self.order(id, &view, adapter.as_ref())?);
                collected += 1;
            }
            let mut nodes = Vec::new();
            for mut child in search.propose(orders).await? {
                nodes.extend(self.grow(&mut child, "collect", "A")?);
                proposer.push(Rollout {
                    turns: child.recovered.iter().cloned().collect(),
                    ..child.rollout()
                });
            }

            let mut views = Vec::new();
            for node in nodes.iter().take(self.reflections(nodes.len() as u64)) {
                views.push(
                    search
                        .view(node, &format!("collect/reflect/{}", node.id))
                        .await?,
                );
            }
            let label = format!("collect/{collected}");
            let outcomes = self
                .reflect_and_revise(&views, false, adapter.as_ref(), &label)
                .await?;
            for (place, (rollout, revised)) in outcomes.into_iter().enumerate() {
                nodes[place] = revised.unwrap_or_else(|| nodes[place].clone());
                reflector.push(rollout);
            }

            for strategy in try_join_all(nodes.iter().map(|node| self.describe(node)))
                .await?
                .into_iter()
                .flatten()
            {
                search.note("strategy", &strategy)?;
                self.library.push(strategy);
            }
            self.library.sort_by(|a, b| b.fitness.total_cmp(&a.fitness));
        }
        let is_good = |rollout: &Rollout| {
            rollout.reward >= 0.0 && !rollout.truncated && !rollout.turns.is_empty()
        };
        Ok([proposer, reflector].map(|role| role.into_iter().filter(is_good).collect()))
    }

    /// SFT. Each step takes one trajectory of each role.
    async fn imitate(&mut self, mut roles: [Vec<Rollout>; 2]) -> Result<()> {
        if !self.settings.train.sft() {
            return Ok(());
        }
        let mut rng = self.search.rng("sft");
        roles.iter_mut().for_each(|role| role.shuffle(&mut rng));
        for step in 0..self.settings.sft_steps {
            let one = |role: &Vec<Rollout>| {
                role.get(step % role.len().max(1))
                    .cloned()
                    .into_iter()
                    .collect()
            };
            let groups: [Vec<Rollout>; 2] = roles.each_ref().map(one);
            self.policy
                .step(Objective::Supervised, self.settings.optimiser(), &groups)
                .await?;
            self.policy.release_earlier(None).await?;
        }
        Ok(())
    }

    /// One GRPO step: a group from each role, and one update over both. Odd steps are
    /// directed, and offer the library.
    async fn reinforce(&mut self, step: u64, counterpart: Option<&Adapter>) -> Result<()> {
        let search = self.search;
        let directed = step % 2 == 1;

        let ids = search.take(self.settings.group)?;
        let mut view = self.draw(&format!("propose/{step}")).await?;
        if directed {
            view.directive = self
                .direct(&view, counterpart, &format!("direct/{step}"))
                .await?;
        }
        let orders = ids
            .map(|id| self.order(id, &view, self.policy.adapter()))
            .collect::<Result<_>>()?;
        let mut proposer = Vec::new();
        for mut child in search.propose(orders).await? {
            self.grow(
                &mut child,
                "proposer",
                if view.directive.is_some() { "B" } else { "A" },
            )?;
            proposer.push(child.rollout());
        }

        let mut reflector = Vec::new();
        let count = self.reflections(self.settings.reflections.unwrap_or(self.settings.group));
        if count > 0 {
            let label = format!("reflect/{step}");
            let views = vec![self.draw(&label).await?; count];
            let outcomes = self
                .reflect_and_revise(&views, directed, counterpart, &label)
                .await?;
            reflector.extend(outcomes.into_iter().map(|(rollout, _)| rollout));
        }

        if self.settings.train.grpo() {
            let average = Average::FixedLength(search.max_tokens());
            let objective = Objective::Clipped {
                low: CLIP,
                high: CLIP,
                average,
            };
            self.policy
                .step(
                    objective,
                    self.settings.optimiser(),
                    &[proposer, reflector].map(advantaged),
                )
                .await?;
        }
        Ok(())
    }

    /// Has the Reflector judge each view, and `editor` carry out its directives. Gives each
    /// reflection with its reward, and the node that it added.
    async fn reflect_and_revise(
        &mut self,
        views: &[View],
        with_library: bool,
        editor: Option<&Adapter>,
        label: &str,
    ) -> Result<Vec<(Rollout, Option<Node>)>> {
        let search = self.search;
        let offered = if with_library {
            self.library.len().min(self.settings.strategies)
        } else {
            0
        };
        let reflections = self.reflect(views, &self.library[..offered], label).await?;

        let directives = views
            .iter()
            .zip(&reflections)
            .filter(|(_, reflection)| reflection.directive.is_some());
        let directives: Vec<_> = directives.collect();
        let mut orders = Vec::new();
        for (id, (view, reflection)) in search.take(directives.len() as u64)?.zip(directives) {
            let mut view = View {
                directive: reflection.directive.clone(),
                ..view.clone()
            };
            if let (Some(directive), Some(donor)) = (&mut view.directive, &reflection.donor) {
                *directive += &format!(" Borrow this strategy: {}", donor.description);
            }
            let mut order = self.order(id, &view, editor)?;
            order.donor = reflection.donor.as_ref().map(|donor| donor.id);
            orders.push(order);
        }
        let mut children = search.propose(orders).await?.into_iter();

        let mut outcomes = Vec::new();
        for (view, reflection) in views.iter().zip(reflections) {
            let Reflection {
                action,
                directive,
                donor,
                turns,
                truncated,
                exchange,
            } = reflection;
            let mut child = directive.as_ref().and_then(|_| children.next());
            let (reward, node) = match &mut child {
                None => (
                    if action == Some(Action::Keep) {
                        0.0
                    } else {
                        INVALID
                    },
                    None,
                ),
                Some(child) => {
                    if child.rollout().reward > 0.0 && !self.has_evidence(&view.node, child).await?
                    {
                        child.record.reward = Some(0.0);
                    }
                    (child.rollout().reward, self.grow(child, "reflector", "B")?)
                }
            };
            search.note(
                "reflection",
                json!({
                    "candidate": view.node.id, "action": action, "directive": directive,
                    "donor": donor.map(|donor| donor.id), "child": child.map(|child| child.record.id),
                    "reward": reward, "exchange": exchange,
                }),
            )?;
            outcomes.push((
                Rollout {
                    turns,
                    reward,
                    advantage: 0.0,
                    truncated,
                },
                node,
            ));
        }
        Ok(outcomes)
    }

    /// Whether the revision did anything differently. If not, its gain is noise in the score.
    async fn has_evidence(&self, candidate: &Node, revised: &Child) -> Result<bool> {
        let items = self.search.items(Split::Validation);
        let before = self
            .search
            .services
            .evaluator
            .evaluate(&candidate.harness, items)
            .await?;
        let mut pairs = before.verdicts.iter().zip(&revised.evaluation.verdicts);
        Ok(pairs.any(|(old, new)| old.trace != new.trace || old.output != new.output))
    }

    /// How many of `wanted` reflections to make. Each may need an edit from the budget.
    fn reflections(&self, wanted: u64) -> usize {
        if self.settings.reflections == Some(0) {
            0
        } else {
            wanted.min(self.search.left()) as usize
        }
    }

    /// Draws a parent, and runs it for feedback.
    async fn draw(&self, label: &str) -> Result<View> {
        let parent = self.tree.draw(
            self.settings,
            &mut self.search.rng(&format!("parent/{label}")),
        );
        self.search.view(parent, label).await
    }

    fn order(&self, id: u64, view: &View, adapter: Option<&Adapter>) -> Result<Order> {
        let mut order = self.search.order(id, view)?.by(adapter);
        order.keep_prefix = true;
        Ok(order)
    }

    /// Commits `child`. Every new valid one joins the tree, even if it is worse than its parent.
    fn grow(&mut self, child: &mut Child, stage: &str, edit_type: &str) -> Result<Option<Node>> {
        child.record.details.extend([
            ("stage".into(), stage.into()),
            ("type".into(), edit_type.into()),
        ]);
        let node = self.search.commit(child)?;
        if let Some(node) = &node {
            self.tree
                .insert(node.clone(), self.search.value(node.score));
        }
        Ok(node)
    }
}

/// Sets each advantage to the reward less the group's mean, in which truncated samples count.
pub(crate) fn advantaged(mut group: Vec<Rollout>) -> Vec<Rollout> {
    let advantages = centred(
        &group
            .iter()
            .map(|rollout| rollout.reward)
            .collect::<Vec<_>>(),
    );
    group
        .iter_mut()
        .zip(advantages)
        .for_each(|(rollout, advantage)| rollout.advantage = advantage);
    group
}
