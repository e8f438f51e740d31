//! A guest learns nothing of an item's hidden fields from its sandbox.
//!
//! Those fields come near a guest in three ways: tools and scorers hold them while they run, the
//! item's label seeds the guest, and the label also decides which replies are already stored.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use coevo_core::lock;
use serde_json::{Value, json};

use crate::rig::{Check, Rig, find_scratch_file};

on!(a_tools_fuel_does_not_move_the_clock: wasm);
on!(a_stored_reply_looks_like_a_new_one: wasm);
on!(python: the_label_shows_only_in_random_numbers);
on!(a_neighbours_folder_cannot_be_read: bubblewrap landlock cold_bubblewrap cold_landlock seatbelt);

async fn a_tools_fuel_does_not_move_the_clock(mut rig: Rig) {
    let source = "import coevo, time
def solve(item):
    coevo.tool('echo')
    return [time.monotonic_ns(), time.time_ns()]";
    let cheap = rig.harness(source).await.ok();
    rig.tool_fuel = 1_000_000_000;
    let costly = rig.harness(source).await.ok();
    assert_eq!(costly.output.to_value(), cheap.output.to_value());
    // The guest still pays for the tool.
    assert_eq!(costly.used.fuel, cheap.used.fuel + rig.tool_fuel);
}

async fn a_stored_reply_looks_like_a_new_one(mut rig: Rig) {
    let source = "import coevo, random, time
def solve(item):
    return [repr(coevo.chat('hello').usage), time.monotonic_ns(), random.random()]";
    rig.journal = Some(Arc::default());
    let new = rig.harness(source).await.ok();
    let stored = rig.harness(source).await.ok();
    assert_eq!(lock(&rig.model.requests).len(), 1);
    assert_eq!(stored.output.to_value(), new.output.to_value());
    assert_eq!(stored.used.fuel, new.used.fuel);
}

async fn the_label_shows_only_in_random_numbers(mut rig: Rig) {
    // A native guest's scratch folder has a random name, which is masked.
    let source = "import os, re, sys, time
def solve(item):
    seen = [dict(os.environ), sys.argv, sys.orig_argv if sys.version_info >= (3, 10) else []]
    seen += [sys.path, os.getcwd(), os.listdir(), __file__, hash('text')]
    if sys.platform == 'wasi':
        seen.append(time.time_ns())
    return re.sub(r'/coevo-guest-\\w+', '/coevo-guest-RANDOM', repr(seen))";
    let first = rig.harness(source).await.ok().output.to_value();
    rig.label = "another item";
    assert_eq!(rig.harness(source).await.ok().output.to_value(), first);
}

/// The neighbour stands in for a scorer, which has an answer in its folder while a harness runs.
async fn a_neighbours_folder_cannot_be_read(rig: Rig) {
    let name = format!("answer-{}-{}", rig.target, std::process::id());
    let neighbour = format!(
        "import coevo, pathlib
def solve(item):
    pathlib.Path('{name}').write_text('42')
    return coevo.complete('wait')"
    );
    let closed = rig.model.gate.write().await;
    let look = async {
        while lock(&rig.model.requests).is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let file = find_scratch_file(&name).unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "42");
        let read = rig
            .probe("read", file.to_str())
            .await
            .ok()
            .output
            .to_value();
        let list = format!(
            "import os
def solve(item):
    try: return os.listdir({})
    except OSError: return None",
            json!(file.parent())
        );
        let listed = rig.harness(&list).await.ok().output.to_value();
        drop(closed);
        assert!(read["refused"].is_string(), "{read}");
        assert_eq!(listed, Value::Null);
    };
    let (outcome, ()) = tokio::join!(rig.harness(&neighbour), look);
    outcome.ok();
}
