//! Evo2 against the fake services.

use std::collections::BTreeSet;

use coevo_core::abi::Finish;
use coevo_core::lock;
use coevo_core::service::model::Request;
use coevo_core::service::trainer::{Average, Objective, Sample, Turn};
use coevo_core::service::verifier::Feedback;

use super::fakes::World;
use super::{always, hunk};
use crate::methods::evo2::Parents;
use crate::record::{Candidate, Event, Outcome, Phase};

#[tokio::test]
async fn both_roles_are_trained_against_a_frozen_counterpart() {
    let world = World::new(
        "prompt.max_tokens = 8\nevo2 = { collect = 6, group = 3 }",
        |_| {},
    );
    let summary = world.run(&[80]).await.unwrap();
    assert!(
        summary.training.active && summary.training.sft_steps == 2 && summary.training.rl_steps > 4
    );
    assert!(!lock(&world.released).contains(summary.training.adapter.as_ref().unwrap()));
    assert!(lock(&world.released).len() as u64 >= summary.training.rl_steps);

    let steps = lock(&world.steps);
    assert_eq!(
        (steps[0].objective, steps[0].groups.len()),
        (Objective::Supervised, 2)
    );
    assert!(
        summary.steps[0]
            .rewards
            .iter()
            .all(|role| role.len() == 1 && role[0] >= 0.0)
    );
    assert_eq!(
        steps[2].objective,
        Objective::Clipped {
            low: 0.2,
            high: 0.2,
            average: Average::FixedLength(8)
        }
    );
    let samples = || steps.iter().flat_map(|step| step.groups.iter().flatten());
    let prefills = |turns: &[Turn]| {
        turns
            .iter()
            .map(|turn| turn.prefill.clone())
            .collect::<Vec<_>>()
    };
    let crossover = [
        "Action:",
        "Action: crossover\nDonor:",
        "Action: crossover\nDonor: 1\nDirective:",
    ];
    assert!(samples().any(|sample| prefills(&sample.turns) == crossover));
    assert!(
        samples()
            .flat_map(|sample| &sample.turns)
            .all(|turn| turn.text != "1"),
        "a truncated reply has a loss"
    );

    // A revision is written by the adapter that began its round, and a proposal by the newest.
    let updates: Vec<_> = summary
        .steps
        .iter()
        .filter(|step| step.phase == Phase::Rl)
        .collect();
    let before = |step: usize| &summary.steps[step + 1].adapter;
    let candidates = world.all::<Candidate>();
    for candidate in candidates
        .iter()
        .filter(|candidate| candidate.id > summary.steps[0].after)
    {
        let step = updates
            .iter()
            .position(|update| candidate.id <= update.after)
            .unwrap();
        let is_revision = candidate.details["stage"] == "reflector";
        assert_eq!(
            &candidate.adapter,
            before(if is_revision { step - step % 2 } else { step })
        );
        assert_eq!(
            candidate.details["type"] == "B",
            is_revision || step % 2 == 1
        );
        let parent = candidates[candidate.parent.unwrap() as usize]
            .validation
            .unwrap();
        assert_eq!(
            candidate.reward,
            Some(candidate.validation.map_or(-1.0, |score| score - parent))
        );
    }
    assert!(candidates.iter().any(|candidate| candidate.donor.is_some()));
    let mut events = world
        .all::<Event>()
        .into_iter()
        .filter(|event| event.data["action"] == "keep")
        .peekable();
    assert!(events.peek().is_some() && events.all(|event| event.data["reward"] == 0.0));
}

#[tokio::test]
async fn a_revision_that_gains_without_evidence_earns_nothing() {
    let script = Box::new(|request: &Request| (format!("'luck {}',", request.seed), Finish::Stop));
    let world = World::new("", |world| world.script = script);
    world.run(&[16]).await.unwrap();
    let (revisions, proposals): (Vec<_>, Vec<_>) = world
        .all::<Candidate>()
        .into_iter()
        .skip(1)
        .partition(|candidate| candidate.details["stage"] == "reflector");
    assert!(
        !revisions.is_empty()
            && revisions
                .iter()
                .all(|candidate| candidate.reward == Some(0.0))
    );
    assert!(
        proposals
            .iter()
            .all(|candidate| candidate.reward > Some(0.0))
    );
}

#[tokio::test]
async fn no_signal_means_no_step() {
    let scripts = [("", Finish::Stop), ("3,", Finish::Length)];
    for (reply, finish) in scripts {
        let script = Box::new(move |_: &_| (reply.to_owned(), finish.clone()));
        let world = World::new("evo2.reflections = 0", |world| world.script = script);
        let training = world.run_to_end(&[10]).await.training;
        assert!(!training.active && training.adapter.is_none() && lock(&world.steps).is_empty());
        assert!(
            training.skipped_steps == 6 && training.note.contains("no signal in 4 of 4 groups"),
            "{training:?}"
        );
    }
}

#[tokio::test]
async fn training_can_be_turned_off_in_parts() {
    for (train, local, sft, rl) in [
        ("sft", true, true, false),
        ("grpo", true, false, true),
        ("none", true, false, false),
        ("both", false, false, false),
    ] {
        let world = World::new(&format!("evo2.train = '{train}'"), |world| {
            world.local = local
        });
        let training = world.run(&[20]).await.unwrap().training;
        assert_eq!(
            (training.sft_steps > 0, training.rl_steps > 0),
            (sft, rl),
            "{train}"
        );
        assert_eq!(training.note.contains("without training"), !sft && !rl);
        for request in lock(&world.requests).iter() {
            assert_eq!(
                (request.adapter.is_some(), request.temperature.is_some()),
                (sft || rl, local)
            );
        }
    }
}

#[tokio::test]
async fn sft_learns_the_recovered_edit_as_one_reply() {
    let first = hunk("A = []", "A = [ 1,]");
    let second = hunk("B = []", "B = [ 2,]");
    let replies = [first.clone() + &hunk("C = []", "C = 1"), second.clone()];
    let world = World::new("evo2 = { collect = 1, reflections = 0 }", |world| {
        world.initial = "A = []\nB = []\n";
        world.settings.edit = Default::default();
        world.script =
            Box::new(move |request| (replies[request.messages.len() / 2].clone(), Finish::Stop));
    });
    assert_eq!(world.run(&[1]).await.unwrap().best.validation, Some(0.125));
    assert_eq!(world.all::<Candidate>()[1].exchanges.len(), 2);
    let turns = &lock(&world.steps)[0].groups[0][0].turns;
    assert_eq!((turns.len(), turns[0].messages.len()), (1, 1));
    assert_eq!(turns[0].text, (first + &second).trim_end());
}

#[tokio::test]
async fn the_intents_template_prefills_the_block_and_appends_the_line() {
    let task: toml::Table = include_str!("../../../../harness-templates/intents/task.toml")
        .parse()
        .unwrap();
    let world = World::new("", |world| {
        world.settings = task["search"]["local"].clone().try_into().unwrap();
        world.settings.feedback = Feedback::Answers;
        world.settings.evo2.parents = Some(Parents::Best);
        world.initial = include_str!("../../../../harness-templates/intents/harness.py");
        always("Play jazz\", \"music\"),")(world);
    });
    world.run(&[24]).await.unwrap();
    let candidate = &world.all::<Candidate>()[1];
    assert_eq!(candidate.outcome, Outcome::Scored);
    let child = crate::harness(&*world.stored, candidate.sha256.as_ref().unwrap()).unwrap();
    assert!(
        child
            .source()
            .contains("START\n    (\"Play jazz\", \"music\"),\n    # EVOLVE-BLOCK-END")
    );

    let requests = lock(&world.requests);
    let failures = "    (\"input-train\", \"answer-train\"),\n".repeat(4);
    assert!(
        requests[0].messages[0]
            .content
            .ends_with(format!(":\n{failures}").trim_end()),
        "{:?}",
        requests[0]
    );
    assert!(
        requests
            .iter()
            .any(|r| r.prefill.as_deref() == Some("    (\"Play jazz\", \"music\"),\n    (\""))
    );
}

#[tokio::test]
async fn each_sft_step_has_a_free_edit_a_reflection_and_a_directed_edit() {
    let script = |request: &Request| {
        let number = format!("{},", request.seed % 16);
        let text = if request.prefill.is_some() {
            " Add one.".into()
        } else {
            number
        };
        (text, Finish::Stop)
    };
    for (revision, kinds) in [(1, 2), (2, 3)] {
        let world = World::new("evo2.collect = 8", |world| {
            world.revisions.method = revision;
            world.script = Box::new(script);
        });
        world.run(&[16]).await.unwrap();
        let steps = lock(&world.steps);
        for step in &steps[..2] {
            assert_eq!(step.objective, Objective::Supervised);
            assert!(step.groups.iter().all(|group| group.len() == 1));
            let prompt_of = |group: &Vec<Sample>| group[0].turns[0].messages[0].content.clone();
            let prompts: Vec<_> = step.groups.iter().map(prompt_of).collect();
            assert_eq!(prompts.len(), kinds);
            assert!(!prompts[0].contains("Follow this directive"));
            assert!(prompts[1].contains("Judge the change"));
            assert!(
                prompts[2..]
                    .iter()
                    .all(|p| p.contains("Follow this directive"))
            );
        }
    }
}

#[tokio::test]
async fn a_group_shares_its_prompt_only_where_grpo_compares_it() {
    for local in [true, false] {
        let world = World::new("evo2 = { collect = 0, group = 4 }", |world| {
            world.local = local
        });
        world.run(&[4]).await.unwrap();
        let prompt = |id| world.edit_prompt(id);
        let prompts: BTreeSet<_> = (1..=4).map(prompt).collect();
        assert_eq!(prompts.len(), if local { 1 } else { 4 });
    }
}
