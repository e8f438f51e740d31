//! `task.toml`: its sections, and errors that name a line and the nearest spelling.

use std::path::{Path, PathBuf};

use coevo_core::spend::Caps;
use coevo_core::{Error, Grants, Limits, Result, text};
use serde::Deserialize;
use toml::Table;

use super::{Change, Models};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskFile {
    pub goal: String,
    pub harness: PathBuf,
    #[serde(default)]
    pub data: coevo_verifiers::DataSettings,
    pub verifier: coevo_verifiers::VerifierSettings,
    #[serde(default)]
    pub models: Models,
    #[serde(default)]
    pub search: coevo_search::Settings,
    #[serde(default)]
    pub grants: Grants,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub sandbox: coevo_sandbox::Settings,
    #[serde(default)]
    pub caps: Caps,
}

/// Reads `source`, the text of the file shown as `path`, and applies `changes`.
pub fn parse(source: &str, path: &Path, changes: &[Change]) -> Result<(Table, TaskFile)> {
    let located = |error: &toml::de::Error| {
        let line = error
            .span()
            .filter(|span| span.end > 0)
            .and_then(|span| source.get(..span.start));
        let line = line
            .map(|before| format!(", line {}", before.matches('\n').count() + 1))
            .unwrap_or_default();
        explain(error.message()).context(format!("{}{line}", path.display()))
    };
    let mut table: Table = source.parse().map_err(|e| located(&e))?;
    let mut parsed =
        toml::from_str::<TaskFile>(source).map_err(|e| (e.message().to_owned(), located(&e)));

    // A change may mend the file's fault or add one of its own; the last new fault is the one to name.
    for change in changes {
        check_option(change, &table)?;
        change.apply(&mut table)?;
        parsed = match (table.clone().try_into::<TaskFile>(), parsed) {
            (Ok(file), _) => Ok(file),
            (Err(error), Err((message, known))) if error.message() == message => {
                Err((message, known))
            }
            (Err(error), _) => Err((
                error.message().to_owned(),
                explain(error.message()).context(change),
            )),
        };
    }
    let file = parsed.map_err(|(_, error)| error)?;
    file.validate()?;
    Ok((table, file))
}

/// A script's options have no schema, so a name that is close to one in the file is taken for a slip.
fn check_option(change: &Change, settings: &Table) -> Result<()> {
    let options = settings
        .get("verifier")
        .and_then(|verifier| verifier.get("options")?.as_table());
    let (Some(name), Some(options)) = (change.key.strip_prefix("verifier.options."), options)
    else {
        return Ok(());
    };
    let is_script = settings["verifier"]
        .get("kind")
        .and_then(toml::Value::as_str)
        == Some("script");
    let name = name.split('.').next().unwrap_or(name);
    match text::nearest(name, options.keys().map(String::as_str)) {
        Some(known)
            if is_script
                && !options.contains_key(name)
                && strsim::damerau_levenshtein(name, known) <= 2 =>
        {
            Err(
                Error::input(format!("{change}: the task has no option `{name}`")).hint(format!(
                    "did you mean `{known}`? A new option goes in task.toml first"
                )),
            )
        }
        _ => Ok(()),
    }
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
            .hint("correct that setting; docs/task.md lists every key and its type")
    }
}

impl TaskFile {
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
        if let Some(role) = self
            .grants
            .models
            .iter()
            .find(|role| !Models::ROLES.contains(&role.as_str()))
        {
            return Err(
                Error::input(format!("`grants.models` names the unknown role `{role}`"))
                    .hint(text::suggest(role, Models::ROLES)),
            );
        }
        self.models.validate()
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
        parse(&format!("{TASK}{more}"), Path::new("task.toml"), &changes)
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
