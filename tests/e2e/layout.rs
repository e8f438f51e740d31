//! The order of the workspace's crates: each may use only those in the layers above it.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::project::checkout;

const LAYERS: [&[&str]; 6] = [
    &["coevo-abi", "coevo-sdk", "coevo-testkit"],
    &["coevo-core"],
    &[
        "coevo-sandbox",
        "coevo-journal",
        "coevo-endpoints",
        "coevo-search",
        "coevo-verifiers",
        "coevo-trainer",
    ],
    &["coevo-run"],
    &["coevo-viewer", "coevo-ray", "coevo-openevolve"],
    &["coevo"],
];

/// Argument parsers, terminals and the viewer's server.
const FRONT_END_CRATES: [&str; 7] = [
    "clap",
    "clap_builder",
    "indicatif",
    "console",
    "tracing-subscriber",
    "axum",
    "coevo-viewer",
];

fn cargo(arguments: &str) -> String {
    let mut command = Command::new(env!("CARGO"));
    let output = command
        .args(arguments.split(' '))
        .current_dir(checkout())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn packages() -> Vec<Value> {
    let metadata = cargo("metadata --no-deps --offline --format-version 1");
    let mut metadata: Value = serde_json::from_str(&metadata).unwrap();
    serde_json::from_value(metadata["packages"].take()).unwrap()
}

fn layer(name: &Value) -> usize {
    let name = name.as_str().unwrap();
    let layer = LAYERS.iter().position(|layer| layer.contains(&name));
    layer.unwrap_or_else(|| panic!("{name} is in no layer"))
}

#[test]
fn a_crate_uses_only_the_layers_above_it() {
    let packages = packages();
    assert_eq!(packages.len(), LAYERS.concat().len());
    for package in &packages {
        let name = &package["name"];
        for dependency in package["dependencies"].as_array().unwrap() {
            if dependency["path"].is_string() && dependency["kind"] != "dev" {
                let used = &dependency["name"];
                assert!(layer(used) < layer(name), "{name} uses {used}");
            }
        }
    }
}

#[test]
fn every_crate_but_the_sdk_is_internal() {
    for package in packages()
        .iter()
        .filter(|package| package["name"] != "coevo-sdk")
    {
        assert_eq!(
            package["publish"],
            serde_json::json!([]),
            "{}",
            package["name"]
        );
    }
}

#[test]
fn the_library_depends_on_no_front_end_even_indirectly() {
    let tree = cargo("tree --offline --package coevo-run --edges normal --prefix none");
    let used: BTreeSet<_> = tree
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert!(used.contains("wasmtime"), "{tree}");
    for name in FRONT_END_CRATES {
        assert!(!used.contains(name), "coevo-run depends on {name}");
    }
}

#[test]
fn the_library_reads_no_arguments_handles_no_signal_and_prints_nothing() {
    let forbidden = [
        "env::args",
        "signal::",
        "println!",
        "print!",
        "io::stdout",
        "io::stderr",
        "process::exit",
    ];
    let mut folders = vec![checkout().join("kernel/run/src")];
    let mut checked = 0;
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension() == Some("rs".as_ref()) {
                let source = fs::read_to_string(&path).unwrap();
                let found = forbidden.iter().find(|text| source.contains(**text));
                assert_eq!(found, None, "{}", path.display());
                checked += 1;
            }
        }
    }
    assert!(checked > 10);
}
