//! The prompts and replies that led to a candidate, as the page shows them.
//!
//! Each request of an agent repeats its whole conversation. The page gets only what is new in each.

use std::path::Path;

use coevo_core::Result;
use coevo_core::abi::{Message, Reply, ToolCall, ToolSpec};
use coevo_core::gateway::Exchange;
use coevo_core::service::journal::Journal;
use coevo_run::export::advice;
use coevo_search::record::{AgentTurn, Candidate};
use serde::Serialize;

/// Whether a page has the prompts and replies of the search, and all else that may quote them or a
/// scorer: events, reasons, details and feedback.
#[derive(Clone, Copy, PartialEq)]
pub enum Prompts {
    Shown,
    LeftOut,
}

#[derive(Default, Serialize)]
pub struct ShownExchange {
    role: String,
    model: String,
    messages: Vec<Message>,
    prefill: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<ToolSpec>,
    reply: Option<Reply>,
    reasoning: String,
    refusal: Option<String>,
    /// Set for each turn of an agent: what it was told in answer to its reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    answers: Option<Vec<String>>,
}

/// The exchanges of the candidate's advisor, then its own, and last any that was refused.
pub fn read(journal: &dyn Journal, candidate: &Candidate) -> Result<Vec<ShownExchange>> {
    let mut all = Vec::new();
    for key in advice(candidate) {
        if let Some(exchange) = journal.get(key)? {
            all.push(ShownExchange::of(exchange));
        }
    }
    let mut conversation = Conversation::default();
    for (index, key) in candidate.exchanges.iter().enumerate() {
        let Some(exchange) = journal.get(key)? else {
            continue;
        };
        let mut shown = ShownExchange::of(exchange);
        // Only an agent's requests offer tools, though a coding agent's need not.
        if !shown.tools.is_empty() || candidate.details.contains_key("proposer") {
            let answers = match journal.get::<AgentTurn>(key)? {
                Some(turn) => turn.answers,
                None => answers_sent_later(journal, &shown, &candidate.exchanges[index + 1..])?,
            };
            conversation.add_turn(&mut shown, answers);
        }
        all.push(shown);
    }
    if let Some(key) = &candidate.refused {
        all.extend(journal.get(key)?.map(ShownExchange::of));
    }
    Ok(all)
}

/// What a coding agent's own tools answered to `turn`. Only its `later` requests show that.
fn answers_sent_later(
    journal: &dyn Journal,
    turn: &ShownExchange,
    later: &[String],
) -> Result<Vec<String>> {
    let calls = turn
        .reply
        .as_ref()
        .map_or(&[][..], |reply| &reply.tool_calls);
    if calls.is_empty() {
        return Ok(Vec::new());
    }
    // The next request may be about something else, such as a title for the session.
    for key in later {
        let Some(exchange) = journal.get::<Exchange>(key)? else {
            continue;
        };
        let answer_to = |call: &ToolCall| {
            let mut messages = exchange.request.messages.iter();
            let answer = messages.rfind(|it| it.tool_call_id.as_ref() == Some(&call.id))?;
            Some(answer.content.clone())
        };
        if let Some(answers) = calls.iter().map(answer_to).collect() {
            return Ok(answers);
        }
    }
    Ok(Vec::new())
}

impl ShownExchange {
    pub fn of(exchange: Exchange) -> Self {
        let mut shown = Self {
            role: exchange.role,
            model: without_folders(&exchange.model),
            messages: exchange.request.messages,
            prefill: exchange.request.prefill,
            tools: exchange.request.tools,
            ..Self::default()
        };
        match exchange.result {
            Ok(completion) => {
                shown.reply = Some(completion.reply);
                shown.reasoning = completion.reasoning;
            }
            Err(refusal) => shown.refusal = Some(refusal.cause),
        }
        shown
    }
}

/// What the page has been given of an agent's conversation.
#[derive(Default)]
struct Conversation {
    /// The whole request of the latest turn.
    messages: Vec<Message>,
    /// The answers to that turn's reply.
    answers: Vec<String>,
}

impl Conversation {
    /// Gives `turn` its `answers`, and takes out of its request all that earlier turns show.
    fn add_turn(&mut self, turn: &mut ShownExchange, answers: Vec<String>) {
        let whole = turn.messages.clone();
        if !self.messages.is_empty() && whole.starts_with(&self.messages) {
            turn.tools.clear();
            turn.messages.drain(..self.messages.len());
            turn.messages.retain(|message| {
                message.role != "assistant" && !self.answers.contains(&message.content)
            });
        }
        turn.answers = Some(answers.clone());
        self.messages = whole;
        self.answers = answers;
    }
}

/// A report may be shared, so it names a local model by the last part of its path.
fn without_folders(model: &str) -> String {
    let path = Path::new(model);
    match path.file_name() {
        Some(name) if path.is_absolute() => name.to_string_lossy().into(),
        _ => model.into(),
    }
}

#[cfg(test)]
mod tests {
    use coevo_core::Error;
    use coevo_core::service::journal::Scratch;
    use coevo_core::service::model::{Completion, Request};

    use super::*;

    #[test]
    fn a_refused_turn_shows_only_what_its_request_added() {
        let messages = [
            Message::new("user", "Improve it."),
            Message::new("assistant", ""),
            Message::new("tool", "x = 0"),
            Message::new("user", "One turn is left."),
        ];
        let exchange = |messages: &[Message], result| Exchange {
            role: "policy".into(),
            model: "m".into(),
            label: String::new(),
            request: Request {
                messages: messages.into(),
                tools: vec![serde_json::from_str(r#"{"name": "read"}"#).unwrap()],
                ..Request::default()
            },
            prices: None,
            result,
        };
        let journal: &dyn Journal = &Scratch::default();
        let first = exchange(&messages[..1], Ok(Completion::default()));
        journal.put("first", &first).unwrap();
        let answers = vec!["x = 0".into()];
        journal.put("first", &AgentTurn { answers }).unwrap();
        let second = exchange(&messages, Err(Error::refused("too long")));
        journal.put("second", &second).unwrap();
        let candidate = Candidate {
            exchanges: vec!["first".into(), "second".into()],
            ..Candidate::default()
        };

        let shown = read(journal, &candidate).unwrap();
        assert_eq!(shown[0].messages, messages[..1]);
        assert_eq!(shown[1].messages, messages[3..]);
        assert_eq!(shown[1].refusal.as_deref(), Some("too long"));
        assert_eq!(shown[1].answers, Some(Vec::new()));
    }
}
