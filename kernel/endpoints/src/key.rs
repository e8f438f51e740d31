//! Everything that keeps an API key secret. No other module can read one.
//!
//! 1. **Where a key may go:** [`variables`]. A task file can name any URL, so a vendor's variable
//!    goes only to that vendor, or to the base URL that the user's own environment names.
//! 2. **How it leaves:** [`Key::header`]. The client in `http` that sends the header follows no
//!    redirect. A Tinker model's key goes to the SDK's process instead, through [`Key::for_sdk`].
//! 3. **What comes back:** a server may repeat the key. Replies pass through
//!    [`Key::scrub_completion`], and the text of errors and logs through [`Key::scrub`].
//!
//! `tinker`, and each module in `protocols`, declares its [`Vendor`]s as constants.

use std::sync::Arc;

use coevo_core::abi::Finish;
use coevo_core::service::model::Completion;
use coevo_core::{Error, Result};
use reqwest::Url;
use reqwest::header::{HeaderValue, InvalidHeaderValue};
use serde_json::Value;

use crate::protocols::PROTOCOLS;
use crate::target::{Environment, base_url};
use crate::tinker;

const MASK: &str = "[key]";
/// A shorter key is a placeholder, such as `none`, and masking it would damage ordinary text.
const MIN_KEY_LENGTH: usize = 8;
/// So is a shorter key that has only letters, such as `anything`.
const MIN_ALPHABETIC_KEY_LENGTH: usize = 16;
/// From this length on, an `api_key_env` that names no variable is probably a key itself.
const SUSPICIOUS_NAME_LENGTH: usize = 24;

/// A hosted service, and the environment variables that its own clients read.
pub struct Vendor {
    pub host: &'static str,
    pub key_variables: &'static [&'static str],
    /// The variables with which a user sends this vendor's key to another address.
    pub url_variables: &'static [&'static str],
}

impl Vendor {
    fn all() -> impl Iterator<Item = &'static Self> {
        let of_protocols = PROTOCOLS.iter().flat_map(|protocol| protocol.vendors());
        of_protocols.chain([&tinker::VENDOR])
    }

    /// The vendor whose own address `base` is.
    pub fn at(base: &Url) -> Option<&'static Self> {
        Self::all().find(|vendor| vendor.owns(base))
    }

    pub fn owns(&self, base: &Url) -> bool {
        base.scheme() == "https" && base.port().is_none() && base.host_str() == Some(self.host)
    }

    /// Whether the user's environment names `base` as this vendor's address.
    fn is_redirected_to(&self, base: &Url, environment: Environment) -> bool {
        self.url_variables
            .iter()
            .filter_map(|variable| environment(variable))
            .any(|url| base_url(&url).is_ok_and(|url| url == *base))
    }
}

/// The variables whose key may be sent to `base`, best first.
pub fn variables<'a>(
    api_key_env: Option<&'a str>,
    base: &Url,
    environment: Environment,
) -> Result<Vec<&'a str>> {
    if let Some(variable) = api_key_env {
        check_variable(variable, "api_key_env", base, environment)?;
        return Ok(vec![variable]);
    }
    let redirected = Vendor::all().filter(|vendor| vendor.is_redirected_to(base, environment));
    let vendors = Vendor::at(base).into_iter().chain(redirected);
    Ok(vendors
        .flat_map(|vendor| vendor.key_variables)
        .copied()
        .collect())
}

/// Checks that the secret in `variable`, which `setting` names, may be sent to `base`.
pub fn check_variable(
    variable: &str,
    setting: &str,
    base: &Url,
    environment: Environment,
) -> Result<()> {
    check_is_name(variable, setting, environment)?;
    check_destination(variable, base, environment)
}

/// Refuses a key that was written in place of a variable's name, without repeating it.
fn check_is_name(variable: &str, setting: &str, environment: Environment) -> Result<()> {
    let is_name_character = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_name = !variable.is_empty() && variable.chars().all(is_name_character);
    let looks_like_key = variable.len() >= SUSPICIOUS_NAME_LENGTH
        && variable.contains(char::is_lowercase)
        && environment(variable).is_none();
    if !is_name || looks_like_key {
        return Err(Error::input(format!(
            "`{setting}` is not the name of an environment variable"
        ))
        .hint("put the key in a variable, and give that variable's name, such as `MY_KEY`"));
    }
    Ok(())
}

/// Refuses to send a vendor's variable to an address that only the task file names.
fn check_destination(variable: &str, base: &Url, environment: Environment) -> Result<()> {
    let Some(vendor) = Vendor::all().find(|vendor| vendor.key_variables.contains(&variable)) else {
        return Ok(());
    };
    if vendor.owns(base) || vendor.is_redirected_to(base, environment) {
        return Ok(());
    }
    let mut hint = String::from(
        "if you trust that server, copy the key to another variable and name it in `api_key_env`",
    );
    if let Some(url_variable) = vendor.url_variables.first() {
        hint += &format!(", or set `{url_variable}` to that URL");
    }
    let host = vendor.host;
    Err(Error::input(format!("`{variable}` goes only to {host}, not to {base}")).hint(hint))
}

/// How a protocol carries a key: in the header `name`, after `prefix`.
pub struct KeyHeader {
    /// In lower case.
    pub name: &'static str,
    pub prefix: &'static str,
}

/// A secret. It has neither `Debug` nor `Serialize`, so nothing prints or stores it by accident.
#[derive(Clone)]
pub struct Key {
    /// The environment variable that it came from.
    pub variable: String,
    /// `Bearer ` or `Basic `, if the variable starts with one.
    scheme: String,
    secret: String,
}

impl Key {
    /// The key in the first of `variables` that is set.
    pub fn read(
        variables: &[&str],
        required: bool,
        environment: Environment,
    ) -> Result<Option<Self>> {
        for &variable in variables {
            let Some(value) = environment(variable) else {
                continue;
            };
            let secret = value.trim();
            let token = without_scheme(secret);
            if !token.chars().all(|c| c.is_ascii_graphic()) {
                let cause = format!("`{variable}` holds a space or a character that no key has");
                return Err(Error::input(cause).hint("copy the key again, with nothing around it"));
            }
            return Ok(Some(Self {
                variable: variable.into(),
                scheme: secret[..secret.len() - token.len()].into(),
                secret: token.into(),
            }));
        }
        match variables.first() {
            Some(variable) if required => Err(Error::input(format!("`{variable}` is not set"))
                .hint(format!("run `export {variable}=...` with your key"))),
            _ => Ok(None),
        }
    }

    /// The value of a header that carries the key after `prefix`, unless it has a scheme of its own.
    /// It is marked so that `Debug` hides it.
    pub fn header(&self, prefix: &str) -> Result<HeaderValue, InvalidHeaderValue> {
        let prefix = if self.scheme.is_empty() {
            prefix
        } else {
            &self.scheme
        };
        let mut value = HeaderValue::try_from(format!("{prefix}{}", self.secret))?;
        value.set_sensitive(true);
        Ok(value)
    }

    /// The key itself, for a vendor's SDK to send.
    pub fn for_sdk(self) -> String {
        self.secret
    }

    fn is_placeholder(&self) -> bool {
        let is_word = self.secret.chars().all(|c| c.is_ascii_alphabetic());
        let length = self.secret.len();
        length < MIN_KEY_LENGTH || (is_word && length < MIN_ALPHABETIC_KEY_LENGTH)
    }

    /// Masks the key wherever it occurs in `text`.
    pub fn scrub(&self, text: &mut String) {
        if !self.is_placeholder() && text.contains(&self.secret) {
            *text = text.replace(&self.secret, MASK);
        }
    }

    /// Masks the key in every string of `value`, the names of fields included.
    pub fn scrub_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.scrub(text),
            Value::Array(values) => values.iter_mut().for_each(|value| self.scrub_json(value)),
            Value::Object(fields) => {
                for (mut name, mut value) in std::mem::take(fields) {
                    self.scrub(&mut name);
                    self.scrub_json(&mut value);
                    fields.insert(name, value);
                }
            }
            _ => {}
        }
    }

    /// Masks the key in every part of `completion` that the server wrote.
    pub fn scrub_completion(&self, completion: &mut Completion) {
        self.scrub(&mut completion.reasoning);
        self.scrub(&mut completion.reply.text);
        if let Some(turn) = &mut completion.vendor_turn {
            self.scrub_json(&mut Arc::make_mut(turn).data);
        }
        if let Finish::Other(reason) = &mut completion.reply.finish {
            self.scrub(reason);
        }
        for call in &mut completion.reply.tool_calls {
            self.scrub(&mut call.id);
            self.scrub(&mut call.name);
            self.scrub_json(&mut call.arguments);
        }
    }
}

fn without_scheme(value: &str) -> &str {
    let mut schemes = ["Bearer ", "Basic "].into_iter();
    let token = schemes.find_map(|scheme| value.strip_prefix(scheme));
    token.unwrap_or(value)
}
