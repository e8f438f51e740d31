//! Finds the labels that a reply gives as its answer, in any script.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::Regex;

use super::fold;
use crate::reply::{self, Conclusion};
use crate::value::regex;

/// Words that deny the label after them.
const NEGATIONS: [&str; 16] = [
    "not", "never", "neither", "nor", "non", "cannot", "than", "instead", "nicht", "kein", "keine",
    "pas", "не", "不", "非", "没",
];
/// Words and marks that may stand between a negation and its label.
const FILLERS: [&str; 12] = [
    "an", "the", "be", "of", "option", "choice", "是", "选", "(", "\"", "'", "-",
];
/// Words that deny the label before them, after an `is`.
const VERDICTS: [&str; 3] = ["wrong", "incorrect", "not"];
/// Words that can follow a label, and not `A`, `I` or `no` in their English meanings.
const CONNECTIVES: [&str; 8] = ["is", "or", "and", "nor", "but", "because", "since", "as"];

/// A word, a mark or a line break.
struct Token {
    /// In lower case.
    text: String,
    is_capital: bool,
    follows_space: bool,
}

impl Token {
    fn is(&self, texts: &[&str]) -> bool {
        texts.contains(&self.text.as_str())
    }

    fn is_word(&self) -> bool {
        self.text.starts_with(char::is_alphanumeric)
    }
}

/// The tokens of `text`, without Markdown's and LaTeX's own.
fn tokens(text: &str) -> Vec<Token> {
    static MARKUP: LazyLock<Regex> = LazyLock::new(|| regex(r"\\[a-z]+\{|[_*`{}]"));
    /// Unicode would take `Answer:B` for one word.
    static JOINED: LazyLock<Regex> = LazyLock::new(|| regex(r"([.:])(\p{L})"));
    let text = reply::plain(text);
    let text = MARKUP.replace_all(&text, " ");
    let text = JOINED.replace_all(&text, "$1 $2");
    let mut tokens = Vec::new();
    let mut follows_space = false;
    for segment in reply::segments(&text) {
        let is_break = segment.contains('\n');
        let is_space = !is_break && segment.trim().is_empty();
        if !is_space {
            tokens.push(Token {
                text: if is_break { "\n".into() } else { fold(segment) },
                is_capital: segment.starts_with(char::is_uppercase),
                follows_space,
            });
        }
        follows_space = is_space;
    }
    tokens
}

struct Label {
    name: String,
    texts: Vec<String>,
}

pub struct Finder {
    /// The labels by their first token, longest first.
    by_start: HashMap<String, Vec<Label>>,
}

impl Finder {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut by_start = HashMap::<String, Vec<Label>>::new();
        for name in names {
            let texts: Vec<_> = tokens(name).into_iter().map(|token| token.text).collect();
            if let Some(first) = texts.first().cloned() {
                let name = name.into();
                by_start
                    .entry(first)
                    .or_default()
                    .push(Label { name, texts });
            }
        }
        for labels in by_start.values_mut() {
            labels.sort_by_key(|label| Reverse(label.texts.len()));
        }
        Self { by_start }
    }

    /// The labels that the conclusion of `output` names. Failing that, those that have a line to
    /// themselves, and failing that, those that it names anywhere.
    pub fn named(&self, output: &str) -> Vec<&str> {
        if let Some(conclusion) = Conclusion::of(output) {
            for scope in &conclusion.scopes {
                let labels = self.named_in(scope);
                if !labels.is_empty() {
                    return labels;
                }
            }
            if conclusion.is_binding {
                return Vec::new();
            }
        }
        self.named_in(output)
    }

    fn named_in(&self, text: &str) -> Vec<&str> {
        let tokens = tokens(text);
        let lines = tokens.split(|token| token.is(&["\n"]));
        let mut labels: BTreeSet<_> = lines.filter_map(|line| self.alone_in(line)).collect();
        if labels.is_empty() {
            labels = self.mentioned(&tokens);
        }
        labels.into_iter().collect()
    }

    /// The longest label with which `tokens` start. So "not spam" does not also name "spam".
    fn leading(&self, tokens: &[Token]) -> Option<&Label> {
        let labels = self.by_start.get(&tokens.first()?.text)?;
        labels.iter().find(|label| {
            let start = tokens.iter().take(label.texts.len());
            start.map(|token| &token.text).eq(&label.texts)
        })
    }

    /// The label that `line` consists of, but for quotes, brackets and a full stop.
    fn alone_in(&self, line: &[Token]) -> Option<&str> {
        const WRAPPING: [&str; 12] = ["(", ")", "[", "]", "\"", "'", "“", "”", "$", ".", "。", "!"];
        let start = line.iter().position(|token| !token.is(&WRAPPING))?;
        let label = self.leading(&line[start..])?;
        let rest = &line[start + label.texts.len()..];
        rest.iter()
            .all(|token| token.is(&WRAPPING))
            .then_some(&*label.name)
    }

    /// The labels that `tokens` mention and do not deny.
    fn mentioned(&self, tokens: &[Token]) -> BTreeSet<&str> {
        let mut labels = BTreeSet::new();
        let mut start = 0;
        // In "not A or B", the label that starts here is denied too.
        let mut also_denied = None;
        while start < tokens.len() {
            let Some(label) = self.leading(&tokens[start..]) else {
                start += 1;
                continue;
            };
            let end = start + label.texts.len();
            let mention = Mention {
                before: &tokens[..start],
                own: &tokens[start..end],
                after: &tokens[end..],
            };
            if mention.is_negated() || also_denied == Some(start) {
                let continues = mention.after.first().is_some_and(|next| next.is(&["or"]));
                also_denied = continues.then_some(end + 1);
            } else if !mention.is_refuted() && !mention.means_something_else() {
                labels.insert(&*label.name);
            }
            start = end;
        }
        labels
    }
}

/// The tokens of a label, in their place.
struct Mention<'a> {
    before: &'a [Token],
    own: &'a [Token],
    after: &'a [Token],
}

impl Mention<'_> {
    /// As in "it isn't B".
    fn is_negated(&self) -> bool {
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

    /// As in "(B) is wrong".
    fn is_refuted(&self) -> bool {
        let mut words = self
            .after
            .iter()
            .skip_while(|token| token.is(&[")", "\"", "'"]));
        words.next().is_some_and(|token| token.is(&["is"]))
            && words.next().is_some_and(|token| token.is(&VERDICTS))
    }

    /// Whether it is an English word that is spelt like the label, or a part of a negative number.
    fn means_something_else(&self) -> bool {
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
            "a" => leads_phrase && previous.is_none_or(|it| it.is(&[".", "!", "?", ":", "\n"])),
            text => text.parse::<f64>().is_ok() && follows(&["-", "−"]) && !token.follows_space,
        }
    }
}
