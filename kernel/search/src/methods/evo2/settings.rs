//! `[search.evo2]`. The defaults are the published ones.

use coevo_core::Result;
use coevo_core::service::trainer::{Lora, Optimiser};
use serde::{Deserialize, Serialize};

use crate::prompt;
use crate::settings::require;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub parents: Parents,
    /// How often the root is the parent, with `parents = "published"`.
    pub root_share: f64,
    /// Free edits made before SFT.
    pub collect: u64,
    /// Proposer samples in a step.
    pub group: u64,
    /// Reflector samples in a step: `group` when unset. 0 turns the Reflector off.
    pub reflections: Option<u64>,
    /// Steps in a round, which share one frozen counterpart.
    pub steps: u64,
    /// How many of the library's best strategies the Reflector is offered.
    pub strategies: usize,

    pub train: Train,
    pub sft_steps: usize,
    pub learning_rate: f64,
    pub gradient_clip: f64,
    pub lora_rank: usize,
    /// The rank when unset, which is a scale of 1.
    pub lora_alpha: Option<f64>,
    pub lora_targets: Vec<String>,

    /// A template for the Reflector's prompt.
    pub reflect_prompt: Option<String>,
    /// A template for the start of a local policy's directive.
    pub directive_prefill: Option<String>,
    /// A template for the request to describe a harness.
    pub describe_prompt: Option<String>,
    /// The token limit of a local policy's directive or description.
    pub sentence_tokens: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Parents {
    /// The root, or a node of any depth whose value is far from 0.5.
    Published,
    /// The best node, which climbs sooner on a small budget.
    Best,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Train {
    Both,
    Sft,
    Grpo,
    None,
}

impl Train {
    pub(super) fn sft(self) -> bool {
        matches!(self, Self::Both | Self::Sft)
    }

    pub(super) fn grpo(self) -> bool {
        matches!(self, Self::Both | Self::Grpo)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            parents: Parents::Published,
            root_share: 0.2,
            collect: 2,
            group: 2,
            reflections: None,
            steps: 2,
            strategies: 3,
            train: Train::Both,
            sft_steps: 2,
            learning_rate: 3e-5,
            gradient_clip: 1.0,
            lora_rank: 8,
            lora_alpha: None,
            lora_targets: vec!["q_proj".into(), "v_proj".into()],
            reflect_prompt: None,
            directive_prefill: None,
            describe_prompt: None,
            sentence_tokens: 96,
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<()> {
        let positive = |value: f64| value.is_finite() && value > 0.0;
        require(
            (0.0..=1.0).contains(&self.root_share),
            "evo2.root_share",
            "between 0 and 1",
        )?;
        require(
            (1..=4096).contains(&self.group),
            "evo2.group",
            "between 1 and 4096",
        )?;
        require(
            self.reflections.is_none_or(|count| count <= 4096),
            "evo2.reflections",
            "at most 4096",
        )?;
        require(self.steps > 0, "evo2.steps", "at least 1")?;
        require(
            self.sentence_tokens > 0,
            "evo2.sentence_tokens",
            "at least 1",
        )?;
        require(
            positive(self.learning_rate),
            "evo2.learning_rate",
            "above 0",
        )?;
        require(
            positive(self.gradient_clip),
            "evo2.gradient_clip",
            "above 0",
        )?;
        require(
            (1..=1024).contains(&self.lora_rank),
            "evo2.lora_rank",
            "between 1 and 1024",
        )?;
        require(
            self.lora_alpha.is_none_or(positive),
            "evo2.lora_alpha",
            "above 0",
        )?;
        require(
            !self.lora_targets.is_empty(),
            "evo2.lora_targets",
            "a list of at least one layer",
        )?;
        prompt::check(
            "evo2.reflect_prompt",
            self.reflect_prompt.as_deref(),
            &["actions", "strategies"],
        )?;
        prompt::check(
            "evo2.directive_prefill",
            self.directive_prefill.as_deref(),
            &[],
        )?;
        prompt::check("evo2.describe_prompt", self.describe_prompt.as_deref(), &[])
    }

    pub(crate) fn lora(&self) -> Option<Lora> {
        let (rank, targets) = (self.lora_rank, self.lora_targets.clone());
        (self.train != Train::None).then(|| Lora {
            rank,
            alpha: self.lora_alpha.unwrap_or(rank as f64),
            targets,
        })
    }

    pub(super) fn optimiser(&self) -> Optimiser {
        Optimiser {
            learning_rate: self.learning_rate,
            betas: (0.9, 0.999),
            weight_decay: 0.0,
            clip: self.gradient_clip,
        }
    }

    pub(crate) fn plan(&self, trainable: bool) -> Vec<String> {
        let Self {
            collect,
            group,
            steps,
            sft_steps,
            learning_rate,
            lora_rank,
            ..
        } = self;
        let reflections = self.reflections.unwrap_or(*group);
        let targets = self.lora_targets.join(", ");
        let (sft, grpo) = (
            trainable && self.train.sft(),
            trainable && self.train.grpo(),
        );
        let lines = [
            (
                true,
                format!(
                    "collect {collect} edits, and describe the results for the strategy library"
                ),
            ),
            (
                sft,
                format!("take {sft_steps} SFT steps on those that did no harm"),
            ),
            (
                true,
                format!(
                    "then rounds of {steps} steps, each with {group} edits and {reflections} reflections"
                ),
            ),
            (grpo, "end each step with one GRPO update".into()),
            (
                sft || grpo,
                format!(
                    "train LoRA of rank {lora_rank} on {targets}, with AdamW at {learning_rate}"
                ),
            ),
        ];
        lines
            .into_iter()
            .filter_map(|(applies, line)| applies.then_some(line))
            .collect()
    }
}
