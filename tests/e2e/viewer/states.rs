//! The page tells a run's state truly, while it runs and where it has gone wrong.

use std::process::Stdio;

use coevo_testkit::{Answer, Server};

use super::browser::{Browser, Process};
use super::{View, report};
use crate::ladder;
use crate::tickets::{self, RIGHT};

#[test]
fn a_live_run_shows_its_progress_a_pause_and_a_new_leader() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let server = ladder::server_with(|_| Answer::text(ladder::rewrite(100)).held());
    let project = ladder::project(&server);
    let view = View::start(&project, "runs");
    let mut command = project.command("run task --out runs/a --method best-of-n --budget 1");
    let _run = Process(
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    browser.open(&view.url());
    browser.shows("tbody", "running");
    browser.click("[data-key=pause]");
    browser.shows("#top", "paused");

    // The pause ends with the page that it was for.
    browser.click("tbody a");
    browser.shows("[data-key=pause]", "Pause");
    // No candidate has recorded the training items yet.
    browser.shows(".figures", "8 items done");
    browser.press("b");
    browser.shows("#best-tag", "best");
    server.release();
    browser.shows("#top", "complete");
    browser.shows("#inspector h2", "The initial harness");
    assert_eq!(
        browser.value("document.querySelector('#best-tag').checkVisibility()"),
        false
    );
    browser.has_no_errors();
}

#[test]
fn a_refusal_and_a_count_of_crashes_are_shown() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let policy = Server::start(|request| match ladder::is_probe(request) {
        true => "OK".into(),
        false => Answer::error(400, "the prompt exceeds the maximum context length"),
    });
    let project = tickets::project(&policy);
    project.write(
        "task/harness.py",
        tickets::harness(&format!("1 / (n % 5) and {RIGHT}")),
    );
    project.run("run task --out run --budget 1");
    let url = report(&project, "run/report.html");
    browser.open(&url);
    browser.shows(".figures", "fails on 4 of 20");
    browser.open(&format!("{url}#candidate=1&tab=prompt"));
    browser.shows("#inspector section", "Say whether a ticket is urgent.");
    browser.click("#inspector a[href*='tab=reply']");
    browser.shows("#inspector section", "maximum context length");
    browser.has_no_errors();
}

#[test]
fn a_malformed_reflection_can_be_opened() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let server = ladder::server_with(|request| {
        let level = coevo_core::hash::seed(0, &request.text()) % 90;
        format!("No directive.\n{}", ladder::rewrite(level))
    });
    let project = ladder::project(&server);
    project
        .run("run task --out run --method evo2 --budget 8")
        .exits(0);
    browser.open(&report(&project, "run/report.html"));
    browser.shows(".figures", "of 8");
    browser.press("4");
    browser.click("td.text summary");
    browser.shows("td.text details", "No directive.");
    browser.has_no_errors();
}
