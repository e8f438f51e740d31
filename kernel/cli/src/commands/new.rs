//! `coevo new`: start a task from a template or from a data file.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use coevo_core::{Error, Result};
use coevo_run::task::starter::{self, SplitSizes};
use coevo_run::task::templates;
use coevo_run::{DEFAULT_SEED, DryRun, Task};
use coevo_verifiers::Survey;

use crate::app::App;
use crate::args::MachineArgs;
use crate::{estimate, output};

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
    let files = match &args.data {
        Some(data) => {
            let survey = coevo_verifiers::survey(data, args.answer.as_deref())?;
            let splits = starter::bounded_splits(data, &survey);
            guesses = describe(&survey, splits);
            starter::from_data(data, &survey, splits)?
        }
        None => {
            let usual = if args.lang.as_deref() == Some("rust") {
                "rust"
            } else {
                "intents"
            };
            starter::from_template(args.template.as_deref().unwrap_or(usual))?
        }
    };
    files.write(folder)?;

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

/// Says what was guessed from the data.
fn describe(survey: &Survey, splits: Option<SplitSizes>) -> String {
    let Survey { kind, answer, .. } = survey;
    let records = output::count(survey.records as u64, "record");
    let inputs = survey.inputs.join("`, `");
    let mut text = format!(
        " Of its {records}, the harness sees `{inputs}`, and the `{kind}` verifier checks \
         `{answer}`.\nCheck those guesses in task.toml, and choose your models there."
    );
    if let Some(splits) = splits {
        text += &format!(
            "\nTo bound the cost, task.toml takes {} training, {} validation and {} test items \
             from them.",
            splits.train, splits.validation, splits.test
        );
    }
    text
}
