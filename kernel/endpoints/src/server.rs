//! The kinds of server, and the vendors that run them.

use crate::target::Protocol;
use coevo_core::{Error, Result, text};
use reqwest::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    /// Any other server of the OpenAI protocol.
    Generic,
    OpenAi,
    Vllm,
    LlamaCpp,
    Ollama,
    DeepSeek,
    Gemini,
    OpenRouter,
    Anthropic,
}

/// The values of the `server` setting.
const NAMES: [(&str, Server); 8] = [
    ("generic", Server::Generic),
    ("openai", Server::OpenAi),
    ("vllm", Server::Vllm),
    ("llama.cpp", Server::LlamaCpp),
    ("ollama", Server::Ollama),
    ("deepseek", Server::DeepSeek),
    ("gemini", Server::Gemini),
    ("openrouter", Server::OpenRouter),
];

const OLLAMA_PORT: u16 = 11434;

impl Server {
    /// The server that the settings name, or else the one that `base` suggests.
    pub fn choose(protocol: Protocol, named: Option<&str>, base: &Url) -> Result<Self> {
        match (protocol, named) {
            (Protocol::Anthropic, None) => Ok(Self::Anthropic),
            (Protocol::Anthropic, Some(_)) => {
                Err(Error::input("`server` applies only to `openai/` models")
                    .hint("remove `server`"))
            }
            (Protocol::OpenAi, Some(named)) => {
                match NAMES.iter().find(|(name, _)| *name == named) {
                    Some((_, server)) => Ok(*server),
                    None => Err(Error::input(format!("`{named}` is not a kind of server"))
                        .hint(text::suggest(named, NAMES.map(|(name, _)| name)))),
                }
            }
            (Protocol::OpenAi, None) => Ok(match Vendor::at(base) {
                Some(vendor) if vendor.server != Self::Anthropic => vendor.server,
                _ if base.port() == Some(OLLAMA_PORT) => Self::Ollama,
                _ => Self::Generic,
            }),
        }
    }

    /// Whether the server continues a final assistant message, whatever model it serves.
    pub fn prefills(self) -> bool {
        matches!(
            self,
            Self::Vllm | Self::LlamaCpp | Self::DeepSeek | Self::Anthropic
        )
    }
}

/// A company's service, and the environment variables that its own clients read.
pub struct Vendor {
    pub server: Server,
    pub host: &'static str,
    pub key_variables: &'static [&'static str],
    pub url_variables: &'static [&'static str],
}

pub const OPENAI: Vendor = Vendor {
    server: Server::OpenAi,
    host: "api.openai.com",
    key_variables: &["OPENAI_API_KEY"],
    url_variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
};

pub const ANTHROPIC: Vendor = Vendor {
    server: Server::Anthropic,
    host: "api.anthropic.com",
    key_variables: &["ANTHROPIC_API_KEY"],
    url_variables: &["ANTHROPIC_BASE_URL"],
};

pub const VENDORS: &[Vendor] = &[
    OPENAI,
    ANTHROPIC,
    Vendor {
        server: Server::DeepSeek,
        host: "api.deepseek.com",
        key_variables: &["DEEPSEEK_API_KEY"],
        url_variables: &[],
    },
    Vendor {
        server: Server::Gemini,
        host: "generativelanguage.googleapis.com",
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        url_variables: &[],
    },
    Vendor {
        server: Server::OpenRouter,
        host: "openrouter.ai",
        key_variables: &["OPENROUTER_API_KEY"],
        url_variables: &[],
    },
];

impl Vendor {
    /// The vendor whose own address `base` is.
    pub fn at(base: &Url) -> Option<&'static Self> {
        VENDORS.iter().find(|vendor| vendor.owns(base))
    }

    pub fn owns(&self, base: &Url) -> bool {
        base.scheme() == "https" && base.port().is_none() && base.host_str() == Some(self.host)
    }
}
