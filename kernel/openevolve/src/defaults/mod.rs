//! The settings and prompts that the importer supplies where a project says nothing.
//!
//! They end up among a run's stored settings, mixed with what the user gave. To tell whether a
//! command asks for that same run, `--checkpoint` imports the project again under each revision,
//! and looks for one that gives the stored settings. So a revision is never edited or removed.
//!
//! **To change a default or a prompt,** copy the newest file to the next number, change the copy,
//! and add it to [`REVISIONS`]. A file that only adds tables can be appended to the one before it
//! instead. New runs use the newest.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Table;

/// The text of each revision, oldest first.
const REVISIONS: &[&str] = &[
    include_str!("1.toml"),
    concat!(include_str!("1.toml"), include_str!("2.toml")),
    concat!(
        include_str!("1.toml"),
        include_str!("2.toml"),
        include_str!("3.toml")
    ),
];

/// One revision of the importer's defaults.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImportDefaults {
    /// The settings of a task, before the configuration and the flags change them.
    pub task: Table,
    pub config: ConfigDefaults,
    pub prompts: PromptDefaults,
    #[serde(default)]
    pub reads: ReadKeys,
}

/// Which keys of `config.yaml` are acted on, of those that the first revision passes over.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadKeys {
    pub full_rewrite_probability: bool,
}

/// The defaults of the keys of `config.yaml` that settings are computed from.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigDefaults {
    pub random_seed: u64,
    pub max_code_length: u64,
    pub convergence_threshold: f64,
    pub feature_dimensions: Vec<String>,
    pub max_artifact_bytes: u64,
    pub temperature: f64,
    pub max_tokens: u32,
    pub secondary_model_weight: f64,
    pub native_memory_limit_mb: u64,
    pub wasm_memory_limit_mb: u64,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PromptDefaults {
    pub system: String,
    pub edit: String,
    /// The template that stands for each of OpenEvolve's placeholders.
    pub placeholders: BTreeMap<String, String>,
}

/// Every revision of the defaults.
#[derive(Clone)]
pub struct History {
    pub newest: ImportDefaults,
    pub earlier: Vec<ImportDefaults>,
}

impl History {
    pub fn built_in() -> Self {
        let parse = |text: &&str| toml::from_str(text).expect("a test reads every revision");
        let mut earlier: Vec<_> = REVISIONS.iter().map(parse).collect();
        let newest = earlier.pop().expect("there is at least one revision");
        Self { newest, earlier }
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &ImportDefaults> {
        std::iter::once(&self.newest).chain(self.earlier.iter().rev())
    }
}

#[cfg(test)]
mod tests {
    use coevo_core::hash;

    use super::*;

    #[test]
    fn no_revision_has_been_edited() {
        // The hash is of the values, so comments may change.
        let hash_of = |text: &&str| hash::of(&text.parse::<Table>().unwrap())[..16].to_owned();
        let hashes: Vec<_> = REVISIONS.iter().map(hash_of).collect();
        assert_eq!(
            hashes,
            ["adc16b6296c0b4f5", "a9639e5e64dd7930", "e3b652a106ceacab"],
            "put a change in a new revision, and add its hash here"
        );
        assert_eq!(History::built_in().newest_first().count(), REVISIONS.len());
    }
}
