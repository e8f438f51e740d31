//! Holds the manual to the product: every command and setting in it parses, and every link leads
//! somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;
use coevo_run::recipe::Defaults;
use coevo_run::task::{Change, Snapshot, Task};
use regex::Regex;
use toml::Table;

use crate::args::Args;

const LEAST_TASK: &str = "goal = 'g'\nharness = 'h.py'\n[verifier]\nkind = 'script'\n";

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .canonicalize()
        .unwrap();
    let mut folders = vec![root.join("docs"), root.join("harness-templates")];
    let mut paths = vec![root.join("README.md"), root.join("SECURITY.md")];
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "md") {
                paths.push(path);
            }
        }
    }
    paths
        .into_iter()
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn check_settings(settings: String, changes: &[Change]) -> Result<(), String> {
    let snapshot = Snapshot {
        settings,
        ..Snapshot::default()
    };
    Task::new(snapshot, changes, &Defaults::current())
        .map(drop)
        .map_err(|error| error.cause)
}

fn assert_none(faults: &[String], checked: usize) {
    assert!(
        faults.is_empty() && checked > 10,
        "{checked} checked\n{}",
        faults.join("\n")
    );
}

#[test]
fn every_command_parses_with_its_settings() {
    let command =
        Regex::new(r"(?m)^ *(?:\w+=\S+ )*(?:coevo|cargo run --release --) ([^#|>\n]*)").unwrap();
    let word = Regex::new(r#"(?:'[^']*'|"[^"]*"|[^\s'"])+"#).unwrap();
    let quoted = Regex::new(r#"'([^']*)'|"([^"]*)""#).unwrap();
    let mut faults = Vec::new();
    let mut checked = 0;
    for (path, page) in pages() {
        let script = blocks(&page, "sh").collect::<String>().replace("\\\n", " ");
        for line in command.captures_iter(&script) {
            let words = word
                .find_iter(&line[1])
                .map(|word| quoted.replace_all(word.as_str(), "$1$2").into_owned());
            let words: Vec<_> = ["coevo".to_owned()].into_iter().chain(words).collect();
            let sets = words
                .windows(2)
                .filter(|pair| pair[0] == "--set")
                .map(|pair| Change::parse(&pair[1]).unwrap());
            let parsed = Args::try_parse_from(&words).map_err(|error| error.to_string());
            let fault = parsed
                .and_then(|_| check_settings(LEAST_TASK.into(), &sets.collect::<Vec<_>>()))
                .err();
            faults.extend(fault.map(|fault| format!("{}: {}: {fault}", path.display(), &line[0])));
            checked += 1;
        }
    }
    assert_none(&faults, checked);
}

#[test]
fn every_configuration_is_part_of_a_valid_task() {
    let mut faults = Vec::new();
    let mut checked = 0;
    for (path, page) in pages() {
        // A Cargo manifest is the one other TOML that the manual shows.
        for block in blocks(&page, "toml").filter(|block| !block.contains("dependencies]")) {
            let checked_block = block
                .parse::<Table>()
                .map_err(|error| error.to_string())
                .and_then(|sections| {
                    let mut task: Table = LEAST_TASK.parse().unwrap();
                    task.extend(sections);
                    task["verifier"]
                        .as_table_mut()
                        .unwrap()
                        .entry("kind")
                        .or_insert("script".into());
                    check_settings(task.to_string(), &[])
                });
            faults.extend(
                checked_block
                    .err()
                    .map(|fault| format!("{}: {fault}", path.display())),
            );
            checked += 1;
        }
    }
    assert_none(&faults, checked);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let anchor = |line: &str| {
        let heading = line
            .strip_prefix('#')?
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        Some(heading.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', ""))
    };
    let mut faults = Vec::new();
    let mut checked = 0;
    for (path, page) in pages() {
        let prose: String = page.split("```").step_by(2).collect();
        for link in link.captures_iter(&prose) {
            let target = if link[1].is_empty() {
                path.clone()
            } else {
                path.parent().unwrap().join(&link[1])
            };
            let has = |name: &str| {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .filter_map(anchor)
                    .any(|a| a == name)
            };
            if !target.exists() || link.get(2).is_some_and(|name| !has(name.as_str())) {
                faults.push(format!("{}: {}", path.display(), &link[0]));
            }
            checked += 1;
        }
    }
    assert_none(&faults, checked);
}
