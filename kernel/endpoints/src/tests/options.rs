//! Images, `tool_choice` and `response_format`, in the words of each API.

use coevo_core::abi::{Image, ResponseFormat, ToolChoice, ToolSpec};
use coevo_core::service::model::{Model, Request};
use coevo_testkit::Server;
use serde_json::{Value, json};

use super::{ask, endpoint, last_body};

const URL: &str = "data:image/png;base64,AA==";

fn request(strict: bool) -> Request {
    let mut request = ask("before after");
    request.messages[0].images.push(Image {
        url: URL.into(),
        position: Some(6),
        detail: None,
    });
    request.tools.push(ToolSpec {
        name: "add".into(),
        description: String::new(),
        parameters: Value::Null,
    });
    request.tool_choice = Some(ToolChoice::Name("add".into()));
    request.response_format = Some(ResponseFormat::JsonSchema {
        name: "sum".into(),
        schema: [("type".into(), "object".into())].into_iter().collect(),
        strict,
    });
    request
}

async fn body(server: &Server, model: String, settings: Value, request: Request) -> Value {
    endpoint(&model, settings).0.chat(request).await.unwrap();
    last_body(server)
}

#[tokio::test]
async fn each_api_gets_the_options_in_its_own_form() {
    let server = Server::start(|_| "{}");
    let schema = json!({"type": "object"});

    let chat = body(&server, server.openai("m"), json!({}), request(true)).await;
    let expected = json!([
        {"type": "text", "text": "before"},
        {"type": "image_url", "image_url": {"url": URL}},
        {"type": "text", "text": " after"},
    ]);
    assert_eq!(chat["messages"][0]["content"], expected);
    assert_eq!(chat["tool_choice"]["function"]["name"], "add");
    let format = json!({"name": "sum", "schema": schema, "strict": true});
    assert_eq!(chat["response_format"]["json_schema"], format);

    let settings = json!({"api": "responses", "extra": {"verbosity": "low"}});
    let responses = body(&server, server.openai("m"), settings, request(true)).await;
    assert_eq!(responses["input"][0]["content"][1]["image_url"], URL);
    let choice = json!({"type": "function", "name": "add"});
    assert_eq!(responses["tool_choice"], choice);
    let format = json!({"type": "json_schema", "name": "sum", "schema": schema, "strict": true});
    assert_eq!(
        responses["text"],
        json!({"format": format, "verbosity": "low"})
    );

    let settings = json!({"extra": {"output_config": {"effort": "low"}}});
    let messages = body(&server, server.anthropic("m"), settings, request(true)).await;
    let source = json!({"type": "base64", "media_type": "image/png", "data": "AA=="});
    assert_eq!(messages["messages"][0]["content"][1]["source"], source);
    let choice = json!({"type": "tool", "name": "add"});
    assert_eq!(messages["tool_choice"], choice);
    let config = json!({"effort": "low", "format": {"type": "json_schema", "schema": schema}});
    assert_eq!(messages["output_config"], config);
}

#[tokio::test]
async fn a_format_that_anthropic_cannot_enforce_is_asked_for_in_words() {
    let server = Server::start(|_| "{}");
    let sent = body(&server, server.anthropic("m"), json!({}), request(false)).await;
    assert!(
        sent["system"]
            .as_str()
            .unwrap()
            .ends_with(r#"{"type":"object"}"#)
    );
    assert_eq!(sent.get("output_config"), None);
}

#[test]
fn an_image_reserves_tokens_by_its_count_and_not_by_its_bytes() {
    let model = endpoint("openai/m@http://127.0.0.1:9/v1", json!({})).0;
    let small = request(true);
    let mut large = small.clone();
    large.messages[0].images[0].url += &"A".repeat(1 << 20);
    assert_eq!(model.token_bounds(&small), model.token_bounds(&large));
    assert!(model.token_bounds(&small).input > 50_000);
}
