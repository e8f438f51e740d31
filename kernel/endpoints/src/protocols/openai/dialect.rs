//! The kinds of server that speak OpenAI's protocol, each with small differences.

use coevo_core::{Error, Result, text};
use reqwest::Url;

use super::{DEEPSEEK, GEMINI, OPENAI, OPENROUTER};
use crate::target::Target;

const OLLAMA_PORT: u16 = 11434;
const AZURE_DOMAINS: [&str; 3] = [
    ".openai.azure.com",
    ".services.ai.azure.com",
    ".cognitiveservices.azure.com",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Any server that is not one of the others.
    Generic,
    OpenAi,
    Azure,
    Vllm,
    LlamaCpp,
    Ollama,
    DeepSeek,
    Gemini,
    OpenRouter,
}

/// The values of the `server` setting.
const NAMES: [(&str, Dialect); 9] = [
    ("generic", Dialect::Generic),
    ("openai", Dialect::OpenAi),
    ("azure", Dialect::Azure),
    ("vllm", Dialect::Vllm),
    ("llama.cpp", Dialect::LlamaCpp),
    ("ollama", Dialect::Ollama),
    ("deepseek", Dialect::DeepSeek),
    ("gemini", Dialect::Gemini),
    ("openrouter", Dialect::OpenRouter),
];

impl Dialect {
    /// Reads the `server` setting.
    pub fn parse(setting: &str) -> Result<Self> {
        match NAMES.iter().find(|(name, _)| *name == setting) {
            Some((_, dialect)) => Ok(*dialect),
            None => Err(Error::input(format!("`{setting}` is not a kind of server"))
                .hint(text::suggest(setting, NAMES.map(|(name, _)| name)))),
        }
    }

    /// The dialect that the settings name, or else the one that the base URL suggests.
    pub fn of(target: &Target) -> Self {
        if let Some(setting) = &target.settings.server
            && let Ok(dialect) = Self::parse(setting)
        {
            return dialect;
        }
        match &target.base {
            base if OPENAI.owns(base) => Self::OpenAi,
            base if DEEPSEEK.owns(base) => Self::DeepSeek,
            base if GEMINI.owns(base) => Self::Gemini,
            base if OPENROUTER.owns(base) => Self::OpenRouter,
            base if is_azure(base) => Self::Azure,
            base if base.port() == Some(OLLAMA_PORT) => Self::Ollama,
            _ => Self::Generic,
        }
    }
}

pub fn is_azure(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    AZURE_DOMAINS.iter().any(|domain| host.ends_with(domain))
}
