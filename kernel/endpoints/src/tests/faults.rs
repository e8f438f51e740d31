//! Servers that refuse, fail or stall.

use std::sync::Arc;
use std::time::Duration;

use coevo_core::ErrorKind;
use coevo_core::abi::Finish;
use coevo_core::service::model::{Model, Request};
use coevo_testkit::{Answer, Server};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{ask, both, endpoint, last_body, target};
use crate::doctor;
use crate::flow::most_connections;
use crate::kind::PROBE;

const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_refused_parameter_is_changed_once_and_remembered() {
    let refused = ["top_p", "seed", "temperature", "max_tokens", "stop"];
    let server = Server::start(move |request| {
        match refused.iter().find(|name| request.body.get(name).is_some()) {
            Some(name) => Answer::error(400, &format!("Unsupported parameter: '{name}'")),
            None => Answer::text("one; two").truncated(),
        }
    });
    let (model, warnings) = endpoint(&server.openai("m"), json!({"extra": {"seed": 1}}));
    let request = Request {
        max_tokens: Some(9),
        temperature: Some(0.5),
        top_p: Some(0.9),
        stop: vec![";".into()],
        ..ask("hi")
    };
    for _ in 0..2 {
        let reply = model.chat(request.clone()).await.unwrap().reply;
        assert_eq!((reply.text.as_str(), reply.finish), ("one", Finish::Stop));
    }
    assert_eq!(
        (server.count(), warnings.all().len()),
        (refused.len() + 2, refused.len())
    );
    assert_eq!(
        last_body(&server),
        json!({"model": "m", "messages": request.messages, "max_completion_tokens": 9})
    );
}

#[tokio::test]
async fn claude_models_old_and_new_are_accommodated() {
    let server = Server::start(|request| match request.body["thinking"]["type"].as_str() {
        Some("adaptive") => Answer::error(400, "adaptive thinking is not supported on this model"),
        _ if request.messages.len() > 1 => Answer::error(
            400,
            "This model does not support assistant message prefill.",
        ),
        _ => Answer::text("A: 4"),
    });
    endpoint(&server.anthropic("m"), json!({"thinking": true}))
        .0
        .chat(ask("hi"))
        .await
        .unwrap();
    assert_eq!(
        last_body(&server)["thinking"],
        json!({"type": "enabled", "budget_tokens": 4096})
    );

    let with_room = json!({"thinking": true, "reasoning_tokens": 16_000});
    let (model, _) = endpoint(&server.anthropic("m"), with_room);
    model.chat(ask("hi")).await.unwrap();
    let body = last_body(&server);
    assert_eq!(body["thinking"]["budget_tokens"], 16_000);
    assert_eq!(body["max_tokens"], 16_000 + 8192);

    let request = Request {
        prefill: Some("A:".into()),
        ..ask("hi")
    };
    assert_eq!(
        endpoint(&server.anthropic("m"), json!({}))
            .0
            .chat(request)
            .await
            .unwrap()
            .reply
            .text,
        " 4"
    );
}

#[tokio::test]
async fn one_bad_request_changes_nothing_for_the_next() {
    let server = Server::start(|request| match request.last() {
        "fine" | PROBE => Answer::text("ok"),
        echoed => Answer::error(400, echoed),
    });
    let (model, _) = endpoint(&server.openai("m"), json!({}));
    let request = |text| Request {
        temperature: Some(0.5),
        max_tokens: Some(9),
        ..ask(text)
    };
    for text in [
        "temperature max_tokens max_completion_tokens",
        "odd roles",
        "the maximum context length is 8",
    ] {
        assert_eq!(
            model.chat(request(text)).await.unwrap_err().kind,
            ErrorKind::Refused
        );
    }
    model.chat(request("fine")).await.unwrap();
    assert_eq!(
        (
            &last_body(&server)["temperature"],
            &last_body(&server)["max_tokens"]
        ),
        (&json!(0.5), &json!(9))
    );
}

#[tokio::test]
async fn a_refused_extra_field_stops_the_run() {
    let server = Server::start(|_| Answer::error(400, "Unknown parameter: 'provdier'"));
    let error = endpoint(&server.openai("m"), json!({"extra": {"provdier": 1}}))
        .0
        .chat(ask("hi"))
        .await
        .unwrap_err();
    assert_eq!((error.kind, server.count()), (ErrorKind::Outage, 3));
    assert!(error.hint.unwrap().contains("`provdier`"));
}

#[tokio::test]
async fn transient_faults_are_retried() {
    let cut_off = |why| {
        Answer::raw(
            200,
            json!({"choices": [{"message": {"content": "half"}, "finish_reason": why}]}),
        )
    };
    let faults = [
        Answer::error(429, "slow down").header("retry-after", "0"),
        Answer::error(529, "overloaded").header("retry-after-ms", "1"),
        Answer::dropped(),
        Answer::raw(200, json!({"error": {"code": 502, "message": "upstream"}})),
        Answer::raw(200, "<html>"),
        cut_off("error"),
        cut_off("insufficient_system_resource"),
    ];
    let mut runs = JoinSet::new();
    for (fault, protocol) in faults
        .iter()
        .flat_map(|fault| [(fault.clone(), 0), (fault.clone(), 1)])
    {
        runs.spawn(async move {
            let server = Server::start(move |request| {
                if request.index == 0 {
                    fault.clone()
                } else {
                    "ok".into()
                }
            });
            let (model, warnings) = endpoint(&both(&server)[protocol], json!({}));
            assert_eq!(model.chat(ask("hi")).await.unwrap().reply.text, "ok");
            assert_eq!((server.count(), warnings.all().len()), (2, 1));
        });
    }
    runs.join_all().await;
}

#[tokio::test]
async fn an_outage_says_why() {
    let quota = json!({"error": {"message": "no funds", "code": "insufficient_quota"}});
    let cases = [
        (Answer::error(401, "who?"), json!({}), 1, "no key was sent"),
        (Answer::raw(429, quota), json!({}), 1, "add credit"),
        (
            Answer::error(400, "You have reached your specified API usage limits"),
            json!({}),
            3,
            "account's limits",
        ),
        (
            Answer::error(400, "Budget has been exceeded!"),
            json!({}),
            3,
            "Budget has been exceeded",
        ),
        (
            Answer::error(400, "User location is not supported"),
            json!({}),
            3,
            "location is not supported",
        ),
        (
            Answer::error(403, "no entry"),
            json!({}),
            3,
            "no key was sent",
        ),
        (
            Answer::error(429, "tomorrow").header("retry-after", "86400"),
            json!({}),
            1,
            "`patience`",
        ),
        (
            Answer::error(403, "Your account was flagged"),
            json!({}),
            3,
            "flagged",
        ),
        (
            Answer::error(400, "context deadline exceeded"),
            json!({}),
            3,
            "deadline",
        ),
        (
            Answer::error(400, "Your credit balance is too low"),
            json!({}),
            3,
            "add credit",
        ),
        (
            Answer::error(404, "no such model"),
            json!({}),
            1,
            "model's name",
        ),
        (
            Answer::error(503, "down").header("retry-after", "0"),
            json!({"retries": 8}),
            9,
            "after 9 attempts",
        ),
        (
            Answer::error(500, "down").header("x-should-retry", "false"),
            json!({}),
            1,
            "HTTP 500: down",
        ),
        (
            Answer::raw(200, "x".repeat(33 << 20)),
            json!({}),
            1,
            "larger than 32 MiB",
        ),
    ];
    for (answer, settings, requests, said) in cases {
        let server = Server::start(move |_| answer.clone());
        let (model, _) = endpoint(&server.openai("m"), settings);
        let error = model.chat(ask("hi")).await.unwrap_err();
        assert!(
            error.kind == ErrorKind::Outage && error.to_string().contains(said),
            "{error}"
        );
        assert_eq!(server.count(), requests, "{said}");
    }
}

#[tokio::test]
async fn a_silent_server_times_out() {
    let server = Server::start(|_| Answer::text("late").held());
    let (model, _) = endpoint(&server.openai("m"), json!({"timeout": 0.2, "retries": 0}));
    let error = model.chat(ask("hi")).await.unwrap_err();
    assert!(
        error.kind == ErrorKind::Outage && error.cause.contains("no reply in 0.2 seconds"),
        "{error}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_in_flight_reach_the_cap_and_no_further() {
    for (settings, cap) in [
        (json!({"concurrency": 3}), 3),
        (json!({"server": "ollama"}), 4),
        (json!({}), most_connections().min(256)),
    ] {
        let server = Server::start(|_| Answer::text("ok").held());
        let model = Arc::new(endpoint(&server.openai("m"), settings).0);
        let asks: JoinSet<_> = (0..300)
            .map(|_| model.clone())
            .map(|m| async move { m.chat(ask("hi")).await })
            .collect();
        assert!(server.wait_for(cap, PATIENCE));
        server.release();
        assert!(asks.join_all().await.iter().all(Result::is_ok));
        assert_eq!((server.peak(), server.count()), (cap, 300));
    }
}

#[tokio::test]
async fn the_doctor_only_lists_models() {
    let list = |models: Value| Answer::raw(200, json!({"data": models}));
    let cases = [
        (list(json!([{"id": "qwen3:latest"}])), "lists `qwen3`"),
        (
            list(json!([{"id": "qwen-3"}, {"id": "other"}])),
            "did you mean `qwen-3`?",
        ),
        (
            list(json!([{"id": "x.gguf", "owned_by": "llamacpp"}])),
            "under any name; set `server = \"llama.cpp\"`",
        ),
        (Answer::error(404, "no route"), "the name is unchecked"),
        (Answer::error(401, "who?"), "no key was sent"),
    ];
    for (answer, said) in cases {
        let server = Server::start(move |_| answer.clone());
        let finding =
            doctor::examine(&target(&server.openai("qwen3"), json!({}), &[]).unwrap()).await;
        let finding = finding.unwrap_or_else(|error| error.to_string());
        assert!(finding.contains(said), "{finding}");
        assert_eq!(
            server
                .requests()
                .iter()
                .map(|request| &request.path)
                .collect::<Vec<_>>(),
            ["/v1/models"]
        );
    }
}
