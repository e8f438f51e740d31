//! Compares a program's output with the expected one, as the official evaluator does.
//!
//! There is no tolerance: numbers are compared as exact decimals.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

/// Whether each line of `actual` equals that of `expected`, as text or as a list of decimals.
pub fn same_lines(actual: &str, expected: &str) -> bool {
    let actual = actual.trim().split('\n');
    let expected = expected.trim().split('\n');
    actual.clone().count() == expected.clone().count()
        && actual.zip(expected).all(|(a, b)| same_line(a, b))
}

fn same_line(a: &str, b: &str) -> bool {
    let decimals = |line: &str| -> Option<Vec<Decimal>> {
        line.split_whitespace().map(Decimal::parse).collect()
    };
    a.trim() == b.trim() || decimals(a).is_some_and(|a| Some(a) == decimals(b))
}

/// A number of any length, in a form that every spelling of it shares. The default is zero.
#[derive(Default, PartialEq)]
struct Decimal {
    is_negative: bool,
    /// They neither start nor end with a zero.
    digits: String,
    /// The power of ten that the digits are multiplied by.
    exponent: i64,
}

impl Decimal {
    fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = digits.trim_matches('0');
        if significant.is_empty() {
            return Some(Self::default());
        }
        let trailing_zeros = digits.len() - digits.trim_end_matches('0').len();
        Some(Self {
            is_negative: mantissa.starts_with('-'),
            digits: significant.into(),
            exponent: exponent + trailing_zeros as i64 - fraction.len() as i64,
        })
    }
}

/// Python's `==` on two JSON texts: `1`, `1.0` and `true` are equal, and integers have any length.
///
/// It recurses only as deep as `expected` is nested, whatever a program returns.
pub fn same_json(actual: &str, expected: &str) -> bool {
    let a = boolean_as_number(actual.trim());
    let b = boolean_as_number(expected.trim());
    if a == b {
        return true;
    }
    let same = |(a, b): (&&RawValue, &&RawValue)| same_json(a.get(), b.get());
    let is_float = |text: &str| text.contains(['.', 'e', 'E']);
    match b.bytes().next() {
        Some(b'[') => parse_both::<Vec<_>>(a, b)
            .is_some_and(|(a, b)| a.len() == b.len() && a.iter().zip(&b).all(same)),
        Some(b'{') => parse_both::<BTreeMap<String, _>>(a, b)
            .is_some_and(|(a, b)| a.keys().eq(b.keys()) && a.values().zip(b.values()).all(same)),
        Some(b'"') => parse_both::<String>(a, b).is_some_and(|(a, b)| a == b),
        _ if is_float(a) && is_float(b) => parse_both::<f64>(a, b).is_some_and(|(a, b)| a == b),
        _ => Decimal::parse(a).is_some_and(|a| Some(a) == Decimal::parse(b)),
    }
}

fn boolean_as_number(json: &str) -> &str {
    match json {
        "true" => "1",
        "false" => "0",
        other => other,
    }
}

fn parse_both<'a, T: Deserialize<'a>>(a: &'a str, b: &'a str) -> Option<(T, T)> {
    Some((serde_json::from_str(a).ok()?, serde_json::from_str(b).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_text_or_exact_decimals() {
        for (a, b) in [
            ("YES \r\nNO\n\n", "YES\nNO"),
            ("1.50  2", "1.5 2.0"),
            ("1e3 -0", "1000 0"),
        ] {
            assert!(same_lines(a, b), "{a} {b}");
        }
        let long = ("50000000000000000000001", "50000000000000000000000");
        for (a, b) in [
            ("yes", "YES"),
            ("1 2", "1\n2"),
            ("a  b", "a b"),
            ("0.3333333", "0.33333333"),
            ("", "0"),
            long,
        ] {
            assert!(!same_lines(a, b), "{a} {b}");
        }
    }

    #[test]
    fn results_are_equal_as_in_python() {
        for (a, b) in [
            ("[1, [2.0]]", "[true,[2]]"),
            (r#""\u00e9""#, "\"é\""),
            ("1e-05", "0.00001"),
            (r#"{"a": 1}"#, r#"{"a":1}"#),
        ] {
            assert!(same_json(a, b), "{a} {b}");
        }
        let long = ("50000000000000000000001", "50000000000000000000000");
        for (a, b) in [
            ("[1, 2]", "[2,1]"),
            ("\"1\"", "1"),
            ("null", "0"),
            ("[]", "[0]"),
            ("1, which", "1"),
            long,
        ] {
            assert!(!same_json(a, b), "{a} {b}");
        }
    }
}
