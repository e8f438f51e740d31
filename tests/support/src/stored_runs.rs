//! The runs that releases have stored, in `tests/fixtures/runs`, and models that can continue them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{Answer, Request, Server};

pub struct StoredRun {
    /// Such as `format-1/evo2`.
    pub name: String,
    pub format: u64,
    pub folder: PathBuf,
    /// What the run's own release reported of it.
    pub result: Value,
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../fixtures/runs")
        .canonicalize()
        .unwrap()
}

/// The data that runs share. It is also the folder from which they name their checkpoint, `tiny`.
pub fn inputs() -> PathBuf {
    fixtures().join("inputs")
}

/// Every stored run, of every format.
pub fn all() -> Vec<StoredRun> {
    let mut runs = Vec::new();
    for format in 1.. {
        let Ok(entries) = fs::read_dir(fixtures().join(format!("format-{format}"))) else {
            break;
        };
        for entry in entries.map(Result::unwrap) {
            let name = format!("format-{format}/{}", entry.file_name().display());
            runs.push(StoredRun::read(&name, format));
        }
    }
    runs.sort_by(|a, b| a.name.cmp(&b.name));
    runs
}

impl StoredRun {
    pub fn read(name: &str, format: u64) -> Self {
        let folder = fixtures().join(name);
        let result = fs::read(folder.join("result.json")).unwrap();
        Self {
            name: name.into(),
            format,
            folder,
            result: serde_json::from_slice(&result).unwrap(),
        }
    }

    /// Copies the journal and the checkpoints to the new folder `run`.
    pub fn copy_to(&self, run: &Path) {
        fs::create_dir_all(run.join("checkpoints")).unwrap();
        fs::copy(self.folder.join("run.db"), run.join("run.db")).unwrap();
        for entry in fs::read_dir(self.folder.join("checkpoints"))
            .into_iter()
            .flatten()
        {
            let entry = entry.unwrap();
            fs::copy(
                entry.path(),
                run.join("checkpoints").join(entry.file_name()),
            )
            .unwrap();
        }
    }

    /// Texts for `--set` that say where the run's data is now, and that `server` has its models.
    pub fn settings(&self, server: &Server) -> Vec<String> {
        let stored = &self.result["receipt"]["settings"];
        let mut settings = Vec::new();
        if let Some(path) = stored["data"]["path"].as_str() {
            let own = self.folder.join(path);
            let path = if own.exists() {
                own
            } else {
                inputs().join(path)
            };
            settings.push(format!("data.path={}", path.display()));
        }
        for (role, models) in stored["models"].as_object().unwrap() {
            let models = inline_toml(models);
            let Some((start, url_and_rest)) = models.split_once("@http") else {
                continue;
            };
            let rest = &url_and_rest[url_and_rest.find('"').unwrap()..];
            settings.push(format!("models.{role}={start}@{}{rest}", server.url()));
        }
        settings
    }
}

fn inline_toml(value: &Value) -> String {
    let list = |items: Vec<String>| items.join(",");
    match value {
        Value::Array(items) => format!("[{}]", list(items.iter().map(inline_toml).collect())),
        Value::Object(fields) => {
            let field = |(key, value)| format!("{key}={}", inline_toml(value));
            format!("{{{}}}", list(fields.iter().map(field).collect()))
        }
        _ => value.to_string(),
    }
}

/// Plays every model of every stored run. A policy's reply reads as advice and as an edit, and an
/// agent makes that edit and submits it.
pub fn script(request: &Request) -> Answer {
    match request.model.as_str() {
        "executor" => {
            let number: u64 = request.last().split(' ').nth(1).unwrap().parse().unwrap();
            Answer::text((2 * number).to_string())
        }
        "judge" => Answer::text("yes"),
        _ => {
            let text = request.text();
            let is_editable =
                |line: &&str| line.starts_with("LEVEL = ") || line.starts_with("    points = ");
            let old = text.lines().find(is_editable).unwrap_or_default();
            let new = format!("{old}  # {}", request.index);
            if request.body.get("tools").is_some() {
                return Answer::text("Go on.")
                    .tool_call("edit", json!({"old": old, "new": new}))
                    .tool_call("submit", json!({"summary": "A comment."}));
            }
            Answer::text(format!(
                "Idea: Go on.\nChoice: 1\nExperiment: Do so.\nAction: revise\nDirective: Go on.\n\n\
                 <<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"
            ))
        }
    }
}
