//! Making every server's reply mean the same: reasoning apart, the prefill continued, stop strings
//! obeyed and tokens counted.

use coevo_core::abi::{Finish, Message, Usage};
use coevo_core::service::model::{Completion, Request};

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// A rough mean over prose and code.
const BYTES_A_TOKEN: usize = 4;

/// How a request's prefill reaches the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefill<'a> {
    None,
    /// As a final assistant message, which the server continues.
    Sent(&'a str),
    /// The same, to a server that may give it back at the start of the reply, as llama.cpp does.
    Echoed(&'a str),
    /// As an instruction to begin with it.
    Asked(&'a str),
}

impl Prefill<'_> {
    /// Whether the last message is the start of the reply.
    pub fn is_sent(self) -> bool {
        matches!(self, Self::Sent(_) | Self::Echoed(_))
    }

    /// Changes `request` to carry the prefill in its messages.
    pub fn apply(self, request: &mut Request) {
        match self {
            Self::None => {}
            // Anthropic refuses final white space, and many chat templates trim it.
            Self::Sent(prefill) | Self::Echoed(prefill) => request
                .messages
                .push(Message::new("assistant", prefill.trim_end())),
            Self::Asked(prefill) => {
                let instruction = format!(
                    "Begin your reply with exactly the following text, and continue it:\n{prefill}"
                );
                match request.messages.last_mut() {
                    Some(last) if last.role == "user" => {
                        last.content = format!("{}\n\n{instruction}", last.content)
                    }
                    _ => request.messages.push(Message::new("user", instruction)),
                }
                // The model has to write the prefill, which may itself hold a stop string.
                let room =
                    u32::try_from(prefill.len().div_ceil(BYTES_A_TOKEN - 1)).unwrap_or(u32::MAX);
                request.max_tokens = request.max_tokens.map(|most| most.saturating_add(room));
                request.stop.clear();
            }
        }
    }

    /// The part of `text` that follows the prefill.
    fn continuation(self, text: &str) -> &str {
        let (prefill, rest) = match self {
            Self::None => return text,
            Self::Sent(prefill) => (prefill, text),
            Self::Echoed(prefill) => (
                prefill,
                text.trim_start()
                    .strip_prefix(prefill.trim())
                    .unwrap_or(text),
            ),
            Self::Asked(prefill) => match after_repeat(text, prefill.trim()) {
                Some(rest) => (prefill, rest),
                // It did not repeat the prefill, so it went straight on.
                None => return text,
            },
        };
        // The model wrote the prefill's final white space again.
        let space = &prefill[prefill.trim_end().len()..];
        let repeated = space
            .chars()
            .zip(rest.chars())
            .take_while(|(ours, its)| ours == its);
        &rest[repeated.map(|(c, _)| c.len_utf8()).sum()..]
    }
}

/// What follows `prefill`, where it starts `text`, or a line after some preamble.
fn after_repeat<'a>(text: &'a str, prefill: &str) -> Option<&'a str> {
    let is_distinctive = prefill.len() >= 4;
    let on_a_later_line = || {
        text.split_once(&format!("\n{prefill}"))
            .filter(|_| is_distinctive)
            .map(|(_, rest)| rest)
    };
    text.trim_start()
        .strip_prefix(prefill)
        .or_else(on_a_later_line)
}

/// Finishes `completion`, the server's answer to `request`.
pub fn settle(completion: &mut Completion, request: &Request, prefill: Prefill) {
    completion.reply.usage = usage(completion, request);
    let Completion {
        reply, reasoning, ..
    } = completion;

    let (thoughts, answer) = split_thoughts(&reply.text, reasoning.is_empty());
    reasoning.push_str(&thoughts.join("\n"));
    let mut answer = prefill.continuation(answer);
    if let Some(end) = request
        .stop
        .iter()
        .filter_map(|stop| answer.find(stop))
        .min()
    {
        answer = &answer[..end];
        reply.finish = Finish::Stop;
    }
    reply.text = answer.into();
    if reply.finish == Finish::Stop && !reply.tool_calls.is_empty() {
        reply.finish = Finish::ToolCalls;
    }
}

/// Divides `text` into its leading thoughts and its answer. Tags further on stay, because a
/// program that handles `<think>` tags has them in its source.
fn split_thoughts(text: &str, may_lack_opening: bool) -> (Vec<&str>, &str) {
    let (mut thoughts, mut rest) = (Vec::new(), text);
    while let Some(opened) = rest.trim_start().strip_prefix(OPEN) {
        let (thought, after) = opened.split_once(CLOSE).unwrap_or((opened, ""));
        thoughts.push(thought.trim());
        rest = after.trim_start_matches([' ', '\r', '\n']);
    }
    // Some chat templates write the opening tag themselves.
    if thoughts.is_empty()
        && may_lack_opening
        && let Some((thought, after)) = text.split_once(&format!("\n{CLOSE}\n"))
        && !thought.contains(OPEN)
        && thought.matches("```").count() % 2 == 0
    {
        return (vec![thought.trim()], after.trim_start_matches('\n'));
    }
    (thoughts, rest)
}

/// The server's counts. One that is missing or zero is estimated, since no reply is free.
fn usage(completion: &Completion, request: &Request) -> Usage {
    let Completion {
        reply, reasoning, ..
    } = completion;
    let tokens = |bytes: usize| bytes.div_ceil(BYTES_A_TOKEN) as u64;
    let mut usage = reply.usage;
    if usage.input_tokens == 0 {
        let sent = serde_json::to_vec(&(&request.messages, &request.tools, &request.prefill));
        usage.input_tokens = tokens(sent.map_or(0, |json| json.len()));
        usage.estimated = true;
    }
    let calls: usize = reply
        .tool_calls
        .iter()
        .map(|call| call.name.len() + call.arguments.to_string().len())
        .sum();
    let written = tokens(reply.text.len() + reasoning.len() + calls);
    // A reply that was cut used its whole limit, even if the server shows none of it.
    let cut_at = request
        .max_tokens
        .filter(|_| reply.finish == Finish::Length)
        .map(u64::from);
    if usage.output_tokens == 0 && (written > 0 || cut_at.is_some()) {
        usage.output_tokens = cut_at.unwrap_or(written);
        usage.estimated = true;
    }
    usage
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn thoughts_leave_the_answer() {
        let code = "x = reply.split(\"</think>\")[-1]  # drops <think> ... </think>\n";
        let fenced = "```python\nEND = '''\n</think>\n'''\n```";
        let cases = [
            ("<think>draft</think>\n\nfinal", vec!["draft"], "final"),
            ("\n<think>a</think> <think>b</think> c", vec!["a", "b"], "c"),
            ("<think>never finished", vec!["never finished"], ""),
            (
                "opened by the template\n</think>\n\nfinal",
                vec!["opened by the template"],
                "final",
            ),
            (code, vec![], code),
            (fenced, vec![], fenced),
            ("  indented", vec![], "  indented"),
        ];
        for (text, thoughts, answer) in cases {
            assert_eq!(split_thoughts(text, true), (thoughts, answer));
        }
    }

    #[test]
    fn the_text_continues_the_prefill() {
        let cases = [
            (Prefill::Sent("1"), "1", "1"),
            (Prefill::Sent("Answer: "), " 4", "4"),
            (Prefill::Sent("def f():\n    "), "\n        x", "    x"),
            (Prefill::Echoed("```python\n"), "```python\nx = 1", "x = 1"),
            (Prefill::Echoed("Answer:"), " 4", " 4"),
            (Prefill::Asked("Answer:"), "Answer: 4", " 4"),
            (Prefill::Asked("Answer: "), "\nAnswer: 4", "4"),
            (
                Prefill::Asked("```python\n"),
                "Sure!\n```python\nx = 1",
                "x = 1",
            ),
            (Prefill::Asked("Answer: "), "4", "4"),
            (Prefill::Asked("("), "B)\n(see above)", "B)\n(see above)"),
        ];
        for (prefill, text, continuation) in cases {
            assert_eq!(prefill.continuation(text), continuation, "{prefill:?}");
        }
    }

    proptest! {
        #[test]
        fn no_text_keeps_a_stop_string(
            text in "(<think>|</think>|```|[ab é\u{a0}\n]){0,12}",
            prefill in "[ab é\u{a0}\n]{1,5}",
            stop in "[abé\n]{1,2}",
        ) {
            let request = Request { stop: vec![stop.clone()], ..Request::default() };
            for prefill in [Prefill::None, Prefill::Sent(&prefill), Prefill::Echoed(&prefill), Prefill::Asked(&prefill)] {
                let mut completion = Completion::default();
                completion.reply.text.clone_from(&text);
                settle(&mut completion, &request, prefill);
                prop_assert!(!completion.reply.text.contains(&stop) && text.contains(&completion.reply.text));
            }
        }
    }
}
