//! `number`: the last number in the output is the answer.

use std::sync::LazyLock;

use async_trait::async_trait;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Result};
use regex::Regex;
use serde_json::Value;

use super::{Case, Kind, filled, marked, wrong};
use crate::data::Record;
use crate::{Task, value};

/// A dash after a word or a number joins; it is not a sign.
const DECIMAL: &str = r"(\B[-−][$€£]?)?(([1-9][0-9]{0,2}(,[0-9]{3})+\b|[0-9]+)(\.[0-9]+)?|\B\.[0-9]+)([eE][-+]?[0-9]+\b)?";

static PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    let latex = r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}";
    [
        DECIMAL,
        &format!("{DECIMAL}(/[0-9]+)?"),
        latex,
        r"####[\s*$€£−-]*\.?[0-9]",
    ]
    .map(|pattern| Regex::new(pattern).expect("a valid pattern"))
});

struct Number {
    tolerance: f64,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    Ok(Box::new(Number {
        tolerance: task.verifier.tolerance.unwrap_or(0.0),
    }))
}

/// The content of the last `\boxed{}` in `text`, or else all of it.
fn unboxed(text: &str) -> &str {
    let Some((_, boxed)) = text.rsplit_once("\\boxed{") else {
        return text;
    };
    let mut depth = 1;
    let closes = |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    };
    boxed.split(closes).next().unwrap_or(boxed)
}

/// The last match of `pattern`, without separators or a currency.
fn last_match(pattern: &Regex, text: &str) -> Option<String> {
    Some(
        pattern
            .find_iter(text)
            .last()?
            .as_str()
            .replace('−', "-")
            .replace([',', '$', '€', '£'], ""),
    )
}

/// GSM8K's reading: the last decimal after any `####`, and there inside any `\boxed{}`.
pub fn last_decimal(text: &str) -> Option<String> {
    last_match(
        &PATTERNS[0],
        unboxed(text.rsplit_once("####").map_or(text, |(_, end)| end)),
    )
}

/// The part of `text` that states its result, without LaTeX. A `####` that is a heading does not count.
fn conclusion(text: &str) -> String {
    let [_, _, latex, marker] = &*PATTERNS;
    let text = marker
        .find_iter(text)
        .last()
        .map_or(text, |found| &text[found.start() + 4..]);
    latex
        .replace_all(unboxed(text), "$1/$2")
        .replace("{,}", ",")
        .replace("\\$", "$")
}

/// A number. A whole one also keeps every digit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Amount(f64, Option<i128>);

impl Amount {
    /// The last number that `text` states.
    fn last(text: &str) -> Option<Self> {
        let number = last_match(&PATTERNS[1], &conclusion(text))?;
        let (above, below) = number.split_once('/').unwrap_or((&number, "1"));
        let value = above.parse::<f64>().ok()? / below.parse::<f64>().ok()?;
        value.is_finite().then(|| Self(value, number.parse().ok()))
    }

    fn within(self, gold: Self, tolerance: f64) -> bool {
        match self.1.zip(gold.1) {
            Some((said, gold)) => said.abs_diff(gold) as f64 <= tolerance,
            // 0.1 + 0.2 is 0.3.
            None => (self.0 - gold.0).abs() <= tolerance + 2.0 * f64::EPSILON * gold.0.abs(),
        }
    }
}

impl From<Amount> for Value {
    fn from(Amount(value, whole): Amount) -> Self {
        whole.map_or(value.into(), |whole| whole.to_string().into())
    }
}

/// The value of an answer, which must be one number and nothing else.
pub fn gold(answer: &Value) -> Result<Amount> {
    let text = filled(answer)?;
    let stated = conclusion(&text);
    let bare = stated.trim_matches(|c: char| c.is_whitespace() || "$€£%+".contains(c));
    let is_one = PATTERNS[1]
        .find(bare)
        .is_some_and(|found| found.len() == bare.len());
    Amount::last(bare).filter(|_| is_one).ok_or_else(|| {
        Error::input(format!(
            "the answer {} is not a number",
            value::quote(&text)
        ))
        .hint("write it as 1234.5, with a decimal point and no unit")
    })
}

#[async_trait]
impl Kind for Number {
    fn admit(&mut self, record: &Record) -> Result<Value> {
        gold(&record.answer).map(Value::from)
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        Ok(match Amount::last(&value::text(output)) {
            Some(said) => marked(said.within(gold(&case.record.answer)?, self.tolerance)),
            None => wrong("the output holds no number"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn right(said: &str, answer: &str) -> bool {
        Amount::last(said).is_some_and(|said| said.within(gold(&answer.into()).unwrap(), 0.0))
    }

    #[test]
    fn the_last_stated_number_counts() {
        for (said, answer) in [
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
            assert!(right(said, answer), "{said}");
        }
        for (said, answer) in [
            (r"\frac{1}{2}", "2"),
            ("9007199254740992", "9007199254740993"),
            ("1/0", "0"),
            ("", "0"),
        ] {
            assert!(!right(said, answer), "{said}");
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
