//! Steering a run with hints and harnesses, warm starts, `[search.local]`, and what the summary
//! says of the winner's usage.

use std::fs;

use coevo_core::hash;
use coevo_search::Method;
use coevo_search::record::Candidate;
use coevo_testkit::{Request, Server, stored_runs};
use serde_json::{Value, json};

use crate::ladder::{self, lineage};
use crate::project::Project;

const HINT: &str = "Think of the herons.";

/// A harness for the ladder that is always right, and makes this many calls.
fn calculator(calls: usize) -> String {
    format!(
        "import coevo\n\n\ndef solve(item):\n    for level in range({calls}):\n        \
         coevo.complete(f\"{{level}} {{item['n']}}\")\n    return str(2 * item['n'])\n"
    )
}

/// A server whose policy only ever proposes harnesses that are always wrong.
fn hopeless_server() -> Server {
    ladder::server_with(|request| {
        let comment = format!("LEVEL = 0  # {}", hash::seed(0, &request.text()));
        ladder::rewrite(0).replace("LEVEL = 0", &comment)
    })
}

/// The requests that the search itself made, from the server's request number `first` on.
fn prompts_since(server: &Server, first: usize) -> Vec<String> {
    let is_prompt = |request: &&Request| request.model != "executor";
    let requests = server.requests();
    let prompts = requests[first..].iter().filter(is_prompt);
    prompts.map(Request::text).collect()
}

fn added_candidates(project: &Project) -> Vec<Candidate> {
    let mut candidates = lineage(project, "run");
    candidates.retain(|candidate| candidate.details.get("stage") == Some(&json!("added")));
    candidates
}

/// Asserts that `command` and a replay ask nothing of `server`, and leave the run's course alone.
fn assert_repeatable(project: &Project, server: &Server, command: &str) {
    let before = project.json("report run");
    let candidates = lineage(project, "run");
    let requests = server.count();
    let after = project.json(command);
    for key in ["hints", "added", "test_openings"] {
        assert_eq!(after["receipt"][key], before["receipt"][key], "{key}");
    }
    assert_eq!(after["best"], before["best"]);
    assert_eq!(lineage(project, "run"), candidates);
    assert_eq!(project.json("replay run")["replay"]["same"], true);
    assert_eq!(server.count(), requests);
}

#[test]
fn a_hint_reaches_later_prompts_and_no_earlier_one() {
    for method in Method::ALL.iter().map(|method| method.name()) {
        println!("{method}");
        let server = Server::start(ladder::script);
        let project = ladder::project(&server);
        ladder::spoil_answers(&project);
        project.json(&format!("run task --method {method} --budget 6 --out run"));
        let earlier = lineage(&project, "run");
        let first_later = server.count();

        let command = format!("resume run --budget 14 --hint '{HINT}' --hint Also.");
        let result = project.json(&command);
        assert_eq!(result["receipt"]["hints"], json!([HINT, "Also."]));
        assert_eq!(lineage(&project, "run")[..earlier.len()], earlier);

        // Requests that only sort ideas or compare replies show no program, and need no advice.
        let mut later = prompts_since(&server, first_later);
        later.retain(|prompt| prompt.contains("def solve("));
        assert!(!later.is_empty());
        for prompt in &later {
            assert!(
                prompt.contains(HINT) && prompt.contains("Also."),
                "{prompt}"
            );
        }
        for request in server.requests_to("executor") {
            assert!(!request.text().contains(HINT));
        }
        assert_repeatable(&project, &server, &command);
    }
}

#[test]
fn an_added_harness_wins_with_no_budget_left_and_then_becomes_a_parent() {
    let server = hopeless_server();
    let project = ladder::project(&server);
    project.write("mine.py", ladder::harness(100));
    project.json("run task --budget 4 --out run --set search.evo2.parents=best");

    let command = "resume run --add mine.py --add mine.py";
    let result = project.json(command);
    let sha256 = hash::sha256(ladder::harness(100));
    assert_eq!(result["status"], "complete");
    assert_eq!(result["proposals"], 4);
    assert_eq!(result["best"]["sha256"], sha256);
    assert_eq!(result["best"]["test"], 1.0);
    assert_eq!(result["receipt"]["added"], json!([sha256]));
    assert_eq!(result["receipt"]["test_openings"], 2);
    assert_eq!(project.read("run/best/harness.py"), ladder::harness(100));
    assert_repeatable(&project, &server, command);

    fs::remove_file(project.path("mine.py")).unwrap();
    assert_eq!(project.json("resume run --budget 8")["proposals"], 8);
    let [added] = &added_candidates(&project)[..] else {
        panic!("the harness was not added exactly once");
    };
    let candidates = lineage(&project, "run");
    assert!(
        candidates
            .iter()
            .any(|child| child.parent == Some(added.id))
    );
    assert_repeatable(&project, &server, "resume run");
}

#[test]
fn a_run_that_ended_at_a_perfect_score_refuses_a_hint() {
    let server = ladder::server_with(|_| ladder::rewrite(100));
    let project = ladder::project(&server);
    let result = project.json("run task --out run --set search.stop_at_perfect=true");
    assert_eq!(result["status"], "complete");
    let ran = project.run("resume run --budget 99 --hint Faster.");
    ran.exits(2).says("start a new run");
}

#[test]
fn the_summary_says_when_cost_chose_the_best() {
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    let ran = project.run("run task --budget 2 --set search.cost_weight=0.25");
    ran.exits(0).says("less 0.25 for each doubling of cost");
}

#[test]
fn every_method_takes_in_an_added_harness() {
    for method in Method::ALL.iter().map(|method| method.name()) {
        println!("{method}");
        let server = Server::start(ladder::script);
        let project = ladder::project(&server);
        project.write("mine/harness.py", ladder::harness(100));
        project.json(&format!("run task --method {method} --budget 6 --out run"));
        let first_later = server.count();

        let command = "resume run --budget 24 --add mine";
        assert_eq!(project.json(command)["best"]["validation"], 1.0);
        assert_eq!(added_candidates(&project).len(), 1);
        let later = prompts_since(&server, first_later);
        // Best-of-n only ever edits the initial harness, and GEPA never edits a perfect one.
        let is_built_on = later.iter().any(|prompt| prompt.contains("LEVEL = 100"));
        assert_eq!(is_built_on, !["best-of-n", "gepa"].contains(&method));
        assert_repeatable(&project, &server, command);
    }
}

#[test]
fn a_run_of_the_first_format_can_be_steered() {
    let server = Server::start(stored_runs::script);
    let mut runs = stored_runs::all().into_iter();
    let stored = runs.find(|run| run.name == "format-1/evo2").unwrap();
    let project = Project::new();
    stored.copy_to(&project.path("run"));
    project.write("mine.py", ladder::harness(100));
    let earlier = lineage(&project, "run");

    let budget = stored.result["budget"].as_u64().unwrap() + 4;
    let mut command = format!("resume run --budget {budget} --hint '{HINT}' --add mine.py");
    for setting in stored.settings(&server) {
        command += &format!(" --set '{setting}'");
    }
    assert_eq!(project.json(&command)["proposals"], budget);
    assert_eq!(lineage(&project, "run")[..earlier.len()], earlier);
    assert_eq!(added_candidates(&project)[0].validation, Some(1.0));
    let prompts = prompts_since(&server, 0);
    assert!(!prompts.is_empty() && prompts.iter().all(|prompt| prompt.contains(HINT)));
    assert_repeatable(&project, &server, &command);
}

#[test]
fn steering_that_cannot_work_is_refused_and_leaves_the_run_as_it_was() {
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    project.json("run task --budget 2 --out run");
    project
        .write("good.py", ladder::harness(100))
        .write("broken.py", "def solve(item:\n")
        .write("open.py", "# EVOLVE-BLOCK-START\n")
        .write("mac.py", ladder::harness(100).replace('\n', "\r"))
        .write("other/main.py", ladder::harness(100))
        .write("other/notes.txt", "");
    let journal = fs::read(project.path("run/run.db")).unwrap();
    let requests = server.count();

    for (flags, cause, remedy) in [
        ("--budget 9 --hint ' '", "a hint is blank", "in quotes"),
        ("--hint Go. --add good.py", "no budget left", "`--budget N`"),
        ("--add absent.py", "`--add absent.py`", "hint:"),
        ("--add good.py --add broken.py", "cannot be loaded", "mend"),
        ("--add open.py", "`--add open.py`", "EVOLVE-BLOCK-END"),
        ("--add mac.py", "carriage return", "line ends"),
        ("--add task", "could read the answers", "of their own"),
        ("--add other", "entry point is `main.py`", "rename"),
    ] {
        let refused = project.run(&format!("resume run {flags}")).exits(2);
        refused.says(cause).says(remedy);
        assert!(
            fs::read(project.path("run/run.db")).unwrap() == journal,
            "{flags}"
        );
    }
    assert_eq!(server.count(), requests);
}

#[test]
fn a_run_starts_from_a_file_a_folder_or_an_earlier_run() {
    let server = ladder::server_with(|_| ladder::rewrite(100));
    let project = ladder::project(&server);
    let first = project.json("run task --budget 1 --out first");
    assert_ne!(first["best"]["sha256"], first["initial"]["sha256"]);
    project.write("mine.py", project.read("first/best/harness.py"));

    for path in ["first", "first/best", "first/best/harness.py", "mine.py"] {
        let result = project.json(&format!("run task --budget 1 --harness {path}"));
        assert_eq!(result["initial"]["sha256"], first["best"]["sha256"]);
        assert_eq!(result["receipt"]["test_was_seen"], false);
    }
    assert_eq!(project.json("eval task --harness first")["score"], 1.0);
    let refused = project.run("run task --harness task").exits(2);
    refused.says("could read the answers");
}

#[test]
fn a_harness_from_a_run_with_other_splits_is_warned_of() {
    let server = ladder::server_with(|_| ladder::rewrite(100));
    let project = ladder::project(&server);
    project.json("run task --budget 1 --seed 7 --out first");
    project.json("run task --budget 0 --out second");

    for command in [
        "run task --harness first --dry-run",
        "run task --harness first/best --budget 1 --out warm",
        "eval task --harness first --split test --seed 42",
        "resume second --add first",
    ] {
        let ran = project.run(command).exits(0);
        ran.says("now test items").says("`--seed 7`");
    }
    for run in ["warm", "second"] {
        let report = project.run(&format!("report {run}")).exits(0);
        report.says("its test score is too high");
    }
    for remedy in ["--seed 7", "--set data.seed=7"] {
        let ran = project.run(&format!("run task --harness first --dry-run {remedy}"));
        assert_eq!(ran.exits(0).stderr, "");
    }
}

/// The first prompt and the stored `[search]` of a short run of `task` with a remote policy.
fn first_remote_prompt(project: &Project, task: &str, flags: &str) -> (Request, Value) {
    let server = Server::start(|request| match request.model.as_str() {
        "executor" => "music",
        _ if request.text().starts_with("Add these lines") => "Play jazz\", \"music\"),",
        _ => {
            "\n<<<<<<< SEARCH\n    # EVOLVE-BLOCK-END\n=======\n    \
             (\"Play jazz\", \"music\"),\n    # EVOLVE-BLOCK-END\n>>>>>>> REPLACE"
        }
    });
    let result = project.json(&format!(
        "run {task} --budget 1 --executor {} --policy {} --set data.train=4 \
         --set data.validation=4 --set data.test=0 {flags}",
        server.openai("executor"),
        server.anthropic("policy"),
    ));
    let search = result["receipt"]["recipe"]["settings"]["search"].clone();
    (server.requests_to("policy").remove(0), search)
}

#[test]
fn a_remote_policy_of_intents_gets_the_program_and_the_built_in_prompt() {
    let project = Project::new();
    project.run("new mine").exits(0);
    for task in ["intents", "mine"] {
        let (request, search) = first_remote_prompt(&project, task, "");
        let prompt = request.text();
        for expected in ["def solve(", "<<<<<<< SEARCH", "pairs in `EXAMPLES`"] {
            assert!(prompt.contains(expected), "no `{expected}` in {prompt}");
        }
        assert!(!prompt.contains("Add these lines"), "{prompt}");
        assert_eq!(search["edit"], "diff");
        assert_eq!(search["feedback"], "answers");
        assert_eq!(search["evo2"]["parents"], "best");
        assert_ne!(search["repairs"], 0);
        assert_eq!(search.get("local"), None);
    }

    let (request, _) = first_remote_prompt(&project, "intents", "--set search.prompt.prefill=Here");
    assert_eq!(request.last(), "Here");

    let as_if_local = "--set search.local.always=true --set search.prompt.cases=2";
    let (request, search) = first_remote_prompt(&project, "intents", as_if_local);
    assert!(request.text().starts_with("Add these lines"));
    assert_eq!(search["edit"], "append");
    assert_eq!(search["prompt"]["cases"], 2);
    assert_eq!(search["prompt"]["environment"], false);
    assert_eq!(search["check_items"], 0);

    let local = project.run("run intents --dry-run --budget 7").exits(0);
    local.says("7 proposals, as `append` edits");
}

#[test]
fn the_summary_says_when_the_winner_stops_calling_or_costs_much_more() {
    let prices = "--set models.executor.prices={input=1,output=1}";
    for (calls, flags, sentence) in [
        (0, "", Some("never called the executor")),
        (1, prices, None),
        (3, "", Some("times the tokens of the initial one")),
        (3, prices, Some("times as much as the initial one")),
    ] {
        let server = ladder::server_with(move |_| format!("```python\n{}```", calculator(calls)));
        let project = ladder::project(&server);
        let command = "run task --budget 1 --out run --set search.enforce_blocks=false";
        let ran = project.run(&format!("{command} {flags}")).exits(0);
        let ran = ran
            .says("Usage     initial: 1.00 calls")
            .says(&format!("best:    {calls}.00 calls"));
        match sentence {
            Some(sentence) => drop(ran.says(sentence)),
            None => assert!(!ran.stdout.contains("The best harness"), "{ran}"),
        }

        let result = project.json("report run");
        assert_eq!(result["best"]["usage"]["calls"], calls as f64);
        let evaluated = project.json(&format!("eval task --harness run {flags}"));
        assert_eq!(evaluated["usage"], result["best"]["usage"]);
    }
}

#[test]
fn usage_is_left_out_where_no_model_is_called_or_none_was_measured() {
    let server = hopeless_server();
    let project = ladder::project(&server);
    project.write("task/harness.py", calculator(0));
    stored_runs::all()[0].copy_to(&project.path("old"));
    for command in ["run task --budget 0", "eval task", "report old"] {
        let ran = project.run(command).exits(0);
        assert!(!ran.stdout.contains("Usage"), "{ran}");
    }
}
