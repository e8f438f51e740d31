//! Making [`Case`]s: what a [`Scope`] shows of a harness's verdicts, within a number of bytes.

use std::collections::BTreeMap;

use coevo_core::abi::Status;
use coevo_core::service::verifier::{Feedback, Verdict};
use coevo_core::text::cut;
use coevo_core::{Result, hash};
use serde_json::{Map, Value};

use super::items::abbreviated;
use super::trace::Trace;
use super::{Item, Scope, Search};
use crate::excerpt::{Seen, cut_keeping_exception, fair_limit};
use crate::prompt::{Case, File, InputField};

/// A case gives one part in this many of its room to the output. The answer and the scorer's
/// remarks each get as much, the input twice as much, and the trace three times.
pub const OUTPUT_SHARE: usize = 8;

/// JSON of at most this many bytes is never cut, because the mark of a cut is about as long.
const UNCUT_BYTES: usize = 32;

/// A trace shows at most one event for this many bytes of its case's room.
const BYTES_PER_EVENT: usize = 300;

/// What a harness did on an item.
#[derive(Clone, Copy)]
pub struct ItemResult<'a> {
    pub item: &'a Item,
    pub verdict: &'a Verdict,
}

impl<'a> ItemResult<'a> {
    /// Pairs each of `items` with the verdict at the same index.
    pub fn zip(items: &'a [Item], verdicts: &'a [Verdict]) -> Vec<Self> {
        let pairs = items.iter().zip(verdicts);
        pairs
            .map(|(item, verdict)| Self { item, verdict })
            .collect()
    }
}

/// A case whose texts are not yet cut.
struct WholeCase {
    case: Case,
    trace: Trace,
}

impl Search {
    /// What a prompt holds before its cases: the `files` that it shows. A task's own template may
    /// show only a part of each case, so there no case can refer to another.
    pub fn seen(&self, files: &[File]) -> Seen {
        let is_built_in = self.settings.prompt.edit.is_none();
        let mut seen = Seen::new(is_built_in && self.revisions.prompting >= 2);
        for file in files {
            seen.add(&file.text);
        }
        seen
    }

    /// What `scope` shows of `results`, in about `room` bytes. Passages that the prompt has `seen`
    /// are not shown again.
    pub fn cases(
        &self,
        scope: &Scope,
        results: &[ItemResult<'_>],
        room: usize,
        seen: &mut Seen,
    ) -> Result<Vec<Case>> {
        let mut whole = Vec::new();
        for result in results {
            whole.push(self.whole_case(scope, *result)?);
        }
        let room_for_each = room / results.len().max(1);
        if self.revisions.prompting == 1 {
            let cut_each = |case: WholeCase| self.cut_by_shares(case, room_for_each);
            return whole.into_iter().map(cut_each).collect();
        }

        let mut lengths = Vec::new();
        for WholeCase { case, trace } in &mut whole {
            trace.leave_out_drawings();
            trace.keep_ends(room_for_each / BYTES_PER_EVENT);
            for field in &mut case.fields {
                field.text = seen.whole_or_repeat(&field.text);
                lengths.push(field.text.len());
            }
            for text in trace.texts() {
                *text = seen.without_repeats(text);
                lengths.push(text.len());
            }
            lengths.push(case.feedback.len());
            lengths.push(case.output.to_string().len());
            lengths.push(case.answer.to_string().len());
        }
        let limit = fair_limit(lengths, room).max(UNCUT_BYTES);
        let cut_each = |case: WholeCase| self.cut_each_text(case, limit, room_for_each);
        whole.into_iter().map(cut_each).collect()
    }

    /// Like [`cases`](Self::cases), for one result, with its repeats.
    pub fn case(&self, scope: &Scope, result: ItemResult<'_>, room: usize) -> Result<Case> {
        let mut cases = self.cases(scope, &[result], room, &mut Seen::new(false))?;
        Ok(cases.remove(0))
    }

    /// All that `scope` shows of `result`. This is the one place that applies the feedback level.
    fn whole_case(&self, scope: &Scope, result: ItemResult<'_>) -> Result<WholeCase> {
        let ItemResult { item, verdict } = result;
        let unscored = (!scope.shows_scores).then(|| without_scorer(verdict));
        let verdict = unscored.as_ref().unwrap_or(verdict);

        let perfect = self.perfect_score().filter(|_| scope.shows_scores);
        let is_perfect = perfect.is_none() || verdict.score == perfect;
        let mut case = Case {
            label: item.label(),
            status: verdict.status,
            score: verdict.score,
            correct: verdict.status == Status::Ok && is_perfect,
            output_hash: abbreviated(&hash::of(&verdict.output)),
            input: Value::Null,
            fields: Vec::new(),
            answer: Value::Null,
            output: Value::Null,
            feedback: String::new(),
            trace: String::new(),
        };
        let mut trace = Trace::default();
        if scope.feedback >= Feedback::Traces {
            let shown = self.show(item)?;
            case.input = shown.input.unwrap_or_default();
            case.fields = InputField::all(&case.input);
            case.output = verdict.output.to_value();
            case.feedback = verdict.feedback.clone();
            trace = Trace::of(verdict);
            if scope.feedback == Feedback::Answers && scope.shows_scores {
                case.answer = shown.answer.unwrap_or_default();
            }
        }
        Ok(WholeCase { case, trace })
    }

    /// Cuts each text of a case to `limit`, so that every event of its trace keeps its place.
    fn cut_each_text(&self, whole: WholeCase, limit: usize, room: usize) -> Result<Case> {
        let WholeCase {
            mut case,
            mut trace,
        } = whole;
        let inputs = case.fields.iter_mut().map(|field| &mut field.text);
        for text in inputs.chain(trace.texts()) {
            *text = cut_keeping_exception(text, limit);
        }
        // A task's own templates read `input`, so it keeps its repeats and has a share of its own.
        case.input = cut_json(&case.input, shares(room, 2));
        case.output = cut_json(&case.output, limit);
        case.answer = cut_json(&case.answer, limit);
        case.feedback = cut_keeping_exception(&case.feedback, limit);
        case.trace = trace.render(&self.templates)?;
        Ok(case)
    }

    /// Revision 1 of prompting: each part has a fixed share, and the trace is cut as one text.
    fn cut_by_shares(&self, whole: WholeCase, room: usize) -> Result<Case> {
        let WholeCase { mut case, trace } = whole;
        case.input = cut_json(&case.input, shares(room, 2));
        case.output = cut_json(&case.output, shares(room, 1));
        case.answer = cut_json(&case.answer, shares(room, 1));
        case.feedback = cut(&case.feedback, shares(room, 1)).into();
        case.trace = cut(&trace.render(&self.templates)?, shares(room, 3)).into();
        Ok(case)
    }
}

fn shares(room: usize, count: usize) -> usize {
    room.saturating_mul(count) / OUTPUT_SHARE
}

/// `verdict` without its score, or anything that the scorer said.
fn without_scorer(verdict: &Verdict) -> Verdict {
    let mut unscored = Verdict {
        score: None,
        artifacts: BTreeMap::new(),
        ..verdict.clone()
    };
    // With any other status, the feedback is not the scorer's: it says why the guest crashed.
    if matches!(verdict.status, Status::Ok | Status::InvalidOutput) {
        unscored.feedback.clear();
    }
    unscored
}

/// `value` in about `limit` bytes. An object keeps its fields if there is room for all of them.
fn cut_json(value: &Value, limit: usize) -> Value {
    let json = value.to_string();
    if json.len() <= limit.max(UNCUT_BYTES) {
        return value.clone();
    }
    let least_room =
        |fields: &Map<_, _>| -> usize { fields.keys().map(|key| key.len() + UNCUT_BYTES).sum() };
    match value {
        Value::String(text) => cut(text, limit).into(),
        Value::Object(fields) if least_room(fields) <= limit => fields
            .iter()
            .map(|(key, field)| (key.clone(), cut_json(field, limit / fields.len())))
            .collect(),
        _ => cut(&json, limit).into(),
    }
}
