//! Dropped candidates, and the front of score against cost, in every account of a run.

use std::sync::atomic::{AtomicUsize, Ordering};

use coevo_testkit::{Answer, Request, Server};
use serde_json::{Value, json};

use super::browser::Browser;
use super::{View, report};
use crate::ladder;
use crate::project::Project;

/// The levels of the edits, in their order. The initial harness has level 30.
const LEVELS: [u64; 4] = [60, 0, 80, 100];

/// A harness is right on about `LEVEL` items in a hundred, and uses more tokens at a higher one.
fn server() -> Server {
    let edits = AtomicUsize::new(0);
    Server::start(move |request: &Request| {
        if request.model != "executor" {
            let index = edits.fetch_add(1, Ordering::Relaxed);
            return Answer::text(ladder::rewrite(LEVELS[index]));
        }
        let (level, n) = request.last().split_once(' ').unwrap();
        let level: u64 = level.parse().unwrap();
        let n: u64 = n.parse().unwrap();
        let answer = if n % 100 < level { 2 * n } else { 0 };
        Answer::text(answer.to_string()).usage(level + 10, 1)
    })
}

fn project(server: &Server) -> Project {
    let project = ladder::project(server);
    let records = (1..=100).map(|n| format!("{}\n", json!({"n": n, "double": 2 * n})));
    let settings = project
        .read("task/task.toml")
        .replace("train = 4", "train = 30")
        .replace("validation = 4", "validation = 60");
    project
        .write("task/numbers.jsonl", records.collect::<String>())
        .write("task/task.toml", settings)
        .write("task/harness.py", ladder::harness(30));
    project
}

#[test]
fn the_front_and_a_dropped_candidate_are_in_the_results_and_on_the_page() {
    let server = server();
    let project = project(&server);
    let summary = project
        .run(
            "run task --method openevolve --budget 9 --out run \
             --set search.batch=1 --set search.stop_at_perfect=true",
        )
        .exits(0)
        .says("complete after 4 of 9 proposals")
        .says("search.stop_at_perfect=false")
        .says("Dropped   1 proposal")
        .says("candidate 4 (best): 1.0000 with 1.00 calls and 111 tokens for an item");
    assert!(!summary.stdout.contains("Wasted"), "{summary}");

    let result = project.json("report run --csv out.csv");
    let front = result["front"].as_array().unwrap();
    let ids: Vec<_> = front.iter().map(|harness| &harness["id"]).collect();
    assert_eq!(ids, [0, 1, 3, 4]);
    assert_eq!(result["dropped"], 1);

    let mut table = csv::Reader::from_path(project.path("out.csv")).unwrap();
    let headers = table.headers().unwrap().clone();
    let rows: Vec<_> = table.records().map(Result::unwrap).collect();
    let cell = |id: usize, name| -> Value {
        let column = headers.iter().position(|header| header == name).unwrap();
        serde_json::from_str(&rows[id][column]).unwrap()
    };
    assert_eq!(cell(1, "usage")["tokens"], 71.0);
    assert_eq!(cell(2, "screening")["score"], 0.0);

    let Some(browser) = Browser::start() else {
        return;
    };
    let view = View::start(&project, "run");
    for url in [view.url(), report(&project, "run/report.html")] {
        browser.open(&url);
        browser.shows("figcaption", "tokens for an item");
        browser.shows(".front", "#0 #1 #3 #4");
        browser.shows(".note", "No proposal has failed.");
        browser.shows(".figures", "ended at a perfect score");
        browser.click(".figures a[href*=dropped]");
        browser.shows("tbody .tag.plain", "dropped");
        browser.click("#top a[href*=lineage]");
        browser.click(".tree circle.dropped");
        browser.shows("#inspector .screening", "after it scored 0.0000 on");
        browser.click("#inspector a[href*=verdicts]");
        browser.shows("#inspector .verdicts h3", "broken against its parent");
        browser.has_no_errors();
    }
}
