//! Training steps, through the trainer's public interface.

use coevo_core::service::trainer::{Adapter, Average, Objective, Optimiser, Sample, Step};
use futures::future::try_join_all;

use super::*;

const OPTIMISER: Optimiser = Optimiser {
    learning_rate: 0.02,
    betas: (0.9, 0.999),
    weight_decay: 0.01,
    clip: 1.0,
};
pub const GRPO: Objective = Objective::Clipped {
    low: 0.2,
    high: 0.2,
    average: Average::FixedLength(8),
};

pub fn step(
    adapter: &Adapter,
    objective: Objective,
    samples: impl IntoIterator<Item = (Turn, f64)>,
) -> Step {
    let group = samples
        .into_iter()
        .map(|(turn, advantage)| Sample {
            turns: vec![turn],
            advantage,
        })
        .collect();
    Step {
        adapter: adapter.clone(),
        objective,
        optimiser: OPTIMISER,
        groups: vec![group, vec![]],
    }
}

fn lesson(adapter: &Adapter) -> Step {
    step(adapter, Objective::Supervised, [(turn("say", "yes"), 0.0)])
}

#[tokio::test]
async fn supervision_teaches_the_policy_and_leaves_the_executor_alone() {
    let tiny = Tiny::llama();
    let (local, model, trainer) = tiny.open();
    let untrained = model.chat(ask("say", 8)).await.unwrap();
    let mut adapter = trainer.start(&lora(&["all-linear"]), 1).await.unwrap();
    let with = |adapter: &Adapter| Request {
        adapter: Some(adapter.clone()),
        ..ask("say", 8)
    };
    assert_eq!(model.chat(with(&adapter)).await.unwrap(), untrained);

    for _ in 0..40 {
        let report = trainer.step(&lesson(&adapter)).await.unwrap();
        assert!(
            report.updated
                && report.parameters_changed
                && report.tokens == 4
                && report.entropy > 0.0
        );
        trainer.release(&adapter).await.unwrap();
        adapter = report.adapter;
    }
    let (taught, executor) =
        tokio::try_join!(model.chat(with(&adapter)), model.chat(ask("say", 8))).unwrap();
    assert_eq!((&*taught.reply.text, executor), ("yes", untrained));
    let [hashes] = &local.weight_hashes().await.unwrap()[..] else {
        panic!("the roles share one copy")
    };
    assert_eq!((hashes.before.len(), &hashes.before), (64, &hashes.after));
    assert_eq!(
        std::fs::read_dir(tiny.0.path().join("adapters"))
            .unwrap()
            .count(),
        1
    );

    // It travels, both as a model's adapter and as the start of more training.
    let folder = tiny.0.path().join("exported");
    trainer.export(&adapter, &folder).await.unwrap();
    let elsewhere = super::local();
    let settings = ModelSettings {
        adapter: Some(folder),
        ..tiny.settings()
    };
    assert_eq!(
        elsewhere
            .model(&settings)
            .unwrap()
            .chat(ask("say", 8))
            .await
            .unwrap(),
        taught
    );
    let start = elsewhere
        .trainer(&settings, tiny.0.path().join("more"))
        .unwrap()
        .start(&lora(&["q_proj"]), 0)
        .await;
    assert_eq!(
        elsewhere
            .model(&tiny.settings())
            .unwrap()
            .chat(with(&start.unwrap()))
            .await
            .unwrap(),
        taught
    );
}

#[tokio::test]
async fn zero_advantages_leave_the_weights_bit_identical_even_with_momentum() {
    let tiny = Tiny::llama();
    let (_, _, trainer) = tiny.open();
    let start = trainer
        .start(&lora(&["q_proj", "v_proj"]), 1)
        .await
        .unwrap();
    let after_sft = trainer.step(&lesson(&start)).await.unwrap().adapter;
    assert_ne!(start, after_sft);
    for adapter in [start, after_sft] {
        for samples in [vec![(turn("a", "b"), 0.0), (turn("a", "c"), 0.0)], vec![]] {
            let report = trainer.step(&step(&adapter, GRPO, samples)).await.unwrap();
            // An adapter's name is the hash of its weights and its optimiser's state.
            assert_eq!(
                (&report.adapter, report.updated, report.parameters_changed),
                (&adapter, false, false)
            );
            assert_eq!(
                [report.loss, report.gradient_norm, report.entropy],
                [0.0; 3]
            );
        }
    }
}

#[tokio::test]
async fn grpo_starts_at_ratio_one_and_favours_the_advantaged() {
    let tiny = Tiny::llama();
    let (_, model, trainer) = tiny.open();
    let start = trainer.start(&lora(&["all-linear"]), 1).await.unwrap();
    let adapter = trainer.step(&lesson(&start)).await.unwrap().adapter;
    let draw = |seed| Request {
        adapter: Some(adapter.clone()),
        temperature: Some(0.8),
        seed,
        ..ask("go", 4)
    };
    let drawn = try_join_all((0..3).map(|seed| model.chat(draw(seed))))
        .await
        .unwrap();
    let turns: Vec<_> = drawn
        .into_iter()
        .map(|c| Turn {
            sampled: c.sampled,
            ..turn("go", "")
        })
        .collect();

    let report = trainer
        .step(&step(
            &adapter,
            GRPO,
            turns.iter().cloned().zip([1.0, -0.25, 0.0]),
        ))
        .await
        .unwrap();
    assert!(
        (report.loss + (1.0 - 0.25) * 4.0 / 8.0 / 3.0).abs() < 1e-12,
        "{report:?}"
    );
    let margin = async |adapter| {
        let scores = trainer.score(Some(adapter), &turns).await.unwrap();
        scores[0].logprobs.iter().sum::<f32>() - scores[1].logprobs.iter().sum::<f32>()
    };
    assert!(margin(&report.adapter).await > margin(&adapter).await);
}

#[tokio::test]
async fn a_new_process_takes_the_same_step_and_notices_a_changed_file() {
    let tiny = Tiny::llama();
    let (_, _, first) = tiny.open();
    let (_, _, second) = tiny.open();
    let start = first.start(&lora(&["all-linear"]), 1).await.unwrap();
    let adapter = first.step(&lesson(&start)).await.unwrap().adapter;
    assert_eq!(
        first.step(&lesson(&adapter)).await.unwrap(),
        second.step(&lesson(&adapter)).await.unwrap()
    );

    std::fs::write(
        tiny.0
            .path()
            .join(format!("adapters/{}.safetensors", adapter.0)),
        "x",
    )
    .unwrap();
    assert!(
        second
            .step(&lesson(&adapter))
            .await
            .unwrap_err()
            .cause
            .ends_with("the file has changed")
    );
}
