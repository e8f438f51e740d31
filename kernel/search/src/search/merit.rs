//! Comparing harnesses: by score, and by what they cost.

use coevo_core::evaluate::Evaluation;
use coevo_core::lock;
use coevo_core::usage::MeanUsage;

use super::{Node, Search};
use crate::cost;

/// Keeps a relative gain finite, however small the initial score is.
const MAX_RELATIVE_GAIN: f64 = 1e15;

/// What a harness scores and costs on some items.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Merit {
    pub score: f64,
    /// The score with the sign that makes more better, less what `search.cost_weight` takes.
    pub fitness: f64,
    pub usage: Option<MeanUsage>,
}

impl Node {
    pub fn merit(&self) -> Merit {
        Merit {
            score: self.score,
            fitness: self.fitness,
            usage: self.usage,
        }
    }
}

impl Search {
    pub fn merit(&self, score: f64, usage: Option<MeanUsage>) -> Merit {
        let initial = lock(&self.state).initial_usage;
        let doublings = match (usage, initial) {
            (Some(usage), Some(initial)) => cost::doublings(&usage, &initial),
            _ => 0.0,
        };
        Merit {
            score,
            fitness: self.fitness(score) - self.settings.cost_weight * doublings,
            usage,
        }
    }

    /// The merit of the harness that earned `evaluation`, if that has a score.
    pub fn merit_of(&self, evaluation: &Evaluation) -> Option<Merit> {
        Some(self.merit(evaluation.score()?, evaluation.usage()))
    }

    /// Whether `a` is fitter than `b`, or as fit and cheaper. Revision 1 did not look at cost.
    pub fn is_better(&self, a: Merit, b: Merit) -> bool {
        if a.fitness == b.fitness && self.revisions.prompting >= 2 {
            return cost::is_cheaper(a.usage, b.usage);
        }
        a.fitness > b.fitness
    }

    /// `fitness` on a scale from 0 (worst) to 1. Without a range, the initial score is 0.5, and a
    /// gain as large as that score is 0.75.
    pub fn value(&self, fitness: f64) -> f64 {
        // Changing the sign twice gives the score back.
        let score = self.fitness(fitness);
        if let Some(worst) = self.manifest().worst()
            && let Some(perfect) = self.perfect_score()
            && worst != perfect
        {
            let value = (score - worst) / (perfect - worst);
            // A weight on cost can take a fitness out of the score's range.
            if self.settings.cost_weight > 0.0 {
                return value;
            }
            return value.clamp(0.0, 1.0);
        }
        let initial = lock(&self.state).initial_score;
        let scale = if initial == 0.0 { 1.0 } else { initial.abs() };
        let gain = self.fitness((score - initial) / scale);
        let gain = gain.clamp(-MAX_RELATIVE_GAIN, MAX_RELATIVE_GAIN);
        0.5 + 0.5 * gain / (1.0 + gain.abs())
    }
}
