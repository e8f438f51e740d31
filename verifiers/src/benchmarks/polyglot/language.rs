//! The six languages, and how each one's tests are switched on, run and read.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::exercise::Files;

/// Exercism switches all tests but the first off, with `xtest` or `xit` in Jest and `@Disabled` in
/// JUnit. The other languages have a flag that runs them all.
static JEST_SKIP: LazyLock<Regex> = LazyLock::new(|| regex(r"\bx(test|it)\("));
static JUNIT_SKIP: LazyLock<Regex> = LazyLock::new(|| regex(r#"@Disabled(\("[^\n]*"\))?"#));
static GO_PACKAGE: LazyLock<Regex> = LazyLock::new(|| regex(r"(?m)^package \w+"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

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
    /// The language of a source file, by its extension.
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

    /// The programs that must be on the host's `PATH`. Python is the sandbox's own.
    pub fn programs(self) -> &'static [&'static str] {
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
    pub fn probe_script(self) -> &'static str {
        match self {
            Self::Cpp => "cmake --version && make --version && c++ --version",
            Self::Go => "go version",
            Self::Java => {
                "javac -version && \
                 java -cp \"$JARS/*\" org.junit.platform.console.ConsoleLauncher --help"
            }
            Self::Javascript => "node \"$MODULES/jest/bin/jest.js\" --version",
            Self::Python => "python -c 'import pytest'",
            Self::Rust => "cargo --version && rustc --version && cc --version",
        }
    }

    /// A script that builds the exercise in the working folder, and runs all of its tests.
    pub fn test_script(self) -> &'static str {
        match self {
            Self::Cpp => {
                "cmake -B build -DEXERCISM_RUN_ALL_TESTS=1 -G 'Unix Makefiles' . && make -C build"
            }
            Self::Go => "CGO_ENABLED=0 GOTOOLCHAIN=local go test -v ./...",
            Self::Java => {
                "javac -encoding UTF-8 -d build -cp \"$JARS/*\" $(find src -name '*.java') && \
                 java -ea -Xmx1g -cp \"build:$JARS/*\" org.junit.platform.console.ConsoleLauncher \
                 --disable-ansi-colors --scan-classpath build"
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

    /// Whether the runner's `log` tells of a failed test. The exit code is not enough, because the
    /// code under test can change it.
    pub fn reports_failure(self, log: &str) -> bool {
        let marker = match self {
            Self::Cpp => ": FAILED:",
            Self::Go => "--- FAIL",
            Self::Java => "\nFailures (",
            Self::Javascript => " failed, ",
            Self::Python => "\nFAILED ",
            Self::Rust => "test result: FAILED",
        };
        log.contains(marker)
    }

    /// Switches on every test in the files at `test_paths`, and adds a last test for each, named
    /// after `canary`. Returns the texts that a suite prints only if it runs to its end.
    pub fn prepare_tests(
        self,
        files: &mut Files,
        test_paths: &[String],
        canary: &str,
    ) -> Vec<String> {
        let mut end_markers = Vec::new();
        let mut new_files = Files::new();
        for (index, path) in test_paths.iter().enumerate() {
            let Some(text) = files.get_mut(path) else {
                continue;
            };
            let name = match self {
                // One hook covers every file.
                Self::Python => canary.into(),
                _ => format!("{canary}_{index}"),
            };
            match self {
                Self::Cpp => {
                    *text += "\n#include <cstdio>\n";
                    *text += &format!("TEST_CASE(\"{name}\") {{ std::puts(\"{name}\"); }}\n");
                }
                Self::Go => {
                    let package = GO_PACKAGE.find(text).map_or("", |found| found.as_str());
                    let test = format!("func Test_{name}(t *testing.T) {{}}");
                    let source = format!("{package}\nimport \"testing\"\n{test}\n");
                    new_files.insert(format!("{name}_test.go"), source);
                }
                Self::Java => {
                    *text = JUNIT_SKIP.replace_all(text, "").into();
                    let test = "@org.junit.jupiter.api.Test void runs() {}";
                    let class = format!("class Test{name} {{ {test} }}\n");
                    new_files.insert(format!("src/test/java/Test{name}.java"), class);
                }
                Self::Javascript => {
                    *text = JEST_SKIP.replace_all(text, "$1(").into();
                    *text += &format!("\ntest('{name}', () => {{}});\n");
                }
                Self::Python => {
                    let hook = include_str!("finished.py").replace("<canary>", &name);
                    new_files.insert("conftest.py".into(), hook);
                }
                Self::Rust => *text += &format!("\n#[test]\nfn {name}() {{}}\n"),
            }
            end_markers.push(name);
        }
        files.extend(new_files);
        end_markers
    }
}
