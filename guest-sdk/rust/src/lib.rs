//! Write a coevo harness in Rust: one function and one macro.
//!
//! ```
//! use coevo_sdk as coevo;
//!
//! fn solve(item: serde_json::Value) -> coevo::Result<String> {
//!     coevo::complete(format!("Answer briefly: {}", item["question"]))
//! }
//!
//! coevo::harness!(solve);
//! # fn main() {}
//! ```
//!
//! Build it as a `cdylib` for `wasm32-wasip2`. On any other target, host calls go to a
//! [`testing::FakeHost`], so `cargo test` works as usual.
#![warn(missing_docs)]

mod chat;
mod error;
#[cfg(not(target_arch = "wasm32"))]
mod faults;
mod run;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod wasm;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use chat::{
    Chat, Finish, Image, Message, Reply, ResponseFormat, ToolCall, ToolChoice, ToolSpec, Usage,
};
pub use error::{Error, Result};
pub use run::{Ran, Run, Status};
#[cfg(not(target_arch = "wasm32"))]
use testing::host;
#[cfg(target_arch = "wasm32")]
use wasm::host;

/// The text of the executor's reply to `prompt`. [`Chat`] has the options.
pub fn complete(prompt: impl Into<String>) -> Result<String> {
    Ok(Chat::new(prompt).send()?.text)
}

/// The texts of the executor's replies to `prompts`, which are asked side by side.
pub fn complete_many(prompts: impl IntoIterator<Item = impl Into<String>>) -> Result<Vec<String>> {
    chat_many(prompts.into_iter().map(Chat::new))
        .into_iter()
        .map(|reply| Ok(reply?.text))
        .collect()
}

/// Asks for replies side by side, and gives them in order.
pub fn chat_many(chats: impl IntoIterator<Item = Chat>) -> Vec<Result<Reply>> {
    host::chat_many(chats.into_iter().collect())
}

/// Calls a tool that the task granted. `args` must serialise as a JSON object.
pub fn tool<T: DeserializeOwned>(name: &str, args: impl Serialize) -> Result<T> {
    let args = serde_json::to_value(args)
        .map_err(|e| Error::Invalid(format!("an argument is not JSON: {e}")))?;
    serde_json::from_value(host::tool(name, args)?)
        .map_err(|e| Error::Failed(format!("the result of `{name}` has another shape: {e}")))
}

/// Adds a line to the trace.
pub fn note(text: impl std::fmt::Display) {
    host::note(text.to_string());
}

/// Exports a function as the harness's `solve`.
///
/// It takes any item that serde can read, and returns a `Result` of any output that serde can write
/// and any error that can be displayed. As in `serde_json`, NaN and infinity are written as null.
#[macro_export]
macro_rules! harness {
    ($solve:path) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            struct CoevoHarness;
            impl $crate::wasm::Guest for CoevoHarness {
                fn solve(json: String) -> ::core::result::Result<String, $crate::wasm::Failure> {
                    $crate::wasm::answer(&json, $solve)
                }
            }
    $crate::wasm::export_harness!(CoevoHarness with_types_in $crate::wasm);
        };
        #[cfg(not(target_arch = "wasm32"))]
        const _: () = {
            let _ = $solve;
        };
    };
}
