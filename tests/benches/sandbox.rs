//! What a fresh guest costs on each back end, beside `bwrap` and `python3` alone.
//!
//! After criterion's own rows it prints ratios. For those, the rows are run in turn, so that a
//! change in the machine's load affects them all alike.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use coevo_core::abi::Status;
use coevo_core::service::progress::Silent;
use coevo_core::service::sandbox::{Backend, Job, NoHost, Program, Sandbox};
use coevo_core::{Harness, Limits, Result};
use coevo_sandbox::{Isolation, Sandboxes, Settings, user_cache};
use criterion::Criterion;
use futures::StreamExt;
use serde_json::json;
use tokio::runtime::Runtime;

const TRIVIAL: &str = "def solve(item):\n    return item";
const WITH_NUMPY: &str = "import numpy\ndef solve(item):\n    return int(numpy.sum(item['sizes']))";
const PEER: &str = "bwrap + python3";
/// The peer of each row whose name also ends with `numpy`.
const NUMPY_PEER: &str = "bwrap + python3, numpy";

/// One line of the results.
struct Row<'a> {
    name: &'a str,
    /// Runs one guest.
    run: Box<dyn FnMut() + 'a>,
}

impl<'a> Row<'a> {
    fn new(name: &'a str, run: impl FnMut() + 'a) -> Self {
        Self {
            name,
            run: Box::new(run),
        }
    }
}

struct Guest {
    sandboxes: Arc<Sandboxes>,
    code: Arc<Harness>,
}

impl Guest {
    fn new(code: Harness, settings: Settings) -> Self {
        Self {
            sandboxes: Sandboxes::new(settings, user_cache(), 8, Arc::new(Silent)).unwrap(),
            code: Arc::new(code),
        }
    }

    async fn run(&self) -> Result<()> {
        let item = json!({ "sizes": [4, 6, 5], "capacity": 10 });
        let program = Program::Call {
            code: self.code.clone(),
            function: "solve".into(),
            args: vec![item.into()],
        };
        let job = Job {
            program,
            limits: Limits::default(),
            seed: 0,
            backend: None,
        };
        let outcome = self.sandboxes.run(job, Arc::new(NoHost)).await?;
        assert_eq!(outcome.status, Status::Ok, "{:?}", outcome.reason);
        Ok(())
    }
}

/// The same interpreter as native guests get, in about the least that bubblewrap can give it.
fn peer(source: &str) -> Option<Command> {
    let question = "import os, sys, sysconfig; print(os.path.realpath(sys._base_executable), \
        sys.base_prefix, sysconfig.get_path('purelib'), sep='\\n')";
    let answer = String::from_utf8(
        Command::new("python3")
            .args(["-c", question])
            .output()
            .ok()?
            .stdout,
    )
    .ok()?;
    let [python, prefix, packages] = Vec::from_iter(answer.lines()).try_into().ok()?;
    let mut bwrap = Command::new("bwrap");
    bwrap.args([
        "--unshare-all",
        "--die-with-parent",
        "--clearenv",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--tmpfs",
        "/tmp",
    ]);
    for folder in ["/usr", "/lib", "/lib64", prefix, packages] {
        bwrap.args(["--ro-bind-try", folder, folder]);
    }
    // coevo's guests have these too. Without the second, numpy would start a thread for each core.
    bwrap.args(["--setenv", "PYTHONPATH", packages]);
    bwrap.args(["--setenv", "OPENBLAS_NUM_THREADS", "1"]);
    bwrap.args([python, "-S", "-c", source]);
    bwrap.status().ok()?.success().then_some(bwrap)
}

fn main() {
    let runtime = &Runtime::new().unwrap();
    let python = |source: &str| Harness::single("harness.py", source);
    let rust = Harness::read(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("../../harness-templates/rust/harness"),
    );
    let in_wasm = |name: &str, code| (name.to_owned(), Guest::new(code, Settings::default()));
    let mut guests = vec![
        in_wasm("wasm, Python", python(TRIVIAL)),
        in_wasm(
            "wasm, Python, 30 lines",
            python(include_str!("sandbox_guest.py")),
        ),
        in_wasm("wasm, Rust", rust.unwrap()),
    ];
    for isolation in [
        Isolation::Bubblewrap,
        Isolation::Landlock,
        Isolation::Seatbelt,
    ] {
        for (suffix, source, is_warm) in [
            ("", TRIVIAL, true),
            (", cold", TRIVIAL, false),
            (", numpy", WITH_NUMPY, true),
            (", cold, numpy", WITH_NUMPY, false),
        ] {
            let settings = Settings {
                kind: Backend::Native,
                isolation: Some(isolation),
                warm: Some(is_warm),
                ..Settings::default()
            };
            guests.push((
                format!("{isolation}{suffix}"),
                Guest::new(python(source), settings),
            ));
        }
    }
    guests.retain(|(name, guest)| match runtime.block_on(guest.run()) {
        Ok(()) => true,
        Err(error) => {
            eprintln!("SKIPPED {name}: {}", error.cause);
            false
        }
    });

    let mut rows: Vec<Row> = Vec::new();
    for (name, source) in [(PEER, TRIVIAL), (NUMPY_PEER, WITH_NUMPY)] {
        match peer(source) {
            Some(mut peer) => rows.push(Row::new(name, move || {
                assert!(peer.status().unwrap().success())
            })),
            None => eprintln!("SKIPPED {name}: it does not run here"),
        }
    }
    for (name, guest) in &guests {
        rows.push(Row::new(name, move || {
            runtime.block_on(guest.run()).unwrap()
        }));
    }

    let criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(200));
    let mut criterion = criterion
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    for Row { name, run } in &mut rows {
        criterion.bench_function(&format!("fresh guest/{name}"), |bencher| {
            bencher.iter(&mut *run)
        });
    }
    if std::env::args().any(|argument| argument == "--bench") {
        compare(&mut rows);
        for (name, guest) in &guests {
            let rate = throughput(runtime, guest);
            println!("{name:28}{rate:8.0} a second, 8 in flight");
        }
    }
}

/// Prints the median time of each row, and how it compares with its peer.
fn compare(rows: &mut [Row]) {
    let mut times = vec![Vec::new(); rows.len()];
    for _ in 0..20 {
        for (row, times) in rows.iter_mut().zip(&mut times) {
            for _ in 0..5 {
                let start = Instant::now();
                (row.run)();
                times.push(start.elapsed());
            }
        }
    }
    let mut medians = HashMap::new();
    for (row, mut times) in rows.iter().zip(times) {
        times.sort();
        medians.insert(row.name, times[times.len() / 2].as_secs_f64());
    }
    let median = |name: &str| medians.get(name).copied().unwrap_or(f64::NAN);
    for Row { name, .. } in rows.iter() {
        let seconds = median(name);
        let peer = if name.ends_with("numpy") {
            NUMPY_PEER
        } else {
            PEER
        };
        let speed = median(peer) / seconds;
        let milliseconds = 1e3 * seconds;
        println!("{name:28}{milliseconds:8.2} ms {speed:6.1} times its peer's speed");
    }
}

/// How many guests end in a second, with 8 in flight.
fn throughput(runtime: &Runtime, guest: &Guest) -> f64 {
    let start = Instant::now();
    let runs = futures::stream::repeat(())
        .take_while(|()| std::future::ready(start.elapsed() < Duration::from_secs(2)));
    let count = runtime.block_on(
        runs.map(|()| async { guest.run().await.unwrap() })
            .buffer_unordered(8)
            .count(),
    );
    count as f64 / start.elapsed().as_secs_f64()
}
