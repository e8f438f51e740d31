//! Tests of the whole crate, on tiny random checkpoints.

mod device;
mod families;
mod generation;
mod hub;
mod kernels;
mod loading;
mod planning;
mod references;
mod tensor_use;
mod tools;
mod training;

use std::sync::Arc;

use candle_core::Device;
use coevo_core::abi::Message;
use coevo_core::service::model::{Model, ModelSettings, Request};
use coevo_core::service::progress::Silent;
use coevo_core::service::trainer::{Lora, Trainer, Turn};
use rand::RngExt;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Local;
use crate::adapter::{Shape, Weights};
use crate::backend::cpu::{Fused, Isa};
use crate::backend::{Backend, Plain, Precision};
use crate::checkpoint::{self, tiny};
use crate::decoder::Decoder;
use crate::files::read_json;

/// Changes to the tiny checkpoint that between them use every trait of every family.
fn families() -> [Value; 3] {
    [
        json!({ "attention_bias": true, "mlp_bias": true, "tie_word_embeddings": false }),
        json!({ "model_type": "qwen2" }),
        json!({ "model_type": "qwen3", "head_dim": 32 }),
    ]
}

fn plain() -> Box<dyn Backend> {
    Box::new(Plain::new(Device::Cpu))
}

/// The device code with the types and sizes that it has on a GPU with `free` bytes.
fn gpu(free: usize) -> Box<dyn Backend> {
    Box::new(Plain::imitating_gpu(free))
}

fn fused() -> Box<dyn Backend> {
    Box::new(Fused(Isa::chosen()))
}

struct Tiny(TempDir);

impl Tiny {
    fn new(changes: &Value) -> Self {
        let folder = TempDir::new().unwrap();
        tiny::write(folder.path(), 7, changes).unwrap();
        Self(folder)
    }

    fn llama() -> Self {
        Self::new(&json!({}))
    }

    fn settings(&self) -> ModelSettings {
        ModelSettings {
            name: self.0.path().display().to_string(),
            ..ModelSettings::default()
        }
    }

    /// As a new process would open it.
    fn open(&self) -> (Arc<Local>, Arc<dyn Model>, Arc<dyn Trainer>) {
        let local = local();
        let trainer = local
            .trainer(&self.settings(), self.0.path().join("adapters"))
            .unwrap();
        (
            local.clone(),
            local.model(&self.settings()).unwrap(),
            trainer,
        )
    }

    fn decoder(&self, backend: Box<dyn Backend>, precision: Precision) -> Decoder {
        let config = checkpoint::read_config(self.0.path()).unwrap();
        let file = self.0.path().join(checkpoint::WEIGHTS);
        Decoder::load(config, &[file], backend, Some(precision)).unwrap()
    }
}

fn local() -> Arc<Local> {
    Local::new("cpu", Arc::new(Silent)).unwrap()
}

fn lora(targets: &[&str]) -> Lora {
    Lora {
        rank: 3,
        alpha: 6.0,
        targets: targets.iter().map(|&target| target.into()).collect(),
    }
}

/// An adapter on every linear layer, with no matrix zero.
fn busy_adapter(decoder: &Decoder) -> Weights {
    let shape = Shape::new(&decoder.config, &lora(&["all-linear", "lm_head"])).unwrap();
    let mut weights = Weights::random(&decoder.config, shape, 0);
    weights.values = noise(weights.values.len(), "adapter")
        .iter()
        .map(|value| value / 8.0)
        .collect();
    weights
}

fn floats(tensor: candle_core::Result<candle_core::Tensor>) -> Vec<f32> {
    tensor.unwrap().flatten_all().unwrap().to_vec1().unwrap()
}

fn noise(len: usize, label: &str) -> Vec<f32> {
    let mut rng = coevo_core::hash::rng(0, label);
    (0..len).map(|_| rng.random_range(-1.0..1.0)).collect()
}

fn ask(text: &str, max_tokens: u32) -> Request {
    Request {
        messages: vec![Message::new("user", text)],
        max_tokens: Some(max_tokens),
        logprobs: true,
        ..Request::default()
    }
}

fn turn(prompt: &str, text: &str) -> Turn {
    Turn {
        messages: vec![Message::new("user", prompt)],
        text: text.into(),
        ended: true,
        ..Turn::default()
    }
}

/// The largest difference. NaN counts as infinite.
fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter()
        .zip(b)
        .map(|(a, b)| (a - b).abs().min(f32::INFINITY))
        .fold(0.0, f32::max)
}
