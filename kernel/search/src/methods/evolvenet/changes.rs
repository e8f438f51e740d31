//! Measuring what a client or a merge adds to a harness.

use coevo_core::Harness;
use serde::Serialize;

use crate::edit::blocks;

/// The text of one `append` edit, with what it did on its client's shard.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Addition {
    pub text: String,
    /// The block that it extends.
    #[serde(rename = "place")]
    pub block_index: usize,
    /// The clients that wrote it.
    pub clients: Vec<usize>,
    pub fixed: usize,
    pub broke: usize,
}

impl Addition {
    /// The text that `new` adds at the end of one block of `old`, with no clients yet.
    pub fn between(old: &Harness, new: &Harness) -> Option<Self> {
        for (block_index, (old, new)) in blocks(old).into_iter().zip(blocks(new)).enumerate() {
            if let Some(text) = new.text.strip_prefix(old.text)
                && !text.is_empty()
            {
                return Some(Self {
                    text: text.replace("\r\n", "\n"),
                    block_index,
                    ..Self::default()
                });
            }
        }
        None
    }

    /// Whether several clients wrote it, or it fixed an item.
    pub fn has_quorum(&self) -> bool {
        self.clients.len() > 1 || self.fixed > 0
    }
}

pub(super) fn line_count(harness: &Harness) -> usize {
    harness
        .files
        .values()
        .map(|text| text.lines().count())
        .sum()
}
