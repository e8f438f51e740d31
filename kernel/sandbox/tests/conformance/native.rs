//! What only a native guest can try: children, signals, descriptors and installed programs.

use std::fs::{self, File};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::service::sandbox::{Backend, Command, NoHost, Outcome, Program, Sandbox};
use coevo_core::{ErrorKind, Harness};
use coevo_sandbox::{Isolation, Settings};
use coevo_testkit::skip;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::rig::{Check, Rig, job, load, sandboxes, until};

on!(native:
    children_count_against_every_limit,
    a_child_that_is_starting_takes_no_memory,
    descriptors_and_files_are_limited,
    nothing_else_of_the_host_is_in_reach,
    threads_can_make_host_calls,
    neighbours_do_not_use_up_a_guests_time,
    a_command_has_its_folders_and_nothing_else,
    installed_runtimes_fit_the_default_limits,
    a_virtual_environment_brings_its_packages,
    listed_packages_are_installed,
);
// Seatbelt cannot keep a child in its group, and its receipt says so.
on!(no_child_outlives_its_guest: bubblewrap landlock);
on!(no_child_outlives_coevo: bubblewrap landlock);
on!(a_childs_group_can_be_killed: bubblewrap landlock cold_bubblewrap cold_landlock);
on!(a_child_in_a_new_session_still_counts: bubblewrap landlock cold_bubblewrap);
// Landlock has no `/dev/shm`.
on!(a_pool_of_processes_works: bubblewrap seatbelt);
on!(a_pool_that_cannot_work_says_why: landlock cold_landlock);

async fn call(rig: &Rig, function: &str, args: Value) -> Outcome {
    let code = Harness::single("processes.py", include_str!("../guests/processes.py")).into();
    rig.run(Program::Call {
        code,
        function: function.into(),
        args: serde_json::from_value(args).unwrap(),
    })
    .await
}

fn command(argv: &[&str], folder: Option<&Path>) -> Command {
    Command {
        argv: argv.iter().map(|&word| word.into()).collect(),
        folder: folder.map(Into::into),
        ..Command::default()
    }
}

async fn a_child_that_is_starting_takes_no_memory(mut rig: Rig) {
    rig.limits.memory = 200 << 20;
    let source = "import mimetypes, subprocess
def solve(item):
    held = b'x' * (120 << 20)
    for _ in range(300): subprocess.run(['true'])
    return mimetypes.guess_type('a.png')[0]";
    assert_eq!(
        rig.harness(source).await.ok().output.to_value(),
        "image/png"
    );
}

async fn children_count_against_every_limit(mut rig: Rig) {
    rig.limits.memory = 100 << 20;
    let hold = "import time; x = b'x' * (40 << 20); time.sleep(60)";
    call(&rig, "children", json!([hold, 4]))
        .await
        .ends(Status::OutOfMemory, "");
    // Pages that children share with their parent count once.
    call(&rig, "fork", json!([4, 40 << 20])).await.ok();
    rig.limits.memory = 4 << 30;
    call(&rig, "fork", json!([600]))
        .await
        .ends(Status::OverBudget, "512 processes");
    rig.limits.fuel = 400_000_000;
    call(&rig, "children", json!(["while True: pass", 2]))
        .await
        .ends(Status::OutOfFuel, "");
    call(&rig, "relay", json!([]))
        .await
        .ends(Status::OutOfFuel, "");
}

async fn descriptors_and_files_are_limited(rig: Rig) {
    assert_eq!(
        call(&rig, "limits", json!([])).await.ok().output.to_value(),
        json!([1024, 1 << 20, 1024])
    );
    // Under Landlock, each level costs a walk up the whole path.
    call(
        &rig,
        "burrow",
        json!([if rig.target == "bubblewrap" {
            20_000
        } else {
            100
        }]),
    )
    .await
    .ok();
    rig.harness("import os; os.write(3, b'junk\\n')")
        .await
        .ends(Status::Error, "descriptor 3");
}

async fn nothing_else_of_the_host_is_in_reach(rig: Rig) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("answers");
    let address = folder.path().join("socket");
    fs::write(&file, "42").unwrap();
    let listener = UnixDatagram::bind(&address).unwrap();
    listener.set_nonblocking(true).unwrap();
    let state = || {
        fs::metadata(&file)
            .map(|it| (it.len(), it.permissions(), it.modified().unwrap()))
            .unwrap()
    };
    let before = state();
    let worked = call(&rig, "meddle", json!([file, std::process::id(), address]))
        .await
        .ok()
        .output
        .to_value();

    // Landlock's filter answers `utime` without doing it.
    let admitted = rig.sandboxes.receipt()["native"]["not_enforced"].to_string();
    let is_harmless =
        |name: &Value| name == "utime" || (name == "signal" && admitted.contains("signals"));
    assert!(
        worked.as_array().unwrap().iter().all(is_harmless),
        "{worked}"
    );
    assert_eq!(state(), before);
    assert!(listener.recv(&mut [0]).is_err());
}

async fn threads_can_make_host_calls(rig: Rig) {
    assert_eq!(
        call(&rig, "threads", json!([]))
            .await
            .ok()
            .output
            .to_value(),
        json!(["A", "B", "C", "D", "E", "F", "G", "H"])
    );
}

const POOL: &str = "from concurrent.futures import ProcessPoolExecutor
def solve(item):
    with ProcessPoolExecutor(2) as pool:
        return list(pool.map(abs, [-1, -2]))";

async fn a_pool_of_processes_works(rig: Rig) {
    let output = rig.harness(POOL).await.ok().output.to_value();
    assert_eq!(output, json!([1, 2]));
}

async fn a_pool_that_cannot_work_says_why(rig: Rig) {
    let outcome = rig.harness(POOL).await;
    outcome.ends(Status::Error, "need /dev/shm");
}

/// The pipe closes only once the child and the grandchild have both died.
async fn a_childs_group_can_be_killed(rig: Rig) {
    let source = "import os, signal, subprocess
def killed(group_of, script='sleep 100 & echo; wait', **options):
    child = subprocess.Popen(['sh', '-c', script], stdout=-1, **options)
    child.stdout.readline()
    os.killpg(group_of(child.pid), signal.SIGKILL)
    child.communicate(timeout=20)
    return child.returncode
def solve(item):
    return [
        killed(os.getpgid, start_new_session=True),
        killed(int, preexec_fn=os.setsid),
        killed(os.getpgid, preexec_fn=os.setpgrp),
        killed(os.getsid, '(sleep 100 &); echo; sleep 100', start_new_session=True),
    ]";
    let output = rig.harness(source).await.ok().output.to_value();
    assert_eq!(output, json!([-9, -9, -9, -9]));
}

async fn a_child_in_a_new_session_still_counts(mut rig: Rig) {
    rig.limits.memory = 100 << 20;
    let source = "import os, time
def solve(item):
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            os.setsid()
            time.sleep(0.1)
            held = b'x' * (200 << 20)
            time.sleep(60)
        os._exit(0)
    time.sleep(30)";
    rig.harness(source).await.ends(Status::OutOfMemory, "");
}

async fn neighbours_do_not_use_up_a_guests_time(mut rig: Rig) {
    rig.limits.fuel = 150_000_000;
    rig.limits.seconds = 0.8;
    for outcome in join_all((0..20).map(|_| rig.solver("while True: pass", ""))).await {
        outcome.ends(Status::OutOfFuel, "");
    }
}

fn linger(folder: &Path, seconds: &str) -> Program {
    Program::Command(command(
        &[
            "python",
            "-S",
            "-c",
            include_str!("../guests/linger.py"),
            seconds,
        ],
        Some(folder),
    ))
}

async fn child_starts(folder: &Path) {
    until("the child's start", || folder.join("started").exists()).await;
}

async fn child_ends(folder: &Path) {
    fs::remove_dir(folder.join("started")).unwrap();
    until("the child's end", || {
        File::open(folder.join("held")).unwrap().try_lock().is_ok()
    })
    .await;
}

async fn no_child_outlives_its_guest(mut rig: Rig) {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    rig.run(linger(folder, "0")).await.ok();
    child_ends(folder).await;

    tokio::select! {
        outcome = rig.run(linger(folder, "100")) => panic!("{outcome:?}"),
        () = child_starts(folder) => child_ends(folder).await,
    }

    rig.limits.seconds = 1.0;
    rig.run(linger(folder, "100"))
        .await
        .ends(Status::Timeout, "");
    child_ends(folder).await;
}

/// The test runs itself as a second process, which stands in for coevo and is killed.
async fn no_child_outlives_coevo(rig: Rig) {
    const FOLDER: &str = "CONFORMANCE_DOOMED_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        rig.run(linger(folder.as_ref(), "100")).await;
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut coevo = std::process::Command::new(std::env::current_exe().unwrap());
    coevo
        .args([
            "--exact",
            &format!("native::no_child_outlives_coevo::{}", rig.target),
        ])
        .stdout(Stdio::null());
    let mut coevo = coevo
        .env(FOLDER, folder.path())
        .env("TMPDIR", folder.path())
        .spawn()
        .unwrap();
    child_starts(folder.path()).await;
    coevo.kill().unwrap();
    coevo.wait().unwrap();
    child_ends(folder.path()).await;
}

async fn a_command_has_its_folders_and_nothing_else(rig: Rig) {
    let [folder, toolchain] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let tool = toolchain.path().join("tool");
    fs::write(&tool, "tool ").unwrap();
    let script =
        "cat \"$TOOL\" - > made; echo broken > \"$TOOL\"; echo x > \"$TMPDIR/x\" && exit 7";
    let outcome = rig.run(Program::Command(Command {
        env: [("TOOL".into(), tool.to_str().unwrap().into())].into(),
        stdin: "input".into(),
        readable: vec![toolchain.path().into()],
        ..command(&["sh", "-c", script], Some(folder.path()))
    }));
    let Outcome { status, output, .. } = outcome.await;
    assert_eq!((status, output.get()), (Status::Error, Some(7)));
    assert_eq!(
        fs::read_to_string(folder.path().join("made")).unwrap(),
        "tool input"
    );
    assert_eq!(fs::read_to_string(tool).unwrap(), "tool ");

    for _ in 0..2 {
        rig.run(Program::Command(command(
            &["chmod", "600", "."],
            Some(folder.path()),
        )))
        .await
        .ok();
    }
    rig.run(Program::Command(command(&["true"], Some(folder.path()))))
        .await
        .ok();

    let run = |argv| {
        rig.sandboxes
            .run(job(Program::Command(command(argv, None))), Arc::new(NoHost))
    };
    assert_eq!(
        run(&["./never-built"]).await.unwrap().output.to_value(),
        127
    );
    run(&["echo", "\0"])
        .await
        .unwrap()
        .ends(Status::Error, "NUL");
    assert_eq!(
        run(&["not-installed"]).await.unwrap_err().kind,
        ErrorKind::Input
    );
}

async fn installed_runtimes_fit_the_default_limits(rig: Rig) {
    for (program, file, source, script) in [
        (
            "java",
            "A.java",
            "class A { public static void main(String[] a) { System.out.println(42); } }",
            "java A.java",
        ),
        ("node", "a.js", "console.log(42)", "node a.js"),
        (
            "cc",
            "a.c",
            "#include <stdio.h>\nint main() { puts(\"42\"); }",
            "cc a.c && ./a.out",
        ),
        ("chmod", "a", "echo 42", "chmod +x a && ./a"),
        (
            "git",
            "a",
            "42\n",
            "git init -q && git add a && git show :a",
        ),
    ] {
        if !Path::new("/usr/bin").join(program).exists() || cfg!(target_os = "macos") {
            skip(format_args!("`/usr/bin/{program}` is absent, or is a stub"));
            continue;
        }
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(file), source).unwrap();
        assert_eq!(
            rig.run(Program::Command(command(
                &["sh", "-c", script],
                Some(folder.path())
            )))
            .await
            .ok()
            .stdout,
            "42\n"
        );
    }
}

async fn a_virtual_environment_brings_its_packages(mut rig: Rig) {
    // The environment is the project's own folder, as `python -m venv .` makes it.
    let project = tempfile::tempdir().unwrap();
    rig.install(project.path(), &[("mine", "print('mine')")]);
    fs::write(project.path().join("answers"), "42").unwrap();
    let source = "import mine, subprocess, sys; sys.stdout.flush(); \
        subprocess.run([sys.executable, '-c', 'import mine'])";
    assert_eq!(rig.solver(source, "").await.ok().stdout, "mine\nmine\n");
    assert_eq!(
        rig.run(Program::Command(command(&["python", "-m", "mine"], None)))
            .await
            .ok()
            .stdout,
        "mine\n"
    );
    rig.solver(
        &format!("open({})", json!(project.path().join("answers"))),
        "",
    )
    .await
    .ends(Status::Error, "answers");
}

async fn listed_packages_are_installed(mut rig: Rig) {
    let settings = Settings {
        packages: vec!["numpy".into()],
        ..rig.settings.clone()
    };
    rig.sandboxes = sandboxes(settings.clone());
    let source = "import os; os.environ['OPENBLAS_NUM_THREADS'] = '8'; import numpy as np
def solve(item):
    product = np.ones((500, 500)) @ np.ones((500, 500))
    return [np.int64(1), np.bool_(True), product[:1, :2]]";
    assert_eq!(
        rig.harness(source).await.ok().output.to_value(),
        json!([1, true, [[500.0, 500.0]]])
    );
    let receipt = &rig.sandboxes.receipt()["native"];
    assert!(
        receipt["isolation"] == rig.target
            && receipt["packages"][0]
                .as_str()
                .unwrap()
                .starts_with("numpy-")
    );

    // A harness in WebAssembly can run its solvers on them.
    rig.sandboxes = sandboxes(Settings {
        kind: Backend::Wasm,
        solvers: Some(Backend::Native),
        ..settings
    });
    assert_eq!(
        rig.probe("run", "import numpy; print(numpy.arange(4).sum())")
            .await
            .ok()
            .output
            .to_value(),
        json!(["ok", "6\n"])
    );
}

#[tokio::test]
async fn a_setting_that_cannot_be_met_runs_nothing() {
    let native = Settings {
        kind: Backend::Native,
        ..Settings::default()
    };
    let absent = if cfg!(target_os = "linux") {
        Isolation::Seatbelt
    } else {
        Isolation::Landlock
    };
    for (settings, words) in [
        (
            Settings {
                isolation: Some(absent),
                ..native.clone()
            },
            "has no native sandbox",
        ),
        (
            Settings {
                python: Some("/no/python".into()),
                ..native.clone()
            },
            "`sandbox.python`",
        ),
        (
            Settings {
                packages: vec!["--index-url=x".into()],
                ..native.clone()
            },
            "is not a package's name",
        ),
        (
            Settings {
                runner: Some(file!().into()),
                ..Settings::default()
            },
            "`sandbox.runner`",
        ),
        (
            Settings {
                runner: Some("Cargo.toml".into()),
                ..Settings::default()
            },
            "not the Python runner of this release",
        ),
    ] {
        let load = load(Harness::single("harness.py", ""));
        let error = sandboxes(settings)
            .run(job(load), Arc::new(NoHost))
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(words) || error.contains("has no native sandbox"),
            "{error}"
        );
    }
}
