//! The Python syntax gate, which spares a sandbox the edits that cannot parse.

use ruff_python_ast::ModModule;
use ruff_python_parser::parse_module;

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
    let parse = || {
        parse_module(source)
            .map(|parsed| inspect(parsed.syntax()))
            .map_err(|error| {
                let before = source.as_bytes().iter().take(error.location.start().into());
                let number = before.filter(|byte| **byte == b'\n').count();
                let line =
                    coevo_core::text::cut(source.lines().nth(number).unwrap_or("").trim(), 200);
                format!("{} on line {}: `{line}`", error.error, number + 1)
            })
    };
    // A tree can be as deep as its source is long, and walking or dropping it recurses.
    let stack = (1 << 20) + source.len().min(1 << 20) * 1024;
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new()
            .stack_size(stack)
            .spawn_scoped(scope, parse);
        parser
            .ok()
            .and_then(|parser| parser.join().ok())
            .unwrap_or_else(|| Err("it is too large to parse".into()))
    })
}
