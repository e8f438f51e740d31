//! A search follows its plan's settings, prompts and revisions, and compares no wording.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::abi::Finish;
use coevo_core::evaluate::Mode;
use coevo_core::gateway::Exchange;
use coevo_core::service::model::Request;
use coevo_core::{ErrorKind, Harness, lock};
use serde_json::{Value, json};

use super::fakes::{INITIAL, World, Write};
use super::scripts::guess;
use super::{BEST_OF_N, SEARCHES, Scenario};
use crate::{LocalSampling, Method, Settings};

#[test]
fn bad_settings_are_named() {
    for (settings, cause) in [
        ("batch = 0", "`search.batch` must be"),
        (
            "evo2.learning_rate = nan",
            "`search.evo2.learning_rate` must be",
        ),
        ("prompt.edit = '{{ goal'", "not a valid template"),
        ("prompt.prefill = '{{ gaol }}'", "unknown variable `gaol`"),
        ("prompt.pattern = '('", "not a regular expression"),
    ] {
        let settings: Settings = toml::from_str(settings).unwrap();
        let error = settings
            .validate(&Harness::single("harness.py", INITIAL))
            .unwrap_err();
        assert!(error.cause.contains(cause), "{error}");
    }
    assert_eq!(
        "evo".parse::<crate::Method>().unwrap_err().hint.unwrap(),
        "did you mean `evo2`?"
    );
}

#[test]
fn settings_round_trip_with_every_field_written() {
    let settings: Settings = toml::from_str(
        "method = 'best-of-n'
         target = 0.1
         prompt.stop = ['x']
         evolvenet.shards = ['a.json']
         openevolve = { gate = {}, feature_bins.diversity = 3 }",
    )
    .unwrap();
    for settings in [Settings::default(), settings] {
        let read: Settings = serde_json::from_value(json!(settings)).unwrap();
        assert_eq!(read, settings);
    }

    let written = json!(Settings::default());
    for unset in [
        "/target",
        "/prompt/edit",
        "/evo2/lora_alpha",
        "/openevolve/gate",
    ] {
        assert_eq!(written.pointer(unset), Some(&Value::Null), "{unset}");
    }
    assert_eq!(written.get("best_of_n"), None);
    assert!(toml::from_str::<Settings>("best_of_n = {}").is_err());
}

#[test]
fn a_method_has_one_name_and_names_its_prompts_after_it() {
    for method in Method::ALL {
        let name = method.to_string();
        assert_eq!(json!(method), name);
        assert_eq!(name.parse::<Method>().unwrap(), *method);
        for (prompt, _) in Settings::default().of(*method).prompts() {
            assert!(prompt.starts_with(&format!("{name}/")), "{prompt}");
        }
    }
}

#[tokio::test]
async fn a_revision_from_a_later_release_is_refused_before_anything_is_written() {
    let method = World::new("", |world| world.revisions.method = 99);
    let prompting = World::new("", |world| world.revisions.prompting = 99);
    let parser = World::new("", |world| world.revisions.edit_parser = 99);
    for world in [method, prompting, parser] {
        let error = world.run(&[4]).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Input);
        assert!(error.cause.contains("needs revision 99"), "{error}");
        assert!(lock(&world.writes).is_empty());
    }
}

#[tokio::test]
async fn requests_come_from_the_plans_prompts_and_sampling() {
    let world = World::new(BEST_OF_N, |world| {
        let prompts = &mut world.prompts.0;
        prompts.insert("edit".into(), "Edit {% include 'harness' %}".into());
        prompts.insert("harness".into(), "for {{ goal }}".into());
        prompts.insert("repair".into(), "Again.".into());
        world.local_sampling = LocalSampling {
            temperature: 0.5,
            top_p: 0.25,
            max_tokens: 9,
        };
        super::always("(")(world);
    });
    world.run_to_end(&[1]).await;
    let repair = lock(&world.requests)[1].clone();
    let texts: Vec<_> = repair.messages.iter().map(|m| &m.content).collect();
    assert_eq!(texts, ["Edit for Know.", "(", "Again."]);
    assert_eq!(repair.temperature, Some(0.5));
    assert_eq!(repair.top_p, Some(0.25));
    assert_eq!(repair.max_tokens, Some(9));
}

/// Puts other words into every string of `value`.
fn reword(value: &mut Value) {
    match value {
        Value::String(text) => text.insert_str(0, "In other words, "),
        Value::Array(items) => items.iter_mut().for_each(reword),
        Value::Object(fields) => fields.values_mut().for_each(reword),
        _ => {}
    }
}

/// What a run of `scenario` with this budget writes.
async fn journal_of(scenario: Scenario, budget: u64) -> Vec<Write> {
    let world = World::new(scenario.settings, |world| world.local = scenario.local);
    world.run(&[budget]).await.unwrap();
    lock(&world.writes).clone()
}

fn resumed(scenario: Scenario, writes: &[Write]) -> Arc<World> {
    World::new(scenario.settings, |world| {
        world.local = scenario.local;
        world.preload(writes);
    })
}

#[tokio::test]
async fn records_in_other_words_replay_and_resume() {
    for scenario in SEARCHES {
        let mut writes = journal_of(scenario, 12).await;
        for Write { kind, value, .. } in &mut writes {
            let worded: &[&str] = match kind.as_str() {
                "start" => &["untrained"],
                "candidate" => &["details"],
                "event" => &["data"],
                _ => &[],
            };
            for field in worded {
                reword(&mut value[*field]);
            }
        }
        let world = resumed(scenario, &writes);
        let stored = world.lineage().0;
        assert_eq!(world.replay(&[12]).await.unwrap().proposals, 12);
        assert_eq!(world.run(&[12, 16]).await.unwrap().proposals, 16);
        assert!(world.lineage().0.starts_with(&stored));
    }
}

/// A reason quotes the size limit, so another limit stands for a release that words it otherwise.
#[tokio::test]
async fn the_history_quotes_a_reason_in_its_first_words() {
    let configure = |limit| {
        move |world: &mut World| {
            world.settings.max_file_bytes = limit;
            world.script = Box::new(|request| match request.seed % 2 {
                0 => ("1, ".repeat(200), Finish::Stop),
                _ => guess(request),
            });
        }
    };
    let first = World::new("", configure(300));
    first.run(&[12]).await.unwrap();
    let quoted = "It could not be used: `harness.py` would have";
    assert!(first.prompts_sent().concat().contains(quoted));

    let later = World::new("", |world| {
        configure(301)(world);
        world.stored = first.stored.clone();
    });
    later.run(&[12]).await.unwrap();
    assert!(lock(&later.effects).is_empty());
}

#[tokio::test]
async fn records_with_another_structure_are_refused() {
    let scenario = super::remote("method = 'openevolve'");
    let writes = journal_of(scenario, 4).await;
    for (kind, pointer, changed) in [
        ("start", "/untrained", Value::Null),
        ("candidate", "/outcome", json!("rejected")),
        ("candidate", "/details/island", json!(99)),
        ("event", "/data/bins", json!([10])),
        ("event", "/kind", json!("migration")),
    ] {
        let mut writes = writes.clone();
        let last = writes.iter_mut().rfind(|write| write.kind == kind).unwrap();
        *last.value.pointer_mut(pointer).unwrap() = changed;
        let error = resumed(scenario, &writes).run(&[4]).await.unwrap_err();
        let cause = format!("the stored {kind}");
        assert!(error.cause.contains(&cause), "{pointer}: {error}");
    }
}

/// A policy whose edits often do not parse, or crash.
fn clumsy(request: &Request) -> (String, Finish) {
    let (text, finish) = guess(request);
    let is_edit = text.ends_with(',');
    match request.seed % 5 {
        0 | 1 if is_edit => ("(".into(), finish),
        2 if is_edit => ("crash,".into(), finish),
        _ => (text, finish),
    }
}

/// A fault reaches a model only through these two prompts. To the journal, changing them is the
/// same as changing a parser's messages.
fn reword_faults(world: &mut World) {
    for (name, fault) in [
        ("repair", "{{ reason }}"),
        ("evolvenet/clients", "{{ refusal.fault }}"),
    ] {
        let prompt = world.prompts.0.get_mut(name).unwrap();
        assert!(prompt.contains(fault));
        *prompt = prompt.replace(fault, &format!("in other words, {fault}"));
    }
}

#[tokio::test]
async fn a_request_that_quotes_a_reworded_fault_is_not_paid_for_again() {
    let over_budget = "method = 'evolvenet'\nevolvenet = { clients = 2, budget_lines = 0 }";
    for (settings, local, edit, quoting) in [
        ("repairs = 2", true, "append", "The edit failed"),
        ("method = 'pacevolve'", false, "append", "The edit failed"),
        (over_budget, false, "append", "It could not be used"),
        (over_budget, false, "block", "It could not be used"),
    ] {
        let configure = |world: &mut World| {
            world.local = local;
            world.settings.edit = serde_json::from_value(json!(edit)).unwrap();
            world.script = Box::new(clumsy);
        };
        let first = World::new(settings, configure);
        first.run(&[24]).await.unwrap();
        let paid = json!(*lock(&first.requests)).to_string();
        assert!(paid.contains(quoting), "{settings}");

        let later = World::new(settings, |world| {
            configure(world);
            reword_faults(world);
            world.stored = first.stored.clone();
        });
        later.execute(&[24], Mode::Stored).await.unwrap();
        later.run(&[24]).await.unwrap();
        assert!(lock(&later.effects).is_empty(), "{settings}");

        later.run(&[24, 48]).await.unwrap();
        let paid = json!(*lock(&later.requests)).to_string();
        assert!(paid.contains("in other words"), "{settings}");
    }
}

/// After a failure on validation, PACEvolve++ numbers the repairs of its next attempt from 0 again.
#[tokio::test]
async fn repairs_that_share_a_label_are_told_apart() {
    let script = |request: &Request| {
        let is_for_implementer = request.messages[0].content.contains("Follow this");
        let last = &request.messages[request.messages.len() - 1].content;
        if !is_for_implementer {
            guess(request)
        } else if last.contains("The edit failed") {
            ("crash,".into(), Finish::Stop)
        } else {
            ("(".into(), Finish::Stop)
        }
    };
    let configure = |world: &mut World| {
        world.local = false;
        world.settings.check_items = 0;
        world.script = Box::new(script);
    };
    let first = World::new("method = 'pacevolve'", configure);
    first.run(&[1]).await.unwrap();
    let mut uses = BTreeMap::<String, u32>::new();
    for exchange in first.all::<Exchange>() {
        *uses.entry(exchange.label).or_default() += 1;
    }
    assert_eq!(uses["search/edit/1/1"], 2);

    let later = World::new("method = 'pacevolve'", |world| {
        configure(world);
        reword_faults(world);
        world.stored = first.stored.clone();
    });
    later.run(&[1]).await.unwrap();
    assert!(lock(&later.effects).is_empty());
}
