//! `number`: the number that the output states is the answer.
//!
//! `stated` reads an output. This file reads an answer, and has the simpler reading of an output
//! that GSM8K and revision 1 use.

mod stated;

use std::sync::LazyLock;

use async_trait::async_trait;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Result};
use regex::Regex;
use serde_json::Value;

use super::{About, Case, Kind, answer_text, marked, wrong};
use crate::Task;
use crate::data::Record;
use crate::fields::FieldValue;
use crate::reply::{self, Found};
use crate::value::{self, regex};

const DECIMAL_PATTERN: &str = concat!(
    // A sign and a currency. A dash right after a word or a number is a hyphen, not a sign.
    r"(\B[-−][$€£]?)?",
    // Digits with or without thousands separators, and any decimals. Or decimals alone.
    r"(([1-9][0-9]{0,2}(,[0-9]{3})+\b|[0-9]+)(\.[0-9]+)?|\B\.[0-9]+)",
    // An exponent.
    r"([eE][-+]?[0-9]+\b)?",
);
/// What GSM8K puts before a result.
const MARKER: &str = "####";

static DECIMAL: LazyLock<Regex> = LazyLock::new(|| regex(DECIMAL_PATTERN));
static DECIMAL_OR_FRACTION: LazyLock<Regex> =
    LazyLock::new(|| regex(&format!("{DECIMAL_PATTERN}(/[0-9]+)?")));
static LATEX_FRACTION: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}"));
/// A marker with a number after it. One without is a heading in Markdown.
static MARKED_NUMBER: LazyLock<Regex> = LazyLock::new(|| regex(r"####[\s*$€£−-]*\.?[0-9]"));

struct Number {
    tolerance: f64,
    is_first_revision: bool,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    Ok(Box::new(Number {
        tolerance: task.verifier.tolerance.unwrap_or(0.0),
        is_first_revision: task.has_first_scorer(),
    }))
}

#[async_trait]
impl Kind for Number {
    fn about(&self) -> About {
        About::comparing()
    }

    fn expected_output(&self) -> Option<&'static str> {
        Some("a number, or a text that ends with one number as its result")
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        gold(&record.answer).map(FieldValue::from)
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let text = output.text();
        let found = if self.is_first_revision {
            Amount::last(&text).map_or(Found::Nothing, Found::One)
        } else if output.is_nested() {
            // The commas of a list are no decimal points.
            stated::amount(&text.replace(',', ", "))
        } else {
            stated::amount(&text)
        };
        let stated = match found {
            Found::One(stated) => stated,
            Found::Nothing => return Ok(wrong("the output holds no number")),
            Found::Several => return Ok(wrong("the output does not end in one plain number")),
        };
        let gold = gold(&case.record.answer)?;
        Ok(marked(stated.is_within(gold, self.tolerance)))
    }
}

/// The content of the last `\boxed{}` in `text`, or else all of it.
fn unboxed(text: &str) -> &str {
    reply::last_box(text).unwrap_or(text)
}

/// The last match of `pattern`, without separators or a currency.
fn last_match(pattern: &Regex, text: &str) -> Option<String> {
    let found = pattern.find_iter(text).last()?.as_str();
    Some(found.replace('−', "-").replace([',', '$', '€', '£'], ""))
}

/// GSM8K's reading: the last decimal after any `####`, and there inside any `\boxed{}`.
pub fn last_decimal(text: &str) -> Option<String> {
    let end = text.rsplit_once(MARKER).map_or(text, |(_, end)| end);
    last_match(&DECIMAL, unboxed(end))
}

/// The part of `text` that states its result, without LaTeX.
fn conclusion(text: &str) -> String {
    let end = match MARKED_NUMBER.find_iter(text).last() {
        Some(found) => &text[found.start() + MARKER.len()..],
        None => text,
    };
    LATEX_FRACTION
        .replace_all(unboxed(end), "$1/$2")
        .replace("{,}", ",")
        .replace("\\$", "$")
}

/// A number that a text states.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Amount {
    value: f64,
    /// The same with every digit kept, where it is written as a whole number.
    whole: Option<i128>,
}

impl Amount {
    /// The last number that `text` states.
    fn last(text: &str) -> Option<Self> {
        let number = last_match(&DECIMAL_OR_FRACTION, &conclusion(text))?;
        let (numerator, denominator) = number.split_once('/').unwrap_or((&number, "1"));
        let value = numerator.parse::<f64>().ok()? / denominator.parse::<f64>().ok()?;
        let whole = number.parse().ok();
        value.is_finite().then_some(Self { value, whole })
    }

    pub fn is_within(self, gold: Self, tolerance: f64) -> bool {
        if let (Some(stated), Some(gold)) = (self.whole, gold.whole) {
            return stated.abs_diff(gold) as f64 <= tolerance;
        }
        // Rounding is forgiven, so that the result of 0.1 + 0.2 counts as 0.3.
        let rounding = 2.0 * f64::EPSILON * gold.value.abs();
        (self.value - gold.value).abs() <= tolerance + rounding
    }
}

impl From<Amount> for Value {
    fn from(amount: Amount) -> Self {
        match amount.whole {
            Some(whole) => whole.to_string().into(),
            None => amount.value.into(),
        }
    }
}

/// The value of an answer, which must be one number and nothing else.
pub fn gold(answer: &FieldValue) -> Result<Amount> {
    let text = answer_text(answer)?;
    let stated = conclusion(&text);
    let bare = stated.trim_matches(|c: char| c.is_whitespace() || "$€£%+".contains(c));
    let first = DECIMAL_OR_FRACTION.find(bare);
    let is_one_number = first.is_some_and(|found| found.len() == bare.len());
    match Amount::last(bare) {
        Some(amount) if is_one_number => Ok(amount),
        _ => Err(Error::input(format!(
            "the answer {} is not a number",
            value::quote(&text)
        ))
        .hint("write it as 1234.5, with a decimal point and no unit")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn right(output: &str, answer: &str) -> bool {
        Amount::last(output)
            .is_some_and(|output| output.is_within(gold(&answer.into()).unwrap(), 0.0))
    }

    #[test]
    fn in_revision_1_the_last_number_counts() {
        for (output, answer) in [
            ("3 and 4 make 7.", "7"),
            ("#### 1,234.50 dollars", "$1234.5"),
            (r"so \boxed{\text{x} -12} in 3 steps", "2-14\n#### -12"),
            (r"9 #### 5 #### \boxed{1{,}000}", " 1,000 "),
            ("\\boxed{12}\n#### Step 3\nAll good", "12"),
            (r"\boxed{-\$5}", "-5"),
            (r"\boxed{-\dfrac{1}{2}}", "-0.5"),
            ("0.75", "3/4"),
            ("pages 10-12", "12%"),
            ("about .5", "0.5"),
            ("−2e-3", "-0.002"),
            ("0.30000000000000004", "0.3"),
        ] {
            assert!(right(output, answer), "{output}");
        }
        for (output, answer) in [
            (r"\frac{1}{2}", "2"),
            ("9007199254740992", "9007199254740993"),
            ("1/0", "0"),
            ("", "0"),
        ] {
            assert!(!right(output, answer), "{output}");
        }
    }

    #[test]
    fn gsm8k_reads_only_what_follows_its_marker() {
        assert_eq!(last_decimal("7 #### $1,200.0").as_deref(), Some("1200.0"));
        assert_eq!(last_decimal("7 #### none"), None);
    }

    #[test]
    fn an_answer_is_one_number() {
        for text in ["", "3,5", "1.234,5", "five", "1 234", "1e999", "1/2/2024"] {
            assert!(gold(&text.into()).is_err(), "{text}");
        }
    }
}
