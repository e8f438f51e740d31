//! What a prompt says of earlier attempts.

use std::collections::BTreeSet;

use super::fakes::World;
use super::{BEST_OF_N, always};

const OWN_PROMPT: &str = "method = 'openevolve'\nbatch = 1\nprompt.edit = '{{ history }}'\n";

#[tokio::test]
async fn the_history_keeps_to_its_room_and_always_has_the_best_and_the_latest() {
    let settings = format!("{OWN_PROMPT}prompt.history_bytes = 1500");
    let world = World::new(&settings, |_| {});
    let best = world.run(&[59]).await.unwrap().best.id;
    world.run(&[59, 60]).await.unwrap();
    let history = world.edit_prompt(60);
    assert!(history.len() < 1500 + 400, "{history}");
    for id in [best, 58, 59] {
        assert!(
            history.contains(&format!("## Candidate {id},")),
            "{history}"
        );
    }
    assert!(history.matches("## Candidate").count() > history.matches("```diff").count());
}

#[tokio::test]
async fn a_task_may_use_the_new_variables_or_do_without_them() {
    let prompt = "prompt.edit = '{{ environment }}|{{ history }}|{{ change }}'";
    let settings = format!("{prompt}\nevo2 = {{ parents = 'best', reflections = 0 }}\nbatch = 1\n");
    let world = World::new(&settings, always("3,"));
    world.run(&[2]).await.unwrap();
    let text = world.edit_prompt(2);
    let parts: Vec<_> = text.split('|').collect();
    assert_eq!(parts[0], super::fakes::ENVIRONMENT);
    assert!(parts[1].contains("It is the best so far."));
    assert!(parts[2].contains("from 0.0 to 0.0625") && parts[2].contains("+    3,"));

    let without = format!("{settings}prompt.environment = false\nprompt.history_bytes = 0");
    let world = World::new(&without, always("3,"));
    world.run(&[1]).await.unwrap();
    assert_eq!(world.prompts_sent(), ["||"]);
}

#[tokio::test]
async fn the_proposals_of_a_batch_differ_even_with_one_training_item() {
    for method in [BEST_OF_N, "method = 'openevolve'", "evo2.collect = 4"] {
        let world = World::new(method, |world| {
            world.items.values_mut().for_each(|items| items.truncate(1));
        });
        world.run(&[4]).await.unwrap();
        let prompt = |id| world.edit_prompt(id);
        assert_eq!(
            (1..=4).map(prompt).collect::<BTreeSet<_>>().len(),
            4,
            "{method}"
        );
    }
}

#[tokio::test]
async fn best_of_n_is_told_of_no_other_attempt() {
    let world = World::new(BEST_OF_N, |_| {});
    world.run(&[12]).await.unwrap();
    let sent = world.prompts_sent().concat();
    assert!(sent.contains("percent of its fuel") && !sent.contains("## Candidate"));
}

#[tokio::test]
async fn openevolve_shows_the_best_program_to_every_island() {
    let world = World::new("method = 'openevolve'\nbatch = 1", always("3,"));
    world.run(&[2]).await.unwrap();
    let prompt = world.edit_prompt(2);
    assert!(prompt.contains("It scores 0.0 on") && prompt.contains("## Score 0.0625"));
}
