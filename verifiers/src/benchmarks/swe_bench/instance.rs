//! An instance's fields, and the script that runs its tests.

use coevo_core::harness::is_relative_path;
use coevo_core::{Error, Result};

use crate::value::{self, Fields, string};

pub const START: &str = ">>>>> Start Test Output";
pub const END: &str = ">>>>> End Test Output";

pub struct Instance {
    pub id: String,
    pub repo: String,
    pub commit: String,
    pub fail_to_pass: Vec<String>,
    pub pass_to_pass: Vec<String>,
    test_patch: String,
    /// Older revisions of the data have neither this nor the image's name.
    eval_script: Option<String>,
    pub image: String,
}

/// `text` as one word of a shell script.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Instance {
    pub fn new(fields: &Fields) -> Result<Self> {
        let (id, repo, commit) = (
            string(fields, "instance_id")?,
            string(fields, "repo")?,
            string(fields, "base_commit")?,
        );
        if commit.len() != 40
            || !commit.bytes().all(|byte| byte.is_ascii_hexdigit())
            || !is_relative_path(&repo)
        {
            return Err(Error::input("`repo` or `base_commit` is malformed")
                .hint("give `owner/name` and a whole commit id"));
        }
        let optional = |name| string(fields, name).ok().filter(|text| !text.is_empty());
        let usual_image = || {
            format!(
                "swebench/sweb.eval.x86_64.{}:latest",
                id.to_lowercase().replace("__", "_1776_")
            )
        };
        Ok(Self {
            fail_to_pass: value::nested(fields, "FAIL_TO_PASS")?,
            pass_to_pass: value::nested(fields, "PASS_TO_PASS")?,
            test_patch: string(fields, "test_patch")?,
            eval_script: optional("eval_script"),
            image: optional("image").unwrap_or_else(usual_image),
            id,
            repo,
            commit,
        })
    }

    fn test_files(&self, side: &'static str) -> impl Iterator<Item = &str> {
        self.test_patch
            .lines()
            .filter_map(move |line| line.strip_prefix(side))
            .map(str::trim_end)
    }

    /// Undoes any change to the test files, adds the instance's tests and runs them.
    /// The `official` script suits only the instance's own image.
    pub fn script(&self, official: bool) -> String {
        let files: Vec<_> = self
            .test_files("--- a/")
            .chain(self.test_files("+++ b/"))
            .map(quoted)
            .collect();
        let restore = format!(
            "for f in {}; do rm -rf -- \"$f\"; git checkout -q HEAD -- \"$f\" 2>/dev/null; done",
            files.join(" ")
        );
        match &self.eval_script {
            Some(script) if official => format!("{restore}\n{script}"),
            _ => {
                let (patch, command) = (quoted(&self.test_patch), self.command());
                format!(
                    "{restore}\nprintf %s {patch} | git apply - || exit\necho '{START}'\n{command}\necho '{END}'\n"
                )
            }
        }
    }

    fn command(&self) -> String {
        let marked = self
            .eval_script
            .as_ref()
            .and_then(|script| script.split_once(START)?.1.split_once(END));
        let published = marked
            .and_then(|(lines, _)| Some(lines.split_once('\n')?.1.rsplit_once('\n')?.0.to_owned()));
        let files = self
            .test_files("+++ b/")
            .filter(|path| path.ends_with(".py"));
        let command = published.unwrap_or_else(|| match self.repo.as_str() {
            "django/django" => {
                let module = |path: &str| {
                    path.trim_start_matches("tests/")
                        .trim_end_matches(".py")
                        .replace('/', ".")
                };
                let modules: Vec<_> = files.map(|path| quoted(&module(path))).collect();
                format!(
                    "python tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1 {}",
                    modules.join(" ")
                )
            }
            "sympy/sympy" => {
                format!(
                    "python bin/test -C --verbose {}",
                    files.map(quoted).collect::<Vec<_>>().join(" ")
                )
            }
            _ => format!(
                "pytest -rA {}",
                files.map(quoted).collect::<Vec<_>>().join(" ")
            ),
        });
        // A local environment has the packages, and may lack their launchers.
        let is_module = ["pytest ", "tox "]
            .iter()
            .any(|program| command.starts_with(program));
        if is_module {
            format!("python -m {command}")
        } else {
            command
        }
    }
}
