//! Replies that come as server-sent events.

use coevo_core::abi::ToolSpec;
use coevo_core::service::model::{Model, Request};
use coevo_testkit::{Answer, Server, Vendor};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{ask, both, endpoint, last_body};
use crate::failure::{Failure, Fault};
use crate::protocols::Protocol;
use crate::protocols::anthropic::AnthropicMessages;
use crate::protocols::openai::OpenAi;
use crate::stream::Stream;

const MESSAGES: &str = r#"data: {"type": "content_block_start", "content_block": {"type": "text"}}

data: {"type": "content_block_delta", "index": 0, "delta": {"text": "hé"}}

data: {"type": "message_stop"}"#;

const CHAT: &str = r#"data: {"choices": [{"delta": {"content": "hé"}}]}

data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}"#;

fn read(protocol: &dyn Protocol, chunks: &[&[u8]]) -> Result<Value, Failure> {
    let mut stream = Stream::new(protocol.stream_decoder());
    for chunk in chunks {
        if let Some(whole) = stream.push(chunk)? {
            return Ok(whole);
        }
    }
    stream.finish()
}

proptest! {
    #[test]
    fn a_stream_may_be_split_anywhere_and_is_no_reply_if_it_ends_there(share in 0.0..1.0) {
        for (protocol, text) in [(&AnthropicMessages as &dyn Protocol, MESSAGES), (&OpenAi, CHAT)] {
            let (start, rest) = text.as_bytes().split_at((share * text.len() as f64) as usize);
            let whole = read(protocol, &[start, rest]).unwrap();
            prop_assert_eq!(protocol.decode(&whole).unwrap().reply.text, "hé");
            prop_assert!(read(protocol, &[start]).is_err());
        }
    }
}

#[test]
fn an_error_in_a_stream_is_read_in_each_form() {
    for (event, fault) in [
        (json!({"error": {"code": 429}}), Fault::RateLimit),
        (
            json!({"choices": [{"error": {"code": 503}}]}),
            Fault::Overloaded,
        ),
        (
            json!({"type": "error", "code": "invalid_prompt"}),
            Fault::Request,
        ),
        (
            json!({"type": "error", "error": {"type": "insufficient_quota"}}),
            Fault::Quota,
        ),
    ] {
        let failure = read(&OpenAi, &[format!("data: {event}\n\n").as_bytes()]).unwrap_err();
        assert_eq!(failure.fault, fault, "{event}");
    }
}

#[tokio::test]
async fn a_streamed_reply_equals_a_whole_one_on_every_vendor() {
    let request = Request {
        tools: vec![ToolSpec {
            name: "f".into(),
            description: String::new(),
            parameters: Value::Null,
        }],
        ..ask("hi")
    };
    for vendor in Vendor::ALL {
        let answer = Answer::text("héllo\nworld")
            .reasoning("hmm")
            .tool_call("f", json!({"x": [1, 2]}))
            .tool_call("f", json!({}))
            .cache(4, 2);
        let server = Server::start(move |request| vendor.answer(request, |_| answer.clone()));
        let mut completions = Vec::new();
        for stream in [false, true] {
            let (model, _) = endpoint(&vendor.model(&server, "m"), json!({"stream": stream}));
            completions.push(model.chat(request.clone()).await.unwrap());
            assert_eq!(last_body(&server)["stream"] == true, stream);
        }
        let whole = &completions[0];
        assert_eq!(whole, &completions[1], "{vendor:?}");
        assert!(whole.vendor_turn.is_some() && whole.reply.tool_calls.len() == 2);
        assert_eq!(
            [whole.cache.read_tokens, whole.reply.usage.input_tokens],
            [4, 10]
        );
    }
}

#[tokio::test]
async fn a_reply_is_streamed_if_it_may_be_long_and_the_server_allows_it() {
    let server = Server::start(
        |request| match (request.last(), request.body.get("stream")) {
            ("slow", None) => Answer::error(504, "Gateway timeout"),
            ("unverified", Some(_)) => {
                Answer::error(400, "You must be verified to stream this model.")
            }
            _ => "ok".into(),
        },
    );
    for name in both(&server) {
        for (text, max_tokens, is_streamed) in [
            ("short", 8192, false),
            ("long", 8193, true),
            ("slow", 100, true),
            ("unverified", 8193, false),
        ] {
            let request = Request {
                max_tokens: Some(max_tokens),
                ..ask(text)
            };
            endpoint(&name, json!({})).0.chat(request).await.unwrap();
            assert_eq!(last_body(&server)["stream"] == true, is_streamed, "{text}");
        }
    }
}
