//! Asking the policy for what is not an edit: reflections, directives and descriptions.
//!
//! A remote policy writes a whole reflection. A local one draws its action and its donor by
//! log-probability, and writes only the directive, so that even a tiny model stays in form.

use coevo_core::Result;
use coevo_core::abi::Message;
use coevo_core::service::trainer::{Adapter, Turn};
use futures::future::try_join_all;
use serde_json::json;

use super::Evo2;
use super::reflection::{Action, Reflection, Strategy};
use crate::prompt::View;
use crate::reply::sentence;
use crate::search::{AdviceRequest, Node, numbered_options};

impl Evo2<'_> {
    /// One reflection on each view. A crossover is offered only with `strategies`.
    pub(super) async fn reflect(
        &self,
        views: &[View],
        strategies: &[Strategy],
        label: &str,
    ) -> Result<Vec<Reflection>> {
        let mut pending = Vec::new();
        for (index, view) in views.iter().enumerate() {
            let label = format!("{label}/{index}");
            let actions = Action::offered(strategies, !self.is_frugal());
            let messages = self.reflect_messages(view, &actions, strategies)?;
            // Choices are made one at a time, so that a group weighs its options once.
            let chosen = self.choose_action(&messages, strategies, &label).await?;
            pending.push(async move {
                if !self.search.policy_is_trainable() {
                    return self.ask_remote(messages, strategies, &label).await;
                }
                if matches!(chosen.action, None | Some(Action::Keep)) {
                    return Ok(chosen);
                }
                let writer = self.policy.adapter();
                self.add_directive(chosen, view, messages, writer.as_ref(), &label)
                    .await
            });
        }
        try_join_all(pending).await
    }

    /// A directive for the Proposer, written by the adapter `writer`.
    pub(super) async fn direct(
        &self,
        view: &View,
        writer: Option<&Adapter>,
        label: &str,
    ) -> Result<Option<String>> {
        let messages = self.reflect_messages(view, &[Action::Revise], &[])?;
        if !self.search.policy_is_trainable() {
            return Ok(self.ask_remote(messages, &[], label).await?.directive);
        }
        let revise = Turn {
            prefill: self.search.templates.text("evo2/action-prefill")?.into(),
            text: Action::Revise.as_option(),
            ..Turn::default()
        };
        let chosen = Reflection {
            turns: vec![revise],
            ..Reflection::default()
        };
        let adding = self.add_directive(chosen, view, messages, writer, label);
        Ok(adding.await?.directive)
    }

    /// The policy's account of how `node` works, if the library is in use.
    pub(super) async fn describe(&self, node: &Node) -> Result<Option<Strategy>> {
        if self.settings.strategies == 0 || !self.settings.has_reflector() {
            return Ok(None);
        }
        let search = self.search;
        let label = format!("describe/{}", node.id);
        let own = &self.settings.describe_prompt;
        let template = search.templates.own_or(own, "evo2/describe")?;
        let view = search.view_without_cases(node, &search.scope(), &label)?;
        let request = AdviceRequest {
            messages: search.messages(template, &view)?,
            prefill: None,
            max_tokens: self.settings.sentence_tokens,
            adapter: self.policy.adapter(),
        };
        let reply = search.ask_for_advice(request, &label).await?.ok();
        let description = reply.and_then(|reply| sentence(reply.text()));
        Ok(description.map(|description| Strategy {
            id: node.id,
            description,
            score: node.score,
            fitness: node.fitness,
        }))
    }

    /// `node` as the Reflector judges it: with items that it passes, beside those that it fails.
    pub(super) async fn view_to_judge(&self, node: &Node, label: &str) -> Result<View> {
        let search = self.search;
        if search.revisions.method == 1 {
            return search.view(node, &search.scope(), label).await;
        }
        search.view_with_passes(node, &search.scope(), label).await
    }

    fn reflect_messages(
        &self,
        view: &View,
        actions: &[Action],
        strategies: &[Strategy],
    ) -> Result<Vec<Message>> {
        let mut view = view.clone();
        if let Some(parent) = &view.node.attempt.parent {
            let files = self.search.shown_files(&parent.harness).files;
            view.set("parent_files", files);
        }
        view.set("actions", actions);
        view.set("strategies", strategies);
        let own = &self.settings.reflect_prompt;
        let template = self.search.templates.own_or(own, "evo2/reflect")?;
        self.search.messages(template, &view)
    }

    /// A local policy's action and donor. For a remote policy, the reflection is empty.
    async fn choose_action(
        &self,
        messages: &[Message],
        strategies: &[Strategy],
        label: &str,
    ) -> Result<Reflection> {
        let templates = &self.search.templates;
        let mut rng = self.search.rng(&format!("choose/{label}"));

        let actions = Action::offered(strategies, !self.is_frugal());
        let options: Vec<_> = actions.iter().map(|action| action.as_option()).collect();
        let prefill = templates.text("evo2/action-prefill")?;
        let choice = self.policy.weigh(messages, prefill, &options).await?;
        let Some(drawn) = choice.draw(&mut rng) else {
            return Ok(Reflection::default());
        };
        let mut reflection = Reflection {
            action: Some(actions[drawn.index]),
            turns: vec![drawn.turn],
            ..Reflection::default()
        };

        if reflection.action == Some(Action::Crossover) {
            let options = numbered_options(1..=strategies.len());
            let prefill = templates.text("evo2/donor-prefill")?;
            let choice = self.policy.weigh(messages, prefill, &options).await?;
            let Some(drawn) = choice.draw(&mut rng) else {
                return Ok(Reflection::default());
            };
            reflection.donor = Some(strategies[drawn.index].clone());
            reflection.turns.push(drawn.turn);
        }
        Ok(reflection)
    }

    /// Has a local policy add the directive to what it has chosen.
    async fn add_directive(
        &self,
        mut reflection: Reflection,
        view: &View,
        messages: Vec<Message>,
        writer: Option<&Adapter>,
        label: &str,
    ) -> Result<Reflection> {
        let templates = &self.search.templates;
        let chosen = match reflection.turns.last() {
            Some(turn) => format!("{}{}", turn.prefill, turn.text),
            None => String::new(),
        };
        let opening = templates.render_optional(&self.settings.directive_prefill, view)?;
        let variables = json!({"chosen": chosen, "opening": opening});
        let prefill = templates.render("evo2/directive-prefill", &variables)?;
        let request = AdviceRequest {
            messages,
            prefill: Some(prefill.trim_end().into()),
            max_tokens: self.settings.sentence_tokens,
            adapter: writer.cloned(),
        };
        let answer = self.search.ask_for_advice(request, label).await?;
        if let Some(reply) = reflection.unless_refused(answer) {
            if !reply.truncated {
                reflection.directive = reply.sentence_after(&opening);
            }
            reflection.truncated = reply.truncated;
            reflection.exchange = Some(reply.exchange);
            reflection.turns.push(reply.turn);
        }
        Ok(reflection)
    }

    /// A remote policy's whole reflection.
    async fn ask_remote(
        &self,
        messages: Vec<Message>,
        strategies: &[Strategy],
        label: &str,
    ) -> Result<Reflection> {
        let request = AdviceRequest {
            messages,
            ..AdviceRequest::default()
        };
        let mut reflection = Reflection::default();
        let answer = self.search.ask_for_advice(request, label).await?;
        if let Some(reply) = reflection.unless_refused(answer) {
            if !reply.truncated {
                reflection = Reflection::parse(reply.text(), strategies).unwrap_or_default();
            }
            reflection.truncated = reply.truncated;
            reflection.exchange = Some(reply.exchange);
        }
        Ok(reflection)
    }
}
