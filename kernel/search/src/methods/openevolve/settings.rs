//! `[search.openevolve]`. Keys that are `Option`s with a function of the same name take their
//! default from the variant.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use coevo_core::Result;
use serde::{Deserialize, Serialize};

use super::features::{COMPLEXITY, DIVERSITY, LOG_LENGTH, TOKEN_DISTANCE};
use super::gate::Gate;
use crate::settings::Table;

const MAX_ISLANDS: u64 = 1000;
const MAX_REFERENCES: u64 = 1000;

/// OpenEvolve's own number of islands, and of generations between migrations.
const ISLANDS: usize = 5;
const MIGRATION_INTERVAL: u64 = 50;
/// A budget gets one island for this many proposals.
const PROPOSALS_PER_ISLAND: u64 = 24;
/// An island's share of the budget is this many times the interval between migrations. Only a
/// proposal that joins the island counts as a generation, so there are fewer migrations than this.
const INTERVALS_IN_BUDGET: u64 = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Whose rules of selection and migration apply, and whose defaults for the keys left unset.
    pub variant: Variant,
    pub islands: Option<usize>,
    /// For each island, the source of a one-file harness to start from, unless that is empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub island_programs: Vec<String>,
    /// For each island, a system message in place of the task's, unless that is empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub island_messages: Vec<String>,
    /// The programs that the islands hold together. The holder of a cell is never removed for room.
    pub population: usize,
    pub archive: Option<usize>,

    /// The axes of each grid: metrics, or built-in features.
    pub features: Option<Vec<String>>,
    pub bins: Option<u32>,
    /// The bins of single features.
    pub feature_bins: BTreeMap<String, u32>,
    /// How many of the latest programs a new one's diversity is measured against.
    pub references: usize,

    pub exploration: f64,
    pub exploitation: f64,
    /// The island's best programs to show in a prompt.
    pub top_programs: Option<usize>,
    pub inspirations: Option<usize>,
    /// The share of the inspirations that are the island's next best.
    pub elite_share: f64,
    /// The chance that a proposal is asked for the whole program, whatever `search.edit` says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewrite_probability: Option<f64>,

    /// Generations between migrations.
    pub migration_interval: Option<u64>,
    pub migration_rate: f64,

    /// Scored programs in a row without a gain of `min_gain` that end the search.
    pub patience: Option<u64>,
    pub min_gain: f64,
    /// A value that ends the search when a program has exactly it.
    pub stop_at: Option<f64>,
    /// The metric that `patience` and `stop_at` watch, in place of the score.
    pub stop_metric: Option<String>,

    pub gate: Option<Gate>,
    pub mode: Mode,
    /// Workers pause while more proposals than this wait to be scored and merged.
    pub async_ratio: usize,
    pub staleness: Staleness,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Variant {
    #[default]
    OpenEvolve,
    AgentDescent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// One proposal at a time.
    Serial,
    /// `search.batch` proposals are made side by side, and merged in order.
    #[default]
    Sync,
    /// Each proposal is merged as it finishes.
    Async,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What becomes of an asynchronous proposal if the lead changes while it is under way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Staleness {
    /// It is merged.
    Full,
    /// It is merged if it wins its cell and the lead changed only once.
    #[default]
    Guarded,
    /// It is merged if it wins its cell.
    Reflective,
}

impl Staleness {
    /// Whether to merge a proposal during which the lead changed `lag` times. `wins_cell` is
    /// about the grid as it is now.
    pub(super) fn admits(self, lag: u64, wins_cell: bool) -> bool {
        match (self, lag) {
            (_, 0) | (Self::Full, _) => true,
            (Self::Guarded, 1) | (Self::Reflective, _) => wins_cell,
            (Self::Guarded, _) => false,
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            variant: Variant::default(),
            islands: None,
            island_programs: Vec::new(),
            island_messages: Vec::new(),
            population: 1000,
            archive: None,
            features: None,
            bins: None,
            feature_bins: BTreeMap::new(),
            references: 20,
            exploration: 0.2,
            exploitation: 0.7,
            top_programs: None,
            inspirations: None,
            elite_share: 0.1,
            rewrite_probability: None,
            migration_interval: None,
            migration_rate: 0.1,
            patience: None,
            min_gain: 0.001,
            stop_at: None,
            stop_metric: None,
            gate: None,
            mode: Mode::default(),
            async_ratio: 3,
            staleness: Staleness::default(),
        }
    }
}

impl Settings {
    /// `own`, or else the default of the variant. A recipe stores such a setting as unset, so a
    /// change to one of these defaults is a new revision of the method.
    fn own_or<T>(&self, own: Option<T>, openevolve: T, agentdescent: T) -> T {
        own.unwrap_or(match self.variant {
            Variant::OpenEvolve => openevolve,
            Variant::AgentDescent => agentdescent,
        })
    }

    /// These settings, with the islands and the interval that suit `budget` where they are unset.
    pub(super) fn fitted_to(&self, budget: u64) -> Self {
        let mut fitted = self.clone();
        if self.variant == Variant::OpenEvolve {
            let islands = (budget / PROPOSALS_PER_ISLAND).clamp(1, ISLANDS as u64) as usize;
            let islands = *fitted.islands.get_or_insert(islands) as u64;
            let interval = (budget / islands / INTERVALS_IN_BUDGET).clamp(1, MIGRATION_INTERVAL);
            fitted.migration_interval.get_or_insert(interval);
        }
        fitted
    }

    pub(super) fn islands(&self) -> usize {
        self.own_or(self.islands, ISLANDS, 3)
    }

    pub(super) fn archive(&self) -> usize {
        self.own_or(self.archive, 100, 20)
    }

    pub(super) fn top_programs(&self) -> usize {
        self.own_or(self.top_programs, 3, 0)
    }

    pub(super) fn inspirations(&self) -> usize {
        self.own_or(self.inspirations, 2, 1)
    }

    pub(super) fn migration_interval(&self) -> u64 {
        self.own_or(self.migration_interval, MIGRATION_INTERVAL, 4)
    }

    pub(super) fn features(&self) -> Vec<&str> {
        let own = self
            .features
            .as_ref()
            .map(|names| names.iter().map(String::as_str).collect());
        self.own_or(
            own,
            vec![COMPLEXITY, DIVERSITY],
            vec![LOG_LENGTH, TOKEN_DISTANCE],
        )
    }

    /// The bins of `feature`. OpenEvolve raises them until one grid could hold the archive.
    pub(super) fn bins(&self, feature: &str) -> u32 {
        let bins = self.own_or(self.bins, 10, 4);
        let axes = self.features().len() as f64;
        // OpenEvolve rounds up by adding 0.99, which forgives a root that is just over whole.
        let enough = ((self.archive() as f64).powf(1.0 / axes) + 0.99) as u32;
        let own = self.feature_bins.get(feature).copied();
        self.own_or(own, bins.max(enough), bins)
    }

    pub(super) fn check(&self) -> Result<()> {
        let table = Table("search.openevolve");
        table.require_count("islands", self.islands() as u64, MAX_ISLANDS)?;
        table.require_count("references", self.references as u64, MAX_REFERENCES)?;
        table.require_nonzero("population", self.population as u64)?;
        table.require_nonzero("archive", self.archive() as u64)?;
        table.require_nonzero("bins", self.bins.map_or(1, u64::from))?;
        table.require_nonzero("migration_interval", self.migration_interval())?;
        table.require_nonzero("patience", self.patience.unwrap_or(1))?;
        table.require_share("exploration", self.exploration)?;
        table.require_share("exploitation", self.exploitation)?;
        table.require_share("elite_share", self.elite_share)?;
        table.require_share("migration_rate", self.migration_rate)?;
        table.require_share(
            "rewrite_probability",
            self.rewrite_probability.unwrap_or(0.0),
        )?;
        for (key, list) in [
            ("island_programs", &self.island_programs),
            ("island_messages", &self.island_messages),
        ] {
            let fits = list.len() <= self.islands.unwrap_or(0);
            table.require(
                key,
                fits,
                "no longer than the number of islands, which must be set",
            )?;
        }
        let is_gain = self.min_gain.is_finite() && self.min_gain >= 0.0;
        table.require("min_gain", is_gain, "a number, 0 or more")?;
        table.require_finite("stop_at", self.stop_at)?;

        let features = self.features();
        let distinct: BTreeSet<_> = features.iter().copied().collect();
        let are_distinct = !features.is_empty() && distinct.len() == features.len();
        table.require("features", are_distinct, "one or more different names")?;
        for (name, bins) in &self.feature_bins {
            table.require(
                "feature_bins",
                distinct.contains(name.as_str()) && *bins > 0,
                "a count of at least 1 for names among the features",
            )?;
        }
        Ok(())
    }

    /// The islands and the mode, in lines for `--dry-run`.
    pub(super) fn describe(&self, batch: u64) -> Vec<String> {
        let axes: Vec<_> = self
            .features()
            .iter()
            .map(|name| format!("{name} ({} bins)", self.bins(name)))
            .collect();
        let at_once = if self.mode == Mode::Serial { 1 } else { batch };
        vec![
            format!(
                "islands: {}, each with a grid over {}",
                self.islands(),
                axes.join(" and ")
            ),
            format!(
                "{} mode, {at_once} at a time; migration every {} generations",
                self.mode,
                self.migration_interval()
            ),
        ]
    }
}
