//! Cost as an objective: which of two harnesses is cheaper, and what a cost is worth in score.

use std::cmp::Ordering;

use coevo_core::usage::MeanUsage;

/// A harness counts as using at least this many tokens for an item. Otherwise one that calls no
/// model would be endlessly many halvings cheaper than any other.
const LEAST_TOKENS: f64 = 10.0;

/// Orders two usages by cost: by dollars where both have them, then by tokens, then by calls.
pub fn compare(a: &MeanUsage, b: &MeanUsage) -> Ordering {
    let by_dollars = match (a.dollars, b.dollars) {
        (Some(a), Some(b)) => a.total_cmp(&b),
        _ => Ordering::Equal,
    };
    by_dollars
        .then(a.tokens.total_cmp(&b.tokens))
        .then(a.calls.total_cmp(&b.calls))
}

/// Whether `a` is known to cost less than `b`.
pub fn is_cheaper(a: Option<MeanUsage>, b: Option<MeanUsage>) -> bool {
    a.zip(b).is_some_and(|(a, b)| compare(&a, &b).is_lt())
}

/// How often the cost of `initial` has to double to become that of `usage`. It is negative for a
/// cheaper one.
pub fn doublings(usage: &MeanUsage, initial: &MeanUsage) -> f64 {
    // Dollars are counted as the tokens that they would buy the initial harness.
    let tokens = match (usage.dollars, initial.dollars) {
        (Some(own), Some(first)) if first > 0.0 => initial.tokens * own / first,
        _ => usage.tokens,
    };
    (tokens.max(LEAST_TOKENS) / initial.tokens.max(LEAST_TOKENS)).log2()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(tokens: f64, dollars: Option<f64>) -> MeanUsage {
        MeanUsage {
            calls: 1.0,
            tokens,
            dollars,
        }
    }

    #[test]
    fn dollars_decide_where_both_have_them() {
        let long_and_cheap = Some(usage(900.0, Some(0.001)));
        assert!(is_cheaper(long_and_cheap, Some(usage(100.0, Some(0.002)))));
        assert!(!is_cheaper(long_and_cheap, Some(usage(100.0, None))));
        assert!(!is_cheaper(long_and_cheap, long_and_cheap));
        assert!(!is_cheaper(None, long_and_cheap));
    }

    #[test]
    fn doublings_are_finite_for_a_harness_that_calls_no_model() {
        let priced = usage(160.0, Some(0.5));
        assert_eq!(doublings(&usage(160.0, Some(2.0)), &priced), 2.0);
        assert_eq!(doublings(&usage(320.0, None), &priced), 1.0);
        assert_eq!(doublings(&usage(0.0, Some(0.0)), &priced), -4.0);
        assert_eq!(doublings(&priced, &usage(0.0, Some(0.0))), 4.0);
    }
}
