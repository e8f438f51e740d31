//! `[search]`.

use std::fmt;
use std::str::FromStr;

use coevo_core::service::trainer::Lora;
use coevo_core::service::verifier::Feedback;
use coevo_core::{Error, Harness, Result, text};
use serde::{Deserialize, Serialize};

use crate::edit::Format;
use crate::methods::openevolve;
use crate::methods::{evo2, evolvenet, pacevolve};
use crate::prompt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    #[default]
    Evo2,
    Evolvenet,
    Pacevolve,
    #[serde(rename = "openevolve")]
    OpenEvolve,
    BestOfN,
}

impl Method {
    pub const ALL: &[Self] = &[
        Self::Evo2,
        Self::Evolvenet,
        Self::Pacevolve,
        Self::OpenEvolve,
        Self::BestOfN,
    ];
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|method| method.to_string() == name)
            .ok_or_else(|| {
                let names: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
                Error::input(format!("there is no method `{name}`"))
                    .hint(text::suggest(name, names.iter().map(|n| &**n)))
            })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub method: Method,
    /// Edits asked of a model, valid or not. An edit's repair turns count with it.
    pub budget: u64,
    pub edit: Format,
    /// Whether an edit outside the `EVOLVE-BLOCK` markers is refused. If not, they are advice.
    pub enforce_blocks: bool,
    pub feedback: Feedback,
    /// Proposals that share a barrier.
    pub batch: u64,
    /// A validation score at which to stop.
    pub target: Option<f64>,
    /// Turns that a model gets to mend an edit that does not apply, parse or load.
    pub repairs: u32,
    /// Unusable replies in a row that end the run.
    pub max_unusable: u64,
    /// The size to which an edit may grow a file.
    pub max_file_bytes: usize,
    pub prompt: prompt::Settings,
    pub evo2: evo2::Settings,
    pub openevolve: openevolve::Settings,
    pub evolvenet: evolvenet::Settings,
    pub pacevolve: pacevolve::Settings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            method: Method::default(),
            budget: 48,
            edit: Format::default(),
            enforce_blocks: true,
            feedback: Feedback::default(),
            batch: 4,
            target: None,
            repairs: 1,
            max_unusable: 20,
            max_file_bytes: 64 << 10,
            prompt: prompt::Settings::default(),
            evo2: evo2::Settings::default(),
            openevolve: openevolve::Settings::default(),
            evolvenet: evolvenet::Settings::default(),
            pacevolve: pacevolve::Settings::default(),
        }
    }
}

impl Settings {
    /// Refuses settings that cannot work, or cannot work on `initial`.
    pub fn validate(&self, initial: &Harness) -> Result<()> {
        require(
            (1..=65_536).contains(&self.batch),
            "batch",
            "between 1 and 65536",
        )?;
        require(
            self.target.is_none_or(f64::is_finite),
            "target",
            "a finite number",
        )?;
        require(self.max_unusable > 0, "max_unusable", "at least 1")?;
        require(self.max_file_bytes > 0, "max_file_bytes", "at least 1")?;
        self.edit.admit(initial, self.enforce_blocks)?;
        self.prompt.validate()?;
        self.openevolve.validate()?;
        self.evolvenet.validate()?;
        self.pacevolve.validate()?;
        self.evo2.validate()
    }

    /// The newest revision of the chosen method.
    pub fn method_revision(&self) -> u32 {
        1
    }

    /// The roles that the method calls.
    pub fn roles(&self) -> Vec<&'static str> {
        match self.method {
            Method::Evo2 | Method::OpenEvolve | Method::BestOfN => vec![crate::propose::POLICY],
            Method::Evolvenet => self.evolvenet.roles(),
            Method::Pacevolve => vec![crate::propose::POLICY, pacevolve::IMPLEMENTER],
        }
    }

    /// The adapter that the method would train on a local policy.
    pub fn lora(&self) -> Option<Lora> {
        match self.method {
            Method::Evo2 => self.evo2.lora(),
            Method::Pacevolve => self.pacevolve.lora(),
            Method::Evolvenet | Method::OpenEvolve | Method::BestOfN => None,
        }
    }

    /// What the search will do, in lines for `--dry-run`.
    pub fn plan(&self, trainable: bool) -> Vec<String> {
        let Self {
            method,
            budget,
            edit,
            batch,
            ..
        } = self;
        let mut lines = vec![format!("{method}: {budget} proposals, as `{edit}` edits")];
        match method {
            Method::Evo2 => lines.extend(self.evo2.plan(trainable)),
            Method::Evolvenet => lines.extend(self.evolvenet.plan()),
            Method::Pacevolve => lines.extend(self.pacevolve.plan(trainable)),
            Method::OpenEvolve => lines.extend(self.openevolve.plan(*batch)),
            Method::BestOfN => {
                lines.push(format!("each edits the initial harness, {batch} at a time"))
            }
        }
        lines.extend(self.untrained(trainable));
        lines.extend(
            self.target
                .map(|target| format!("stop at a validation score of {target}")),
        );
        lines
    }

    /// Why the policy will not be trained, if it will not.
    pub(crate) fn untrained(&self, trainable: bool) -> Option<String> {
        match (self.lora(), trainable) {
            (None, _) => Some(format!(
                "With these settings, {} searches without training.",
                self.method
            )),
            (_, false) => Some(
                "The policy is not one local model, so the search runs without training.".into(),
            ),
            _ => None,
        }
    }
}

/// Refuses the setting `search.{key}` unless it `holds`.
pub(crate) fn require(holds: bool, key: &str, what: &str) -> Result<()> {
    if holds {
        return Ok(());
    }
    Err(Error::input(format!("`search.{key}` must be {what}"))
        .hint("change it, or remove it to take the default"))
}
