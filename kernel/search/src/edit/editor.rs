//! The [`Editor`], which reads a reply in any format and checks the harness that it makes.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::Harness;
use coevo_core::harness::{MAX_FILES, is_tree};
use regex::Regex;

use super::bounds::{self, Block, blocks};
use super::diff::{self, Hunk};
use super::{Editable, Fault, Format, fence, indent, reindented, syntax};
use crate::prompt::File;
use crate::record::Outcome;
use crate::reply::without_reasoning;

/// Applies the replies to one request: the first, and then each repair.
#[derive(Clone, Debug, Default)]
pub struct Editor {
    pub format: Format,
    /// The block that a `block` or `append` edit changes.
    pub block_index: usize,
    /// The start of the edit, which the reply continues.
    pub edit_start: String,
    /// What the new text of a `block` or `append` edit must match.
    pub pattern: Option<Regex>,
    pub editable: Editable,
    pub max_file_bytes: usize,
    pub enforce_blocks: bool,
    /// See [`EDIT_PARSER_REVISION`](super::EDIT_PARSER_REVISION).
    pub revision: u32,
    /// Whether the hunks before a mismatch are kept for the repair.
    pub keep_prefix: bool,
    /// The hunks that have applied so far.
    pub kept: Vec<Hunk>,
    /// An earlier edit that is kept whole, and that later replies change further.
    pub draft: Option<Draft>,
}

#[derive(Clone, Debug)]
pub struct Draft {
    harness: Arc<Harness>,
    /// The hunks that make it of the parent. There are none if a reply rewrote a file.
    hunks: Vec<Hunk>,
}

impl Editor {
    /// `parent`, or the draft if there is one, as `reply` changes it.
    pub fn apply(&mut self, parent: &Harness, reply: &str) -> Result<Harness, Fault> {
        let Some(draft) = self.draft.clone() else {
            return self.apply_to(parent, reply);
        };
        let fault = match self.apply_to(&draft.harness, reply) {
            Err(fault) if fault.outcome == Outcome::Mismatch => fault,
            result => return result,
        };
        // A model that is asked to mend its edit often sends all of it again.
        let mut afresh = Self {
            kept: Vec::new(),
            draft: None,
            ..self.clone()
        };
        let child = afresh.apply_to(parent, reply).map_err(|_| fault)?;
        *self = afresh;
        Ok(child)
    }

    /// Makes later replies change `harness`, which the last one made. A `block` or `append` edit is
    /// short, so that is written again instead.
    pub fn build_on(&mut self, harness: &Arc<Harness>) {
        let hunks = self.hunks_from_parent();
        self.kept.clear();
        if matches!(self.format, Format::Diff | Format::Rewrite) && self.edit_start.is_empty() {
            let harness = harness.clone();
            self.draft = Some(Draft { harness, hunks });
        }
    }

    pub fn has_draft(&self) -> bool {
        self.draft.is_some()
    }

    /// `parent` with `new` in place of `old` in the file at `path`, or of all of it if `old` is
    /// empty. An `old` with no exact match is read as leniently as a SEARCH text. For a `block` or
    /// `append` edit, `new` is the edit.
    pub fn replace(
        &mut self,
        parent: &Harness,
        path: &str,
        old: &str,
        new: &str,
    ) -> Result<Harness, Fault> {
        if matches!(self.format, Format::Block | Format::Append) {
            if !old.is_empty() {
                let reason = format!("`{}` edits take only `new`", self.format);
                return Err(Fault::new(Outcome::Malformed, reason));
            }
            let fence = File::new(path, new).fence;
            return self.apply_to(parent, &format!("{fence}\n{new}\n{fence}"));
        }
        let unix_parent = self.working_copy(parent);
        let path = if path.is_empty() {
            &unix_parent.entry
        } else {
            path
        };
        let mut edited = unix_parent.clone();
        if old.is_empty() {
            edited.files.insert(path.into(), new.replace("\r\n", "\n"));
        } else if let Some(text) = edited.files.get_mut(path)
            && text.matches(old).count() == 1
        {
            *text = text.replace(old, &new.replace("\r\n", "\n"));
        } else if let Err(why) = Hunk::new(path, old, new).apply(&mut edited, self.revision) {
            return Err(Fault::new(Outcome::Mismatch, format!("`old` {why}")));
        }
        self.accept(parent, &unix_parent, edited)
    }

    /// `parent` with these whole `files` in place of its own, or beside them.
    pub fn overwrite(
        &self,
        parent: &Harness,
        files: &BTreeMap<String, String>,
    ) -> Result<Harness, Fault> {
        let unix_parent = self.working_copy(parent);
        let mut edited = unix_parent.clone();
        for (path, text) in files {
            edited
                .files
                .insert(path.clone(), text.replace("\r\n", "\n"));
        }
        self.accept(parent, &unix_parent, edited)
    }

    /// `parent` with Unix line ends, and with the file that an edit means by default as its entry.
    /// A file gets its own line ends back when it is accepted.
    fn working_copy(&self, parent: &Harness) -> Harness {
        let mut copy = parent.clone();
        copy.entry = self.editable.default_file(parent);
        for text in copy.files.values_mut() {
            *text = text.replace("\r\n", "\n");
        }
        copy
    }

    fn apply_to(&mut self, parent: &Harness, reply: &str) -> Result<Harness, Fault> {
        let kept = std::mem::take(&mut self.kept);
        let reply = if self.revision == 1 {
            without_reasoning(reply)
        } else {
            reply
        };
        let text = self.whole_edit(&reply.replace("\r\n", "\n"))?;
        let unix_parent = self.working_copy(parent);

        // Models do not always keep to the format, so hunks are taken in any but `append`.
        let mut hunks = match self.format {
            Format::Append => Vec::new(),
            _ => diff::parse(&text, &unix_parent)?,
        };
        let edited = match self.format {
            _ if !hunks.is_empty() => self.patch(&unix_parent, &kept, &mut hunks)?,
            Format::Diff => fence::rewrite(&unix_parent, &text, false)?,
            Format::Rewrite => fence::rewrite(&unix_parent, &text, true)?,
            Format::Block | Format::Append => self.change_block(&unix_parent, &text)?,
        };
        let child = self.accept(parent, &unix_parent, edited)?;
        self.kept = hunks;
        Ok(child)
    }

    /// The hunks of the edit that applied, as one reply.
    pub fn whole_diff(&self) -> Option<String> {
        let hunks: Vec<_> = self
            .hunks_from_parent()
            .iter()
            .map(Hunk::to_string)
            .collect();
        (!hunks.is_empty()).then(|| hunks.join("\n"))
    }

    /// The hunks that lead from the parent to the last harness, if nothing else had a part in it.
    fn hunks_from_parent(&self) -> Vec<Hunk> {
        match &self.draft {
            None => self.kept.clone(),
            Some(draft) if draft.hunks.is_empty() || self.kept.is_empty() => Vec::new(),
            Some(draft) => [draft.hunks.as_slice(), &self.kept].concat(),
        }
    }

    /// The whole text of the edit that `reply` continues.
    fn whole_edit(&self, reply: &str) -> Result<String, Fault> {
        if reply.trim().is_empty() {
            return Err(Fault::new(Outcome::Malformed, "the reply is empty"));
        }
        let start = &self.edit_start;
        // Some endpoints cannot continue a prefill, and begin again.
        let trimmed = reply.trim_start();
        if trimmed.starts_with(start.trim()) || trimmed.starts_with("```") {
            Ok(reply.into())
        } else if self.format == Format::Diff || start.contains("```") {
            Ok(format!("{start}{reply}"))
        } else {
            // The model may close a fence that nobody opened.
            Ok(format!("```\n{start}{reply}"))
        }
    }

    /// Applies the hunks `kept` from earlier replies and then `hunks`, or failing that `hunks`
    /// alone. Afterwards, `hunks` holds all that were applied.
    fn patch(
        &mut self,
        parent: &Harness,
        kept: &[Hunk],
        hunks: &mut Vec<Hunk>,
    ) -> Result<Harness, Fault> {
        // A model that is asked for the remainder often sends everything again.
        let remainder = hunks.iter().filter(|hunk| !kept.contains(hunk));
        let mut all: Vec<_> = kept.iter().chain(remainder).cloned().collect();
        let mismatch = match diff::apply(parent, &all, self.revision) {
            Ok(edited) => {
                *hunks = all;
                return Ok(edited);
            }
            Err(mismatch) => mismatch,
        };
        if let Ok(edited) = diff::apply(parent, hunks, self.revision) {
            return Ok(edited);
        }
        if !self.keep_prefix {
            return Err(mismatch.fault_in_parent(parent, &all, self.revision));
        }
        all.truncate(mismatch.applied);
        self.kept = all;
        Err(mismatch.fault)
    }

    /// Replaces or extends the block.
    fn change_block(&self, parent: &Harness, reply: &str) -> Result<Harness, Fault> {
        let blocks = blocks(parent);
        let Some(block) = blocks.get(self.block_index) else {
            return Err(Fault::new(Outcome::OutOfBounds, "there is no such block"));
        };
        let earlier = &blocks[..self.block_index];
        let index_in_file = earlier.iter().filter(|b| b.path == block.path).count();
        let code = fence::last_code(reply, syntax::is_python(block.path));
        let new = self.new_lines(&code, block, index_in_file)?;

        let mut new = indented_to(new, block.indent);
        if self.format == Format::Append {
            if block.holds_lines(&new) {
                let reason = "the block already holds those lines";
                return Err(Fault::new(Outcome::Unchanged, reason));
            }
            new.insert_str(0, block.text);
        }
        let mut child = parent.clone();
        let text = child.files.entry(block.path.into()).or_default();
        text.replace_range(block.span.clone(), &new);
        Ok(child)
    }

    /// The part of `code` that is meant for `block`. A model may send the markers too, or the whole
    /// file, or the lines that the block already has before those that it appends.
    fn new_lines<'c>(
        &self,
        code: &'c str,
        block: &Block<'_>,
        index_in_file: usize,
    ) -> Result<&'c str, Fault> {
        let spans = bounds::spans(code).unwrap_or_default();
        let mut new = match spans.get(index_in_file).or(spans.first()) {
            Some(span) => &code[span.clone()],
            None => code,
        };
        if self.format == Format::Append
            && let Some(added) = new.strip_prefix(block.text)
            && !added.trim().is_empty()
        {
            new = added;
        }
        let new = new.trim_start_matches('\n').trim_end();
        let pattern = self.pattern.as_ref();
        if new.is_empty() || pattern.is_some_and(|pattern| !pattern.is_match(new)) {
            let reason = "the new text is empty or not of the expected form";
            return Err(Fault::new(Outcome::Malformed, reason));
        }
        Ok(new)
    }

    /// `parent` with each file that `edited` changes, checked and with its old line ends.
    fn accept(
        &self,
        parent: &Harness,
        unix_parent: &Harness,
        edited: Harness,
    ) -> Result<Harness, Fault> {
        self.editable.enforce(unix_parent, &edited)?;
        let mut edited = self.editable.part_of(&edited);
        if self.enforce_blocks {
            edited = bounds::enforce(&self.editable.part_of(unix_parent), edited)?;
        }
        let mut child = parent.clone();
        for (path, mut text) in edited.files {
            let old = unix_parent.files.get(&path);
            if old.is_some_and(|old| old.trim_end() == text.trim_end()) {
                continue;
            }
            self.check_file(&path, &text, old.map_or(0, String::len))?;
            let had_crlf = parent.files.get(&path) != old;
            if had_crlf {
                text = text.replace('\n', "\r\n");
            }
            child.files.insert(path, text);
        }
        if child == *parent {
            return Err(Fault::new(Outcome::Unchanged, "the edit changes nothing"));
        }
        if !has_valid_paths(&child) {
            let reason = "the edit names a file that the program cannot have";
            return Err(Fault::new(Outcome::OutOfBounds, reason));
        }
        Ok(child)
    }

    /// Refuses a file that has grown past the limit, or Python that does not parse.
    fn check_file(&self, path: &str, text: &str, old_bytes: usize) -> Result<(), Fault> {
        let bytes = text.len();
        let limit = self.max_file_bytes.max(old_bytes);
        if bytes > limit {
            let reason = format!("`{path}` would have {bytes} bytes, and the limit is {limit}");
            return Err(Fault::new(Outcome::TooLarge, reason));
        }
        if syntax::is_python(path)
            && let Some(fault) = syntax::fault(text)
        {
            let reason = format!("`{path}` would not be valid Python: {fault}");
            return Err(Fault::new(Outcome::Syntax, reason));
        }
        Ok(())
    }
}

/// The lines of `text`, moved right together until the least indented one has `wanted`.
fn indented_to(text: &str, wanted: &str) -> String {
    let least = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(indent)
        .min_by_key(|indent| indent.len());
    let missing = wanted.strip_prefix(least.unwrap_or("")).unwrap_or("");
    text.lines()
        .map(|line| reindented(line, "", missing) + "\n")
        .collect()
}

/// Whether the files of `harness` can all be written to one folder.
fn has_valid_paths(harness: &Harness) -> bool {
    let Harness {
        files, binaries, ..
    } = harness;
    let overwrites_binary = files.keys().any(|path| binaries.contains_key(path));
    !overwrites_binary && files.len() <= MAX_FILES && is_tree(files.keys().chain(binaries.keys()))
}
