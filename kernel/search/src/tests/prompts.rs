//! Snapshots of the built-in prompts, as models are sent them.

use std::collections::BTreeMap;

use coevo_core::abi::Finish;
use coevo_core::gateway::Exchange;
use coevo_core::service::model::Request;
use coevo_core::service::verifier::Split;
use coevo_core::{Harness, lock};

use super::fakes::{ENVIRONMENT, INITIAL, World};
use super::scripts::{guess, turn};
use super::{Scenario, hunk, local, remote};
use crate::Format;

/// Searches that between them send every prompt, by the name of their snapshots.
const SCENARIOS: [(&str, Scenario); 11] = [
    (
        "best_of_n",
        remote("method = 'best-of-n'\nfeedback = 'hashes'"),
    ),
    (
        "evo2",
        remote("method = 'evo2'\nfeedback = 'answers'\nevo2.parents = 'best'"),
    ),
    (
        "agent",
        remote("method = 'evo2'\nproposer = 'agent'\nevo2.reflections = 0"),
    ),
    (
        "openevolve",
        remote("method = 'openevolve'\nopenevolve.islands = 2"),
    ),
    (
        "evolvenet",
        remote("method = 'evolvenet'\nevolvenet = { clients = 2, branches = 2 }"),
    ),
    (
        "evolvenet_unsupervised",
        remote("method = 'evolvenet'\nevolvenet = { clients = 2, supervised = false }"),
    ),
    (
        "pacevolve",
        remote("method = 'pacevolve'\npacevolve = { group = 3, pool = 2, summarise_every = 2 }"),
    ),
    (
        "pacevolve_unchecked",
        remote("method = 'pacevolve'\ncheck_items = 0"),
    ),
    ("gepa", remote("method = 'gepa'")),
    (
        "evolvenet_lines",
        remote("method = 'evolvenet'\nevolvenet.clients = 2"),
    ),
    (
        "evolvenet_local",
        local("method = 'evolvenet'\nevolvenet.clients = 2"),
    ),
];

/// A policy whose first replies for some proposals crash, do not apply, or hold no edit.
fn fallible(request: &Request) -> (String, Finish) {
    let prompt = &request.messages[0].content;
    if !prompt.contains("<<<<<<< SEARCH") {
        return guess(request);
    }
    let start = "    # EVOLVE-BLOCK-START";
    let adding = |line: &str| hunk(start, &format!("{start}\n    {line}"));
    let text = match request.seed % 6 {
        0 if turn(request) == 0 => adding("crash,"),
        1 if turn(request) == 0 => hunk("KNOWN = (", "x"),
        2 if turn(request) == 0 => "I would add a number.".into(),
        _ => format!(
            "Add a number.\n{}",
            adding(&format!("{},", request.seed % 9))
        ),
    };
    (text, Finish::Stop)
}

/// What `exchange` is for: the first word of its label, or which kind of repair it is.
fn purpose(exchange: &Exchange) -> String {
    let messages = &exchange.request.messages;
    let last = &messages[messages.len() - 1];
    let word = exchange.label.split('/').nth(1).unwrap();
    let heading = last.content.lines().find(|line| !line.is_empty()).unwrap();
    match (turn(&exchange.request), word) {
        (0, "edit") if exchange.role == "merger" => "merge".into(),
        (0, _) => word.into(),
        (_, "agent") => "agent answers".into(),
        _ => heading.split([':', ',']).next().unwrap().into(),
    }
}

/// The last message of `exchange`, after its tools if it opens a conversation.
fn shown(exchange: &Exchange) -> String {
    let request = &exchange.request;
    let mut text = String::new();
    for tool in request.tools.iter().filter(|_| turn(request) == 0) {
        text += &format!(
            "[{} {}]\n{}\n",
            tool.name, tool.parameters, tool.description
        );
    }
    text + &request.messages[request.messages.len() - 1].content
}

#[tokio::test]
async fn each_built_in_prompt_begins_with_the_environment_and_reads_as_recorded() {
    for (name, Scenario { settings, local }) in SCENARIOS {
        let world = World::new(settings, |world| {
            world.local = local;
            world
                .steering
                .hints
                .extend((name == "best_of_n").then(|| "Think small.".into()));
            if name.starts_with("evolvenet_") {
                world.script = Box::new(guess);
            } else {
                world.settings.edit = Format::Diff;
                world.script = Box::new(fallible);
            }
            if world.settings.has_agent() {
                world.agent = Box::new(|_| vec![("try", serde_json::json!({}))]);
                world.settings.agent.turns = 2;
            }
            world.settings.prompt.cases = 1;
            world.settings.prompt.history_bytes = 900;
            world.items.get_mut(&Split::Train).unwrap().truncate(3);
        });
        world.run_to_end(&[12]).await;

        let mut exchanges = world.all::<Exchange>();
        exchanges.sort_by_key(|exchange| (exchange.label.len(), exchange.label.clone()));
        let mut last_of_each = BTreeMap::new();
        for exchange in &exchanges {
            assert!(
                exchange.request.messages[0]
                    .content
                    .starts_with(ENVIRONMENT)
            );
            last_of_each.insert(purpose(exchange), shown(exchange));
        }
        let weighed = lock(&world.weighed).last().cloned();
        last_of_each.extend(weighed.map(|prompt| ("weighed".into(), prompt)));
        let mut snapshot = String::new();
        for (purpose, text) in last_of_each {
            snapshot += &format!("~~~~~~~~ {purpose}\n{text}\n\n");
        }
        insta::assert_snapshot!(name, snapshot);
    }
}

/// These parts need a search of their own to come about.
#[tokio::test]
async fn the_rarer_parts_of_prompts_read_as_recorded() {
    let branches = "method = 'evolvenet'\n\
                    evolvenet = { clients = 1, branches = 2, local_rounds = 2 }";
    for (name, settings, text) in [
        ("strategies", "evo2.collect = 4", "# Strategies that other"),
        ("borrow", "evo2.collect = 4", "Borrow this strategy"),
        ("branches", branches, "# Another branch"),
        ("added", "method = 'openevolve'", "added this by hand"),
    ] {
        let world = World::new(settings, |world| {
            world.local = false;
            world.settings.prompt.cases = 1;
            world.settings.prompt.history_bytes = 600;
            if name == "added" {
                let harness = Harness::single("harness.py", format!("{INITIAL}B = [ 1,]\n"));
                world.steering.added.push(harness);
            }
        });
        world.run(&[40]).await.unwrap();
        let mut prompts = world.prompts_sent().into_iter();
        let prompt = prompts.find(|prompt| prompt.contains(text));
        insta::assert_snapshot!(name, prompt.expect(name));
    }
}
