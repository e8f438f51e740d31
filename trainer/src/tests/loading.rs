//! Checkpoints and adapters that cannot be used.

use std::path::PathBuf;

use coevo_core::ErrorKind;

use super::*;

fn edit(path: PathBuf, key: &str, value: Value) {
    let mut json = read_json(&path).unwrap();
    json[key] = value;
    std::fs::write(path, json.to_string()).unwrap();
}

/// Loading refuses the model, and so does the check that loads nothing.
async fn assert_refused(settings: &ModelSettings, cause: &str) {
    let loaded = async { local().model(settings)?.chat(ask("hi", 1)).await }.await;
    let checked = crate::check_model(settings);
    for error in [loaded.unwrap_err(), checked.unwrap_err()] {
        assert!(
            error.kind == ErrorKind::Input && error.cause.contains(cause) && error.hint.is_some(),
            "{cause}: {error}"
        );
    }
}

#[tokio::test]
async fn a_checkpoint_that_cannot_run_says_why() {
    for (file, key, value, cause) in [
        (
            "config.json",
            "model_type",
            json!("gpt2"),
            "the architecture `gpt2` is not supported",
        ),
        (
            "config.json",
            "rope_scaling",
            json!({ "type": "longrope" }),
            "`longrope` scaling",
        ),
        (
            "config.json",
            "rope_scaling",
            json!({ "type": "yarn" }),
            "rotary settings are incomplete",
        ),
        (
            "config.json",
            "rope_scaling",
            json!({ "rope_type": "llama3" }),
            "rotary settings are incomplete",
        ),
        (
            "config.json",
            "hidden_act",
            json!("gelu"),
            "the activation `gelu`",
        ),
        (
            "config.json",
            "quantization_config",
            json!({}),
            "a quantised checkpoint",
        ),
        (
            "config.json",
            "num_attention_heads",
            json!(0),
            "`num_attention_heads` is missing or out of range",
        ),
        (
            "config.json",
            "num_key_value_heads",
            json!(3),
            "do not divide evenly",
        ),
        (
            "config.json",
            "num_hidden_layers",
            json!(3),
            "they lack `model.layers.2.self_attn.q_proj.",
        ),
        (
            "config.json",
            "intermediate_size",
            json!(64),
            "has shape [96, 32], and `config.json` implies [64, 32]",
        ),
        (
            "config.json",
            "vocab_size",
            json!(200),
            "tokens beyond the model's 200",
        ),
        (
            "tokenizer_config.json",
            "chat_template",
            Value::Null,
            "no chat template",
        ),
        (
            "tokenizer_config.json",
            "chat_template",
            json!("{% if"),
            "syntax error",
        ),
        ("tokenizer.json", "model", json!(1), "tokenizer.json"),
    ] {
        let tiny = Tiny::llama();
        edit(tiny.0.path().join(file), key, value);
        assert_refused(&tiny.settings(), cause).await;
    }

    let tiny = Tiny::llama();
    assert_refused(
        &ModelSettings {
            precision: Some("q4".into()),
            ..tiny.settings()
        },
        "not a precision",
    )
    .await;
    assert_refused(
        &ModelSettings {
            name: "no/such/folder".into(),
            ..tiny.settings()
        },
        "not a checkpoint",
    )
    .await;
    let before = tiny.open().1.revision().await.unwrap();
    let weights = tiny.0.path().join(checkpoint::WEIGHTS);
    tiny::write_tiny_checkpoint(tiny.0.path(), 8).unwrap();
    assert_ne!(tiny.open().1.revision().await.unwrap(), before);
    assert!(crate::doctor(&tiny.settings()).ok);
    let whole = std::fs::read(&weights).unwrap();
    let pointer = b"version https://git-lfs.github.com/spec/v1\n";
    let header_len = u64::from_le_bytes(whole[..8].try_into().unwrap()) as usize;
    let (header, values) = whole.split_at(8 + header_len);
    let with_type = |dtype| {
        let json = String::from_utf8_lossy(&header[8..]).replace("F32", dtype);
        [&header[..8], json.as_bytes(), values].concat()
    };
    for (bytes, cause) in [
        (&whole[..3], "is cut short"),
        (&whole[..100], "is cut short"),
        (&whole[..9000], "bytes of values, and its header lists"),
        (pointer, "may be a Git LFS pointer"),
        (&with_type("XYZ"), "has a damaged header"),
        (&with_type("U32"), "holds u32"),
    ] {
        std::fs::write(&weights, bytes).unwrap();
        assert_refused(&tiny.settings(), cause).await;
    }
    std::fs::remove_file(weights).unwrap();
    assert_refused(&tiny.settings(), "model.safetensors` is missing").await;
    assert!(!crate::doctor(&tiny.settings()).ok);
    assert!(
        Local::new("gpu", Arc::new(Silent))
            .is_err_and(|error| error.cause == "`gpu` is not a device")
    );
}

#[tokio::test]
async fn an_adapter_that_cannot_be_used_says_why() {
    let tiny = Tiny::llama();
    let other = Tiny::new(&json!({ "num_hidden_layers": 1 }));
    let trainer = tiny.open().2;
    let folder = tiny.0.path().join("exported");
    let misspelt = trainer.start(&lora(&["qproj"]), 0).await.unwrap_err();
    assert!(misspelt.hint.unwrap().contains("q_proj"));
    assert!(
        trainer
            .start(
                &Lora {
                    rank: 0,
                    ..lora(&["q_proj"])
                },
                0
            )
            .await
            .is_err()
    );

    let adapter = trainer
        .start(&lora(&["layers.1.self_attn.q_proj", "down_proj"]), 0)
        .await
        .unwrap();
    let with_adapter = |tiny: &Tiny| ModelSettings {
        adapter: Some(folder.clone()),
        ..tiny.settings()
    };
    for (key, value, cause) in [
        ("use_dora", json!(true), "sets `use_dora`"),
        (
            "init_lora_weights",
            json!("pissa"),
            "sets `init_lora_weights`",
        ),
        ("r", json!(4), "must have shape [4, 96]"),
    ] {
        trainer.export(&adapter, &folder).await.unwrap();
        edit(folder.join("adapter_config.json"), key, value);
        assert_refused(&with_adapter(&tiny), cause).await;
    }
    trainer.export(&adapter, &folder).await.unwrap();
    assert_refused(
        &with_adapter(&other),
        "no place for `base_model.model.model.layers.1.",
    )
    .await;
    let targets = &read_json(&folder.join("adapter_config.json")).unwrap()["target_modules"];
    assert_eq!(targets[2], "model.layers.1.self_attn.q_proj");
}

#[test]
fn the_default_model_s_memory_is_known_before_any_download() {
    let name =
        "hf/HuggingFaceTB/SmolLM2-135M-Instruct@0000000000000000000000000000000000000000".into();
    let settings = ModelSettings {
        name,
        ..ModelSettings::default()
    };
    let running = crate::estimate_memory(&settings, None).unwrap();
    let smaller = crate::estimate_memory(
        &ModelSettings {
            precision: Some("int8".into()),
            ..settings.clone()
        },
        None,
    );
    // Its matrices hold 134,479,872 weights.
    assert_eq!(running - smaller.unwrap(), 134_479_872 * (16 - 9) / 8);
    assert!(crate::estimate_memory(&settings, Some(&lora(&["all-linear"]))).unwrap() > running);
    assert_eq!(
        crate::estimate_memory(
            &ModelSettings {
                name: "hf/no/model".into(),
                ..settings
            },
            None
        ),
        None
    );
}
