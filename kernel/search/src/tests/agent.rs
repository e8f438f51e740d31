//! The `agent` proposer: its tools, its limits, and what it is trained on.

use std::sync::Arc;

use coevo_core::abi::Finish;
use coevo_core::lock;
use coevo_core::service::model::Request;
use coevo_core::service::verifier::Split;
use serde_json::{Value, json};

use super::fakes::World;
use super::scripts::turn;
use crate::Format;
use crate::record::{AgentTurn, Candidate, Outcome};

type Calls = Vec<(&'static str, Value)>;

const BOUNDED: &str =
    "A = 0\nKNOWN = [\n    # EVOLVE-BLOCK-START\n    0,\n    # EVOLVE-BLOCK-END\n]\n";

fn edit(old: &str, new: &str) -> (&'static str, Value) {
    (
        "edit",
        json!({"path": "program/harness.py", "old": old, "new": new}),
    )
}

fn submit() -> (&'static str, Value) {
    ("submit", json!({"summary": "Done my best."}))
}

/// One proposal by an agent that makes these calls, turn by turn.
async fn propose(settings: &str, turns: Vec<Calls>) -> Arc<World> {
    let settings = format!("method = 'best-of-n'\nproposer = 'agent'\n{settings}");
    let world = World::new(&settings, |world| {
        world.settings.edit = Format::Diff;
        world.initial = BOUNDED;
        world.script = Box::new(|_| ("Let me see.".into(), Finish::Stop));
        world.agent =
            Box::new(move |request| turns.get(turn(request)).cloned().unwrap_or_default());
    });
    world.run_to_end(&[1]).await;
    world
}

fn answers(world: &World) -> Vec<String> {
    let turns = world.all::<AgentTurn>().into_iter();
    turns.flat_map(|turn| turn.answers).collect()
}

fn proposal(world: &World) -> Candidate {
    world.all::<Candidate>().remove(1)
}

#[tokio::test]
async fn an_agent_reads_a_trace_tries_a_crash_mends_it_and_submits() {
    let label = World::new("", |_| {}).items[&Split::Train][1].label[..12].to_owned();
    let trace = format!("history/0/traces/{label}.md");
    let turns = vec![
        vec![
            ("list", Value::Null),
            ("list", json!({"path": "history/0/"})),
        ],
        vec![("read", json!({"path": trace}))],
        vec![edit("0,", "0, crash,"), ("try", json!({"items": [label]}))],
        vec![edit("crash,", "4,"), ("try", json!({}))],
        vec![("search", json!({"pattern": "crashed|4,$"}))],
        vec![
            (
                "read",
                json!({"path": "./program/harness.py", "from_line": 4}),
            ),
            submit(),
        ],
    ];
    let world = propose("", turns).await;
    insta::assert_snapshot!(answers(&world).join("\n~~~\n"));

    let proposal = proposal(&world);
    assert_eq!(proposal.validation, Some(0.125));
    assert_eq!(proposal.exchanges.len(), 6);
    let details = json!({"proposer": "agent", "turns": 6, "trials": 2, "submitted": true});
    assert_eq!(json!(proposal.details), details);
}

#[tokio::test]
async fn a_wrong_call_is_answered_and_changes_nothing() {
    let validation = World::new("", |_| {}).items[&Split::Validation][0].label[..12].to_owned();
    let wrong: [(_, &str); 12] = [
        (("shell", json!({})), "no tool `shell`"),
        (("read", json!("{\"path")), "not a JSON object"),
        (("read", json!({"path": "../run.db"})), "no such file"),
        (("list", json!({"path": "prog"})), "no such file"),
        (("search", json!({"pattern": "("})), "regex parse error"),
        (("try", json!({"items": [validation]})), "no training item"),
        (
            ("edit", json!({"old_text": "0,", "new": "1,"})),
            "unknown field `old_text`",
        ),
        (edit("A = 0", "A = 1"), "outside the markers"),
        (edit("0,", "(("), "not be valid Python"),
        (edit("nothing", "1,"), "`old` occurs nowhere"),
        (
            ("edit", json!({"path": "history/index.md", "new": "x"})),
            "only files under",
        ),
        (submit(), "an edit before it failed"),
    ];
    let calls = wrong.iter().map(|(call, _)| call.clone()).collect();
    let world = propose("", vec![calls, vec![submit()]]).await;
    for (answer, (_, cause)) in answers(&world).iter().zip(wrong) {
        assert!(
            answer.starts_with("Error: ") && answer.contains(cause),
            "{answer}"
        );
    }
    assert_eq!(proposal(&world).outcome, Outcome::Unchanged);
}

#[tokio::test]
async fn at_a_limit_the_program_is_taken_as_it_stands() {
    let busy = || {
        let mut turns = vec![vec![("try", json!({}))]; 20];
        turns[0].push(edit("0,", "0, 4,"));
        turns
    };
    // Each fake reply costs 10 tokens.
    for (limits, turns) in [("turns = 3", 3), ("tokens = 35", 4)] {
        let world = propose(&format!("agent = {{ trials = 2, {limits} }}"), busy()).await;
        let proposal = proposal(&world);
        assert_eq!(lock(&world.requests).len(), turns);
        assert_eq!(proposal.details["trials"], 2);
        assert_eq!(proposal.details["submitted"], false);
        assert_eq!(proposal.validation, Some(0.125));
        assert!(
            answers(&world)
                .last()
                .unwrap()
                .contains("no trial to spend")
        );
    }
}

#[tokio::test]
async fn an_agent_that_only_looks_around_is_said_to_have_met_its_limit() {
    for limit in ["turns", "tokens"] {
        let turns = vec![vec![("list", json!({}))]; 9];
        let world = propose(&format!("agent.{limit} = 2"), turns).await;
        let reason = proposal(&world).reason;
        assert!(
            reason.contains(&format!("`search.agent.{limit}`")),
            "{reason}"
        );
    }
}

#[tokio::test]
async fn a_crash_is_sent_back_once_and_never_validated() {
    let turns = vec![vec![edit("0,", "crash,"), submit()], vec![submit()]];
    let world = propose("", turns).await;
    let answers = answers(&world);
    insta::assert_snapshot!(answers[1]);
    assert_eq!(answers[2], "Submitted.");
    let proposal = proposal(&world);
    assert_eq!(
        (proposal.outcome, proposal.validation),
        (Outcome::Failed, None)
    );
}

#[tokio::test]
async fn a_program_that_does_not_load_is_sent_back_once() {
    let turns = vec![vec![edit("0,", "unloadable,"), submit()], vec![submit()]];
    let world = propose("", turns).await;
    assert!(answers(&world)[1].contains("cannot be loaded"));
    let proposal = proposal(&world);
    assert_eq!(
        (proposal.outcome, proposal.exchanges.len()),
        (Outcome::Unloadable, 2)
    );
}

#[tokio::test]
async fn an_edit_replaces_exactly_the_text_that_it_names() {
    let read = ("read", json!({"path": "program/harness.py"}));
    let world = propose("", vec![vec![edit("0,", "0,\n    4,"), read, submit()]]).await;
    assert_eq!(answers(&world)[1], BOUNDED.replace("0,", "0,\n    4,"));
}

#[tokio::test]
async fn a_model_that_calls_no_tool_is_reminded_once() {
    let world = propose("", Vec::new()).await;
    assert_eq!(lock(&world.requests).len(), 2);
    let error = world.run(&[1]).await.unwrap_err();
    assert!(
        error.cause.ends_with("called no tool.\n\nLet me see."),
        "{error}"
    );
    assert!(error.hint.unwrap().contains("call tools"));
}

#[tokio::test]
async fn a_policy_is_trained_on_each_of_its_own_turns_and_on_no_answer() {
    let world = World::new("proposer = 'agent'\nevo2.reflections = 0", |world| {
        world.script = Box::new(|_| ("mine".into(), Finish::Stop));
    });
    let training = world.run(&[12]).await.unwrap().training;
    assert!(training.sft_steps > 0 && training.rl_steps > 0);
    let requests = lock(&world.requests);
    for step in lock(&world.steps).iter() {
        for sample in step.groups.iter().flatten() {
            assert_eq!(sample.turns.len(), 2);
            for turn in &sample.turns {
                let is_its_request =
                    |r: &Request| r.messages == turn.messages && r.tools == turn.tools;
                assert!(requests.iter().any(is_its_request));
                assert_eq!((turn.text.as_str(), turn.tools.len()), ("mine", 6));
            }
        }
    }
}

#[tokio::test]
async fn answers_in_other_words_cost_no_request() {
    let turns = || vec![vec![edit("0,", "0, 4,")], vec![submit()]];
    let first = propose("agent.trials = 4", turns()).await;
    // The limits are in the opening prompt too, so that is kept as it was.
    let later = World::new("", |world| {
        world.settings = first.settings.clone();
        world.revisions = first.revisions;
        world.settings.agent.trials = 5;
        let task = world.prompts.0.get_mut("agent/task").unwrap();
        *task = task.replace("agent.trials", "4");
        world.initial = BOUNDED;
        world.stored = first.stored.clone();
    });
    later.run(&[1]).await.unwrap();
    assert!(lock(&later.effects).is_empty());
}
