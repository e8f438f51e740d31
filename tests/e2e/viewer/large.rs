//! Runs that are too large for one file to hold whole.

use std::process::Command;

use coevo_core::gateway::Exchange;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Harness, hash};
use coevo_journal::Store;
use coevo_search::record::{Candidate, StoredHarness};

use super::browser::Browser;
use super::{View, report};
use crate::ladder;
use crate::project::Project;

/// A run in `run/` whose journal is made up to `size` candidates. Each has a harness of `lines`
/// lines of its own, a prompt and a reply that hold it, and the initial harness's verdicts.
fn grown(size: u64, lines: u64) -> Project {
    let server = ladder::server_with(|_| ladder::rewrite(50));
    let project = ladder::project(&server);
    project
        .run("run task --out run --method best-of-n --budget 1")
        .exits(0);
    let journal: &dyn Journal = &Store::resume(&project.path("run")).unwrap();
    let [root, model] = ["0", "1"].map(|id| journal.get::<Candidate>(id).unwrap().unwrap());
    let mut exchange: Exchange = journal.get(&model.exchanges[0]).unwrap().unwrap();
    let keys = journal.keys(Verdict::KIND).unwrap();
    let verdicts = keys.iter().filter_map(|key| {
        Some((
            key.strip_prefix(root.sha256.as_ref()?)?,
            journal.read(Verdict::KIND, key).unwrap()?,
        ))
    });
    let verdicts: Vec<_> = verdicts.collect();
    let shared: String = (1..lines)
        .map(|line| format!("WEIGHT_{line} = \"{:.24}\"\n", hash::of(&line)))
        .collect();

    for id in 2..size {
        let luck = hash::seed(id, "");
        let text = format!("{shared}LEVEL = {id}\n");
        let sha256 = hash::sha256(&text);
        exchange.request.messages[0].content = format!("Improve this:\n{text}");
        exchange.result.as_mut().unwrap().reply.text = format!("```\n{text}```");
        journal.put(&sha256, &exchange).unwrap();
        journal
            .put(
                &sha256,
                &StoredHarness {
                    harness: Harness::single("harness.py", text),
                },
            )
            .unwrap();
        for (item, verdict) in &verdicts {
            journal
                .write(Verdict::KIND, &format!("{sha256}{item}"), verdict.clone())
                .unwrap();
        }
        let mut candidate = Candidate {
            id,
            parent: Some(
                Some(id - 1 - luck % id.min(200))
                    .filter(|parent| *parent > 1)
                    .unwrap_or(0),
            ),
            exchanges: vec![sha256.clone()],
            sha256: Some(sha256),
            validation: Some((id + luck % (size / 4)) as f64 / size as f64),
            ..model.clone()
        };
        (candidate.outcome, candidate.spend.seconds) =
            (root.outcome, model.spend.seconds + id as f64);
        journal.put(&id.to_string(), &candidate).unwrap();
    }
    project
}

#[test]
fn a_report_says_what_it_leaves_out_and_the_server_has_it() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let project = grown(16, 22_000);
    project.run("report run --html run.html").exits(0);
    let url = report(&project, "run.html");
    browser.open(&url);
    browser.shows("#view .caution", "Run `coevo view`");
    let left_out =
        browser.value("[...Array(16).keys()].find((id) => id > 1 && !hasPart(`candidate-${id}`))");
    browser.open(&format!("{url}#candidate={left_out}&tab=reply"));
    browser.shows("#inspector", "this file leaves out this candidate's diff");

    let view = View::start(&project, "run");
    browser.open(&format!("{}#candidate={left_out}&against=0", view.url()));
    browser.shows("#inspector button", "more lines");
    browser.has_no_errors();
}

#[test]
#[ignore = "a measurement, which needs GNU time"]
fn twenty_thousand_candidates() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let project = grown(20_000, 80);
    for flags in [
        "",
        "--html run.html",
        "--csv run.csv",
        "--trajectories run.jsonl",
    ] {
        let mut timed = Command::new("time");
        timed.args([
            "-f",
            "%e s, %U s of CPU, %M kB",
            env!("CARGO_BIN_EXE_coevo"),
            "report",
            "run",
        ]);
        let ran = project
            .finish(
                timed
                    .args(flags.split_whitespace())
                    .current_dir(project.path("")),
            )
            .exits(0);
        println!("report {flags}: {}", ran.stderr.trim());
    }
    println!(
        "run.html: {} bytes",
        project.path("run.html").metadata().unwrap().len()
    );

    let view = View::start(&project, "run");
    for url in [report(&project, "run.html"), view.url()] {
        for (name, drawn) in [
            ("overview", "canvas"),
            ("lineage", ".tree circle"),
            ("candidates", "tbody tr"),
        ] {
            let open = |_| {
                browser.open("about:blank");
                browser.open(&format!("{url}#view={name}"));
                browser.shows(drawn, "");
                browser.value(
                    "new Promise(done => requestAnimationFrame(() => setTimeout(() => \
                     done(performance.now() | 0))))",
                )
            };
            println!(
                "{url:.4} {name}: {} ms",
                serde_json::json!([0, 1, 2].map(open))
            );
        }
    }
    browser.has_no_errors();
}
