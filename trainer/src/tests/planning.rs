//! The plan of sizes, for a model that is too large to run here. `tensor_use` holds the device code
//! to what a plan says.

use candle_core::DType;
use coevo_core::ErrorKind;

use super::*;
use crate::family::Config;
use crate::memory::{MAX_ELEMENTS, MAX_SEQUENCES, Memory, Plan, padded_context};

const GB: usize = 1_000_000_000;

fn qwen_7b() -> Config {
    let config = json!({
        "model_type": "qwen2",
        "hidden_size": 3584,
        "intermediate_size": 18944,
        "num_hidden_layers": 28,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "vocab_size": 152_064,
        "max_position_embeddings": 131_072,
    });
    Config::parse(&config).unwrap()
}

fn on_gpu(free: usize) -> Plan {
    let memory = Memory::Device { free };
    Plan::new(&qwen_7b(), Precision::Bf16, DType::BF16, memory)
}

#[test]
fn a_trajectory_of_16_000_tokens_at_7b_plans_no_tensor_over_the_limit() {
    let tokens = 16_000;
    let heads = qwen_7b().heads;
    // Its whole matrix of attention scores would be far over.
    assert!(heads.queries * tokens * tokens > 3 * MAX_ELEMENTS);
    for free in [32 * GB, 64 * GB, 125 * GB, 4000 * GB] {
        let plan = on_gpu(free);
        plan.check_trajectory(tokens).unwrap();
        let rows = plan.pack_rows(tokens, tokens / 2);
        assert!(rows >= tokens);
        assert!(plan.largest_tensor(rows) <= MAX_ELEMENTS);
        assert!(plan.pass_bytes(rows) <= free);

        let scores = heads.queries * plan.tokens_per_block(tokens) * padded_context(tokens);
        assert!(scores <= plan.largest_tensor(rows));
        for part in plan.logit_parts(rows) {
            assert!(part.len() * 152_064 <= plan.largest_tensor(rows));
        }
    }
}

#[test]
fn generation_at_7b_plans_no_tensor_over_the_limit() {
    let config = qwen_7b();
    let key_width = config.heads.keys * config.heads.size;
    for free in [2 * GB, 64 * GB, 4000 * GB] {
        let plan = on_gpu(free);
        assert!(plan.pool_slots * 2 * key_width <= MAX_ELEMENTS);
        assert!(plan.pass_rows * 2 * config.intermediate <= MAX_ELEMENTS);
        let gathered = plan.sequences_per_group(config.context) * config.context * key_width;
        assert!(gathered <= MAX_ELEMENTS);
    }
    assert!(on_gpu(64 * GB).sequences_per_group(8000) >= MAX_SEQUENCES);
}

#[test]
fn sizes_follow_the_free_memory_of_a_gpu_but_not_the_memory_of_a_host() {
    let small = on_gpu(6 * GB);
    let large = on_gpu(64 * GB);
    assert!(small.pass_rows < large.pass_rows);
    assert!(small.pool_slots < large.pool_slots);
    assert!(small.pack_rows(2, 1) < large.pack_rows(2, 1));
    assert!(small.kept_layers(2000) < large.kept_layers(2000));
    assert!(small.logit_parts(2000).len() > large.logit_parts(2000).len());
    assert!(small.tokens_per_block(16_000) < large.tokens_per_block(16_000));

    // These sizes decide the bits of an adapter, which stored runs depend on.
    for total in [None, Some(17 * GB), Some(1000 * GB)] {
        let memory = Memory::Host { total };
        let plan = Plan::new(&qwen_7b(), Precision::Bf16, DType::F32, memory);
        let rows = [20, 3000].map(|first| plan.pack_rows(first, 10));
        assert_eq!(rows, [1024, 3256]);
        assert_eq!(plan.logit_parts(112), [0..56, 56..112]);
    }
}

#[test]
fn a_long_prompt_shares_its_pack_within_the_memory_that_there_is() {
    let on_host = |total| {
        let memory = Memory::Host { total: Some(total) };
        Plan::new(&qwen_7b(), Precision::Bf16, DType::F32, memory)
    };
    let large = on_host(1000 * GB);
    assert_eq!(large.pack_rows(1600, 1500), 3100);
    assert!((10_000..11_000).contains(&large.pack_rows(8000, 7900)));
    assert_eq!(on_host(20 * GB).pack_rows(1600, 1500), 1856);
}

#[test]
fn a_trajectory_that_cannot_fit_is_told_what_does() {
    for (free, problem) in [(8 * GB, "GB beside the weights"), (4000 * GB, "2^31")] {
        let plan = on_gpu(free);
        let longest = plan.longest_trajectory();
        plan.check_trajectory(longest).unwrap();
        assert_eq!(plan.pack_rows(longest, longest - 1), longest);

        let error = plan.check_trajectory(longest + 1).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Input);
        assert!(error.cause.contains(problem), "{error}");
        let hint = error.hint.unwrap();
        assert!(hint.starts_with(&format!("at most {longest} tokens fit")));
    }
}
