//! The inputs and the answer that a record gives, wherever and however the file has them.

use std::io::{Cursor, Write};

use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

use super::{Folder, settings};

/// The input and the answer of each item, as a pair.
fn items(folder: &Folder, settings: &str) -> Value {
    let examples = folder.examples(settings).into_iter();
    examples.map(|it| json!([it.input, it.answer])).collect()
}

/// A workbook with these sheets, each a name and the XML of its rows. Style 1 is that of a date.
pub fn workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |path: &str, xml: &str| {
        archive
            .start_file(path, SimpleFileOptions::default())
            .unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    };
    let mut names = String::new();
    let mut links = String::new();
    for (id, (name, rows)) in sheets.iter().enumerate() {
        let xml = format!("<worksheet><sheetData>{rows}</sheetData></worksheet>");
        add(&format!("xl/worksheets/{id}.xml"), &xml);
        names += &format!(r#"<sheet name="{name}" r:id="{id}"/>"#);
        links += &format!(
            r#"<Relationship Id="{id}" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet" Target="worksheets/{id}.xml"/>"#
        );
    }
    add(
        "_rels/.rels",
        r#"<Relationships><Relationship Id="1" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument" Target="xl/workbook.xml"/></Relationships>"#,
    );
    add(
        "xl/workbook.xml",
        &format!(
            r#"<workbook xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships"><sheets>{names}</sheets></workbook>"#
        ),
    );
    add(
        "xl/_rels/workbook.xml.rels",
        &format!("<Relationships>{links}</Relationships>"),
    );
    add(
        "xl/styles.xml",
        r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>"#,
    );
    archive.finish().unwrap().into_inner()
}

pub const SHEET: &str = r#"
    <row r="1"><c r="A1" t="str"><v>q</v></c><c r="B1" t="str"><v>a</v></c><c r="C1" t="str"><v>note</v></c></row>
    <row r="2"><c r="A2" t="str"><v>café, "olé"</v></c><c r="B2"><v>1.5</v></c></row>
    <row r="4"><c r="A4" s="1"><v>45352</v></c><c r="B4"><f>1+1</f><v>2</v></c></row>"#;

#[test]
fn a_workbook_gives_the_values_of_its_cells() {
    let folder = Folder::new();
    let expected = json!([[{"q": "café, \"olé\""}, 1.5], [{"q": "2024-03-01"}, 2]]);
    let reading = |more: &str| settings("number", &format!("path = 'd.xlsx'\n{more}"));
    folder.write("d.xlsx", workbook(&[("Empty", ""), ("Data", SHEET)]));
    assert_eq!(items(&folder, &reading("")), expected);

    let notes = r#"<row r="1"><c r="A1"><v>1</v></c></row>"#;
    folder.write("d.xlsx", workbook(&[("Notes", notes), ("Data", SHEET)]));
    folder.refuses(&reading(""), "several sheets: `Notes`, `Data`");
    folder.refuses(&reading("sheet = 'Date'"), "no sheet `Date`");
    assert_eq!(items(&folder, &reading("sheet = 'data'")), expected);
}

#[test]
fn a_table_may_have_an_unnamed_column_or_no_header() {
    let folder = Folder::new();
    let expected = json!([[{"q": "hi"}, "x"], [{"q": "bye"}, "y"]]);
    for (text, more) in [
        (",q,a\n0,hi,x\n1,bye,y\n", ""),
        ("x\thi\ny\tbye\n", "columns = ['a', 'q']"),
    ] {
        folder.write("d.csv", text);
        let reading = settings("exact", &format!("path = 'd.csv'\n{more}"));
        assert_eq!(items(&folder, &reading), expected, "{text}");
    }
}

#[test]
fn an_input_keeps_the_zeros_that_were_typed() {
    let inputs = |cells: &str, more: &str| {
        let folder = Folder::new();
        folder.write("d.csv", format!("a,q\nx,{}", cells.replace(' ', "\nx,")));
        let examples = folder.examples(&settings("exact", &format!("path = 'd.csv'\n{more}")));
        let inputs = examples.iter().map(|it| it.input["q"].clone());
        (inputs.collect::<Value>(), folder.warned("`data.types"))
    };
    assert_eq!(inputs("3.9 3.10", ""), (json!(["3.9", "3.10"]), true));
    assert_eq!(inputs("3.9 3.1", ""), (json!([3.9, 3.1]), false));
    assert_eq!(inputs("3.10 3.11", ""), (json!([3.1, 3.11]), true));
    assert_eq!(
        inputs("3.10 3.11", "types.q = 'text'"),
        (json!(["3.10", "3.11"]), false)
    );
    assert_eq!(
        inputs("3.9 3.10", "types.q = 'number'"),
        (json!([3.9, 3.1]), false)
    );
}

#[test]
fn an_answer_may_be_in_several_fields_or_inside_one() {
    let folder = Folder::new();
    let record =
        json!({"q": "?", "name": "Ada", "born": 1815, "spans": [{"text": "a"}, {"text": "b"}]});
    folder.write("d.jsonl", record.to_string());
    let reading = |answer: &str| {
        format!(
            "verifier.kind = 'json'\n[data]\npath = 'd.jsonl'\ninputs = ['q']\nanswer = {answer}"
        )
    };
    let answer = |fields| folder.examples(&reading(fields)).remove(0).answer;
    assert_eq!(
        answer("['name', 'born']"),
        json!({"name": "Ada", "born": 1815})
    );
    assert_eq!(answer("'spans.text'"), json!(["a", "b"]));
    folder.write("flat.csv", "q,q.name\n?,[1]");
    assert_eq!(
        folder
            .examples(&reading("'q.name'").replace("d.jsonl", "flat.csv"))
            .len(),
        1
    );
    // The harness would see its answer.
    folder.refuses(&reading("['name', 'q']"), "`q`");
    folder.refuses(&reading("'spans.text'").replace("'q'", "'spans'"), "`spans");
}

#[test]
fn the_end_of_a_conversation_is_taken_out_of_the_input() {
    let folder = Folder::new();
    let question = json!({"role": "user", "content": "2 + 2?"});
    let chat = json!({"q": [question, {"role": "assistant", "content": "4"}]});
    let reading = settings("exact", "path = 'd.jsonl'\nconversation = 'q'");
    folder.write("d.jsonl", chat.to_string());
    assert_eq!(items(&folder, &reading), json!([[{"q": [question]}, "4"]]));
    folder.write("d.jsonl", json!({"q": [question]}).to_string());
    folder.refuses(&reading, "does not end with a message of the assistant");
}

#[test]
fn records_without_an_answer_are_left_out_on_request() {
    let folder = Folder::new();
    folder.write("d.csv", "q,a\nhi,x\nhm,\n");
    folder.refuses(&settings("exact", "path = 'd.csv'"), "the answer is empty");
    let skipping = settings("exact", "path = 'd.csv'\nskip_unanswered = true");
    assert_eq!(items(&folder, &skipping), json!([[{"q": "hi"}, "x"]]));
}
