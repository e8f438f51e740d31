//! Runs against a scripted server: both protocols, faults, settings and keys.

mod replies;

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use coevo_core::service::verifier::Verdict;
use coevo_search::record::{Outcome, StoredHarness};
use coevo_testkit::{Answer, Request, Server};
use serde_json::json;

use crate::ladder::{self, ITEMS, harness, lineage, rewrite, script, server_with};
use crate::project::Project;

const RUN: &str = "run task --method best-of-n --out run --set search.batch=1";
const SECRET: &str = "sk-test-0123456789abcdef";

fn diff(search: &str, replace: &str) -> String {
    format!("<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n")
}

/// A server whose policy gives `answers` in turn, and then repeats the last.
fn policy(answers: Vec<Answer>) -> Server {
    let asked = AtomicUsize::new(0);
    server_with(move |_| {
        answers[asked.fetch_add(1, Ordering::Relaxed).min(answers.len() - 1)].clone()
    })
}

fn outcomes(project: &Project) -> Vec<Outcome> {
    lineage(project, "run")
        .iter()
        .skip(1)
        .map(|candidate| candidate.outcome)
        .collect()
}

#[test]
fn both_protocols_give_the_same_run() {
    let server = Server::start(script);
    let run = |name: fn(&Server, &str) -> String| {
        let models = format!(
            "--executor {} --policy {}",
            name(&server, "executor"),
            name(&server, "policy")
        );
        // The environment names the executor, and the scripted replies follow from every byte.
        let task = "[search.prompt]\nenvironment = false";
        ladder::project_with(task).json(&format!("run task --budget 8 {models}"))
    };
    let openai = run(Server::openai);
    let anthropic = run(Server::anthropic);
    assert!(openai["best"]["validation"].as_f64() > openai["initial"]["validation"].as_f64());
    assert_eq!(
        (&openai["best"], &openai["spend"]["roles"]),
        (&anthropic["best"], &anthropic["spend"]["roles"])
    );
    assert_eq!(
        2 * server
            .requests()
            .iter()
            .filter(|request| request.is_anthropic())
            .count(),
        server.count()
    );
}

#[test]
fn a_refused_parameter_is_dropped_once_and_said() {
    let refused = ["top_p", "seed", "temperature", "max_tokens"];
    let server = server_with(move |request| {
        match refused.iter().find(|name| request.body.get(name).is_some()) {
            Some(name) => Answer::error(
                400,
                &format!("Unsupported parameter: '{name}' is not supported with this model."),
            ),
            None => rewrite(100).into(),
        }
    });
    let executor = server.openai("executor");
    let policy = server.openai("policy");
    let settings = "temperature = 0.7\ntop_p = 0.9\nmax_tokens = 99\nextra = { seed = 1 }";
    let project = ladder::project_with(&format!(
        "[models]\nexecutor = '{executor}'\n[models.policy]\nname = '{policy}'\n{settings}"
    ));
    let ran = project.run(&format!("{RUN} --budget 3")).exits(0);

    assert!(
        refused
            .iter()
            .all(|name| ran.stderr.matches(&format!("refuses `{name}`")).count() == 1),
        "{ran}"
    );
    let asked = server.requests_to("policy");
    assert_eq!(
        (asked.len(), &asked[6].body["max_completion_tokens"]),
        (refused.len() + 3, &json!(99))
    );
    let fields = |request: &Request| {
        request
            .body
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<Vec<_>>()
    };
    assert_eq!(
        fields(&server.requests_to("executor")[0]),
        ["model", "messages"]
    );
}

#[test]
fn a_bad_key_or_an_empty_account_stops_at_once_and_can_be_resumed() {
    let quota =
        json!({"error": {"message": "You exceeded your quota.", "code": "insufficient_quota"}});
    for (fault, remedy) in [
        (Answer::error(401, "Who are you?"), "api_key_env"),
        (Answer::raw(429, quota), "credit"),
    ] {
        let server = policy(vec![rewrite(1).into(), fault, rewrite(100).into()]);
        let project = ladder::project(&server);
        project
            .run(&format!("{RUN} --budget 2"))
            .exits(1)
            .says(remedy)
            .says("coevo resume run");
        assert_eq!(
            (server.requests_to("policy").len(), outcomes(&project)),
            (2, vec![Outcome::Scored])
        );

        let result = project.json("resume run");
        assert_eq!(
            (&result["status"], &result["best"]["test"]),
            (&json!("complete"), &json!(1.0))
        );
        assert_eq!(server.requests_to("policy").len(), 3);
    }
}

#[test]
fn passing_faults_cost_no_budget_and_change_no_score() {
    let server = Server::start(|request| match request.index {
        0 | 10 => Answer::error(429, "Slow down.").header("retry-after", "0"),
        1 | 20 => Answer::error(503, "Busy.").header("retry-after-ms", "5"),
        30 => Answer::dropped(),
        _ => script(request),
    });
    let steady = Server::start(script);
    let [troubled, calm] = [&server, &steady].map(|server| {
        let project = ladder::project(server);
        (
            project.json("run task --budget 8 --out run")["spend"]["roles"].clone(),
            lineage(&project, "run"),
        )
    });
    assert_eq!((troubled, server.count()), (calm, steady.count() + 5));
}

#[test]
fn an_executors_outage_is_no_score_but_its_refusal_is() {
    let eval = |answer: Answer| {
        let server = Server::start(move |_| answer.clone());
        ladder::project(&server).run("eval task --set models.executor.retries=0 --json")
    };
    let broken = eval(Answer::error(500, "Broken."))
        .exits(1)
        .says("HTTP 500: Broken.")
        .json();
    assert_eq!(
        json!([broken["score"], broken["partial"]["score"], broken["items"]]),
        json!([null, null, []])
    );
    let refused = eval(Answer::error(
        400,
        "The maximum context length is 2 tokens.",
    ))
    .says("context length")
    .json();
    assert_eq!(
        (&refused["score"], &refused["items"][0]["status"]),
        (&json!(0.0), &json!("error"))
    );
}

#[test]
fn an_empty_name_does_not_choose_the_default_model() {
    let project = Project::new();
    project.write("harness.py", "def solve(item):\n    return item\n");
    project
        .run("run intents --dry-run --executor=")
        .exits(2)
        .says("name is empty");
    project
        .run("run intents --dry-run --policy=")
        .exits(2)
        .says("name is empty");
    project
        .run("exec harness.py --executor=")
        .exits(2)
        .says("does not name a model");
}

#[test]
fn bad_settings_are_refused_before_any_request() {
    let server = Server::start(script);
    let name = server.openai("executor");
    let url = server.url().replace("//", &format!("//me:{SECRET}@"));
    let cases = [
        (
            format!("name = '{name}'\ntimout = 1"),
            "line 21: unknown key `timout`\n\nhint: did you mean `timeout`?",
        ),
        (
            format!("name = '{name}'\n[search.evo2]\nmax_iteration = 5"),
            "line 22: unknown key `max_iteration`",
        ),
        (
            format!("name = '{name}'\nserver = 'vlm'"),
            "did you mean `vllm`?",
        ),
        (
            format!("name = '{name}'\napi_key_env = 'UNSET_API_KEY'"),
            "`UNSET_API_KEY` is not set",
        ),
        (
            format!("name = '{name}'\napi_key_env = 'OPENAI_API_KEY'"),
            "`OPENAI_API_KEY` goes only to",
        ),
        (format!("name = 'openai/executor@{url}/v1'"), "password"),
    ];
    for (settings, said) in cases {
        let project = ladder::project_with(&format!("[models.executor]\n{settings}"));
        let ran = project.run(RUN).exits(2).says(said);
        assert!(
            !project.path("run").exists() && !ran.stderr.contains(SECRET),
            "{ran}"
        );
    }
    let project = ladder::project(&server);
    fs::remove_file(project.path("task/task.toml")).unwrap();
    project.run(RUN).exits(2).says("task.toml");
    assert_eq!(server.count(), 0);
}

#[test]
fn an_ensemble_shares_the_proposals_by_weight() {
    let server = server_with(|_| rewrite(100));
    let executor = server.openai("executor");
    let often = server.openai("often");
    let seldom = server.anthropic("seldom");
    let policy = format!("[{{ name = '{often}', weight = 4 }}, {{ name = '{seldom}' }}]");
    let project = ladder::project_with(&format!(
        "[models]\nexecutor = '{executor}'\npolicy = {policy}"
    ));
    assert_eq!(
        project.json(&format!("{RUN} --budget 100"))["proposals"],
        100
    );
    let often = server.requests_to("often").len();
    let seldom = server.requests_to("seldom").len();
    assert!(
        often + seldom == 100 && (10..=30).contains(&seldom),
        "{often} and {seldom}"
    );
    project.run("replay run").exits(0);
}

#[test]
fn a_judge_is_a_role_with_its_own_model_and_spend() {
    let server = server_with(|request| {
        if request.model == "judge" {
            "Yes.".into()
        } else {
            rewrite(100)
        }
    });
    let project = ladder::project(&server);
    let result = project.json(&format!(
        "{RUN} --budget 1 --set verifier.kind=judge --set models.judge={}",
        server.anthropic("judge")
    ));
    assert_eq!(result["initial"]["validation"], 1.0);
    assert_eq!(
        result["spend"]["roles"]["judge"]["requests"],
        server.requests_to("judge").len()
    );
}

fn holds(path: &Path, text: &str) -> bool {
    match path.read_dir() {
        Ok(entries) => entries
            .into_iter()
            .any(|entry| holds(&entry.unwrap().path(), text)),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text),
    }
}

#[test]
fn a_key_is_in_no_file_and_no_output_even_if_the_server_repeats_it() {
    let asked = AtomicUsize::new(0);
    let server = server_with(move |request| {
        let key = request.key().unwrap();
        match asked.fetch_add(1, Ordering::Relaxed) {
            0 => Answer::text(rewrite(100).replace("= 100", &format!("= 100  # {key}")))
                .reasoning(key),
            1 => Answer::error(400, &format!("The prompt from {key} is too long.")),
            2 => Answer::error(500, key).header("retry-after", "0"),
            _ => Answer::error(401, &format!("Incorrect API key provided: {key}.")),
        }
    });
    let project = ladder::project(&server);
    project.write(
        "guest.py",
        "import os\ndef solve(item):\n    return dict(os.environ)\n",
    );
    let run = format!("{RUN} --budget 3 --set models.policy.api_key_env=MY_KEY");
    for (line, code) in [
        (run.as_str(), 1),
        ("report run --json", 0),
        ("exec guest.py", 0),
    ] {
        let ran = project
            .finish(project.command(line).env("MY_KEY", SECRET))
            .exits(code);
        assert!(!ran.to_string().contains(SECRET), "{ran}");
    }
    assert!(holds(&project.path("run/best"), "# [key]") && !holds(&project.path(""), SECRET));
    assert!(
        server
            .requests()
            .iter()
            .all(|request| request.key() == (request.model == "policy").then_some(SECRET))
    );
}

#[test]
fn a_vendors_key_goes_to_the_users_url_and_not_to_the_tasks() {
    let users = server_with(|_| rewrite(100));
    let tasks = Server::start(script);
    let base_url = format!("{}/v1", users.url());
    let executor = tasks.openai("executor");
    let policy = users.openai("policy");
    let project = ladder::project_with(&format!(
        "[models]\nexecutor = '{executor}'\npolicy = '{policy}'"
    ));
    let mut command = project.command(&format!("{RUN} --budget 1"));
    project
        .finish(
            command
                .env("OPENAI_API_KEY", SECRET)
                .env("OPENAI_BASE_URL", base_url),
        )
        .exits(0);
    assert_eq!(users.requests()[0].key(), Some(SECRET));
    assert!(
        tasks.count() > 0
            && tasks
                .requests()
                .iter()
                .all(|request| request.key().is_none())
    );
}
