//! The bindings behind the SDK. Only `harness!` may name them.
#![allow(missing_docs)]

use std::fmt::Display;
use std::io::Write;

use serde::Serialize;
use serde::de::DeserializeOwned;

wit_bindgen::generate!({
    world: "harness",
    pub_export_macro: true,
    export_macro_name: "export_harness",
});

/// Calls `solve` on the JSON of an item, and gives the JSON of its output.
pub fn answer<I: DeserializeOwned, O: Serialize, E: Display>(
    item: &str,
    solve: impl FnOnce(I) -> Result<O, E>,
) -> Result<String, Failure> {
    let item = serde_json::from_str(item)
        .map_err(|e| Failure::Error(format!("the item has another shape: {e}")))?;
    let output = solve(item);
    let _ = std::io::stdout().flush();
    serde_json::to_string(&output.map_err(|e| Failure::Error(format!("{e:#}")))?)
        .map_err(|e| Failure::InvalidOutput(format!("what `solve` returned is not JSON: {e}")))
}

pub(crate) mod host {
    use serde_json::{Map, Value, json};

    use super::coevo::host::{calls, types as wit};
    use crate::{
        Chat, Error, Finish, Message, Ran, Reply, ResponseFormat, Result, Run, Status, ToolCall,
        ToolChoice, ToolSpec, Usage,
    };

    pub fn chat(chat: Chat) -> Result<Reply> {
        reply(calls::chat(&request(chat)))
    }

    pub fn chat_many(chats: Vec<Chat>) -> Vec<Result<Reply>> {
        calls::chat_many(&chats.into_iter().map(request).collect::<Vec<_>>())
            .into_iter()
            .map(reply)
            .collect()
    }

    pub fn run(run: Run) -> Result<Ran> {
        let request = wit::RunRequest {
            source: run.source,
            language: run.language,
            stdin: run.stdin,
            files: run.files.into_iter().collect(),
            limits: wit::Limits {
                fuel: run.fuel,
                memory: run.memory,
                seconds: run.seconds,
                output: run.output,
                extra: None,
            },
            extra: None,
        };
        let ran = calls::run(&request).map_err(error)?;
        let status = match ran.status {
            wit::Status::Ok => Status::Ok,
            wit::Status::Error => Status::Error,
            wit::Status::OutOfFuel => Status::OutOfFuel,
            wit::Status::OutOfMemory => Status::OutOfMemory,
            wit::Status::Timeout => Status::Timeout,
            wit::Status::OverBudget => Status::OverBudget,
            wit::Status::InvalidOutput => Status::InvalidOutput,
            wit::Status::Other(word) => Status::Other(word),
        };
        Ok(Ran {
            status,
            stdout: ran.stdout,
            stderr: ran.stderr,
        })
    }

    pub fn tool(name: &str, args: Value) -> Result<Value> {
        json(&calls::tool(name, &args.to_string()).map_err(error)?)
    }

    pub fn note(text: String) {
        calls::note(&text);
    }

    fn json(text: &str) -> Result<Value> {
        serde_json::from_str(text)
            .map_err(|e| Error::Other(format!("the host's JSON cannot be read: {e}")))
    }

    fn error(error: wit::Error) -> Error {
        match error {
            wit::Error::Denied(why) => Error::Denied(why),
            wit::Error::Invalid(why) => Error::Invalid(why),
            wit::Error::Failed(why) => Error::Failed(why),
            wit::Error::Other(why) => Error::Other(why),
        }
    }

    fn request(chat: Chat) -> wit::ChatRequest {
        let extra = extra([
            ("top_p", chat.top_p.map(Value::from)),
            ("tool_choice", chat.tool_choice.map(tool_choice)),
            ("response_format", chat.response_format.map(response_format)),
        ]);
        wit::ChatRequest {
            model: chat.model,
            messages: chat.messages.into_iter().map(message).collect(),
            max_tokens: chat.max_tokens,
            temperature: chat.temperature,
            stop: chat.stop,
            prefill: chat.prefill,
            tools: chat.tools.into_iter().map(tool_spec).collect(),
            extra,
        }
    }

    /// A record's `extra` with those of `fields` that are set, if any is.
    fn extra<const N: usize>(fields: [(&str, Option<Value>); N]) -> Option<String> {
        let set = |(name, value): (&str, Option<Value>)| Some((name.to_owned(), value?));
        let fields: Map<_, _> = fields.into_iter().filter_map(set).collect();
        (!fields.is_empty()).then(|| Value::Object(fields).to_string())
    }

    fn tool_choice(choice: ToolChoice) -> Value {
        match choice {
            ToolChoice::Auto => "auto".into(),
            ToolChoice::None => "none".into(),
            ToolChoice::Required => "required".into(),
            ToolChoice::Name(name) => json!({"name": name}),
        }
    }

    fn response_format(format: ResponseFormat) -> Value {
        let strict = matches!(format, ResponseFormat::StrictSchema(_));
        match format {
            ResponseFormat::JsonObject => json!({"type": "json_object"}),
            ResponseFormat::Schema(schema) | ResponseFormat::StrictSchema(schema) => {
                json!({"type": "json_schema", "name": "reply", "schema": schema, "strict": strict})
            }
        }
    }

    fn message(message: Message) -> wit::Message {
        let image = |image: &crate::Image| json!({"url": image.url, "position": image.position});
        let images: Vec<_> = message.images.iter().map(image).collect();
        wit::Message {
            role: message.role,
            content: message.content,
            tool_calls: message.tool_calls.into_iter().map(tool_call).collect(),
            tool_call_id: message.tool_call_id,
            extra: extra([("images", (!images.is_empty()).then(|| images.into()))]),
        }
    }

    fn tool_call(call: ToolCall) -> wit::ToolCall {
        wit::ToolCall {
            id: call.id,
            name: call.name,
            arguments: call.arguments.to_string(),
            extra: None,
        }
    }

    fn tool_spec(tool: ToolSpec) -> wit::ToolSpec {
        wit::ToolSpec {
            name: tool.name,
            description: tool.description,
            parameters: tool.parameters.to_string(),
            extra: None,
        }
    }

    fn reply(reply: Result<wit::Reply, wit::Error>) -> Result<Reply> {
        let wit::Reply {
            text,
            finish,
            tool_calls,
            usage,
            ..
        } = reply.map_err(error)?;
        let finish = match finish {
            wit::Finish::Stop => Finish::Stop,
            wit::Finish::Length => Finish::Length,
            wit::Finish::ToolCalls => Finish::ToolCalls,
            wit::Finish::Filtered => Finish::Filtered,
            wit::Finish::Other(word) => Finish::Other(word),
        };
        let call =
            |call: wit::ToolCall| Ok(ToolCall::new(call.id, call.name, json(&call.arguments)?));
        let wit::Usage {
            input_tokens,
            output_tokens,
            estimated,
            ..
        } = usage;
        let tool_calls = tool_calls.into_iter().map(call).collect::<Result<_>>()?;
        Ok(Reply {
            text,
            finish,
            tool_calls,
            usage: Usage {
                input_tokens,
                output_tokens,
                estimated,
            },
        })
    }
}
