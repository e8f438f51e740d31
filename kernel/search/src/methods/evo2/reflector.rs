//! What the policy says besides edits: reflections, directives and descriptions.

use std::sync::LazyLock;

use coevo_core::Result;
use coevo_core::abi::Message;
use coevo_core::service::trainer::{Adapter, Turn};
use futures::future::try_join_all;
use regex::Regex;
use serde::Serialize;
use serde_json::json;

use super::Evo2;
use crate::Node;
use crate::prompt::{View, render};
use crate::speech::sentence;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Action {
    Keep,
    Revise,
    Crossover,
}

const ACTIONS: [Action; 3] = [Action::Keep, Action::Revise, Action::Crossover];

impl Action {
    fn name(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Revise => "revise",
            Self::Crossover => "crossover",
        }
    }
}

/// An entry of the strategy library. Its source is that of the candidate `id`.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Strategy {
    pub id: u64,
    pub description: String,
    pub score: f64,
    #[serde(skip)]
    pub fitness: f64,
}

#[derive(Default)]
pub(super) struct Reflection {
    /// Unset, or with no directive to go with it, the reflection is malformed.
    pub action: Option<Action>,
    pub directive: Option<String>,
    pub donor: Option<Strategy>,
    pub turns: Vec<Turn>,
    pub truncated: bool,
    /// The key of the exchange, where the policy wrote anything.
    pub exchange: Option<String>,
}

impl Evo2<'_> {
    /// One reflection on each view. A crossover is offered only with `strategies`.
    pub(super) async fn reflect(
        &self,
        views: &[View],
        strategies: &[Strategy],
        label: &str,
    ) -> Result<Vec<Reflection>> {
        let actions = &ACTIONS[..if strategies.is_empty() { 2 } else { 3 }];
        let mut pending = Vec::new();
        for (place, view) in views.iter().enumerate() {
            let label = format!("{label}/{place}");
            let messages = self.prompt(view, actions, strategies)?;
            // One at a time, so that a group weighs its options once.
            let chosen = self.choose(&messages, actions, strategies, &label).await?;
            pending.push(async move {
                match chosen {
                    _ if !self.policy.is_local() => self.write(messages, strategies, &label).await,
                    Reflection {
                        action: None | Some(Action::Keep),
                        ..
                    } => Ok(chosen),
                    _ => {
                        self.finish(chosen, view, messages, self.policy.adapter(), &label)
                            .await
                    }
                }
            });
        }
        try_join_all(pending).await
    }

    /// A directive for the Proposer, written by the counterpart.
    pub(super) async fn direct(
        &self,
        view: &View,
        adapter: Option<&Adapter>,
        label: &str,
    ) -> Result<Option<String>> {
        let messages = self.prompt(view, &[Action::Revise], &[])?;
        if !self.policy.is_local() {
            return Ok(self.write(messages, &[], label).await?.directive);
        }
        let action = Turn {
            prefill: "Action:".into(),
            text: " revise".into(),
            ..Turn::default()
        };
        let begun = Reflection {
            turns: vec![action],
            ..Reflection::default()
        };
        Ok(self
            .finish(begun, view, messages, adapter, label)
            .await?
            .directive)
    }

    /// The policy's account of how `node` works.
    pub(super) async fn describe(&self, node: &Node) -> Result<Option<Strategy>> {
        if self.settings.strategies == 0 || self.settings.reflections == Some(0) {
            return Ok(None);
        }
        let label = format!("describe/{}", node.id);
        let template = self
            .settings
            .describe_prompt
            .as_deref()
            .unwrap_or(include_str!("../../prompts/evo2/describe.j2"));
        let messages = self
            .search
            .messages(template, &self.search.view_on(node, &[], &label).await?)?;
        let said = self
            .search
            .say(
                messages,
                None,
                self.settings.sentence_tokens,
                self.policy.adapter(),
                &label,
            )
            .await?;
        let description = said.and_then(|said| sentence(said.text()));
        Ok(description.map(|description| Strategy {
            id: node.id,
            description,
            score: node.score,
            fitness: node.fitness,
        }))
    }

    fn prompt(
        &self,
        view: &View,
        actions: &[Action],
        strategies: &[Strategy],
    ) -> Result<Vec<Message>> {
        let mut view = view.clone();
        view.extra.extend([
            ("actions".into(), json!(actions)),
            ("strategies".into(), json!(strategies)),
        ]);
        let template = self
            .settings
            .reflect_prompt
            .as_deref()
            .unwrap_or(include_str!("../../prompts/evo2/reflect.j2"));
        self.search.messages(template, &view)
    }

    /// A local policy's action and donor, drawn by their log-probabilities.
    async fn choose(
        &self,
        messages: &[Message],
        actions: &[Action],
        strategies: &[Strategy],
        label: &str,
    ) -> Result<Reflection> {
        let mut rng = self.search.rng(&format!("choose/{label}"));
        let names: Vec<_> = actions
            .iter()
            .map(|action| format!(" {}", action.name()))
            .collect();
        let options = self.policy.weigh(messages, "Action:", &names).await?;
        let Some((place, turn)) = options.and_then(|options| options.draw(&mut rng)) else {
            return Ok(Reflection::default());
        };
        let mut reflection = Reflection {
            action: Some(actions[place]),
            turns: vec![turn],
            ..Reflection::default()
        };
        if actions[place] == Action::Crossover {
            let numbers: Vec<_> = (1..=strategies.len())
                .map(|number| format!(" {number}"))
                .collect();
            let options = self
                .policy
                .weigh(messages, "Action: crossover\nDonor:", &numbers)
                .await?;
            let Some((place, turn)) = options.and_then(|options| options.draw(&mut rng)) else {
                return Ok(Reflection::default());
            };
            reflection.donor = Some(strategies[place].clone());
            reflection.turns.push(turn);
        }
        Ok(reflection)
    }

    /// Has a local policy add the directive to what it has chosen.
    async fn finish(
        &self,
        mut reflection: Reflection,
        view: &View,
        messages: Vec<Message>,
        adapter: Option<&Adapter>,
        label: &str,
    ) -> Result<Reflection> {
        let so_far = reflection
            .turns
            .last()
            .map(|turn| format!("{}{}", turn.prefill, turn.text))
            .unwrap_or_default();
        let opening = render(
            self.settings.directive_prefill.as_deref().unwrap_or(""),
            view,
        )?;
        let prefill = format!("{so_far}\nDirective: {opening}")
            .trim_end()
            .to_owned();
        if let Some(said) = self
            .search
            .say(
                messages,
                Some(prefill),
                self.settings.sentence_tokens,
                adapter,
                label,
            )
            .await?
        {
            let is_whole = !said.truncated && !said.text().trim().is_empty();
            reflection.directive =
                sentence(&format!("{}{}", opening.trim_end(), said.text())).filter(|_| is_whole);
            (reflection.truncated, reflection.exchange) = (said.truncated, Some(said.key));
            reflection.turns.push(said.turn);
        }
        Ok(reflection)
    }

    /// A remote policy's whole reflection.
    async fn write(
        &self,
        messages: Vec<Message>,
        strategies: &[Strategy],
        label: &str,
    ) -> Result<Reflection> {
        let Some(said) = self
            .search
            .say(messages, None, self.settings.sentence_tokens, None, label)
            .await?
        else {
            return Ok(Reflection::default());
        };
        let read = if said.truncated {
            None
        } else {
            parse(said.text(), strategies)
        };
        Ok(Reflection {
            truncated: said.truncated,
            exchange: Some(said.key),
            ..read.unwrap_or_default()
        })
    }
}

/// Reads `Action:`, `Donor:` and `Directive:`, as plain lines, in Markdown or as JSON.
fn parse(reply: &str, strategies: &[Strategy]) -> Option<Reflection> {
    static LABEL: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"(?im)(?:^[\W_]*|[{,]\s*")(action|donor|directive)[*_"\s]*:"#).ok()
    });
    let labels: Vec<_> = LABEL.as_ref()?.captures_iter(reply).collect();
    let field = |name: &str| {
        let place = labels
            .iter()
            .rposition(|label| label[1].eq_ignore_ascii_case(name))?;
        let end = labels
            .get(place + 1)
            .map_or(reply.len(), |next| next.get_match().start());
        let value = &reply[labels[place].get_match().end()..end];
        Some(value.trim_matches(|c: char| c.is_whitespace() || "*`\",}".contains(c)))
    };

    let word = field("action")?
        .split(|c: char| !c.is_alphabetic())
        .next()?;
    let action = ACTIONS
        .into_iter()
        .find(|action| word.eq_ignore_ascii_case(action.name()))?;
    let mut reflection = Reflection {
        action: Some(action),
        ..Reflection::default()
    };
    if action == Action::Crossover {
        let number = field("donor")?
            .split(|c: char| !c.is_ascii_digit())
            .find(|digits| !digits.is_empty())?;
        reflection.donor = Some(
            strategies
                .get(number.parse::<usize>().ok()?.checked_sub(1)?)?
                .clone(),
        );
    }
    if action != Action::Keep {
        reflection.directive = Some(sentence(field("directive")?)?);
    }
    Some(reflection)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reflections_are_read_as_models_write_them() {
        let library = [Strategy {
            id: 7,
            description: "votes".into(),
            score: 0.5,
            fitness: 0.5,
        }];
        let read = |reply| {
            parse(reply, &library).map(|r| (r.action.unwrap(), r.donor.map(|d| d.id), r.directive))
        };
        let vote = Some("Add a vote.".to_owned());
        assert_eq!(read("Action: keep"), Some((Action::Keep, None, None)));
        assert_eq!(
            read("**Action:** Revise\n\n**Directive:** Add a vote."),
            Some((Action::Revise, None, vote.clone()))
        );
        let json = "```json\n{\"action\": \"crossover\", \"donor\": 1, \"directive\": \"Add a vote.\"}\n```";
        assert_eq!(read(json), Some((Action::Crossover, Some(7), vote)));
        for malformed in [
            "",
            "Action: revise",
            "Action: dance",
            "Action: crossover\nDonor: 2\nDirective: x",
        ] {
            assert_eq!(read(malformed), None, "{malformed}");
        }
    }
}
