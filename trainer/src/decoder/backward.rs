//! The decoder's backward pass. It computes the gradient of the LoRA weights and of no others.
//!
//! `d_name` is the gradient of the loss with respect to `name`, and has the same shape.

use std::ops::Range;

use candle_core::{Result, Tensor};

use super::{Activations, Pass, select_rows};
use crate::family::ProjectionKind::{Down, GateUp, Output, Qkv};

/// What the forward pass keeps of one layer.
struct SavedLayer {
    input: Tensor,
    /// If they were not kept, they are computed again from the input.
    activations: Option<Activations>,
}

impl Pass<'_> {
    /// Runs the batch forward and backward, and adds a loss's gradient to `gradient`, which is laid
    /// out as the adapter's values are.
    ///
    /// `loss` is called with a range of the batch's `logit_rows` and their logits, and returns the
    /// gradient of those logits. Only the last `kept_layers` layers keep their activations, which
    /// is known as gradient checkpointing.
    pub fn backward(
        &self,
        kept_layers: usize,
        loss: impl FnMut(Range<usize>, &Tensor) -> Result<Tensor>,
        gradient: &mut [f32],
    ) -> Result<()> {
        let layers = self.decoder.config.layers;
        let mut x = self.embed()?;
        let mut saved = Vec::new();
        for layer in 0..layers {
            let (y, activations) = self.layer(layer, &x)?;
            let is_kept = layer + kept_layers >= layers;
            saved.push(SavedLayer {
                input: x,
                activations: is_kept.then_some(activations),
            });
            x = y;
        }

        let mut dy = self.head_backward(&x, loss, gradient)?;
        for (layer, saved) in saved.into_iter().enumerate().rev() {
            let activations = match saved.activations {
                Some(activations) => activations,
                None => self.layer(layer, &saved.input)?.1,
            };
            dy = self.layer_backward(layer, &saved.input, &activations, &dy, gradient)?;
        }
        Ok(())
    }

    /// Returns the gradient of `hidden`, the last layer's output. Logits are large, so they are
    /// computed for a few rows at a time.
    fn head_backward(
        &self,
        hidden: &Tensor,
        mut loss: impl FnMut(Range<usize>, &Tensor) -> Result<Tensor>,
        gradient: &mut [f32],
    ) -> Result<Tensor> {
        let config = &self.decoder.config;
        let final_norm = &self.decoder.final_norm;
        let head = config.head_projection();
        let logit_rows = &self.batch.logit_rows[..];
        let mut d_parts = Vec::new();
        for part in self.plan.logit_parts(logit_rows.len()) {
            let x = select_rows(hidden, &logit_rows[part.clone()])?; // [part, hidden]
            let normed = self.norm(&x, final_norm)?;
            // [part, vocabulary]
            let d_logits = loss(part, &self.project(head, &normed, None)?)?;
            let d_normed = self.project_backward(head, &normed, &d_logits, gradient)?;
            d_parts.push(self.norm_backward(&x, final_norm, &d_normed)?);
        }
        let indices = Tensor::new(logit_rows, hidden.device())?;
        let d_rows = Tensor::cat(&d_parts, 0)?; // [logit rows, hidden]
        hidden.zeros_like()?.index_add(&indices, &d_rows, 0)
    }

    /// The steps of [`Pass::layer`] in reverse. Returns the gradient of the layer's input `x`.
    fn layer_backward(
        &self,
        layer: usize,
        x: &Tensor,
        saved: &Activations,
        dy: &Tensor,
        gradient: &mut [f32],
    ) -> Result<Tensor> {
        let backend = &self.decoder.backend;
        let heads = self.decoder.config.heads;
        let norms = &self.decoder.norms[layer];
        let mut project_backward =
            |index, x: &Tensor, dy: &Tensor| self.project_backward(index, x, dy, gradient);

        let d_gated = project_backward(Down.index(layer), &saved.gated, dy)?;
        let d_gate_up = backend.swiglu_backward(&saved.gate_up, &d_gated)?;
        let d_mlp_input = project_backward(GateUp.index(layer), &saved.mlp_input, &d_gate_up)?;
        // It is the widest gradient, and attention's backward pass can use its memory.
        drop(d_gate_up);
        let d_through_mlp = self.norm_backward(&saved.residual, &norms.mlp, &d_mlp_input)?;
        let d_residual = backend.add(&d_through_mlp, dy)?;

        let d_attended = project_backward(Output.index(layer), &saved.attended, &d_residual)?;
        let mut d_qkv = self
            .attention
            .backward(&saved.qkv, &saved.attended, &d_attended)?;
        if self.decoder.config.rope.in_layer[layer] {
            // RoPE's backward pass is the rotation by the opposite angle.
            d_qkv = backend.rope(&d_qkv, heads, &self.cos, &self.sin.neg()?)?;
        }
        if let Some([q_norm, k_norm]) = &norms.qk
            && let Some(raw_qkv) = &saved.raw_qkv
        {
            let [q, k, _] = heads.split(raw_qkv)?;
            let [dq, dk, dv] = heads.split(&d_qkv)?;
            let dq = self.norm_heads_backward(&q, q_norm, &dq)?;
            let dk = self.norm_heads_backward(&k, k_norm, &dk)?;
            d_qkv = Tensor::cat(&[dq, dk, dv], 1)?;
        }
        let d_input = project_backward(Qkv.index(layer), &saved.attention_input, &d_qkv)?;
        let d_through_attention = self.norm_backward(x, &norms.attention, &d_input)?;
        backend.add(&d_through_attention, &d_residual)
    }

    /// Adds to `gradient` if the projection has a LoRA layer, and returns the gradient of `x`.
    fn project_backward(
        &self,
        index: usize,
        x: &Tensor,
        dy: &Tensor,
        gradient: &mut [f32],
    ) -> Result<Tensor> {
        let dx = self.decoder.projections[index].weight.backward(dy, None)?;
        let Some(lora) = self.lora.and_then(|layers| layers.get(index)) else {
            return Ok(dx);
        };
        let low_rank = lora.a.forward(x, None)?; // [rows, ranks]
        let d_low_rank = lora.b.backward(dy, None)?;
        let da = self.decoder.backend.outer(&d_low_rank, x)?; // [ranks, inputs]
        let db = self.decoder.backend.outer(&low_rank, dy)?; // [ranks, outputs]
        lora.add_gradient(&da, &db, gradient)?;
        lora.a.backward(&d_low_rank, Some(&dx))
    }

    fn norm_backward(&self, x: &Tensor, weight: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let epsilon = self.decoder.config.rms_norm_epsilon;
        self.decoder
            .backend
            .rms_norm_backward(x, weight, epsilon, dy)
    }

    fn norm_heads_backward(&self, x: &Tensor, weight: &Tensor, dy: &Tensor) -> Result<Tensor> {
        self.norm_backward(&self.head_rows(x)?, weight, &self.head_rows(dy)?)?
            .reshape(x.shape())
    }
}
