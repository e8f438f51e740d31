//! Fitting many texts into the room that a prompt has for them.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use coevo_core::text::cut;

/// A repeat is found by its first words, this many.
const PHRASE_WORDS: usize = 12;
/// A shorter repeat stays, because its mark would save little.
const LEAST_REPEAT_BYTES: usize = 240;
/// The words that stay at each end of a repeat, by which a reader finds the original.
const ANCHOR_WORDS: usize = 4;

/// About the length of the mark of a cut. A cut that would save less is not made.
const MARK_BYTES: usize = 32;
/// The least room for the line that names an exception.
const EXCEPTION_BYTES: usize = 150;

/// The texts that a prompt already holds.
pub struct Seen {
    /// Whether repeats are taken out at all.
    is_on: bool,
    texts: Vec<String>,
    /// Where each phrase, by its hash, first occurred.
    phrases: HashMap<u64, Position>,
}

struct Position {
    text: usize,
    offset: usize,
}

impl Seen {
    pub fn new(is_on: bool) -> Self {
        Self {
            is_on,
            texts: Vec::new(),
            phrases: HashMap::new(),
        }
    }

    pub fn add(&mut self, text: &str) {
        if !self.is_on || text.len() < LEAST_REPEAT_BYTES {
            return;
        }
        for phrase in word_spans(text).windows(PHRASE_WORDS) {
            let position = Position {
                text: self.texts.len(),
                offset: phrase[0].start,
            };
            self.phrases.entry(hash(text, phrase)).or_insert(position);
        }
        self.texts.push(text.into());
    }

    /// Shortens `text` only if all of it has been seen. Inputs that are alike may differ in just
    /// the way that matters, so they are never shown in part.
    pub fn whole_or_repeat(&mut self, text: &str) -> String {
        if self.texts.iter().any(|seen| seen == text) {
            return self.without_repeats(text);
        }
        self.add(text);
        text.into()
    }

    /// `text` with a mark in place of each long passage of an earlier text. It counts as seen from
    /// now on.
    pub fn without_repeats(&mut self, text: &str) -> String {
        if !self.is_on {
            return text.into();
        }
        let words = word_spans(text);
        let mut shown = String::new();
        let mut copied = 0;
        let mut first = 0;
        while let Some(phrase) = words.get(first..first + PHRASE_WORDS) {
            let start = phrase[0].start;
            let length = self.repeat_length(&text[start..], hash(text, phrase));
            if length < LEAST_REPEAT_BYTES {
                first += 1;
                continue;
            }
            let end = words.partition_point(|word| word.end <= start + length);
            let end = end.max(first + PHRASE_WORDS - 1);
            let repeat = words[first + ANCHOR_WORDS].start..words[end - ANCHOR_WORDS].start;
            if repeat.len() >= LEAST_REPEAT_BYTES / 2 {
                shown += &text[copied..repeat.start];
                shown += &format!("[... {} bytes as above ...] ", repeat.len());
                copied = repeat.end;
            }
            first = end;
        }
        self.add(text);
        shown + &text[copied..]
    }

    /// For how many bytes `text`, which begins with `phrase`, goes on as an earlier text does.
    fn repeat_length(&self, text: &str, phrase: u64) -> usize {
        let Some(position) = self.phrases.get(&phrase) else {
            return 0;
        };
        let earlier = &self.texts[position.text][position.offset..];
        let pairs = text.bytes().zip(earlier.bytes());
        pairs.take_while(|(a, b)| a == b).count()
    }
}

/// The hash of the words of `text` at `spans`, with the space between them.
fn hash(text: &str, spans: &[Range<usize>]) -> u64 {
    let mut hasher = DefaultHasher::new();
    text[spans[0].start..spans[spans.len() - 1].end].hash(&mut hasher);
    hasher.finish()
}

/// Where each word of `text` is.
fn word_spans(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let mut start = 0;
    for piece in text.split_inclusive(char::is_whitespace) {
        let length = piece.trim_end().len();
        if length > 0 {
            spans.push(start..start + length);
        }
        start += piece.len();
    }
    spans
}

/// The greatest limit at which texts of these `lengths` fit into `room` together. So short texts
/// stay whole, and the long ones share what is left.
pub fn fair_limit(mut lengths: Vec<usize>, mut room: usize) -> usize {
    lengths.sort_unstable();
    for (index, length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - index);
        if *length > share {
            return share;
        }
        room -= length;
    }
    usize::MAX
}

/// Like [`cut`], but if `text` holds a Python traceback, the type of its exception always stays.
pub fn cut_keeping_exception(text: &str, limit: usize) -> String {
    if text.len() <= limit.saturating_add(MARK_BYTES) {
        return text.into();
    }
    match exception_start(text) {
        Some(start) => {
            let (frames, exception) = text.split_at(start);
            let exception = cut(exception, (limit / 2).max(EXCEPTION_BYTES));
            let frames = cut(frames, limit.saturating_sub(exception.len()));
            format!("{frames}{exception}")
        }
        None => cut(text, limit).into(),
    }
}

/// Where the first line that is not indented begins, after the last frame of a traceback.
fn exception_start(text: &str) -> Option<usize> {
    let frame = text.rfind("\n  File \"")? + 1;
    let mut start = frame;
    for line in text[frame..].split_inclusive('\n') {
        if !line.starts_with(' ') {
            return Some(start);
        }
        start += line.len();
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_long_passage_is_shown_once_and_what_differs_stays() {
        let schema: String = (0..60).map(|n| format!("column_{n} INT,\n")).collect();
        let mut seen = Seen::new(true);
        assert_eq!(seen.without_repeats(&schema), schema);
        assert_eq!(
            seen.without_repeats(&format!("user: {schema}How many?")),
            "user: column_0 INT,\ncolumn_1 INT,\n[... 832 bytes as above ...] column_58 INT,\n\
             column_59 INT,\nHow many?"
        );
        assert_eq!(seen.without_repeats("column_0 INT,"), "column_0 INT,");
    }

    #[test]
    fn texts_that_are_only_alike_stay_whole() {
        let grid = |one: usize| -> String {
            (0..400)
                .map(|cell| if cell % 37 == one { "1 " } else { "0 " })
                .collect()
        };
        let mut seen = Seen::new(true);
        assert_eq!(seen.without_repeats(&grid(0)), grid(0));
        assert_eq!(seen.whole_or_repeat(&grid(1)), grid(1));
        assert!(Seen::new(false).whole_or_repeat(&grid(0)) == grid(0));
        assert!(seen.whole_or_repeat(&grid(0)).contains("bytes as above"));
    }

    #[test]
    fn short_texts_leave_their_room_to_long_ones() {
        assert_eq!(fair_limit(vec![900, 10, 500, 30], 240), 100);
        assert_eq!(fair_limit(vec![10, 30], 40), usize::MAX);
    }

    #[test]
    fn a_cut_traceback_keeps_the_type_of_its_exception() {
        let frames = "\n  File \"harness.py\", line 3, in solve\n    step()".repeat(40);
        let text = format!("Traceback:{frames}\nKeyError: {}\n", "x".repeat(3000));
        assert!(!cut(&text, 400).contains("KeyError"));
        let shown = cut_keeping_exception(&text, 400);
        assert!(
            shown.contains("\nKeyError: x") && shown.len() < 500,
            "{shown}"
        );
    }

    proptest! {
        #[test]
        fn no_text_makes_it_panic(text in "(a |é\u{a0}|\n  File \"|\n|long-long-word ){0,200}") {
            let mut seen = Seen::new(true);
            for _ in 0..2 {
                let shown = seen.without_repeats(&text);
                prop_assert!(shown.len() <= text.len());
                cut_keeping_exception(&shown, 7);
            }
        }
    }
}
