//! The WIT package's types, and how they map to the kernel's messages.

use coevo_core::abi::{self, HostError};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use bindings::HarnessPre;
pub use bindings::coevo::host::types::*;

use crate::ending::Stop;

mod bindings {
    wasmtime::component::bindgen!({ path: "../../host-abi/wit", world: "harness", exports: { default: async } });
}

pub fn lift_json<T: DeserializeOwned>(json: &str) -> Result<T, HostError> {
    serde_json::from_str(json)
        .map_err(|e| HostError::Invalid(format!("an argument is not the JSON it should be: {e}")))
}

pub fn lift_all<T, U: TryFrom<T, Error = HostError>>(values: Vec<T>) -> Result<Vec<U>, HostError> {
    values.into_iter().map(U::try_from).collect()
}

pub fn lower_result<T, U: From<T>>(result: Result<T, HostError>) -> Result<U, Error> {
    result.map(U::from).map_err(|error| match error {
        HostError::Denied(why) => Error::Denied(why),
        HostError::Invalid(why) => Error::Invalid(why),
        HostError::Failed(why) => Error::Failed(why),
    })
}

/// This release knows no field beyond those of the records.
fn refuse_extra(extra: Option<String>) -> Result<(), HostError> {
    let fields: Map<String, Value> = extra
        .as_deref()
        .map(lift_json)
        .transpose()?
        .unwrap_or_default();
    match fields.keys().next() {
        Some(name) => Err(HostError::Invalid(format!(
            "this release of coevo does not know the field `{name:.100}`"
        ))),
        None => Ok(()),
    }
}

impl TryFrom<ToolCall> for abi::ToolCall {
    type Error = HostError;

    fn try_from(
        ToolCall {
            id,
            name,
            arguments,
            extra,
        }: ToolCall,
    ) -> Result<Self, HostError> {
        refuse_extra(extra)?;
        Ok(Self {
            id,
            name,
            arguments: lift_json(&arguments)?,
        })
    }
}

impl TryFrom<ToolSpec> for abi::ToolSpec {
    type Error = HostError;

    fn try_from(
        ToolSpec {
            name,
            description,
            parameters,
            extra,
        }: ToolSpec,
    ) -> Result<Self, HostError> {
        refuse_extra(extra)?;
        Ok(Self {
            name,
            description,
            parameters: lift_json(&parameters)?,
        })
    }
}

impl TryFrom<Message> for abi::Message {
    type Error = HostError;

    fn try_from(
        Message {
            role,
            content,
            tool_calls,
            tool_call_id,
            extra,
        }: Message,
    ) -> Result<Self, HostError> {
        refuse_extra(extra)?;
        Ok(Self {
            role,
            content,
            tool_calls: lift_all(tool_calls)?,
            tool_call_id,
        })
    }
}

impl TryFrom<ChatRequest> for abi::Chat {
    type Error = HostError;

    fn try_from(request: ChatRequest) -> Result<Self, HostError> {
        let ChatRequest {
            model,
            messages,
            max_tokens,
            temperature,
            stop,
            prefill,
            tools,
            extra,
        } = request;
        refuse_extra(extra)?;
        Ok(Self {
            model,
            messages: lift_all(messages)?,
            max_tokens,
            temperature,
            stop,
            prefill,
            tools: lift_all(tools)?,
        })
    }
}

impl TryFrom<RunRequest> for abi::Run {
    type Error = HostError;

    fn try_from(
        RunRequest {
            source,
            language,
            stdin,
            files,
            limits,
            extra,
        }: RunRequest,
    ) -> Result<Self, HostError> {
        refuse_extra(extra)?;
        let Limits {
            fuel,
            memory,
            seconds,
            output,
            extra,
        } = limits;
        refuse_extra(extra)?;
        let limits = abi::RunLimits {
            fuel,
            memory,
            seconds,
            output,
        };
        Ok(Self {
            source,
            language,
            stdin,
            files: files.into_iter().collect(),
            limits,
        })
    }
}

impl From<abi::Reply> for Reply {
    fn from(
        abi::Reply {
            text,
            finish,
            tool_calls,
            usage,
        }: abi::Reply,
    ) -> Self {
        let finish = match finish {
            abi::Finish::Stop => Finish::Stop,
            abi::Finish::Length => Finish::Length,
            abi::Finish::ToolCalls => Finish::ToolCalls,
            abi::Finish::Filtered => Finish::Filtered,
            abi::Finish::Other(word) => Finish::Other(word),
        };
        let lower = |abi::ToolCall {
                         id,
                         name,
                         arguments,
                     }| ToolCall {
            id,
            name,
            arguments: arguments.to_string(),
            extra: None,
        };
        let abi::Usage {
            input_tokens,
            output_tokens,
            estimated,
        } = usage;
        let usage = Usage {
            input_tokens,
            output_tokens,
            estimated,
            extra: None,
        };
        Self {
            text,
            finish,
            tool_calls: tool_calls.into_iter().map(lower).collect(),
            usage,
            extra: None,
        }
    }
}

impl From<abi::Ran> for Ran {
    fn from(
        abi::Ran {
            status,
            stdout,
            stderr,
        }: abi::Ran,
    ) -> Self {
        let status = match status {
            abi::Status::Ok => Status::Ok,
            abi::Status::Error => Status::Error,
            abi::Status::OutOfFuel => Status::OutOfFuel,
            abi::Status::OutOfMemory => Status::OutOfMemory,
            abi::Status::Timeout => Status::Timeout,
            abi::Status::OverBudget => Status::OverBudget,
            abi::Status::InvalidOutput => Status::InvalidOutput,
        };
        Self {
            status,
            stdout,
            stderr,
            extra: None,
        }
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Error(reason) | Failure::Other(reason) => {
                Self::Failed(abi::Status::Error, reason)
            }
            Failure::OutOfMemory(reason) => Self::Failed(abi::Status::OutOfMemory, reason),
            Failure::InvalidOutput(reason) => Self::Failed(abi::Status::InvalidOutput, reason),
        }
    }
}
