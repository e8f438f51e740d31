//! A task and scripted models on which every method has something to find.
//!
//! The harness tells the executor its `LEVEL`, and the executor is right more often at a higher
//! one. Each reply is a function of its request alone, so a run depends on nothing but its seed.

use coevo_core::gateway::Exchange;
use coevo_core::hash;
use coevo_core::service::journal::{Entry, Journal};
use coevo_journal::Store;
use coevo_search::record::Candidate;
use coevo_testkit::{Answer, Request, Server};

use crate::project::Project;

/// The items in each of the three splits.
pub const ITEMS: usize = 4;

const TASK: &str = r#"goal = "Double the number."
harness = "harness.py"

[data]
path = "numbers.jsonl"
inputs = ["n"]
answer = "double"
train = 4
validation = 4
test = 4

[verifier]
kind = "number"

# Four items are soon all right, and most tests need the search to go on.
[search]
stop_at_perfect = false
"#;

pub fn harness(level: u64) -> String {
    let block = format!("# EVOLVE-BLOCK-START\nLEVEL = {level}\n# EVOLVE-BLOCK-END");
    format!(
        "import coevo\n\n{block}\n\n\n\
         def solve(item):\n    return coevo.complete(f\"{{LEVEL}} {{item['n']}}\")\n"
    )
}

/// A reply that rewrites the harness. At level 100 it is always right.
pub fn rewrite(level: u64) -> String {
    format!("```python\n{}```", harness(level))
}

/// The task in `task/`, with the models `executor` and `policy` of `server`.
pub fn project(server: &Server) -> Project {
    project_with(&format!(
        "[models]\nexecutor = '{}'\npolicy = '{}'",
        server.openai("executor"),
        server.openai("policy")
    ))
}

/// The task in `task/`, with `more` at the end of its `task.toml`.
pub fn project_with(more: &str) -> Project {
    let project = Project::new();
    let records: String = (1..=3 * ITEMS)
        .map(|n| format!("{{\"n\": {n}, \"double\": {}}}\n", 2 * n))
        .collect();
    project.write("task/task.toml", format!("{TASK}\n{more}\n"));
    project
        .write("task/numbers.jsonl", records)
        .write("task/harness.py", harness(0));
    project
}

/// Gives every odd number a wrong answer. GEPA stops once its parents fail no training item.
pub fn spoil_answers(project: &Project) {
    let records: String = (1..=3 * ITEMS)
        .map(|n| format!("{{\"n\": {n}, \"double\": {}}}\n", 2 * n + n % 2))
        .collect();
    project.write("task/numbers.jsonl", records);
}

/// Whether `request` is the one by which coevo finds out if a server fails on all requests.
pub fn is_probe(request: &Request) -> bool {
    request.last() == "Say OK."
}

/// The executor's reply. Every other model gives an edit that also reads as advice or a reflection,
/// and now and then one that needs repair.
pub fn script(request: &Request) -> Answer {
    if is_probe(request) {
        return "OK".into();
    }
    let luck = hash::seed(0, &request.text());
    if request.model == "executor" {
        let numbers: Vec<u64> = request
            .last()
            .split(' ')
            .map(|number| number.parse().unwrap())
            .collect();
        return Answer::text(
            if luck % 100 < numbers[0] {
                2 * numbers[1]
            } else {
                0
            }
            .to_string(),
        );
    }
    let edit = if luck.is_multiple_of(7) {
        rewrite(1).replace("= 1", "= (")
    } else {
        rewrite(luck % 90)
    };
    let advice = format!("Idea: Try {}.\nChoice: 1\nExperiment: Do so.", luck % 50);
    Answer::text(format!(
        "{advice}\nAction: revise\nDirective: Try level {}.\n\n{edit}",
        luck % 1000
    ))
}

/// A server with the usual executor, and `policy` for every other model.
pub fn server_with<A: Into<Answer>>(
    policy: impl Fn(&Request) -> A + Send + Sync + 'static,
) -> Server {
    Server::start(move |request| {
        if request.model == "executor" {
            script(request)
        } else {
            policy(request).into()
        }
    })
}

/// A server with this `executor`, and the usual script for every other model.
pub fn server_with_executor(
    executor: impl Fn(&Request) -> Answer + Send + Sync + 'static,
) -> Server {
    Server::start(move |request| match request.model.as_str() {
        "executor" => executor(request),
        _ => script(request),
    })
}

/// Every entry of one kind in the journal of `run`.
pub fn stored<E: Entry + 'static>(project: &Project, run: &str) -> Vec<E> {
    let store: &dyn Journal = &Store::read_only(&project.path(run)).unwrap();
    store.all().unwrap().map(Result::unwrap).collect()
}

/// The candidates of `run`, without what had been spent by each, which depends on timing.
pub fn lineage(project: &Project, run: &str) -> Vec<Candidate> {
    let candidates = stored::<Candidate>(project, run).into_iter();
    candidates
        .map(|candidate| Candidate {
            spend: Default::default(),
            ..candidate
        })
        .collect()
}

/// The [text](Request::text) of each stored request to an endpoint.
pub fn stored_requests(project: &Project, run: &str) -> Vec<String> {
    let text = |exchange: Exchange| {
        exchange
            .request
            .messages
            .into_iter()
            .map(|m| m.content)
            .collect::<Vec<_>>()
            .join("\n")
    };
    stored::<Exchange>(project, run)
        .into_iter()
        .filter(|exchange| exchange.model.starts_with("openai/"))
        .map(text)
        .collect()
}
