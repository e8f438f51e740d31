//! The limits on memory for generating and training, and the peak that they add up to.

use std::ops::Range;

use crate::backend::Precision;
use crate::backend::cpu::pool;
use crate::family::Config;
use crate::generate::{MAX_ROWS, MAX_SEQUENCES};

const FLOAT_BYTES: usize = size_of::<f32>();
const MIB: usize = 1 << 20;
/// The tokens that a training pass takes, unless one trajectory alone is longer.
pub const PACK_TOKENS: usize = 1024;
const MIN_PREFIX_CACHE_BYTES: usize = 256 * MIB;
const MAX_ACTIVATION_BYTES: usize = 512 * MIB;
const MAX_LOGIT_BYTES: usize = 32 * MIB;
/// A step holds an adapter's weights, gradient and moments, both before and after the update, and
/// as a file. This many copies of the weights cover all of those.
const ADAPTER_COPIES: usize = 16;

/// The bytes of one token's keys and values, in all layers.
fn kv_bytes(config: &Config) -> usize {
    config.layers * 2 * config.heads.keys * config.heads.size * FLOAT_BYTES
}

/// The bytes of one token's activations in one layer: the fields of the decoder's `Activations`.
fn activation_bytes(config: &Config) -> usize {
    let heads = config.heads;
    let qkv_copies = if config.traits.qk_norm { 2 } else { 1 };
    let attention = heads.query_width() + qkv_copies * heads.width();
    (3 * config.hidden + 3 * config.intermediate + attention) * FLOAT_BYTES
}

/// The tokens that the prefix cache holds. A large model gets a quarter of a byte for each weight.
pub fn cached_tokens(config: &Config) -> usize {
    MIN_PREFIX_CACHE_BYTES.max(config.parameters() / 4) / kv_bytes(config)
}

/// How many layers keep their activations for the backward pass of `rows` tokens.
pub fn kept_layers(config: &Config, rows: usize) -> usize {
    (MAX_ACTIVATION_BYTES / (rows * activation_bytes(config))).min(config.layers)
}

/// Divides `rows` rows into parts whose logits fit the limit.
pub fn logit_parts(config: &Config, rows: usize) -> Vec<Range<usize>> {
    let rows_per_part = MAX_LOGIT_BYTES.div_ceil(config.vocabulary * FLOAT_BYTES);
    let edges = pool::edges(rows, rows_per_part);
    edges.windows(2).map(|edge| edge[0]..edge[1]).collect()
}

/// The peak bytes of a busy model, and of training `lora_weights` weights on it.
pub fn estimate(config: &Config, precision: Precision, lora_weights: Option<usize>) -> usize {
    let weights = config.parameters() * precision.bits() / 8;
    // The cache and the running sequences mostly hold the same segments, so half is added for the
    // segments that only the sequences hold.
    let keys_and_values = cached_tokens(config) * kv_bytes(config) * 3 / 2;
    let activations = MAX_ROWS * activation_bytes(config);
    let logits = MAX_SEQUENCES * config.vocabulary * FLOAT_BYTES;
    let training = lora_weights.map_or(0, |count| training_bytes(config, count));
    weights + keys_and_values + activations + logits + training
}

fn training_bytes(config: &Config, lora_weights: usize) -> usize {
    let layer_inputs = config.layers * config.hidden * FLOAT_BYTES;
    // The layer that is being computed needs about three layers' worth beside those that are kept.
    let activations = (kept_layers(config, PACK_TOKENS) + 3) * activation_bytes(config);
    let pack = PACK_TOKENS * (kv_bytes(config) + layer_inputs + activations);
    let logits_and_gradient = 2 * MAX_LOGIT_BYTES;
    pack + logits_and_gradient + ADAPTER_COPIES * lora_weights * FLOAT_BYTES
}
