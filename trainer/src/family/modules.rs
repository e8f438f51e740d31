//! The model's weights, as the checkpoint names them and as the decoder groups them.
//!
//! The checkpoint has seven linear *modules* in each decoder layer. The decoder joins those that
//! take the same input, so it multiplies by four *projections*.

use super::Config;

pub const MODULES_PER_LAYER: usize = 7;
const PROJECTIONS_PER_LAYER: usize = 4;

/// The projections of one decoder layer, in the order in which they run.
#[derive(Clone, Copy)]
pub enum ProjectionKind {
    Qkv,
    Output,
    GateUp,
    Down,
}

impl ProjectionKind {
    /// The index of this projection of `layer` among all the model's projections.
    pub fn index(self, layer: usize) -> usize {
        layer * PROJECTIONS_PER_LAYER + self as usize
    }
}

/// A linear layer as the checkpoint and PEFT know it.
#[derive(Clone, Debug)]
pub struct Module {
    /// Such as `model.layers.0.self_attn.q_proj`.
    pub path: String,
    pub inputs: usize,
    pub outputs: usize,
    pub bias: bool,
    /// The index of the projection that it is part of.
    pub projection: usize,
    /// The first of its outputs among those of the projection.
    pub offset: usize,
}

impl Module {
    pub const HEAD: &str = "lm_head";

    /// The end of the path, such as `q_proj`.
    pub fn name(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }
}

/// A tensor that the checkpoint must hold.
pub struct TensorSpec {
    pub name: String,
    pub shape: Vec<usize>,
}

impl Config {
    /// The index of the projection that gives the logits. It is the last.
    pub fn head_projection(&self) -> usize {
        self.layers * PROJECTIONS_PER_LAYER
    }

    /// Every linear layer, in the order of their projections.
    pub fn modules(&self) -> Vec<Module> {
        let mut modules: Vec<_> = (0..self.layers)
            .flat_map(|layer| self.layer_modules(layer))
            .collect();
        modules.push(Module {
            path: Module::HEAD.into(),
            inputs: self.hidden,
            outputs: self.vocabulary,
            bias: false,
            projection: self.head_projection(),
            offset: 0,
        });
        modules
    }

    fn layer_modules(&self, layer: usize) -> [Module; MODULES_PER_LAYER] {
        use ProjectionKind::{Down, GateUp, Output, Qkv};
        let module = |name: &str, kind: ProjectionKind, inputs, outputs, offset| Module {
            path: format!("model.layers.{layer}.{name}"),
            inputs,
            outputs,
            bias: match kind {
                Qkv => self.traits.qkv_bias,
                Output => self.traits.output_bias,
                GateUp | Down => self.traits.mlp_bias,
            },
            projection: kind.index(layer),
            offset,
        };
        let hidden = self.hidden;
        let intermediate = self.intermediate;
        let queries = self.heads.query_width();
        let keys = self.heads.keys * self.heads.size;
        [
            module("self_attn.q_proj", Qkv, hidden, queries, 0),
            module("self_attn.k_proj", Qkv, hidden, keys, queries),
            module("self_attn.v_proj", Qkv, hidden, keys, queries + keys),
            module("self_attn.o_proj", Output, queries, hidden, 0),
            module("mlp.gate_proj", GateUp, hidden, intermediate, 0),
            module("mlp.up_proj", GateUp, hidden, intermediate, intermediate),
            module("mlp.down_proj", Down, intermediate, hidden, 0),
        ]
    }

    /// Every tensor that the decoder reads.
    pub fn tensors(&self) -> Vec<TensorSpec> {
        let mut tensors = Vec::new();
        let mut add = |name: &str, shape: &[usize]| {
            tensors.push(TensorSpec {
                name: name.into(),
                shape: shape.into(),
            });
        };
        add("model.embed_tokens.weight", &[self.vocabulary, self.hidden]);
        for module in self.modules() {
            let path = &module.path;
            if self.tied_embeddings && path == Module::HEAD {
                continue;
            }
            add(&format!("{path}.weight"), &[module.outputs, module.inputs]);
            if module.bias {
                add(&format!("{path}.bias"), &[module.outputs]);
            }
        }
        for layer in 0..self.layers {
            let name = |norm| format!("model.layers.{layer}.{norm}.weight");
            add(&name("input_layernorm"), &[self.hidden]);
            add(&name("post_attention_layernorm"), &[self.hidden]);
            if self.traits.qk_norm {
                add(&name("self_attn.q_norm"), &[self.heads.size]);
                add(&name("self_attn.k_norm"), &[self.heads.size]);
            }
        }
        add("model.norm.weight", &[self.hidden]);
        tensors
    }

    /// The number of weights in the matrices, which hold nearly all of the model's weights.
    pub fn parameters(&self) -> usize {
        let mut count = 0;
        for module in self.modules() {
            count += module.inputs * module.outputs;
        }
        if !self.tied_embeddings {
            count += self.vocabulary * self.hidden;
        }
        count
    }
}
