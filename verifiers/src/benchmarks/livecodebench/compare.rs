//! When the evaluator holds two outputs equal. There is no tolerance.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// Line by line: as text, or as lists of exact decimals.
pub fn same_lines(a: &str, b: &str) -> bool {
    let decimals = |line: &str| {
        line.split_whitespace()
            .map(decimal)
            .collect::<Option<Vec<_>>>()
    };
    let same = |(a, b): (&str, &str)| {
        a.trim() == b.trim() || decimals(a).is_some_and(|a| Some(a) == decimals(b))
    };
    let (a, b) = (a.trim().split('\n'), b.trim().split('\n'));
    a.clone().count() == b.clone().count() && a.zip(b).all(same)
}

/// A decimal's sign, significant digits and exponent.
fn decimal(text: &str) -> Option<(bool, String, i64)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let zeros = digits.len() - digits.trim_end_matches('0').len();
    let exponent = i64::from(exponent.parse::<i32>().ok()?) + zeros as i64 - fraction.len() as i64;
    Some(match digits.trim_matches('0') {
        "" => (false, String::new(), 0),
        significant => (mantissa.starts_with('-'), significant.into(), exponent),
    })
}

/// As Python's `==` on two JSON texts: `1`, `1.0` and `true` are equal, and integers have any length.
pub fn same_json(a: &str, b: &str) -> bool {
    fn both<'a, T: serde::Deserialize<'a>>(a: &'a str, b: &'a str) -> Option<(T, T)> {
        Some((serde_json::from_str(a).ok()?, serde_json::from_str(b).ok()?))
    }
    let number = |text| match str::trim(text) {
        "true" => "1",
        "false" => "0",
        text => text,
    };
    let (a, b) = (number(a), number(b));
    let same = |(a, b): (&&RawValue, &&RawValue)| same_json(a.get(), b.get());
    match b.bytes().next() {
        _ if a == b => true,
        Some(b'[') => both::<Vec<_>>(a, b)
            .is_some_and(|(a, b)| a.len() == b.len() && a.iter().zip(&b).all(same)),
        Some(b'{') => both::<BTreeMap<String, _>>(a, b)
            .is_some_and(|(a, b)| a.keys().eq(b.keys()) && a.values().zip(b.values()).all(same)),
        Some(b'"') => both::<String>(a, b).is_some_and(|(a, b)| a == b),
        _ if [a, b].iter().all(|text| text.contains(['.', 'e', 'E'])) => {
            both::<f64>(a, b).is_some_and(|(a, b)| a == b)
        }
        _ => decimal(a).is_some_and(|a| Some(a) == decimal(b)),
    }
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
