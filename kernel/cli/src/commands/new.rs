//! `coevo new`: start a task from a template or from a data file.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use coevo_core::{Error, Harness, Result, text};
use coevo_verifiers::Survey;
use toml::Value;

use crate::output;
use crate::task::{absolute, templates};

/// The most labels to name in a first prompt.
const MOST_LABELS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make
    #[arg(required_unless_present = "list")]
    folder: Option<PathBuf>,
    /// The built-in template to copy [default: intents]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["data", "lang"])]
    template: Option<String>,
    /// Build the task around this data file, guessing its fields and its verifier
    #[arg(long, value_name = "FILE", conflicts_with = "lang")]
    data: Option<PathBuf>,
    /// The field of the data that holds the answers
    #[arg(long, value_name = "FIELD", requires = "data")]
    answer: Option<String>,
    /// The harness's language
    #[arg(long, value_parser = ["python", "rust"])]
    lang: Option<String>,
    /// List the templates
    #[arg(long, exclusive = true)]
    list: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let Some(folder) = &args.folder else {
        return list();
    };
    if folder.symlink_metadata().is_ok()
        && !folder
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none())
    {
        return Err(
            Error::input(format!("`{}` already exists", folder.display()))
                .hint("choose a new or an empty folder"),
        );
    }
    let (files, remark) = match &args.data {
        Some(data) => from_data(data, args.answer.as_deref())?,
        None => {
            let usual = if args.lang.as_deref() == Some("rust") {
                "rust"
            } else {
                "intents"
            };
            (
                from_template(args.template.as_deref().unwrap_or(usual))?,
                String::new(),
            )
        }
    };
    files.write(folder)?;
    let folder = folder.display();
    output::print(&format!(
        "Made the task `{folder}`. {remark}Next:\n  coevo eval {folder}    # score the first harness\n  coevo run {folder}     # evolve it"
    ))?;
    Ok(ExitCode::SUCCESS)
}

fn list() -> Result<ExitCode> {
    let line = |name: &str| {
        let settings: toml::Table = templates::files(name)?.source().parse().ok()?;
        let goal = settings
            .get("goal")?
            .as_str()?
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        Some(format!(
            "{name:15}{}",
            goal.split_inclusive(". ").next()?.trim_end()
        ))
    };
    output::print(
        &templates::names()
            .filter_map(line)
            .collect::<Vec<_>>()
            .join("\n"),
    )
    .map(|()| ExitCode::SUCCESS)
}

fn from_template(name: &str) -> Result<Harness> {
    let mut files = templates::files(name).ok_or_else(|| {
        Error::input(format!("there is no template `{name}`"))
            .hint(text::suggest(name, templates::names()))
    })?;
    if name == "rust" {
        files.files.extend(coevo_sandbox::rust_sdk_files());
    }
    Ok(files)
}

/// A task for `data`, and a sentence that says what was guessed.
fn from_data(data: &Path, answer: Option<&str>) -> Result<(Harness, String)> {
    let Survey {
        records,
        inputs,
        answer,
        kind,
        labels,
        ..
    } = coevo_verifiers::survey(data, answer)?;
    let labels = if labels.len() <= MOST_LABELS {
        labels
    } else {
        Vec::new()
    };
    let reply = match kind.as_str() {
        _ if !labels.is_empty() => format!("one of: {}", labels.join(", ")),
        "number" => "a number".into(),
        "choice" => "the letter of the right choice".into(),
        _ => "the answer and nothing else".into(),
    };
    let goal = format!("Given {}, give the {answer}.", inputs.join(" and "));
    let fill = |template: &str| {
        let values: [(&str, Value); 5] = [
            ("\"<goal>\"", goal.as_str().into()),
            ("\"<inputs>\"", inputs.clone().into()),
            ("\"<answer>\"", answer.as_str().into()),
            ("\"<kind>\"", kind.as_str().into()),
            (
                "\"<instruction>\"",
                format!("{goal} Reply with {reply}.").into(),
            ),
        ];
        // JSON's strings and lists are also Python's and TOML's.
        values
            .iter()
            .fold(template.to_owned(), |text, (mark, value)| {
                text.replace(mark, &serde_json::json!(value).to_string())
            })
    };
    let path = serde_json::json!(absolute(data)?.to_string_lossy()).to_string();
    let mut files = Harness::single("harness.py", fill(include_str!("../../starter/harness.py")));
    files.files.insert(
        "task.toml".into(),
        fill(include_str!("../../starter/task.toml")).replace("\"<path>\"", &path),
    );
    let remark = format!(
        "Of its {}, the harness sees `{}`, and the `{kind}` verifier checks `{answer}`.\nCheck those guesses in task.toml, and choose your models there. ",
        output::count(records as u64, "record"),
        inputs.join("`, `"),
    );
    Ok((files, remark))
}
