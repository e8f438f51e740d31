//! Agents on the vendors' SDKs and on LangGraph, evolved through the bridge under each isolation.

use std::process::Command;

use coevo_testkit::{Answer, Request, Server, Vendor};
use serde_json::json;

use crate::project::{Project, checkout, isolations};

const TASK: &str = "goal = 'Give the status of the order.'
harness = 'agent.py'
verifier.kind = 'exact'
sandbox.kind = 'native'
grants.models = ['executor', 'cheap']
search = { method = 'best-of-n', budget = 1, check_items = 1 }

[data]
path = 'orders.csv'
inputs = ['question']
answer = 'status'
train = 1
validation = 2
test = 1
";

/// The executor looks the order up, and is brief only if it is told to be, which the policy does.
fn script(request: &Request) -> Answer {
    let last_word = request.last().rsplit(' ').next().unwrap();
    match request.model.as_str() {
        "policy" => "<<<<<<< SEARCH\nINSTRUCTIONS = \"Answer the customer.\"\n=======\n\
                     INSTRUCTIONS = \"Use one word.\"\n>>>>>>> REPLACE"
            .into(),
        "small" if request.body["response_format"]["json_schema"]["strict"] == true => {
            json!({"status": request.last()}).to_string().into()
        }
        _ if request.turn() == 0 => {
            let order: u64 = last_word.parse().unwrap();
            Answer::text("").tool_call("lookup", json!({"order": order}))
        }
        _ if request.body.to_string().contains("one word") => last_word.into(),
        _ => format!("It is {last_word}, I am told.").into(),
    }
}

/// Scores, caps, resumes and replays the agent in `file`. Its executor is `vendor`'s, which need
/// not be the one whose SDK it uses.
fn evolve(file: &str, package: &str, vendor: Vendor) {
    let import = format!("import importlib.util as u; exit(not u.find_spec('{package}'))");
    let found = Command::new("python3").args(["-c", &import]).status();
    if !found.is_ok_and(|status| status.success()) {
        return coevo_testkit::skip(format_args!("`{package}` is not installed"));
    }
    for isolation in isolations() {
        let server = Server::start(move |request| match request.model.as_str() {
            "executor" => vendor.answer(request, script),
            _ => script(request),
        });
        let project = Project::new();
        let source = std::fs::read(checkout().join("tests/programs/agents").join(file)).unwrap();
        let orders = "question,status\nWhere is 1,shipped\nWhere is 2,lost\n\
                      Where is 3,shipped\nWhere is 4,lost\n";
        let models = format!(
            "[models]\nexecutor = '{}'\npolicy = '{}'\ncheap = '{}'",
            vendor.model(&server, "executor"),
            server.openai("policy"),
            server.openai("small")
        );
        project.write("task/agent.py", source);
        project.write("task/orders.csv", orders);
        project.write("task/task.toml", format!("{TASK}{models}"));
        let task = format!("task --set sandbox.isolation={isolation}");

        let limited = project.json(&format!("eval {task} --split train --set limits.calls=1"));
        assert_eq!(limited["items"][0]["status"], "over-budget", "{limited}");
        assert_eq!(server.count(), 1);

        let capped = project.json(&format!("run {task} --out run --set caps.tokens=1000"));
        assert_eq!((&capped["status"], server.count()), (&json!("stopped"), 1));

        let result = project.json("resume run --set caps.tokens=1000000");
        assert_eq!(result["initial"]["test"], 0.0, "{result}");
        assert_eq!(result["best"]["test"], 1.0, "{result}");
        let roles = result["spend"]["roles"].as_object().unwrap().values();
        let paid: u64 = roles.map(|role| role["requests"].as_u64().unwrap()).sum();
        assert_eq!(paid as usize, server.count() - 1);
        let mut later_turns = server.requests_to("executor");
        later_turns.retain(|request| request.turn() > 0);
        assert!(later_turns.iter().all(Vendor::has_seals));

        drop(server);
        assert_eq!(project.json("replay run")["replay"]["same"], true);
    }
}

#[test]
fn an_agent_on_openais_sdk_is_evolved() {
    evolve("openai_agent.py", "openai", Vendor::Anthropic);
}

#[test]
fn an_agent_on_anthropics_sdk_is_evolved() {
    evolve("anthropic_agent.py", "anthropic", Vendor::Gemini);
}

#[test]
fn an_agent_on_langgraph_is_evolved() {
    evolve("langgraph_agent.py", "langgraph", Vendor::Anthropic);
}
