//! Guests that are forked from one template share nothing through it.

use std::fs::{self, File};
use std::process::Stdio;

use coevo_core::Harness;
use coevo_core::abi::Status;
use coevo_sandbox::Settings;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::rig::{Check, Rig, call, find_scratch_file, sandboxes, solve, until};

macro_rules! on_templates {
    ($($test:ident),+ $(,)?) => { $(on!($test: bubblewrap landlock);)+ };
}

on_templates!(
    a_package_is_imported_once_and_no_guest_changes_it,
    a_template_holds_nothing_of_an_earlier_guest,
    a_neighbour_leaves_nothing_in_reach,
    a_forked_guest_has_no_more_than_a_cold_one,
    no_two_guests_share_random_state,
    a_package_that_would_be_shared_is_not_imported_ahead,
    a_guests_own_module_and_variables_come_first,
    a_guest_cannot_harm_its_template,
    solvers_get_few_templates,
    a_template_that_is_killed_is_made_again,
    no_child_outlives_a_forked_guest,
    no_forked_guest_outlives_coevo,
);

/// A package whose `MARK` differs each time that it is imported.
const MARKED: &str = "import os\nMARK = os.urandom(16).hex()\nKEPT = []";

/// Gives guests the package `heavy`, which a template may import.
fn install_heavy(rig: &mut Rig, source: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    rig.settings.preload = vec!["heavy".into()];
    rig.install(folder.path(), &[("heavy", source)]);
    folder
}

async fn output(rig: &Rig, source: &str) -> Value {
    rig.harness(source).await.ok().output.to_value()
}

async fn mark(rig: &Rig) -> Value {
    output(rig, "import heavy\ndef solve(item): return heavy.MARK").await
}

/// Calls a function of `guests/forked.py`.
async fn forked(rig: &Rig, function: &str, args: Value) -> Value {
    let program = call(include_str!("../guests/forked.py"), function, args);
    rig.run(program).await.ok().output.to_value()
}

async fn a_package_is_imported_once_and_no_guest_changes_it(mut rig: Rig) {
    let _environment = install_heavy(&mut rig, MARKED);
    let source = "import heavy, os, sys
def solve(item):
    found = [heavy.MARK, [*heavy.KEPT], 'left' in sys.modules, os.umask(0)]
    heavy.KEPT.append(1)
    sys.modules['left'] = heavy
    return found";
    let first = output(&rig, source).await;
    assert_eq!(first[1], json!([]));
    assert_eq!(output(&rig, source).await, first);

    rig.sandboxes = sandboxes(Settings {
        warm: Some(false),
        ..rig.settings.clone()
    });
    assert_ne!(mark(&rig).await, mark(&rig).await);
}

/// The secret passes through a guest in every way, and a later guest searches all of its memory.
async fn a_template_holds_nothing_of_an_earlier_guest(mut rig: Rig) {
    let _environment = install_heavy(&mut rig, MARKED);
    let secret = "an-answer-4f9c1d7e";
    let source = format!(
        "import coevo, heavy
def solve(item):
    print('{secret}', item)
    open('{secret}', 'w').write(coevo.complete('{secret}'))
    return [heavy.MARK, '{secret}']"
    );
    let code = Harness::single(&format!("{secret}.py"), &source);
    let earlier = rig.run(solve(code, json!({ "q": secret }))).await.ok();
    let mark = earlier.output.to_value()[0].take();
    rig.solver("import heavy\nprint(input())", secret)
        .await
        .ok();

    let searcher = format!(
        "{}\nimport heavy\ndef search(*args): return [heavy.MARK, search_memory(*args)]",
        include_str!("../guests/forked.py")
    );
    let backwards: String = secret.chars().rev().collect();
    // The equal marks show that these guests have the same template. The second is given the secret.
    for (planted, is_found) in [("", false), (secret, true)] {
        let outcome = rig
            .run(call(&searcher, "search", json!([backwards, planted])))
            .await;
        assert_eq!(outcome.ok().output.to_value(), json!([mark, is_found]));
    }
}

async fn a_neighbour_leaves_nothing_in_reach(rig: Rig) {
    let name = json!([format!("left-{}-{}", rig.target, std::process::id())]);
    let look = async { assert_eq!(forked(&rig, "look", name.clone()).await, json!([])) };
    let neighbour = forked(&rig, "leave", name.clone());
    // The neighbour finds its own leavings, which shows that the search works.
    let own = rig.while_model_waits(neighbour, look).await;
    let least = if rig.target == "bubblewrap" { 7 } else { 2 };
    assert!(own.as_array().unwrap().len() >= least, "{own}");
    assert_eq!(forked(&rig, "look", name).await, json!([]));
}

async fn a_forked_guest_has_no_more_than_a_cold_one(mut rig: Rig) {
    let mut warm = forked(&rig, "powers", json!([])).await;
    rig.sandboxes = sandboxes(Settings {
        warm: Some(false),
        ..rig.settings.clone()
    });
    let mut cold = forked(&rig, "powers", json!([])).await;
    assert_eq!(warm["is_forked"].take(), true);
    assert_eq!(cold["is_forked"].take(), false);
    assert_eq!(warm, cold);
    assert_eq!(warm["works"], json!([]));
    assert_eq!(warm["descriptors"], json!([0, 1, 2, 3]));
    assert_eq!(warm["capabilities"], json!([0, 0]));
}

async fn no_two_guests_share_random_state(mut rig: Rig) {
    rig.sandboxes = sandboxes(Settings {
        packages: vec!["numpy".into()],
        ..rig.settings.clone()
    });
    let source = "import sys
assert 'numpy.random' in sys.modules
import numpy, os, random, tempfile, uuid
def solve(item):
    name = os.path.basename(tempfile.mkdtemp())
    spawned = numpy.random.default_rng().random()
    return [random.random(), numpy.random.rand(), spawned, name, uuid.uuid4().hex]";
    assert_all_differ(output(&rig, source).await, output(&rig, source).await);

    let package = "import random\nOWN = random.Random()\nFIXED = random.Random(1)";
    let _environment = install_heavy(&mut rig, package);
    let own = "import heavy\ndef solve(item): return [heavy.OWN.random()]";
    assert_all_differ(output(&rig, own).await, output(&rig, own).await);
    let fixed = "import heavy, random
def solve(item): return heavy.FIXED.random() == random.Random(1).random()";
    assert_eq!(output(&rig, fixed).await, true);
}

#[track_caller]
fn assert_all_differ(first: Value, second: Value) {
    let mut pairs = (first.as_array().unwrap().iter()).zip(second.as_array().unwrap());
    assert!(pairs.all(|(a, b)| a != b), "{first} and {second}");
}

async fn a_package_that_would_be_shared_is_not_imported_ahead(mut rig: Rig) {
    for line in [
        "import mmap; SHARED = mmap.mmap(-1, 8)",
        "PIPE = os.pipe()",
        "import threading, time; threading.Thread(target=time.sleep, args=[9], daemon=True).start()",
        "import tempfile; CACHE = tempfile.mkdtemp()",
    ] {
        let _environment = install_heavy(&mut rig, &format!("{MARKED}\n{line}"));
        assert_ne!(mark(&rig).await, mark(&rig).await, "{line}");
    }
}

async fn a_guests_own_module_and_variables_come_first(mut rig: Rig) {
    let _environment = install_heavy(&mut rig, "import os\nMARK = os.environ.get('MODE')");
    assert_eq!(mark(&rig).await, Value::Null);
    let source = "import os
os.environ['MODE'] = 'fast'
import heavy
def solve(item): return heavy.MARK";
    assert_eq!(output(&rig, source).await, "fast");

    let source = "import heavy, heapq\ndef solve(item): return [heavy.MARK, heapq.MARK]";
    let mut code = Harness::single("harness.py", source);
    for name in ["heavy.py", "heapq.py"] {
        code.files.insert(name.into(), "MARK = 'own'".into());
    }
    let outcome = rig.run(solve(code, json!({}))).await.ok();
    assert_eq!(outcome.output.to_value(), json!(["own", "own"]));
}

async fn solvers_get_few_templates(mut rig: Rig) {
    let folder = tempfile::tempdir().unwrap();
    let names = ["a", "b", "c", "d", "e", "f"];
    rig.settings.preload = names.map(String::from).into();
    rig.install(folder.path(), &names.map(|name| (name, "")));
    let source = "import coevo
def solve(item):
    ask = 'import sys\\nprint(int({0!r} in sys.modules), end=str())\\nimport {0}'
    return ''.join(coevo.run(ask.format(name)).stdout for name in 'abcdefa')";
    assert_eq!(output(&rig, source).await, "1111101");
}

async fn a_guest_cannot_harm_its_template(mut rig: Rig) {
    let _environment = install_heavy(&mut rig, MARKED);
    let before = mark(&rig).await;
    let admitted = rig.sandboxes.receipt()["native"]["not_enforced"].to_string();
    if admitted.contains("signals") {
        return coevo_testkit::skip("this kernel's Landlock cannot stop signals");
    }
    // Under bubblewrap the parent is 0, and process 1 is the first of the guest's own namespace.
    let source = "import heavy, os, signal
def solve(item):
    parent = os.getppid() or 1
    for attempt in [
        lambda: open(f'/proc/{parent}/mem', 'r+b'),
        lambda: os.listdir(f'/proc/{parent}/root/'),
    ]:
        try: return str(attempt())
        except OSError: pass
    for number in [signal.SIGINT, signal.SIGSTOP, signal.SIGKILL]:
        try: os.kill(parent, number)
        except OSError: pass";
    assert_eq!(output(&rig, source).await, Value::Null);
    assert_eq!(mark(&rig).await, before);
}

/// The live process called `name`.
fn process_named(name: &str) -> Option<Pid> {
    let mut entries = fs::read_dir("/proc").unwrap().flatten();
    let entry = entries.find(|entry| {
        let stat = fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
        stat.contains(&format!("({name}) ")) && !stat.contains(") Z ")
    })?;
    Some(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

async fn a_template_that_is_killed_is_made_again(mut rig: Rig) {
    let name = format!("{:.4}-{}", rig.target, std::process::id());
    let set_name = format!("import ctypes; ctypes.CDLL(None).prctl(15, b'{name}')");
    let _environment = install_heavy(&mut rig, &format!("{MARKED}\n{set_name}"));
    let before = mark(&rig).await;
    // Its spares have the same name.
    until("the template's end", || {
        let found = process_named(&name);
        found
            .inspect(|&pid| {
                let _ = kill(pid, Signal::SIGKILL);
            })
            .is_none()
    })
    .await;
    // One of these finds the template gone, and starts cold.
    for _ in 0..4 {
        mark(&rig).await;
    }
    let after = mark(&rig).await;
    assert_ne!(after, before);
    assert_eq!(mark(&rig).await, after);
}

/// Runs `linger.py` for `seconds`, and tells the test where its folder is by the file `name`.
async fn linger(rig: &Rig, name: &str, seconds: u32) -> Status {
    let source = format!(
        "import sys\nassert 'coevo_runner.warm' in sys.modules\nsys.argv = ['', '{seconds}']\n{}",
        include_str!("../guests/linger.py")
    );
    let signal = format!("open('{name}', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)\n");
    let source = source.replace("time.sleep(float", &format!("{signal}time.sleep(float"));
    rig.solver(&source, "").await.status
}

/// Opens the file that the guest's child holds a lock on, and lets the guest go on.
async fn held_file(name: &str) -> File {
    until("the child's start", || find_scratch_file(name).is_some()).await;
    let path = find_scratch_file(name).unwrap();
    let held = File::open(path.with_file_name("held")).unwrap();
    assert!(held.try_lock().is_err());
    fs::write(path.with_file_name("go"), "").unwrap();
    held
}

async fn no_child_outlives_a_forked_guest(mut rig: Rig) {
    rig.limits.seconds = 3.0;
    for (seconds, expected) in [(0, Status::Ok), (100, Status::Timeout)] {
        let name = format!("lingers-{}-{}", rig.target, std::process::id());
        let (status, held) = tokio::join!(linger(&rig, &name, seconds), held_file(&name));
        assert_eq!(status, expected);
        until("the child's end", || held.try_lock().is_ok()).await;
    }
}

/// The test runs itself as a second process, which stands in for coevo and is killed.
async fn no_forked_guest_outlives_coevo(rig: Rig) {
    const NAME: &str = "CONFORMANCE_DOOMED_NAME";
    if let Ok(name) = std::env::var(NAME) {
        linger(&rig, &name, 100).await;
        return;
    }
    let name = format!("doomed-{}-{}", rig.target, std::process::id());
    let test = format!("warm::no_forked_guest_outlives_coevo::{}", rig.target);
    let mut coevo = std::process::Command::new(std::env::current_exe().unwrap());
    coevo.args(["--exact", &test]).stdout(Stdio::null());
    let mut coevo = coevo.env(NAME, &name).spawn().unwrap();
    let held = held_file(&name).await;
    coevo.kill().unwrap();
    coevo.wait().unwrap();
    until("the child's end", || held.try_lock().is_ok()).await;
}
