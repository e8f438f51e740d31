//! The decoder that both generates and trains.

mod backward;
mod load;
mod update;

use std::sync::Arc;

use candle_core::{Result, Tensor};
use sha2::{Digest, Sha256};

use crate::backend::{Backend, Chunk, Linear, Segment};
use crate::family::{Config, Site};
pub use update::Updates;

pub struct Decoder {
    pub config: Config,
    backend: Box<dyn Backend>,
    embedding: Arc<dyn Linear>,
    /// By slot.
    products: Vec<Product>,
    layers: Vec<Norms>,
    final_norm: Tensor,
}

struct Product {
    weight: Arc<dyn Linear>,
    bias: Option<Tensor>,
}

struct Norms {
    attention: Tensor,
    mlp: Tensor,
    queries_and_keys: Option<[Tensor; 2]>,
}

/// Rows from any number of sequences. The chunks cover them in order.
#[derive(Default)]
pub struct Batch {
    pub tokens: Vec<u32>,
    pub chunks: Vec<Chunk>,
    /// The rows whose next token is wanted.
    pub wanted: Vec<u32>,
}

/// One batch on its way through the decoder.
pub struct Pass<'a> {
    decoder: &'a Decoder,
    updates: Option<&'a Updates>,
    batch: &'a Batch,
    /// `[rows, head size / 2]`
    cos: Tensor,
    sin: Tensor,
}

/// What a layer's backward pass needs from its forward pass. All are `[rows, _]`.
struct Activations {
    attention_input: Tensor,
    /// Kept only where queries and keys are normalised.
    raw_qkv: Option<Tensor>,
    qkv: Tensor,
    attended: Tensor,
    middle: Tensor,
    mlp_input: Tensor,
    gate_up: Tensor,
    gated: Tensor,
}

impl Decoder {
    pub fn segment(&self, tokens: usize) -> Result<Arc<Segment>> {
        Segment::new(&self.config, tokens, self.backend.device())
    }

    pub fn pass<'a>(&'a self, updates: Option<&'a Updates>, batch: &'a Batch) -> Result<Pass<'a>> {
        let frequencies = &self.config.frequencies;
        let positions = batch.chunks.iter().flat_map(Chunk::positions);
        let angles = positions.flat_map(|position| {
            frequencies
                .iter()
                .map(move |frequency| position as f32 * frequency)
        });
        let (sin, cos): (Vec<_>, Vec<_>) = angles.map(f32::sin_cos).unzip();
        let table = |values| {
            Tensor::from_vec(
                values,
                (batch.tokens.len(), frequencies.len()),
                self.backend.device(),
            )
        };
        Ok(Pass {
            decoder: self,
            updates,
            batch,
            cos: table(cos)?,
            sin: table(sin)?,
        })
    }

    /// The SHA-256 of every base weight as it is in memory now.
    pub fn hash(&self) -> Result<String> {
        let mut hasher = Sha256::new();
        if !self.config.tied {
            self.embedding.hash(&mut hasher)?;
        }
        for product in &self.products {
            product.weight.hash(&mut hasher)?;
        }
        let biases = self.products.iter().flat_map(|product| &product.bias);
        let head_norms = self
            .layers
            .iter()
            .flat_map(|norms| norms.queries_and_keys.iter().flatten());
        let norms = self
            .layers
            .iter()
            .flat_map(|norms| [&norms.attention, &norms.mlp]);
        for vector in biases
            .chain(head_norms)
            .chain(norms)
            .chain([&self.final_norm])
        {
            hasher.update(bytemuck::cast_slice::<f32, u8>(&vector.to_vec1()?));
        }
        Ok(hex::encode(hasher.finalize()))
    }
}

impl Pass<'_> {
    /// Runs every layer, which stores the batch's keys and values. Gives `[rows, hidden]`.
    pub fn forward(&self) -> Result<Tensor> {
        let embedded = self.decoder.embedding.rows(&self.batch.tokens)?;
        (0..self.decoder.config.layers).try_fold(embedded, |x, layer| Ok(self.layer(layer, &x)?.0))
    }

    /// `[wanted, vocabulary]` for some rows of what the last layer gave.
    pub fn logits(&self, hidden: &Tensor, wanted: &[u32]) -> Result<Tensor> {
        let x = self.norm(&select(hidden, wanted)?, &self.decoder.final_norm)?;
        self.product(self.decoder.config.head_slot(), &x, None)
    }

    fn layer(&self, layer: usize, x: &Tensor) -> Result<(Tensor, Activations)> {
        let Decoder {
            backend,
            config,
            layers,
            ..
        } = self.decoder;
        let norms = &layers[layer];

        let attention_input = self.norm(x, &norms.attention)?;
        let mut qkv = self.product(Site::Qkv.slot(layer), &attention_input, None)?; // [rows, q | k | v]
        let mut raw_qkv = None;
        if let Some([q_norm, k_norm]) = &norms.queries_and_keys {
            let [q, k, v] = config.heads.split(&qkv)?;
            let each_head =
                |x: Tensor, weight| self.norm(&self.head_rows(&x)?, weight)?.reshape(x.shape());
            raw_qkv = Some(qkv);
            qkv = Tensor::cat(&[each_head(q, q_norm)?, each_head(k, k_norm)?, v], 1)?;
        }
        let qkv = backend.rope(&qkv, config.heads, &self.cos, &self.sin)?;
        let attended = backend.attention(&qkv, config.heads, layer, &self.batch.chunks)?; // [rows, q]
        let middle = self.product(Site::Output.slot(layer), &attended, Some(x))?; // [rows, hidden]

        let mlp_input = self.norm(&middle, &norms.mlp)?;
        let gate_up = self.product(Site::GateUp.slot(layer), &mlp_input, None)?; // [rows, gate | up]
        let gated = backend.swiglu(&gate_up)?; // [rows, intermediate]
        let y = self.product(Site::Down.slot(layer), &gated, Some(&middle))?; // [rows, hidden]
        Ok((
            y,
            Activations {
                attention_input,
                raw_qkv,
                qkv,
                attended,
                middle,
                mlp_input,
                gate_up,
                gated,
            },
        ))
    }

    /// `x·(W + B·A)ᵀ + bias + plus`
    fn product(&self, slot: usize, x: &Tensor, plus: Option<&Tensor>) -> Result<Tensor> {
        let Product { weight, bias } = &self.decoder.products[slot];
        let mut y = weight.forward(x, plus)?;
        if let Some(bias) = bias {
            y = y.broadcast_add(bias)?;
        }
        match self.updates.and_then(|updates| updates.at(slot)) {
            Some(update) => update.b.forward(&update.a.forward(x, None)?, Some(&y)),
            None => Ok(y),
        }
    }

    fn norm(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        self.decoder
            .backend
            .rms_norm(x, weight, self.decoder.config.epsilon)
    }

    /// `[rows, heads · size]` as `[rows · heads, size]`
    fn head_rows(&self, x: &Tensor) -> Result<Tensor> {
        x.reshape(((), self.decoder.config.heads.size))
    }
}

fn select(x: &Tensor, rows: &[u32]) -> Result<Tensor> {
    x.index_select(&Tensor::new(rows, x.device())?, 0)
}
