//! The WIT package's types, and how they map to the kernel's messages.
//!
//! As in the component model, to lift a value is to take it from the guest, and to lower one is to
//! give it to the guest.

use coevo_core::abi::{self, HostError};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use bindings::HarnessPre;
pub use bindings::coevo::host::types::*;

use crate::ending::Stop;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../host-abi/wit",
        world: "harness",
        exports: { default: async },
    });
}

pub fn lift_json<T: DeserializeOwned>(json: &str) -> Result<T, HostError> {
    serde_json::from_str(json)
        .map_err(|e| HostError::Invalid(format!("an argument is not the JSON it should be: {e}")))
}

pub fn lift_all<T, U: TryFrom<T, Error = HostError>>(values: Vec<T>) -> Result<Vec<U>, HostError> {
    values.into_iter().map(U::try_from).collect()
}

pub fn lower_result<T, U: From<T>>(result: Result<T, HostError>) -> Result<U, Error> {
    result.map(U::from).map_err(Error::from)
}

/// The fields of a record's `extra` that have not been taken yet.
struct Extra(Map<String, Value>);

impl Extra {
    fn lift(extra: Option<String>) -> Result<Self, HostError> {
        extra
            .map_or(Ok(Map::new()), |json| lift_json(&json))
            .map(Self)
    }

    fn take<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T, HostError> {
        let Some(value) = self.0.remove(name) else {
            return Ok(T::default());
        };
        serde_json::from_value(value).map_err(|e| {
            HostError::Invalid(format!("`{name}` is malformed: {:.200}", e.to_string()))
        })
    }

    /// Refuses any field that is left. An option from a later release must not be dropped in silence.
    fn refuse_the_rest(self) -> Result<(), HostError> {
        match self.0.keys().next() {
            Some(name) => Err(HostError::Invalid(format!(
                "this release of coevo does not know the field `{name:.100}`"
            ))),
            None => Ok(()),
        }
    }
}

fn refuse_extra(extra: Option<String>) -> Result<(), HostError> {
    Extra::lift(extra)?.refuse_the_rest()
}

impl TryFrom<ToolCall> for abi::ToolCall {
    type Error = HostError;

    fn try_from(call: ToolCall) -> Result<Self, HostError> {
        refuse_extra(call.extra)?;
        Ok(Self {
            id: call.id,
            name: call.name,
            arguments: lift_json(&call.arguments)?,
        })
    }
}

impl TryFrom<ToolSpec> for abi::ToolSpec {
    type Error = HostError;

    fn try_from(tool: ToolSpec) -> Result<Self, HostError> {
        refuse_extra(tool.extra)?;
        Ok(Self {
            name: tool.name,
            description: tool.description,
            parameters: lift_json(&tool.parameters)?,
        })
    }
}

impl TryFrom<Message> for abi::Message {
    type Error = HostError;

    fn try_from(message: Message) -> Result<Self, HostError> {
        let mut extra = Extra::lift(message.extra)?;
        let images = extra.take("images")?;
        extra.refuse_the_rest()?;
        Ok(Self {
            images,
            role: message.role,
            content: message.content,
            tool_calls: lift_all(message.tool_calls)?,
            tool_call_id: message.tool_call_id,
        })
    }
}

impl TryFrom<ChatRequest> for abi::Chat {
    type Error = HostError;

    fn try_from(request: ChatRequest) -> Result<Self, HostError> {
        let mut extra = Extra::lift(request.extra)?;
        let chat = Self {
            model: request.model,
            messages: lift_all(request.messages)?,
            max_tokens: request.max_tokens,
            temperature: request.temperature,
            stop: request.stop,
            prefill: request.prefill,
            tools: lift_all(request.tools)?,
            top_p: extra.take("top_p")?,
            tool_choice: extra.take("tool_choice")?,
            response_format: extra.take("response_format")?,
        };
        extra.refuse_the_rest()?;
        Ok(chat)
    }
}

impl TryFrom<Limits> for abi::RunLimits {
    type Error = HostError;

    fn try_from(limits: Limits) -> Result<Self, HostError> {
        refuse_extra(limits.extra)?;
        Ok(Self {
            fuel: limits.fuel,
            memory: limits.memory,
            seconds: limits.seconds,
            output: limits.output,
        })
    }
}

impl TryFrom<RunRequest> for abi::Run {
    type Error = HostError;

    fn try_from(request: RunRequest) -> Result<Self, HostError> {
        refuse_extra(request.extra)?;
        Ok(Self {
            source: request.source,
            language: request.language,
            stdin: request.stdin,
            files: request.files.into_iter().collect(),
            limits: request.limits.try_into()?,
        })
    }
}

impl TryFrom<ServiceRequest> for abi::ServiceRequest {
    type Error = HostError;

    fn try_from(request: ServiceRequest) -> Result<Self, HostError> {
        refuse_extra(request.extra)?;
        Ok(Self {
            service: request.service,
            method: request.method,
            path: request.path,
            query: request.query,
            headers: request.headers.into_iter().collect(),
            body: request.body,
        })
    }
}

impl From<abi::ServiceReply> for ServiceReply {
    fn from(reply: abi::ServiceReply) -> Self {
        Self {
            status: reply.status,
            headers: reply.headers.into_iter().collect(),
            text: reply.text,
            extra: None,
        }
    }
}

impl From<HostError> for Error {
    fn from(error: HostError) -> Self {
        match error {
            HostError::Denied(why) => Self::Denied(why),
            HostError::Invalid(why) => Self::Invalid(why),
            HostError::Failed(why) => Self::Failed(why),
        }
    }
}

impl From<abi::ToolCall> for ToolCall {
    fn from(call: abi::ToolCall) -> Self {
        Self {
            id: call.id,
            name: call.name,
            arguments: call.arguments.to_string(),
            extra: None,
        }
    }
}

impl From<abi::Reply> for Reply {
    fn from(reply: abi::Reply) -> Self {
        let finish = match reply.finish {
            abi::Finish::Stop => Finish::Stop,
            abi::Finish::Length => Finish::Length,
            abi::Finish::ToolCalls => Finish::ToolCalls,
            abi::Finish::Filtered => Finish::Filtered,
            abi::Finish::Other(word) => Finish::Other(word),
        };
        let usage = Usage {
            input_tokens: reply.usage.input_tokens,
            output_tokens: reply.usage.output_tokens,
            estimated: reply.usage.estimated,
            extra: None,
        };
        Self {
            text: reply.text,
            finish,
            tool_calls: reply.tool_calls.into_iter().map(ToolCall::from).collect(),
            usage,
            extra: None,
        }
    }
}

impl From<abi::Ran> for Ran {
    fn from(ran: abi::Ran) -> Self {
        let status = match ran.status {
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
            stdout: ran.stdout,
            stderr: ran.stderr,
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
