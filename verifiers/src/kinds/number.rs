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
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let digits = r"([1-9][0-9]{0,2}(,[0-9]{3})+\b|[0-9]+)(\.[0-9]+)?|\B\.[0-9]+";
    Regex::new(&format!(r"(\B[-−][$€£]?)?({digits})([eE][-+]?[0-9]+\b)?")).expect("a valid pattern")
});

struct Number {
    tolerance: f64,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    Ok(Box::new(Number { tolerance: task.verifier.tolerance.unwrap_or(0.0) }))
}

/// The part of `text` that states its result: what follows the last `####`, and there the last `\boxed{}`.
pub fn conclusion(text: &str) -> &str {
    let text = text.rsplit_once("####").map_or(text, |(_, end)| end);
    let Some((_, boxed)) = text.rsplit_once("\\boxed{") else { return text };
    let mut depth = 1;
    let closes = |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    };
    boxed.split(closes).next().unwrap_or(boxed)
}

/// The last number of `text` as it is written, without separators or a currency.
pub fn last(text: &str) -> Option<String> {
    let text = conclusion(text).replace("{,}", ",");
    Some(NUMBER.find_iter(&text).last()?.as_str().replace('−', "-").replace([',', '$', '€', '£'], ""))
}

/// The value of an answer, which must be one number and nothing else.
pub fn gold(answer: &Value) -> Result<f64> {
    let text = filled(answer)?;
    let bare = conclusion(&text).trim_matches(|c: char| c.is_whitespace() || "$€£%+".contains(c));
    let whole = NUMBER.find(bare).is_some_and(|found| found.len() == bare.len());
    let number = last(bare).filter(|_| whole).and_then(|number| number.parse::<f64>().ok());
    number.filter(|number| number.is_finite()).ok_or_else(|| {
        Error::input(format!("the answer {} is not a number", value::quote(&text)))
            .hint("write it as 1234.5, with a decimal point and no unit")
    })
}

#[async_trait]
impl Kind for Number {
    fn admit(&mut self, record: &Record) -> Result<Value> {
        gold(&record.answer).map(Value::from)
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let gold = gold(&case.record.answer)?;
        Ok(match last(&value::text(output)).and_then(|number| number.parse::<f64>().ok()) {
            // 0.1 + 0.2 is 0.3.
            Some(number) => marked((number - gold).abs() <= self.tolerance + 4.0 * f64::EPSILON * gold.abs()),
            None => wrong("the output holds no number"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_stated_number_counts() {
        for (text, number) in [
            ("3 and 4 make 7.", "7"),
            ("#### 1,234.50 dollars", "1234.50"),
            ("so \\boxed{\\text{x} -12} in 3 steps", "-12"),
            ("9 #### 5 #### \\boxed{1{,}000}", "1000"),
            ("a loss of -$5", "-5"),
            ("pages 10-12", "12"),
            ("1,2345", "2345"),
            ("about .5", ".5"),
            ("−2e-3", "-2e-3"),
        ] {
            assert_eq!(last(text).as_deref(), Some(number), "{text}");
        }
        assert_eq!(last("7 #### none"), None);
    }

    #[test]
    fn an_answer_is_one_number() {
        for (text, number) in [(" 1,234 ", 1234.0), ("$5.50", 5.5), ("2+2=4\n#### -4", -4.0), ("50%", 50.0)] {
            assert_eq!(gold(&text.into()), Ok(number), "{text}");
        }
        for text in ["", "3,5", "1.234,5", "3/4", "five", "1 234", "1e999"] {
            assert!(gold(&text.into()).is_err(), "{text}");
        }
    }
}
