//! The guest that loads an evaluator and calls it: its files, and its arguments.
//!
//! Its code is the runner's package `coevo_runner.evaluator`.

use std::collections::BTreeMap;

use coevo_core::Harness;
use coevo_core::json::Json;
use coevo_core::service::sandbox::{Loading, Program};
use serde::Serialize;
use serde_json::{Map, json};

use super::places::Layout;
use super::{DIRECT, Evaluator};

/// The name of the driver in its sandbox, and its text.
const DRIVER: &str = "_coevo_driver.py";
const DRIVER_SOURCE: &str = "from coevo_runner.evaluator import main";

/// The first argument of the driver.
#[derive(Serialize)]
struct Setting<'a> {
    evaluator: &'a str,
    variables: &'a BTreeMap<String, String>,
    #[serde(flatten)]
    layout: &'a Layout,
    /// Whether it is to note what [`Warnings`] reads.
    watch: bool,
}

/// One call of an evaluator's function.
pub(super) struct Stage<'a> {
    pub function: &'a str,
    pub bytecode: &'a str,
    pub candidate: &'a Harness,
}

impl Evaluator {
    /// The program that runs `stage`, or that only loads the evaluator.
    pub(super) fn program(&self, stage: Option<Stage<'_>>, is_watched: bool) -> Program {
        let layout = &self.layout;
        let in_place = |files: &BTreeMap<String, String>| {
            let moved = files
                .iter()
                .map(|(name, text)| (layout.path_of(name), text.clone()));
            moved.collect()
        };
        let mut code = Harness {
            entry: layout.path_of(DRIVER),
            files: in_place(&self.project.files),
            binaries: in_place(&self.project.binaries),
        };
        code.files.insert(code.entry.clone(), DRIVER_SOURCE.into());
        let mut loading = Loading {
            files: vec![layout.path_of(&self.options.evaluator)],
            ..Loading::default()
        };
        for name in &self.options.env {
            if let Ok(value) = std::env::var(name) {
                loading.variables.insert(name.clone(), value);
            }
        }
        let stage = stage.map(|stage| {
            let entry = &stage.candidate.entry;
            let own_suffix = entry.rfind('.').map_or("", |dot| &entry[dot..]);
            let suffix = self.options.suffix.as_deref().unwrap_or(own_suffix);
            let name = format!("coevo_candidate{suffix}");
            let path = layout.path_of(&name);
            if path.ends_with(".py") {
                loading.files.push(path.clone());
            }
            code.files.insert(path, stage.candidate.source().into());
            // As in OpenEvolve, the stages of a cascade get no arguments.
            let has_arguments = stage.function == DIRECT;
            json!({
                "bytecode": stage.bytecode,
                "function": stage.function,
                "program": name,
                "arguments": if has_arguments { self.arguments.clone() } else { Map::new() },
            })
        });
        let setting = Setting {
            evaluator: &self.options.evaluator,
            variables: &loading.variables,
            layout,
            watch: is_watched,
        };
        Program::Driver {
            code: code.into(),
            args: vec![Json::of(&setting), Json::of(&stage)],
            loading,
        }
    }
}
