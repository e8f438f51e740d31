//! Checkpoints and adapters that cannot be used, and downloads from a stand-in for the hub.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use axum::http::{StatusCode, Uri};
use coevo_core::{ErrorKind, hash, lock};
use sha1::{Digest, Sha1};

use super::*;
use crate::checkpoint::hub::{Hub, Repository};

fn edit(path: PathBuf, key: &str, value: Value) {
    let mut json = read_json(&path).unwrap();
    json[key] = value;
    std::fs::write(path, json.to_string()).unwrap();
}

async fn assert_refused(settings: &ModelSettings, cause: &str) {
    let error = async { local().model(settings)?.chat(ask("hi", 1)).await }
        .await
        .unwrap_err();
    assert!(
        error.kind == ErrorKind::Input && error.cause.contains(cause) && error.hint.is_some(),
        "{cause}: {error}"
    );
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
            json!({ "type": "yarn" }),
            "`yarn` scaling",
        ),
        (
            "config.json",
            "rope_scaling",
            json!({ "rope_type": "llama3" }),
            "rotary settings are incomplete",
        ),
        (
            "config.json",
            "use_sliding_window",
            json!(true),
            "sliding-window",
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
    std::fs::write(&weights, &std::fs::read(&weights).unwrap()[..9000]).unwrap();
    assert_refused(&tiny.settings(), "cannot use the weights").await;
    assert!(crate::doctor(&tiny.settings()).ok);
    std::fs::remove_file(weights).unwrap();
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

const COMMIT: &str = "0123456789012345678901234567890123456789";

/// Serves `folder` as `org/tiny`, with the hashes that its files have now.
/// Also returns the paths that were asked for.
async fn serve(folder: &Path, cache: &Path) -> (Hub, Arc<Mutex<Vec<String>>>) {
    let entry = |entry: std::io::Result<std::fs::DirEntry>| {
        let entry = entry.unwrap();
        let path = entry.file_name().into_string().unwrap();
        let bytes = std::fs::read(entry.path()).unwrap();
        let oid = hex::encode(
            Sha1::new_with_prefix(format!("blob {}\0", bytes.len()))
                .chain_update(&bytes)
                .finalize(),
        );
        let lfs = (path == checkpoint::WEIGHTS).then(|| json!({ "oid": hash::sha256(&bytes) }));
        json!({ "path": path, "size": bytes.len(), "oid": oid, "lfs": lfs })
    };
    let listing = Value::from_iter(folder.read_dir().unwrap().map(entry));
    let asked = Arc::new(Mutex::new(Vec::new()));
    let folder = folder.to_owned();
    let log = asked.clone();
    let answer = move |uri: Uri| async move {
        lock(&log).push(uri.path().to_owned());
        match &uri.path().split('/').collect::<Vec<_>>()[1..] {
            ["api", "models", "org", "tiny", "revision", "main"] => {
                Ok(json!({ "sha": COMMIT }).to_string().into())
            }
            ["api", "models", "org", "tiny", "tree", COMMIT] => Ok(listing.to_string().into()),
            ["org", "tiny", "resolve", COMMIT, file] => {
                std::fs::read(folder.join(file)).or(Err(StatusCode::BAD_GATEWAY))
            }
            _ => Err(StatusCode::NOT_FOUND),
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (
        Hub {
            endpoint,
            cache: cache.into(),
            token: None,
            offline: false,
        },
        asked,
    )
}

async fn fetch(hub: &Hub, name: &str) -> coevo_core::Result<PathBuf> {
    hub.fetch(&Repository::new(name.into(), None), &Silent)
        .await
        .map(|checkpoint| checkpoint.folder)
}

#[tokio::test]
async fn a_model_downloads_once_and_is_checked_at_every_load() {
    let tiny = Tiny::llama();
    let cache = TempDir::new().unwrap();
    let (hub, asked) = serve(tiny.0.path(), cache.path()).await;
    let folder = fetch(&hub, "org/tiny").await.unwrap();
    assert_eq!(
        folder,
        cache
            .path()
            .join("models--org--tiny/snapshots")
            .join(COMMIT)
    );
    assert_eq!(fetch(&hub, "org/tiny").await.as_ref(), Ok(&folder));
    assert_eq!(lock(&asked).len(), 2 + 4);

    assert_eq!(
        fetch(&hub, "org/other").await.unwrap_err().cause,
        "cannot get `hf/org/other`: the hub answered 404 Not Found"
    );
    let offline = Hub {
        offline: true,
        ..hub
    };
    assert!(
        fetch(&offline, "org/other")
            .await
            .unwrap_err()
            .cause
            .contains("HF_HUB_OFFLINE")
    );
    for file in [checkpoint::WEIGHTS, checkpoint::TOKENIZER] {
        std::fs::write(folder.join(file), "changed").unwrap();
        assert!(
            fetch(&offline, "org/tiny")
                .await
                .unwrap_err()
                .cause
                .contains(&format!("{file}` differs from"))
        );
    }
}

#[tokio::test]
async fn a_failed_download_is_retried_and_leaves_nothing_behind() {
    let tiny = Tiny::llama();
    let cache = TempDir::new().unwrap();
    let (hub, asked) = serve(tiny.0.path(), cache.path()).await;
    let weights = tiny.0.path().join(checkpoint::WEIGHTS);
    std::fs::write(&weights, "damaged on the way").unwrap();
    assert!(
        fetch(&hub, "org/tiny")
            .await
            .unwrap_err()
            .cause
            .ends_with("arrived with the wrong hash")
    );
    std::fs::remove_file(weights).unwrap();
    assert_eq!(
        fetch(&hub, "org/tiny").await.unwrap_err().kind,
        ErrorKind::Outage
    );
    assert_eq!(
        lock(&asked)
            .iter()
            .filter(|path| path.ends_with(checkpoint::WEIGHTS))
            .count(),
        2 * 3
    );
    assert_eq!(
        cache
            .path()
            .join("models--org--tiny/snapshots")
            .join(COMMIT)
            .read_dir()
            .unwrap()
            .count(),
        3
    );
}
