//! A scratch folder in which to run the binary, as a user would.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fmt, fs};

use serde_json::Value;
use tempfile::TempDir;

/// The root of the checkout.
pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .canonicalize()
        .unwrap()
}

/// The native isolations that this machine has. Each that it lacks is reported as skipped.
pub fn isolations() -> Vec<&'static str> {
    let project = Project::new();
    project.write("harness.py", "def solve(item): pass");
    project.write("verifier.py", "def score(item, output): return 1");
    let task =
        "goal = ''\nharness = 'harness.py'\nverifier.kind = 'script'\nsandbox.kind = 'native'";
    project.write("task.toml", task);
    let mut isolations = vec!["bubblewrap", "landlock", "seatbelt"];
    isolations.retain(|isolation| {
        let ran = project.run(&format!("eval . --set sandbox.isolation={isolation}"));
        if ran.code != 0 {
            ran.says("no native sandbox");
            coevo_testkit::skip(format_args!("this machine has no {isolation}"));
            return false;
        }
        true
    });
    isolations
}

pub struct Project {
    folder: TempDir,
}

impl Project {
    pub fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative))
            .unwrap_or_else(|e| panic!("cannot read {relative}: {e}"))
    }

    /// `coevo` with the arguments of `line`, split at spaces outside single quotes. It has no
    /// vendor's key or address, and its model hub is a closed port on loopback.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_coevo"));
        for (name, _) in std::env::vars() {
            if name.ends_with("_API_KEY")
                || name.ends_with("_BASE_URL")
                || name.ends_with("_API_BASE")
            {
                command.env_remove(name);
            }
        }
        command.env("HF_ENDPOINT", "http://127.0.0.1:9");
        command
            .args(words(line))
            .current_dir(self.folder.path())
            .stdin(Stdio::null());
        command
    }

    /// Runs `coevo` to its end.
    pub fn run(&self, line: &str) -> Ran {
        self.finish(&mut self.command(line))
    }

    /// Runs a command to its end. This folder's path stands as `.` in what it printed.
    pub fn finish(&self, command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let folder = self.folder.path().canonicalize().unwrap();
        let text =
            |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(folder.to_str().unwrap(), ".");
        Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Runs `coevo ... --json`, which must succeed.
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).exits(0).json()
    }
}

fn words(line: &str) -> Vec<&str> {
    let parts = line.split('\'').enumerate();
    parts
        .flat_map(|(at, part)| {
            if at % 2 == 1 {
                vec![part]
            } else {
                part.split_whitespace().collect()
            }
        })
        .collect()
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self}");
        self
    }

    /// Asserts that standard output or standard error holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|e| panic!("{e} in\n{self}"))
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "exit code {}\n--- stdout\n{}--- stderr\n{}",
            self.code, self.stdout, self.stderr
        )
    }
}
