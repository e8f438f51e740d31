//! What `config.json` means where the recorded checkpoints cannot show it.

use coevo_core::ErrorKind;
use coevo_core::abi::Finish;

use super::*;
use crate::family::Config;

fn config(changes: Value) -> Config {
    let mut json = json!({
        "hidden_size": 1024,
        "intermediate_size": 64,
        "num_hidden_layers": 8,
        "num_attention_heads": 8,
        "vocab_size": 64,
        "max_position_embeddings": 32768,
    });
    for (key, value) in changes.as_object().unwrap() {
        json[key] = value.clone();
    }
    Config::parse(&json).unwrap()
}

#[test]
fn smollm3_has_the_defaults_of_transformers() {
    let config = config(json!({ "model_type": "smollm3" }));
    assert_eq!(config.rope.in_layer, [true, true, true, false].repeat(2));
    assert!(config.tied_embeddings);
    assert_eq!(config.heads.keys, 4);
}

#[test]
fn a_sliding_window_limits_the_context_only_where_it_is_used() {
    let layer_types = ["full_attention", "sliding_attention"].repeat(4);
    for (changes, context) in [
        (json!({ "model_type": "mistral" }), 4096),
        (
            json!({ "model_type": "mistral", "sliding_window": null }),
            32768,
        ),
        (
            json!({ "model_type": "mistral", "sliding_window": 65536 }),
            32768,
        ),
        (
            json!({ "model_type": "qwen2", "sliding_window": 64 }),
            32768,
        ),
        (
            json!({ "model_type": "qwen3", "use_sliding_window": true }),
            4096,
        ),
        (
            json!({ "model_type": "smollm3", "sliding_window": 64, "layer_types": layer_types }),
            64,
        ),
    ] {
        assert_eq!(config(changes.clone()).context, context, "{changes}");
    }
}

#[tokio::test]
async fn no_prompt_reply_or_sample_goes_beyond_a_sliding_window() {
    let tiny = Tiny::new(&json!({ "model_type": "mistral", "sliding_window": 32 }));
    let (_, model, trainer) = tiny.open();
    let reply = model.chat(ask("hi", 100)).await.unwrap().reply;
    assert_eq!(reply.finish, Finish::Length);
    assert_eq!(reply.usage.input_tokens + reply.usage.output_tokens, 32);

    let long = "a".repeat(32);
    let generating = model.chat(ask(&long, 1)).await.unwrap_err();
    let scoring = trainer.score(None, &[turn("hi", &long)]).await.unwrap_err();
    assert_eq!(generating.kind, ErrorKind::Refused);
    for error in [generating, scoring] {
        assert!(error.cause.contains("sliding window"), "{error}");
    }
}

/// `tests/peers/trainer/parity.py` recorded the expected values.
#[test]
fn yarn_reads_every_setting_as_transformers_does() {
    #[derive(serde::Deserialize)]
    struct Case {
        config: Value,
        frequencies: Vec<f32>,
        scale: f32,
    }
    let cases: Vec<Case> = serde_json::from_str(include_str!("yarn.json")).unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let rope = config(case.config.clone()).rope;
        let pairs = rope.frequencies.iter().zip(&case.frequencies);
        let ratios: Vec<_> = pairs.map(|(found, expected)| found / expected).collect();
        let ones = vec![1.0; case.frequencies.len()];
        assert!(distance(&ratios, &ones) < 1e-5, "{}", case.config);
        assert!((rope.scale - case.scale).abs() < 1e-6, "{}", case.config);
    }
}

#[test]
fn yarn_lengthens_the_context() {
    let yarn = json!({ "type": "yarn", "factor": 4, "original_max_position_embeddings": 32768 });
    for length in [32768, 131_072] {
        let changes = json!({
            "model_type": "qwen3",
            "max_position_embeddings": length,
            "rope_scaling": yarn,
        });
        assert_eq!(config(changes).context, 131_072);
    }
}
