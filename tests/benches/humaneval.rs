//! Times `coevo eval` on HumanEval's reference solutions, and compares that with running each one
//! in a `bwrap` and `python3` process of its own. Both ways use every core.

#[allow(dead_code)]
#[path = "../e2e/project.rs"]
mod project;

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;

use project::Project;
use serde_json::Value;

const REPEATS: usize = 7;
const BWRAP_ARGUMENTS: &str = "--unshare-all --die-with-parent --clearenv --ro-bind /usr /usr \
    --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp \
    /usr/bin/python3 -I -S -c";

fn main() {
    let Some(data) = coevo_testkit::real_data("humaneval/HumanEval.jsonl.gz") else {
        return;
    };
    let programs = read_programs(&data);
    let project = Project::new();
    let line = format!(
        "eval humaneval --data '{}' --split all --reference",
        data.display()
    );
    let run_in_coevo = || assert_eq!(project.json(&line)["score"], 1.0);

    // The first run fills the cache, so it is not timed.
    run_in_coevo();
    let mut coevo_times = Vec::new();
    let mut bwrap_times = Vec::new();
    for _ in 0..REPEATS {
        coevo_times.push(milliseconds(run_in_coevo));
        bwrap_times.push(milliseconds(|| run_in_bwrap(&programs)));
    }
    let coevo = median(coevo_times);
    let bwrap = median(bwrap_times);
    println!(
        "{} problems: coevo {coevo:.0} ms, bwrap and python3 {bwrap:.0} ms, ratio {:.1}",
        programs.len(),
        bwrap / coevo
    );
}

/// For each problem, a program that runs its tests on its reference solution.
fn read_programs(data: &Path) -> Vec<String> {
    let file = flate2::read::GzDecoder::new(File::open(data).unwrap());
    let program = |line: &str| {
        let record: Value = serde_json::from_str(line).unwrap();
        let field = |name: &str| record[name].as_str().unwrap();
        format!(
            "{}{}\n{}\ncheck({})",
            field("prompt"),
            field("canonical_solution"),
            field("test"),
            field("entry_point")
        )
    };
    std::io::read_to_string(file)
        .unwrap()
        .lines()
        .map(program)
        .collect()
}

fn run_in_bwrap(programs: &[String]) {
    let queue = Mutex::new(programs.iter());
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some(program) = next() {
            let mut bwrap = Command::new("bwrap");
            bwrap.args(BWRAP_ARGUMENTS.split(' ')).arg(program);
            assert!(bwrap.status().unwrap().success());
        }
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(work);
        }
    });
}

fn milliseconds(work: impl Fn()) -> f64 {
    let started = Instant::now();
    work();
    1000.0 * started.elapsed().as_secs_f64()
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
