//! Which key goes to which address, and keeping it out of everything that comes back.
//!
//! A task file can name any URL. So a vendor's usual variable goes only to that vendor, or to the
//! base URL that the user's own environment names.

use coevo_core::{Error, Result};
use reqwest::Url;
use serde_json::Value;

use crate::server::{VENDORS, Vendor};
use crate::target::{Environment, base_url};

const MASK: &str = "[key]";

/// A secret. It has neither `Debug` nor `Serialize`, so nothing prints or stores it by accident.
#[derive(Clone)]
pub struct Key {
    pub variable: String,
    pub secret: String,
}

/// The variables that may hold the key for `base`, best first. `named` is `api_key_env`.
pub fn variables<'a>(
    named: Option<&'a str>,
    base: &Url,
    environment: Environment,
) -> Result<Vec<&'a str>> {
    let trusts = |vendor: &Vendor| {
        let mut urls = vendor
            .url_variables
            .iter()
            .filter_map(|variable| environment(variable));
        vendor.owns(base) || urls.any(|url| base_url(&url).is_ok_and(|url| url == *base))
    };
    let Some(named) = named else {
        let others = VENDORS
            .iter()
            .filter(|vendor| !vendor.owns(base) && trusts(vendor));
        return Ok(Vendor::at(base)
            .into_iter()
            .chain(others)
            .flat_map(|v| v.key_variables)
            .copied()
            .collect());
    };

    let is_name = !named.is_empty() && named.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let looks_secret =
        named.len() >= 24 && named.contains(char::is_lowercase) && environment(named).is_none();
    if !is_name || looks_secret {
        return Err(
            Error::input("`api_key_env` is not the name of an environment variable")
                .hint("put the key in a variable, and give that variable's name, such as `MY_KEY`"),
        );
    }
    match VENDORS
        .iter()
        .find(|vendor| vendor.key_variables.contains(&named))
    {
        Some(vendor) if !trusts(vendor) => {
            let other_way = vendor
                .url_variables
                .first()
                .map(|url| format!(", or set `{url}` to that URL"));
            Err(Error::input(format!("`{named}` goes only to {}, not to {base}", vendor.host)).hint(format!(
                "if you trust that server, copy the key to another variable and name it in `api_key_env`{}",
                other_way.unwrap_or_default()
            )))
        }
        _ => Ok(vec![named]),
    }
}

impl Key {
    /// The key in the first of `variables` that is set.
    pub fn read(
        variables: &[&str],
        required: bool,
        environment: Environment,
    ) -> Result<Option<Self>> {
        let read = |variable: &&str| {
            Some(Self {
                variable: (*variable).into(),
                secret: environment(variable)?.trim().into(),
            })
        };
        match (variables.iter().find_map(read), variables.first()) {
            (Some(key), _) if !key.secret.chars().all(|c| c.is_ascii_graphic()) => {
                Err(Error::input(format!(
                    "`{}` holds a space or a character that no key has",
                    key.variable
                ))
                .hint("copy the key again, with nothing around it"))
            }
            (None, Some(variable)) if required => {
                Err(Error::input(format!("`{variable}` is not set"))
                    .hint(format!("run `export {variable}=...` with your key")))
            }
            (key, _) => Ok(key),
        }
    }

    /// Masks the key in `text`. A placeholder such as `none` or `anything` is also an ordinary
    /// word, and stays.
    pub fn scrub(&self, text: &mut String) {
        let is_word =
            self.secret.len() < 16 && self.secret.chars().all(|c| c.is_ascii_alphabetic());
        if self.secret.len() >= 8 && !is_word && text.contains(&self.secret) {
            *text = text.replace(&self.secret, MASK);
        }
    }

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
}
