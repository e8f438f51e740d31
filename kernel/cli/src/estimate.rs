//! The estimate of a run's cost, in a few lines for a person.

use coevo_run::{Bill, Counts, Estimate};
use indicatif::HumanCount;

/// A line for the whole run, one for each role's share of it, and the notes.
pub fn lines(estimate: &Estimate) -> Vec<String> {
    let mut lines = vec![bill(&estimate.total)];
    for (role, share) in &estimate.roles {
        lines.push(format!("  {role}: {}", bill(share)));
    }
    lines.extend(estimate.notes.iter().cloned());
    lines
}

fn bill(bill: &Bill) -> String {
    let tokens = Counts {
        low: two_digits(bill.tokens.low, |value, unit| value / unit),
        high: two_digits(bill.tokens.high, u64::div_ceil),
    };
    let mut text = format!("{} calls, {} tokens", range(bill.calls), range(tokens));
    if let Some(dollars) = bill.dollars {
        let low = (100.0 * dollars.low).floor() / 100.0;
        let high = (100.0 * dollars.high).ceil() / 100.0;
        text += &format!(", ${low:.2} to ${high:.2}");
    }
    text
}

fn range(Counts { low, high }: Counts) -> String {
    if low == high {
        return HumanCount(low).to_string();
    }
    format!("{} to {}", HumanCount(low), HumanCount(high))
}

/// `value` with two significant digits. `divide` decides which way it is rounded.
fn two_digits(value: u64, divide: fn(u64, u64) -> u64) -> u64 {
    let unit = 10_u64.pow(value.max(1).ilog10().saturating_sub(1));
    divide(value, unit).saturating_mul(unit)
}
