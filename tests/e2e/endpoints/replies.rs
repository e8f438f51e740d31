//! What becomes of a remote policy's replies: edits, repairs, and those of no use.

use super::*;

#[test]
fn edits_apply_however_a_model_dresses_them() {
    let good = diff("LEVEL = 0", "LEVEL = 100");
    let draft = diff("LEVEL = 0", "LEVEL = 1");
    let with_fence = harness(100).replace("= 100\n", "= 100\nFENCE = \"\"\"\n```\n\"\"\"\n");
    let cases = [
        (
            diff("LEVEL = 0  ", "LEVEL = 100").replace('\n', "\r\n"),
            harness(100),
        ),
        (diff("    LEVEL = 0", "    LEVEL = 100"), harness(100)),
        (format!("<think>{draft}No.</think> {good}"), harness(100)),
        (rewrite(100), harness(100)),
        (rewrite(100).replace("python", "py"), harness(100)),
        (rewrite(100).replace("python", "plaintext"), harness(100)),
        (
            format!("Old:\n{}\nNew:\n{}", rewrite(0), rewrite(100)),
            harness(100),
        ),
        (format!("```python\n{with_fence}```"), with_fence.clone()),
    ];
    for (reply, best) in cases {
        let server = policy(vec![reply.as_str().into()]);
        let project = ladder::project(&server);
        project.run(&format!("{RUN} --budget 1")).exits(0);
        assert_eq!(
            (
                project.read("run/best/harness.py"),
                server.requests_to("policy").len()
            ),
            (best, 1),
            "{reply}"
        );
    }
}

#[test]
fn only_what_follows_a_bare_closing_tag_counts() {
    let code = "LEVEL = 100\nEND = \"a</think>b\".split(\"</think>\")";
    let draft = diff("LEVEL = 0", "LEVEL = 1");
    let edit = diff("LEVEL = 0", code);
    for reply in [format!("{draft}{} no.</think>{edit}", rewrite(2)), edit] {
        let server = Server::start(move |request| match &*request.model {
            "executor" => Answer::text("Maybe 7.</think>42"),
            _ => Answer::text(&reply),
        });
        for name in [Server::openai, Server::anthropic] {
            let executor = name(&server, "executor");
            let policy = name(&server, "policy");
            let project = ladder::project_with("");
            let models = format!("--executor {executor} --policy {policy}");
            project.run(&format!("{RUN} --budget 1 {models}")).exits(0);

            let edited = harness(0).replace("LEVEL = 0", code);
            let harnesses = ladder::stored::<StoredHarness>(&project, "run");
            assert!(harnesses.iter().any(|made| made.harness.source() == edited));
            assert_eq!(outcomes(&project), [Outcome::Scored]);
            let verdicts = ladder::stored::<Verdict>(&project, "run");
            assert!(verdicts.len() >= 2 * ITEMS);
            assert!(
                verdicts
                    .iter()
                    .all(|verdict| verdict.output.to_value() == "42")
            );

            let source = "import coevo\n\
                def solve(item):\n    return coevo.complete('?', prefill='Answer: ')";
            project.write("prefilled.py", source);
            let ran = project.json(&format!("exec prefilled.py --executor {executor}"));
            assert_eq!(ran["output"], "42");
        }
    }
}

#[test]
fn an_edit_that_does_not_apply_gets_one_repair_and_changes_nothing() {
    let cases = [
        (
            diff("LEVEL = 0", "LEVEL = 7") + &diff("def solv(item):", "def solve(it):"),
            "def solve(item):",
            Outcome::Mismatch,
        ),
        (diff("item", "it"), "more than once", Outcome::Mismatch),
        (
            diff("import coevo", "import coevo, os"),
            "EVOLVE-BLOCK",
            Outcome::OutOfBounds,
        ),
    ];
    for (bad, shown, outcome) in cases {
        let mut answers = vec![Answer::text(&bad); 3];
        answers.push(diff("LEVEL = 0", "LEVEL = 100").into());
        let server = policy(answers);
        let project = ladder::project(&server);
        project.run(&format!("{RUN} --budget 2")).exits(0);

        assert_eq!(outcomes(&project), [outcome, Outcome::Scored], "{bad}");
        assert_eq!(project.read("run/best/harness.py"), harness(100));
        let asked = server.requests_to("policy");
        assert!(
            asked.len() == 4 && asked[1].last().contains(shown),
            "{}",
            asked[1].last()
        );
        assert!(
            server
                .requests_to("executor")
                .iter()
                .all(|request| !request.last().starts_with("7 "))
        );
    }
}

#[test]
fn a_program_that_was_seen_is_not_scored_again() {
    let server = policy(vec![
        diff("LEVEL = 0", "LEVEL = 0").into(),
        rewrite(100).into(),
    ]);
    let project = ladder::project(&server);
    project.run(&format!("{RUN} --budget 3")).exits(0);
    assert_eq!(
        outcomes(&project),
        [Outcome::Unchanged, Outcome::Scored, Outcome::Duplicate]
    );
    // The initial harness and the new one, each once on all three splits.
    assert_eq!(server.requests_to("executor").len(), 6 * ITEMS);
}

#[test]
fn a_truncated_reply_is_counted_but_not_scored() {
    let thinking = Answer::text(format!("<think>{}", rewrite(100)));
    let server = policy(
        [thinking, Answer::text("")]
            .map(|answer| answer.truncated().usage(10, 500))
            .into(),
    );
    let project = ladder::project(&server);
    let ran = project
        .run(&format!("{RUN} --budget 2 --json"))
        .exits(1)
        .says("0 of 2 replies were usable")
        .says("max_tokens")
        .says("thinking");
    assert_eq!(outcomes(&project), [Outcome::Truncated; 2]);
    assert_eq!(
        ran.json()["spend"]["roles"]["policy"]["output_tokens"],
        1000
    );
}

#[test]
fn many_unusable_replies_stop_the_run_and_one_is_shown() {
    let server = policy(vec!["I would rather not.".into()]);
    ladder::project(&server)
        .run(&format!("{RUN} --budget 100"))
        .exits(1)
        .says("I would rather not.");
    // Each of 20 proposals was also asked to write out its edit.
    assert_eq!(server.requests_to("policy").len(), 40);
}
