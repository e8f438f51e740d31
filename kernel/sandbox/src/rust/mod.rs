//! Rust harnesses from source. The compiler runs a guest's macros and build scripts, so it runs in
//! the native sandbox, on its own copy of the compiled dependencies.

mod cargo;
mod manifest;
mod toolchain;

use std::fs;
use std::path::{Path, PathBuf};

use coevo_core::scratch::ScratchFolder;
use coevo_core::service::Finding;
use coevo_core::{Error, Harness, Result, abi, hash};
use tokio::sync::{OnceCell, Semaphore};

use cargo::ConfinedCargo;
use toolchain::{TARGET, Toolchain};

use crate::cache::{self, Cache, Claim};
use crate::native::Native;
use crate::recent::Recent;
use crate::task::{blocking, cores};

/// How many compiled harnesses are kept in memory.
const RECENT_BUILDS: usize = 64;
macro_rules! sdk {
    ($($path:literal),*) => {
        &[
            ("wit/host.wit", abi::WIT),
            $(($path, include_str!(concat!("../../../../guest-sdk/rust/", $path)))),*
        ]
    };
}

/// The path and the text of each file of the Rust SDK.
const SDK: &[(&str, &str)] = sdk![
    "Cargo.toml",
    "src/chat.rs",
    "src/error.rs",
    "src/faults.rs",
    "src/lib.rs",
    "src/run.rs",
    "src/testing.rs",
    "src/wasm.rs"
];

/// The name of a compiled harness in its folder of the cache.
const COMPONENT_FILE: &str = "harness.wasm";

/// The files that a Rust harness's task needs to build outside this checkout, by their paths in
/// the task.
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
    /// By the hash of the harness.
    built: Recent<String, Built>,
    /// One permit for each build that may run at once.
    build_permits: Semaphore,
}

impl Compiler {
    pub fn new(cache: Cache) -> Self {
        Self {
            cache,
            toolchain: OnceCell::new(),
            built: Recent::new(RECENT_BUILDS),
            build_permits: Semaphore::new(cores()),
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

    /// The component of `code`: from memory, from the cache, or from a new build.
    pub async fn compile(&self, code: &Harness, native: &Native) -> Result<Built> {
        let toolchain = self.toolchain.get_or_init(|| blocking(Toolchain::find));
        let toolchain = toolchain.await.as_ref().map_err(Error::clone)?;
        let recent = self.built.get(code.sha256());
        let built = recent.get_or_try_init(|| self.load_or_build(code, toolchain, native));
        built.await.cloned()
    }

    async fn load_or_build(
        &self,
        code: &Harness,
        toolchain: &Toolchain,
        native: &Native,
    ) -> Result<Built> {
        let name = format!("rust-{:.32}", hash::of(&(code.sha256(), toolchain, SDK)));
        let folder = match self.cache.claim(name).await? {
            Claim::Ready(folder) => folder,
            Claim::Draft(draft) => match self.build(code, toolchain, native).await? {
                Ok(component) => {
                    cache::write(&draft.path.join(COMPONENT_FILE), component)?;
                    draft.commit()?
                }
                Err(reason) => return Ok(Err(reason)),
            },
        };
        let component = fs::read(folder.join(COMPONENT_FILE));
        Ok(Ok(component.map_err(|e| cache::damaged(&folder, e))?))
    }

    /// Downloads and compiles the dependencies, unless the cache has them, and then the harness.
    async fn build(&self, code: &Harness, toolchain: &Toolchain, native: &Native) -> Result<Built> {
        let sdk = self.sdk_folder().await?;
        let plan = match manifest::plan(code, &sdk) {
            Ok(plan) => plan,
            Err(reason) => return Ok(Err(reason)),
        };
        let stand_in = stand_in_crate(&plan);
        let crates = match self.download(toolchain, &stand_in).await {
            Err(error) if cargo::is_the_manifests_fault(&error.cause) => {
                return Ok(Err(error.cause));
            }
            crates => crates?,
        };
        let cargo = ConfinedCargo {
            native,
            toolchain,
            sdk,
            crates,
        };
        let name = format!("target-{:.16}", hash::of(&(&stand_in, toolchain)));
        let dependencies = match self.cache.claim(name).await? {
            Claim::Ready(folder) => folder,
            Claim::Draft(draft) => {
                let notice = "Compiling the harness's dependencies. This happens once.";
                self.cache.progress.say(notice);
                if let Some(reason) = cargo.build(&stand_in, &draft.path).await? {
                    return Ok(Err(reason));
                }
                draft.commit()?
            }
        };

        let _permit = self.build_permits.acquire().await;
        let scratch = blocking(move || scratch_with_copy_of(&dependencies)).await?;
        let built = match cargo.build(&plan.code, &scratch.work()).await? {
            Some(reason) => Err(reason),
            None => cargo::read_component(&scratch.work()),
        };
        tokio::task::spawn_blocking(move || drop(scratch)).await?;
        Ok(built)
    }

    async fn sdk_folder(&self) -> Result<PathBuf> {
        let write_sdk = |draft: &Path| {
            for (path, text) in SDK {
                cache::write(&draft.join(path), text)?;
            }
            Ok(())
        };
        let cache = self.cache.clone();
        blocking(move || cache.folder(&format!("sdk-{:.16}", hash::of(&SDK)), write_sdk)).await
    }

    async fn download(&self, toolchain: &Toolchain, stand_in: &Harness) -> Result<PathBuf> {
        let cache = self.cache.clone();
        let program = toolchain.cargo.clone();
        let stand_in = stand_in.clone();
        blocking(move || cargo::download(&cache, &program, &stand_in)).await
    }
}

/// An empty crate with the dependencies of the harness, and its lock file if it has one.
fn stand_in_crate(plan: &manifest::Plan) -> Harness {
    let mut stand_in = Harness::single("Cargo.toml", &plan.stand_in);
    stand_in.files.insert("src/lib.rs".into(), String::new());
    if let Some(lock) = plan.code.files.get("Cargo.lock") {
        stand_in.files.insert("Cargo.lock".into(), lock.clone());
    }
    stand_in
}

/// A scratch folder with its own copy of the compiled `dependencies`, so that one harness's build
/// cannot change what the next one links.
fn scratch_with_copy_of(dependencies: &Path) -> Result<ScratchFolder> {
    let scratch = ScratchFolder::new("")?;
    let target = scratch.work().join("target");
    copy_tree(&dependencies.join("target"), &target).map_err(|e| Error::unwritable(&target, e))?;
    Ok(scratch)
}

/// Copies a tree with the time of each file, by which Cargo knows that the file is fresh. The host
/// does this, because a guest under Landlock cannot set times.
fn copy_tree(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let copy = to.join(entry.file_name());
        if metadata.is_dir() {
            copy_tree(&entry.path(), &copy)?;
        } else if metadata.is_file() {
            fs::copy(entry.path(), &copy)?;
            fs::File::open(copy)?.set_modified(metadata.modified()?)?;
        }
    }
    Ok(())
}
