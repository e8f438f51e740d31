//! The options of a request that travel in `extra`, and a `solve` that is a coroutine.

use coevo_core::abi::{Part, ResponseFormat, ToolChoice};
use coevo_core::lock;
use serde_json::json;

use crate::rig::{Check, Rig};

on!(every target: the_options_of_agents_reach_the_model);
on!(python: solve_may_be_async);

async fn the_options_of_agents_reach_the_model(rig: Rig) {
    rig.probe("options", ()).await.ok();
    let request = lock(&rig.model.requests).remove(0);
    assert_eq!(request.top_p, Some(0.5));
    assert_eq!(request.tool_choice, Some(ToolChoice::Name("add".into())));
    assert_eq!(request.response_format, Some(ResponseFormat::JsonObject));
    assert_eq!(request.messages[0].role, "system");
    let word = |part| match part {
        Part::Text(text) => text,
        Part::Image(image) => image.url.as_str(),
    };
    let parts: Vec<_> = request.messages[1].parts().into_iter().map(word).collect();
    assert_eq!(parts, ["é", "data:image/png;base64,AA==", "after"]);
}

async fn solve_may_be_async(rig: Rig) {
    let source = "import asyncio, coevo
async def ask(text, delay):
    await asyncio.sleep(delay)
    return await asyncio.to_thread(coevo.complete, text)
async def solve(item):
    return await asyncio.gather(ask('a', 0.02), ask('b', 0))";
    let output = rig.harness(source).await.ok().output.to_value();
    assert_eq!(output, json!(["A", "B"]));
}
