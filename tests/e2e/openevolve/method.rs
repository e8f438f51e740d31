//! The OpenEvolve method: its modes and its gate.

use coevo_search::record::{Event, Outcome};
use coevo_testkit::{Answer, Server};
use serde_json::json;

use super::{RUN, WASM, counting, fenced, project};
use crate::ladder::{self, lineage, stored};
use crate::resume::{Running, ignores_workers, survives_kills};

#[test]
fn the_method_survives_kills() {
    let project = survives_kills(
        "--method openevolve --budget 24 --set search.openevolve.islands=3",
        |_| {},
    );
    assert!(
        stored::<Event>(&project, "run")
            .iter()
            .any(|event| event.kind == "migration")
    );
    // With no room to overtake, even asynchronous mode has only one order to compare with.
    survives_kills(
        "--method openevolve --budget 24 --set search.batch=1 \
         --set 'search.openevolve={mode=\"async\", async_ratio=0}'",
        |_| {},
    );
}

#[test]
fn the_method_ignores_workers() {
    ignores_workers("--method openevolve --budget 16");
    ignores_workers("--method openevolve --budget 16 --set search.openevolve.variant=agentdescent");
}

#[test]
fn a_slow_reply_holds_up_no_asynchronous_worker_and_comes_back_stale() {
    for (staleness, outcome) in [
        ("guarded", Outcome::Rejected),
        ("reflective", Outcome::Scored),
        ("full", Outcome::Scored),
    ] {
        let server = Server::start(|request| match request.index {
            0 => Answer::text(fenced("RESULT = 99")).held(),
            _ => counting(request),
        });
        let project = project(&server, "evaluator: {parallel_evaluations: 2}");
        let line = format!(
            "{WASM} -i 9 --set search.openevolve.mode=async \
             --set search.openevolve.staleness={staleness}"
        );
        Running::start(&project, &line).wait_until(&project, || {
            server.count() == 9 && lineage(&project, RUN).len() == 9
        });

        // The resumed run keeps the order so far, and asks again for the reply that never came.
        let past = lineage(&project, RUN);
        let again = Server::start(|_| fenced("RESULT = 99"));
        project
            .run(&format!(
                "{line} --checkpoint {RUN} --api-base {}",
                again.url()
            ))
            .exits(0);
        let whole = lineage(&project, RUN);
        assert_eq!((whole.len(), &whole[..past.len()]), (10, &past[..]));
        let late = &whole[9];
        assert!(
            late.details["lag"].as_u64() > Some(1) && late.outcome == outcome,
            "{late:?}"
        );
        project.run(&format!("replay {RUN}")).exits(0);
    }
}

#[test]
fn the_gate_turns_a_program_down_unscored() {
    let server = ladder::server_with(|_| {
        ladder::rewrite(100).replace("LEVEL = 100", "import os\nLEVEL = 100")
    });
    let result = ladder::project(&server)
        .json("run task --method openevolve --budget 2 --set search.openevolve.gate={}");
    assert_eq!(
        (&result["failures"], &result["best"]["id"]),
        (&json!({"rejected": 2}), &json!(0))
    );
    let asked = server.requests_to("executor");
    assert!(asked.iter().all(|request| request.last().starts_with("0 ")));
}
