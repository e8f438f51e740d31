//! A model's settings, checked and resolved into a protocol, an address and a key.

use coevo_core::gateway::{CONCURRENCY, bare_name};
use coevo_core::service::model::{ModelSettings, ModelSource};
use coevo_core::{Error, Result};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName};

use crate::headers;
use crate::key::{self, Key, Vendor};
use crate::protocols::{self, PROTOCOLS, Protocol};

/// Vendors limit each account's rate, so they get fewer requests at once than other servers do.
pub const VENDOR_CONCURRENCY: usize = 32;

/// Reads an environment variable. A blank one is unset.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Target {
    pub settings: ModelSettings,
    pub protocol: &'static dyn Protocol,
    /// The name that the server knows the model by.
    pub model: String,
    pub base: Url,
    /// The `headers` setting.
    pub headers: HeaderMap,
    /// An error where one is needed and missing. That matters only once the model is called.
    pub credentials: Result<Credentials>,
}

#[derive(Clone)]
pub struct Credentials {
    pub key: Option<Key>,
    /// The secrets that `headers_env` names.
    pub headers: Vec<(HeaderName, Key)>,
}

impl Target {
    pub fn new(settings: &ModelSettings, environment: Environment) -> Result<Self> {
        let name = bare_name(&settings.name);
        let name_model = |error: Error| error.context(format_args!("the model `{name}`"));
        let source = ModelSource::parse(&settings.name)?;
        let mut target = Self::resolve(source, settings, environment).map_err(name_model)?;
        target.credentials = target.credentials.map_err(name_model);
        Ok(target)
    }

    fn resolve(
        source: ModelSource,
        settings: &ModelSettings,
        environment: Environment,
    ) -> Result<Self> {
        let ModelSource::Endpoint {
            protocol,
            model,
            base_url: url_in_name,
        } = source
        else {
            return Err(not_an_endpoint());
        };
        let protocol = protocols::find(&protocol).ok_or_else(not_an_endpoint)?;
        check(settings, protocol)?;
        let base = match url_in_name {
            Some(url) => base_url(&url)?,
            None => default_url(protocol, environment)?,
        };
        protocol.check(settings)?;
        let variables = key::variables(settings.api_key_env.as_deref(), &base, environment)?;
        let needs_key = settings.api_key_env.is_some() || Vendor::at(&base).is_some();
        let mut secret_headers = Vec::new();
        for (name, variable) in &settings.headers_env {
            key::check_variable(variable, "headers_env", &base, environment)?;
            secret_headers.push((headers::name(name)?, variable.as_str()));
        }
        let read_credentials = || {
            let key = Key::read(&variables, needs_key, environment)?;
            let mut headers = Vec::new();
            for (name, variable) in secret_headers {
                let secret = Key::read(&[variable], true, environment)?;
                headers.extend(secret.map(|secret| (name, secret)));
            }
            Ok(Credentials { key, headers })
        };
        Ok(Self {
            headers: headers::plain(&settings.headers)?,
            credentials: read_credentials(),
            settings: settings.clone(),
            protocol,
            model,
            base,
        })
    }

    /// The model's name for messages.
    pub fn name(&self) -> &str {
        bare_name(&self.settings.name)
    }

    pub fn key(&self) -> Option<&Key> {
        self.credentials.as_ref().ok()?.key.as_ref()
    }

    pub fn header_secrets(&self) -> impl Iterator<Item = &Key> {
        let headers = self.credentials.iter().flat_map(|all| &all.headers);
        headers.map(|(_, secret)| secret)
    }

    /// The key and the secret headers.
    pub fn secrets(&self) -> impl Iterator<Item = &Key> {
        self.key().into_iter().chain(self.header_secrets())
    }

    /// `text` with every secret masked.
    pub fn scrubbed(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for key in self.secrets() {
            key.scrub(&mut text);
        }
        text
    }

    pub fn concurrency(&self) -> usize {
        match self
            .settings
            .concurrency
            .or(self.protocol.concurrency(self))
        {
            Some(concurrency) => concurrency,
            None if self.is_vendor() => VENDOR_CONCURRENCY,
            None => CONCURRENCY,
        }
    }

    /// The token limit that is sent for a request that has none.
    pub fn default_max_tokens(&self) -> Option<u32> {
        let room_to_reason = self.settings.reasoning_tokens.unwrap_or(0);
        let limit = self.protocol.default_max_tokens()?;
        Some(limit.saturating_add(room_to_reason))
    }

    /// The base URL without its final `/v1`.
    pub fn root(&self) -> &str {
        self.base
            .as_str()
            .trim_end_matches('/')
            .trim_end_matches("/v1")
    }

    /// Whether the base URL is a hosted service's own address.
    pub fn is_vendor(&self) -> bool {
        Vendor::at(&self.base).is_some()
    }
}

fn not_an_endpoint() -> Error {
    let prefixes: Vec<_> = PROTOCOLS
        .iter()
        .map(|protocol| format!("`{}/`", protocol.prefix()))
        .collect();
    Error::input("it is not an endpoint")
        .hint(format!("start its name with {}", prefixes.join(" or ")))
}

/// Reads a base URL. Its errors never repeat `text`, which may hold a secret.
pub fn base_url(text: &str) -> Result<Url> {
    let mut text = text.trim().trim_end_matches('/');
    // Users often paste the whole URL of a request.
    for protocol in PROTOCOLS {
        for path in protocol.chat_paths() {
            text = text.trim_end_matches(path);
        }
    }
    parse_url(text)
}

/// Reads a URL that a run may store. Its errors never repeat `text`, which may hold a secret.
pub fn parse_url(text: &str) -> Result<Url> {
    let example = "write it like `http://127.0.0.1:8000/v1`";
    let url = Url::parse(text)
        .map_err(|why| Error::input(format!("its base URL is malformed: {why}")).hint(example))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(
            Error::input("its base URL starts with neither `http://` nor `https://`").hint(example),
        );
    }
    if let Some(hint) = PROTOCOLS
        .iter()
        .find_map(|protocol| protocol.better_url(&url))
    {
        return Err(Error::input("its base URL is of an API that coevo does not speak").hint(hint));
    }
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        let hint = "a run stores its URLs, so put the key in an environment variable and name \
                    that in `api_key_env`";
        return Err(
            Error::input("its base URL holds a user name, a password or a query").hint(hint),
        );
    }
    Ok(url)
}

/// Where a model goes when its name has no URL.
fn default_url(protocol: &dyn Protocol, environment: Environment) -> Result<Url> {
    for variable in protocol.url_variables() {
        if let Some(url) = environment(variable) {
            return base_url(&url)
                .map_err(|error| error.context(format_args!("from `{variable}`")));
        }
    }
    base_url(protocol.default_url())
}

/// Checks the numbers that say how a server is called.
pub fn check_ranges(settings: &ModelSettings) -> Result<()> {
    if let Some(concurrency) = settings.concurrency
        && !(1..=65_536).contains(&concurrency)
    {
        return Err(Error::input("`concurrency` is out of range").hint("make it from 1 to 65536"));
    }
    if let Some(seconds) = settings.timeout
        && !(0.001..=86_400.0).contains(&seconds)
    {
        return Err(
            Error::input("`timeout` is out of range").hint("make it from 0.001 to 86400 seconds")
        );
    }
    if let Some(seconds) = settings.patience
        && !(0.0..=604_800.0).contains(&seconds)
    {
        return Err(
            Error::input("`patience` is out of range").hint("make it from 0 to 604800 seconds")
        );
    }
    Ok(())
}

/// Checks the settings that every endpoint has.
fn check(settings: &ModelSettings, protocol: &dyn Protocol) -> Result<()> {
    check_ranges(settings)?;
    if settings.adapter.is_some() || settings.precision.is_some() {
        let hint = "remove them, and leave out `--adapter`; to use an adapter, load it in the \
                    server and give its name as the model's";
        return Err(
            Error::input("`adapter` and `precision` apply only to local models").hint(hint),
        );
    }
    for &field in protocol.reserved_fields() {
        if settings.extra.contains_key(field) {
            return Err(Error::input(format!("`extra` may not set `{field}`"))
                .hint("remove it; coevo sets it"));
        }
    }
    Ok(())
}
