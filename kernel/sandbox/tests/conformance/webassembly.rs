//! What only WebAssembly promises: exact repeats, a virtual clock, and cheap waiting.

use std::time::Duration;

use coevo_core::abi::Status;
use coevo_core::lock;
use futures::future::join_all;
use serde_json::json;

use crate::rig::{Check, Rig};

on!(webassembly:
    the_same_seed_burns_the_same_fuel,
    the_clock_is_virtual,
    neighbours_do_not_use_up_a_guests_time,
);
on!(a_crowd_can_wait_for_a_model: wasm rust);

async fn the_same_seed_burns_the_same_fuel(mut rig: Rig) {
    let run = async |rig: &Rig| {
        let outcome = rig.probe("chance", ()).await.ok();
        (outcome.output.to_value(), outcome.used.fuel)
    };
    let first = run(&rig).await;
    assert!(
        join_all((0..8).map(|_| run(&rig)))
            .await
            .iter()
            .all(|again| *again == first)
    );
    rig.seed += 1;
    let other = run(&rig).await.0;
    assert!(other[0] != first.0[0] && other[1] != first.0[1], "{other}");
}

async fn the_clock_is_virtual(mut rig: Rig) {
    let now = rig.probe("chance", ()).await.ok().output.to_value()[2]
        .as_f64()
        .unwrap();
    assert_eq!(now.floor(), 1_735_689_600.0);
    // A real sleep of a day would never let this test end.
    rig.limits.seconds = 100_000.0;
    let outcome = rig.probe("sleep", 86_400).await.ok();
    assert_eq!(
        (
            outcome.output.to_value().as_f64().unwrap().floor(),
            outcome.used.time.as_secs()
        ),
        (86_400.0, 86_400)
    );
}

async fn neighbours_do_not_use_up_a_guests_time(mut rig: Rig) {
    // Each needs a small part of its time, and all together need far more.
    rig.limits.fuel = 100_000_000;
    rig.limits.seconds = 0.5;
    for outcome in join_all((0..128).map(|_| rig.probe("spin", ()))).await {
        outcome.ends(Status::OutOfFuel, "");
    }
}

async fn a_crowd_can_wait_for_a_model(rig: Rig) {
    let closed = rig.model.gate.write().await;
    let open_when_full = async {
        while lock(&rig.model.requests).len() < 256 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        drop(closed);
    };
    let crowd = join_all(
        (0..256).map(|_| async { rig.probe("chat", "executor").await.ok().output.to_value() }),
    );
    assert_eq!(
        tokio::join!(crowd, open_when_full).0,
        vec![json!(["HELLO"]); 256]
    );
}
