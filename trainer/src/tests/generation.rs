//! Replies, batching and the prefix cache.

use coevo_core::ErrorKind;
use coevo_core::abi::Finish;
use futures::future::{join_all, try_join_all};

use super::*;
use crate::backend::Span;
use crate::generate::cache::PrefixCache;

/// More requests than one batch holds. They share a prefix that is longer than one pass.
fn crowd() -> Vec<Request> {
    let request = |index: u32| Request {
        temperature: Some(f64::from(index % 3) / 2.0),
        top_p: Some(0.9),
        seed: index.into(),
        ..ask(
            &format!(
                "{} {}",
                "shared ".repeat(60 - index as usize % 2 * 9),
                index / 2 * 37
            ),
            1 + index % 8 * 9,
        )
    };
    (0..80).map(request).collect()
}

#[tokio::test]
async fn a_reply_is_the_same_alone_in_a_crowd_and_from_the_cache() {
    let tiny = Tiny::llama();
    let crowd = crowd();
    for precision in ["f32", "bf16", "int8"] {
        let open = || {
            local()
                .model(&ModelSettings {
                    precision: Some(precision.into()),
                    ..tiny.settings()
                })
                .unwrap()
        };
        let model = open();
        let together = try_join_all(crowd.iter().map(|request| model.chat(request.clone())))
            .await
            .unwrap();
        for index in [79, 0, 7, 38] {
            assert_eq!(
                open().chat(crowd[index].clone()).await.unwrap(),
                together[index],
                "{precision} {index}"
            );
            assert_eq!(
                model.chat(crowd[index].clone()).await.unwrap(),
                together[index],
                "{precision} {index}"
            );
        }
    }
}

#[tokio::test]
async fn generation_and_scoring_agree_on_either_back_end() {
    // A head of 6 is too narrow for the fused kernels.
    for (changes, tolerance) in [(json!({}), 0.0), (json!({ "head_dim": 6 }), 1e-4)] {
        let tiny = Tiny::new(&changes);
        let (_, model, trainer) = tiny.open();
        for prompt in ["one prompt", "one more"] {
            let request = Request {
                temperature: Some(1.0),
                prefill: Some("So".into()),
                ..ask(prompt, 50)
            };
            let drawn = model.chat(request).await.unwrap().sampled.unwrap();
            let turn = Turn {
                prefill: "So".into(),
                sampled: Some(drawn.clone()),
                ..turn(prompt, "")
            };
            let scored = trainer.score(None, &[turn]).await.unwrap();
            assert!(distance(&scored[0].logprobs, &drawn.logprobs) <= tolerance);
        }
    }
}

#[tokio::test]
async fn a_reply_says_why_it_ended() {
    let tiny = Tiny::new(&json!({ "max_position_embeddings": 2000 }));
    let (_, model, _) = tiny.open();
    let hot = |seed| Request {
        temperature: Some(5.0),
        seed,
        max_tokens: None,
        ..ask("hi", 0)
    };
    let replies = try_join_all((0..24).map(|seed| model.chat(hot(seed))))
        .await
        .unwrap();
    for completion in &replies {
        let tokens = &completion.sampled.as_ref().unwrap().tokens;
        let expected = if tokens.last() == Some(&257) {
            (Finish::Stop, tokens.len())
        } else {
            (Finish::Length, 512)
        };
        assert_eq!(
            (
                completion.reply.finish.clone(),
                completion.reply.usage.output_tokens as usize
            ),
            expected
        );
    }
    assert!(
        replies
            .iter()
            .any(|completion| completion.reply.finish == Finish::Stop)
    );

    let (seed, long) = replies
        .iter()
        .enumerate()
        .find(|(_, c)| c.reply.finish == Finish::Length)
        .unwrap();
    let (at, stop) = long
        .reply
        .text
        .char_indices()
        .find(|(_, c)| c.is_ascii_digit())
        .unwrap();
    let stopped = model
        .chat(Request {
            stop: vec![String::new(), stop.into()],
            ..hot(seed as u64)
        })
        .await
        .unwrap()
        .reply;
    assert_eq!(
        (&*stopped.text, stopped.finish),
        (&long.reply.text[..at], Finish::Stop)
    );

    let nothing = model.chat(ask("hi", 0)).await.unwrap().reply;
    assert_eq!(
        (&*nothing.text, nothing.finish, nothing.usage.input_tokens),
        ("", Finish::Length, 21)
    );
    let cut = model
        .chat(ask(&"x".repeat(1980), u32::MAX))
        .await
        .unwrap()
        .reply;
    assert_eq!((cut.usage.input_tokens, cut.usage.output_tokens), (1999, 1));
}

#[tokio::test]
async fn a_bad_request_is_refused_and_harms_no_other() {
    let tiny = Tiny::new(&json!({ "max_position_embeddings": 100 }));
    let (_, model, _) = tiny.open();
    let tools = vec![serde_json::from_value(json!({ "name": "f" })).unwrap()];
    let requests = [
        ask("fine", 2),
        ask(&"x".repeat(81), 2),
        ask(&"x".repeat(1 << 22), 2),
        Request {
            temperature: Some(-1.0),
            ..ask("", 2)
        },
        Request {
            top_p: Some(f64::NAN),
            ..ask("", 2)
        },
        Request {
            tools,
            ..ask("", 2)
        },
    ];
    let results = join_all(requests.map(|request| model.chat(request))).await;
    assert!(results[0].is_ok());
    assert!(results[1..].iter().all(|result| {
        result
            .as_ref()
            .is_err_and(|error| error.kind == ErrorKind::Refused)
    }));
    assert_eq!(
        results[1].clone().unwrap_err().cause,
        "the prompt has at least 100 tokens, and the model's context holds 100"
    );
}

#[tokio::test]
async fn a_cancelled_request_still_computes_the_prefix_that_others_share() {
    let tiny = Tiny::llama();
    let (_, model, _) = tiny.open();
    let (_, fresh, _) = tiny.open();
    model.revision().await.unwrap();
    let prompt = "long ".repeat(600);
    let left = tokio::time::timeout(
        std::time::Duration::from_millis(2),
        model.chat(ask(&prompt, 500)),
    )
    .await;
    drop(left);
    assert_eq!(
        model.chat(ask(&prompt, 4)).await,
        fresh.chat(ask(&prompt, 4)).await
    );
}

#[test]
fn the_cache_is_bounded_and_keeps_what_is_shared() {
    let decoder = Tiny::llama().decoder(fused(), Precision::F32);
    let mut cache = PrefixCache::new(200);
    let mut known = |tokens: &[u32]| {
        let mut context = cache.find(None, tokens);
        let found: usize = context.iter().map(|span| span.len).sum();
        let len = tokens.len() - found;
        context.push(Span {
            segment: decoder.segment(len).unwrap(),
            len,
        });
        cache.insert(None, tokens, &context, found);
        found
    };
    assert_eq!([known(&[1; 40]), known(&[1; 50])], [0, 40]);
    assert!((2..40).all(|token| known(&[token; 30]) == 0));
    assert_eq!(
        [known(&[39; 31]), known(&[2; 31]), known(&[1; 41])],
        [30, 0, 40]
    );

    // Old shared prefixes give way too, so two new ones that take turns are both kept.
    assert!((50..60).all(|token| [known(&[token; 30]), known(&[token; 30])] == [0, 30]));
    assert_eq!(
        [60, 61, 60, 61].map(|token| known(&[token; 30])),
        [0, 0, 30, 30]
    );
}
