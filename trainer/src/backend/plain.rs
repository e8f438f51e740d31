//! Every operation in candle's own terms. It runs on any device and at any size, and the tests
//! hold the fused CPU kernels to it.

use std::sync::Arc;

use candle_core::{D, DType, Device, Result, Tensor, bail};
use candle_nn::ops::{sigmoid, softmax_last_dim};
use sha2::{Digest, Sha256};

use super::{Backend, Chunk, Linear, Precision};
use crate::family::Heads;

pub struct Plain(pub Device);

struct Matrix(Tensor);

impl Matrix {
    fn multiply(x: &Tensor, weight: &Tensor, plus: Option<&Tensor>) -> Result<Tensor> {
        let y = x
            .to_dtype(weight.dtype())?
            .matmul(weight)?
            .to_dtype(DType::F32)?;
        plus.map_or(Ok(y.clone()), |plus| y + plus)
    }
}

impl Linear for Matrix {
    fn forward(&self, x: &Tensor, plus: Option<&Tensor>) -> Result<Tensor> {
        Self::multiply(x, &self.0.t()?, plus)
    }

    fn backward(&self, dy: &Tensor, plus: Option<&Tensor>) -> Result<Tensor> {
        Self::multiply(dy, &self.0, plus)
    }

    fn rows(&self, ids: &[u32]) -> Result<Tensor> {
        self.0
            .index_select(&Tensor::new(ids, self.0.device())?, 0)?
            .to_dtype(DType::F32)
    }

    fn hash(&self, hasher: &mut Sha256) -> Result<()> {
        let values = self
            .0
            .to_device(&Device::Cpu)?
            .to_dtype(DType::F32)?
            .flatten_all()?
            .to_vec1::<f32>()?;
        hasher.update(bytemuck::cast_slice::<f32, u8>(&values));
        Ok(())
    }
}

impl Backend for Plain {
    fn device(&self) -> &Device {
        &self.0
    }

    fn linear(&self, weight: &Tensor, precision: Precision) -> Result<Arc<dyn Linear>> {
        let dtype = match precision {
            Precision::F32 => DType::F32,
            Precision::Bf16 => DType::BF16,
            Precision::Int8 => bail!("8-bit weights need the fused CPU kernels"),
        };
        Ok(Arc::new(Matrix(
            weight.to_dtype(dtype)?.to_device(&self.0)?,
        )))
    }

    fn outer(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        a.t()?.matmul(b)
    }

    fn rms_norm(&self, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
        candle_nn::ops::rms_norm(x, weight, epsilon)
    }

    fn rms_norm_backward(
        &self,
        x: &Tensor,
        weight: &Tensor,
        epsilon: f32,
        dy: &Tensor,
    ) -> Result<Tensor> {
        let rms = (x.sqr()?.mean_keepdim(1)? + f64::from(epsilon))?.sqrt()?;
        let (unit, scaled) = (x.broadcast_div(&rms)?, dy.broadcast_mul(weight)?);
        let along = unit.broadcast_mul(&(&scaled * &unit)?.mean_keepdim(1)?)?;
        (scaled - along)?.broadcast_div(&rms)
    }

    fn swiglu(&self, gate_up: &Tensor) -> Result<Tensor> {
        let (gate, up) = halves(gate_up)?;
        gate.silu()? * up
    }

    fn swiglu_backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let (gate, up) = halves(gate_up)?;
        let (open, silu) = (sigmoid(&gate)?, gate.silu()?);
        let slope = (&open + (&silu * (1.0 - &open)?)?)?;
        Tensor::cat(&[((dy * up)? * slope)?, (dy * silu)?], 1)
    }

    fn rope(&self, qkv: &Tensor, heads: Heads, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let (rows, turned) = (qkv.dim(0)?, heads.queries + heads.keys);
        let qk = qkv
            .narrow(1, 0, turned * heads.size)?
            .contiguous()?
            .reshape((1, rows, turned, heads.size))?;
        let qk = candle_nn::rotary_emb::rope_thd(&qk, cos, sin)?.reshape((rows, ()))?;
        Tensor::cat(&[qk, heads.split(qkv)?[2].clone()], 1)
    }

    fn attention(
        &self,
        qkv: &Tensor,
        heads: Heads,
        layer: usize,
        chunks: &[Chunk],
    ) -> Result<Tensor> {
        let [q, k, v] = by_head(qkv, heads)?;
        for chunk in chunks {
            let (segment, start) = chunk.destination();
            segment
                .keys
                .get(layer)?
                .slice_set(&own(&k, chunk)?.t()?.contiguous()?, 2, start)?;
            segment
                .values
                .get(layer)?
                .slice_set(&own(&v, chunk)?, 1, start)?;
        }
        let attend = |chunk: &Chunk| {
            let (mut keys, mut values) = (Vec::new(), Vec::new());
            for span in &chunk.context {
                keys.push(span.segment.keys.get(layer)?.narrow(2, 0, span.len)?);
                values.push(span.segment.values.get(layer)?.narrow(1, 0, span.len)?);
            }
            let weights = weights(
                &grouped(&q, chunk, heads)?,
                &Tensor::cat(&keys, 2)?.contiguous()?,
                chunk,
                heads,
            )?;
            weights
                .matmul(&Tensor::cat(&values, 1)?.contiguous()?)?
                .reshape((heads.queries, (), heads.size))
        };
        by_row(&Tensor::cat(
            &chunks.iter().map(attend).collect::<Result<Vec<_>>>()?,
            1,
        )?)
    }

    fn attention_backward(
        &self,
        qkv: &Tensor,
        heads: Heads,
        chunks: &[Chunk],
        dy: &Tensor,
    ) -> Result<Tensor> {
        let [q, k, v] = by_head(qkv, heads)?;
        let dy = heads_first(dy, heads)?;
        let (mut dq, mut dk, mut dv) = (Vec::new(), k.zeros_like()?, v.zeros_like()?);
        for chunk in chunks {
            let context = Tensor::from_iter(
                chunk.context_rows(chunks).into_iter().map(|row| row as u32),
                &self.0,
            )?;
            let (k, v) = (k.index_select(&context, 1)?, v.index_select(&context, 1)?);
            let (q, dy) = (grouped(&q, chunk, heads)?, grouped(&dy, chunk, heads)?);
            let weights = weights(&q, &k.t()?, chunk, heads)?;
            let d_weights = dy.matmul(&v.t()?)?;
            let centred =
                d_weights.broadcast_sub(&(&d_weights * &weights)?.sum_keepdim(D::Minus1)?)?;
            let d_scores = ((centred * &weights)? * f64::from(heads.scale()))?;
            dq.push(
                d_scores
                    .matmul(&k)?
                    .reshape((heads.queries, (), heads.size))?,
            );
            dk = dk.index_add(&context, &d_scores.t()?.matmul(&q)?, 1)?;
            dv = dv.index_add(&context, &weights.t()?.matmul(&dy)?, 1)?;
        }
        by_row(&Tensor::cat(&[Tensor::cat(&dq, 1)?, dk, dv], 0)?)
    }
}

fn halves(x: &Tensor) -> Result<(Tensor, Tensor)> {
    let half = x.dim(1)? / 2;
    Ok((
        x.narrow(1, 0, half)?.contiguous()?,
        x.narrow(1, half, half)?.contiguous()?,
    ))
}

/// `[rows, heads · size]` as `[heads, rows, size]`
fn heads_first(x: &Tensor, heads: Heads) -> Result<Tensor> {
    x.reshape((x.dim(0)?, (), heads.size))?
        .transpose(0, 1)?
        .contiguous()
}

/// `[heads, rows, size]` as `[rows, heads · size]`
fn by_row(x: &Tensor) -> Result<Tensor> {
    x.transpose(0, 1)?.contiguous()?.flatten_from(1)
}

fn by_head(qkv: &Tensor, heads: Heads) -> Result<[Tensor; 3]> {
    let [q, k, v] = heads.split(qkv)?;
    Ok([
        heads_first(&q, heads)?,
        heads_first(&k, heads)?,
        heads_first(&v, heads)?,
    ])
}

fn own(x: &Tensor, chunk: &Chunk) -> Result<Tensor> {
    x.narrow(1, chunk.rows.start, chunk.rows.len())?
        .contiguous()
}

/// A chunk's queries by the key head that they share: `[key heads, group · rows, size]`.
fn grouped(x: &Tensor, chunk: &Chunk, heads: Heads) -> Result<Tensor> {
    own(x, chunk)?.reshape((heads.keys, (), heads.size))
}

/// Causal attention weights `[key heads, group · rows, context]`, from keys `[key heads, size, context]`.
fn weights(q: &Tensor, keys: &Tensor, chunk: &Chunk, heads: Heads) -> Result<Tensor> {
    let (positions, scores) = (
        chunk.positions(),
        (q.matmul(keys)? * f64::from(heads.scale()))?,
    );
    let context = positions.end;
    let mask = positions
        .flat_map(|at| (0..context).map(move |key| if key > at { f32::NEG_INFINITY } else { 0.0 }));
    let mask = Tensor::from_iter(mask, q.device())?.reshape(((), context))?;
    softmax_last_dim(
        &scores
            .reshape((heads.queries, (), context))?
            .broadcast_add(&mask)?,
    )?
    .reshape(scores.shape())
}
