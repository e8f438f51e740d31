//! An adapter's weights in the form that the decoder multiplies by.

use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};

use super::Decoder;
use crate::adapter::{Pair, Weights};
use crate::backend::cpu::{LANES, math};
use crate::backend::{Linear, Precision};

pub struct LoraLayers {
    /// For each projection of the model, by index, its LoRA layer if it has one.
    layers: Vec<Option<LoraLayer>>,
    /// The number of the adapter's weights.
    pub size: usize,
}

/// The LoRA matrices of all the modules in one projection, joined into one pair. `ranks` is the sum
/// of the modules' ranks, padded with zeros to a whole vector.
pub(super) struct LoraLayer {
    /// `[ranks, inputs]`: each module's `A`, one under another.
    pub a: Arc<dyn Linear>,
    /// `[outputs, ranks]`: each module's `scale · B`, as blocks along the diagonal.
    pub b: Arc<dyn Linear>,
    pairs: Vec<Pair>,
    scale: f32,
}

impl LoraLayers {
    pub fn new(decoder: &Decoder, weights: &Weights) -> Result<Self> {
        let modules = decoder.config.modules();
        let mut layers: Vec<_> = decoder.projections.iter().map(|_| None).collect();
        let same_projection = |a: &Pair, b: &Pair| a.module.projection == b.module.projection;
        for pairs in weights.pairs.chunk_by(same_projection) {
            let projection = pairs[0].module.projection;
            let outputs = modules
                .iter()
                .filter(|module| module.projection == projection)
                .map(|module| module.outputs)
                .sum();
            layers[projection] = Some(LoraLayer::new(decoder, weights, pairs, outputs)?);
        }
        Ok(Self {
            layers,
            size: weights.values.len(),
        })
    }

    pub(super) fn get(&self, projection: usize) -> Option<&LoraLayer> {
        self.layers[projection].as_ref()
    }
}

impl LoraLayer {
    /// Joins `pairs`, which belong to one projection that has `outputs` outputs.
    fn new(decoder: &Decoder, weights: &Weights, pairs: &[Pair], outputs: usize) -> Result<Self> {
        let rank = weights.shape.rank;
        let ranks = (pairs.len() * rank).next_multiple_of(LANES);
        let inputs = pairs[0].module.inputs;
        let mut a = vec![0.0; ranks * inputs];
        let mut b = vec![0.0; outputs * ranks];
        for (index, pair) in pairs.iter().enumerate() {
            let module_a = &weights.values[pair.a.clone()]; // [rank, inputs]
            let module_b = &weights.values[pair.b.clone()]; // [module's outputs, rank]
            a[index * rank * inputs..][..module_a.len()].copy_from_slice(module_a);
            for (output, row) in (pair.module.offset..).zip(module_b.chunks(rank)) {
                b[output * ranks + index * rank..][..rank].copy_from_slice(row);
            }
        }
        let scale = weights.shape.scale();
        math::scale(&mut b, scale);
        // On a GPU this is a rounded copy, as in mixed-precision training. The optimiser has `f32`.
        let precision = match decoder.plan().activation_type {
            DType::BF16 => Precision::Bf16,
            _ => Precision::F32,
        };
        let linear = |values, shape: (usize, usize)| {
            let matrix = Tensor::from_vec(values, shape, &Device::Cpu)?;
            decoder.backend.linear(&matrix, precision)
        };
        Ok(Self {
            a: linear(a, (ranks, inputs))?,
            b: linear(b, (outputs, ranks))?,
            pairs: pairs.to_vec(),
            scale,
        })
    }

    /// Adds each module's part of `da`, `[ranks, inputs]`, and of `db`, `[ranks, outputs]`, to
    /// `gradient`, which is laid out as the adapter's values are.
    pub fn add_gradient(&self, da: &Tensor, db: &Tensor, gradient: &mut [f32]) -> Result<()> {
        let da = da.flatten_all()?.to_vec1::<f32>()?;
        let db = db.to_vec2::<f32>()?;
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
