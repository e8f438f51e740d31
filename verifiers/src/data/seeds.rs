//! Items of a task without records: a seed that the guest sees, and a secret that it does not.

use std::sync::Arc;

use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result, hash};
use serde_json::{Value, json};

use super::records::Records;
use super::{Entry, Format, Splits};
use crate::kinds::About;
use crate::read::{At, MAX_RECORDS, Row, too_large};
use crate::{SplitSource, Task, scripts, value};

/// The seeds of a split whose size is not set.
const DEFAULT: usize = 8;
/// The test seeds of a task that has only one problem.
const REPEATS: usize = 5;
/// Odd, so multiplying by it permutes the numbers below 2^31, and no two items share a seed.
const STRIDE: u64 = 2_654_435_761;

pub(super) fn inputs(task: &Task) -> Vec<String> {
    if task.data.inputs.is_empty() {
        vec!["seed".into()]
    } else {
        task.data.inputs.clone()
    }
}

pub(super) fn load(task: &Task, about: About) -> Result<(Box<dyn Format>, Splits)> {
    let About {
        needs_answer,
        one_item,
        ..
    } = about;
    let (data, prepares) = (&task.data, scripts::prepares(task));
    if data.format.as_deref() == Some("files") && !prepares {
        return Err(Error::input("the `files` format needs a `prepare` function")
            .hint("set `verifier.kind` to `script`, and define `prepare(records, *, files)` in `verifier.py`"));
    }
    if needs_answer || (!prepares && (inputs(task) != ["seed"] || data.answer.is_some())) {
        return Err(
            Error::input("the task has no data").hint("set `data.path`, or pass `--data FILE`")
        );
    }
    let format = if data.inputs.is_empty() {
        Records::showing(inputs(task), task)
    } else {
        Records::new(task, false)?
    };

    let seed = data.seed.unwrap_or(task.seed);
    // A run's seed is easy to guess, so the secret also rests on scripts that no guest or policy sees.
    let own = ["verifier.py", "tools.py"].map(|name| task.scripts.get(name));
    let (start, salt, file) = (
        hash::seed(seed, "seeds"),
        hash::of(&(seed, own)),
        Arc::<str>::from("seeds"),
    );
    let mut splits: Splits = Split::ALL.map(|split| (split, Vec::new())).into();
    for (lane, split) in (0..).zip(Split::ALL) {
        let count = match data.source(split) {
            None if one_item => {
                if split == Split::Test {
                    REPEATS
                } else {
                    1
                }
            }
            None => DEFAULT,
            Some(SplitSource::Count(count)) if *count <= MAX_RECORDS => *count,
            Some(SplitSource::Count(_)) => {
                return Err(too_large(format_args!("{MAX_RECORDS} items in a split")));
            }
            Some(SplitSource::File(_)) => {
                return Err(Error::input(format!(
                    "`data.{split}` names a file, and this task's items are seeds"
                ))
                .hint("give a count"));
            }
        };
        let lane = if one_item && split == Split::Train {
            1
        } else {
            lane
        };
        for index in 0..count {
            let seed = start.wrapping_add((3 * index as u64 + lane) * STRIDE) % (1 << 31);
            let fields = value::object(json!({"seed": seed, "secret": hash::of(&(&salt, seed))}));
            let Row { fields, at, stored } = Row::held(fields, At::Record(index + 1));
            let entry = Entry::new(
                &format,
                &format.record(fields)?,
                &Value::Null,
                stored,
                file.clone(),
                at,
            );
            let entry = Entry {
                id: seed.to_string(),
                made_for: Some(split),
                ..entry
            };
            splits
                .entry(if task.whole { Split::Validation } else { split })
                .or_default()
                .push(entry);
        }
    }
    Ok((Box::new(format), splits))
}
