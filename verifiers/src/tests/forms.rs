//! Every way to save the same records gives the same items, or a message that names the line.

use std::io::Write;
use std::sync::Arc;

use coevo_core::{Error, ErrorKind};
use parquet::data_type::{ByteArrayType, DoubleType};
use parquet::file::writer::SerializedFileWriter;
use proptest::prelude::*;

use super::answers::{SHEET, workbook};
use super::{Folder, counts, settings};
use crate::benchmarks;

const CLEAN: &str = r#"{"q": "café, \"olé\"", "a": 1.5}
{"q": "two\nlines", "a": -2}
{"q": "x", "a": 1000}
{"q": "y; z", "a": 0}
"#;
const CSV: &str = "q,a\n\"café, \"\"olé\"\"\",1.5\n\"two\nlines\",-2\nx,1000\ny; z,0\n";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn parquet() -> Vec<u8> {
    let schema = "message m { required binary q (UTF8); required double a; }";
    let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let questions = ["café, \"olé\"", "two\nlines", "x", "y; z"].map(Into::into);
    column
        .typed::<ByteArrayType>()
        .write_batch(&questions, None, None)
        .unwrap();
    column.close().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column
        .typed::<DoubleType>()
        .write_batch(&[1.5, -2.0, 1000.0, 0.0], None, None)
        .unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

fn reading(name: &str) -> String {
    settings("number", &format!("path = '{name}'"))
}

#[test]
fn each_form_gives_the_same_items() {
    let array = format!(
        "[\n{}\n]",
        CLEAN
            .trim()
            .replace("}\n", "},\n")
            .replace(", \"a\"", ",\n\"a\"")
    );
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let forms: Vec<(&str, Vec<u8>)> = vec![
        ("array.json", array.clone().into()),
        (
            "wrapped.json",
            format!("{{\"name\": \"n\", \"examples\": {array}}}").into(),
        ),
        ("lines.json", CLEAN.into()),
        ("array.jsonl", array.into()),
        ("unnamed", CLEAN.into()),
        (
            "reversed.jsonl",
            CLEAN.lines().rev().collect::<Vec<_>>().join("\n").into(),
        ),
        (
            "windows.jsonl",
            format!("\u{feff}{}", CLEAN.replace("}\n", "}\r\n\r\n")).into(),
        ),
        (
            "text.jsonl",
            CLEAN
                .replace("1.5", "\" 1.50\"")
                .replace("1000", "\"1,000\"")
                .into(),
        ),
        (
            "keys.jsonl",
            CLEAN.replace("\"q\"", "\"more\": 1, \" Q \"").into(),
        ),
        ("packed.jsonl.gz", gzip(CLEAN.as_bytes())),
        (
            "little.jsonl",
            utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
        ),
        ("big.csv", utf16(CSV, u16::to_be_bytes)),
        ("plain.csv", CSV.into()),
        (
            "marked.csv",
            format!("\u{feff}{}", CSV.replace('\n', "\r\n")).into(),
        ),
        ("mac.csv", CSV.replace('\n', "\r").into()),
        ("ansi.csv", encoding_rs::WINDOWS_1252.encode(CSV).0.into()),
        (
            "titled.csv",
            format!(
                "My \"data\", 2nd try\n,\n\n{}\n,\n",
                CSV.replace("q,a", " Q , A ")
            )
            .into(),
        ),
        ("joined.csv", CSV.replace("x,", "q,a\nx, ").into()),
        (
            "semicolons.csv",
            "sep=;\nq;a;\n\"café, \"\"olé\"\"\";1,5;\n\"two\nlines\";-2\n\
             x;1000\n\"y; z\";0"
                .into(),
        ),
        (
            "tabs.tsv",
            "a\tq\n1.5\tcafé, \"olé\"\n-2\t\"two\nlines\"\n1000\tx\n0\ty; z\n".into(),
        ),
        ("table.parquet", parquet()),
        ("table.parquet.gz", gzip(&parquet())),
    ];
    let folder = Folder::new();
    let clean = folder
        .write("clean.jsonl", CLEAN)
        .load(&reading("clean.jsonl"))
        .unwrap();
    assert_eq!(counts(&clean), [2, 1, 1]);
    for (name, bytes) in forms {
        assert_eq!(
            folder
                .write(name, bytes)
                .load(&reading(name))
                .map(|read| read.splits),
            Ok(clean.splits.clone()),
            "{name}"
        );
    }
    assert!(folder.warned("Windows-1252"));
}

#[test]
fn labels_may_differ_in_case_and_spaces() {
    let folder = Folder::new();
    let splits = |text| {
        folder
            .write("d.csv", text)
            .load(&settings("choice", "path = 'd.csv'"))
            .unwrap()
            .splits
    };
    assert_eq!(
        splits("q,a\n1,not spam\n2,spam"),
        splits("q,a\n1,\" Not  Spam\"\n2,SPAM ")
    );
    assert_ne!(
        splits("q,a\n1,not spam\n2,spam"),
        splits("q,a\n1,spam\n2,spam")
    );
}

#[test]
fn a_broken_file_is_refused_at_its_line() {
    let cut = |bytes: Vec<u8>| bytes[..bytes.len() - 9].to_vec();
    let cases: Vec<(&str, Vec<u8>, &str)> = vec![
        (
            "a.jsonl",
            CLEAN.replace("-2}", "-2").into(),
            "line 2: the record is not valid JSON",
        ),
        (
            "a.jsonl",
            CLEAN.replace("1000", "NaN").into(),
            "line 3: the record is not valid JSON",
        ),
        (
            "a.jsonl",
            format!("{CLEAN}\n42").into(),
            "line 6: a record must be a JSON object",
        ),
        (
            "a.jsonl",
            CLEAN.replace("\"q\": \"x\"", "\"qq\": \"x\"").into(),
            "line 3: the record has no field `q`",
        ),
        (
            "a.jsonl",
            CLEAN.replace("1000", "null").into(),
            "line 3: the answer is empty",
        ),
        (
            "a.jsonl",
            CLEAN.replace("1000", "\"3,5\"").into(),
            "line 3: the answer `3,5` is not a number",
        ),
        (
            "a.jsonl",
            [CLEAN.as_bytes(), b"\xe9"].concat(),
            "line 5: a byte that is not UTF-8",
        ),
        (
            "a.json",
            "[{\"q\": 1, \"a\": 1},\n".into(),
            "line 2: the file ends before its closing `]`",
        ),
        ("a.json", "[]".into(), "holds no records"),
        (
            "a.csv",
            format!("{CSV}a, b,3").into(),
            "line 7: 3 cells under 2 headings",
        ),
        (
            "a.csv",
            format!("{CSV}\"open,3\nshut,4").into(),
            "line 7: a quote opens a cell",
        ),
        (
            "a.csv",
            format!("{CSV}Total").into(),
            "line 7: 1 cells under 2 headings",
        ),
        (
            "a.csv",
            "q,a,a\n1,2,3".into(),
            "line 1: two columns are called `a`",
        ),
        ("a.csv", "q,a\n1,\0".into(), "line 2: a zero byte"),
        ("a.csv", "PK\x03\x04".into(), "save it as `.xlsx` or CSV"),
        (
            "a.csv.gz",
            cut(gzip(CSV.as_bytes())),
            "cannot be read to its end",
        ),
        (
            "a.parquet",
            cut(parquet()),
            "the Parquet file cannot be read",
        ),
        (
            "a.parquet",
            "version https://git-lfs".into(),
            "git lfs pull",
        ),
    ];
    for (name, bytes, message) in cases {
        Folder::new()
            .write(name, bytes)
            .refuses(&reading(name), message);
    }
    Folder::new().refuses(&reading("absent.csv"), "cannot read");
}

#[test]
fn a_file_over_the_limit_is_refused_unread() {
    let folder = Folder::new();
    std::fs::File::create(folder.root.path().join("huge.jsonl"))
        .unwrap()
        .set_len(17 << 30)
        .unwrap();
    folder.refuses(&reading("huge.jsonl"), "over the limit of 16 GiB");
}

#[test]
fn a_large_file_is_indexed_and_its_changes_are_noticed() {
    let folder = Folder::new();
    let mut rows = Vec::new();
    let text = format!(
        "{{\"q\": \"{}\"}}\n{{\"q\": \"last\"}}\n",
        "é\\\"".repeat(5 << 20)
    );
    let path = folder.write("d.jsonl", &text).root.path().join("d.jsonl");
    let keep = &mut |_: &_, row| {
        rows.push(row);
        Ok(())
    };
    crate::read::Reader::new(Default::default(), &folder)
        .read(&path, &[], keep)
        .unwrap();
    assert!(
        rows.iter()
            .all(|row| matches!(row.stored, crate::read::Stored::Indexed { .. }))
    );
    assert_eq!(rows[1].stored.fields().unwrap()["q"].text(), "last");
    folder.write("d.jsonl", text.replace("last", "lost"));
    assert!(
        rows[1]
            .stored
            .fields()
            .unwrap_err()
            .cause
            .contains("changed")
    );
}

/// Arbitrary bytes, or a good file with some bytes changed and its end perhaps cut off.
fn damaged() -> impl Strategy<Value = Vec<u8>> {
    let good = prop::sample::select(vec![
        CLEAN.into(),
        CSV.into(),
        gzip(CSV.as_bytes()),
        parquet(),
        parquet(),
        workbook(&[("Data", SHEET)]),
    ]);
    let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"\"\\{}[],;\t\n"[..])];
    let changes = prop::collection::vec((any::<prop::sample::Index>(), byte), 0..6);
    let changed = (good, changes, any::<Option<prop::sample::Index>>()).prop_map(
        |(mut bytes, changes, end)| {
            let length = bytes.len();
            for (at, byte) in changes {
                bytes[at.index(length)] = byte;
            }
            bytes.truncate(end.map_or(length, |end| end.index(length)));
            bytes
        },
    );
    prop_oneof![1 => any::<Vec<u8>>(), 4 => changed]
}

/// The errors from reading a file as records, as a list, as each benchmark and in a survey.
fn loading_errors(name: &str, bytes: Vec<u8>) -> Vec<Error> {
    let folder = Folder::new();
    folder.write(name, bytes).write("clean.jsonl", CLEAN);
    let listing = settings("choice", &format!("path = 'clean.jsonl'\ntest = '{name}'"));
    let mut tasks = vec![reading(name), listing];
    for benchmark in benchmarks::ALL {
        let kind = benchmark.name;
        tasks.push(format!("verifier.kind = '{kind}'\ndata.path = '{name}'"));
    }
    let survey = crate::survey(&folder.root.path().join(name), &Default::default());
    let errors = tasks.iter().filter_map(|task| folder.load(task).err());
    errors.chain(survey.err()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        failure_persistence: None,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_loader_survives_any_bytes(
        bytes in damaged(),
        name in "d\\.(jsonl|json|csv|tsv|txt)",
    ) {
        for error in loading_errors(&name, bytes) {
            prop_assert!(error.kind == ErrorKind::Input && error.hint.is_some(), "{error}");
        }
    }
}
