//! How each language's tests are switched on and run, and what that needs from this machine.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use coevo_core::Result;
use coevo_core::service::sandbox::Command;
use regex::Regex;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::crates::Crates;
use super::exercise::Files;
use crate::benchmarks::host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Cpp,
    Go,
    Java,
    Javascript,
    Python,
    Rust,
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Language {
    pub fn of(path: &str) -> Option<Self> {
        Some(match path.rsplit_once('.')?.1 {
            "cpp" | "h" => Self::Cpp,
            "go" => Self::Go,
            "java" => Self::Java,
            "js" => Self::Javascript,
            "py" => Self::Python,
            "rs" => Self::Rust,
            _ => return None,
        })
    }

    fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Cpp => &["cmake", "make", "c++"],
            Self::Go => &["go"],
            Self::Java => &["javac", "java"],
            Self::Javascript => &["node"],
            Self::Python => &[],
            Self::Rust => &["cargo", "rustc", "cc"],
        }
    }

    /// A script that succeeds where the toolchain works.
    pub fn probe(self) -> &'static str {
        match self {
            Self::Cpp => "cmake --version && make --version && c++ --version",
            Self::Go => "go version",
            Self::Java => {
                "javac -version && java -cp \"$JARS/*\" org.junit.platform.console.ConsoleLauncher --help"
            }
            Self::Javascript => "node \"$MODULES/jest/bin/jest.js\" --version",
            Self::Python => "python -c 'import pytest'",
            Self::Rust => "cargo --version && rustc --version && cc --version",
        }
    }

    pub fn script(self) -> &'static str {
        match self {
            Self::Cpp => {
                "cmake -B build -DEXERCISM_RUN_ALL_TESTS=1 -G 'Unix Makefiles' . && make -C build"
            }
            Self::Go => "CGO_ENABLED=0 GOTOOLCHAIN=local go test -v ./...",
            Self::Java => {
                "javac -encoding UTF-8 -d build -cp \"$JARS/*\" $(find src -name '*.java') && java -ea -Xmx1g \
                 -cp \"build:$JARS/*\" org.junit.platform.console.ConsoleLauncher --disable-ansi-colors --scan-classpath build"
            }
            Self::Javascript => {
                "ln -s \"$MODULES\" node_modules && node node_modules/jest/bin/jest.js -i --verbose"
            }
            Self::Python => "python -m pytest -q -p no:cacheprovider",
            Self::Rust => {
                "CARGO_INCREMENTAL=0 cargo test --offline -- --include-ignored --test-threads=1"
            }
        }
    }

    /// Whether the runner's `log` tells of a failed test. The exit code is the candidate's to change.
    pub fn reports_failure(self, log: &str) -> bool {
        let sign = match self {
            Self::Cpp => ": FAILED:",
            Self::Go => "--- FAIL",
            Self::Java => "\nFailures (",
            Self::Javascript => " failed, ",
            Self::Python => "\nFAILED ",
            Self::Rust => "test result: FAILED",
        };
        log.contains(sign)
    }

    /// Switches on every test, and adds a last one called `canary`. Gives what a finished suite prints.
    pub fn arm(self, files: &mut Files, tests: &[String], canary: &str) -> Vec<String> {
        static SWITCHES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [
                r"\bx(test|it)\(",
                r#"@Disabled(\("[^\n]*"\))?"#,
                r"(?m)^package \w+",
            ]
            .map(|pattern| Regex::new(pattern).expect("a valid pattern"))
        });
        let [skipped, disabled, package] = &*SWITCHES;
        let (mut signs, mut added) = (Vec::new(), Files::new());
        for (place, path) in tests.iter().enumerate() {
            let Some(text) = files.get_mut(path) else {
                continue;
            };
            let name = format!("{canary}_{place}");
            match self {
                Self::Cpp => {
                    *text += &format!(
                        "\n#include <cstdio>\nTEST_CASE(\"{name}\") {{ std::puts(\"{name}\"); }}\n"
                    )
                }
                Self::Javascript => {
                    *text = format!(
                        "{}\ntest('{name}', () => {{}});\n",
                        skipped.replace_all(text, "$1(")
                    )
                }
                Self::Rust => *text += &format!("\n#[test]\nfn {name}() {{}}\n"),
                Self::Java => {
                    *text = disabled.replace_all(text, "").into();
                    let class = format!(
                        "class Test{name} {{ @org.junit.jupiter.api.Test void runs() {{}} }}\n"
                    );
                    added.insert(format!("src/test/java/Test{name}.java"), class);
                }
                Self::Go => {
                    let package = package.find(text).map_or("", |found| found.as_str());
                    let test = format!(
                        "{package}\nimport \"testing\"\nfunc Test_{name}(t *testing.T) {{}}\n"
                    );
                    added.insert(format!("{name}_test.go"), test);
                }
                Self::Python => {
                    added.insert(
                        "conftest.py".into(),
                        include_str!("finished.py").replace("<canary>", canary),
                    );
                }
            }
            signs.push(if self == Self::Python {
                canary.into()
            } else {
                name
            });
        }
        files.extend(added);
        signs
    }
}

#[derive(Default)]
pub struct Toolchains {
    pub node_modules: Option<PathBuf>,
    pub jars: Option<PathBuf>,
    pub crates: Crates,
    pub sysroot: OnceCell<PathBuf>,
}

impl Toolchains {
    /// What `language` needs and this machine lacks.
    pub fn missing(&self, language: Language) -> Option<String> {
        match language.programs().iter().find(|program| host::which(program).is_none()) {
            Some(program) => Some(format!("`{program}` on the PATH")),
            None if language == Language::Javascript && self.node_modules.is_none() => {
                Some("`verifier.options.node_modules`, the folder that `npm install` makes in any of them".into())
            }
            None if language == Language::Java && self.jars.is_none() => {
                Some("`verifier.options.jars`, a folder with JUnit 5's console launcher and AssertJ".into())
            }
            None => None,
        }
    }

    /// Runs `script` with the toolchain of `language` in reach, and both streams on standard output.
    pub async fn command(&self, language: Language, script: &str) -> Result<Command> {
        let mut programs: Vec<_> = language
            .programs()
            .iter()
            .filter_map(|program| host::which(program))
            .collect();
        if language == Language::Rust {
            // rustup's stand-ins need the user's home, so the toolchain is used directly.
            let mut rustc = tokio::process::Command::new("rustc");
            let sysroot = || async move {
                host::output(rustc.args(["--print", "sysroot"]))
                    .await
                    .map(PathBuf::from)
            };
            programs = vec![
                self.sysroot
                    .get_or_try_init(sysroot)
                    .await?
                    .join("bin/cargo"),
            ];
        }
        let mut command = Command {
            argv: ["sh", "-c", &format!("exec 2>&1; {script}")]
                .map(Into::into)
                .into(),
            ..Command::default()
        };
        let folders: Vec<_> = programs
            .iter()
            .filter_map(|program| program.parent())
            .collect();
        command.readable = programs
            .iter()
            .map(|program| installation(program).into())
            .collect();
        if let Some(path) = std::env::join_paths(&folders)
            .ok()
            .filter(|path| !path.is_empty())
        {
            command
                .env
                .insert("PATH".into(), path.to_string_lossy().into());
        }
        for (owner, name, folder) in [
            (Language::Java, "JARS", &self.jars),
            (Language::Javascript, "MODULES", &self.node_modules),
        ] {
            if let Some(folder) = folder.as_ref().filter(|_| owner == language) {
                command
                    .env
                    .insert(name.into(), folder.to_string_lossy().into());
                command.readable.push(folder.clone());
            }
        }
        Ok(command)
    }
}

/// The folder above a program's `bin`, unless that holds more than the program's own files.
fn installation(program: &Path) -> &Path {
    let home = std::env::home_dir().unwrap_or_default().join(".local");
    let bin = program.parent().filter(|folder| folder.ends_with("bin"));
    bin.and_then(Path::parent)
        .filter(|root| !home.starts_with(root) && !Path::new("/usr/local").starts_with(root))
        .unwrap_or(program)
}
