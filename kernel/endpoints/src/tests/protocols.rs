//! What each kind of server is sent, and how its replies are read.

use coevo_core::abi::{Finish, Message, ToolCall, ToolSpec, Usage};
use coevo_core::service::model::{Model, Request};
use coevo_testkit::{Answer, Server};
use serde_json::json;

use super::{SECRET, ask, both, endpoint, last_body, target};
use crate::protocols::anthropic::AnthropicMessages;
use crate::protocols::openai::OpenAi;
use crate::protocols::{PROTOCOLS, Protocol};

#[test]
fn the_core_knows_the_prefix_of_every_protocol_and_no_other() {
    let prefixes: Vec<_> = PROTOCOLS.iter().map(|protocol| protocol.prefix()).collect();
    assert_eq!(prefixes, coevo_core::service::model::PROTOCOLS);
}

#[test]
fn each_protocol_defaults_to_its_vendor_and_accepts_a_whole_url() {
    for protocol in PROTOCOLS {
        let name = format!("{}/m", protocol.prefix());
        let variable = protocol.vendors()[0].key_variables[0];
        let default = target(&name, json!({}), &[(variable, SECRET)]).unwrap();
        assert!(default.is_vendor() && default.key().is_some(), "{name}");

        let name = format!("{name}@http://127.0.0.1:1/v1{}", protocol.chat_paths()[0]);
        let pasted = target(&name, json!({}), &[]).unwrap();
        assert_eq!(pasted.base.as_str(), "http://127.0.0.1:1/v1");
    }
}

#[tokio::test]
async fn only_what_was_set_is_sent() {
    let server = Server::start(|_| "hello");
    let messages = vec![
        Message::new("system", "Be brief."),
        Message::new("user", "hi"),
    ];
    for name in both(&server) {
        let request = Request {
            messages: messages.clone(),
            seed: 7,
            ..Request::default()
        };
        let reply = endpoint(&name, json!({}))
            .0
            .chat(request)
            .await
            .unwrap()
            .reply;
        assert_eq!((reply.text.as_str(), reply.finish), ("hello", Finish::Stop));
        assert_eq!(
            reply.usage,
            Usage {
                input_tokens: 10,
                output_tokens: 5,
                estimated: false
            }
        );
    }
    let [openai, anthropic] = &server.requests()[..] else {
        panic!("one request each")
    };
    assert_eq!(
        (openai.path.as_str(), anthropic.path.as_str()),
        ("/v1/chat/completions", "/v1/messages")
    );
    assert_eq!(openai.body, json!({"model": "m", "messages": messages}));
    assert_eq!(
        anthropic.body,
        json!({"model": "m", "system": "Be brief.", "messages": [messages[1]], "max_tokens": 8192})
    );
    assert_eq!((openai.key(), anthropic.key()), (None, None));
}

#[tokio::test]
async fn each_server_is_told_not_to_think_in_its_own_words() {
    let server = Server::start(|_| "ok");
    let switches = json!({"enable_thinking": false, "thinking": false});
    let cases = [
        (
            "openai",
            json!({"max_completion_tokens": 9, "reasoning_effort": "none"}),
        ),
        (
            "vllm",
            json!({"max_tokens": 9, "chat_template_kwargs": switches}),
        ),
        (
            "llama.cpp",
            json!({"max_tokens": 9, "chat_template_kwargs": switches}),
        ),
        (
            "ollama",
            json!({"max_tokens": 9, "reasoning_effort": "none"}),
        ),
        (
            "deepseek",
            json!({"max_tokens": 9, "thinking": {"type": "disabled"}}),
        ),
        (
            "gemini",
            json!({"max_tokens": 9, "reasoning_effort": "none"}),
        ),
        (
            "openrouter",
            json!({"max_tokens": 9, "reasoning": {"effort": "none"}}),
        ),
        (
            "generic",
            json!({"max_tokens": 9, "chat_template_kwargs": switches, "reasoning_effort": "none"}),
        ),
    ];
    for (kind, mut body) in cases {
        let (model, _) = endpoint(
            &server.openai("m"),
            json!({"server": kind, "thinking": false}),
        );
        model
            .chat(Request {
                max_tokens: Some(9),
                ..ask("hi")
            })
            .await
            .unwrap();
        body["model"] = json!("m");
        body["messages"] = json!(ask("hi").messages);
        assert_eq!(last_body(&server), body, "{kind}");
    }
    endpoint(&server.anthropic("m"), json!({"thinking": false}))
        .0
        .chat(ask("hi"))
        .await
        .unwrap();
    assert_eq!(last_body(&server)["thinking"], json!({"type": "disabled"}));
}

#[tokio::test]
async fn a_prefill_is_continued_on_every_server() {
    let server = Server::start(|request| {
        if request.last() == "The answer is" {
            " 4"
        } else {
            "The answer is 4"
        }
    });
    let request = Request {
        prefill: Some("The answer is ".into()),
        ..ask("2 + 2?")
    };
    for kind in [
        "generic",
        "openai",
        "ollama",
        "gemini",
        "openrouter",
        "vllm",
        "deepseek",
        "llama.cpp",
    ] {
        let (model, _) = endpoint(&server.openai("m"), json!({"server": kind}));
        assert_eq!(
            model.chat(request.clone()).await.unwrap().reply.text,
            "4",
            "{kind}"
        );
    }
    assert_eq!(
        endpoint(&server.anthropic("m"), json!({}))
            .0
            .chat(request)
            .await
            .unwrap()
            .reply
            .text,
        "4"
    );

    let requests = server.requests();
    let (asked, sent) = requests.split_at(5);
    assert!(
        asked
            .iter()
            .all(|request| request.messages.len() == 1
                && request.last().ends_with("\nThe answer is "))
    );
    assert!(
        sent.iter()
            .all(|request| request.messages[1].0 == "assistant")
    );
    assert_eq!(sent[0].body["continue_final_message"], true);
    assert_eq!(sent[0].body["add_generation_prompt"], false);
    assert_eq!(
        (
            sent[1].path.as_str(),
            &sent[1].body["messages"][1]["prefix"]
        ),
        ("/beta/chat/completions", &json!(true))
    );
}

#[tokio::test]
async fn a_prefill_that_llama_cpp_gives_back_is_removed() {
    let server = Server::start(|_| "```python\nx = 1\n");
    let request = Request {
        prefill: Some("```python\n".into()),
        stop: vec!["```".into()],
        ..ask("Code?")
    };
    for (name, settings) in both(&server)
        .iter()
        .zip([json!({"server": "llama.cpp"}), json!({})])
    {
        assert_eq!(
            endpoint(name, settings)
                .0
                .chat(request.clone())
                .await
                .unwrap()
                .reply
                .text,
            "x = 1\n"
        );
    }
}

#[tokio::test]
async fn tool_calls_go_both_ways() {
    let server = Server::start(|_| Answer::text("").tool_call("add", json!({"a": 1})));
    let call = ToolCall {
        id: "call_1".into(),
        name: "add".into(),
        arguments: json!({"a": 1}),
    };
    let mut request = ask("hi");
    request.tools = vec![ToolSpec {
        name: "add".into(),
        description: "Adds.".into(),
        parameters: json!(null),
    }];
    request.messages.push(Message {
        tool_calls: vec![call.clone(), call.clone()],
        ..Message::new("assistant", "")
    });
    request.messages.extend(["2", "3"].map(|sum| Message {
        tool_call_id: Some("call_1".into()),
        ..Message::new("tool", sum)
    }));
    for name in both(&server) {
        let reply = endpoint(&name, json!({}))
            .0
            .chat(request.clone())
            .await
            .unwrap()
            .reply;
        assert_eq!(
            (reply.finish, reply.tool_calls),
            (Finish::ToolCalls, vec![call.clone()])
        );
    }
    let [openai, anthropic] = &server.requests()[..] else {
        panic!("one request each")
    };
    assert_eq!(
        openai.body["tools"][0]["function"]["parameters"]["type"],
        "object"
    );
    assert_eq!(
        openai.body["messages"][1]["tool_calls"][0]["function"]["arguments"],
        r#"{"a":1}"#
    );
    assert_eq!(
        openai.body["messages"][3],
        json!({"role": "tool", "content": "3", "tool_call_id": "call_1"})
    );
    assert_eq!(anthropic.body["tools"][0]["input_schema"]["type"], "object");
    let turns = &anthropic.body["messages"];
    assert_eq!(
        turns[1]["content"][0],
        json!({"type": "tool_use", "id": "call_1", "name": "add", "input": {"a": 1}})
    );
    assert_eq!(
        turns[2]["content"][1],
        json!({"type": "tool_result", "tool_use_id": "call_1", "content": "3"})
    );
}

#[tokio::test]
async fn a_reply_cut_while_thinking_is_truncated_and_counted() {
    for answer in [
        Answer::text("<think>let me see"),
        Answer::text("").reasoning("let me see"),
    ] {
        let server = Server::start(move |_| answer.clone().truncated());
        for name in both(&server) {
            let (model, warnings) = endpoint(&name, json!({"thinking": true}));
            let completion = model
                .chat(Request {
                    max_tokens: Some(5),
                    ..ask("hi")
                })
                .await
                .unwrap();
            assert_eq!(
                (
                    completion.reply.text.as_str(),
                    completion.reasoning.as_str()
                ),
                ("", "let me see")
            );
            assert_eq!(
                (
                    completion.reply.finish,
                    completion.reply.usage.output_tokens
                ),
                (Finish::Length, 5)
            );
            assert!(warnings.all()[0].contains("`max_tokens` is 5, `thinking` is true"));
        }
    }
}

#[tokio::test]
async fn missing_usage_is_estimated_and_marked() {
    let server = Server::start(|_| Answer::text("x".repeat(400)).without_usage());
    for name in both(&server) {
        let (model, warnings) = endpoint(&name, json!({}));
        let usage = model
            .chat(ask(&"y".repeat(4000)))
            .await
            .unwrap()
            .reply
            .usage;
        assert!(
            usage.estimated
                && usage.output_tokens == 100
                && (1000..1020).contains(&usage.input_tokens),
            "{usage:?}"
        );
        assert!(warnings.all()[0].contains("estimated"));
    }
}

#[test]
fn vendors_own_fields_are_read() {
    let call = json!({"function": {"name": "f", "arguments": "{broken"}});
    let message =
        json!({"content": [{"type": "text", "text": "a"}], "reasoning": "r", "tool_calls": [call]});
    let usage = json!({"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 10});
    let body = json!({"choices": [{"message": message, "finish_reason": "odd"}], "usage": usage});
    let completion = OpenAi.decode(&body).unwrap();
    let reply = completion.reply;
    assert_eq!(
        (
            reply.text.as_str(),
            completion.reasoning.as_str(),
            reply.usage.output_tokens
        ),
        ("a", "r", 7)
    );
    assert_eq!(
        (reply.finish, &reply.tool_calls[0].arguments),
        (Finish::Other("odd".into()), &json!("{broken"))
    );

    let blocks = json!([
        {"type": "redacted_thinking"},
        {"type": "text", "text": "a"},
        {"type": "new"},
        {"type": "text", "text": "b"},
    ]);
    let usage =
        json!({"input_tokens": 1, "cache_read_input_tokens": 2, "cache_creation_input_tokens": 4});
    let body = json!({"content": blocks, "stop_reason": "refusal", "usage": usage});
    let reply = AnthropicMessages.decode(&body).unwrap().reply;
    assert_eq!(
        (reply.text.as_str(), reply.finish, reply.usage.input_tokens),
        ("ab", Finish::Filtered, 7)
    );
}
