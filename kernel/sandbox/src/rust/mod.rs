//! Rust harnesses from source. The compiler runs a guest's macros and build scripts, so it runs in
//! the native sandbox, on its own copy of the compiled dependencies.

mod manifest;
mod toolchain;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coevo_core::abi::{self, Status};
use coevo_core::service::Finding;
use coevo_core::service::sandbox::{Command, NoHost, Outcome};
use coevo_core::text::cut;
use coevo_core::{Error, Harness, Limits, Result, harness, hash};
use tokio::sync::{OnceCell, Semaphore};

use toolchain::{TARGET, Toolchain};

use crate::Terms;
use crate::cache::{self, Cache, Entry};
use crate::native::{Native, Scratch};
use crate::python::tools;
use crate::recent::Recent;
use crate::task::blocking;

macro_rules! sdk {
    ($($path:literal),*) => { &[("wit/host.wit", abi::WIT), $(($path, include_str!(concat!("../../../../guest-sdk/rust/", $path)))),*] };
}

const SDK: &[(&str, &str)] = sdk![
    "Cargo.toml",
    "src/chat.rs",
    "src/error.rs",
    "src/lib.rs",
    "src/run.rs",
    "src/testing.rs",
    "src/wasm.rs"
];

const PRODUCT: &str = "harness.wasm";

/// The files that a Rust harness's task needs to build outside this checkout, by their paths in the task.
pub fn rust_sdk_files() -> Vec<(String, String)> {
    SDK.iter()
        .map(|(path, text)| (format!("coevo-sdk/{path}"), text.to_string()))
        .collect()
}

/// A component, or why the harness does not compile.
type Built = Result<Vec<u8>, String>;

pub struct Compiler {
    cache: Cache,
    toolchain: OnceCell<Result<Toolchain>>,
    built: Recent<String, Built>,
    turns: Semaphore,
}

/// What one run of Cargo is given.
struct Build<'a> {
    native: &'a Native,
    toolchain: &'a Toolchain,
    sdk: PathBuf,
    /// The stand-in crate, with the sources of its dependencies under `vendor`.
    crates: PathBuf,
}

impl Compiler {
    pub fn new(cache: Cache) -> Self {
        let turns = Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from));
        Self {
            cache,
            toolchain: OnceCell::new(),
            built: Recent::new(),
            turns,
        }
    }

    /// The compiler's version, if it was used.
    pub fn receipt(&self) -> Option<&str> {
        Some(&self.toolchain.get()?.as_ref().ok()?.version)
    }

    pub async fn doctor() -> Finding {
        let found = blocking(Toolchain::find)
            .await
            .map(|toolchain| format!("{}, with {TARGET}", toolchain.version));
        Finding::new("Rust harnesses", found)
    }

    pub async fn compile(&self, code: &Harness, native: &Native) -> Result<Built> {
        let toolchain = self
            .toolchain
            .get_or_init(|| blocking(Toolchain::find))
            .await
            .as_ref()
            .map_err(Error::clone)?;
        let source = code.sha256();
        let stored_or_built = async || {
            let folder = match self
                .cache
                .entry(format!("rust-{:.32}", hash::of(&(&source, toolchain, SDK))))
                .await?
            {
                Entry::Ready(folder) => folder,
                Entry::Draft(draft) => match self.build(code, toolchain, native).await? {
                    Ok(component) => cache::write(&draft.path.join(PRODUCT), component)
                        .and_then(|()| draft.commit())?,
                    Err(reason) => return Ok(Err(reason)),
                },
            };
            fs::read(folder.join(PRODUCT))
                .map(Ok)
                .map_err(|e| cache::damaged(&folder, e))
        };
        self.built
            .cell(source.clone())
            .get_or_try_init(stored_or_built)
            .await
            .cloned()
    }

    async fn build(&self, code: &Harness, toolchain: &Toolchain, native: &Native) -> Result<Built> {
        let cache = self.cache.clone();
        let write_sdk = |draft: &Path| {
            SDK.iter()
                .try_for_each(|(path, text)| cache::write(&draft.join(path), text))
        };
        let sdk = blocking(move || cache.folder(&format!("sdk-{:.16}", hash::of(&SDK)), write_sdk))
            .await?;
        let manifest::Plan { code, stand_in } = match manifest::plan(code, &sdk) {
            Ok(plan) => plan,
            Err(reason) => return Ok(Err(reason)),
        };
        let mut empty = Harness::single("Cargo.toml", stand_in);
        empty.files.insert("src/lib.rs".into(), String::new());
        empty.files.extend(
            code.files
                .get("Cargo.lock")
                .map(|lock| ("Cargo.lock".into(), lock.clone())),
        );

        let (cache, cargo, stand_in) = (self.cache.clone(), toolchain.cargo.clone(), empty.clone());
        let crates = match blocking(move || download(&cache, &cargo, &stand_in)).await {
            Err(error) if is_the_manifests_fault(&error.cause) => return Ok(Err(error.cause)),
            crates => crates?,
        };
        let build = Build {
            native,
            toolchain,
            sdk,
            crates,
        };
        let compiled = match self
            .cache
            .entry(format!("target-{:.16}", hash::of(&(&empty, toolchain))))
            .await?
        {
            Entry::Ready(folder) => folder,
            Entry::Draft(draft) => {
                self.cache
                    .progress
                    .say("Compiling the harness's dependencies. This happens once.");
                if let Some(reason) = build.cargo(&empty, &draft.path).await? {
                    return Ok(Err(reason));
                }
                draft.commit()?
            }
        };

        let _turn = self.turns.acquire().await;
        let scratch = blocking(move || {
            let scratch = Scratch::new("")?;
            let target = scratch.work().join("target");
            copy_tree(&compiled.join("target"), &target)
                .map(|()| scratch)
                .map_err(|e| Error::unwritable(&target, e))
        })
        .await?;
        let built = match build.cargo(&code, &scratch.work()).await? {
            Some(reason) => Err(reason),
            None => product(&scratch.work()),
        };
        tokio::task::spawn_blocking(move || drop(scratch)).await?;
        Ok(built)
    }
}

fn download(cache: &Cache, cargo: &Path, stand_in: &Harness) -> Result<PathBuf> {
    cache.folder(&format!("crates-{:.16}", hash::of(stand_in)), |draft| {
        stand_in.write(draft)?;
        let mut vendor = std::process::Command::new(cargo);
        vendor
            .current_dir(draft)
            .args(["vendor", "--quiet", "--respect-source-config"]);
        tools::output(&mut vendor).map(drop).map_err(|e| {
            e.context("cannot download the harness's dependencies")
                .hint("check the network and Cargo's settings")
        })
    })
}

/// Keeps each file's time, by which Cargo knows that it is fresh. A guest under Landlock could not.
fn copy_tree(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (metadata, copy) = (entry.metadata()?, to.join(entry.file_name()));
        if metadata.is_dir() {
            copy_tree(&entry.path(), &copy)?;
        } else if metadata.is_file() {
            fs::copy(entry.path(), &copy)?;
            fs::File::open(copy)?.set_modified(metadata.modified()?)?;
        }
    }
    Ok(())
}

/// Tells a dependency that does not exist from a registry that does not answer.
fn is_the_manifests_fault(complaint: &str) -> bool {
    [
        "no matching package",
        "failed to select a version",
        "failed to parse",
    ]
    .iter()
    .any(|words| complaint.contains(words))
}

impl Build<'_> {
    /// Builds `code` in `folder`, and gives the reason if that fails.
    async fn cargo(&self, code: &Harness, folder: &Path) -> Result<Option<String>> {
        code.write(folder)?;
        let vendor = toml::Value::from(&*self.crates.join("vendor").to_string_lossy());
        let argv = [
            &[&*self.toolchain.cargo.to_string_lossy()][..],
            &[
                "build",
                "--quiet",
                "--offline",
                "--release",
                "--lib",
                "--target",
                TARGET,
            ],
            &[
                "--config",
                "source.crates-io.replace-with='vendor'",
                "--config",
                &format!("source.vendor.directory={vendor}"),
            ],
        ]
        .map(|words| {
            words
                .iter()
                .map(|&word| word.to_owned())
                .collect::<Vec<_>>()
        })
        .concat();
        let env = self.toolchain.env.clone();
        let readable = [
            &self.toolchain.readable[..],
            &[self.sdk.clone(), self.crates.clone()],
        ]
        .concat();
        let command = Command {
            argv,
            env,
            folder: Some(folder.into()),
            readable,
            stdin: String::new(),
        };
        let limits = Limits {
            fuel: u64::MAX,
            memory: 8 << 30,
            seconds: 600.0,
            output: 16 << 20,
            ..Limits::default()
        };
        Ok(
            match self
                .native
                .command(
                    command,
                    Terms {
                        limits,
                        seed: 0,
                        host: Arc::new(NoHost),
                    },
                )
                .await?
            {
                Outcome {
                    status: Status::Ok, ..
                } => None,
                Outcome {
                    status: Status::Error,
                    stderr,
                    ..
                } => {
                    let stderr = stderr.replace(&*folder.to_string_lossy(), ".");
                    Some(format!(
                        "it does not compile:\n{}",
                        cut(stderr.trim(), 6000)
                    ))
                }
                Outcome { status, .. } => Some(format!("its compilation was stopped ({status})")),
            },
        )
    }
}

/// The component that a build left in `folder`. A build script could have left anything there.
fn product(folder: &Path) -> Built {
    let is_own = |path: &PathBuf| {
        let is_plain = path
            .metadata()
            .is_ok_and(|file| file.is_file() && file.len() <= harness::MAX_BYTES);
        is_plain
            && path
                .extension()
                .is_some_and(|extension| extension == "wasm")
            && path.starts_with(folder)
    };
    let files = fs::read_dir(folder.join("target").join(TARGET).join("release"))
        .into_iter()
        .flatten()
        .flatten();
    let component = files
        .filter_map(|file| file.path().canonicalize().ok())
        .find(is_own)
        .and_then(|path| fs::read(path).ok());
    component
        .ok_or_else(|| "it builds no component; `[lib]` needs `crate-type = [\"cdylib\"]`".into())
}
