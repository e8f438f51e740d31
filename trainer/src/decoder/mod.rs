//! The transformer decoder that both generates and trains, and its forward pass.

mod backward;
mod load;
mod lora;

use std::sync::{Arc, Mutex};

use candle_core::{DType, Result, Tensor};
use coevo_core::{Error, lock};
use sha2::{Digest, Sha256};

use crate::backend::{Attention, Backend, Chunk, Linear, Pool, Precision, Segment};
use crate::failed;
use crate::family::Config;
use crate::family::ProjectionKind::{Down, GateUp, Output, Qkv};
use crate::memory::Plan;
pub use lora::LoraLayers;

pub struct Decoder {
    pub config: Config,
    pub backend: Box<dyn Backend>,
    /// That of the weights.
    precision: Precision,
    plan: Mutex<Plan>,
    /// Where generation keeps keys and values, if the backend uses a pool.
    pool: Option<Arc<Pool>>,
    embedding: Arc<dyn Linear>,
    /// Those of every layer in order, and then the head's.
    projections: Vec<Projection>,
    /// By layer.
    norms: Vec<LayerNorms>,
    final_norm: Tensor,
}

struct Projection {
    weight: Arc<dyn Linear>,
    bias: Option<Tensor>,
}

/// The weights of one layer's RMS norms.
struct LayerNorms {
    attention: Tensor,
    mlp: Tensor,
    /// Those of the query heads and of the key heads, in the families that have them.
    qk: Option<[Tensor; 2]>,
}

/// Tokens from any number of sequences, one in each row.
#[derive(Default)]
pub struct Batch {
    pub tokens: Vec<u32>,
    /// They cover the rows, in order.
    pub chunks: Vec<Chunk>,
    /// The rows whose logits are needed.
    pub logit_rows: Vec<u32>,
}

/// One batch on its way through the decoder.
pub struct Pass<'a> {
    decoder: &'a Decoder,
    lora: Option<&'a LoraLayers>,
    batch: &'a Batch,
    plan: Plan,
    attention: Box<dyn Attention + 'a>,
    /// The cosines and sines of RoPE's angles, each `[rows, head size / 2]`.
    cos: Tensor,
    sin: Tensor,
}

/// What a layer's backward pass needs from its forward pass.
struct Activations {
    attention_input: Tensor,
    /// The projection's own output. It is kept only where queries and keys are normalised.
    raw_qkv: Option<Tensor>,
    /// After RoPE.
    qkv: Tensor,
    attended: Tensor,
    /// The residual stream between the attention and the MLP.
    residual: Tensor,
    mlp_input: Tensor,
    gate_up: Tensor,
    gated: Tensor,
}

impl Decoder {
    pub fn plan(&self) -> Plan {
        *lock(&self.plan)
    }

    /// Plans again for the memory that is free now. Another model may have loaded meanwhile.
    pub fn replan(&self) -> Result<Plan> {
        let activation_type = self.backend.activation_type(self.precision);
        let memory = self.backend.memory()?;
        let plan = Plan::new(&self.config, self.precision, activation_type, memory);
        *lock(&self.plan) = plan;
        Ok(plan)
    }

    /// How many more tokens [`Self::segment`] has room for, if there is a limit.
    pub fn free_slots(&self) -> Option<usize> {
        self.pool.as_ref().map(|pool| pool.free_slots())
    }

    /// Allocates room for the keys and values of at least `tokens` tokens, for generation.
    pub fn segment(&self, tokens: usize) -> coevo_core::Result<Arc<Segment>> {
        let Some(pool) = &self.pool else {
            return Segment::new(&self.config, tokens).map_err(failed);
        };
        Segment::in_pool(pool, tokens).ok_or_else(|| {
            let slots = pool.slots;
            let cause =
                format!("a prompt and its reply outgrew the {slots} tokens that fit in memory");
            Error::outage(cause).hint(
                "lower `max_tokens` or shorten the prompt; on CUDA, more free memory holds more",
            )
        })
    }

    /// Like [`Self::segment`], for a pack: a batch that holds all its own contexts.
    pub fn pack_segment(&self, tokens: usize) -> Result<Arc<Segment>> {
        match self.pool {
            Some(_) => Ok(Segment::in_batch(tokens)),
            None => Segment::new(&self.config, tokens),
        }
    }

    pub fn pass<'a>(&'a self, lora: Option<&'a LoraLayers>, batch: &'a Batch) -> Result<Pass<'a>> {
        let frequencies = &self.config.rope.frequencies;
        let mut cos = Vec::new();
        let mut sin = Vec::new();
        for position in batch.chunks.iter().flat_map(Chunk::positions) {
            for frequency in frequencies {
                let (sine, cosine) = (position as f32 * frequency).sin_cos();
                cos.push(cosine * self.config.rope.scale);
                sin.push(sine * self.config.rope.scale);
            }
        }
        let shape = (batch.tokens.len(), frequencies.len());
        let plan = self.plan();
        let on_device = |values: Vec<f32>| {
            Tensor::from_vec(values, shape, self.backend.device())?.to_dtype(plan.activation_type)
        };
        let heads = self.config.heads;
        Ok(Pass {
            decoder: self,
            lora,
            batch,
            plan,
            attention: self.backend.attention(heads, &batch.chunks, &plan)?,
            cos: on_device(cos)?,
            sin: on_device(sin)?,
        })
    }

    /// A SHA-256 that covers every base weight as it is in memory now.
    pub fn hash(&self) -> Result<String> {
        let mut hasher = Sha256::new();
        if !self.config.tied_embeddings {
            self.embedding.hash(&mut hasher)?;
        }
        let mut vectors: Vec<&Tensor> = Vec::new();
        for projection in &self.projections {
            projection.weight.hash(&mut hasher)?;
            vectors.extend(&projection.bias);
        }
        for norms in &self.norms {
            vectors.extend(norms.qk.iter().flatten());
        }
        for norms in &self.norms {
            vectors.extend([&norms.attention, &norms.mlp]);
        }
        vectors.push(&self.final_norm);
        for vector in vectors {
            let values = vector.to_dtype(DType::F32)?.to_vec1()?;
            hasher.update(bytemuck::cast_slice::<f32, u8>(&values));
        }
        Ok(hex::encode(hasher.finalize()))
    }
}

impl Pass<'_> {
    /// Runs every layer, which also stores the batch's keys and values. Returns `[rows, hidden]`.
    pub fn forward(&self) -> Result<Tensor> {
        let mut x = self.embed()?;
        for layer in 0..self.decoder.config.layers {
            (x, _) = self.layer(layer, &x)?;
        }
        Ok(x)
    }

    /// The logits, `[rows.len(), vocabulary]`, for some `rows` of what [`Self::forward`] returned.
    pub fn logits(&self, hidden: &Tensor, rows: &[u32]) -> Result<Tensor> {
        let x = self.norm(&select_rows(hidden, rows)?, &self.decoder.final_norm)?;
        self.project(self.decoder.config.head_projection(), &x, None)
    }

    /// `[rows, hidden]`
    fn embed(&self) -> Result<Tensor> {
        let x = self.decoder.embedding.rows(&self.batch.tokens)?;
        x.to_dtype(self.plan.activation_type)
    }

    /// One decoder layer. `x` and the output are `[rows, hidden]`.
    fn layer(&self, layer: usize, x: &Tensor) -> Result<(Tensor, Activations)> {
        let backend = &self.decoder.backend;
        let heads = self.decoder.config.heads;
        let norms = &self.decoder.norms[layer];

        let attention_input = self.norm(x, &norms.attention)?;
        // [rows, q | k | v]
        let mut qkv = self.project(Qkv.index(layer), &attention_input, None)?;
        let mut raw_qkv = None;
        if let Some([q_norm, k_norm]) = &norms.qk {
            let [q, k, v] = heads.split(&qkv)?;
            let q = self.norm_heads(&q, q_norm)?;
            let k = self.norm_heads(&k, k_norm)?;
            raw_qkv = Some(qkv);
            qkv = Tensor::cat(&[q, k, v], 1)?;
        }
        if self.decoder.config.rope.in_layer[layer] {
            qkv = backend.rope(&qkv, heads, &self.cos, &self.sin)?;
        }
        let attended = self.attention.forward(&qkv, layer)?; // [rows, q]
        let residual = self.project(Output.index(layer), &attended, Some(x))?; // [rows, hidden]

        let mlp_input = self.norm(&residual, &norms.mlp)?;
        let gate_up = self.project(GateUp.index(layer), &mlp_input, None)?; // [rows, gate | up]
        let gated = backend.swiglu(&gate_up)?; // [rows, intermediate]
        let y = self.project(Down.index(layer), &gated, Some(&residual))?; // [rows, hidden]

        let activations = Activations {
            attention_input,
            raw_qkv,
            qkv,
            attended,
            residual,
            mlp_input,
            gate_up,
            gated,
        };
        Ok((y, activations))
    }

    /// `x·(W + B·A)ᵀ + bias + residual`, for the projection at `index`.
    fn project(&self, index: usize, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let Projection { weight, bias } = &self.decoder.projections[index];
        let mut y = weight.forward(x, residual)?;
        if let Some(bias) = bias {
            y = self.decoder.backend.add(&y, bias)?;
        }
        if let Some(lora) = self.lora.and_then(|layers| layers.get(index)) {
            let low_rank = lora.a.forward(x, None)?; // [rows, ranks]
            y = lora.b.forward(&low_rank, Some(&y))?;
        }
        Ok(y)
    }

    fn norm(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let epsilon = self.decoder.config.rms_norm_epsilon;
        self.decoder.backend.rms_norm(x, weight, epsilon)
    }

    /// Normalises each head of `[rows, heads · size]` by itself.
    fn norm_heads(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        self.norm(&self.head_rows(x)?, weight)?.reshape(x.shape())
    }

    /// `[rows, heads · size]` as `[rows · heads, size]`
    fn head_rows(&self, x: &Tensor) -> Result<Tensor> {
        x.reshape(((), self.decoder.config.heads.size))
    }
}

fn select_rows(x: &Tensor, rows: &[u32]) -> Result<Tensor> {
    x.index_select(&Tensor::new(rows, x.device())?, 0)
}
