//! How memory is shared out, and what that comes to for a model.

use std::ops::Range;

use crate::backend::Precision;
use crate::backend::cpu::pool;
use crate::family::Config;
use crate::generate::{ROWS, SEQUENCES};

const FLOAT: usize = size_of::<f32>();
const MIB: usize = 1 << 20;
/// The tokens that a training pass takes, unless one trajectory alone is longer.
pub const PACK: usize = 1024;
const ACTIVATIONS: usize = 512 * MIB;
const LOGITS: usize = 32 * MIB;

/// The bytes of one token's keys and values.
fn token(config: &Config) -> usize {
    config.layers * 2 * config.heads.keys * config.heads.size * FLOAT
}

/// The bytes of one token's activations in one layer.
fn activations(config: &Config) -> usize {
    let Config {
        hidden,
        intermediate,
        heads,
        traits,
        ..
    } = config;
    (3 * hidden
        + 3 * intermediate
        + heads.key(0)
        + heads.width() * (1 + usize::from(traits.qk_norm)))
        * FLOAT
}

/// The tokens that the prefix cache holds: 256 MiB of them, or more for a large model.
pub fn cached_tokens(config: &Config) -> usize {
    (256 * MIB).max(config.parameters() / 4) / token(config)
}

/// The layers whose activations are kept for the backward pass of `rows` tokens.
pub fn kept_layers(config: &Config, rows: usize) -> usize {
    (ACTIVATIONS / (rows * activations(config))).min(config.layers)
}

/// Divides `rows` rows so that the logits of each part are small.
pub fn logit_parts(config: &Config, rows: usize) -> Vec<Range<usize>> {
    let edges = pool::edges(rows, LOGITS.div_ceil(config.vocabulary * FLOAT));
    edges.windows(2).map(|edge| edge[0]..edge[1]).collect()
}

/// The peak bytes of a busy model, and of training `trained` LoRA weights on it.
pub fn estimate(config: &Config, precision: Precision, trained: Option<usize>) -> usize {
    let weights = config.parameters() * precision.bits() / 8;
    // The cache and the sequences under way mostly hold the same segments.
    let generating = cached_tokens(config) * token(config) * 3 / 2
        + ROWS * activations(config)
        + SEQUENCES * config.vocabulary * FLOAT;
    let training = trained.map_or(0, |trained| {
        let checkpoints = token(config) + config.layers * config.hidden * FLOAT;
        // A step holds the weights, their gradient and moments, before and after, and as a file.
        let adapters = 16 * trained * FLOAT;
        PACK * (checkpoints + (kept_layers(config, PACK) + 3) * activations(config))
            + 2 * LOGITS
            + adapters
    });
    weights + generating + training
}
