//! The public items of the Rust SDK, read from its source, and the crates of a Rust harness.
//!
//! The SDK is coevo's own code and is laid out by rustfmt: an item starts in the first column, and
//! its members are indented once. So its lines are enough, and no parser of Rust is linked in.

use coevo_core::Harness;
use toml::Table;

use super::{Granted, one_line};

pub(super) const MANIFEST: &str = "Cargo.toml";
const SDK_PACKAGE: &str = "coevo-sdk";
/// The modules of the SDK that a harness has no use for.
const INTERNAL_MODULES: [&str; 3] = ["/faults.rs", "/testing.rs", "/wasm.rs"];
const INDENT: &str = "    ";

/// Whether a harness has a use for the SDK's `name`. A name that is not listed needs no grant.
fn is_usable(name: &str, granted: Granted) -> bool {
    match name {
        "complete" | "complete_many" | "chat_many" | "Chat" | "Message" => granted.models,
        "Reply" | "Finish" | "ToolCall" | "ToolSpec" | "Usage" => granted.models,
        "Image" | "ToolChoice" | "ResponseFormat" => granted.models,
        "Run" | "Ran" | "Status" => granted.solvers,
        "tool" => granted.tools,
        _ => true,
    }
}

/// The granted part of the SDK, as declarations without bodies.
pub(super) fn sdk(harness: &Harness, granted: Granted) -> String {
    let mut stubs = Vec::new();
    for (path, text) in coevo_sandbox::rust_sdk_files() {
        let is_internal = INTERNAL_MODULES.iter().any(|name| path.ends_with(name));
        if !path.ends_with(".rs") || is_internal {
            continue;
        }
        let lines: Vec<_> = text.lines().collect();
        for item in declarations(&lines) {
            if is_usable(item.name(), granted) {
                stubs.extend(item.stub());
            }
        }
    }
    let name = sdk_crate(harness);
    let stubs = stubs.join("\n");
    format!(
        "## Calls\nThese are `{name}::NAME`. Its structs and enums are `#[non_exhaustive]`.\n\
         ```rust\n{stubs}\n```"
    )
}

/// The crates that the harness's manifest names, as its code spells them.
pub(super) fn crates(harness: &Harness) -> Vec<String> {
    let dependencies = dependencies(harness);
    dependencies.keys().map(|name| identifier(name)).collect()
}

/// What the harness's code calls the SDK.
fn sdk_crate(harness: &Harness) -> String {
    for (name, dependency) in dependencies(harness) {
        if dependency.get("package").and_then(toml::Value::as_str) == Some(SDK_PACKAGE) {
            return identifier(&name);
        }
    }
    identifier(SDK_PACKAGE)
}

fn dependencies(harness: &Harness) -> Table {
    let mut manifest: Table = harness.source().parse().unwrap_or_default();
    match manifest.remove("dependencies") {
        Some(toml::Value::Table(dependencies)) => dependencies,
        _ => Table::new(),
    }
}

fn identifier(package: &str) -> String {
    package.replace('-', "_")
}

/// An item, a method, a field or a variant.
#[derive(Default)]
struct Declaration<'a> {
    doc: String,
    /// Whether it is `#[must_use]`, which in the SDK marks a request that is built by methods.
    is_builder: bool,
    /// Its text up to its body, on one line.
    head: String,
    /// The lines between its braces, indented once less.
    body: Vec<&'a str>,
}

/// The declarations that start in the first column of `lines`.
fn declarations<'a>(lines: &[&'a str]) -> Vec<Declaration<'a>> {
    let mut all = Vec::new();
    let mut next = Declaration::default();
    let mut lines = lines.iter().copied();
    while let Some(line) = lines.next() {
        if let Some(doc) = line.strip_prefix("///") {
            next.doc += doc;
            continue;
        }
        if line.is_empty() || line.starts_with("//") || line.starts_with('#') {
            next.is_builder |= line.starts_with("#[must_use");
            continue;
        }
        next.head += &format!(" {line}");
        // A long signature goes on over indented lines, and ends in the first column.
        if line.starts_with(' ') || !line.ends_with(['{', '}', ';', ',']) {
            continue;
        }
        if line.ends_with('{') {
            let body = lines.by_ref().take_while(|line| !line.starts_with('}'));
            let unindent = |line: &'a str| line.strip_prefix(INDENT).unwrap_or(line);
            next.body = body.map(unindent).collect();
        }
        let head = one_line(next.head.trim_end_matches(['{', ';', ',']));
        next.head = head.replace("( ", "(").replace(", )", ")");
        next.doc = one_line(&next.doc);
        all.push(std::mem::take(&mut next));
    }
    all
}

impl Declaration<'_> {
    /// Its keyword and what follows, without `pub`.
    fn code(&self) -> &str {
        self.head.strip_prefix("pub ").unwrap_or(&self.head)
    }

    /// The word after its keyword.
    fn name(&self) -> &str {
        let mut words = self.code().split([' ', '(', '<']);
        words.nth(1).unwrap_or_default()
    }

    fn is_public(&self) -> bool {
        self.head.starts_with("pub ")
    }

    /// `code`, with the declaration's documentation beside it.
    fn documented(&self, code: &str) -> String {
        if self.doc.is_empty() {
            return code.into();
        }
        format!("{code} // {}", self.doc)
    }

    /// What a harness's author needs of this item, if anything.
    fn stub(&self) -> Option<String> {
        let code = self.code();
        let (keyword, _) = code.split_once(' ')?;
        match keyword {
            "macro_rules!" => Some(self.documented(&format!("{}!(solve);", self.name()))),
            "impl" if !code.contains(" for ") => Some(self.methods()),
            _ if !self.is_public() => None,
            "fn" | "type" | "const" => Some(self.documented(&format!("{code};"))),
            "struct" if self.is_builder => Some(self.documented(&format!("{code} {{ .. }}"))),
            "struct" | "enum" => {
                let mut members = declarations(&self.body);
                members.retain(|member| keyword == "enum" || member.is_public());
                let members: Vec<_> = members.iter().map(Declaration::code).collect();
                Some(self.documented(&format!("{code} {{ {} }}", members.join(", "))))
            }
            _ => None,
        }
    }

    /// An `impl` block with its public methods.
    fn methods(&self) -> String {
        let mut lines = vec![format!("{} {{", self.head)];
        for method in declarations(&self.body) {
            if method.is_public() {
                let code = method.code().replace("(mut self", "(self");
                lines.push(method.documented(&format!("{INDENT}{code};")));
            }
        }
        lines.push("}".into());
        lines.join("\n")
    }
}
