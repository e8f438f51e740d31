//! Calls that are malformed, whichever model or sandbox would get them.
//!
//! The `FakeHost` of each SDK refuses the same calls.

use crate::abi::{Chat, Message, Run, ToolChoice};
use crate::harness;

const MAX_STOP_STRINGS: usize = 16;
const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// Why no model could take `chat`, if it is malformed.
pub(super) fn of_chat(chat: &Chat) -> Option<&'static str> {
    if chat.messages.is_empty() {
        Some("a chat needs at least one message")
    } else if chat.max_tokens == Some(0) {
        Some("`max_tokens` must be at least 1")
    } else if chat.temperature.is_some_and(|t| !(0.0..=2.0).contains(&t)) {
        Some("`temperature` must be between 0 and 2")
    } else if chat.top_p.is_some_and(|p| !(0.0..=1.0).contains(&p)) {
        Some("`top_p` must be between 0 and 1")
    } else if chat.stop.len() > MAX_STOP_STRINGS || chat.stop.iter().any(String::is_empty) {
        Some("`stop` holds at most 16 strings, none of them empty")
    } else if !offers_chosen_tool(chat) {
        Some("`tool_choice` asks for a tool that is not in `tools`")
    } else {
        chat.messages.iter().find_map(of_message)
    }
}

fn offers_chosen_tool(chat: &Chat) -> bool {
    match &chat.tool_choice {
        Some(ToolChoice::Required) => !chat.tools.is_empty(),
        Some(ToolChoice::Name(name)) => chat.tools.iter().any(|tool| tool.name == *name),
        _ => true,
    }
}

fn of_message(message: &Message) -> Option<&'static str> {
    let role = message.role.as_str();
    if !ROLES.contains(&role) {
        Some("a message's role is `system`, `developer`, `user`, `assistant` or `tool`")
    } else if !message.images.is_empty() && !matches!(role, "user" | "tool") {
        Some("only a `user` or `tool` message can have images")
    } else if message.images.iter().any(|image| image.data().is_none()) {
        // The model's server would fetch an address, which would give the guest a network.
        Some("an image must be a `data:image/TYPE;base64,` URL, and not an address")
    } else {
        None
    }
}

/// Why no sandbox could take `run`, if it is malformed.
pub(super) fn of_solver(run: &Run) -> Option<String> {
    if !matches!(run.language.as_str(), "python" | "wasi") {
        return Some("a solver's language is `python` or `wasi`".into());
    }
    if run.files.len() > harness::MAX_FILES || !harness::is_tree(run.files.keys()) {
        return Some(format!(
            "a solver has at most {} files, with relative paths that hold no `..` and do not clash",
            harness::MAX_FILES
        ));
    }
    None
}
