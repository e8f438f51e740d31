//! An island's ideas, and what came of each. Prompts carry this, and no earlier transcript.

use std::collections::BTreeMap;

use coevo_core::text::cut;
use serde::Serialize;

use crate::record::Outcome;

/// The most bytes that a pool keeps of a description, a summary or an experiment.
pub(super) const TEXT_BYTES: usize = 600;

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Idea {
    /// Unique in the run. Prompts number ideas by their place.
    pub id: u64,
    pub description: String,
    /// What the experiments that have left `history` showed.
    pub summary: String,
    /// By candidate.
    pub history: Vec<Experiment>,
    /// The best score that an experiment reached.
    pub best: Option<f64>,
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
            (self.best, self.fitness) = (other.best, other.fitness);
        }
        if !self.summary.contains(&other.summary) {
            self.summary = cut(
                format!("{} {}", self.summary, other.summary).trim(),
                TEXT_BYTES,
            )
            .into();
        }
        let history = self
            .history
            .drain(..)
            .chain(other.history)
            .map(|experiment| (experiment.candidate, experiment));
        self.history = history.collect::<BTreeMap<_, _>>().into_values().collect();
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Pool(pub Vec<Idea>);

impl Pool {
    /// Adds `idea`, or merges it into the one with its id or its words. Gives its place.
    pub fn add(&mut self, idea: Idea) -> usize {
        let same = self
            .0
            .iter()
            .position(|old| (idea.id != 0 && old.id == idea.id) || old.says_the_same(&idea));
        match same {
            Some(place) => self.0[place].absorb(idea),
            None => self.0.push(idea),
        }
        same.unwrap_or(self.0.len() - 1)
    }

    pub fn extend(&mut self, other: Self) {
        for idea in other.0 {
            self.add(idea);
        }
    }

    /// Keeps only `groups`, each as one idea under new words. A group lists places, counted from 1.
    /// If no group names an idea, nothing changes.
    pub fn regroup(&mut self, groups: impl Iterator<Item = (Vec<usize>, String)>) {
        let mut old: Vec<_> = self.0.iter().cloned().map(Some).collect();
        let mut kept = Vec::new();
        for (numbers, text) in groups {
            let mut members = numbers
                .into_iter()
                .filter_map(|number| old.get_mut(number.checked_sub(1)?)?.take());
            let Some(mut idea) = members.next() else {
                continue;
            };
            members.for_each(|member| idea.absorb(member));
            if !text.is_empty() {
                idea.description = Idea::new(&text).description;
            }
            kept.push(idea);
        }
        if !kept.is_empty() {
            self.0 = kept;
        }
    }

    /// Keeps `size` ideas: those with the best results, then the newest that are untried.
    pub fn prune(&mut self, size: usize) {
        let is_untried = |idea: &Idea| idea.history.is_empty() && idea.summary.is_empty();
        let worth = |idea: &Idea| (idea.fitness, is_untried(idea), idea.id);
        self.0.sort_by(|a, b| {
            worth(b)
                .partial_cmp(&worth(a))
                .unwrap_or(std::cmp::Ordering::Equal)
        });
        self.0.truncate(size);
        self.0.sort_by_key(|idea| idea.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(scores: &[Option<f64>]) -> Pool {
        let idea = |(id, score): (u64, &Option<f64>)| {
            let mut idea = Idea {
                id,
                ..Idea::new(&format!("Idea {id}"))
            };
            let (text, outcome) = (String::new(), Outcome::Scored);
            if score.is_some() {
                idea.record(
                    Experiment {
                        candidate: id,
                        text,
                        outcome,
                        parent_score: 0.0,
                        score: *score,
                    },
                    *score,
                );
            }
            idea
        };
        Pool((1..).zip(scores).map(idea).collect())
    }

    #[test]
    fn an_idea_is_two_sentences_and_enters_once() {
        let mut pool = Pool::default();
        assert_eq!(pool.add(Idea::new("Vote at 0.5.\nUse five. Then stop.")), 0);
        assert_eq!(pool.add(Idea::new("vote at 0.5. use five")), 0);
        assert_eq!(pool.0[0].description, "Vote at 0.5. Use five.");
    }

    #[test]
    fn regrouping_joins_histories_and_pruning_keeps_the_best() {
        let mut joined = pool(&[Some(0.1), Some(0.9), None]);
        joined.regroup([(vec![7], "nothing".into())].into_iter());
        assert_eq!(joined.0.len(), 3);
        joined.regroup([(vec![1, 2, 2, 0], "Both".into())].into_iter());
        joined.extend(joined.clone());
        let [idea] = &joined.0[..] else {
            panic!("{joined:?}")
        };
        assert_eq!(
            (&*idea.description, idea.history.len(), idea.best),
            ("Both", 2, Some(0.9))
        );

        let mut pruned = pool(&[None, Some(0.1), Some(0.9), None]);
        pruned.prune(3);
        assert_eq!(
            pruned.0.iter().map(|idea| idea.id).collect::<Vec<_>>(),
            [2, 3, 4]
        );
    }
}
