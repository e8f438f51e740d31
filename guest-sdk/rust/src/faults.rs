//! The calls that the real host refuses as malformed, so that a [`FakeHost`] refuses them too.
//!
//! [`FakeHost`]: crate::testing::FakeHost

use crate::{Chat, Error, Message, ResponseFormat, Result, Run, ToolChoice};

fn require(condition: bool, rule: &str) -> Result<()> {
    condition
        .then_some(())
        .ok_or_else(|| Error::Invalid(rule.into()))
}

pub fn check_chat(chat: &Chat) -> Result<()> {
    let is_within = |value: Option<f64>, most| value.is_none_or(|it| (0.0..=most).contains(&it));
    require(!chat.messages.is_empty(), "a chat has a message")?;
    require(chat.max_tokens != Some(0), "`max_tokens` is 1 or more")?;
    require(is_within(chat.temperature, 2.0), "`temperature` is 0 to 2")?;
    require(is_within(chat.top_p, 1.0), "`top_p` is 0 to 1")?;
    require(chat.stop.len() <= 16, "`stop` has at most 16 texts")?;
    require(!chat.stop.contains(&String::new()), "no stop text is empty")?;
    let is_offered = match &chat.tool_choice {
        Some(ToolChoice::Name(name)) => chat.tools.iter().any(|tool| &tool.name == name),
        choice => choice != &Some(ToolChoice::Required) || !chat.tools.is_empty(),
    };
    require(is_offered, "`tool_choice` asks for one of `tools`")?;
    if let Some(ResponseFormat::Schema(schema) | ResponseFormat::StrictSchema(schema)) =
        &chat.response_format
    {
        require(schema.is_object(), "a schema is a JSON object")?;
    }
    chat.messages.iter().try_for_each(check_message)
}

fn check_message(message: &Message) -> Result<()> {
    match message.role.as_str() {
        "user" | "tool" => {}
        "system" | "developer" | "assistant" => require(
            message.images.is_empty(),
            "images are in `user` and `tool` messages",
        )?,
        role => require(false, &format!("no message has the role `{role}`"))?,
    }
    let is_data = |url: &str| url.starts_with("data:image/") && url.contains(";base64,");
    let are_data = message.images.iter().all(|image| is_data(&image.url));
    require(are_data, "an image is a `data:image/TYPE;base64,` URL")
}

pub fn check_solver(run: &Run) -> Result<()> {
    let is_known = ["python", "wasi"].contains(&run.language.as_str());
    require(is_known, "a solver's language is `python` or `wasi`")?;
    require(run.files.len() <= 2000, "a solver has at most 2000 files")?;
    for path in run.files.keys() {
        let is_name = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(['\\', '\0']);
        require(
            path.split('/').all(is_name),
            "a solver's paths are relative",
        )?;
        let is_folder = |other: &String| other.starts_with(&format!("{path}/"));
        require(!run.files.keys().any(is_folder), "no file is a folder too")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::FakeHost;

    #[test]
    fn a_fake_host_refuses_before_it_asks_the_test() {
        let plain = || Chat::new("Hello.");
        let malformed = [
            Chat::of([]),
            Chat::of([Message::new("human", "Hello.")]),
            Chat::of([Message::new("system", "").image("image/png", [0])]),
            Chat::of([Message::new("user", "").image("text/plain", [0])]),
            plain().max_tokens(0),
            plain().temperature(2.5),
            plain().top_p(1.5),
            plain().stop(""),
            plain().tool_choice(ToolChoice::Required),
            plain().response_format(ResponseFormat::Schema(json!([]))),
        ];
        let mut host = FakeHost::new().replies(["Hi."]);
        for chat in malformed {
            assert!(matches!(host.serve(|| chat.send()), Err(Error::Invalid(_))));
        }
        let cheap = || plain().model("cheap").send();
        assert!(matches!(host.serve(cheap), Err(Error::Denied(_))));
        let climbing = || Run::python("").file("../a", "").send();
        assert!(matches!(host.serve(climbing), Err(Error::Invalid(_))));
        assert_eq!(host.models(["cheap"]).serve(cheap).unwrap().text, "Hi.");
    }
}
