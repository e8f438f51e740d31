//! Reads an evaluator's code for what it needs, and warns of what its sandbox will not give it.
//!
//! An evaluator that catches the error, or that has a default, would otherwise give other scores
//! than under OpenEvolve, and say nothing.

use std::collections::BTreeSet;
use std::path::Path;

use coevo_core::Harness;
use coevo_core::service::progress::Progress;

use crate::Options;

/// The packages through which an evaluator asks a model.
const MODEL_CLIENTS: [&str; 4] = ["anthropic", "langchain_openai", "litellm", "openai"];
/// The variables that a sandbox sets itself.
const OWN_VARIABLES: [&str; 7] = [
    "HOME",
    "LANG",
    "PATH",
    "PWD",
    "PYTHONPATH",
    "TMPDIR",
    "USER",
];
/// How the variables start that lead to a model, which the bridge sets.
const MODEL_VARIABLES: [&str; 2] = ["ANTHROPIC_", "OPENAI_"];

/// The code that an evaluation may run: the evaluator, the program, and each Python file or shell
/// script of the project that one of those names.
pub struct Code<'a>(Vec<&'a str>);

impl<'a> Code<'a> {
    pub fn of(project: &'a Harness, program: &'a str) -> Self {
        let mut sources = vec![project.source(), program];
        let is_code = |path: &&String| path.ends_with(".py") || path.ends_with(".sh");
        let mut others: Vec<_> = project.files.keys().filter(is_code).collect();
        others.retain(|path| **path != project.entry);
        let mut read = 0;
        while let Some(&source) = sources.get(read) {
            read += 1;
            let words: BTreeSet<_> = source.split(|c| !is_in_name(c) && c != '-').collect();
            let named = others.extract_if(.., |path| words.contains(short_name(path)));
            sources.extend(named.map(|path| project.files[path].as_str()));
        }
        Self(sources)
    }

    pub fn imported_packages(&self) -> BTreeSet<String> {
        self.0
            .iter()
            .flat_map(|source| imported_packages(source))
            .collect()
    }

    pub fn warn_of_needs(&self, options: &Options, progress: &dyn Progress) {
        let withheld = self.withheld_variables(&options.env);
        if !withheld.is_empty() {
            progress.warn(&format!(
                "the evaluator's code may read `{}`, and gets no variable of yours; if candidates \
                 may read that too, add `--env {}`",
                withheld.join("`, `"),
                withheld.join(" --env ")
            ));
        }
        let imported = self.imported_packages();
        let client = MODEL_CLIENTS
            .into_iter()
            .find(|name| imported.contains(*name));
        if let Some(client) = client
            && options.evaluator_model.is_none()
        {
            progress.warn(&format!(
                "the evaluator's code imports `{client}`, and can reach no model; if it asks one, \
                 add `--evaluator-model NAME`"
            ));
        }
    }

    /// The variables of this process that the code names, and that are not `given`.
    fn withheld_variables(&self, given: &[String]) -> Vec<String> {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let mut names: Vec<_> = names.filter(|name| name != "_").collect();
        names.retain(|name| {
            !given.contains(name)
                && !OWN_VARIABLES.contains(&name.as_str())
                && !MODEL_VARIABLES.iter().any(|start| name.starts_with(start))
                && self.0.iter().any(|source| names_variable(source, name))
        });
        names.sort();
        names
    }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The name by which other files refer to the one at `path`.
fn short_name(path: &str) -> &str {
    let path = Path::new(path.strip_suffix("/__init__.py").unwrap_or(path));
    path.file_stem()
        .and_then(|stem| stem.to_str())
        .unwrap_or_default()
}

/// Whether `source` may read the variable `name`, in Python or in a shell.
fn names_variable(source: &str, name: &str) -> bool {
    let reads_variables = source.contains("environ") || source.contains("getenv");
    source.match_indices(name).any(|(start, _)| {
        let before = &source[..start];
        let after = &source[start + name.len()..];
        let is_quoted = before.ends_with(['"', '\'']) && after.starts_with(['"', '\'']);
        let is_expanded = before.ends_with('$') || before.ends_with("${");
        (is_quoted && reads_variables) || (is_expanded && !after.starts_with(is_in_name))
    })
}

/// The top-level names in the absolute imports of `source`, however far they are indented.
pub fn imported_packages(source: &str) -> BTreeSet<String> {
    let mut packages = BTreeSet::new();
    for statement in source.split(['\n', ';']).map(str::trim) {
        let modules = match statement.split_once(' ') {
            Some(("import", list)) => list,
            Some(("from", rest)) => rest.split_once(" import").map_or("", |(module, _)| module),
            _ => continue,
        };
        let tops = modules
            .split(',')
            .filter_map(|it| it.trim().split(|c| !is_in_name(c)).next());
        packages.extend(tops.filter(|name| !name.is_empty()).map(String::from));
    }
    packages
}
