//! The files of a new task: a copy of a template, or a first harness for a file of data.

use std::path::Path;

use coevo_core::{Error, Harness, Result, text};
use coevo_verifiers::Survey;
use serde_json::json;

use super::{absolute, templates};

/// The most labels to name in a first prompt.
const MOST_LABELS: usize = 40;

pub fn from_template(name: &str) -> Result<Harness> {
    let mut files = templates::files(name).ok_or_else(|| {
        Error::input(format!("there is no template `{name}`"))
            .hint(text::suggest(name, templates::names()))
    })?;
    if name == "rust" {
        files.files.extend(coevo_sandbox::rust_sdk_files());
    }
    Ok(files)
}

/// A task for the file `data`, whose fields and verifier `survey` has guessed.
pub fn from_data(data: &Path, survey: &Survey) -> Result<Harness> {
    let Survey {
        inputs,
        answer,
        kind,
        ..
    } = survey;
    let goal = format!("Given {}, give the {answer}.", inputs.join(" and "));
    let instruction = format!("{goal} Reply with {}.", wanted_reply(survey));
    let values = [
        ("goal", json!(goal)),
        ("inputs", json!(inputs)),
        ("answer", json!(answer)),
        ("kind", json!(kind)),
        ("instruction", json!(instruction)),
        ("path", json!(absolute(data)?.to_string_lossy())),
    ];
    let fill = |template: &str| {
        let mut text = template.to_owned();
        for (name, value) in &values {
            // JSON's strings and lists are also Python's and TOML's.
            text = text.replace(&format!("\"<{name}>\""), &value.to_string());
        }
        text
    };
    let mut files = Harness::single("harness.py", fill(include_str!("../../starter/harness.py")));
    let settings = fill(include_str!("../../starter/task.toml"));
    files.files.insert("task.toml".into(), settings);
    Ok(files)
}

fn wanted_reply(survey: &Survey) -> String {
    if (1..=MOST_LABELS).contains(&survey.labels.len()) {
        return format!("one of: {}", survey.labels.join(", "));
    }
    match survey.kind.as_str() {
        "number" => "a number".into(),
        "choice" => "the letter of the right choice".into(),
        _ => "the answer and nothing else".into(),
    }
}
