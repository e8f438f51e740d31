//! Every key of OpenEvolve 0.4's configuration, and its fate here.

use serde_json::Value;

use self::Type::{Bins, Count, Flag, Integer, Number, Numbers, Text, Texts};

pub const SECTIONS: [&str; 5] = ["llm", "prompt", "database", "evaluator", "evolution_trace"];
/// The lists of models. Their entries take the keys of `llm` that describe one model.
pub const MODELS: &str = "llm.models";

#[derive(Clone, Copy)]
pub enum Type {
    Flag,
    Count,
    Integer,
    Number,
    Text,
    Numbers,
    Texts,
    /// A count, or one for each name.
    Bins,
}

impl Type {
    /// What `value` should have been, if it is not of this type.
    pub fn fault(self, value: &Value) -> Option<&'static str> {
        let is_count = |value: &Value| value.as_i64().is_some_and(|count| count >= 0);
        let all = |holds: fn(&Value) -> bool| {
            value
                .as_array()
                .is_some_and(|values| values.iter().all(holds))
        };
        let (holds, expected) = match self {
            Flag => (value.is_boolean(), "true or false"),
            Count => (is_count(value), "a whole number, 0 or more"),
            Integer => (value.is_i64(), "a whole number"),
            Number => (value.is_number(), "a number"),
            Text => (value.is_string(), "text"),
            Numbers => (all(Value::is_number), "a list of numbers"),
            Texts => (all(Value::is_string), "a list of names"),
            Bins => (
                value
                    .as_object()
                    .map_or(is_count(value), |bins| bins.values().all(is_count)),
                "a count, or one for each feature",
            ),
        };
        (!holds).then_some(expected)
    }
}

/// Keys that are a setting of a task as they stand.
pub const SETTINGS: &[(&str, Type, &str)] = &[
    ("max_iterations", Count, "search.budget"),
    ("max_code_length", Count, "search.max_file_bytes"),
    ("enforce_evolve_blocks", Flag, "search.enforce_blocks"),
    (
        "prompt.num_top_programs",
        Count,
        "search.openevolve.top_programs",
    ),
    (
        "prompt.num_diverse_programs",
        Count,
        "search.openevolve.inspirations",
    ),
    (
        "database.population_size",
        Count,
        "search.openevolve.population",
    ),
    ("database.archive_size", Count, "search.openevolve.archive"),
    ("database.num_islands", Count, "search.openevolve.islands"),
    (
        "database.elite_selection_ratio",
        Number,
        "search.openevolve.elite_share",
    ),
    (
        "database.exploration_ratio",
        Number,
        "search.openevolve.exploration",
    ),
    (
        "database.exploitation_ratio",
        Number,
        "search.openevolve.exploitation",
    ),
    (
        "database.feature_dimensions",
        Texts,
        "search.openevolve.features",
    ),
    (
        "database.diversity_reference_size",
        Count,
        "search.openevolve.references",
    ),
    (
        "database.migration_interval",
        Count,
        "search.openevolve.migration_interval",
    ),
    (
        "database.migration_rate",
        Number,
        "search.openevolve.migration_rate",
    ),
    ("evaluator.timeout", Number, "limits.seconds"),
    ("evaluator.max_retries", Count, "verifier.options.retries"),
    (
        "evaluator.cascade_evaluation",
        Flag,
        "verifier.options.cascade",
    ),
    (
        "evaluator.cascade_thresholds",
        Numbers,
        "verifier.options.thresholds",
    ),
    ("evaluator.parallel_evaluations", Count, "search.batch"),
];

/// Keys that take more translating.
pub const TRANSLATED: &[(&str, Type)] = &[
    ("random_seed", Count),
    ("language", Text),
    ("file_suffix", Text),
    ("diff_based_evolution", Flag),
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
    ("prompt.template_dir", Text),
    ("prompt.include_artifacts", Flag),
    ("prompt.max_artifact_bytes", Count),
    ("database.feature_bins", Bins),
    ("evaluator.enable_artifacts", Flag),
    ("evaluator.memory_limit_mb", Count),
];

/// Keys that coevo does not act on, under the reason why.
pub const IGNORED: &[(&str, &str)] = &[
    (
        "every step is stored in run.db as it happens",
        "checkpoint_interval log_level log_dir database.db_path database.in_memory database.log_prompts \
         database.artifacts_base_path database.artifact_size_threshold database.cleanup_old_artifacts \
         database.artifact_retention_days database.max_snapshot_artifacts evaluator.max_artifact_storage \
         evolution_trace.enabled evolution_trace.format evolution_trace.include_code evolution_trace.include_prompts \
         evolution_trace.output_path evolution_trace.buffer_size evolution_trace.compress",
    ),
    (
        "each evaluation has a fresh sandbox on this machine",
        "max_tasks_per_child evaluator.cpu_limit evaluator.distributed",
    ),
    (
        "coevo has its own wording and reads edits its own way",
        "diff_pattern prompt.use_template_stochasticity prompt.template_variations prompt.use_meta_prompting \
         prompt.meta_prompt_weight prompt.artifact_security_filter prompt.suggest_simplification_after_chars \
         prompt.include_changes_under_chars prompt.concise_implementation_max_lines \
         prompt.comprehensive_implementation_min_lines prompt.diff_summary_max_line_len prompt.diff_summary_max_lines \
         prompt.code_length_threshold prompt.programs_as_changes_description prompt.system_message_changes_description \
         prompt.initial_changes_description",
    ),
    (
        "only the evaluator's metrics make the score",
        "evaluator.use_llm_feedback evaluator.llm_feedback_weight llm.evaluator_models prompt.evaluator_system_message",
    ),
    (
        "only exact duplicates are rejected",
        "database.embedding_model database.embedding_api_base database.similarity_threshold database.novelty_llm \
         database.diversity_metric",
    ),
    (
        "the top-level `random_seed` fixes every draw",
        "database.random_seed llm.random_seed",
    ),
    (
        "models are reached over HTTP, with backoff",
        "llm.retry_delay llm.init_client llm.manual_mode llm.max_budget_usd llm.max_ai_credits llm.allow_all_tools",
    ),
    // Published configurations have these, and each is too near a real key to pass as the evaluator's own.
    (
        FOREIGN,
        "allow_full_rewrites parallel_evaluations max_program_length checkpoints evaluation evolution",
    ),
];

/// Why a top-level key that resembles none of the above is let through.
pub const FOREIGN: &str = "OpenEvolve 0.4 does not read that either";

pub fn type_of(key: &str) -> Option<Type> {
    let mut typed = SETTINGS
        .iter()
        .map(|(key, kind, _)| (*key, *kind))
        .chain(TRANSLATED.iter().copied());
    typed.find(|(known, _)| *known == key).map(|(_, kind)| kind)
}

pub fn why_ignored(key: &str) -> Option<&'static str> {
    IGNORED
        .iter()
        .find(|(_, keys)| keys.split(' ').any(|known| known == key))
        .map(|(reason, _)| *reason)
}

/// Every key that OpenEvolve reads.
pub fn all() -> impl Iterator<Item = &'static str> {
    let ignored = IGNORED
        .iter()
        .filter(|(reason, _)| *reason != FOREIGN)
        .flat_map(|(_, keys)| keys.split(' '));
    let acted_on = SETTINGS
        .iter()
        .map(|(key, ..)| *key)
        .chain(TRANSLATED.iter().map(|(key, _)| *key));
    acted_on.chain(ignored).chain(SECTIONS).chain([MODELS])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_gives_the_fate_of_every_key() {
        let manual = include_str!("../../../../../docs/openevolve.md");
        for key in super::all().filter(|key| !key.starts_with("evolution_trace.")) {
            let name = key.rsplit('.').next().unwrap();
            assert!(
                manual.contains(&format!("`{name}`")) || manual.contains(&format!("`{key}`")),
                "{key}"
            );
        }
    }
}
