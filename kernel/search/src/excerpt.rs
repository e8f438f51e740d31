//! Fitting many texts into the room that a prompt has for them.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use coevo_core::text::cut;

/// Text counts as repeated where this many words in a row have been seen before.
const PHRASE_WORDS: usize = 12;
/// A shorter repeat stays, because its mark would save little.
const LEAST_REPEAT_BYTES: usize = 240;
/// The words that stay at each end of a repeat, by which a reader finds the original.
const ANCHOR_WORDS: usize = 4;

/// The least room for the line that names an exception.
const EXCEPTION_BYTES: usize = 150;

/// The phrases that a prompt already holds.
#[derive(Default)]
pub struct Seen(HashSet<u64>);

impl Seen {
    /// `text` with a mark in place of each long passage that has been seen. The rest counts as seen
    /// from now on.
    pub fn without_repeats(&mut self, text: &str) -> String {
        let words = word_spans(text);
        let mut is_repeated = vec![false; words.len()];
        for (start, phrase) in words.windows(PHRASE_WORDS).enumerate() {
            let mut hasher = DefaultHasher::new();
            text[phrase[0].start..phrase[PHRASE_WORDS - 1].end].hash(&mut hasher);
            if !self.0.insert(hasher.finish()) {
                is_repeated[start..start + PHRASE_WORDS].fill(true);
            }
        }

        let mut shown = String::new();
        let mut copied = 0;
        let mut first = 0;
        for run in is_repeated.chunk_by(|a, b| a == b) {
            let end = first + run.len();
            if run[0] {
                let repeat = words[first + ANCHOR_WORDS].start..words[end - ANCHOR_WORDS].start;
                if repeat.len() >= LEAST_REPEAT_BYTES {
                    shown += &text[copied..repeat.start];
                    shown += &format!("[... {} bytes as above ...] ", repeat.len());
                    copied = repeat.end;
                }
            }
            first = end;
        }
        shown + &text[copied..]
    }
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
    match exception_start(text) {
        Some(start) if text.len() > limit => {
            let (frames, exception) = text.split_at(start);
            let exception = cut(exception, (limit / 2).max(EXCEPTION_BYTES));
            let frames = cut(frames, limit.saturating_sub(exception.len()));
            format!("{frames}{exception}")
        }
        _ => cut(text, limit).into(),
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
        let mut seen = Seen::default();
        assert_eq!(seen.without_repeats(&schema), schema);
        assert_eq!(
            seen.without_repeats(&format!("user: {schema}How many?")),
            "user: column_0 INT,\ncolumn_1 INT,\n[... 832 bytes as above ...] column_58 INT,\n\
             column_59 INT,\nHow many?"
        );
        assert_eq!(seen.without_repeats("column_0 INT,"), "column_0 INT,");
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
            let mut seen = Seen::default();
            for _ in 0..2 {
                let shown = seen.without_repeats(&text);
                prop_assert!(shown.len() <= text.len());
                cut_keeping_exception(&shown, 7);
            }
        }
    }
}
