//! Replies as models write them, against small harnesses.

use proptest::prelude::*;
use regex::Regex;

use super::*;

const PLAIN: &str = "def solve(item):\n    x = 1\n    y = 2\n    return x + y\n";
const BOUNDED: &str = "A = 0\nB = [\n    # EVOLVE-BLOCK-START\n    1,\n    # EVOLVE-BLOCK-END\n]\n";

fn editor(format: Format) -> Editor {
    Editor {
        format,
        max_file_bytes: 1 << 16,
        enforce_blocks: true,
        revision: 1,
        ..Editor::default()
    }
}

fn hunk(old: &str, new: &str) -> String {
    format!("<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n")
}

fn python(source: &str) -> Harness {
    Harness::single("harness.py", source)
}

fn edit(format: Format, source: &str, reply: &str) -> Result<String, Outcome> {
    editor(format)
        .apply(&python(source), reply)
        .map(|child| child.source().into())
        .map_err(|fault| fault.outcome)
}

#[test]
fn search_forgives_line_ends_trailing_spaces_and_a_uniform_indent() {
    let expected = PLAIN.replace(
        "    x = 1\n    y = 2\n",
        "    if item:\n        x = y = 3\n",
    );
    for reply in [
        hunk("    x = 1\n    y = 2", "    if item:\n        x = y = 3").replace('\n', "\r\n"),
        hunk(
            "    x = 1  \n    y = 2\t",
            "    if item:\n        x = y = 3",
        ),
        hunk("x = 1\ny = 2", "if item:\n    x = y = 3"),
        hunk(
            "      x = 1\n      y = 2",
            "      if item:\n          x = y = 3",
        ),
    ] {
        assert_eq!(
            edit(Format::Diff, PLAIN, &reply),
            Ok(expected.clone()),
            "{reply}"
        );
        assert_eq!(
            edit(Format::Diff, &PLAIN.replace('\n', "\r\n"), &reply),
            Ok(expected.replace('\n', "\r\n"))
        );
    }
    assert_eq!(
        edit(Format::Diff, PLAIN, &hunk("x + y", "x * y")),
        Ok(PLAIN.replace('+', "*"))
    );
    assert_eq!(
        edit(Format::Diff, PLAIN, &hunk("    y = 2", "")),
        Ok(PLAIN.replace("    y = 2\n", ""))
    );
    assert_eq!(
        edit(Format::Diff, "max = 10\n", &hunk("x = 1", "x = 2")),
        Err(Outcome::Mismatch)
    );
}

#[test]
fn a_mismatch_applies_nothing_and_shows_the_nearest_lines() {
    let twice = editor(Format::Diff)
        .apply(&python("a = 1\nb = 2\na = 1\n"), &hunk("a = 1", "a = 3"))
        .unwrap_err();
    assert!(
        twice.reason.contains("more than once") && twice.reason.contains("b = 2"),
        "{twice:?}"
    );

    let mut editor = editor(Format::Diff);
    let reply = hunk("    x = 1", "    x = 5") + &hunk("    return x+y", "    return 0");
    let fault = editor.apply(&python(PLAIN), &reply).unwrap_err();
    assert!(
        fault.can_be_repaired()
            && fault.reason.contains("block 2")
            && fault.reason.contains("return x + y")
    );
    let repaired = editor
        .apply(&python(PLAIN), &hunk("    y = 2", "    y = 7"))
        .unwrap();
    assert_eq!(repaired.source(), PLAIN.replace('2', "7"));
}

#[test]
fn a_continuation_keeps_the_valid_prefix_whether_or_not_it_is_sent_again() {
    let first = hunk("    x = 1", "    x = 1\n    x += 5");
    let second = hunk("    y = 2", "    y = 7");
    for remainder in [second.clone(), format!("{first}{second}")] {
        let mut editor = Editor {
            keep_prefix: true,
            ..editor(Format::Diff)
        };
        let fault = editor
            .apply(&python(PLAIN), &(first.clone() + &hunk("nothing", "x")))
            .unwrap_err();
        assert_eq!(fault.outcome, Outcome::Mismatch);
        assert_eq!(editor.kept.len(), 1);
        let child = editor.apply(&python(PLAIN), &remainder).unwrap();
        assert_eq!(child.source(), PLAIN.replace("y = 2", "x += 5\n    y = 7"));
        assert_eq!(
            editor.whole_diff().unwrap(),
            format!("{first}{second}").trim_end()
        );
    }
}

#[test]
fn replies_that_change_nothing_or_hold_no_edit_are_told_apart() {
    assert_eq!(
        edit(Format::Diff, PLAIN, &hunk("    x = 1", "    x = 1")),
        Err(Outcome::Unchanged)
    );
    assert_eq!(
        edit(Format::Rewrite, PLAIN, &format!("```\n{PLAIN}\n```")),
        Err(Outcome::Unchanged)
    );
    for reply in ["", "I cannot help.", "<think>unfinished ```\nx = 1\n```"] {
        assert_eq!(
            edit(Format::Diff, PLAIN, reply),
            Err(Outcome::Malformed),
            "{reply}"
        );
    }
    assert_eq!(
        edit(Format::Diff, PLAIN, "<<<<<<< SEARCH\n    x = 1\n=======\n"),
        Err(Outcome::Mismatch)
    );
    assert_eq!(
        edit(Format::Diff, PLAIN, &hunk("    x = 1", "    x = (")),
        Err(Outcome::Syntax)
    );
    assert_eq!(
        edit(Format::Rewrite, PLAIN, &"x = 1\n".repeat(20_000)),
        Err(Outcome::TooLarge)
    );
}

#[test]
fn only_what_follows_the_reasoning_applies() {
    let reply = format!(
        "<think>{} no</think> {}",
        hunk("    x = 1", "    x = 8"),
        hunk("    y = 2", "    y = 9")
    );
    assert_eq!(
        edit(Format::Diff, PLAIN, &reply),
        Ok(PLAIN.replace('2', "9"))
    );
    let code = "def solve(item):\n    return item.split('</think>')\n";
    assert_eq!(edit(Format::Rewrite, PLAIN, code), Ok(code.into()));
}

#[test]
fn the_last_complete_program_wins_and_its_literals_survive() {
    let new = PLAIN.replace('1', "4");
    let literal = format!("P = '''\n```python\nx\n```\nor\n```\ny\n```\n'''\n{new}");
    for format in [Format::Diff, Format::Rewrite] {
        for reply in [
            format!("```py\n{new}```"),
            format!("Here:\n```plaintext\n{new}```\nDone."),
            format!("```python\n{new}"),
            format!("Old:\n```python\n{PLAIN}```\nNew:\n```python\n{new}```"),
            format!(
                "```python\n{new}```\nUse it so:\n```python\nprint(solve(1))\n```\n```bash\nls\n```"
            ),
        ] {
            assert_eq!(edit(format, PLAIN, &reply), Ok(new.clone()), "{reply}");
        }
        assert_eq!(
            edit(format, PLAIN, &format!("```python\n{literal}```\nDone.")),
            Ok(literal.clone())
        );
    }
}

#[test]
fn edits_stay_between_the_markers() {
    assert_eq!(
        edit(Format::Diff, BOUNDED, &hunk("    1,", "    2,")),
        Ok(BOUNDED.replace('1', "2"))
    );
    assert_eq!(
        edit(
            Format::Rewrite,
            BOUNDED,
            &BOUNDED.replace("1,", "2,").replace("0\n", "0 \n\n")
        ),
        { Ok(BOUNDED.replace('1', "2")) }
    );
    for reply in [
        hunk("A = 0", "A = 5"),
        hunk(
            "    1,",
            "    # EVOLVE-BLOCK-END\n    2,\n    # EVOLVE-BLOCK-START",
        ),
        "```\nA = 0\nB = [2]\n```".into(),
        format!("File: new.py\n{}", hunk("", "C = 1")),
    ] {
        assert_eq!(
            edit(Format::Diff, BOUNDED, &reply),
            Err(Outcome::OutOfBounds),
            "{reply}"
        );
    }
    let rust = Harness::single(
        "main.rs",
        "use a;\n// EVOLVE-BLOCK-START\nfn f() {}\n// EVOLVE-BLOCK-END\n",
    );
    let fault = editor(Format::Diff)
        .apply(&rust, &hunk("use a;", "use b;"))
        .unwrap_err();
    assert!(
        fault.reason.contains("outside the markers, at `use a;`"),
        "{fault:?}"
    );
    assert!(
        Format::Diff
            .admit(
                &python("# EVOLVE-BLOCK-START\n"),
                &Editable::default(),
                true
            )
            .is_err()
    );
    assert!(
        Format::Append
            .admit(&python(PLAIN), &Editable::default(), true)
            .is_err()
    );
    assert!(
        Format::Diff
            .admit(
                &python("\"\"\"Edit after EVOLVE-BLOCK-START.\"\"\"\n"),
                &Editable::default(),
                true
            )
            .is_ok()
    );
}

#[test]
fn a_block_is_replaced_or_extended() {
    let replaced = BOUNDED.replace('1', "2");
    let extended = BOUNDED.replace("1,", "1,\n    2,");
    for reply in [
        "2,",
        "```python\n    2,\n```",
        &format!("```\n{replaced}```"),
    ] {
        assert_eq!(
            edit(Format::Block, BOUNDED, reply),
            Ok(replaced.clone()),
            "{reply}"
        );
        assert_eq!(
            edit(Format::Append, BOUNDED, reply),
            Ok(extended.clone()),
            "{reply}"
        );
    }
    assert_eq!(
        edit(Format::Append, BOUNDED, &extended),
        Ok(extended.clone())
    );
    for repeated in ["1,", "```\n    1,\n```"] {
        assert_eq!(
            edit(Format::Append, BOUNDED, repeated),
            Err(Outcome::Unchanged),
            "{repeated}"
        );
    }
}

#[test]
fn a_reply_continues_its_prefill() {
    let pattern = Regex::new(r"\),$").ok();
    let mut editor = Editor {
        edit_start: "    (\"".into(),
        pattern,
        ..editor(Format::Append)
    };
    for reply in ["a\", 2),", "(\"a\", 2),", "a\", 2),\n```\nDone."] {
        let child = editor.apply(&python(BOUNDED), reply).unwrap();
        assert_eq!(
            child.source(),
            BOUNDED.replace("1,", "1,\n    (\"a\", 2),"),
            "{reply}"
        );
    }
    assert_eq!(
        editor
            .apply(&python(BOUNDED), "a\", 2)")
            .unwrap_err()
            .outcome,
        Outcome::Malformed
    );
}

#[test]
fn edits_reach_every_file_and_no_other_path() {
    let mut parent = python(PLAIN);
    parent
        .files
        .insert("lib/util.py".into(), "def solve(item):\n    z = 1\n".into());
    let apply = |reply: &str| {
        editor(Format::Diff)
            .apply(&parent, reply)
            .map_err(|fault| fault.outcome)
    };
    assert!(apply(&hunk("    z = 1", "    z = 2")).unwrap().files["lib/util.py"].contains("z = 2"));
    let shared = hunk("def solve(item):", "def solve(it):");
    assert_eq!(apply(&shared), Err(Outcome::Mismatch));
    assert_eq!(
        apply(&format!("### `lib/util.py`\n{shared}"))
            .unwrap()
            .source(),
        PLAIN
    );
    let child =
        apply("File: prompt.txt\n```\nBe brief.\n```\n**File: harness.py**\n```python\nx = 1\n```")
            .unwrap();
    assert_eq!(
        (
            child.source(),
            &*child.files["prompt.txt"],
            child.files.len()
        ),
        ("x = 1\n", "Be brief.\n", 3)
    );
    for path in ["../x.py", "/x.py", "lib", "harness.py/x"] {
        assert_eq!(
            apply(&format!("File: {path}\n```\nx = 1\n```")),
            Err(Outcome::OutOfBounds),
            "{path}"
        );
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    assert_eq!(
        edit(Format::Rewrite, PLAIN, &"(".repeat(20_000)),
        Err(Outcome::Syntax)
    );
    assert!(
        edit(
            Format::Rewrite,
            PLAIN,
            &format!("x = {}1", "-".repeat(60_000))
        )
        .is_ok()
    );
}

/// Replies made of the pieces that the parsers look for.
fn replies() -> impl Strategy<Value = String> {
    let pieces = "<<<<<<< SEARCH|=======|>>>>>>> REPLACE|```|```py|  ````|<think>|</think>|\
                  File: a.py|    1,|A = 0|\
                  # EVOLVE-BLOCK-START|# EVOLVE-BLOCK-END|'''|\u{a0}é|\r|";
    let piece = prop::sample::select(pieces.split('|').map(String::from).collect::<Vec<_>>());
    let whole = (piece.clone(), ".{0,4}").prop_map(|(old, new)| hunk(&old, &new));
    prop::collection::vec(prop_oneof![6 => piece, 1 => whole, 1 => ".{0,8}"], 0..10)
        .prop_map(|lines| lines.join("\n"))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_reply_is_refused_or_gives_valid_python_within_bounds(reply in replies()) {
        for format in [Format::Diff, Format::Rewrite, Format::Block, Format::Append] {
            if let Ok(child) = edit(format, BOUNDED, &reply) {
                let start = "A = 0\nB = [\n    # EVOLVE-BLOCK-START\n";
                prop_assert!(child.starts_with(start), "{child}");
                prop_assert!(child.ends_with("\n    # EVOLVE-BLOCK-END\n]\n"), "{child}");
                prop_assert!(child != BOUNDED && syntax::fault(&child).is_none());
                prop_assert_eq!(blocks(&python(&child)).len(), 1);
            }
        }
    }

    #[test]
    fn a_diff_applies_whole_or_not_at_all(lines in prop::collection::btree_set(0..8u8, 1..5)) {
        let source: String = (0..6).map(|line| format!("v{line} = 0\n")).collect();
        let set_to_one = |n: &u8| hunk(&format!("v{n} = 0"), &format!("v{n} = 1"));
        let reply: String = lines.iter().rev().map(set_to_one).collect();
        let expected = if lines.iter().all(|line| *line < 6) {
            Ok((0..6).map(|n| format!("v{n} = {}\n", u8::from(lines.contains(&n)))).collect())
        } else {
            Err(Outcome::Mismatch)
        };
        prop_assert_eq!(edit(Format::Diff, &source, &reply), expected);
    }
}

#[test]
fn a_repair_is_shown_the_text_that_its_edit_applies_to() {
    let reply = hunk("    x = 1", "    x = 77") + &hunk("    y = 22", "    y = 3");
    for keep_prefix in [false, true] {
        let mut editor = Editor {
            keep_prefix,
            ..editor(Format::Diff)
        };
        let fault = editor.apply(&python(PLAIN), &reply).unwrap_err();
        assert_eq!(fault.reason.contains("x = 77"), keep_prefix);
        assert_eq!(fault.reason.contains("x = 1"), !keep_prefix);
        assert_eq!(editor.kept.len(), usize::from(keep_prefix));
    }
    let twice = hunk("    x = 1", "    x = 77") + &hunk("    x = 1", "    x = 3");
    let fault = editor(Format::Diff)
        .apply(&python(PLAIN), &twice)
        .unwrap_err();
    assert!(fault.reason.contains("the blocks before it"), "{fault:?}");
}

#[test]
fn only_editable_files_change_and_markers_elsewhere_do_not_bind_them() {
    let mut parent = python(BOUNDED);
    parent
        .files
        .insert("prompts/ask.md".into(), "Be brief.\r\n".into());
    for pattern in ["prompts/*.md", "prompts/", "./**/*.md"] {
        let editable = Editable::new(Some(&[pattern.into()])).unwrap();
        let mut editor = Editor {
            editable,
            ..editor(Format::Diff)
        };
        for reply in [hunk("Be brief.", "Be right."), "```\nBe right.\n```".into()] {
            let child = editor.apply(&parent, &reply).unwrap();
            assert_eq!(child.files["prompts/ask.md"], "Be right.\r\n");
            assert_eq!((child.source(), &child.entry), (BOUNDED, &parent.entry));
        }
        for reply in [
            hunk("    1,", "    2,"),
            "File: new.py\n```\nx = 1\n```".into(),
        ] {
            let fault = editor.apply(&parent, &reply).unwrap_err();
            assert_eq!(fault.outcome, Outcome::OutOfBounds);
        }
    }
    let in_top_folder = Editable::new(Some(&["*.md".into()])).unwrap();
    assert!(in_top_folder.admit(&parent).is_err());
    assert!(Editable::new(Some(&[])).is_err() && Editable::new(Some(&["[".into()])).is_err());
}

#[test]
fn a_name_before_a_dot_is_an_occurrence_and_a_part_of_a_number_is_not() {
    let parent = python("def solve(item):\n    return item.keys(), 1.5, 1\n");
    let apply = |revision, old, new| {
        let mut editor = Editor {
            revision,
            ..editor(Format::Diff)
        };
        editor.apply(&parent, &hunk(old, new))
    };
    assert!(apply(1, "item", "x").is_ok());
    let fault = apply(2, "item", "x").unwrap_err();
    assert!(fault.reason.contains("more than once"), "{fault:?}");
    assert!(apply(2, "1", "2").unwrap().source().ends_with("1.5, 2\n"));
}
