//! The page of a folder with several runs.

use serde_json::Value;

use super::browser::Browser;
use super::{View, report};
use crate::ladder;
use crate::project::Project;

#[test]
fn a_comparison_shows_the_figures_of_its_file_and_a_band_for_each_row() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let server = coevo_testkit::Server::start(ladder::script);
    let project = ladder::project(&server);
    project
        .run("compare task --methods best-of-n,openevolve --seeds 1,2 --budget 2 --out runs")
        .exits(0);
    let comparison: Value = serde_json::from_str(&project.read("runs/comparison.json")).unwrap();
    let rows = comparison["rows"].as_array().unwrap();
    let number = |value: &Value| value.as_f64().unwrap();

    let view = View::start(&project, "runs");
    for url in [report(&project, "runs/report.html"), view.url()] {
        browser.open(&url);
        for (position, row) in (1..).zip(rows) {
            let cells = format!(".comparison tbody tr:nth-child({position}) td");
            browser.shows(&cells, row["name"].as_str().unwrap());
            browser.shows(&cells, &format!("{:.4} [", number(&row["test"]["mean"])));
            browser.shows(&cells, &format!("{:.4}]", number(&row["test"]["high"])));
            let tokens = indicatif::HumanCount(number(&row["tokens"]).round() as u64);
            browser.shows(&cells, &tokens.to_string());
        }
        let difference = number(&rows[1]["difference"]["mean"]).abs();
        browser.shows(
            ".comparison tr:nth-child(2) td:nth-child(4)",
            &format!("{difference:.4} ["),
        );
        browser.shows("figcaption", "best-of-nopenevolve");
        browser.shows("#view", "a band their range");
        browser.has_no_errors();
    }
}

#[test]
fn tasks_that_share_only_a_name_have_a_chart_each_and_close_scores_are_told_apart() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let server =
        coevo_testkit::Server::start(|_| "```python\ndef solve(item):\n    return 0.500012\n```");
    let project = Project::new();
    project.write(
        "task/task.toml",
        "goal = ''\nharness = 'harness.py'\nverifier.kind = 'script'",
    );
    project.write("task/harness.py", "def solve(item):\n    return 0.500001\n");
    project.write(
        "task/verifier.py",
        "def score(item, output):\n    return output\n",
    );
    let run = format!(
        "run task --method best-of-n --budget 1 --policy {}",
        server.openai("m")
    );
    project
        .run(&format!("{run} --out runs/up"))
        .exits(0)
        .says("0.50000 ")
        .says("0.50001 ");
    project
        .run(&format!(
            "{run} --out runs/down --set verifier.direction=minimize"
        ))
        .exits(0);

    let view = View::start(&project, "runs");
    browser.open(&view.url());
    browser.shows(".switcher", "task (maximize mean, as in up)");
    browser.shows(".switcher", "task (minimize mean, as in down)");
    assert_eq!(
        browser.value("document.querySelectorAll('tbody tr').length"),
        1
    );

    browser.open(&report(&project, "runs/up/report.html"));
    browser.shows(".figures strong", "0.50001");
    browser.has_no_errors();
}
