//! OpenEvolve's projects under `coevo openevolve`.

mod keys;
mod method;
mod reach;

use std::sync::atomic::{AtomicUsize, Ordering};

use coevo_search::record::Outcome;
use coevo_testkit::{Answer, Request, Server};
use serde_json::{Value, json};

use crate::benchmarks::has_native_sandbox;
use crate::candidates::candidate;
use crate::ladder::lineage;
use crate::project::Project;
use crate::resume::Running;

const COMMAND: &str = "openevolve program.py evaluator.py -c config.yaml";
const WASM: &str = "openevolve program.py evaluator.py -c config.yaml --sandbox wasm";
const RUN: &str = "openevolve_output";

/// An evaluator that reports the program's `RESULT`.
const EVALUATOR: &str = r#"import importlib.util

def load(path):
    spec = importlib.util.spec_from_file_location("program", path)
    program = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(program)
    return program.RESULT

def evaluate(path):
    result = load(path)
    return result if isinstance(result, dict) else {"combined_score": result}
"#;

fn fenced(source: &str) -> String {
    format!("```\n{source}\n```")
}

/// A model that offers each of `sources` in turn, and stands by it when asked for a repair.
fn offering(sources: &[&str]) -> Server {
    let replies: Vec<_> = sources.iter().map(|source| fenced(source)).collect();
    let offered = AtomicUsize::new(0);
    Server::start(move |request| {
        let mut turns = request.messages.iter();
        match turns.find(|(role, _)| role == "assistant") {
            Some((_, earlier)) => earlier.clone(),
            None => replies[offered.fetch_add(1, Ordering::SeqCst)].clone(),
        }
    })
}

fn counting(request: &Request) -> Answer {
    Answer::text(fenced(&format!("RESULT = {}", request.index + 1)))
}

/// A project whose configuration ends with `more`, which may continue `llm:`.
fn project(server: &Server, more: &str) -> Project {
    let project = Project::new();
    let config = format!(
        "max_iterations: 3\nllm:\n  primary_model: m\n  api_base: {}\n{more}",
        server.url()
    );
    project
        .write("config.yaml", config)
        .write("evaluator.py", EVALUATOR)
        .write("program.py", "RESULT = 0\n");
    project
}

fn best_info(project: &Project, run: &str) -> Value {
    serde_json::from_str(&project.read(&format!("{run}/best/best_program_info.json"))).unwrap()
}

fn scores(project: &Project) -> Vec<Option<f64>> {
    lineage(project, RUN)[1..]
        .iter()
        .map(|candidate| candidate.validation)
        .collect()
}

#[test]
fn a_project_runs_in_webassembly_and_leaves_openevolves_files() {
    let server =
        Server::start(|_| "<<<<<<< SEARCH\nRESULT = 0\n=======\nRESULT = 2\n>>>>>>> REPLACE");
    let project = project(
        &server,
        "  temperature: 0.3\nprompt: {system_message: 'Keep {{ this }} as it is.'}\n\
         checkpoint_interval: 5",
    );
    let report = "from openevolve.evaluation_result import EvaluationResult\n\n\
        def evaluate(path):\n    \
        return EvaluationResult({'combined_score': load(path), 'unit': 'm'}, {'log': b'all is \
        well'})";
    project.write("evaluator.py", format!("{EVALUATOR}\n{report}"));
    project
        .run(&format!("{WASM} -i 1"))
        .exits(0)
        .says("does not act on `checkpoint_interval`")
        .says("but the score is not");

    assert_eq!(
        project.read("openevolve_output/best/best_program.py"),
        "RESULT = 2\n"
    );
    let info = best_info(&project, RUN);
    assert_eq!(
        json!([info["metrics"], info["generation"], info["language"]]),
        json!([{"combined_score": 2, "unit": "m"}, 1, "python"])
    );
    let request = &server.requests()[0];
    assert_eq!(
        (&*request.messages[0].1, &request.body["temperature"]),
        ("Keep {{ this }} as it is.", &json!(0.3))
    );
    assert!(
        request.last().contains("[log]\nall is well"),
        "{}",
        request.last()
    );

    // The run holds its own copy of the project.
    project.write("evaluator.py", "raise SystemExit");
    let replayed = project.json("replay openevolve_output");
    assert!(
        replayed["replay"]["recomputed"].as_u64() > Some(1) && replayed["best"]["test"].is_null(),
        "{replayed}"
    );
    assert_eq!(
        project.json("resume openevolve_output --budget 2")["proposals"],
        2
    );
    project
        .run(WASM)
        .exits(2)
        .says("--checkpoint openevolve_output");
}

#[test]
fn combined_score_decides_selection_prompts_stopping_and_reports() {
    let fast = "RESULT = {'combined_score': 0.9, 'ms': 10}";
    let slow = "RESULT = {'combined_score': 0.1, 'ms': 5000}";
    let server = offering(&[
        fast,
        slow,
        "RESULT = {'ms': 9000}",
        "RESULT = True",
        "RESULT = float('inf')",
        "RESULT = 0.2",
    ]);
    let project = project(
        &server,
        "early_stopping_patience: 2\n\
         database: {num_islands: 1, feature_dimensions: [score], exploration_ratio: 0, \
         exploitation_ratio: 1, archive_size: 1}",
    );
    let result = project.json(&format!("{WASM} -i 50 -t 1"));
    assert_eq!(
        scores(&project),
        [Some(0.9), Some(0.1), None, None, None, Some(0.2)]
    );
    assert!(
        result["reason"]
            .as_str()
            .unwrap()
            .contains("over 2 programs")
    );
    assert!(
        lineage(&project, RUN)[2..]
            .iter()
            .all(|child| child.parent == Some(1))
    );
    assert!(server.requests()[2].last().contains("Its score is 0.9"));
    assert_eq!(
        (
            &result["best"]["id"],
            &best_info(&project, RUN)["metrics"]["ms"]
        ),
        (&json!(1), &json!(10))
    );
}

#[test]
fn a_cascade_advances_at_each_threshold_and_a_crash_never_pays() {
    let server = offering(&[
        "RESULT = [0.4]",
        "RESULT = [0.5, 0.6]",
        "RESULT = [0.5, 0.75, 0.1]",
        "RESULT = [9]",
    ]);
    let project = project(&server, "");
    let stages: String = (0..3)
        .map(|n| {
            format!(
                "def evaluate_stage{}(path):\n    return {{'combined_score': load(path)[{n}], \
                 'stage{n}': 1}}\n",
                n + 1
            )
        })
        .collect();
    project
        .write("evaluator.py", format!("{EVALUATOR}\n{stages}"))
        .write("program.py", "RESULT = [0]\n");
    project.run(&format!("{WASM} -i 4")).exits(0);
    assert_eq!(scores(&project), [Some(0.4), Some(0.6), Some(0.1), None]);
    let candidates = lineage(&project, RUN);
    assert_eq!(candidates[3].metrics.len(), 4);
    assert!(
        candidates[4].metrics["combined_score"] == 9.0
            && candidates[4].reason.contains("evaluate_stage2")
    );
}

#[test]
fn a_caught_error_does_not_outrank_negative_scores() {
    let caught = "RESULT = {'combined_score': 0.0, 'error': 'no such function'}";
    for (flag, best) in [("", -1.0), ("--score-errors", 0.0)] {
        let server = offering(&[caught, "RESULT = -1"]);
        let project = project(&server, "");
        project.write("program.py", "RESULT = -5\n");
        assert_eq!(
            project.json(&format!("{WASM} -i 2 {flag}"))["best"]["validation"],
            best
        );
        project
            .write("program.py", caught)
            .run(&format!("{WASM} -i 0 -o other"))
            .exits(2)
            .says("--score-errors");
    }
}

#[test]
fn the_initial_program_decides_what_a_score_is_made_of() {
    let helper = "def metrics(result):
    return {'combined_score': result, 'ms': 10} if result < 1 else {'ms': 5000}";
    let evaluator = "from helper import metrics
def evaluate(path):
    return metrics(float(open(path).read().split('=')[1]))";
    let server = offering(&["RESULT = 7", "RESULT = 0.5", "RESULT = 8"]);
    let project = project(&server, "");
    project
        .write("helper.py", helper)
        .write("evaluator.py", evaluator);
    project.run(&format!("{WASM} -i 2")).exits(0);
    project.run("resume openevolve_output --budget 3").exits(0);
    assert_eq!(scores(&project), [None, Some(0.5), None]);
    let reason = &lineage(&project, RUN)[1].reason;
    assert!(reason.contains("no `combined_score`"), "{reason}");
    project.run("replay openevolve_output").exits(0);

    // With no `combined_score`, a child gains neither by leaving a metric out nor by adding one.
    let server = offering(&[
        "RESULT = {'a': 1}",
        "RESULT = {'a': 1, 'b': 0.5, 'ms': 5000}",
    ]);
    let project = self::project(&server, "");
    project.write("program.py", "RESULT = {'a': 1, 'b': 0}");
    let ran = project.run(&format!("{WASM} -i 2")).exits(0);
    ran.says("the mean of its numbers (`a`, `b`)");
    assert_eq!(scores(&project), [None, Some(0.75)]);
}

#[test]
fn an_error_in_the_initial_programs_artifacts_is_shown() {
    let server = Server::start(counting);
    let project = project(&server, "");
    let evaluator = "from openevolve.evaluation_result import EvaluationResult
def evaluate(path):
    return EvaluationResult(METRICS, {'error': 'the table is missing'})";
    for (metrics, code) in [("{}", 2), ("{'combined_score': 0.0}", 0)] {
        project.write("evaluator.py", evaluator.replace("METRICS", metrics));
        let ran = project.run(&format!("{WASM} -i 1 -o out{code}"));
        ran.exits(code).says("the table is missing");
    }
}

#[test]
fn a_lucky_winner_is_scored_again() {
    // Each text of the program draws other numbers, as it would natively.
    let random = "import random\n\
        RESULT = random.Random(f'{random.random()}{open(__file__).read()}').random()";
    let server = Server::start(move |request| fenced(&format!("{random}  # {}", request.index)));
    let project = project(&server, "");
    let result = project
        .write("program.py", random)
        .json(&format!("{WASM} -i 40"));
    let number = |value: &Value| value.as_f64().unwrap();
    assert!(
        number(&result["best"]["validation"]) > 0.9 && number(&result["best"]["test"]) < 0.9,
        "{result}"
    );
    project
        .run("report openevolve_output")
        .says("which includes zero");
}

#[test]
fn another_language_and_the_projects_own_wording_go_through() {
    let server = Server::start(|_| "```c\nint main(void) { return 12345; }\n```");
    let project = project(
        &server,
        "diff_based_evolution: false\nprompt: {template_dir: words}",
    );
    project
        .write(
            "words/full_rewrite_user.txt",
            "{{{language}}} at {fitness_score}:\n{current_program}",
        )
        .write("words/system_message.txt", "Be brief.");
    project.write("main.c", "int main(void) {}\n").write(
        "evaluator.py",
        "def evaluate(path):\n    return {'c': int(path.endswith('.c')), 'size': \
         len(open(path).read())}",
    );
    project
        .run(&format!("{} -i 1", WASM.replace("program.py", "main.c")))
        .exits(0)
        .says("mean of its numbers");
    assert_eq!(
        server.requests()[0].text(),
        "Be brief.\n{c} at 9.5:\nint main(void) {}"
    );
    assert!(
        project
            .read("openevolve_output/best/best_program.c")
            .contains("12345")
    );
}

#[test]
fn markers_bind_only_when_the_configuration_says_so() {
    for (enforce, outcome) in [(false, Outcome::Scored), (true, Outcome::OutOfBounds)] {
        let server = Server::start(counting);
        let project = project(&server, &format!("enforce_evolve_blocks: {enforce}"));
        project
            .write(
                "program.py",
                "# EVOLVE-BLOCK-START\n# EVOLVE-BLOCK-END\nRESULT = 0\n",
            )
            .run(&format!("{WASM} -i 1"))
            .exits(enforce.into());
        assert_eq!(lineage(&project, RUN)[1].outcome, outcome);
    }
}

#[test]
fn a_bad_configuration_names_its_line_before_any_request() {
    let server = Server::start(counting);
    for (more, fault, remedy) in [
        (
            "max_iteration: 5",
            "line 5: unknown key `max_iteration`",
            "`max_iterations`",
        ),
        (
            "evaluator:\n  timout: 1",
            "line 6: unknown key `evaluator.timout`",
            "`timeout`",
        ),
        (
            "  models:\n    - nmae: a",
            "line 6: unknown key `llm.nmae`",
            "`name`",
        ),
        ("num_islands: 2", "line 5", "belongs under `database:`"),
        (
            "database: {num_islands: many}",
            "line 5: `database.num_islands` must be a whole number",
            "correct it",
        ),
        (
            "database: {num_islands: 0}",
            "line 5: `database.num_islands` must be between",
            "correct it",
        ),
        (
            "evaluator: {timeout: 0}",
            "line 5: `evaluator.timeout`",
            "above 0",
        ),
        (
            "database: [1]",
            "line 5: `database` is not a mapping",
            "key: value",
        ),
        ("prompt: {", "is not YAML", "line"),
        (
            "database: {feature_dimensions: [complexty]}",
            "`complexty` is not a metric",
            "`complexity`",
        ),
    ] {
        let project = project(&server, more);
        project.run(WASM).exits(2).says(fault).says(remedy);
        assert!(!project.path(RUN).exists());
    }
    project(&server, "")
        .run(&WASM.replace("config.yaml", "missing.yaml"))
        .exits(2)
        .says("missing.yaml");
    project(&server, "my_benchmark: {size: 3}")
        .run(&format!("{WASM} --dry-run"))
        .exits(0)
        .says("`my_benchmark`");
    assert_eq!(server.count(), 0);
}

#[test]
fn the_usual_key_follows_a_flag_but_not_a_file_and_no_key_is_stored() {
    let usual = "sk-usual-0123456789";
    let written = "sk-written-0123456789";
    let server = Server::start(counting);
    let run = |more: &str, flags: &str| {
        let project = project(&server, more);
        project.write(
            "evaluator.py",
            format!("{EVALUATOR}\nassert 'sk-' not in open('config.yaml').read()"),
        );
        let ran = project
            .finish(
                project
                    .command(&format!("{WASM} -i 1 {flags}"))
                    .env("OPENAI_API_KEY", usual),
            )
            .exits(0);
        assert!(
            !String::from_utf8_lossy(
                &std::fs::read(project.path("openevolve_output/run.db")).unwrap()
            )
            .contains("-0123456789")
        );
        let key = server.requests().pop().unwrap().key().map(str::to_owned);
        project.run("resume openevolve_output --budget 2").exits(0);
        (key, ran.stderr.contains("add `--api-base"))
    };
    assert_eq!(run("", ""), (None, true));
    assert_eq!(run("  api_key: ${OPENAI_API_KEY}", ""), (None, true));
    assert_eq!(
        run("", &format!("--api-base {}", server.url())),
        (Some(usual.into()), false)
    );
    assert_eq!(
        run(&format!("  name: &key {written}\n  api_key: *key"), ""),
        (Some(written.into()), false)
    );
}

#[test]
fn a_checkpoint_finishes_a_killed_run_and_extends_a_finished_one() {
    let server = Server::start(|request| {
        if request.index == 180 {
            counting(request).held()
        } else {
            counting(request)
        }
    });
    let project = project(&server, "");
    Running::start(&project, &format!("{WASM} -i 300"))
        .wait_until(&project, || server.count() > 180);

    let result = project.json(&format!(
        "{WASM} -i 300 --checkpoint {RUN}/checkpoints/checkpoint_100"
    ));
    assert_eq!(
        json!([
            result["proposals"],
            result["spend"]["roles"]["policy"]["requests"],
            server.count()
        ]),
        json!([300, 300, 301])
    );
    assert_eq!(
        project.json(&format!("{WASM} -i 5 --checkpoint {RUN}"))["proposals"],
        305
    );

    let bare = format!("openevolve program.py evaluator.py --checkpoint {RUN}");
    project
        .run(&format!("{bare} --set caps.tokens=1"))
        .exits(2)
        .says("keeps its own settings");
    project
        .write("other.py", EVALUATOR)
        .run(&bare.replace("evaluator.py", "other.py"))
        .exits(2)
        .says("and evaluator");

    // Other settings, or a checkpoint of OpenEvolve's own, start a new run from the best program.
    project
        .run(&format!(
            "{WASM} -i 0 --checkpoint {RUN} --set search.openevolve.islands=2"
        ))
        .exits(0)
        .says("a new run starts");
    assert_eq!(
        project.read("openevolve_output_2/best/best_program.py"),
        "RESULT = 306\n"
    );
    project.write("theirs/checkpoint_50/best_program.py", "RESULT = 7\n");
    assert_eq!(
        project.json(&format!(
            "{WASM} -i 0 -o new --checkpoint theirs/checkpoint_50"
        ))["initial"]["validation"],
        7.0
    );
}

#[test]
fn a_native_evaluator_has_its_modules_files_and_subprocesses_and_no_more() {
    if !has_native_sandbox() {
        return;
    }
    let evaluator = r#"import os, pathlib, subprocess, sys
from helpers.scale import FACTOR

def evaluate(path):
    here = pathlib.Path(__file__).parent
    assert not (here / ".env").exists() and "HIDDEN" not in os.environ
    assert not os.path.exists("mark")
    open("mark", "w").close()
    source = open(path).read() + "print(RESULT)"
    printed = subprocess.run([sys.executable, "-c", source], capture_output=True).stdout
    extra = int((here / "data/offset.txt").read_text()) + int(os.environ["SHOWN"])
    extra += os.path.getsize("large.bin") // 2**20
    return {"combined_score": FACTOR * int(printed) + extra}
"#;
    let server = Server::start(counting);
    let project = project(&server, "");
    project
        .write("evaluator.py", evaluator)
        .write("helpers/scale.py", "FACTOR = 1000")
        .write("data/offset.txt", "100");
    project
        .write(".env", "SECRET=1")
        .write("large.bin", vec![0; 20 << 20]);
    let run = |flags: &str| {
        project.finish(
            project
                .command(&format!("{COMMAND} --env SHOWN {flags}"))
                .envs([("SHOWN", "3"), ("HIDDEN", "1")]),
        )
    };
    run("").exits(2).says("`large.bin` is too large to copy");
    run("--read large.bin").exits(0);
    assert_eq!(scores(&project), [1123.0, 2123.0, 3123.0].map(Some));
    assert!(!project.path("mark").exists());
}

#[test]
fn a_native_candidate_that_hangs_exits_or_patches_affects_no_other_and_leaves_no_process() {
    if !has_native_sandbox() {
        return;
    }
    let mark = format!("coevo-endless-{}", std::process::id());
    let endless = format!(
        "import subprocess, sys\n\
         subprocess.run([sys.executable, '-c', 'while True: pass', '{mark}'])"
    );
    let patch = "open('evaluator.py', 'w').write('evaluate = lambda _: {\"combined_score\": \
        99}')\nRESULT = 1";
    let sources = [
        &endless,
        "import sys\nsys.exit(0)",
        "import os\nos._exit(1)",
        patch,
        "RESULT = 2",
    ];
    let server = offering(&sources);
    let project = project(&server, "evaluator: {timeout: 3}");
    assert_eq!(
        project.json(&format!("{COMMAND} -i 5"))["failures"],
        json!({"error": 2, "timeout": 1})
    );
    let score = |source: &str| candidate(&project, RUN, &format!("{source}\n")).validation;
    assert_eq!(sources.map(score), [None, None, None, Some(1.0), Some(2.0)]);

    let processes = std::process::Command::new("ps")
        .args(["-A", "-ww", "-o", "args"])
        .output();
    match processes {
        Ok(listed) => assert!(!String::from_utf8_lossy(&listed.stdout).contains(&mark)),
        Err(_) => coevo_testkit::skip("there is no `ps` to look for stray processes with"),
    }
}

#[test]
fn a_link_out_of_the_project_is_not_followed() {
    let server = Server::start(counting);
    let project = project(&server, "");
    let elsewhere = Project::new();
    std::os::unix::fs::symlink(
        elsewhere.write("note.txt", "private").path("note.txt"),
        project.path("note.txt"),
    )
    .unwrap();
    project.write("evaluator.py", format!("{EVALUATOR}\nopen('note.txt')"));
    project
        .run(WASM)
        .exits(2)
        .says("links out of its folder")
        .says("FileNotFoundError");
}
