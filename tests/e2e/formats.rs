//! The runs that releases have stored still open, replay and resume.

use std::collections::HashSet;
use std::fs;

use coevo_core::gateway::Exchange;
use coevo_core::service::journal::{Entry, Journal};
use coevo_journal::Store;
use coevo_search::record::Candidate;
use coevo_search::task_journal;
use coevo_testkit::stored_runs::{self, StoredRun};
use coevo_testkit::{Server, WebServer};
use serde_json::{Value, json};

use crate::benchmarks::has_native_sandbox;
use crate::ladder;
use crate::project::{Project, checkout};
use crate::resume::train_a_tiny_policy;

/// Asserts that `now` has every key and value of `then`. A later release may add keys.
fn assert_keeps(now: &Value, then: &Value, path: &str) {
    match (now, then) {
        (_, Value::Object(fields)) => {
            for (key, value) in fields {
                let path = format!("{path}/{key}");
                let kept = now.get(key).unwrap_or_else(|| panic!("{path} is gone"));
                assert_keeps(kept, value, &path);
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (now, then) in now.iter().zip(then) {
                assert_keeps(now, then, path);
            }
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

pub fn json_lines(text: &str) -> Value {
    text.lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect()
}

/// One object for each row, by the names in the header.
pub fn csv_rows(text: &str) -> Value {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = reader.headers().unwrap().clone();
    let row =
        |row: csv::Result<csv::StringRecord>| header.iter().zip(&row.unwrap()).collect::<Value>();
    reader.records().map(row).collect()
}

/// A project with a copy of `stored` in `run`, and the checkpoint that it may name.
fn project_with(stored: &StoredRun) -> Project {
    let project = Project::new();
    stored.copy_to(&project.path("run"));
    std::os::unix::fs::symlink(stored_runs::inputs().join("tiny"), project.path("tiny")).unwrap();
    project
}

fn flags(stored: &StoredRun, server: &Server) -> String {
    let settings = stored.settings(server);
    settings
        .iter()
        .map(|setting| format!(" --set '{setting}'"))
        .collect()
}

/// The stored runs whose guests this machine can run.
fn runnable() -> impl Iterator<Item = StoredRun> {
    let runs = stored_runs::all().into_iter();
    runs.filter(|stored| !stored.name.ends_with("bird") || has_native_sandbox())
}

fn journal_bytes(project: &Project) -> Vec<u8> {
    fs::read(project.path("run/run.db")).unwrap()
}

/// The candidates in `run`, which is a copy of `stored`: a list for each of its tasks.
fn candidates(project: &Project, stored: &StoredRun) -> Vec<Vec<Candidate>> {
    let Some(tasks) = stored.result["tasks"].as_array() else {
        return vec![ladder::stored(project, "run")];
    };
    let store = Store::read_only(&project.path("run")).unwrap();
    let of_task = |index| {
        let section: &dyn Journal = &task_journal(&store, index);
        section.all().unwrap().map(Result::unwrap).collect()
    };
    (0..tasks.len()).map(of_task).collect()
}

#[test]
fn every_format_has_a_stored_run_of_each_method() {
    let runs = stored_runs::all();
    for format in 1..=u64::from(coevo_journal::FORMAT) {
        let of_format = runs.iter().filter(|stored| stored.format == format);
        let methods: HashSet<_> = of_format.map(|stored| &stored.result["method"]).collect();
        assert!(methods.len() >= 5, "format {format} has only {methods:?}");
    }
}

#[test]
fn every_stored_run_opens_whole() {
    for stored in stored_runs::all() {
        let project = project_with(&stored);
        let now = project.json("report run --trajectories replies.jsonl --csv candidates.csv");
        assert_keeps(&now, &stored.result, &stored.name);
        assert_eq!(now["receipt"]["format"], stored.format);
        let is_training_run = stored.result["tasks"].is_array();
        if !is_training_run {
            project.run("report run --html page.html").exits(0);
            assert!(project.read("page.html").contains("part-candidate-0"));
        }
        if let Ok(then) = fs::read_to_string(stored.folder.join("replies.jsonl")) {
            assert_keeps(
                &json_lines(&project.read("replies.jsonl")),
                &json_lines(&then),
                &stored.name,
            );
        }
        if let Ok(then) = fs::read_to_string(stored.folder.join("candidates.csv")) {
            assert_keeps(
                &csv_rows(&project.read("candidates.csv")),
                &csv_rows(&then),
                &stored.name,
            );
        }
    }
}

#[test]
fn every_stored_run_replays() {
    let server = Server::start(stored_runs::script);
    for stored in runnable() {
        println!("{}", stored.name);
        let project = project_with(&stored);
        let before = journal_bytes(&project);
        let replay = &project.json(&format!("replay run {}", flags(&stored, &server)))["replay"];
        assert_eq!(replay["same"], true);
        assert!(replay["recomputed"].as_u64().unwrap() + replay["reused"].as_u64().unwrap() > 0);
        assert!(
            journal_bytes(&project) == before,
            "a replay changes nothing"
        );
    }
    assert_eq!(server.count(), 0);
}

#[test]
fn every_stored_run_resumes_to_a_larger_budget_and_pays_for_nothing_twice() {
    for stored in runnable() {
        println!("{}", stored.name);
        let server = Server::start(stored_runs::script);
        let project = project_with(&stored);
        let past_candidates = candidates(&project, &stored);
        let past_exchanges = ladder::stored::<Exchange>(&project, "run");

        let budget = stored.result["budget"].as_u64().unwrap() + 8;
        let result = project.json(&format!(
            "resume run --budget {budget} {}",
            flags(&stored, &server)
        ));
        assert_eq!(result["status"], "complete");
        assert!(result["proposals"].as_u64() > stored.result["budget"].as_u64());
        for (past, now) in past_candidates.iter().zip(candidates(&project, &stored)) {
            assert_eq!(now[..past.len()], *past);
        }

        // A label names the step or the call that a request is for, whatever its wording.
        let new_exchanges =
            ladder::stored::<Exchange>(&project, "run").split_off(past_exchanges.len());
        for new in &new_exchanges {
            let is_repeat = |old: &Exchange| {
                old.role == new.role && old.label == new.label && new.role != "judge"
            };
            assert!(!past_exchanges.iter().any(is_repeat), "{} again", new.label);
        }
        let sent = new_exchanges
            .iter()
            .filter(|new| new.model.starts_with("openai/"));
        assert_eq!(server.count(), sent.count());

        let receipt = &result["receipt"];
        assert_eq!(receipt["format"], coevo_journal::FORMAT);
        assert_eq!(
            receipt["recipe"]["revisions"]["seeding"],
            stored.format.min(2)
        );
        if stored.result["training"]["active"] == true {
            let steps = |result: &Value| result["receipt"]["steps"].as_array().unwrap().len();
            assert!(steps(&result) > steps(&stored.result));
            assert!(
                project
                    .path("run/adapter/adapter_model.safetensors")
                    .is_file()
            );
        }
        assert_eq!(project.json("replay run")["replay"]["same"], true);
    }
}

#[test]
fn a_stored_run_with_a_coding_agent_a_service_and_files_opens_replays_and_resumes() {
    if !has_native_sandbox() {
        return;
    }
    let stored = StoredRun::read("outside/format-2", 2);
    let project = project_with(&stored);
    assert_keeps(&project.json("report run"), &stored.result, &stored.name);

    let server = Server::start(|request| match request.model.as_str() {
        "policy" => "I changed nothing.".into(),
        _ => stored_runs::script(request),
    });
    let service = WebServer::start(|_| WebServer::response(200, "", "1"));
    let files = format!(
        "--set 'files=[\"{}\"]'",
        stored.folder.join("notes.txt").display()
    );
    let flags = format!("{} {files}", flags(&stored, &server));
    assert_eq!(
        project.json(&format!("replay run {flags}"))["replay"]["same"],
        true
    );
    assert_eq!(server.count(), 0);

    let moved = format!("--set services.weights.url={}", service.url());
    let mut resume = project.command(&format!("resume run --json --budget 2 {flags} {moved}"));
    let agents = checkout().join("tests/programs/agents");
    let path = std::env::var("PATH").unwrap();
    resume.env("PATH", format!("{}:{path}", agents.display()));
    let result = project.finish(&mut resume).exits(0).json();
    assert_eq!(result["proposals"], 2);
    // Only the new edit was asked for.
    assert_eq!(server.requests_to("policy").len(), 1);
}

/// Changes the entry of `kind` and `key` in the journal of `run`.
fn alter(project: &Project, kind: &str, key: &str, change: impl FnOnce(&mut Value)) {
    let store = Store::resume(&project.path("run")).unwrap();
    let mut entry = store.read(kind, key).unwrap().unwrap();
    change(&mut entry);
    // The store would write a long entry in pieces, which a journal of format 1 cannot have.
    let journal = rusqlite::Connection::open(project.path("run/run.db")).unwrap();
    let update = "UPDATE entries SET value = ? WHERE kind = ? AND key = ?";
    let changed = journal.execute(update, (entry.to_string(), kind, key));
    assert_eq!(changed.unwrap(), 1);
}

#[test]
fn a_mismatch_is_found_before_any_request_and_leaves_the_run_as_it_was() {
    let server = Server::start(stored_runs::script);
    let refuses = |name: &str, kind: &str, key: &str, change: fn(&mut Value), cause: &str| {
        let stored = stored_runs::all()
            .into_iter()
            .find(|stored| stored.name == name)
            .unwrap();
        let project = project_with(&stored);
        alter(&project, kind, key, change);
        let before = journal_bytes(&project);
        project
            .run(&format!(
                "resume run --budget 99 {}",
                flags(&stored, &server)
            ))
            .exits(2)
            .says(cause);
        assert_eq!(server.count(), 0, "{cause}");
        assert!(journal_bytes(&project) == before, "{cause}");
        assert_eq!(
            project.json("report run")["status"],
            stored.result["status"]
        );
    };
    let diverged = "no longer follows its journal";
    refuses(
        "format-1/evo2",
        Candidate::KIND,
        "9",
        |candidate| candidate["parent"] = json!(8),
        diverged,
    );
    refuses(
        "format-2/evo2",
        "run",
        "",
        |run| run["recipe"]["defaults"]["prompts"]["edit"] = json!("Other words."),
        diverged,
    );
    refuses(
        "format-2/evo2",
        "run",
        "",
        |run| run["recipe"]["revisions"]["scorer"] = json!(99),
        "revision 99 of its scorer",
    );
    refuses(
        "format-1/evo2-training-killed",
        "revision",
        "tiny",
        |pinned| pinned["revision"] = json!("other"),
        "is now at revision",
    );
}

#[test]
fn a_replay_that_cannot_reach_the_end_of_a_failed_run_is_not_the_same() {
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    project.json("run task --budget 4 --out run");
    alter(&project, "run", "", |run| {
        run["status"] = json!("failed");
        run["recipe"]["defaults"]["prompts"]["edit"] = json!("{{ no.such.variable }}");
    });
    let replayed = project.run("replay run --json").exits(1).json();
    assert_eq!(replayed["replay"]["same"], false);
}

#[test]
fn a_run_that_began_with_the_built_in_sqlite_says_so() {
    let server = Server::start(stored_runs::script);
    for stored in runnable().filter(|stored| stored.name == "format-1/bird") {
        let resumed = project_with(&stored).run(&format!("resume run {}", flags(&stored, &server)));
        resumed.exits(0).says("coevo's own SQLite");
    }
}

#[test]
fn a_run_replays_after_its_checkpoint_is_gone() {
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    train_a_tiny_policy(&project);
    project.json("run task --budget 4 --out run");
    fs::remove_dir_all(project.path("task/tiny")).unwrap();
    assert_eq!(project.json("replay run")["replay"]["same"], true);
}
