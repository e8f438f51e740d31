//! `-v`, `COEVO_LOG` and `run.log`.

use coevo_testkit::{Answer, Server};

use crate::ladder;

const KEY: &str = "sk-a-key-that-no-log-may-hold";

#[test]
fn diagnostics_are_shown_only_when_asked_for() {
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    let stderr = |flags: &str, setting: &str| {
        let mut command = project.command(&format!("run task --budget 2 --json {flags}"));
        let ran = project.finish(command.env("COEVO_LOG", setting)).exits(0);
        assert_eq!(ran.json()["status"], "complete");
        ran.stderr
    };
    assert!(!stderr("", "").contains("INFO"));

    let brief = stderr("-v", "");
    assert!(
        brief.contains("the run began") && !brief.contains("DEBUG"),
        "{brief}"
    );
    let full = stderr("-vv", "");
    assert!(full.contains("DEBUG coevo_core"), "{full}");
    let chosen = stderr("-v", "warn,coevo-endpoints=debug");
    assert!(
        chosen.contains("DEBUG coevo_endpoints") && !chosen.contains("the run began"),
        "{chosen}"
    );

    project.run("new --list -v").exits(0).says("intents");
    let mut misspelt = project.command("run task");
    project
        .finish(misspelt.env("COEVO_LOG", "degub"))
        .exits(2)
        .says("such as `debug`");
}

#[test]
fn each_process_adds_to_the_runs_log() {
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    project.json("run task --budget 2 --out run");
    project.json("resume run --budget 4");
    let log = project.read("run/run.log");
    assert_eq!(log.matches("the run began").count(), 2, "{log}");
    assert_eq!(log.matches("the run ended").count(), 2, "{log}");
    assert_eq!(
        log.matches("origin=\"sent\"").count(),
        server.count(),
        "{log}"
    );

    project.json("replay run");
    assert_eq!(project.read("run/run.log"), log);
}

#[test]
fn each_run_of_a_comparison_has_its_own_log() {
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    project.json("compare task --seeds 1,2 --budget 2 --out runs");
    for seed in [1, 2] {
        let log = project.read(&format!("runs/evo2/seed-{seed}/run.log"));
        assert!(
            log.lines()
                .next()
                .unwrap()
                .contains(&format!("seed={seed}")),
            "{log}"
        );
        assert!(
            log.lines().last().unwrap().contains("the run ended"),
            "{log}"
        );
    }
}

#[test]
fn no_log_holds_a_key_a_prompt_or_a_reply() {
    // The server quotes the key, first in an error that is retried, and at last in one that is not.
    let server = Server::start(|request| match request.index {
        0 => Answer::error(500, &format!("no capacity for {KEY}")),
        1..30 => ladder::script(request),
        _ => Answer::error(401, &format!("the key {KEY} is revoked")),
    });
    let project = ladder::project(&server);
    let keys = "--set models.executor.api_key_env=MY_KEY --set models.policy.api_key_env=MY_KEY";
    let mut command = project.command(&format!("run task --out run {keys}"));
    let ran = project.finish(command.env("MY_KEY", KEY).env("COEVO_LOG", "trace"));
    assert_ne!(ran.code, 0);

    for log in [ran.stderr, project.read("run/run.log")] {
        assert!(log.contains("500") && log.contains("401"), "{log}");
        for secret in [KEY, "Double the number", "LEVEL", "Directive"] {
            assert!(!log.contains(secret), "`{secret}` is in\n{log}");
        }
    }
}
