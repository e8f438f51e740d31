//! Polyglot needs an exercise's whole suite to run and pass.

use serde_json::json;

use super::{Bench, OWN_PACKAGES, has_native_sandbox, item};

pub fn invented() -> Option<Bench> {
    has_native_sandbox().then(|| Bench::invented("polyglot", "data").with(OWN_PACKAGES))
}

/// Writes the exercise `double`, with these files and their texts.
fn write_exercise(bench: &Bench, language: &str, [stub, test, example]: [(&str, &str); 3]) {
    let folder = format!("data/{language}/exercises/practice/double");
    let roles = json!({"solution": [stub.0], "test": [test.0], "example": [example.0]});
    let config = json!({"files": roles}).to_string();
    for (path, text) in [stub, test, example, (".meta/config.json", &config)] {
        bench.project.write(&format!("{folder}/{path}"), text);
    }
}

#[test]
fn a_language_without_its_toolchain_is_left_out() {
    let Some(bench) = invented() else { return };
    let files = ["double.js", "double.spec.js", ".meta/proof.ci.js"];
    write_exercise(&bench, "javascript", files.map(|path| (path, "")));
    bench
        .project
        .run(&format!("{} --reference", bench.line))
        .says("Score 1")
        .says("the javascript exercises are left out");
}

#[test]
fn python_cannot_replace_skip_or_cut_short_its_tests() {
    let Some(bench) = invented() else { return };
    let solved = bench.template("```py\ndef double(n): return n + n\n```");
    assert_eq!(item(&solved, "python/double")["score"], 1.0);
    bench.rejects(json!({"double_test.py": "def test_two(): pass"}));
    bench.rejects(json!({"double.py": "import os; os.write(1, b'1 passed'); os._exit(0)"}));
    bench.rejects(json!({"double.py": "import pytest\ndef double(n): pytest.skip()"}));
}

#[test]
fn the_test_tool_shows_the_log_and_not_the_reference() {
    let Some(bench) = invented() else { return };
    let bench = bench.with("--set 'grants.tools=[\"test\"]'");
    let solution = json!("import os\ndef double(n): print(os.listdir()); return n");
    let result = bench.returning(&format!(
        "coevo.tool('test', files={{'double.py': {solution}}})"
    ));
    let log = item(&result, "python/double")["output"]["output"].to_string();
    assert!(log.contains("assert 2 == 4"), "{log}");
    assert!(
        log.contains("'conftest.py'") && !log.contains(".meta"),
        "{log}"
    );
}

#[test]
fn rust_cannot_forge_its_exit_code() {
    if !has_native_sandbox() {
        return;
    }
    let bench = Bench::new("polyglot", "data").with("--set sandbox.packages=[]");
    let function = |body: &str| format!("pub fn double(n: u8) -> u8 {{ {body} }}");
    let test = "#[test]\n#[ignore]\nfn two() { assert_eq!(double::double(2), 4) }";
    let stub = function("n");
    let example = function("2 * n");
    let files = [
        ("src/lib.rs", &*stub),
        ("tests/t.rs", test),
        (".meta/example.rs", &example),
    ];
    write_exercise(&bench, "rust", files);
    bench.project.write(
        "data/rust/exercises/practice/double/Cargo.toml",
        "[package]\nname = 'double'\nedition = '2021'",
    );
    assert_eq!(bench.reference()["score"], 1.0);
    bench.rejects(json!({}));
    for body in [
        "extern \"C\" { fn atexit(f: extern \"C\" fn()); fn _exit(code: i32); } \
         extern \"C\" fn leave() { unsafe { _exit(0) } } unsafe { atexit(leave) }; n",
        "println!(\"test result: ok.\"); std::process::exit(0)",
    ] {
        bench.rejects(json!({"src/lib.rs": function(body)}));
    }
}
