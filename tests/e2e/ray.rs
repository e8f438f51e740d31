//! Runs on a real Ray cluster, on loopback. `tests/peers/ray` installs Ray and runs them.

pub mod cluster;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use coevo_testkit::Server;

use crate::ladder;
use crate::project::{Project, checkout};
use cluster::{ADDRESS, Cluster};

/// The request with the second node's key during which that node is killed.
const FATAL: usize = 6;

#[test]
fn a_cluster_that_loses_a_node_gives_the_scores_of_a_local_run() {
    let Some(cluster) = Cluster::new() else {
        return;
    };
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

    let programs = project.path("");
    let _head = cluster.start_head("key-of-node-1", &programs);
    let second = cluster.start_second_node("key-of-node-2", &programs);

    let mut command = project.command(&format!("run {flags} --out spread --ray {ADDRESS}"));
    cluster.admit(&mut command, &programs);
    let spread = std::thread::scope(|scope| {
        let run = scope.spawn(|| project.finish(&mut command));
        cluster.wait_until("the second node's work", || {
            from_second.load(Ordering::SeqCst) >= FATAL || run.is_finished()
        });
        drop(second);
        run.join().unwrap()
    });
    assert_eq!(spread.code, 0, "{spread}\n{}", cluster.logs());
    let spread = spread.json();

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

/// `docs/slurm.sh` on one node, where `srun` is the script `srun`.
fn slurm_job(project: &Project, srun: &str) -> Command {
    let scontrol = r#"[ "$*" = "show hostnames node[1]" ] && echo 127.0.0.1"#;
    for (name, script) in [("scontrol", scontrol), ("srun", srun)] {
        project.write(name, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(project.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let inherited = std::env::var("PATH").unwrap();
    let mut job = Command::new("bash");
    job.arg(checkout().join("docs/slurm.sh"))
        .current_dir(project.path(""))
        .env(
            "PATH",
            format!("{}:{inherited}", project.path("").display()),
        )
        .env("SLURM_JOB_ID", "17")
        .env("SLURM_JOB_NODELIST", "node[1]")
        .env("SLURM_JOB_NUM_NODES", "1");
    job
}

#[test]
fn the_slurm_script_starts_ray_and_scores_on_it() {
    let Some(cluster) = Cluster::new() else {
        return;
    };
    let project = Project::new();
    let mut job = slurm_job(
        &project,
        r#"while [ "$1" != ray ]; do shift; done; exec "$@""#,
    );
    job.args(["eval", "circles"]);
    let mut job = cluster.spawn("job", cluster.admit(&mut job, &project.path("")));
    cluster.wait_until("the job's end", || job.child.try_wait().unwrap().is_some());
    assert!(job.child.wait().unwrap().success(), "{}", cluster.logs());
    assert!(job.output().contains("Score 1.86"), "{}", job.output());
}

#[test]
fn the_slurm_script_fails_where_ray_does_not_start() {
    let project = Project::new();
    // Ray's own command exits with 0 then.
    let mut job = slurm_job(&project, r#"echo "$@""#);
    project
        .finish(job.args(["eval", "circles"]))
        .exits(1)
        .says("ray symmetric-run --address 127.0.0.1:20017 --min-nodes 1 --")
        .says("Ray did not start");
}
