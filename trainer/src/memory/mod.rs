//! The sizes of passes, packs and caches, and the peak of memory that they add up to.
//!
//! A [`Plan`] is a pure function of the model's shape and of the [`Memory`] that there is. On a GPU
//! its sizes follow the free memory. On the CPU they are fixed, because the packing of a step
//! decides the order of its sums, and the same step must give the same adapter on every machine.
//! Only the pack of a long prompt is smaller where memory is short.

mod probe;

use std::ops::Range;

use candle_core::DType;
use coevo_core::{Error, Result};

use crate::backend::Precision;
use crate::backend::cpu::pool;
use crate::family::{Config, Heads};
pub use probe::Memory;

/// Candle's GPU kernels index a tensor with a signed 32-bit integer.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;
/// The most sequences that generate at once.
pub const MAX_SEQUENCES: usize = 64;
/// Attention pads a context to a multiple of this, which a GPU's fast products need.
const CONTEXT_STEP: usize = 64;
/// The most tokens whose attention scores are computed at once.
const MAX_BLOCK_TOKENS: usize = 512;
const MAX_POOL_SLOTS: usize = 1 << 18;

const FLOAT_BYTES: usize = size_of::<f32>();
const MIB: usize = 1 << 20;
/// The most memory that a pack gives to the replies that share a long prompt.
const SHARING_BYTES: usize = 4096 * MIB;

/// How many of each of these exist at the peak of a backward pass. A layer's activations are
/// counted beside those of the layers that keep theirs.
const LAYER_COPIES: usize = 4;
const SCORE_COPIES: usize = 4;
const LOGIT_COPIES: usize = 5;
/// Attention's reordered inputs, their gradients and their sums, each at most `[rows, q | k | v]`.
const QKV_COPIES: usize = 8;
/// An adapter's weights, gradient and moments, and the few adapters that are kept ready to run.
const ADAPTER_COPIES: usize = 16;

pub fn padded_context(tokens: usize) -> usize {
    tokens.next_multiple_of(CONTEXT_STEP)
}

/// What one token takes.
#[derive(Clone, Copy, Debug)]
struct TokenCost {
    /// The bytes of its keys and values, in all layers.
    kv: usize,
    /// The bytes of its activations in one layer: the fields of the decoder's `Activations`.
    layer: usize,
    /// Its bytes in a training pass that keeps no activations, without the attention scores.
    training: usize,
    /// Its elements in the widest tensor of a layer.
    widest: usize,
}

impl TokenCost {
    fn new(config: &Config, value_bytes: usize) -> Self {
        let heads = config.heads;
        let qkv_copies = if config.traits.qk_norm { 2 } else { 1 };
        let attention = heads.query_width() + qkv_copies * heads.width();
        let kv = config.layers * 2 * heads.keys * heads.size * value_bytes;
        let layer = (3 * config.hidden + 3 * config.intermediate + attention) * value_bytes;
        let layer_inputs = config.layers * config.hidden * value_bytes;
        let reordered = QKV_COPIES * heads.width() * FLOAT_BYTES;
        // A token adds at most this to the masks of a pass.
        let mask_elements = heads.queries * (MAX_BLOCK_TOKENS + CONTEXT_STEP);
        let masks = mask_elements * FLOAT_BYTES;
        let widths = [config.hidden, 2 * config.intermediate, 2 * heads.width()];
        Self {
            kv,
            layer,
            training: kv + layer_inputs + LAYER_COPIES * layer + reordered + masks,
            widest: widths.into_iter().max().unwrap_or(1),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub activation_type: DType,
    /// The most tokens in one pass of generation.
    pub pass_rows: usize,
    /// The tokens that the prefix cache holds.
    pub cached_tokens: usize,
    /// The tokens that the pool of keys and values holds, for a backend that has one.
    pub pool_slots: usize,
    /// The tokens that a training pass takes, unless one trajectory alone is longer.
    pack_tokens: usize,
    /// The most bytes of activations that are kept for the backward pass.
    activation_bytes: usize,
    /// The most rows whose logits exist at once.
    logit_rows: usize,
    /// The most elements in one tensor of attention scores, or of keys gathered for decoding.
    attention_elements: usize,
    /// The bytes that a training pass may take, if that is known.
    training_bytes: Option<usize>,
    is_fixed: bool,
    cost: TokenCost,
    heads: Heads,
    layers: usize,
    vocabulary: usize,
}

impl Plan {
    /// `precision` is that of the weights.
    pub fn new(
        config: &Config,
        precision: Precision,
        activation_type: DType,
        memory: Memory,
    ) -> Self {
        let fixed = Self::fixed(config, activation_type);
        let weights = weight_bytes(config, precision);
        let mut plan = match memory {
            Memory::Host { total } => Self {
                training_bytes: total.map(|total| total.saturating_sub(weights)),
                ..fixed
            },
            Memory::Device { free } => fixed.for_free_memory(free),
        };
        let slot_elements = 2 * config.heads.keys * config.heads.size;
        let max_slots = MAX_POOL_SLOTS.min(MAX_ELEMENTS / slot_elements);
        plan.pool_slots = plan.pool_slots.clamp(1, max_slots);
        plan.pass_rows = plan.pass_rows.min(MAX_ELEMENTS / plan.cost.widest);
        plan
    }

    fn fixed(config: &Config, activation_type: DType) -> Self {
        let cost = TokenCost::new(config, activation_type.size_in_bytes());
        // A large model's cache gets a quarter of a byte for each weight.
        let cached_tokens = (256 * MIB).max(config.parameters() / 4) / cost.kv;
        Self {
            activation_type,
            pass_rows: 384,
            cached_tokens,
            pool_slots: 2 * cached_tokens + config.context.min(1 << 15),
            pack_tokens: 1024,
            activation_bytes: 512 * MIB,
            logit_rows: (32 * MIB).div_ceil(config.vocabulary * FLOAT_BYTES),
            attention_elements: 1 << 22,
            training_bytes: None,
            is_fixed: true,
            cost,
            heads: config.heads,
            layers: config.layers,
            vocabulary: config.vocabulary,
        }
    }

    /// Gives each use a share of `free`, up to the size at which a GPU is busy anyway.
    fn for_free_memory(self, free: usize) -> Self {
        let cost = self.cost;
        let pool_slots = MAX_POOL_SLOTS.min(free / 4 / cost.kv);
        let logit_bytes = (512 * MIB).min(free / 8 / LOGIT_COPIES);
        Self {
            pass_rows: (free / 8 / (LAYER_COPIES * cost.layer)).clamp(MAX_SEQUENCES, 4096),
            cached_tokens: pool_slots,
            pool_slots,
            pack_tokens: (free / 4 / cost.training).clamp(1, 8192),
            activation_bytes: free / 2,
            logit_rows: (logit_bytes / (self.vocabulary * FLOAT_BYTES)).max(1),
            attention_elements: (free / 8 / (SCORE_COPIES * FLOAT_BYTES)).min(1 << 28),
            // The rest is for generation, which may run meanwhile, and for the allocator's waste.
            training_bytes: Some(free / 4 * 3),
            is_fixed: false,
            ..self
        }
    }

    /// The tokens in one block of queries of a sequence that has `context` tokens.
    pub fn tokens_per_block(&self, context: usize) -> usize {
        let tokens = self.attention_elements / (self.heads.queries * padded_context(context));
        if tokens < CONTEXT_STEP {
            return tokens.max(1);
        }
        // Blocks of whole steps all have the same mask.
        MAX_BLOCK_TOKENS.min(tokens - tokens % CONTEXT_STEP)
    }

    /// How many sequences of up to `context` tokens attend at once in decoding.
    pub fn sequences_per_group(&self, context: usize) -> usize {
        let width = self.heads.queries.max(self.heads.keys * self.heads.size);
        (self.attention_elements / (width * padded_context(context))).max(1)
    }

    /// Divides `rows` rows into parts whose logits fit the limit.
    pub fn logit_parts(&self, rows: usize) -> Vec<Range<usize>> {
        let edges = pool::edges(rows, self.logit_rows);
        edges.windows(2).map(|edge| edge[0]..edge[1]).collect()
    }

    /// The most rows in a pack whose first trajectory has `first` tokens, `prompt` of them its
    /// prompt's.
    pub fn pack_rows(&self, first: usize, prompt: usize) -> usize {
        let longest = self.longest_trajectory();
        // Even a long first trajectory leaves some room for others that share its prompt.
        let mut rows = self.pack_tokens.max(first + self.pack_tokens / 4);
        if prompt > self.pack_tokens {
            // Every further pack would compute the prompt again, so this one grows while memory is
            // plentiful.
            let room = prompt.min(SHARING_BYTES / self.cost.training);
            rows = rows.max((first + room).min(longest / 2));
        }
        if self.is_fixed {
            return rows;
        }
        rows.min(longest).max(first)
    }

    /// How many layers keep their activations for the backward pass of `rows` tokens.
    pub fn kept_layers(&self, rows: usize) -> usize {
        let available = self.training_bytes.unwrap_or(usize::MAX);
        let spare = available.saturating_sub(self.least_bytes(rows));
        (spare.min(self.activation_bytes) / (rows * self.cost.layer)).min(self.layers)
    }

    /// The most attention scores that exist at once, in any sequence of up to `rows` tokens.
    fn score_elements(&self, rows: usize) -> usize {
        let of_one_token = self.heads.queries * padded_context(rows);
        let of_full_block = of_one_token * rows.min(MAX_BLOCK_TOKENS);
        of_full_block.min(self.attention_elements).max(of_one_token)
    }

    fn logit_elements(&self, rows: usize) -> usize {
        rows.min(self.logit_rows) * self.vocabulary
    }

    /// The elements of the largest tensor in a training pass of `rows` tokens.
    pub fn largest_tensor(&self, rows: usize) -> usize {
        let activations = padded_context(rows) * self.cost.widest;
        activations
            .max(self.score_elements(rows))
            .max(self.logit_elements(rows))
    }

    /// The peak bytes of a training pass of `rows` tokens that keeps no activations.
    fn least_bytes(&self, rows: usize) -> usize {
        let scores = SCORE_COPIES * self.score_elements(rows) * FLOAT_BYTES;
        let logits = LOGIT_COPIES * self.logit_elements(rows) * FLOAT_BYTES;
        rows * self.cost.training + scores + logits
    }

    /// The peak bytes of a training pass of `rows` tokens.
    pub fn pass_bytes(&self, rows: usize) -> usize {
        self.least_bytes(rows) + self.kept_layers(rows) * rows * self.cost.layer
    }

    fn fits(&self, rows: usize) -> bool {
        let available = self.training_bytes.unwrap_or(usize::MAX);
        self.largest_tensor(rows) <= MAX_ELEMENTS && self.least_bytes(rows) <= available
    }

    /// The most tokens that one training pass can take.
    pub fn longest_trajectory(&self) -> usize {
        // Needs grow with the tokens, so the answer is found one bit at a time.
        let mut longest = 0;
        for bit in (0..31).rev() {
            if self.fits(longest | 1 << bit) {
                longest |= 1 << bit;
            }
        }
        longest
    }

    /// Checks that a trajectory of `tokens` tokens can be trained on.
    pub fn check_trajectory(&self, tokens: usize) -> Result<()> {
        if self.fits(tokens) {
            return Ok(());
        }
        let gigabytes = |bytes: usize| bytes as f64 / 1e9;
        let mut remedy = "lower the policy's `max_tokens`, or shorten its prompts".to_owned();
        let problem = match self.training_bytes {
            Some(available) if self.largest_tensor(tokens) <= MAX_ELEMENTS => {
                remedy += ", or use more memory or a smaller model";
                let needed = gigabytes(self.least_bytes(tokens));
                let available = gigabytes(available);
                format!("needs about {needed:.2} GB beside the weights, and has {available:.2} GB")
            }
            _ => "needs a tensor of 2^31 elements or more, which cannot be indexed".to_owned(),
        };
        let longest = self.longest_trajectory();
        let cause = format!("training on a prompt and reply of {tokens} tokens {problem}");
        Err(Error::input(cause).hint(format!("at most {longest} tokens fit: {remedy}")))
    }
}

fn weight_bytes(config: &Config, precision: Precision) -> usize {
    config.parameters() * precision.bits() / 8
}

/// The peak bytes of a busy model on the CPU, and of training `lora_weights` weights on it.
pub fn estimate(config: &Config, precision: Precision, lora_weights: Option<usize>) -> usize {
    let plan = Plan::fixed(config, DType::F32);
    // The cache and the running sequences mostly hold the same segments, so half is added for the
    // segments that only the sequences hold.
    let keys_and_values = plan.cached_tokens * plan.cost.kv * 3 / 2;
    let activations = plan.pass_rows * plan.cost.layer;
    let logits = MAX_SEQUENCES * config.vocabulary * FLOAT_BYTES;
    let training = lora_weights.map_or(0, |count| {
        plan.pass_bytes(plan.pack_tokens) + ADAPTER_COPIES * count * FLOAT_BYTES
    });
    weight_bytes(config, precision) + keys_and_values + activations + logits + training
}
