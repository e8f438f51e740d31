//! Counting a search's work before it begins.

use super::{IMPLEMENTER, Settings};
use crate::estimate::{Counter, Range, Work};

impl Settings {
    pub(super) fn count_work(&self, counter: &Counter<'_>) -> Work {
        let budget = counter.budget();
        let crash_repairs = f64::from(self.evaluation_attempts - 1);
        // Unusable advice spends a proposal without an edit.
        let mut edits = counter.edits(IMPLEMENTER, Range::up_to(budget));
        let mut drafts = 1.0;
        if !counter.search.settings.has_agent() {
            // A harness that fails on validation is run for feedback, and drafted again.
            drafts = f64::from(self.evaluation_attempts);
            edits.most_turns = drafts * (f64::from(self.compile_attempts) + crash_repairs);
        }
        let all_drafts = budget * drafts;
        let scoring = all_drafts * (counter.drafting(crash_repairs) + counter.validation());
        let advice = counter.advice(self.questions(counter), self.sentence_tokens);
        // Each new idea is weighed as new and as known, and then every idea is weighed for selection.
        let options = 3.0 * self.ideas as f64 + self.pool as f64;
        Work {
            item_runs: counter.feedback(all_drafts, all_drafts) + Range::up_to(scoring),
            conversations: vec![advice, edits, counter.weighing(budget * options)],
        }
    }

    /// The replies that the advisor writes.
    fn questions(&self, counter: &Counter<'_>) -> Range {
        let budget = counter.budget();
        let islands = self.islands as f64;
        // A crossover copies an idea's history, so each island may summarise it.
        let summaries = islands * (budget / self.summarise_every as f64).floor();
        if counter.trainable {
            // It writes each idea and then an experiment, and weighs everything else.
            let ideas = budget * self.ideas as f64;
            return Range::new(ideas, ideas + budget + summaries);
        }
        // It gives ideas, judges their novelty and selects one, and may tidy a pool after a step.
        let consolidations = islands * (budget / self.group as f64).ceil();
        Range::new(budget, 3.0 * budget + consolidations + summaries)
    }
}
