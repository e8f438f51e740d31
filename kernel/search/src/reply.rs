//! A model's reply, and how to read one that is not an edit: as a sentence or as labelled lines.

use std::sync::Arc;

use coevo_core::abi::ToolCall;
use coevo_core::service::model::VendorTurn;
use coevo_core::service::trainer::Turn;
use coevo_core::text::cut;

/// The most bytes kept of a directive or a description.
const SENTENCE_BYTES: usize = 2000;

/// The most bytes before the colon of a field. A longer start is prose that happens to have one.
const HEADING_BYTES: usize = 48;

/// How a line starts where an edit begins.
const CODE_STARTS: [&str; 3] = ["```", "<<<<<<<", "File:"];

/// What a model answered to one request of the search.
#[derive(Clone, Debug)]
pub struct ModelReply {
    /// The key of the stored exchange.
    pub exchange: String,
    pub turn: Turn,
    pub tool_calls: Vec<ToolCall>,
    /// Goes back with the reply in a later request.
    pub vendor_turn: Option<Arc<VendorTurn>>,
    /// Of the request and the reply together.
    pub tokens: u64,
    /// Whether it was cut at its token limit.
    pub truncated: bool,
    /// Set in runs whose model services did not take all reasoning out.
    pub may_hold_reasoning: bool,
}

impl ModelReply {
    /// The reply without its reasoning.
    pub fn text(&self) -> &str {
        if self.may_hold_reasoning {
            without_reasoning(&self.turn.text)
        } else {
            &self.turn.text
        }
    }

    /// What the model said before its code. A reply that continues a prefill has none.
    pub fn prose(&self) -> &str {
        if !self.turn.prefill.is_empty() {
            return "";
        }
        let text = self.text();
        let starts = CODE_STARTS.iter().filter_map(|start| text.find(start));
        &text[..starts.min().unwrap_or(text.len())]
    }

    /// The sentence that `start` began and the reply ended, unless the reply is blank.
    pub fn sentence_after(&self, start: &str) -> Option<String> {
        if self.text().trim().is_empty() {
            return None;
        }
        sentence(&format!("{}{}", start.trim_end(), self.text()))
    }
}

/// `reply` without the reasoning that leads it. Tags further on may be part of the code, and stay.
pub fn without_reasoning(mut reply: &str) -> &str {
    // Some chat templates open the tag themselves.
    if let Some((before, after)) = reply.split_once("\n</think>\n")
        && !before.contains("<think>")
    {
        reply = after;
    }
    while reply.trim_start().starts_with("<think>") {
        reply = match reply.split_once("</think>") {
            Some((_, after)) => after.trim_start_matches(' '),
            None => "",
        };
    }
    reply
}

/// `text` trimmed and of a bounded size, unless it is blank.
pub fn sentence(text: &str) -> Option<String> {
    let text = text.trim();
    (!text.is_empty()).then(|| cut(text, SENTENCE_BYTES).into_owned())
}

/// The whole numbers in `text`.
pub fn numbers(text: &str) -> Vec<usize> {
    text.split(|c: char| !c.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok())
        .collect()
}

/// A labelled part of a reply, such as `Adopt clients 1, 2: a vote`.
#[derive(Debug, PartialEq)]
pub struct Field {
    pub label: &'static str,
    /// The numbers before the colon.
    pub numbers: Vec<usize>,
    /// What follows the colon, up to the next field or to code.
    pub text: String,
}

impl Field {
    /// The field that `line` begins, if its first word is one of `labels` or the past tense of one.
    fn begun_by(line: &str, labels: &[&'static str]) -> Option<Self> {
        let (heading, text) = line.split_once(':')?;
        let heading = heading.trim_start_matches(|c: char| !c.is_alphabetic());
        if heading.len() > HEADING_BYTES {
            return None;
        }
        let word = heading.split(|c: char| !c.is_alphabetic()).next()?;
        let word = word.to_lowercase();
        let label = labels
            .iter()
            .find(|label| word == **label || word.strip_suffix("ed") == Some(**label))?;
        Some(Self {
            label,
            numbers: numbers(heading),
            text: text.into(),
        })
    }

    pub fn first_line(&self) -> &str {
        self.text.lines().next().unwrap_or_default()
    }
}

/// The fields of `reply` that begin with one of `labels`, as plain lines or in Markdown.
pub fn fields(reply: &str, labels: &[&'static str]) -> Vec<Field> {
    let mut fields = Vec::new();
    let mut is_in_field = false;
    for line in reply.lines() {
        let starts_code = |start: &&str| line.trim_start().starts_with(start);
        if let Some(field) = Field::begun_by(line, labels) {
            fields.push(field);
            is_in_field = true;
        } else if CODE_STARTS.iter().any(starts_code) {
            is_in_field = false;
        } else if is_in_field && let Some(field) = fields.last_mut() {
            field.text.extend(["\n", line]);
        }
    }
    for field in &mut fields {
        let is_markup = |c: char| c.is_whitespace() || c == '*';
        field.text = sentence(field.text.trim_matches(is_markup)).unwrap_or_default();
    }
    fields
}

/// The number that the last `Choice:` among `fields` names.
pub fn choice(fields: &[Field]) -> Option<usize> {
    let field = fields.iter().rfind(|field| field.label == "choice")?;
    numbers(&field.text).first().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_read_as_models_write_them() {
        let reply = "Well.\n1. **Adopted (clients 1 and 3):** a vote\nof five\n```\nx\n```\n\
                     ### REJECT 2: a hack\nAdoption: no";
        let adopted = Field {
            label: "adopt",
            numbers: vec![1, 3],
            text: "a vote\nof five".into(),
        };
        let rejected = Field {
            label: "reject",
            numbers: vec![2],
            text: "a hack\nAdoption: no".into(),
        };
        assert_eq!(fields(reply, &["adopt", "reject"]), [adopted, rejected]);
    }

    #[test]
    fn the_last_choice_counts() {
        let chosen = |reply| choice(&fields(reply, &["choice"]));
        assert_eq!(chosen("Choice: 1\n**Choice**: idea #12, not 3"), Some(12));
        assert_eq!(chosen("Choice: none"), None);
    }
}
