//! An island's ideas, and what came of each. Prompts carry this, and no earlier transcript.

use std::collections::BTreeMap;

use coevo_core::text::cut;
use serde::Serialize;

use crate::record::Outcome;
use crate::reply::Field;

/// The most bytes that a pool keeps of a description, a summary or an experiment.
pub(super) const TEXT_BYTES: usize = 600;

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Idea {
    /// Unique in the run, and 0 until the idea enters an island's pool. Prompts do not show it.
    pub id: u64,
    pub description: String,
    /// What the experiments that have left `history` showed.
    pub summary: String,
    /// In the order of their candidates.
    pub history: Vec<Experiment>,
    /// The best score that an experiment reached.
    pub best: Option<f64>,
    /// `best` with the sign that makes more better.
    #[serde(skip)]
    fitness: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Experiment {
    pub candidate: u64,
    pub text: String,
    pub outcome: Outcome,
    pub parent_score: f64,
    pub score: Option<f64>,
}

impl Idea {
    /// An idea without an id, in the first two sentences of `text`.
    pub fn new(text: &str) -> Self {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let end = text
            .match_indices(". ")
            .nth(1)
            .map_or(text.len(), |(at, _)| at + 1);
        Self {
            description: cut(&text[..end], TEXT_BYTES).into(),
            ..Self::default()
        }
    }

    /// Whether the idea has no id yet.
    pub fn is_new(&self) -> bool {
        self.id == 0
    }

    pub fn says_the_same(&self, other: &Self) -> bool {
        let words = |idea: &Self| idea.description.trim_end_matches('.').to_lowercase();
        words(self) == words(other)
    }

    pub fn record(&mut self, experiment: Experiment, fitness: Option<f64>) {
        self.absorb(Self {
            best: experiment.score,
            fitness,
            history: vec![experiment],
            ..Self::default()
        });
    }

    /// Takes over what is known of `other`.
    fn absorb(&mut self, other: Self) {
        if other.fitness > self.fitness {
            self.best = other.best;
            self.fitness = other.fitness;
        }
        if !self.summary.contains(&other.summary) {
            let joined = format!("{} {}", self.summary, other.summary);
            self.summary = cut(joined.trim(), TEXT_BYTES).into();
        }
        let mut by_candidate = BTreeMap::new();
        for experiment in self.history.drain(..).chain(other.history) {
            by_candidate.insert(experiment.candidate, experiment);
        }
        self.history = by_candidate.into_values().collect();
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub(super) struct Pool {
    pub ideas: Vec<Idea>,
}

impl Pool {
    /// Adds `idea`, or merges it into the one with its id or its words. Gives the pool's own idea.
    pub fn add(&mut self, idea: Idea) -> &mut Idea {
        let is_same =
            |old: &Idea| (!idea.is_new() && old.id == idea.id) || old.says_the_same(&idea);
        let index = match self.ideas.iter().position(is_same) {
            Some(index) => {
                self.ideas[index].absorb(idea);
                index
            }
            None => {
                self.ideas.push(idea);
                self.ideas.len() - 1
            }
        };
        &mut self.ideas[index]
    }

    pub fn extend(&mut self, other: Self) {
        for idea in other.ideas {
            self.add(idea);
        }
    }

    /// Keeps only the ideas that `groups` name, and joins those of a group under its text. Ideas
    /// are numbered from 1. If no group names an idea, nothing changes.
    pub fn regroup(&mut self, groups: &[Field]) {
        let mut unclaimed: BTreeMap<usize, Idea> = (1..).zip(self.ideas.clone()).collect();
        let mut kept = Vec::new();
        for group in groups {
            let mut joined: Option<Idea> = None;
            for number in &group.numbers {
                let Some(member) = unclaimed.remove(number) else {
                    continue;
                };
                match &mut joined {
                    Some(idea) => idea.absorb(member),
                    None => joined = Some(member),
                }
            }
            if let Some(mut idea) = joined {
                if !group.text.is_empty() {
                    idea.description = Idea::new(&group.text).description;
                }
                kept.push(idea);
            }
        }
        if !kept.is_empty() {
            self.ideas = kept;
        }
    }

    /// Keeps `size` ideas: those with the best results, then the newest that are untried.
    pub fn prune(&mut self, size: usize) {
        let is_untried = |idea: &Idea| idea.history.is_empty() && idea.summary.is_empty();
        let worth = |idea: &Idea| (idea.fitness, is_untried(idea), idea.id);
        self.ideas.sort_by(|a, b| {
            worth(b)
                .partial_cmp(&worth(a))
                .unwrap_or(std::cmp::Ordering::Equal)
        });
        self.ideas.truncate(size);
        self.ideas.sort_by_key(|idea| idea.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reply::fields;

    /// A pool with one idea for each score. An idea without a score is untried.
    fn pool(scores: &[Option<f64>]) -> Pool {
        let mut pool = Pool::default();
        for (id, &score) in (1..).zip(scores) {
            let idea = pool.add(Idea::new(&format!("Idea {id}")));
            idea.id = id;
            if score.is_some() {
                let experiment = Experiment {
                    candidate: id,
                    text: String::new(),
                    outcome: Outcome::Scored,
                    parent_score: 0.0,
                    score,
                };
                idea.record(experiment, score);
            }
        }
        pool
    }

    #[test]
    fn an_idea_is_two_sentences_and_enters_once() {
        let mut pool = Pool::default();
        pool.add(Idea::new("Vote at 0.5.\nUse five. Then stop."));
        pool.add(Idea::new("vote at 0.5. use five"));
        assert_eq!(pool.ideas.len(), 1);
        assert_eq!(pool.ideas[0].description, "Vote at 0.5. Use five.");
    }

    #[test]
    fn regrouping_joins_histories() {
        let mut pool = pool(&[Some(0.1), Some(0.9), None]);
        pool.regroup(&fields("Keep 7: nothing", &["keep"]));
        assert_eq!(pool.ideas.len(), 3);
        pool.regroup(&fields("Keep 1, 2, 2, 0: Both", &["keep"]));
        pool.extend(pool.clone());
        assert_eq!(pool.ideas.len(), 1);
        assert_eq!(pool.ideas[0].description, "Both");
        assert_eq!(pool.ideas[0].history.len(), 2);
        assert_eq!(pool.ideas[0].best, Some(0.9));
    }

    #[test]
    fn pruning_keeps_the_best_and_then_the_newest() {
        let mut pool = pool(&[None, Some(0.1), Some(0.9), None]);
        pool.prune(3);
        let ids: Vec<_> = pool.ideas.iter().map(|idea| idea.id).collect();
        assert_eq!(ids, [2, 3, 4]);
    }
}
