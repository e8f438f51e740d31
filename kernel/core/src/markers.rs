//! The `EVOLVE-BLOCK` markers, which bound what an edit may change. They are for the policy alone.

use crate::Harness;

pub const START: &str = "EVOLVE-BLOCK-START";
pub const END: &str = "EVOLVE-BLOCK-END";

/// In these files a marker is a comment, which the program never reads.
const SOURCE_SUFFIXES: [&str; 2] = [".py", ".rs"];

/// Whether `line` is `marker` in a comment of any language, as opposed to a mention of it.
pub fn is_marker(line: &str, marker: &str) -> bool {
    let Some((before, _)) = line.split_once(marker) else {
        return false;
    };
    let is_prose = before.contains(|c: char| c.is_alphanumeric() || c == '`');
    let has_comment_sign = !before.trim().is_empty();
    (has_comment_sign && !is_prose) || line.trim() == marker
}

/// Marker lines as they are written, such as `<!-- EVOLVE-BLOCK-START -->`.
#[derive(Clone, Debug, Default)]
pub struct Markers(Vec<String>);

impl Markers {
    /// Those in the files of `harness` that it may read as text.
    pub fn of(harness: &Harness) -> Self {
        let is_source = |path: &str| SOURCE_SUFFIXES.iter().any(|end| path.ends_with(end));
        let text_files = harness.files.iter().filter(|(path, _)| !is_source(path));
        Self::within(text_files.map(|(_, text)| text.as_str()))
    }

    pub fn within<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let lines = texts.into_iter().flat_map(str::lines);
        let mut markers: Vec<String> = lines
            .filter(|line| is_marker(line, START) || is_marker(line, END))
            .map(|line| line.trim().into())
            .collect();
        // A bare marker is also a part of one in a comment, so the longer goes first.
        markers.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        markers.dedup();
        Self(markers)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `text` without the markers, also where it has joined their lines to others.
    pub fn remove_from(&self, text: &str) -> String {
        let is_whole_line = |line: &str| self.0.iter().any(|marker| marker == line.trim());
        let lines = text.split_inclusive('\n');
        let mut kept: String = lines.filter(|line| !is_whole_line(line)).collect();
        for marker in &self.0 {
            kept = kept.replace(marker, "");
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_go_however_the_text_was_joined() {
        let prompt = "Be brief.\r\n  <!-- EVOLVE-BLOCK-START -->\r\nRule.\n# EVOLVE-BLOCK-END";
        let markers = Markers::of(&Harness::single("prompt.md", prompt));
        assert_eq!(markers.remove_from(prompt), "Be brief.\r\nRule.\n");
        let joined = prompt.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(markers.remove_from(&joined), "Be brief.  Rule. ");
        assert!(Markers::of(&Harness::single("harness.py", prompt)).is_empty());
    }
}
