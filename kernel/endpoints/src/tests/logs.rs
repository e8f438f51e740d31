//! What the diagnostics say, and what they must never say.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::sync::Once;

use coevo_core::service::model::{Model, Request};
use coevo_testkit::{Answer, Server};
use serde_json::json;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::{SECRET, ask, both, endpoint};

thread_local! {
    static LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Writes each of this crate's events as one line of the current thread's [`LOG`].
struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("coevo")
    }

    fn event(&self, event: &Event) {
        LOG.with_borrow_mut(|log| {
            event.record(&mut |field: &Field, value: &dyn Debug| {
                write!(log, "{field}={value:?} ").unwrap();
            });
            log.push('\n');
        });
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// What is logged while the model `name` is sent `request` with the key [`SECRET`].
async fn log_of(name: &str, request: Request) -> String {
    // `tracing` caches for all threads whether an event is wanted, so the subscriber is global.
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(Recorder).unwrap());
    let (model, _) = endpoint(name, json!({"api_key_env": "MY_KEY", "retries": 1}));
    LOG.take();
    let _ = model.chat(request).await;
    LOG.take()
}

fn assert_has_line(log: &str, parts: &[&str]) {
    let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
    assert!(log.lines().any(has_all), "no line has {parts:?}:\n{log}");
}

#[tokio::test]
async fn attempts_and_retries_are_logged_without_an_echoed_key() {
    let server = Server::start(|request| {
        let message = format!("no room for {}", request.key().unwrap());
        Answer::error(503, &message).header("retry-after", "0")
    });
    for (name, path) in both(&server)
        .iter()
        .zip(["/v1/chat/completions", "/v1/messages"])
    {
        let log = log_of(name, ask("hi")).await;
        assert_eq!(log.matches("endpoint attempt").count(), 2, "{log}");
        assert_has_line(&log, &["127.0.0.1", path, "status=503", "seconds="]);
        assert_has_line(&log, &["retrying", "wait_seconds=0", "no room for [key]"]);
        assert_has_line(&log, &["giving up", "attempts=2", "no room for [key]"]);
        assert!(!log.contains(SECRET), "{log}");
    }
}

#[tokio::test]
async fn a_dropped_parameter_is_logged() {
    let server = Server::start(|request| match request.body.get("top_p") {
        Some(_) => Answer::error(400, &format!("no top_p for {}", request.key().unwrap())),
        None => Answer::text("ok"),
    });
    for name in both(&server) {
        let request = Request {
            top_p: Some(0.5),
            ..ask("hi")
        };
        let log = log_of(&name, request).await;
        assert_has_line(&log, &["again", "refuses `top_p`"]);
        assert_has_line(&log, &["later requests", "refuses `top_p`"]);
        assert!(!log.contains(SECRET), "{log}");
    }
}

#[tokio::test]
async fn a_failure_that_quotes_the_prompt_or_the_reply_is_logged_without_it() {
    let answers = [
        Answer::error(400, "too long: private words"),
        Answer::raw(200, "{\"content\": \"private words"),
    ];
    for answer in answers {
        let server = Server::start(move |_| answer.clone());
        let log = log_of(&server.openai("m"), ask("private words")).await;
        assert_has_line(&log, &["giving up"]);
        assert!(!log.contains("private"), "{log}");
    }
}
