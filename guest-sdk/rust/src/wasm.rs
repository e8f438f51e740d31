//! The bindings behind the SDK. Only `harness!` may name them.
#![allow(missing_docs)]

use std::fmt::Display;
use std::io::Write;

use serde::Serialize;
use serde::de::DeserializeOwned;

wit_bindgen::generate!({ world: "harness", pub_export_macro: true, export_macro_name: "export_harness" });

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
    use serde_json::Value;

    use super::coevo::host::{calls, types as wit};
    use crate::{
        Chat, Error, Finish, Message, Ran, Reply, Result, Run, Status, ToolCall, ToolSpec, Usage,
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

    pub fn run(
        Run {
            source,
            language,
            stdin,
            files,
            fuel,
            memory,
            seconds,
            output,
        }: Run,
    ) -> Result<Ran> {
        let (files, limits) = (
            files.into_iter().collect(),
            wit::Limits {
                fuel,
                memory,
                seconds,
                output,
                extra: None,
            },
        );
        let ran = calls::run(&wit::RunRequest {
            source,
            language,
            stdin,
            files,
            limits,
            extra: None,
        })
        .map_err(error)?;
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

    fn request(
        Chat {
            model,
            messages,
            max_tokens,
            temperature,
            stop,
            prefill,
            tools,
        }: Chat,
    ) -> wit::ChatRequest {
        let call = |ToolCall {
                        id,
                        name,
                        arguments,
                    }| wit::ToolCall {
            id,
            name,
            arguments: arguments.to_string(),
            extra: None,
        };
        let message = |Message {
                           role,
                           content,
                           tool_calls,
                           tool_call_id,
                       }| {
            let tool_calls = tool_calls.into_iter().map(call).collect();
            wit::Message {
                role,
                content,
                tool_calls,
                tool_call_id,
                extra: None,
            }
        };
        let tool = |ToolSpec {
                        name,
                        description,
                        parameters,
                    }| wit::ToolSpec {
            name,
            description,
            parameters: parameters.to_string(),
            extra: None,
        };
        let (messages, tools) = (
            messages.into_iter().map(message).collect(),
            tools.into_iter().map(tool).collect(),
        );
        wit::ChatRequest {
            model,
            messages,
            max_tokens,
            temperature,
            stop,
            prefill,
            tools,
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
