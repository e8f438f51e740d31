//! The user's Rust toolchain, found behind any rustup proxy so that it can run in a sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use coevo_core::{Error, Result};
use serde::Serialize;

use crate::native::{find_program, host_path};
use crate::python::tools::output;

pub const TARGET: &str = "wasm32-wasip2";
/// Cargo's own variable for flags that apply to guests alone, such as a `--sysroot`.
const FLAGS: &str = "CARGO_TARGET_WASM32_WASIP2_RUSTFLAGS";

#[derive(Serialize)]
pub struct Toolchain {
    pub version: String,
    pub cargo: PathBuf,
    /// What a sandboxed build needs.
    pub env: BTreeMap<String, String>,
    pub readable: Vec<PathBuf>,
}

impl Toolchain {
    pub fn find() -> Result<Self> {
        let lacking = |cause: String| {
            let hint = format!(
                "install Rust and run `rustup target add {TARGET}`, or use a compiled `.wasm` \
                 harness"
            );
            Error::input(format!("a Rust harness cannot be compiled here: {cause}")).hint(hint)
        };
        // `rustc` runs in `/`, because a task's folder could choose another toolchain through a
        // `rust-toolchain.toml`.
        let ask = |args: &[&str]| match output(Command::new("rustc").current_dir("/").args(args)) {
            Ok(answer) => Ok(answer.trim().to_owned()),
            Err(error) => Err(lacking(error.cause)),
        };
        let flags = std::env::var(FLAGS).unwrap_or_default();
        let mut question = vec!["--print", "target-libdir", "--target", TARGET];
        question.extend(flags.split_whitespace());
        let library = PathBuf::from(ask(&question)?);
        if !library.is_dir() {
            return Err(lacking(format!("the target `{TARGET}` is not installed")));
        }
        let sysroot = PathBuf::from(ask(&["--print", "sysroot"])?);
        let bin = sysroot.join("bin");
        let cargo = find_program("cargo", [vec![bin.clone()], host_path()].concat())
            .and_then(|path| path.canonicalize().ok());
        let cargo = cargo.ok_or_else(|| lacking("there is no `cargo`".into()))?;
        Ok(Self {
            version: ask(&["--version"])?,
            // A warning would push an error out of what the policy is shown.
            env: [
                ("PATH".into(), bin.to_string_lossy().into()),
                (FLAGS.into(), format!("{flags} -Awarnings")),
            ]
            .into(),
            readable: vec![bin, sysroot.join("lib"), library, cargo.clone()],
            cargo,
        })
    }
}
