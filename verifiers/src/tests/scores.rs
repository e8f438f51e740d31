//! What each verifier gives for answers as models write them. A row is an output, an answer and a
//! score.

use std::sync::Arc;

use coevo_core::service::verifier::{Split, Verdict};
use serde_json::{Value, json};

use super::recorder::Recorder;
use super::{Folder, block_on, settings};
use crate::Task;
use crate::fields::FieldValue;

/// A folder whose data has the answer of each of `rows`, and its task with the `verifier` settings.
fn task_of(kind: &str, verifier: &str, rows: &Value) -> (Folder, Task) {
    let folder = Folder::new();
    let record = |(index, row): (usize, &Value)| format!("{}\n", json!({"q": index, "a": row[1]}));
    let records = rows.as_array().unwrap().iter().enumerate().map(record);
    folder.write("d.jsonl", records.collect::<String>());
    let settings = format!("{verifier}\n{}", settings(kind, "path = 'd.jsonl'"));
    let task = Task {
        whole: true,
        ..folder.task(&settings)
    };
    (folder, task)
}

fn verdicts(folder: &Folder, task: Task, rows: &Value) -> Vec<Verdict> {
    let verifier = Arc::<Recorder>::default().connect(crate::load(task, folder).unwrap());
    let loaded = verifier.loaded();
    let mut verdicts = Vec::new();
    for (item, row) in loaded
        .items(Split::Validation)
        .iter()
        .zip(rows.as_array().unwrap())
    {
        let case = block_on(verifier.case(item)).unwrap();
        let output = FieldValue::from(row[0].clone());
        verdicts.push(block_on(loaded.kind.score(&case, &output)).unwrap());
    }
    verdicts
}

#[track_caller]
fn assert_scores(verdicts: &[Verdict], rows: &Value) {
    let rows = rows.as_array().unwrap();
    assert_eq!(verdicts.len(), rows.len());
    let mut mistakes = Vec::new();
    for (verdict, row) in verdicts.iter().zip(rows) {
        let score = verdict.score.unwrap();
        if (score - row[2].as_f64().unwrap()).abs() > 0.001 {
            mistakes.push(format!("{row} scores {score}"));
        }
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[track_caller]
fn check(kind: &str, verifier: &str, rows: &Value) {
    let (folder, task) = task_of(kind, verifier, rows);
    assert_scores(&verdicts(&folder, task, rows), rows);
}

#[test]
fn exact_forgives_only_how_a_value_is_written() {
    let rows = json!([
        ["cafe\u{301}", "café", 1],
        ["\u{1112}\u{1161}\u{11ab}", "한", 1],
        ["New\u{a0}York\u{200b}", "New York", 1],
        [" a\n", "a", 1],
        ["3.0", 3, 1],
        [3.0, "3", 1],
        ["18.0", "18", 1],
        ["True", true, 1],
        ["[1, 2]", [1, 2], 1],
        [{"a": 1.0}, {"a": 1}, 1],
        ["cafe", "café", 0],
        ["x2", "x²", 0],
        ["A", "a", 0],
        [7, "007", 0],
        [true, 1, 0],
        [[2, 1], [1, 2], 0],
        [null, "a", 0],
        ["", 0, 0]
    ]);
    check("exact", "", &rows);
    check(
        "exact",
        "verifier.ignore_case = true",
        &json!([["E\u{301}", "é", 1]]),
    );
}

#[test]
fn a_list_holds_alternatives_only_if_the_task_says_so() {
    let cities = ["Paris", "City of Paris"];
    let whole = json!([["Paris", cities, 0], [cities, cities, 1]]);
    for (setting, warns) in [("", true), ("verifier.alternatives = false", false)] {
        let (folder, task) = task_of("exact", setting, &whole);
        assert_scores(&verdicts(&folder, task, &whole), &whole);
        assert_eq!(folder.warned("`verifier.alternatives = true`"), warns);
    }

    let any = "verifier.alternatives = true";
    let rows = json!([
        ["Paris", cities, 1],
        ["City of Paris", cities, 1],
        [cities, cities, 0],
        ["Rome", "Rome", 1]
    ]);
    check("exact", any, &rows);
    check(
        "number",
        any,
        &json!([["x = -2", [2, -2], 1], ["4", [2, -2], 0]]),
    );
    check(
        "choice",
        any,
        &json!([
            ["It is B.", ["A", "B"], 1],
            ["C", ["A", "B"], 0],
            ["C", "C", 1]
        ]),
    );
}

#[test]
fn choice_finds_the_letter_that_a_reply_settles_on() {
    let rows = json!([
        ["Not A.\n**Answer**: B", "B", 1],
        ["Not A.\n\\boxed{B}", "B", 1],
        ["A is tempting.\n$\\boxed{\\text{(B)}}$", "B", 1],
        ["A looks right. <answer>C</answer>", "C", 1],
        ["A or D?\n### Final Answer\nD", "D", 1],
        ["(A) fails, so the answer is (B).\nA remark", "B", 1],
        ["The answer is A. Wait, no. The answer is C.", "C", 1],
        ["Answer:B", "B", 1],
        ["A careful reading gives C.", "C", 1],
        ["I think it is B", "B", 1],
        ["It isn't A or C, but B.", "B", 1],
        ["A is wrong. D fits.", "D", 1],
        ["The answer is I.", "I", 1],
        ["b", "B", 1],
        ["答案是B", "B", 1],
        ["A不对。答案：Ｂ", "B", 1],
        ["正解はCです。", "C", 1],
        ["정답은 B입니다", "B", 1],
        ["Ответ: D", "D", 1],
        ["Answer: B) Vitamin C", "B", 1],
        ["Answer: D) Both A and B", "D", 1],
        ["B) A large dog", "B", 1],
        ["A) London - no\nB) Paris - yes\n\n**B) Paris**", "B", 1],
        ["A is too large. The correct option is **B**.", "B", 1],
        ["The answer is B, as A would break the law", "B", 1],
        ["Answer: A seems right", "A", 1],
        ["A describes it best, unlike B.", "A", 1],
        [
            "**Answer: B**\n\nWithout friction, the answer would be C.",
            "B",
            1
        ],
        [
            "**Answer: B**\n\nExplanation of the answer: A ignores friction.",
            "B",
            1
        ],
        ["A is too large, so the answer must be C.", "C", 1],
        ["A seems right, B does not.", "B", 0],
        ["A) London\nB) Paris", "A", 0],
        ["A) London - wrong\nSo B.", "A", 0],
        ["A. B. C. D.", "A", 0],
        ["**A** or **B**", "B", 0],
        ["Answer: B. It may be C too.", "B", 0],
        ["B isn't right", "B", 0],
        ["B is clearly wrong.", "B", 0],
        ["I don't know.", "I", 0],
        ["I cannot tell.", "I", 0],
        ["A hard question.", "A", 0],
        ["It is a guess.", "A", 0],
        ["Not A.", "A", 0],
        ["A or B", "A", 0],
        [
            "Answer:\n\nA) London - wrong\nB) Paris - right\n\nSo B.",
            "A",
            0
        ],
        ["Answer: A or B", "B", 0],
        ["The answer is A. Or maybe B.", "A", 0],
        ["\\boxed{A} or \\boxed{B}", "B", 0],
        ["A\nB\nC\nD", "D", 0],
        ["B looks right.\nAnswer: none of them", "B", 0],
        ["答案是A或B", "B", 0],
        ["", "A", 0]
    ]);
    check(
        "choice",
        "verifier.labels = ['A', 'B', 'C', 'D', 'I']",
        &rows,
    );
}

#[test]
fn choice_finds_whole_labels_in_any_script() {
    let rows = json!([
        [" BOOK.\n", "Book", 1],
        ["This is a book request", "Book", 1],
        ["It is not  spam", "not spam", 1],
        ["It is 1.00.", "1.0", 1],
        ["in C++!", "C++", 1],
        ["The intent is **card arrival**.", "card_arrival", 1],
        ["`card_arrival`", "card_arrival", 1],
        ["这条评论是正面的。", "正面", 1],
        ["不是正面，是负面。", "负面", 1],
        ["C'est ne\u{301}gatif.", "négatif", 1],
        ["이 리뷰는 긍정입니다", "긍정", 1],
        ["No errors are in it, so yes.", "yes", 1],
        ["No.", "no", 1],
        ["No it is not.", "no", 1],
        [
            "**Category:** Book\n**Reason:** It may look like some spam.",
            "Book",
            1
        ],
        ["Book. The customer sends no spam.", "Book", 1],
        ["It reads like spam at first. Intent: **book**", "Book", 1],
        ["No. Wait, actually yes.", "no", 0],
        ["Book.\nOr maybe spam.", "Book", 0],
        ["It isn't really spam", "spam", 0],
        ["booking", "Book", 0],
        ["It is not spam", "spam", 0],
        ["spam or book", "spam", 0],
        ["0.5, -1 or 2.1", "1.0", 0],
        ["正面或负面", "正面", 0],
        ["I have no idea.", "no", 0]
    ]);
    check("choice", "", &rows);
}

#[test]
fn number_finds_the_one_number_that_a_reply_states() {
    let rows = json!([
        ["共1,200元", 1200, 1],
        ["答案是１２。", 12, 1],
        ["一共3.5万人", 35000, 1],
        ["الجواب: ٤٢", 42, 1],
        ["उत्तर ४२ है", 42, 1],
        ["\\boxed{12 \\text{ cm}^2}", 12, 1],
        ["The area is 12 m².", 12, 1],
        ["\\boxed{90^\\circ}", 90, 1],
        ["\\boxed{1{,}000}", 1000, 1],
        ["\\boxed{-\\dfrac{1}{2}}", -0.5, 1],
        ["\\boxed{-\\$5}", -5, 1],
        ["\\boxed{2\\frac{1}{2}}", 2.5, 1],
        ["\\boxed{3 \\times 10^{8}}", 300_000_000, 1],
        ["\\boxed{12}\n#### Step 3\nAll good", 12, 1],
        ["#### 1,234.50 dollars", "$1234.5", 1],
        ["3 and 4 make 7.", 7, 1],
        ["3 + 4 = 7", 7, 1],
        ["**Answer:** 18 eggs, from 3 hens.", 18, 1],
        ["She pays $18 (for 3 days).", 18, 1],
        ["It gives 44 g of CO2.", 44, 1],
        ["It rose from 5 to 8.", 8, 1],
        ["It is 7, not 8.", 7, 1],
        ["Es sind 3,5 Liter.", 3.5, 1],
        ["1\u{202f}200\u{202f}000 €", 1_200_000, 1],
        ["about .5", 0.5, 1],
        ["−2e-3", -0.002, 1],
        ["0.75", "3/4", 1],
        ["25%", "25%", 1],
        [0.300_000_000_000_000_04, 0.3, 1],
        [
            "The answer must be more than 2, so we try some.\nWe get 7.",
            7,
            1
        ],
        [
            "Answer: She has 16 eggs. She eats 3. So she has 13 left.",
            13,
            1
        ],
        ["Answer:\nStep 1: 3+4 = 7\nStep 2: 7*2 = 14", 14, 1],
        [
            "### Answer\n\n1. Add 3 and 4 to get 7\n2. Double it: 14",
            14,
            1
        ],
        ["Answer: 3 + 4 = 7. Doubling gives 14.", 14, 1],
        ["Answer: x = 5.\n\nCheck: 2 * 5 = 10", 5, 1],
        [
            "**Answer: 18**\n\nWith one more, the answer would be 16.",
            18,
            1
        ],
        ["The answer is 5 because 2x = 10.", 5, 1],
        ["**Answer:** It takes **3 hours** to fill 2 tanks.", 3, 1],
        ["**18**\n\nShe sells 9 eggs at $2 each.", 18, 1],
        ["She sells **9** eggs. So she makes 18.", 18, 1],
        ["\\boxed{- \\frac{1}{2}}", -0.5, 1],
        ["5 Million", 5000000, 1],
        ["**12** or 13", 12, 0],
        ["It is 12.\nOr maybe 13.", 13, 0],
        ["The answer is not 12.", 12, 0],
        ["\\boxed{3n+1}", 3, 0],
        ["\\boxed{±3}", 3, 0],
        ["\\boxed{2\\pi}", 2, 0],
        ["\\boxed{5!}", 5, 0],
        ["\\boxed{x > 5}", 5, 0],
        ["\\boxed{1 + i}", 1, 0],
        ["\\boxed{0.\\overline{3}}", 0, 0],
        ["\\boxed{\\sqrt{2}}", 2, 0],
        ["\\boxed{\\frac{\\pi}{2}}", 2, 0],
        ["\\boxed{2x}", 2, 0],
        ["\\boxed{2^3}", 3, 0],
        ["\\frac{1}{2}", 2, 0],
        ["12 or 13", 13, 0],
        ["Answer: 12, or maybe 13", 12, 0],
        ["\\boxed{12} or \\boxed{13}", 13, 0],
        ["between 10 and 12", 12, 0],
        ["10-12", 12, 0],
        ["3 + 4", 4, 0],
        [[1, 5], 1.5, 0],
        ["at 10:30", 30, 0],
        ["5 million", 5, 0],
        ["It might be 7.\nAnswer: unknown", 7, 0],
        ["9007199254740992", "9007199254740993", 0],
        ["1/0", 0, 0],
        ["", 0, 0]
    ]);
    check("number", "", &rows);
    let rows = json!([["2.72", 2.7, 1], ["2.8", 2.7, 0]]);
    check("number", "verifier.tolerance = 0.05", &rows);
}

#[test]
fn f1_counts_shared_words_in_any_script() {
    let rows = json!([
        ["“Paris”", "Paris", 1],
        ["«Paris»…", "Paris", 1],
        ["The Eiffel Tower!", "eiffel tower", 1],
        ["Cafe\u{301}", "café", 1],
        ["O’Brien", "O'Brien", 1],
        ["Ｐａｒｉｓ", "Paris", 1],
        ["北京。", "北京", 1],
        ["北京市", "北京", 0.8],
        ["Paris—France", "Paris", 0.667],
        ["cat cat cat", "cat dog", 0.4],
        ["Rome", ["Paris", "Rome"], 1],
        ["a", "A", 1],
        ["", "A", 0],
        ["", "cat", 0]
    ]);
    check("f1", "", &rows);
}

#[test]
fn json_gives_credit_for_each_field() {
    let ada = json!({"name": "Ada", "born": 1815});
    let text = ada.to_string();
    let nested =
        json!({"name": "Ada", "home": {"city": "London", "zip": "W1"}, "tags": ["a", "b"]});
    let rows = json!([
        [ada, ada, 1],
        [text, text, 1],
        [format!("Here it is:\n```json\n{text}\n```\nSee [1]."), ada, 1],
        [format!("Use {{name}} or {{}}. I get {text}."), ada, 1],
        [format!("Not {{\"name\": \"Bo\"}}.\nAnswer: {text}"), ada, 1],
        [format!("The form is {{\"name\": \"...\"}}.\n```\n{text}\n```"), ada, 1],
        [{"born": "1815", "name": " Ada", "remark": "sure"}, ada, 1],
        [{"name": "Ada"}, {"name": "Ada", "born": null}, 1],
        ["The list is [1, 2].", [1, 2], 1],
        [{"total": "$1,045.70"}, {"total": 1045.7}, 1],
        [{"name": "Ada", "born": 1816}, ada, 0.5],
        [{"name": "ada", "born": 1815}, ada, 0.5],
        [{"name": "Ada"}, ada, 0.5],
        [{"name": "Ada", "born": 1815, "tags": ["a"]}, ada, 0.667],
        [{"name": "Ada", "home": {"city": "London"}, "tags": ["b", "a"]}, nested, 0.5],
        [format!("{text} or {{\"name\": \"Bo\"}}"), ada, 0],
        [format!("{{\"person\": {text}, \"cut"), ada, 0],
        [[ada], ada, 0],
        [{}, ada, 0],
        ["Ada, 1815", ada, 0]
    ]);
    check("json", "", &rows);
    let rows = json!([[{"name": "ADA"}, {"name": "Ada"}, 1]]);
    check("json", "verifier.ignore_case = true", &rows);
}

#[test]
fn json_names_a_wrong_field_only_if_every_answer_has_it() {
    let rows = json!([
        [{"name": "Bo", "born": 1815}, {"name": "Ada", "born": 1815, "secret": 1}],
        [{}, {"name": "Bo", "born": 1900}]
    ]);
    let (folder, task) = task_of("json", "", &rows);
    let verdict = &verdicts(&folder, task, &rows)[0];
    assert_eq!(verdict.feedback, "wrong or missing: name");
    let metrics = json!({"all_fields": 0.0, "field/born": 1.0, "field/name": 0.0});
    assert_eq!(json!(verdict.metrics), metrics);
}

#[test]
fn set_gives_the_f1_of_the_members() {
    let tags = ["billing", "late delivery"];
    let rows = json!([
        [["late delivery", "billing"], tags, 1],
        ["Billing, late_delivery.", tags, 1],
        ["Tags: billing and late delivery", tags, 1],
        ["These apply:\n- **billing**\n- late delivery", tags, 1],
        ["1. billing\n2. late delivery", tags, 1],
        ["It is no refund.\nAnswer: billing; late delivery", tags, 1],
        [
            "```json\n{\"tags\": [\"billing\", \"late delivery\"]}\n```",
            tags,
            1
        ],
        ["['billing', 'late delivery']", tags, 1],
        [tags, "billing|late delivery", 1],
        [tags, "['billing', 'late delivery']", 1],
        ["food and drink, billing", ["food and drink", "billing"], 1],
        ["体育、科技", ["科技", "体育"], 1],
        ["[2, 1]", [1, 2], 1],
        ["None", [], 1],
        ["[]", "", 1],
        ["The relevant tags are **billing** and **late delivery**.", tags, 1],
        ["- **billing**: charged twice\n- **late delivery**: a week, or more", tags, 1],
        ["Answer: billing, late delivery\n\nExplanation: charged twice, and late.", tags, 1],
        ["The customer was charged twice.\n\nTags: billing, late delivery", tags, 1],
        [{"tags": ["billing", "late delivery"], "reason": "x"}, tags, 1],
        ["No tags apply.", [], 1],
        ["- billing: it is\n- spam: it may be one of those, too.", tags, 0.5],
        ["billing, billing", tags, 0.667],
        ["billing, late delivery, refund, spam", tags, 0.667],
        ["[\"billing\"] or [\"refund\"]", ["billing"], 0],
        ["billing", [], 0],
        ["", tags, 0]
    ]);
    check("set", "", &rows);
    check("set", "", &json!([["billing, late delivery [1]", tags, 1]]));
}

/// A reading that took quadratic time would not end.
#[test]
fn a_model_that_repeats_itself_without_end_is_read() {
    let output = |filler: &str| format!("Answer: 5.{}", filler.repeat(100_000));
    let rows = json!([
        [output(" "), 5, 1],
        [output(")"), 5, 1],
        [output("\n"), 5, 1]
    ]);
    check("number", "", &rows);
    check("choice", "", &rows);
}

#[test]
fn a_run_of_the_first_revision_keeps_its_scores() {
    for (kind, rows) in [
        ("exact", json!([["cafe\u{301}", "café", 0], ["3.0", 3, 1]])),
        (
            "choice",
            json!([
                ["I don't know.", "I", 1],
                ["答案是B", "B", 0],
                ["It is (B).", "B", 1]
            ]),
        ),
        (
            "number",
            json!([
                ["\\boxed{2\\pi}", 2, 1],
                ["12 or 13", 13, 1],
                ["共1,200元", 1200, 0]
            ]),
        ),
        (
            "f1",
            json!([["“Paris”", "Paris", 0], ["The Paris!", "Paris", 1]]),
        ),
    ] {
        let (folder, mut task) = task_of(kind, "", &rows);
        task.scorer_revision = 1;
        assert_scores(&verdicts(&folder, task, &rows), &rows);
    }
}
