//! EvolveNet and PACEvolve++, with scripted models.

use std::sync::atomic::{AtomicBool, Ordering};

use coevo_search::record::Event;
use coevo_testkit::{Request, Server};
use serde_json::{Value, json};

use crate::ladder::{self, lineage, rewrite, server_with};
use crate::project::Project;
use crate::resume::{ignores_workers, survives_kills, train_a_tiny_policy};

/// Each domain, and the line that solves it.
const MENDS: [(&str, &str); 2] = [
    (
        "loud",
        "if item['kind'] == 'loud': return item['text'].upper()",
    ),
    (
        "mirror",
        "if item['kind'] == 'mirror': return item['text'][::-1]",
    ),
];
const LOUD: &str = MENDS[0].1;
const MIRROR: &str = MENDS[1].1;

const TASK: &str = r#"goal = "Transform the text as its kind demands."
harness = "harness.py"

[data]
path = "texts.jsonl"
inputs = ["kind", "text"]
answer = "answer"
domain = "kind"
train = "train.json"
validation = "validation.json"
test = "test.json"

[verifier]
kind = "script"
range = [0, 1]

[search]
stop_at_perfect = false
method = "evolvenet"
"#;

/// A harness that runs `lines`, and otherwise returns the text as it is.
fn harness(lines: &[&str]) -> String {
    let lines: String = lines.iter().map(|line| format!("    {line}\n")).collect();
    format!("def solve(item):\n{lines}    return item['text']\n")
}

fn edit(lines: &[&str]) -> String {
    format!("```python\n{}```", harness(lines))
}

fn specialist(request: &Request) -> String {
    let own = MENDS
        .iter()
        .find(|(domain, _)| request.text().contains(&format!("specialist for {domain}")));
    edit(&[own.unwrap().1])
}

/// Each split has two items of each domain. Validation and test also have one that needs no change.
fn texts(policy: fn(&Request) -> String, merger: fn(&Request) -> String) -> (Server, Project) {
    let server = Server::start(move |request| {
        if request.model == "policy" {
            policy(request)
        } else {
            merger(request)
        }
    });
    let project = Project::new();
    let mut records = String::new();
    for split in ["train", "validation", "test"] {
        let kinds =
            &["loud", "loud", "mirror", "mirror", "plain"][..if split == "train" { 4 } else { 5 }];
        let ids: Vec<_> = (0..kinds.len()).map(|n| format!("{split}-{n}")).collect();
        for (id, kind) in ids.iter().zip(kinds) {
            let text = format!("{kind} text of {id}");
            let answer = match *kind {
                "loud" => text.to_uppercase(),
                "mirror" => text.chars().rev().collect(),
                _ => text.clone(),
            };
            records += &format!(
                "{}\n",
                json!({"id": id, "kind": kind, "text": text, "answer": answer})
            );
        }
        project.write(&format!("task/{split}.json"), json!(ids).to_string());
    }
    let models = format!(
        "[models]\npolicy = '{}'\nmerger = '{}'",
        server.openai("policy"),
        server.openai("merger")
    );
    project
        .write("task/task.toml", format!("{TASK}\n{models}\n"))
        .write("task/texts.jsonl", records);
    project.write(
        "task/verifier.py",
        "def score(item, output):\n    return float(output == item['answer'])\n",
    );
    project.write("task/harness.py", harness(&[]));
    (server, project)
}

fn both(_: &Request) -> String {
    let account =
        "Adopt client 1: upper case\nAdopt client 2: reversal\nReject client 2: its comments";
    format!("{account}\n\n{}", edit(&[LOUD, MIRROR]))
}

fn events(project: &Project, run: &str, kind: &str) -> Vec<Value> {
    Event::read(&ladder::stored(project, run), kind)
}

/// `keys` of each event of one kind.
fn table(project: &Project, run: &str, kind: &str, keys: &[&str]) -> Value {
    let row = |event: &Value| keys.iter().map(|key| event[key].clone()).collect::<Value>();
    events(project, run, kind).iter().map(row).collect()
}

#[test]
fn two_specialists_merge_into_a_harness_that_beats_both() {
    let (server, project) = texts(specialist, both);
    let result = project.json("run task --budget 3 --out merged");
    assert_eq!(
        [&result["initial"]["test"], &result["best"]["test"]],
        [0.2, 1.0]
    );
    assert_eq!(
        table(&project, "merged", "gate", &["fixed", "broke", "accepted"]),
        json!([[4, 0, true]])
    );
    let mechanisms = &events(&project, "merged", "merge")[0]["mechanisms"];
    assert_eq!(
        mechanisms[2],
        json!({"adopted": false, "clients": [2], "description": "its comments"})
    );
    project
        .run("report merged")
        .says("merge accepted: fixed 4, broke 0")
        .says("adopted from client 1: upper case");

    // A client's prompt holds its own shard, and nothing of another or of the held-out splits.
    for prompt in server.requests_to("policy").iter().map(Request::text) {
        assert!(
            prompt.contains("loud text of train") != prompt.contains("mirror text of train"),
            "{prompt}"
        );
        assert!(
            !prompt.contains("of validation") && !prompt.contains("of test"),
            "{prompt}"
        );
    }
    assert!(
        server.requests_to("merger")[0]
            .text()
            .contains("loud text of train")
    );

    project.json("run task --budget 2 --out alone --set search.evolvenet.aggregate=select-best");
    let alone: Vec<_> = lineage(&project, "alone")
        .iter()
        .filter_map(|candidate| candidate.validation)
        .collect();
    assert_eq!(alone, [0.2, 0.6, 0.6]);
}

#[test]
fn a_merge_that_regresses_is_retried_once_and_then_refused() {
    let (server, project) = texts(specialist, |_| edit(&["return 'nothing'"]));
    let result = project.json("run task --budget 20 --out run --set search.evolvenet.rounds=1");
    assert_eq!(
        (&result["best"]["sha256"], &result["proposals"]),
        (&result["initial"]["sha256"], &json!(4))
    );
    let gates = table(
        &project,
        "run",
        "gate",
        &["attempt", "fixed", "broke", "accepted"],
    );
    assert_eq!(gates, json!([[1, 0, 1, false], [2, 0, 1, false]]));

    let [first, retry] = &server
        .requests_to("merger")
        .iter()
        .map(Request::text)
        .collect::<Vec<_>>()[..]
    else {
        panic!("the merger was not asked twice");
    };
    assert!(!first.contains("of validation") && !retry.contains("of validation"));
    assert!(
        retry.contains("It does worse than a client") && retry.contains("Output: \"nothing\""),
        "{retry}"
    );
}

#[test]
fn a_retry_can_pass_and_a_run_can_start_from_an_earlier_harness() {
    let merger = |request: &Request| {
        edit(&[if request.text().contains("one retry") {
            LOUD
        } else {
            "return 0"
        }])
    };
    let (_server, project) = texts(specialist, merger);
    let first = project.json("run task --budget 4 --out first");
    assert_eq!(
        table(&project, "first", "gate", &["attempt", "accepted"]),
        json!([[1, false], [2, true]])
    );
    let second = project.json("run task --budget 2 --out second --set harness=first/best");
    assert_eq!(
        (&second["initial"]["sha256"], &second["initial"]["test"]),
        (&first["best"]["sha256"], &json!(0.6))
    );
}

#[test]
fn route_builds_a_harness_that_runs_by_itself() {
    let (server, project) = texts(specialist, both);
    let route = "--set search.evolvenet.aggregate=route";
    assert_eq!(
        project.json(&format!("run task --budget 4 --out run {route}"))["best"]["test"],
        1.0
    );
    assert_eq!(
        table(&project, "run", "gate", &["fixed", "accepted"]),
        json!([[4, true], [0, false]])
    );
    assert_eq!(
        project.json("eval task --harness run/best --split test")["score"],
        1.0
    );

    let asked = server.count();
    project
        .run(&format!(
            "run task --out blind {route} --set 'data.inputs=[\"text\"]'"
        ))
        .exits(2)
        .says("names its domain");
    assert_eq!(server.count(), asked);
}

#[test]
fn shard_files_are_found_from_the_task_or_from_the_command_line() {
    let (_server, project) = texts(|_| edit(&[LOUD]), both);
    project
        .write("task/a.json", r#"["train-0", "train-3"]"#)
        .write("b.json", r#"{"items": [{"qid": "train-1"}]}"#);
    project.json(
        "run task --budget 3 --out run --set 'search.evolvenet.shards=[\"a.json\", \"b.json\"]'",
    );
    assert_eq!(
        table(&project, "run", "shard", &["items"]),
        json!([[["train-0", "train-3"]], [["train-1"]]])
    );

    let leak = project.run("run task --out leak --set 'search.evolvenet.shards=[\"test.json\"]'");
    leak.exits(2)
        .says("search.evolvenet.shards")
        .says("not in the `train` split");
}

#[test]
fn a_client_can_keep_its_items_from_the_merger() {
    let policy = |request: &Request| match request.text().contains("specialist for loud") {
        true => edit(&[LOUD, "# As in \"Loud text of train-1\"."]),
        false => edit(&[MIRROR]),
    };
    let (server, project) = texts(policy, both);
    let result =
        project.json("run task --budget 3 --out run --set search.evolvenet.share_items=false");
    let prompt = server.requests_to("merger")[0].text().to_lowercase();
    assert!(
        prompt.contains("[::-1]") && prompt.contains("newly solved (2)"),
        "{prompt}"
    );
    assert!(
        !prompt.contains("of train") && !prompt.contains("niart"),
        "{prompt}"
    );
    assert_eq!(result["failures"], json!({"rejected": 1}));
}

const ADVISED: &str =
    "--method pacevolve --set search.pacevolve.group=2 --set search.pacevolve.patience=3";

#[test]
fn a_stalled_island_backtracks_and_then_takes_its_ideas_back() {
    let server = server_with(|request: &Request| {
        let idea = coevo_core::hash::seed(0, &request.text());
        format!(
            "Idea: Try {idea}.\nChoice: 1\nExperiment: Do so.\n{}",
            rewrite(0).replace("= 0", &format!("= 0  # {idea}"))
        )
    });
    let project = ladder::project(&server);
    let lone = "--set search.pacevolve.islands=1 --set search.pacevolve.pool=99 \
        --set search.pacevolve.backtrack_iterations=2";
    project.json(&format!("run task --budget 6 --out run {ADVISED} {lone}"));
    assert_eq!(
        table(
            &project,
            "run",
            "backtrack",
            &["step", "snapshot", "candidate"]
        ),
        json!([[1, 0, 0]])
    );
    assert!(
        lineage(&project, "run")[5..]
            .iter()
            .all(|candidate| candidate.parent == Some(0))
    );

    let pools: Vec<_> = events(&project, "run", "island")
        .iter()
        .map(|event| event["pool"].as_array().unwrap().clone())
        .collect();
    let abandoned = pools[1][0]["description"].as_str().unwrap();
    assert!(
        !server
            .requests_to("policy")
            .iter()
            .rev()
            .take(6)
            .any(|request| request.text().contains(abandoned))
    );
    assert!(
        pools[1]
            .iter()
            .all(|idea| pools[2].iter().any(|back| back["id"] == idea["id"]))
    );
}

#[test]
fn a_stalled_island_crosses_over_with_one_that_is_ahead() {
    // One rollout at a time, so that the first idea of the run, and the only good one, is island
    // 0's.
    let is_first = AtomicBool::new(true);
    let server = server_with(move |request: &Request| match request.text() {
        text if text.contains("directive: Aim high") => rewrite(100),
        text if text.contains("directive:") => rewrite(0).replace("= 0", "= 0  # no luck"),
        _ if is_first.swap(false, Ordering::SeqCst) => "Idea: Aim high.".into(),
        text => {
            format!(
                "Idea: Wait.\nChoice: {}\nExperiment: Do so.",
                if text.contains("2. Aim high") { 2 } else { 1 }
            )
        }
    });
    let project = ladder::project(&server);
    let ran = project.run(&format!(
        "run task --budget 10 --out run {ADVISED} --set search.pacevolve.group=1"
    ));
    ran.exits(0).says("0 backtrack(s), 1 crossover(s)");
    assert_eq!(
        table(
            &project,
            "run",
            "crossover",
            &["step", "island", "donor", "ideas"]
        ),
        json!([[7, 1, 0, [1]]])
    );
    let scores: Vec<_> = lineage(&project, "run")[2..]
        .iter()
        .step_by(2)
        .map(|candidate| candidate.validation)
        .collect();
    assert_eq!(scores, [0.0, 0.0, 0.0, 0.0, 1.0].map(Some));
}

#[test]
fn evolvenet_survives_kills() {
    survives_kills(
        "--method evolvenet --budget 24 --set search.evolvenet.clients=2",
        |_| {},
    );
}

#[test]
fn pacevolve_survives_kills() {
    survives_kills(&format!("{ADVISED} --budget 24"), |_| {});
}

#[test]
fn a_trained_advisor_survives_kills() {
    let small = "--set search.pacevolve.group=4 --set search.pacevolve.ideas=1 \
        --set search.pacevolve.objective=grpo --set search.prompt.cases=0";
    let project = survives_kills(
        &format!("--method pacevolve --budget 16 {small}"),
        |project| {
            train_a_tiny_policy(project);
            let task = project.read("task/task.toml");
            project.write(
                "task/task.toml",
                format!("{task}\n[search.pacevolve]\nsentence_tokens = 64"),
            );
        },
    );
    assert_eq!(project.json("report run")["training"]["active"], true);
}

#[test]
fn both_methods_ignore_workers() {
    ignores_workers("--method evolvenet --budget 12");
    ignores_workers(&format!("{ADVISED} --budget 12"));
}
