//! Comparisons with transformers, PEFT and TRL, whose results `tests/peers/trainer/parity.py`
//! recorded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_core::abi::ToolSpec;
use coevo_core::service::trainer::Step;
use serde::Deserialize;

use super::*;
use crate::adapter::peft;
use crate::chat::Chat;
use crate::decoder::LoraLayers;
use crate::train::{self, pack};

#[derive(Deserialize)]
struct Expected {
    conversations: Vec<Conversation>,
    steps: BTreeMap<String, Stepped>,
}

#[derive(Deserialize)]
struct Conversation {
    messages: Vec<Message>,
    #[serde(default)]
    tools: Vec<ToolSpec>,
    thinking: Option<bool>,
    tokens: Vec<u32>,
}

#[derive(Deserialize)]
struct Stepped {
    step: Step,
    loss: f64,
}

fn compare(folder: &Path, backend: Box<dyn Backend>, precision: Option<Precision>, label: &str) {
    let expected =
        Expected::deserialize(read_json(&folder.join("expected.json")).unwrap()).unwrap();
    let tensors =
        candle_core::safetensors::load(folder.join("expected.safetensors"), &Device::Cpu).unwrap();
    let tensor = |name: &str| floats(Ok(tensors[name].clone()));
    let check = |what: &str, difference: f32, tolerance: f32| {
        println!(
            "{} ({label}): {what} {difference:.1e}",
            folder.file_name().unwrap().display()
        );
        assert!(difference < tolerance);
    };

    let config = checkpoint::read_config(folder).unwrap();
    let chat = Chat::load(folder, &config).unwrap();
    let weights = peft::read(&folder.join("adapter"), &config).unwrap();
    for Conversation {
        messages,
        tools,
        thinking,
        tokens,
    } in &expected.conversations
    {
        let found = chat.prompt(messages, tools, "", *thinking).unwrap().tokens;
        assert_eq!(
            &found,
            tokens,
            "{:?} is not {:?}",
            chat.decode(&found, 0),
            chat.decode(tokens, 0)
        );
    }

    let files = checkpoint::shard_paths(folder).unwrap();
    let decoder = Decoder::load(config, &files, backend, precision).unwrap();
    let trajectories = |step| train::trajectories(&chat, None, step).unwrap();
    let first = &trajectories(&expected.steps["sft"].step)[..1];
    for (name, lora) in [
        ("logits", None),
        (
            "adapted logits",
            Some(LoraLayers::new(&decoder, &weights).unwrap()),
        ),
    ] {
        let batch = pack::packs(&decoder, first).next().unwrap().unwrap().batch;
        let pass = decoder.pass(lora.as_ref(), &batch).unwrap();
        check(
            name,
            distance(
                &floats(pass.logits(&pass.forward().unwrap(), &batch.logit_rows)),
                &tensor(name),
            ),
            1e-3,
        );
    }

    for (name, Stepped { step, loss }) in &expected.steps {
        let found = train::loss(
            &decoder,
            &weights,
            step.objective,
            &trajectories(step),
            |_| 1,
        )
        .unwrap();
        let matrices = peft::matrices(&weights).into_iter();
        let gradient: Vec<_> = matrices
            .flat_map(|matrix| tensor(&format!("{name} {}", matrix.key)))
            .collect();
        let largest = gradient
            .iter()
            .fold(0.0, |most, value| value.abs().max(most));
        assert!(largest > 1e-3);
        check(
            &format!("{name} loss"),
            (found.value - loss).abs() as f32,
            1e-4,
        );
        check(
            &format!("{name} gradients of up to {largest:.1e}"),
            distance(&found.gradient, &gradient),
            1e-4,
        );
    }
}

#[test]
fn tokens_logits_losses_and_gradients_match() {
    let recorded = || Path::new(env!("CARGO_MANIFEST_DIR")).join("src/tests/recorded");
    let cases = std::env::var_os("COEVO_REFERENCES").map_or_else(recorded, PathBuf::from);
    let folders: Vec<_> = cases
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!folders.is_empty());
    for folder in folders {
        compare(&folder, fused(), None, "fused");
        compare(&folder, plain(), Some(Precision::F32), "plain");
        // So little memory makes many blocks of queries, parts of logits and packs.
        compare(&folder, gpu(1 << 18), Some(Precision::F32), "small GPU");
    }
}
