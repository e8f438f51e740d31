//! A run from its start to its replay, with a progress sink, a hook and a cancel token.

use std::path::Path;
use std::sync::{Arc, Mutex};

use coevo_core::service::journal::Journal;
use coevo_core::service::progress::Progress;
use coevo_core::{ErrorKind, Result, lock};
use coevo_run::{Context, Hook, Run, RunResult, Status};
use coevo_testkit::{Server, stored_runs};

use crate::task;

/// Notes all that the library tells its caller.
#[derive(Default)]
struct Recorder(Mutex<Vec<String>>);

impl Recorder {
    fn note(&self, text: impl Into<String>) {
        lock(&self.0).push(text.into());
    }

    fn heard(&self, text: &str) -> bool {
        lock(&self.0).iter().any(|note| note == text)
    }
}

impl Progress for Recorder {
    fn bar(&self, label: &str, done: u64, total: u64) {
        self.note(format!("{label} {done}/{total}"));
    }

    fn status(&self, text: &str) {
        self.note(text);
    }

    fn say(&self, text: &str) {
        self.note(text);
    }

    fn warn(&self, text: &str) {
        self.note(text);
    }
}

impl Hook for Recorder {
    fn began(&self, folder: &Path) {
        self.note(format!("began {}", folder.file_name().unwrap().display()));
    }

    fn ended(&self, result: &RunResult, _: &dyn Journal) -> Result<()> {
        self.note(format!("ended {:?}", result.status));
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_starts_ends_resumes_and_replays() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("run");
    let server = Server::start(stored_runs::script);
    let recorder = Arc::new(Recorder::default());
    let context = Context {
        progress: recorder.clone(),
        hooks: vec![recorder.clone()],
        ..Context::default()
    };

    let task = task(folder.path(), &server, &[], &context);
    let ending = Run::start(task, 1, Some(&out), &context).await.unwrap();
    assert_eq!(ending.error, None);
    assert_eq!(ending.result.summary.initial.test, Some(0.0));
    assert_eq!(ending.result.summary.best.test, Some(1.0));
    assert!(out.join("best/harness.py").is_file() && out.join("result.json").is_file());
    for text in ["began run", "proposals 6/6", "ended Complete"] {
        assert!(recorder.heard(text), "{text}");
    }

    let mut run = Run::reopen(&out, &[], &context).unwrap();
    run.extend(8).unwrap();
    run.resume(&context).await.unwrap();
    assert_eq!(RunResult::open(&out).unwrap().summary.proposals, 8);

    let requests = server.count();
    let audit = coevo_run::replay(&out, &[], &context)
        .await
        .unwrap()
        .replay
        .unwrap();
    assert!(
        audit.recomputed > 0 && audit.differences.is_empty(),
        "{audit:?}"
    );
    assert_eq!(server.count(), requests);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_run_keeps_the_reply_that_was_on_its_way() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("run");
    let context = Context::default();
    let cancel = context.cancel.clone();
    let server = Server::start(move |request| {
        if request.index == 0 {
            cancel.cancel();
        }
        stored_runs::script(request)
    });

    let changes = ["search.method=best-of-n", "search.batch=1"];
    let task = task(folder.path(), &server, &changes, &context);
    let ending = Run::start(task, 1, Some(&out), &context).await.unwrap();
    assert_eq!(ending.error.unwrap().kind, ErrorKind::Interrupted);
    assert_eq!(ending.result.status, Status::Stopped);

    let context = Context::default();
    let run = Run::reopen(&out, &[], &context).unwrap();
    assert_eq!(
        run.resume(&context).await.unwrap().result.status,
        Status::Complete
    );
    assert_eq!(server.requests_to("policy").len(), 6);
}
