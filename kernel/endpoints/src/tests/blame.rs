//! Telling one request's fault from the server's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use coevo_core::abi::ToolSpec;
use coevo_core::service::model::{Gate, Model, Request};
use coevo_core::{Error, ErrorKind, Result, hash};
use coevo_testkit::{Answer, Server};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{ask, both, endpoint};
use crate::kind::PROBE;

fn broken(status: u16) -> Answer {
    Answer::error(status, "No.").header("retry-after-ms", "1")
}

#[tokio::test]
async fn a_request_that_alone_fails_is_refused_and_the_next_one_works() {
    let no_choices = Answer::raw(200, json!({"choices": []}));
    for (answer, attempts) in [
        (broken(500), 8),
        (no_choices, 8),
        (broken(403), 3),
        (broken(451), 3),
        (Answer::error(400, "Blocked: my credit balance"), 3),
    ] {
        let server = Server::start(move |request| match request.last() {
            "poison" => answer.clone(),
            _ => "ok".into(),
        });
        let (model, _) = endpoint(&server.openai("m"), json!({}));
        let error = model.chat(ask("poison")).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Refused, "{error}");
        assert!(!error.cause.contains("127.0.0.1"), "{error}");
        let requests = server.requests();
        let sent = requests.iter().filter(|request| request.last() == "poison");
        assert_eq!(sent.count(), attempts, "{error}");
        model.chat(ask("hi")).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_fails_at_random_gets_no_request_blamed() {
    let server = Server::start(
        |request| match hash::seed(1, &request.index.to_string()) % 10 {
            0..3 => broken(500),
            3 => broken(503),
            _ => "ok".into(),
        },
    );
    let model = Arc::new(endpoint(&server.openai("m"), json!({})).0);
    let asks: JoinSet<_> = (0..300)
        .map(|_| model.clone())
        .map(|model| async move { model.chat(ask("hi")).await })
        .collect();
    assert!(asks.join_all().await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_bad_server_among_good_ones_gets_no_request_blamed() {
    for status in [403, 500] {
        let server = Server::start(move |request| match request.index % 2 {
            0 => broken(status),
            _ => "ok".into(),
        });
        let (model, _) = endpoint(&server.openai("m"), json!({}));
        model.chat(ask("hi")).await.unwrap();
    }
}

#[tokio::test]
async fn a_fault_that_only_a_probe_is_too_small_to_meet_is_an_outage() {
    let long = Request {
        max_tokens: Some(16_000),
        ..ask("hi")
    };
    let unfinished = Answer::raw(200, "data: {}\n\n").header("content-type", "text/event-stream");
    let slow = Server::start(|request| match request.last() {
        PROBE => "ok".into(),
        _ => broken(504),
    });
    let unable_to_stream = Server::start(move |request| match request.body.get("stream") {
        Some(_) => unfinished.clone(),
        None => "ok".into(),
    });
    for (server, hint) in [(slow, "`patience`"), (unable_to_stream, "`stream = false`")] {
        let (model, _) = endpoint(&server.openai("m"), json!({"patience": 1}));
        let error = model.chat(long.clone()).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Outage);
        assert!(error.to_string().contains(hint), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_comes_to_break_on_all_but_the_plainest_request_has_an_outage() {
    let server = Server::start(|request| match request.last() {
        PROBE => "ok".into(),
        _ if (1..20).contains(&request.index) => broken(500),
        "poison" => broken(500),
        _ => "ok".into(),
    });
    let (model, _) = endpoint(&server.openai("m"), json!({}));
    model.chat(ask("first")).await.unwrap();
    model.chat(ask("second")).await.unwrap();

    let earlier = server.count();
    let error = model.chat(ask("poison")).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Refused);
    let mut repeated = server.requests().split_off(earlier);
    repeated.retain(|request| request.last() == "first");
    assert_eq!(repeated.len(), 1);
    assert_eq!(repeated[0].body["max_tokens"], 16);
}

#[tokio::test]
async fn a_wait_that_is_too_long_is_named() {
    let server = Server::start(|_| Answer::error(429, "No.").header("retry-after", "3600"));
    let (model, _) = endpoint(&server.openai("m"), json!({}));
    let error = model.chat(ask("hi")).await.unwrap_err();
    assert!(error.cause.contains("wait 3600 s"), "{error}");
}

#[tokio::test]
async fn a_probe_that_is_refused_for_its_limit_shows_a_working_server() {
    let server = Server::start(|request| match request.last() {
        PROBE => Answer::error(400, "`max_tokens` must be greater than the budget"),
        _ => broken(400),
    });
    let (model, _) = endpoint(&server.anthropic("m"), json!({}));
    let error = model.chat(ask("hi")).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Refused);
}

#[tokio::test]
async fn an_outage_is_waited_out_however_many_attempts_that_takes() {
    let server = Server::start(|request| match request.index {
        ..16 => broken(500),
        _ => "ok".into(),
    });
    let (model, warnings) = endpoint(&server.openai("m"), json!({}));
    model.chat(ask("hi")).await.unwrap();
    assert!(warnings.all()[0].contains("for up to 900 s"));
}

#[tokio::test]
async fn a_server_that_refuses_all_requests_with_tools_has_an_outage() {
    let with_tools = Request {
        tools: vec![ToolSpec {
            name: "f".into(),
            description: String::new(),
            parameters: Value::Null,
        }],
        ..ask("hi")
    };
    for status in [400, 500] {
        let server = Server::start(move |request| match request.body.get("tools") {
            Some(_) => Answer::error(status, "Start the server with --jinja."),
            None => "ok".into(),
        });
        for name in both(&server) {
            let (model, _) = endpoint(&name, json!({"patience": 0.7}));
            model.chat(ask("hi")).await.unwrap();
            let error = model.chat(with_tools.clone()).await.unwrap_err();
            assert_eq!(error.kind, ErrorKind::Outage);
            assert!(error.cause.contains("--jinja"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_request_that_always_times_out_is_never_a_result() {
    let server = Server::start(|request| match request.last() {
        PROBE => Answer::text("ok"),
        _ => Answer::text("late").held(),
    });
    let (model, _) = endpoint(&server.openai("m"), json!({"timeout": 0.3}));
    let error = model.chat(ask("hi")).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Outage);
    assert!(error.hint.unwrap().contains("`timeout`"));
}

/// Closes once so many requests have arrived.
struct ClosesAfter(Arc<AtomicUsize>, usize);

impl Gate for ClosesAfter {
    fn check(&self) -> Result<()> {
        if self.0.load(Ordering::SeqCst) < self.1 {
            return Ok(());
        }
        Err(Error::stopped("closed"))
    }
}

#[tokio::test]
async fn nothing_is_sent_once_the_gate_has_closed() {
    for status in [429, 500, 503] {
        let arrived = Arc::new(AtomicUsize::new(0));
        let gate = ClosesAfter(arrived.clone(), 2);
        let server = Server::start(move |_| {
            let seconds = 600 * arrived.fetch_add(1, Ordering::SeqCst);
            Answer::error(status, "No.").header("retry-after", &seconds.to_string())
        });
        let (model, _) = endpoint(&server.openai("m"), json!({}));
        let error = model.chat_through(&gate, ask("hi")).await.unwrap_err();
        assert_eq!((error.kind, server.count()), (ErrorKind::Stopped, 2));
    }
}
