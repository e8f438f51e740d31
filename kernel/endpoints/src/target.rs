//! A model's settings, checked and resolved into an address, a kind of server and a key.

use std::net::IpAddr;

use coevo_core::gateway::{CONCURRENCY, bare_name};
use coevo_core::service::model::{ModelSettings, ModelSource};
use coevo_core::{Error, Result};
use reqwest::Url;

use crate::key::{self, Key};
use crate::server::{ANTHROPIC, OPENAI, Server, Vendor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    OpenAi,
    Anthropic,
}

/// Vendors limit each account's rate, so they get fewer requests at once than a server of one's own.
const VENDOR_CONCURRENCY: usize = 32;

/// Fields of a request's body that `extra` may not replace.
const OWN_FIELDS: [&str; 5] = ["model", "messages", "stream", "tools", "n"];

/// Reads an environment variable. A blank one is unset.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Target {
    pub settings: ModelSettings,
    /// The name that the server knows.
    pub model: String,
    pub base: Url,
    pub server: Server,
    /// An error where a key is needed and missing. That matters only once the model is called.
    pub key: Result<Option<Key>>,
}

impl Target {
    pub fn new(settings: &ModelSettings, environment: Environment) -> Result<Self> {
        let about =
            |error: Error| error.context(format_args!("the model `{}`", bare_name(&settings.name)));
        let ModelSource::Endpoint {
            protocol,
            model,
            base_url: named_url,
        } = ModelSource::parse(&settings.name)?
        else {
            return Err(about(
                Error::input("it is not an endpoint")
                    .hint("start its name with `openai/` or `anthropic/`"),
            ));
        };
        let protocol = if protocol == "anthropic" {
            Protocol::Anthropic
        } else {
            Protocol::OpenAi
        };
        check(settings).map_err(about)?;
        let base = named_url
            .map_or_else(|| usual_url(protocol, environment), |url| base_url(&url))
            .map_err(about)?;
        let server = Server::choose(protocol, settings.server.as_deref(), &base).map_err(about)?;
        let variables =
            key::variables(settings.api_key_env.as_deref(), &base, environment).map_err(about)?;
        let required = settings.api_key_env.is_some() || Vendor::at(&base).is_some();
        let key = Key::read(&variables, required, environment).map_err(about);
        Ok(Self {
            settings: settings.clone(),
            model,
            base,
            server,
            key,
        })
    }

    /// The model's name for messages.
    pub fn name(&self) -> &str {
        bare_name(&self.settings.name)
    }

    pub fn key(&self) -> Option<&Key> {
        self.key.as_ref().ok()?.as_ref()
    }

    pub fn concurrency(&self) -> usize {
        let usual = if Vendor::at(&self.base).is_some() {
            VENDOR_CONCURRENCY
        } else {
            CONCURRENCY
        };
        self.settings.concurrency.unwrap_or(usual)
    }

    /// The base URL without its final `/v1`.
    pub fn root(&self) -> &str {
        self.base
            .as_str()
            .trim_end_matches('/')
            .trim_end_matches("/v1")
    }

    /// The URL of `route`. By each protocol's custom, only an OpenAI base URL holds the version.
    pub fn url(&self, route: &str) -> String {
        match self.server {
            Server::Anthropic => format!("{}/v1/{route}", self.root()),
            _ => format!("{}/{route}", self.base.as_str().trim_end_matches('/')),
        }
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.base.host_str().unwrap_or_default();
        host == "localhost"
            || host
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

/// Reads a base URL. Its errors never repeat `text`, which may hold a secret.
pub fn base_url(text: &str) -> Result<Url> {
    let example = "write it like `http://127.0.0.1:8000/v1`";
    let text = text
        .trim()
        .trim_end_matches('/')
        .trim_end_matches("/chat/completions")
        .trim_end_matches("/messages");
    let url = Url::parse(text)
        .map_err(|why| Error::input(format!("its base URL is malformed: {why}")).hint(example))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(
            Error::input("its base URL starts with neither `http://` nor `https://`").hint(example),
        );
    }
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        return Err(Error::input("its base URL holds a user name, a password or a query")
            .hint("a run stores its URLs, so put the key in an environment variable and name that in `api_key_env`"));
    }
    Ok(url)
}

/// Where a model goes when its name has no URL.
fn usual_url(protocol: Protocol, environment: Environment) -> Result<Url> {
    let (vendor, path) = match protocol {
        Protocol::OpenAi => (OPENAI, "/v1"),
        Protocol::Anthropic => (ANTHROPIC, ""),
    };
    match vendor
        .url_variables
        .iter()
        .find_map(|variable| Some((variable, environment(variable)?)))
    {
        Some((variable, url)) => {
            base_url(&url).map_err(|error| error.context(format_args!("from `{variable}`")))
        }
        None => base_url(&format!("https://{}{path}", vendor.host)),
    }
}

/// Checks the settings that only endpoints have.
fn check(settings: &ModelSettings) -> Result<()> {
    if settings
        .concurrency
        .is_some_and(|most| !(1..=65_536).contains(&most))
    {
        return Err(Error::input("`concurrency` is out of range").hint("make it from 1 to 65536"));
    }
    if settings
        .timeout
        .is_some_and(|seconds| !(0.001..=86_400.0).contains(&seconds))
    {
        return Err(
            Error::input("`timeout` is out of range").hint("make it from 0.001 to 86400 seconds")
        );
    }
    if settings.adapter.is_some() || settings.precision.is_some() {
        return Err(Error::input("`adapter` and `precision` apply only to local models")
            .hint("remove them; to use an adapter, load it in the server and give its name as the model's"));
    }
    match OWN_FIELDS
        .iter()
        .find(|field| settings.extra.contains_key(**field))
    {
        Some(field) => {
            Err(Error::input(format!("`extra` may not set `{field}`"))
                .hint("remove it; coevo sets it"))
        }
        None => Ok(()),
    }
}
