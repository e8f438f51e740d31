//! An adapter's weights in the form that the decoder multiplies by.

use std::sync::Arc;

use candle_core::{Device, Result, Tensor};

use super::Decoder;
use crate::adapter::{Pair, Weights};
use crate::backend::cpu::{LANES, math};
use crate::backend::{Linear, Precision};

/// By slot.
pub struct Updates(Vec<Option<Update>>);

/// The low-rank updates of all the linear layers in one product, as one pair of matrices.
pub(super) struct Update {
    /// `[ranks, inputs]`: each layer's `A`, one under another.
    pub a: Arc<dyn Linear>,
    /// `[outputs, ranks]`: each layer's scaled `B`, along the diagonal.
    pub b: Arc<dyn Linear>,
    pairs: Vec<Pair>,
    scale: f32,
}

impl Updates {
    pub fn new(decoder: &Decoder, weights: &Weights) -> Result<Self> {
        let (rank, scale, modules) = (
            weights.shape.rank,
            weights.shape.scale(),
            decoder.config.modules(),
        );
        let linear = |values, shape: (usize, usize)| {
            decoder.backend.linear(
                &Tensor::from_vec(values, shape, &Device::Cpu)?,
                Precision::F32,
            )
        };
        let mut updates: Vec<_> = decoder.products.iter().map(|_| None).collect();
        for pairs in weights
            .pairs
            .chunk_by(|a, b| a.module.slot == b.module.slot)
        {
            let (slot, inputs) = (pairs[0].module.slot, pairs[0].module.inputs);
            let outputs = modules
                .iter()
                .filter(|module| module.slot == slot)
                .map(|module| module.outputs)
                .sum();
            let ranks = (pairs.len() * rank).next_multiple_of(LANES);
            let (mut a, mut b) = (vec![0.0; ranks * inputs], vec![0.0; outputs * ranks]);
            for (index, pair) in pairs.iter().enumerate() {
                a[index * rank * inputs..][..pair.a.len()]
                    .copy_from_slice(&weights.values[pair.a.clone()]);
                for (output, row) in
                    (pair.module.offset..).zip(weights.values[pair.b.clone()].chunks(rank))
                {
                    b[output * ranks + index * rank..][..rank].copy_from_slice(row);
                }
            }
            math::scale(&mut b, scale);
            let (a, b) = (linear(a, (ranks, inputs))?, linear(b, (outputs, ranks))?);
            updates[slot] = Some(Update {
                a,
                b,
                pairs: pairs.to_vec(),
                scale,
            });
        }
        Ok(Self(updates))
    }

    pub(super) fn at(&self, slot: usize) -> Option<&Update> {
        self.0[slot].as_ref()
    }
}

impl Update {
    /// Hands each layer its part of `da`, `[ranks, inputs]`, and of `db`, `[ranks, outputs]`.
    pub fn add_gradient(&self, da: &Tensor, db: &Tensor, gradient: &mut [f32]) -> Result<()> {
        let (da, db) = (da.flatten_all()?.to_vec1::<f32>()?, db.to_vec2::<f32>()?);
        for (index, Pair { module, a, b }) in self.pairs.iter().enumerate() {
            let rank = a.len() / module.inputs;
            math::add(&mut gradient[a.clone()], &da[index * a.len()..]);
            for (output, row) in (module.offset..).zip(gradient[b.clone()].chunks_mut(rank)) {
                for (value, column) in row.iter_mut().zip(&db[index * rank..]) {
                    *value += self.scale * column[output];
                }
            }
        }
        Ok(())
    }
}
