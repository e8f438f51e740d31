//! The events of the Python API. Their kinds and keys are public, and docs/python.md lists them.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Mutex;

use coevo_core::service::journal::Entry;
use coevo_core::service::progress::Progress;
use coevo_core::spend::Spend;
use coevo_core::{lock, text};
use coevo_run::{Hook, export};
use coevo_search::record::{Best, Candidate, Event, Update};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Events {
    warned: Mutex<HashSet<String>>,
}

fn emit(kind: &str, data: Value) {
    super::send(&json!({"event": kind, "data": data}));
}

fn emit_text(kind: &str, words: &str) {
    emit(kind, json!({"text": text::printable(words)}));
}

impl Progress for Events {
    fn bar(&self, label: &str, done: u64, total: u64) {
        let label = text::printable(label);
        emit(
            "progress",
            json!({"label": label, "done": done, "total": total}),
        );
    }

    fn status(&self, words: &str) {
        emit_text("status", words);
    }

    fn say(&self, words: &str) {
        emit_text("message", words);
    }

    fn warn(&self, words: &str) {
        if lock(&self.warned).insert(words.into()) {
            emit_text("warning", words);
        }
    }

    fn spend(&self, spend: &Spend) {
        emit("spend", json!(spend));
    }

    fn recorded(&self, kind: &str, record: &dyn Fn() -> Value) {
        match kind {
            Candidate::KIND => {
                if let Ok(candidate) = serde_json::from_value(record()) {
                    emit("candidate", export::candidate_row(&candidate));
                }
            }
            Best::KIND => emit("best", record()),
            Event::KIND => emit("method", record()),
            Update::KIND => emit("training", record()),
            _ => {}
        }
    }
}

impl Hook for Events {
    fn began(&self, folder: &Path) {
        emit("began", json!({"folder": folder.to_string_lossy()}));
    }
}
