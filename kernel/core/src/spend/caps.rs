//! The caps on a run's spending, and the amounts that are compared with them.

use std::fmt;
use std::ops::{Add, Mul, Sub};

use serde::{Deserialize, Serialize};

use super::Spent;
use crate::service::model::Prices;
use crate::{Error, Result};

/// The part of a cap on dollars that is never spent, so that rounding in a sum cannot pass it.
const ROUNDING: f64 = 1e-9;
/// A cap's hint suggests this many times what the run needs to take its next step.
const SUGGESTED_RAISE: f64 = 2.0;

/// `[caps]`: totals for the whole run, over every resume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Caps {
    pub dollars: Option<f64>,
    pub tokens: Option<u64>,
    pub seconds: Option<f64>,
}

/// What a cap counts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Dollars,
    Tokens,
    Seconds,
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dollars => "dollars",
            Self::Tokens => "tokens",
            Self::Seconds => "seconds",
        })
    }
}

/// A suggested value for a cap that was reached. It is shown as the flag that sets it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HigherCap {
    pub unit: Unit,
    pub value: f64,
}

impl fmt::Display for HigherCap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--set caps.{}={}", self.unit, self.value)
    }
}

/// What something costs, in both units that a request can be capped by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub dollars: f64,
    pub tokens: f64,
}

impl Amount {
    /// The most that so many tokens can cost. A model without prices costs no dollars.
    pub(crate) fn of_tokens(input: u64, output: u64, prices: Option<Prices>) -> Self {
        let input = input as f64;
        let output = output as f64;
        let prices = prices.unwrap_or_default();
        Self {
            dollars: (input * prices.of_dearest_input() + output * prices.output) / 1e6,
            tokens: input + output,
        }
    }

    /// What was paid. Replies from the cache are left out.
    pub fn paid(spent: &Spent) -> Self {
        Self {
            dollars: spent.dollars.unwrap_or(0.0),
            tokens: spent.tokens() as f64,
        }
    }

    pub(crate) fn fits(self, room: Self) -> bool {
        self.dollars <= room.dollars && self.tokens <= room.tokens
    }

    /// The larger figure in each unit.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        self.combine(other, f64::max)
    }

    /// The smaller figure in each unit.
    #[must_use]
    pub fn min(self, other: Self) -> Self {
        self.combine(other, f64::min)
    }

    fn combine(self, other: Self, operation: fn(f64, f64) -> f64) -> Self {
        Self {
            dollars: operation(self.dollars, other.dollars),
            tokens: operation(self.tokens, other.tokens),
        }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, f64::add)
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, f64::sub)
    }
}

impl Mul<f64> for Amount {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self {
            dollars: self.dollars * factor,
            tokens: self.tokens * factor,
        }
    }
}

impl Caps {
    /// Whether there is a cap on dollars or on tokens.
    pub fn limit_cost(&self) -> bool {
        self.dollars.is_some() || self.tokens.is_some()
    }

    /// Whether a cap would count any of `amount`.
    pub(crate) fn count(&self, amount: Amount) -> bool {
        (self.dollars.is_some() && amount.dollars > 0.0)
            || (self.tokens.is_some() && amount.tokens > 0.0)
    }

    /// The most that may be spent. It is infinite in a unit that has no cap.
    pub(crate) fn amount(&self) -> Amount {
        Amount {
            dollars: self.dollars.unwrap_or(f64::INFINITY) * (1.0 - ROUNDING),
            tokens: self.tokens.map_or(f64::INFINITY, |cap| cap as f64),
        }
    }

    /// Caps of `amount`, in those units that have a cap here.
    pub(crate) fn lowered_to(&self, amount: Amount) -> Self {
        Self {
            dollars: self.dollars.map(|_| amount.dollars),
            tokens: self.tokens.map(|_| amount.tokens as u64),
            seconds: None,
        }
    }

    /// Fails if a run that spends `total` would pass a cap.
    pub(crate) fn check(&self, total: Amount) -> Result<()> {
        if total.fits(self.amount()) {
            Ok(())
        } else {
            Err(self.passed_by(total))
        }
    }

    /// The error for a `total` that does not fit.
    pub(crate) fn passed_by(&self, total: Amount) -> Error {
        let cap = self.amount();
        match self.dollars {
            Some(dollars) if total.dollars / cap.dollars >= total.tokens / cap.tokens => {
                reached(Unit::Dollars, dollars, total.dollars)
            }
            _ => reached(Unit::Tokens, cap.tokens, total.tokens),
        }
    }

    /// The error that these caps give where a part of them gave `stop`, in another process.
    pub(crate) fn restate(&self, stop: &Error) -> Error {
        match (stop.higher_cap.map(|higher| higher.unit), self.dollars) {
            (Some(Unit::Dollars), Some(cap)) => reached(Unit::Dollars, cap, 0.0),
            (Some(Unit::Tokens), _) => reached(Unit::Tokens, self.amount().tokens, 0.0),
            _ => stop.clone(),
        }
    }

    /// Fails once the seconds `spent` and `reserved` reach their cap. The reserve takes at most
    /// half of it, so that the search always has some.
    pub(crate) fn check_seconds(&self, spent: f64, reserved: f64) -> Result<()> {
        match self.seconds {
            Some(cap) if spent + reserved.min(cap / 2.0) >= cap => {
                Err(reached(Unit::Seconds, cap, spent + reserved))
            }
            _ => Ok(()),
        }
    }
}

/// The error of the cap on `unit`, for a run that has `needed` more.
fn reached(unit: Unit, cap: f64, needed: f64) -> Error {
    let higher = HigherCap {
        unit,
        value: round_up(SUGGESTED_RAISE * needed.max(cap)),
    };
    let mut stop = Error::stopped(format!("the cap of {cap} {unit} was reached"));
    if unit != Unit::Seconds {
        stop.cause += ", counting the most that the next work could cost";
    }
    stop.higher_cap = Some(higher);
    stop.hint(format!("to go on, resume the run with `{higher}`"))
}

/// `value` rounded up to two significant digits.
fn round_up(value: f64) -> f64 {
    if value <= 0.0 {
        return 1.0;
    }
    let exponent = value.log10().floor() as i32 - 1;
    // Only a whole power of ten is exact, and gives a number that prints short.
    let scale = 10_f64.powi(exponent.abs());
    if exponent < 0 {
        (value * scale).ceil() / scale
    } else {
        (value / scale).ceil() * scale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_names_the_cap_and_a_number_that_is_enough() {
        let caps = Caps {
            dollars: Some(0.1),
            tokens: Some(5000),
            seconds: Some(60.0),
        };
        let check = |dollars, tokens| caps.check(Amount { dollars, tokens });
        assert_eq!(check(0.09, 5000.0), Ok(()));
        assert_eq!(caps.check_seconds(29.0, 1000.0), Ok(()));
        for (stop, cap, setting) in [
            (check(0.1234, 10.0), "0.1 dollars", "caps.dollars=0.25`"),
            (check(0.0, 61_234.0), "5000 tokens", "caps.tokens=130000`"),
            (caps.check_seconds(50.0, 10.0), "60 seconds", "seconds=120`"),
        ] {
            let stop = stop.unwrap_err().to_string();
            assert!(stop.contains(cap) && stop.ends_with(setting), "{stop}");
        }

        let of_a_part = reached(Unit::Tokens, 10.0, 20.0).context("counting dollars");
        let restated = caps.restate(&of_a_part).higher_cap.unwrap();
        assert_eq!(restated.to_string(), "--set caps.tokens=10000");
    }
}
