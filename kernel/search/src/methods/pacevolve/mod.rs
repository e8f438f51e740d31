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
mod island;
mod pool;
mod settings;

use coevo_core::Result;
use coevo_core::abi::Message;
use coevo_core::service::trainer::{self, Average};
use coevo_core::service::verifier::Split;
use coevo_core::text::cut;
use futures::future::try_join_all;
use serde_json::{Value, json};

use self::advisor::Advice;
use self::island::{Action, Island};
use self::pool::{Experiment, TEXT_BYTES};
pub use self::settings::{Objective, Settings, TrainOn};
use crate::prompt::{View, render};
use crate::propose::{Child, INVALID, Order, POLICY};
use crate::record::{Event, Outcome};
use crate::training::{Policy, Rollout};
use crate::{Node, Search};

pub(crate) const IMPLEMENTER: &str = "implementer";

struct PacEvolve<'a> {
    search: &'a Search,
    settings: &'a Settings,
    policy: Policy<'a>,
    islands: Vec<Island>,
    /// The fitness of the initial harness, and the one that earns the full reward.
    initial: f64,
    target: Option<f64>,
    last_idea: u64,
}

pub(crate) async fn run(search: &Search, root: Node) -> Result<()> {
    let (settings, manifest) = (&search.settings.pacevolve, search.manifest());
    let mut pace = PacEvolve {
        search,
        settings,
        policy: Policy::start(search).await?,
        islands: (0..settings.islands).map(|_| Island::new(&root)).collect(),
        initial: root.fitness,
        target: settings
            .target
            .or(manifest.perfect())
            .map(|score| manifest.direction.fitness(score)),
        last_idea: 0,
    };

    let mut step = 0;
    while search.more() {
        let alpha = advantage::alpha(
            settings.objective,
            step,
            step + search.left().div_ceil(settings.group),
        );
        let rollouts = pace.roll_out(search.take(settings.group)?).await?;
        let group = rollouts
            .into_iter()
            .map(|(advice, child)| pace.absorb(step, advice, child))
            .collect::<Result<_>>()?;
        pace.tend_islands(step).await?;
        pace.intervene(step)?;
        pace.reinforce(step, alpha, group).await?;
        step += 1;
    }
    Ok(())
}

impl PacEvolve<'_> {
    /// One rollout for each of `ids`, side by side, on the islands and weights as they are now.
    async fn roll_out(&self, ids: std::ops::Range<u64>) -> Result<Vec<(Advice, Child)>> {
        let search = self.search;
        let mut views = Vec::new();
        for id in ids {
            let parent = self.islands[self.home(id)]
                .parent(self.settings, &mut search.rng(&format!("parent/{id}")));
            views.push((id, search.view(parent, &id.to_string()).await?));
        }
        let advised = views
            .iter()
            .map(|(id, view)| self.advise(*id, view, &self.islands[self.home(*id)].pool));
        let advice = try_join_all(advised).await?;

        let drafts = views
            .iter()
            .zip(&advice)
            .map(|((id, view), advice)| self.implement(*id, view, advice));
        let (mut orders, drafts): (Vec<_>, Vec<_>) =
            try_join_all(drafts).await?.into_iter().unzip();
        let mut children = search
            .score_all(drafts, search.items(Split::Validation))
            .await?;
        for _ in 1..self.settings.evaluation_attempts {
            let mended = orders
                .iter_mut()
                .zip(children)
                .map(|(order, child)| self.mend(order.as_mut(), child));
            children = search
                .score_all(try_join_all(mended).await?, search.items(Split::Validation))
                .await?;
        }
        Ok(advice.into_iter().zip(children).collect())
    }

    /// The place of the island that the rollout `id` belongs to.
    fn home(&self, id: u64) -> usize {
        (id - 1) as usize % self.islands.len()
    }

    /// Has the implementer code the advisor's experiment. Unusable advice spends the proposal.
    async fn implement(
        &self,
        id: u64,
        view: &View,
        advice: &Advice,
    ) -> Result<(Option<Order>, Child)> {
        let (place, experiment) = match &advice.selection {
            Ok(selection) => selection,
            Err(fault) => {
                let mut child = Child::new(id, Some(view.node.clone()));
                (child.record.role, child.turns) = (Some(POLICY.into()), advice.turns.clone());
                child.reject(fault.outcome, &fault.reason);
                return Ok((None, child));
            }
        };
        let idea = &advice.pool.0[*place].description;
        let directive = if experiment.starts_with(idea.trim_end_matches('.')) {
            experiment.clone()
        } else {
            format!("{idea}\n{experiment}")
        };
        let mut order = self.search.order(
            id,
            &View {
                directive: Some(directive.trim().into()),
                ..view.clone()
            },
        )?;
        let sampling = self.search.request(IMPLEMENTER, Vec::new());
        (order.request.temperature, order.request.top_p) = (sampling.temperature, sampling.top_p);
        order.request.max_tokens = self
            .search
            .settings
            .prompt
            .max_tokens
            .or(sampling.max_tokens);
        (order.role, order.repairs) = (IMPLEMENTER, self.settings.compile_attempts - 1);
        Ok((Some(order.clone()), self.search.draft(order).await?))
    }

    /// Another draft for a `child` that failed when it ran. The implementer is shown how it fails
    /// on training items, since the failure itself was on validation.
    async fn mend(&self, order: Option<&mut Order>, child: Child) -> Result<Child> {
        let (Some(order), Some(harness), Some(turn), Outcome::Failed) = (
            order,
            &child.harness,
            child.turns.last(),
            child.record.outcome,
        ) else {
            return Ok(child);
        };
        let failed = Node {
            harness: harness.clone(),
            ..order.parent.clone()
        };
        let view = self
            .search
            .view(&failed, &format!("mend/{}", order.id))
            .await?;
        order.request.messages.extend([
            Message::new(
                "assistant",
                format!(
                    "{}{}",
                    turn.prefill,
                    crate::edit::without_reasoning(&turn.text)
                ),
            ),
            Message::new(
                "user",
                render(include_str!("../../prompts/pacevolve/mend.j2"), &view)?.trim(),
            ),
        ]);
        let mut mended = self.search.draft(order.clone()).await?;
        mended.record.exchanges.splice(..0, child.record.exchanges);
        Ok(mended)
    }

    /// Rewards and commits one rollout, and enters it in its island and its idea's history.
    fn absorb(&mut self, step: u64, advice: Advice, mut child: Child) -> Result<Rollout> {
        let (search, settings, id) = (self.search, self.settings, child.record.id);
        let (home, node, progress) = (self.home(id), search.node(&child), self.progress());
        let floor = settings.floor.map_or(self.initial, |floor| {
            search.manifest().direction.fitness(floor)
        });
        let earned = node
            .as_ref()
            .map(|node| advantage::progress(node.fitness, floor, self.target));
        let reward = earned.map_or(INVALID, |earned| {
            advantage::reward(earned, settings.reward_exponent)
        });

        let island = &mut self.islands[home];
        let mut details = json!({"step": step, "island": home, "advisor": advice.exchanges});
        for (place, idea) in advice.pool.0.into_iter().enumerate() {
            let entered = island.pool.add(idea);
            let idea = &mut island.pool.0[entered];
            if idea.id == 0 {
                self.last_idea += 1;
                idea.id = self.last_idea;
            }
            if let (Ok((chosen, text)), Some(parent)) = (&advice.selection, &child.parent)
                && *chosen == place
            {
                (
                    details["idea"],
                    details["description"],
                    details["experiment"],
                ) = (json!(idea.id), json!(idea.description), json!(text));
                let (text, outcome) = (cut(text, TEXT_BYTES).into(), child.record.outcome);
                let score = node.as_ref().map(|node| node.score);
                let experiment = Experiment {
                    candidate: id,
                    text,
                    outcome,
                    parent_score: parent.score,
                    score,
                };
                idea.record(experiment, node.as_ref().map(|node| node.fitness));
            }
        }
        island.iterate(node, settings, progress);

        details["momentum"] = island.momentum.into();
        child.record.details = details.as_object().cloned().unwrap_or_default();
        (child.record.reward, child.record.adapter) =
            (Some(reward), self.policy.adapter().cloned());
        search.commit(&child)?;
        let truncated = advice
            .selection
            .is_err_and(|fault| fault.outcome == Outcome::Truncated);
        Ok(Rollout {
            turns: advice.turns,
            reward,
            advantage: 0.0,
            truncated,
        })
    }

    /// How far a harness has come from the initial one towards the target.
    fn progress(&self) -> impl Fn(&Node) -> f64 + use<> {
        let (initial, target) = (self.initial, self.target);
        move |node| advantage::progress(node.fitness, initial, target)
    }

    /// Tidies each pool, and takes snapshots. Ideas that come back from a backtrack, like those of
    /// a crossover, are on offer for a step before they can be pruned.
    async fn tend_islands(&mut self, step: u64) -> Result<()> {
        let pools = self.islands.iter().enumerate();
        let pools =
            try_join_all(pools.map(|(place, island)| {
                self.tidied(island.pool.clone(), format!("{step}/{place}"))
            }))
            .await?;
        for (place, (island, pool)) in self.islands.iter_mut().zip(pools).enumerate() {
            island.pool = pool;
            island.snapshot_if_improved();
            island.end_detour(self.settings);
            let (best, Island { momentum, pool, .. }) = (island.best(), &*island);
            let state = json!({
                "step": step, "island": place, "best": best.id, "score": best.score, "momentum": momentum, "pool": pool,
            });
            self.search.note("island", state)?;
        }
        Ok(())
    }

    /// Each island that has stalled backtracks, or takes the ideas of another.
    fn intervene(&mut self, step: u64) -> Result<()> {
        let progress: Vec<_> = self
            .islands
            .iter()
            .map(Island::best)
            .map(self.progress())
            .collect();
        for place in 0..self.islands.len() {
            if !self.islands[place].has_stalled(self.settings) {
                continue;
            }
            let mut rng = self.search.rng(&format!("intervene/{step}/{place}"));
            match island::action(&progress, place, &mut rng) {
                Action::Backtrack => {
                    let (snapshot, node) = self.islands[place].backtrack(self.settings, &mut rng);
                    let event = json!({"step": step, "island": place, "snapshot": snapshot, "candidate": node.id});
                    self.search.note("backtrack", event)?;
                }
                Action::Crossover(donor) => {
                    let pool = self.islands[donor].best_snapshot().pool.clone();
                    let ideas: Vec<_> = pool.0.iter().map(|idea| idea.id).collect();
                    self.search.note(
                        "crossover",
                        json!({"step": step, "island": place, "donor": donor, "ideas": ideas}),
                    )?;
                    self.islands[place].cross_over(pool);
                }
            }
        }
        Ok(())
    }

    /// One update of the advisor. A collapsed group keeps advantages of zero, and so is skipped.
    async fn reinforce(&mut self, step: u64, alpha: f64, mut group: Vec<Rollout>) -> Result<()> {
        let rewards: Vec<_> = group.iter().map(|rollout| rollout.reward).collect();
        let advantages = advantage::advantages(&rewards, alpha, self.settings);
        self.search.note(
            "step",
            json!({"step": step, "alpha": alpha, "rewards": rewards, "advantages": advantages}),
        )?;
        group
            .iter_mut()
            .zip(advantages.unwrap_or_default())
            .for_each(|(rollout, advantage)| rollout.advantage = advantage);

        let Settings {
            clip_low: low,
            clip_high: high,
            ..
        } = *self.settings;
        let objective = trainer::Objective::Clipped {
            low,
            high,
            average: Average::Tokens,
        };
        self.policy
            .step(objective, self.settings.optimiser(), &[group])
            .await?;
        self.policy.release_earlier(None).await
    }
}

/// The interventions, and each island as the last step left it.
pub(crate) fn highlights(events: &[Event]) -> Vec<String> {
    let count = |kind| events.iter().filter(|event| event.kind == kind).count();
    let (steps, backtracks, crossovers) = (count("step"), count("backtrack"), count("crossover"));
    let mut lines = vec![format!(
        "{steps} step(s), {backtracks} backtrack(s), {crossovers} crossover(s)"
    )];
    let islands: Vec<Value> = Event::read(events, "island");
    let last_step = islands
        .iter()
        .filter(|island| Some(&island["step"]) == islands.last().map(|last| &last["step"]));
    for island in last_step.take(8) {
        let [score, momentum] =
            ["score", "momentum"].map(|key| island[key].as_f64().unwrap_or_default());
        let winner = island["pool"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|idea| idea["best"] == island["score"]);
        let idea = winner
            .and_then(|idea| idea["description"].as_str())
            .map(|idea| format!(", by: {idea}"));
        lines.push(format!(
            "island {}: momentum {momentum:.4}, best {score:.4}{}",
            island["island"],
            idea.unwrap_or_default()
        ));
    }
    lines
}
