//! Guessing the fields and the verifier that a [`Draft`](super::Draft) leaves out.

use std::path::Path;

use coevo_core::{Error, Harness, Result};
use coevo_verifiers::{FUNCTION_KIND, is_benchmark, is_usual_input, shared_fields, survey};
use toml::{Table, Value};

use super::draft::{given, set_unless_given};
use super::starter;
use crate::Context;
use crate::warm_start::read_harness;

/// Fills in the inputs, the answer and the verifier, and tells the user of any guess.
pub(super) fn guess_fields(settings: &mut Table, folder: &Path, context: &Context) -> Result<()> {
    let text = |key| given(settings, key).and_then(Value::as_str);
    let kind = text("verifier.kind");
    let answer = text("data.answer");
    let inputs = given(settings, "data.inputs").cloned();
    let is_function = kind == Some(FUNCTION_KIND);
    let is_complete = inputs.is_some() && kind.is_some() && (answer.is_some() || is_function);
    if is_complete || text("data.format").is_some() || kind.is_some_and(is_benchmark) {
        return Ok(());
    }
    let path = folder.join(text("data.path").unwrap_or_default());
    let fields = shared_fields(&path)?;
    let prompt = read_prompt(&folder.join(text("harness").unwrap_or_default()));
    let is_named = |field: &String| coevo_sandbox::names_field(&prompt, field);
    // A function can score without a right answer, so all that the data holds may be for the harness.
    if is_function && answer.is_none() && (fields.len() == 1 || fields.iter().all(is_named)) {
        return set_unless_given(settings, "data.inputs", fields);
    }

    let survey = survey(&path, answer)?;
    let inputs = match inputs.and_then(|inputs| inputs.try_into::<Vec<String>>().ok()) {
        Some(inputs) if answer.is_none() && inputs.contains(&survey.answer) => {
            let error = Error::input("coevo cannot tell which field holds the right answer");
            return Err(error.hint("name it in `answer`"));
        }
        Some(inputs) => inputs,
        None => {
            // A function may take any field for the answer, and the harness must not see that one.
            let unnamed = survey.inputs.iter().filter(|field| !is_named(field));
            let may_hold_answer = is_function && answer.is_none() && unnamed.count() > 1;
            let may_be_swapped = answer.is_none() && is_usual_input(&survey.answer);
            if may_hold_answer || may_be_swapped || is_named(&survey.answer) {
                return Err(unclear_inputs(&fields));
            }
            let is_input = |field: &&String| is_named(field) || survey.inputs.contains(field);
            fields.iter().filter(is_input).cloned().collect()
        }
    };
    context.progress.say(&format!(
        "The harness sees `{}`, the answer is `{}`, and the scorer is `{}`. `inputs`, `answer` and \
         `score` change that.",
        inputs.join("`, `"),
        survey.answer,
        kind.unwrap_or(&survey.kind),
    ));
    set_unless_given(settings, "goal", starter::goal(&inputs, &survey.answer))?;
    set_unless_given(settings, "data.inputs", inputs)?;
    set_unless_given(settings, "data.answer", survey.answer)?;
    set_unless_given(settings, "verifier.kind", survey.kind)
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
