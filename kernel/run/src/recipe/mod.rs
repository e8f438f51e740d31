//! A run's recipe: all that shaped it, besides its task and its seed.
//!
//! A run stores the default settings, the prompts and the environment text that it began with, and
//! the revision of each piece of code whose behaviour a release may change. It is resumed and
//! replayed from those, so:
//!
//! - **To change a prompt, the environment text, or a value in a `Default` of the settings,** just
//!   change it.
//! - **To add a setting,** also add it to `format-1.toml`, with the value under which coevo behaves
//!   as it did without the setting. Every run whose recipe lacks the setting gets that value.
//! - **A setting that is unset by default stays so,** since TOML has no null to put back. What code
//!   makes of an unset setting belongs to that code's revision.
//! - **To change what a method, the edit parser, a scorer, the seeding, the dispatch or the reading
//!   of tables does,**
//!   raise its revision, and keep the old behaviour for the earlier ones.

use coevo_core::recipe::{Prompts, Revisions};
use coevo_core::{Error, Result};
use coevo_search::LocalSampling;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::task::{DEFAULT_EXECUTOR, TaskFile};

/// What a release supplies where a task says nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Defaults {
    /// The model of a task that names no executor.
    pub executor: String,
    pub local_sampling: LocalSampling,
    /// The dotted names of the settings that have no value. They are known, and so not filled in.
    pub unset: Vec<String>,
    /// The value of each setting of `task.toml`. A task's own settings are laid over these.
    pub settings: Table,
    pub prompts: Prompts,
}

impl Defaults {
    /// The defaults of this release.
    pub fn current() -> Self {
        Self {
            executor: DEFAULT_EXECUTOR.into(),
            local_sampling: LocalSampling::default(),
            unset: TaskFile::unset_settings(),
            settings: TaskFile::default_settings(),
            prompts: coevo_search::prompts().overlaid(coevo_verifiers::prompts()),
        }
    }

    /// The task's `written` settings, with a default for each one that it leaves out.
    pub fn resolve(&self, written: &Table) -> Table {
        let mut settings = self.settings.clone();
        overlay(&mut settings, written);
        settings
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub revisions: Revisions,
    pub defaults: Defaults,
    /// What the policy is told of the harness's environment. It is written when a run starts, and
    /// is empty in a run that began without one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub environment: String,
}

impl Recipe {
    /// The recipe of a new run of the task whose settings are `file`.
    pub(crate) fn new(defaults: &Defaults, file: &TaskFile) -> Self {
        Self {
            revisions: newest_revisions(file),
            defaults: defaults.clone(),
            environment: String::new(),
        }
    }

    /// Whether `other` has the same revisions and defaults. The environment is left out, since a
    /// task has none until its run starts.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.revisions == other.revisions && self.defaults == other.defaults
    }

    /// The recipe of every run in format 1, which stored none.
    pub(crate) fn of_format_1() -> Self {
        toml::from_str(include_str!("format-1.toml")).expect("a test reads the embedded recipe")
    }

    /// This stored recipe, with the settings and prompts that were added after it was made.
    pub(crate) fn completed(&self, current: &Defaults) -> Self {
        let mut settings = current.settings.clone();
        overlay(&mut settings, &Self::of_format_1().defaults.settings);
        for name in &self.defaults.unset {
            remove(&mut settings, name);
        }
        overlay(&mut settings, &self.defaults.settings);
        let prompts = current
            .prompts
            .clone()
            .overlaid(self.defaults.prompts.clone());
        Self {
            revisions: self.revisions,
            defaults: Defaults {
                settings,
                prompts,
                ..self.defaults.clone()
            },
            environment: self.environment.clone(),
        }
    }

    /// Refuses a recipe with a revision that only a later release has.
    pub(crate) fn check_revisions(&self, file: &TaskFile) -> Result<()> {
        let check = |part: &str, stored: u32, newest: u32| {
            if (1..=newest).contains(&stored) {
                return Ok(());
            }
            Err(Error::input(format!(
                "the run was made with revision {stored} of its {part}, and this coevo has \
                 revisions up to {newest}"
            ))
            .hint("install a newer coevo"))
        };
        let stored = self.revisions;
        let newest = newest_revisions(file);
        check("method", stored.method, newest.method)?;
        check("prompting", stored.prompting, newest.prompting)?;
        check("edit parser", stored.edit_parser, newest.edit_parser)?;
        check("scorer", stored.scorer, newest.scorer)?;
        check("seeding", stored.seeding, newest.seeding)?;
        check("dispatch", stored.dispatch, newest.dispatch)?;
        check("reading", stored.reading, newest.reading)
    }
}

fn newest_revisions(file: &TaskFile) -> Revisions {
    Revisions {
        method: file.search.method_revision(),
        prompting: coevo_search::PROMPTING_REVISION,
        edit_parser: coevo_search::EDIT_PARSER_REVISION,
        scorer: coevo_verifiers::scorer_revision(&file.verifier.kind),
        seeding: coevo_verifiers::SEEDING_REVISION,
        dispatch: coevo_core::dispatch::DISPATCH_REVISION,
        reading: coevo_verifiers::READING_REVISION,
    }
}

/// Copies each value of `upper` into `lower`. Where both have a table, it goes key by key.
pub(crate) fn overlay(lower: &mut Table, upper: &Table) {
    for (key, value) in upper {
        match (lower.get_mut(key), value) {
            (Some(Value::Table(lower)), Value::Table(upper)) => overlay(lower, upper),
            _ => {
                lower.insert(key.clone(), value.clone());
            }
        }
    }
}

/// Removes the setting with the dotted `name`, if `table` has it.
fn remove(table: &mut Table, name: &str) {
    let Some((section, rest)) = name.split_once('.') else {
        table.remove(name);
        return;
    };
    if let Some(Value::Table(section)) = table.get_mut(section) {
        remove(section, rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The dotted name of each setting in `table`.
    fn names(table: &Table) -> Vec<String> {
        let mut all = Vec::new();
        for (key, value) in table {
            match value.as_table() {
                Some(table) => all.extend(names(table).iter().map(|name| format!("{key}.{name}"))),
                None => all.push(key.clone()),
            }
        }
        all
    }

    #[test]
    fn every_setting_has_a_value_for_the_runs_that_came_before_it() {
        let first = Recipe::of_format_1().defaults;
        let current = Defaults::current();
        let has_value = names(&first.settings);
        assert!(has_value.contains(&"search.evo2.learning_rate".into()));
        for name in names(&current.settings) {
            assert!(
                !first.unset.contains(&name),
                "`{name}` has to stay unset by default"
            );
            assert!(has_value.contains(&name), "add `{name}` to format-1.toml");
        }
        assert!(current.unset.contains(&"search.target".into()));
        for name in &current.unset {
            let is_known = first.unset.contains(name) || has_value.contains(name);
            assert!(
                is_known,
                "add `{name}` to format-1.toml, with a value or under `unset`"
            );
        }
    }

    #[test]
    fn a_stored_recipe_gains_what_it_lacks_and_keeps_the_rest() {
        let mut stored = Recipe::of_format_1();
        stored.defaults.settings = toml::toml! { search.batch = 9 };
        stored.defaults.prompts = Prompts::new(&[("edit", "old")]);
        stored.defaults.unset = vec!["search.budget".into()];
        let mut current = Defaults::current();
        current.settings["search"]["repairs"] = 7.into();
        current.prompts = Prompts::new(&[("edit", "new"), ("added", "later")]);

        let Defaults {
            settings, prompts, ..
        } = stored.completed(&current).defaults;
        assert_eq!(settings["search"]["batch"], 9.into());
        assert_eq!(settings["search"]["repairs"], 1.into());
        assert_eq!(settings["search"].get("budget"), None);
        assert_eq!(
            prompts,
            Prompts::new(&[("edit", "old"), ("added", "later")])
        );
    }
}
