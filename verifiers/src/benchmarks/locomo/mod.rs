//! LoCoMo: token F1 over stemmed words, with a rule for each category of question.

mod porter;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;

use async_trait::async_trait;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Result, hash, lock};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Benchmark;
use crate::data::{Format, Identity, Record};
use crate::kinds::{Case, Kind, f1, scored};
use crate::read::{Reader, Row, Sink};
use crate::value::{self, Fields, string};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "locomo",
    kind: |_| Ok(Box::new(Locomo::default())),
    format: |task| Ok(Box::new(task.options::<Locomo>()?)),
    download: (
        "curl -fLO https://raw.githubusercontent.com/snap-research/locomo/3eb6f2c585f5e1699204e3c3bdf7adc5c28cb376/data/locomo10.json",
        "locomo10.json",
    ),
};

/// Categories 1 to 5.
const CATEGORIES: [&str; 5] = [
    "multi-hop",
    "temporal",
    "open-domain",
    "single-hop",
    "adversarial",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Locomo {
    /// The categories that are kept; all, when empty.
    categories: Vec<usize>,
    /// Each conversation by its hash. Some 200 questions share one.
    #[serde(skip)]
    histories: Mutex<HashMap<String, Value>>,
}

/// A turn without the id by which evidence names it.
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

fn history(conversation: &Fields) -> Result<Value> {
    let number = |key: &String| key.strip_prefix("session_")?.parse::<u32>().ok();
    let mut numbers: Vec<_> = conversation.keys().filter_map(number).collect();
    numbers.sort_unstable();
    let session = |number| {
        let turns: Vec<Turn> = value::nested(conversation, &format!("session_{number}"))?;
        Ok(
            json!({"date": string(conversation, &format!("session_{number}_date_time"))?, "turns": turns}),
        )
    };
    numbers.into_iter().map(session).collect()
}

fn category(fields: &Fields) -> Result<usize> {
    let number = string(fields, "category")?
        .trim()
        .parse()
        .ok()
        .filter(|number| (1..=5).contains(number));
    number.ok_or_else(|| {
        Error::input("a question's `category` is not 1 to 5").hint("use the published file")
    })
}

impl Format for Locomo {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        reader.read(path, &[], &mut |path, Row { fields, at, .. }| {
            let (name, conversation) = (string(&fields, "sample_id")?, value::nested(&fields, "conversation")?);
            let speakers = [string(&conversation, "speaker_a")?, string(&conversation, "speaker_b")?];
            let history = history(&conversation)?;
            let digest = hash::of(&history);
            lock(&self.histories).insert(digest.clone(), history);
            for (place, mut question) in value::nested::<Vec<Fields>>(&fields, "qa")?.into_iter().enumerate() {
                if self.categories.is_empty() || self.categories.contains(&category(&question)?) {
                    let shared = json!({"id": format!("{name}/{place}"), "speakers": speakers, "conversation": digest});
                    question.extend(value::object(shared));
                    sink(path, Row::held(question, at))?;
                }
            }
            Ok(())
        })
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let category = category(&fields)?;
        let answer = match category {
            5 => "Not mentioned in the conversation".into(),
            3 => string(&fields, "answer")?
                .split(';')
                .next()
                .unwrap_or_default()
                .trim()
                .into(),
            _ => string(&fields, "answer")?,
        };
        Ok(Record {
            id: Some(string(&fields, "id")?),
            domain: Some(CATEGORIES[category - 1].into()),
            input: value::object(
                json!({"question": string(&fields, "question")?, "speakers": fields["speakers"]}),
            ),
            answer: answer.into(),
            fields,
        })
    }

    fn attachments(&self, record: &Record) -> Result<Fields> {
        let history = lock(&self.histories)
            .get(&string(&record.fields, "conversation")?)
            .cloned();
        Ok(history
            .into_iter()
            .map(|history| ("history".into(), history))
            .collect())
    }

    fn identity(&self) -> Identity {
        Identity::Fields
    }
}

fn score(category: usize, said: &str, gold: &str) -> f64 {
    let stems = |text| {
        f1::words(text, &["a", "an", "the", "and"])
            .iter()
            .map(|word| porter::stem(word))
            .collect::<Vec<_>>()
    };
    match category {
        1 => {
            let parts: Vec<_> = said.split(',').map(stems).collect();
            let best = |gold: Vec<_>| {
                parts
                    .iter()
                    .map(|part| f1::overlap(part, &gold))
                    .fold(0.0, f64::max)
            };
            gold.split(',').map(stems).map(best).sum::<f64>() / gold.split(',').count() as f64
        }
        5 => ["no information available", "not mentioned"]
            .iter()
            .any(|sign| said.to_lowercase().contains(sign))
            .into(),
        _ => f1::overlap(&stems(said), &stems(gold)),
    }
}

#[async_trait]
impl Kind for Locomo {
    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let category = category(&case.record.fields)?;
        let score = score(
            category,
            &value::text(output),
            &value::text(&case.record.answer),
        );
        Ok(Verdict {
            metrics: [(CATEGORIES[category - 1].into(), score)].into(),
            ..scored(score)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_category_has_its_rule() {
        assert_eq!(
            score(4, "She painted the sunrises", "painting and a sunrise"),
            0.8
        );
        assert_eq!(score(1, "running, chess", "Runs, pottery"), 0.5);
        assert_eq!(
            (
                score(5, "That is NOT mentioned.", ""),
                score(5, "In May", "")
            ),
            (1.0, 0.0)
        );
    }
}
