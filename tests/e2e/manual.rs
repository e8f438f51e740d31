//! The tutorial and `coevo.live`, as the manual gives them, against a scripted server.

use std::path::Path;
use std::process::Command;

use coevo_testkit::{Answer, Request, Server};

use crate::project::{Project, Ran, checkout};

/// The fenced blocks of one language in a page.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks
        .filter_map(|block| block.strip_prefix(&format!("{language}\n")))
        .map(Into::into)
        .collect()
}

fn python(project: &Project, code: &str) -> Ran {
    let ours = Path::new(env!("CARGO_BIN_EXE_coevo")).parent().unwrap();
    let mut command = Command::new("python3");
    command
        .args(["-B", "-c", code])
        .current_dir(project.path(""))
        .env("PYTHONPATH", checkout().join("guest-sdk/python"));
    project.finish(command.env(
        "PATH",
        format!("{}:{}", ours.display(), std::env::var("PATH").unwrap()),
    ))
}

/// An executor that is right only when it is told to be careful, and a policy that tells it so.
fn support_desk(request: &Request) -> String {
    let text = request.text();
    match request.model.as_str() {
        "small" if text.contains("Be careful") && text.contains("charged") => "billing".into(),
        "small" => "bug".into(),
        _ => "<<<<<<< SEARCH\ndef solve(item: dict[str, Any]) -> str:\n=======\n\
            INSTRUCTION += \" Be careful.\"\n\n\n\
              def solve(item: dict[str, Any]) -> str:\n>>>>>>> REPLACE"
            .into(),
    }
}

#[test]
fn the_tutorial_takes_a_spreadsheet_to_an_evolved_harness() {
    let project = Project::new();
    let server = Server::start(support_desk);
    let url = server.openai("m").replace("openai/m@", "");
    let page = std::fs::read_to_string(checkout().join("docs/tutorial.md"))
        .unwrap()
        .replace("http://127.0.0.1:8000/v1", &url);
    let rows = (0..60).map(|n| {
        // No harness gets these right, so the run does not end at a perfect score.
        if n % 3 == 0 {
            format!("Invoice {n} is wrong,billing\n")
        } else if n % 2 == 0 {
            format!("I was charged {n} times,billing\n")
        } else {
            format!("Page {n} is blank,bug\n")
        }
    });
    project.write(
        "tickets.csv",
        blocks(&page, "csv").concat() + &rows.collect::<String>(),
    );

    for line in blocks(&page, "sh").concat().lines() {
        project.run(line.strip_prefix("coevo ").unwrap()).exits(0);
        if line.starts_with("coevo new") {
            let written = project.read("tickets/task.toml");
            let (kept, _) = written.split_once("[models]").unwrap();
            project.write(
                "tickets/task.toml",
                format!("{kept}{}", blocks(&page, "toml").concat()),
            );
        }
    }
    let result = project.json("report runs/tickets-1");
    assert!(
        result["best"]["test"].as_f64() > result["initial"]["test"].as_f64(),
        "{result}"
    );
    assert_eq!(
        python(&project, &blocks(&page, "python").concat())
            .exits(0)
            .stdout,
        "billing\nbilling\n"
    );
}

#[test]
fn a_live_harness_has_threads_solvers_and_tools_and_outlives_an_outage() {
    let server = Server::start(|request| match request.last() {
        "down" => Answer::error(401, "no"),
        text => Answer::text(text.to_uppercase()),
    });
    let code = r#"
from concurrent.futures import ThreadPoolExecutor
import coevo
from coevo.live import Unavailable, connect

with connect("MODEL", tools={"add": lambda a, b: a + b}):
    print(*ThreadPoolExecutor(3).map(coevo.complete, "abc"),
          *coevo.complete_many(["d", "e"]), coevo.tool("add", a=1, b=2))
    print(coevo.run("import os; print(os.path.exists('/etc/passwd'))").stdout, end="")
    for call in (lambda: coevo.complete("down"),
                 lambda: coevo.complete("x", model="policy"),
                 lambda: coevo.tool("rm")):
        try:
            call()
        except (Unavailable, coevo.Denied) as error:
            print(type(error).__name__)
    print(coevo.complete("up"))
connect("MODEL", settings={"limits": {"secnods": 1}})
"#;
    let ran = python(&Project::new(), &code.replace("MODEL", &server.openai("m")))
        .exits(1)
        .says("did you mean `seconds`?");
    assert_eq!(
        ran.stdout,
        "A B C D E 3\nFalse\nUnavailable\nDenied\nDenied\nUP\n"
    );
}
