//! GEPA: reflective edits of parents that are drawn from a Pareto front over the validation items.
//!
//! Departures from the published method, as the `gepa` package 0.1.4 has it:
//!
//! - It edits a harness, and not a set of named prompts. An edit may change any part, where GEPA
//!   changes one prompt at a time, in turn. The parts of a merge are blocks and files.
//! - The request is the one that all methods share, with its repair turns and its feedback level.
//! - No harness runs twice on an item, and one that was seen before does not join the pool again.
//! - A long run of perfect minibatches ends the search. The package goes on until its calls are
//!   spent, but here the budget counts proposals, and such a run makes none.
//! - A merge does not need five validation items, and one that gives a known harness is not tried.

mod merge;
mod minibatch;
mod pool;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::evaluate::Evaluation;
use coevo_core::service::verifier::{Split, Verdict};
use coevo_core::{Error, Harness, Result};
use serde::{Deserialize, Serialize};

use self::merge::Merge;
use self::minibatch::Minibatches;
use self::pool::{Member, Pool};
use super::SearchMethod;
use crate::Screen;
use crate::estimate::{Counter, Range, Work};
use crate::record::Screening;
use crate::search::{Attempts, Child, Item, Node, POLICY, Rival, Scope, Search};
use crate::settings::Table;
use crate::templates::NamedPrompts;

const PROMPTS: NamedPrompts = &[("gepa/stance", include_str!("../../prompts/gepa/stance.j2"))];

/// The search ends after this many epochs' worth of perfect minibatches in a row. Two are sure to
/// hold one whole epoch.
const PERFECT_EPOCHS: usize = 2;
/// It takes at least this many, so that with few training items many parents are still drawn.
const FEWEST_PERFECT_MINIBATCHES: usize = 100;

/// `[search.gepa]`. The defaults are the package's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Training items that a proposer is shown, and on which its child must beat the parent.
    pub minibatch: usize,
    pub parents: Parents,
    /// Whether a merge is looked for after each child that joins the pool.
    pub merge: bool,
    /// The most merges that may pass their trial, and so be validated.
    pub max_merges: u64,
}

/// How a parent is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Parents {
    /// From the Pareto front, by the number of validation items on which it is best.
    Pareto,
    /// The run's best harness.
    Best,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            minibatch: 3,
            parents: Parents::Pareto,
            merge: false,
            max_merges: 5,
        }
    }
}

#[async_trait]
impl SearchMethod for Settings {
    fn prompts(&self) -> NamedPrompts {
        PROMPTS
    }

    fn validate(&self) -> Result<()> {
        Table("search.gepa").require_nonzero("minibatch", self.minibatch as u64)
    }

    fn default_screen(&self) -> Screen {
        Screen::None
    }

    /// The front needs harnesses that are behind the best.
    fn rival(&self) -> Rival {
        Rival::Parent
    }

    fn plan(&self, _shared: &crate::Settings, _trainable: bool) -> Vec<String> {
        let parent = match self.parents {
            Parents::Pareto => "a parent from the Pareto front",
            Parents::Best => "the best harness",
        };
        let mut lines = vec![
            format!("each edits {parent}, one at a time"),
            format!(
                "validate a child only if it beats its parent on {} training items",
                self.minibatch
            ),
        ];
        if self.merge {
            lines.push(format!("validate up to {} merges", self.max_merges));
        }
        lines
    }

    fn work(&self, counter: &Counter<'_>) -> Result<Work> {
        let budget = counter.budget();
        let minibatch = counter.train().min(self.minibatch as f64);
        let merges = if self.merge {
            budget.min(self.max_merges as f64)
        } else {
            0.0
        };
        // Where minibatches can be perfect, each parent may come to run on every training item.
        let for_parents = match counter.search.perfect_score() {
            Some(_) => (budget + merges) * counter.train(),
            None => budget * minibatch,
        };
        let for_child = counter.usual_drafting() + minibatch + counter.validation();
        let mut most = for_parents + budget * for_child + merges * counter.validation();
        if self.merge {
            most += budget * merge::TRIAL_ITEMS as f64;
        }
        Ok(Work {
            item_runs: Range::new(counter.first_feedback(minibatch), most),
            conversations: vec![counter.edits(POLICY, Range::exactly(budget))],
        })
    }

    fn admit(&self, search: &Search, _initial: &Harness) -> Result<()> {
        if search.train().is_empty() {
            return Err(
                Error::input("gepa needs training items, and there are none")
                    .hint("set `data.train` to 1 or more"),
            );
        }
        Ok(())
    }

    async fn run(&self, search: &Search, root: Node) -> Result<()> {
        let mut evolution = Evolution {
            search,
            settings: self,
            pool: Pool::default(),
            minibatches: Minibatches::new(search.train().len(), self.minibatch),
            merges_passed: 0,
            known: HashSet::new(),
        };
        evolution.join(root, &[]).await?;
        while search.has_budget() {
            for added in search.take_added().await? {
                evolution.join(added, &[]).await?;
            }
            for id in search.take_ids(1)? {
                let has_joined = evolution.mutate(id).await?;
                if has_joined && self.merge && evolution.merges_passed < self.max_merges {
                    evolution.merge(id).await?;
                }
            }
        }
        Ok(())
    }
}

struct Evolution<'a> {
    search: &'a Search,
    settings: &'a Settings,
    pool: Pool,
    minibatches: Minibatches,
    merges_passed: u64,
    /// The hashes of the pool's harnesses, and of every merge that was tried. It is never iterated.
    known: HashSet<String>,
}

/// A parent, and training items on which it has something to learn.
struct Lesson {
    /// The parent's index in the pool.
    parent: usize,
    items: Vec<Item>,
}

impl Evolution<'_> {
    /// Makes the proposal `id`, and says whether its child joined the pool.
    async fn mutate(&mut self, id: u64) -> Result<bool> {
        let search = self.search;
        let Lesson { parent, items } = self.draw_lesson(id).await?;
        let node = &self.pool.members[parent].node;

        // GEPA shows its proposer no other attempt.
        let scope = Scope {
            attempts: Attempts::None,
            ..search.scope()
        };
        let label = id.to_string();
        let mut view = search.view_on(node, &scope, &items, &label).await?;
        view.stance = search.templates.text("gepa/stance")?.trim().into();
        let mut child = search.draft(search.edit_request(id, &view)?).await?;
        child.set_detail("stage", "mutation");

        let child = self
            .try_on(child, node, &items, Split::Train, f64::gt)
            .await?;
        self.validate_and_commit(child, &[parent]).await
    }

    /// Draws parents and minibatches, until a parent is not perfect on its minibatch.
    async fn draw_lesson(&mut self, id: u64) -> Result<Lesson> {
        let search = self.search;
        let mut rng = search.rng(&format!("gepa/lesson/{id}"));
        let limit = FEWEST_PERFECT_MINIBATCHES.max(PERFECT_EPOCHS * self.minibatches.per_epoch());
        for _ in 0..limit {
            let parent = match self.settings.parents {
                Parents::Pareto => self.pool.draw_from_front(&mut rng),
                Parents::Best => self.best(),
            };
            let items = pick(search.train(), &self.minibatches.deal(&mut rng));
            let harness = &self.pool.members[parent].node.harness;
            if !self.is_perfect(&search.evaluate(harness, &items).await?) {
                return Ok(Lesson { parent, items });
            }
            tracing::debug!(id, "skipped a minibatch on which the parent is perfect");
        }
        Err(Error::stopped(format!(
            "gepa's parents were perfect on {limit} minibatches in a row, so the training items \
             have nothing more to teach"
        )))
    }

    /// The index in the pool of the run's best harness.
    fn best(&self) -> usize {
        let best = self.search.best();
        best.and_then(|best| self.pool.index_of(best.id))
            .unwrap_or(0)
    }

    fn is_perfect(&self, evaluation: &Evaluation) -> bool {
        let mut scores = evaluation.verdicts.iter().map(|verdict| verdict.score);
        scores.all(|score| score.is_some_and(|score| self.search.is_perfect(score)))
    }

    /// Looks for a merge after the proposal `id`, and tries it on a few validation items.
    async fn merge(&mut self, id: u64) -> Result<()> {
        let search = self.search;
        let mut rng = search.rng(&format!("gepa/merge/{id}"));
        let weight = |ancestor: &Member| search.value(ancestor.node.fitness);
        let is_wanted = |harness: &Harness| !self.known.contains(&harness.sha256());
        let Some(Merge {
            harness,
            stronger,
            weaker,
            ancestor,
        }) = merge::find(&self.pool, &mut rng, weight, is_wanted)
        else {
            return Ok(());
        };
        self.known.insert(harness.sha256());

        let strong = &self.pool.members[stronger];
        let weak = &self.pool.members[weaker];
        let mut child = search.assemble(&strong.node, Arc::new(harness));
        child.record.donor = Some(weak.node.id);
        child.set_detail("stage", "merge");
        child.set_detail("ancestor", self.pool.members[ancestor].node.id);

        let trial = merge::trial_items(&strong.by_item, &weak.by_item, &mut rng);
        let items = pick(search.validation(), &trial);
        for parent in [strong, weak] {
            let rival = &parent.node;
            child = self
                .try_on(child, rival, &items, Split::Validation, f64::ge)
                .await?;
        }
        if child.valid_harness().is_some() {
            self.merges_passed += 1;
        }
        self.validate_and_commit(child, &[stronger, weaker]).await?;
        Ok(())
    }

    /// Drops `child` unless its fitness on `items` `passes` against that of `rival`.
    async fn try_on(
        &self,
        mut child: Child,
        rival: &Node,
        items: &[Item],
        split: Split,
        passes: fn(&f64, &f64) -> bool,
    ) -> Result<Child> {
        let search = self.search;
        let Some(harness) = child.valid_harness() else {
            return Ok(child);
        };
        let evaluation = search.evaluate(harness, items).await?;
        if evaluation.item_scores().is_none() {
            // It failed on an item in a task with no range. Scoring it there rejects it for that.
            return search.score(child, items).await;
        }
        let Some(score) = evaluation.score() else {
            // The task's aggregate is not defined on so few items, so validation decides.
            return Ok(child);
        };
        // Any score beats a rival that has none.
        if let Some(rival_score) = search.evaluate(&rival.harness, items).await?.score()
            && !passes(&search.fitness(score), &search.fitness(rival_score))
        {
            child.drop_out(Screening {
                split,
                items: items.len() as u64,
                score,
                rival: rival.id,
                rival_score,
            });
        }
        Ok(child)
    }

    /// Scores `child` unless it is out already, and says whether it joined the pool.
    async fn validate_and_commit(&mut self, child: Child, parents: &[usize]) -> Result<bool> {
        let search = self.search;
        let mut child = search.validate(vec![child]).await?.remove(0);
        if child.record.role.is_none() {
            // No model wrote it, so there is nobody to reward.
            child.record.reward = None;
        }
        let Some(node) = search.commit(&child)? else {
            return Ok(false);
        };
        self.join(node, parents).await?;
        Ok(true)
    }

    /// Puts `node` into the pool. Its verdicts are in the journal, so this runs nothing.
    async fn join(&mut self, node: Node, parents: &[usize]) -> Result<()> {
        let search = self.search;
        let evaluation = search.evaluate(&node.harness, search.validation()).await?;
        let fitness = |verdict: &Verdict| search.fitness_of(verdict);
        let by_item = evaluation.verdicts.iter().map(fitness).collect();
        self.known.insert(node.harness.sha256());
        self.pool.add(node, by_item, parents);
        Ok(())
    }
}

fn pick(items: &[Item], indices: &[usize]) -> Vec<Item> {
    indices.iter().map(|index| items[*index].clone()).collect()
}
