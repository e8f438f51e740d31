//! The items of a task without records: a seed that a guest sees, and a secret that it does not.
//!
//! All seeds come from one sequence, in which the splits take turns. So the size of one split
//! changes no seed of another.

use std::sync::Arc;

use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result, hash};
use serde_json::json;

use super::records::Records;
use super::{FILES, Format, IndexedRecord, Splits, empty_splits};
use crate::fields::{FieldValue, Fields};
use crate::kinds::About;
use crate::read::{At, MAX_RECORDS, Row, too_large};
use crate::{SplitSource, Task, scripts};

/// The number of seeds in a split whose size is not set.
const DEFAULT_COUNT: usize = 8;
/// The number of test seeds of a task that has only one problem.
const TEST_REPEATS: usize = 5;
/// Every seed is below this.
const MODULUS: u64 = 1 << 31;
/// The step between seeds. It is odd, so no seed comes twice in `MODULUS` steps.
const STRIDE: u64 = 2_654_435_761;

/// The fields that a guest sees: `data.inputs`, or else the seed.
pub fn inputs(task: &Task) -> Vec<String> {
    if task.data.inputs.is_empty() {
        vec!["seed".into()]
    } else {
        task.data.inputs.clone()
    }
}

pub(super) fn load(task: &Task, about: About) -> Result<(Box<dyn Format>, Splits)> {
    let format = format(task, about)?;
    let data_seed = task.data.seed.unwrap_or(task.seed);
    let first_seed = hash::seed(data_seed, "seeds");
    // A run's seed is easy to guess, so secrets also rest on scripts that no guest or policy sees.
    let salt = hash::of(&(data_seed, scripts::hidden_texts(task)));
    let file = Arc::<str>::from("seeds");

    let mut splits = empty_splits();
    for split in Split::ALL {
        let target = if task.whole { Split::Validation } else { split };
        for index in 0..count(task, split, about)? {
            let position = position(split, index, about);
            let seed = first_seed.wrapping_add(position * STRIDE) % MODULUS;
            let fields = Fields::of(json!({"seed": seed, "secret": hash::of(&(&salt, seed))}));
            let Row { fields, at, stored } = Row::held(fields, At::Record(index + 1));
            let record = format.record(fields)?;
            let mut indexed = IndexedRecord::new(
                &format,
                &record,
                &FieldValue::NULL,
                stored,
                file.clone(),
                at,
            );
            indexed.id = seed.to_string();
            indexed.ordinal = position;
            indexed.made_for = Some(split);
            splits.entry(target).or_default().push(indexed);
        }
    }
    Ok((Box::new(format), splits))
}

/// The format of the seeds' records. It fails where the settings call for real data.
fn format(task: &Task, about: About) -> Result<Records> {
    let data = &task.data;
    let prepares = scripts::prepares(task);
    if data.format.as_deref() == Some(FILES) && !prepares {
        return Err(
            Error::input("the `files` format needs a `prepare` function").hint(
                "set `verifier.kind` to `script`, and define `prepare(records, *, files)` in \
                 `verifier.py`",
            ),
        );
    }
    let names_other_fields = inputs(task) != ["seed"] || data.answer.is_some();
    if about.needs_answer || (names_other_fields && !prepares) {
        return Err(
            Error::input("the task has no data").hint("set `data.path`, or pass `--data FILE`")
        );
    }
    if data.inputs.is_empty() {
        Ok(Records::with_inputs(inputs(task), task))
    } else {
        Records::new(task, false)
    }
}

/// The number of seeds in `split`.
fn count(task: &Task, split: Split, about: About) -> Result<usize> {
    match task.data.source(split) {
        None if about.one_item && split == Split::Test => Ok(TEST_REPEATS),
        None if about.one_item => Ok(1),
        None => Ok(DEFAULT_COUNT),
        Some(SplitSource::Count(count)) if *count <= MAX_RECORDS => Ok(*count),
        Some(SplitSource::Count(_)) => {
            Err(too_large(format_args!("{MAX_RECORDS} items in a split")))
        }
        Some(SplitSource::File(_)) => Err(Error::input(format!(
            "`data.{split}` names a file, and this task's items are seeds"
        ))
        .hint("give a count")),
    }
}

/// Where the seed with `index` in `split` stands in the sequence of all seeds.
fn position(split: Split, index: usize, about: About) -> u64 {
    let turn = match split {
        Split::Train if !about.one_item => 0,
        // A task with only one problem trains on its validation item.
        Split::Train | Split::Validation => 1,
        Split::Test => 2,
    };
    (Split::ALL.len() * index + turn) as u64
}
