//! Turning messages into tokens and tokens into text, with the checkpoint's template and tokenizer.

mod calls;
pub mod completion;
pub mod reply;
mod template;

use std::path::Path;

use coevo_core::abi::{Message, ToolSpec};
use coevo_core::{Error, Result};
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::checkpoint::{CONFIG, GENERATION, TOKENIZER, TOKENIZER_CONFIG};
use crate::failed;
use crate::family::Config;
use crate::files::{damaged, read_json};
use template::{Template, token_text};

pub struct Chat {
    tokenizer: Tokenizer,
    template: Template,
    /// The tokens that end a reply. The first is the one that training teaches.
    pub eos_tokens: Vec<u32>,
    pub vocabulary: usize,
    pub context: usize,
    /// Whether the context is as long as it is because of a sliding window.
    window_limits_context: bool,
    /// The bytes in the longest token's text.
    longest_token: usize,
}

pub struct Prompt {
    /// At least one, and fewer than the context holds.
    pub tokens: Vec<u32>,
    /// Whether the prompt ends inside a `<think>` section.
    pub opens_reasoning: bool,
}

/// What a model can take.
struct Capacity {
    vocabulary: usize,
    context: usize,
    window_limits_context: bool,
}

impl Chat {
    pub fn load(folder: &Path, config: &Config) -> Result<Self> {
        let capacity = Capacity {
            vocabulary: config.vocabulary,
            context: config.context,
            window_limits_context: config.traits.sliding_window == Some(config.context),
        };
        Self::load_within(folder, capacity)
    }

    /// For a model on a server, which may have any architecture. Its `context` is that of the
    /// folder's configuration, unless the server gives one.
    pub fn load_for_server(folder: &Path, context: Option<usize>) -> Result<Self> {
        let config = read_optional_json(&folder.join(CONFIG))?;
        // A model that also reads images has a section for its language model.
        let text_config = config.get("text_config").unwrap_or(&config);
        let configured = text_config["max_position_embeddings"].as_u64();
        let configured = configured.and_then(|tokens| usize::try_from(tokens).ok());
        let capacity = Capacity {
            vocabulary: usize::MAX,
            context: context.or(configured).unwrap_or(usize::MAX),
            window_limits_context: false,
        };
        Self::load_within(folder, capacity)
    }

    fn load_within(folder: &Path, capacity: Capacity) -> Result<Self> {
        let tokenizer_config = read_optional_json(&folder.join(TOKENIZER_CONFIG))?;
        let path = folder.join(TOKENIZER);
        let mut tokenizer = Tokenizer::from_file(&path).map_err(|error| damaged(&path, error))?;
        tokenizer
            .with_padding(None)
            .with_truncation(None)
            .map_err(failed)?;
        let eos_tokens = eos_tokens(folder, &tokenizer, &tokenizer_config)?;
        let vocabulary = tokenizer.get_vocab(true);
        let mut ids = vocabulary.values().chain(&eos_tokens);
        if ids.any(|&id| id as usize >= capacity.vocabulary) {
            let why = format!("it has tokens beyond the model's {}", capacity.vocabulary);
            return Err(damaged(&path, why));
        }
        Ok(Self {
            template: Template::load(folder, &tokenizer_config)?,
            tokenizer,
            eos_tokens,
            vocabulary: capacity.vocabulary,
            context: capacity.context,
            window_limits_context: capacity.window_limits_context,
            longest_token: vocabulary.keys().map(String::len).max().unwrap_or(1),
        })
    }

    pub fn prompt(
        &self,
        messages: &[Message],
        tools: &[ToolSpec],
        prefill: &str,
        thinking: Option<bool>,
    ) -> Result<Prompt> {
        let text = self.template.render(messages, tools, thinking)? + prefill;
        // This lower bound on the tokens refuses a huge prompt before any time goes to encoding it.
        self.check_length(text.len() / self.longest_token)?;
        let tokens = self.encode(&text)?;
        self.check_length(tokens.len())?;
        if tokens.is_empty() {
            return Err(Error::refused("the prompt is empty"));
        }
        Ok(Prompt {
            tokens,
            opens_reasoning: reply::opens_reasoning(&text),
        })
    }

    /// Refuses `tokens` tokens unless there is room for one more.
    pub fn check_length(&self, tokens: usize) -> Result<()> {
        if tokens < self.context {
            return Ok(());
        }
        let context = self.context;
        let mut cause = format!(
            "the prompt has at least {tokens} tokens, and the model's context holds {context}"
        );
        if self.window_limits_context {
            cause += ", because coevo does not go beyond its sliding window";
        }
        Err(Error::refused(cause).hint("shorten the prompt, or use a model with a longer context"))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.tokenizer.encode_fast(text, false).map_err(failed)?;
        Ok(encoding.get_ids().to_vec())
    }

    /// The text of `tokens[start..]`. Some tokenizers drop the leading space of the first token
    /// that they decode, so the token before `start` is decoded too, and its text then removed.
    pub fn decode(&self, tokens: &[u32], start: usize) -> Result<String> {
        let decode = |tokens| self.tokenizer.decode(tokens, true).map_err(failed);
        let previous = start.saturating_sub(1);
        let with_previous = decode(&tokens[previous..])?;
        match with_previous.strip_prefix(&decode(&tokens[previous..start])?) {
            Some(text) => Ok(text.into()),
            None => decode(&tokens[start..]),
        }
    }
}

/// The file's JSON, or null if there is no such file.
fn read_optional_json(path: &Path) -> Result<Value> {
    if path.exists() {
        read_json(path)
    } else {
        Ok(Value::Null)
    }
}

/// The tokenizer's own end token, and then those that the model's configuration lists.
fn eos_tokens(folder: &Path, tokenizer: &Tokenizer, tokenizer_config: &Value) -> Result<Vec<u32>> {
    let mut tokens = Vec::new();
    if let Some(text) = token_text(&tokenizer_config["eos_token"]) {
        tokens.extend(tokenizer.token_to_id(text));
    }
    let mut listed = read_optional_json(&folder.join(GENERATION))?["eos_token_id"].clone();
    if listed.is_null() {
        listed = read_optional_json(&folder.join(CONFIG))?["eos_token_id"].clone();
    }
    let ids = match listed {
        Value::Array(ids) => ids,
        id => vec![id],
    };
    tokens.extend(ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
    if tokens.is_empty() {
        let why = "nothing names the token that ends a reply";
        return Err(damaged(&folder.join(CONFIG), why));
    }
    Ok(tokens)
}
