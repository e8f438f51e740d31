//! Training a policy, on this machine or on a server.
//!
//! An [`Adapter`] never changes: a step returns a new one. So a frozen counterpart is just an
//! earlier adapter, and a step that the journal holds need not be taken again.

use std::path::Path;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::model::Sampled;
use crate::Result;
use crate::abi::{Message, ToolSpec};

#[async_trait]
pub trait Trainer: Send + Sync {
    /// The first adapter: the one that the model's settings name, or else one that changes nothing.
    async fn start(&self, lora: &Lora, seed: u64) -> Result<Adapter>;

    /// The tokens and log-probabilities, at temperature 1, of each turn's `text`.
    async fn score(&self, adapter: Option<&Adapter>, turns: &[Turn]) -> Result<Vec<Sampled>>;

    /// Takes one optimiser step, and has the new adapter stored before it returns. When no sample
    /// carries a signal, the optimiser is not called and the report names the same adapter.
    async fn step(&self, step: &Step) -> Result<StepReport>;

    /// Deletes an adapter that the run will not use again, if it is still there.
    async fn release(&self, adapter: &Adapter) -> Result<()>;

    /// Writes `adapter` into `folder`, in PEFT's format if its weights can be had.
    async fn export(&self, adapter: &Adapter, folder: &Path) -> Result<()>;

    /// The name under which a server keeps `adapter`, if one does.
    fn remote_state(&self, _adapter: &Adapter) -> Result<Option<String>> {
        Ok(None)
    }
}

/// How a model on a Tinker-API server is reached. It holds a key, and so has neither `Debug` nor
/// `Serialize`.
pub struct TrainingServer {
    /// The name that the server knows the model by.
    pub model: String,
    /// It holds no credential.
    pub base_url: String,
    /// Whether the server is on this machine, where no proxy may be used.
    pub is_loopback: bool,
    /// An error where a key is needed and missing. That matters only once the model is called.
    pub key: Result<Option<String>>,
    /// The most requests in flight.
    pub concurrency: usize,
    /// The seconds for which an outage is waited out.
    pub patience: f64,
    /// The seconds for which a server that is there may finish no request.
    pub timeout: f64,
}

/// Names LoRA weights and their optimiser's state. It is a hash of both, or of the step that made
/// them where a server keeps them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Adapter(pub String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lora {
    pub rank: usize,
    /// The update is scaled by `alpha / rank`.
    pub alpha: f64,
    /// Linear layers by their checkpoint names, such as `q_proj`, or `all-linear`.
    pub targets: Vec<String>,
}

/// AdamW, after clipping the gradient's norm.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Optimiser {
    pub learning_rate: f64,
    pub betas: (f64, f64),
    pub weight_decay: f64,
    pub clip: f64,
}

/// Text that the policy wrote, or should have written, after a prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub messages: Vec<Message>,
    /// The functions that the prompt offered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    /// The start of the reply, which carries no loss.
    pub prefill: String,
    pub text: String,
    /// Whether the end-of-turn token follows `text`. Read only when `sampled` is unset.
    pub ended: bool,
    /// The tokens as they were drawn. Unset, `text` is tokenised and every ratio is 1.
    pub sampled: Option<Sampled>,
}

/// One trajectory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub turns: Vec<Turn>,
    /// Supervised steps ignore it.
    pub advantage: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Objective {
    /// Each sample's mean negative log-likelihood, averaged over a group and then over groups.
    Supervised,
    /// `-min(q·A, clip(q, 1 - low, 1 + high)·A)` for each token, where `q` is the probability
    /// ratio.
    Clipped {
        low: f64,
        high: f64,
        average: Average,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Average {
    /// Sum a sample's tokens and divide by this length; average over a group, then over groups.
    FixedLength(u32),
    /// The mean over every token of the step.
    Tokens,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub adapter: Adapter,
    pub objective: Objective,
    pub optimiser: Optimiser,
    /// Truncated samples are already left out. An empty group does not count in an average.
    pub groups: Vec<Vec<Sample>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepReport {
    pub adapter: Adapter,
    pub loss: f64,
    /// Before clipping. Like the entropy, it is NaN where a server does not report it.
    pub gradient_norm: f64,
    /// The policy's mean entropy over the tokens that carry a loss, in nats.
    pub entropy: f64,
    pub tokens: u64,
    /// Whether the optimiser was called.
    pub updated: bool,
    /// Whether any LoRA weight differs afterwards.
    pub parameters_changed: bool,
}
