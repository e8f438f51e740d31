//! Features, and the cell of a MAP-Elites grid in which they put a program.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, LazyLock, OnceLock};

use coevo_core::evaluate::mean;
use coevo_core::{Error, Harness, Result, text};
use regex::Regex;

use super::Settings;
use crate::search::Node;

pub(super) const COMPLEXITY: &str = "complexity";
pub(super) const DIVERSITY: &str = "diversity";
const SCORE: &str = "score";
pub(super) const LOG_LENGTH: &str = "log-length";
pub(super) const TOKEN_DISTANCE: &str = "token-distance";
const BUILT_IN: [&str; 5] = [COMPLEXITY, DIVERSITY, SCORE, LOG_LENGTH, TOKEN_DISTANCE];

/// The length at which `log-length` reaches 1.
const LONGEST: f64 = 20_000.0;

/// `log-length` is rounded to one part in this many, so that a run resumes on a machine whose
/// logarithm differs in its last bit.
const LOG_PRECISION: f64 = 1e9;

/// A cell of a MAP-Elites grid: a bin on each axis.
pub(super) type GridCell = Vec<u32>;

/// What distances need to know of a program.
pub(super) struct Sketch {
    harness: Arc<Harness>,
    length: usize,
    newlines: usize,
    /// Its characters: the ASCII ones as bits, and the others.
    ascii: u128,
    others: BTreeSet<char>,
    tokens: OnceLock<BTreeSet<String>>,
}

impl Sketch {
    pub fn of(harness: Arc<Harness>) -> Self {
        let mut sketch = Self {
            harness: harness.clone(),
            length: 0,
            newlines: 0,
            ascii: 0,
            others: BTreeSet::new(),
            tokens: OnceLock::new(),
        };
        for character in harness.files.values().flat_map(|text| text.chars()) {
            sketch.length += 1;
            sketch.newlines += usize::from(character == '\n');
            if character.is_ascii() {
                sketch.ascii |= 1 << u32::from(character);
            } else {
                sketch.others.insert(character);
            }
        }
        sketch
    }

    /// OpenEvolve's stand-in for an edit distance, with its weights.
    pub fn distance(&self, other: &Self) -> f64 {
        let unshared = (self.ascii ^ other.ascii).count_ones() as usize
            + self.others.symmetric_difference(&other.others).count();
        0.1 * self.length.abs_diff(other.length) as f64
            + 10.0 * self.newlines.abs_diff(other.newlines) as f64
            + 0.5 * unshared as f64
    }

    /// The Jaccard distance between the sets of lower-cased names and numbers.
    pub fn token_distance(&self, other: &Self) -> f64 {
        let shared = self.tokens().intersection(other.tokens()).count();
        let all = self.tokens().len() + other.tokens().len() - shared;
        if all == 0 {
            return 0.0;
        }
        1.0 - shared as f64 / all as f64
    }

    fn tokens(&self) -> &BTreeSet<String> {
        static TOKEN: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"[A-Za-z_][A-Za-z_0-9]*|[0-9]+(?:\.[0-9]+)?").ok());
        self.tokens.get_or_init(|| {
            let found = self
                .harness
                .files
                .values()
                .flat_map(|text| TOKEN.iter().flat_map(|t| t.find_iter(text)));
            found
                .map(|token| token.as_str().to_ascii_lowercase())
                .collect()
        })
    }
}

/// A scored program and the cell that it has in any grid.
pub(super) struct Program {
    pub node: Node,
    pub sketch: Arc<Sketch>,
    /// The value of each feature. A metric may be missing.
    pub features: Vec<Option<f64>>,
    /// Unset where a feature is missing. Such a program can join an island, and holds no cell.
    pub cell: Option<GridCell>,
}

struct Axis {
    name: String,
    bins: u32,
    /// The lowest and the highest value so far.
    lowest: f64,
    highest: f64,
}

impl Axis {
    /// Widens the axis to hold `value`, and gives its bin.
    fn bin(&mut self, value: f64) -> u32 {
        self.lowest = self.lowest.min(value);
        self.highest = self.highest.max(value);
        let position = if [LOG_LENGTH, TOKEN_DISTANCE].contains(&self.name.as_str()) {
            value
        } else if self.lowest < self.highest {
            // Halving keeps the widest range finite.
            (value / 2.0 - self.lowest / 2.0) / (self.highest / 2.0 - self.lowest / 2.0)
        } else {
            0.5
        };
        ((position * f64::from(self.bins)) as u32).min(self.bins - 1)
    }
}

/// The axes that all grids share.
pub(super) struct Axes {
    axes: Vec<Axis>,
    /// The latest programs, oldest first.
    references: VecDeque<Arc<Sketch>>,
    most_references: usize,
}

impl Axes {
    /// The axes of `settings`, each of which `root` must have a value for.
    pub fn new(settings: &Settings, root: &Node) -> Result<Self> {
        let mut known = BUILT_IN.to_vec();
        known.extend(root.metrics.keys().map(String::as_str));
        let mut axes = Vec::new();
        for name in settings.features() {
            if !known.contains(&name) {
                return Err(Error::input(format!(
                    "the feature `{name}` is not a metric of the initial harness"
                ))
                .hint(text::suggest(name, known)));
            }
            axes.push(Axis {
                name: name.into(),
                bins: settings.bins(name),
                lowest: f64::INFINITY,
                highest: f64::NEG_INFINITY,
            });
        }
        Ok(Self {
            axes,
            references: VecDeque::new(),
            most_references: settings.references,
        })
    }

    /// Measures `node` and finds its cell. Each axis widens to hold it.
    pub fn locate(&mut self, node: Node) -> Program {
        let sketch = Arc::new(Sketch::of(node.harness.clone()));
        let measure = |axis: &Axis| self.feature(&axis.name, &node, &sketch);
        let features: Vec<_> = self.axes.iter().map(measure).collect();
        let cell = self.cell(&features);
        Program {
            node,
            sketch,
            features,
            cell,
        }
    }

    /// The value of the feature `name`. A metric hides a built-in feature of its name.
    fn feature(&self, name: &str, node: &Node, sketch: &Sketch) -> Option<f64> {
        if let Some(metric) = node.metrics.get(name) {
            return Some(*metric);
        }
        let length = sketch.length as f64;
        match name {
            COMPLEXITY => Some(length),
            DIVERSITY => Some(self.mean_distance(|other| sketch.distance(other))),
            SCORE => Some(node.score),
            LOG_LENGTH => {
                Some((LOG_PRECISION * length.ln_1p() / LONGEST.ln_1p()).round() / LOG_PRECISION)
            }
            TOKEN_DISTANCE => Some(self.mean_distance(|other| sketch.token_distance(other))),
            _ => None,
        }
    }

    fn mean_distance(&self, distance: impl Fn(&Sketch) -> f64) -> f64 {
        let distances: Vec<_> = self.references.iter().map(|to| distance(to)).collect();
        mean(&distances).unwrap_or(0.0)
    }

    /// The cell of `features`, if none is missing. The axes before a missing one still widen.
    fn cell(&mut self, features: &[Option<f64>]) -> Option<GridCell> {
        let mut cell = GridCell::new();
        for (axis, value) in self.axes.iter_mut().zip(features) {
            cell.push(axis.bin((*value)?));
        }
        Some(cell)
    }

    /// Measures the diversity of later programs against `program` too.
    pub fn add_reference(&mut self, program: &Program) {
        self.references.push_back(program.sketch.clone());
        if self.references.len() > self.most_references {
            self.references.pop_front();
        }
    }
}
