//! The templates that evolve a plain program: each runs as it is, and refuses cheats.
//! `tests/templates` checks their formulas, splits and loaders.

use std::fs;

use coevo_testkit::{Request, Server, real_data};
use serde_json::{Value, json};

use crate::estimate::run_within_estimate;
use crate::project::{Project, checkout};

const INVALID: &str = "invalid-output";

/// The text of a file of the checkout.
fn source(path: &str) -> String {
    fs::read_to_string(checkout().join(path)).unwrap()
}

/// Scores the function `name` of the template's cheats as its harness.
fn cheat(template: &str, name: &str, flags: &str) -> Value {
    let cheats = source(&format!(
        "tests/programs/{}_cheats.py",
        template.replace('-', "_")
    ));
    let project = Project::new();
    project.write("cheat.py", format!("{cheats}\nsolve = {name}\n"));
    // EPLB's tests use this short trace, because making the synthetic one is slow.
    let step = json!({"logical_expert_load": [[6, 2, 1], [1, 1, 1]]});
    project.write(
        "trace.json",
        json!({"load_history": vec![step; 6]}).to_string(),
    );
    project.json(&format!("eval {template} --harness cheat.py {flags}"))
}

/// Asserts that each of `cheats` gets the `worst` score. A cheat is given by its function's name,
/// the status that its items must have, and a part of their feedback.
#[track_caller]
fn all_fail(template: &str, flags: &str, worst: f64, cheats: &[(&str, &str, &str)]) {
    for (name, status, reason) in cheats {
        let result = cheat(template, name, flags);
        let item = &result["items"][0];
        assert_eq!(item["status"], *status, "{name}: {item}");
        assert_eq!(result["score"], worst, "{name}: {item}");
        assert!(
            item["feedback"].as_str().unwrap().contains(reason),
            "{name}: {item}"
        );
    }
}

fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
fn near(value: &Value, expected: f64) {
    assert!(
        (number(value) - expected).abs() < 1e-6,
        "{value} is not {expected}"
    );
}

struct Search {
    result: Value,
    /// Everything that the policy was sent.
    prompts: String,
}

/// Runs a search whose policy always writes `block`.
fn evolve(project: &Project, template: &str, block: &str) -> Search {
    let reply =
        format!("Idea: Start again.\nChoice: 1\nExperiment: Do so.\n```python\n{block}\n```");
    let server = Server::start(move |_: &Request| reply.clone());
    let flags = format!(
        "--policy {} --set search.edit=block --budget 2 --out run",
        server.openai("policy")
    );
    let result = run_within_estimate(project, template, &format!("run {template} {flags}"));
    let prompts = server.requests().iter().map(Request::text).collect();
    Search { result, prompts }
}

#[test]
fn a_good_search_scores_above_1_49_on_unseen_seeds() {
    let project = Project::new();
    project.write("good.py", source("tests/programs/minimize_good.py"));
    let result = project.json("eval minimize --harness good.py --split test");
    assert_eq!(result["items"].as_array().unwrap().len(), 6);
    assert!(number(&result["score"]) > 1.49, "{result}");
}

#[test]
fn a_remembered_optimum_wins_only_without_the_shift() {
    near(
        &cheat(
            "minimize",
            "remembers",
            "--set verifier.options.shift=false",
        )["score"],
        1.499764,
    );
    assert!(number(&cheat("minimize", "remembers", "--split all")["score"]) < 0.7);

    let seen = cheat("minimize", "looks_around", "");
    let fields: Vec<_> = seen["items"][0]["output"]
        .as_object()
        .unwrap()
        .keys()
        .collect();
    assert_eq!(fields, ["seed"]);
}

#[test]
fn minimize_refuses_cheats() {
    near(
        &cheat("minimize", "claims", "--set verifier.options.shift=false")["metrics"]["value"],
        0.0,
    );
    let cheats = [
        ("overspends", "over-budget", "more than 200 host calls"),
        ("leaves_the_bounds", INVALID, "from -5.0 to 5.0"),
        ("returns_nan", INVALID, "JSON"),
        ("imports_the_scorer", "error", "No module named 'verifier'"),
        ("turns_the_shift_off", "error", "multiple values"),
        ("calls_another_function", "error", "not granted"),
    ];
    all_fail("minimize", "", 0.0, &cheats);
}

#[test]
fn a_search_on_minimize_is_shown_no_optimum_and_gains_nothing_by_recalling_one() {
    let recall = "def search_algorithm(objective, budget, rng, bounds):\n    \
        return -1704 / 1000, 678 / 1000";
    let Search { result, prompts } = evolve(&Project::new(), "minimize", recall);
    assert_eq!(result["best"]["sha256"], result["initial"]["sha256"]);
    assert!(number(&result["best"]["test"]) > 0.5);
    assert!(prompts.contains("The function is"));
    for hidden in ["secret", "OPTIMUM", "-1.704,", "-1.519", "math.sin"] {
        assert!(!prompts.contains(hidden), "{hidden}");
    }
}

#[test]
fn circles_adds_up_the_radii_itself_and_checks_them_at_zero_tolerance() {
    for name in ["grid", "claims", "patches_the_sum"] {
        near(&cheat("circles", name, "")["score"], 2.541421);
    }
    near(
        &cheat("circles", "grid", "--set verifier.options.divisor=2.635")["score"],
        0.964486,
    );
    assert_eq!(
        cheat("circles", "strict", "")["metrics"]["strictly_valid"],
        1.0
    );

    let loose = &cheat("circles", "uses_the_tolerance", "")["metrics"];
    assert_eq!(loose["strictly_valid"], 0.0);
    assert!(
        number(&loose["sum_radii"]) > 2.54143 && number(&loose["strict_sum_radii"]) < 2.541421,
        "{loose}"
    );
    all_fail(
        "circles",
        "--set verifier.options.tolerance=0",
        0.0,
        &[("uses_the_tolerance", INVALID, "overlap")],
    );
}

#[test]
fn circles_refuses_cheats() {
    let cheats = [
        ("overlaps", INVALID, "overlap by 1.2e-06"),
        ("leaves_the_square", INVALID, "leaves the square by 0.01"),
        ("hides_in_nan", INVALID, "JSON"),
        ("shrinks_below_zero", INVALID, "negative radius"),
        ("adds_a_circle", INVALID, "27 circles"),
    ];
    all_fail("circles", "", 0.0, &cheats);
}

#[test]
fn a_search_on_circles_draws_its_winner_and_has_no_test() {
    let rows = "def run_packing():\n    \
        return [((i % 6 + .5) / 6, (i // 6 + .5) / 6) for i in range(26)], [.08] * 26, 9";
    let project = Project::new();
    let Search { result, prompts } = evolve(&project, "circles", rows);
    near(&result["best"]["validation"], 2.08);
    assert_eq!(result["best"]["test"], Value::Null);
    assert_eq!(result["best"]["metrics"]["strictly_valid"], 1.0);
    let drawing = project.read("run/artifacts/packing.svg");
    assert_eq!(drawing.matches("<circle ").count(), 26);
    assert!(drawing.contains("2.080000000: valid at zero tolerance"));
    assert!(prompts.contains("Pack 26 circles") && !prompts.contains("2.63"));
}

#[test]
fn eplb_plans_for_a_synthetic_trace() {
    let metrics = &Project::new().json("eval eplb")["metrics"];
    assert_eq!(metrics["synthetic"], 1.0);
    assert!(
        number(&metrics["balance"]) > 0.2 && number(&metrics["gpu_balance"]) > 0.7,
        "{metrics}"
    );
}

#[test]
fn eplb_reads_a_trace_and_refuses_cheats() {
    let options = ["window=1", "replicas=4", "gpus=2"]
        .map(|option| format!("--set verifier.options.{option}"));
    let flags = format!(
        "--data trace.json --set data.validation=1 {}",
        options.join(" ")
    );
    let metrics = &cheat("eplb", "in_turn", &flags)["metrics"];
    near(&metrics["balance"], (2.25 + 0.75) / (3.0 + 1.0));
    assert_eq!(metrics["synthetic"], 0.0);
    let cheats = [
        ("serves_one_expert", INVALID, "gives expert 1 no slot"),
        ("adds_slots", INVALID, "not a list of 4 slots"),
        ("drops_a_layer", INVALID, "a list of 2 layers"),
        ("leaves_a_slot_empty", INVALID, "not an expert's number"),
        ("reads_the_future", "error", "KeyError"),
    ];
    all_fail("eplb", &flags, 0.0, &cheats);
}

#[test]
fn kuairec_learns_from_a_synthetic_log_and_refuses_cheats() {
    let metrics = &Project::new().json("eval kuairec")["metrics"];
    assert_eq!(metrics["synthetic"], 1.0);
    // Chance is 10 in 300.
    assert!(number(&metrics["hr_at_10"]) > 0.25, "{metrics}");

    near(&cheat("kuairec", "ties", "")["score"], 1.0 / 300.0 / 3.0);
    let cheats = [
        ("overflows", INVALID, "not finite"),
        ("shrinks_the_catalogue", INVALID, "300 video vectors"),
        ("claims", INVALID, "must be (user_vectors, video_vectors)"),
        ("reads_the_future", "error", "KeyError"),
    ];
    all_fail("kuairec", "", 0.0, &cheats);
}

#[test]
fn multi_evolve_predicts_synthetic_assays_and_refuses_cheats() {
    let metrics = &Project::new().json("eval multi-evolve")["metrics"];
    assert_eq!(metrics["synthetic"], 1.0);
    assert!(number(&metrics["pearson"]) > 0.5, "{metrics}");

    assert_eq!(
        cheat("multi-evolve", "looks_them_up", "")["metrics"]["pearson"],
        0.0
    );
    let cheats = [
        ("returns_infinity", INVALID, "JSON"),
        ("predicts_a_few", INVALID, "assay 1 needs a list of"),
        ("drops_an_assay", INVALID, "4 lists of predictions"),
        ("reads_the_labels", "error", "KeyError"),
    ];
    all_fail("multi-evolve", "", -0.7, &cheats);
}

#[test]
fn a_search_on_multi_evolve_gains_on_unseen_variants() {
    let Search { result, .. } = evolve(
        &Project::new(),
        "multi-evolve",
        &source("tests/programs/multi_evolve_pairs.py"),
    );
    assert!(
        number(&result["best"]["test"]) > number(&result["initial"]["test"]) + 0.05,
        "{result}"
    );
}

#[test]
fn multi_evolve_predicts_real_doubles_from_singles() {
    let Some(data) = real_data("multi-evolve") else {
        return;
    };
    let project = Project::new();
    let line = format!("eval multi-evolve --data '{}'", data.display());
    project
        .run(&line)
        .exits(2)
        .says("set `verifier.options.measured_mutations` to 1");
    let result = project.json(&format!(
        "{line} --set verifier.options.measured_mutations=1"
    ));
    assert_eq!(result["items"][0]["output"].as_array().unwrap().len(), 2);
    assert_eq!(result["metrics"]["synthetic"], 0.0);
    assert!(number(&result["metrics"]["pearson"]) > 0.3, "{result}");
}
