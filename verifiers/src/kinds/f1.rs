//! `f1`: the overlap of the output's words with the answer's, as SQuAD measures it.

use std::collections::HashMap;
use std::sync::LazyLock;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::verifier::Verdict;
use regex::{Captures, Regex};
use serde_json::Value;

use super::{About, Case, Kind, alternatives, answer_text, scored};
use crate::data::Record;
use crate::fields::FieldValue;
use crate::value::{self, regex};
use crate::{Task, reply};

const ARTICLES: [&str; 3] = ["a", "an", "the"];

struct F1 {
    words: fn(&str, &[&str]) -> Vec<String>,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    let words = if task.has_first_scorer() {
        squad_words
    } else {
        words
    };
    Ok(Box::new(F1 { words }))
}

/// Like [`squad_words`], in any script: without any punctuation, and with each character of Chinese
/// or Japanese as a word.
pub fn words(text: &str, dropped: &[&str]) -> Vec<String> {
    static PUNCTUATION: LazyLock<Regex> = LazyLock::new(|| regex(r"[\p{P}[:punct:]]"));
    let text = reply::folded(text).replace('—', " ");
    let text = PUNCTUATION.replace_all(&text, "");
    let is_kept = |word: &&str| !word.trim().is_empty() && !dropped.contains(word);
    reply::segments(&text)
        .filter(is_kept)
        .map(Into::into)
        .collect()
}

/// The words of `text` in lower case, without ASCII punctuation or the words in `dropped`.
pub fn squad_words(text: &str, dropped: &[&str]) -> Vec<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"\w+"));
    let text = text
        .to_lowercase()
        .replace(|c: char| c.is_ascii_punctuation(), "");
    let unless_dropped = |word: &Captures| {
        if dropped.contains(&&word[0]) {
            " ".into()
        } else {
            word[0].to_owned()
        }
    };
    WORD.replace_all(&text, unless_dropped)
        .split_whitespace()
        .map(Into::into)
        .collect()
}

/// The harmonic mean of precision and recall, which is 0 where no word is shared.
pub fn overlap(output: &[String], gold: &[String]) -> f64 {
    let mut unmatched = HashMap::<&str, usize>::new();
    for word in gold {
        *unmatched.entry(word).or_default() += 1;
    }
    let mut shared = 0_usize;
    for word in output {
        if let Some(count @ 1..) = unmatched.get_mut(word.as_str()) {
            *count -= 1;
            shared += 1;
        }
    }
    2.0 * shared as f64 / (output.len() + gold.len()).max(1) as f64
}

impl F1 {
    fn of(&self, output: &str, gold: &str) -> f64 {
        let gold_words = (self.words)(gold, &ARTICLES);
        if gold_words.is_empty() {
            // An answer such as "A" has no words left, so the whole texts are compared.
            return f64::from(value::fold(output) == value::fold(gold));
        }
        overlap(&(self.words)(output, &ARTICLES), &gold_words)
    }
}

#[async_trait]
impl Kind for F1 {
    fn about(&self) -> About {
        About::comparing()
    }

    fn expected_output(&self) -> Option<&'static str> {
        Some("a text, which is scored by the overlap of its words with the answer's")
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        let mut folded = Vec::new();
        for answer in alternatives(&record.answer) {
            folded.push(value::fold(&answer_text(&answer)?));
        }
        Ok(folded.into())
    }

    fn answer(&self, record: &Record) -> Value {
        alternatives(&record.answer)[0].to_value()
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let output = output.text();
        let scores = alternatives(&case.record.answer)
            .into_iter()
            .map(|gold| self.of(&output, &gold.text()));
        Ok(scored(scores.fold(0.0, f64::max)))
    }
}
