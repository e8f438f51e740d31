//! `data.group`, `data.stratify` and `data.repeats`.

use std::collections::HashSet;

use coevo_core::service::verifier::Split;
use serde_json::json;

use super::{Folder, counts, settings};
use crate::{Loaded, Task};

/// 200 records of 40 customers. Every tenth has the answer `rare`, and every fourth is in German.
fn folder() -> Folder {
    let record = |n: usize| {
        let answer = if n.is_multiple_of(10) {
            "rare"
        } else {
            "usual"
        };
        let language = if n.is_multiple_of(4) { "de" } else { "en" };
        format!(
            "{}\n",
            json!({"q": n, "a": answer, "customer": n / 5, "language": language})
        )
    };
    let folder = Folder::new();
    folder.write("d.jsonl", (0..200).map(record).collect::<String>());
    folder
}

fn reading(more: &str) -> String {
    settings("choice", &format!("path = 'd.jsonl'\n{more}"))
}

fn load(folder: &Folder, more: &str, seed: u64) -> Loaded {
    let task = Task {
        seed,
        ..folder.task(&reading(more))
    };
    crate::load(task, folder).unwrap()
}

/// The values of `field` in each split.
fn values(loaded: &Loaded, field: &str) -> [Vec<String>; 3] {
    let value = |item| loaded.read(item).unwrap().fields[field].text().into_owned();
    Split::ALL.map(|split| loaded.items(split).iter().map(value).collect())
}

fn occurrences(loaded: &Loaded, field: &str, wanted: &str) -> [usize; 3] {
    values(loaded, field).map(|values| values.iter().filter(|it| *it == wanted).count())
}

/// The number of customers that are in more than one split.
fn leaked_customers(loaded: &Loaded) -> usize {
    let by_split = values(loaded, "customer").map(HashSet::<_>::from_iter);
    let all: HashSet<_> = by_split.iter().flatten().collect();
    by_split.iter().map(HashSet::len).sum::<usize>() - all.len()
}

#[test]
fn a_group_is_in_one_split() {
    let folder = folder();
    assert!(leaked_customers(&load(&folder, "", 0)) > 20);
    for seed in 0..8 {
        let loaded = load(&folder, "group = 'customer'", seed);
        assert_eq!(leaked_customers(&loaded), 0);
        assert_eq!(counts(loaded.manifest()), [100, 50, 50]);

        let loaded = load(
            &folder,
            "group = 'customer'\ntrain = 12\nvalidation = 33\ntest = 7",
            seed,
        );
        assert_eq!(leaked_customers(&loaded), 0);
        assert_eq!(counts(loaded.manifest()), [12, 33, 7]);
    }
    folder.refuses(&reading("group = 'language'"), "gives only 2");
    folder.refuses(&reading("group = 'client'"), "`client`");
}

#[test]
fn a_group_that_two_listed_splits_share_is_refused() {
    let folder = folder();
    folder.write("test.jsonl", r#"{"q": "new", "a": "rare", "customer": 3}"#);
    folder.write(
        "validation.jsonl",
        r#"{"q": "newer", "a": "rare", "customer": 3}"#,
    );
    let listed = "group = 'customer'\ntest = 'test.jsonl'";
    assert_eq!(leaked_customers(&load(&folder, listed, 0)), 0);
    folder.refuses(
        &reading(&format!("{listed}\nvalidation = 'validation.jsonl'")),
        "group",
    );
}

#[test]
fn each_split_has_its_share_of_each_stratum() {
    let folder = folder();
    for seed in 0..8 {
        let by_answer = load(&folder, "stratify = true", seed);
        assert_eq!(occurrences(&by_answer, "a", "rare"), [10, 5, 5]);

        let by_field = load(
            &folder,
            "stratify = 'language'\ntrain = 8\nvalidation = 20\ntest = 40",
            seed,
        );
        assert_eq!(occurrences(&by_field, "language", "de"), [2, 5, 10]);

        let grouped = load(&folder, "stratify = true\ngroup = 'customer'", seed);
        assert_eq!(occurrences(&grouped, "a", "rare"), [10, 5, 5]);
        assert_eq!(leaked_customers(&grouped), 0);
    }
}

#[test]
fn a_repeat_is_the_same_record_with_other_random_numbers() {
    let folder = folder();
    let once = load(&folder, "", 0);
    let thrice = load(&folder, "repeats = 3", 0);
    assert_eq!(counts(thrice.manifest()), [100, 150, 150]);
    let items = thrice.items(Split::Validation);
    assert_eq!(items[..50], *once.items(Split::Validation));
    assert_eq!(
        (&items[107].id, items[107].repeat, items[107].cluster),
        (&items[7].id, 2, Some(7))
    );
    let labels: HashSet<_> = items.iter().map(|item| &item.label).collect();
    let hashes: HashSet<_> = items.iter().map(|item| &item.hash).collect();
    assert_eq!((labels.len(), hashes.len()), (150, 150));
    folder.refuses(&reading("repeats = 0"), "`data.repeats`");
}
