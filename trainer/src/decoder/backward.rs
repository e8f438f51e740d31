//! The decoder's backward pass, down to the LoRA weights and no further.

use std::ops::Range;

use candle_core::{Result, Tensor};

use super::{Activations, Decoder, Pass, select};
use crate::family::Site;
use crate::memory;

impl Pass<'_> {
    /// Adds a loss's gradient to `gradient`, which is laid out as the adapter's values are.
    ///
    /// `loss` gets the logits of a few of the wanted rows at a time, and gives their gradient. Only
    /// the last `kept` layers keep their activations; the others are computed again from their input.
    pub fn backward(
        &self,
        kept: usize,
        mut loss: impl FnMut(Range<usize>, &Tensor) -> Result<Tensor>,
        gradient: &mut [f32],
    ) -> Result<()> {
        let Decoder {
            config,
            embedding,
            final_norm,
            ..
        } = self.decoder;
        let mut x = embedding.rows(&self.batch.tokens)?;
        let mut checkpoints = Vec::new();
        for layer in 0..config.layers {
            let (y, activations) = self.layer(layer, &x)?;
            checkpoints.push((x, (layer + kept >= config.layers).then_some(activations)));
            x = y;
        }

        let mut d_wanted = Vec::new();
        for part in memory::logit_parts(config, self.batch.wanted.len()) {
            let last = select(&x, &self.batch.wanted[part.clone()])?;
            let normed = self.norm(&last, final_norm)?;
            let d_logits = loss(part, &self.product(config.head_slot(), &normed, None)?)?
                .to_device(x.device())?;
            let d_normed =
                self.product_backward(config.head_slot(), &normed, &d_logits, gradient)?;
            d_wanted.push(self.norm_backward(&last, final_norm, &d_normed)?);
        }
        let wanted = Tensor::new(&self.batch.wanted[..], x.device())?;
        let mut dy = x
            .zeros_like()?
            .index_add(&wanted, &Tensor::cat(&d_wanted, 0)?, 0)?;

        for (layer, (x, activations)) in checkpoints.into_iter().enumerate().rev() {
            let activations =
                activations.map_or_else(|| self.layer(layer, &x).map(|(_, again)| again), Ok)?;
            dy = self.layer_backward(layer, &x, &activations, &dy, gradient)?;
        }
        Ok(())
    }

    /// [`Pass::layer`], read from the bottom up.
    fn layer_backward(
        &self,
        layer: usize,
        x: &Tensor,
        saved: &Activations,
        dy: &Tensor,
        gradient: &mut [f32],
    ) -> Result<Tensor> {
        let Decoder {
            backend,
            config,
            layers,
            ..
        } = self.decoder;
        let norms = &layers[layer];

        let d_gated = self.product_backward(Site::Down.slot(layer), &saved.gated, dy, gradient)?;
        let d_gate_up = backend.swiglu_backward(&saved.gate_up, &d_gated)?;
        let d_mlp_input = self.product_backward(
            Site::GateUp.slot(layer),
            &saved.mlp_input,
            &d_gate_up,
            gradient,
        )?;
        let d_middle = (self.norm_backward(&saved.middle, &norms.mlp, &d_mlp_input)? + dy)?;

        let d_attended = self.product_backward(
            Site::Output.slot(layer),
            &saved.attended,
            &d_middle,
            gradient,
        )?;
        let d_qkv = backend.attention_backward(
            &saved.qkv,
            config.heads,
            &self.batch.chunks,
            &d_attended,
        )?;
        let mut d_qkv = backend.rope(&d_qkv, config.heads, &self.cos, &self.sin.neg()?)?;
        if let (Some([q_norm, k_norm]), Some(raw)) = (&norms.queries_and_keys, &saved.raw_qkv) {
            let ([q, k, _], [dq, dk, dv]) = (config.heads.split(raw)?, config.heads.split(&d_qkv)?);
            let each_head = |x: Tensor, weight, dy: Tensor| {
                self.norm_backward(&self.head_rows(&x)?, weight, &self.head_rows(&dy)?)?
                    .reshape(x.shape())
            };
            d_qkv = Tensor::cat(
                &[each_head(q, q_norm, dq)?, each_head(k, k_norm, dk)?, dv],
                1,
            )?;
        }
        let d_input = self.product_backward(
            Site::Qkv.slot(layer),
            &saved.attention_input,
            &d_qkv,
            gradient,
        )?;
        self.norm_backward(x, &norms.attention, &d_input)? + d_middle
    }

    fn product_backward(
        &self,
        slot: usize,
        x: &Tensor,
        dy: &Tensor,
        gradient: &mut [f32],
    ) -> Result<Tensor> {
        let Decoder {
            backend, products, ..
        } = self.decoder;
        let dx = products[slot].weight.backward(dy, None)?;
        let Some(update) = self.updates.and_then(|updates| updates.at(slot)) else {
            return Ok(dx);
        };
        let (low, d_low) = (update.a.forward(x, None)?, update.b.backward(dy, None)?); // [rows, ranks]
        update.add_gradient(
            &backend.outer(&d_low, x)?,
            &backend.outer(&low, dy)?,
            gradient,
        )?;
        update.a.backward(&d_low, Some(&dx))
    }

    fn norm_backward(&self, x: &Tensor, weight: &Tensor, dy: &Tensor) -> Result<Tensor> {
        self.decoder
            .backend
            .rms_norm_backward(x, weight, self.decoder.config.epsilon, dy)
    }
}
