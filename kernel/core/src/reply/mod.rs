//! Telling a model's answer from its reasoning, for local and remote models alike.
//!
//! Reasoning stands between `<think>` and `</think>`. Many chat templates write the opening tag
//! themselves, so a reply may hold only the closing one. An answer may also hold the tag as a part
//! of its code, and `tags` tells the two apart.

mod tags;

use tags::THINK_CLOSE;
pub use tags::THINK_OPEN;

/// A shorter prefill, such as `(`, can start a later line of the reply by chance.
const MIN_DISTINCTIVE_BYTES: usize = 4;

/// What is known of a reply's reasoning, apart from its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reasoning {
    /// The prompt ends with `<think>`, so the text begins with reasoning.
    Opened,
    /// The prompt may have opened it, or the model may have left the opening tag out.
    Possible,
    /// The server has already set it apart, so only a whole pair of tags marks more of it.
    SetApart,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ReplyParts<'a> {
    pub reasoning: String,
    /// It continues the prefill. It is empty if the reasoning never ends.
    pub answer: &'a str,
}

/// Divides `text`, which continues `prefill`, into its leading reasoning and its answer.
pub fn split_reasoning<'a>(text: &'a str, prefill: &str, known: Reasoning) -> ReplyParts<'a> {
    let mut thoughts = Vec::new();
    let mut rest = text;
    if !text.trim_start().starts_with(THINK_OPEN) {
        let end = match known {
            Reasoning::Opened => Some(end_of_open_reasoning(text)),
            Reasoning::Possible => tags::find_closing(prefill, text),
            Reasoning::SetApart => None,
        };
        if let Some(end) = end {
            thoughts.push(text[..end].trim());
            rest = after_tag(&text[end..]);
        }
    }
    while let Some(opened) = rest.trim_start().strip_prefix(THINK_OPEN) {
        let end = end_of_open_reasoning(opened);
        thoughts.push(opened[..end].trim());
        rest = after_tag(&opened[end..]);
    }
    // A model starts its answer afresh after reasoning, so it may write the prefill again.
    if !thoughts.is_empty() && !prefill.trim().is_empty() {
        rest = without_prefill(rest, prefill);
    }
    ReplyParts {
        reasoning: thoughts.join("\n"),
        answer: rest,
    }
}

/// Where `text`, which is known to begin with reasoning, has its closing tag, or else its end.
fn end_of_open_reasoning(text: &str) -> usize {
    // Reasoning has to end somewhere, so a tag that looks like code is better than none.
    tags::find_closing("", text)
        .or_else(|| text.find(THINK_CLOSE))
        .unwrap_or(text.len())
}

/// What follows the closing tag that starts `text`. A later line keeps its indentation.
fn after_tag(text: &str) -> &str {
    let after = text.strip_prefix(THINK_CLOSE).unwrap_or(text);
    after
        .trim_start_matches([' ', '\t'])
        .trim_start_matches(['\r', '\n'])
}

/// What follows `prefill`, where it starts `text` or starts a line after some preamble. If the
/// model did not write the prefill, all its text continues it.
pub fn without_prefill<'a>(text: &'a str, prefill: &str) -> &'a str {
    let start = prefill.trim();
    if let Some(rest) = text.trim_start().strip_prefix(start) {
        return skip_repeated_space(prefill, rest);
    }
    if start.len() >= MIN_DISTINCTIVE_BYTES
        && let Some((_preamble, rest)) = text.split_once(&format!("\n{start}"))
    {
        return skip_repeated_space(prefill, rest);
    }
    text
}

/// `rest` without the prefill's final white space, which the model may have written again.
pub fn skip_repeated_space<'a>(prefill: &str, mut rest: &'a str) -> &'a str {
    let final_space = &prefill[prefill.trim_end().len()..];
    for space in final_space.chars() {
        match rest.strip_prefix(space) {
            Some(after) => rest = after,
            None => break,
        }
    }
    rest
}

#[cfg(test)]
mod tests;
