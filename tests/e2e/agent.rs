//! The agent proposer, with real guests and every vendor's rules.

use coevo_core::hash;
use coevo_testkit::{Answer, Request, Server, Vendor};
use serde_json::json;

use crate::ladder::{self, lineage};
use crate::resume::survives_kills_with;

const FLAGS: &str = "--set search.proposer=agent --budget 4";

/// An agent that reads a trace, tries an edit that crashes, mends it and submits. Each step checks
/// that the one before it had the expected answer.
pub fn script(request: &Request) -> Answer {
    if request.body.get("tools").is_none() {
        return ladder::script(request);
    }
    let opening = &request.messages[0].1;
    let between = |start: &str, end: &str| {
        let (_, rest) = opening.split_once(start).unwrap();
        rest.split_once(end).unwrap().0
    };
    let old = format!("LEVEL = {}", between("START\nLEVEL = ", "\n"));
    let new = format!("LEVEL = {}", 100 + hash::seed(0, opening) % 1000);
    let turn = request.turn();
    let answer = request.last();
    let reply = Answer::text(format!("Turn {turn}."));
    match turn {
        0 => {
            let folder = between("Your program began as `", "`");
            let path = format!("{folder}traces/{}.md", between("## Item ", ":"));
            reply.tool_call("read", json!({"path": path}))
        }
        1 if answer.contains("[asked the executor]") => reply
            .tool_call(
                "edit",
                json!({"old": old, "new": format!("{new}\ncoevo = None")}),
            )
            .tool_call("try", json!({})),
        2 if answer.contains("AttributeError") => reply
            .tool_call("edit", json!({"old": "coevo = None", "new": ""}))
            .tool_call("try", json!({})),
        3 if answer.contains("status ok, score 1") => {
            reply.tool_call("submit", json!({"summary": "A higher level."}))
        }
        _ => Answer::error(400, &format!("turn {turn} did not expect: {answer}")),
    }
}

#[test]
fn an_agent_mends_its_crash_on_every_vendor() {
    for vendor in Vendor::ALL {
        let server = Server::start(move |request| vendor.answer(request, script));
        let project = ladder::project_with("");
        let executor = vendor.model(&server, "executor");
        let policy = vendor.model(&server, "policy");
        let models = format!("--executor {executor} --policy {policy}");
        let result = project.json(&format!("run task --out run {models} {FLAGS}"));
        let mut later_turns = server.requests_to("policy");
        later_turns.retain(|request| request.turn() > 0);
        assert!(later_turns.iter().all(Vendor::has_seals), "{vendor:?}");
        assert_eq!(result["initial"]["test"], 0.0);
        assert_eq!(result["best"]["test"], 1.0);
        assert_eq!(result["failures"], json!({}));
        for candidate in &lineage(&project, "run")[1..] {
            assert_eq!(candidate.details["turns"], 4);
            assert_eq!(candidate.details["trials"], 2);
        }
    }
}

#[test]
fn an_agent_that_is_killed_at_random_turns_resumes_to_the_same_run_and_replays() {
    let project = survives_kills_with(script, FLAGS, |_| {});
    // Its server has gone by now.
    let replayed = project.json("replay run");
    assert_eq!(replayed["replay"]["same"], true);
    assert_eq!(replayed["best"]["test"], 1.0);
}
