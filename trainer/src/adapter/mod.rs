//! LoRA adapters: which layers they change, and their weights as one flat vector.
//!
//! LoRA adds `scale · B·A` to a frozen matrix. `peft` reads and writes the format that others
//! use, and `store` keeps a run's own adapters.

pub mod peft;
pub mod store;

use std::ops::Range;

use coevo_core::service::trainer::Lora;
use coevo_core::{Error, Result, hash, text};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::family::{Config, MODULES_PER_LAYER, Module};

const MAX_RANK: usize = 1024;
/// PEFT's name for every linear layer but the head.
const ALL_LINEAR: &str = "all-linear";

/// Everything about an adapter but its values. It is serialised into the adapter's file, whose
/// hash names the adapter, so its fields and their order must not change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    pub rank: usize,
    pub alpha: f64,
    /// Whether the scale divides by the square root of the rank, as in rsLoRA.
    pub rank_stabilised: bool,
    /// The paths of the linear layers that it changes.
    pub modules: Vec<String>,
}

/// Whether a LoRA target, which is the end of a path, selects `module`.
fn selects(target: &str, module: &Module) -> bool {
    if target == ALL_LINEAR {
        return module.path != Module::HEAD;
    }
    format!(".{}", module.path).ends_with(&format!(".{target}"))
}

impl Shape {
    pub fn new(config: &Config, lora: &Lora) -> Result<Self> {
        let modules = config.modules();
        for target in &lora.targets {
            if !modules.iter().any(|module| selects(target, module)) {
                let names = modules[..MODULES_PER_LAYER].iter().map(Module::name);
                let hint = text::suggest(target, names.chain([Module::HEAD, ALL_LINEAR]));
                let cause = format!("the model has no linear layer `{target}`");
                return Err(Error::input(cause).hint(hint));
            }
        }
        let selected = modules
            .into_iter()
            .filter(|module| lora.targets.iter().any(|target| selects(target, module)));
        let shape = Self {
            rank: lora.rank,
            alpha: lora.alpha,
            rank_stabilised: false,
            modules: selected.map(|module| module.path).collect(),
        };
        shape.check()?;
        Ok(shape)
    }

    fn check(&self) -> Result<()> {
        let Self { rank, alpha, .. } = *self;
        let layers = self.modules.len();
        if (1..=MAX_RANK).contains(&rank) && alpha.is_finite() && layers > 0 {
            return Ok(());
        }
        let cause =
            format!("LoRA of rank {rank} and alpha {alpha} on {layers} layers cannot be used");
        let hint =
            format!("give a rank from 1 to {MAX_RANK}, a finite alpha and at least one target");
        Err(Error::input(cause).hint(hint))
    }

    pub fn scale(&self) -> f32 {
        let rank = self.rank as f64;
        let divisor = if self.rank_stabilised {
            rank.sqrt()
        } else {
            rank
        };
        (self.alpha / divisor) as f32
    }

    /// Lays the layers' matrices end to end, in the model's order.
    fn pairs(&self, config: &Config) -> Vec<Pair> {
        let mut pairs = Vec::new();
        let mut start = 0;
        for module in config.modules() {
            if self.modules.contains(&module.path) {
                let a = start..start + self.rank * module.inputs;
                let b = a.end..a.end + self.rank * module.outputs;
                start = b.end;
                pairs.push(Pair { module, a, b });
            }
        }
        pairs
    }

    /// The number of weights.
    pub fn size(&self, config: &Config) -> usize {
        self.pairs(config).last().map_or(0, |pair| pair.b.end)
    }
}

/// Where one layer's two matrices lie in [`Weights::values`].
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

    /// Initialises as PEFT does: `A` is uniform within `±1/√inputs`, and `B` is zero.
    pub fn random(config: &Config, shape: Shape, seed: u64) -> Self {
        let mut weights = Self::zeros(config, shape);
        for Pair { module, a, .. } in &weights.pairs {
            let mut rng = hash::rng(seed, &module.path);
            let bound = (module.inputs as f32).sqrt().recip();
            weights.values[a.clone()].fill_with(|| rng.random_range(-bound..bound));
        }
        weights
    }
}
