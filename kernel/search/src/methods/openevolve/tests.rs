//! The method's pure parts. Whole searches are in `crate::tests` and in the end-to-end tests.

use coevo_core::{Harness, hash};

use super::features::Sketch;
use super::islands::Move;
use super::*;

fn settings(lines: &str) -> Settings {
    let settings: Settings = toml::from_str(lines).unwrap();
    settings.validate().unwrap();
    settings
}

fn node(id: u64, score: f64, source: &str) -> Node {
    let harness = Harness::single("harness.py", source).into();
    Node {
        id,
        harness,
        score,
        fitness: score,
        metrics: [("m".into(), id as f64)].into(),
        is_estimate: false,
        usage: None,
        attempt: Default::default(),
        depth: 0,
    }
}

fn program(id: u64, score: f64, bin: u32) -> Program {
    let node = node(id, score, &format!("x = {id}"));
    Program {
        sketch: Sketch::of(node.harness.clone()).into(),
        node,
        features: Vec::new(),
        cell: Some(vec![bin]),
    }
}

fn ids(islands: &Islands, island: usize) -> Vec<u64> {
    islands
        .programs(island)
        .map(|program| program.node.id)
        .collect()
}

#[test]
fn distances_match_their_vectors() {
    let sketch = |source| Sketch::of(Harness::single("harness.py", source).into());
    assert!((sketch("ab\n").distance(&sketch("abc\nd\n")) - 11.3).abs() < 1e-6);
    assert!((sketch("é").distance(&sketch("è")) - 1.0).abs() < 1e-6);
    assert!((sketch("x = a + 1").token_distance(&sketch("X = b + 1.5")) - 0.8).abs() < 1e-6);
}

#[test]
fn length_bins_start_at_0_11_141_and_1681() {
    let mut axes = Axes::new(&settings("variant = 'agentdescent'"), &node(0, 0.0, "")).unwrap();
    let bins = [0, 10, 11, 140, 141, 1680, 1681, 50_000]
        .map(|n| axes.locate(node(0, 0.0, &"x".repeat(n))).cell.unwrap()[0]);
    assert_eq!(bins, [0, 0, 1, 1, 2, 2, 3, 3]);
}

#[test]
fn features_scale_by_their_range_so_far() {
    let mut axes = Axes::new(&settings("features = ['score', 'm']"), &node(0, 0.0, "")).unwrap();
    let cells = [(0, 4.0), (10, -4.0), (3, 1.0), (5, f64::MAX)]
        .map(|(id, score)| axes.locate(node(id, score, "")).cell);
    assert_eq!(cells.map(Option::unwrap), [[5, 5], [0, 9], [6, 3], [9, 5]]);
    assert_eq!(
        axes.locate(Node {
            metrics: [].into(),
            ..node(1, 0.0, "")
        })
        .cell,
        None
    );

    assert_eq!(settings("features = ['score']").bins("score"), 100);
    assert_eq!(settings("feature_bins.diversity = 3").bins("diversity"), 3);
    let unknown = Axes::new(&settings("features = ['complexty']"), &node(0, 0.0, ""))
        .err()
        .unwrap();
    assert_eq!(unknown.hint.unwrap(), "did you mean `complexity`?");
}

#[test]
fn only_a_strictly_fitter_program_takes_a_cell() {
    let settings = settings("islands = 1");
    let mut islands = Islands::new(&settings, program(0, 1.0, 0), [].into());
    islands.insert(0, program(1, 1.0, 0));
    assert_eq!(ids(&islands, 0), [0, 1]);
    islands.insert(0, program(2, 2.0, 0));
    assert_eq!(ids(&islands, 0), [2, 1]);
}

#[test]
fn a_low_scorer_alone_in_its_cell_survives() {
    let settings = settings("islands = 1\npopulation = 5");
    let mut islands = Islands::new(&settings, program(0, 100.0, 0), [].into());
    islands.insert(0, program(1, -9.0, 7));
    for id in 2..50 {
        islands.insert(0, program(id, 100.0 - id as f64, 0));
    }
    assert_eq!(ids(&islands, 0), [0, 2, 3, 49, 1]);
}

#[test]
fn parents_are_drawn_in_the_set_shares() {
    for (variant, shares) in [
        ("openevolve", [0.2, 0.7, 0.1]),
        ("agentdescent", [0.3, 0.7, 0.0]),
    ] {
        let settings = settings(&format!("variant = '{variant}'\nislands = 2\narchive = 2"));
        let mut islands = Islands::new(&settings, program(0, -1.0, 0), [].into());
        for id in 1..=6 {
            islands.insert(id as usize % 2, program(id, id as f64, id as u32));
        }
        let mut rng = hash::rng(1, variant);
        let draws: Vec<_> = (0..4000).map(|_| islands.parent(0, &mut rng)).collect();
        assert!(draws.iter().all(|(parent, draw)| parent.node.id % 2 == 0
            && (*draw != Draw::Exploit || parent.node.id == 6)));
        for (kind, share) in [Draw::Explore, Draw::Exploit, Draw::Weighted]
            .into_iter()
            .zip(shares)
        {
            assert!(
                (draws.iter().filter(|(_, draw)| *draw == kind).count() as f64 / 4000.0 - share)
                    .abs()
                    < 0.03
            );
        }
    }
}

#[test]
fn companions_are_the_best_then_an_elite_then_a_neighbour() {
    let settings = settings("islands = 1\ntop_programs = 2");
    let mut islands = Islands::new(&settings, program(0, 0.0, 50), [].into());
    for id in 1..=9 {
        let bin = if id == 2 { 52 } else { id as u32 };
        islands.insert(0, program(id, id as f64, bin));
    }
    let shown = islands.companions(0, &program(0, 0.0, 50), &mut hash::rng(1, ""));
    let ids = |programs: &[&Arc<Program>]| -> Vec<_> {
        programs.iter().map(|program| program.node.id).collect()
    };
    assert_eq!(ids(&shown.top), [9, 8]);
    assert_eq!(ids(&shown.inspirations), [7, 2]);
}

#[test]
fn migrants_go_round_the_ring_once() {
    for (variant, first, second) in [
        ("openevolve", vec![1, 3], vec![]),
        ("agentdescent", vec![1], vec![2]),
    ] {
        let settings = settings(&format!(
            "variant = '{variant}'\nislands = 4\nmigration_interval = 2"
        ));
        let mut islands = Islands::new(&settings, program(0, 0.0, 0), [].into());
        let mut after = |id, score| {
            islands.insert(0, program(id, score, id as u32));
            islands.migrate()
        };
        let moves = |from, to: Vec<usize>| {
            to.into_iter()
                .map(|to| Move {
                    candidate: 1,
                    from,
                    to,
                })
                .collect::<Vec<_>>()
        };
        assert_eq!([after(1, 9.0), after(2, 1.0)], [vec![], moves(0, first)]);
        assert_eq!([after(3, 1.0), after(4, 1.0)], [vec![], moves(1, second)]);
    }
}

#[test]
fn staleness_policies_differ_from_a_lag_of_one() {
    let table = |policy: Staleness| {
        [(0, false), (1, false), (1, true), (2, true)].map(|(lag, wins)| policy.admits(lag, wins))
    };
    assert_eq!(table(Staleness::Full), [true, true, true, true]);
    assert_eq!(table(Staleness::Guarded), [true, false, true, false]);
    assert_eq!(table(Staleness::Reflective), [true, false, true, true]);
}

#[test]
fn patience_counts_programs_since_the_last_real_gain() {
    let settings = settings("patience = 2\nmin_gain = 0.1");
    let mut stopping = Stopping::new(&settings, &node(0, 1.0, "")).unwrap();
    let goes_on = [1.05, 1.2, 0.0, 1.25].map(|score| {
        stopping.observe(&node(1, score, ""));
        stopping.check().is_ok()
    });
    assert_eq!(goes_on, [true, true, true, false]);
}

#[test]
fn the_gate_names_each_rule() {
    let gate = Gate {
        forbidden: vec!["-1.704".into()],
        ..Gate::default()
    };
    let fault = |source: &str| {
        gate.fault(&Harness::single("h.py", source))
            .unwrap_or_default()
    };
    let solve = |body: &str| {
        format!(
            "'Doc.'\nimport math\nSTEPS: dict = {{1: [-2.5, None]}}\n\
             def solve(item):\n    {body}\n"
        )
    };
    assert_eq!(
        fault(&solve("from random import random; return item.open")),
        ""
    );
    for (source, rule) in [
        (String::new(), "defines no function `solve`"),
        (solve("return '\0'"), "NUL"),
        (solve("return ("), "is not Python"),
        (solve(&"#".repeat(20_000)), "more than 20000 characters"),
        (solve("import os.path"), "imports `os.path`"),
        (solve("from . import math"), "imports `.`"),
        (solve("return f'{item.__class__}'"), "uses `__class__`"),
        (solve("return [eval for _ in item]"), "uses `eval`"),
        (solve("pass\nX = abs(1)"), "top level"),
        (solve("return - 1.704"), "holds `-1.704`"),
    ] {
        assert!(fault(&source).contains(rule), "{rule}: {}", fault(&source));
    }
}
