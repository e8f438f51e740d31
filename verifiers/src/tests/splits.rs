//! Splits are seeded and disjoint, and settings that would spoil a score are refused.

use std::collections::HashSet;

use coevo_core::service::verifier::Split;

use super::{Folder, counts, settings};
use crate::read::Reader;
use crate::{Task, data, kinds};

fn records(numbers: std::ops::Range<usize>) -> String {
    numbers
        .map(|n| format!("{{\"id\": \"r{n}\", \"q\": \"q{n}\", \"a\": {n}}}\n"))
        .collect()
}

/// The ids in each split.
fn ids(folder: &Folder, task: &Task) -> [Vec<String>; 3] {
    let (_, splits) = data::load(
        task,
        &mut *kinds::build(task).unwrap(),
        &mut Reader::new(Default::default(), folder),
    )
    .unwrap();
    Split::ALL.map(|split| {
        splits[&split]
            .iter()
            .map(|record| record.id.clone())
            .collect()
    })
}

fn distinct(ids: &[Vec<String>; 3]) -> usize {
    ids.iter().flatten().collect::<HashSet<_>>().len()
}

#[test]
fn splits_follow_the_seed_and_share_nothing() {
    let folder = Folder::new();
    folder.write("d.jsonl", records(0..100));
    let dealt = |more: &str, seed| {
        ids(
            &folder,
            &Task {
                seed,
                ..folder.task(&settings("exact", &format!("path = 'd.jsonl'\n{more}")))
            },
        )
    };
    let first = dealt("", 1);
    assert_eq!(
        (first.each_ref().map(Vec::len), distinct(&first)),
        ([50, 25, 25], 100)
    );
    assert_ne!(first, dealt("", 2));
    assert_eq!(first, dealt("seed = 1", 2));
    assert_eq!(
        first[1..],
        dealt("train = 3\nvalidation = 25\ntest = 25", 1)[1..]
    );
    assert_eq!(dealt("test = 0", 1).each_ref().map(Vec::len), [66, 34, 0]);
    folder.refuses(
        &settings("exact", "path = 'd.jsonl'\ntest = 101"),
        "ask for 101 records (test 101), and the data has 100",
    );
    folder.refuses(
        &settings("exact", "path = 'd.jsonl'\nvalidation = 0"),
        "the validation split is empty",
    );
    let whole = Task {
        whole: true,
        ..folder.task(&settings("exact", "path = 'd.jsonl'\ntest = 500"))
    };
    assert_eq!(ids(&folder, &whole).each_ref().map(Vec::len), [0, 100, 0]);
}

#[test]
fn repeats_never_reach_two_splits() {
    let folder = Folder::new();
    folder
        .write("d.jsonl", records(0..8) + "{\"q\": \" q3\", \"a\": 9}")
        .write("test.csv", "q,a\nnew,1\nq2,2");
    assert_eq!(
        counts(&folder.load(&settings("exact", "path = 'd.jsonl'")).unwrap()),
        [4, 2, 2]
    );
    assert!(folder.warned("line 9 repeats"));
    assert_eq!(
        counts(
            &folder
                .load(&settings("exact", "path = 'd.jsonl'\ntest = 'test.csv'"))
                .unwrap()
        ),
        [4, 3, 2]
    );
    let whole = Task {
        whole: true,
        ..folder.task(&settings("exact", "path = 'd.jsonl'\ntest = 'test.csv'"))
    };
    assert_eq!(ids(&folder, &whole)[1][9..], ["test-1"]);

    // With a tool, a hidden field makes another problem, and another id does not.
    folder.write("tool.csv", "id,q,a,hidden\n1,x,y,7\n2,x,y,7\n3,x,y,8");
    let mut task = folder.task(&settings("exact", "path = 'tool.csv'"));
    task.grants.tools.push("peek".into());
    task.scripts.insert("tools.py".into(), String::new());
    assert_eq!(distinct(&ids(&folder, &task)), 2);
    folder.refuses(
        &settings("exact", "validation = 'd.jsonl'\ntest = 'test.csv'"),
        "d.jsonl`, line 3) and `test` (",
    );
}

#[test]
fn files_of_ids_pick_their_records() {
    let folder = Folder::new();
    folder
        .write("d.jsonl", records(0..6))
        .write("a.json", r#"["r4", "r1"]"#)
        .write("b.txt", "r0\r\n\r\n");
    folder
        .write("c.json", r#"{"items": [{"qid": "r5"}]}"#)
        .write("absent.json", r#"["r2", "r9"]"#);
    let task = folder.task(&settings(
        "exact",
        "path = 'd.jsonl'\ntrain = 'a.json'\nvalidation = 'b.txt'\ntest = 'c.json'",
    ));
    assert_eq!(
        ids(&folder, &task),
        [vec!["r4", "r1"], vec!["r0"], vec!["r5"]]
    );
    folder.refuses(
        &settings("exact", "path = 'd.jsonl'\ntest = 'absent.json'"),
        "1 of 2 ids that are not in",
    );
    folder.refuses(
        &settings(
            "exact",
            "path = 'd.jsonl'\ntrain = 'a.json'\ntest = 'a.json'",
        ),
        "is in both",
    );
}

#[test]
fn evolvenet_splits_load() {
    let Some(splits) = coevo_testkit::real_data("evolvenet-splits") else {
        return;
    };
    let real_data = splits.parent().unwrap().to_owned();
    for (kind, data, slices, sizes) in [
        (
            "ds1000",
            "ds1000/ds1000.jsonl.gz",
            "ds1000",
            [100, 100, 200],
        ),
        (
            "swe-bench",
            "swe-bench-verified/test.parquet",
            "swe",
            [30, 10, 40],
        ),
    ] {
        if coevo_testkit::real_data(data).is_none() {
            continue;
        }
        let slices = format!("evolvenet-splits/{slices}/slices/fed_split_v1");
        let [train, validation, test] = sizes;
        let task = Folder::new().task(&format!(
            "verifier.kind = '{kind}'
            [data]
            path = '{data}'
            train = '{slices}/train{train}.json'
            validation = '{slices}/val{validation}.json'
            test = '{slices}/test{test}.json'"
        ));
        let loaded = crate::load(
            Task {
                folder: real_data.clone(),
                ..task
            },
            &Folder::new(),
        )
        .unwrap();
        assert_eq!(counts(loaded.manifest()), sizes);
    }
    let folder = Folder::new();
    folder.write(
        "cross.json",
        r#"{"cross": [["superhero", 0], ["student_club", 2]]}"#,
    );
    let settings = format!(
        "verifier.kind = 'bird'\n[data]\npath = {:?}\ntest = 'cross.json'",
        real_data.join("bird")
    );
    assert_eq!(ids(&folder, &folder.task(&settings))[2], ["717", "1314"]);
}

#[test]
fn seeds_are_disjoint_and_stay_when_counts_change() {
    let folder = Folder::new();
    let seeds = |counts: &str| {
        let task = folder.task(&format!("verifier.kind = 'script'\n[data]\n{counts}"));
        ids(
            &folder,
            &Task {
                scripts: [("verifier.py".into(), String::new())].into(),
                ..task
            },
        )
    };
    let many = seeds("train = 500\nvalidation = 500\ntest = 500");
    let few = seeds("train = 0\ntest = 0");
    assert_eq!(distinct(&many), 1500);
    assert_eq!(few, [vec![], many[1][..8].to_vec(), vec![]]);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let folder = Folder::new();
    folder.write("d.jsonl", records(0..4));
    let data = "data = {path = 'd.jsonl', inputs = ['q'], answer = 'a'}";
    for (settings, message) in [
        (
            "verifier.kind = 'exact'
            data = {path = 'd.jsonl', inputs = ['q', 'A'], answer = 'a'}",
            "which is the answer",
        ),
        (
            "verifier.kind = 'exact'\ndata = {path = 'd.jsonl', inputs = ['qq'], answer = 'a'}",
            "did you mean `q`?",
        ),
        (
            "verifier.kind = 'exact'\ndata = {path = 'd.jsonl', answer = 'a'}",
            "`data.inputs` is not set",
        ),
        (
            "verifier.kind = 'exact'\ndata = {path = 'd.jsonl', inputs = ['q']}",
            "needs `data.answer`",
        ),
        ("verifier.kind = 'exact'", "the task has no data"),
        ("verifier.kind = 'script'", "needs a `verifier.py`"),
        ("verifier.kind = 'choise'", "did you mean `choice`?"),
        ("verifier.kind = 'gsm8k'", "curl -fLO"),
        (
            "verifier.kind = 'gsm8k'\ndata.format = 'bird'",
            "cannot score data in the format `bird`",
        ),
        (
            "verifier = {kind = 'bird', options = {database = 'x'}}",
            "unknown field `database`",
        ),
        (
            &format!("verifier = {{kind = 'exact', direction = 'minimize'}}\n{data}"),
            "more is better",
        ),
        (
            &format!("verifier = {{kind = 'exact', tolerance = 0.1}}\n{data}"),
            "has no effect",
        ),
        (
            &format!("verifier = {{kind = 'choice', labels = ['0', '1']}}\n{data}"),
            "line 3: the answer `2` is not in",
        ),
    ] {
        folder.refuses(settings, message);
    }
}

#[test]
fn a_changed_copy_of_gsm8k_is_refused() {
    let Some(path) = coevo_testkit::real_data("gsm8k/test.jsonl") else {
        return;
    };
    let folder = Folder::new();
    let text = std::fs::read_to_string(&path).unwrap();
    let settings = "verifier.kind = 'gsm8k'\ndata.path = 'd.jsonl'";
    let train = path.with_file_name("train.jsonl");
    let official = format!("verifier.kind = 'gsm8k'\ndata = {{path = {train:?}, test = {path:?}}}");
    assert!(folder.load(&official).is_ok() && !folder.warned("test set"));
    assert!(
        folder
            .write("d.jsonl", text.replace('\n', "\r\n"))
            .load(settings)
            .is_ok()
            && folder.warned("test set")
    );
    folder
        .write("d.jsonl", text.replacen("#### 18", "#### 19", 1))
        .refuses(settings, "does not match the hash");
}
