//! What Evo2's policy is rewarded for: the penalty, advantages, and several groups in a step.

use coevo_core::abi::Finish;
use coevo_core::lock;

use super::fakes::World;
use crate::methods::evo2::{PenaltyShare, weigh_harm, with_advantages};
use crate::record::{Candidate, Outcome, Phase};
use crate::search::{Rollout, centred};

/// A group in which the reward −1 is the penalty.
fn group(rewards: &[f64], normalize: bool) -> Vec<Rollout> {
    let rollout = |&reward: &f64| Rollout {
        reward,
        invalid: reward == -1.0,
        truncated: reward == -1.0,
        ..Rollout::default()
    };
    with_advantages(rewards.iter().map(rollout).collect(), normalize)
}

fn advantages(rewards: &[f64], normalize: bool) -> Vec<f64> {
    let group = group(rewards, normalize);
    group.iter().map(|rollout| rollout.advantage).collect()
}

#[test]
fn advantages_are_centred_and_count_truncated_samples() {
    assert_eq!(advantages(&[0.25, 0.0, -1.0], false), [0.5, 0.25, -0.75]);
    assert_eq!(centred(&[3.0; 4]), [0.0; 4]);
    assert_eq!(centred(&[0.1; 3]), [0.0; 3]);
}

#[test]
fn normalized_advantages_do_not_depend_on_the_size_of_the_gains() {
    assert_eq!(advantages(&[0.5, 0.0], true), [1.0, -1.0]);
    assert_eq!(advantages(&[1.0 / 1024.0, 0.0], true), [1.0, -1.0]);
    assert_eq!(advantages(&[0.1; 3], true), [0.0; 3]);
    assert!(advantages(&[], true).is_empty());
}

#[test]
fn the_weight_of_harm_changes_neither_gains_nor_the_penalty() {
    let mut group = group(&[0.5, 0.0, -0.5, -1.0], false);
    weigh_harm(&mut group, 0.25);
    let rewards: Vec<_> = group.iter().map(|rollout| rollout.reward).collect();
    assert_eq!(rewards, [0.5, 0.0, -0.125, -1.0]);
}

#[test]
fn the_penalty_is_blamed_only_for_the_variance_that_it_adds() {
    let share = |rewards: &[f64], groups| {
        let mut share = PenaltyShare::default();
        for _ in 0..groups {
            share.add(&group(rewards, false));
        }
        share.if_dominant()
    };
    assert_eq!(share(&[0.0, 0.0, -1.0], 8), Some(1.0));
    assert!(share(&[0.01, 0.0, -1.0], 8).unwrap() > 0.99);
    assert_eq!(share(&[0.01, 0.0, -1.0], 7), None);
    assert_eq!(share(&[0.9, -0.9, 0.9, -0.9, -1.0], 8), None);
    assert_eq!(share(&[0.0; 3], 8), None);
}

#[tokio::test]
async fn a_dominant_penalty_is_warned_of_once_and_only_in_training() {
    for (more, expected) in [
        ("", 1),
        ("invalid_penalty = 0.0", 0),
        ("train = 'none'", 0),
        ("train = 'sft'", 0),
    ] {
        let settings = format!("repairs = 0\nstop_at_perfect = false\n[evo2]\ngroup = 4\n{more}");
        let world = World::new(&settings, |_| {});
        world.run(&[80]).await.unwrap();
        let warnings = lock(&world.warnings);
        let warned = warnings.iter().filter(|w| w.contains("invalid_penalty"));
        assert_eq!(warned.count(), expected, "{more}");
    }
}

#[tokio::test]
async fn invalid_edits_earn_the_set_penalty_and_are_never_imitated() {
    for penalty in [0.0, 0.25] {
        let settings = format!("repairs = 0\nevo2 = {{ invalid_penalty = {penalty:?} }}");
        let world = World::new(&settings, |world| {
            // Every harness but the initial one loads, and then fails on each item.
            world.grade = Box::new(|source, _, verdict| {
                if source.contains(',') {
                    verdict.status = coevo_core::abi::Status::Error;
                }
            });
        });
        let summary = world.run_to_end(&[12]).await;
        let proposals = &world.all::<Candidate>()[1..];
        assert!(proposals.iter().any(|each| each.outcome == Outcome::Failed));
        assert!(proposals.iter().all(|each| each.reward == Some(-penalty)));
        let mut sft = summary.steps.iter().filter(|step| step.phase == Phase::Sft);
        assert!(sft.all(|step| step.rewards.is_empty()));
    }
}

#[tokio::test]
async fn a_step_has_as_many_groups_as_are_set_each_with_one_prompt() {
    let settings = "evo2 = { collect = 0, train = 'grpo', group = 4, groups = 3, reflections = 0 }";
    let world = World::new(settings, |_| {});
    let summary = world.run(&[30]).await.unwrap();
    let sizes =
        |step: usize| -> Vec<_> { summary.steps[step].rewards.iter().map(Vec::len).collect() };
    assert_eq!([sizes(0), sizes(1)], [[4, 4, 4]; 2]);
    assert_eq!((sizes(2), summary.steps.len()), (vec![4, 2], 3));
    for group in lock(&world.steps).iter().flat_map(|step| &step.groups) {
        let prompts: Vec<_> = group
            .iter()
            .map(|sample| &sample.turns[0].messages)
            .collect();
        assert!(prompts.iter().all(|prompt| *prompt == prompts[0]));
    }
    // With the Reflector off, the policy is asked for edits alone.
    let prompts = world.prompts_sent();
    assert!(!prompts.iter().any(|prompt| prompt.contains("Action:")));
}

#[tokio::test]
async fn a_wrapped_reply_is_the_edit_and_its_prefill_is_not() {
    let settings = "method = 'best-of-n'
        prompt = { prefill = 'The number is ', wrap = '{{ reply | int + 1 }},' }";
    let world = World::new(settings, |world| {
        world.script = Box::new(|_| ("2".into(), Finish::Stop));
    });
    world.run(&[1]).await.unwrap();
    let sha256 = world.all::<Candidate>()[1].sha256.clone().unwrap();
    let harness = crate::harness(&*world.stored, &sha256).unwrap();
    assert!(harness.source().contains("START\n    3,\n    # EVOLVE"));
    let prefill = world.request("edit/1/0").prefill;
    assert_eq!(prefill.unwrap(), "The number is ");
}

#[tokio::test]
async fn a_reply_that_cannot_be_wrapped_is_malformed_and_the_run_goes_on() {
    let settings = "method = 'best-of-n'\nprompt.wrap = '{{ reply | int }},'";
    let world = World::new(settings, |world| {
        world.script = Box::new(|_| ("two".into(), Finish::Stop));
    });
    let summary = world.run_to_end(&[3]).await;
    assert_eq!(summary.failures["malformed"], 3);
    assert!(world.all::<Candidate>()[1].reason.contains("reply | int"));
}
