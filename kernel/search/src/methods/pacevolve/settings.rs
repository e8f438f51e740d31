//! `[search.pacevolve]`. The defaults are the published ones.

use coevo_core::Result;
use coevo_core::service::trainer::Optimiser;
use serde::{Deserialize, Serialize};

use crate::settings::Table;

/// The upper limit of every setting that is a count.
const MAX_COUNT: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Rollouts in a step, which make one group.
    pub group: u64,
    pub islands: usize,
    /// An island's best harnesses, of which `tournament` contend to be a parent.
    pub elites: usize,
    pub tournament: usize,
    /// Turns that the implementer gets to write a harness that loads.
    pub compile_attempts: u32,
    /// Times that it may write one that then fails when it runs.
    pub evaluation_attempts: u32,

    /// Ideas that the advisor proposes in a rollout.
    pub ideas: usize,
    /// The size above which a pool is consolidated.
    pub pool: usize,
    /// Experiments after which an idea's history is summarised.
    pub summarise_every: usize,

    /// The share of an island's momentum that survives an iteration.
    pub momentum_decay: f64,
    pub momentum_threshold: f64,
    /// Iterations that must pass on an island before, and between, interventions.
    pub patience: u64,
    /// Iterations for which a restored snapshot is followed.
    pub backtrack_iterations: u64,
    /// How strongly a backtrack prefers old snapshots.
    pub backtrack_power: f64,

    /// The score that earns no reward: the initial one when unset.
    pub floor: Option<f64>,
    /// The score that earns the full reward: the best of `verifier.range` when unset.
    pub target: Option<f64>,
    pub reward_exponent: f64,

    pub objective: Estimator,
    /// The size of the subsets whose best reward SLOO credits.
    pub k: usize,
    /// How far the weights of `entropic` are from uniform, in nats.
    pub entropic_kl: f64,
    pub train_on: TrainOn,
    pub clip_low: f64,
    pub clip_high: f64,
    pub learning_rate: f64,
    pub weight_decay: f64,
    pub gradient_clip: f64,
    pub lora_rank: usize,
    /// The rank when unset, which is a scale of 1.
    pub lora_alpha: Option<f64>,
    pub lora_targets: Vec<String>,

    /// A template for the request for ideas.
    pub ideas_prompt: Option<String>,
    /// A template for the start of a local advisor's idea.
    pub idea_prefill: Option<String>,
    /// A template for the request to select an experiment.
    pub select_prompt: Option<String>,
    /// A template for the start of a local advisor's experiment.
    pub experiment_prefill: Option<String>,
    /// The token limit of a local advisor's idea, experiment or summary.
    pub sentence_tokens: u32,
}

/// How a group's rewards become advantages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Estimator {
    /// From `grpo` at the first step to `max-at-k` at the last.
    PhaseAdaptive,
    Grpo,
    Entropic,
    MaxAtK,
    None,
}

/// The advisor's replies that carry a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrainOn {
    All,
    Selection,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            group: 8,
            islands: 2,
            elites: 4,
            tournament: 2,
            compile_attempts: 3,
            evaluation_attempts: 2,
            ideas: 3,
            pool: 5,
            summarise_every: 20,
            momentum_decay: 0.85,
            momentum_threshold: 0.001,
            patience: 15,
            backtrack_iterations: 5,
            backtrack_power: 1.5,
            floor: None,
            target: None,
            reward_exponent: 1.0,
            objective: Estimator::PhaseAdaptive,
            k: 4,
            entropic_kl: std::f64::consts::LN_2,
            train_on: TrainOn::All,
            clip_low: 0.2,
            clip_high: 0.28,
            learning_rate: 1e-6,
            weight_decay: 0.1,
            gradient_clip: 1.0,
            lora_rank: 8,
            lora_alpha: None,
            lora_targets: vec!["all-linear".into()],
            ideas_prompt: None,
            idea_prefill: None,
            select_prompt: None,
            experiment_prefill: None,
            sentence_tokens: 96,
        }
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        let table = Table("search.pacevolve");
        let counts = [
            ("group", self.group),
            ("islands", self.islands as u64),
            ("elites", self.elites as u64),
            ("tournament", self.tournament as u64),
            ("compile_attempts", self.compile_attempts.into()),
            ("evaluation_attempts", self.evaluation_attempts.into()),
            ("ideas", self.ideas as u64),
            ("pool", self.pool as u64),
            ("summarise_every", self.summarise_every as u64),
            ("backtrack_iterations", self.backtrack_iterations),
            ("lora_rank", self.lora_rank as u64),
            ("sentence_tokens", self.sentence_tokens.into()),
        ];
        for (key, count) in counts {
            table.require_count(key, count, MAX_COUNT)?;
        }
        table.require_positive("reward_exponent", self.reward_exponent)?;
        table.require_positive("entropic_kl", self.entropic_kl)?;
        table.require_positive("learning_rate", self.learning_rate)?;
        table.require_positive("gradient_clip", self.gradient_clip)?;
        table.require_positive("lora_alpha", self.lora_alpha.unwrap_or(1.0))?;
        table.require_share("momentum_decay", self.momentum_decay)?;
        table.require_share("momentum_threshold", self.momentum_threshold)?;
        table.require_share("clip_low", self.clip_low)?;
        table.require_share("clip_high", self.clip_high)?;
        table.require_share("weight_decay", self.weight_decay)?;
        let is_power = (0.0..=100.0).contains(&self.backtrack_power);
        table.require("backtrack_power", is_power, "between 0 and 100")?;
        table.require("k", self.k >= 2, "at least 2")?;
        table.require_finite("floor", self.floor)?;
        table.require_finite("target", self.target)?;
        let has_targets = !self.lora_targets.is_empty();
        table.require("lora_targets", has_targets, "a list of at least one layer")?;
        table.require_template("ideas_prompt", &self.ideas_prompt, &["pool", "count"])?;
        table.require_template("idea_prefill", &self.idea_prefill, &["pool", "count"])?;
        table.require_template("select_prompt", &self.select_prompt, &["pool"])?;
        let variables = ["pool", "idea"];
        table.require_template("experiment_prefill", &self.experiment_prefill, &variables)
    }

    pub(super) fn optimiser(&self) -> Optimiser {
        Optimiser {
            learning_rate: self.learning_rate,
            betas: (0.9, 0.98),
            weight_decay: self.weight_decay,
            clip: self.gradient_clip,
        }
    }

    /// A step, in lines for `--dry-run`.
    pub(super) fn describe(&self, trainable: bool) -> Vec<String> {
        let Self {
            group,
            islands,
            ideas,
            learning_rate,
            lora_rank,
            ..
        } = self;
        let mut lines = vec![
            format!("steps of {group} rollouts on {islands} island(s)"),
            format!(
                "in each, the policy proposes {ideas} ideas and selects one experiment for the \
                 implementer to code"
            ),
        ];
        if trainable && self.objective != Estimator::None {
            let objective = serde_json::json!(self.objective);
            lines.push(format!(
                "end each step with one update of the policy, by the objective {objective}"
            ));
            lines.push(format!(
                "train LoRA of rank {lora_rank}, with AdamW at {learning_rate}"
            ));
        }
        lines
    }
}
