//! The `headers` and `headers_env` settings. A run stores the first, so secrets go in the second.

use std::collections::BTreeMap;

use coevo_core::{Error, Result};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::failure::mentions;

/// These say where a request goes and how its body is read.
const RESERVED: [&str; 5] = [
    "host",
    "connection",
    "content-length",
    "content-type",
    "transfer-encoding",
];
/// Words in the name of a header that holds a secret.
const SECRET_WORDS: [&str; 6] = ["auth", "key", "token", "secret", "password", "cookie"];

/// Reads the `headers` setting. No error repeats a value.
pub fn plain(setting: &BTreeMap<String, String>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (text, value) in setting {
        let header = name(text)?;
        if mentions(text, &SECRET_WORDS) {
            let hint = format!(
                "a run stores its settings, so put the value in an environment variable, and \
                 write `headers_env = {{ {header} = \"MY_VARIABLE\" }}`"
            );
            return Err(
                Error::input(format!("the header `{header}` may hold a secret")).hint(hint),
            );
        }
        let value = HeaderValue::try_from(value).map_err(|_| {
            Error::input(format!("the header `{header}` holds a control character"))
                .hint("write its value on one line")
        })?;
        headers.insert(header, value);
    }
    Ok(headers)
}

/// Reads the name of a header that a setting may add.
pub fn name(text: &str) -> Result<HeaderName> {
    let name = HeaderName::try_from(text).map_err(|_| {
        Error::input("a header's name is malformed")
            .hint("use letters, digits and `-`, as in `headers = { x-title = \"coevo\" }`")
    })?;
    if RESERVED.contains(&name.as_str()) {
        return Err(Error::input(format!("the header `{name}` may not be set"))
            .hint("remove it; coevo sets it"));
    }
    Ok(name)
}
