//! Finding the `</think>` that ends a reply's reasoning, among those that its code or prose quotes.
//!
//! A tag is quoted if it stands in a SEARCH/REPLACE block, a tool call, a string or a code fence,
//! or is a word in a sentence or a comment. Each such span counts only if it is closed, because
//! reasoning often breaks off in the middle of a draft.

use std::ops::Range;

pub const THINK_OPEN: &str = "<think>";
pub const THINK_CLOSE: &str = "</think>";

const FENCE: &str = "```";
/// The letters that may come just before the opening quote of a Python string.
const STRING_PREFIXES: [&str; 7] = ["", "r", "f", "b", "rb", "rf", "fr"];

/// Where `text`, which continues `prefill`, has its first closing tag that is neither quoted nor
/// paired with an opening tag of its own.
pub fn find_closing(prefill: &str, text: &str) -> Option<usize> {
    if !text.contains(THINK_CLOSE) {
        return None;
    }
    let whole = format!("{prefill}{text}");
    let code = Code::find(&whole);
    let mut is_in_pair = false;
    for (index, _) in text.match_indices('<') {
        let in_whole = prefill.len() + index;
        if code.holds(in_whole) {
            continue;
        }
        let before = &whole[..in_whole];
        if let Some(after) = text[index..].strip_prefix(THINK_OPEN) {
            is_in_pair |= !is_mentioned(before, after);
        } else if let Some(after) = text[index..].strip_prefix(THINK_CLOSE) {
            if !is_in_pair && !is_mentioned(before, after) {
                return Some(index);
            }
            is_in_pair = false;
        }
    }
    None
}

/// Whether a tag with this text `before` and `after` it is a word of a sentence or of a comment, as
/// in "drop all up to </think> first".
fn is_mentioned(before: &str, after: &str) -> bool {
    let Some(before) = before.strip_suffix(' ') else {
        return false;
    };
    if after.starts_with(['\r', '\n']) || after.is_empty() {
        let line = before.rsplit('\n').next().unwrap_or_default();
        return line.contains('#') || line.contains("//");
    }
    let sentence_goes_on = match after.strip_prefix(' ') {
        Some(next_word) => next_word.starts_with(char::is_lowercase),
        None => after.starts_with(['.', ',', ';', ':', ')']),
    };
    sentence_goes_on && before.ends_with(|c: char| c.is_alphabetic() || "#/,".contains(c))
}

/// The parts of a text that are code or quotations.
struct Code<'a> {
    text: &'a str,
    /// One flag for each byte of the text.
    is_code: Vec<bool>,
}

impl<'a> Code<'a> {
    /// Each step ignores the marks inside what earlier ones found, such as a fence in a string.
    fn find(text: &'a str) -> Self {
        let mut code = Self {
            text,
            is_code: vec![false; text.len()],
        };
        code.mark_between("<<<<<<< SEARCH", ">>>>>>> REPLACE");
        code.mark_between("<tool_call>", "</tool_call>");
        code.mark_long_strings("\"\"\"");
        code.mark_long_strings("'''");
        code.mark_short_strings();
        code.mark_fences();
        code
    }

    fn holds(&self, index: usize) -> bool {
        self.is_code.get(index) == Some(&true)
    }

    fn mark(&mut self, span: Range<usize>) {
        self.is_code[span].fill(true);
    }

    /// Where `pattern` occurs outside the code that is known so far.
    fn occurrences(&self, pattern: &str) -> Vec<usize> {
        let all = self.text.match_indices(pattern).map(|(index, _)| index);
        all.filter(|&index| !self.holds(index)).collect()
    }

    /// Marks from each `close` back to the nearest `open`. An earlier `open` began a draft.
    fn mark_between(&mut self, open: &str, close: &str) {
        let mut from = 0;
        for end in self.occurrences(close) {
            if let Some(start) = self.text[from..end].rfind(open) {
                self.mark(from + start..end + close.len());
            }
            from = end + close.len();
        }
    }

    /// Marks the triple-quoted strings that are assigned or passed. Any other triple quote may be
    /// the end of a string in an excerpt.
    fn mark_long_strings(&mut self, quote: &str) {
        let mut opened = None;
        for index in self.occurrences(quote) {
            if let Some(start) = opened.take() {
                self.mark(start..index + quote.len());
                continue;
            }
            let before = self.text[..index].trim_end_matches(['r', 'f', 'b']);
            if before.trim_end().ends_with(['=', '(']) {
                opened = Some(index);
            }
        }
    }

    /// Marks what stands between quotes or single backticks within one line.
    fn mark_short_strings(&mut self) {
        let text = self.text;
        let mut index = 0;
        while let Some(&byte) = text.as_bytes().get(index) {
            let mut length = 1;
            if byte == b'\\' {
                length = 2;
            } else if b"\"'`".contains(&byte) && !self.holds(index) {
                if text[index..].starts_with(FENCE) {
                    length = text[index..].bytes().take_while(|&b| b == b'`').count();
                } else if may_open_string(&text[..index])
                    && let Some(string_length) = string_length(&text.as_bytes()[index..])
                {
                    length = string_length;
                    self.mark(index..index + length);
                }
            }
            index += length;
        }
    }

    /// Marks each closed fence. A fence with a language always opens, so one that was abandoned is
    /// not closed by the start of the next.
    fn mark_fences(&mut self) {
        let mut opened = Vec::new();
        let mut spans: Vec<Range<usize>> = Vec::new();
        for index in self.occurrences(FENCE) {
            let before = self.text[..index].trim_end_matches([' ', '\t']);
            let starts_line =
                before.is_empty() || before.ends_with('\n') || before.ends_with(THINK_CLOSE);
            if !starts_line {
                continue;
            }
            let after = self.text[index..].trim_start_matches('`');
            let has_language = after.starts_with(char::is_alphanumeric);
            if !has_language && let Some(start) = opened.pop() {
                // The fences inside this one need not be marked as well.
                while spans.last().is_some_and(|inner| inner.start > start) {
                    spans.pop();
                }
                spans.push(start..index);
            } else {
                opened.push(index);
            }
        }
        for span in spans {
            self.mark(span);
        }
    }
}

/// Whether a quote that follows `before` can open a string. The one in "it's" cannot.
fn may_open_string(before: &str) -> bool {
    let word_start = before.trim_end_matches(char::is_alphanumeric).len();
    STRING_PREFIXES.contains(&&before[word_start..])
}

/// The length of the string whose opening quote starts `text`, if it is closed on the same line.
fn string_length(text: &[u8]) -> Option<usize> {
    let quote = *text.first()?;
    let mut index = 1;
    loop {
        match *text.get(index)? {
            b'\n' => return None,
            b'\\' => index += 2,
            byte if byte == quote => return Some(index + 1),
            _ => index += 1,
        }
    }
}
