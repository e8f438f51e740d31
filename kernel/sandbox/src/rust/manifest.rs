//! A harness's Cargo manifests, which a model may have written.
//!
//! Downloading needs the network, so it happens outside the sandbox. The Cargo that downloads never
//! reads these manifests: it reads one that lists only their registry dependencies.

use std::path::Path;

use coevo_core::Harness;
use toml::{Table, Value};

const SDK: &str = "coevo-sdk";
const SECTIONS: [&str; 2] = ["dependencies", "build-dependencies"];
const PLAIN_KEYS: [&str; 5] = [
    "version",
    "package",
    "features",
    "default-features",
    "optional",
];

pub struct Plan {
    /// The harness, with its SDK replaced by coevo's own and without the dependencies of its tests.
    pub code: Harness,
    /// The manifest of an empty crate with the same dependencies and profiles.
    pub stand_in: String,
}

/// Gives the reason if the harness cannot be built. `sdk` is the folder of coevo's SDK.
pub fn plan(code: &Harness, sdk: &Path) -> Result<Plan, String> {
    let mut code = code.clone();
    let mut stand_in = toml::toml! {
        [package]
        name = "stand-in"
        version = "0.0.0"
        edition = "2024"

        [workspace]
    };
    for (path, text) in code
        .files
        .iter_mut()
        .filter(|(path, _)| path.rsplit('/').next() == Some("Cargo.toml"))
    {
        let mut manifest: Table = text
            .parse()
            .map_err(|e| format!("`{path}` is not TOML: {e}"))?;
        gather(&mut manifest, &mut stand_in, sdk).map_err(|why| format!("in `{path}`, {why}"))?;
        if path == "Cargo.toml" {
            stand_in.extend(
                manifest
                    .get_key_value("profile")
                    .map(|(key, profile)| (key.clone(), profile.clone())),
            );
            manifest
                .entry("workspace")
                .or_insert_with(|| Table::new().into());
        }
        *text = manifest.to_string();
    }
    Ok(Plan {
        code,
        stand_in: stand_in.to_string(),
    })
}

/// The table under `key`, which is made if there is none.
fn table<'a>(parent: &'a mut Table, key: &str) -> Result<&'a mut Table, String> {
    let value = parent.entry(key).or_insert_with(|| Table::new().into());
    value
        .as_table_mut()
        .ok_or_else(|| format!("`{key}` is not a table"))
}

/// Adds the dependencies of `scope` to `gathered`. A scope is a manifest, its workspace, or one of its targets.
fn gather(scope: &mut Table, gathered: &mut Table, sdk: &Path) -> Result<(), String> {
    scope.remove("dev-dependencies");
    for section in SECTIONS {
        for (name, dependency) in scope
            .get_mut(section)
            .and_then(Value::as_table_mut)
            .into_iter()
            .flatten()
        {
            if let Some(needed) = needed(name, dependency, sdk)? {
                table(gathered, section)?.insert(name.clone(), needed);
            }
        }
    }
    if let Some(workspace) = scope.get_mut("workspace").and_then(Value::as_table_mut) {
        gather(workspace, gathered, sdk)?;
    }
    for (platform, scope) in scope
        .get_mut("target")
        .and_then(Value::as_table_mut)
        .into_iter()
        .flatten()
    {
        if let Some(scope) = scope.as_table_mut() {
            gather(scope, table(table(gathered, "target")?, platform)?, sdk)?;
        }
    }
    Ok(())
}

/// What the stand-in needs for one dependency.
fn needed(name: &str, dependency: &mut Value, sdk: &Path) -> Result<Option<Value>, String> {
    if dependency.get("workspace").is_some() {
        return Ok(None);
    }
    if dependency
        .get("package")
        .and_then(Value::as_str)
        .unwrap_or(name)
        == SDK
    {
        let keys = [("package", SDK), ("path", &sdk.to_string_lossy())];
        *dependency = Value::Table(
            keys.into_iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        );
        return Ok(Some(dependency.clone()));
    }
    if dependency.get("path").is_some() {
        return Ok(None);
    }
    match dependency
        .as_table()
        .into_iter()
        .flat_map(Table::keys)
        .find(|key| !PLAIN_KEYS.contains(&key.as_str()))
    {
        Some(key) => Err(format!(
            "`{name}` has `{key}`; a dependency comes from the default registry, or from a path inside the harness"
        )),
        None => Ok(Some(dependency.clone())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_registry_dependencies_reach_the_host() {
        let plan = |manifest| plan(&Harness::single("Cargo.toml", manifest), "/sdk".as_ref());
        let manifest = "package.build = 'mine.rs'
            patch.crates-io.serde.git = 'elsewhere'
            dev-dependencies.proptest = '1'
            dependencies = { coevo = { package = 'coevo-sdk', path = '..' }, local.path = '/home', serde = '1' }";
        let stand_in: Table = plan(manifest).unwrap().stand_in.parse().unwrap();
        assert_eq!(
            stand_in.keys().collect::<Vec<_>>(),
            ["package", "workspace", "dependencies"]
        );
        let expected = toml::toml! { coevo = { package = "coevo-sdk", path = "/sdk" } serde = "1" };
        assert_eq!(stand_in["dependencies"], expected.into());
        assert!(
            plan("target.'cfg(unix)'.dependencies.x.git = 'elsewhere'")
                .is_err_and(|why| why.contains("`git`"))
        );
    }
}
