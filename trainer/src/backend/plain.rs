//! The backend made of candle's own operations. It runs on any device and at any size, and it is
//! the reference that the tests compare the fused CPU kernels with.

use std::sync::Arc;

use candle_core::{D, DType, Device, Result, Tensor, bail};
use candle_nn::ops::{sigmoid, softmax_last_dim};
use sha2::{Digest, Sha256};

use super::{Backend, Chunk, Linear, Precision};
use crate::family::Heads;

pub struct Plain(pub Device);

struct PlainLinear(Tensor);

impl PlainLinear {
    fn multiply(x: &Tensor, weight: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let y = x
            .to_dtype(weight.dtype())?
            .matmul(weight)?
            .to_dtype(DType::F32)?;
        match residual {
            Some(residual) => y + residual,
            None => Ok(y),
        }
    }
}

impl Linear for PlainLinear {
    fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        Self::multiply(x, &self.0.t()?, residual)
    }

    fn backward(&self, dy: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        Self::multiply(dy, &self.0, residual)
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
        Ok(Arc::new(PlainLinear(
            weight.to_dtype(dtype)?.to_device(&self.0)?,
        )))
    }

    fn outer(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        a.t()?.matmul(b)
    }

    fn add(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.broadcast_add(y)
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
        let normed = x.broadcast_div(&rms)?;
        let d_normed = dy.broadcast_mul(weight)?;
        // Scaling `x` does not change the output, so the component along `x` is removed.
        let along_x = normed.broadcast_mul(&(&d_normed * &normed)?.mean_keepdim(1)?)?;
        (d_normed - along_x)?.broadcast_div(&rms)
    }

    fn swiglu(&self, gate_up: &Tensor) -> Result<Tensor> {
        let (gate, up) = halves(gate_up)?;
        gate.silu()? * up
    }

    fn swiglu_backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let (gate, up) = halves(gate_up)?;
        let sigmoid = sigmoid(&gate)?;
        let silu = gate.silu()?;
        let silu_slope = (&sigmoid + (&silu * (1.0 - &sigmoid)?)?)?;
        let d_gate = ((dy * up)? * silu_slope)?;
        let d_up = (dy * silu)?;
        Tensor::cat(&[d_gate, d_up], 1)
    }

    fn rope(&self, qkv: &Tensor, heads: Heads, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let rows = qkv.dim(0)?;
        let qk_heads = heads.queries + heads.keys;
        let qk = qkv
            .narrow(1, 0, qk_heads * heads.size)?
            .contiguous()?
            .reshape((1, rows, qk_heads, heads.size))?;
        let qk = candle_nn::rotary_emb::rope_thd(&qk, cos, sin)?.reshape((rows, ()))?;
        let [_, _, v] = heads.split(qkv)?;
        Tensor::cat(&[qk, v], 1)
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
            let keys = chunk_rows(&k, chunk)?.t()?.contiguous()?; // [key heads, size, rows]
            let values = chunk_rows(&v, chunk)?; // [key heads, rows, size]
            segment.keys.get(layer)?.slice_set(&keys, 2, start)?;
            segment.values.get(layer)?.slice_set(&values, 1, start)?;
        }
        let mut attended = Vec::new();
        for chunk in chunks {
            let mut keys = Vec::new();
            let mut values = Vec::new();
            for span in &chunk.context {
                keys.push(span.segment.keys.get(layer)?.narrow(2, 0, span.len)?);
                values.push(span.segment.values.get(layer)?.narrow(1, 0, span.len)?);
            }
            let keys = Tensor::cat(&keys, 2)?.contiguous()?; // [key heads, size, context]
            let values = Tensor::cat(&values, 1)?.contiguous()?; // [key heads, context, size]
            let weights = attention_weights(&grouped(&q, chunk, heads)?, &keys, chunk, heads)?;
            let y = weights.matmul(&values)?; // [key heads, group · rows, size]
            attended.push(y.reshape((heads.queries, (), heads.size))?);
        }
        rows_first(&Tensor::cat(&attended, 1)?)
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
        let mut dq = Vec::new();
        let mut dk = k.zeros_like()?;
        let mut dv = v.zeros_like()?;
        for chunk in chunks {
            let context_rows = chunk.context_rows(chunks).into_iter();
            let context = Tensor::from_iter(context_rows.map(|row| row as u32), &self.0)?;
            let k = k.index_select(&context, 1)?; // [key heads, context, size]
            let v = v.index_select(&context, 1)?;
            let q = grouped(&q, chunk, heads)?; // [key heads, group · rows, size]
            let dy = grouped(&dy, chunk, heads)?;
            let weights = attention_weights(&q, &k.t()?, chunk, heads)?;
            let d_weights = dy.matmul(&v.t()?)?; // [key heads, group · rows, context]
            let mean = (&d_weights * &weights)?.sum_keepdim(D::Minus1)?;
            let centred = d_weights.broadcast_sub(&mean)?;
            let d_scores = ((centred * &weights)? * f64::from(heads.scale()))?;
            let d_queries = d_scores.matmul(&k)?;
            dq.push(d_queries.reshape((heads.queries, (), heads.size))?);
            dk = dk.index_add(&context, &d_scores.t()?.matmul(&q)?, 1)?;
            dv = dv.index_add(&context, &weights.t()?.matmul(&dy)?, 1)?;
        }
        rows_first(&Tensor::cat(&[Tensor::cat(&dq, 1)?, dk, dv], 0)?)
    }
}

/// The left and right halves of a matrix.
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
fn rows_first(x: &Tensor) -> Result<Tensor> {
    x.transpose(0, 1)?.contiguous()?.flatten_from(1)
}

/// Splits `[rows, q | k | v]` into three tensors of `[heads, rows, size]`.
fn by_head(qkv: &Tensor, heads: Heads) -> Result<[Tensor; 3]> {
    let [q, k, v] = heads.split(qkv)?;
    Ok([
        heads_first(&q, heads)?,
        heads_first(&k, heads)?,
        heads_first(&v, heads)?,
    ])
}

/// A chunk's part of `[heads, rows, size]`.
fn chunk_rows(x: &Tensor, chunk: &Chunk) -> Result<Tensor> {
    x.narrow(1, chunk.rows.start, chunk.rows.len())?
        .contiguous()
}

/// A chunk's queries by the key head that they share: `[key heads, group · rows, size]`.
fn grouped(x: &Tensor, chunk: &Chunk, heads: Heads) -> Result<Tensor> {
    chunk_rows(x, chunk)?.reshape((heads.keys, (), heads.size))
}

/// Causal attention weights, `[key heads, group · rows, context]`, from [`grouped`] queries and
/// from keys of shape `[key heads, size, context]`.
fn attention_weights(q: &Tensor, keys: &Tensor, chunk: &Chunk, heads: Heads) -> Result<Tensor> {
    let scores = (q.matmul(keys)? * f64::from(heads.scale()))?;
    let context = chunk.positions().end;
    let mut mask = vec![0.0f32; chunk.rows.len() * context];
    for (row, position) in mask.chunks_mut(context).zip(chunk.positions()) {
        row[position + 1..].fill(f32::NEG_INFINITY);
    }
    let mask = Tensor::from_vec(mask, (chunk.rows.len(), context), q.device())?;
    let by_query_head = scores.reshape((heads.queries, (), context))?;
    softmax_last_dim(&by_query_head.broadcast_add(&mask)?)?.reshape(scores.shape())
}
