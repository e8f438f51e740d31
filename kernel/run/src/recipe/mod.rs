//! A run's recipe: all that shaped it, besides its task and its seed.
//!
//! A run stores the default settings and the prompts that it began with, and the revision of each
//! piece of code whose behaviour a release may change. It is resumed and replayed from those, so:
//!
//! - **To change a default or a prompt,** just change it.
//! - **To add a setting,** also add it to `format-1.toml`, with the value under which coevo behaves
//!   as it did without the setting. Every run whose recipe lacks the setting gets that value. TOML
//!   has no null, so a setting that is unset by default has to stay so.
//! - **To change what a method, the edit parser, a scorer or the seeding does,** raise its
//!   revision, and keep the old behaviour for the earlier ones.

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
}

impl Recipe {
    /// The recipe of a new run of the task whose settings are `file`.
    pub(crate) fn new(defaults: &Defaults, file: &TaskFile) -> Self {
        Self {
            revisions: newest_revisions(file),
            defaults: defaults.clone(),
        }
    }

    /// The recipe of every run in format 1, which stored none.
    pub(crate) fn of_format_1() -> Self {
        toml::from_str(include_str!("format-1.toml")).expect("a test reads the embedded recipe")
    }

    /// This stored recipe, with the settings and prompts that were added after it was made.
    pub(crate) fn completed(&self, current: &Defaults) -> Self {
        let mut settings = current.settings.clone();
        overlay(&mut settings, &Self::of_format_1().defaults.settings);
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
        check("edit parser", stored.edit_parser, newest.edit_parser)?;
        check("scorer", stored.scorer, newest.scorer)?;
        check("seeding", stored.seeding, newest.seeding)
    }
}

fn newest_revisions(file: &TaskFile) -> Revisions {
    Revisions {
        method: file.search.method_revision(),
        edit_parser: coevo_search::EDIT_PARSER_REVISION,
        scorer: coevo_verifiers::scorer_revision(&file.verifier.kind),
        seeding: coevo_verifiers::SEEDING_REVISION,
    }
}

/// Copies each value of `upper` into `lower`. Where both have a table, it goes key by key.
fn overlay(lower: &mut Table, upper: &Table) {
    for (key, value) in upper {
        match (lower.get_mut(key), value) {
            (Some(Value::Table(lower)), Value::Table(upper)) => overlay(lower, upper),
            _ => {
                lower.insert(key.clone(), value.clone());
            }
        }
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
        let known = names(&Recipe::of_format_1().defaults.settings);
        let mut current = names(&Defaults::current().settings);
        assert!(
            current.contains(&"search.evo2.learning_rate".into()),
            "{current:?}"
        );
        current.retain(|name| !known.contains(name));
        assert!(
            current.is_empty(),
            "add these to format-1.toml: {current:?}"
        );
    }

    #[test]
    fn a_stored_recipe_gains_what_it_lacks_and_keeps_the_rest() {
        let mut stored = Recipe::of_format_1();
        stored.defaults.settings = toml::toml! { search.batch = 9 };
        stored.defaults.prompts = Prompts::new(&[("edit", "old")]);
        let mut current = Defaults::current();
        current.settings["search"]["repairs"] = 7.into();
        current.prompts = Prompts::new(&[("edit", "new"), ("added", "later")]);

        let Defaults {
            settings, prompts, ..
        } = stored.completed(&current).defaults;
        assert_eq!(settings["search"]["batch"], 9.into());
        assert_eq!(settings["search"]["repairs"], 1.into());
        assert_eq!(
            prompts,
            Prompts::new(&[("edit", "old"), ("added", "later")])
        );
    }
}
