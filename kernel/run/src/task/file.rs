//! `task.toml`: its sections, and errors that name a line and the nearest spelling.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_core::spend::Caps;
use coevo_core::{Error, Grants, Limits, Result, text};
use coevo_endpoints::{HttpService, ServiceSettings};
use serde::{Deserialize, Serialize};
use toml::Table;
use toml::de::{DeTable, Deserializer};

use super::variants::TrainSettings;
use super::{Change, Models, local};
use crate::recipe::Defaults;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskFile {
    pub goal: String,
    pub harness: PathBuf,
    /// Where guests find each of these is in [`Snapshot::corpus`](super::Snapshot::corpus).
    #[serde(default)]
    pub files: Vec<PathBuf>,
    #[serde(default)]
    pub data: coevo_verifiers::DataSettings,
    pub verifier: coevo_verifiers::VerifierSettings,
    #[serde(default)]
    pub models: Models,
    #[serde(default)]
    pub search: coevo_search::Settings,
    #[serde(default)]
    pub services: BTreeMap<String, ServiceSettings>,
    #[serde(default)]
    pub grants: Grants,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub sandbox: coevo_sandbox::Settings,
    #[serde(default)]
    pub caps: Caps,
    #[serde(default)]
    pub train: TrainSettings,
}

/// The sections that have defaults. `[models]` has rules of its own for what is left out.
#[derive(Default, Serialize)]
struct DefaultSections {
    data: coevo_verifiers::DataSettings,
    verifier: coevo_verifiers::VerifierSettings,
    search: coevo_search::Settings,
    grants: Grants,
    limits: Limits,
    sandbox: coevo_sandbox::Settings,
    caps: Caps,
}

fn null_fields(object: &serde_json::Value) -> Vec<String> {
    let mut names = Vec::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        if value.is_null() {
            names.push(key.clone());
        }
        names.extend(
            null_fields(value)
                .iter()
                .map(|name| format!("{key}.{name}")),
        );
    }
    names
}

/// Settings that do not fit a [`TaskFile`].
struct Fault {
    /// The parser's own words, by which the fault is known again after a change.
    message: String,
    error: Error,
}

/// Reads `source`, the text of the file shown as `path`, and applies `changes`. It gives the
/// settings as they were written, once every key is known and has the right type. `[search.local]`
/// is folded in, for which the policy of a task that names no model is `default_executor`.
pub(super) fn read(
    source: &str,
    path: &Path,
    changes: &[Change],
    default_executor: &str,
) -> Result<Table> {
    let mut table: Table = source.parse().map_err(|e| in_file(&e, source, path))?;
    let mut fault = check_types(source).err().map(|e| Fault {
        message: e.message().into(),
        error: in_file(&e, source, path),
    });

    // A change may mend the file's fault, leave it, or bring one of its own.
    for change in changes {
        check_option(change, &table)?;
        change.apply(&mut table)?;
        let Err(error) = check_types(&table.to_string()) else {
            fault = None;
            continue;
        };
        let message = error.message();
        if fault.as_ref().is_none_or(|known| known.message != message) {
            fault = Some(Fault {
                message: message.into(),
                error: explain(message).context(change),
            });
        }
    }
    if let Some(fault) = fault {
        return Err(fault.error);
    }
    local::fold(&mut table, changes, default_executor)?;
    Ok(table)
}

/// Refuses an unknown key, a missing key or a wrong type in the settings `source`.
fn check_types(source: &str) -> Result<(), toml::de::Error> {
    let mut document = DeTable::parse(source)?;
    let local = local::take_spanned(document.get_mut());
    TaskFile::deserialize(Deserializer::from(document))?;
    local.map_or(Ok(()), local::check_types)
}

/// Like [`check_types`], for settings that are in no file.
pub(super) fn check_table(settings: &Table) -> Result<()> {
    check_types(&settings.to_string()).map_err(|e| explain(e.message()))
}

/// Explains `error`, and names its file and its line.
fn in_file(error: &toml::de::Error, source: &str, path: &Path) -> Error {
    let explained = explain(error.message());
    match error.span().filter(|span| span.end > 0) {
        Some(span) => explained.context(location(path, source, span.start)),
        None => explained.context(path.display()),
    }
}

/// Names the file `path`, and the line of its text `source` that holds the byte at `offset`.
pub(super) fn location(path: &Path, source: &str, offset: usize) -> String {
    let before = source.bytes().take(offset);
    let line = before.filter(|byte| *byte == b'\n').count() + 1;
    format!("{}, line {line}", path.display())
}

/// A script's options have no schema, so a name that is close to one in the file is taken for a
/// misspelling.
fn check_option(change: &Change, settings: &Table) -> Result<()> {
    let Some(key) = change.key.strip_prefix("verifier.options.") else {
        return Ok(());
    };
    let name = key.split('.').next().unwrap_or(key);
    if let Some(verifier) = settings.get("verifier")
        && verifier.get("kind").and_then(toml::Value::as_str) == Some("script")
        && let Some(options) = verifier.get("options").and_then(toml::Value::as_table)
        && !options.contains_key(name)
        && let Some(known) = text::nearest(name, options.keys().map(String::as_str))
        && strsim::damerau_levenshtein(name, known) <= 2
    {
        return Err(
            Error::input(format!("{change}: the task has no option `{name}`")).hint(format!(
                "did you mean `{known}`? A new option goes in task.toml first"
            )),
        );
    }
    Ok(())
}

/// Turns one of serde's messages into a cause and a remedy.
pub fn explain(message: &str) -> Error {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let word = quoted.next().unwrap_or_default();
    if message.starts_with("unknown field") {
        Error::input(format!("unknown key `{word}`")).hint(text::suggest(word, quoted))
    } else if message.starts_with("unknown variant") {
        Error::input(format!("unknown value `{word}`")).hint(text::suggest(word, quoted))
    } else if message.starts_with("missing field") {
        Error::input(format!("`{word}` is not set"))
            .hint(format!("add `{word}`; `coevo new` writes a whole example"))
    } else if message.contains("expected a sequence") {
        Error::input(message.trim()).hint("write a list, such as `[\"a\", \"b\"]`, even of one")
    } else {
        Error::input(message.trim())
            .hint("correct that setting; docs/task.md links to the keys of each section")
    }
}

impl TaskFile {
    /// The default of each setting that has one, in this release.
    pub(crate) fn default_settings() -> Table {
        Table::try_from(DefaultSections::default()).expect("a test writes the defaults as TOML")
    }

    /// The dotted names of the settings that are unset by default, in this release.
    pub(crate) fn unset_settings() -> Vec<String> {
        null_fields(&serde_json::json!(DefaultSections::default()))
    }

    /// The `written` settings over `defaults`.
    pub(super) fn resolve(written: &Table, defaults: &Defaults) -> Result<Self> {
        let resolved = defaults.resolve(written).try_into::<Self>();
        let mut file = resolved.map_err(|e| {
            // `read` has checked the written settings, so the fault is in a stored recipe.
            Error::input(format!(
                "the run's recipe cannot be read: {}",
                e.message().trim()
            ))
            .hint("install a newer coevo")
        })?;
        file.models.set_default_executor(&defaults.executor);
        file.validate()?;
        Ok(file)
    }

    fn validate(&self) -> Result<()> {
        for (name, cap) in [
            ("dollars", self.caps.dollars),
            ("seconds", self.caps.seconds),
        ] {
            if cap.is_some_and(|cap| !(cap.is_finite() && cap > 0.0)) {
                return Err(
                    Error::input(format!("`caps.{name}` is not a number above 0"))
                        .hint("leave it out for no cap"),
                );
            }
        }
        for (name, settings) in &self.services {
            if name.is_empty() || name.contains(char::is_whitespace) {
                return Err(Error::input(format!("`{name}` cannot name a service"))
                    .hint("use one word, as in `orders = \"http://127.0.0.1:8080\"`"));
            }
            HttpService::check(name, settings)?;
        }
        self.models.validate(&self.grants)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASK: &str = "goal = 'g'\nharness = 'h.py'\n[verifier]\nkind = 'script'\n";

    fn fault(more: &str, changes: &[&str]) -> String {
        let changes: Vec<_> = changes
            .iter()
            .map(|change| Change::parse(change).unwrap())
            .collect();
        read(
            &format!("{TASK}{more}"),
            Path::new("task.toml"),
            &changes,
            "hf/a/b",
        )
        .err()
        .map(|e| e.to_string())
        .unwrap_or_default()
    }

    #[test]
    fn a_fault_is_placed_in_the_file_or_in_the_flag_that_made_it() {
        let in_file = "task.toml, line 6: unknown key `secnods`\n\nhint: did you mean `seconds`?";
        assert_eq!(fault("[limits]\nsecnods = 1", &[]), in_file);
        assert_eq!(fault("[limits]\nsecnods = 1", &["limits.calls=3"]), in_file);
        assert_eq!(
            fault("", &["search.budgte=3", "limits.calls=3"]),
            "`search.budgte=3`: unknown key `budgte`\n\nhint: did you mean `budget`?"
        );
        assert!(
            fault("[models.policy]\nnmae = 'x'", &[])
                .starts_with("task.toml, line 6: unknown key `nmae`")
        );
        assert!(
            fault(
                "options = { shift = true }",
                &["verifier.options.shfit=false"]
            )
            .contains("mean `shift`?")
        );
        assert_eq!(
            fault("[limits]\nmemory = 'lots'", &["limits.memory=1GiB"]),
            ""
        );
    }
}
