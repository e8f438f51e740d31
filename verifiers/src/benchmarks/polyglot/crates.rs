//! Provides the crates that the Rust exercises depend on.
//!
//! The sandbox has no network, so the host downloads them once with `cargo vendor`.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use coevo_core::{Error, Result, lock};
use regex::Regex;
use serde_json::json;
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::exercise::Files;
use crate::benchmarks::host;

/// A line such as `time = "0.3"`.
static DEPENDENCY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?m)^([\w-]+) *= *"([0-9.]+)""#).expect("a valid pattern"));

/// The start of a manifest that exists only to list what is to be vendored.
const MANIFEST_HEAD: &str = "[package]\nname = 'crates'\nedition = '2024'\n\
    [lib]\npath = 'Cargo.toml'\n[workspace]\n[dependencies]\n";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Dependency {
    name: String,
    version: String,
}

#[derive(Default)]
pub struct Crates {
    /// What the benchmark's own manifests name. A crate that only a candidate names is never
    /// downloaded.
    allowed: Mutex<BTreeSet<Dependency>>,
    vendored: OnceCell<host::Scratch>,
}

impl Crates {
    /// Allows the dependencies of one of the benchmark's own manifests.
    pub fn allow(&self, manifest: &str) {
        for table in manifest.trim_start_matches('[').split("\n[") {
            if !table
                .trim_start_matches("dev-")
                .starts_with("dependencies]")
            {
                continue;
            }
            for found in DEPENDENCY.captures_iter(table) {
                lock(&self.allowed).insert(Dependency {
                    name: found[1].into(),
                    version: found[2].into(),
                });
            }
        }
    }

    /// If the exercise's manifest has dependencies, adds a Cargo configuration to `files` that
    /// takes them from the vendored crates, and returns the folder of those.
    pub async fn provide(&self, files: &mut Files) -> Result<Option<PathBuf>> {
        let needed = files
            .get("Cargo.toml")
            .is_some_and(|manifest| manifest.contains("dependencies"));
        if !needed || lock(&self.allowed).is_empty() {
            return Ok(None);
        }
        let scratch = self.vendored.get_or_try_init(|| self.vendor()).await?;
        let folder = scratch.path().join("vendor");
        let config = format!(
            "[source.crates-io]\nreplace-with = 'own'\n[source.own]\ndirectory = {}\n",
            json!(folder)
        );
        files.insert(".cargo/config.toml".into(), config);
        Ok(Some(folder))
    }

    async fn vendor(&self) -> Result<host::Scratch> {
        let scratch = host::Scratch::new()?;
        let path = scratch.path().join("Cargo.toml");
        fs::write(&path, self.manifest()).map_err(|e| Error::unwritable(&path, e))?;
        tracing::info!("vendoring the crates of the Rust exercises");
        let mut cargo = Command::new("cargo");
        cargo
            .args(["vendor", "--quiet"])
            .current_dir(scratch.path());
        host::output(&mut cargo).await.map_err(|e| {
            e.hint("some Rust exercises need crates; check that `cargo` can download them")
        })?;
        Ok(scratch)
    }

    /// A manifest that depends on every allowed crate. Each is renamed, so that two versions of one
    /// crate can both be listed.
    fn manifest(&self) -> String {
        let mut manifest = String::from(MANIFEST_HEAD);
        for (index, Dependency { name, version }) in lock(&self.allowed).iter().enumerate() {
            manifest +=
                &format!("crate{index} = {{ package = '{name}', version = '{version}' }}\n");
        }
        manifest
    }
}
