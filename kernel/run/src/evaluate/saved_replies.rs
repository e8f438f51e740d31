//! The replies of an evaluation that was cut short.

use std::path::{Path, PathBuf};

use coevo_core::{Result, hash};
use coevo_journal::Cache;

use super::{EvalOptions, Subject};
use crate::Context;
use crate::services::{self, Services};

/// The folder, in the user's cache, of every [`SavedReplies`].
const SAVED_REPLIES: &str = "unfinished-evals";

/// The cache that an evaluation has to itself, so that a repeat of it pays only for the rest.
///
/// It goes when the evaluation is finished. The next one then asks the models again, which may have
/// changed behind their names.
pub struct SavedReplies {
    pub folder: PathBuf,
}

impl SavedReplies {
    /// The folder's name only says which evaluation may remove it. Whether a reply in it fits is
    /// decided by the reply's key.
    pub fn of(subject: &Subject, options: &EvalOptions) -> Result<Self> {
        let task = &subject.task;
        let executors = task.models("executor");
        let executors: Vec<_> = executors.iter().map(|model| &model.name).collect();
        let name = hash::of(&(
            task.snapshot.folder.to_string_lossy(),
            task.file.data.path.as_deref().map(Path::to_string_lossy),
            task.snapshot.harness.sha256(),
            executors,
            subject.seed,
            options.split,
            options.reference,
        ));
        let folder = services::cache()?.join(SAVED_REPLIES).join(name);
        Ok(Self { folder })
    }

    /// Removes the folder unless it holds replies that a repeat could use.
    pub fn tidy(&self, is_finished: bool, services: &Services, context: &Context) {
        let is_own = context.cache.as_ref() == Some(&self.folder);
        match &services.replies {
            Some(cache) if is_own && (is_finished || cache.is_empty()) => cache.discard(),
            // An earlier attempt may have left some, which this one did not want.
            _ if is_finished => Cache::new(&self.folder, context.progress.clone()).discard(),
            _ => {}
        }
    }
}
