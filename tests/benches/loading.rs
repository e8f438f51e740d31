//! Reading, checking and splitting data: 100,000 records over 10,000, and a 1 GB LiveCodeBench
//! file.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use coevo_core::service::progress::Silent;
use coevo_verifiers::{AnswerFields, DataSettings, Task, VerifierSettings};
use serde_json::json;

fn seconds(kind: &str, data: DataSettings) -> f64 {
    let verifier = VerifierSettings {
        kind: kind.into(),
        ..VerifierSettings::default()
    };
    let started = Instant::now();
    coevo_verifiers::load(
        Task {
            data,
            verifier,
            ..Task::default()
        },
        &Silent,
    )
    .unwrap();
    started.elapsed().as_secs_f64()
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    // First, while the process's peak size is still its own.
    large_file(&folder.path().join("test.jsonl"));

    println!("format  10,000 ms  100,000 ms  ratio");
    for format in ["jsonl", "csv"] {
        let [few, many] = [10_000, 100_000].map(|count| {
            let line = |n: usize| match (
                format,
                format!("What is {n} and {n} more, in a question of a usual length?"),
            ) {
                ("csv", question) => format!("\"{question}\",{}\n", 2 * n),
                (_, question) => format!("{}\n", json!({"question": question, "answer": 2 * n})),
            };
            let path = folder.path().join(format!("d.{format}"));
            let header = if format == "csv" {
                "question,answer\n"
            } else {
                ""
            };
            fs::write(
                &path,
                header.to_owned() + &(0..count).map(line).collect::<String>(),
            )
            .unwrap();
            let inputs = vec!["question".into()];
            let answer = Some(AnswerFields::One("answer".into()));
            let data = DataSettings {
                path: Some(path),
                inputs,
                answer,
                ..DataSettings::default()
            };
            let mut times = [(); 7].map(|()| seconds("number", data.clone()));
            times.sort_by(f64::total_cmp);
            1000.0 * times[3]
        });
        println!("{format:6}  {few:9.1}  {many:10.1}  {:5.1}", many / few);
    }
}

/// 200 problems with 5 MB of private tests each.
fn large_file(path: &Path) {
    let tests = json!([{"input": "1 2 3 4 5 ".repeat(500_000), "output": "15"}]).to_string();
    let mut file = BufWriter::new(File::create(path).unwrap());
    for id in 0..200 {
        let record = json!({
            "question_id": id, "question_content": "Add them.", "starter_code": "",
            "difficulty": "easy",
            "public_test_cases": "[]", "private_test_cases": tests,
        });
        writeln!(file, "{record}").unwrap();
    }
    drop(file);
    let seconds = seconds(
        "livecodebench",
        DataSettings {
            path: Some(path.into()),
            ..DataSettings::default()
        },
    );
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap_or("unknown")
        .trim();
    println!(
        "LiveCodeBench, {} MB: {seconds:.1} s, peak memory {peak}",
        path.metadata().unwrap().len() / 1_000_000
    );
    fs::remove_file(path).unwrap();
}
