//! One entry of a task's `[services]`.

use std::collections::BTreeMap;
use std::fmt;

use coevo_core::{Error, Result};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A service in its long form. The short one is its URL.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct ServiceSettings {
    pub url: String,
    /// The variable whose key is sent as a bearer token.
    pub api_key_env: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The variables that hold secret headers, by the header's name.
    pub headers_env: BTreeMap<String, String>,
    /// The most requests in flight.
    pub concurrency: usize,
    /// Seconds to wait for one reply.
    pub timeout: f64,
    /// Seconds for which an outage is waited out.
    pub patience: f64,
}

impl Default for ServiceSettings {
    fn default() -> Self {
        Self {
            url: String::new(),
            api_key_env: None,
            headers: BTreeMap::new(),
            headers_env: BTreeMap::new(),
            concurrency: 8,
            timeout: 60.0,
            patience: 30.0,
        }
    }
}

impl ServiceSettings {
    pub(super) fn check_ranges(&self) -> Result<()> {
        let fault = if !(1..=4096).contains(&self.concurrency) {
            "`concurrency` is not from 1 to 4096"
        } else if !(0.001..=86_400.0).contains(&self.timeout) {
            "`timeout` is not from 0.001 to 86400 seconds"
        } else if !(0.0..=604_800.0).contains(&self.patience) {
            "`patience` is not from 0 to 604800 seconds"
        } else {
            return Ok(());
        };
        Err(Error::input(fault).hint("change it, or remove it to take the default"))
    }
}

impl<'de> Deserialize<'de> for ServiceSettings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UrlOrTable)
    }
}

struct UrlOrTable;

impl<'de> Visitor<'de> for UrlOrTable {
    type Value = ServiceSettings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a URL, or a table with `url`")
    }

    fn visit_str<E>(self, url: &str) -> Result<ServiceSettings, E> {
        Ok(ServiceSettings {
            url: url.into(),
            ..ServiceSettings::default()
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ServiceSettings, A::Error> {
        // This is the derived function, which `remote` keeps apart from the trait's.
        ServiceSettings::deserialize(MapAccessDeserializer::new(map))
    }
}
