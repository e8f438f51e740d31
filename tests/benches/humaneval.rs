//! Checking HumanEval's reference solutions: the whole `coevo eval` process, beside one `bwrap` and
//! `python3` process for each problem. Both sides use every core.

#[allow(dead_code)]
#[path = "../e2e/project.rs"]
mod project;

use std::fs::File;
use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;

use project::Project;
use serde_json::Value;

const REPEATS: usize = 7;
const BWRAP: &str = "--unshare-all --die-with-parent --clearenv --ro-bind /usr /usr --ro-bind-try /lib /lib \
    --ro-bind-try /lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp /usr/bin/python3 -I -S -c";

fn main() {
    let Some(data) = coevo_testkit::real_data("humaneval/HumanEval.jsonl.gz") else {
        return;
    };
    let records =
        std::io::read_to_string(flate2::read::GzDecoder::new(File::open(&data).unwrap())).unwrap();
    let program = |line: &str| {
        let record: Value = serde_json::from_str(line).unwrap();
        let [prompt, solution, test, name] =
            ["prompt", "canonical_solution", "test", "entry_point"]
                .map(|field| record[field].as_str().unwrap());
        format!("{prompt}{solution}\n{test}\ncheck({name})")
    };
    let programs: Vec<_> = records.lines().map(program).collect();
    let (project, cores) = (
        Project::new(),
        std::thread::available_parallelism().unwrap().get(),
    );
    let line = format!(
        "eval humaneval --data '{}' --split all --reference",
        data.display()
    );

    let ours = || assert_eq!(project.json(&line)["score"], 1.0);
    let theirs = || {
        let queue = Mutex::new(programs.iter());
        let next = || queue.lock().unwrap().next();
        let work = || {
            while let Some(program) = next() {
                assert!(
                    Command::new("bwrap")
                        .args(BWRAP.split(' '))
                        .arg(program)
                        .status()
                        .unwrap()
                        .success()
                );
            }
        };
        std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    };
    // This also fills the cache.
    ours();
    let rounds = [(); REPEATS].map(|()| [milliseconds(&ours), milliseconds(&theirs)]);
    let [ours, theirs] = [0, 1].map(|side| {
        let mut times = rounds.map(|round| round[side]);
        times.sort_by(f64::total_cmp);
        times[REPEATS / 2]
    });
    println!(
        "{} problems: coevo {ours:.0} ms, bwrap and python3 {theirs:.0} ms, ratio {:.1}",
        programs.len(),
        theirs / ours
    );
}

fn milliseconds(work: &dyn Fn()) -> f64 {
    let started = Instant::now();
    work();
    1000.0 * started.elapsed().as_secs_f64()
}
