//! The one number that a reply states, as models write numbers in prose and in LaTeX.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Amount;
use crate::reply::{self, Conclusion, Found};
use crate::value::regex;

/// The text of a pattern, and what replaces it.
type Rewrite = (&'static str, &'static str);

/// What must be told apart before Unicode's normalisation makes it alike.
const BEFORE_NORMALISING: &[Rewrite] = &[
    (r"[⁰¹²³⁴-⁹⁻]+", "^$0"),
    (r"([0-9])([¼-¾⅐-⅞])", "$1 $2"),
    // A narrow space or LaTeX's between digits parts thousands.
    (
        r"([0-9])(?:[\u{a0}\u{2009}\u{202f}]|\\[,! ])([0-9]{3})",
        "$1,$2",
    ),
    (
        r"(,[0-9]{3})(?:[\u{a0}\u{2009}\u{202f}]|\\[,! ])([0-9]{3})",
        "$1,$2",
    ),
    (r"[，、]", ", "),
    (r"\{,\}|,\\!|٬", ","),
    (r"٫", "."),
];
/// LaTeX and Markdown, turned into plain text.
const MARKUP: &[Rewrite] = &[
    (r"[−–]", "-"),
    (r"(?i)\n\s*(or|maybe|perhaps)\b", " $1"),
    (r"⁄", "/"),
    (r"\^\{?\\circ\}?", "°"),
    (r"\\(?:text|math|mbox|operatorname)[a-z]*\{([^{}]*)\}", "$1"),
    (r"\\pi", "π"),
    (r"\\sqrt|\bsqrt", "√"),
    (r"\\(?:times|cdot)", "×"),
    (r"\\approx|≈", "="),
    (r"([0-9]) ?(\\[dt]?frac)", "$1 $2"),
    (
        r"\\[dt]?frac(?:\{([^{}]*)\}\{([^{}]*)\}|([0-9])([0-9]))",
        "$1$3/$2$4",
    ),
    (r"\^\{([^{}]*)\}", "^$1"),
    // The exponent of a unit.
    (r"(\p{L})\^-?[0-9]+", "$1"),
    (r"\\(?:left|right|quad|[()\[\],;: ])", " "),
    (r"\\?\$|\*\*|`", ""),
    (r"\\%", "%"),
    // A remark in brackets after a number, unless it offers another.
    (r"\((or|maybe|perhaps) ([^()]*)\)", "$1 $2"),
    (r"([0-9][^0-9()=+×*/\n-]{0,30}?) \([^()]*\)", "$1"),
];

static QUANTITY: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?x)
        (?P<sign> -[€£¥₹]? )?
        (?P<digits> [0-9]+(?:[.,:/][0-9]+)* | \.[0-9]+ )
        (?: \ (?P<fraction> [0-9]+/[0-9]+ ) )?
        (?: (?:[eE] | \ *[×x*]\ *10\^) (?P<exponent> [-+]?[0-9]+ ) | \^ (?P<power> -?[0-9]+ ) )?
        (?: \ * (?P<scale> (?i: thousand | million | billion | trillion ) | 百万 | [万萬亿億] ) )?",
    )
});

/// The number that `text` states: in its conclusion, or else last of all.
pub fn amount(text: &str) -> Found<Amount> {
    let text = with_plain_digits(text);
    let Some(conclusion) = conclusion(&text) else {
        return read(&text, Position::Anywhere);
    };
    let found = match &conclusion.statement {
        None => read_enclosed(&conclusion.text),
        Some(statement) if opens_with_result(statement, &conclusion.text) => {
            read(statement, Position::Concluding)
        }
        Some(_) => read(&conclusion.text, Position::Anywhere),
    };
    if found == Found::Nothing && !conclusion.is_binding {
        return read(&text, Position::Anywhere);
    }
    found
}

/// The conclusion of `text`, which may be marked as in GSM8K, or be a first line in bold.
fn conclusion(text: &str) -> Option<Conclusion> {
    static RESULT: LazyLock<Regex> = LazyLock::new(|| regex(r"^[\s*$€£−-]*\.?[0-9]"));
    static HEADING: LazyLock<Regex> = LazyLock::new(|| regex(r"^[\s*]*[0-9]+[.)] +\S"));
    static BOLD_LINE: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^\s*\*\*[$€£−-]*[0-9][0-9.,/]*(?: ?[\p{L}%]+)?\*\*\.?\s*\n"));
    let result = match text.rsplit_once(super::MARKER) {
        Some((_, rest)) if RESULT.is_match(rest) && !HEADING.is_match(rest) => rest,
        _ if BOLD_LINE.is_match(text) => text,
        _ => return Conclusion::of(text),
    };
    Conclusion::of(result).or(Some(Conclusion::starting(result)))
}

/// The number in a box or a tag, where every sign is a mathematical one.
fn read_enclosed(text: &str) -> Found<Amount> {
    static FORMULA: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"[0-9]!|[<>≤≥]|\\(?:overline|[lg]eq?\b)|[0-9] *[-+] *[a-z]\b|\b[a-z] *[-+] *[0-9]")
    });
    static SPACED_SIGN: LazyLock<Regex> = LazyLock::new(|| regex(r"^\s*- +"));
    if FORMULA.is_match(text.rsplit('=').next().unwrap_or(text)) {
        return Found::Several;
    }
    read(&SPACED_SIGN.replace(text, "-"), Position::Concluding)
}

/// Whether the `statement` that starts `text` gives the result, and not the first step to it.
fn opens_with_result(statement: &str, text: &str) -> bool {
    static RESULT: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^\W*(?:\w *= *|about |approximately )?\W*[0-9][^=]*$"));
    static STEPS: LazyLock<Regex> = LazyLock::new(|| regex(r"(?s)^1[.)] .*\n[\s*]*2[.)] "));
    RESULT.is_match(&without_markup(statement)) && !STEPS.is_match(text)
}

fn without_markup(text: &str) -> String {
    static REWRITES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| compile(MARKUP));
    rewrite(text, &REWRITES)
}

/// `text` up to a number in bold in its last sentence, unless the rest offers another.
fn up_to_emphasis(text: &str) -> &str {
    static BOLD: LazyLock<Regex> =
        LazyLock::new(|| regex(r"\*\*[^*\n:]*[0-9][^*\n:]*\*\*( \p{L}[^*.=\n]*)[.!]?\s*$"));
    static TURN: LazyLock<Regex> = LazyLock::new(|| regex(r"\b(?:or|maybe|so|is|are|leaves?)\b"));
    match BOLD.captures(text).and_then(|found| found.get(1)) {
        Some(rest) if !TURN.is_match(rest.as_str()) => &text[..rest.start()],
        _ => text,
    }
}

fn compile(rewrites: &[Rewrite]) -> Vec<(Regex, &'static str)> {
    rewrites
        .iter()
        .map(|(from, to)| (regex(from), *to))
        .collect()
}

fn rewrite(text: &str, rewrites: &[(Regex, &str)]) -> String {
    let mut text = text.to_owned();
    for (pattern, replacement) in rewrites {
        text = pattern.replace_all(&text, *replacement).into();
    }
    text
}

/// `text` with the digits of every script as ASCII's.
fn with_plain_digits(text: &str) -> String {
    static REWRITES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| compile(BEFORE_NORMALISING));
    static FOREIGN_DIGIT: LazyLock<Regex> = LazyLock::new(|| regex(r"[\p{Nd}--0-9]"));
    // Unicode keeps each script's ten digits in a row, from zero up.
    let value = |found: &Captures| {
        let code = found[0].chars().next().map_or(0, u32::from);
        let lower = (0..code).rev().map_while(char::from_u32);
        let below = lower.take_while(|c| FOREIGN_DIGIT.is_match(c.encode_utf8(&mut [0; 4])));
        (below.count() % 10).to_string()
    };
    let text = reply::plain(&rewrite(text, &REWRITES));
    FOREIGN_DIGIT.replace_all(&text, value).into()
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// A conclusion that starts with a number states that one, and explains it afterwards.
    Concluding,
    Anywhere,
}

/// A number in its line.
struct Quantity<'a> {
    /// Unset for a date, a time, or a part of a formula such as `2π`.
    amount: Option<Amount>,
    before: &'a str,
    /// Its own bytes.
    length: usize,
    after: &'a str,
}

/// The number that the last line with one states.
fn read(text: &str, position: Position) -> Found<Amount> {
    let text = without_markup(up_to_emphasis(text));
    for line in text.lines().rev() {
        let mut sides = line.rsplit('=').map(quantities);
        if let Some(all) = sides.find(|all| !all.is_empty()) {
            return choose(&all, position);
        }
    }
    Found::Nothing
}

/// The one of `all` that is stated, unless its neighbour is offered as well.
fn choose(all: &[Quantity<'_>], position: Position) -> Found<Amount> {
    let has_letters = |text: &str| text.contains(char::is_alphabetic);
    let leads = position == Position::Concluding && !has_letters(all[0].before);
    let chosen = if leads { &all[0] } else { &all[all.len() - 1] };
    let pair = if leads {
        all.first_chunk()
    } else {
        all.last_chunk()
    };
    if let Some([first, second]) = pair {
        let is_bare = leads || !(has_letters(first.before) || has_letters(second.after));
        let differ = first.amount.map(|it| it.value) != second.amount.map(|it| it.value);
        if is_sum(first, second) || (differ && are_both_offered(first, second, is_bare)) {
            return Found::Several;
        }
    }
    chosen.amount.map_or(Found::Several, Found::One)
}

/// The text between two numbers of one line.
fn gap<'a>(first: &Quantity<'a>, second: &Quantity<'a>) -> &'a str {
    second.before[first.before.len() + first.length..].trim()
}

/// Whether the two are joined by a dash or an operator: a range, or a sum that is not worked out.
fn is_sum(first: &Quantity<'_>, second: &Quantity<'_>) -> bool {
    ["-", "~", "+", "×", "*", "/", "÷", "\\div"].contains(&gap(first, second))
}

/// As in "12 or 13" and "12 to 13". In a line that `is_bare`, a comma or a space is enough.
fn are_both_offered(first: &Quantity<'_>, second: &Quantity<'_>, is_bare: bool) -> bool {
    static HEDGE: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?ix) ^.{0,20}? (?: \b(?:or|maybe|perhaps|possibly|oder|ou|или)\b | 或 | または | 또는 )
              .{0,15}$ | ^(?:and|to|[到至])$",
        )
    });
    let gap = gap(first, second);
    let is_change = gap == "to" && first.before.trim_end().ends_with("from");
    (HEDGE.is_match(gap) && !is_change) || (is_bare && ["", ",", ";"].contains(&gap))
}

/// The numbers in `line`, without those that it denies and those in names such as `CO2`.
fn quantities(line: &str) -> Vec<Quantity<'_>> {
    static CURRENCY: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:USD|EUR|GBP|Rs|RMB)$"));
    let mut all = Vec::new();
    for parts in QUANTITY.captures_iter(line) {
        let whole = parts.get_match();
        let mut start = whole.start();
        let is_attached = line[..start].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '.');
        // A dash or a dot right after a word is punctuation.
        let is_punctuation = is_attached && whole.as_str().starts_with(['-', '.']);
        start += usize::from(is_punctuation);
        let before = &line[..start];
        let after = &line[whole.end()..];
        let is_in_name = before.ends_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && !CURRENCY.is_match(before);
        let is_denied = [" not ", "Not ", "不是"]
            .iter()
            .any(|word| before.ends_with(word));
        if is_in_name || is_denied || before == "not " {
            continue;
        }
        let amount = evaluate(&parts, is_punctuation).filter(|_| !is_in_formula(before, after));
        all.push(Quantity {
            amount,
            before,
            length: whole.end() - start,
            after,
        });
    }
    all
}

/// Whether the text around a number makes it a part of something else, as in `√2` and `2x`.
fn is_in_formula(before: &str, after: &str) -> bool {
    static BEFORE: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?:[√π^±万亿]|[π})a-z]/|\\[a-z]+|\b(?:log|ln|sin|cos|tan)\()[ ({\[]*$")
    });
    static AFTER: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^(?:[ ×*/(]*[√π]|\^| *\\[a-z]|(?:[abeiknxyz]|pi)(?-u:\b))"));
    // Only the end of a long line is searched.
    let near = &before[before.ceil_char_boundary(before.len().saturating_sub(32))..];
    BEFORE.is_match(near) || AFTER.is_match(after)
}

/// The value of a match of [`QUANTITY`], whose first character may be mere punctuation.
fn evaluate(parts: &Captures, starts_with_punctuation: bool) -> Option<Amount> {
    let part = |name| parts.name(name).map(|found| found.as_str());
    let mut digits = part("digits")?;
    if starts_with_punctuation && part("sign").is_none() {
        digits = &digits[1..];
    }
    let is_negative = part("sign").is_some() && !starts_with_punctuation;
    let (numerator, denominator) = digits.split_once('/').unwrap_or((digits, "1"));
    let numerator = decimal(numerator)?;

    let scale = match part("scale").map(str::to_lowercase).as_deref() {
        None => 0,
        Some("thousand") => 3,
        Some("万" | "萬") => 4,
        Some("million" | "百万") => 6,
        Some("亿" | "億") => 8,
        Some("billion") => 9,
        Some(_) => 12,
    };
    let exponent = part("exponent").map_or(Some(0), |text| text.parse::<i16>().ok())?;
    let exponent = i32::from(exponent) + scale;
    let mut value = format!("{numerator}e{exponent}").parse::<f64>().ok()?;
    value /= decimal(denominator)?.parse::<f64>().ok()?;
    if let Some((above, below)) = part("fraction").and_then(|text| text.split_once('/')) {
        value += above.parse::<f64>().ok()? / below.parse::<f64>().ok()? * 10_f64.powi(exponent);
    }
    if let Some(power) = part("power") {
        value = value.powi(power.parse().ok()?);
    }

    let sign: i8 = if is_negative { -1 } else { 1 };
    let whole = numerator
        .parse::<i128>()
        .ok()
        .filter(|whole| *whole as f64 == value);
    value.is_finite().then_some(Amount {
        value: f64::from(sign) * value,
        whole: whole.map(|whole| i128::from(sign) * whole),
    })
}

/// `digits` with a decimal point and no separators, if they are one number in some convention.
fn decimal(digits: &str) -> Option<String> {
    static WITH_POINT: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"^(?:[0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{2})*(?:,[0-9]{3})+)(?:\.[0-9]+)?$")
    });
    static WITH_COMMA: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^(?:[0-9]+|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]+)?$"));
    if WITH_POINT.is_match(digits) {
        return Some(digits.replace(',', ""));
    }
    WITH_COMMA
        .is_match(digits)
        .then(|| digits.replace('.', "").replace(',', "."))
}
