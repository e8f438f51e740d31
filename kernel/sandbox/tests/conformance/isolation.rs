//! What a guest cannot reach, checked against files and a listener that each test sets up.

use std::fs;
use std::net::TcpListener;

use serde_json::json;

use crate::rig::{Check, Rig};

on!(every target:
    a_host_file_cannot_be_read,
    a_host_file_cannot_be_written,
    a_listener_cannot_be_reached,
    the_environment_is_cleared,
    solvers_cannot_nest,
);
on!(python: nothing_carries_over_to_the_next_guest);

async fn a_host_file_cannot_be_read(rig: Rig) {
    let folder = tempfile::tempdir().unwrap();
    let answers = folder.path().join("answers.jsonl");
    fs::write(&answers, "42").unwrap();
    for path in [
        answers.to_str().unwrap(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"),
    ] {
        for path in [path.to_owned(), format!("../../../../../../..{path}")] {
            let output = rig.probe("read", path).await.ok().output.to_value();
            assert!(output["refused"].is_string(), "{output}");
        }
    }
}

async fn a_host_file_cannot_be_written(rig: Rig) {
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|name| folder.path().join(name));
    fs::write(&old, "kept").unwrap();
    for path in [&old, &new] {
        let output = rig
            .probe("write", path.to_str())
            .await
            .ok()
            .output
            .to_value();
        assert!(output["refused"].is_string(), "{output}");
    }
    assert_eq!(
        (fs::read_to_string(old).unwrap(), new.exists()),
        ("kept".into(), false)
    );
}

async fn a_listener_cannot_be_reached(rig: Rig) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let output = rig
        .probe("connect", listener.local_addr().unwrap().port())
        .await
        .ok()
        .output
        .to_value();
    assert!(output["refused"].is_string(), "{output}");
    assert_eq!(
        listener.accept().unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
}

async fn the_environment_is_cleared(rig: Rig) {
    // Cargo gives every test this variable.
    assert!(std::env::var_os("CARGO_MANIFEST_DIR").is_some());
    let seen = rig.probe("environment", ()).await.ok().output.to_value();
    assert!(!seen.to_string().contains("CARGO"), "{seen}");
    assert_ne!(seen["HOME"], json!(std::env::var("HOME").unwrap()));
}

async fn solvers_cannot_nest(rig: Rig) {
    for call in ["run('pass')", "complete('hello')", "tool('echo')"] {
        let source =
            format!("import coevo\ntry: coevo.{call}\nexcept coevo.Denied: print('denied')");
        assert_eq!(
            rig.probe("run", source).await.ok().output.to_value(),
            json!(["ok", "denied\n"])
        );
    }
}

async fn nothing_carries_over_to_the_next_guest(rig: Rig) {
    let source = "import builtins, os, tempfile
def solve(item):
    paths = ['left', tempfile.gettempdir() + '/left']
    found = [hasattr(builtins, 'left'), *map(os.path.exists, paths)]
    builtins.left = [open(path, 'w').close() for path in paths]
    return found";
    for _ in 0..3 {
        assert_eq!(
            rig.harness(source).await.ok().output.to_value(),
            json!([false, false, false])
        );
    }
}
