//! What `coevo report` prints, and what becomes of `best/`.

use std::process::Stdio;
use std::time::Duration;

use coevo_testkit::Answer;

use crate::ladder;
use crate::tickets::{self, EAGER, RIGHT};

#[test]
fn a_report_prints_the_change_of_the_best_harness_or_of_any_other() {
    let policy = tickets::proposing(RIGHT);
    let project = tickets::project(&policy);
    project.run("run task --out run --budget 1").exits(0);
    project
        .run("report run")
        .exits(0)
        .says(
            "from the initial harness to candidate 1: 8 fixed and 0 broken, of 20 validation items",
        )
        .says(&format!("\n-    return 'urgent' if {EAGER} else"))
        .says(&format!("\n+    return 'urgent' if {RIGHT} else"));
    project
        .run("report run --candidate 0 --against 1")
        .says("0 fixed and 8 broken");
    project
        .run("report run --candidate 9")
        .exits(2)
        .says("candidate 9");
}

#[test]
fn a_summary_says_which_split_each_metric_is_of() {
    let policy = tickets::proposing(RIGHT);
    let project = tickets::project(&policy);
    project
        .run("run task --out run --budget 1 --set verifier.kind=set")
        .exits(0)
        .says("best on validation: precision 1.0000, recall 1.0000")
        .says("best on test:       precision 1.0000, recall 1.0000");
}

#[test]
fn a_live_run_is_called_running_and_shows_what_it_has_spent() {
    let server = ladder::server_with(|_| Answer::text(ladder::rewrite(100)).held());
    let project = ladder::project(&server);
    let mut command = project.command("run task --out run --method best-of-n --budget 1");
    let mut run = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    assert!(server.wait_for(2 * ladder::ITEMS + 1, Duration::from_secs(120)));
    let text = project.run("report run");
    let result = project.json("report run");
    server.release();
    assert!(run.wait().unwrap().success());

    assert!(
        !text
            .says(": running after 0 of 1")
            .stdout
            .contains("Stopped")
    );
    assert_eq!(result["status"], "stopped");
    assert_eq!(
        result["spend"]["roles"]["executor"]["requests"],
        2 * ladder::ITEMS
    );
}

#[test]
fn a_best_harness_that_a_person_has_edited_survives_a_resume() {
    let first = ladder::server_with(|_| ladder::rewrite(0).replace("= 0", "= 0  # the same"));
    let project = ladder::project(&first);
    project
        .run("run task --out run --method best-of-n --budget 1")
        .exits(0);
    project.write("run/best/harness.py", "# mine");
    project.run("resume run --budget 2").exits(0).says("best/");
    assert_eq!(project.read("run/best/harness.py"), "# mine");

    let better = ladder::server_with(|_| ladder::rewrite(100));
    let resume = format!(
        "resume run --budget 3 --set models.policy={}",
        better.openai("policy")
    );
    project.run(&resume).exits(0).says("best-edited-1");
    assert_eq!(project.read("run/best-edited-1/harness.py"), "# mine");
    assert!(project.read("run/best/harness.py").contains("LEVEL = 100"));
}
