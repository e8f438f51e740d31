//! `[search.local]`: settings that are laid over `[search]` when the policy is a local model.
//!
//! A small model needs prompts and edit formats that would hold a large one back. The table is
//! folded in, or dropped, when a task is opened. So no snapshot has it, and no other code knows it.

use std::path::Path;

use coevo_core::{Error, Harness, Result};
use serde::Deserialize;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use toml::{Spanned, Table, Value};

use super::file::location;
use super::{Change, Models, is_local};
use crate::recipe::overlay;

const SEARCH: &str = "search";
const LOCAL: &str = "local";
/// The table's one key of its own. It is for a small model behind a server.
const ALWAYS: &str = "always";

/// Takes the table out of the `settings` of a task.
fn take(settings: &mut Table) -> Option<Value> {
    settings.get_mut(SEARCH)?.as_table_mut()?.remove(LOCAL)
}

/// Takes the table out of a `document`, whose values know their places in the file.
pub(super) fn take_spanned<'a>(document: &mut DeTable<'a>) -> Option<Spanned<DeValue<'a>>> {
    match document.get_mut(SEARCH)?.get_mut() {
        DeValue::Table(search) => search.remove(LOCAL),
        _ => None,
    }
}

/// Refuses an unknown key or a wrong type in the table.
pub(super) fn check_types(mut local: Spanned<DeValue<'_>>) -> Result<(), toml::de::Error> {
    if let DeValue::Table(table) = local.get_mut()
        && let Some(always) = table.remove(ALWAYS)
    {
        bool::deserialize(ValueDeserializer::from(always))?;
    }
    coevo_search::Settings::deserialize(ValueDeserializer::from(local)).map(drop)
}

/// Refuses a value in the table that cannot work, such as a template with an unknown variable,
/// whichever policy is in use. `source` is the text of the file shown as `path`.
pub(super) fn check_values(source: &str, path: &Path, harness: &Harness) -> Result<()> {
    let Some(error) = value_fault(source, harness) else {
        return Ok(());
    };
    // An error names its key first. If that key is not in the table, the fault lies elsewhere, and
    // a flag may yet mend it.
    let key = error.cause.split('`').nth(1).unwrap_or_default();
    match offset_of(key, source) {
        Some(offset) => Err(error.context(location(path, source, offset))),
        None => Ok(()),
    }
}

/// What is wrong with the `[search]` of `source`, once the table is laid over it.
fn value_fault(source: &str, harness: &Harness) -> Option<Error> {
    let mut settings: Table = source.parse().ok()?;
    let mut local = take(&mut settings)?;
    let local = local.as_table_mut()?;
    local.remove(ALWAYS);
    let mut search = settings.get(SEARCH)?.as_table()?.clone();
    overlay(&mut search, local);
    let search: coevo_search::Settings = search.try_into().ok()?;
    search.validate(harness).err()
}

/// Where in `source` the table sets `key`, which is named as in `search.prompt.edit`.
fn offset_of(key: &str, source: &str) -> Option<usize> {
    let mut document = DeTable::parse(source).ok()?;
    let local = take_spanned(document.get_mut())?;
    let mut value = &local;
    for part in key.strip_prefix("search.")?.split('.') {
        value = value.get_ref().get(part)?;
    }
    Some(value.span().start)
}

/// Takes the table out of `settings`, and lays it over `[search]` if the policy calls for that.
/// `changes` have been applied to `settings` already, and still win over the table afterwards.
pub(super) fn fold(settings: &mut Table, changes: &[Change], default_executor: &str) -> Result<()> {
    let Some(Value::Table(mut local)) = take(settings) else {
        return Ok(());
    };
    let always = local.remove(ALWAYS) == Some(Value::Boolean(true));
    if !always && !has_local_policy(settings, default_executor) {
        return Ok(());
    }
    if let Some(Value::Table(search)) = settings.get_mut(SEARCH) {
        overlay(search, &local);
    }
    for change in changes {
        let mut parts = change.key.split('.');
        if parts.next() == Some(SEARCH) && parts.next().is_some_and(|key| key != LOCAL) {
            change.apply(settings)?;
        }
    }
    Ok(())
}

/// Whether every model of the policy is local.
fn has_local_policy(settings: &Table, default_executor: &str) -> bool {
    let written = settings.get("models").cloned();
    let mut models: Models = written
        .and_then(|models| models.try_into().ok())
        .unwrap_or_default();
    models.set_default_executor(default_executor);
    models.of("policy", Path::new("")).iter().all(is_local)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::{DEFAULT_EXECUTOR, file};

    const TASK: &str = "goal = 'g'\nharness = 'h.py'\nverifier.kind = 'script'\n\
        [search]\nbudget = 5\nprompt.items = 7\n\
        [search.local]\nbudget = 9\nprompt.cases = 1\n";
    const REMOTE: &str = "models.policy=openai/m";

    fn search(more: &str, changes: &[&str]) -> Result<Value> {
        let changes: Vec<_> = changes.iter().map(|c| Change::parse(c).unwrap()).collect();
        let source = format!("{TASK}{more}");
        let path = Path::new("task.toml");
        let settings = file::read(&source, path, &changes, DEFAULT_EXECUTOR)?;
        check_values(&source, path, &Harness::single("h.py", ""))?;
        Ok(settings[SEARCH].clone())
    }

    #[test]
    fn the_table_lies_over_the_file_and_under_the_flags() {
        let expect = |changes: &[&str], expected: Table| {
            assert_eq!(search("", changes).unwrap(), expected.into(), "{changes:?}");
        };
        let folded = toml::toml! { budget = 9 prompt = { items = 7, cases = 1 } };
        let dropped = toml::toml! { budget = 5 prompt = { items = 7 } };
        expect(&[], folded.clone());
        expect(&[REMOTE, "search.local.always=true"], folded);
        expect(&[REMOTE], dropped.clone());
        expect(&["models.executor=anthropic/m"], dropped.clone());
        expect(&["models.policy=['hf/a/b', 'openai/m']"], dropped);
        expect(
            &["search.budget=3", "search.local.prompt.cases=2"],
            toml::toml! { budget = 3 prompt = { items = 7, cases = 2 } },
        );
        expect(
            &[REMOTE, "search.prompt.prefill=x"],
            toml::toml! { budget = 5 prompt = { items = 7, prefill = "x" } },
        );
    }

    #[test]
    fn a_fault_in_the_table_names_its_line_whichever_policy_is_used() {
        for (line, cause) in [
            ("repiars = 0", "unknown key `repiars`"),
            ("repairs = 'no'", "invalid type"),
            ("always = 1", "invalid type"),
            ("batch = 0", "`search.batch` must be"),
            ("prompt.edit = '{{ gaol }}'", "`search.prompt.edit` uses"),
        ] {
            for changes in [&[][..], &[REMOTE]] {
                let error = search(line, changes).unwrap_err().to_string();
                let expected = format!("task.toml, line 10: {cause}");
                assert!(error.starts_with(&expected), "{error}");
            }
        }
        let error = search("", &[REMOTE, "search.local.bugdet=1"]).unwrap_err();
        assert_eq!(error.cause, "`search.local.bugdet=1`: unknown key `bugdet`");
    }
}
