//! Reading a decoder from safetensors files.

use std::path::PathBuf;

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};
use coevo_core::{Error, Result};

use super::{Decoder, Norms, Product};
use crate::backend::{Backend, Precision};
use crate::failed;
use crate::family::{Config, Module};

const EMBEDDING: &str = "model.embed_tokens.weight";

struct Shards(MmapedSafetensors);

impl Shards {
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let tensor = self
            .0
            .load(name, &Device::Cpu)
            .map_err(|_| broken(format!("they lack `{name}`")))?;
        if tensor.dims() != shape {
            return Err(broken(format!(
                "`{name}` has shape {:?}, and `config.json` implies {shape:?}",
                tensor.dims()
            )));
        } else if !matches!(tensor.dtype(), DType::BF16 | DType::F16 | DType::F32) {
            return Err(broken(format!(
                "`{name}` holds {}, not bf16, f16 or f32",
                tensor.dtype().as_str()
            )));
        }
        Ok(tensor)
    }
}

fn broken(why: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot use the weights: {why}"))
        .hint("restore the checkpoint's own files")
}

impl Decoder {
    /// Without a `precision`, no weight is rounded: `bf16` stays as it is and the rest becomes `f32`.
    pub fn load(
        config: Config,
        files: &[PathBuf],
        backend: Box<dyn Backend>,
        precision: Option<Precision>,
    ) -> Result<Self> {
        #[allow(unsafe_code)]
        // SAFETY: the files are only read, and unmapped when this function returns. As in every
        // loader of this format, another process must not cut them short meanwhile.
        let shards = Shards(unsafe { MmapedSafetensors::multi(files) }.map_err(broken)?);
        let all_bf16 = shards
            .0
            .tensors()
            .iter()
            .all(|(_, t)| t.shape().len() < 2 || t.dtype() == safetensors::Dtype::BF16);
        let precision = precision.unwrap_or(if all_bf16 {
            Precision::Bf16
        } else {
            Precision::F32
        });

        let vector = |name: String, len: usize| {
            shards
                .tensor(&name, &[len])?
                .to_dtype(DType::F32)
                .and_then(|v| v.to_device(backend.device()))
                .map_err(failed)
        };
        let linear = |weight: Tensor| backend.linear(&weight, precision).map_err(failed);
        let joined = |parts: Result<Vec<Tensor>>| Tensor::cat(&parts?, 0).map_err(failed);
        let embedding = linear(shards.tensor(EMBEDDING, &[config.vocabulary, config.hidden])?)?;
        let product = |modules: &[Module]| {
            if config.tied && modules[0].path == Module::HEAD {
                return Ok(Product {
                    weight: embedding.clone(),
                    bias: None,
                });
            }
            let weights = modules
                .iter()
                .map(|m| shards.tensor(&format!("{}.weight", m.path), &[m.outputs, m.inputs]));
            let biases = modules
                .iter()
                .map(|m| vector(format!("{}.bias", m.path), m.outputs));
            let bias = modules[0]
                .bias
                .then(|| joined(biases.collect()))
                .transpose()?;
            Ok(Product {
                weight: linear(joined(weights.collect())?)?,
                bias,
            })
        };
        let norms = |layer: usize| {
            let norm = |name: &str, len| vector(format!("model.layers.{layer}.{name}.weight"), len);
            let head = |name| norm(name, config.heads.size);
            let queries_and_keys = if config.traits.qk_norm {
                Some([head("self_attn.q_norm")?, head("self_attn.k_norm")?])
            } else {
                None
            };
            let (attention, mlp) = (
                norm("input_layernorm", config.hidden)?,
                norm("post_attention_layernorm", config.hidden)?,
            );
            Ok(Norms {
                attention,
                mlp,
                queries_and_keys,
            })
        };
        let products = config
            .modules()
            .chunk_by(|a, b| a.slot == b.slot)
            .map(product)
            .collect::<Result<_>>()?;
        let layers = (0..config.layers).map(norms).collect::<Result<_>>()?;
        let final_norm = vector("model.norm.weight".into(), config.hidden)?;
        Ok(Self {
            config,
            backend,
            embedding,
            products,
            layers,
            final_norm,
        })
    }
}
