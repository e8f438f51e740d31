//! The `agent` proposer: a tool loop over the run's history, laid out as files.
//!
//! The agent's files are no real ones, and it has no shell. It reaches only what its
//! [`Scope`](super::Scope) shows, and changes the program only through the [`Editor`].
//!
//! Each reply is a stored exchange, and what the tools answered is an [`AgentTurn`]. A resumed
//! search calls the tools again for their effects, but tells the model what it was told the first
//! time. So the wording of an answer may change between releases, and needs no template.

mod browse;
pub(super) mod command;
mod files;
mod settings;
mod tools;

use coevo_core::Result;
use coevo_core::abi::Message;
use coevo_core::service::model::Request;

pub use self::settings::{CommandSettings, Settings};
use self::tools::Tools;
use super::{Child, EditRequest, Search};
use crate::edit::Editor;
use crate::record::{AgentTurn, Outcome};
use crate::reply::ModelReply;
use crate::templates::NamedPrompts;

pub const PROMPTS: NamedPrompts = &[
    ("agent/task", include_str!("../../prompts/agent/task.j2")),
    ("agent/tool", include_str!("../../prompts/agent/tool.j2")),
    ("agent/trial", include_str!("../../prompts/agent/trial.j2")),
    ("agent/crash", include_str!("../../prompts/agent/crash.j2")),
    (
        "agent/command",
        include_str!("../../prompts/agent/command.j2"),
    ),
];

/// An agent that calls no tool in this many replies in a row has finished.
const MOST_IDLE_TURNS: u64 = 2;

/// Lets the agent work until it submits or meets a limit. Either way its program is the edit.
pub(super) async fn draft(
    search: &Search,
    edit: &EditRequest,
    editor: Editor,
    mut child: Child,
) -> Result<Child> {
    child.set_detail("proposer", "agent");
    let mut agent = Agent {
        search,
        edit,
        tools: Tools::new(search, edit, editor)?,
        request: opening_request(search, edit)?,
        turns: 0,
        idle_turns: 0,
        tokens: 0,
    };
    let mut last_reply = None;
    while !agent.has_finished() {
        let Some(reply) = agent.take_turn(&mut child).await? else {
            break;
        };
        last_reply = Some(reply);
    }
    agent.hand_in(child, last_reply).await
}

/// The method's request for an edit, with the agent's instructions and its tools.
fn opening_request(search: &Search, edit: &EditRequest) -> Result<Request> {
    let mut variables = edit.view.clone();
    variables.set("id", edit.view.node.id);
    variables.set("agent", &search.settings.agent);
    variables.set("most_items", tools::most_items(search));
    let instructions = search.templates.render("agent/task", &variables)?;

    let mut request = edit.request.clone();
    if let Some(message) = request.messages.last_mut() {
        message.content = format!("{}\n\n{}", message.content, instructions.trim());
    }
    request.tools = tools::specs(search, variables)?;
    if edit.quotes_fault {
        search.restore_wording(edit.role, &mut request, &label(edit, 0))?;
    }
    Ok(request)
}

fn label(edit: &EditRequest, turn: u64) -> String {
    format!("agent/{}/{turn}", edit.id)
}

struct Agent<'a> {
    search: &'a Search,
    edit: &'a EditRequest,
    tools: Tools<'a>,
    /// The conversation so far.
    request: Request,
    turns: u64,
    /// Replies in a row that called no tool.
    idle_turns: u64,
    /// The input and output tokens of all turns.
    tokens: u64,
}

impl Agent<'_> {
    fn has_finished(&self) -> bool {
        let limits = &self.search.settings.agent;
        self.tools.summary.is_some()
            || self.turns >= limits.turns
            || self.tokens >= limits.tokens
            || self.idle_turns >= MOST_IDLE_TURNS
    }

    /// Asks for one reply and answers its calls. There is none if the model refuses the request.
    async fn take_turn(&mut self, child: &mut Child) -> Result<Option<ModelReply>> {
        let edit = self.edit;
        let label = label(edit, self.turns);
        let request = self.request.clone();
        let asked = self.search.ask_for_child(child, edit.role, request, &label);
        let Some(mut reply) = asked.await? else {
            return Ok(None);
        };
        // The last call of a reply that was cut may be incomplete.
        if reply.truncated {
            reply.tool_calls.clear();
        }
        self.turns += 1;
        self.tokens = self.tokens.saturating_add(reply.tokens);

        let answers = self.answer(&reply).await?;
        let answers = self.as_first_worded(&reply.exchange, answers)?;
        self.extend_conversation(&reply, answers);
        Ok(Some(reply))
    }

    /// One answer for each call of `reply`, or a reminder if it has none.
    async fn answer(&mut self, reply: &ModelReply) -> Result<Vec<String>> {
        let mut answers = self.tools.call_all(&reply.tool_calls).await?;
        if answers.is_empty() {
            self.idle_turns += 1;
            answers.push(reminder(reply).into());
        } else {
            self.idle_turns = 0;
        }
        if !self.has_finished()
            && let Some(last) = answers.last_mut()
        {
            let limits = &self.search.settings.agent;
            *last += &format!(
                "\n\n[Left: turns {}, trials {}, tokens {}]",
                limits.turns - self.turns,
                self.tools.trials_left(),
                limits.tokens - self.tokens
            );
        }
        Ok(answers)
    }

    /// The answers that the journal holds for `exchange`. If it has none, it stores these.
    fn as_first_worded(&self, exchange: &str, answers: Vec<String>) -> Result<Vec<String>> {
        let journal = self.search.journal();
        if let Some(stored) = journal.get::<AgentTurn>(exchange)? {
            return Ok(stored.answers);
        }
        let turn = AgentTurn { answers };
        journal.put(exchange, &turn)?;
        Ok(turn.answers)
    }

    fn extend_conversation(&mut self, reply: &ModelReply, answers: Vec<String>) {
        let messages = &mut self.request.messages;
        let calls = &reply.tool_calls;
        // Some vendors refuse a conversation with an empty turn.
        if !calls.is_empty() || !reply.text().trim().is_empty() {
            if let Some(turn) = &reply.vendor_turn {
                let turns = &mut self.request.vendor_turns;
                turns.insert(messages.len(), turn.clone());
            }
            messages.push(Message {
                tool_calls: calls.clone(),
                ..Message::new("assistant", reply.text())
            });
        }
        for (index, answer) in answers.into_iter().enumerate() {
            messages.push(match calls.get(index) {
                Some(call) => Message {
                    tool_call_id: Some(call.id.clone()),
                    ..Message::new("tool", answer)
                },
                None => Message::new("user", answer),
            });
        }
    }

    /// Makes the agent's program the harness of `child`.
    async fn hand_in(self, mut child: Child, last_reply: Option<ModelReply>) -> Result<Child> {
        let has_submitted = self.tools.summary.is_some();
        child.set_detail("turns", self.turns);
        child.set_detail("trials", self.tools.trials);
        child.set_detail("submitted", has_submitted);

        let program = self.tools.program();
        if *program == self.edit.view.node.harness {
            // A child whose request was refused is rejected already.
            if child.record.outcome.is_valid() {
                self.reject_unchanged(&mut child, last_reply);
            }
            return Ok(child);
        }
        // A refusal, such as of a conversation that grew too long, does not undo the work so far.
        if !child.record.outcome.is_valid() {
            child.set_detail("refusal", child.record.reason.clone());
            tracing::warn!(id = self.edit.id, "a refusal ended an agent's work early");
            child.reinstate();
        }
        child.set_note(self.tools.summary.as_deref().unwrap_or_default());
        let checking = self
            .search
            .load_and_check(self.edit, &mut child, program.clone());
        match checking.await? {
            Some(fault) => child.reject(fault.outcome, &fault.reason),
            None => child.recovered = child.turns.clone(),
        }
        Ok(child)
    }

    fn reject_unchanged(&self, child: &mut Child, last_reply: Option<ModelReply>) {
        if self.tools.summary.is_some() {
            child.reject(Outcome::Unchanged, "the agent submitted no change");
        } else if last_reply.is_some_and(|reply| reply.truncated) {
            child.reject(Outcome::Truncated, "the reply was cut at its token limit");
        } else if self.idle_turns > 0 {
            child.reject(Outcome::Malformed, "the agent called no tool");
        } else {
            let has_turns_left = self.turns < self.search.settings.agent.turns;
            let limit = if has_turns_left { "tokens" } else { "turns" };
            let reason = format!("the agent met `search.agent.{limit}` before it changed anything");
            child.reject(Outcome::Malformed, &reason);
        }
    }
}

/// What to tell a model whose `reply` called no tool.
fn reminder(reply: &ModelReply) -> &'static str {
    if reply.truncated {
        "Your reply was cut at its token limit, so no tool ran. Make smaller edits."
    } else {
        "Only tool calls have an effect. Change the program with `edit`, and finish with `submit`."
    }
}
