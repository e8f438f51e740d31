//! A run on a real Ray cluster of two nodes, on loopback. `tests/peers/ray` installs Ray and runs
//! it.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use coevo_testkit::{Server, skip};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::ladder;
use crate::project::Project;

/// Keeps Ray on loopback and from reporting on its use, and gives the cluster a token of its own.
const CLUSTER: [(&str, &str); 4] = [
    ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"),
    ("RAY_USAGE_STATS_ENABLED", "0"),
    ("RAY_AUTH_MODE", "token"),
    ("RAY_AUTH_TOKEN", "the-token-of-this-test"),
];
/// The request with the second node's key during which that node is killed.
const FATAL: usize = 6;

/// A node, which is killed when it is dropped.
struct Node(Child);

impl Node {
    fn start(key: &str, flags: &[String]) -> Self {
        let ours = Path::new(env!("CARGO_BIN_EXE_coevo")).parent().unwrap();
        let path = format!("{}:{}", ours.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("ray");
        command
            .args([
                "start",
                "--block",
                "--num-cpus=1",
                "--object-store-memory=80000000",
            ])
            .args(flags);
        command
            .envs(CLUSTER)
            .env("PATH", path)
            .env("NODE_KEY", key)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // A second node needs clusters turned on, and then its address is what keeps it on
        // loopback.
        if flags
            .iter()
            .any(|flag| flag.starts_with("--node-ip-address"))
        {
            command.env(CLUSTER[0].0, "1");
        }
        Self(command.process_group(0).spawn().unwrap())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGKILL).unwrap();
        self.0.wait().unwrap();
    }
}

fn python(code: &str) -> bool {
    let mut command = Command::new("python3");
    command
        .args(["-c", code])
        .envs(CLUSTER)
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(240);
    while !holds() {
        assert!(Instant::now() < deadline, "{what} never happened");
        std::thread::sleep(Duration::from_millis(200));
    }
}

#[test]
fn a_cluster_that_loses_a_node_gives_the_scores_of_a_local_run() {
    if !python("import ray") {
        return skip("`python3` has no `ray` package");
    }
    let from_second = Arc::new(AtomicUsize::new(0));
    let counted = from_second.clone();
    let server = Server::start(move |request| {
        let is_fatal = request.key() == Some("key-of-node-2")
            && counted.fetch_add(1, Ordering::SeqCst) + 1 == FATAL;
        if is_fatal {
            ladder::script(request).held()
        } else {
            ladder::script(request)
        }
    });
    let project = ladder::project(&server);
    let flags = "task --budget 12 --set models.executor.api_key_env=NODE_KEY --json";
    let local = project.finish(
        project
            .command(&format!("run {flags} --out local"))
            .env("NODE_KEY", "key-of-driver"),
    );
    let local = local.exits(0).json();

    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let address = format!("127.0.0.1:{port}");
    let scratch = tempfile::tempdir_in("/tmp").unwrap();
    let head = [
        "--head",
        "--include-dashboard=false",
        &format!("--port={port}"),
        &format!("--temp-dir={}", scratch.path().display()),
    ];
    let _first = Node::start("key-of-node-1", &head.map(String::from));
    wait_until("the head's start", || {
        std::net::TcpStream::connect(&address).is_ok()
    });
    let second = Node::start(
        "key-of-node-2",
        &[
            format!("--address={address}"),
            "--node-ip-address=127.0.0.2".into(),
        ],
    );
    let both = format!(
        "import ray; from ray.util import placement_group; ray.init('{address}'); \
         assert placement_group([{{'CPU': 1}}] * 2).wait(120)"
    );
    assert!(python(&both), "the second node never joined");

    let mut command = project.command(&format!("run {flags} --out spread --ray {address}"));
    let spread = std::thread::scope(|scope| {
        let run = scope.spawn(|| project.finish(command.envs(CLUSTER)));
        wait_until("the second node's work", || {
            from_second.load(Ordering::SeqCst) >= FATAL || run.is_finished()
        });
        drop(second);
        run.join().unwrap().exits(0).json()
    });

    assert!(from_second.load(Ordering::SeqCst) >= FATAL);
    assert_eq!(
        ladder::lineage(&project, "spread"),
        ladder::lineage(&project, "local")
    );
    for key in ["status", "initial", "best", "gain"] {
        assert_eq!(spread[key], local[key], "{key}");
    }
    assert_eq!(spread["spend"]["roles"], local["spend"]["roles"]);
    assert_eq!(project.json("replay spread")["replay"]["same"], true);
}

#[test]
fn without_ray_the_flag_is_refused_and_leaves_no_run() {
    let project = Project::new();
    project.write("no_ray/ray.py", "raise ImportError");
    let mut command = project.command("run intents --ray auto --out run");
    project
        .finish(command.env("PYTHONPATH", project.path("no_ray")))
        .exits(2)
        .says("no `ray` package");
    assert!(!project.path("run").exists());
}
