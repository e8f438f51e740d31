//! An instance's fields, and the script that runs its tests.

use coevo_core::harness::is_relative_path;
use coevo_core::{Error, Result};

use super::image::Image;
use crate::fields::Fields;
use crate::value::{self, string};

/// The lines between which a script prints the tests' own output.
pub const START: &str = ">>>>> Start Test Output";
pub const END: &str = ">>>>> End Test Output";
/// The start of the line on which a script prints the test command's exit code.
pub const EXIT_CODE: &str = ">>>>> Test Exit Code: ";

pub struct Instance {
    pub id: String,
    pub repo: String,
    /// The commit that patches apply to.
    pub commit: String,
    /// The tests that the patch must fix.
    pub fail_to_pass: Vec<String>,
    /// The tests that it must not break.
    pub pass_to_pass: Vec<String>,
    /// The patch that adds the instance's tests.
    test_patch: String,
    /// The official script. Older revisions of the data have neither this nor the image's name.
    eval_script: Option<String>,
    pub image: Image,
}

/// `text` as one word of a shell script.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Each of `texts` as one word of a shell script, with spaces between them.
fn quoted_list(texts: impl Iterator<Item = impl AsRef<str>>) -> String {
    let words: Vec<_> = texts.map(|text| quoted(text.as_ref())).collect();
    words.join(" ")
}

fn is_commit_id(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `script`, with the exit code of its test command printed after [`END`]. The script's own code
/// is that of the lines which tidy up. There is none if the script has no [`END`].
pub fn recording_exit_code(script: &str) -> Option<String> {
    let marker = script.rfind(END)?;
    let line_start = script[..marker].rfind('\n')? + 1;
    let (tests, rest) = script.split_at(line_start);
    let (end_line, tidying) = rest.split_once('\n').unwrap_or((rest, ""));
    Some(format!(
        "{tests}coevo_exit_code=$?\n\
         {end_line}\n\
         echo \"{EXIT_CODE}$coevo_exit_code\"\n\
         {tidying}"
    ))
}

/// The name by which Django's test runner knows a test file.
fn django_module(path: &str) -> String {
    path.trim_start_matches("tests/")
        .trim_end_matches(".py")
        .replace('/', ".")
}

impl Instance {
    pub fn new(fields: &Fields) -> Result<Self> {
        let id = string(fields, "instance_id")?;
        let repo = string(fields, "repo")?;
        let commit = string(fields, "base_commit")?;
        // Both are passed to Git on the host.
        if !is_commit_id(&commit) || !is_relative_path(&repo) {
            return Err(Error::input("`repo` or `base_commit` is malformed")
                .hint("give `owner/name` and a whole commit id"));
        }
        let optional = |name| string(fields, name).ok().filter(|text| !text.is_empty());
        Ok(Self {
            fail_to_pass: value::nested(fields, "FAIL_TO_PASS")?,
            pass_to_pass: value::nested(fields, "PASS_TO_PASS")?,
            test_patch: string(fields, "test_patch")?,
            eval_script: optional("eval_script"),
            image: match optional("image") {
                Some(name) => Image::published(&name),
                None => Image::official(&id),
            },
            id,
            repo,
            commit,
        })
    }

    /// The paths that the test patch names after `header`: `--- a/` for a file as it was, and
    /// `+++ b/` for a file as it becomes.
    fn test_files(&self, header: &'static str) -> impl Iterator<Item = &str> {
        self.test_patch
            .lines()
            .filter_map(move |line| line.strip_prefix(header))
            .map(str::trim_end)
    }

    /// A script that undoes any change to the test files, adds the instance's tests and runs them.
    ///
    /// The official script is used only `in_container`, because it needs the image's paths.
    pub fn test_script(&self, in_container: bool) -> String {
        let files = quoted_list(self.test_files("--- a/").chain(self.test_files("+++ b/")));
        let restore = format!(
            "for f in {files}; do rm -rf -- \"$f\"; \
             git checkout -q HEAD -- \"$f\" 2>/dev/null; done"
        );
        if in_container && let Some(script) = &self.eval_script {
            return format!("{restore}\n{script}");
        }
        let patch = quoted(&self.test_patch);
        let command = self.test_command();
        format!(
            "{restore}\n\
             printf %s {patch} | git apply - || exit\n\
             echo '{START}'\n\
             {command}\n\
             echo '{END}'\n"
        )
    }

    fn test_command(&self) -> String {
        let command = match self.official_command() {
            Some(command) => command.into(),
            None => self.usual_command(),
        };
        // A local environment has the packages, and may lack their launchers.
        if command.starts_with("pytest ") || command.starts_with("tox ") {
            format!("python -m {command}")
        } else {
            command
        }
    }

    /// The lines of the official script between the one with [`START`] and the one with [`END`].
    fn official_command(&self) -> Option<&str> {
        let (_, after_start) = self.eval_script.as_ref()?.split_once(START)?;
        let (between, _) = after_start.split_once(END)?;
        let (_, lines) = between.split_once('\n')?;
        let (command, _) = lines.rsplit_once('\n')?;
        Some(command)
    }

    /// The repository's usual test runner, on the files of the test patch.
    fn usual_command(&self) -> String {
        let files = self
            .test_files("+++ b/")
            .filter(|path| path.ends_with(".py"));
        match self.repo.as_str() {
            "django/django" => format!(
                "python tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1 {}",
                quoted_list(files.map(django_module))
            ),
            "sympy/sympy" => format!("python bin/test -C --verbose {}", quoted_list(files)),
            _ => format!("pytest -rA {}", quoted_list(files)),
        }
    }
}
