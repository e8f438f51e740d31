//! The workspace's dependency rule: services meet only in `kernel/core`, and only the binary knows them all.

use std::process::Command;

use serde_json::Value;

use crate::project::checkout;

#[test]
fn service_crates_depend_on_the_core_and_never_on_each_other() {
    let arguments = [
        "metadata",
        "--no-deps",
        "--offline",
        "--format-version",
        "1",
    ];
    let output = Command::new(env!("CARGO"))
        .args(arguments)
        .current_dir(checkout())
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    assert!(packages.len() >= 9);

    for package in packages {
        let name = package["name"].as_str().unwrap();
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        let ours: Vec<_> = dependencies
            .filter(|dependency| dependency["path"].is_string() && dependency["kind"] != "dev")
            .map(|dependency| dependency["name"].as_str().unwrap())
            .collect();
        let allowed: &[&str] = match name {
            "coevo" => continue,
            "coevo-abi" | "coevo-sdk" | "coevo-testkit" => &[],
            "coevo-core" => &["coevo-abi"],
            _ => &["coevo-core"],
        };
        assert_eq!(ours, allowed, "the dependencies of {name}");
        if name != "coevo-sdk" {
            assert_eq!(
                package["publish"],
                serde_json::json!([]),
                "{name} is internal"
            );
        }
    }
}
