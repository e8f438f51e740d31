//! The labels from which all random numbers of an item follow.
//!
//! An item's label seeds its guest, the guest's solvers and the guest's model requests. A guest
//! can compute such a seed for itself. If the label covered the answer, the guest could try each
//! possible answer and see which one gives its own random numbers. So a label is made only from
//! the inputs that the guest sees and, where those do not tell items apart, from an ordinal.
//!
//! Runs with seeding revision 1 label an item with its hash, which does cover the answer.

use std::collections::HashMap;

use coevo_core::hash;

use crate::data::{Identity, IndexedRecord};
use crate::value::{Digest, Hasher};
use crate::{Task, scripts};

/// The seeding revision in which an item's label is its hash.
const LABEL_IS_HASH: u32 = 1;

/// How one task labels its items.
pub struct Seeding {
    revision: u32,
    /// Whether `prepare` makes the inputs. It may drop or mask any field of a record as it was
    /// read, so all of them count as hidden.
    is_prepared: bool,
    /// A hash of the text of `verifier.py` and `tools.py`, which no guest or policy sees.
    scripts: String,
}

impl Seeding {
    pub fn new(task: &Task) -> Self {
        Self {
            revision: task.seeding_revision,
            is_prepared: scripts::prepares(task),
            scripts: hash::of(&scripts::hidden_texts(task)),
        }
    }

    /// The label of the item that `record` becomes: 64 hexadecimal digits.
    pub fn item_label(&self, record: &IndexedRecord) -> String {
        if self.revision == LABEL_IS_HASH {
            return hex::encode(record.hash);
        }
        let mut label = Hasher::default();
        label.bytes("label").bytes(self.visible(record));
        label.bytes(record.ordinal.to_le_bytes());
        if record.repeat > 0 {
            label.bytes((record.repeat as u64).to_le_bytes());
        }
        hex::encode(label.finish())
    }

    /// The label of an item's scorer, its tools and its programs under test.
    ///
    /// It covers no hidden field either, because a tool's random numbers reach the harness, and a
    /// program under test is a model's code. It does cover the task's scripts. Without them, a
    /// harness could compute what a tool or a scorer is going to draw.
    pub fn scorer_label(&self, item_label: &str) -> String {
        if self.revision == LABEL_IS_HASH {
            format!("{item_label}/scorer")
        } else {
            format!("{item_label}/scorer/{}", self.scripts)
        }
    }

    /// Sets the ordinal of each of `records`, which are all that the task has, in the order read.
    ///
    /// A record's ordinal is the number of earlier records that look the same to a guest. Repeats
    /// are counted too, so it depends neither on what those records hide nor on any other record.
    /// An exact copy of an earlier record is the same item, and takes that record's ordinal.
    ///
    /// Where records with the same inputs are repeats, a run keeps one of them and needs no
    /// ordinals. They all stay 0, so that not even a difference between two answers shows.
    pub fn number(&self, identity: Identity, records: &mut [IndexedRecord]) {
        if identity != Identity::Whole {
            return;
        }
        let mut count_by_inputs = HashMap::<Digest, u64>::new();
        let mut ordinal_by_hash = HashMap::<Digest, u64>::new();
        for record in records {
            let count = count_by_inputs.entry(self.visible(record)).or_default();
            record.ordinal = *ordinal_by_hash.entry(record.hash).or_insert(*count);
            *count += 1;
        }
    }

    /// A hash of as much of `record` as a guest is sure to see.
    fn visible(&self, record: &IndexedRecord) -> Digest {
        if self.is_prepared {
            Digest::default()
        } else {
            record.inputs_hash
        }
    }
}
