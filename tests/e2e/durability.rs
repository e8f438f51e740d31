//! What happens to a run's folder: lost files, moves, and its size.

use std::fs;
use std::process::Command;

use coevo_core::hash;
use coevo_testkit::Server;
use nix::sys::signal::Signal;

use crate::ladder::{self, script};
use crate::project::Project;
use crate::resume::{Running, assert_same, train_a_tiny_policy};

const TRAIN: &str = "run task --method evo2 --budget 24";

/// Deletes the latest entries from the journal of `run`, as a power cut may. `which` selects the
/// place of the first, in SQL.
pub fn lose_entries(project: &Project, run: &str, which: &str) {
    let journal = rusqlite::Connection::open(project.path(run).join("run.db")).unwrap();
    let sql = format!("DELETE FROM entries WHERE place >= (SELECT {which})");
    journal.execute(&sql, []).unwrap();
}

fn trained_project(server: &Server) -> Project {
    let project = ladder::project(server);
    train_a_tiny_policy(&project);
    project.run(&format!("{TRAIN} --out run")).exits(0);
    project
}

#[test]
fn a_training_step_that_the_journal_lost_is_taken_again() {
    let server = Server::start(script);
    let project = trained_project(&server);
    project.run(&format!("{TRAIN} --out whole")).exits(0);
    lose_entries(
        &project,
        "run",
        "max(place) FROM entries WHERE kind = 'update'",
    );
    project.run("resume run").exits(0);
    assert_same(&project, "run", "whole");
}

#[test]
fn results_are_written_although_the_checkpoints_are_gone() {
    let server = Server::start(script);
    let project = trained_project(&server);
    for folder in ["checkpoints", "adapter", "best"] {
        fs::remove_dir_all(project.path("run").join(folder)).unwrap();
    }
    fs::remove_file(project.path("run/result.json")).unwrap();
    project
        .run("resume run")
        .exits(1)
        .says("cannot use the adapter");
    assert!(project.path("run/best/harness.py").exists());
    assert!(project.path("run/result.json").exists());
}

#[test]
fn a_task_that_moves_with_its_run_resumes() {
    let server = Server::start(script);
    let project = ladder::project(&server);
    train_a_tiny_policy(&project);
    let task = project
        .read("task/task.toml")
        .replace("test = 4", "test = 'held.jsonl'");
    project.write("task/task.toml", task);
    project.write("task/held.jsonl", "{\"n\": 50, \"double\": 100}\n");
    for run in ["run", "whole"] {
        project.run(&format!("{TRAIN} --out runs/{run}")).exits(0);
    }
    project.run("resume runs/whole --budget 32").exits(0);

    fs::create_dir(project.path("moved")).unwrap();
    for folder in ["task", "runs"] {
        fs::rename(project.path(folder), project.path("moved").join(folder)).unwrap();
    }
    assert_eq!(
        project.json("replay moved/runs/run")["replay"]["same"],
        true
    );
    project.run("resume moved/runs/run --budget 32").exits(0);
    assert_same(&project, "moved/runs/run", "moved/runs/whole");

    // A file that has moved alone is named, and must be the same.
    fs::rename(
        project.path("moved/task/held.jsonl"),
        project.path("held.jsonl"),
    )
    .unwrap();
    project
        .run("resume moved/runs/run")
        .exits(2)
        .says("held.jsonl");
    project
        .run("resume moved/runs/run --set data.test=held.jsonl")
        .exits(0);
    let changed = project.run("resume moved/runs/run --set data.test=2");
    changed.exits(2).says("not what this run began with");
}

#[test]
fn a_run_under_nohup_outlives_its_terminal() {
    let server = Server::start(|request| script(request).held());
    let project = ladder::project(&server);
    let coevo = project.command("run task --budget 2 --out run");
    let mut nohup = Command::new("nohup");
    nohup.arg(coevo.get_program()).args(coevo.get_args());
    nohup.current_dir(project.path(""));
    let mut running = Running::spawn(&project, nohup);
    running.wait_until(&project, || server.count() > 0);
    running.send(Signal::SIGHUP);
    server.release();
    assert_eq!(running.0.wait().unwrap().code(), Some(0));
}

/// How an agent's conversation of ten calls and 20 KB grows.
#[derive(Clone, Copy, Debug)]
struct Conversation {
    /// Whether nearly all of it is the first reply. If not, each reply is a tenth.
    starts_long: bool,
    /// Into how many messages the harness cuts each reply.
    turns: usize,
    /// The Python expression of a request.
    form: &'static str,
}

const AS_MESSAGES: &str = "[{'role': 'user', 'content': text} for text in messages]";
const AS_ONE_TEXT: &str = "'\\n'.join(messages)";
const STEADY: Conversation = Conversation {
    starts_long: false,
    turns: 1,
    form: AS_MESSAGES,
};
const CONVERSATIONS: [Conversation; 4] = [
    Conversation {
        starts_long: true,
        ..STEADY
    },
    STEADY,
    Conversation {
        form: AS_ONE_TEXT,
        ..STEADY
    },
    Conversation { turns: 8, ..STEADY },
];

/// The bytes of the journal of an agent that has this `conversation` on each of so many `items`.
fn agent_journal_bytes(items: usize, conversation: Conversation) -> u64 {
    let Conversation {
        starts_long,
        turns,
        form,
    } = conversation;
    let server = Server::start(move |request| {
        let is_first = request.text().len() < 10;
        let count = match (starts_long, is_first) {
            (false, _) => 31,
            (true, true) => 301,
            (true, false) => 1,
        };
        let words = (0..count).map(|word| hash::of(&(request.index, word)));
        words.collect::<Vec<_>>().join(" ")
    });
    let project = ladder::project(&server);
    let record = |n| format!("{{\"n\": {n}, \"double\": 0}}\n");
    project.write(
        "task/numbers.jsonl",
        (0..=items).map(record).collect::<String>(),
    );
    let harness = format!(
        "import coevo\ndef solve(item):\n    messages = [str(item['n'])]\n    for _ in range(10):\n\
         \x20       reply = coevo.complete({form})\n\
         \x20       size = len(reply) // {turns} + 1\n\
         \x20       messages += [reply[at : at + size] for at in range(0, len(reply), size)]\n\
         \x20   return 1\n"
    );
    project.write("task/harness.py", harness);
    let splits = format!("--set data.train=1 --set data.validation={items} --set data.test=0");
    project
        .run(&format!("run task --budget 0 --out run {splits}"))
        .exits(0);
    assert_eq!(server.count(), 10 * items);
    project.path("run/run.db").metadata().unwrap().len()
}

#[test]
fn the_turns_of_a_conversation_are_not_stored_again_for_each_call() {
    for conversation in CONVERSATIONS {
        let bytes = agent_journal_bytes(32, conversation);
        // Whole, an item's requests and its trace would take more than 200 KB.
        assert!(bytes < 32 * 120_000, "{bytes} bytes for {conversation:?}");
    }
}

#[test]
#[ignore = "a measurement"]
fn measure_the_journal_of_an_agent() {
    for conversation in CONVERSATIONS {
        let megabytes = agent_journal_bytes(640, conversation) as f64 / 1e6;
        println!("{megabytes:.1} MB for {conversation:?}");
    }
}

/// The peak memory, in MB, of `command` on a harness that returns so many `numbers` on each of 16 items.
#[cfg(target_os = "linux")]
fn peak_megabytes(command: &str, numbers: usize) -> u64 {
    const MEASURE: &str = "import resource, subprocess, sys; \
        subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr); \
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1000)";
    let project = ladder::project(&Server::start(script));
    let record = |n| format!("{{\"n\": {n}, \"double\": 0}}\n");
    let records: String = (0..=16).map(record).collect();
    project.write("task/numbers.jsonl", records);
    let harness = format!("def solve(item):\n    return [7] * {numbers}\n");
    project.write("task/harness.py", harness);
    let splits = "--set data.train=1 --set data.validation=16 --set data.test=0";
    let coevo = project.command(&format!("{command} --workers 1 {splits}"));
    let mut python = Command::new("python3");
    python.args(["-c", MEASURE]).arg(coevo.get_program());
    python.args(coevo.get_args()).current_dir(project.path(""));
    let measured = project.finish(&mut python).exits(0);
    measured.stdout.trim().parse().unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn large_outputs_take_a_few_times_their_size() {
    for command in ["run task --budget 0", "eval task --json"] {
        let small = peak_megabytes(command, 1);
        let large = peak_megabytes(command, 400_000);
        // As parsed values, the 16 outputs of 0.8 MB would take 460 MB.
        assert!(
            large < small + 200,
            "{command}: {large} MB, against {small} MB"
        );
    }
}
