//! `[search.evo2]`. The paper gives no constants, so the defaults are those of its reproduction.

use coevo_core::Result;
use coevo_core::service::trainer::Optimiser;
use serde::{Deserialize, Serialize};

use crate::settings::Table;

const MAX_GROUP: u64 = 4096;
const MAX_PENALTY: f64 = 1000.0;
const MAX_LORA_RANK: u64 = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Unset, it is `published` where the policy is trained, and else `best`.
    pub parents: Option<Parents>,
    /// Whether to leave out the descriptions and reflections that cannot lead to a better harness.
    /// Unset, they are left out unless the policy is trained.
    pub frugal: Option<bool>,
    /// How often the root is the parent, with `parents = "published"`.
    pub root_share: f64,
    /// Free edits made before SFT.
    pub collect: u64,
    /// Proposer samples in a group.
    pub group: u64,
    /// Reflector samples in a group: `group` when unset. 0 turns the Reflector off.
    pub reflections: Option<u64>,
    /// Groups of each role in a step. Each has a parent of its own.
    pub groups: u64,
    /// Steps in a round, which share one frozen counterpart.
    pub steps: u64,
    /// How many of the library's best strategies the Reflector is offered.
    pub strategies: usize,

    pub train: Train,
    pub sft_steps: usize,
    /// What an invalid edit or reflection loses.
    pub invalid_penalty: f64,
    /// How much of a fall in score counts against a valid sample in training.
    pub harm_weight: f64,
    /// Whether an advantage is divided by the standard deviation of its group's rewards.
    pub normalize_advantages: bool,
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

/// How a parent is drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Parents {
    /// The root, or a node of any depth whose value is far from 0.5.
    Published,
    /// The best node or a stepping stone from it, which climbs sooner on a small budget.
    Best,
}

/// The stages that train the policy.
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
            parents: None,
            frugal: None,
            root_share: 0.2,
            collect: 2,
            group: 2,
            reflections: None,
            groups: 1,
            steps: 2,
            strategies: 3,
            train: Train::Both,
            sft_steps: 2,
            invalid_penalty: 1.0,
            harm_weight: 1.0,
            normalize_advantages: false,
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
    pub(super) fn check(&self) -> Result<()> {
        let table = Table("search.evo2");
        table.require_share("root_share", self.root_share)?;
        table.require_count("group", self.group, MAX_GROUP)?;
        let fits = self.reflector_group() <= MAX_GROUP;
        table.require("reflections", fits, &format!("at most {MAX_GROUP}"))?;
        table.require_count("groups", self.groups, MAX_GROUP)?;
        let is_penalty = (0.0..=MAX_PENALTY).contains(&self.invalid_penalty);
        let expected = format!("between 0 and {MAX_PENALTY}");
        table.require("invalid_penalty", is_penalty, &expected)?;
        table.require_share("harm_weight", self.harm_weight)?;
        table.require_nonzero("steps", self.steps)?;
        table.require_nonzero("sentence_tokens", self.sentence_tokens.into())?;
        table.require_positive("learning_rate", self.learning_rate)?;
        table.require_positive("gradient_clip", self.gradient_clip)?;
        table.require_count("lora_rank", self.lora_rank as u64, MAX_LORA_RANK)?;
        table.require_positive("lora_alpha", self.lora_alpha.unwrap_or(1.0))?;
        let has_targets = !self.lora_targets.is_empty();
        table.require("lora_targets", has_targets, "a list of at least one layer")?;
        let variables = ["actions", "strategies"];
        table.require_template("reflect_prompt", &self.reflect_prompt, &variables)?;
        table.require_template("directive_prefill", &self.directive_prefill, &[])?;
        table.require_template("describe_prompt", &self.describe_prompt, &[])
    }

    pub(super) fn parents(&self, is_trained: bool) -> Parents {
        match self.parents {
            Some(parents) => parents,
            None if is_trained => Parents::Published,
            None => Parents::Best,
        }
    }

    pub(super) fn is_frugal(&self, is_trained: bool) -> bool {
        self.frugal.unwrap_or(!is_trained)
    }

    pub(super) fn invalid_reward(&self) -> f64 {
        // Negating a penalty of 0 would give a reward that prints as -0.
        0.0 - self.invalid_penalty
    }

    /// The Reflector's samples in a group.
    pub(super) fn reflector_group(&self) -> u64 {
        self.reflections.unwrap_or(self.group)
    }

    pub(super) fn has_reflector(&self) -> bool {
        self.reflector_group() > 0
    }

    pub(super) fn optimiser(&self) -> Optimiser {
        Optimiser {
            learning_rate: self.learning_rate,
            betas: (0.9, 0.999),
            weight_decay: 0.0,
            clip: self.gradient_clip,
        }
    }

    /// The schedule, in lines for `--dry-run`.
    pub(super) fn describe(&self, trainable: bool) -> Vec<String> {
        let sft = trainable && self.train.sft();
        let grpo = trainable && self.train.grpo();
        let mut lines = vec![match self.parents(sft || grpo) {
            Parents::Published => "draw parents from the whole tree, as published".into(),
            Parents::Best => "build on the best harness".into(),
        }];
        lines.push(format!("collect {} edits", self.collect));
        if sft {
            let steps = self.sft_steps;
            lines.push(format!("take {steps} SFT steps on those that did no harm"));
        }
        lines.push(format!(
            "then rounds of {} steps, each with {} edits and {} reflections",
            self.steps,
            self.group,
            self.reflector_group()
        ));
        if self.groups > 1 {
            let groups = self.groups;
            lines.push(format!("do that for {groups} parents in each step"));
        }
        if grpo {
            lines.push("end each step with one GRPO update".into());
        }
        if sft || grpo {
            lines.push(format!(
                "train LoRA of rank {} on {}, with AdamW at {}",
                self.lora_rank,
                self.lora_targets.join(", "),
                self.learning_rate
            ));
        }
        lines
    }
}
