//! Which installed packages a job imports as it loads, so that a template can import them ahead.
//!
//! The answer follows from the job's own code alone, and holds only the names of modules that are
//! installed. So a template holds no word of a guest's.

use std::collections::BTreeSet;
use std::path::PathBuf;

use coevo_core::Harness;
use coevo_core::harness::MAX_PATH_BYTES;

use super::PythonJob;

/// The packages that a template may import. Each is slow to import, and works after a fork.
const PRELOADED: &[&str] = &[
    "PIL",
    "anthropic",
    "httpx",
    "jax",
    "langchain_core",
    "langchain_openai",
    "langgraph",
    "numpy",
    "openai",
    "optax",
    "pandas",
    "pydantic",
    "requests",
    "scipy",
    "sklearn",
    "sympy",
    "yaml",
];
/// Common modules of the standard library. A larger template is slower to fork, so a job that needs
/// none of them gets none. Any other job gets all, so that few templates are made.
const STANDARD: &str = "bisect collections concurrent.futures.thread copy dataclasses functools \
    heapq itertools json logging pathlib pickle random re string subprocess tempfile traceback \
    typing";
/// Modules that their package loads on first use, which most guests make.
const LAZY_PARTS: [&str; 3] = ["anthropic.resources", "numpy.random", "openai.resources"];
/// The most parts of a dotted name that a template imports.
const MAX_DEPTH: usize = 3;

/// The modules to import ahead of `job`. `packages` are the folders that they may come from, and
/// `preload` names packages beyond the usual ones.
pub fn to_preload(job: &PythonJob, packages: &[PathBuf], preload: &[String]) -> BTreeSet<String> {
    let standard = || STANDARD.split(' ').map(String::from);
    let Some(imported) = imported_names(job) else {
        return standard().collect();
    };
    let mut modules = installed_modules(&imported, packages, preload);
    let is_standard =
        |name: &String| standard().any(|it| it.split('.').next() == name.split('.').next());
    if !modules.is_empty() || imported.iter().any(is_standard) {
        modules.extend(standard());
    }
    modules
}

/// The modules among `imported` that are installed, and that a template may import.
fn installed_modules(
    imported: &BTreeSet<String>,
    packages: &[PathBuf],
    preload: &[String],
) -> BTreeSet<String> {
    let mut modules = BTreeSet::new();
    let is_installed = |name: &str| {
        let path = name.replace('.', "/");
        let files = [format!("{path}/__init__.py"), format!("{path}.py")];
        let has_file = |folder: &PathBuf| files.iter().any(|file| folder.join(file).is_file());
        packages.iter().any(has_file)
    };
    for name in imported {
        let public = name.split('.').take_while(|part| is_public_name(part));
        let parts: Vec<_> = public.take(MAX_DEPTH).collect();
        let Some(&package) = parts.first() else {
            continue;
        };
        if !PRELOADED.contains(&package) && !preload.iter().any(|name| name == package) {
            continue;
        }
        let lazy_parts = LAZY_PARTS.into_iter().map(String::from);
        let lazy_parts = lazy_parts.filter(|part| part.split('.').next() == Some(package));
        let wanted = (1..=parts.len()).map(|depth| parts[..depth].join("."));
        for module in wanted.chain(lazy_parts) {
            if !modules.contains(&module) && is_installed(&module) {
                modules.insert(module);
            }
        }
    }
    modules
}

/// The top-level names by which `job` could import the files at `paths`. The folders of its first
/// files are on its import path, and any folder that is no package may be put there.
pub fn own_modules(job: &PythonJob, paths: &BTreeSet<&str>) -> BTreeSet<String> {
    let roots = import_roots(&first_files(job));
    let name_of = |path: &&str| {
        let module = path.strip_suffix(".py")?;
        let module = module.strip_suffix("/__init__").unwrap_or(module);
        let (folder, name) = module.rsplit_once('/').unwrap_or(("", module));
        let is_package = paths.contains(&*format!("{folder}/__init__.py"));
        (!is_package || roots.contains(folder)).then(|| name.to_owned())
    };
    paths.iter().filter_map(name_of).collect()
}

/// The files that load without being imported.
fn first_files(job: &PythonJob) -> Vec<String> {
    let mut files = vec![job.code.entry.clone()];
    files.extend(job.loading.iter().flat_map(|loading| loading.files.clone()));
    files
}

fn import_roots(first_files: &[String]) -> BTreeSet<String> {
    let folders = first_files.iter().map(|path| folder_of(path));
    folders.chain([""]).map(String::from).collect()
}

fn is_public_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Every dotted name that the job's files import as they load. It gives none if one of those files
/// sets an environment variable, because packages read theirs as they load.
fn imported_names(job: &PythonJob) -> Option<BTreeSet<String>> {
    let code = &*job.code;
    let mut pending = first_files(job);
    let roots = import_roots(&pending);

    let mut names = BTreeSet::new();
    let mut seen = BTreeSet::new();
    while let Some(path) = pending.pop() {
        let Some(source) = code.files.get(&path) else {
            continue;
        };
        if !seen.insert(path.clone()) {
            continue;
        }
        if sets_variables(source) {
            return None;
        }
        for name in imports_of(source) {
            let absolute = name.trim_start_matches('.');
            let dots = name.len() - absolute.len();
            if dots > 0 {
                let package = (0..dots).fold(path.as_str(), |path, _| folder_of(path));
                pending.extend(files_of(code, package, absolute));
            } else if names.insert(name.clone()) {
                pending.extend(roots.iter().flat_map(|root| files_of(code, root, &name)));
            }
        }
    }
    Some(names)
}

/// The folder of `path`, which is empty at the top of a tree.
fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// The files of `code` that load when the dotted `name` is imported from `folder`.
fn files_of(code: &Harness, folder: &str, name: &str) -> Vec<String> {
    let mut files = Vec::new();
    let mut path = folder.to_owned();
    for part in name.split('.') {
        if !path.is_empty() {
            path.push('/');
        }
        path.push_str(part);
        if path.len() > MAX_PATH_BYTES {
            break;
        }
        files.extend([format!("{path}.py"), format!("{path}/__init__.py")]);
    }
    files.retain(|file| code.files.contains_key(file));
    files
}

/// Whether `source` may change an environment variable.
fn sets_variables(source: &str) -> bool {
    let is_write = |(before, after): (&str, &str)| {
        let line = after.lines().next().unwrap_or_default();
        let assigns = [" = ", "]=", " += ", " |= "]
            .iter()
            .any(|sign| line.contains(sign));
        let calls = [".setdefault", ".update", ".pop", ".clear"]
            .iter()
            .any(|name| line.starts_with(name));
        (assigns && line.starts_with(['[', ' '])) || calls || before.ends_with("del os.")
    };
    let mut uses = source.split("environ").zip(source.split("environ").skip(1));
    source.contains("putenv") || source.contains("load_dotenv") || uses.any(is_write)
}

/// The dotted names in the import statements of `source` that are not indented, and in its calls
/// of `__import__`. `from a import b` gives `a.b`, whether or not that is a module.
fn imports_of(source: &str) -> Vec<String> {
    let mut names = Vec::new();
    for call in source.split("__import__(\"").skip(1) {
        names.extend(call.split('"').next().map(String::from));
    }
    // Text in triple quotes may be a prompt, or a solver's source.
    let code = source.split("\"\"\"").step_by(2);
    let code = code.flat_map(|part| part.split("'''").step_by(2));
    let mut lines = code.flat_map(str::lines).map(without_comment);
    while let Some(line) = lines.next() {
        if !line.starts_with("import ") && !line.starts_with("from ") {
            continue;
        }
        let mut text = line.to_owned();
        if line.contains("import (") && !line.contains(')') {
            text.extend(lines.by_ref().take_while(|line| !line.contains(')')));
        }
        for statement in text.split(';') {
            names.extend(names_in(statement.trim()));
        }
    }
    names.retain(|name| name.len() <= MAX_PATH_BYTES);
    names
}

fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or(line)
}

/// The dotted names that one statement imports.
fn names_in(statement: &str) -> Vec<String> {
    let Some((before, list)) = statement.split_once("import ") else {
        return Vec::new();
    };
    let prefix = match before.strip_prefix("from ").map(str::trim) {
        Some(package) if package.len() > MAX_PATH_BYTES => return Vec::new(),
        Some(dots) if dots.ends_with('.') => dots.to_owned(),
        Some(package) => format!("{package}."),
        None => String::new(),
    };
    let entries = list.trim_matches(['(', ')', ' ']).split(',');
    let firsts = entries.filter_map(|entry| entry.split_whitespace().next());
    firsts.map(|name| format!("{prefix}{name}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a template imports for a harness of these files, of which the first is the entry point.
    fn preloaded(files: &[(&str, &str)]) -> String {
        let folder = tempfile::tempdir().unwrap();
        let installed = "numpy numpy/random numpy/_core scipy scipy/stats scipy/linalg mine other";
        for package in installed.split(' ') {
            crate::cache::write(&folder.path().join(package).join("__init__.py"), "").unwrap();
        }
        let mut code = Harness::single(files[0].0, "");
        for &(path, source) in files {
            code.files.insert(path.into(), source.into());
        }
        let job = PythonJob::call(code.into(), "solve".into(), None);
        let mut modules = to_preload(&job, &[folder.path().into()], &["mine".into()]);
        modules.retain(|name| !STANDARD.split(' ').any(|standard| standard == name));
        Vec::from_iter(modules).join(" ")
    }

    #[test]
    fn only_installed_modules_of_known_packages_are_named() {
        for (source, expected) in [
            ("import json, numpy as np", "numpy numpy.random"),
            (
                "import os; from scipy import stats  # x",
                "scipy scipy.stats",
            ),
            ("from scipy.stats import norm", "scipy scipy.stats"),
            (
                "from scipy import (\n  linalg,\n  stats,\n)",
                "scipy scipy.linalg scipy.stats",
            ),
            ("import scipy.the_answer_is_42", "scipy"),
            ("import numpy._core", "numpy numpy.random"),
            ("import mine, other, pandas", "mine"),
            ("PROMPT = '''\nimport numpy\n'''\nimport scipy", "scipy"),
            ("import os\nos.environ[names[0]] += 'x'\nimport scipy", ""),
            ("import os\ndel os.environ['A']\nimport scipy", ""),
            ("def plot():\n    import scipy", ""),
            ("import os\nos.environ['THREADS'] = '8'\nimport scipy", ""),
            (
                "import os\nos.environ.setdefault('A', 'b')\nimport scipy",
                "",
            ),
            ("import os, scipy\nif os.environ['A'] == 'b': pass", "scipy"),
        ] {
            assert_eq!(preloaded(&[("harness.py", source)]), expected, "{source}");
        }
    }

    #[test]
    fn the_files_that_load_are_followed_and_no_others() {
        let files = [
            ("main.py", "def main():\n    __import__(\"verifier\")"),
            ("verifier.py", "from parts.a import f"),
            ("parts/a.py", "from . import b\nimport verifier"),
            ("parts/b.py", "import scipy"),
            ("plot.py", "import numpy"),
        ];
        assert_eq!(preloaded(&files), "scipy");
    }

    #[test]
    fn a_file_inside_a_package_hides_no_module() {
        let paths = ["a.py", "b/__init__.py", "b/types.py", "lib/c.py", "d.txt"].into();
        let own = |entry| {
            let job = PythonJob::call(Harness::single(entry, "").into(), "solve".into(), None);
            Vec::from_iter(own_modules(&job, &paths))
        };
        assert_eq!(own("a.py"), ["a", "b", "c"]);
        assert_eq!(own("b/main.py"), ["a", "b", "c", "types"]);
    }
}
