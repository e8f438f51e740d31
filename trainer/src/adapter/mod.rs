//! LoRA weights.

pub mod peft;
pub mod store;

use std::ops::Range;

use coevo_core::service::trainer::Lora;
use coevo_core::{Error, Result, hash, text};
use rand::RngExt;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde::{Deserialize, Serialize};

use crate::failed;
use crate::family::{Config, Module};

const MOST_RANK: usize = 1024;

/// All that there is to an adapter but its values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    pub rank: usize,
    pub alpha: f64,
    /// Whether the scale divides by the root of the rank.
    pub rank_stabilised: bool,
    /// The paths of the linear layers.
    pub modules: Vec<String>,
}

impl Shape {
    pub fn new(config: &Config, lora: &Lora) -> Result<Self> {
        let modules = config.modules();
        let names = |target: &str, module: &Module| match target {
            "all-linear" => module.path != Module::HEAD,
            _ => format!(".{}", module.path).ends_with(&format!(".{target}")),
        };
        if let Some(target) = lora
            .targets
            .iter()
            .find(|target| !modules.iter().any(|module| names(target, module)))
        {
            let known = modules
                .iter()
                .take(7)
                .map(Module::name)
                .chain([Module::HEAD, "all-linear"]);
            return Err(
                Error::input(format!("the model has no linear layer `{target}`"))
                    .hint(text::suggest(target, known)),
            );
        }
        let chosen = modules
            .into_iter()
            .filter(|module| lora.targets.iter().any(|target| names(target, module)));
        let modules = chosen.map(|module| module.path).collect();
        Self {
            rank: lora.rank,
            alpha: lora.alpha,
            rank_stabilised: false,
            modules,
        }
        .checked()
    }

    fn checked(self) -> Result<Self> {
        if (1..=MOST_RANK).contains(&self.rank)
            && self.alpha.is_finite()
            && !self.modules.is_empty()
        {
            return Ok(self);
        }
        Err(Error::input(format!(
            "LoRA of rank {} and alpha {} on {} layers cannot be used",
            self.rank,
            self.alpha,
            self.modules.len()
        ))
        .hint(format!(
            "give a rank from 1 to {MOST_RANK}, a finite alpha and at least one target"
        )))
    }

    pub fn scale(&self) -> f32 {
        let rank = self.rank as f64;
        (self.alpha
            / if self.rank_stabilised {
                rank.sqrt()
            } else {
                rank
            }) as f32
    }

    /// The layers' matrices, laid end to end in the model's order.
    fn pairs(&self, config: &Config) -> Vec<Pair> {
        let mut end = 0;
        let mut take = |len: usize| {
            end += self.rank * len;
            end - self.rank * len..end
        };
        let modules = config
            .modules()
            .into_iter()
            .filter(|module| self.modules.contains(&module.path));
        modules
            .map(|module| Pair {
                a: take(module.inputs),
                b: take(module.outputs),
                module,
            })
            .collect()
    }

    /// The number of weights.
    pub fn size(&self, config: &Config) -> usize {
        self.pairs(config).last().map_or(0, |pair| pair.b.end)
    }
}

/// Where one layer's matrices lie among an adapter's values.
#[derive(Clone, Debug)]
pub struct Pair {
    pub module: Module,
    /// `[rank, inputs]`
    pub a: Range<usize>,
    /// `[outputs, rank]`
    pub b: Range<usize>,
}

#[derive(Clone)]
pub struct Weights {
    pub shape: Shape,
    pub pairs: Vec<Pair>,
    pub values: Vec<f32>,
}

impl Weights {
    fn zeros(config: &Config, shape: Shape) -> Self {
        Self {
            pairs: shape.pairs(config),
            values: vec![0.0; shape.size(config)],
            shape,
        }
    }

    /// PEFT's start: `A` is uniform within `1/√inputs`, and `B` is zero.
    pub fn random(config: &Config, shape: Shape, seed: u64) -> Self {
        let mut weights = Self::zeros(config, shape);
        for Pair { module, a, .. } in &weights.pairs {
            let (mut rng, bound) = (
                hash::rng(seed, &module.path),
                (module.inputs as f32).sqrt().recip(),
            );
            weights.values[a.clone()].fill_with(|| rng.random_range(-bound..bound));
        }
        weights
    }
}

/// A safetensors file of named `f32` tensors. It has one note, because several would come in any order.
pub fn serialise<'a>(
    tensors: impl IntoIterator<Item = (String, Vec<usize>, &'a [f32])>,
    (key, note): (&str, String),
) -> Result<Vec<u8>> {
    let view = |(name, shape, values)| {
        Ok((
            name,
            TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(values))?,
        ))
    };
    let views: Result<Vec<(String, _)>, _> = tensors.into_iter().map(view).collect();
    views
        .and_then(|views| safetensors::serialize(views, Some([(key.into(), note)].into())))
        .map_err(failed)
}
