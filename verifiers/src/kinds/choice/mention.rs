//! What the words around a label say of it.

use super::tokens::{Token, WRAPPING};

/// Words that deny the label after them.
const NEGATIONS: [&str; 17] = [
    "not", "never", "neither", "nor", "non", "cannot", "than", "instead", "unlike", "nicht",
    "kein", "keine", "pas", "не", "不", "非", "没",
];
/// Words and marks that may stand between a negation and its label.
const FILLERS: [&str; 15] = [
    "an", "the", "be", "of", "option", "choice", "very", "really", "quite", "是", "选", "(", "\"",
    "'", "-",
];
/// Words that deny the label before them, after an `is`.
const VERDICTS: [&str; 3] = ["wrong", "incorrect", "not"];
/// Words that can follow a label, and not `A`, `I` or `no` in their English meanings.
const CONNECTIVES: [&str; 16] = [
    "is", "or", "and", "nor", "but", "because", "since", "as", "it", "the", "this", "that",
    "there", "they", "he", "she",
];
/// Words that put forward the label after them.
const PROPOSALS: [&str; 16] = [
    "or",
    "maybe",
    "perhaps",
    "also",
    "actually",
    "so",
    "therefore",
    "thus",
    "is",
    "it's",
    "be",
    "choose",
    "pick",
    "或",
    "是",
    "选",
];

/// The tokens of a label, in their place.
pub struct Mention<'a> {
    pub before: &'a [Token],
    pub own: &'a [Token],
    pub after: &'a [Token],
}

impl Mention<'_> {
    /// As in "it isn't B".
    pub fn is_negated(&self) -> bool {
        let is_filler =
            |token: &Token| token.is(&FILLERS) || (token.is(&["a"]) && !token.is_capital);
        let nearest = self
            .before
            .iter()
            .rev()
            .take(4)
            .find(|token| !is_filler(token));
        nearest.is_some_and(|token| token.is(&NEGATIONS) || token.text.ends_with("n't"))
    }

    /// As in "(B) is clearly wrong".
    pub fn is_refuted(&self) -> bool {
        let words = self
            .after
            .iter()
            .skip_while(|token| token.is(&[")", "\"", "'"]));
        let mut words = words.take(3).filter(|token| !token.text.ends_with("ly"));
        match words.next() {
            Some(verb) if verb.is(&["is"]) => words.next().is_some_and(|it| it.is(&VERDICTS)),
            verb => verb.is_some_and(|verb| verb.is(&["isn't"])),
        }
    }

    /// Whether it opens the text, as in "B) Paris", or fills a field, as in "Team: billing".
    pub fn is_singled_out(&self) -> bool {
        let opens = self.before.iter().all(|token| token.is(&WRAPPING))
            && self.precedes(&[")", ".", "。", "!", ":", "-", "—", "\n"]);
        let is_named = matches!(
            self.before,
            [.., name, colon] if colon.is(&[":"]) && !name.is(&VERDICTS) && !name.is(&["out"])
        );
        let mut rest = self.after.iter().skip_while(|token| token.is(&WRAPPING));
        opens || (is_named && rest.next().is_none_or(|token| token.is(&["\n"])))
    }

    /// Whether it may be meant as the answer: it is one of a list, or follows a word such as "or".
    pub fn is_put_forward(&self) -> bool {
        const BREAKS: [&str; 7] = ["\n", ".", "。", ",", ";", ":", "/"];
        let mut earlier = self.before.iter().rev();
        let previous = earlier.find(|token| !token.is(&["(", "\"", "option"]));
        let follows = |texts: &[&str]| previous.is_some_and(|token| token.is(texts));
        let is_listed = follows(&BREAKS) && (self.after.is_empty() || self.precedes(&BREAKS));
        is_listed || self.precedes(&[")"]) || follows(&PROPOSALS)
    }

    fn precedes(&self, texts: &[&str]) -> bool {
        self.after.first().is_some_and(|next| next.is(texts))
    }

    /// As in "A seems right". No noun after the article `a` is a plural.
    fn precedes_verb(&self) -> bool {
        let word = self.after.first().map_or("", |next| &next.text);
        let is_inflected = word.ends_with('s') && !["ss", "us"].iter().any(|it| word.ends_with(it));
        is_inflected || self.precedes(&["would", "could", "can", "might", "should"])
    }

    /// Whether it is an English word that is spelt like the label, or a part of a negative number.
    pub fn means_something_else(&self) -> bool {
        let [token] = self.own else {
            return false;
        };
        let previous = self.before.last();
        let follows = |marks: &[&str]| previous.is_some_and(|previous| previous.is(marks));
        let leads_phrase = self.after.first().is_some_and(|next| {
            next.is_word() && next.text.is_ascii() && !next.is(&CONNECTIVES) && !next.is_capital
        });
        let is_letter = token.text.len() == 1 && token.text.starts_with(char::is_alphabetic);
        match token.text.as_str() {
            _ if is_letter && !token.is_capital => !follows(&["(", "["]),
            "i" | "no" => leads_phrase,
            "a" => {
                let opens_sentence =
                    previous.is_none() || follows(&[".", "!", "?", ":", ")", "\n"]);
                opens_sentence && leads_phrase && !self.precedes_verb()
            }
            text => text.parse::<f64>().is_ok() && follows(&["-", "−"]) && !token.follows_space,
        }
    }
}
