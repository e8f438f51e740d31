//! Signatures and docstrings, read from Python source: the SDK's, and a task's `tools.py`.

use coevo_verifiers::ToolDescription;
use ruff_python_ast::{Expr, Parameter, ParameterWithDefault, Stmt, StmtClassDef, StmtFunctionDef};
use ruff_python_parser::parse_module;
use ruff_text_size::Ranged;

use super::{Granted, one_line};

/// The modules of the SDK that define what a harness calls, gets back and catches.
const SDK_MODULES: [&str; 2] = [
    include_str!("../../../../guest-sdk/python/coevo/_calls.py"),
    include_str!("../../../../guest-sdk/python/coevo/_values.py"),
];
/// The keyword-only parameters that coevo gives a tool, and that a harness cannot.
const SUPPLIED_TO_TOOLS: [&str; 2] = ["item", "options"];
const INDENT: &str = "    ";

/// Whether a harness has a use for the SDK's `name`. A name that is not listed needs no grant.
fn is_usable(name: &str, granted: Granted) -> bool {
    match name {
        "chat" | "chat_many" | "complete" | "complete_many" => granted.models,
        "Prompt" | "Reply" | "ToolCall" | "Usage" => granted.models,
        "run" | "Ran" => granted.solvers,
        "tool" | "Failed" => granted.tools,
        // These are for a task's own scripts.
        "request" | "Response" => false,
        _ => !name.starts_with('_'),
    }
}

/// The granted part of the SDK, as stubs.
pub(super) fn sdk(granted: Granted) -> String {
    let mut stubs = Vec::new();
    for text in SDK_MODULES {
        // Tests read these same sources, so they parse.
        if let Ok(parsed) = parse_module(text) {
            Module { text }.add_stubs(parsed.suite(), granted, &mut stubs);
        }
    }
    let stubs = stubs.join("\n");
    format!("## Calls\nAfter `import coevo`, these are `coevo.NAME`:\n```python\n{stubs}\n```")
}

/// The function `name` of `tools_source`, if a `def` at the top of the file defines it.
pub(super) fn tool(tools_source: &str, name: &str) -> Option<ToolDescription> {
    let parsed = parse_module(tools_source).ok()?;
    let mut functions = parsed.suite().iter().filter_map(Stmt::as_function_def_stmt);
    let function = functions.rfind(|function| function.name.as_str() == name)?;
    let module = Module { text: tools_source };
    Some(ToolDescription {
        name: name.into(),
        signature: module.tool_signature(function),
        docstring: docstring(&function.body).unwrap_or_default(),
    })
}

/// The text of a module, which its syntax tree points into.
struct Module<'a> {
    text: &'a str,
}

impl Module<'_> {
    /// The source of `node` on one line.
    fn code(&self, node: &impl Ranged) -> String {
        one_line(&self.text[node.range()])
    }

    fn add_stubs(&self, statements: &[Stmt], granted: Granted, stubs: &mut Vec<String>) {
        for statement in statements {
            match statement {
                Stmt::FunctionDef(function) if is_usable(&function.name, granted) => {
                    stubs.push(self.function_stub(function));
                }
                Stmt::ClassDef(class) if is_usable(&class.name, granted) => {
                    stubs.push(self.class_stub(class));
                }
                // Type aliases are under `if TYPE_CHECKING`, and do not exist at run time.
                Stmt::If(block) => self.add_stubs(&block.body, granted, stubs),
                Stmt::AnnAssign(alias) => {
                    let name = self.code(&*alias.target);
                    if let Some(value) = alias.value.as_deref()
                        && is_usable(&name, granted)
                    {
                        stubs.push(format!("# A {name} is a {}", self.code(value)));
                    }
                }
                _ => {}
            }
        }
    }

    fn function_stub(&self, function: &StmtFunctionDef) -> String {
        let parameters = self.code(&*function.parameters);
        let parameters = parameters.replace("( ", "(").replace(", )", ")");
        let mut stub = format!("def {}{parameters}{}:", function.name, self.arrow(function));
        add_docstring(&mut stub, &function.body);
        stub
    }

    /// A class with its attributes and properties. A harness never constructs one.
    fn class_stub(&self, class: &StmtClassDef) -> String {
        let mut stub = format!("class {}", class.name);
        for base in class.bases() {
            let base = self.code(base);
            if !base.starts_with('_') {
                stub += &format!("({base})");
            }
        }
        stub.push(':');
        add_docstring(&mut stub, &class.body);
        for method in class.body.iter().filter_map(Stmt::as_function_def_stmt) {
            for member in self.members(method) {
                stub += &format!("\n{INDENT}{member}");
            }
        }
        stub
    }

    /// What `method` adds to the public face of its class, a line each.
    fn members(&self, method: &StmtFunctionDef) -> Vec<String> {
        let name = method.name.as_str();
        if name == "__init__" {
            let attribute = |statement| self.attribute(statement, method);
            return method.body.iter().filter_map(attribute).collect();
        }
        if name.starts_with('_') {
            return Vec::new();
        }
        let mut decorators = method.decorator_list.iter();
        let is_property = decorators.any(|decorator| self.code(decorator) == "@property");
        match method.returns.as_deref() {
            Some(returns) if is_property => vec![format!("{name}: {}", self.code(returns))],
            _ => self.function_stub(method).lines().map(Into::into).collect(),
        }
    }

    /// `name: type`, where `statement` sets `self.name`. Without a type of its own, the attribute
    /// has that of the constructor's parameter of the same name.
    fn attribute(&self, statement: &Stmt, constructor: &StmtFunctionDef) -> Option<String> {
        let target = match statement {
            Stmt::Assign(assignment) => assignment.targets.first()?,
            Stmt::AnnAssign(assignment) => &assignment.target,
            _ => return None,
        };
        let name = target.as_attribute_expr()?.attr.as_str();
        let annotation = match statement {
            Stmt::AnnAssign(assignment) => &assignment.annotation,
            _ => constructor.parameters.find(name)?.annotation()?,
        };
        Some(format!("{name}: {}", self.code(annotation)))
    }

    /// ` -> type`, or nothing for a function that does not say what it returns.
    fn arrow(&self, function: &StmtFunctionDef) -> String {
        match function.returns.as_deref() {
            Some(returns) => format!(" -> {}", self.code(returns)),
            None => String::new(),
        }
    }

    /// The parameters that a harness can pass, all of them by keyword, and the result.
    fn tool_signature(&self, function: &StmtFunctionDef) -> String {
        let all = &function.parameters;
        let mut shown: Vec<_> = all.args.iter().map(|one| self.with_default(one)).collect();
        for parameter in &all.kwonlyargs {
            if !SUPPLIED_TO_TOOLS.contains(&parameter.name().as_str()) {
                shown.push(self.with_default(parameter));
            }
        }
        if let Some(others) = &all.kwarg {
            shown.push(format!("**{}", self.parameter(others)));
        }
        format!("({}){}", shown.join(", "), self.arrow(function))
    }

    fn parameter(&self, parameter: &Parameter) -> String {
        match parameter.annotation() {
            Some(annotation) => format!("{}: {}", parameter.name, self.code(annotation)),
            None => parameter.name.to_string(),
        }
    }

    /// A default is shown only if it is a number, a flag or `None`. Any other could be a path, a
    /// key, or a part of the tool's workings.
    fn with_default(&self, parameter: &ParameterWithDefault) -> String {
        let shown = self.parameter(&parameter.parameter);
        match parameter.default() {
            None => shown,
            Some(
                default @ (Expr::NumberLiteral(_) | Expr::BooleanLiteral(_) | Expr::NoneLiteral(_)),
            ) => format!("{shown} = {}", self.code(default)),
            Some(_) => format!("{shown} = ..."),
        }
    }
}

/// The docstring of a function or a class with this `body`, on one line.
fn docstring(body: &[Stmt]) -> Option<String> {
    let first = body.first()?.as_expr_stmt()?;
    let literal = first.value.as_string_literal_expr()?;
    Some(one_line(literal.value.to_str()))
}

fn add_docstring(stub: &mut String, body: &[Stmt]) {
    if let Some(text) = docstring(body) {
        *stub += &format!("\n{INDENT}\"\"\"{text}\"\"\"");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_shows_what_a_harness_can_pass_and_nothing_of_its_workings() {
        let source = "
def find(): pass

@cache
def find(
    word: str,  # a comment
    limit=3,
    key='secret', *, item, options, exact: bool = False, **more
) -> list[str]:
    '''Looks a word up.

    Gives its meanings.'''
    return ['body']
";
        let found = tool(source, "find").unwrap();
        assert_eq!(
            found.signature,
            "(word: str, limit = 3, key = ..., exact: bool = False, **more) -> list[str]"
        );
        assert_eq!(found.docstring, "Looks a word up. Gives its meanings.");
        assert_eq!(tool(source, "other"), None);
        assert_eq!(tool("def find(:", "find"), None);
    }
}
