//! The tools that only look at an agent's files: `list`, `read` and `search`.

use std::collections::BTreeSet;

use coevo_core::Result;
use coevo_core::text::cut;
use regex::Regex;

use super::files::Files;
use super::tools::{ANSWER_BYTES, Answer, QUOTED_BYTES};

/// The most bytes of a line that `search` shows.
const MATCH_BYTES: usize = 300;

impl Files<'_> {
    pub fn list(&self, folder: &str) -> Answer {
        let mut entries = BTreeSet::new();
        for path in self.under(folder) {
            let inside = path[folder.len()..].trim_start_matches('/');
            let deeper = inside.split_once('/').map_or("", |(_, deeper)| deeper);
            entries.insert(&path[..path.len() - deeper.len()]);
        }
        if entries.is_empty() {
            return Err(not_found(folder));
        }
        Ok(Vec::from_iter(entries).join("\n"))
    }

    pub async fn read(&self, path: &str, from_line: Option<usize>) -> Result<Answer> {
        let Some(text) = self.text(path).await? else {
            return Ok(self
                .list(path)
                .map(|files| format!("That is a folder:\n{files}")));
        };
        let first = from_line.unwrap_or(1);
        let mut page = String::new();
        for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            if page.len() > ANSWER_BYTES {
                page += &format!("[There is more; read on with `from_line` {number}]");
                break;
            }
            if number >= first {
                page += &cut(line, ANSWER_BYTES);
            }
        }
        if page.is_empty() {
            page = format!("[The file has {} lines]", text.lines().count());
        }
        Ok(Ok(page))
    }

    pub async fn find(&self, pattern: &str, folder: &str) -> Result<Answer> {
        let pattern = match Regex::new(pattern) {
            Ok(pattern) => pattern,
            Err(error) => return Ok(Err(cut(&error.to_string(), QUOTED_BYTES).into())),
        };
        if self.under(folder).next().is_none() {
            return Ok(Err(not_found(folder)));
        }
        let mut found = String::new();
        for path in self.under(folder) {
            let text = self.text(path).await?.unwrap_or_default();
            for (number, line) in (1..).zip(text.lines()) {
                if found.len() > ANSWER_BYTES {
                    return Ok(Ok(found + "[There is more; narrow the search]"));
                }
                if pattern.is_match(line) {
                    found += &format!("{path}:{number}: {}\n", cut(line, MATCH_BYTES));
                }
            }
        }
        if found.is_empty() {
            found = "No line matches.".into();
        }
        Ok(Ok(found))
    }
}

fn not_found(path: &str) -> String {
    let path = cut(path, QUOTED_BYTES);
    format!("there is no such file or folder as `{path}`; `list` shows what there is")
}
