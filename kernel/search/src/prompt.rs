//! What a policy may see of a harness, and the templates that put it into words.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use coevo_core::abi::{Message, Status};
use coevo_core::dispatch::Event;
use coevo_core::service::verifier::{Direction, Feedback, Item, Split, Verdict};
use coevo_core::text::{self, cut};
use coevo_core::{Error, Result, hash};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior};
use rand::RngExt;
use rand::seq::IndexedRandom;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::edit::{self, Format};
use crate::settings::require;
use crate::{Node, Search};

/// `[search.prompt]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A template for the system message.
    pub system: Option<String>,
    /// A template for the request for an edit.
    pub edit: Option<String>,
    /// A template for the start of the edit. With `append`, the block so far goes before it.
    pub prefill: Option<String>,
    pub stop: Vec<String>,
    /// A regular expression that a `block` or `append` edit's new text must match.
    pub pattern: Option<String>,
    /// The token limit of an edit.
    pub max_tokens: Option<u32>,
    /// Training items on which a parent is run for feedback.
    pub items: usize,
    /// How many of those are shown, worst first.
    pub cases: usize,
    /// The room for the cases together.
    pub bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            system: None,
            edit: None,
            prefill: None,
            stop: Vec::new(),
            pattern: None,
            max_tokens: None,
            items: 16,
            cases: 4,
            bytes: 16_000,
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<()> {
        require(
            self.max_tokens != Some(0),
            "prompt.max_tokens",
            "at least 1",
        )?;
        require(
            self.stop.iter().all(|stop| !stop.is_empty()),
            "prompt.stop",
            "free of empty strings",
        )?;
        for (key, template) in [
            ("system", &self.system),
            ("edit", &self.edit),
            ("prefill", &self.prefill),
        ] {
            check(&format!("prompt.{key}"), template.as_deref(), &[])?;
        }
        self.pattern().map(drop)
    }

    pub(crate) fn pattern(&self) -> Result<Option<Regex>> {
        self.pattern
            .as_deref()
            .map(Regex::new)
            .transpose()
            .map_err(|e| {
                Error::input(format!(
                    "`search.prompt.pattern` is not a regular expression: {e}"
                ))
                .hint("mend or remove it")
            })
    }
}

/// A harness as a policy may see it. Its fields are the variables of every template.
#[derive(Clone, Debug, Serialize)]
pub struct View {
    pub goal: String,
    /// Null where the method hides it.
    pub score: Option<f64>,
    pub direction: Direction,
    pub metrics: BTreeMap<String, f64>,
    pub files: Vec<File>,
    pub format: Format,
    /// Whether `EVOLVE-BLOCK` markers bound the edit.
    pub bounded: bool,
    /// The text of the block that a `block` or `append` edit changes.
    pub block: String,
    /// Training items, worst first.
    pub cases: Vec<Case>,
    /// The cases that are not `correct`.
    pub failures: Vec<Case>,
    /// What the edit must do.
    pub directive: Option<String>,
    /// Whatever else the method has to say, such as other harnesses to learn from.
    pub context: String,
    /// Variables of a method's own templates.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
    #[serde(skip)]
    pub node: Node,
    /// The place of `block` among the harness's blocks.
    #[serde(skip)]
    pub place: usize,
}

const VARIABLES: [&str; 12] = [
    "goal",
    "score",
    "direction",
    "metrics",
    "files",
    "format",
    "bounded",
    "block",
    "cases",
    "failures",
    "directive",
    "context",
];

#[derive(Clone, Debug, Serialize)]
pub struct File {
    pub path: String,
    pub text: String,
    /// A code fence that `text` cannot close.
    pub fence: String,
}

impl File {
    pub fn new(path: &str, text: &str) -> Self {
        let ticks = if text.contains("```") {
            text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
        } else {
            2
        };
        Self {
            path: path.into(),
            text: text.trim_end().into(),
            fence: "`".repeat(ticks + 1),
        }
    }
}

/// What a harness did on one item. Whatever the feedback level hides is null or empty.
#[derive(Clone, Debug, Serialize)]
pub struct Case {
    pub hash: String,
    pub status: Status,
    pub score: Option<f64>,
    /// Whether it has the best score of the range or, without a range, any score.
    pub correct: bool,
    pub output_hash: String,
    pub input: Value,
    pub answer: Value,
    pub output: Value,
    pub feedback: String,
    /// Host calls, standard streams and the scorer's artifacts.
    pub trace: String,
}

impl Search {
    /// `node` with its results on a draw of training items. `label` names the draw.
    pub async fn view(&self, node: &Node, label: &str) -> Result<View> {
        let mut rng = self.rng(&format!("view/{label}"));
        let drawn: Vec<_> = self
            .items(Split::Train)
            .sample(&mut rng, self.settings.prompt.items)
            .cloned()
            .collect();
        self.view_on(node, &drawn, label).await
    }

    /// `node` with its results on `items`.
    pub async fn view_on(&self, node: &Node, items: &[Item], label: &str) -> Result<View> {
        let Settings { cases, bytes, .. } = self.settings.prompt;
        let direction = self.manifest().direction;
        let evaluation = self
            .services
            .evaluator
            .evaluate(&node.harness, items)
            .await?;
        let mut results: Vec<_> = items.iter().zip(&evaluation.verdicts).collect();
        let fitness = |verdict: &Verdict| {
            verdict
                .score
                .map_or(f64::MIN, |score| direction.fitness(score))
        };
        results.sort_by(|a, b| fitness(a.1).total_cmp(&fitness(b.1)));
        results.truncate(cases);
        let room = bytes / results.len().max(1);
        let cases = results
            .iter()
            .map(|(item, verdict)| self.case(item, verdict, room))
            .collect::<Result<Vec<_>>>()?;

        let blocks = edit::blocks(&node.harness);
        let place = self
            .rng(&format!("block/{label}"))
            .random_range(0..blocks.len().max(1) as u64) as usize;
        let file = |(path, text): (&String, &String)| {
            File::new(path, &cut(text, self.settings.max_file_bytes))
        };
        Ok(View {
            goal: self.goal.clone(),
            score: Some(node.score),
            direction,
            metrics: node.metrics.clone(),
            files: node.harness.files.iter().map(file).collect(),
            format: self.settings.edit,
            bounded: !blocks.is_empty(),
            block: blocks
                .get(place)
                .map(|block| block.text.replace("\r\n", "\n"))
                .unwrap_or_default(),
            failures: cases.iter().filter(|case| !case.correct).cloned().collect(),
            cases,
            directive: None,
            context: String::new(),
            extra: Map::new(),
            node: node.clone(),
            place,
        })
    }

    /// What the feedback level shows of `verdict`, in about `room` bytes.
    pub fn case(&self, item: &Item, verdict: &Verdict, room: usize) -> Result<Case> {
        let short = |hash: &str| hash.chars().take(12).collect();
        let perfect = self.manifest().perfect();
        let mut case = Case {
            hash: short(&item.hash),
            status: verdict.status,
            score: verdict.score,
            correct: verdict.status == Status::Ok
                && perfect.is_none_or(|perfect| verdict.score == Some(perfect)),
            output_hash: short(&hash::of(&verdict.output)),
            input: Value::Null,
            answer: Value::Null,
            output: Value::Null,
            feedback: String::new(),
            trace: String::new(),
        };
        if self.settings.feedback > Feedback::Hashes {
            let shown = self.services.evaluator.verifier().show(item)?;
            let answer = shown
                .answer
                .filter(|_| self.settings.feedback == Feedback::Answers);
            case.input = cut_json(&shown.input.unwrap_or_default(), room / 4);
            case.answer = cut_json(&answer.unwrap_or_default(), room / 8);
            case.output = cut_json(&verdict.output, room / 8);
            case.feedback = cut(&verdict.feedback, room / 8).into();
            case.trace = cut(&trace(verdict), room * 3 / 8).into();
        }
        Ok(case)
    }

    /// The task's system message, if it has one, and `template` as the user's.
    pub fn messages(&self, template: &str, view: &View) -> Result<Vec<Message>> {
        let system = self
            .settings
            .prompt
            .system
            .as_deref()
            .map(|system| ("system", system));
        let turns = system.into_iter().chain([("user", template)]);
        turns
            .map(|(role, template)| Ok(Message::new(role, render(template, view)?.trim_end())))
            .collect()
    }
}

/// `value` in about `limit` bytes. An object keeps its fields.
fn cut_json(value: &Value, limit: usize) -> Value {
    match (value, value.to_string()) {
        (_, json) if json.len() <= limit.max(32) => value.clone(),
        (Value::String(text), _) => cut(text, limit).into(),
        (Value::Object(fields), _)
            if fields.keys().map(|key| key.len() + 32).sum::<usize>() <= limit =>
        {
            fields
                .iter()
                .map(|(key, field)| (key.clone(), cut_json(field, limit / fields.len())))
                .collect()
        }
        (_, json) => cut(&json, limit).into(),
    }
}

fn trace(verdict: &Verdict) -> String {
    let calls = verdict.trace.iter().map(|event| match event {
        Event::Chat {
            model,
            prompt,
            reply,
            ..
        } => format!("[asked the {model}]\n{prompt}\n[it replied]\n{reply}"),
        Event::Run { source, ran } => format!(
            "[ran]\n{source}\n[{}]\n{}{}",
            ran.status, ran.stdout, ran.stderr
        ),
        Event::Tool { name, args, result } => format!("[tool] {name}({args}) -> {result}"),
        Event::Note { text } => format!("[note] {text}"),
        Event::Refused { error } => format!("[refused] {}", json!(error)),
    });
    let streams = [("stdout", &verdict.stdout), ("stderr", &verdict.stderr)];
    let texts = streams.into_iter().chain(
        verdict
            .artifacts
            .iter()
            .map(|(name, text)| (name.as_str(), text)),
    );
    let texts = texts
        .filter(|(_, text)| !text.is_empty())
        .map(|(name, text)| format!("[{name}]\n{}", text.trim_end()));
    calls.chain(texts).collect::<Vec<_>>().join("\n")
}

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .keep_trailing_newline(true)
        .build();
    templates.set_syntax(syntax.unwrap_or_default());
    templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // Unlike `tojson`, it leaves apostrophes and angle brackets as they are.
    templates.add_filter("quote", |value: minijinja::Value| match value.as_str() {
        Some(text) => json!(text).to_string(),
        None => value.to_string(),
    });
    templates.set_loader(|name| {
        Ok(match name {
            "harness" => Some(include_str!("prompts/harness.j2").to_owned()),
            "case" => Some(include_str!("prompts/case.j2").to_owned()),
            "cases" => Some(include_str!("prompts/cases.j2").to_owned()),
            "format" => Some(include_str!("prompts/format.j2").to_owned()),
            _ => None,
        })
    });
    templates
});

/// Fills `template` with the fields of `variables`, which is usually a [`View`].
pub fn render(template: &str, variables: &impl Serialize) -> Result<String> {
    TEMPLATES.render_str(template, variable(json!(variables))).map_err(|e| {
        Error::input(format!("cannot fill the prompt template `{}`: {e}", cut(template.trim(), 90)))
            .hint("mend it under `[search]`; inputs need `feedback = \"traces\"`, and answers `feedback = \"answers\"`")
    })
}

fn variable(value: Value) -> minijinja::Value {
    match value {
        Value::Null => ().into(),
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().into(), Into::into),
        Value::String(text) => text.into(),
        Value::Array(items) => items.into_iter().map(variable).collect::<Vec<_>>().into(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, field)| (key, variable(field)))
            .collect::<BTreeMap<_, _>>()
            .into(),
    }
}

/// Refuses the template `search.{key}` if it does not compile, or names a variable that is neither
/// a [`View`]'s nor `extra`.
pub(crate) fn check(key: &str, template: Option<&str>, extra: &[&str]) -> Result<()> {
    let Some(source) = template else {
        return Ok(());
    };
    let templates: &Environment<'_> = &TEMPLATES;
    let template = templates.template_from_str(source).map_err(|e| {
        Error::input(format!("`search.{key}` is not a valid template: {e}"))
            .hint("templates use Jinja's syntax")
    })?;
    let known: Vec<_> = VARIABLES.iter().chain(extra).copied().collect();
    let is_known =
        |name: &str| known.contains(&name) || templates.globals().any(|(global, _)| global == name);
    match template
        .undeclared_variables(false)
        .into_iter()
        .filter(|name| !is_known(name))
        .min()
    {
        None => Ok(()),
        Some(name) => Err(Error::input(format!(
            "`search.{key}` uses the unknown variable `{name}`"
        ))
        .hint(text::suggest(&name, known))),
    }
}
