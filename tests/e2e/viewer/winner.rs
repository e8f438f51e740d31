//! The page explains the winner, served and offline.

use coevo_testkit::Server;
use serde_json::json;

use super::browser::Browser;
use super::{View, held_by_report, report};
use crate::ladder;
use crate::tickets::{self, EAGER, NEVER, RIGHT};

/// A policy that proposes a constant, and then the right rule.
fn two_steps() -> Server {
    Server::start(|request| {
        let has_constant = request.text().contains(&format!("if {NEVER} else"));
        format!(
            "```python\n{}```",
            tickets::harness(if has_constant { RIGHT } else { NEVER })
        )
    })
}

#[test]
fn one_click_shows_the_whole_change_and_a_wrong_item_shows_its_answer() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let policy = two_steps();
    let project = tickets::project(&policy);
    project
        .run("run task --out run --method openevolve --budget 4 --set search.batch=1")
        .exits(0);
    let count =
        |selector: &str| browser.value(&format!("document.querySelectorAll('{selector}').length"));

    let view = View::start(&project, "run");
    for url in [report(&project, "run/report.html"), view.url()] {
        browser.open(&url);
        browser.shows(".caution", "commonest answer beats the initial harness");
        browser.click("a.winner");
        browser.shows("#inspector del", EAGER);
        browser.shows("#inspector ins", RIGHT);
        browser.shows(
            "#inspector h3",
            "8 fixed and 0 broken against the initial harness",
        );
        browser.shows("#inspector .item", "support-ticket-00");

        browser.click("[data-key='against/Its parent']");
        browser.shows("#inspector del", NEVER);
        browser.shows("#inspector h3", "4 fixed and 0 broken against its parent");

        browser.open(&format!("{url}#candidate=1&tab=verdicts"));
        browser.click("[data-key='items/broken']");
        browser.shows("#inspector .against a[aria-current]", "broken");
        assert_eq!(count("#inspector summary .good"), 0);
        browser.shows("#inspector summary code", "usual");
        browser.shows("#inspector summary .expected", "urgent");
        browser.click("#inspector summary");
        browser.shows("#inspector .block", "Expectedurgent");
        browser.has_no_errors();
    }
}

#[test]
fn a_report_to_be_shared_holds_no_answer() {
    const ANSWER: &str = "86420";
    let edit = ladder::rewrite(0).replace("= 0", "= 0  # the same");
    let reply = format!("Action: revise\nDirective: Say {ANSWER}01.\n\n{edit}");
    let server = ladder::server_with(move |_| reply.clone());
    let scorer =
        "def score(item, output):\n    return {'score': 0, 'feedback': str(item['double'])}";
    for setting in ["search.feedback=answers", "verifier.kind=script"] {
        let project = ladder::project(&server);
        let record = |n| format!("{}\n", json!({"n": n, "double": 8_642_000 + n}));
        project.write(
            "task/numbers.jsonl",
            (1..=12).map(record).collect::<String>(),
        );
        project.write("task/verifier.py", scorer);
        project
            .run(&format!("run task --out run --budget 6 --set {setting}"))
            .exits(0);
        assert!(held_by_report(&project).contains(ANSWER));

        project
            .run("report run --html shared.html --no-answers")
            .exits(0);
        project.write("run/report.html", project.read("shared.html"));
        let held = held_by_report(&project);
        assert!(
            held.contains("the same") && !held.contains(ANSWER),
            "{held}"
        );
    }
}

#[test]
fn a_report_keeps_every_trace_of_the_best_harness_however_long_its_prompts() {
    const ITEMS: usize = 120;
    let server = Server::start(|_| "2");
    let project = ladder::project(&server);
    let record = |n| format!("{}\n", json!({"n": n, "double": 2 * n}));
    project.write(
        "task/numbers.jsonl",
        (0..ITEMS + 8).map(record).collect::<String>(),
    );
    let harness = "import coevo\n\ndef solve(item):\n    \
        return [coevo.complete(f\"<{item['n']}/{turn}>\" + 'word ' * 4000) for turn in range(3)]";
    project.write("task/harness.py", harness);
    project
        .run(&format!(
            "run task --out run --budget 0 --set data.validation={ITEMS}"
        ))
        .exits(0);
    assert_eq!(held_by_report(&project).matches("/2>word").count(), ITEMS);
}
