//! The SDK's tool loop against servers that keep each vendor's rules, and what reasoning costs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use coevo_testkit::{Answer, Request, Server, Vendor};
use serde_json::json;

use crate::ladder::{self, harness};
use crate::project::Project;

const RUN: &str = "run task --method best-of-n --budget 1 --out run";

const TOOL_LOOP: &str = r#"import coevo

ADD = {"name": "add", "parameters": {"type": "object", "properties": {"a": {}, "b": {}}}}


def solve(item):
    messages = [{"role": "user", "content": str(item["n"])}]
    while (reply := coevo.chat(messages, tools=[ADD])).tool_calls:
        messages.append(reply)
        for call in reply.tool_calls:
            total = call.arguments["a"] + call.arguments["b"]
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(total)})
    return reply.text
"#;

/// The same loop, by a harness that keeps its conversation in OpenAI's form.
fn loop_in_openais_form() -> String {
    let reply = r#"{"role": "assistant", "content": reply.text or None, "tool_calls": [
            {"id": c.id, "type": "function",
             "function": {"name": c.name, "arguments": json.dumps(c.arguments)}}
            for c in reply.tool_calls]}"#;
    let appended = format!("messages.append({reply})");
    "import json\n".to_owned() + &TOOL_LOOP.replace("messages.append(reply)", &appended)
}

/// Doubles a number with two calls at once and then a third.
fn use_tools(request: &Request) -> Answer {
    let n: u64 = request.messages[0].1.parse().unwrap();
    let add = |answer: Answer, a, b| answer.tool_call("add", json!({"a": a, "b": b}));
    match request.turn() {
        0 => add(add(Answer::text(""), n, 0), 0, n),
        1 => add(Answer::text("Now both."), n, n),
        _ => request.last().into(),
    }
}

/// Runs the loop on `vendor`, which revokes the key once in the middle of a conversation.
fn loop_survives_a_resume_and_replays(vendor: Vendor) {
    for stream in [false, true] {
        let has_failed = Arc::new(AtomicBool::new(false));
        let server = Server::start(move |request| {
            vendor.answer(request, |request| match request.model.as_str() {
                "policy" => format!("```python\n{}```", loop_in_openais_form()).into(),
                _ if request.turn() == 2 && !has_failed.swap(true, Ordering::SeqCst) => {
                    Answer::error(401, "The key has expired.")
                }
                _ => use_tools(request),
            })
        });
        let executor = vendor.model(&server, "executor");
        let project = ladder::project_with(&format!(
            "edit = 'rewrite'\nscreen = 'none'\n[models]\npolicy = '{}'\n\
             executor = {{ name = '{executor}', thinking = true, stream = {stream} }}",
            vendor.model(&server, "policy"),
        ));
        project.write("task/harness.py", TOOL_LOOP);
        project.run(RUN).exits(1).says("expired");
        let result = project.json("resume run");

        let lineage = ladder::lineage(&project, "run");
        let scores: Vec<_> = lineage.iter().map(|each| each.validation).collect();
        assert_eq!(scores, [Some(1.0); 2], "{lineage:?}");
        assert_eq!(result["best"]["test"], 1.0);
        let is_openai = matches!(vendor, Vendor::OpenAi | Vendor::OpenAiResponses);
        let mut requests = server.requests();
        // Each process first tries Chat Completions.
        requests.retain(|request| request.is_responses() || !is_openai);
        assert!(requests.iter().all(Vendor::has_seals));
        let workarounds = result["receipt"]["workarounds"].to_string();
        assert_eq!(workarounds.contains("Responses API"), is_openai);
        assert_eq!(workarounds != "[]", is_openai, "{workarounds}");

        drop(server);
        assert_eq!(project.json("replay run")["replay"]["same"], true);
    }
}

#[test]
fn the_tool_loop_works_on_anthropic() {
    loop_survives_a_resume_and_replays(Vendor::Anthropic);
}

#[test]
fn the_tool_loop_works_on_deepseek() {
    loop_survives_a_resume_and_replays(Vendor::DeepSeek);
}

#[test]
fn the_tool_loop_works_on_gemini() {
    loop_survives_a_resume_and_replays(Vendor::Gemini);
}

#[test]
fn the_tool_loop_works_on_openrouter() {
    loop_survives_a_resume_and_replays(Vendor::OpenRouter);
}

#[test]
fn the_tool_loop_works_on_openai() {
    loop_survives_a_resume_and_replays(Vendor::OpenAi);
    loop_survives_a_resume_and_replays(Vendor::OpenAiResponses);
}

/// The ladder task with a harness that asks for at most two tokens.
fn project_with_short_replies(server: &Server) -> Project {
    let project = ladder::project(server);
    let limited = harness(100).replace("}\")", "}\", max_tokens=2)");
    project.write("task/harness.py", limited);
    project
}

#[test]
fn a_search_is_refused_until_a_reasoning_model_has_room_to_answer() {
    let server = Server::start(|request| match request.body["max_tokens"].as_u64() {
        Some(..500) => Answer::text("").reasoning("Let me").truncated(),
        _ => ladder::script(request),
    });
    let project = project_with_short_replies(&server);
    let refused = project.run(RUN).exits(2).says("4 of the 4 replies");
    assert!(!refused.stderr.contains("coevo resume"), "{refused}");
    refused.says("--set models.executor.reasoning_tokens=4096");
    assert!(server.requests_to("policy").is_empty());

    let result = project.json("run task --budget 0 --set models.executor.reasoning_tokens=4096");
    assert_eq!(result["initial"]["test"], 1.0);
    let requests = server.requests_to("executor");
    assert!(requests.iter().any(|sent| sent.body["max_tokens"] == 4098));
}

#[test]
fn cached_input_is_priced_as_such_in_both_protocols() {
    let server = Server::start(|request| ladder::script(request).usage(1000, 10).cache(700, 200));
    for name in [server.openai("executor"), server.anthropic("executor")] {
        // Each of the four requests has 100 plain input tokens.
        for (cache_prices, dollars) in [
            (", cached = 1, cache_write = 20", 0.0268),
            (", cached = 1", 0.0208),
            ("", 0.0460),
        ] {
            let prices = format!("{{ input = 10, output = 100{cache_prices} }}");
            let executor = format!("[models]\nexecutor = {{ name = '{name}', prices = {prices} }}");
            let result = ladder::project_with(&executor).json("eval task");
            let spent = &result["spend"]["roles"]["executor"];
            assert_eq!(
                [&spent["cached_tokens"], &spent["cache_write_tokens"]],
                [2800, 800]
            );
            assert!(
                (spent["dollars"].as_f64().unwrap() - dollars).abs() < 1e-9,
                "{spent}"
            );
        }
    }
}
