//! Between messages and tokens.

pub mod reply;
mod template;

use std::path::Path;

use coevo_core::abi::{Message, ToolSpec};
use coevo_core::{Error, Result};
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::checkpoint::{CONFIG, GENERATION, TOKENIZER, TOKENIZER_CONFIG, damaged, read_json};
use crate::failed;
use crate::family::Config;
use template::{Template, token_text};

pub struct Chat {
    tokenizer: Tokenizer,
    template: Template,
    /// The tokens that end a reply. The first is the one that training teaches.
    pub ends: Vec<u32>,
    pub vocabulary: usize,
    context: usize,
    longest_token: usize,
}

pub struct Prompt {
    /// At least one, and fewer than the context holds.
    pub tokens: Vec<u32>,
    pub opens_reasoning: bool,
}

impl Chat {
    pub fn load(folder: &Path, config: &Config) -> Result<Self> {
        let optional = |name| {
            if folder.join(name).exists() {
                read_json(&folder.join(name))
            } else {
                Ok(Value::Null)
            }
        };
        let (path, roles) = (folder.join(TOKENIZER), optional(TOKENIZER_CONFIG)?);
        let mut tokenizer = Tokenizer::from_file(&path).map_err(|error| damaged(&path, error))?;
        tokenizer
            .with_padding(None)
            .with_truncation(None)
            .map_err(failed)?;
        let vocabulary = tokenizer.get_vocab(true);

        let listed = [optional(GENERATION)?, optional(CONFIG)?]
            .into_iter()
            .map(|json| json["eos_token_id"].clone());
        let listed = match listed.into_iter().find(|ids| !ids.is_null()) {
            Some(Value::Array(ids)) => ids,
            id => id.into_iter().collect(),
        };
        let own = token_text(&roles["eos_token"]).and_then(|token| tokenizer.token_to_id(token));
        let ends: Vec<_> = own
            .into_iter()
            .chain(listed.iter().filter_map(|id| id.as_u64()?.try_into().ok()))
            .collect();
        if ends.is_empty() {
            return Err(damaged(
                &folder.join(CONFIG),
                "nothing names the token that ends a reply",
            ));
        } else if vocabulary
            .values()
            .chain(&ends)
            .any(|&id| id as usize >= config.vocabulary)
        {
            return Err(damaged(
                &path,
                format!("it has tokens beyond the model's {}", config.vocabulary),
            ));
        }
        let longest_token = vocabulary.keys().map(String::len).max().unwrap_or(1);
        Ok(Self {
            template: Template::load(folder, &roles)?,
            tokenizer,
            ends,
            vocabulary: config.vocabulary,
            context: config.context,
            longest_token,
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
        // What cannot fit is not worth tokenising.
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
        Err(Error::refused(format!(
            "the prompt has at least {tokens} tokens, and the model's context holds {}",
            self.context
        ))
        .hint("shorten the prompt, or use a model with a longer context"))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self
            .tokenizer
            .encode_fast(text, false)
            .map_err(failed)?
            .get_ids()
            .to_vec())
    }

    /// The text of `tokens[start..]`. Some tokenizers spell a token by what stands before it.
    pub fn decode(&self, tokens: &[u32], start: usize) -> Result<String> {
        let decode = |tokens| self.tokenizer.decode(tokens, true).map_err(failed);
        let lead = start.saturating_sub(1);
        match decode(&tokens[lead..])?.strip_prefix(&decode(&tokens[lead..start])?) {
            Some(text) => Ok(text.into()),
            None => decode(&tokens[start..]),
        }
    }
}
