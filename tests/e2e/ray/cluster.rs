//! A real Ray cluster on loopback, which contacts no other address.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use coevo_core::text;
use coevo_testkit::skip;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

/// Nothing else listens in the tests' network namespace, so the ports can be fixed.
pub const ADDRESS: &str = "127.0.0.1:6379";
const PATIENCE: Duration = Duration::from_secs(240);
/// The most bytes of each log that a failure shows.
const LOG_BYTES: usize = 3000;

/// `ray`, for a node that joins a head. With clusters turned off, Ray refuses that. With them on,
/// it replaces 127.0.0.1 by the address that has a route to a public name server. So they are
/// turned on in this one process, where that search is replaced.
const RAY_THAT_JOINS: &str = "\
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda address=None: '127.0.0.1'
main()";

pub struct Cluster {
    /// Ray's home and temporary folder. Its path is short, because Ray's sockets are below it.
    scratch: TempDir,
}

impl Cluster {
    /// A cluster with no node yet. Outside `tests/peers/ray` the test is skipped instead.
    pub fn new() -> Option<Self> {
        if std::env::var_os("COEVO_TEST_RAY").is_none() {
            skip("Ray is started only by `tests/peers/ray`");
            return None;
        }
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        assert!(
            routes.lines().nth(1).is_none(),
            "Ray must have only loopback, and there are routes:\n{routes}"
        );
        let scratch = tempfile::tempdir_in("/tmp").unwrap();
        // Without this file, the head asks cloud metadata servers where it runs, even when its
        // usage statistics are off.
        fs::write(scratch.path().join("ray_bootstrap_config.yaml"), "{}").unwrap();
        Some(Self { scratch })
    }

    /// Makes `command` a part of the cluster, with the coevo under test and `programs` on its PATH.
    pub fn admit<'a>(&self, command: &'a mut Command, programs: &Path) -> &'a mut Command {
        let ours = Path::new(env!("CARGO_BIN_EXE_coevo")).parent().unwrap();
        let inherited = std::env::var("PATH").unwrap();
        let path = format!("{}:{}:{inherited}", programs.display(), ours.display());
        command
            .env("PATH", path)
            .env("COEVO_CACHE", coevo_sandbox::user_cache())
            .env("HOME", self.scratch.path())
            .env("RAY_TMPDIR", self.scratch.path())
            .env("PYTHONUNBUFFERED", "1")
            // On Linux too, this keeps Ray on loopback.
            .env("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
            .env("RAY_USAGE_STATS_ENABLED", "0")
            // The head would otherwise report to Ray's makers that its statistics are off.
            .env("RAY_USAGE_STATS_REPORT_URL", "nowhere")
            .env("RAY_AUTH_MODE", "token")
            .env("RAY_AUTH_TOKEN", "the-token-of-this-test")
    }

    /// Starts the head, whose `NODE_KEY` is `key`.
    pub fn start_head(&self, key: &str, programs: &Path) -> Process {
        let mut ray = Command::new("ray");
        ray.args(["start", "--head", "--include-dashboard=false"]);
        self.start_node("head", ray, key, programs)
    }

    pub fn start_second_node(&self, key: &str, programs: &Path) -> Process {
        let mut ray = Command::new("python3");
        ray.args(["-c", RAY_THAT_JOINS, "start", "--address", ADDRESS]);
        // These would otherwise be the head's ports.
        ray.args(["--min-worker-port=21000", "--max-worker-port=21999"]);
        ray.arg("--dashboard-agent-listen-port=0");
        self.start_node("second-node", ray, key, programs)
    }

    fn start_node(&self, name: &str, mut ray: Command, key: &str, programs: &Path) -> Process {
        ray.args(["--block", "--num-cpus=1", "--object-store-memory=80000000"]);
        self.admit(&mut ray, programs).env("NODE_KEY", key);
        let mut node = self.spawn(name, &mut ray);
        self.wait_until(&format!("the start of the {name}"), || {
            if let Some(status) = node.child.try_wait().unwrap() {
                panic!("the {name} ended with {status}\n{}", self.logs());
            }
            node.output().contains("Ray runtime started")
        });
        node
    }

    /// Starts `command`, and keeps its output under `name`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        let log = self.scratch.path().join(format!("{name}.out"));
        let file = File::create(&log).unwrap();
        command.stdout(file.try_clone().unwrap()).stderr(file);
        let child = command.process_group(0).spawn().unwrap();
        Process { child, log }
    }

    pub fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds() {
            let is_late = Instant::now() > deadline;
            assert!(!is_late, "{what} never happened\n{}", self.logs());
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// What the nodes printed, and the output and errors of the servers that they started.
    pub fn logs(&self) -> String {
        let mut shown = String::new();
        for folder in ["", "ray/session_latest/logs"] {
            let entries = fs::read_dir(self.scratch.path().join(folder));
            for entry in entries.into_iter().flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                let log = fs::read_to_string(entry.path()).unwrap_or_default();
                if (name.ends_with(".out") || name.ends_with(".err")) && !log.is_empty() {
                    shown += &format!("--- {name}\n{}\n", text::cut(&log, LOG_BYTES));
                }
            }
        }
        shown
    }
}

/// A process, which is killed with all that it started when it is dropped.
pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This fails only where all of them have ended already.
        let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
        self.child.wait().unwrap();
    }
}
