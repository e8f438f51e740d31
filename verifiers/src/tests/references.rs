//! An instance whose gold patch fails is skipped, for every harness and after a resume too.
//!
//! The recorder's commands print nothing, so no test runs with any patch.

use std::process::Command;
use std::sync::Arc;

use coevo_core::ErrorKind;
use coevo_core::abi::Status;
use coevo_core::service::verifier::{Split, Verdict, Verifier};
use serde_json::json;

use super::recorder::{Recorder, harness};
use super::{Folder, block_on};
use crate::{Task, TaskVerifier, scorer_revision};

/// A folder with a clone, and two SWE-bench instances of it.
fn two_instances() -> Arc<Folder> {
    let folder = Folder::new();
    let script = "git init -q toy && cd toy && \
        git -c user.name=t -c user.email=t@example.com -c commit.gpgsign=false \
        commit -q --allow-empty -m empty && git rev-parse HEAD";
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).current_dir(folder.root.path());
    let commit = String::from_utf8(shell.output().unwrap().stdout).unwrap();
    let record = |id: &str| {
        json!({
            "instance_id": id, "repo": "own/toy", "base_commit": commit.trim(),
            "problem_statement": id, "patch": "gold", "test_patch": "",
            "FAIL_TO_PASS": ["a"], "PASS_TO_PASS": [],
        })
    };
    folder.write("d.jsonl", format!("{}\n{}", record("one"), record("two")));
    folder.into()
}

fn connect(folder: &Arc<Folder>, recorder: &Arc<Recorder>, revision: u32) -> Arc<TaskVerifier> {
    let settings = "data = {path = 'd.jsonl', train = 1, validation = 1, test = 0}\n\
        verifier = {kind = 'swe-bench', options = {repositories = '.'}}";
    let task = Task {
        scorer_revision: revision,
        ..folder.task(settings)
    };
    let loaded = crate::load(task, &**folder).unwrap();
    loaded.connect(recorder.kernel(), recorder.journal.clone(), folder.clone())
}

fn verify(verifier: &TaskVerifier, split: Split) -> coevo_core::Result<Verdict> {
    block_on(verifier.verify(&harness(), &verifier.items(split)[0]))
}

#[test]
fn a_skipped_instance_is_named_and_is_not_tried_again() {
    let folder = two_instances();
    let recorder = Arc::new(Recorder::default());
    let verifier = connect(&folder, &recorder, scorer_revision("swe-bench"));
    let verdict = verify(&verifier, Split::Train).unwrap();
    assert_eq!(verdict.status, Status::Error);
    assert_eq!(json!(verdict.metrics), json!({"skipped": 1.0}));
    let id = &verifier.items(Split::Train)[0].id;
    assert!(folder.warned(&format!("`{id}` is skipped")));
    let is_harness = |job: &String| job.starts_with("{\"harness\"");
    assert!(!recorder.take().iter().any(is_harness));

    let resumed = connect(&folder, &recorder, scorer_revision("swe-bench"));
    assert_eq!(verify(&resumed, Split::Train).unwrap(), verdict);
    assert!(recorder.take().is_empty());

    let error = verify(&resumed, Split::Validation).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Input);
    assert!(error.cause.contains("no item can be scored"), "{error}");
}

#[test]
fn a_run_of_revision_1_keeps_its_rules() {
    let folder = two_instances();
    let recorder = Arc::new(Recorder::default());
    let error = verify(&connect(&folder, &recorder, 1), Split::Train).unwrap_err();
    assert!(error.cause.contains("do not run"), "{error}");
    let jobs = recorder.take().concat();
    assert!(jobs.contains("patch --batch --fuzz=5"), "{jobs}");
    assert!(!jobs.contains("Exit Code"), "{jobs}");
}
