//! The race: drafts run on growing blocks of validation items, and those that lag are dropped.
//!
//! The drafts of one group meet the items in one seeded order, and each block is finished before
//! anything is decided. So the result does not depend on the number of workers.

use std::collections::BTreeMap;

use coevo_core::Result;
use coevo_core::evaluate::Evaluation;
use coevo_core::service::verifier::Split;
use futures::future::try_join_all;
use rand::seq::SliceRandom;

use super::items::handles;
use super::score::{is_usable, why_failed};
use super::{Child, Item, Merit, Node, Rival, Search};
use crate::record::{Outcome, Screening};

/// The items of the first block. Each later block doubles the items that have run. Blocks are
/// joined until the task's aggregate can compare harnesses on them.
pub const FIRST_BLOCK: usize = 20;

/// By how many standard errors a harness has to lead or lag for that to count as clear.
const MARGIN: f64 = 1.25;

/// Where cost is weighed, a difference of this many doublings, about a tenth, is not yet clear.
const COST_MARGIN: f64 = 0.14;

/// What a draft has to show after each block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bar {
    /// It is not clearly behind its rival.
    NotBehind,
    /// It is clearly ahead. One that is level becomes a [`Search::stepping_stone`].
    Ahead,
}

/// How one harness stands against another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Position {
    Behind,
    Level,
    Ahead,
}

/// What a whole score of a harness is expected to show, from the items that it has run on.
#[derive(Clone, Debug)]
pub(super) struct Estimate {
    pub merit: Merit,
    pub metrics: BTreeMap<String, f64>,
}

pub(super) struct Race<'a> {
    search: &'a Search,
    /// The validation items, in the order in which they run.
    order: Vec<Item>,
    /// How many of them have run after each block but the last.
    ends: Vec<usize>,
    /// Unset where each draft races its parent.
    best: Option<Node>,
    bar: Bar,
}

/// What a harness has done so far.
struct Showing {
    id: u64,
    evaluation: Evaluation,
    merit: Merit,
}

impl<'a> Race<'a> {
    pub fn new(search: &'a Search, drafts: &[Child], best: Option<Node>, bar: Bar) -> Result<Self> {
        let first_id = drafts.first().map_or(0, |draft| draft.record.id);
        let mut order = search.validation().to_vec();
        order.shuffle(&mut search.rng(&format!("race/{first_id}")));
        let faces_best = search.settings.chosen().rival() == Rival::Best;
        let verifier = search.services.evaluator.verifier();
        let mut ends = Vec::new();
        let mut end = FIRST_BLOCK;
        while end < order.len() {
            if !ends.is_empty() || verifier.can_compare_on(&handles(&order[..end]))? {
                ends.push(end);
            }
            end *= 2;
        }
        Ok(Self {
            search,
            order,
            ends,
            best: best.filter(|_| faces_best),
            bar,
        })
    }

    /// Rewards `draft` by its gain over its parent on the first block, however far it then gets.
    /// A reward from the block at which it was dropped would be biased low.
    pub async fn reward_on_draw(&self, draft: &mut Child) -> Result<()> {
        let end = self.ends.first().copied().unwrap_or(self.order.len());
        let draw = &self.order[..end];
        if let Some(parent) = draft.parent.clone()
            && let Some(own) = self.run_draft(draft, draw).await?
            && let Some(of_parent) = self.run_node(&parent, draw).await?
        {
            let after = own.merit.fitness;
            let before = of_parent.merit.fitness;
            draft.record.reward = Some(self.search.value(after) - self.search.value(before));
            draft.rewarded_fitness = Some(parent.fitness + after - before);
            draft.rewarded_items = draw.into();
            draft.is_reward_final = true;
        }
        Ok(())
    }

    /// Drops each of `drafts` that misses the bar after some block. The last block is not run here.
    pub async fn run(&self, mut drafts: Vec<&mut Child>) -> Result<()> {
        for end in &self.ends {
            let items = &self.order[..*end];
            let running = drafts.iter_mut().map(|draft| self.run_draft(draft, items));
            let showings = try_join_all(running).await?;
            let leader = self.leader(&showings);
            for (draft, own) in drafts.iter_mut().zip(&showings) {
                if let Some(own) = own {
                    self.judge(draft, own, leader, items).await?;
                }
            }
        }
        Ok(())
    }

    /// The first of the fittest drafts, where they race each other.
    fn leader<'s>(&self, showings: &'s [Option<Showing>]) -> Option<&'s Showing> {
        self.best.as_ref()?;
        let last_first = showings.iter().flatten().rev();
        last_first.max_by(|a, b| a.merit.fitness.total_cmp(&b.merit.fitness))
    }

    /// Drops `draft` unless its `own` showing on `items` clears the bar.
    async fn judge(
        &self,
        draft: &mut Child,
        own: &Showing,
        leader: Option<&Showing>,
        items: &[Item],
    ) -> Result<()> {
        let Some(rival) = self.best.clone().or_else(|| draft.parent.clone()) else {
            return Ok(());
        };
        let Some(of_rival) = self.run_node(&rival, items).await? else {
            return Ok(());
        };
        let position = self.position(own, &of_rival, items).await?;
        if position == Position::Behind || self.cannot_catch_up(own, &rival) {
            self.search.screen_out(draft, own.beside(&of_rival));
        } else if let Some(leader) = leader
            && self.position(own, leader, items).await? == Position::Behind
        {
            self.search.screen_out(draft, own.beside(leader));
        } else if position == Position::Level && self.bar == Bar::Ahead {
            self.search.screen_out(draft, own.beside(&of_rival));
            draft.record.reason += "; that is level, so later edits may build on it";
            let score = rival.score + own.merit.score - of_rival.merit.score;
            let score = self.search.within_range(score);
            draft.estimate = Some(Estimate {
                merit: self.search.merit(score, own.merit.usage),
                metrics: own.evaluation.metrics(),
            });
        }
        Ok(())
    }

    /// A paired comparison on `items`.
    async fn position(&self, own: &Showing, other: &Showing, items: &[Item]) -> Result<Position> {
        let standard_error = self.standard_error(own, other, items).await?;
        let margin = MARGIN * standard_error + COST_MARGIN * self.search.settings.cost_weight;
        let lead = own.merit.fitness - other.merit.fitness;
        Ok(if lead < -margin {
            Position::Behind
        } else if lead > margin {
            Position::Ahead
        } else {
            Position::Level
        })
    }

    /// That of the difference between two showings. It shrinks as fewer items are left that could
    /// change the difference.
    async fn standard_error(&self, own: &Showing, other: &Showing, items: &[Item]) -> Result<f64> {
        let own = &own.evaluation;
        let other = &other.evaluation;
        let count = items.len() as f64;
        let share_left = 1.0 - count / self.order.len() as f64;
        let evaluator = &self.search.services.evaluator;
        if !evaluator.is_mean() {
            let error = evaluator
                .resampled_error(&handles(items), own, other)
                .await?;
            return Ok(error.unwrap_or(f64::INFINITY) * share_left.sqrt());
        }
        let mut squares = 0.0;
        for (a, b) in own.verdicts.iter().zip(&other.verdicts) {
            squares += (self.search.fitness_of(a) - self.search.fitness_of(b)).powi(2);
        }
        Ok((squares * share_left).sqrt() / count)
    }

    /// Whether a perfect score on every item that is left would not reach the score of `rival`.
    /// Only a mean has such a bound.
    fn cannot_catch_up(&self, own: &Showing, rival: &Node) -> bool {
        /// Rounding must not drop a harness that could tie.
        const TOLERANCE: f64 = 1e-9;
        let search = self.search;
        let is_mean = search.services.evaluator.is_mean();
        let Some(perfect) = search.perfect_score().filter(|_| is_mean) else {
            return false;
        };
        let share_run = own.evaluation.verdicts.len() as f64 / self.order.len() as f64;
        let at_most = share_run * own.merit.score + (1.0 - share_run) * perfect;
        let shortfall = search.fitness(rival.score - at_most);
        search.settings.cost_weight == 0.0 && shortfall > TOLERANCE * perfect.abs().max(1.0)
    }

    /// Runs a draft that is still valid on `items`. It has failed if that leaves it without a
    /// score, or if it ran to its end on none of them.
    async fn run_draft(&self, draft: &mut Child, items: &[Item]) -> Result<Option<Showing>> {
        let Some(harness) = draft.valid_harness() else {
            return Ok(None);
        };
        let evaluation = self.search.evaluate_until_failure(harness, items).await?;
        if is_usable(&evaluation) {
            return Ok(self.showing(draft.record.id, evaluation));
        }
        draft.reject(Outcome::Failed, &why_failed(&evaluation, "items"));
        draft.set_evaluation(evaluation);
        Ok(None)
    }

    /// What `node` did on `items`. The journal holds that.
    async fn run_node(&self, node: &Node, items: &[Item]) -> Result<Option<Showing>> {
        let evaluation = self.search.evaluate(&node.harness, items).await?;
        Ok(self.showing(node.id, evaluation))
    }

    fn showing(&self, id: u64, evaluation: Evaluation) -> Option<Showing> {
        Some(Showing {
            id,
            merit: self.search.merit_of(&evaluation)?,
            evaluation,
        })
    }
}

impl Showing {
    fn beside(&self, rival: &Self) -> Screening {
        Screening {
            split: Split::Validation,
            items: self.evaluation.verdicts.len() as u64,
            score: self.merit.score,
            rival: rival.id,
            rival_score: rival.merit.score,
        }
    }
}
