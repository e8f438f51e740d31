//! SEARCH/REPLACE blocks, here called hunks.

use std::fmt;

use coevo_core::Harness;
use coevo_core::text::{cut, nearest};

use super::locate::{MAX_MATCHES, Match, Tolerance, find};
use super::{Fault, named_file, reindented};
use crate::record::Outcome;

/// Longer lines are not compared when the nearest one is sought.
const COMPARED_LINE_BYTES: usize = 400;
/// The lines that an excerpt shows before and after its subject, and its most bytes.
const CONTEXT_LINES: usize = 2;
const EXCERPT_BYTES: usize = 1200;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hunk {
    /// Unset, the text is sought in every file.
    path: Option<String>,
    old: Vec<String>,
    new: Vec<String>,
}

impl fmt::Display for Hunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            writeln!(f, "File: {path}")?;
        }
        writeln!(f, "<<<<<<< SEARCH")?;
        for line in &self.old {
            writeln!(f, "{line}")?;
        }
        writeln!(f, "=======")?;
        for line in &self.new {
            writeln!(f, "{line}")?;
        }
        write!(f, ">>>>>>> REPLACE")
    }
}

/// Whether `line` is a run of about seven of `sign`, and then `word`.
fn is_delimiter(line: &str, sign: char, word: &str) -> bool {
    let line = line.trim();
    let rest = line.trim_start_matches(sign);
    (5..=9).contains(&(line.len() - rest.len())) && rest.trim_start() == word
}

/// The part of a hunk that a line of a reply is in.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    Outside,
    Search,
    Replace,
}

/// The hunks of `reply`. A file that is named before one holds for the later ones too.
pub(super) fn parse(reply: &str, harness: &Harness) -> Result<Vec<Hunk>, Fault> {
    let mut hunks = Vec::new();
    let mut path = None;
    let mut hunk = Hunk::default();
    let mut section = Section::Outside;
    for line in reply.lines() {
        let opens = is_delimiter(line, '<', "SEARCH");
        let divides = is_delimiter(line, '=', "");
        let closes = is_delimiter(line, '>', "REPLACE");
        match section {
            Section::Outside if opens => {
                hunk.path = path.clone();
                section = Section::Search;
            }
            Section::Search if divides => section = Section::Replace,
            Section::Replace if closes => {
                hunks.push(std::mem::take(&mut hunk));
                section = Section::Outside;
            }
            Section::Replace if divides => return Err(stray_delimiter()),
            _ if opens || closes => return Err(stray_delimiter()),
            Section::Outside => path = named_file(line, harness).or(path),
            Section::Search => hunk.old.push(line.into()),
            Section::Replace => hunk.new.push(line.into()),
        }
    }
    if section != Section::Outside {
        return Err(stray_delimiter());
    }
    Ok(hunks)
}

fn stray_delimiter() -> Fault {
    let reason = "each block needs the lines `<<<<<<< SEARCH`, `=======` and `>>>>>>> REPLACE` \
                  once, in that order";
    Fault::new(Outcome::Mismatch, reason)
}

/// A hunk that does not apply.
pub(super) struct Mismatch {
    /// How many hunks applied before it.
    pub applied: usize,
    /// What is wrong with it. It quotes the files as those hunks left them.
    pub fault: Fault,
}

impl Mismatch {
    fn new(applied: usize, why: &str) -> Self {
        let reason = format!("the SEARCH text of block {} {why}", applied + 1);
        let fault = Fault::new(Outcome::Mismatch, reason);
        Self { applied, fault }
    }

    /// The fault for a repair that starts again from `parent`, and so must quote nothing else.
    pub fn fault_in_parent(&self, parent: &Harness, hunks: &[Hunk], revision: u32) -> Fault {
        let why = hunks[self.applied]
            .apply(&mut parent.clone(), revision)
            .err();
        let why = why.as_deref().unwrap_or(
            "fits the program, but no longer once the blocks before it have changed it; blocks \
             apply in their order",
        );
        Self::new(self.applied, why).fault
    }
}

/// `parent` after every hunk.
pub(super) fn apply(parent: &Harness, hunks: &[Hunk], revision: u32) -> Result<Harness, Mismatch> {
    let mut child = parent.clone();
    for (applied, hunk) in hunks.iter().enumerate() {
        if let Err(why) = hunk.apply(&mut child, revision) {
            return Err(Mismatch::new(applied, &why));
        }
    }
    Ok(child)
}

/// The path and the text of each file that a hunk may be about.
type Files<'a> = Vec<(&'a String, &'a String)>;

impl Hunk {
    pub(super) fn new(path: &str, old: &str, new: &str) -> Self {
        let lines = |text: &str| text.lines().map(String::from).collect();
        Self {
            path: Some(path.into()),
            old: lines(old),
            new: lines(new),
        }
    }

    /// Changes one file of `harness`. The error ends a sentence about the SEARCH text.
    pub(super) fn apply(&self, harness: &mut Harness, revision: u32) -> Result<(), String> {
        let old = without_blank_ends(&self.old);
        let new = without_blank_ends(&self.new);
        if old.is_empty() {
            return self.create_file(harness, new);
        }
        let files = self.files(harness);
        // The strictest tolerance that finds anything decides.
        for tolerance in Tolerance::strictest_first(revision) {
            let mut matches = Vec::new();
            for (path, text) in &files {
                matches.extend(find(path, text, old, tolerance));
            }
            match matches.as_slice() {
                [] => {}
                [only] => {
                    let text = replaced(&harness.files[only.path], only, new, tolerance);
                    harness.files.insert(only.path.into(), text);
                    return Ok(());
                }
                several => return Err(why_ambiguous(harness, several, old.len())),
            }
        }
        Err(why_missing(&files, old))
    }

    fn create_file(&self, harness: &mut Harness, lines: &[String]) -> Result<(), String> {
        match &self.path {
            Some(path) if !harness.files.contains_key(path) => {
                harness.files.insert(path.clone(), lines.join("\n") + "\n");
                Ok(())
            }
            _ => Err("is empty, which only a new file's may be".into()),
        }
    }

    /// The file that the hunk names. Models often misname one, so an unknown name stands for all.
    fn files<'h>(&self, harness: &'h Harness) -> Files<'h> {
        let path = self.path.as_ref();
        match path.and_then(|path| harness.files.get_key_value(path)) {
            Some(file) => vec![file],
            None => harness.files.iter().collect(),
        }
    }
}

fn without_blank_ends(lines: &[String]) -> &[String] {
    let has_text = |line: &String| !line.trim().is_empty();
    let Some(first) = lines.iter().position(has_text) else {
        return &[];
    };
    let last = lines.iter().rposition(has_text).unwrap_or(first);
    &lines[first..=last]
}

/// `text` with the lines `new`, indented to fit, in place of `found`.
fn replaced(text: &str, found: &Match<'_>, new: &[String], tolerance: Tolerance) -> String {
    let lines: Vec<_> = new
        .iter()
        .map(|line| reindented(line, found.shift.from, found.shift.to))
        .collect();
    let mut end = found.bytes.end;
    // Whole lines that are deleted take their last line end with them.
    if new.is_empty() && !tolerance.is_within_lines() && text[end..].starts_with('\n') {
        end += 1;
    }
    [&text[..found.bytes.start], &lines.join("\n"), &text[end..]].concat()
}

fn why_ambiguous(harness: &Harness, matches: &[Match<'_>], line_count: usize) -> String {
    let mut why = String::from("occurs more than once; add lines that tell the places apart.");
    for same_line in matches
        .chunk_by(|a, b| a.path == b.path && a.line == b.line)
        .take(MAX_MATCHES)
    {
        let found = &same_line[0];
        let text = &harness.files[found.path];
        why.push('\n');
        why += &excerpt(found.path, text, found.line, line_count);
    }
    why
}

/// Shows the lines around the one that is most like the first of `old`.
fn why_missing(files: &Files<'_>, old: &[String]) -> String {
    let sought = cut(old[0].trim(), COMPARED_LINE_BYTES);
    let known = files
        .iter()
        .flat_map(|(_, text)| text.lines())
        .map(str::trim)
        .filter(|line| line.len() <= COMPARED_LINE_BYTES);
    if let Some(nearest) = nearest(&sought, known) {
        for (path, text) in files {
            if let Some(line) = text.lines().position(|line| line.trim() == nearest) {
                let excerpt = excerpt(path, text, line, old.len());
                return format!("occurs nowhere. The nearest lines are in {excerpt}");
            }
        }
    }
    format!("occurs nowhere, and no line is like `{sought}`")
}

/// `count` lines of `text` from the index `line` on, with a few before and after.
fn excerpt(path: &str, text: &str, line: usize, count: usize) -> String {
    let first = line.saturating_sub(CONTEXT_LINES);
    let end = line + count + CONTEXT_LINES;
    let lines: Vec<_> = text.lines().take(end).skip(first).collect();
    let lines = lines.join("\n");
    let lines = cut(&lines, EXCERPT_BYTES);
    format!("`{path}`, from line {}:\n{lines}", first + 1)
}
