//! Where keys go, and which settings are refused. Resolving a target sends nothing.

use coevo_core::ErrorKind;
use coevo_core::service::model::Model;
use coevo_testkit::{Answer, Server};
use serde_json::json;

use super::{SECRET, ask, both, endpoint, target};
use crate::protocols::openai::Dialect;

#[test]
fn a_vendors_key_goes_only_to_the_vendor_or_to_the_users_own_url() {
    let keys = [
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "DEEPSEEK_API_KEY",
        "GEMINI_API_KEY",
        "OPENROUTER_API_KEY",
    ];
    let mut environment: Vec<_> = keys.iter().map(|variable| (*variable, SECRET)).collect();
    let sent = |name, environment: &[_]| {
        let target = target(name, json!({}), environment).unwrap();
        (
            Dialect::of(&target),
            target.key().map(|key| key.variable.clone()),
        )
    };
    let cases = [
        ("openai/m", Dialect::OpenAi, Some(keys[0])),
        (
            "openai/m@https://api.deepseek.com",
            Dialect::DeepSeek,
            Some(keys[2]),
        ),
        (
            "openai/m@https://generativelanguage.googleapis.com/v1beta/openai/",
            Dialect::Gemini,
            Some(keys[3]),
        ),
        (
            "openai/a/m@https://openrouter.ai/api/v1",
            Dialect::OpenRouter,
            Some(keys[4]),
        ),
        ("openai/m@http://localhost:11434/v1", Dialect::Ollama, None),
        ("openai/m@http://api.openai.com/v1", Dialect::Generic, None),
        (
            "openai/m@https://api.openai.com:8443/v1",
            Dialect::Generic,
            None,
        ),
        (
            "openai/m@https://api.openai.com.example/v1",
            Dialect::Generic,
            None,
        ),
    ];
    for (name, kind, variable) in cases {
        assert_eq!(
            sent(name, &environment),
            (kind, variable.map(Into::into)),
            "{name}"
        );
    }
    assert_eq!(sent("anthropic/m", &environment).1, Some(keys[1].into()));
    assert_eq!(
        sent("anthropic/m@https://gateway.example", &environment).1,
        None
    );

    environment.push(("OPENAI_BASE_URL", "https://gateway.example/mine/"));
    assert_eq!(
        sent("openai/m", &environment),
        (Dialect::Generic, Some(keys[0].into()))
    );
    assert_eq!(
        sent("openai/m@https://gateway.example/mine", &environment).1,
        Some(keys[0].into())
    );
    assert_eq!(
        sent("openai/m@https://gateway.example/theirs", &environment).1,
        None
    );
    for variable in keys {
        let error = target(
            "openai/m@https://elsewhere.example",
            json!({"api_key_env": variable}),
            &environment,
        )
        .err();
        assert!(error.unwrap().cause.contains("goes only to"), "{variable}");
    }
}

#[test]
fn a_missing_key_matters_only_where_one_is_needed() {
    let missing = |name, settings| {
        target(name, settings, &[])
            .unwrap()
            .credentials
            .err()
            .map(|error| error.cause)
    };
    assert_eq!(
        missing("openai/m", json!({})).unwrap(),
        "the model `openai/m`: `OPENAI_API_KEY` is not set"
    );
    assert!(
        missing(
            "openai/m@http://127.0.0.1:1/v1",
            json!({"api_key_env": "MY_KEY"})
        )
        .unwrap()
        .contains("`MY_KEY`")
    );
    assert_eq!(missing("openai/m@http://127.0.0.1:1/v1", json!({})), None);
}

#[test]
fn bad_settings_are_refused_without_repeating_a_secret() {
    let local = "openai/m@http://127.0.0.1:1/v1".to_owned();
    let cases = [
        (
            format!("openai/m@https://me:{SECRET}@host.example/v1"),
            json!({}),
            "password",
        ),
        (
            format!("openai/m@https://host.example/v1?key={SECRET}"),
            json!({}),
            "query",
        ),
        ("openai/m@http://".into(), json!({}), "malformed"),
        (
            local.clone(),
            json!({"api_key_env": SECRET}),
            "not the name of an environment variable",
        ),
        (
            local.clone(),
            json!({"server": "llamacpp"}),
            "did you mean `llama.cpp`?",
        ),
        (local.clone(), json!({"concurrency": 0}), "`concurrency`"),
        (local.clone(), json!({"timeout": 1e300}), "`timeout`"),
        (
            local.clone(),
            json!({"adapter": "a"}),
            "only to local models",
        ),
        (local, json!({"extra": {"stream": true}}), "`stream`"),
    ];
    for (name, settings, said) in cases {
        let error = target(&name, settings, &[]).err().unwrap();
        let text = error.to_string();
        assert!(
            error.kind == ErrorKind::Input && text.contains(said) && !text.contains(SECRET),
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_key_that_comes_back_is_masked() {
    let server = Server::start(|request| {
        let key = request.key().unwrap();
        match request.last() {
            "reply" => Answer::text(key)
                .reasoning(key)
                .tool_call(key, json!({key: [key]})),
            crate::kind::PROBE => Answer::text("OK"),
            status => Answer::error(
                status.parse().unwrap(),
                &format!("{}{key}", "x".repeat(390)).repeat(2),
            ),
        }
    });
    for name in both(&server) {
        let (model, warnings) = endpoint(&name, json!({"api_key_env": "MY_KEY"}));
        for prompt in ["reply", "400", "401"] {
            let seen = format!("{:?} {:?}", model.chat(ask(prompt)).await, warnings.all());
            assert!(
                seen.contains("[key]") && !seen.contains(&SECRET[..8]),
                "{seen}"
            );
        }
    }
    assert!(
        server
            .requests()
            .iter()
            .all(|request| request.key() == Some(SECRET))
    );
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Server::start(|_| "caught");
    let location = elsewhere.url();
    let server = Server::start(move |_| Answer::raw(307, "").header("location", &location));
    for name in both(&server) {
        let error = endpoint(&name, json!({"api_key_env": "MY_KEY"}))
            .0
            .chat(ask("hi"))
            .await
            .unwrap_err();
        assert!(
            error.kind == ErrorKind::Outage && error.to_string().contains("redirect"),
            "{error}"
        );
    }
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn headers_are_sent_and_a_secret_one_is_masked() {
    let server = Server::start(|request| request.headers["api-key"].clone());
    let settings = json!({"headers": {"X-Title": "mine"}, "headers_env": {"api-key": "MY_KEY"}});
    for name in both(&server) {
        let (model, _) = endpoint(&name, settings.clone());
        assert_eq!(model.chat(ask("hi")).await.unwrap().reply.text, "[key]");
        let headers = server.requests().pop().unwrap().headers;
        assert_eq!([&headers["x-title"], &headers["api-key"]], ["mine", SECRET]);
    }
}

#[test]
fn a_header_cannot_store_a_secret_or_take_a_vendors_key_elsewhere() {
    let environment = [("OPENAI_API_KEY", SECRET)];
    for (settings, said) in [
        (json!({"headers": {"Authorization": SECRET}}), "headers_env"),
        (json!({"headers": {"Host": "other"}}), "may not be set"),
        (json!({"headers": {"a b": "c"}}), "malformed"),
        (json!({"headers": {"a": "b\nc: d"}}), "control character"),
        (json!({"headers_env": {"x": SECRET}}), "not the name of"),
        (
            json!({"headers_env": {"x": "OPENAI_API_KEY"}}),
            "goes only to",
        ),
    ] {
        let refused = target("openai/m@http://127.0.0.1:1/v1", settings, &environment);
        let error = refused.err().unwrap().to_string();
        assert!(error.contains(said) && !error.contains(SECRET), "{error}");
    }
}

#[test]
fn an_address_from_azures_portal_is_told_the_one_that_works() {
    let origin = "https://mine.openai.azure.com";
    for path in [
        "",
        "/openai/deployments/d/chat/completions?api-version=2025-01-01",
    ] {
        let refused = target(&format!("openai/d@{origin}{path}"), json!({}), &[]);
        let hint = refused.err().unwrap().hint.unwrap();
        assert!(hint.contains(&format!("@{origin}/openai/v1`")), "{hint}");
    }
    assert!(target(&format!("openai/d@{origin}/openai/v1/"), json!({}), &[]).is_ok());
}
