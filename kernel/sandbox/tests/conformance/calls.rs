//! Every host call gives the same answers on every back end.

use coevo_core::abi::{Message, ToolCall};
use coevo_core::dispatch::Event;
use coevo_core::lock;
use serde_json::json;

use crate::rig::{Check, Rig, solve};

on!(every target:
    only_granted_models_answer,
    many_replies_keep_their_order,
    every_field_of_a_chat_arrives,
    a_solver_gets_its_input_and_files,
    only_granted_tools_answer,
    a_note_reaches_the_trace,
);
on!(python: a_malformed_call_can_be_caught);

async fn only_granted_models_answer(rig: Rig) {
    assert_eq!(
        rig.probe("chat", "executor").await.ok().output.to_value(),
        json!(["HELLO"])
    );
    assert_eq!(
        rig.probe("chat", "policy").await.ok().output.to_value(),
        json!(["denied"])
    );
    assert_eq!(lock(&rig.model.requests).len(), 1);
}

async fn many_replies_keep_their_order(rig: Rig) {
    assert_eq!(
        rig.probe("chat-many", json!(["a", "é", "c"]))
            .await
            .ok()
            .output
            .to_value(),
        json!(["A", "É", "C"])
    );
}

async fn every_field_of_a_chat_arrives(rig: Rig) {
    assert_eq!(
        rig.probe("converse", ()).await.ok().output.to_value(),
        json!(["tool-calls", "add", { "a": 1 }, 10, "3"])
    );
    let requests = lock(&rig.model.requests);
    assert_eq!(
        json!(requests[0].tools),
        json!([{ "name": "add", "description": "Adds.", "parameters": { "type": "object" } }])
    );
    let asked = ToolCall {
        id: "call-1".into(),
        name: "add".into(),
        arguments: json!({ "a": 1 }),
    };
    let conversation = [
        Message::new("system", "Be brief."),
        Message::new("user", "1 + 2?"),
        Message {
            tool_calls: vec![asked],
            ..Message::new("assistant", "1 + 2?")
        },
        Message {
            tool_call_id: Some("call-1".into()),
            ..Message::new("tool", "3")
        },
    ];
    let second = &requests[1];
    assert_eq!(second.messages, conversation);
    assert_eq!(
        json!([
            second.max_tokens,
            second.temperature,
            second.stop,
            second.prefill
        ]),
        json!([7, 0.5, ["\n"], "It is"])
    );
}

async fn a_solver_gets_its_input_and_files(rig: Rig) {
    let source = "print(sum(map(int, input().split())), open('data/a.txt').read())";
    assert_eq!(
        rig.probe("run", source).await.ok().output.to_value(),
        json!(["ok", "5 file\n"])
    );
    assert_eq!(
        rig.probe("run", "print('half'); 1 / 0")
            .await
            .ok()
            .output
            .to_value(),
        json!(["error", "half\n"])
    );
}

async fn only_granted_tools_answer(rig: Rig) {
    assert_eq!(
        rig.probe("tool", "echo").await.ok().output.to_value(),
        json!({ "name": "x" })
    );
    assert_eq!(
        rig.probe("tool", "broken").await.ok().output.to_value(),
        "failed"
    );
    assert_eq!(
        rig.probe("tool", "shell").await.ok().output.to_value(),
        "denied"
    );
}

async fn a_note_reaches_the_trace(rig: Rig) {
    let (outcome, trace) = rig
        .traced(solve(rig.probe.clone(), json!({ "do": "note", "with": 3 })))
        .await;
    outcome.ok();
    assert_eq!(trace, [Event::Note { text: "nnn".into() }]);
}

async fn a_malformed_call_can_be_caught(rig: Rig) {
    for call in [
        "chat(5)",
        "chat([])",
        "chat([{'role': 'user', 'content': 5}])",
        "chat('x', max_tokens=-1)",
        "chat('x', temperature=float('nan'))",
        "run('', files={'../x': ''})",
        "run('', limits={'timeout': 1})",
        "run('', language='c')",
        "tool('echo', x={1})",
        "tool('echo', x=10 ** 400)",
    ] {
        let source = format!(
            "import coevo\ndef solve(item):\n try: coevo.{call}\n \
             except coevo.Invalid: return 'caught'"
        );
        assert_eq!(
            rig.harness(&source).await.ok().output.to_value(),
            "caught",
            "{call}"
        );
    }
    let half_a_pair = "import coevo\ndef solve(item): return coevo.complete('a\\ud800')";
    assert_eq!(rig.harness(half_a_pair).await.ok().output.to_value(), "A?");
}
