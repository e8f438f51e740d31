//! Replies as models write them, and where their answers begin.

use super::*;

const SPLIT: &str = "answer = reply.split(\"</think>\")[-1]";

fn edit(new: &str) -> String {
    format!("<<<<<<< SEARCH\nx = 0\n=======\n{new}\n>>>>>>> REPLACE")
}

fn fenced(code: &str) -> String {
    format!("```python\n{code}\n```")
}

/// Answers that handle the tag or speak of it.
fn answers_with_the_tag() -> Vec<String> {
    let call = serde_json::json!({"name": "edit", "arguments": {"new": SPLIT}});
    vec![
        SPLIT.into(),
        format!("{SPLIT}  # drops <think> ... </think>\n"),
        "x = re.sub(r'(?s).*</think>', '', x)  # up to </think>\ny = x".into(),
        "END = '''\n</think>\n'''".into(),
        fenced(SPLIT),
        fenced("def f():\n    \"\"\"Cuts at\n    </think>\n    \"\"\""),
        fenced("FENCE = '''\n```\n'''\n#</think>"),
        format!("````\n{}\n</think>\n````", fenced("x")),
        format!("```python\n{SPLIT}\ncut_off("),
        edit(SPLIT),
        edit("```\n</think>\n\"\"\""),
        format!("{}\nIt drops all before </think> and trims.", edit("x")),
        format!("{}\nIt's cut at `</think>`.", edit("x")),
        call.to_string(),
        format!("<tool_call>\n{call}\n</tool_call>"),
        "<tool_call><parameter=new>\n</think>\n</parameter></tool_call>".into(),
        "a <think>b</think>".into(),
    ]
}

#[test]
fn an_answer_that_handles_the_tag_stays_whole() {
    for answer in answers_with_the_tag() {
        let parts = split_reasoning(&answer, "", Reasoning::Possible);
        assert_eq!((&*parts.reasoning, parts.answer), ("", &*answer));
    }
}

#[test]
fn only_what_follows_the_tag_is_the_answer() {
    let thoughts = [
        "Maybe 7.".into(),
        "It's 7, isn't it? ".into(),
        "I could strip <think> tags.".into(),
        "He is 6\" tall\n".into(),
        "The model writes `<think>` and \"</think>\" here.".into(),
        format!("{} no.", edit("x = 1")),
        edit(SPLIT),
        "<<<<<<< SEARCH\nx = 0\nNo, not that.".into(),
        fenced(SPLIT),
        format!("{}\nNo.\n", fenced("x = 1")),
        format!("{} No.", fenced("    end of a docstring.\"\"\"")),
        "```python\nx = 1\nWait, no.".into(),
    ];
    let mut answers = answers_with_the_tag();
    answers.extend(["42".into(), "It's \"42\"".into(), edit("x = 2")]);
    for thought in &thoughts {
        for answer in &answers {
            // The bare fence of this answer cannot be told from the end of an abandoned one.
            if thought.ends_with("Wait, no.") && answer.starts_with("````") {
                continue;
            }
            for (opening, known) in [
                ("", Reasoning::Possible),
                ("", Reasoning::Opened),
                ("<think>", Reasoning::SetApart),
            ] {
                for gap in ["", "\n\n"] {
                    let text = format!("{opening}{thought}</think>{gap}{answer}");
                    let parts = split_reasoning(&text, "", known);
                    assert_eq!(parts.answer, answer, "{text}");
                    assert_eq!(parts.reasoning, thought.trim());
                }
            }
        }
    }
}

#[test]
fn what_is_known_decides_where_reasoning_can_be() {
    use Reasoning::{Opened, Possible, SetApart};
    let cases = [
        (
            "\n<think>a</think> <think>b</think> c",
            Possible,
            "a\nb",
            "c",
        ),
        ("<think>\nhm\n</think>\n\n  x", Possible, "hm", "  x"),
        ("<think>never finished", Possible, "never finished", ""),
        ("never finished", Opened, "never finished", ""),
        ("<think>again</think>x", Opened, "again", "x"),
        ("a 'quote</think>it's", Opened, "a 'quote", "it's"),
        ("</think>x", Possible, "", "x"),
        ("a</think>b", SetApart, "", "a</think>b"),
        ("  indented", Possible, "", "  indented"),
    ];
    for (text, known, reasoning, answer) in cases {
        let parts = split_reasoning(text, "", known);
        assert_eq!((&*parts.reasoning, parts.answer), (reasoning, answer));
    }
}

#[test]
fn the_answer_continues_the_prefill() {
    let cases = [
        ("Answer: ", "Maybe 7.</think>42", "42"),
        ("Answer: ", "Maybe 7.</think>Answer: 42", "42"),
        ("<think>Well,", " 7?</think>42", "42"),
        ("```python\n", "a\n```\nNo.</think>So:\n```python\nb", "b"),
        ("```python\n", "#</think>\n```", "#</think>\n```"),
        ("x.split('", "</think>')", "</think>')"),
    ];
    for (prefill, text, answer) in cases {
        let parts = split_reasoning(text, prefill, Reasoning::Possible);
        assert_eq!(parts.answer, answer, "{prefill}{text}");
    }
}
