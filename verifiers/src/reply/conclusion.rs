//! The part of a reply that it marks as its answer.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_segmentation::UnicodeSegmentation;

use crate::value::regex;

const BOX: &str = "\\boxed{";
/// How far the first sentences of a conclusion are looked for. Longer ones take quadratic time.
const STATEMENT_BYTES: usize = 1000;

/// `Answer:`, `the answer is` and a heading `Answer`, with any Markdown, in a dozen languages.
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?imx)
        (?P<reference> \b(?:this|that|which|each|wrong|incorrect|(?:of|for|find|check)\ the)\s+ )?
        (?: answer | (?:correct|right|best)\ (?:option|choice)
          | respuesta | réponse | antwort | resposta | risposta | ответ | उत्तर
          | الإجابة | الجواب | 答案 | 答え? | 正解 | 답 )
        [\ \t*_"'`]*
        (?: [:：=]
          | (?P<verb> (?:is|es|est|ist|é|è|(?P<duty>should|must)\ be)\b | [是为為は은] ) [\ *]* [:：]? )
        (?P<remark> \ +(?:based|because|supported)\b | \ +(?:correct|right)\ (?:because|since|as)\b )?
        | ^[\#*\ ]*(?:final\ )?answer[*\ ]*$"#,
    )
});
/// The start of a sentence that takes back the one before, or goes on with a list of options.
static HEDGE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)^\W*(?:(?:or|maybe|perhaps|possibly|alternatively|it could|it might|it may)\b|或|也可能|[a-z]\) )",
    )
});

/// The start of the reason that a sentence gives for its answer.
static REASON: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\b(?:because|since|when|where)\b|, as\b|因为"));

pub struct Conclusion {
    /// The sentence after a marker, without its reasons and with any hedge that follows it.
    pub statement: Option<String>,
    /// All that is enclosed, or that follows the marker.
    pub text: String,
    /// Whether the rest of the reply does not count, even if this holds no answer.
    pub is_binding: bool,
}

impl Conclusion {
    /// What `text` has in its last `\boxed{}` or `<answer>` tag, or else after its last marker.
    pub fn of(text: &str) -> Option<Self> {
        if let Some(enclosed) = boxes(text).or_else(|| tagged(text)) {
            return Some(Self {
                statement: None,
                text: enclosed,
                is_binding: true,
            });
        }
        let announces = |marker: &Captures| {
            // "The answer must be even" only describes it.
            let rest = &text[marker.get_match().end()..];
            let describes = marker.name("duty").is_some() && rest.starts_with(char::is_lowercase);
            !describes && marker.name("reference").or(marker.name("remark")).is_none()
        };
        let marker = MARKER.captures_iter(text).filter(announces).last()?;
        let rest = &text[marker.get_match().end()..];
        Some(Self {
            is_binding: marker.name("verb").is_none(),
            ..Self::starting(rest)
        })
    }

    /// The conclusion with which `text` starts.
    pub fn starting(text: &str) -> Self {
        let text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '*');
        let start = &text[..text.floor_char_boundary(STATEMENT_BYTES)];
        let mut sentences = start.split_sentence_bounds();
        let first = sentences.next().unwrap_or_default();
        let mut statement = String::from(REASON.split(first).next().unwrap_or(first));
        statement.extend(sentences.take_while(|sentence| HEDGE.is_match(sentence)));
        Self {
            statement: Some(statement),
            text: text.into(),
            is_binding: true,
        }
    }
}

/// The content of the last `\boxed{}` in `text`.
pub fn last_box(text: &str) -> Option<&str> {
    let (_, boxed) = text.rsplit_once(BOX)?;
    let mut inner_braces = 0_usize;
    for (index, character) in boxed.char_indices() {
        match character {
            '{' => inner_braces += 1,
            '}' if inner_braces == 0 => return Some(&boxed[..index]),
            '}' => inner_braces -= 1,
            _ => {}
        }
    }
    Some(boxed)
}

/// The last box, and the one before it if the two are offered side by side.
fn boxes(text: &str) -> Option<String> {
    static JOINT: LazyLock<Regex> =
        LazyLock::new(|| regex(r"\}(?:[\s$,()\\]|\\text\{|\}|\bor\b|\band\b|或|和){0,12}$"));
    let last = last_box(text)?;
    let (before, _) = text.rsplit_once(BOX)?;
    Some(match last_box(before) {
        Some(earlier) if JOINT.is_match(before.rsplit('\n').next()?) => {
            format!("{earlier} or {last}")
        }
        _ => last.into(),
    })
}

fn tagged(text: &str) -> Option<String> {
    let (_, rest) = text.rsplit_once("<answer>")?;
    rest.split("</answer>").next().map(Into::into)
}
