//! What a native evaluator finds around it, and what it is warned of.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use coevo_testkit::{Answer, Server, skip};

use super::{COMMAND, RUN, counting, project, scores};
use crate::benchmarks::has_native_sandbox;
use crate::ladder::lineage;
use crate::project::{Project, isolations};

fn initial_score(project: &Project, run: &str) -> Option<f64> {
    lineage(project, run)[0].validation
}

#[test]
fn paths_keep_their_places_and_a_script_its_run_bit() {
    let evaluator = "import pathlib, subprocess
def evaluate(path):
    above = pathlib.Path(__file__).parent.parent
    numbers = [(above / 'data/a').read_text(), open('data/b').read(), open('task/own').read()]
    numbers.append(subprocess.check_output(['./run.sh'], cwd=above / 'task'))
    assert not (above / 'answers').exists()
    return {'combined_score': sum(map(int, numbers))}";
    for isolation in isolations() {
        let server = Server::start(counting);
        let project = project(&server, "");
        project
            .write("task/evaluator.py", evaluator)
            .write("task/own", "100")
            .write("task/run.sh", "#!/bin/sh\ncat ../data/c")
            .write("data/a", "1")
            .write("data/b", "10")
            .write("data/c", "1000")
            .write("answers", "42");
        fs::set_permissions(project.path("task/run.sh"), Permissions::from_mode(0o755)).unwrap();
        let command = format!(
            "openevolve program.py task/evaluator.py -c config.yaml -i 1 \
             --set sandbox.isolation={isolation}"
        );
        project.run(&command).exits(2).says("add `--read ./data/a`");
        assert!(server.requests().is_empty());

        project.run(&format!("{command} --read data")).exits(0);
        project.run("resume openevolve_output --budget 2").exits(0);
        assert_eq!(scores(&project), [Some(1111.0); 2]);
    }
}

#[test]
fn a_missing_module_or_script_and_a_scripts_complaint_are_named() {
    if !has_native_sandbox() {
        return;
    }
    let evaluator = "import os, subprocess, sys
sys.path.insert(0, os.path.dirname(__file__) + '/..')
try: import common
except ImportError: pass
def evaluate(path): subprocess.check_call(['./run.sh'])";
    let server = Server::start(counting);
    let project = project(&server, "");
    project
        .write("task/evaluator.py", evaluator)
        .write("common.py", "")
        .write("run.sh", "#!/bin/sh\necho no licence >&2; exit 1");
    fs::set_permissions(project.path("run.sh"), Permissions::from_mode(0o755)).unwrap();
    let command = "openevolve program.py task/evaluator.py -c config.yaml";
    project
        .run(command)
        .exits(2)
        .says("`--read ./common.py`")
        .says("`--read ./run.sh`");
    project
        .run(&format!("{command} --read run.sh"))
        .exits(2)
        .says("no licence");
}

#[test]
fn an_editable_package_imports_without_the_checkout_around_it() {
    if !has_native_sandbox() {
        return;
    }
    let checkout = Project::new();
    checkout
        .write("src/mine/__init__.py", "from other import WEIGHT")
        .write("src/other.py", "WEIGHT = 3")
        .write("src/mine/.env", "KEY=1")
        .write("src/answers", "42");
    let mut make = Command::new("python3");
    make.args(["-m", "venv", "--without-pip"]);
    assert!(make.arg(checkout.path("venv")).status().unwrap().success());
    let library = fs::read_dir(checkout.path("venv/lib")).unwrap().next();
    let link = library
        .unwrap()
        .unwrap()
        .path()
        .join("site-packages/mine.pth");
    fs::write(link, checkout.path("src").to_str().unwrap()).unwrap();

    let server = Server::start(counting);
    let project = project(&server, "");
    let evaluator = format!(
        "import mine, os
def evaluate(path):
    for folder in [mine.__path__[0], '{}']:
        assert os.system(f'cat {{folder}}/.env || cat {{folder}}/../answers')
    return {{'combined_score': mine.WEIGHT}}",
        checkout.path("src/mine").display()
    );
    project.write("evaluator.py", evaluator);
    let python = checkout.path("venv/bin/python");
    let ran = project.run(&format!("{COMMAND} -i 1 --python {}", python.display()));
    ran.exits(0).says("can read the package `mine`");
    assert_eq!(initial_score(&project, RUN), Some(3.0));
}

#[test]
fn what_would_silently_change_a_score_is_warned_of_before_any_request() {
    if !has_native_sandbox() {
        return;
    }
    let evaluator = "import os, pathlib, urllib.request
def evaluate(path):
    size = int(os.environ.get('PROBLEM_SIZE', 5))
    instance = pathlib.Path(__file__).with_name('instance.txt')
    if not instance.exists():
        instance.write_text(os.urandom(4).hex())
    try:
        urllib.request.urlopen('URL')
    except OSError:
        pass
    return {'combined_score': size}";
    let server = Server::start(counting);
    let project = project(&server, "");
    project.write("evaluator.py", evaluator.replace("URL", &server.url()));
    let run = |flags: &str| {
        let mut command = project.command(&format!("{COMMAND} -i 1 {flags}"));
        project.finish(command.env("PROBLEM_SIZE", "9")).exits(0)
    };
    let ran = run("");
    let before_search = ran.stderr.split("\n#1 ").next().unwrap();
    for words in [
        "`--env PROBLEM_SIZE`",
        "wrote `instance.txt`",
        "tried to reach 127.0.0.1",
    ] {
        assert!(before_search.contains(words), "{}", ran.stderr);
    }
    assert_eq!(server.requests().len(), 1);

    project.write("instance.txt", "made once");
    let ran = run("--env PROBLEM_SIZE -o mended");
    assert!(!ran.stderr.contains("PROBLEM_SIZE") && !ran.stderr.contains("instance.txt"));
    assert_eq!(initial_score(&project, "mended"), Some(9.0));
    let resumed = project.run("resume mended --budget 2");
    resumed.says("`PROBLEM_SIZE`, which is not set here");
}

#[test]
fn an_evaluator_asks_a_model_only_with_the_flag() {
    let imported = Command::new("python3")
        .args(["-c", "import openai"])
        .output();
    if !imported.is_ok_and(|output| output.status.success()) {
        return skip("`python3` lacks the package `openai`");
    }
    if !has_native_sandbox() {
        return;
    }
    let evaluator = "from openai import OpenAI
client = OpenAI(base_url='http://127.0.0.1:9/v1', api_key='none', max_retries=0)
def evaluate(path):
    messages = [{'role': 'user', 'content': open(path).read()}]
    try:
        reply = client.chat.completions.create(model='judge', messages=messages)
    except Exception:
        return {'combined_score': 0.5}
    return {'combined_score': float(reply.choices[0].message.content)}";
    let server = Server::start(|request| match request.model.as_str() {
        "judge" => Answer::text("0.75"),
        _ => counting(request),
    });
    let project = project(&server, "");
    project.write("evaluator.py", evaluator);
    let command = format!("{COMMAND} -i 1 --set data.test=0");
    let ran = project.run(&format!("{command} -o alone")).exits(0);
    ran.says("asked a model and was refused");
    assert_eq!(initial_score(&project, "alone"), Some(0.5));

    let ran = project
        .run(&format!("{command} --evaluator-model judge"))
        .exits(0);
    assert!(!ran.stderr.contains("--evaluator-model"), "{}", ran.stderr);
    assert_eq!(scores(&project), [Some(0.75)]);
    let paid = server.requests().len();
    project.run("replay openevolve_output").exits(0);
    assert_eq!(server.requests().len(), paid);
}

#[test]
fn the_gpu_flag_says_that_it_is_untested_or_that_there_is_none() {
    if !has_native_sandbox() {
        return;
    }
    let server = Server::start(counting);
    let ran = project(&server, "").run(&format!("{COMMAND} -i 1 --gpu"));
    match ran.code {
        0 => ran.says("never been tested on a GPU"),
        _ => ran.exits(2).says("GPU"),
    };
}
