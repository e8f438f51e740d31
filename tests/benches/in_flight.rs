//! 256 Python items in flight against an endpoint that takes 1 s a reply: the time of the whole
//! `coevo eval` process over the ideal time, and its peak proportional set size (Linux only).
//! The last row has generous caps, under which each request reserves its worst cost.

#[allow(dead_code)]
#[path = "../e2e/project.rs"]
mod project;

use std::process::Stdio;
use std::time::{Duration, Instant};

use coevo_testkit::{Answer, Server};
use project::Project;

const IN_FLIGHT: usize = 256;
const REPLY: Duration = Duration::from_secs(1);
const REPEATS: usize = 3;
const CAPS: &str = "--set models.executor.prices={input=0.5,output=2} --set caps.dollars=20 \
                    --set caps.tokens=5000000";

const TASK: &str = r#"goal = "Repeat the number."
harness = "harness.py"
data = { path = "numbers.jsonl", inputs = ["n"], answer = "same" }
verifier = { kind = "number" }
"#;

fn main() {
    println!("items  caps  in flight  ideal s  median s  ratio  worst ratio  peak MB");
    for (waves, caps) in [(1, ""), (4, ""), (4, CAPS)] {
        let project = Project::new();
        let items = waves * IN_FLIGHT;
        let records: String = (0..items)
            .map(|n| format!("{{\"n\": {n}, \"same\": {n}}}\n"))
            .collect();
        project
            .write("task/task.toml", TASK)
            .write("task/numbers.jsonl", records);
        project.write(
            "task/harness.py",
            "import coevo\n\ndef solve(item):\n    return coevo.complete(str(item['n']))\n",
        );
        let server = Server::start(|request| Answer::text(request.last()).after(REPLY));
        let line = format!(
            "eval task --split all --workers {IN_FLIGHT} --executor {} {caps}",
            server.openai("m")
        );
        // This also fills the cache.
        assert_eq!(project.json(&line)["score"], 1.0);
        let megabytes = peak_bytes(&project, &line)
            .map_or("unknown".into(), |bytes| (bytes / 1_000_000).to_string());

        let mut seconds: Vec<_> = (0..REPEATS).map(|_| seconds(&project, &line)).collect();
        seconds.sort_by(f64::total_cmp);
        let ideal = waves as f64 * REPLY.as_secs_f64();
        let median = seconds[REPEATS / 2];
        let worst = seconds[REPEATS - 1];
        let peak = server.peak();
        let ratio = median / ideal;
        let worst = worst / ideal;
        let capped = if caps.is_empty() { "no" } else { "yes" };
        println!(
            "{items:5}  {capped:>4}  {peak:9}  {ideal:7.2}  {median:8.2}  {ratio:5.2}  \
             {worst:11.2}  {megabytes:>7}"
        );
    }
}

fn seconds(project: &Project, line: &str) -> f64 {
    let started = Instant::now();
    project.run(line).exits(0);
    started.elapsed().as_secs_f64()
}

/// Reading a process's size walks its page tables and slows it, so this run is not timed.
fn peak_bytes(project: &Project, line: &str) -> Option<u64> {
    let mut child = project
        .command(line)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut peak = None;
    while child.try_wait().unwrap().is_none() {
        peak = peak.max(proportional_set_size(child.id()));
        std::thread::sleep(Duration::from_millis(50));
    }
    assert!(child.wait().unwrap().success());
    peak
}

fn proportional_set_size(process: u32) -> Option<u64> {
    let rollup = std::fs::read_to_string(format!("/proc/{process}/smaps_rollup")).ok()?;
    let kibibytes = rollup
        .lines()
        .find_map(|line| line.strip_prefix("Pss:"))?
        .trim()
        .strip_suffix(" kB")?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
