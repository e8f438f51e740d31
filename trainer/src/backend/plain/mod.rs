//! The backend made of candle's own operations. It is what runs on a GPU. It also runs on the CPU,
//! at any size, and is the reference that the tests compare the fused CPU kernels with.
//!
//! On a GPU, candle reads a tensor that is not contiguous with several divisions for each element.
//! So the widest tensors, which are the attention scores, the MLP's activations and the logits, are
//! never broadcast, and a part of one is first copied by [`cut`].

mod attention;
mod layout;
mod loss;

use std::ops::Range;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor, bail};
use candle_nn::ops::sigmoid;
use sha2::{Digest, Sha256};

use super::{Attention, Backend, Chunk, Label, Linear, Precision, Slope, TokenScore};
use crate::family::Heads;
use crate::memory::{MAX_ELEMENTS, Memory, Plan};
use attention::GatheredAttention;

/// The weights that a checksum widens at a time.
const CHECKSUM_ELEMENTS: usize = 1 << 24;

pub struct Plain {
    device: Device,
    /// The free bytes of the GPU that this backend imitates on the CPU.
    imitated_memory: Option<usize>,
}

impl Plain {
    pub fn new(device: Device) -> Self {
        Self {
            device,
            imitated_memory: None,
        }
    }

    /// Runs on the CPU with the types and the sizes that it has on a GPU with `free` bytes.
    #[cfg(test)]
    pub fn imitating_gpu(free: usize) -> Self {
        Self {
            device: Device::Cpu,
            imitated_memory: Some(free),
        }
    }
}

/// A `range` of one dimension of a contiguous tensor, itself contiguous.
pub fn cut(x: &Tensor, dim: usize, range: Range<usize>) -> Result<Tensor> {
    let view = x.narrow(dim, range.start, range.len())?;
    if view.is_contiguous() {
        return Ok(view);
    }
    // Joining it to nothing copies whole runs, where `contiguous` would work out each address.
    Tensor::cat(&[view, x.narrow(dim, 0, 0)?], dim)
}

/// Adds `part` to `total` in place, from index `start` of dimension `dim`.
fn add_at(total: &Tensor, part: &Tensor, dim: usize, start: usize) -> Result<()> {
    let sum = (cut(total, dim, start..start + part.dim(dim)?)? + part)?;
    total.slice_set(&sum, dim, start)
}

struct PlainLinear(Tensor);

impl PlainLinear {
    /// The result has the type of `x`. On a GPU the weight has it too, so nothing is converted.
    fn multiply(x: &Tensor, weight: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let y = x
            .to_dtype(weight.dtype())?
            .matmul(weight)?
            .to_dtype(x.dtype())?;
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
        self.0.index_select(&Tensor::new(ids, self.0.device())?, 0)
    }

    /// Hashes the sums of the rows and of the columns, so that the weights stay on the device. In
    /// `f64`, a sum shows a change to the last bit of a weight, unless that weight is millions of
    /// times smaller than the sum.
    fn hash(&self, hasher: &mut Sha256) -> Result<()> {
        // Metal has no `f64`.
        let is_metal = self.0.device().is_metal();
        let wide = if is_metal { DType::F32 } else { DType::F64 };
        let slabs = self.0.elem_count().div_ceil(CHECKSUM_ELEMENTS);
        for slab in self.0.chunk(slabs, 0)? {
            let slab = slab.to_dtype(wide)?;
            let sums = Tensor::cat(&[slab.sum(1)?, slab.sum(0)?], 0)?;
            let sums = sums.to_device(&Device::Cpu)?.to_dtype(DType::F64)?;
            hasher.update(bytemuck::cast_slice::<f64, u8>(&sums.to_vec1()?));
        }
        Ok(())
    }
}

impl Backend for Plain {
    fn device(&self) -> &Device {
        &self.device
    }

    fn activation_type(&self, weights: Precision) -> DType {
        let is_gpu = !self.device.is_cpu() || self.imitated_memory.is_some();
        if is_gpu && weights == Precision::Bf16 {
            DType::BF16
        } else {
            DType::F32
        }
    }

    fn memory(&self) -> Result<Memory> {
        match self.imitated_memory {
            Some(free) => Ok(Memory::Device { free }),
            None => Memory::of(&self.device),
        }
    }

    fn uses_pool(&self) -> bool {
        true
    }

    fn linear(&self, weight: &Tensor, precision: Precision) -> Result<Arc<dyn Linear>> {
        let dtype = match precision {
            Precision::F32 => DType::F32,
            Precision::Bf16 => DType::BF16,
            Precision::Int8 => bail!("8-bit weights need the fused CPU kernels"),
        };
        if weight.elem_count() > MAX_ELEMENTS {
            let shape = weight.dims();
            bail!("a matrix of shape {shape:?} has more elements than candle's kernels can index");
        }
        let weight = weight.to_device(&self.device)?.to_dtype(dtype)?;
        Ok(Arc::new(PlainLinear(weight)))
    }

    fn outer(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        a.t()?.matmul(b)?.to_dtype(DType::F32)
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
        let x = x.to_dtype(DType::F32)?;
        let rms = (x.sqr()?.mean_keepdim(1)? + f64::from(epsilon))?.sqrt()?;
        let normed = x.broadcast_div(&rms)?;
        let d_normed = dy.broadcast_mul(weight)?.to_dtype(DType::F32)?;
        // Scaling `x` does not change the output, so the component along `x` is removed.
        let along_x = normed.broadcast_mul(&(&d_normed * &normed)?.mean_keepdim(1)?)?;
        let dx = (d_normed - along_x)?.broadcast_div(&rms)?;
        dx.to_dtype(dy.dtype())
    }

    fn swiglu(&self, gate_up: &Tensor) -> Result<Tensor> {
        let [gate, up] = halves(gate_up)?;
        gate.silu()? * up
    }

    fn swiglu_backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let [gate, up] = halves(gate_up)?;
        let sigmoid = sigmoid(&gate)?;
        let silu = (gate * &sigmoid)?;
        let d_up = (dy * &silu)?;
        // Each of these is used for the last time, and is moved so that its memory is freed.
        let silu_slope = ((silu * (1.0 - &sigmoid)?)? + sigmoid)?;
        let d_gate = ((up * dy)? * silu_slope)?;
        Tensor::cat(&[d_gate, d_up], 1)
    }

    fn rope(&self, qkv: &Tensor, heads: Heads, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let rows = qkv.dim(0)?;
        let values_start = heads.value_column(0);
        let qk = cut(qkv, 1, 0..values_start)?.reshape((1, rows, (), heads.size))?;
        let qk = candle_nn::rotary_emb::rope_thd(&qk, cos, sin)?.reshape((rows, ()))?;
        let v = qkv.narrow(1, values_start, heads.width() - values_start)?;
        Tensor::cat(&[qk, v], 1)
    }

    fn attention<'a>(
        &'a self,
        heads: Heads,
        chunks: &'a [Chunk],
        plan: &Plan,
    ) -> Result<Box<dyn Attention + 'a>> {
        let attention = GatheredAttention::new(heads, chunks, plan, &self.device)?;
        Ok(Box::new(attention))
    }

    fn score(&self, logits: &Tensor, labels: &[Label]) -> Result<Vec<TokenScore>> {
        Ok(loss::Softmax::new(logits, labels)?.scores)
    }

    fn score_backward(
        &self,
        logits: &Tensor,
        labels: &[Label],
        slope: Slope,
    ) -> Result<(Vec<TokenScore>, Tensor)> {
        let softmax = loss::Softmax::new(logits, labels)?;
        let d_logits = softmax.gradient(labels, slope)?.to_dtype(logits.dtype())?;
        Ok((softmax.scores, d_logits))
    }
}

/// The left and right halves of a matrix.
fn halves(x: &Tensor) -> Result<[Tensor; 2]> {
    let half = x.dim(1)? / 2;
    Ok([cut(x, 1, 0..half)?, cut(x, 1, half..2 * half)?])
}
