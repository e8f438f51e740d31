//! The Python syntax gate, which spares a sandbox the edits that cannot parse.

use std::panic::{AssertUnwindSafe, catch_unwind};

use coevo_core::text::cut;
use ruff_python_ast::ModModule;
use ruff_python_parser::{ParseError, parse_module};

use super::QUOTED_LINE_BYTES;

/// A tree can be as deep as its source is long, and walking or dropping it recurses. So the parser
/// gets a stack that grows with the source, on a new thread if this one has too little left.
const BASE_STACK_BYTES: usize = 1 << 20;
const STACK_PER_SOURCE_BYTE: usize = 1024;
const MAX_EXTRA_STACK_BYTES: usize = 1 << 30;

pub(super) fn is_python(path: &str) -> bool {
    path.ends_with(".py")
}

/// Why `source` is not Python, if it is not.
pub(super) fn fault(source: &str) -> Option<String> {
    with_python(source, |_| ()).err()
}

/// What `inspect` finds in the syntax tree of `source`, or why there is no tree.
pub fn with_python<T: Send>(
    source: &str,
    inspect: impl FnOnce(&ModModule) -> T + Send,
) -> Result<T, String> {
    let parse = || match parse_module(source) {
        Ok(parsed) => Ok(inspect(parsed.syntax())),
        Err(error) => Err(describe(&error, source)),
    };
    let too_large = || Err("it is too large to parse".into());
    let extra = source.len().saturating_mul(STACK_PER_SOURCE_BYTE);
    let stack = BASE_STACK_BYTES + extra.min(MAX_EXTRA_STACK_BYTES);
    if stacker::remaining_stack().is_some_and(|left| left >= stack) {
        return catch_unwind(AssertUnwindSafe(parse)).unwrap_or_else(|_| too_large());
    }
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new()
            .stack_size(stack)
            .spawn_scoped(scope, parse);
        let result = parser.ok().and_then(|parser| parser.join().ok());
        result.unwrap_or_else(too_large)
    })
}

/// The parser's message, with the number and the text of the line.
fn describe(error: &ParseError, source: &str) -> String {
    let before = source.bytes().take(error.location.start().into());
    let index = before.filter(|byte| *byte == b'\n').count();
    let line = source.lines().nth(index).unwrap_or("");
    let line = cut(line.trim(), QUOTED_LINE_BYTES);
    format!("{} on line {}: `{line}`", error.error, index + 1)
}
