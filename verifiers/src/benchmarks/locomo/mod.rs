//! LoCoMo: the harness answers a question about a conversation that went on for months.
//!
//! The score is token F1 over stemmed words, with a rule for each category of question.

mod porter;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;

use async_trait::async_trait;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Result, hash, lock};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Benchmark, Download};
use crate::data::{Format, Identity, Record};
use crate::fields::{FieldValue, Fields};
use crate::kinds::{About, Case, Kind, f1, scored};
use crate::read::{Reader, Row, Sink};
use crate::value::{self, string};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "locomo",
    kind: |task| Ok(Box::new(task.options::<Locomo>()?)),
    format: |task| Ok(Box::new(task.options::<Locomo>()?)),
    download: Download {
        command: "curl -fLO https://raw.githubusercontent.com/snap-research/locomo/\
            3eb6f2c585f5e1699204e3c3bdf7adc5c28cb376/data/locomo10.json",
        path: "locomo10.json",
    },
};

/// A question's category, with the number that the data gives it.
#[derive(Clone, Copy)]
enum Category {
    MultiHop = 1,
    Temporal = 2,
    OpenDomain = 3,
    SingleHop = 4,
    /// The conversation does not hold the answer.
    Adversarial = 5,
}

impl Category {
    fn of(question: &Fields) -> Result<Self> {
        match string(question, "category")?.trim().parse() {
            Ok(1_usize) => Ok(Self::MultiHop),
            Ok(2) => Ok(Self::Temporal),
            Ok(3) => Ok(Self::OpenDomain),
            Ok(4) => Ok(Self::SingleHop),
            Ok(5) => Ok(Self::Adversarial),
            _ => Err(Error::input("a question's `category` is not 1 to 5")
                .hint("use the published file")),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::MultiHop => "multi-hop",
            Self::Temporal => "temporal",
            Self::OpenDomain => "open-domain",
            Self::SingleHop => "single-hop",
            Self::Adversarial => "adversarial",
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Locomo {
    /// The option that lists the categories to keep, by number. Empty keeps them all.
    categories: Vec<usize>,
    /// The option that scores 0 for a reply which both declines and guesses.
    strict: bool,
    /// Each conversation by its hash. About 200 questions share one, so their records hold only
    /// the hash.
    #[serde(skip)]
    histories: Mutex<HashMap<String, FieldValue>>,
}

/// A turn as the harness sees it. Its id, by which the evidence names it, is left out.
#[derive(Serialize, Deserialize)]
struct Turn {
    #[serde(rename(deserialize = "speaker"))]
    role: String,
    #[serde(rename(deserialize = "text"))]
    content: String,
    #[serde(
        rename(deserialize = "blip_caption"),
        default,
        skip_serializing_if = "Option::is_none"
    )]
    image: Option<String>,
}

/// The sessions `session_1`, `session_2` and so on, in order, each with its date.
fn history(conversation: &Fields) -> Result<Value> {
    let number = |key: &String| key.strip_prefix("session_")?.parse::<u32>().ok();
    let mut numbers: Vec<_> = conversation.keys().filter_map(number).collect();
    numbers.sort_unstable();
    let mut sessions = Vec::new();
    for number in numbers {
        let turns: Vec<Turn> = value::nested(conversation, &format!("session_{number}"))?;
        let date = string(conversation, &format!("session_{number}_date_time"))?;
        sessions.push(json!({"date": date, "turns": turns}));
    }
    Ok(sessions.into())
}

impl Locomo {
    fn keeps(&self, question: &Fields) -> Result<bool> {
        if self.categories.is_empty() {
            return Ok(true);
        }
        let number = Category::of(question)? as usize;
        Ok(self.categories.contains(&number))
    }

    /// Remembers the conversation of one sample, and gives the questions about it that are kept.
    fn questions(&self, sample: &Fields) -> Result<Vec<Fields>> {
        let sample_id = string(sample, "sample_id")?;
        let conversation = value::nested(sample, "conversation")?;
        let speakers = [
            string(&conversation, "speaker_a")?,
            string(&conversation, "speaker_b")?,
        ];
        let history = history(&conversation)?;
        let history_hash = hash::of(&history);
        lock(&self.histories).insert(history_hash.clone(), history.into());

        let questions: Vec<Fields> = value::nested(sample, "qa")?;
        let mut kept = Vec::new();
        for (index, mut question) in questions.into_iter().enumerate() {
            if self.keeps(&question)? {
                question.extend(&Fields::of(json!({
                    "id": format!("{sample_id}/{index}"),
                    "speakers": speakers,
                    "conversation": history_hash,
                })));
                kept.push(question);
            }
        }
        Ok(kept)
    }
}

impl Format for Locomo {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        reader.read(path, &[], &mut |path, sample| {
            for question in self.questions(&sample.fields)? {
                sink(path, Row::held(question, sample.at))?;
            }
            Ok(())
        })
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let category = Category::of(&fields)?;
        let answer = match category {
            Category::Adversarial => "Not mentioned in the conversation".into(),
            // What follows a semicolon is the reasoning, which is not scored.
            Category::OpenDomain => {
                let answer = string(&fields, "answer")?;
                answer.split(';').next().unwrap_or_default().trim().into()
            }
            _ => string(&fields, "answer")?,
        };
        let input = json!({
            "question": string(&fields, "question")?,
            "speakers": fields["speakers"],
        });
        Ok(Record {
            id: Some(string(&fields, "id")?),
            domain: Some(category.name().into()),
            input: Fields::of(input),
            answer: answer.into(),
            fields,
        })
    }

    fn attachments(&self, record: &Record) -> Result<Fields> {
        let history_hash = string(&record.fields, "conversation")?;
        let mut attachments = Fields::new();
        if let Some(history) = lock(&self.histories).get(&history_hash) {
            attachments.insert("history".into(), history.clone());
        }
        Ok(attachments)
    }

    fn identity(&self) -> Identity {
        Identity::Fields
    }
}

fn stems(text: &str) -> Vec<String> {
    let words = f1::squad_words(text, &["a", "an", "the", "and"]);
    words.iter().map(|word| porter::stem(word)).collect()
}

/// Splits both texts at commas, and gives the mean of each answer part's best F1.
fn list_f1(output: &str, answer: &str) -> f64 {
    let output_parts: Vec<_> = output.split(',').map(stems).collect();
    let answer_parts: Vec<_> = answer.split(',').map(stems).collect();
    let mut total = 0.0;
    for expected in &answer_parts {
        let scores = output_parts.iter().map(|part| f1::overlap(part, expected));
        total += scores.fold(0.0, f64::max);
    }
    total / answer_parts.len() as f64
}

fn declines_to_answer(output: &str) -> bool {
    let output = output.to_lowercase();
    output.contains("no information available") || output.contains("not mentioned")
}

/// Whether `output` declines to answer, and still says something that `question` does not.
fn hedges(output: &str, question: &str) -> bool {
    /// The words in which a reply can decline.
    const DECLINING: &str = "not mentioned no information available conversation conversations \
        history chat dialogue session sessions context text provided given it this that there is \
        was are were be in of on about for to from any anywhere answer question i im sorry cannot \
        cant dont know say tell specified stated explicitly unknown based whether what but so";
    let mut harmless = stems(question);
    harmless.extend(stems(DECLINING));
    declines_to_answer(output) && stems(output).iter().any(|word| !harmless.contains(word))
}

fn score(category: Category, output: &str, answer: &str) -> f64 {
    match category {
        Category::MultiHop => list_f1(output, answer),
        Category::Adversarial => declines_to_answer(output).into(),
        _ => f1::overlap(&stems(output), &stems(answer)),
    }
}

#[async_trait]
impl Kind for Locomo {
    fn about(&self) -> About {
        About::comparing()
    }

    fn expected_output(&self) -> Option<&'static str> {
        Some("a text, which is scored by the overlap of its words with the answer's")
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let category = Category::of(&case.record.fields)?;
        let answer = case.record.answer.text();
        let output = output.text();
        let is_refused = self.strict && hedges(&output, &case.record.input["question"].text());
        let score = if is_refused {
            0.0
        } else {
            score(category, &output, &answer)
        };
        Ok(Verdict {
            metrics: [(category.name().into(), score)].into(),
            ..scored(score)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Category::{Adversarial, MultiHop, SingleHop};
    use super::{hedges, score};

    #[test]
    fn each_category_has_its_rule() {
        let output = "She painted the sunrises";
        assert_eq!(score(SingleHop, output, "painting and a sunrise"), 0.8);
        assert_eq!(score(MultiHop, "running, chess", "Runs, pottery"), 0.5);
        assert_eq!(score(Adversarial, "That is NOT mentioned.", ""), 1.0);
        assert_eq!(score(Adversarial, "In May", ""), 0.0);
    }

    #[test]
    fn a_guess_beside_a_refusal_is_a_hedge() {
        for (output, is_hedge) in [
            ("In May (not mentioned)", true),
            ("No information available. Probably a sunrise.", true),
            ("Not mentioned in the conversation.", false),
            ("When Ann painted is not mentioned.", false),
            ("In May", false),
        ] {
            assert_eq!(hedges(output, "When did Ann paint?"), is_hedge, "{output}");
        }
    }
}
