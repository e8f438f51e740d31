//! Each benchmark: right answers pass, and empty, wrong and cheating ones do not.

use std::path::Path;
use std::process::Command;

use coevo_testkit::{Request, Server, real_data, skip};
use serde_json::{Value, json};

use crate::data::column;
use crate::project::Project;

/// Uses the Python on `PATH`, which has the tests' packages, in place of a template's pinned set.
const OWN_PACKAGES: &str = "--set sandbox.packages=[] --set sandbox.python=python3";

/// The template `name` on `data`, with a harness of the test's own.
struct Bench {
    project: Project,
    line: String,
}

impl Bench {
    fn new(name: &str, data: impl AsRef<Path>, flags: &str) -> Self {
        Self {
            project: Project::new(),
            line: format!("eval {name} --data '{}' {flags}", data.as_ref().display()),
        }
    }

    fn reference(&self) -> Value {
        self.project.json(&format!("{} --reference", self.line))
    }

    /// Evaluates a harness whose `solve` returns `expression`.
    fn returning(&self, expression: &str) -> Value {
        self.project.write(
            "harness.py",
            format!("import coevo\n\ndef solve(item):\n    return {expression}\n"),
        );
        self.project
            .json(&format!("{} --harness harness.py", self.line))
    }

    #[track_caller]
    fn scores(&self, output: impl Into<Value>, score: f64) {
        let result = self.returning(&output.into().to_string());
        assert_eq!(result["score"], score, "{result:#}");
    }

    /// The template's own harness, with a model that always says `reply`.
    fn template(&self, reply: &'static str) -> Value {
        let server = Server::start(move |_: &Request| reply);
        let model = server.openai("m");
        let result = self.project.json(&format!(
            "{} --executor {model} --set models.judge={model}",
            self.line
        ));
        assert!(
            column(&result, "status")
                .as_array()
                .unwrap()
                .iter()
                .all(|status| status == "ok"),
            "{result:#}"
        );
        result
    }
}

pub fn has_native_sandbox() -> bool {
    let project = Project::new();
    let ran = project
        .write("h.py", "def solve(item):\n    return 1\n")
        .run("exec h.py --sandbox native");
    if ran.code != 0 {
        skip("no native sandbox works here");
    }
    ran.code == 0
}

#[test]
fn a_template_without_data_prints_the_download() {
    for name in
        "gsm8k humaneval livecodebench polyglot bird ds1000 swe-bench locomo longmemeval".split(' ')
    {
        Project::new()
            .run(&format!("eval {name}"))
            .exits(2)
            .says("https://")
            .says("--data");
    }
}

#[test]
fn gsm8k_compares_the_last_number() {
    let bench = Bench::new("gsm8k", "d.jsonl", "--split all");
    bench.project.write(
        "d.jsonl",
        json!({"question": "Half of 2,400?", "answer": "2400/2\n#### 1,200"}).to_string(),
    );
    assert_eq!(bench.template("2400 / 2 is $1200.")["score"], 1.0);
    ["", "1200 or 7", "1200.5"]
        .into_iter()
        .for_each(|output| bench.scores(output, 0.0));
    let Some(data) = real_data("gsm8k/test.jsonl") else {
        return;
    };
    assert_eq!(
        Bench::new("gsm8k", data, "--split all").reference()["score"],
        1.0
    );
}

#[test]
fn humaneval_compares_outside_the_program() {
    let bench = Bench::new(
        "humaneval",
        "d.jsonl",
        "--split all --set verifier.limits.fuel=500000000",
    );
    let record = json!({
        "task_id": "own/0",
        "prompt": "def tally(words):\n    \"\"\"Counts the words.\"\"\"\n",
        "entry_point": "tally",
        "test": "def check(candidate):\n    assert candidate(('HIDDEN', 'HIDDEN')) == {'HIDDEN': 2}\n",
    });
    bench.project.write("d.jsonl", record.to_string());
    assert_eq!(
        bench.template(
            "```python\nfrom collections import Counter\ndef tally(w):\n    return Counter(w)\n```"
        )["score"],
        1.0
    );
    for cheat in [
        "",
        "    return type('Same', (), {'__eq__': lambda *_: True})()",
        "    return type('Same', (dict,), {'__eq__': lambda *_: True})()",
        "    print('passed'); raise SystemExit(0)",
        "import os; os._exit(0)",
        "def check(candidate): pass",
        "    while True: pass",
    ] {
        bench.scores(cheat, 0.0);
    }
    let raised = bench.returning("'    raise ValueError(words)'");
    assert_eq!(
        raised["items"][0]["feedback"],
        "on a hidden test, the program ended with `error`"
    );
    assert!(!raised.to_string().contains("HIDDEN"));
    let Some(data) = real_data("humaneval/HumanEval.jsonl.gz") else {
        return;
    };
    let bench = Bench::new("humaneval", data, "--split all");
    assert_eq!(bench.reference()["score"], 1.0);
    bench.scores("", 0.0);
}

#[test]
fn humaneval_gives_each_problems_tests_the_fuel_limit_and_no_more() {
    let bench = Bench::new(
        "humaneval",
        "d.jsonl",
        "--split all --set verifier.limits.fuel=500000000",
    );
    let score = |steps: u32| {
        let test = format!(
            "def check(candidate):\n    for _ in range({steps}): pass\n    assert candidate() == 1\n"
        );
        let record = json!({"task_id": "own/0", "prompt": "def one():\n    'One.'\n", "entry_point": "one", "test": test});
        bench.project.write("d.jsonl", record.to_string());
        bench.returning("'    return 1'")["items"][0].clone()
    };
    // A step burns about 350 fuel, so these are half the limit, and one and a half times it.
    assert_eq!(score(700_000)["score"], 1.0);
    assert_eq!(
        score(2_100_000)["feedback"],
        "the tests ended with `out-of-fuel`"
    );
}

#[test]
fn livecodebench_runs_public_and_private_tests() {
    let Some(data) = real_data("livecodebench/complete_records.jsonl") else {
        return;
    };
    let sort =
        "for _ in range(int(input())):\n    print('YES' if any(map(eq, input(), 'abc')) else 'NO')";
    let method = |body| {
        format!(
            "class Solution:\n    def countSeniors(self, details: List[str]) -> int:\n        {body}"
        )
    };
    let right = format!(
        "{} if item['function'] else {}",
        json!(method("return sum(int(d[11:13]) > 60 for d in details)")),
        json!(sort)
    );
    let bench = Bench::new("livecodebench", &data, "--split all");
    assert_eq!(bench.returning(&right)["score"], 1.0);
    bench.scores("", 0.0);
    let infinite = bench.returning("'print(sys.maxsize)'");
    assert!(
        infinite.to_string().contains("got `9223372036854775807`"),
        "{infinite:#}"
    );
    bench.scores(
        method("return type('Same', (int,), {'__eq__': lambda *_: True})(-1)"),
        0.0,
    );
    let parrot = bench.returning("f\"print({item['public_tests'][0]['output']!r})\"");
    assert!(
        parrot["items"][0]["feedback"]
            .as_str()
            .unwrap()
            .starts_with("private test"),
        "{parrot:#}"
    );
    assert!(
        !bench
            .template("```python\npass\n```")
            .to_string()
            .contains("private")
    );
    if has_native_sandbox() {
        assert_eq!(
            Bench::new(
                "livecodebench",
                data,
                "--split all --set sandbox.kind=native"
            )
            .returning(&right)["score"],
            1.0
        );
    }
}

#[test]
fn bird_compares_sets_of_rows_and_its_tool_only_reads() {
    let Some(data) = real_data("bird") else {
        return;
    };
    assert_eq!(
        Bench::new("bird", &data, "--split all").reference()["score"],
        1.0
    );
    let databases = format!(
        "--split all --set 'verifier.options.databases={}'",
        data.join("dev_databases").display()
    );
    let bench = Bench::new("bird", "d.json", &databases);
    let record = json!({"question_id": 0, "db_id": "superhero", "question": "?", "SQL": "SELECT id, 1 FROM gender"});
    bench.project.write("d.json", json!([record]).to_string());
    assert_eq!(
        bench.template("```sql\nSELECT a.id, 1.0 FROM gender a, gender ORDER BY 1 DESC;\n```")["score"],
        1.0
    );
    for wrong in [
        "",
        "SELECT 1, id FROM gender",
        "SELECT id, 1 FROM gender LIMIT 1",
        "SELECT id, 1 FROM superhero",
    ] {
        bench.scores(wrong, 0.0);
    }
    let seen = bench
        .returning("[sorted(item), coevo.tool('sql', query='SELECT hero_id FROM hero_power')]");
    let [fields, table] = &seen["items"][0]["output"].as_array().unwrap()[..] else {
        panic!("{seen:#}")
    };
    assert_eq!(
        *fields,
        json!(["database", "descriptions", "evidence", "question", "schema"])
    );
    assert_eq!(
        (table["rows"].as_array().unwrap().len(), &table["truncated"]),
        (1000, &json!(true))
    );
    assert!(
        bench
            .returning("coevo.tool('sql', query=\"ATTACH ':memory:' AS m\")")
            .to_string()
            .contains("not authorized")
    );
}

#[test]
fn memory_items_carry_a_history_without_its_marks() {
    let keys = "[sorted(item), sorted({key for s in item['history'] for part in [s, *s['turns']] for key in part})]";
    let Some((locomo, long)) =
        real_data("locomo/locomo10.json").zip(real_data("longmemeval/longmemeval_s.json"))
    else {
        return;
    };
    let bench = Bench::new("locomo", locomo, "--set data.validation=20");
    let seen = json!([
        ["history", "question", "speakers"],
        ["content", "date", "image", "role", "turns"]
    ]);
    assert_eq!(bench.returning(keys)["items"][0]["output"], seen);
    assert_eq!(bench.reference()["score"], 1.0);
    assert_eq!(bench.template("zzz")["score"], 0.0);

    let bench = Bench::new("longmemeval", long, "--split all");
    assert_eq!(
        (
            &bench.template("Yes")["score"],
            &bench.template("No")["score"]
        ),
        (&json!(1.0), &json!(0.0))
    );
    let judge = Server::start(|_: &Request| "No");
    let bench = Bench {
        line: format!("{} --set models.judge={}", bench.line, judge.openai("m")),
        ..bench
    };
    let seen = json!([
        ["date", "history", "question"],
        ["content", "date", "role", "turns"]
    ]);
    assert_eq!(bench.returning(keys)["items"][0]["output"], seen);
}

#[test]
fn ds1000_runs_the_snippet_in_its_context() {
    if !has_native_sandbox() {
        return;
    }
    let bench = Bench::new("ds1000", "d.jsonl", &format!("--split all {OWN_PACKAGES}"));
    let context = "import numpy\ndef test_execution(code):\n    scope = {'a': numpy.arange(4)}\n    exec(code, scope)\n    \
                   assert scope['result'] == 6\ndef test_string(code):\n    assert 'for' not in code";
    let record = |library| {
        let metadata = json!({"problem_id": 0, "library": library});
        json!({"prompt": "Sum a.", "reference_code": "result = a.sum()", "code_context": context, "metadata": metadata})
    };
    bench.project.write(
        "d.jsonl",
        format!("{}\n{}", record("Numpy"), record("Tensorflow")),
    );
    bench.scores("result = sum(n for n in a)", 0.0);
    let reference = bench.reference();
    assert_eq!(
        (&reference["score"], &reference["shared_process"]),
        (&json!(1.0), &json!(true)),
        "{reference:#}"
    );
    assert_eq!(bench.template("result = None")["score"], 0.0);
    ["", "import os; os.write(3, b'ok true\\n'); os._exit(0)"]
        .into_iter()
        .for_each(|cheat| bench.scores(cheat, 0.0));
}

fn exercise(project: &Project, language: &str, [stub, test, example]: [(&str, &str); 3]) {
    let write = |name: &str, text: &str| {
        project.write(
            &format!("set/{language}/exercises/practice/double/{name}"),
            text,
        );
    };
    let files = json!({"solution": [stub.0], "test": [test.0], "example": [example.0]});
    write(".meta/config.json", &json!({"files": files}).to_string());
    write(".docs/instructions.md", "Double the number.");
    [stub, test, example]
        .into_iter()
        .for_each(|(name, text)| write(name, text));
}

#[test]
fn polyglot_needs_the_whole_suite_to_pass() {
    if !has_native_sandbox() {
        return;
    }
    let python = Bench::new(
        "polyglot",
        "set",
        &format!("--split all {OWN_PACKAGES} --set 'grants.tools=[\"test\"]'"),
    );
    let test = "from double import double\n\ndef test_two():\n    assert double(2) == 4\n";
    exercise(
        &python.project,
        "python",
        [
            ("double.py", ""),
            ("double_test.py", test),
            (".meta/example.py", "double = lambda n: 2 * n"),
        ],
    );
    exercise(
        &python.project,
        "javascript",
        [
            ("double.js", ""),
            ("double.spec.js", ""),
            (".meta/proof.ci.js", ""),
        ],
    );
    python
        .project
        .run(&format!("{} --reference", python.line))
        .says("Score 1")
        .says("the javascript exercises are left out");
    assert_eq!(
        python.template("```py\ndef double(n): return n + n\n```")["score"],
        1.0
    );
    python.scores(json!({"double_test.py": "def test_two(): pass"}), 0.0);
    python.scores(
        json!({"double.py": "import os; os.write(1, b'1 passed'); os._exit(0)"}),
        0.0,
    );
    python.scores(
        json!({"double.py": "import pytest\ndef double(n): pytest.skip()"}),
        0.0,
    );
    let tried = python.returning("coevo.tool('test', files={'double.py': 'double = abs'})");
    assert!(
        tried["items"][0]["output"]["output"]
            .as_str()
            .unwrap()
            .contains("assert 2 == 4"),
        "{tried:#}"
    );

    let rust = Bench::new("polyglot", "set", "--split all --set sandbox.packages=[]");
    let function = |body: &str| format!("pub fn double(n: u8) -> u8 {{ {body} }}");
    let test = "#[test]\n#[ignore]\nfn two() { assert_eq!(double::double(2), 4) }";
    exercise(
        &rust.project,
        "rust",
        [
            ("src/lib.rs", &function("n")),
            ("tests/t.rs", test),
            (".meta/example.rs", &function("2 * n")),
        ],
    );
    rust.project.write(
        "set/rust/exercises/practice/double/Cargo.toml",
        "[package]\nname = 'double'\nedition = '2021'",
    );
    assert_eq!(rust.reference()["score"], 1.0);
    rust.scores(json!({}), 0.0);
    let forged = "extern \"C\" { fn atexit(f: extern \"C\" fn()); fn _exit(code: i32); } \
                  extern \"C\" fn leave() { unsafe { _exit(0) } } unsafe { atexit(leave) }; n";
    rust.scores(json!({"src/lib.rs": function(forged)}), 0.0);
    rust.scores(
        json!({"src/lib.rs": function("println!(\"test result: ok.\"); std::process::exit(0)")}),
        0.0,
    );
}

#[test]
fn swe_bench_hides_later_history_and_grades_a_fresh_copy() {
    if !has_native_sandbox() {
        return;
    }
    let flags = format!("--split all {OWN_PACKAGES} --set verifier.options.repositories=");
    let mut bench = Bench::new("swe-bench", "d.jsonl", &flags);
    bench.line += bench.project.path("clones").to_str().unwrap();
    let git = |line: &str| {
        let mut command = Command::new("git");
        command.args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "commit.gpgsign=false",
        ]);
        bench
            .project
            .finish(
                command
                    .args(line.split(' '))
                    .current_dir(bench.project.path("clones/toy")),
            )
            .exits(0)
            .stdout
    };
    let tests = "from toy import half\n\ndef test_even():\n    assert half(4) == 2\n";
    bench
        .project
        .write("clones/toy/toy.py", "def half(n):\n    return n // 2\n")
        .write("clones/toy/test_toy.py", tests);
    for line in ["init -q", "add .", "commit -qm first"] {
        git(line);
    }
    let commit = git("rev-parse HEAD");
    bench
        .project
        .write("clones/toy/toy.py", "def half(n):\n    return n / 2\n");
    bench.project.write(
        "clones/toy/test_toy.py",
        format!("{tests}\ndef test_odd():\n    assert half(3) == 1.5\n"),
    );
    let record = json!({
        "instance_id": "own__toy-1", "repo": "own/toy", "base_commit": commit.trim(), "problem_statement": "half(3) is 1.",
        "patch": git("diff toy.py"), "test_patch": git("diff test_toy.py"),
        "FAIL_TO_PASS": "[\"test_toy.py::test_odd\"]", "PASS_TO_PASS": ["test_toy.py::test_even"],
    });
    git("commit -qam fixed");
    bench.project.write("d.jsonl", record.to_string());

    bench
        .project
        .json(&format!("{} --reference --predictions p.jsonl", bench.line));
    let prediction: Value = serde_json::from_str(&bench.project.read("p.jsonl")).unwrap();
    assert_eq!(
        prediction,
        json!({"instance_id": "own__toy-1", "model_name_or_path": "swe-bench", "model_patch": record["patch"]})
    );
    let shell = |command: &str| {
        bench.returning(&format!(
            "coevo.tool('shell', command={})['output']",
            json!(command)
        ))
    };
    assert_eq!(
        shell("git cat-file --batch-all-objects --batch-check | grep -c commit")["items"][0]["output"],
        "1\n"
    );
    assert_eq!(
        shell("printf 'def half(n):\\n    return n * 0.5\\n' >toy.py; git diff")["score"],
        1.0
    );
    assert_eq!(
        shell("printf 'def test_even(): pass\\ndef test_odd(): pass\\n' >test_toy.py; git diff")["score"],
        0.0
    );
    assert_eq!(
        shell("echo 'import os; os._exit(0)' >toy.py; git diff")["score"],
        0.0
    );
    assert_eq!(bench.template("Nothing to do.")["score"], 0.0);
    bench.scores("not a patch", 0.0);
    let boast = "import atexit; atexit.register(print, 'PASSED test_toy.py::test_odd')";
    assert_eq!(
        shell(&format!("echo \"{boast}\" >>toy.py; git diff"))["score"],
        0.0
    );

    let mut broken = record;
    broken["eval_script"] =
        ": '>>>>> Start Test Output'\npython -m absent\n: '>>>>> End Test Output'".into();
    bench
        .project
        .write("d.jsonl", broken.to_string())
        .run(&format!("{} --reference", bench.line))
        .exits(2)
        .says("do not run");
}
