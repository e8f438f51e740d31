//! BIRD runs each query in the native sandbox, where it can only read one database.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use coevo_testkit::{real_data, skip};
use serde_json::{Value, json};

use super::{Bench, has_native_sandbox, item};

const FOLDER: &str = "dev_databases/orchard";
const DATABASE: &str = "dev_databases/orchard/orchard.sqlite";
/// Starts a query on `numbers(n)`, which has no end.
const ENDLESS: &str = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers)";

/// Runs `code` with the Python that the native sandbox uses, and says whether it succeeded.
fn python(bench: &Bench, code: &str) -> bool {
    let mut command = Command::new("python3");
    command
        .args(["-c", code])
        .current_dir(bench.project.path(""));
    bench.project.finish(&mut command).code == 0
}

pub fn invented() -> Option<Bench> {
    if !has_native_sandbox() {
        return None;
    }
    let bench = Bench::invented("bird", "dev.json");
    let create = format!(
        "import sqlite3; sqlite3.connect('{DATABASE}').executescript(open('orchard.sql').read())"
    );
    assert!(python(&bench, &create));
    Some(bench)
}

/// What the `sql` tool gives for each query: a table, or the text of its error.
fn ask<const N: usize>(bench: &Bench, queries: [&str; N]) -> [Value; N] {
    let harness = format!(
        "
import coevo

def ask(query):
    try:
        return coevo.tool('sql', query=query)
    except coevo.Failed as error:
        return str(error)

def solve(item):
    return [ask(query) for query in {}] if 'fruits' in item['question'] else ''
",
        json!(queries[..])
    );
    bench.project.write("candidate.py", harness);
    let result = bench.evaluate_candidate();
    std::array::from_fn(|index| item(&result, "0")["output"][index].clone())
}

fn feedback(bench: &Bench, query: &str) -> Value {
    let result = bench.returning(&json!(query).to_string());
    item(&result, "0")["feedback"].clone()
}

#[test]
fn an_item_has_the_schema_and_the_notes_and_no_reference() {
    let Some(bench) = invented() else { return };
    let expected = json!({
        "question": "Which fruits grow here?",
        "evidence": "",
        "database": "orchard",
        "schema": "CREATE TABLE trees (id INTEGER PRIMARY KEY, fruit TEXT, height REAL);",
        "descriptions": {"trees": "original_column_name,column_description\nheight,in metres\n"},
    });
    assert_eq!(item(&bench.returning("item"), "0")["output"], expected);
    let solved = bench.template("```sql\nSELECT fruit FROM trees\n```");
    assert_eq!(item(&solved, "0")["score"], 1.0);
}

#[test]
fn cells_are_equal_as_in_python() {
    let Some(bench) = invented() else { return };
    let verdict = |reference: &str, query: &str| {
        let record = json!({"db_id": "orchard", "question": "?", "SQL": reference});
        bench.project.write("dev.json", json!([record]).to_string());
        bench.returning(&json!(query).to_string())["items"][0].clone()
    };
    assert_eq!(verdict("SELECT 1, 0", "SELECT 1.0, -0.0")["score"], 1.0);
    assert_eq!(
        verdict("SELECT 2, 3", "SELECT floor(2.5), sqrt(9)")["score"],
        1.0
    );
    assert_eq!(verdict("SELECT 1", "SELECT '1'")["score"], 0.0);
    assert_eq!(verdict("SELECT NULL", "SELECT ''")["score"], 0.0);
    assert_eq!(verdict("SELECT 'a'", "SELECT x'61'")["score"], 0.0);
    assert_eq!(verdict("SELECT absent", "SELECT absent")["status"], "error");
}

#[test]
fn the_tool_gives_every_type_and_cuts_a_long_table() {
    let Some(bench) = invented() else { return };
    let [types, schema, long, wide] = ask(
        &bench,
        [
            "SELECT 1 AS a, 0.1 AS b, \"quoted\" AS c, x'00ff' AS d, NULL AS e, 9e999 AS f, \
             CAST(x'ff' AS TEXT) AS g;; -- the end",
            "SELECT name FROM pragma_table_info('trees') LIMIT 1",
            &format!("{ENDLESS} SELECT n FROM numbers"),
            &format!("{ENDLESS} SELECT hex(zeroblob(50000)) FROM numbers"),
        ],
    );
    let expected = json!({
        "columns": ["a", "b", "c", "d", "e", "f", "g"],
        "rows": [[1, 0.1, "quoted", "00ff", null, null, "\u{fffd}"]],
        "truncated": false,
    });
    assert_eq!(types, expected);
    assert_eq!(schema["rows"], json!([["id"]]));
    for (table, rows) in [(long, 1_000), (wide, 2)] {
        assert_eq!(table["rows"].as_array().unwrap().len(), rows);
        assert_eq!(table["truncated"], true);
    }
}

#[test]
fn a_query_can_only_read_its_database() {
    let Some(bench) = invented() else { return };
    let before = fs::read(bench.project.path(DATABASE)).unwrap();
    let questions = bench.project.path("dev.json");
    let copy = bench.project.path(FOLDER).join("copy.sqlite");
    let [vacuum, extension, schema_update, refused @ ..] = ask(
        &bench,
        [
            &format!("VACUUM INTO '{}'", copy.display()),
            "SELECT load_extension('absent')",
            "UPDATE sqlite_master SET sql = ''",
            &format!("ATTACH '{}' AS questions", questions.display()),
            "DELETE FROM trees",
            "CREATE TEMP TABLE notes(n)",
            "PRAGMA database_list",
        ],
    );
    assert_eq!(vacuum, "it is not a query");
    assert!(
        extension.to_string().contains("not authorized"),
        "{extension}"
    );
    assert_eq!(schema_update, "table sqlite_master may not be modified");
    assert_eq!(refused, ["not authorized"; 4]);
    assert_eq!(fs::read(bench.project.path(DATABASE)).unwrap(), before);
    // Only the database and the folder of its notes are there.
    assert_eq!(bench.project.path(FOLDER).read_dir().unwrap().count(), 2);
}

/// A harness may put these in a prompt, so stored runs depend on them.
#[test]
fn errors_keep_their_wording() {
    let Some(bench) = invented() else { return };
    let cases = [
        ("-- nothing", "SQL is empty or comment only"),
        ("SELECT ';'; SELECT 2", "Multiple statements provided"),
        ("SELECT * FROM shrubs", "no such table: shrubs"),
        (
            "SELECT ?",
            "Wrong number of parameters passed to query. Got 0, needed 1",
        ),
    ];
    let errors = ask(&bench, cases.map(|(query, _)| query));
    assert_eq!(errors, cases.map(|(_, error)| error));

    let has_offsets = "import sqlite3; assert sqlite3.sqlite_version_info >= (3, 38)";
    if !python(&bench, has_offsets) {
        return skip("the SQLite of `python3` is older than 3.38, and gives no offsets");
    }
    assert_eq!(
        ask(
            &bench,
            ["SELECT 'é', age FROM trees", "SELECT 1; That is all."]
        ),
        [
            "no such column: age in SELECT 'é', age FROM trees at offset 13",
            "near \"That\": syntax error in  That is all. at offset 1",
        ]
    );
}

#[test]
fn a_query_is_held_to_its_time_and_memory() {
    let Some(bench) = invented() else { return };
    assert_eq!(
        feedback(&bench, &format!("{ENDLESS} SELECT n FROM numbers")),
        "the query gives other rows than the reference query"
    );
    let bench = bench.with("--set verifier.limits.memory=32MiB");
    let sort = format!("{ENDLESS} SELECT randomblob(50000) FROM numbers ORDER BY 1");
    assert_eq!(
        feedback(&bench, &sort),
        "the query failed: it needed more than 32 MiB"
    );
    let bench = bench.with("--set verifier.limits.seconds=1");
    assert_eq!(
        feedback(&bench, &format!("{ENDLESS} SELECT count(*) FROM numbers")),
        "the query failed: it ran for more than 1 s"
    );
}

#[test]
fn a_database_may_be_behind_a_link_with_an_odd_name() {
    let Some(bench) = invented() else { return };
    let link = bench.project.path(DATABASE);
    let target = bench.project.path("what? 100% #1.db");
    fs::rename(&link, &target).unwrap();
    symlink(target, link).unwrap();
    assert_eq!(bench.reference()["score"], 1.0);
}

#[test]
fn a_machine_that_cannot_run_a_query_gives_an_error_and_no_score() {
    let Some(bench) = invented() else { return };
    let foreign_isolation = if cfg!(target_os = "linux") {
        "seatbelt"
    } else {
        "landlock"
    };
    for setting in [
        "sandbox.python=/absent/python".to_owned(),
        format!("sandbox.isolation={foreign_isolation}"),
    ] {
        let line = format!("{} --reference --json --set {setting}", bench.line);
        let ran = bench.project.run(&line);
        assert_ne!(ran.code, 0, "{ran}");
        let printed: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap_or_default();
        assert!(printed["score"].is_null(), "{ran}");
        assert!(printed["items"][0].is_null(), "{ran}");
        ran.says("runs its queries in the native sandbox")
            .says("hint:");
    }
}

#[test]
fn real_references_pass() {
    let Some(data) = real_data("bird/dev.json") else {
        return;
    };
    if has_native_sandbox() {
        assert_eq!(Bench::new("bird", data).reference()["score"], 1.0);
    }
}
