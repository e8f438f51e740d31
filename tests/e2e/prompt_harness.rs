//! Harnesses that are mostly text: a bare prompt, text files with blocks, and a task's `files`.

use coevo_testkit::{Request, Server};
use serde_json::json;

use crate::ladder;
use crate::project::Project;

const PROMPT: &str =
    "Reply with a number.\n<!-- EVOLVE-BLOCK-START -->\nHalve it.\n<!-- EVOLVE-BLOCK-END -->\n";

/// The executor does as it is told, and the policy tells it the right thing.
fn script(request: &Request) -> String {
    if request.model == "policy" {
        return "<<<<<<< SEARCH\nHalve it.\n=======\nDouble it.\n>>>>>>> REPLACE".into();
    }
    let number: u64 = request.last().parse().unwrap();
    let factor = u64::from(request.text().contains("Double it."));
    (2 * factor * number).to_string()
}

fn set_harness(project: &Project, lines: &str) {
    let task = project.read("task/task.toml");
    let task = task.replace("harness = \"harness.py\"", lines);
    project.write("task/task.toml", task);
    std::fs::remove_file(project.path("task/harness.py")).unwrap();
}

#[test]
fn a_prompt_is_evolved_and_its_markers_reach_only_the_policy() {
    let server = Server::start(script);
    let project = ladder::project(&server);
    set_harness(&project, "harness = 'prompt.md'");
    project.write("task/prompt.md", PROMPT.replace('\n', "\r\n"));
    let plan = project.json("run task --dry-run");
    assert!(
        plan["environment"]
            .as_str()
            .unwrap()
            .contains("is a prompt")
    );

    let result = project.json("run task --out run --method best-of-n --budget 1");
    assert_eq!(result["gain"]["mean"], 1.0);
    assert!(
        project
            .read("run/best/prompt.md")
            .contains("START -->\r\nDouble it.")
    );
    let sent = server.requests_to("executor").remove(0).messages.remove(0);
    assert_eq!(
        sent,
        ("system".into(), "Reply with a number.\nHalve it.".into())
    );
    let shown = server.requests_to("policy")[0].text();
    assert!(shown.replace('\r', "").contains(PROMPT), "{shown}");
    let replay = &project.json("replay run")["replay"];
    assert_eq!(
        (&replay["same"], &replay["reused"]),
        (&json!(true), &json!(0))
    );
}

#[test]
fn the_policy_is_not_sent_the_corpus_and_the_executor_no_marker() {
    let server = Server::start(script);
    let project = ladder::project(&server);
    set_harness(
        &project,
        "harness = 'agent'\nfiles = ['agent/corpus/', 'shared/faq.txt']",
    );
    let agent = "import coevo\ndef solve(item):\n    \
        assert open('corpus/a.txt').read() == open('shared/faq.txt').read()\n    \
        return coevo.complete(str(item['n']), system=open('prompt.md').read())\n";
    project.write("task/agent/support.py", agent);
    project.write("task/agent/prompt.md", PROMPT);
    project.write("task/agent/corpus/a.txt", "CORPUS TEXT");
    project.write("task/shared/faq.txt", "CORPUS TEXT");
    let search = "--method best-of-n --budget 1 --set 'search.editable=[\"prompt.md\"]'";
    assert_eq!(
        project.json(&format!("run task --out run {search}"))["best"]["test"],
        1.0
    );
    for request in server.requests() {
        assert!(!request.text().contains("CORPUS TEXT"));
        assert_eq!(
            request.text().contains("EVOLVE-BLOCK"),
            request.model == "policy"
        );
    }
    assert_eq!(project.json("eval task --harness run")["score"], 1.0);
    assert_eq!(project.json("replay run")["replay"]["same"], true);

    project.write("task/shared/faq.txt", "Changed.");
    project
        .run("resume run")
        .exits(2)
        .says("`files` are not what");
    let link = project.path("task/agent/corpus/innocent");
    std::os::unix::fs::symlink(project.path("task/numbers.jsonl"), link).unwrap();
    project
        .run("eval task")
        .exits(2)
        .says("could read the answers");
}

#[test]
fn a_role_of_the_tasks_own_must_be_granted() {
    let server = Server::start(|request| request.model.clone());
    let project = ladder::project(&server);
    let harness = "import coevo\ndef solve(item): return coevo.complete('x', model='cheap')";
    project.write("task/harness.py", harness);
    let define = format!("eval task --set models.cheap={}", server.openai("small"));
    let grant = "--set 'grants.models=[\"cheap\"]'";
    project
        .run(&define)
        .exits(2)
        .says("list it in `grants.models`");
    project
        .run(&format!("eval task {grant}"))
        .exits(2)
        .says("unknown role `cheap`");
    let scored = project.json(&format!("{define} {grant}"));
    assert_eq!(scored["items"][0]["output"], "small");
    assert_eq!(scored["spend"]["roles"]["cheap"]["requests"], ladder::ITEMS);
}
