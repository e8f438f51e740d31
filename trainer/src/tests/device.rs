//! The code that runs on a GPU, run on the CPU and compared with the fused kernels.

use candle_core::{DType, Tensor};
use coevo_core::ErrorKind;
use coevo_core::service::model::Completion;
use coevo_core::service::trainer::Objective;
use futures::future::join_all;
use sha2::{Digest, Sha256};

use super::kernels::trajectories;
use super::*;
use crate::backend::{Chunk, Segment, Span};
use crate::chat::Chat;
use crate::generate::Generator;
use crate::train::{self, Loss, Trajectory};

const MIB: usize = 1 << 20;

/// Trajectories with shared prefixes, one of which is longer than a full block of queries.
fn long_trajectories() -> Vec<Trajectory> {
    let mut all = trajectories();
    all[1].tokens.extend((0..600).map(|at| at * at % 251));
    all[1].temperature = 1.3;
    all
}

fn loss(decoder: &Decoder, weights: &Weights, trajectories: &[Trajectory]) -> Loss {
    let kept_layers = |rows| decoder.plan().kept_layers(rows);
    train::loss(
        decoder,
        weights,
        Objective::Supervised,
        trajectories,
        kept_layers,
    )
    .unwrap()
}

fn norm(values: impl Iterator<Item = f32>) -> f32 {
    values.map(|value| value * value).sum::<f32>().sqrt()
}

/// The size of the gradient's error, as a share of the gradient's own.
fn relative_error(found: &Loss, expected: &Loss) -> f32 {
    let pairs = found.gradient.iter().zip(&expected.gradient);
    norm(pairs.map(|(found, expected)| found - expected)) / norm(expected.gradient.iter().copied())
}

#[test]
fn the_free_memory_changes_no_loss_or_gradient() {
    for tiny in families().iter().map(Tiny::new) {
        let reference = tiny.decoder(fused(), Precision::F32);
        let weights = busy_adapter(&reference);
        let expected = loss(&reference, &weights, &long_trajectories());
        let mut block_sizes = Vec::new();
        for free in [MIB, 16 * MIB, 256 * MIB] {
            let decoder = tiny.decoder(gpu(free), Precision::F32);
            block_sizes.push(decoder.plan().tokens_per_block(690));
            let found = loss(&decoder, &weights, &long_trajectories());
            assert_eq!(found.tokens, expected.tokens);
            assert!((found.value / expected.value - 1.0).abs() < 1e-5);
            assert!((found.entropy / expected.entropy - 1.0).abs() < 1e-5);
            assert!(relative_error(&found, &expected) < 1e-4, "{free}");
        }
        assert_eq!(block_sizes, [2, 46, 512]);
    }
}

#[test]
fn bf16_activations_stay_close_to_f32() {
    for tiny in families().iter().map(Tiny::new) {
        let reference = tiny.decoder(fused(), Precision::Bf16);
        let weights = busy_adapter(&reference);
        let expected = loss(&reference, &weights, &trajectories());
        let decoder = tiny.decoder(gpu(4 * MIB), Precision::Bf16);
        assert_eq!(decoder.plan().activation_type, DType::BF16);
        let found = loss(&decoder, &weights, &trajectories());
        let error = relative_error(&found, &expected);
        println!(
            "bf16: loss {} for {}, gradient off by {error}",
            found.value, expected.value
        );
        assert!((found.value / expected.value - 1.0).abs() < 0.01);
        assert!(error < 0.1);
    }
}

/// Qwen2's keys have large biases, which add the same large amount to all of a query's scores.
#[test]
fn bf16_attention_tells_large_scores_apart() {
    let tokens = 40;
    let decoder = Tiny::llama().decoder(gpu(16 * MIB), Precision::Bf16);
    let heads = decoder.config.heads;
    let mut values = noise(tokens * heads.width(), "qkv");
    for row in values.chunks_mut(heads.width()) {
        row[..heads.query_width()].fill(3.0);
        for head in 0..heads.keys {
            row[heads.key_column(head)] = 1000.0;
        }
    }
    let qkv = Tensor::from_vec(values, (tokens, heads.width()), &Device::Cpu).unwrap();
    let qkv = qkv.to_dtype(DType::BF16).unwrap();

    let chunks = [Chunk {
        rows: 0..tokens,
        context: vec![Span {
            segment: Segment::in_batch(tokens),
            len: tokens,
        }],
    }];
    let backend = gpu(16 * MIB);
    let attention = backend.attention(heads, &chunks, &decoder.plan()).unwrap();
    let attend = |dtype| {
        let output = attention.forward(&qkv.to_dtype(dtype).unwrap(), 0).unwrap();
        floats(output.to_dtype(DType::F32))
    };
    assert!(distance(&attend(DType::BF16), &attend(DType::F32)) < 0.02);
}

async fn replies(
    tiny: &Tiny,
    decoder: Decoder,
    requests: &[Request],
) -> Vec<coevo_core::Result<Completion>> {
    let chat = Chat::load(tiny.0.path(), &decoder.config).unwrap();
    let generator = Generator::start(Arc::new(decoder), Arc::new(chat)).unwrap();
    let generate = |request: &Request| generator.generate(request.clone(), None, None);
    join_all(requests.iter().map(generate)).await
}

/// Prompts of many lengths, in three families that each share a prefix.
fn crowd() -> Vec<Request> {
    let request = |index: usize| {
        let prefix = ["one ", "two ", "three "][index % 3].repeat(20);
        let own = index.to_string().repeat(index % 7 * 5);
        ask(&format!("{prefix}{own}"), 2 + index as u32 % 5 * 12)
    };
    (0..40).map(request).collect()
}

#[tokio::test]
async fn a_crowd_gets_the_same_replies_from_a_large_pool_and_from_one_that_overflows() {
    let tiny = Tiny::new(&families()[2]);
    let expected = replies(&tiny, tiny.decoder(fused(), Precision::F32), &crowd()).await;
    // The small pool holds 512 tokens, and the crowd needs several times as many.
    for free in [2 * MIB, 256 * MIB] {
        let found = replies(&tiny, tiny.decoder(gpu(free), Precision::F32), &crowd()).await;
        for (found, expected) in found.into_iter().zip(expected.clone()) {
            let found = found.unwrap().sampled.unwrap();
            let expected = expected.unwrap().sampled.unwrap();
            assert_eq!(found.tokens, expected.tokens);
            assert!(distance(&found.logprobs, &expected.logprobs) < 1e-4);
        }
    }
}

#[tokio::test]
async fn bf16_generation_gives_nearly_the_probabilities_of_f32() {
    let tiny = Tiny::new(&families()[1]);
    let decoder = tiny.decoder(gpu(16 * MIB), Precision::Bf16);
    let reference = tiny.decoder(fused(), Precision::Bf16);
    let chat = Chat::load(tiny.0.path(), &reference.config).unwrap();
    let requests = &crowd()[..5];
    for (request, reply) in requests.iter().zip(replies(&tiny, decoder, requests).await) {
        let drawn = reply.unwrap().sampled.unwrap();
        let turn = Turn {
            messages: request.messages.clone(),
            sampled: Some(drawn.clone()),
            ..Turn::default()
        };
        let trajectories = Trajectory::all(&[turn], &chat, None).unwrap();
        let scores = train::score(&reference, None, &trajectories).unwrap();
        assert!(distance(&scores[0].logprobs, &drawn.logprobs) < 0.15);
    }
}

#[tokio::test]
async fn a_request_that_outgrows_the_pool_fails_alone() {
    let tiny = Tiny::llama();
    let decoder = tiny.decoder(gpu(MIB), Precision::F32);
    let requests = [
        ask("short", 5),
        ask(&"long prompt ".repeat(50), 5),
        ask(&"long reply ".repeat(43), 500),
        ask("short again", 5),
    ];
    let results = replies(&tiny, decoder, &requests).await;
    assert!(results[0].is_ok() && results[3].is_ok());
    for result in &results[1..3] {
        let error = result.as_ref().unwrap_err();
        assert_eq!(error.kind, ErrorKind::Outage);
        assert!(error.cause.contains("the 512 tokens that fit"), "{error}");
    }
}

#[test]
fn a_trajectory_that_cannot_fit_is_refused_before_any_pass() {
    let decoder = Tiny::llama().decoder(gpu(8 * MIB), Precision::F32);
    assert!(train::plan_for(&decoder, &trajectories()).is_ok());
    let error = train::plan_for(&decoder, &long_trajectories()).unwrap_err();
    assert!(error.cause.contains("of 691 tokens needs about"), "{error}");
}

#[test]
fn the_checksum_shows_a_changed_bit_and_a_swap() {
    let checksum = |values: &[f32]| {
        let weight = Tensor::from_slice(values, (50, 40), &Device::Cpu).unwrap();
        let linear = plain().linear(&weight, Precision::F32).unwrap();
        let mut hasher = Sha256::new();
        linear.hash(&mut hasher).unwrap();
        hasher.finalize()
    };
    let values = noise(2000, "weights");
    assert_eq!(checksum(&values), checksum(&values));
    for index in [0, 777, 1959] {
        let mut changed = values.clone();
        changed[index] = changed[index].next_up();
        assert_ne!(checksum(&changed), checksum(&values));
        // The first neighbour is in the same row, and the second in the same column.
        for neighbour in [index ^ 1, index + 40] {
            let mut swapped = values.clone();
            swapped.swap(index, neighbour);
            assert_ne!(checksum(&swapped), checksum(&values));
        }
    }
}
