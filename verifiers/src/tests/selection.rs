//! `data.where` keeps some of the records, and `data.choices` lists their answers.

use coevo_core::service::verifier::{Item, Split};
use serde_json::{Value, json};

use super::{Folder, counts, settings};
use crate::{DataSettings, Loaded, Task, data, field_values, load};

/// Twelve records without ids. `topic` is `home` in the odd ones, and `level` counts 1, 2, 3.
fn rows() -> Vec<Value> {
    let row = |index: usize| {
        let answer = ["lights", "visa", "heating", "hotel"][index % 4];
        let topic = ["home", "travel"][index % 2];
        json!({"q": format!("q{}", index + 1), "a": answer, "topic": topic, "level": index % 3 + 1})
    };
    (0..12).map(row).collect()
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("d.jsonl", lines(&rows()));
    folder
}

/// The settings of a `choice` task on `d.jsonl`, with `more` of `[data]`.
fn with(more: &str) -> String {
    settings("choice", &format!("path = 'd.jsonl'\n{more}"))
}

/// Loads the task as `coevo eval --split all` does.
fn load_whole(folder: &Folder, settings: &str) -> Loaded {
    let task = Task {
        whole: true,
        ..folder.task(settings)
    };
    load(task, folder).unwrap()
}

fn ids(loaded: &Loaded, split: Split) -> Vec<&str> {
    let items = loaded.items[&split].iter();
    items.map(|item| item.id.as_str()).collect()
}

/// The inputs of each validation item.
fn inputs(loaded: &Loaded) -> Vec<Value> {
    let input = |item: &Item| loaded.read(item).unwrap().input.to_value();
    loaded.items[&Split::Validation].iter().map(input).collect()
}

/// The hash and the label of each item, split by split.
fn hashes_and_labels(folder: &Folder, settings: &str) -> Vec<String> {
    let loaded = load(folder.task(settings), folder).unwrap();
    let describe = |item: &Item| format!("{} {} {}", item.split, item.hash, item.label);
    loaded.items.values().flatten().map(describe).collect()
}

#[test]
fn kept_records_match_every_field_and_keep_their_ids() {
    let folder = folder();
    for (filter, expected) in [
        ("{topic = 'travel'}", "2 4 6 8 10 12"),
        ("{Topic = ' travel', a = ['visa', 'lights']}", "2 6 10"),
        ("{level = 3}", "3 6 9 12"),
        ("{level = ['3', 1.0], topic = ['home']}", "1 3 7 9"),
        ("{}", "1 2 3 4 5 6 7 8 9 10 11 12"),
    ] {
        let loaded = load_whole(&folder, &with(&format!("where = {filter}")));
        assert_eq!(ids(&loaded, Split::Validation).join(" "), expected);
    }
}

#[test]
fn kept_records_are_split_as_a_file_of_only_them_is() {
    let folder = folder();
    let mut travel = rows();
    travel.retain(|row| row["topic"] == "travel");
    folder.write("travel.jsonl", lines(&travel));
    assert_eq!(
        hashes_and_labels(&folder, &with("where.topic = 'travel'")),
        hashes_and_labels(&folder, &settings("choice", "path = 'travel.jsonl'"))
    );
}

#[test]
fn numbers_and_text_agree_between_formats() {
    let folder = Folder::new();
    folder.write("d.csv", "q,a,n\nx,1,3\ny,2,4\nz,3,\n");
    let json = json!([
        {"q": "x", "a": 1, "n": "3"},
        {"q": "y", "a": 2, "n": 4.0},
        {"q": "z", "a": 3}
    ]);
    folder.write("d.json", json.to_string());
    for file in ["d.csv", "d.json"] {
        let all = folder.task(&settings("exact", &format!("path = '{file}'")));
        assert_eq!(field_values(&all, "n").unwrap(), ["", "3", "4"]);
        for (value, id) in [("3", "1"), ("'3'", "1"), ("['4']", "2"), ("''", "3")] {
            let more = format!("path = '{file}'\nwhere.n = {value}");
            let loaded = load_whole(&folder, &settings("exact", &more));
            assert_eq!(ids(&loaded, Split::Validation), [id], "{more}");
        }
    }
}

#[test]
fn records_that_are_left_out_need_no_valid_answer() {
    let folder = folder();
    let mut rows = rows();
    rows.push(json!({"q": "unlabelled", "topic": "new"}));
    folder.write("d.jsonl", lines(&rows));
    let declared = "verifier.labels = ['visa', 'hotel']\n";
    let manifest = folder.load(&format!("{declared}{}", with("where.topic = 'travel'")));
    assert_eq!(counts(&manifest.unwrap()), [3, 2, 1]);
}

#[test]
fn the_files_of_splits_and_shards_are_filtered_too() {
    let folder = folder();
    let held_out = [
        json!({"q": "t1", "a": "lights", "topic": "home"}),
        json!({"q": "t2", "a": "ferry", "topic": "travel"}),
    ];
    folder.write("test.jsonl", lines(&held_out));
    folder.write("train.json", "[1, 2, 3, 4]");
    let more = "train = 'train.json'\ntest = 'test.jsonl'\nchoices = 'labels'\n\
                where.a = ['visa', 'hotel', 'ferry']";
    let loaded = load(folder.task(&with(more)), &folder).unwrap();
    assert_eq!(ids(&loaded, Split::Train), ["2", "4"]);
    assert_eq!(ids(&loaded, Split::Test), ["test-2"]);
    let choices = json!(["ferry", "hotel", "visa"]);
    assert_eq!(inputs(&loaded)[0]["labels"], choices);
    assert_eq!(
        inputs(&load_whole(&folder, &with(more)))[0]["labels"],
        choices
    );

    folder.write("shard.json", "[3, 4]");
    folder.write("shard.jsonl", lines(&rows()[2..4]));
    for shard in ["shard.json", "shard.jsonl"] {
        let train = &loaded.records[&Split::Train];
        let path = folder.root.path().join(shard);
        let found = data::listed(&loaded.task, &*loaded.format, Split::Train, train, &path);
        assert_eq!(found.unwrap(), [1]);
    }

    folder.write("train.json", "[1, 2, 99]");
    folder.refuses(&with(more), "lists 1 of 3 ids that are not in `data.path`");
}

#[test]
fn a_filter_that_cannot_match_is_explained() {
    let folder = folder();
    for (filter, expected) in [
        ("{topci = 'home'}", "no record has the field `topci`"),
        ("{topci = 'home'}", "did you mean `topic`?"),
        ("{topic = ['home', 'travle']}", "did you mean `travel`?"),
        ("{level = 7}", "such as `1`, `2`, `3`"),
        ("{topic = 'home', a = 'visa'}", "no record matches all"),
    ] {
        folder.refuses(&with(&format!("where = {filter}")), expected);
    }
    let seeds = "verifier.kind = 'script'\ndata.where.seed = 1";
    let mut task = folder.task(seeds);
    task.scripts
        .insert("verifier.py".into(), "def score(item, output): ...".into());
    let error = load(task, &folder).err().unwrap();
    assert!(error.to_string().contains("needs a file of records"));

    for value in ["[]", "[['a']]", "{b = 1}", "2024-01-01"] {
        let parsed = toml::from_str::<DataSettings>(&format!("where.a = {value}"));
        assert!(parsed.unwrap_err().message().contains("`data.where`"));
    }
}

#[test]
fn another_spelling_of_an_accepted_value_gets_a_warning() {
    let folder = Folder::new();
    folder.write("d.csv", "q,a\nx,ham\ny,Ham.\nz,spam\n");
    let listing = |values| settings("exact", &format!("path = 'd.csv'\nwhere.a = {values}"));
    load_whole(&folder, &listing("['ham', 'Ham.']"));
    assert!(!folder.warned("leaves out"));
    let loaded = load_whole(&folder, &listing("'ham'"));
    assert_eq!(ids(&loaded, Split::Validation), ["1"]);
    assert!(folder.warned("leaves out the records that have `Ham.`"));
}

#[test]
fn field_values_are_those_of_the_kept_records() {
    let folder = folder();
    let task = folder.task(&with("where.topic = 'travel'"));
    assert_eq!(field_values(&task, "a").unwrap(), ["hotel", "visa"]);
    assert_eq!(field_values(&task, "Level").unwrap(), ["1", "2", "3"]);
    let error = field_values(&task, "levle").unwrap_err();
    assert!(error.to_string().contains("did you mean `level`?"));
}

#[test]
fn choices_are_an_input_like_any_other() {
    let folder = folder();
    let mut rows = rows();
    rows.reverse();
    for row in &mut rows {
        row["labels"] = json!(["hotel", "visa"]);
    }
    folder.write("written.jsonl", lines(&rows));
    let added = with("where.topic = 'travel'\nchoices = 'labels'");
    let written = settings("choice", "path = 'written.jsonl'\nwhere.topic = 'travel'")
        .replace("['q']", "['q', 'labels']");
    assert_eq!(
        hashes_and_labels(&folder, &added),
        hashes_and_labels(&folder, &written)
    );

    let loaded = load_whole(&folder, &added);
    let first = inputs(&loaded)[0].to_string();
    assert_eq!(first, r#"{"q":"q2","labels":["hotel","visa"]}"#);
    let fields = loaded.interface().unwrap().fields;
    let names: Vec<_> = fields.iter().map(|field| &field.name).collect();
    assert_eq!(names, ["q", "labels"]);
}

#[test]
fn the_spellings_of_an_answer_are_one_choice() {
    let folder = Folder::new();
    folder.write("d.csv", "q,a\nv,spam\nw,Spam\nx,Spam\ny,ham\nz,ham\n");
    let more = "path = 'd.csv'\nchoices = 'labels'";
    let loaded = load_whole(&folder, &settings("choice", more));
    assert_eq!(inputs(&loaded)[0]["labels"], json!(["Spam", "ham"]));

    assert!(!folder.warned("gives it away"));
    load_whole(
        &folder,
        &settings("choice", &format!("{more}\nwhere.a = 'ham'")),
    );
    assert!(folder.warned("gives it away"));
}

#[test]
fn choices_that_would_mislead_or_leak_are_refused() {
    let folder = folder();
    folder.refuses(&with("choices = 'Topic'"), "already has that field");
    folder.refuses(&with("choices = 'a'"), "already has that field");
    folder.refuses(&with("choices = 'q'"), "both `data.inputs` and");
    folder.refuses(&with("choices = ''"), "`data.choices` is empty");
    let choices = with("choices = 'labels'");
    folder.refuses(
        &choices.replace("answer = 'a'", ""),
        "`data.choices` needs `data.answer`",
    );
    folder.refuses(
        "verifier.kind = 'gsm8k'\ndata.choices = 'labels'",
        "fixes the inputs",
    );

    let numbered = |records: usize, answers: usize| {
        let row = |index| json!({"q": index, "a": index % answers});
        lines(&(0..records).map(row).collect::<Vec<_>>())
    };
    folder.write("d.jsonl", numbered(2000, 1000));
    assert_eq!(counts(&folder.load(&choices).unwrap()), [1000, 500, 500]);
    folder.write("d.jsonl", numbered(2002, 1001));
    folder.refuses(&choices, "more than 1000 answers");
    // A second copy of every record does not make their answers shared.
    folder.write("d.jsonl", numbered(20, 19).repeat(2));
    folder.refuses(&choices, "18 of 20 records have an answer of their own");
}
