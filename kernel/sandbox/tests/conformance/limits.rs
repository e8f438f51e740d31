//! Each limit ends a guest with its own status, and the next guest is unharmed.

use std::time::Duration;

use coevo_core::abi::Status;
use coevo_core::lock;
use serde_json::json;

use crate::rig::{Check, Rig, solve};

on!(every target:
    a_guest_returns_its_output_and_streams,
    a_failure_or_an_exit_is_an_error,
    a_loop_is_stopped,
    memory_is_limited,
    a_long_sleep_is_a_timeout,
    output_is_limited,
    calls_and_tokens_are_limited,
    a_host_call_is_bounded,
    waiting_for_a_model_is_free,
    solvers_spend_their_callers_budget,
    a_solver_can_be_given_less,
);

async fn is_unharmed(rig: &Rig) {
    assert_eq!(rig.probe("echo", 1).await.ok().output.to_value(), 1);
}

async fn a_guest_returns_its_output_and_streams(rig: Rig) {
    let value = json!({
        "text": "é\u{1f600}\n\"",
        "numbers": [1, -2.5, 1e300, u64::MAX],
        "nothing": null,
    });
    let outcome = rig.probe("echo", value.clone()).await.ok();
    assert_eq!(
        (
            outcome.output.to_value(),
            &*outcome.stdout,
            &*outcome.stderr
        ),
        (value, "out\n", "err\n")
    );
    assert!(outcome.used.fuel > 0);
}

async fn a_failure_or_an_exit_is_an_error(rig: Rig) {
    rig.probe("fail", ())
        .await
        .ends(Status::Error, "on purpose");
    rig.probe("exit", 0)
        .await
        .ends(Status::Error, "exited with code 0 and returned nothing");
    rig.probe("exit", 1)
        .await
        .ends(Status::Error, "exited with code 1");
    is_unharmed(&rig).await;
}

async fn a_loop_is_stopped(mut rig: Rig) {
    rig.limits.fuel = 300_000_000;
    let outcome = rig
        .probe("spin", ())
        .await
        .ends(Status::OutOfFuel, "`limits.fuel`");
    assert_eq!(outcome.used.fuel, rig.limits.fuel);
    rig.limits.fuel = u64::MAX;
    rig.limits.seconds = 0.3;
    rig.probe("spin", ())
        .await
        .ends(Status::Timeout, "`limits.seconds`");
    rig.limits.seconds = 60.0;
    is_unharmed(&rig).await;
}

async fn memory_is_limited(mut rig: Rig) {
    rig.limits.memory = 64 << 20;
    rig.probe("hoard", ())
        .await
        .ends(Status::OutOfMemory, "`limits.memory`");
    is_unharmed(&rig).await;
}

async fn a_long_sleep_is_a_timeout(mut rig: Rig) {
    assert!(
        rig.probe("sleep", 0.05)
            .await
            .ok()
            .output
            .to_value()
            .as_f64()
            .unwrap()
            >= 0.05
    );
    rig.limits.seconds = 0.3;
    let outcome = rig
        .probe("sleep", 3600)
        .await
        .ends(Status::Timeout, "`limits.seconds`");
    assert_eq!(outcome.used.time, rig.limits.allowance().time);
}

async fn output_is_limited(mut rig: Rig) {
    rig.limits.output = 50_000;
    let outcome = rig
        .probe("flood", ())
        .await
        .ends(Status::OverBudget, "`limits.output`");
    assert_eq!(outcome.stdout.len(), 50_000);
    rig.probe("bulk", 49_998).await.ok();
    rig.probe("bulk", 49_999)
        .await
        .ends(Status::OverBudget, "`limits.output`");
    is_unharmed(&rig).await;
}

async fn calls_and_tokens_are_limited(mut rig: Rig) {
    let chats = solve(
        rig.probe.clone(),
        json!({ "do": "chat", "with": "executor", "times": 100 }),
    );
    rig.limits.calls = 3;
    rig.run(chats.clone())
        .await
        .ends(Status::OverBudget, "`limits.calls`");
    assert_eq!(lock(&rig.model.requests).len(), 3);
    rig.limits.calls = 100;
    rig.limits.tokens = 40;
    rig.run(chats)
        .await
        .ends(Status::OverBudget, "`limits.tokens`");
}

async fn a_host_call_is_bounded(rig: Rig) {
    rig.probe("note", 1 << 20).await.ok();
    rig.probe("note", 17 << 20)
        .await
        .ends(Status::OverBudget, "16 MiB");
}

async fn waiting_for_a_model_is_free(mut rig: Rig) {
    rig.limits.seconds = 1.0;
    let closed = rig.model.gate.write().await;
    let open_late = async {
        while lock(&rig.model.requests).is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        tokio::time::sleep(Duration::from_millis(1200)).await;
        drop(closed);
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = rig.probe("chat", "executor") => outcome,
        never = open_late => never,
    };
    assert_eq!(outcome.ok().output.to_value(), json!(["HELLO"]));
}

async fn solvers_spend_their_callers_budget(mut rig: Rig) {
    rig.limits.calls = 1000;
    let probe = rig.probe.clone();
    let solvers = |source, limits| {
        solve(
            probe.clone(),
            json!({ "do": "run", "with": source, "times": 1000, "limits": limits }),
        )
    };
    rig.limits.fuel = 600_000_000;
    let (outcome, trace) = rig
        .traced(solvers("while True: pass", json!({ "fuel": 200_000_000 })))
        .await;
    outcome.ends(Status::OutOfFuel, "`limits.fuel`");
    assert!(trace.len() <= 3, "{trace:?}");

    rig.limits.fuel = u64::MAX;
    rig.limits.seconds = 0.5;
    let (outcome, trace) = rig
        .traced(solvers(
            "import time; time.sleep(0.2)",
            json!({ "seconds": 100 }),
        ))
        .await;
    outcome.ends(Status::Timeout, "`limits.seconds`");
    assert!(trace.len() <= 3, "{trace:?}");
}

async fn a_solver_can_be_given_less(rig: Rig) {
    for (source, limits, status) in [
        (
            "while True: pass",
            json!({ "fuel": 200_000_000 }),
            "out-of-fuel",
        ),
        (
            "import time; time.sleep(30)",
            json!({ "seconds": 0.2 }),
            "timeout",
        ),
        (
            "import time; x = b'x' * (100 << 20); time.sleep(30)",
            json!({ "memory": 32 << 20 }),
            "out-of-memory",
        ),
        ("print('x' * 200)", json!({ "output": 100 }), "over-budget"),
    ] {
        let item = json!({ "do": "run", "with": source, "limits": limits });
        assert_eq!(
            rig.run(solve(rig.probe.clone(), item))
                .await
                .ok()
                .output
                .to_value()[0],
            status
        );
    }
}
