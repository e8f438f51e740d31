//! AgentDescent's syntax gate.
//!
//! It narrows what a search tries. It is no defence: the sandbox keeps the host safe.

use coevo_core::Harness;
use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{Expr, ModModule, Stmt};
use serde::{Deserialize, Serialize};

use crate::edit::with_python;

/// The six packages that AgentDescent allows, the SDK, and the two that annotations need.
const IMPORTS: [&str; 9] = [
    "bisect",
    "coevo",
    "collections",
    "typing",
    "heapq",
    "itertools",
    "math",
    "random",
    "statistics",
];

const BANNED_NAMES: [&str; 13] = [
    "breakpoint",
    "compile",
    "eval",
    "exec",
    "getattr",
    "globals",
    "help",
    "input",
    "locals",
    "open",
    "setattr",
    "vars",
    "__import__",
];

/// `[search.openevolve.gate]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gate {
    /// The function that the entry point must define.
    pub function: String,
    /// The only packages that may be imported.
    pub imports: Vec<String>,
    /// Texts that must not occur, blank space aside, such as the digits of a known optimum.
    pub forbidden: Vec<String>,
    pub max_characters: usize,
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            function: "solve".into(),
            imports: IMPORTS.map(String::from).into(),
            forbidden: Vec::new(),
            max_characters: 20_000,
        }
    }
}

impl Gate {
    /// The first rule that a Python file of `harness` breaks.
    pub(super) fn fault(&self, harness: &Harness) -> Option<String> {
        for (path, source) in &harness.files {
            let is_entry = *path == harness.entry;
            if (is_entry || path.ends_with(".py"))
                && let Some(fault) = self.fault_in_file(source, is_entry)
            {
                return Some(format!("`{path}` {fault}"));
            }
        }
        None
    }

    fn fault_in_file(&self, source: &str, is_entry: bool) -> Option<String> {
        if let Some(fault) = self.fault_in_text(source) {
            return Some(fault);
        }
        match with_python(source, |module| self.fault_in_tree(module, is_entry)) {
            Ok(fault) => fault,
            Err(syntax) => Some(format!("is not Python: {syntax}")),
        }
    }

    fn fault_in_text(&self, source: &str) -> Option<String> {
        if source.contains('\0') {
            return Some("holds a NUL".into());
        }
        if source.chars().count() > self.max_characters {
            return Some(format!("has more than {} characters", self.max_characters));
        }
        let squeezed = |text: &str| text.split_whitespace().collect::<String>();
        let source = squeezed(source);
        self.forbidden
            .iter()
            .find(|text| source.contains(&squeezed(text)))
            .map(|text| format!("holds `{text}`"))
    }

    fn fault_in_tree(&self, module: &ModModule, is_entry: bool) -> Option<String> {
        let is_function = |statement: &Stmt| match statement {
            Stmt::FunctionDef(function) => *function.name == *self.function,
            _ => false,
        };
        if is_entry && !module.body.iter().any(is_function) {
            return Some(format!("defines no function `{}`", self.function));
        }
        if !module.body.iter().all(is_declaration) {
            return Some(
                "has more at its top level than docstrings, imports, functions and constants"
                    .into(),
            );
        }
        let mut inspector = Inspector {
            gate: self,
            fault: None,
        };
        inspector.visit_body(&module.body);
        inspector.fault
    }
}

fn is_declaration(statement: &Stmt) -> bool {
    match statement {
        Stmt::Import(_) | Stmt::ImportFrom(_) | Stmt::FunctionDef(_) => true,
        Stmt::Expr(docstring) => docstring.value.is_string_literal_expr(),
        Stmt::Assign(assign) => is_literal(&assign.value),
        Stmt::AnnAssign(assign) => assign.value.as_deref().is_none_or(is_literal),
        _ => false,
    }
}

fn is_literal(expression: &Expr) -> bool {
    match expression {
        Expr::UnaryOp(signed) => signed.operand.is_number_literal_expr(),
        Expr::Tuple(tuple) => tuple.elts.iter().all(is_literal),
        Expr::List(list) => list.elts.iter().all(is_literal),
        Expr::Set(set) => set.elts.iter().all(is_literal),
        Expr::Dict(dict) => dict
            .items
            .iter()
            .all(|i| i.key.as_ref().is_some_and(is_literal) && is_literal(&i.value)),
        _ => expression.is_literal_expr(),
    }
}

/// Walks a syntax tree, and keeps the first import or name that the gate forbids.
struct Inspector<'a> {
    gate: &'a Gate,
    fault: Option<String>,
}

impl Inspector<'_> {
    fn report(&mut self, fault: String) {
        self.fault.get_or_insert(fault);
    }

    fn check_import(&mut self, module: &str) {
        let package = module.split('.').next().unwrap_or(module);
        if !self.gate.imports.iter().any(|allowed| allowed == package) {
            self.report(format!("imports `{module}`"));
        }
    }
}

impl<'a> Visitor<'a> for Inspector<'_> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::Import(import) => {
                for alias in &import.names {
                    self.check_import(&alias.name);
                }
            }
            Stmt::ImportFrom(import) => match import.module.as_deref() {
                Some(module) if import.level == 0 => self.check_import(module),
                // Every relative import counts as one of `.`.
                _ => self.check_import("."),
            },
            _ => walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        match expression {
            Expr::Attribute(attribute) if attribute.attr.starts_with("__") => {
                self.report(format!("uses `{}`", attribute.attr));
            }
            Expr::Name(name) if BANNED_NAMES.contains(&name.id.as_str()) => {
                self.report(format!("uses `{}`", name.id));
            }
            _ => walk_expr(self, expression),
        }
    }
}
