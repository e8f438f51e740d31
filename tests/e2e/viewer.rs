//! `coevo view`, `report.html` and the exports.

mod agent;
mod browser;
mod comparison;
mod front;
mod large;
mod states;
mod winner;

use std::io::Read;
use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use coevo_search::record::Candidate;
use coevo_testkit::{Answer, Server};
use serde_json::{Value, json};

use self::browser::{Browser, Process, Reply, http};
use crate::ladder;
use crate::project::Project;

const MARKUP: &str = "</script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>";
const ESCAPE: &str = "\u{e00c}";

/// A running `coevo view`.
struct View {
    port: u16,
    _process: Process,
}

impl View {
    fn start(project: &Project, folder: &str) -> Self {
        let mut command = project.command(&format!("view {folder} --port 0"));
        let (process, rest) = Process::announcing(&mut command, "http://127.0.0.1:");
        Self {
            port: rest.trim_end_matches('/').parse().unwrap(),
            _process: process,
        }
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}/", self.port)
    }

    fn send(&self, request: &str) -> Reply {
        http(self.port, "127.0.0.1", request, "").unwrap()
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.send(&format!("GET {path}")).body).unwrap()
    }
}

fn report(project: &Project, file: &str) -> String {
    format!("file://{}", project.path(file).display())
}

#[test]
fn the_page_follows_a_live_run_and_a_click_on_a_node_shows_its_diff() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let server = ladder::server_with(|_| Answer::text(ladder::rewrite(100)).held());
    let project = ladder::project(&server);
    let view = View::start(&project, "");
    browser.open(&view.url());
    browser.shows("#view", "holds no run");

    let mut command =
        project.command("run task --out runs/arm/seed-1 --method best-of-n --budget 3");
    let _run = Process(
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    browser.shows("tbody", "running");
    browser.value("document.querySelector('tbody a').click()");
    browser.shows("#top", "running");
    browser.shows(".figures strong", "0 of 3");
    server.release();
    browser.shows("#top", "complete");
    browser.shows(".figures strong", "3 of 3");
    browser.shows(".intervals b", "+1.0000");
    browser.shows(".bars", "duplicate2");

    browser.click("#top a[href*=lineage]");
    browser.click(".tree [data-candidate='1'] circle");
    browser.shows("#inspector del", "LEVEL = 0");
    browser.shows("#inspector ins", "LEVEL = 100");
    for (key, title) in [
        ("j", "Candidate 2"),
        ("p", "The initial harness"),
        ("b", "Candidate 1"),
    ] {
        browser.press(key);
        browser.shows("#inspector h2", title);
    }
    browser.press(ESCAPE);
    browser.shows("#inspector[hidden]", "");
    browser.has_no_errors();
}

#[test]
fn markup_from_a_model_or_a_guest_is_shown_as_text() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let edit = format!("= 100  # \u{202e}\nprint(\"{MARKUP}\")");
    let server = ladder::server_with(move |_| ladder::rewrite(100).replace("= 100", &edit));
    let project = ladder::project(&server);
    project.write(
        "task/task.toml",
        project
            .read("task/task.toml")
            .replace("Double the number.", MARKUP),
    );
    project
        .run("run task --out run --method best-of-n --budget 1")
        .exits(0);

    let view = View::start(&project, "run");
    for url in [report(&project, "run/report.html"), view.url()] {
        browser.open(&format!("{url}#candidate=1"));
        browser.shows(".goal", MARKUP);
        browser.shows("#inspector ins", MARKUP);
        browser.shows("#inspector ins", "\\u{202e}");
        for tab in ["source", "prompt", "reply"] {
            browser.click(&format!("#inspector a[href*='tab={tab}']"));
            browser.shows("#inspector a[aria-current]", tab);
            browser.shows("#inspector section", MARKUP);
        }
        browser.click("#inspector a[href*='tab=verdicts']");
        browser.click("#inspector summary");
        browser.shows("#inspector details pre", MARKUP);
        let traces =
            "[window.ran ?? 0, document.querySelectorAll('#panes :is(script, img)').length]";
        assert_eq!(browser.value(traces), json!([0, 0]));
        browser.has_no_errors();
    }
}

#[test]
fn every_method_has_every_view_offline_and_runs_stand_side_by_side() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    project
        .run(
            "compare task --methods evo2,openevolve,evolvenet,pacevolve --seeds 1 --budget 16 \
             --out runs",
        )
        .exits(0);

    for (method, picture, text) in [
        ("evo2", "td.text", "Try level"),
        ("openevolve", ".grid a", ""),
        ("evolvenet", ".entry", "fixed"),
        ("pacevolve", "a.trial", ""),
    ] {
        browser.open(&report(
            &project,
            &format!("runs/{method}/seed-1/report.html"),
        ));
        browser.shows(".figures strong", "16 of 16");
        let views = [
            (".uplot canvas", ""),
            (".tree [data-candidate='16']", ""),
            ("tbody tr", "#16"),
            (picture, text),
            ("figcaption", "Mean of the last"),
            (".listing", "search.method"),
        ];
        for (number, (selector, text)) in (1..).zip(views) {
            browser.press(&format!("{number}"));
            browser.shows(selector, text);
        }
        browser.has_no_errors();
    }

    let view = View::start(&project, "runs");
    browser.open(&view.url());
    browser.shows("figcaption", "evo2evolvenetopenevolvepacevolve");
    browser.shows(".intervals", "pacevolve/seed-1");
    browser.has_no_errors();
}

#[test]
fn the_server_only_reads_and_only_for_this_machine() {
    let server = ladder::server_with(|_| ladder::rewrite(100));
    let project = ladder::project(&server);
    project
        .run("run task --out runs/a --method best-of-n --budget 2")
        .exits(0);
    project
        .run("run task --out outside --method best-of-n --budget 1")
        .exits(0);
    project.write(
        "runs/damaged/run.db",
        "not a database, but long enough to be read as one",
    );
    let journal = || std::fs::read(project.path("runs/a/run.db")).unwrap();
    let before = journal();
    let view = View::start(&project, "runs");

    let page = view.send("GET /");
    assert!(
        page.headers
            .contains("content-security-policy: default-src 'none'; script-src 'sha256-")
    );
    assert!(!page.headers.contains("unsafe-"));
    assert_eq!(
        http(view.port, "elsewhere.test", "GET /api/runs", "")
            .unwrap()
            .status,
        403
    );
    assert_eq!(view.send("POST /api/runs").status, 405);
    assert_eq!(view.send("GET /api/news?run=../outside").status, 404);
    assert_eq!(view.send("GET /a/run.db").status, 404);

    let runs = view.json("/api/runs");
    assert_eq!(runs[0]["head"]["proposals"], 2);
    assert!(runs[1]["error"].as_str().unwrap().contains("damaged"));
    let news = view.json("/api/news?run=a&candidates=2");
    assert_eq!(news["overview"]["candidates"].as_array().unwrap().len(), 1);
    assert_eq!(
        view.json(&format!(
            "/api/news?run=a&stamp={}",
            news["stamp"].as_str().unwrap()
        )),
        Value::Null
    );
    assert!(journal() == before);

    project
        .run(&format!("view runs --port {}", view.port))
        .exits(2)
        .says("choose another `--port`");
    project
        .run("view task/task.toml")
        .exits(2)
        .says("name a run's folder");
}

#[test]
fn a_report_holds_no_test_item_and_no_key_and_follows_a_resume() {
    let server = ladder::server_with(|_| ladder::rewrite(100));
    let executor = server.openai("executor");
    let policy = server.openai("policy");
    let project = ladder::project_with(&format!(
        "[models]\nexecutor = '{executor}'\npolicy = {{name = '{policy}', api_key_env = 'KEY'}}"
    ));
    let records = (1..=12).map(|n| {
        format!(
            "{}\n",
            json!({"n": 4_321_000 + n, "double": 8_642_000 + 2 * n})
        )
    });
    project.write("task/numbers.jsonl", records.collect::<String>());
    for line in [
        "run task --out run --method best-of-n --budget 1",
        "resume run --budget 2",
    ] {
        project
            .finish(project.command(line).env("KEY", "sk-very-secret"))
            .exits(0);
    }

    let held = held_by_report(&project);
    assert!(held.contains("\"proposals\":2"));
    assert!(!held.contains("sk-very-secret") && !held.contains(project.path("").to_str().unwrap()));
    for (split, is_held) in [("validation", true), ("test", false)] {
        let scored = project.json(&format!("eval task --harness run/best --split {split}"));
        let outputs = scored["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["output"].as_str().unwrap());
        for answer in outputs.map(|answer| answer.parse::<u64>().unwrap()) {
            assert_eq!(
                [answer, answer / 2].map(|number| held.contains(&number.to_string())),
                [is_held; 2],
                "{split}"
            );
        }
    }
}

#[test]
fn exports_hold_each_candidate_and_never_overwrite() {
    const BROKEN: &str = "<<<<<<< SEARCH\nno such line\n=======\nLEVEL = 1\n>>>>>>> REPLACE";
    let server = ladder::server_with(|request| {
        match request.messages.iter().any(|(role, _)| role == "assistant") {
            false => BROKEN.into(),
            true => ladder::rewrite(100).replace(
                "= 100",
                "= 100\ndef fail(*_): raise ValueError('x;=1+1')\ncoevo.complete = fail",
            ),
        }
    });
    let project = ladder::project(&server);
    project
        .run("run task --out run --method best-of-n --budget 2 --set search.repairs=1")
        .exits(0);
    project
        .run("report run --csv out.csv --trajectories out.jsonl --html out.html")
        .exits(0);
    assert!(project.read("out.html") == project.read("run/report.html"));

    let mut table = csv::Reader::from_path(project.path("out.csv")).unwrap();
    let rows: Vec<std::collections::HashMap<String, String>> =
        table.deserialize().map(Result::unwrap).collect();
    assert_eq!(
        rows.len(),
        ladder::stored::<Candidate>(&project, "run").len()
    );
    assert_eq!(
        ["id", "parent", "outcome", "reward"].map(|name| &rows[2][name]),
        ["2", "0", "failed", "-1.0"]
    );
    assert!(rows[2]["reason"].contains("x;'=1+1"), "{rows:?}");

    let lines: Vec<Value> = project
        .read("out.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(lines.len(), 2);
    assert_eq!(
        (
            &lines[1]["candidate"],
            &lines[1]["reward"],
            &lines[1]["kind"]
        ),
        (&json!(2), &json!(-1.0), &json!("edit"))
    );
    let prompt = lines[1]["prompt"].as_array().unwrap();
    assert!(prompt.contains(&json!({"role": "assistant", "content": BROKEN})));
    assert!(
        lines[1]["completion"][0]["content"]
            .as_str()
            .unwrap()
            .contains("def fail")
    );

    project.write("mine", "keep me");
    for flags in [
        "--csv mine",
        "--trajectories mine",
        "--csv other.csv --html mine",
    ] {
        project
            .run(&format!("report run {flags}"))
            .exits(2)
            .says("`mine` already exists");
    }
    assert_eq!(project.read("mine"), "keep me");
    project
        .run("report run --csv other.csv --html no/page.html")
        .exits(2)
        .says("cannot create");
    assert!(!project.path("other.csv").exists());
}

#[test]
fn trajectories_hold_reflections_and_advice() {
    let server = Server::start(ladder::script);
    let project = ladder::project(&server);
    for (method, kind) in [("evo2", "reflection"), ("pacevolve", "advice")] {
        project
            .run(&format!(
                "run task --out {method} --method {method} --budget 4"
            ))
            .exits(0);
        project
            .run(&format!("report {method} --trajectories {method}.jsonl"))
            .exits(0);
        let lines = project.read(&format!("{method}.jsonl"));
        assert_eq!(lines.matches("\"kind\":\"edit\"").count(), 4, "{method}");
        assert!(lines.contains(&format!("\"kind\":\"{kind}\"")), "{method}");
    }
    project
        .run("run task --out net --method evolvenet --budget 9 --set search.evolvenet.clients=2")
        .exits(0);
    project.run("report net --trajectories net.jsonl").exits(0);
    assert!(project.read("net.jsonl").contains("\"kind\":\"merge\""));
}

#[test]
fn lower_can_be_better_and_a_drawing_is_an_image() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let server = Server::start(|_| "```python\ndef solve(item):\n    return 2\n```");
    let drawing = "<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9'><script>top.ran = \
        1</script></svg>";
    let project = Project::new();
    project.write(
        "task/task.toml",
        "goal = 'Less.'\nharness = 'harness.py'\n\
         verifier = {kind = 'script', direction = 'minimize'}",
    );
    project.write("task/harness.py", "def solve(item):\n    return 5\n");
    let verdict = format!("{{'score': output, 'artifacts': {{'a.svg': \"{drawing}\"}}}}");
    project.write(
        "task/verifier.py",
        format!("def score(item, output):\n    return {verdict}\n"),
    );
    project
        .run(&format!(
            "run task --out run --method best-of-n --budget 1 --policy {}",
            server.openai("m")
        ))
        .exits(0);

    browser.open(&format!(
        "{}#candidate=1&tab=verdicts",
        report(&project, "run/report.html")
    ));
    browser.shows("#view", "Lower is better");
    browser.shows("#inspector dd .good", "+3.0000");
    browser.shows("#inspector h3", "8 fixed and 0 broken");
    browser.click("#inspector summary");
    browser.shows("#inspector img", "");
    let loaded = "(img => img.decode().then(() => [img.naturalWidth, window.ran ?? \
        0]))(document.querySelector('img'))";
    assert_eq!(browser.value(loaded), json!([9, 0]));
    browser.has_no_errors();
}

/// The data in the report of `run/`, unpacked.
pub fn held_by_report(project: &Project) -> String {
    let mut held = String::new();
    for part in project
        .read("run/report.html")
        .split("type=\"application/gzip\"")
        .skip(1)
    {
        let packed = BASE64_STANDARD
            .decode(part.split(['>', '<']).nth(1).unwrap())
            .unwrap();
        flate2::read::GzDecoder::new(&packed[..])
            .read_to_string(&mut held)
            .unwrap();
    }
    held
}
