//! Filling Jinja templates: the prompts of a run's recipe, and a task's own.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use coevo_core::abi::Message;
use coevo_core::recipe::Prompts;
use coevo_core::{Error, Result, text};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;
use serde_json::{Value, json};

/// Built-in prompts, each as its name and its text. Stored runs look them up by these names.
pub(crate) type NamedPrompts = &'static [(&'static str, &'static str)];

/// The prompts that all methods share. A task's own templates may include `harness`, `case`,
/// `cases` and `format`, so those four names are public.
pub(crate) const SHARED_PROMPTS: NamedPrompts = &[
    ("environment", include_str!("prompts/environment.j2")),
    ("edit", include_str!("prompts/edit.j2")),
    ("harness", include_str!("prompts/harness.j2")),
    ("files", include_str!("prompts/files.j2")),
    ("case", include_str!("prompts/case.j2")),
    ("cases", include_str!("prompts/cases.j2")),
    ("format", include_str!("prompts/format.j2")),
    ("repair", include_str!("prompts/repair.j2")),
    ("extract", include_str!("prompts/extract.j2")),
    ("crash", include_str!("prompts/crash.j2")),
    ("stance", include_str!("prompts/stance.j2")),
    ("hints", include_str!("prompts/hints.j2")),
    ("change", include_str!("prompts/change.j2")),
    ("history", include_str!("prompts/history.j2")),
    (
        "history/attempt",
        include_str!("prompts/history/attempt.j2"),
    ),
    (
        "history/added",
        "I run this search, and added this by hand.",
    ),
    ("history/effect", include_str!("prompts/history/effect.j2")),
    ("history/usage", include_str!("prompts/history/usage.j2")),
    (
        "trace/chat",
        "[asked the {{ model }}]\n{{ prompt }}\n[it replied\
         {{ '' if finish == 'stop' else ', and finished with `' ~ finish ~ '`' }}]\n{{ reply }}",
    ),
    ("trace/run", include_str!("prompts/trace/run.j2")),
    (
        "trace/tool",
        "[tool] {{ name }}({{ args }}) -> {{ result }}",
    ),
    ("trace/note", "[note] {{ text }}"),
    ("trace/refused", "[refused] {{ error }}"),
    ("trace/skipped", "[{{ count }} more calls]"),
    ("trace/text", "[{{ name }}]\n{{ text }}"),
];

/// How much of a template an error quotes.
const QUOTED_BYTES: usize = 90;

/// A run's prompts, ready to be filled.
pub(crate) struct Templates {
    prompts: Arc<Prompts>,
    environment: Environment<'static>,
}

impl Templates {
    /// Every template has `task_environment` as its variable `environment`.
    pub fn new(prompts: Prompts, task_environment: &str) -> Self {
        let prompts = Arc::new(prompts);
        let loadable = prompts.clone();
        let mut environment = environment();
        environment.add_global("environment", task_environment.to_owned());
        environment.set_loader(move |name| Ok(loadable.0.get(name).cloned()));
        Self {
            prompts,
            environment,
        }
    }

    /// The text of the prompt `name`, unfilled.
    pub fn text(&self, name: &str) -> Result<&str> {
        self.prompts.get(name)
    }

    /// The task's `own` template if it has one, or else the text of the prompt `name`.
    pub fn own_or<'a>(&'a self, own: &'a Option<String>, name: &str) -> Result<&'a str> {
        match own {
            Some(source) => Ok(source),
            None => self.text(name),
        }
    }

    /// Fills the prompt `name` with the fields of `variables`.
    pub fn render(&self, name: &str, variables: &impl Serialize) -> Result<String> {
        let source = self.text(name)?;
        self.environment
            .get_template(name)
            .and_then(|template| template.render(to_jinja(json!(variables))))
            .map_err(|error| cannot_fill(source, &error))
    }

    /// Fills the template `source` with the fields of `variables`.
    pub fn render_source(&self, source: &str, variables: &impl Serialize) -> Result<String> {
        self.environment
            .render_str(source, to_jinja(json!(variables)))
            .map_err(|error| cannot_fill(source, &error))
    }

    /// Fills a template that the task may leave unset, in which case the result is empty.
    pub fn render_optional(
        &self,
        source: &Option<String>,
        variables: &impl Serialize,
    ) -> Result<String> {
        match source {
            Some(source) => self.render_source(source, variables),
            None => Ok(String::new()),
        }
    }

    /// A conversation that holds only the prompt `name`, without the task's system message.
    pub fn question(&self, name: &str, variables: &impl Serialize) -> Result<Vec<Message>> {
        let question = self.render(name, variables)?;
        Ok(vec![Message::new("user", question.trim_end())])
    }
}

/// Refuses the template in the setting `key` if it does not compile, or if it uses a variable that
/// is not one of `variables`.
pub(crate) fn check(key: &str, source: &str, variables: &[&str]) -> Result<()> {
    let environment = environment();
    let template = environment.template_from_str(source).map_err(|error| {
        Error::input(format!("`{key}` is not a valid template: {error}"))
            .hint("templates use Jinja's syntax")
    })?;
    let is_known = |name: &str| {
        variables.contains(&name) || environment.globals().any(|(global, _)| global == name)
    };
    let used = template.undeclared_variables(false);
    match used.into_iter().filter(|name| !is_known(name)).min() {
        None => Ok(()),
        Some(name) => Err(
            Error::input(format!("`{key}` uses the unknown variable `{name}`"))
                .hint(text::suggest(&name, variables.iter().copied())),
        ),
    }
}

/// The variables that the template `source` reads itself, apart from what it includes.
pub(crate) fn variables_of(source: &str) -> HashSet<String> {
    let environment = environment();
    let template = environment.template_from_str(source);
    template.map_or_else(|_| HashSet::new(), |t| t.undeclared_variables(false))
}

/// The syntax and the filters of every template.
fn environment<'source>() -> Environment<'source> {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .keep_trailing_newline(true)
        .build();
    environment.set_syntax(syntax.unwrap_or_default());
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // Unlike `tojson`, it leaves apostrophes and angle brackets as they are.
    environment.add_filter("quote", |value: minijinja::Value| match value.as_str() {
        Some(text) => json!(text).to_string(),
        None => value.to_string(),
    });
    environment
}

fn cannot_fill(source: &str, error: &minijinja::Error) -> Error {
    let quoted = text::cut(source.trim(), QUOTED_BYTES);
    Error::input(format!(
        "cannot fill the prompt template `{quoted}`: {error}"
    ))
    .hint(
        "mend it under `[search]`; inputs need `feedback = \"traces\"`, and answers \
         `feedback = \"answers\"`",
    )
}

/// `value` as a template sees it. An object's keys are sorted.
fn to_jinja(value: Value) -> minijinja::Value {
    match value {
        Value::Null => ().into(),
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => whole.into(),
            None => number.as_f64().into(),
        },
        Value::String(text) => text.into(),
        Value::Array(items) => items.into_iter().map(to_jinja).collect::<Vec<_>>().into(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, field)| (key, to_jinja(field)))
            .collect::<BTreeMap<_, _>>()
            .into(),
    }
}
