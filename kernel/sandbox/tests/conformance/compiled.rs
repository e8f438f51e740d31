//! Compiled guests: Rust from source, components, and WASI commands.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use coevo_core::Harness;
use coevo_core::abi::{self, Status};
use coevo_core::service::sandbox::Program;
use coevo_sandbox::{Settings, describe_abi, inspect};
use serde_json::json;

use crate::rig::{Check, Rig, load, sandboxes, solve, tree};

on!(a_guest_of_the_first_release_still_runs: rust);
on!(a_panic_or_a_wrong_item_says_why: rust);
on!(the_compiler_is_confined_and_its_errors_come_back: rust);
on!(wasi_commands_run_as_solvers: rust);
on!(what_is_no_harness_is_refused: wasm);

async fn a_guest_of_the_first_release_still_runs(rig: Rig) {
    let outcome = rig
        .run(solve(
            tree("tests/fixtures/guest-1.0"),
            json!({ "four": 4 }),
        ))
        .await;
    assert_eq!(
        outcome.ok().output.to_value(),
        json!(["ONE", "TWO", "three", { "four": 4 }, true])
    );
}

async fn a_panic_or_a_wrong_item_says_why(rig: Rig) {
    rig.probe("panic", ())
        .await
        .ends(Status::Error, "on purpose");
    rig.run(solve(rig.probe.clone(), json!({ "with": 1 })))
        .await
        .ends(Status::Error, "missing field `do`");
}

async fn the_compiler_is_confined_and_its_errors_come_back(mut rig: Rig) {
    let template = tree("harness-templates/rust/harness");
    let item = json!({ "sizes": [4, 6, 5], "capacity": 10 });
    assert_eq!(
        rig.run(solve(template.clone(), item))
            .await
            .ok()
            .output
            .to_value(),
        json!([[0, 1], [2]])
    );

    let answers = tempfile::NamedTempFile::new().unwrap();
    let mut peeking = template.clone();
    peeking.insert(
        "src/lib.rs".into(),
        format!("pub const A: &str = include_str!({:?});", answers.path()).into(),
    );
    let peeking = Arc::new(peeking);
    let isolations = if cfg!(target_os = "linux") {
        &["bubblewrap", "landlock"][..]
    } else {
        &["seatbelt"]
    };
    for isolation in isolations {
        let Some(native) = Rig::on(isolation).await else {
            continue;
        };
        rig.sandboxes = sandboxes(Settings {
            isolation: native.settings.isolation,
            ..Settings::default()
        });
        let outcome = rig
            .run(load(peeking.clone()))
            .await
            .ends(Status::Error, "error: couldn't read");
        assert!(outcome.reason.unwrap().contains("src/lib.rs:1"));
    }
}

/// `solver.rs` as a preview 2 component.
fn component() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("solver.wasm");
    let flags = std::env::var("CARGO_TARGET_WASM32_WASIP2_RUSTFLAGS").unwrap_or_default();
    let mut rustc = Command::new("rustc");
    rustc
        .args(["--target", "wasm32-wasip2", "-Cstrip=symbols", "-o"])
        .arg(&output)
        .args(flags.split_whitespace());
    assert!(
        rustc
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guests/solver.rs"))
            .status()
            .unwrap()
            .success()
    );
    std::fs::read(output).unwrap()
}

/// A preview 1 module that sleeps for a day, and then prints the sixth byte of its monotonic clock.
fn module(library: &str) -> Vec<u8> {
    let sized =
        |bytes: &[u8]| [&[bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat();
    let section = |id: u8, entries: &[&[u8]]| {
        [
            vec![id],
            sized(&[vec![entries.len() as u8], entries.concat()].concat()),
        ]
        .concat()
    };
    let import = |name: &str, signature: u8| {
        [
            sized(library.as_bytes()),
            sized(name.as_bytes()),
            vec![0, signature],
        ]
        .concat()
    };
    // The encodings of `i32`, `i64`, `i32.const`, `call` and `drop`.
    let int = 0x7f;
    let long = 0x7e;
    let constant = 0x41;
    let call = 0x10;
    let drop = 0x1a;
    // At 0 is a subscription to the monotonic clock. The clock is read to 56, and the iovec at 48
    // points into it.
    let mut data = [0; 56];
    data[16] = 1; // The clock's id.
    data[48] = 61; // The iovec's address.
    data[52] = 1; // Its length.
    data[24..32].copy_from_slice(&86_400_000_000_000_u64.to_le_bytes());
    let body = [
        &[0][..],
        &[
            constant, 0, constant, 0x80, 1, constant, 1, constant, 0xc0, 1, call, 0, drop,
        ],
        &[constant, 1, 0x42, 0, constant, 56, call, 1, drop],
        &[
            constant, 1, constant, 48, constant, 1, constant, 0xc0, 1, call, 2, drop, 0x0b,
        ],
    ];
    [
        b"\0asm\x01\0\0\0".to_vec(),
        section(
            1,
            &[
                &[0x60, 4, int, int, int, int, 1, int],
                &[0x60, 3, int, long, int, 1, int],
                &[0x60, 0, 0],
            ],
        ),
        section(
            2,
            &[
                &import("poll_oneoff", 0),
                &import("clock_time_get", 1),
                &import("fd_write", 0),
            ],
        ),
        section(3, &[&[2]]),
        section(5, &[&[0, 1]]),
        section(7, &[b"\x06memory\x02\x00", b"\x06_start\x00\x03"]),
        section(10, &[&sized(&body.concat())]),
        section(
            11,
            &[&[&[0, constant, 0, 0x0b][..], &sized(&data)].concat()],
        ),
    ]
    .concat()
}

fn wasi(command: &[u8], stdin: &str) -> Program {
    let files = [("data/a.txt".into(), "given".into())].into();
    Program::Solver {
        source: BASE64_STANDARD.encode(command),
        language: "wasi".into(),
        stdin: stdin.into(),
        files,
    }
}

async fn wasi_commands_run_as_solvers(mut rig: Rig) {
    let component = component();
    let module = module("wasi_snapshot_preview1");
    assert_eq!(
        rig.run(wasi(&component, "30")).await.ok().stdout,
        "30 given true\n"
    );
    rig.run(wasi(&component, "61"))
        .await
        .ends(Status::Timeout, "");
    rig.run(wasi(&component, "x"))
        .await
        .ends(Status::Error, "panicked");
    rig.run(wasi(&module, "")).await.ends(Status::Timeout, "");
    rig.limits.seconds = 1e6;
    // A day is 0x4e94914f0000 nanoseconds, and 0x4e is `N`.
    assert_eq!(rig.run(wasi(&module, "")).await.ok().stdout, "N");

    let inspection = inspect(&component).unwrap();
    assert!(
        inspection.admitted
            && inspection
                .imports
                .iter()
                .all(|name| name.starts_with("wasi:")),
        "{inspection:?}"
    );
}

async fn what_is_no_harness_is_refused(rig: Rig) {
    let stranger = module("elsewhere");
    for (bytes, words) in [
        (&b"(module)"[..], "not a WebAssembly binary"),
        (&stranger, "a harness is a component"),
        (b"\0asm\x0d\0\x01\0", "`solve`"),
        (b"\0asm\x0d\0\x01\0\xff", "refused"),
    ] {
        let mut code = Harness {
            entry: "harness.wasm".into(),
            ..Harness::default()
        };
        code.insert(code.entry.clone(), bytes.into());
        rig.run(load(code)).await.ends(Status::Error, words);
    }
    rig.run(wasi(&stranger, ""))
        .await
        .ends(Status::Error, "elsewhere");

    let inspection = inspect(&stranger).unwrap();
    assert_eq!(
        (&*inspection.imports[0], inspection.admitted),
        ("elsewhere.poll_oneoff", false)
    );
    assert!(inspect(b"text").is_err());
}

#[test]
fn the_abi_is_described_whole_and_has_only_grown() {
    assert!(describe_abi().starts_with(abi::WIT) && describe_abi().contains("wasi:sockets"));
    let code = |wit: &'static str| {
        wit.lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with("//"))
    };
    let mut current = code(abi::WIT);
    for line in code(include_str!(
        "../../../../tests/fixtures/guest-1.0/wit/host.wit"
    ))
    .skip(1)
    {
        assert!(current.any(|now| now == line), "`{line}` has changed");
    }
}
