//! Making every server's reply mean the same: reasoning set apart, the prefill removed, stop
//! strings obeyed and tokens counted.

use coevo_core::abi::{Finish, Usage};
use coevo_core::service::model::{Completion, Request};

use crate::prefill::Prefill;

const THINK_OPEN: &str = "<think>";
const THINK_CLOSE: &str = "</think>";

/// A rough mean over prose and code.
const BYTES_PER_TOKEN: usize = 4;

/// Brings `completion`, the server's answer to `request`, into the form that callers expect.
pub fn normalise(completion: &mut Completion, request: &Request, prefill: Prefill) {
    completion.reply.usage = usage(completion, request);
    let reply = &mut completion.reply;

    let may_lack_opening = completion.reasoning.is_empty();
    let (thoughts, answer) = split_thoughts(&reply.text, may_lack_opening);
    completion.reasoning.push_str(&thoughts.join("\n"));
    let mut answer = prefill.continuation(answer);
    let stops = request.stop.iter().filter_map(|stop| answer.find(stop));
    if let Some(end) = stops.min() {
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
    let mut thoughts = Vec::new();
    let mut rest = text;
    while let Some(opened) = rest.trim_start().strip_prefix(THINK_OPEN) {
        let (thought, after) = opened.split_once(THINK_CLOSE).unwrap_or((opened, ""));
        thoughts.push(thought.trim());
        rest = after.trim_start_matches([' ', '\r', '\n']);
    }
    // Some chat templates write the opening tag themselves. Then a closing tag on a line of its
    // own ends the thought, unless it is inside a code fence.
    if thoughts.is_empty()
        && may_lack_opening
        && let Some((thought, after)) = text.split_once(&format!("\n{THINK_CLOSE}\n"))
        && !thought.contains(THINK_OPEN)
        && thought.matches("```").count() % 2 == 0
    {
        return (vec![thought.trim()], after.trim_start_matches('\n'));
    }
    (thoughts, rest)
}

/// The server's token counts. One that is missing or zero is estimated, since no reply is free.
fn usage(completion: &Completion, request: &Request) -> Usage {
    let mut usage = completion.reply.usage;
    if usage.input_tokens == 0 {
        let sent = serde_json::to_vec(&(&request.messages, &request.tools, &request.prefill));
        usage.input_tokens = tokens_in(sent.map_or(0, |json| json.len()));
        usage.estimated = true;
    }
    if usage.output_tokens == 0
        && let Some(tokens) = estimate_output(completion, request)
    {
        usage.output_tokens = tokens;
        usage.estimated = true;
    }
    usage
}

/// The tokens that the model wrote, unless there is no sign that it wrote any.
fn estimate_output(completion: &Completion, request: &Request) -> Option<u64> {
    let reply = &completion.reply;
    // A reply that was cut used its whole limit, even if the server shows none of it.
    if reply.finish == Finish::Length
        && let Some(limit) = request.max_tokens
    {
        return Some(limit.into());
    }
    let mut bytes = reply.text.len() + completion.reasoning.len();
    for call in &reply.tool_calls {
        bytes += call.name.len() + call.arguments.to_string().len();
    }
    (bytes > 0).then(|| tokens_in(bytes))
}

fn tokens_in(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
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
            let prefills = [
                Prefill::None,
                Prefill::Sent(&prefill),
                Prefill::Echoed(&prefill),
                Prefill::Asked(&prefill),
            ];
            for prefill in prefills {
                let mut completion = Completion::default();
                completion.reply.text.clone_from(&text);
                normalise(&mut completion, &request, prefill);
                prop_assert!(!completion.reply.text.contains(&stop));
                prop_assert!(text.contains(&completion.reply.text));
            }
        }
    }
}
