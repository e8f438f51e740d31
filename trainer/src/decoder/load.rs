//! Reading a decoder from safetensors files.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use candle_core::Tensor;
use candle_core::safetensors::MmapedSafetensors;
use coevo_core::Result;
use safetensors::Dtype;

use super::{Decoder, LayerNorms, Projection};
use crate::backend::{Backend, Linear, Pool, Precision};
use crate::checkpoint::headers::{check_weights, unusable};
use crate::failed;
use crate::family::{Config, Module};
use crate::memory::Plan;

impl Decoder {
    /// Without a `precision`, no weight is rounded: `bf16` stays, and other types become `f32`.
    pub fn load(
        config: Config,
        files: &[PathBuf],
        backend: Box<dyn Backend>,
        precision: Option<Precision>,
    ) -> Result<Self> {
        check_weights(files, &config)?;
        #[allow(unsafe_code)]
        // SAFETY: the files are only read, and unmapped when this function returns. As in every
        // loader of this format, another process must not cut them short meanwhile.
        let shards = unsafe { MmapedSafetensors::multi(files) }.map_err(unusable)?;
        let precision = precision.unwrap_or_else(|| lossless_precision(&shards));
        tracing::info!(
            parameters = config.parameters(),
            layers = config.layers,
            ?precision,
            "reading the weights"
        );
        let loader = Loader {
            shards,
            backend: &*backend,
            precision,
        };

        let embedding = loader.linear(loader.tensor("model.embed_tokens.weight")?)?;
        let mut projections = Vec::new();
        let modules = config.modules();
        for modules in modules.chunk_by(|a, b| a.projection == b.projection) {
            if config.tied_embeddings && modules[0].path == Module::HEAD {
                projections.push(Projection {
                    weight: embedding.clone(),
                    bias: None,
                });
            } else {
                projections.push(loader.projection(modules)?);
            }
        }
        let norms = (0..config.layers)
            .map(|layer| loader.layer_norms(&config, layer))
            .collect::<Result<_>>()?;
        let final_norm = loader.vector("model.norm.weight")?;

        let activation_type = backend.activation_type(precision);
        let memory = backend.memory().map_err(failed)?;
        let plan = Plan::new(&config, precision, activation_type, memory);
        tracing::debug!(?memory, ?plan, "planned the sizes of passes");
        let mut pool = None;
        if backend.uses_pool() {
            let allocated = Pool::new(&config, plan.pool_slots, activation_type, backend.device());
            pool = Some(allocated.map_err(failed)?);
        }
        Ok(Self {
            config,
            backend,
            precision,
            plan: Mutex::new(plan),
            pool,
            embedding,
            projections,
            norms,
            final_norm,
        })
    }
}

/// The smallest precision that holds every matrix of the checkpoint exactly.
fn lossless_precision(shards: &MmapedSafetensors) -> Precision {
    for (_, tensor) in shards.tensors() {
        let is_matrix = tensor.shape().len() >= 2;
        if is_matrix && tensor.dtype() != Dtype::BF16 {
            return Precision::F32;
        }
    }
    Precision::Bf16
}

struct Loader<'a> {
    shards: MmapedSafetensors,
    backend: &'a dyn Backend,
    precision: Precision,
}

impl Loader<'_> {
    /// Reads a tensor straight to the device.
    fn tensor(&self, name: &str) -> Result<Tensor> {
        let device = self.backend.device();
        self.shards.load(name, device).map_err(failed)
    }

    /// Reads a bias or a norm's weights. These are held in the type of the activations.
    fn vector(&self, name: &str) -> Result<Tensor> {
        let activation_type = self.backend.activation_type(self.precision);
        let vector = self.tensor(name)?;
        vector.to_dtype(activation_type).map_err(failed)
    }

    fn linear(&self, weight: Tensor) -> Result<Arc<dyn Linear>> {
        self.backend.linear(&weight, self.precision).map_err(failed)
    }

    /// Joins `modules`, which take the same input, along their outputs.
    fn projection(&self, modules: &[Module]) -> Result<Projection> {
        let mut weights = Vec::new();
        let mut biases = Vec::new();
        for module in modules {
            let path = &module.path;
            if module.bias {
                biases.push(self.vector(&format!("{path}.bias"))?);
            }
            weights.push(self.tensor(&format!("{path}.weight"))?);
        }
        let join = |parts: Vec<Tensor>| Tensor::cat(&parts, 0).map_err(failed);
        let bias = if biases.is_empty() {
            None
        } else {
            Some(join(biases)?)
        };
        Ok(Projection {
            weight: self.linear(join(weights)?)?,
            bias,
        })
    }

    fn layer_norms(&self, config: &Config, layer: usize) -> Result<LayerNorms> {
        let norm = |name| self.vector(&format!("model.layers.{layer}.{name}.weight"));
        let mut qk = None;
        if config.traits.qk_norm {
            qk = Some([norm("self_attn.q_norm")?, norm("self_attn.k_norm")?]);
        }
        Ok(LayerNorms {
            attention: norm("input_layernorm")?,
            mlp: norm("post_attention_layernorm")?,
            qk,
        })
    }
}
