//! A task with lopsided labels, whose harnesses call no model: one ticket in five is urgent.

use coevo_testkit::Server;
use serde_json::json;

use crate::project::Project;

/// Rules for which tickets are urgent. The first finds all of them, and twice as many that are not.
pub const EAGER: &str = "n % 5 < 3";
pub const NEVER: &str = "False";
pub const RIGHT: &str = "n % 5 == 0";

const TASK: &str = r#"goal = "Say whether a ticket is urgent."
harness = "harness.py"
verifier.kind = "choice"
search.method = "best-of-n"

[data]
path = "tickets.jsonl"
inputs = ["n"]
answer = "label"
stratify = "kind"
train = 10
validation = 20
test = 20
"#;

pub fn harness(rule: &str) -> String {
    format!("def solve(item):\n    n = item['n']\n    return 'urgent' if {rule} else 'usual'\n")
}

/// A policy that always proposes `rule`.
pub fn proposing(rule: &'static str) -> Server {
    Server::start(move |_| format!("```python\n{}```", harness(rule)))
}

/// The task in `task/`, with the [`EAGER`] harness. Each split has each value of `n % 5` equally often.
pub fn project(policy: &Server) -> Project {
    let record = |n: usize| {
        let label = if n.is_multiple_of(5) {
            "urgent"
        } else {
            "usual"
        };
        let ticket =
            json!({"id": format!("support-ticket-{n:04}"), "n": n, "kind": n % 5, "label": label});
        format!("{ticket}\n")
    };
    let project = Project::new();
    project.write(
        "task/tickets.jsonl",
        (0..50).map(record).collect::<String>(),
    );
    project.write("task/harness.py", harness(EAGER));
    let models = format!("[models]\npolicy = '{}'", policy.openai("policy"));
    project.write("task/task.toml", format!("{TASK}\n{models}\n"));
    project
}
