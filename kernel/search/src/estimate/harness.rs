//! Reading from a harness's source how often it calls a model on one item. Nothing is run.
//!
//! The reader follows `solve` into the functions of its file, and counts the passes of loops whose
//! length is written out. Whatever it cannot follow may make any number of calls up to the limit.

use std::collections::{BTreeMap, BTreeSet};

use coevo_core::Harness;
use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{Comprehension, Expr, ExprCall, ModModule, Operator, Stmt};

use super::Range;
use crate::edit::with_python;

/// The SDK's functions that ask for one reply. Each has a twin whose name ends in `_many`.
const MODEL_FUNCTIONS: [&str; 2] = ["chat", "complete"];
/// Imports after which a model may be called under another name.
const RENAMING_IMPORTS: [&str; 2] = ["from coevo", "coevo as "];

/// Words, in lower case, in a harness that may call a model through the bridge.
const BRIDGE_WORDS: [&str; 3] = ["openai", "anthropic", "base_url"];

/// What a harness asks of models on an item on which it does not fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HarnessCalls {
    pub count: Range,
    /// The largest `max_tokens`, if every call gives one as a number.
    pub max_tokens: Option<u64>,
    /// Whether the source shows a bound on the calls, below the limit.
    pub is_bounded: bool,
}

impl HarnessCalls {
    /// Calls of which nothing is known but their `limit`.
    fn unknown(limit: f64) -> Self {
        Self {
            count: Range::up_to(limit),
            max_tokens: None,
            is_bounded: false,
        }
    }

    /// Like [`read`](Self::read), for a native harness. Any library may call a model for that.
    pub fn read_native(harness: &Harness, limit: u64) -> Self {
        let names_a_client = python_sources(harness).any(|source| {
            let source = source.to_lowercase();
            BRIDGE_WORDS.iter().any(|word| source.contains(word))
        });
        if !harness.is_prompt() && (names_a_client || mentions(harness) == 0) {
            return Self::unknown(limit as f64);
        }
        Self::read(harness, limit)
    }

    /// The calls of `harness`, which is allowed `limit` of them.
    pub fn read(harness: &Harness, limit: u64) -> Self {
        if harness.is_prompt() {
            return Self {
                count: Range::exactly(1.0),
                max_tokens: None,
                is_bounded: true,
            };
        }
        let limit = limit as f64;
        let unknown = Self::unknown(limit);
        let source = harness.files.get(&harness.entry);
        let Some(source) = source.filter(|_| harness.entry.ends_with(".py")) else {
            return unknown;
        };
        let read = with_python(source, |module| {
            let mut reader = Reader::new(module, limit);
            let mut count = reader.calls_of("solve")?;
            if mentions(harness) > reader.sites || renames_the_sdk(harness) {
                count.high = limit;
                reader.has_call_without_max_tokens = true;
            }
            let gives_max_tokens = !reader.has_call_without_max_tokens;
            Some(Self {
                count,
                max_tokens: reader.max_tokens.filter(|_| gives_max_tokens),
                is_bounded: count.high < limit,
            })
        });
        read.ok().flatten().unwrap_or(unknown)
    }
}

fn python_sources(harness: &Harness) -> impl Iterator<Item = &String> {
    let python = harness.files.iter();
    python.filter_map(|(path, text)| path.ends_with(".py").then_some(text))
}

/// How often the harness's files name one of the SDK's model functions.
fn mentions(harness: &Harness) -> usize {
    let mut count = 0;
    for source in python_sources(harness) {
        for function in MODEL_FUNCTIONS {
            count += source.matches(&format!("coevo.{function}")).count();
        }
    }
    count
}

fn renames_the_sdk(harness: &Harness) -> bool {
    let renames = |source: &String| RENAMING_IMPORTS.iter().any(|text| source.contains(text));
    python_sources(harness).any(renames)
}

struct Reader<'a> {
    limit: f64,
    /// The body of each function at the top level of the file.
    bodies: BTreeMap<&'a str, &'a [Stmt]>,
    /// The calls of each function that has been read.
    known: BTreeMap<&'a str, Range>,
    /// The functions that are being read.
    open: BTreeSet<&'a str>,
    /// Whether a function calls itself, directly or not.
    is_recursive: bool,
    /// The calls of the code that is being read, so far.
    calls: Range,
    /// Whether a `return`, `break` or `continue` may have skipped what is read next.
    may_have_left: bool,
    /// The places that call a model, among those that were read.
    sites: usize,
    max_tokens: Option<u64>,
    has_call_without_max_tokens: bool,
}

impl<'a> Reader<'a> {
    fn new(module: &'a ModModule, limit: f64) -> Self {
        let mut bodies = BTreeMap::new();
        for statement in &module.body {
            if let Stmt::FunctionDef(function) = statement {
                bodies.insert(function.name.as_str(), &function.body[..]);
            }
        }
        Self {
            limit,
            bodies,
            known: BTreeMap::new(),
            open: BTreeSet::new(),
            is_recursive: false,
            calls: Range::default(),
            may_have_left: false,
            sites: 0,
            max_tokens: None,
            has_call_without_max_tokens: false,
        }
    }

    /// The model calls that one call of the file's function `name` makes, if there is one.
    fn calls_of(&mut self, name: &'a str) -> Option<Range> {
        let body = *self.bodies.get(name)?;
        if let Some(known) = self.known.get(name) {
            return Some(*known);
        }
        if !self.open.insert(name) {
            self.is_recursive = true;
            return Some(Range::default());
        }
        let may_have_left = std::mem::take(&mut self.may_have_left);
        let mut calls = self.count(|reader| reader.visit_body(body));
        self.may_have_left = may_have_left;
        if self.is_recursive && calls.high > 0.0 {
            calls.high = self.limit;
        }
        self.open.remove(name);
        self.known.insert(name, calls);
        Some(calls)
    }

    /// The calls of the code that `read` visits, without adding them to the total.
    fn count(&mut self, read: impl FnOnce(&mut Self)) -> Range {
        let before = std::mem::take(&mut self.calls);
        read(self);
        std::mem::replace(&mut self.calls, before)
    }

    /// Adds the calls of code that runs a number of `times`.
    fn repeat(&mut self, mut times: Range, read: impl FnOnce(&mut Self)) {
        let once = self.count(read);
        if self.may_have_left {
            times = Range::new(times.low.min(1.0), times.high);
        }
        self.calls = (self.calls + once * times).at_most(self.limit);
    }

    fn add(&mut self, mut calls: Range) {
        if self.may_have_left {
            calls.low = 0.0;
        }
        self.calls = (self.calls + calls).at_most(self.limit);
    }

    fn any_number(&self) -> Range {
        Range::up_to(self.limit)
    }

    /// How many values `iterable` has.
    fn length(&self, iterable: &Expr) -> Range {
        let written = match iterable {
            Expr::ListComp(list) => return self.passes(&list.generators),
            Expr::BinOp(product) if product.op == Operator::Mult => {
                let factors = written_length(&product.left).zip(integer(&product.right));
                factors.map(|(length, times)| length.saturating_mul(times))
            }
            _ => written_length(iterable),
        };
        written.map_or(self.any_number(), |length| Range::exactly(length as f64))
    }

    /// How often a comprehension computes its element.
    fn passes(&self, generators: &[Comprehension]) -> Range {
        let mut passes = Range::exactly(1.0);
        for generator in generators {
            passes = (passes * self.length(&generator.iter)).at_most(self.limit);
            if !generator.ifs.is_empty() {
                passes.low = 0.0;
            }
        }
        passes
    }

    fn visit_call(&mut self, call: &'a ExprCall) {
        self.visit_arguments(&call.arguments);
        if let Some(replies) = self.replies_asked_by(call) {
            self.sites += 1;
            let keyword = call.arguments.find_keyword("max_tokens");
            let max_tokens = keyword.and_then(|keyword| integer(&keyword.value));
            self.has_call_without_max_tokens |= max_tokens.is_none();
            self.max_tokens = self.max_tokens.max(max_tokens);
            self.add(replies);
        } else if let Expr::Name(name) = &*call.func {
            let calls = self.calls_of(name.id.as_str());
            self.add(calls.unwrap_or_default());
        } else {
            self.visit_expr(&call.func);
        }
    }

    /// How many replies `call` asks for, if it is one of the SDK's model functions.
    fn replies_asked_by(&self, call: &ExprCall) -> Option<Range> {
        let function = call.func.as_attribute_expr()?;
        if function.value.as_name_expr()?.id.as_str() != "coevo" {
            return None;
        }
        let name = function.attr.as_str();
        if MODEL_FUNCTIONS.contains(&name) {
            return Some(Range::exactly(1.0));
        }
        if !MODEL_FUNCTIONS.contains(&name.strip_suffix("_many")?) {
            return None;
        }
        let prompts = call.arguments.args.first();
        Some(prompts.map_or(self.any_number(), |prompts| self.length(prompts)))
    }
}

impl<'a> Visitor<'a> for Reader<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        let walk = |reader: &mut Self| walk_stmt(reader, statement);
        match statement {
            Stmt::For(for_loop) => {
                self.visit_expr(&for_loop.iter);
                let passes = self.length(&for_loop.iter);
                self.repeat(passes, |reader| reader.visit_body(&for_loop.body));
                self.visit_body(&for_loop.orelse);
            }
            Stmt::While(_) | Stmt::FunctionDef(_) | Stmt::ClassDef(_) => {
                self.repeat(self.any_number(), walk);
            }
            Stmt::If(_) | Stmt::Match(_) | Stmt::Try(_) => self.repeat(Range::up_to(1.0), walk),
            Stmt::Return(_) | Stmt::Break(_) | Stmt::Continue(_) => {
                walk(self);
                self.may_have_left = true;
            }
            _ => walk(self),
        }
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        let walk = |reader: &mut Self| walk_expr(reader, expression);
        match expression {
            Expr::Call(call) => self.visit_call(call),
            Expr::ListComp(list) => {
                for generator in &list.generators {
                    self.visit_comprehension(generator);
                }
                let passes = self.passes(&list.generators);
                self.repeat(passes, |reader| reader.visit_expr(&list.elt));
            }
            // A generator may be dropped before its end.
            Expr::Generator(generator) => {
                self.repeat(Range::up_to(self.passes(&generator.generators).high), walk);
            }
            Expr::SetComp(_) | Expr::DictComp(_) | Expr::Lambda(_) => {
                self.repeat(self.any_number(), walk);
            }
            Expr::If(_) | Expr::BoolOp(_) => self.repeat(Range::up_to(1.0), walk),
            // A function that is passed on, as to `map`, may be called any number of times.
            Expr::Name(name) => {
                let calls = self.calls_of(name.id.as_str()).unwrap_or_default();
                self.add(calls * self.any_number());
            }
            _ => walk(self),
        }
    }
}

/// The length of `range(N)`, or of a list or a tuple that is written out.
fn written_length(iterable: &Expr) -> Option<u64> {
    let elements = match iterable {
        Expr::List(list) => &list.elts,
        Expr::Tuple(tuple) => &tuple.elts,
        Expr::Call(call) if call.func.as_name_expr()?.id.as_str() == "range" => {
            let [end] = &call.arguments.args[..] else {
                return None;
            };
            return integer(end);
        }
        _ => return None,
    };
    let is_written_out = !elements.iter().any(Expr::is_starred_expr);
    is_written_out.then_some(elements.len() as u64)
}

fn integer(expression: &Expr) -> Option<u64> {
    let literal = expression.as_number_literal_expr()?;
    literal.value.as_int()?.as_u64()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: u64 = 16;

    /// Reads a harness whose `solve` has `body`. Its function `ask` calls a model once.
    fn read(body: &str) -> HarnessCalls {
        let body = body.replace('\n', "\n    ");
        let source = format!(
            "import coevo\ndef ask(x):\n    return coevo.complete(x, max_tokens=9)\n\
             def solve(x):\n    {body}\n"
        );
        HarnessCalls::read(&Harness::single("harness.py", source), LIMIT)
    }

    #[test]
    fn calls_are_counted_through_functions_branches_and_loops() {
        for (body, low, high) in [
            ("return ask(x).strip()", 1, 1),
            ("return ask(coevo.chat(x).text)", 2, 2),
            ("if x: return 1\nreturn ask(x)", 0, 1),
            ("y = ask(x)\nreturn y or ask(x)", 1, 2),
            ("return [ask(x) for _ in range(5)]", 5, 5),
            ("ask(x)\nreturn coevo.complete_many([x] * 3)", 4, 4),
            ("for _ in range(3):\n  if ask(x): pass", 0, 3),
            ("for _ in range(3):\n  y = ask(x)\n  if y: break", 1, 3),
            ("for _ in range(99): ask(x)", 16, 16),
            ("for y in x: pass\nreturn ask(x)", 1, 1),
        ] {
            let expected = Range::new(f64::from(low), f64::from(high));
            assert_eq!(read(body).count, expected, "{body}");
        }
    }

    #[test]
    fn what_cannot_be_followed_may_use_the_whole_limit() {
        for body in [
            "for y in x: ask(y)",
            "while x: x = ask(x)",
            "return list(map(ask, x))",
            "return solve(ask(x))",
            "ask(x)\nf = coevo.complete",
            "ask(x)\nfrom coevo import chat",
            "return (",
        ] {
            let calls = read(body);
            assert!(calls.count.high == 16.0 && !calls.is_bounded, "{body}");
        }
        let rust = Harness::single("Cargo.toml", "");
        assert_eq!(HarnessCalls::read(&rust, LIMIT).count, Range::up_to(16.0));
    }

    #[test]
    fn max_tokens_is_known_only_if_every_call_gives_it() {
        let max_tokens = |body| read(body).max_tokens;
        assert_eq!(max_tokens("coevo.chat(ask(x), max_tokens=40)"), Some(40));
        assert_eq!(max_tokens("coevo.chat(ask(x))"), None);
    }
}
