//! The library, driven with no command line.

mod environment;
mod recipes;
mod whole_run;

use std::fs;
use std::path::Path;

use coevo_run::task::Change;
use coevo_run::{Context, Task};
use coevo_testkit::{Server, stored_runs};

const HARNESS: &str = r#"import coevo

LEVEL = 0


def solve(item):
    # Only an edit, which adds a comment, makes it ask the executor.
    edited = "0  #" in open(__file__).read().splitlines()[2]
    return coevo.complete(f"{LEVEL} {item['n']}") if edited else "0"
"#;

/// A task in `folder` that any edit by [`stored_runs::script`] solves.
fn task(folder: &Path, server: &Server, changes: &[&str], context: &Context) -> Task {
    let data = stored_runs::inputs().join("numbers.jsonl");
    let settings = format!(
        r#"goal = "Double the number."
        harness = "harness.py"
        data = {{ path = {data:?}, inputs = ["n"], answer = "double" }}
        verifier.kind = "number"
        search = {{ budget = 6, stop_at_perfect = false }}
        models = {{ executor = "{}", policy = "{}" }}"#,
        server.openai("executor"),
        server.openai("policy"),
    );
    fs::write(folder.join("task.toml"), settings).unwrap();
    fs::write(folder.join("harness.py"), HARNESS).unwrap();
    Task::open(folder.to_str().unwrap(), &parse(changes), &context.defaults).unwrap()
}

fn parse(changes: &[impl AsRef<str>]) -> Vec<Change> {
    changes
        .iter()
        .map(|change| Change::parse(change.as_ref()).unwrap())
        .collect()
}
