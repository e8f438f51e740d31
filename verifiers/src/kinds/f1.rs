//! `f1`: the overlap of the output's words with the answer's, as SQuAD measures it.

use std::collections::HashMap;
use std::sync::LazyLock;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::verifier::Verdict;
use regex::{Captures, Regex};
use serde_json::Value;

use super::{Case, Kind, filled, scored};
use crate::data::Record;
use crate::{Task, value};

const ARTICLES: [&str; 3] = ["a", "an", "the"];

struct F1;

pub fn build(_: &Task) -> Result<Box<dyn Kind>> {
    Ok(Box::new(F1))
}

/// The words of `text` in lower case, without ASCII punctuation or the words in `dropped`.
pub fn words(text: &str, dropped: &[&str]) -> Vec<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+").expect("a valid pattern"));
    let text = text
        .to_lowercase()
        .replace(|c: char| c.is_ascii_punctuation(), "");
    let kept = |word: &Captures| {
        if dropped.contains(&&word[0]) {
            " ".into()
        } else {
            word[0].to_owned()
        }
    };
    WORD.replace_all(&text, kept)
        .split_whitespace()
        .map(Into::into)
        .collect()
}

/// The harmonic mean of precision and recall, which is 0 where no word is shared.
pub fn overlap(said: &[String], gold: &[String]) -> f64 {
    let mut counts = HashMap::<&str, (usize, usize)>::new();
    said.iter()
        .for_each(|word| counts.entry(word).or_default().0 += 1);
    gold.iter()
        .for_each(|word| counts.entry(word).or_default().1 += 1);
    let shared: usize = counts.values().map(|(said, gold)| said.min(gold)).sum();
    2.0 * shared as f64 / (said.len() + gold.len()).max(1) as f64
}

/// A list holds several right answers.
fn alternatives(answer: &Value) -> &[Value] {
    answer
        .as_array()
        .filter(|list| !list.is_empty())
        .map_or(std::slice::from_ref(answer), Vec::as_slice)
}

fn f1(said: &str, gold: &str) -> f64 {
    match words(gold, &ARTICLES) {
        // An answer such as "A" has no words left to compare.
        gold_words if gold_words.is_empty() => (value::fold(said) == value::fold(gold)).into(),
        gold_words => overlap(&words(said, &ARTICLES), &gold_words),
    }
}

#[async_trait]
impl Kind for F1 {
    fn admit(&mut self, record: &Record) -> Result<Value> {
        alternatives(&record.answer)
            .iter()
            .map(|answer| Ok(value::fold(&filled(answer)?)))
            .collect()
    }

    fn answer(&self, record: &Record) -> Value {
        alternatives(&record.answer)[0].clone()
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let said = value::text(output);
        let scores = alternatives(&case.record.answer)
            .iter()
            .map(|gold| f1(&said, &value::text(gold)));
        Ok(scored(scores.fold(0.0, f64::max)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_counted_as_often_as_both_sides_have_them() {
        assert_eq!(f1("The Eiffel Tower!", "eiffel tower"), 1.0);
        assert_eq!(f1("cat cat cat", "cat dog"), 0.4);
        assert_eq!((f1("", "cat"), f1("", "A"), f1("a", "A")), (0.0, 0.0, 1.0));
    }
}
