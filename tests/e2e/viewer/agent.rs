//! An agent's transcript, and a harness that the user added, in the page and in `report.html`.

use coevo_testkit::{Answer, Request};
use serde_json::json;

use super::browser::Browser;
use super::{MARKUP, View, report};
use crate::ladder;

const GOAL: &str = "Double the number.";

/// An agent that reads, forgets to call a tool, edits, tries and submits.
fn agent(request: &Request) -> Answer {
    let messages = request.body["messages"].as_array().unwrap();
    let replies = messages.iter().filter(|m| m["role"] == "assistant");
    match replies.count() {
        0 => Answer::text(format!("Let me look. {MARKUP}"))
            .reasoning("The level may be low.")
            .tool_call("search", json!({"pattern": "LEVEL"})),
        1 => Answer::text("I will raise the level."),
        2 => {
            let new = format!("LEVEL = 100\n# {MARKUP}");
            let edit = json!({"path": "harness.py", "old": "LEVEL = 0", "new": new});
            Answer::text("").tool_call("edit", edit)
        }
        3 => Answer::text("").tool_call("try", json!({})),
        _ => Answer::text("").tool_call("submit", json!({"summary": "Raise the level."})),
    }
}

#[test]
fn a_transcript_shows_each_turn_once() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let server = ladder::server_with(agent);
    let project = ladder::project(&server);
    project
        .run("run task --out run --method best-of-n --budget 1 --set search.proposer=agent")
        .exits(0);

    let view = View::start(&project, "run");
    let sent = view.json("/api/candidate?run=&id=1")["exchanges"].to_string();
    for text in [GOAL, "Let me look.", "I will raise", "\"tools\":"] {
        assert_eq!(sent.matches(text).count(), 1, "{text}");
    }
    for url in [report(&project, "run/report.html"), view.url()] {
        browser.open(&format!("{url}#candidate=1"));
        browser.shows(".usage tbody tr", "Best #11");
        browser.shows("#inspector ins", "LEVEL = 100");
        browser.click("#inspector a[href*='tab=transcript']");
        browser.shows(".transcript h3", "5 turns");
        browser.shows(".turn pre", MARKUP);
        browser.shows(".call summary", "edit path harness.py old LEVEL = 0");
        browser.shows(".turn:nth-of-type(2) h4", "Answer");

        browser.click(".transcript > details > summary");
        browser.shows(".transcript > details pre", GOAL);
        browser.click(".transcript button");
        browser.shows(".turn details pre", "The level may be low.");
        browser.shows(".call pre", &format!("LEVEL = 100\n# {MARKUP}"));
        browser.shows(".turn:nth-of-type(1) .call pre", "LEVEL = 0");
        let traces =
            "[window.ran ?? 0, document.querySelectorAll('#panes :is(script, img)').length]";
        assert_eq!(browser.value(traces), json!([0, 0]));

        // The initial harness has no transcript, so its panel falls back on the replies.
        browser.press("p");
        browser.shows("#inspector a[aria-current]", "reply");
        browser.has_no_errors();
    }
}

#[test]
fn an_added_harness_has_its_place_in_every_method() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let server = coevo_testkit::Server::start(ladder::script);
    let project = ladder::project(&server);
    project.write("mine.py", ladder::harness(100));
    for (method, picture) in [
        ("best-of-n", ".uplot canvas"),
        ("evo2", "td.text"),
        ("openevolve", ".grid a"),
        ("evolvenet", ".entry"),
        ("pacevolve", "a.trial"),
    ] {
        project
            .run(&format!(
                "run task --out {method} --method {method} --budget 8"
            ))
            .exits(0);
        project
            .run(&format!("resume {method} --add mine.py --budget 16"))
            .exits(0);
        let lineage = ladder::lineage(&project, method);
        let added = lineage
            .iter()
            .find(|candidate| candidate.details.get("stage") == Some(&json!("added")));
        let id = added.unwrap().id;

        let url = report(&project, &format!("{method}/report.html"));
        browser.open(&format!("{url}#candidate={id}"));
        browser.shows(".figures strong", "16 of 16");
        browser.shows("#inspector header .tag", "added");
        browser.shows("#inspector ins", "LEVEL = 100");
        browser.click("#inspector a[href*='tab=reply']");
        browser.shows("#inspector .note", "resume --add");
        browser.press("2");
        browser.shows(&format!(".tree [data-candidate='{id}']"), "added");
        browser.press("3");
        browser.shows("tbody .tag", "added");
        browser.press("4");
        browser.shows(picture, "");
        if method != "best-of-n" {
            browser.shows(".additions", &format!("#{id}scored1.0000"));
        }
        browser.has_no_errors();
    }
}
