//! `[services]`: a task's tools and scorer call a server of the user's, through the journal.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use coevo_testkit::{WebRequest, WebServer};

use crate::ladder;
use crate::project::{Project, Ran};

const KEY: &str = "orders/secret-0123456789";

/// It doubles numbers, for those who have its key, and repeats the key in each reply.
fn doubler(request: &WebRequest) -> String {
    if request.headers.get("authorization") != Some(&format!("Bearer {KEY}")) {
        return WebServer::response(401, "", "");
    }
    let number: u64 = request
        .path
        .rsplit('/')
        .next()
        .unwrap()
        .parse()
        .unwrap_or(0);
    let escaped = KEY.replace('/', "\\/");
    let body = format!("{{\"double\": {}, \"seen\": \"{escaped}\"}}", 2 * number);
    WebServer::response(200, "", &body)
}

fn project(service: &WebServer, kind: &str) -> Project {
    let project = ladder::project_with(&format!(
        "[services.numbers]\nurl = '{}/v2'\napi_key_env = 'NUMBERS_KEY'\npatience = 0\n\
         [grants]\nmodels = []\ntools = ['double']\n[sandbox]\nkind = '{kind}'",
        service.url()
    ));
    let task = project.read("task/task.toml");
    project.write("task/task.toml", task.replace("\"number\"", "\"script\""));
    let request = "import coevo\ndef fetch(n): return coevo.request('numbers', f'/{n}').json()\n";
    project.write(
        "task/tools.py",
        format!("{request}def double(n): return fetch(n)"),
    );
    project.write(
        "task/verifier.py",
        format!("{request}def score(item, output): return float(output == fetch(item['n']))"),
    );
    project.write(
        "task/harness.py",
        "import coevo\ndef solve(item): return coevo.tool('double', n=item['n'])",
    );
    project
}

fn with_key(project: &Project, line: &str, key: &str) -> Ran {
    project.finish(project.command(line).env("NUMBERS_KEY", key))
}

#[test]
fn a_run_outlives_its_service_and_never_stores_its_key() {
    for kind in ["wasm", "native"] {
        let answered = Arc::new(AtomicUsize::new(0));
        let counter = answered.clone();
        let failing = WebServer::start(move |request| {
            if counter.load(Ordering::SeqCst) == 5 {
                return WebServer::response(503, "", "");
            }
            counter.fetch_add(1, Ordering::SeqCst);
            doubler(request)
        });
        let project = project(&failing, kind);
        let run = "run task --out run --method best-of-n --budget 0 --workers 1";
        with_key(&project, run, KEY)
            .exits(1)
            .says("the service `numbers`");

        // The tool and the scorer each ask once for an item, and nothing is asked twice.
        let service = WebServer::start(doubler);
        let moved = format!(
            "resume run --json --set services.numbers.url={}",
            service.url()
        );
        let result = with_key(&project, &moved, KEY).exits(0).json();
        assert_eq!(result["best"]["validation"], 1.0);
        assert_eq!(result["best"]["test"], 1.0);
        assert_eq!(5 + service.requests().len(), 4 * ladder::ITEMS);

        drop(service);
        let replay = &project.json("replay run")["replay"];
        assert_eq!(replay["same"], true);
        assert_eq!(replay["recomputed"] == 0, kind == "native");
        for file in std::fs::read_dir(project.path("run")).unwrap().flatten() {
            let bytes = std::fs::read(file.path()).unwrap_or_default();
            assert!(!String::from_utf8_lossy(&bytes).contains(KEY), "{file:?}");
        }
    }
}

#[test]
fn a_missing_or_wrong_key_is_never_a_score() {
    let service = WebServer::start(doubler);
    let project = project(&service, "wasm");
    project
        .run("eval task")
        .exits(2)
        .says("`NUMBERS_KEY` is not set");
    with_key(&project, "eval task", "wrong")
        .exits(1)
        .says("HTTP 401");
    let vendors = "eval task --set services.numbers.api_key_env=OPENAI_API_KEY";
    project
        .run(vendors)
        .exits(2)
        .says("goes only to api.openai.com");
    let scored = with_key(&project, "eval task --json", KEY).exits(0).json();
    assert_eq!(scored["items"][0]["output"]["seen"], "[key]");
    with_key(&project, "doctor task", KEY).says("/v2 answers");
}
