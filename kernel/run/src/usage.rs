//! How the best harness's use of models differs from the initial harness's.
//!
//! A score does not show that the winner has become a list of rules, or ten times as dear.

use std::fmt;

use coevo_core::usage::MeanUsage;
use coevo_search::Summary;

/// Below this share of the initial harness's calls, the winner has all but stopped calling.
const FEW_CALLS: f64 = 0.1;
/// Above this multiple of the initial harness's cost, the winner costs much more.
const HIGH_COST: f64 = 2.0;

/// What the two harnesses use on an average validation item.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UsageComparison {
    pub initial: MeanUsage,
    pub best: MeanUsage,
}

/// A difference that the user should be told of. It is displayed as a sentence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UsageChange {
    /// The winner makes this share of the initial harness's calls.
    StoppedCalling { share: f64 },
    /// The initial harness called no model, and the winner does.
    BeganCalling,
    /// The winner costs this many times the dollars.
    MoreDollars { factor: f64 },
    /// The winner uses this many times the tokens, and there are no prices.
    MoreTokens { factor: f64 },
}

impl UsageComparison {
    /// There is none where usage was not measured, or where neither harness calls a model.
    pub fn of(summary: &Summary) -> Option<Self> {
        let initial = summary.initial.usage?;
        let best = summary.best.usage?;
        (initial.calls > 0.0 || best.calls > 0.0).then_some(Self { initial, best })
    }

    pub fn changes(&self) -> Vec<UsageChange> {
        if self.initial.calls == 0.0 {
            return Vec::from_iter((self.best.calls > 0.0).then_some(UsageChange::BeganCalling));
        }
        let mut changes = Vec::new();
        let share = self.best.calls / self.initial.calls;
        if share < FEW_CALLS {
            changes.push(UsageChange::StoppedCalling { share });
        }
        changes.extend(self.rise_in_cost());
        changes
    }

    fn rise_in_cost(&self) -> Option<UsageChange> {
        if let Some(initial) = self.initial.dollars.filter(|dollars| *dollars > 0.0)
            && let Some(best) = self.best.dollars
        {
            let factor = best / initial;
            return (factor > HIGH_COST).then_some(UsageChange::MoreDollars { factor });
        }
        let factor = self.best.tokens / self.initial.tokens;
        (factor.is_finite() && factor > HIGH_COST).then_some(UsageChange::MoreTokens { factor })
    }
}

impl fmt::Display for UsageChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("The best harness ")?;
        match *self {
            Self::StoppedCalling { share: 0.0 } => {
                f.write_str("never called the executor on the validation items.")
            }
            Self::StoppedCalling { share } => write!(
                f,
                "has all but stopped calling the executor: it makes {:.1}% of the initial \
                 one's calls.",
                100.0 * share
            ),
            Self::BeganCalling => f.write_str("calls a model, which the initial one did not."),
            Self::MoreDollars { factor } => {
                write!(f, "costs {factor:.1} times as much as the initial one.")
            }
            Self::MoreTokens { factor } => {
                write!(f, "uses {factor:.1} times the tokens of the initial one.")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::UsageChange::{BeganCalling, MoreDollars, MoreTokens, StoppedCalling};
    use super::*;

    fn usage(calls: f64, tokens: f64, dollars: Option<f64>) -> MeanUsage {
        MeanUsage {
            calls,
            tokens,
            dollars,
        }
    }

    #[test]
    fn only_a_large_difference_is_remarked_on() {
        let changes = |initial, best| UsageComparison { initial, best }.changes();
        let priced = usage(1.0, 100.0, Some(1.0));
        let free = usage(1.0, 100.0, Some(0.0));
        let unpriced = usage(1.0, 100.0, None);

        assert_eq!(changes(priced, usage(0.1, 900.0, Some(2.0))), []);
        assert_eq!(
            changes(priced, usage(0.02, 300.0, Some(3.0))),
            [StoppedCalling { share: 0.02 }, MoreDollars { factor: 3.0 }]
        );
        assert_eq!(changes(unpriced, usage(2.0, 200.0, None)), []);
        for initial in [free, unpriced] {
            let best = usage(1.0, 250.0, initial.dollars);
            assert_eq!(changes(initial, best), [MoreTokens { factor: 2.5 }]);
        }
        assert_eq!(changes(usage(0.0, 0.0, None), priced), [BeganCalling]);
        assert_eq!(changes(usage(1.0, 0.0, None), unpriced), []);
    }

    #[test]
    fn there_is_nothing_to_compare_without_a_measure_or_a_call() {
        let mut summary = Summary::default();
        summary.best.usage = Some(usage(1.0, 9.0, None));
        assert_eq!(UsageComparison::of(&summary), None);
        summary.initial.usage = Some(MeanUsage::default());
        assert!(UsageComparison::of(&summary).is_some());
        summary.best.usage = Some(MeanUsage::default());
        assert_eq!(UsageComparison::of(&summary), None);
    }
}
