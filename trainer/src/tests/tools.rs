//! A policy that calls tools: what it is trained on, and how its replies are read.

use coevo_core::abi::{Finish, ToolCall, ToolSpec};
use coevo_core::service::trainer::Objective;

use super::training::{GRPO, step};
use super::*;

/// Like Qwen's, it lists the tools and writes out earlier calls.
const TEMPLATE: &str = "\
    {% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}\
    {% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}\
    {% for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>\
    {% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n";

/// The request for an agent's second turn.
fn second_turn() -> Request {
    let mut call = Message::new("assistant", "Let me look.");
    call.tool_calls.push(ToolCall {
        id: "call_0".into(),
        name: "read".into(),
        arguments: json!({"path": "a"}),
    });
    let mut answer = Message::new("tool", "x = 0");
    answer.tool_call_id = Some("call_0".into());
    let mut request = ask("Improve it.", 6);
    request.messages.extend([call, answer]);
    request.tools.push(ToolSpec {
        name: "read".into(),
        description: String::new(),
        parameters: Value::Null,
    });
    request
}

fn tiny_with_tools() -> Tiny {
    let tiny = Tiny::llama();
    std::fs::write(tiny.0.path().join(checkpoint::TEMPLATE), TEMPLATE).unwrap();
    tiny
}

#[tokio::test]
async fn a_turn_is_trained_on_its_own_tokens_after_the_prompt_that_it_saw() {
    let tiny = tiny_with_tools();
    let (_, model, trainer) = tiny.open();
    let request = second_turn();
    let sampled = model.chat(request.clone()).await.unwrap().sampled.unwrap();
    // A reply that is only a tool call has no text, so its tokens are all that there is to learn.
    let turn = Turn {
        messages: request.messages,
        tools: request.tools,
        sampled: Some(sampled.clone()),
        ..Turn::default()
    };

    // The log-probabilities are those of generation only after the very same prompt.
    let mut without_tools = turn.clone();
    without_tools.tools.clear();
    let mut without_call = turn.clone();
    without_call.messages[1].tool_calls.clear();
    let turns = [turn.clone(), without_tools, without_call];
    let scores = trainer.score(None, &turns).await.unwrap();
    assert_eq!(scores[0].tokens, sampled.tokens);
    let errors: Vec<_> = scores
        .iter()
        .map(|score| distance(&score.logprobs, &sampled.logprobs))
        .collect();
    assert!(errors[0] < 1e-4, "{errors:?}");
    assert!(errors[1] > 1e-3 && errors[2] > 1e-3, "{errors:?}");

    let count = sampled.tokens.len() as f64;
    let mean_surprise = -f64::from(sampled.logprobs.iter().sum::<f32>()) / count;
    let adapter = trainer.start(&lora(&["all-linear"]), 1).await.unwrap();
    // With every ratio at 1, each token adds its advantage over the fixed length of 8.
    for (objective, loss) in [(Objective::Supervised, mean_surprise), (GRPO, -count / 8.0)] {
        let step = step(&adapter, objective, [(turn.clone(), 1.0)]);
        let report = trainer.step(&step).await.unwrap();
        assert_eq!(report.tokens, sampled.tokens.len() as u64);
        assert!(report.parameters_changed);
        assert!((report.loss - loss).abs() < 1e-4, "{report:?}");
    }
}

#[tokio::test]
async fn reasoning_before_a_bare_tag_and_the_call_after_it_are_set_apart() {
    let tiny = tiny_with_tools();
    let (_, model, trainer) = tiny.open();
    let mut request = second_turn();
    request.messages.truncate(1);
    request.max_tokens = Some(64);
    let lesson = Turn {
        tools: request.tools.clone(),
        ..turn(
            "Improve it.",
            r#"7?</think>{"name":"f","arguments":"</think>"}"#,
        )
    };
    let mut wide = lora(&["all-linear", "lm_head"]);
    wide.rank = 16;
    let mut adapter = trainer.start(&wide, 1).await.unwrap();
    for _ in 0..100 {
        let step = step(&adapter, Objective::Supervised, [(lesson.clone(), 0.0)]);
        adapter = trainer.step(&step).await.unwrap().adapter;
    }
    request.adapter = Some(adapter);
    let completion = model.chat(request).await.unwrap();
    let reply = &completion.reply;
    assert_eq!((&*completion.reasoning, &*reply.text), ("7?", ""));
    assert_eq!(reply.finish, Finish::ToolCalls);
    assert_eq!(reply.tool_calls[0].arguments, "</think>");
}

#[tokio::test]
async fn a_template_with_no_place_for_tools_names_the_remedy() {
    let tiny = Tiny::llama();
    let (_, model, _) = tiny.open();
    let refusal = model.chat(second_turn()).await.unwrap_err();
    assert!(refusal.cause.contains("search.proposer = \"reply\""));
}
