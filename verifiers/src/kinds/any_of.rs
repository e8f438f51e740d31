//! `verifier.alternatives`: an answer that is a list holds several right ones, and the best counts.

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::verifier::Verdict;
use serde_json::Value;

use super::{About, Case, Kind, alternatives};
use crate::data::Record;
use crate::fields::FieldValue;
use crate::read::Reader;

/// A kind, applied to each alternative in turn.
pub struct AnyOf(pub Box<dyn Kind>);

/// `record` once for each of its alternatives, of which there is at least one.
fn each(record: &Record) -> impl Iterator<Item = Record> {
    let with_answer = |answer| Record {
        answer,
        ..Record::default()
    };
    alternatives(&record.answer).into_iter().map(with_answer)
}

#[async_trait]
impl Kind for AnyOf {
    fn about(&self) -> About {
        About::comparing()
    }

    fn expected_output(&self) -> Option<&'static str> {
        self.0.expected_output()
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        let mut forms = Vec::new();
        for record in each(record) {
            forms.push(self.0.admit(&record)?.to_value());
        }
        Ok(forms.into())
    }

    fn admitted(&mut self, reader: &mut Reader) -> Result<()> {
        self.0.admitted(reader)
    }

    fn answer(&self, record: &Record) -> Value {
        let first = each(record).next();
        first.map_or(Value::Null, |first| self.0.answer(&first))
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let mut best = Verdict::default();
        for record in each(&case.record) {
            let case = Case {
                record: record.into(),
                ..case.clone()
            };
            let verdict = self.0.score(&case, output).await?;
            if verdict.score > best.score {
                best = verdict;
            }
        }
        Ok(best)
    }
}
