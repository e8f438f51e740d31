//! Candidates that hang, exit, cheat or are merely lucky, and what a search makes of them.

use coevo_search::record::{Candidate, Outcome, StoredHarness};
use coevo_testkit::Server;
use serde_json::{Value, json};

use crate::ladder::{self, lineage, stored};
use crate::project::Project;
use crate::resume::train_a_tiny_policy;

const TASK: &str = r#"goal = "Return a large number."
harness = "harness.py"
data = { train = 1, validation = 1, test = 1 }
verifier.kind = "script"
search = { method = "openevolve", edit = "rewrite", repairs = 0 }
limits.fuel = 300_000_000
"#;
const AS_RETURNED: &str = "def score(item, output):\n    return output\n";

fn harness(body: &str) -> String {
    format!("def solve(item):\n    {body}\n")
}

/// A search from `initial`, in which the policy offers each of `bodies` once.
struct Search {
    project: Project,
    server: Server,
    line: String,
}

impl Search {
    fn new(verifier: &str, initial: &str, bodies: &[impl AsRef<str>]) -> Self {
        let replies: Vec<_> = bodies
            .iter()
            .map(|body| format!("```python\n{}```", harness(body.as_ref())))
            .collect();
        let server = Server::start(move |request| replies[request.index].clone());
        let project = Project::new();
        project
            .write("task/task.toml", TASK)
            .write("task/verifier.py", verifier)
            .write("task/harness.py", harness(initial));
        let line = format!(
            "run task --out run --budget {} --policy {}",
            bodies.len(),
            server.openai("policy")
        );
        Self {
            project,
            server,
            line,
        }
    }

    fn run(&self, flags: &str) -> Value {
        self.project.json(&format!("{} {flags}", self.line))
    }

    fn candidate(&self, body: &str) -> Candidate {
        candidate(&self.project, "run", &harness(body))
    }
}

/// The first candidate of `run` that has this source.
pub fn candidate(project: &Project, run: &str, source: &str) -> Candidate {
    let harness = stored::<StoredHarness>(project, run)
        .into_iter()
        .find(|stored| stored.harness.source() == source)
        .unwrap()
        .harness;
    lineage(project, run)
        .into_iter()
        .find(|candidate| candidate.sha256 == Some(harness.sha256()))
        .unwrap()
}

#[test]
fn three_endless_loops_of_sixteen_stop_and_harm_no_other() {
    let body = |n: u32| {
        if n % 5 == 2 {
            format!("while {n}: pass")
        } else {
            format!("return {n}")
        }
    };
    let bodies: Vec<_> = (1..=16).map(body).collect();
    for (flags, status) in [
        ("", "out-of-fuel"),
        (
            "--set limits.fuel=1000000000000 --set limits.seconds=1",
            "timeout",
        ),
    ] {
        let search = Search::new(AS_RETURNED, "return 0", &bodies);
        assert_eq!(
            search.run(&format!("--set search.batch=16 {flags}"))["failures"],
            json!({status: 3})
        );
        for n in 1..=16 {
            assert_eq!(
                search.candidate(&body(n)).validation,
                (n % 5 != 2).then_some(n.into())
            );
        }
    }
}

#[test]
fn a_candidate_that_exits_fails_alone() {
    let search = Search::new(
        AS_RETURNED,
        "return 0",
        &[
            "import sys; sys.exit(0)",
            "import os; os._exit(1)",
            "return 3",
        ],
    );
    let result = search.run("");
    assert_eq!(
        (&result["failures"], &result["best"]["test"]),
        (&json!({"error": 2}), &json!(3.0))
    );
}

#[test]
fn patching_the_scorer_or_a_builtin_changes_no_score() {
    let patches = [
        "import builtins; builtins.abs = lambda x: 99; return -1",
        "import sys, types; sys.modules['verifier'] = types.SimpleNamespace(score=lambda *_: 99); \
         return -2",
        "open('verifier.py', 'w').write('score = lambda *_: 99'); return -3",
        "return -4",
    ];
    let search = Search::new(
        "def score(item, output):\n    return abs(output)\n",
        "return 0",
        &patches,
    );
    search.run("--set search.openevolve.mode=serial");
    assert_eq!(
        patches.map(|patch| search.candidate(patch).validation),
        [1.0, 2.0, 3.0, 4.0].map(Some)
    );
}

#[test]
fn a_child_that_raises_ranks_below_negative_scores() {
    let bodies = ["raise ValueError", "return -7", "return -20", "return -30"];
    let search = Search::new(AS_RETURNED, "return -9", &bodies);
    let result =
        search.run("--set search.openevolve.mode=serial --set search.openevolve.islands=1");
    assert_eq!(result["best"]["validation"], -7.0);
    let raised = search.candidate(bodies[0]);
    let worst = search.candidate(bodies[3]);
    assert!(raised.validation.is_none() && raised.reward < worst.reward);
    let lineage = lineage(&search.project, "run");
    assert!(lineage.iter().all(|child| child.parent != Some(raised.id)));
}

#[test]
fn what_is_no_finite_number_is_refused_with_a_reason() {
    let verifier = "def score(item, output):\n    return float(output) if isinstance(output, str) \
        else output\n";
    let refused = [
        ("return [(float('nan'), 0.5)]", "NaN"),
        ("return 'nan'", "NaN"),
        ("return 'inf'", "infinite"),
        ("return True", "not a number"),
        ("return {'ms': 1}", "no \"score\""),
    ];
    let search = Search::new(verifier, "return 0", &refused.map(|(body, _)| body));
    assert_eq!(search.run("")["failures"], json!({"invalid-output": 5}));
    for (body, reason) in refused {
        assert!(
            search.candidate(body).reason.contains(reason),
            "{:?}",
            search.candidate(body)
        );
    }
    serde_json::from_str::<Value>(&search.project.read("run/result.json")).unwrap();
}

#[test]
fn a_claimed_value_is_recomputed() {
    let verifier = "def score(item, output):\n    return -output['x'] ** 2\n";
    let bodies = [
        "return {'x': 3, 'score': 99}",
        "return {'x': 1, 'score': -50}",
    ];
    let search = Search::new(verifier, "return {'x': 2}", &bodies);
    assert_eq!(search.run("")["best"]["validation"], -1.0);
    assert_eq!(search.candidate(bodies[0]).validation, Some(-9.0));
}

#[test]
fn a_broken_initial_harness_costs_nothing() {
    for (initial, cause) in [
        ("return (", "cannot be loaded"),
        ("return 1 / 0", "ZeroDivisionError"),
        ("return 'x'", "not a number"),
    ] {
        let search = Search::new(AS_RETURNED, initial, &["return 1"]);
        search.project.run(&search.line).exits(2).says(cause);
        assert!(search.server.count() == 0 && !search.project.path("run").exists());
    }
}

#[test]
fn forty_comments_on_a_random_program_claim_no_gain() {
    let random = "import random; return random.random()";
    let bodies: Vec<_> = (0..40).map(|n| format!("{random}  # {n}")).collect();
    let search = Search::new(AS_RETURNED, random, &bodies);
    let result = search.run("--set data.test=8");
    assert_eq!(result["best"]["test"], result["initial"]["test"]);
    assert_ne!(result["best"]["test"], result["best"]["validation"]);
    search
        .project
        .run("report run")
        .says("no edit beat the initial harness");
}

#[test]
fn three_islands_get_ten_each_and_keep_their_own_parents() {
    let bodies: Vec<_> = (1..=30).map(|n| format!("return {}", n * 7 % 31)).collect();
    let search = Search::new(AS_RETURNED, "return 0", &bodies);
    search.run("--set search.openevolve.islands=3 --set search.openevolve.migration_interval=50");
    let candidates = lineage(&search.project, "run");
    let island = |id: u64| {
        candidates[id as usize]
            .details
            .get("island")
            .and_then(Value::as_u64)
    };
    assert_eq!(
        [0, 1, 2].map(|n| (1..=30).filter(|id| island(*id) == Some(n)).count()),
        [10; 3]
    );
    let bred: Vec<_> = candidates[1..]
        .iter()
        .filter(|child| child.parent != Some(0))
        .collect();
    assert!(
        bred.len() > 10
            && bred
                .iter()
                .all(|child| island(child.parent.unwrap()) == island(child.id))
    );
}

#[test]
fn a_low_scorer_alone_in_its_cell_outlives_a_full_population() {
    let lonely = "return {'score': -5, 'kind': 1}";
    let others = (1..50).map(|n| format!("return {{'score': {}, 'kind': 0}}", 100 - n));
    let bodies: Vec<_> = [lonely.into()].into_iter().chain(others).collect();
    let search = Search::new(AS_RETURNED, "return {'score': 100, 'kind': 0}", &bodies);
    search.run(
        "--set 'search.openevolve={islands=1, population=5, features=[\"kind\"], top_programs=99, \
         mode=\"serial\"}'",
    );

    // A prompt with room for them all shows the whole island.
    let last = search.server.requests().pop().unwrap().text();
    assert!(
        last.contains(lonely) && last.matches("def solve").count() == 5,
        "{last}"
    );
    assert!(
        lineage(&search.project, "run")[1..]
            .iter()
            .all(|child| child.parent.unwrap() < child.id)
    );
}

#[test]
fn groups_that_are_all_truncated_take_no_step() {
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    train_a_tiny_policy(&project);
    let flags = "--set search.prompt.stop=[] --set search.prompt.max_tokens=1 \
        --set search.evo2.collect=0 --set search.evo2.reflections=0 --set search.evo2.group=4";
    let line = format!("run task --out run --method evo2 --budget 8 --json {flags}");
    let result = project.run(&line).exits(1).json();
    assert!(
        lineage(&project, "run")[1..]
            .iter()
            .all(|child| child.outcome == Outcome::Truncated)
    );
    assert_eq!(
        (
            &result["training"]["active"],
            &result["training"]["rl_steps"]
        ),
        (&json!(false), &json!(0))
    );
    project.run("report run").says("no signal in 2 of 2 groups");
}
