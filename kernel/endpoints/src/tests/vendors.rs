//! The rules of single vendors. The end-to-end tests run whole tool loops against them.

use coevo_core::abi::{Finish, Message, ToolCall, ToolSpec};
use coevo_core::service::model::{Model, Request};
use coevo_testkit::{Answer, Server, Vendor};
use serde_json::{Value, json};

use super::{ask, both, endpoint, last_body};

fn serve(vendor: Vendor) -> Server {
    let script = |_: &_| Answer::text("Adding.").tool_call("add", json!({"a": 1}));
    Server::start(move |request| vendor.answer(request, script))
}

fn with_tools(text: &str) -> Request {
    Request {
        tools: vec![ToolSpec {
            name: "add".into(),
            description: String::new(),
            parameters: Value::Null,
        }],
        ..ask(text)
    }
}

/// Adds a reply that calls a tool with `arguments`, and the tool's result.
fn add_turn(request: &mut Request, text: &str, arguments: Value) {
    let call = ToolCall {
        id: "call_1".into(),
        name: "add".into(),
        arguments,
    };
    request.messages.push(Message {
        tool_calls: vec![call],
        ..Message::new("assistant", text)
    });
    request.messages.push(Message {
        tool_call_id: Some("call_1".into()),
        ..Message::new("tool", "2")
    });
}

#[tokio::test]
async fn a_turn_that_the_harness_wrote_is_taken_by_every_vendor() {
    for vendor in Vendor::ALL {
        let server = serve(vendor);
        let (model, _) = endpoint(&vendor.model(&server, "m"), json!({"thinking": true}));
        for arguments in [
            json!({"a": 1}),
            json!(r#"{"a": 1}"#),
            json!("{broken"),
            json!(7),
        ] {
            let mut request = with_tools("hi");
            request.messages.push(Message::new("assistant", ""));
            request.messages.push(Message::new("user", "Go on."));
            add_turn(&mut request, "", arguments);
            model.chat(request).await.unwrap();
        }
    }
}

#[tokio::test]
async fn an_edited_conversation_is_taken_and_changes_nothing_for_the_next() {
    for vendor in Vendor::ALL {
        let server = serve(vendor);
        let (model, _) = endpoint(&vendor.model(&server, "m"), json!({"thinking": true}));
        let turn = model
            .chat(with_tools("hi"))
            .await
            .unwrap()
            .vendor_turn
            .unwrap();
        for (opening, text) in [("edited", "Adding."), ("hi", "Edited."), ("hi", "Adding.")] {
            let mut request = with_tools(opening);
            add_turn(&mut request, text, json!({"a": 1}));
            request.vendor_turns.insert(1, turn.clone());
            model.chat(request).await.unwrap();
            let sent = server.requests().pop().unwrap();
            assert_eq!(sent.messages[1].1.trim(), text, "{vendor:?}");
        }
        let sent = server.requests().pop().unwrap();
        assert!(Vendor::has_seals(&sent), "{vendor:?}");
        assert!(vendor != Vendor::Anthropic || sent.body["thinking"]["type"] == "adaptive");

        // Another model of an ensemble is not sent this one's turn.
        let (other, _) = endpoint(&vendor.model(&server, "other"), json!({}));
        let mut request = with_tools("hi");
        add_turn(&mut request, "Adding.", json!({"a": 1}));
        request.vendor_turns.insert(1, turn);
        other.chat(request).await.unwrap();
        assert!(!server.requests_to("other").iter().any(Vendor::has_seals));
    }
}

#[tokio::test]
async fn a_request_with_tools_changes_nothing_for_one_without() {
    let server = serve(Vendor::OpenAi);
    let extra = json!({"reasoning_effort": "high"});
    for (api, path, effort, said) in [
        (None, "/v1/responses", "high", "the Responses API is used"),
        (Some("chat"), "/v1/chat/completions", "none", "is `none`"),
    ] {
        let (model, _) = endpoint(&server.openai("m"), json!({"api": api, "extra": extra}));
        for _ in 0..2 {
            let changes = model.chat(with_tools("hi")).await.unwrap().workarounds;
            assert!(changes[0].contains("in requests with tools") && changes[0].contains(said));
            let sent = server.requests().pop().unwrap();
            let body = &sent.body;
            let sent_effort = body
                .get("reasoning_effort")
                .unwrap_or(&body["reasoning"]["effort"]);
            assert_eq!((&*sent.path, sent_effort), (path, &json!(effort)));

            assert!(model.chat(ask("hi")).await.unwrap().workarounds.is_empty());
            assert_eq!(last_body(&server)["reasoning_effort"], "high");
        }
    }
}

#[tokio::test]
async fn the_responses_api_gets_a_limit_that_it_takes_and_coevo_obeys_stop_strings() {
    let vendor = Vendor::OpenAiResponses;
    let server = Server::start(move |request| vendor.answer(request, |_| "A: yes; no".into()));
    let (model, _) = endpoint(&server.openai("m"), json!({"api": "responses"}));
    let request = Request {
        max_tokens: Some(2),
        stop: vec![";".into()],
        prefill: Some("A: ".into()),
        ..ask("hi")
    };
    let most = 2 + model.token_bounds(&request).added_output;
    assert_eq!(model.chat(request).await.unwrap().reply.text, "yes");
    let body = last_body(&server);
    assert_eq!((server.count(), &body["store"]), (1, &json!(false)));
    assert_eq!(body["max_output_tokens"], most);
}

#[tokio::test]
async fn a_model_that_cannot_stop_thinking_thinks() {
    let server = serve(Vendor::Gemini);
    let settings = json!({"server": "gemini", "thinking": false});
    let (model, warnings) = endpoint(&server.openai("m"), settings);
    model.chat(ask("hi")).await.unwrap();
    assert!(warnings.all()[0].contains("refuses `reasoning_effort`"));
}

#[tokio::test]
async fn a_cut_that_comes_as_an_error_is_a_cut_reply() {
    let message = "Could not finish the message because max_tokens or model output limit was \
                   reached. Please try again with higher max_tokens.";
    let server = Server::start(move |_| Answer::error(400, message));
    let request = Request {
        max_tokens: Some(2),
        ..ask("hi")
    };
    let (model, _) = endpoint(&server.openai("m"), json!({}));
    let reply = model.chat(request).await.unwrap().reply;
    assert_eq!(
        (reply.finish, reply.usage.output_tokens),
        (Finish::Length, 2)
    );
}

#[tokio::test]
async fn a_repeated_prefix_is_marked_only_for_servers_that_need_it() {
    let server = Server::start(|_| "ok");
    let routed = server.openai("anthropic/m");
    for (name, settings, expected) in [
        (server.anthropic("m"), json!({}), [0, 1, 2]),
        (routed.clone(), json!({"server": "openrouter"}), [0, 1, 2]),
        (
            server.anthropic("m"),
            json!({"prompt_cache": false}),
            [0; 3],
        ),
        (routed, json!({}), [0; 3]),
    ] {
        let (model, _) = endpoint(&name, settings);
        let mut requests = ["one", "two", "two"].map(|item| {
            let mut request = with_tools(item);
            let system = Message::new("system", "Follow the rules. ".repeat(100));
            request.messages.insert(0, system);
            request
        });
        add_turn(&mut requests[2], "", json!({}));
        for (request, marks) in requests.into_iter().zip(expected) {
            model.chat(request).await.unwrap();
            let body = last_body(&server).to_string();
            assert_eq!(body.matches("cache_control").count(), marks, "{name}");
        }
    }
}

#[tokio::test]
async fn a_prompt_that_ollama_cut_is_warned_of() {
    let server = Server::start(|_| Answer::text("ok").usage(2050, 1));
    for (words, warned) in [(2000, 0), (8000, 1)] {
        let (model, warnings) = endpoint(&server.openai("m"), json!({"server": "ollama"}));
        model.chat(ask(&"word ".repeat(words))).await.unwrap();
        assert_eq!(warnings.all().len(), warned);
    }
}

#[tokio::test]
async fn half_of_a_surrogate_pair_in_a_reply_is_a_replacement_character() {
    let body = r#"{"choices": [{"message": {"content": "a\ud83d"}}],
                   "content": [{"type": "text", "text": "a\ud83d"}]}"#;
    let server = Server::start(move |_| Answer::raw(200, body));
    for name in both(&server) {
        let completion = endpoint(&name, json!({})).0.chat(ask("hi")).await;
        assert_eq!(completion.unwrap().reply.text, "a\u{fffd}");
    }
}
