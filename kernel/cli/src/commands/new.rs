//! `coevo new`: start a task from a template or from a data file.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use coevo_core::{Error, Result, text};
use coevo_run::items::{field_lines, plain_text};
use coevo_run::task::starter::{self, Starter};
use coevo_run::task::templates;
use coevo_run::{DEFAULT_SEED, DryRun, Task};
use coevo_verifiers::Known;

use crate::app::App;
use crate::args::MachineArgs;
use crate::{estimate, output};

/// The most bytes of the list of fields that the harness does not see.
const MAX_LISTED_BYTES: usize = 300;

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
    /// The field of the data that holds the answers; several make one object
    #[arg(
        long,
        value_name = "FIELD,...",
        value_delimiter = ',',
        requires = "data"
    )]
    answer: Vec<String>,
    /// The fields of the data that the harness sees
    #[arg(
        long,
        value_name = "FIELD,...",
        value_delimiter = ',',
        requires = "data"
    )]
    inputs: Vec<String>,
    /// How an output is scored
    #[arg(long, value_name = "KIND", requires = "data")]
    #[arg(value_parser = ["exact", "number", "choice", "f1", "json", "set", "judge"])]
    verifier: Option<String>,
    /// The names of the columns of a table that has no header
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        requires = "data"
    )]
    columns: Option<Vec<String>>,
    /// The sheet of an Excel workbook
    #[arg(long, value_name = "NAME", requires = "data")]
    sheet: Option<String>,
    /// The harness's language
    #[arg(long, value_parser = ["python", "rust"])]
    lang: Option<String>,
    /// List the templates
    #[arg(long, conflicts_with_all = ["folder", "template", "data", "answer", "lang"])]
    list: bool,
}

pub fn main(args: &Args, app: &App) -> Result<ExitCode> {
    let Some(folder) = &args.folder else {
        return list();
    };
    if folder.symlink_metadata().is_ok() && !is_empty_folder(folder) {
        return Err(
            Error::input(format!("`{}` already exists", folder.display()))
                .hint("choose a new or an empty folder"),
        );
    }
    let mut guesses = String::new();
    if let Some(data) = &args.data {
        let starter = Starter::new(data, &known(args))?;
        starter.write(folder)?;
        guesses = describe(&starter);
    } else {
        let is_rust = args.lang.as_deref() == Some("rust");
        let usual = if is_rust { "rust" } else { "intents" };
        starter::from_template(args.template.as_deref().unwrap_or(usual))?.write(folder)?;
    }

    let context = app.context(&MachineArgs::default());
    let task = Task::open(&folder.to_string_lossy(), &[], &context.defaults);
    let trains = task.as_ref().is_ok_and(|task| task.file.train.is_set());
    let plan = task.and_then(|task| coevo_run::dry_run(&task, DEFAULT_SEED, &context));
    let estimate = describe_cost(folder, plan);
    let folder = folder.display();
    output::print(&format!("Made the task `{folder}`.{guesses}\n"))?;
    output::print(&format!("{estimate}\n\nNext:"))?;
    output::print(&format!(
        "  coevo eval {folder}    # score the first harness"
    ))?;
    output::print(&format!("  coevo run {folder}     # evolve it"))?;
    if trains {
        output::print(&format!(
            "  coevo train {folder}   # train a policy on the tasks that `[train]` makes"
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn known(args: &Args) -> Known {
    Known {
        answer: args.answer.clone(),
        inputs: args.inputs.clone(),
        kind: args.verifier.clone(),
        columns: args.columns.clone(),
        sheet: args.sheet.clone(),
        is_python: false,
    }
}

/// What a run of the task in `folder` would cost. A task that cannot run yet is made all the same.
fn describe_cost(folder: &Path, plan: Result<DryRun>) -> String {
    match plan {
        Ok(plan) => {
            let proposals = output::count(plan.budget, "proposal");
            let lines = estimate::lines(&plan.estimate).join("\n");
            format!("Estimate for {proposals} by {}: {lines}", plan.method)
        }
        Err(error) => format!(
            "There is no estimate yet: {}\n`coevo run {} --dry-run` says how to mend that.",
            error.cause,
            folder.display()
        ),
    }
}

fn is_empty_folder(path: &Path) -> bool {
    path.read_dir()
        .is_ok_and(|mut entries| entries.next().is_none())
}

fn list() -> Result<ExitCode> {
    for name in templates::names() {
        if let Some(summary) = templates::summary(name) {
            output::print(&format!("{name:15}{summary}"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Says what was guessed from the data, and shows an item.
fn describe(starter: &Starter) -> String {
    let survey = &starter.survey;
    let records = output::count(survey.records as u64, "record");
    let inputs = survey.data.inputs.join("`, `");
    let answer = survey.answer().join("`, `");
    let mut lines = vec![format!(
        " Of its {records}, the harness sees `{inputs}`, and the `{}` verifier checks `{answer}`.",
        survey.verifier.kind
    )];
    if !survey.hidden.is_empty() {
        let hidden = survey.hidden.join("`, `");
        lines.push(format!(
            "It does not see `{}`. `--inputs A,B` shows it more, and `--answer A,B` checks more.",
            text::cut(&hidden, MAX_LISTED_BYTES)
        ));
    }
    if survey.unanswered > 0 {
        let unanswered = output::count(survey.unanswered as u64, "record");
        lines.push(format!("It leaves out {unanswered} with no answer."));
    }
    if let Some(example) = &starter.example {
        lines.push("\nOne of its items:".into());
        lines.push(output::labelled("Input", &field_lines(&example.input)));
        lines.push(output::labelled("Answer", &plain_text(&example.answer)) + "\n");
    }
    lines.push(
        "Check those guesses in task.toml, and choose your models there. `--inputs`, `--answer` \
         and `--verifier` make others."
            .into(),
    );
    lines.extend(survey.advice.clone());
    if let Some(splits) = starter.splits {
        lines.push(format!(
            "To bound the cost, task.toml takes {} training, {} validation and {} test items from \
             the file.",
            splits.train, splits.validation, splits.test
        ));
    }
    lines.join("\n")
}
