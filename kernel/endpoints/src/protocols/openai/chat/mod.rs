//! The Chat Completions API.

mod request;
mod response;
mod stream;

pub use request::body;
pub use response::completion;
pub use stream::PartialCompletion;

pub const PATH: &str = "/chat/completions";

/// The token limit has two names, and some servers accept only one of them.
pub const MAX_TOKENS: &str = "max_tokens";
pub const MAX_COMPLETION_TOKENS: &str = "max_completion_tokens";

/// The field of a message or a tool call in which Gemini puts its signature.
const EXTRA_CONTENT: &str = "extra_content";
/// The field in which DeepSeek and others put the reasoning.
const REASONING_CONTENT: &str = "reasoning_content";
/// The field in which OpenRouter puts a provider's signed reasoning.
const REASONING_DETAILS: &str = "reasoning_details";
