//! The files that an agent can read. They are made from the journal when they are read.
//!
//! | Path | Holds |
//! |---|---|
//! | `program/PATH` | The program, with the agent's edits |
//! | `history/index.md` | Every attempt, with its score or its error |
//! | `history/ID/change.diff`, `history/ID/program/PATH` | An attempt's edit and its files |
//! | `history/ID/traces/ITEM.md` | What it did on a training item |
//! | `trials/NUMBER/ITEM.md` | What the agent's program did in one trial |

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

use coevo_core::{Harness, Result};
use serde_json::json;

use crate::prompt::View;
use crate::search::attempt::Attempt;
use crate::search::{Item, ItemResult, Scope, Search};

/// The folder of the program that the agent edits.
pub const PROGRAM: &str = "program";

/// The room for one trace.
const TRACE_BYTES: usize = 128 << 10;

enum File {
    Text(String),
    Source { harness: Arc<Harness>, path: String },
    Trace { harness: Arc<Harness>, item: Item },
}

pub(super) struct Files<'a> {
    search: &'a Search,
    scope: &'a Scope,
    by_path: BTreeMap<String, File>,
}

impl<'a> Files<'a> {
    /// The harness of `view` as the program, and the attempts that its proposer may know of.
    pub fn new(search: &'a Search, view: &'a View) -> Result<Self> {
        let mut files = Self {
            search,
            scope: &view.scope,
            by_path: BTreeMap::new(),
        };
        let parent = &view.node;
        let mut attempts = BTreeMap::new();
        let known = view.past.best.iter().chain(&view.past.attempts);
        for attempt in [&parent.attempt].into_iter().chain(known) {
            attempts.insert(attempt.id, attempt);
        }
        let mut index = Vec::new();
        for attempt in attempts.into_values() {
            index.push(search.attempt_in_words(attempt, &view.scope, None)?);
            files.add_attempt(attempt);
        }
        files.add_text("history/index.md".into(), index.join("\n"));

        let folder = format!("history/{}/traces", parent.id);
        files.add_traces(&folder, &parent.harness, &view.ranked);
        files.set_program(&parent.harness);
        Ok(files)
    }

    fn add_attempt(&mut self, attempt: &Attempt) {
        let Some(harness) = &attempt.harness else {
            return;
        };
        let folder = format!("history/{}", attempt.id);
        if attempt.parent.is_some() {
            self.add_text(format!("{folder}/change.diff"), attempt.diff.clone());
        }
        self.add_sources(&format!("{folder}/{PROGRAM}"), harness);
        let mut items = attempt.check.items.clone();
        items.retain(|item| self.scope.items.contains(item));
        self.add_traces(&format!("{folder}/traces"), harness, &items);
    }

    /// An edit never removes a file, so the new files replace all the old ones.
    pub fn set_program(&mut self, harness: &Arc<Harness>) {
        self.add_sources(PROGRAM, harness);
    }

    fn add_text(&mut self, path: String, text: String) {
        self.by_path.insert(path, File::Text(text));
    }

    fn add_sources(&mut self, folder: &str, harness: &Arc<Harness>) {
        for path in harness.files.keys() {
            let file = File::Source {
                harness: harness.clone(),
                path: path.clone(),
            };
            self.by_path.insert(format!("{folder}/{path}"), file);
        }
    }

    /// Adds a trace for each of `items`, on which `harness` must have run already.
    pub fn add_traces(&mut self, folder: &str, harness: &Arc<Harness>, items: &[Item]) {
        for item in items {
            let path = format!("{folder}/{}.md", item.label());
            let file = File::Trace {
                harness: harness.clone(),
                item: item.clone(),
            };
            self.by_path.insert(path, file);
        }
    }

    /// The paths of the files in the folder `path` and below, or of the file with that path.
    pub fn under<'s>(&'s self, path: &'s str) -> impl Iterator<Item = &'s str> {
        let is_inside = move |file: &&str| match file.strip_prefix(path) {
            Some(rest) => path.is_empty() || rest.is_empty() || rest.starts_with('/'),
            None => false,
        };
        self.by_path.keys().map(String::as_str).filter(is_inside)
    }

    /// The text of the file at `path`, if there is one.
    pub async fn text(&self, path: &str) -> Result<Option<String>> {
        Ok(match self.by_path.get(path) {
            None => None,
            Some(File::Text(text)) => Some(text.clone()),
            Some(File::Source { harness, path }) => harness.files.get(path).cloned(),
            Some(File::Trace { harness, item }) => Some(self.trace(harness, item).await?),
        })
    }

    /// The texts of the files in `folder` and below, by path, until they fill `room` bytes.
    pub async fn texts(&self, folder: &str, mut room: usize) -> Result<BTreeMap<String, String>> {
        let mut texts = BTreeMap::new();
        for path in self.under(folder) {
            let text = self.text(path).await?.unwrap_or_default();
            if let Some(left) = room.checked_sub(text.len()) {
                room = left;
                texts.insert(path.into(), text);
            }
        }
        Ok(texts)
    }

    async fn trace(&self, harness: &Arc<Harness>, item: &Item) -> Result<String> {
        let search = self.search;
        let evaluation = search.evaluate(harness, slice::from_ref(item)).await?;
        let verdict = &evaluation.verdicts[0];
        let case = search.case(self.scope, ItemResult { item, verdict }, TRACE_BYTES)?;
        let words = search.templates.render("case", &json!({"case": case}))?;
        Ok(words.trim_start().into())
    }
}
