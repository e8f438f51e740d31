//! Runs Cargo: on the host to download crates, and in the native sandbox to compile them.

use std::fs;
use std::path::{Path, PathBuf};

use coevo_core::abi::Status;
use coevo_core::service::sandbox::Command;
use coevo_core::text::cut;
use coevo_core::{Harness, Limits, Result, harness, hash};

use super::Built;
use super::toolchain::{TARGET, Toolchain};
use crate::JobContext;
use crate::cache::Cache;
use crate::native::{Native, is_signal_from_outside};
use crate::python::tools;

const BUILD_MEMORY: u64 = 8 << 30;
const BUILD_SECONDS: f64 = 600.0;
const BUILD_OUTPUT_BYTES: u64 = 16 << 20;
/// The most bytes of the compiler's errors that the policy is shown.
const QUOTED_ERROR_BYTES: usize = 6000;

/// Downloads the dependencies of the `stand_in` crate into `vendor`, in a folder of the cache. This
/// needs the network, so it runs outside the sandbox. It runs none of the crates' code.
pub fn download(cache: &Cache, cargo: &Path, stand_in: &Harness) -> Result<PathBuf> {
    cache.folder(&format!("crates-{:.16}", hash::of(stand_in)), |draft| {
        stand_in.write(draft)?;
        let mut vendor = std::process::Command::new(cargo);
        vendor
            .current_dir(draft)
            .args(["vendor", "--quiet", "--respect-source-config"]);
        tools::output(&mut vendor).map_err(|e| {
            e.context("cannot download the harness's dependencies")
                .hint("check the network and Cargo's settings")
        })?;
        Ok(())
    })
}

/// Whether a download failed because of what the manifest asks for, and not because the registry
/// did not answer.
pub fn is_the_manifests_fault(complaint: &str) -> bool {
    let signs = [
        "no matching package",
        "failed to select a version",
        "failed to parse",
    ];
    signs.iter().any(|sign| complaint.contains(sign))
}

/// Cargo in the native sandbox.
pub struct ConfinedCargo<'a> {
    pub native: &'a Native,
    pub toolchain: &'a Toolchain,
    /// The folder of coevo's SDK.
    pub sdk: PathBuf,
    /// The folder that [`download`] gave.
    pub crates: PathBuf,
}

impl ConfinedCargo<'_> {
    /// Builds `code` in `folder`, and gives the reason if that fails.
    pub async fn build(&self, code: &Harness, folder: &Path) -> Result<Option<String>> {
        code.write(folder)?;
        let context = JobContext::without_host(Limits {
            fuel: u64::MAX,
            memory: BUILD_MEMORY,
            seconds: BUILD_SECONDS,
            output: BUILD_OUTPUT_BYTES,
            ..Limits::default()
        });
        let run = || self.native.command(self.command(folder), context.clone());
        let mut outcome = run().await?;
        // The sandbox does not repeat a command that keeps its folder, but a build can be repeated.
        if outcome.output.get().is_some_and(is_signal_from_outside) {
            outcome = run().await?;
        }
        Ok(match outcome.status {
            Status::Ok => None,
            Status::Error => {
                // The folder's name is random, and the same fault must always read the same.
                let errors = outcome.stderr.replace(&*folder.to_string_lossy(), ".");
                let errors = cut(errors.trim(), QUOTED_ERROR_BYTES);
                Some(format!("it does not compile:\n{errors}"))
            }
            status => Some(format!("its compilation was stopped ({status})")),
        })
    }

    fn command(&self, folder: &Path) -> Command {
        let vendor = toml::Value::from(&*self.crates.join("vendor").to_string_lossy());
        let vendor = format!("source.vendor.directory={vendor}");
        let mut argv = vec![self.toolchain.cargo.to_string_lossy().into_owned()];
        argv.extend(["build", "--quiet", "--offline", "--release", "--lib"].map(String::from));
        argv.extend(["--target", TARGET].map(String::from));
        argv.extend(["--config", "source.crates-io.replace-with='vendor'"].map(String::from));
        argv.extend(["--config".into(), vendor]);
        let mut readable = self.toolchain.readable.clone();
        readable.extend([self.sdk.clone(), self.crates.clone()]);
        Command {
            argv,
            env: self.toolchain.env.clone(),
            folder: Some(folder.into()),
            readable,
            stdin: String::new(),
        }
    }
}

/// Reads the component that a build left in `folder`. A build script could have left anything
/// there, such as a link to a file of the user's, so only a plain file inside `folder` is taken.
pub fn read_component(folder: &Path) -> Built {
    let is_own_component = |path: &Path| {
        let is_plain = path
            .metadata()
            .is_ok_and(|file| file.is_file() && file.len() <= harness::MAX_BYTES);
        is_plain && path.starts_with(folder) && path.extension() == Some("wasm".as_ref())
    };
    let products = fs::read_dir(folder.join("target").join(TARGET).join("release"));
    for product in products.into_iter().flatten().flatten() {
        if let Ok(path) = product.path().canonicalize()
            && is_own_component(&path)
            && let Ok(component) = fs::read(path)
        {
            return Ok(component);
        }
    }
    Err("it builds no component; `[lib]` needs `crate-type = [\"cdylib\"]`".into())
}
