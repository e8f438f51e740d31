//! `search.editable`: the files that an edit may change.

use coevo_core::{Error, Harness, Result, text};
use glob::{MatchOptions, Pattern};

use super::Fault;
use crate::record::Outcome;

/// As in a shell, `*` stays inside one folder and `**` crosses any number of them.
const SHELL_RULES: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

/// Patterns of paths. Without any, every file may change.
#[derive(Clone, Debug, Default)]
pub struct Editable(Vec<Pattern>);

impl Editable {
    pub fn new(patterns: Option<&[String]>) -> Result<Self> {
        if patterns.is_some_and(<[String]>::is_empty) {
            return Err(Error::input("`search.editable` names no file")
                .hint("list the files that may change, or remove it to let all of them change"));
        }
        let mut compiled = Vec::new();
        for written in patterns.unwrap_or_default() {
            let pattern = Pattern::new(written.trim_start_matches("./").trim_end_matches('/'));
            compiled.push(pattern.map_err(|error| {
                Error::input(format!("`search.editable` has `{written}`: {}", error.msg))
                    .hint("write a path in the harness, or a pattern such as `prompts/*.md`")
            })?);
        }
        Ok(Self(compiled))
    }

    /// Refuses a harness of which nothing may change.
    pub fn admit(&self, harness: &Harness) -> Result<()> {
        let Some(first) = self.0.first() else {
            return Ok(());
        };
        if harness.files.keys().any(|path| self.allows(path)) {
            return Ok(());
        }
        let known = text::suggest(first.as_str(), harness.files.keys().map(String::as_str));
        Err(
            Error::input("`search.editable` matches no text file of the harness").hint(format!(
                "its paths start inside the harness's folder; {known}"
            )),
        )
    }

    /// Whether a pattern names `path`, or a folder that holds it.
    pub fn allows(&self, path: &str) -> bool {
        let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        let is_named = |path| self.0.iter().any(|p| p.matches_with(path, SHELL_RULES));
        self.0.is_empty() || folders.chain([path]).any(is_named)
    }

    /// `harness` without the files that may not change.
    pub fn part_of(&self, harness: &Harness) -> Harness {
        let mut part = harness.clone();
        part.files.retain(|path, _| self.allows(path));
        part
    }

    /// The file that an edit is about if it names none: the only editable one, or the entry point.
    pub(super) fn default_file(&self, harness: &Harness) -> String {
        let editable: Vec<_> = harness.files.keys().filter(|p| self.allows(p)).collect();
        match editable.as_slice() {
            [only] => only.to_string(),
            _ => harness.entry.clone(),
        }
    }

    /// Refuses an `edited` harness that changes or adds a file which no pattern names.
    pub(super) fn enforce(&self, parent: &Harness, edited: &Harness) -> Result<(), Fault> {
        for (path, new) in &edited.files {
            let old = parent.files.get(path).map(|old| old.trim_end());
            if old != Some(new.trim_end()) && !self.allows(path) {
                let patterns: Vec<_> = self.0.iter().map(|p| format!("`{p}`")).collect();
                let allowed = patterns.join(", ");
                let reason = format!("it changes `{path}`, and only these may change: {allowed}");
                return Err(Fault::new(Outcome::OutOfBounds, reason));
            }
        }
        Ok(())
    }
}
