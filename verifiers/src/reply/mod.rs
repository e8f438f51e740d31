//! Reading a reply as a model writes it: its words, its conclusion, and any JSON in it.

mod conclusion;

use serde_json::{Deserializer, Value};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

pub use conclusion::{Conclusion, last_box};

use crate::value;

/// Characters that show as nothing, and that copying text leaves behind.
const INVISIBLE: [char; 4] = ['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'];

/// `text` in the form that all texts which look the same share.
pub fn canonical(text: &str) -> String {
    if text.is_ascii() {
        return text.into();
    }
    let visible = text.chars().filter(|c| !INVISIBLE.contains(c));
    let plain_space = |c| {
        if matches!(c, '\u{a0}' | '\u{202f}') {
            ' '
        } else {
            c
        }
    };
    visible.map(plain_space).nfc().collect()
}

/// Like [`canonical`], and with wide letters, ligatures and curly apostrophes in their plain forms.
pub fn plain(text: &str) -> String {
    if text.is_ascii() {
        return text.into();
    }
    canonical(text).replace('’', "'").nfkc().collect()
}

/// [`plain`] text in lower case, with single spaces between its words.
pub fn folded(text: &str) -> String {
    value::fold(&plain(text))
}

/// The words, marks and spaces of `text`. In a script without spaces, each character is a word.
pub fn segments(text: &str) -> impl Iterator<Item = &str> {
    // Korean joins its particles to a word, so each of its syllables stands alone too.
    let is_hangul = |c: char| ('가'..='힣').contains(&c);
    let words = text.split_word_bounds();
    let pieces = words.flat_map(move |word| word.split_inclusive(is_hangul));
    pieces.flat_map(move |piece| {
        let (start, syllable) = piece.split_at(piece.find(is_hangul).unwrap_or(0));
        [start, syllable]
            .into_iter()
            .filter(|part| !part.is_empty())
    })
}

/// What a reply holds of something.
#[derive(Debug, PartialEq)]
pub enum Found<T> {
    Nothing,
    One(T),
    /// Several that differ, none of which is marked as the answer.
    Several,
}

impl<T: PartialEq> Found<T> {
    fn among(mut all: Vec<T>) -> Self {
        all.dedup();
        match all.pop() {
            None => Self::Nothing,
            Some(only) if all.is_empty() => Self::One(only),
            Some(_) => Self::Several,
        }
    }
}

/// The JSON object or array in `text` that `suits`. Among several, the one that follows the
/// conclusion counts, or else the one that is in a code fence.
pub fn find_json(text: &str, suits: impl Fn(&Value) -> bool) -> Found<Value> {
    let find = |text: &str| Found::among(json_values(text).filter(&suits).collect());
    let anywhere = find(text);
    if anywhere != Found::Several {
        return anywhere;
    }
    let concluded = Conclusion::of(text).map(|conclusion| conclusion.text);
    let fenced: Vec<_> = text.split("```").skip(1).step_by(2).collect();
    let scopes = concluded.into_iter().chain([fenced.join("\n")]);
    let mut found = scopes.map(|scope| find(&scope));
    found.find(|it| *it != Found::Nothing).unwrap_or(anywhere)
}

/// The objects and arrays that stand in `text`, without those inside them.
fn json_values(mut text: &str) -> impl Iterator<Item = Value> {
    std::iter::from_fn(move || {
        loop {
            text = &text[text.find(['{', '['])?..];
            let mut values = Deserializer::from_str(text).into_iter();
            let parsed = values.next()?;
            let end = match &parsed {
                Ok(_) => values.byte_offset(),
                // A part of a value that is cut short must not pass for the whole.
                Err(error) if error.is_eof() => return None,
                Err(error) => {
                    let earlier = text
                        .split_inclusive('\n')
                        .take(error.line().saturating_sub(1));
                    earlier.map(str::len).sum::<usize>() + error.column().saturating_sub(1)
                }
            };
            text = &text[text.ceil_char_boundary(end.max(1))..];
            if let Ok(value) = parsed {
                return Some(value);
            }
        }
    })
}
