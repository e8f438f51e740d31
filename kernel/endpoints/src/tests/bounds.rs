//! What an endpoint says that a request can cost covers what it then sends.

use coevo_core::service::model::{Model, Request};
use coevo_testkit::Server;
use serde_json::json;

use super::{ask, both, endpoint, last_body};

#[tokio::test]
async fn the_bounds_cover_an_asked_prefill_a_default_limit_and_extra_fields() {
    let server = Server::start(|_| "ok");
    let limited = Request {
        max_tokens: Some(10),
        ..ask("hi")
    };
    let prefilled = Request {
        prefill: Some("word ".repeat(1000)),
        ..limited.clone()
    };
    let extra = json!({"extra": {"max_tokens": 700, "user": "x".repeat(5000)}});
    for name in both(&server) {
        for (request, settings) in [
            (&prefilled, json!({"thinking": true})),
            (&limited, extra.clone()),
            (&ask("hi"), json!({})),
        ] {
            let (model, _) = endpoint(&name, settings);
            let bounds = model.token_bounds(request);
            model.chat(request.clone()).await.unwrap();
            let body = last_body(&server);
            let limit = bounds.forced_limit.or(request.max_tokens);
            let limit = limit.or(bounds.default_limit);
            let most = limit.map(|limit| u64::from(limit) + bounds.added_output);
            let sent = body["max_tokens"].as_u64();
            assert!(sent.is_some() == most.is_some() && sent <= most, "{name}");
            assert!(body.to_string().len() as u64 <= bounds.input, "{name}");
        }
    }
}
