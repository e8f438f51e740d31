//! `--checkpoint`: a run to continue, or a best program to start from.

use std::path::{Path, PathBuf};

use coevo_core::gateway::bare_name;
use coevo_core::service::progress::Silent;
use coevo_core::{Error, Result};
use coevo_journal::Store;
use coevo_run::amend::behaviour;
use coevo_run::task::Change;
use coevo_run::{Context, Run, RunResult, Task};
use toml::{Table, Value};

use crate::task::{Import, file_name};
use crate::{Importer, Options, best};

/// The sections of the settings that a continued run takes from the new command. They say how
/// models and the sandbox are reached, and how much may be spent.
const REPLACED_SECTIONS: [&str; 3] = ["models", "caps", "sandbox"];

/// The run that `path` names. That is its folder, or a `checkpoints/checkpoint_N` that OpenEvolve
/// would have made in it.
pub fn run_folder(path: &Path) -> Option<PathBuf> {
    let mut folder = path;
    while file_name(folder).starts_with("checkpoint") && !Store::exists(folder) {
        folder = folder.parent()?;
    }
    if folder.as_os_str().is_empty() {
        folder = Path::new(".");
    }
    Store::exists(folder).then(|| folder.into())
}

/// The best program in a checkpoint or an output folder of either tool.
pub fn best_program(path: &Path, initial_program: &Path) -> Result<PathBuf> {
    let folder = run_folder(path).unwrap_or(path.into());
    let name = best::program_name(&initial_program.to_string_lossy());
    for file in [folder.join(&name), folder.join("best").join(&name)] {
        if file.is_file() {
            return Ok(file);
        }
    }
    Err(Error::input(format!(
        "`{}` holds neither a run with these settings nor a `{name}`",
        path.display()
    ))
    .hint("name an output folder, or one of OpenEvolve's `checkpoints/checkpoint_N`"))
}

/// The run in `folder`, ready to go on, or `None` if the importer's options ask for a different
/// run. `new_task` is what they would start as a new one.
pub fn reopen(
    importer: &Importer,
    folder: &Path,
    new_task: &Task,
    context: &Context,
) -> Result<Option<Run>> {
    let options = &importer.options;
    let past = RunResult::open(folder)?;
    let stored = past.record.task(&[], &context.defaults)?;
    let has_same_evaluator = has_same_code(&stored, new_task);

    let mut changes = Vec::new();
    if let Some(target) = options.target_score {
        changes.push(Change::new("search.target", target));
    }
    let mut iterations = options.iterations.map(u64::from);
    if importer.gives_settings() {
        if !has_same_evaluator {
            tracing::info!("the evaluator differs from the checkpoint's");
            return Ok(None);
        }
        let Some(asked) = import_as_stored(importer, &stored, past.record.seed) else {
            tracing::info!("the settings differ from the checkpoint's");
            return Ok(None);
        };
        changes.extend(replaced_sections(&asked));
        // A run that began without places goes on without them.
        if let Some(places) = places_of(&asked).filter(|_| places_of(&stored).is_some()) {
            changes.push(Change::new("verifier.options.places", places));
        }
        iterations = iterations.or(Some(asked.file.search.budget));
    } else if has_same_evaluator && options.set.is_empty() {
        changes.extend(at_api_base(&stored, "policy", options));
        let settings = stored.snapshot.table();
        if settings
            .get("models")
            .and_then(|it| it.get("executor"))
            .is_some()
        {
            changes.extend(at_api_base(&stored, "executor", options));
        }
    } else {
        return Err(Error::input(
            "without `--config`, a checkpoint keeps its own settings and evaluator",
        )
        .hint("add `--config`, or change a cap with `coevo resume --set`"));
    }

    let mut run = Run::reopen(folder, &changes, context)?;
    let done = past.summary.proposals;
    let iterations = iterations.unwrap_or(0);
    // A run that finished goes that much further. One that was cut short ends where it would have.
    let total = if done >= run.budget() && past.has_ended() {
        done.saturating_add(iterations)
    } else {
        run.budget().max(iterations)
    };
    run.extend(total)?;
    let shown = folder.display();
    context.progress.say(&format!(
        "Continuing {shown} from iteration {done} to {total}."
    ));
    Ok(Some(run))
}

/// The project's task under the revision of the defaults that makes it the `stored` one, if any
/// does. One does exactly when the user asks for what they asked for then, whatever this release
/// would put in a new run.
fn import_as_stored(importer: &Importer, stored: &Task, stored_seed: u64) -> Option<Task> {
    let Importer {
        options, config, ..
    } = importer;
    for defaults in importer.defaults.newest_first() {
        let import = Import {
            options,
            config,
            defaults,
        };
        // The user has seen the warnings already, when the new task was built.
        if let Ok(asked) = import.task(&options.initial_program, &stored.recipe.defaults, &Silent)
            && import.seed() == stored_seed
            && is_same_search(stored, &asked)
        {
            return Some(asked);
        }
    }
    None
}

/// Whether the two differ only in how far they go, and in how models and the sandbox are reached.
fn is_same_search(stored: &Task, asked: &Task) -> bool {
    fixed_settings(stored) == fixed_settings(asked)
        && stored.file.sandbox.kind == asked.file.sandbox.kind
        && behaviour(stored, "policy") == behaviour(asked, "policy")
        && behaviour(stored, "executor") == behaviour(asked, "executor")
}

/// The written settings of `task` that no continued run can change.
fn fixed_settings(task: &Task) -> Table {
    let mut settings = task.snapshot.table();
    settings.retain(|section, _| !REPLACED_SECTIONS.contains(&section));
    if let Some(Value::Table(search)) = settings.get_mut("search") {
        search.remove("budget");
        search.remove("target");
    }
    let options = settings
        .get_mut("verifier")
        .and_then(|it| it.get_mut("options"));
    if let Some(Value::Table(options)) = options {
        options.remove("places");
    }
    settings
}

/// Where the project of `task` lies on this machine, which may differ from one command to the next.
fn places_of(task: &Task) -> Option<Value> {
    let settings = task.snapshot.table();
    settings
        .get("verifier")?
        .get("options")?
        .get("places")
        .cloned()
}

/// Whether the evaluator, and every Python file that was beside it but the program, are unchanged.
fn has_same_code(stored: &Task, asked: &Task) -> bool {
    let Some(old) = &stored.snapshot.template else {
        return false;
    };
    let Some(new) = &asked.snapshot.template else {
        return false;
    };
    let is_code = |path: &str| path.ends_with(".py") && path != stored.snapshot.harness.entry;
    let mut code = old.files.iter().filter(|(path, _)| is_code(path));
    old.entry == new.entry && code.all(|(path, text)| new.files.get(path) == Some(text))
}

/// The changes that give a stored run the [`REPLACED_SECTIONS`] of `asked`.
fn replaced_sections(asked: &Task) -> Vec<Change> {
    let settings = asked.snapshot.table();
    let mut changes = Vec::new();
    for section in REPLACED_SECTIONS {
        if let Some(value) = settings.get(section) {
            changes.push(Change::new(section, value.clone()));
        }
    }
    changes
}

/// The change that moves the models of `role` to `--api-base`, if that was given.
fn at_api_base(stored: &Task, role: &str, options: &Options) -> Option<Change> {
    let url = options.api_base.as_ref()?;
    let mut members = stored.models(role);
    for member in &mut members {
        member.name = format!("{}@{url}", bare_name(&member.name));
    }
    Some(Change::new(
        &format!("models.{role}"),
        Value::try_from(members).ok()?,
    ))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use coevo_core::service::sandbox::Backend;
    use tempfile::TempDir;

    use super::*;
    use crate::defaults::History;

    const FIXTURE: &str = "../../tests/fixtures/runs/format-1/openevolve-project/run.db";

    /// A run that the first release stored, in `run/`, beside the project that it was made of.
    struct StoredProject(TempDir);

    impl StoredProject {
        fn new() -> Self {
            let project = Self(TempDir::new().unwrap());
            fs::create_dir(project.path("run")).unwrap();
            fs::copy(FIXTURE, project.path("run/run.db")).unwrap();
            let files = project.stored_task().snapshot.template.unwrap();
            files.write(&project.path("task")).unwrap();
            project
        }

        fn path(&self, name: &str) -> PathBuf {
            self.0.path().join(name)
        }

        fn stored_task(&self) -> Task {
            let record = RunResult::open(&self.path("run")).unwrap().record;
            record.task(&[], &Context::default().defaults).unwrap()
        }

        fn add_to_config(&self, lines: &str) {
            let path = self.path("task/config.yaml");
            fs::write(&path, fs::read_to_string(&path).unwrap() + lines).unwrap();
        }

        /// The importer of a release that has `defaults`, given the run's own command.
        fn importer(&self, defaults: History) -> Importer {
            let options = Options {
                initial_program: self.path("task/program.py"),
                evaluation_file: self.path("task/evaluator.py"),
                config: Some(self.path("task/config.yaml")),
                output: None,
                iterations: None,
                target_score: None,
                checkpoint: Some(self.path("run")),
                api_base: None,
                primary_model: None,
                secondary_model: None,
                evaluator_args: None,
                evaluator_model: None,
                gpu: false,
                sandbox: Backend::Wasm,
                python: None,
                read: Vec::new(),
                env: Vec::new(),
                score_errors: false,
                policy: None,
                set: Vec::new(),
            };
            Importer::with_defaults(options, defaults).unwrap()
        }

        fn reopen(&self, defaults: History) -> Option<Run> {
            let importer = self.importer(defaults);
            let task = new_task(&importer);
            reopen(&importer, &self.path("run"), &task, &Context::default()).unwrap()
        }
    }

    fn new_task(importer: &Importer) -> Task {
        importer
            .task(&importer.options.initial_program, &Context::default())
            .unwrap()
    }

    /// The defaults of a release that rewords both prompts, and changes a default of each kind.
    fn later_release() -> History {
        let mut history = History::built_in();
        history.earlier.push(history.newest.clone());
        let newest = &mut history.newest;
        newest.prompts.system += " Be brief.";
        newest.prompts.edit += "Think first.";
        newest.task["goal"] = "Do better.".into();
        newest.task["search"]["budget"] = 50.into();
        newest.task["limits"]["seconds"] = 17.into();
        newest.config.temperature = 0.1;
        newest.config.random_seed = 7;
        history
    }

    #[test]
    fn a_run_of_the_first_release_continues_under_this_one() {
        let project = StoredProject::new();
        let run = project
            .reopen(History::built_in())
            .expect("the run continues");
        // It had finished its 4 iterations, and the configuration asks for 4.
        assert_eq!(run.budget(), 8);
    }

    #[test]
    fn a_run_continues_with_its_own_prompts_and_defaults_under_a_later_release() {
        let project = StoredProject::new();
        let stored = project.stored_task();
        let later = project.importer(later_release());
        assert!(!is_same_search(&stored, &new_task(&later)));

        let asked = import_as_stored(&later, &stored, 42).expect("a revision fits");
        assert_eq!(asked.snapshot.table(), stored.snapshot.table());
        assert!(project.reopen(later_release()).is_some());
    }

    #[test]
    fn a_change_of_the_users_own_makes_a_new_run_under_any_release() {
        for lines in [
            "prompt: {system_message: Be brief.}",
            "evaluator: {timeout: 17}",
            "random_seed: 7",
            "  temperature: 0.1",
        ] {
            let project = StoredProject::new();
            project.add_to_config(lines);
            assert!(project.reopen(History::built_in()).is_none(), "{lines}");
            assert!(project.reopen(later_release()).is_none(), "{lines}");
        }
    }

    #[test]
    fn a_prompt_that_the_user_has_since_removed_makes_a_new_run() {
        let project = StoredProject::new();
        let without_prompt = project.importer(later_release());
        project.add_to_config("prompt: {system_message: Mine.}");
        let stored = new_task(&project.importer(History::built_in()));
        let seed = project.importer(History::built_in()).seed();

        assert!(import_as_stored(&project.importer(later_release()), &stored, seed).is_some());
        assert!(import_as_stored(&without_prompt, &stored, seed).is_none());
    }
}
