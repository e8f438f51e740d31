//! `coevo new --data` makes a task that runs, and on which a model that knows the answers scores 1.

use std::fs;

use coevo_testkit::{Request, Server};
use serde_json::json;

use crate::project::Project;

fn file(header: &str, record: impl Fn(usize) -> String) -> String {
    let records = (0..12).map(|n| record(n) + "\n");
    format!("{header}{}", records.collect::<String>())
}

/// The number after the `#` of a record's input.
fn number_in(request: &Request) -> usize {
    let (_, rest) = request.last().split_once('#').unwrap();
    rest.split(' ').next().unwrap().parse().unwrap()
}

fn team(n: usize) -> &'static str {
    ["sales", "legal"][n % 2]
}

/// Makes a task of the file, and asserts that `reply` scores 1 on it. It gives one of the requests.
fn assert_solved(name: &str, text: &str, flags: &str, reply: fn(usize) -> String) -> Request {
    let server = Server::start(move |request| reply(number_in(request)));
    let project = Project::new();
    project.write(&format!("old/{name}"), text);
    project
        .run(&format!("new old/task --data old/{name} {flags}"))
        .exits(0)
        .says("One of its items:\n  Input ")
        .says("\n  Answer ");
    fs::rename(project.path("old"), project.path("moved")).unwrap();
    let result = project.json(&format!(
        "eval moved/task --executor {}",
        server.openai("m")
    ));
    assert_eq!(result["score"], 1.0, "{result:#}");
    server.requests().remove(0)
}

#[test]
fn labels_tags_and_columns_make_tasks_that_move_with_their_data() {
    let unnamed = file("", |n| format!("{}\tplease see ticket #{n} today", team(n)));
    let request = assert_solved("d.tsv", &unnamed, "--columns team,message", |n| {
        team(n).into()
    });
    assert!(request.text().contains("one of: legal, sales"));

    let tags = file("", |n| {
        json!({"text": format!("#{n} x"), "tags": [team(n), "new"]}).to_string()
    });
    assert_solved("d.jsonl", &tags, "", |n| {
        format!("Tags: new and {}", team(n))
    });

    let columns = file("text,team,version\n", |n| format!("#{n} x,{},{n}", team(n)));
    assert_solved("d.csv", &columns, "--answer team,version", |n| {
        format!(
            "Here:\n```json\n{}\n```",
            json!({"version": n, "team": team(n)})
        )
    });
}

#[test]
fn chat_messages_reach_the_model_as_messages() {
    let chats = file("", |n| {
        let messages = json!([
            {"role": "system", "content": "Be brief."},
            {"role": "user", "name": "ada", "content": format!("Route #{n} now")},
            {"role": "assistant", "content": team(n), "weight": 1},
        ]);
        json!({"messages": messages}).to_string()
    });
    let request = assert_solved("d.jsonl", &chats, "", |n| team(n).into());
    assert!(request.last().starts_with("Route #"), "{}", request.text());
    assert!(request.text().contains("Be brief."));
}

#[test]
fn a_file_that_leaves_the_task_open_makes_no_folder() {
    let project = Project::new();
    project.write(
        "d.tsv",
        file("", |n| format!("{}\tplease see ticket #{n} today", team(n))),
    );
    project
        .run("new task --data d.tsv")
        .exits(2)
        .says("no header")
        .says("`--columns");
    assert!(!project.path("task").exists());
}
