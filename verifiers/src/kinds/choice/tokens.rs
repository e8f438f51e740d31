//! A text as the words and marks that labels are made of.

use std::sync::LazyLock;

use regex::Regex;

use super::fold;
use crate::reply;
use crate::value::regex;

/// Marks that may stand around a label without adding anything.
pub const WRAPPING: [&str; 12] = ["(", ")", "[", "]", "\"", "'", "“", "”", "$", ".", "。", "!"];

/// A word, a mark or a line break.
pub struct Token {
    /// In lower case.
    pub text: String,
    pub is_capital: bool,
    pub follows_space: bool,
}

impl Token {
    pub fn is(&self, texts: &[&str]) -> bool {
        texts.contains(&self.text.as_str())
    }

    pub fn is_word(&self) -> bool {
        self.text.starts_with(char::is_alphanumeric)
    }
}

/// The tokens of `text`, without Markdown's and LaTeX's own.
pub fn tokens(text: &str) -> Vec<Token> {
    static MARKUP: LazyLock<Regex> = LazyLock::new(|| regex(r"\\[a-z]+\{|[_*`{}]"));
    /// Unicode would take `Answer:B` for one word.
    static JOINED: LazyLock<Regex> = LazyLock::new(|| regex(r"([.:])(\p{L})"));
    let text = reply::plain(text);
    let text = MARKUP.replace_all(&text, " ");
    let text = JOINED.replace_all(&text, "$1 $2");
    let mut tokens = Vec::new();
    let mut follows_space = false;
    for segment in reply::segments(&text) {
        let is_break = segment.contains('\n');
        let is_space = !is_break && segment.trim().is_empty();
        if !is_space {
            tokens.push(Token {
                text: if is_break { "\n".into() } else { fold(segment) },
                is_capital: segment.starts_with(char::is_uppercase),
                follows_space,
            });
        }
        follows_space = is_space;
    }
    tokens
}
