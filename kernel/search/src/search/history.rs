//! The prompt variables `history` and `change`: what became of earlier edits.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::evaluate::mean;
use coevo_core::service::verifier::Verdict;
use coevo_core::text::cut;
use coevo_core::{Result, lock};
use serde_json::{Value, json};

use super::attempt::Attempt;
use super::{Attempts, Scope, Search};
use crate::excerpt::cut_keeping_exception;
use crate::prompt::{File, View};

/// How many of the latest attempts are remembered.
const MOST_ATTEMPTS: usize = 100;

/// A short diff gets one part in this many of the history's room.
const DIFF_SHARE: usize = 6;
/// The most bytes of an error that the history quotes.
const ERROR_BYTES: usize = 300;

/// The attempts that a proposer may know of, as they stood when its prompt was written.
#[derive(Clone, Debug, Default)]
pub struct Past {
    /// The latest, oldest first.
    pub attempts: Vec<Arc<Attempt>>,
    /// The run's best harness.
    pub best: Option<Arc<Attempt>>,
}

impl Search {
    pub(super) fn add_to_history(&self, attempt: Attempt) {
        let attempts = &mut lock(&self.state).attempts;
        if attempts.len() == MOST_ATTEMPTS {
            attempts.pop_front();
        }
        attempts.push_back(Arc::new(attempt));
    }

    pub(super) fn past(&self, scope: &Scope) -> Past {
        let state = lock(&self.state);
        let attempts = state.attempts.iter().cloned();
        match scope.attempts {
            Attempts::All => Past {
                attempts: attempts.collect(),
                best: state.best.as_ref().map(|best| best.attempt.clone()),
            },
            Attempts::OfGroup(_) => Past {
                attempts: attempts.filter(|a| a.group == scope.attempts).collect(),
                best: None,
            },
            Attempts::None => Past::default(),
        }
    }

    /// The history for `view`, whose harness earned `verdicts` on training items.
    pub(super) fn history(&self, view: &View, verdicts: &[Verdict]) -> Result<String> {
        let room = self.settings.prompt.history_bytes;
        if room == 0 || !self.used_variables.contains("history") {
            return Ok(String::new());
        }
        let best = view.past.best.as_ref();
        let variables = json!({
            "usage": self.usage(verdicts),
            "id": view.node.id,
            "best": best.map(|best| json!({"id": best.id, "score": best.score})),
            "attempts": self.attempts_that_fit(view, room)?,
        });
        Ok(self.templates.render("history", &variables)?.trim().into())
    }

    /// The best attempt and the latest ones, in words and oldest first. Those that are too old for
    /// the first two thirds of `room` come without their diffs.
    fn attempts_that_fit(&self, view: &View, room: usize) -> Result<Vec<String>> {
        let Past { attempts, best } = &view.past;
        let mut shown = BTreeMap::new();
        let mut used = 0;
        for attempt in best.iter().chain(attempts.iter().rev()) {
            if attempt.parent.is_none() || shown.contains_key(&attempt.id) {
                continue;
            }
            // The prompt shows the parent itself, so its diff would only repeat that.
            let needs_diff = attempt.id != view.node.id && used < room - room / 3;
            let diff_bytes = needs_diff.then_some(room / DIFF_SHARE);
            let words = self.attempt_in_words(attempt, &view.scope, diff_bytes)?;
            used += words.len();
            if used > room {
                break;
            }
            shown.insert(attempt.id, words);
        }
        Ok(shown.into_values().collect())
    }

    /// What `scope` shows of `attempt`, with the lines that it changed if there are `diff_bytes`.
    pub(super) fn attempt_in_words(
        &self,
        attempt: &Attempt,
        scope: &Scope,
        diff_bytes: Option<usize>,
    ) -> Result<String> {
        let diff = match diff_bytes {
            Some(limit) => cut(&changed_lines(&attempt.diff), limit).into(),
            None => String::new(),
        };
        let variables = attempt_variables(attempt, scope, &diff);
        self.templates.render("history/attempt", &variables)
    }

    /// The edit that made a harness, and its effect. The initial harness has none.
    pub(super) fn change(&self, attempt: &Attempt, scope: &Scope) -> Result<String> {
        if attempt.parent.is_none() || !self.used_variables.contains("change") {
            return Ok(String::new());
        }
        let diff = cut(&attempt.diff, self.settings.max_file_bytes);
        let variables = attempt_variables(attempt, scope, &diff);
        let words = self.templates.render("change", &variables)?;
        Ok(words.trim().into())
    }

    /// How much of each limit `verdicts` used.
    pub(super) fn usage(&self, verdicts: &[Verdict]) -> Value {
        let usages: Vec<_> = verdicts.iter().filter_map(|v| v.usage).collect();
        let fuel = verdicts.iter().map(|verdict| verdict.fuel);
        let percent_of_fuel = fuel.map(|fuel| 100.0 * fuel as f64 / self.limits.fuel.max(1) as f64);
        json!({
            "items": verdicts.len(),
            "fuel": mean_and_most(percent_of_fuel),
            "calls": mean_and_most(usages.iter().map(|usage| usage.host_calls as f64)),
            "tokens": mean_and_most(usages.iter().map(|usage| usage.tokens as f64)),
            "limits": self.limits,
        })
    }
}

fn mean_and_most(values: impl Iterator<Item = f64>) -> Value {
    let values: Vec<_> = values.collect();
    let most = values.iter().copied().fold(0.0, f64::max);
    json!({"mean": mean(&values).unwrap_or(0.0), "most": most})
}

/// The variables of the prompts `history/attempt` and `change`.
fn attempt_variables(attempt: &Attempt, scope: &Scope, diff: &str) -> Value {
    let check = &attempt.check;
    // A harness can come from another group, whose items and notes this scope must not show.
    let is_own = scope.attempts == Attempts::All || attempt.group == scope.attempts;
    let crash = check.crashes.first().filter(|_| is_own).map(|case| {
        json!({
            "item": case.label,
            "status": case.status,
            "feedback": cut_keeping_exception(&case.feedback, ERROR_BYTES),
        })
    });
    let mut variables = json!({
        "id": attempt.id,
        "parent": attempt.parent.as_ref().map(|parent| parent.id),
        "outcome": attempt.outcome,
        "note": if is_own { attempt.note.as_str() } else { "" },
        "fault": cut(&attempt.fault, ERROR_BYTES),
        "crash": crash,
        "diff": File::new("", diff),
        "score": null,
        "parent_score": null,
        "parent_is_estimate": attempt.parent.as_ref().is_some_and(|parent| parent.is_estimate),
        "screening": null,
        "checked": check.items.len(),
        "fixed": [],
        "broke": [],
    });
    if scope.shows_scores {
        variables["score"] = json!(attempt.score);
        variables["parent_score"] = json!(attempt.parent.as_ref().map(|parent| parent.score));
        variables["screening"] = json!(attempt.screening);
        variables["fixed"] = json!(scope.labels(&check.fixed));
        variables["broke"] = json!(scope.labels(&check.broke));
    }
    variables
}

/// A unified diff without its lines of context and of position.
fn changed_lines(diff: &str) -> String {
    let mut kept = String::new();
    let mut lines = diff.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        // A file's header names it twice.
        let is_old_name = line.strip_prefix("--- ").is_some_and(|path| {
            lines.peek().and_then(|next| next.strip_prefix("+++ ")) == Some(path)
        });
        if line.starts_with(['+', '-']) && !is_old_name {
            kept += line;
        }
    }
    kept
}
