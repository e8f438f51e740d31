//! The crates that the Rust exercises name. The sandbox has no network, so the host vendors them.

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

#[derive(Default)]
pub struct Crates {
    /// Names and versions from the benchmark's own manifests. A candidate's are never fetched.
    allowed: Mutex<BTreeSet<(String, String)>>,
    vendored: OnceCell<host::Scratch>,
}

impl Crates {
    pub fn allow(&self, manifest: Option<&String>) {
        static DEPENDENCY: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?m)^([\w-]+) *= *"([0-9.]+)""#).expect("a valid pattern")
        });
        let tables = manifest
            .into_iter()
            .flat_map(|manifest| manifest.trim_start_matches('[').split("\n["));
        let tables = tables.filter(|table| {
            table
                .trim_start_matches("dev-")
                .starts_with("dependencies]")
        });
        let found = tables.flat_map(|table| DEPENDENCY.captures_iter(table));
        lock(&self.allowed).extend(found.map(|found| (found[1].into(), found[2].into())));
    }

    /// Points an exercise whose manifest has dependencies at the vendored crates, and gives their folder.
    pub async fn provide(&self, files: &mut Files) -> Result<Option<PathBuf>> {
        let needed = files
            .get("Cargo.toml")
            .is_some_and(|manifest| manifest.contains("dependencies"));
        if !needed || lock(&self.allowed).is_empty() {
            return Ok(None);
        }
        let folder = self
            .vendored
            .get_or_try_init(|| self.vendor())
            .await?
            .path()
            .join("vendor");
        let config = format!(
            "[source.crates-io]\nreplace-with = 'own'\n[source.own]\ndirectory = {}\n",
            json!(folder)
        );
        files.insert(".cargo/config.toml".into(), config);
        Ok(Some(folder))
    }

    async fn vendor(&self) -> Result<host::Scratch> {
        let scratch = host::Scratch::new()?;
        let mut manifest = String::from(
            "[package]\nname = 'crates'\nedition = '2024'\n[lib]\npath = 'Cargo.toml'\n[workspace]\n[dependencies]\n",
        );
        for (place, (name, version)) in lock(&self.allowed).iter().enumerate() {
            manifest +=
                &format!("crate{place} = {{ package = '{name}', version = '{version}' }}\n");
        }
        let path = scratch.path().join("Cargo.toml");
        fs::write(&path, manifest).map_err(|e| Error::unwritable(&path, e))?;
        let vendored = host::output(
            Command::new("cargo")
                .args(["vendor", "--quiet"])
                .current_dir(scratch.path()),
        )
        .await;
        vendored.map_err(|e| {
            e.hint("some Rust exercises need crates; check that `cargo` can download them")
        })?;
        Ok(scratch)
    }
}
