//! A later release may change any prompt and any default, and stored runs follow their own.

use coevo_run::{Context, Run, Status};
use coevo_testkit::{Server, stored_runs};

use crate::{parse, task};

const NEW_WORDS: &str = "[reworded]";

/// A release in which every built-in prompt and many defaults differ from this one's.
fn later_release() -> Context {
    let mut context = Context::default();
    let defaults = &mut context.defaults;
    for text in defaults.prompts.0.values_mut() {
        text.insert_str(0, &format!("{NEW_WORDS}\n"));
    }
    defaults.executor = "openai/another@http://127.0.0.1:9/v1".into();
    defaults.local_sampling.temperature /= 2.0;
    let search = &mut defaults.settings["search"];
    search["batch"] = 3.into();
    search["repairs"] = 0.into();
    search["prompt"]["cases"] = 1.into();
    search["evo2"]["group"] = 3.into();
    defaults.settings["limits"]["tokens"] = 999.into();
    context
}

#[tokio::test(flavor = "multi_thread")]
async fn new_runs_take_the_releases_prompts_and_defaults() {
    let context = later_release();
    for method in coevo_search::Method::ALL {
        let folder = tempfile::tempdir().unwrap();
        // GEPA would never edit a harness that the judge always passes.
        let server = Server::start(|request| match request.model.as_str() {
            "judge" => "no".into(),
            _ => stored_runs::script(request),
        });
        let method_change = format!("search.method={method}");
        let judge = format!("models.judge={}", server.openai("judge"));
        let changes = [&*method_change, &judge, "verifier.kind=judge"];
        let task = task(folder.path(), &server, &changes, &context);
        assert_eq!(task.file.search.batch, 3);

        let ending = Run::start(task, 1, Some(&folder.path().join("run")), &context).await;
        assert_eq!(ending.unwrap().error, None);
        assert!(
            !server.requests_to("policy").is_empty() && !server.requests_to("judge").is_empty()
        );
        for request in server
            .requests()
            .iter()
            .filter(|request| request.model != "executor")
        {
            assert!(
                request.text().contains(NEW_WORDS),
                "{method}: {}",
                request.text()
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_runs_of_every_format_keep_their_own() {
    // Two of them name a checkpoint from there. Every other path in these tests is absolute.
    std::env::set_current_dir(stored_runs::inputs()).unwrap();
    let context = later_release();
    // BIRD needs a native sandbox, which this machine may lack, and has no prompt of its own.
    for stored in stored_runs::all()
        .iter()
        .filter(|stored| !stored.name.ends_with("bird"))
    {
        println!("{}", stored.name);
        let folder = tempfile::tempdir().unwrap();
        let server = Server::start(stored_runs::script);
        let changes = parse(&stored.settings(&server));
        stored.copy_to(folder.path());

        let replayed = coevo_run::replay(folder.path(), &changes, &context)
            .await
            .unwrap();
        assert_eq!(replayed.replay.unwrap().differences, [""; 0]);

        let mut run = Run::reopen(folder.path(), &changes, &context).unwrap();
        let budget = run.budget();
        run.extend(budget + 8).unwrap();
        let ending = run.resume(&context).await.unwrap();
        assert_eq!(ending.error, None);
        assert_eq!(ending.result.status, Status::Complete);
        assert!(ending.result.summary.proposals > budget);
        for request in server.requests() {
            assert!(!request.text().contains(NEW_WORDS), "{}", request.text());
        }
    }
}
