//! A task's `files`: guests read a copy, which they cannot change, and nothing that lies beside it.

use std::fs;

use coevo_core::Harness;
use coevo_core::abi::Status;
use coevo_core::corpus::Corpus;
use coevo_sandbox::Settings;
use serde_json::json;
use tempfile::TempDir;

use crate::rig::{Check, Rig, sandboxes, solve};

on!(every target: the_corpus_can_be_read_and_not_changed);
on!(python: the_corpus_is_like_any_folder_to_python);

/// Gives `rig` a corpus in a new folder, beside a file of answers.
fn add_corpus(rig: &mut Rig) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::create_dir_all(path("docs/deep")).unwrap();
    for name in [
        "docs/a.txt",
        "docs/deep/b.txt",
        "docs/.env",
        "faq.md",
        "answers",
    ] {
        fs::write(path(name), format!("é {name}")).unwrap();
    }
    let listed = [("docs", "docs"), ("data/faq.md", "faq.md")];
    let listed = listed.map(|(name, source)| (name.into(), path(source)));
    rig.sandboxes = sandboxes(Settings {
        corpus: Corpus(listed.into()),
        ..rig.settings.clone()
    });
    folder
}

async fn the_corpus_can_be_read_and_not_changed(mut rig: Rig) {
    let folder = add_corpus(&mut rig);
    let answers = folder.path().join("answers");
    for (action, path) in [
        ("write", "docs/a.txt"),
        ("write", "docs/new.txt"),
        ("write", "data/faq.md"),
        ("read", "docs/.env"),
        ("read", "docs/../answers"),
        ("read", "docs/../../stdin"),
        ("read", answers.to_str().unwrap()),
    ] {
        let output = rig.probe(action, path).await.ok().output.to_value();
        assert!(output["refused"].is_string(), "{action} {path}: {output}");
    }
    let read = rig.probe("read", "docs/a.txt").await.ok().output;
    assert!(read.to_string().contains("é docs/a.txt"), "{read}");
}

async fn the_corpus_is_like_any_folder_to_python(mut rig: Rig) {
    let _folder = add_corpus(&mut rig);
    let source = "import glob, os
from pathlib import Path
def solve(item):
    return [
        sorted({'data', 'docs', 'harness.py'} & set(os.listdir())),
        sorted(map(str, Path('docs').rglob('*.txt'))),
        sorted(glob.glob('d*/*')),
        [files for _, _, files in os.walk('docs')],
        (Path(__file__).parent / 'data/faq.md').read_text(),
        os.path.getsize('docs/a.txt'),
        os.read(os.open('docs/a.txt', os.O_RDONLY), 2).decode(),
    ]";
    let expected = json!([
        ["data", "docs", "harness.py"],
        ["docs/a.txt", "docs/deep/b.txt"],
        ["data/faq.md", "docs/a.txt", "docs/deep"],
        [["a.txt"], ["b.txt"]],
        "é faq.md",
        13,
        "é",
    ]);
    assert_eq!(rig.harness(source).await.ok().output.to_value(), expected);

    let mut clashing = Harness::single("harness.py", source);
    clashing.files.insert("docs/c.txt".into(), String::new());
    let outcome = rig.run(solve(clashing, json!({}))).await;
    outcome.ends(Status::Error, "`docs/c.txt` is where");
}
