//! What a policy says besides edits, and how that is read.

use coevo_core::Result;
use coevo_core::abi::Message;
use coevo_core::service::trainer::Adapter;
use coevo_core::text::cut;
use serde::Serialize;

use crate::Search;
use crate::prompt::render;
use crate::propose::{POLICY, Said};

/// The most bytes kept of a directive or a description.
const SENTENCE_BYTES: usize = 2000;

impl Search {
    /// The policy's reply, unless it refuses. A local one continues `prefill` for one sentence, of
    /// at most `tokens`.
    pub(crate) async fn say(
        &self,
        messages: Vec<Message>,
        prefill: Option<String>,
        tokens: u32,
        adapter: Option<&Adapter>,
        label: &str,
    ) -> Result<Option<Said>> {
        let mut request = self.request(POLICY, messages);
        if self.services.trainer.is_some() {
            (request.prefill, request.max_tokens) = (prefill, Some(tokens));
            (request.adapter, request.logprobs) = (adapter.cloned(), adapter.is_some());
            request.stop = vec!["\n".into(), ". ".into()];
        }
        Ok(self.ask(POLICY, request, label).await?.ok())
    }
}

/// A conversation of one question, which needs no harness.
pub(crate) fn question(template: &str, variables: &impl Serialize) -> Result<Vec<Message>> {
    Ok(vec![Message::new(
        "user",
        render(template, variables)?.trim_end(),
    )])
}

/// `text` trimmed and of a bounded size, unless it is blank.
pub(crate) fn sentence(text: &str) -> Option<String> {
    Some(cut(text.trim(), SENTENCE_BYTES).into_owned()).filter(|text| !text.is_empty())
}

/// The whole numbers in `text`.
pub(crate) fn numbers(text: &str) -> Vec<usize> {
    text.split(|c: char| !c.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok())
        .collect()
}

/// A part of a reply such as `Adopt clients 1, 2: a vote`.
#[derive(Debug, PartialEq)]
pub(crate) struct Field {
    pub label: &'static str,
    /// Those before the colon.
    pub numbers: Vec<usize>,
    /// What follows the colon, up to the next field or to code.
    pub text: String,
}

/// The fields of `reply` that begin with one of `labels`, as plain lines or in Markdown.
pub(crate) fn fields(reply: &str, labels: &[&'static str]) -> Vec<Field> {
    let (mut fields, mut is_open) = (Vec::<Field>::new(), false);
    for line in reply.lines() {
        let opened = line.split_once(':').and_then(|(head, text)| {
            let head = head.trim_start_matches(|c: char| !c.is_alphabetic());
            let word = head
                .split(|c: char| !c.is_alphabetic())
                .next()?
                .to_lowercase();
            let label = labels
                .iter()
                .find(|label| [**label, &format!("{label}ed")].contains(&word.as_str()))?;
            (head.len() <= 48).then(|| Field {
                label,
                numbers: numbers(head),
                text: text.into(),
            })
        });
        let is_code = ["```", "<<<<<<<", "File:"]
            .iter()
            .any(|start| line.trim_start().starts_with(start));
        is_open = opened.is_some() || (is_open && !is_code);
        match (opened, fields.last_mut()) {
            (Some(field), _) => fields.push(field),
            (None, Some(field)) if is_open => field.text.extend(["\n", line]),
            _ => {}
        }
    }
    for field in &mut fields {
        field.text = sentence(
            field
                .text
                .trim_matches(|c: char| c.is_whitespace() || c == '*'),
        )
        .unwrap_or_default();
    }
    fields
}

/// The number that the last `Choice:` of `reply` names.
pub(crate) fn choice(fields: &[Field]) -> Option<usize> {
    numbers(&fields.iter().rfind(|field| field.label == "choice")?.text)
        .first()
        .copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_read_as_models_write_them() {
        let reply = "Well.\n1. **Adopted (clients 1 and 3):** a vote\nof five\n```\nx\n```\n### REJECT 2: a hack\nAdoption: no";
        let read: Vec<_> = fields(reply, &["adopt", "reject"])
            .into_iter()
            .map(|f| (f.label, f.numbers, f.text))
            .collect();
        assert_eq!(
            read,
            [
                ("adopt", vec![1, 3], "a vote\nof five".into()),
                ("reject", vec![2], "a hack\nAdoption: no".into())
            ]
        );
        assert_eq!(
            choice(&fields(
                "Choice: 1\n**Choice**: idea #12, not 3",
                &["choice"]
            )),
            Some(12)
        );
        assert_eq!(choice(&fields("Choice: none", &["choice"])), None);
    }
}
