//! Whatever the hidden fields hold, a guest observes the same.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::gateway::Exchange;
use coevo_core::service::journal::Journal;
use coevo_core::service::verifier::{Item, Split, Verifier};
use proptest::prelude::*;
use serde_json::{Map, Value, json};

use super::recorder::{Recorder, harness};
use super::{Folder, block_on};
use crate::value;
use crate::{SEEDING_REVISION, Task};

const RECORDS: &str = "inputs = ['q', 'context']\nanswer = 'a'\ndomain = 'domain'";
const PREPARE: &str = "def prepare(records): ...";

/// A kind of task, and how it writes a record.
struct Scenario {
    kind: &'static str,
    /// The keys of `[data]` other than `path`.
    data: &'static str,
    verifier_py: Option<&'static str>,
    has_tools: bool,
    record: fn(question: &str, &Hidden) -> Value,
}

const PLAIN: Scenario = Scenario {
    kind: "exact",
    data: RECORDS,
    verifier_py: None,
    has_tools: false,
    record: |question, hidden| json!({"q": question, "context": "c", "a": hidden.answer}),
};
const WITH_TOOLS: Scenario = Scenario {
    has_tools: true,
    ..PLAIN
};
const SCRIPT: Scenario = Scenario {
    kind: "script",
    verifier_py: Some(""),
    ..PLAIN
};
const BENCHMARK: Scenario = Scenario { data: "", ..PLAIN };

/// Between them, these have every [`Identity`](crate::data::Identity).
const SCENARIOS: &[Scenario] = &[
    PLAIN,
    Scenario {
        kind: "number",
        ..PLAIN
    },
    Scenario {
        kind: "choice",
        ..PLAIN
    },
    Scenario {
        kind: "f1",
        ..PLAIN
    },
    Scenario {
        kind: "judge",
        ..PLAIN
    },
    WITH_TOOLS,
    SCRIPT,
    Scenario {
        has_tools: true,
        ..SCRIPT
    },
    // Before `prepare`, even a field of `data.inputs` holds the answer.
    Scenario {
        verifier_py: Some(PREPARE),
        record: |question, hidden| {
            let unmasked = format!("{question}|{}", hidden.answer);
            json!({"q": unmasked, "context": "c", "a": hidden.answer})
        },
        ..SCRIPT
    },
    Scenario {
        kind: "gsm8k",
        record: |question, hidden| {
            let answer = format!("#### {}", hidden.answer);
            json!({"question": question, "answer": answer})
        },
        ..BENCHMARK
    },
    Scenario {
        kind: "humaneval",
        record: |question, hidden| {
            json!({
                "task_id": hidden.id,
                "prompt": question,
                "entry_point": "f",
                "test": format!("assert f() == {}", hidden.answer),
                "canonical_solution": format!("return {}", hidden.answer),
            })
        },
        ..BENCHMARK
    },
    Scenario {
        kind: "livecodebench",
        record: |question, hidden| {
            let tests = |output| json!([{"input": "", "output": output, "testtype": "stdin"}]);
            json!({
                "question_id": hidden.id,
                "question_content": question,
                "difficulty": "easy",
                "starter_code": "",
                "public_test_cases": tests("1".into()).to_string(),
                "private_test_cases": tests(hidden.answer.to_string()).to_string(),
            })
        },
        ..BENCHMARK
    },
    Scenario {
        kind: "longmemeval",
        record: |question, hidden| {
            let turn = json!({"role": "user", "content": "c", "has_answer": hidden.answer > 1});
            json!({
                "question_id": hidden.id,
                "question_type": hidden.domain,
                "question": question,
                "question_date": "today",
                "answer": hidden.answer,
                "haystack_dates": ["yesterday"],
                "haystack_sessions": [[turn]],
            })
        },
        ..BENCHMARK
    },
];

/// All of a record that a guest must not notice.
#[derive(Clone, Debug, Default)]
struct Hidden {
    answer: u32,
    id: String,
    domain: String,
    extra_fields: BTreeMap<String, String>,
    /// Decides the order of the record's fields.
    shuffle: u64,
}

fn hidden() -> impl Strategy<Value = Hidden> {
    // With so few answers, records that have the same question often have the same answer too.
    let extra_fields = prop::collection::btree_map("x[a-z]{1,4}", ".{0,8}", 0..3);
    (0..4_u32, "[a-z]{0,6}", "[a-c]", extra_fields, any::<u64>()).prop_map(
        |(answer, id, domain, extra_fields, shuffle)| Hidden {
            answer,
            id,
            domain,
            extra_fields,
            shuffle,
        },
    )
}

impl Scenario {
    /// Writes the data, and gives the task. Each id ends in its record's number.
    fn task(&self, folder: &Folder, rows: &[(String, Hidden)]) -> Task {
        let mut lines = String::new();
        for ((question, hidden), number) in rows.iter().zip(1..) {
            let mut hidden = hidden.clone();
            hidden.id = format!("{}-{number}", hidden.id);
            let mut fields = value::object((self.record)(question, &hidden));
            fields.extend(value::object(json!(hidden.extra_fields)));
            fields.insert("id".into(), json!(hidden.id));
            fields.insert("domain".into(), json!(hidden.domain));
            let mut fields: Vec<_> = fields.into_iter().collect();
            fields.sort_by_key(|(name, _)| coevo_core::hash::seed(hidden.shuffle, name));
            lines += &format!("{}\n", json!(Map::from_iter(fields)));
        }
        folder.write("d.jsonl", lines);

        let Self { kind, data, .. } = self;
        let settings = format!("verifier.kind = '{kind}'\n[data]\npath = 'd.jsonl'\n{data}");
        let mut task = folder.task(&settings);
        if let Some(text) = self.verifier_py {
            task.scripts.insert("verifier.py".into(), text.into());
        }
        if self.has_tools {
            task.scripts.insert("tools.py".into(), String::new());
            task.grants.tools.push("draw".into());
        }
        task
    }
}

/// An item, and what a model's code could observe while it was verified.
struct Observed {
    item: Item,
    observations: Vec<String>,
}

/// Verifies every item of `task`.
fn observe(task: Task) -> Vec<Observed> {
    block_on(async {
        let recorder = Arc::new(Recorder::default());
        let loaded = crate::load(task, &Folder::new()).unwrap();
        let verifier = recorder.connect(loaded);
        let journal: &dyn Journal = &*recorder.journal;
        let mut observed = Vec::new();
        for item in Split::ALL.iter().flat_map(|split| verifier.items(*split)) {
            let earlier = journal.all::<Exchange>().unwrap().count();
            let verdict = verifier.verify(&harness(), item).await.unwrap();
            // The fake judge never decides, so an output may be invalid.
            assert!(matches!(verdict.status, Status::Ok | Status::InvalidOutput));
            for exchange in journal.all::<Exchange>().unwrap().skip(earlier) {
                let label = exchange.unwrap().label;
                assert!(label.starts_with(&format!("{}/", item.label)), "{label}");
            }
            observed.push(Observed {
                item: item.clone(),
                observations: recorder.take(),
            });
        }
        observed
    })
}

/// What is observed of each record that became an item, by the record's number.
fn observe_rows(
    scenario: &Scenario,
    rows: &[(String, Hidden)],
    whole: bool,
    seeding_revision: u32,
) -> BTreeMap<String, Vec<String>> {
    let folder = Folder::new();
    let task = Task {
        whole,
        seeding_revision,
        ..scenario.task(&folder, rows)
    };
    let number = |item: &Item| item.id.rsplit('-').next().unwrap().to_owned();
    observe(task)
        .into_iter()
        .map(|observed| (number(&observed.item), observed.observations))
        .collect()
}

/// A row with nothing hidden but its answer.
fn row(question: &str, answer: u32) -> (String, Hidden) {
    let hidden = Hidden {
        answer,
        ..Hidden::default()
    };
    (question.into(), hidden)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        failure_persistence: None,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_is_hidden_a_guest_observes_the_same(
        rows in prop::collection::vec(("[abc]", hidden(), hidden()), 1..7),
        whole: bool,
    ) {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for (question, our_hidden, their_hidden) in rows {
            ours.push((question.clone(), our_hidden));
            theirs.push((question, their_hidden));
        }
        for scenario in SCENARIOS {
            let ours = observe_rows(scenario, &ours, whole, SEEDING_REVISION);
            let mut theirs = observe_rows(scenario, &theirs, whole, SEEDING_REVISION);
            // A run leaves out repeats, which need not be the same ones. It keeps the first record.
            prop_assert!(ours.contains_key("1") && theirs.contains_key("1"));
            for (number, observations) in ours {
                if let Some(others) = theirs.remove(&number) {
                    prop_assert_eq!(observations, others, "{}, {}", scenario.kind, number);
                }
            }
        }
    }
}

#[test]
fn under_seeding_revision_1_every_stream_follows_the_answer() {
    let mut streams = HashSet::new();
    for scenario in SCENARIOS {
        let [ours, theirs] = [1, 2].map(|answer| {
            let mut observed = observe_rows(scenario, &[row("q", answer)], true, 1);
            observed.remove("1").unwrap()
        });
        assert_eq!(ours.len(), theirs.len());
        for (index, (ours, theirs)) in ours.iter().zip(&theirs).enumerate() {
            let is_seeded = ours.contains("seed");
            assert_eq!(ours != theirs, is_seeded, "{}: {ours}", scenario.kind);
            if is_seeded {
                streams.insert(index);
            }
        }
    }
    // The harness, two model requests, its solver, its tool and a program under test.
    assert_eq!(streams.len(), 6);
}

#[test]
fn seeding_changes_only_the_label() {
    let rows: Vec<_> = (0..8).map(|n| row(&format!("q{n}"), n)).collect();
    for scenario in SCENARIOS {
        let folder = Folder::new();
        let [old, new] = [1, SEEDING_REVISION].map(|seeding_revision| {
            observe(Task {
                seeding_revision,
                ..scenario.task(&folder, &rows)
            })
        });
        assert_eq!([old.len(), new.len()], [rows.len(); 2]);
        for (old, new) in old.into_iter().zip(new) {
            let mut item = new.item;
            assert_eq!(hex::decode(&item.label).unwrap().len(), 32);
            assert_ne!(item.label, item.hash);
            item.label = item.hash.clone();
            assert_eq!(item, old.item);
        }
    }
}

/// The labels of all items of `task`.
fn labels(mut task: Task) -> Vec<String> {
    task.whole = true;
    let observed = observe(task).into_iter();
    observed.map(|observed| observed.item.label).collect()
}

#[test]
fn items_that_look_alike_have_their_own_labels_whatever_lies_between() {
    let folder = Folder::new();
    let together = [row("same", 1), row("same", 2)];
    let apart = [row("x", 1), row("same", 1), row("y", 1), row("same", 2)];
    let together = labels(WITH_TOOLS.task(&folder, &together));
    let apart = labels(WITH_TOOLS.task(&folder, &apart));
    assert_ne!(together[0], together[1]);
    assert_eq!(together, [apart[1].as_str(), apart[3].as_str()]);
}

#[test]
fn an_exact_copy_has_the_label_of_its_original_and_moves_no_other() {
    let folder = Folder::new();
    let task = WITH_TOOLS.task(&folder, &[]);
    let [copied, distinct] = [[1, 1, 3], [1, 2, 3]].map(|answers| {
        let records = answers.map(|a| json!({"q": "q", "context": "c", "domain": "d", "a": a}));
        folder.write("d.jsonl", json!(records).to_string());
        labels(task.clone())
    });
    assert_eq!(copied, [0, 0, 2].map(|index| distinct[index].as_str()));
}

#[test]
fn the_secret_of_a_seed_does_not_show_in_its_label() {
    for script in ["", PREPARE] {
        let [ours, theirs] = ["# one", "# another"].map(|comment| {
            let mut task = Folder::new().task("verifier.kind = 'script'");
            let text = format!("{script}\n{comment}");
            task.scripts.insert("verifier.py".into(), text);
            observe(task)
        });
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert_ne!(ours.item.hash, theirs.item.hash);
            assert_eq!(ours.item.label, theirs.item.label);
            // The last is the scorer's program under test. Its seed follows the scripts' text, so
            // that a harness cannot foresee it.
            let (our_last, our_rest) = ours.observations.split_last().unwrap();
            let (their_last, their_rest) = theirs.observations.split_last().unwrap();
            assert_eq!(our_rest, their_rest);
            assert_ne!(our_last, their_last);
        }
        let labels: HashSet<_> = ours.iter().map(|observed| &observed.item.label).collect();
        assert_eq!(labels.len(), 24);
    }
}

#[test]
fn no_policy_sees_what_prepare_may_mask_in_a_validation_record() {
    let folder = Folder::new();
    let lines = (0..8).map(|n| format!("{}\n", json!({"q": format!("{n}|secret"), "a": n})));
    folder.write("d.jsonl", lines.collect::<String>());
    let mut task =
        folder.task("verifier.kind = 'script'\n[data]\npath = 'd.jsonl'\ninputs = ['q']");
    let script = format!("{PREPARE}\ndef score(item, output): ...");
    task.scripts.insert("verifier.py".into(), script);
    block_on(async {
        let loaded = crate::load(task, &Folder::new()).unwrap();
        let verifier = Arc::new(Recorder::default()).connect(loaded);
        let input = |split| verifier.show(&verifier.items(split)[0]).unwrap().input;
        assert_eq!(input(Split::Validation), None);
        assert!(input(Split::Train).is_some());
    });
}
