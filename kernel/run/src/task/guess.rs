//! Guessing the fields and the verifier that a [`Draft`](super::Draft) leaves out.

use std::path::Path;

use coevo_core::{Error, Harness, Result};
use coevo_verifiers::{FUNCTION_KIND, Known, is_benchmark, shared_fields, survey};
use toml::{Table, Value};

use super::draft::{given, set_unless_given};
use super::starter;
use crate::Context;
use crate::warm_start::read_harness;

/// Fills in the inputs, the answer and the verifier, and tells the user of any guess.
pub(super) fn guess_fields(settings: &mut Table, folder: &Path, context: &Context) -> Result<()> {
    let text = |key| {
        given(settings, key)
            .and_then(Value::as_str)
            .map(String::from)
    };
    let known = Known {
        answer: names(settings, "data.answer").unwrap_or_default(),
        inputs: names(settings, "data.inputs").unwrap_or_default(),
        kind: text("verifier.kind"),
        columns: names(settings, "data.columns"),
        sheet: text("data.sheet"),
        is_python: true,
    };
    let kind = known.kind.as_deref();
    let is_function = kind == Some(FUNCTION_KIND);
    let has_answer = !known.answer.is_empty();
    let is_complete = !known.inputs.is_empty() && kind.is_some() && (has_answer || is_function);
    if is_complete || text("data.format").is_some() || kind.is_some_and(is_benchmark) {
        return Ok(());
    }
    let path = folder.join(text("data.path").unwrap_or_default());
    let fields = shared_fields(&path, &known)?;
    let prompt = read_prompt(&folder.join(text("harness").unwrap_or_default()));
    let is_named = |field: &String| coevo_sandbox::names_field(&prompt, field);
    // A function can score without a right answer, so all that the data holds may be for the harness.
    if is_function && !has_answer && (fields.len() == 1 || fields.iter().all(is_named)) {
        return set_unless_given(settings, "data.inputs", fields);
    }

    let mut survey = survey(&path, &known)?;
    if known.inputs.is_empty() {
        let guessed = &survey.data.inputs;
        // A function may take any field for the answer, and the harness must not see that one.
        let unnamed = guessed.iter().filter(|field| !is_named(field));
        let may_hold_answer = is_function && !has_answer && unnamed.count() > 1;
        if may_hold_answer || survey.answer().iter().any(is_named) {
            return Err(unclear_inputs(&fields));
        }
        let is_input = |field: &&String| is_named(field) || guessed.contains(field);
        survey.data.inputs = fields.iter().filter(is_input).cloned().collect();
    }
    context.progress.say(&format!(
        "The harness sees `{}`, the answer is `{}`, and the scorer is `{}`. `inputs`, `answer` and \
         `score` change that.",
        survey.data.inputs.join("`, `"),
        survey.answer().join("`, `"),
        survey.verifier.kind,
    ));
    // A program's splits and records stay as it gave them.
    survey.data.stratify = None;
    survey.data.skip_unanswered = None;
    set_unless_given(settings, "goal", starter::goal(&survey))?;
    for (section, values) in starter::guessed_settings(&survey)? {
        for (key, value) in values {
            set_unless_given(settings, &format!("{section}.{key}"), value)?;
        }
    }
    Ok(())
}

/// The setting `key`, which is one name or a list of them.
fn names(settings: &Table, key: &str) -> Option<Vec<String>> {
    match given(settings, key)? {
        Value::String(name) => Some(vec![name.clone()]),
        list => list.clone().try_into().ok(),
    }
}

/// The text of the harness at `path`, if that is a prompt. Opening the task reports any fault.
fn read_prompt(path: &Path) -> String {
    let harness = read_harness(path, &Default::default()).ok();
    let prompt = harness.filter(Harness::is_prompt);
    prompt.map(|it| it.source().into()).unwrap_or_default()
}

fn unclear_inputs(fields: &[String]) -> Error {
    let fields = fields.join("`, `");
    Error::input(format!(
        "coevo cannot tell which of the fields `{fields}` the harness may see"
    ))
    .hint("list them in `inputs`, without any that gives the answer away")
}
