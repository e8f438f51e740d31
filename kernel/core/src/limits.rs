//! What a guest may reach, and how much it may use.

use std::fmt;
use std::time::Duration;

use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize};

use crate::abi::RunLimits;

/// `[grants]`: everything that a guest can reach, by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    pub models: Vec<String>,
    pub tools: Vec<String>,
}

impl Default for Grants {
    fn default() -> Self {
        Self {
            models: vec!["executor".into()],
            tools: Vec::new(),
        }
    }
}

/// `[limits]`: the budget of one item, solvers and tools included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub fuel: u64,
    /// Bytes.
    #[serde(deserialize_with = "size")]
    pub memory: u64,
    /// The guest's own time, never its wait for a model.
    #[serde(deserialize_with = "seconds")]
    pub seconds: f64,
    /// Model requests, solvers and tool calls, together.
    pub calls: u64,
    /// Input and output tokens, cached replies too.
    pub tokens: u64,
    /// Bytes of the returned value, standard output and standard error, together.
    #[serde(deserialize_with = "size")]
    pub output: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            fuel: 50_000_000_000,
            memory: 256 << 20,
            seconds: 60.0,
            calls: 16,
            tokens: 32_000,
            output: 1 << 20,
        }
    }
}

impl Limits {
    /// The whole of the fuel and time.
    pub fn allowance(&self) -> Allowance {
        Allowance {
            fuel: self.fuel,
            time: Duration::try_from_secs_f64(self.seconds.max(0.0))
                .unwrap_or(YEAR)
                .min(YEAR),
        }
    }

    /// The limits of a solver or tool that runs for a guest with `left` to spend. `asked` can
    /// only lower them, and they allow no host calls.
    #[must_use]
    pub fn nested(&self, left: Allowance, asked: RunLimits) -> Self {
        let lower = |most: u64, asked: Option<u64>| asked.map_or(most, |asked| asked.min(most));
        let seconds = left.time.as_secs_f64();
        Self {
            fuel: lower(left.fuel, asked.fuel),
            memory: lower(self.memory, asked.memory),
            seconds: asked
                .seconds
                .map_or(seconds, |asked| asked.max(0.0).min(seconds)),
            calls: 0,
            tokens: 0,
            output: lower(self.output, asked.output),
        }
    }
}

/// The longest time limit: long enough to mean none, short enough to add to a clock.
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// An amount of fuel and time: what a guest has left, or what something used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub fuel: u64,
    pub time: Duration,
}

/// Reads a size such as `256MiB`, `1 GB` or `4096`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size: Result<bytesize::ByteSize, _> = text.trim().parse();
    size.map(|size| size.0)
        .map_err(|_| format!("`{text}` is not a size such as \"256MiB\""))
}

/// Deserialises a number of bytes, or a size such as `"256MiB"`.
pub fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    struct Size;
    impl Visitor<'_> for Size {
        type Value = u64;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a number of bytes, or a size such as \"256MiB\"")
        }

        fn visit_u64<E: de::Error>(self, bytes: u64) -> Result<u64, E> {
            Ok(bytes)
        }

        fn visit_i64<E: de::Error>(self, bytes: i64) -> Result<u64, E> {
            bytes
                .try_into()
                .map_err(|_| E::invalid_value(de::Unexpected::Signed(bytes), &self))
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<u64, E> {
            parse_size(text).map_err(E::custom)
        }
    }
    deserializer.deserialize_any(Size)
}

/// Deserialises a finite number of seconds above zero.
pub fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        seconds if seconds.is_finite() && seconds > 0.0 => Ok(seconds),
        seconds => Err(de::Error::custom(format!(
            "`{seconds}` is not a number of seconds above 0"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_solver_never_gets_more_than_its_caller_has_left() {
        let left = Allowance {
            fuel: 10,
            time: Duration::from_secs(2),
        };
        let greedy = RunLimits {
            fuel: Some(u64::MAX),
            memory: Some(u64::MAX),
            seconds: Some(f64::INFINITY),
            output: None,
        };
        let nested = Limits::default().nested(left, greedy);
        assert_eq!(
            (nested.fuel, nested.memory, nested.seconds, nested.calls),
            (10, 256 << 20, 2.0, 0)
        );
        let odd = RunLimits {
            seconds: Some(f64::NAN),
            fuel: Some(3),
            ..RunLimits::default()
        };
        let nested = Limits::default().nested(left, odd);
        assert_eq!((nested.fuel, nested.seconds), (3, 0.0));
    }
}
