//! AgentDescent's syntax gate. It narrows what a search tries; the sandbox, not this, keeps the host safe.

use coevo_core::Harness;
use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{Expr, ModModule, Stmt};
use serde::{Deserialize, Serialize};

use crate::edit::with_python;

/// AgentDescent's six, the SDK, and what annotations need.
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
const NAMES: &str =
    "breakpoint compile eval exec getattr globals help input locals open setattr vars __import__";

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
        let imports = IMPORTS.map(Into::into).into();
        Self {
            function: "solve".into(),
            imports,
            forbidden: Vec::new(),
            max_characters: 20_000,
        }
    }
}

impl Gate {
    /// The first rule that a Python file of `harness` breaks.
    pub(super) fn fault(&self, harness: &Harness) -> Option<String> {
        let mut sources = harness
            .files
            .iter()
            .filter(|(path, _)| path.ends_with(".py") || **path == harness.entry);
        sources.find_map(|(path, source)| {
            let fault = self.in_text(source).or_else(|| {
                let found = with_python(source, |module| {
                    self.in_tree(module, *path == harness.entry)
                });
                found.unwrap_or_else(|fault| Some(format!("is not Python: {fault}")))
            });
            fault.map(|fault| format!("`{path}` {fault}"))
        })
    }

    fn in_text(&self, source: &str) -> Option<String> {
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

    fn in_tree(&self, module: &ModModule, is_entry: bool) -> Option<String> {
        let is_function = |statement: &Stmt| matches!(statement, Stmt::FunctionDef(f) if *f.name == *self.function);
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

struct Inspector<'a> {
    gate: &'a Gate,
    fault: Option<String>,
}

impl Inspector<'_> {
    fn import(&mut self, module: &str) {
        if !self
            .gate
            .imports
            .iter()
            .any(|allowed| module.split('.').next() == Some(allowed))
        {
            self.fault
                .get_or_insert_with(|| format!("imports `{module}`"));
        }
    }
}

impl<'a> Visitor<'a> for Inspector<'_> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::Import(import) => import
                .names
                .iter()
                .for_each(|alias| self.import(&alias.name)),
            Stmt::ImportFrom(import) => self.import(
                import
                    .module
                    .as_deref()
                    .filter(|_| import.level == 0)
                    .unwrap_or("."),
            ),
            _ => walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        let used = match expression {
            Expr::Attribute(attribute) => {
                Some(attribute.attr.as_str()).filter(|name| name.starts_with("__"))
            }
            Expr::Name(name) => NAMES.split(' ').find(|banned| name.id == *banned),
            _ => None,
        };
        match used {
            Some(name) => drop(self.fault.get_or_insert_with(|| format!("uses `{name}`"))),
            None => walk_expr(self, expression),
        }
    }
}
