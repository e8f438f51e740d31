//! PACEvolve++: a trained advisor chooses experiments, and a frozen implementer codes them.
//!
//! Departures from the published method:
//!
//! - Steps go on until the budget is spent, and the mixing schedule spans that many.
//! - Islands take rollouts in turn, and keep only the harnesses that a tournament can draw.
//! - A snapshot is taken when an island improves. Interventions wait for the end of a step.
//! - The advisor trains a LoRA adapter. A remote advisor is not trained.
//! - A local advisor chooses by log-probability, and its pool is consolidated by results alone.
//! - Without a target or a range, progress is measured against the size of the initial score.

mod advantage;
mod advisor;
mod implementer;
mod island;
mod pool;
mod report;
mod settings;
mod tidy;
mod work;

use std::ops::Range;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::trainer::{Average, Lora, Objective};
use coevo_core::text::cut;
use futures::future::try_join_all;
use serde_json::json;

use self::advantage::Scale;
use self::advisor::Advice;
use self::island::{Intervention, Island};
use self::pool::{Experiment, TEXT_BYTES};
pub use self::settings::{Estimator, Settings, TrainOn};
use super::SearchMethod;
use crate::estimate::{Counter, Work};
use crate::record::{Event, Outcome};
use crate::search::{Child, INVALID_REWARD, Node, POLICY, Policy, Rival, Rollout, Search};
use crate::templates::NamedPrompts;

/// The role that codes the advisor's experiments.
const IMPLEMENTER: &str = "implementer";

const PROMPTS: NamedPrompts = &[
    (
        "pacevolve/consolidate",
        include_str!("../../prompts/pacevolve/consolidate.j2"),
    ),
    (
        "pacevolve/ideas",
        include_str!("../../prompts/pacevolve/ideas.j2"),
    ),
    (
        "pacevolve/mend",
        include_str!("../../prompts/pacevolve/mend.j2"),
    ),
    (
        "pacevolve/novelty",
        include_str!("../../prompts/pacevolve/novelty.j2"),
    ),
    (
        "pacevolve/pool",
        include_str!("../../prompts/pacevolve/pool.j2"),
    ),
    (
        "pacevolve/select",
        include_str!("../../prompts/pacevolve/select.j2"),
    ),
    (
        "pacevolve/summarise",
        include_str!("../../prompts/pacevolve/summarise.j2"),
    ),
    ("pacevolve/idea-prefill", "Idea: {{ opening }}"),
    ("pacevolve/novelty-prefill", "Proposal 1:"),
    ("pacevolve/novelty-new", " new"),
    ("pacevolve/novelty-same", " same"),
    ("pacevolve/choice-prefill", "Choice:"),
    (
        "pacevolve/experiment-prefill",
        "{{ chosen }}\nExperiment: {{ opening }}",
    ),
    ("pacevolve/summary-prefill", "Summary:"),
    (
        "pacevolve/summary-fallback",
        "{{ summary }} {{ count }} experiments were run.",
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

    fn roles(&self) -> Vec<&'static str> {
        vec![POLICY, IMPLEMENTER]
    }

    fn lora(&self) -> Option<Lora> {
        (self.objective != Estimator::None).then(|| Lora {
            rank: self.lora_rank,
            alpha: self.lora_alpha.unwrap_or(self.lora_rank as f64),
            targets: self.lora_targets.clone(),
        })
    }

    fn rival(&self) -> Rival {
        Rival::Parent
    }

    fn plan(&self, _shared: &crate::Settings, trainable: bool) -> Vec<String> {
        self.describe(trainable)
    }

    fn work(&self, counter: &Counter<'_>) -> Result<Work> {
        Ok(self.count_work(counter))
    }

    async fn run(&self, search: &Search, root: Node) -> Result<()> {
        let mut pace = PacEvolve::start(search, self, &root).await?;
        let mut step = 0;
        while search.has_budget() {
            for node in search.take_added().await? {
                for island in &mut pace.islands {
                    island.admit(node.clone(), self.elites);
                }
            }
            let steps = step + search.budget_left().div_ceil(self.group);
            let alpha = advantage::alpha(self.objective, step, steps);
            let mut group = Vec::new();
            for (advice, child) in pace.roll_out(search.take_ids(self.group)?).await? {
                group.push(pace.commit(step, advice, child)?);
            }
            pace.tend_islands(step).await?;
            pace.intervene(step)?;
            pace.reinforce(step, alpha, group).await?;
            step += 1;
        }
        Ok(())
    }

    fn highlights(&self, events: &[Event]) -> Vec<String> {
        report::highlights(events)
    }
}

struct PacEvolve<'a> {
    search: &'a Search,
    settings: &'a Settings,
    policy: Policy<'a>,
    islands: Vec<Island>,
    /// Measures an island's progress, from the initial harness.
    progress_scale: Scale,
    /// Measures a rollout's reward, from `floor`.
    reward_scale: Scale,
    last_idea_id: u64,
}

impl<'a> PacEvolve<'a> {
    async fn start(search: &'a Search, settings: &'a Settings, root: &Node) -> Result<Self> {
        let target = settings.target.or(search.perfect_score());
        let target = target.map(|score| search.fitness(score));
        let floor = settings.floor.map(|score| search.fitness(score));
        Ok(Self {
            search,
            settings,
            policy: Policy::start(search).await?,
            islands: (0..settings.islands).map(|_| Island::new(root)).collect(),
            progress_scale: Scale {
                start: root.fitness,
                target,
            },
            reward_scale: Scale {
                start: floor.unwrap_or(root.fitness),
                target,
            },
            last_idea_id: 0,
        })
    }

    /// One rollout for each of `ids`, side by side, on the islands and weights as they are now.
    async fn roll_out(&self, ids: Range<u64>) -> Result<Vec<(Advice, Child)>> {
        let mut views = Vec::new();
        for id in ids.clone() {
            let mut rng = self.search.rng(&format!("parent/{id}"));
            let parent = self.islands[self.island_of(id)].parent(self.settings, &mut rng);
            views.push(
                self.search
                    .view_for(id, parent, &self.search.scope())
                    .await?,
            );
        }
        let mut advising = Vec::new();
        for (id, view) in ids.clone().zip(&views) {
            advising.push(self.advise(id, view, &self.islands[self.island_of(id)].pool));
        }
        let advice = try_join_all(advising).await?;
        let children = self.implement_all(ids, &views, &advice).await?;
        Ok(advice.into_iter().zip(children).collect())
    }

    /// The index of the island that the rollout `id` belongs to.
    fn island_of(&self, id: u64) -> usize {
        (id - 1) as usize % self.islands.len()
    }

    /// Rewards and commits one rollout, and enters it in its island and its idea's history.
    fn commit(&mut self, step: u64, advice: Advice, mut child: Child) -> Result<Rollout> {
        let node = self.search.node(&child);
        let reward = match child.rewarded_fitness {
            Some(fitness) => {
                let progress = self.reward_scale.progress(fitness);
                advantage::reward(progress, self.settings.reward_exponent)
            }
            None => INVALID_REWARD,
        };
        let index = self.island_of(child.record.id);
        child.set_detail("step", step);
        child.set_detail("island", index);
        child.set_detail("advisor", &advice.exchanges);
        child.record.refused = child.record.refused.take().or(advice.refused.clone());
        self.enter_ideas(index, &advice, &mut child, node.as_ref());

        let island = &mut self.islands[index];
        island.iterate(node, self.settings, self.progress_scale);
        child.set_detail("momentum", island.momentum);
        child.record.reward = Some(reward);
        child.record.adapter = self.policy.adapter();
        self.search.commit(&child)?;

        let fault = advice.selection.err();
        Ok(Rollout {
            turns: advice.turns,
            reward,
            advantage: 0.0,
            invalid: child.is_penalised(),
            truncated: fault.is_some_and(|fault| fault.outcome == Outcome::Truncated),
        })
    }

    /// Adds the ideas of `advice` to an island's pool, and `child` to the chosen idea's history.
    fn enter_ideas(
        &mut self,
        island: usize,
        advice: &Advice,
        child: &mut Child,
        node: Option<&Node>,
    ) {
        let pool = &mut self.islands[island].pool;
        for (index, idea) in advice.pool.ideas.iter().enumerate() {
            let idea = pool.add(idea.clone());
            if idea.is_new() {
                self.last_idea_id += 1;
                idea.id = self.last_idea_id;
            }
            if let Ok(selection) = &advice.selection
                && selection.idea_index == index
                && let Some(parent) = &child.parent
            {
                let experiment = Experiment {
                    candidate: child.record.id,
                    text: cut(&selection.experiment, TEXT_BYTES).into(),
                    outcome: child.record.outcome,
                    parent_score: parent.score,
                    score: node.map(|node| node.score),
                };
                idea.record(experiment, node.map(|node| node.fitness));
                child.set_detail("idea", idea.id);
                child.set_detail("description", &idea.description);
                child.set_detail("experiment", &selection.experiment);
            }
        }
    }

    /// Tidies each pool, and takes snapshots. Ideas that come back from a backtrack, like those of
    /// a crossover, are on offer for a step before they can be pruned.
    async fn tend_islands(&mut self, step: u64) -> Result<()> {
        let mut tidying = Vec::new();
        for (index, island) in self.islands.iter().enumerate() {
            tidying.push(self.tidied(island.pool.clone(), format!("{step}/{index}")));
        }
        let pools = try_join_all(tidying).await?;
        for (index, pool) in pools.into_iter().enumerate() {
            let island = &mut self.islands[index];
            island.pool = pool;
            island.snapshot_if_improved();
            island.end_backtrack_if_due(self.settings);
            let state = json!({
                "step": step,
                "island": index,
                "best": island.best().id,
                "score": island.best().score,
                "momentum": island.momentum,
                "pool": island.pool,
            });
            self.search.record_event("island", state)?;
        }
        Ok(())
    }

    /// Each island that has stalled backtracks, or takes the ideas of another.
    fn intervene(&mut self, step: u64) -> Result<()> {
        let progress_of = |island: &Island| self.progress_scale.progress(island.best().fitness);
        let progress: Vec<_> = self.islands.iter().map(progress_of).collect();
        for index in 0..self.islands.len() {
            if !self.islands[index].has_stalled(self.settings) {
                continue;
            }
            let mut rng = self.search.rng(&format!("intervene/{step}/{index}"));
            match Intervention::draw(&progress, index, &mut rng) {
                Intervention::Backtrack => {
                    let (snapshot, node) = self.islands[index].backtrack(self.settings, &mut rng);
                    let event = json!({
                        "step": step,
                        "island": index,
                        "snapshot": snapshot,
                        "candidate": node.id,
                    });
                    self.search.record_event("backtrack", event)?;
                }
                Intervention::Crossover { donor } => {
                    let pool = self.islands[donor].best_snapshot().pool.clone();
                    let ids: Vec<_> = pool.ideas.iter().map(|idea| idea.id).collect();
                    let event = json!({
                        "step": step,
                        "island": index,
                        "donor": donor,
                        "ideas": ids,
                    });
                    self.search.record_event("crossover", event)?;
                    self.islands[index].cross_over(pool);
                }
            }
        }
        Ok(())
    }

    /// One update of the advisor. A collapsed group keeps advantages of zero, and so is skipped.
    async fn reinforce(&mut self, step: u64, alpha: f64, mut group: Vec<Rollout>) -> Result<()> {
        let rewards: Vec<_> = group.iter().map(|rollout| rollout.reward).collect();
        let advantages = advantage::advantages(&rewards, alpha, self.settings);
        let event = json!({
            "step": step,
            "alpha": alpha,
            "rewards": rewards,
            "advantages": advantages,
        });
        self.search.record_event("step", event)?;
        for (rollout, advantage) in group.iter_mut().zip(advantages.unwrap_or_default()) {
            rollout.advantage = advantage;
        }

        let objective = Objective::Clipped {
            low: self.settings.clip_low,
            high: self.settings.clip_high,
            average: Average::Tokens,
        };
        let optimiser = self.settings.optimiser();
        self.policy.step(objective, optimiser, &[group]).await?;
        self.policy.release_earlier(None).await
    }
}
