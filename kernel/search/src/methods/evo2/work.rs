//! Counting a search's work before it begins.

use super::Settings;
use crate::estimate::{Counter, Range, Work};

impl Settings {
    /// The most questions are asked where no reflection leads to an edit.
    pub(super) fn count_work(&self, counter: &Counter<'_>) -> Work {
        let budget = counter.budget();
        let collected = budget.min(self.collect as f64);
        let groups = ((budget - collected) / self.group as f64).ceil();
        let mut directives = 0.0;
        let mut reflections = 0.0;
        let mut descriptions = 0.0;
        if self.has_reflector() {
            directives = (groups / 2.0).floor();
            reflections = collected + groups * budget.min(self.reflector_group() as f64);
            if self.strategies > 0 {
                descriptions = collected;
            }
        }
        // Each group also makes one view for all its samples.
        let views = budget + groups + directives + reflections;
        let mut work = counter.plain_search(views, 1.0 + budget);
        let questions = Range::up_to(directives + reflections + descriptions);
        work.conversations
            .push(counter.advice(questions, self.sentence_tokens));
        // A reflection chooses among three actions, and then among the donors.
        let options = 3.0 + self.strategies as f64;
        work.conversations
            .push(counter.weighing(reflections * options));
        work
    }
}
