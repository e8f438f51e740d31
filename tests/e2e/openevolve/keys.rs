//! The keys of `config.yaml`, checked against the installed OpenEvolve.

use std::process::Command;

use coevo_testkit::{Answer, Server, skip};

use super::{EVALUATOR, RUN, WASM, counting, fenced, project, scores};
use crate::ladder::lineage;

/// Writes a configuration that has every key, at the path and with the address that it is given.
const WRITE_EVERY_KEY: &str = "import sys
from openevolve.config import Config
llm = {'api_base': sys.argv[2], 'api_key': 'none', 'models': [{'name': 'm'}]}
Config.from_dict({'max_iterations': 1, 'llm': llm}).to_yaml(sys.argv[1])";

#[test]
fn a_file_that_openevolve_wrote_has_only_known_keys() {
    let server = Server::start(counting);
    let project = project(&server, "");
    let mut python = Command::new("python3");
    python.args(["-c", WRITE_EVERY_KEY]);
    let written = python
        .arg(project.path("config.yaml"))
        .arg(server.url())
        .output();
    let Ok(written) = written else {
        return skip("there is no `python3`");
    };
    let complaint = String::from_utf8_lossy(&written.stderr);
    if complaint.contains("No module named 'openevolve'") {
        return skip("`python3` lacks the package `openevolve`");
    }
    assert!(written.status.success(), "{complaint}");
    assert!(
        project
            .read("config.yaml")
            .contains("full_rewrite_probability")
    );

    let ran = project.run(WASM).exits(0);
    assert!(!ran.stderr.contains("does not read that"), "{}", ran.stderr);
    assert_eq!(scores(&project), [Some(1.0)]);
}

#[test]
fn evaluator_args_reach_evaluate_and_the_flag_replaces_them() {
    let server = Server::start(counting);
    let project = project(
        &server,
        "evaluator: {evaluator_args: {scale: 10, unit: null}}",
    );
    let scaled = "def evaluate(path, scale, unit='m'):
    return {'combined_score': scale * load(path) + (unit is None)}";
    project.write("evaluator.py", format!("{EVALUATOR}\n{scaled}"));
    project.run(&format!("{WASM} -i 1")).exits(0);
    assert_eq!(scores(&project), [Some(11.0)]);
    let flags = r#"-i 1 -o other --evaluator-args '{"scale": 100}'"#;
    let result = project.json(&format!("{WASM} {flags}"));
    assert_eq!(result["best"]["validation"], 200.0);
}

#[test]
fn full_rewrite_probability_mixes_the_two_requests() {
    let diffs_asked = |chance: &str| {
        let server = Server::start(counting);
        let project = project(&server, &format!("full_rewrite_probability: {chance}"));
        project.run(&format!("{WASM} -i 20")).exits(0);
        let requests = server.requests();
        requests
            .iter()
            .filter(|it| it.last().contains("<<<<<<< SEARCH"))
            .count()
    };
    assert_eq!(diffs_asked("0"), 20);
    assert!((4..=16).contains(&diffs_asked("0.5")));
    assert_eq!(diffs_asked("1"), 0);
}

#[test]
fn an_island_can_have_its_own_program_and_message() {
    let server =
        Server::start(|request| Answer::text(fenced(&format!("RESULT = -{}", request.index + 1))));
    let project = project(
        &server,
        "database: {num_islands: 3, island_initial_programs: [null, second.py, second.py]}\n\
         prompt: {system_message: Usual., island_system_messages: [null, 'Be {{ bold }}.']}",
    );
    project.write("second.py", "RESULT = 5\n");
    project.run(&format!("{WASM} -i 3")).exits(0);
    let mut candidates = lineage(&project, RUN);
    candidates.retain(|candidate| candidate.parent == Some(1));
    assert_eq!(candidates.len(), 2);
    assert_eq!(lineage(&project, RUN)[1].validation, Some(5.0));
    let requests = server.requests();
    let was_told = |message: &str, source: &str| {
        requests
            .iter()
            .any(|it| it.messages[0].1 == message && it.last().contains(source))
    };
    assert!(was_told("Be {{ bold }}.", "RESULT = 5"));
    assert!(was_told("Usual.", "RESULT = 0"));
    project.run("replay openevolve_output").exits(0);
}
