//! Making text from models, guests and users fit to show.

use std::borrow::Cow;
use std::iter::Peekable;
use std::str::Chars;

const ESCAPE: char = '\x1b';
/// The Jaro-Winkler similarity above which a word is taken for a misspelling of another.
const MISSPELLING_SIMILARITY: f64 = 0.75;

/// `text` in at most about `limit` bytes: its start and its end, with the cut marked.
pub fn cut(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let head = text.floor_char_boundary(limit - limit / 3);
    let tail = text.ceil_char_boundary(text.len() - limit / 3);
    format!(
        "{}[... {} bytes cut ...]{}",
        &text[..head],
        tail - head,
        &text[tail..]
    )
    .into()
}

/// `text` without terminal escapes, or any other character that moves the cursor or reorders a
/// line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            ESCAPE => skip_escape_sequence(&mut chars),
            '\n' | '\t' => shown.push(c),
            // These change the direction of the text around them.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {}
            _ if c.is_control() => {}
            _ => shown.push(c),
        }
    }
    shown
}

/// Skips what follows an [`ESCAPE`] and belongs to it.
fn skip_escape_sequence(chars: &mut Peekable<Chars<'_>>) {
    match chars.next_if(char::is_ascii_graphic) {
        // A control sequence has parameters, and then one final character.
        Some('[') => {
            while chars.next_if(|c| (' '..='?').contains(c)).is_some() {}
            chars.next_if(|c| ('@'..='~').contains(c));
        }
        // An operating system command runs to its terminator. Any control character ends it here,
        // so that one with no terminator cannot hide later lines.
        Some(']') => while chars.next_if(|c| !c.is_control()).is_some() {},
        _ => {}
    }
}

/// The one of `known` that `word` most likely misspells.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&word, &name.to_lowercase()), name))
        .filter(|(similarity, _)| *similarity > MISSPELLING_SIMILARITY)
        .max_by(|(a, _), (b, _)| a.total_cmp(b))
        .map(|(_, name)| name)
}

/// A hint for the unknown `word`: its nearest spelling, or else every choice.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match nearest(word, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("use one of `{}`", known.join("`, `")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_is_marked_and_keeps_both_ends() {
        assert_eq!(cut("short", 5), "short");
        assert_eq!(cut("abcdefghijkl", 6), "abcd[... 6 bytes cut ...]kl");
        assert_eq!(cut("ééééé", 4), "é[... 8 bytes cut ...]");
    }

    #[test]
    fn escapes_are_stripped() {
        assert_eq!(
            printable("a\x1b[31;1mb\x1b]0;title\x07c\r\u{9b}\u{202e}\n\td\x1bc"),
            "abc\n\td"
        );
        assert_eq!(
            printable("\x1b]8;;link\x1b\\text\x1b]unended\nnext"),
            "text\nnext"
        );
    }

    #[test]
    fn a_misspelling_gets_its_nearest_key() {
        assert_eq!(
            suggest("timout", ["fuel", "timeout"]),
            "did you mean `timeout`?"
        );
        assert_eq!(
            suggest("zzz", ["fuel", "timeout"]),
            "use one of `fuel`, `timeout`"
        );
    }
}
