//! What a survey guesses of a file, and which option it asks for where it cannot tell.

use coevo_core::Result;
use serde_json::{Value, json};

use super::Folder;
use crate::{Known, ReplyForm, Survey};

const RECORDS: usize = 24;

fn survey(name: &str, text: &str, known: &Known) -> Result<Survey> {
    let folder = Folder::new();
    crate::survey(&folder.write(name, text).root.path().join(name), known)
}

/// A guess as `INPUTS -> ANSWER by KIND`.
fn guess(name: &str, text: &str, known: &Known) -> String {
    let survey = survey(name, text, known).unwrap();
    let inputs = survey.data.inputs.join(" ");
    format!(
        "{inputs} -> {} by {}",
        survey.answer().join(" "),
        survey.verifier.kind
    )
}

/// A table of the `header` and then `rows` in turn. A `#` in a row becomes its number.
fn table(header: &str, rows: &[&str]) -> String {
    let row = |n: usize| rows[n % rows.len()].replace('#', &(n * 7 % RECORDS).to_string()) + "\n";
    format!("{header}\n{}", (0..RECORDS).map(row).collect::<String>())
}

fn lines(records: &Value) -> String {
    let records: Vec<_> = records
        .as_array()
        .unwrap()
        .iter()
        .map(Value::to_string)
        .collect();
    table("", &Vec::from_iter(records.iter().map(String::as_str)))
}

#[test]
fn the_task_in_a_table_is_guessed() {
    for (header, rows, expected) in [
        (
            "id,text,source,label",
            &["#,a#,w,Yes", "#,b#,w,no"][..],
            "text -> label by choice",
        ),
        (
            ",text,label",
            &["#,a#,yes", "#,b#,no"],
            "text -> label by choice",
        ),
        (
            "Title\n\nleft;right;sum",
            &["#;2#;1#"],
            "left right -> sum by number",
        ),
        ("answer,word", &["ba#,ab#"], "word -> answer by exact"),
        (
            "question,answer",
            &["why #,because it was so late #"],
            "question -> answer by f1",
        ),
        (
            "team,message",
            &["sales,please call me back #", "it,my screen is dark #"],
            "message -> team by choice",
        ),
        (
            "text,tags",
            &["a#,\"x, y\"", "b#,x", "c#,y"],
            "text -> tags by set",
        ),
        (
            "comment,toxic,spam",
            &[
                "this is so very bad #,1,0",
                "buy this right now #,0,1",
                "it is a fine day #,0,0",
            ],
            "comment -> toxic spam by json",
        ),
        (
            "text,label,label_text",
            &["a#,0,bad", "b#,1,good"],
            "text -> label_text by choice",
        ),
        (
            "question,A,B,answer,explanation",
            &["q#,x,y,A,so #", "r#,x,y,B,as #"],
            "question A B -> answer by choice",
        ),
    ] {
        assert_eq!(
            guess("d.csv", &table(header, rows), &Known::default()),
            expected
        );
    }
}

#[test]
fn the_task_in_records_is_guessed() {
    let numbers = json!([{"question": "q#", "solutions": ["1#"]}]);
    let chat = json!([{"role": "user", "content": "q#"}, {"role": "assistant", "content": "1#"}]);
    for (records, expected) in [
        (
            json!([{"text": "t#", "output": {"name": "n#"}}]),
            "text -> output by json",
        ),
        (
            json!([{"text": "t#", "labels": ["a", "b"]}, {"text": "u#", "labels": []}]),
            "text -> labels by set",
        ),
        (
            json!([{"question": "q#", "answers": ["a#", "b#"]}]),
            "question -> answers by f1",
        ),
        (
            json!([{"question": "q#", "answers": {"text": ["a#"], "answer_start": [0]}}]),
            "question -> answers.text by f1",
        ),
        (
            json!([{"input": "q#", "ideal": ["# + 2 - 2", "# * 2 / 2"]}]),
            "input -> ideal by exact",
        ),
        (numbers, "question -> solutions by number"),
        (json!([{"messages": chat}]), "messages -> reply by number"),
    ] {
        assert_eq!(
            guess("d.jsonl", &lines(&records), &Known::default()),
            expected
        );
    }
}

#[test]
fn a_label_that_counts_options_is_explained() {
    let text = table("premise,choice1,choice2,label", &["p#,x,y,0", "q#,x,y,1"]);
    let expected = ReplyForm::Position {
        field: "choice1, choice2".into(),
        first: "0".into(),
    };
    assert_eq!(
        survey("d.csv", &text, &Known::default()).unwrap().reply,
        expected
    );
}

#[test]
fn every_label_of_a_sorted_file_is_listed() {
    let rows = (0..77 * 100).map(|n| format!("text {n},label_{}\n", n / 100));
    let text = format!("text,category\n{}", rows.collect::<String>());
    let reply = survey("d.csv", &text, &Known::default()).unwrap().reply;
    assert!(
        matches!(&reply, ReplyForm::Label(labels) if labels.len() == 77),
        "{reply:?}"
    );
}

#[test]
fn what_a_file_leaves_open_is_settled_by_the_flag_that_the_hint_names() {
    let names = |text: &str| Vec::from_iter(text.split(',').map(String::from));
    for (text, hint, known, expected) in [
        (
            table(
                "ham\tsee you soon",
                &["ham\tsee you at #", "spam\twin # pounds now"],
            ),
            "`--columns NAME1,NAME2`",
            Known {
                columns: Some(names("kind,sms")),
                ..Known::default()
            },
            "sms -> kind by choice",
        ),
        (
            table(
                "text,team,mood",
                &[
                    "we need it now #,it,calm",
                    "it is dark here #,it,angry",
                    "call me back soon #,sales,calm",
                ],
            ),
            "`--answer NAME`",
            Known {
                answer: names("team,mood"),
                ..Known::default()
            },
            "text -> team mood by json",
        ),
        (
            table("left,right,sum", &["#,2,1#", "#,3,2#"]),
            "`--answer NAME`",
            Known {
                answer: names("sum"),
                ..Known::default()
            },
            "left right -> sum by number",
        ),
        (
            table(
                "question,city,answer",
                &["is it far,a#,yes", "is it far,b#,no"],
            ),
            "`--inputs A,B`",
            Known {
                inputs: names("question,city"),
                ..Known::default()
            },
            "question city -> answer by choice",
        ),
        (
            table("question,gold", &["q#,\"[\"\"a#\"\", \"\"b#\"\"]\""]),
            "`--verifier set`",
            Known {
                kind: Some("set".into()),
                ..Known::default()
            },
            "question -> gold by set",
        ),
    ] {
        let error = survey("d.csv", &text, &Known::default()).err().expect(hint);
        assert!(error.hint.as_ref().unwrap().contains(hint), "{error}");
        assert_eq!(guess("d.csv", &text, &known), expected);
    }
}

#[test]
fn lopsided_labels_and_shared_ids_earn_advice() {
    let rows = ["a#,1,no", "b#,2,no", "c#,3,no", "d#,1,yes"];
    let text = table("text,customer_id,label", &rows);
    let advice = survey("d.csv", &text, &Known::default())
        .unwrap()
        .advice
        .join(" ");
    assert!(
        advice.contains("75% of the records have one label"),
        "{advice}"
    );
    assert!(advice.contains("`group = \"customer_id\"`"), "{advice}");
}
