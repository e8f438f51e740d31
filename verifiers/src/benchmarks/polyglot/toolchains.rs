//! Finds each language's compiler and test runner on this machine, and shows them to the sandbox.

use std::path::{Path, PathBuf};

use coevo_core::Result;
use coevo_core::service::sandbox::Command;
use tokio::sync::OnceCell;

use super::crates::Crates;
use super::language::Language;
use crate::benchmarks::host;

pub struct Toolchains {
    node_modules: Option<PathBuf>,
    jars: Option<PathBuf>,
    pub crates: Crates,
    rust_sysroot: OnceCell<PathBuf>,
}

impl Toolchains {
    pub fn new(node_modules: Option<PathBuf>, jars: Option<PathBuf>) -> Self {
        Self {
            node_modules,
            jars,
            crates: Crates::default(),
            rust_sysroot: OnceCell::new(),
        }
    }

    /// What `language` needs and this machine lacks.
    pub fn missing(&self, language: Language) -> Option<String> {
        for program in language.programs() {
            if host::which(program).is_none() {
                return Some(format!("`{program}` on the PATH"));
            }
        }
        let option = match language {
            Language::Javascript if self.node_modules.is_none() => {
                "`verifier.options.node_modules`, \
                 the folder that `npm install` makes in any of them"
            }
            Language::Java if self.jars.is_none() => {
                "`verifier.options.jars`, a folder with JUnit 5's console launcher and AssertJ"
            }
            _ => return None,
        };
        Some(option.into())
    }

    /// The command that runs `script` with the toolchain of `language` in reach. Its standard error
    /// goes to standard output.
    pub async fn command(&self, language: Language, script: &str) -> Result<Command> {
        let mut command = Command {
            argv: vec!["sh".into(), "-c".into(), format!("exec 2>&1; {script}")],
            ..Command::default()
        };
        let programs = self.programs(language).await?;
        for program in &programs {
            command.readable.push(installation(program).into());
        }
        let folders = programs.iter().filter_map(|program| program.parent());
        let path = std::env::join_paths(folders).unwrap_or_default();
        if !path.is_empty() {
            command
                .env
                .insert("PATH".into(), path.to_string_lossy().into());
        }
        if let Some((variable, folder)) = self.libraries(language) {
            command
                .env
                .insert(variable.into(), folder.to_string_lossy().into());
            command.readable.push(folder.into());
        }
        Ok(command)
    }

    /// The paths of the programs that `language` needs.
    async fn programs(&self, language: Language) -> Result<Vec<PathBuf>> {
        if language == Language::Rust {
            // rustup's proxies need the user's home folder, so the toolchain is used directly.
            let sysroot = self.rust_sysroot.get_or_try_init(rust_sysroot).await?;
            return Ok(vec![sysroot.join("bin/cargo")]);
        }
        let names = language.programs().iter();
        Ok(names.filter_map(|name| host::which(name)).collect())
    }

    /// The variable by which the scripts of `language` find its libraries, and their folder.
    fn libraries(&self, language: Language) -> Option<(&'static str, &Path)> {
        match language {
            Language::Java => Some(("JARS", self.jars.as_deref()?)),
            Language::Javascript => Some(("MODULES", self.node_modules.as_deref()?)),
            _ => None,
        }
    }
}

async fn rust_sysroot() -> Result<PathBuf> {
    let mut rustc = tokio::process::Command::new("rustc");
    let printed = host::output(rustc.args(["--print", "sysroot"])).await?;
    Ok(printed.into())
}

/// What the sandbox must read to run `program`: the folder above its `bin`. Where that folder holds
/// much else, as the user's home or `/usr/local` does, it is only the program.
fn installation(program: &Path) -> &Path {
    let bin = program.parent().filter(|folder| folder.ends_with("bin"));
    let Some(root) = bin.and_then(Path::parent) else {
        return program;
    };
    let user_prefix = std::env::home_dir().unwrap_or_default().join(".local");
    let is_shared = user_prefix.starts_with(root) || Path::new("/usr/local").starts_with(root);
    if is_shared { program } else { root }
}
