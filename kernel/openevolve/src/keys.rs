//! Every key of OpenEvolve 0.4's configuration, and what the importer does with it.

use serde_json::Value;

use self::ValueType::{
    Bins, Count, Flag, Integer, Mapping, Number, Numbers, OptionalTexts, Text, Texts,
};

pub const SECTIONS: [&str; 5] = ["llm", "prompt", "database", "evaluator", "evolution_trace"];
/// The list of models. Its entries take the keys of `llm` that describe one model.
pub const MODELS: &str = "llm.models";

#[derive(Clone, Copy)]
pub enum ValueType {
    Flag,
    Count,
    Integer,
    Number,
    Text,
    Numbers,
    Texts,
    /// A list of which each entry is text or null.
    OptionalTexts,
    Mapping,
    /// A count, or a mapping with one for each feature.
    Bins,
}

impl ValueType {
    pub fn admits(self, value: &Value) -> bool {
        match self {
            Flag => value.is_boolean(),
            Count => value.as_i64().is_some_and(|count| count >= 0),
            Integer => value.is_i64(),
            Number => value.is_number(),
            Text => value.is_string(),
            Numbers => value
                .as_array()
                .is_some_and(|list| list.iter().all(Value::is_number)),
            Texts => value
                .as_array()
                .is_some_and(|list| list.iter().all(Value::is_string)),
            OptionalTexts => value
                .as_array()
                .is_some_and(|list| list.iter().all(|it| it.is_string() || it.is_null())),
            Mapping => value.is_object(),
            Bins => match value.as_object() {
                Some(by_feature) => by_feature.values().all(|bins| Count.admits(bins)),
                None => Count.admits(value),
            },
        }
    }

    /// What an error says that a value must be.
    pub fn description(self) -> &'static str {
        match self {
            Flag => "true or false",
            Count => "a whole number, 0 or more",
            Integer => "a whole number",
            Number => "a number",
            Text => "text",
            Numbers => "a list of numbers",
            Texts => "a list of names",
            OptionalTexts => "a list with text or null for each island",
            Mapping => "a mapping",
            Bins => "a count, or one for each feature",
        }
    }
}

/// A key whose value is a setting of the task as it stands.
pub struct DirectKey {
    pub key: &'static str,
    value_type: ValueType,
    pub setting: &'static str,
}

const fn direct(key: &'static str, value_type: ValueType, setting: &'static str) -> DirectKey {
    DirectKey {
        key,
        value_type,
        setting,
    }
}

// One key to a line reads as a table.
#[rustfmt::skip]
pub const DIRECT: &[DirectKey] = &[
    direct("max_iterations", Count, "search.budget"),
    direct("max_code_length", Count, "search.max_file_bytes"),
    direct("enforce_evolve_blocks", Flag, "search.enforce_blocks"),
    direct("prompt.num_top_programs", Count, "search.openevolve.top_programs"),
    direct("prompt.num_diverse_programs", Count, "search.openevolve.inspirations"),
    direct("database.population_size", Count, "search.openevolve.population"),
    direct("database.archive_size", Count, "search.openevolve.archive"),
    direct("database.num_islands", Count, "search.openevolve.islands"),
    direct("database.elite_selection_ratio", Number, "search.openevolve.elite_share"),
    direct("database.exploration_ratio", Number, "search.openevolve.exploration"),
    direct("database.exploitation_ratio", Number, "search.openevolve.exploitation"),
    direct("database.feature_dimensions", Texts, "search.openevolve.features"),
    direct("database.diversity_reference_size", Count, "search.openevolve.references"),
    direct("database.migration_interval", Count, "search.openevolve.migration_interval"),
    direct("database.migration_rate", Number, "search.openevolve.migration_rate"),
    direct("evaluator.timeout", Number, "limits.seconds"),
    direct("evaluator.max_retries", Count, "verifier.options.retries"),
    direct("evaluator.cascade_evaluation", Flag, "verifier.options.cascade"),
    direct("evaluator.cascade_thresholds", Numbers, "verifier.options.thresholds"),
    direct("evaluator.parallel_evaluations", Count, "search.batch"),
];

/// The keys that settings are computed from.
const TRANSLATED: &[(&str, ValueType)] = &[
    ("random_seed", Count),
    ("language", Text),
    ("file_suffix", Text),
    ("diff_based_evolution", Flag),
    ("full_rewrite_probability", Number),
    ("early_stopping_patience", Integer),
    ("convergence_threshold", Number),
    ("early_stopping_metric", Text),
    ("llm.primary_model", Text),
    ("llm.primary_model_weight", Number),
    ("llm.secondary_model", Text),
    ("llm.secondary_model_weight", Number),
    ("llm.name", Text),
    ("llm.weight", Number),
    ("llm.provider", Text),
    ("llm.api_base", Text),
    ("llm.api_key", Text),
    ("llm.temperature", Number),
    ("llm.top_p", Number),
    ("llm.max_tokens", Count),
    ("llm.timeout", Number),
    ("llm.retries", Count),
    ("llm.reasoning_effort", Text),
    ("llm.system_message", Text),
    ("prompt.system_message", Text),
    ("prompt.island_system_messages", OptionalTexts),
    ("prompt.template_dir", Text),
    ("prompt.include_artifacts", Flag),
    ("prompt.max_artifact_bytes", Count),
    ("database.feature_bins", Bins),
    ("database.island_initial_programs", OptionalTexts),
    ("evaluator.evaluator_args", Mapping),
    ("evaluator.enable_artifacts", Flag),
    ("evaluator.memory_limit_mb", Count),
];

/// Keys that coevo does not act on, for one reason.
struct IgnoredKeys {
    reason: &'static str,
    keys: &'static [&'static str],
}

const IGNORED: &[IgnoredKeys] = &[
    IgnoredKeys {
        reason: "every step is stored in run.db as it happens",
        keys: &[
            "checkpoint_interval",
            "checkpoint_on_improvement",
            "log_level",
            "logger_prefix",
            "log_dir",
            "database.db_path",
            "database.in_memory",
            "database.log_prompts",
            "database.artifacts_base_path",
            "database.artifact_size_threshold",
            "database.cleanup_old_artifacts",
            "database.artifact_retention_days",
            "database.max_snapshot_artifacts",
            "evaluator.max_artifact_storage",
            "evolution_trace.enabled",
            "evolution_trace.format",
            "evolution_trace.include_code",
            "evolution_trace.include_prompts",
            "evolution_trace.include_failures",
            "evolution_trace.output_path",
            "evolution_trace.buffer_size",
            "evolution_trace.compress",
        ],
    },
    IgnoredKeys {
        reason: "each evaluation has a fresh sandbox on this machine",
        keys: &[
            "max_tasks_per_child",
            "evaluator.cpu_limit",
            "evaluator.distributed",
        ],
    },
    IgnoredKeys {
        reason: "coevo has its own wording and reads edits its own way",
        keys: &[
            "diff_pattern",
            "prompt.use_template_stochasticity",
            "prompt.template_variations",
            "prompt.use_meta_prompting",
            "prompt.meta_prompt_weight",
            "prompt.artifact_security_filter",
            "prompt.suggest_simplification_after_chars",
            "prompt.include_changes_under_chars",
            "prompt.concise_implementation_max_lines",
            "prompt.comprehensive_implementation_min_lines",
            "prompt.diff_summary_max_line_len",
            "prompt.diff_summary_max_lines",
            "prompt.code_length_threshold",
            "prompt.programs_as_changes_description",
            "prompt.system_message_changes_description",
            "prompt.initial_changes_description",
        ],
    },
    IgnoredKeys {
        reason: "only the evaluator's metrics make the score",
        keys: &[
            "evaluator.use_llm_feedback",
            "evaluator.llm_feedback_weight",
            "llm.evaluator_models",
            "prompt.evaluator_system_message",
        ],
    },
    IgnoredKeys {
        reason: "only exact duplicates are rejected",
        keys: &[
            "database.embedding_model",
            "database.embedding_api_base",
            "database.similarity_threshold",
            "database.novelty_llm",
            "database.diversity_metric",
        ],
    },
    IgnoredKeys {
        reason: "the top-level `random_seed` fixes every draw",
        keys: &["database.random_seed", "llm.random_seed"],
    },
    IgnoredKeys {
        reason: "models are reached over HTTP, with backoff",
        keys: &[
            "llm.retry_delay",
            "llm.init_client",
            "llm.manual_mode",
            "llm._manual_queue_dir",
            "llm.max_budget_usd",
            "llm.max_ai_credits",
            "llm.allow_all_tools",
        ],
    },
    // Published configurations have these. Each is so near a real key that it would otherwise be
    // refused as a misspelling.
    IgnoredKeys {
        reason: NOT_OPENEVOLVES,
        keys: &[
            "allow_full_rewrites",
            "parallel_evaluations",
            "max_program_length",
            "checkpoints",
            "evaluation",
            "evolution",
        ],
    },
];

/// Why a top-level key that OpenEvolve does not know has no effect.
pub const NOT_OPENEVOLVES: &str = "OpenEvolve 0.4 does not read that either";

/// The keys that coevo acts on, with their types.
fn typed_keys() -> impl Iterator<Item = (&'static str, ValueType)> {
    let direct = DIRECT.iter().map(|direct| (direct.key, direct.value_type));
    direct.chain(TRANSLATED.iter().copied())
}

/// The type of `key`, if coevo acts on it.
pub fn type_of(key: &str) -> Option<ValueType> {
    let (_, value_type) = typed_keys().find(|(known, _)| *known == key)?;
    Some(value_type)
}

pub fn why_ignored(key: &str) -> Option<&'static str> {
    let group = IGNORED.iter().find(|group| group.keys.contains(&key))?;
    Some(group.reason)
}

/// Every key that OpenEvolve reads.
pub fn all() -> impl Iterator<Item = &'static str> {
    let acted_on = typed_keys().map(|(key, _)| key);
    let ignored = IGNORED
        .iter()
        .filter(|group| group.reason != NOT_OPENEVOLVES)
        .flat_map(|group| group.keys.iter().copied());
    acted_on.chain(ignored).chain(SECTIONS).chain([MODELS])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_says_what_becomes_of_every_key() {
        let manual = include_str!("../../../docs/openevolve.md");
        for key in super::all().filter(|key| !key.starts_with("evolution_trace.")) {
            let name = key.rsplit('.').next().unwrap();
            assert!(
                manual.contains(&format!("`{name}`")) || manual.contains(&format!("`{key}`")),
                "{key}"
            );
        }
    }
}
