//! JSON that holds guests' and models' output.

use coevo_core::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// `value` as indented JSON that is safe to print on a terminal.
pub fn pretty(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string_pretty(value)
        .map_err(|e| Error::outage(format!("cannot write JSON: {e}")))?;
    // JSON escapes the control characters below a space. A terminal also acts on those from DEL up.
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    Ok(escaped)
}

/// Reads JSON that coevo wrote, in which a guest's output may lie deeper than parsers allow.
pub fn parse_deep<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.disable_recursion_limit();
    T::deserialize(&mut parser)
}
