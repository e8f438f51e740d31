//! Guests share one budget of memory. It decides when they run, and never how they end.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use coevo_core::Allowance;
use coevo_core::abi::{Call, Status};
use coevo_core::service::sandbox::{Answered, Halt, Host, Program, Sandbox};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::rig::{Check, Rig, call, job, sandboxes_within};

on!(python:
    leaking_guests_end_as_each_does_alone,
    guests_wait_for_memory_with_their_clocks_stopped,
    a_guest_and_its_solver_may_need_more_than_the_budget,
    an_idle_guest_keeps_no_other_waiting,
);

fn guest(function: &str, args: Value) -> Program {
    call(include_str!("../guests/needs.py"), function, args)
}

fn set_budget(rig: &mut Rig, mebibytes: u64) {
    rig.sandboxes = sandboxes_within(rig.settings.clone(), mebibytes << 20);
}

async fn leaking_guests_end_as_each_does_alone(mut rig: Rig) {
    rig.limits.memory = 48 << 20;
    set_budget(&mut rig, 100);
    let alone = rig.probe("hoard", ()).await.ends(Status::OutOfMemory, "");
    for outcome in join_all((0..8).map(|_| rig.probe("hoard", ()))).await {
        assert_eq!(outcome.status, alone.status);
        assert_eq!(outcome.reason, alone.reason);
        assert!(rig.is_native() || outcome.used.fuel == alone.used.fuel);
    }
}

async fn guests_wait_for_memory_with_their_clocks_stopped(mut rig: Rig) {
    rig.limits.seconds = 1.0;
    set_budget(&mut rig, 128);
    // A native guest that has made a call is paused. One that has not is started afresh.
    let hold = |number: usize| rig.traced(guest("hold", json!([40, number % 2])));
    let outlast_their_limit = async {
        tokio::time::sleep(Duration::from_millis(1500)).await;
        assert!(rig.requests() <= 3, "{} hold memory", rig.requests());
    };
    let guests = join_all((0..6).map(hold));
    let ran = rig.while_model_waits(guests, outlast_their_limit).await;
    for (number, (outcome, trace)) in ran.into_iter().enumerate() {
        assert_eq!(outcome.ok().output.to_value(), json!(["HELLO", 40]));
        assert_eq!(trace.len(), 1 + number % 2);
    }
    assert_eq!(rig.requests(), 6);
}

async fn a_guest_and_its_solver_may_need_more_than_the_budget(mut rig: Rig) {
    set_budget(&mut rig, 20);
    let guests = (0..3).map(|_| rig.run(guest("hold_and_solve", json!([30]))));
    for outcome in join_all(guests).await {
        assert_eq!(outcome.ok().output.to_value(), "30\n");
    }
}

/// The host of a guest that is kept for later work, which never comes.
struct NoWork {
    asked: Notify,
}

#[async_trait]
impl Host for NoWork {
    async fn call(&self, _: Call, _: Allowance) -> Result<Answered, Halt> {
        self.asked.notify_one();
        std::future::pending().await
    }

    fn only_relays(&self) -> bool {
        true
    }
}

async fn an_idle_guest_keeps_no_other_waiting(mut rig: Rig) {
    set_budget(&mut rig, 20);
    let host = Arc::new(NoWork {
        asked: Notify::new(),
    });
    let idle = job(guest("hold", json!([30, false])));
    let other = async {
        host.asked.notified().await;
        rig.probe("echo", 1).await
    };
    tokio::select! {
        ended = rig.sandboxes.run(idle, host.clone()) => panic!("{ended:?}"),
        outcome = other => assert_eq!(outcome.ok().output.to_value(), 1),
    }
}
