//! What the Reflector decides about a harness, and how that is read from a remote policy's reply.

use std::sync::LazyLock;

use coevo_core::service::trainer::Turn;
use regex::Regex;
use serde::Serialize;

use crate::reply::{ModelReply, sentence};
use crate::search::Refusal;

/// `Action:`, `Donor:` or `Directive:`, at the start of a line, in Markdown or as a JSON key.
static LABEL: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?im)(?:^[\W_]*|[{,]\s*")(action|donor|directive)[*_"\s]*:"#).ok()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Action {
    Keep,
    Revise,
    Crossover,
}

impl Action {
    const ALL: [Self; 3] = [Self::Keep, Self::Revise, Self::Crossover];

    /// The actions on offer. A crossover needs one of `strategies` to borrow.
    pub fn offered(strategies: &[Strategy], may_keep: bool) -> Vec<Self> {
        let is_offered = |action: &Self| match action {
            Self::Keep => may_keep,
            Self::Revise => true,
            Self::Crossover => !strategies.is_empty(),
        };
        Self::ALL.into_iter().filter(is_offered).collect()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Revise => "revise",
            Self::Crossover => "crossover",
        }
    }

    /// The action as the continuation of a prefill.
    pub fn as_option(self) -> String {
        format!(" {}", self.name())
    }
}

/// An entry of the strategy library: the policy's account of how the candidate `id` works.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Strategy {
    pub id: u64,
    pub description: String,
    pub score: f64,
    #[serde(skip)]
    pub fitness: f64,
}

/// A reflection is malformed if it has no action, or one other than `keep` and no directive.
#[derive(Default)]
pub(super) struct Reflection {
    pub action: Option<Action>,
    pub directive: Option<String>,
    /// The strategy that a crossover borrows.
    pub donor: Option<Strategy>,
    /// What a local policy chose and wrote.
    pub turns: Vec<Turn>,
    pub truncated: bool,
    /// The key of the exchange, where the policy wrote anything.
    pub exchange: Option<String>,
    /// The key of the exchange, where the policy refused.
    pub refused: Option<String>,
}

impl Reflection {
    /// The reply in `answer`. A refusal is noted.
    pub fn unless_refused(&mut self, answer: Result<ModelReply, Refusal>) -> Option<ModelReply> {
        answer
            .map_err(|refusal| self.refused = Some(refusal.exchange))
            .ok()
    }

    /// The reflection in `reply`, unless it is malformed. Donors count from 1 among `strategies`.
    pub fn parse(reply: &str, strategies: &[Strategy]) -> Option<Self> {
        let mut words = field(reply, "action")?.split(|c: char| !c.is_alphabetic());
        let word = words.next()?;
        let action = Action::ALL
            .into_iter()
            .find(|action| word.eq_ignore_ascii_case(action.name()))?;
        let mut reflection = Self {
            action: Some(action),
            ..Self::default()
        };
        if action == Action::Crossover {
            let digits = field(reply, "donor")?
                .split(|c: char| !c.is_ascii_digit())
                .find(|digits| !digits.is_empty())?;
            let index = digits.parse::<usize>().ok()?.checked_sub(1)?;
            reflection.donor = Some(strategies.get(index)?.clone());
        }
        if action != Action::Keep {
            reflection.directive = Some(sentence(field(reply, "directive")?)?);
        }
        Some(reflection)
    }
}

/// The text from the last label `name` of `reply` to the next label, without markup around it.
fn field<'a>(reply: &'a str, name: &str) -> Option<&'a str> {
    let labels: Vec<_> = LABEL.as_ref()?.captures_iter(reply).collect();
    let index = labels
        .iter()
        .rposition(|label| label[1].eq_ignore_ascii_case(name))?;
    let start = labels[index].get_match().end();
    let next = labels.get(index + 1);
    let end = next.map_or(reply.len(), |next| next.get_match().start());
    let is_markup = |c: char| c.is_whitespace() || "*`\",}".contains(c);
    Some(reply[start..end].trim_matches(is_markup))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(reply: &str) -> Option<Reflection> {
        let strategy = Strategy {
            id: 7,
            description: "votes".into(),
            score: 0.5,
            fitness: 0.5,
        };
        Reflection::parse(reply, &[strategy])
    }

    #[test]
    fn reflections_are_read_as_models_write_them() {
        let plain = parse("Action: keep").unwrap();
        assert_eq!(plain.action, Some(Action::Keep));
        assert_eq!(plain.directive, None);

        let markdown = parse("**Action:** Revise\n\n**Directive:** Add a vote.").unwrap();
        assert_eq!(markdown.action, Some(Action::Revise));
        assert_eq!(markdown.directive.unwrap(), "Add a vote.");
        assert!(markdown.donor.is_none());

        let object = r#"{"action": "crossover", "donor": 1, "directive": "Add a vote."}"#;
        let json = parse(&format!("```json\n{object}\n```")).unwrap();
        assert_eq!(json.action, Some(Action::Crossover));
        assert_eq!(json.donor.unwrap().id, 7);
        assert_eq!(json.directive.unwrap(), "Add a vote.");
    }

    #[test]
    fn a_reflection_that_lacks_a_part_is_malformed() {
        for reply in [
            "",
            "Action: revise",
            "Action: dance",
            "Action: crossover\nDonor: 2\nDirective: x",
        ] {
            assert!(parse(reply).is_none(), "{reply}");
        }
    }
}
