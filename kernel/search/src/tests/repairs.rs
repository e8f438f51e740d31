//! Repair turns: for a crash, and for an edit that a reply only describes.

use std::sync::Arc;

use coevo_core::abi::Finish;
use coevo_core::lock;
use coevo_core::service::verifier::Split;

use super::fakes::World;
use super::scripts::{guess, turn};
use super::{ASYNCHRONOUS, SEARCHES, Scenario, hunk};
use crate::Format;
use crate::record::{Candidate, Outcome};

/// One proposal of a policy that gives these replies, turn by turn.
async fn propose(replies: Vec<String>) -> Arc<World> {
    let world = World::new("evo2.collect = 1", |world| {
        world.settings.edit = Format::Diff;
        world.initial = "A = []\n";
        world.script = Box::new(move |request| (replies[turn(request)].clone(), Finish::Stop));
    });
    world.run_to_end(&[1]).await;
    world
}

fn source(world: &World) -> String {
    let sha256 = world.all::<Candidate>().remove(1).sha256.unwrap();
    let harness = crate::harness(&*world.stored, &sha256).unwrap();
    harness.source().into()
}

#[tokio::test]
async fn every_method_repairs_a_crash_before_it_pays_for_validation() {
    for Scenario { settings, local } in SEARCHES.into_iter().chain([ASYNCHRONOUS]) {
        let world = World::new(settings, |world| {
            world.local = local;
            world.settings.proposer = crate::settings::Proposer::Reply;
            world.script = Box::new(|request| {
                let is_edit = request.messages[0].content.contains("the block to change");
                match turn(request) {
                    _ if !is_edit => guess(request),
                    0 => ("crash,".into(), Finish::Stop),
                    _ => (
                        format!("{}, # {}", request.seed % 16, request.seed),
                        Finish::Stop,
                    ),
                }
            });
        });
        let summary = world.run(&[8]).await.unwrap();
        assert!(summary.best.validation > Some(0.0), "{settings}");
        assert!(!summary.failures.contains_key("error"), "{settings}");
        for write in lock(&world.writes)
            .iter()
            .filter(|write| write.kind == "verdict")
        {
            let mut validation = world.items[&Split::Validation].iter();
            let is_validation = validation.any(|item| write.key.ends_with(&item.hash));
            assert!(
                !is_validation || write.value["status"] == "ok",
                "{settings}"
            );
        }
    }
}

#[tokio::test]
async fn a_repair_may_mend_the_edited_program_or_send_the_whole_edit_again() {
    let crashing = hunk("A = []", "A = [ 1,]\nB = crash");
    for repair in [
        hunk("B = crash", "B = 2"),
        hunk("A = []", "A = [ 1,]\nB = 2"),
    ] {
        let world = propose(vec![crashing.clone(), repair]).await;
        assert_eq!(source(&world), "A = [ 1,]\nB = 2\n");

        // What SFT imitates must make the same harness in one reply.
        let imitated = lock(&world.steps)[0].groups[0][0].turns[0].clone();
        assert_eq!(imitated.messages.len(), 1);
        assert_eq!(source(&*propose(vec![imitated.text]).await), source(&world));
    }
}

#[tokio::test]
async fn a_crash_whose_repair_is_of_no_use_stays_a_crash() {
    let replies = [hunk("A = []", "A = crash"), "Sorry.".into(), "No.".into()];
    let world = propose(replies.into()).await;
    let candidate = world.all::<Candidate>().remove(1);
    assert_eq!(candidate.outcome, Outcome::Failed);
    assert!(
        candidate
            .reason
            .starts_with("it failed on 4 of 4 training items")
    );
    assert_eq!((candidate.exchanges.len(), candidate.validation), (3, None));
    assert_eq!(source(&world), "A = crash\n");
}

#[tokio::test]
async fn an_edit_that_is_only_described_is_asked_for() {
    let replies = [
        "I would put 1 in the list.".into(),
        hunk("A = []", "A = [ 1,]"),
    ];
    let world = propose(replies.into()).await;
    assert_eq!(source(&world), "A = [ 1,]\n");
    let asked = world.request("edit/1/1").messages.remove(2).content;
    assert!(asked.contains("Write out the change") && asked.contains("<<<<<<< SEARCH"));
}

#[tokio::test]
async fn a_reasoning_tag_in_the_code_is_no_reasoning() {
    let program = "END = '''\n</think>\n'''\n";
    let world = propose(vec![format!("```python\n{program}```")]).await;
    assert_eq!(source(&world), program);
}
