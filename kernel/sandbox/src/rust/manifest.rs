//! A harness's Cargo manifests, which a model may have written.
//!
//! Downloading needs the network, so it happens outside the sandbox. The Cargo that downloads never
//! reads these manifests: it reads one that lists only their registry dependencies.

use std::path::Path;

use coevo_core::Harness;
use toml::{Table, Value};

const SDK: &str = "coevo-sdk";
const SECTIONS: [&str; 2] = ["dependencies", "build-dependencies"];
/// The only keys that a registry dependency may have. Others could name another source.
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
            if let Some(profile) = manifest.get("profile") {
                stand_in.insert("profile".into(), profile.clone());
            }
            // Without a workspace of its own, Cargo would look for one in the folders above.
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

/// Adds the dependencies of `scope` to `gathered`. A scope is a manifest, its workspace, or one of
/// its targets.
fn gather(scope: &mut Table, gathered: &mut Table, sdk: &Path) -> Result<(), String> {
    scope.remove("dev-dependencies");
    for section in SECTIONS {
        let Some(Value::Table(dependencies)) = scope.get_mut(section) else {
            continue;
        };
        for (name, dependency) in dependencies {
            if is_sdk(name, dependency) {
                *dependency = own_sdk(sdk);
            } else if !is_from_registry(name, dependency)? {
                continue;
            }
            table(gathered, section)?.insert(name.clone(), dependency.clone());
        }
    }
    if let Some(Value::Table(workspace)) = scope.get_mut("workspace") {
        gather(workspace, gathered, sdk)?;
    }
    if let Some(Value::Table(targets)) = scope.get_mut("target") {
        for (platform, target) in targets {
            if let Some(target) = target.as_table_mut() {
                gather(target, table(table(gathered, "target")?, platform)?, sdk)?;
            }
        }
    }
    Ok(())
}

/// Whether a dependency names the SDK. One that is inherited is replaced in the workspace instead.
fn is_sdk(name: &str, dependency: &Value) -> bool {
    let package = dependency.get("package").and_then(Value::as_str);
    dependency.get("workspace").is_none() && package.unwrap_or(name) == SDK
}

/// A dependency on the SDK in the folder `sdk`.
fn own_sdk(sdk: &Path) -> Value {
    let mut dependency = Table::new();
    dependency.insert("package".into(), SDK.into());
    dependency.insert("path".into(), sdk.to_string_lossy().into_owned().into());
    dependency.into()
}

/// Whether a dependency must be downloaded. One that is inherited or has a path need not be, and
/// one from anywhere but the default registry is refused.
fn is_from_registry(name: &str, dependency: &Value) -> Result<bool, String> {
    let Some(keys) = dependency.as_table() else {
        return Ok(true);
    };
    if keys.contains_key("workspace") || keys.contains_key("path") {
        return Ok(false);
    }
    match keys.keys().find(|key| !PLAIN_KEYS.contains(&key.as_str())) {
        Some(key) => Err(format!(
            "`{name}` has `{key}`; a dependency comes from the default registry, or from a path \
             inside the harness"
        )),
        None => Ok(true),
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
            [dependencies]
            coevo = { package = 'coevo-sdk', path = '..' }
            local.path = '/home'
            serde = '1'";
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
