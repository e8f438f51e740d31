//! Making every server's reply mean the same: reasoning set apart, the prefill removed, stop
//! strings obeyed and tokens counted.

use std::sync::Arc;

use coevo_core::abi::{Finish, Usage};
use coevo_core::reply::{Reasoning, ReplyParts, split_reasoning};
use coevo_core::service::model::{Completion, Request, image_bytes};

use crate::prefill::Prefill;

/// A rough mean over prose and code.
const BYTES_PER_TOKEN: usize = 4;
/// About what vendors count for a picture of one megapixel.
const TOKENS_PER_IMAGE: u64 = 1200;

/// Brings `completion`, the answer of `model` to `request`, into the form that callers expect.
pub fn normalise(completion: &mut Completion, request: &Request, prefill: Prefill, model: &str) {
    completion.reply.usage = usage(completion, request);
    if let Some(turn) = completion.vendor_turn.as_mut().map(Arc::make_mut) {
        turn.model = model.into();
        turn.tokens = completion.reply.usage.output_tokens;
    }
    let reply = &mut completion.reply;

    let mut known = Reasoning::SetApart;
    if completion.reasoning.is_empty() {
        known = Reasoning::Possible;
    }
    let parts = split(&reply.text, prefill, known);
    completion.reasoning.push_str(&parts.reasoning);
    let mut answer = parts.answer;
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

/// Divides `text` into its reasoning and the answer that follows the prefill.
fn split<'a>(text: &'a str, prefill: Prefill<'a>, known: Reasoning) -> ReplyParts<'a> {
    match prefill {
        // The prefill comes before any reasoning.
        Prefill::Sent(sent) | Prefill::Echoed(sent) => {
            split_reasoning(prefill.continuation(text), sent, known)
        }
        // The model reasons first, and then writes the prefill.
        Prefill::None | Prefill::Asked(_) => {
            let mut parts = split_reasoning(text, "", known);
            parts.answer = prefill.continuation(parts.answer);
            parts
        }
    }
}

/// The server's token counts. One that is missing or zero is estimated, since no reply is free.
fn usage(completion: &Completion, request: &Request) -> Usage {
    let mut usage = completion.reply.usage;
    if usage.input_tokens == 0 {
        let sent = serde_json::to_vec(&(&request.messages, &request.tools, &request.prefill));
        let text_bytes = sent.map_or(0, |json| json.len() - image_bytes(&request.messages));
        let images: usize = request.messages.iter().map(|turn| turn.images.len()).sum();
        usage.input_tokens = tokens_in(text_bytes) + TOKENS_PER_IMAGE * images as u64;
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
    let mut bytes = reply.text.len() + completion.reasoning.len();
    for call in &reply.tool_calls {
        bytes += call.name.len() + call.arguments.to_string().len();
    }
    // A reply that was cut before it showed anything spent its limit on hidden reasoning. One that
    // shows text may have met a lower limit of the server's own.
    if bytes == 0 && reply.finish == Finish::Length {
        return request.max_tokens.map(u64::from);
    }
    let most = request.max_tokens.map_or(u64::MAX, u64::from);
    (bytes > 0).then(|| tokens_in(bytes).min(most))
}

fn tokens_in(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reasoning_leaves_the_answer_however_the_prefill_was_given() {
        let cases = [
            (Prefill::None, "Maybe 7.</think>42"),
            (Prefill::Sent("A: "), " Maybe 7.</think>42"),
            (Prefill::Sent("A: "), " Maybe 7.</think>A: 42"),
            (Prefill::Echoed("A: "), "A: Maybe 7.</think>42"),
            (Prefill::Echoed("A: "), "<think>Maybe 7.</think>A: 42"),
            (Prefill::Asked("A: "), "Maybe 7.</think>A: 42"),
            (Prefill::Asked("A: "), "Maybe 7.</think>42"),
        ];
        for (prefill, text) in cases {
            let parts = split(text, prefill, Reasoning::Possible);
            assert_eq!((&*parts.reasoning, parts.answer), ("Maybe 7.", "42"));
        }
    }

    #[test]
    fn a_cut_reply_is_estimated_from_its_text_if_it_shows_any() {
        let request = Request {
            max_tokens: Some(4096),
            ..Request::default()
        };
        for (bytes, tokens) in [(4096, 1024), (100_000, 4096), (0, 4096)] {
            let mut completion = Completion::default();
            completion.reply.text = "x".repeat(bytes);
            completion.reply.finish = Finish::Length;
            assert_eq!(usage(&completion, &request).output_tokens, tokens);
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
            text in "(<think>|</think>|```|\"\"\"|[ab é\u{a0}\n'`=\\\\]){0,12}",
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
                normalise(&mut completion, &request, prefill, "m");
                prop_assert!(!completion.reply.text.contains(&stop));
                prop_assert!(text.contains(&completion.reply.text));
            }
        }
    }
}
