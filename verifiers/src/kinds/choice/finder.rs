//! Finds the labels that a reply gives as its answer, in any script.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::Regex;

use super::mention::Mention;
use super::tokens::{Token, WRAPPING, tokens};
use crate::reply::Conclusion;
use crate::value::regex;

const SECOND_THOUGHTS: [&str; 6] = ["or", "maybe", "perhaps", "actually", "wait", "或"];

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

    /// The labels that the conclusion of `output` names. Failing that, those that all of it does.
    pub fn named(&self, output: &str) -> Vec<&str> {
        if let Some(conclusion) = Conclusion::of(output) {
            for scope in conclusion.statement.iter().chain([&conclusion.text]) {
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

    /// The labels that have a line to themselves, or else one that stands out, or else all.
    fn named_in(&self, text: &str) -> Vec<&str> {
        let all = tokens(text);
        let mut alone = BTreeSet::new();
        for line in all.split(|token| token.is(&["\n"])) {
            alone.extend(self.alone_in(line));
            // A later line can take it back.
            if !alone.is_empty() && line.first().is_some_and(|first| first.is(&SECOND_THOUGHTS)) {
                alone.extend(self.mentions(line).into_iter().map(|(label, _)| label));
            }
        }
        if !alone.is_empty() {
            return alone.into_iter().collect();
        }
        let mentions = self.mentions(&all);
        let those = |test: fn(&Mention) -> bool| -> BTreeSet<&str> {
            let passing = mentions.iter().filter(|(_, mention)| test(mention));
            passing.map(|(label, _)| *label).collect()
        };
        let mentioned = those(|_| true);
        if let Some(bold) = final_emphasis(text)
            && let [only] = self.named_in(bold)[..]
            && mentioned.contains(only)
        {
            return vec![only];
        }
        let singled_out = those(|mention| mention.is_singled_out());
        if singled_out.len() == 1 && those(|it| it.is_put_forward()).is_subset(&singled_out) {
            return singled_out.into_iter().collect();
        }
        mentioned.into_iter().collect()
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
        let start = line.iter().position(|token| !token.is(&WRAPPING))?;
        let label = self.leading(&line[start..])?;
        let rest = &line[start + label.texts.len()..];
        rest.iter()
            .all(|token| token.is(&WRAPPING))
            .then_some(&*label.name)
    }

    /// Each label that `tokens` mention and do not deny, with its place.
    fn mentions<'t>(&self, tokens: &'t [Token]) -> Vec<(&str, Mention<'t>)> {
        let mut labels = Vec::new();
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
                labels.push((&*label.name, mention));
            }
            start = end;
        }
        labels
    }
}

/// The text in bold with which `text` ends, unless it is one of a list.
fn final_emphasis(text: &str) -> Option<&str> {
    static LISTED: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:\bor|\band|[,/*或])\s*$"));
    let text = text.trim_end_matches(['.', '。', '!', ' ', '\n']);
    let (before, bold) = text.strip_suffix("**")?.rsplit_once("**")?;
    (!LISTED.is_match(before)).then_some(bold)
}
