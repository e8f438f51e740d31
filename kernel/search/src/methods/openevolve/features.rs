//! Features, and the cell of a MAP-Elites grid in which they put a program.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, LazyLock, OnceLock};

use coevo_core::evaluate::mean;
use coevo_core::{Error, Harness, Result, text};
use regex::Regex;

use super::Settings;
use crate::Node;

pub(super) const COMPLEXITY: &str = "complexity";
pub(super) const DIVERSITY: &str = "diversity";
const SCORE: &str = "score";
pub(super) const LOG_LENGTH: &str = "log-length";
pub(super) const TOKEN_DISTANCE: &str = "token-distance";
const BUILT_IN: [&str; 5] = [COMPLEXITY, DIVERSITY, SCORE, LOG_LENGTH, TOKEN_DISTANCE];

/// The length at which `log-length` reaches 1.
const LONGEST: f64 = 20_000.0;

/// A bin on each axis.
pub(super) type Cell = Vec<u32>;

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
        let (mut length, mut newlines, mut ascii, mut others) = (0, 0, 0, BTreeSet::new());
        for character in harness.files.values().flat_map(|text| text.chars()) {
            length += 1;
            newlines += usize::from(character == '\n');
            if character.is_ascii() {
                ascii |= 1 << u32::from(character);
            } else {
                others.insert(character);
            }
        }
        Self {
            harness,
            length,
            newlines,
            ascii,
            others,
            tokens: OnceLock::new(),
        }
    }

    /// OpenEvolve's stand-in for an edit distance.
    pub fn distance(&self, other: &Self) -> f64 {
        let unshared = (self.ascii ^ other.ascii).count_ones() as usize
            + self.others.symmetric_difference(&other.others).count();
        0.1 * self.length.abs_diff(other.length) as f64
            + 10.0 * self.newlines.abs_diff(other.newlines) as f64
            + 0.5 * unshared as f64
    }

    /// The Jaccard distance between the sets of lower-cased names and numbers.
    pub fn token_distance(&self, other: &Self) -> f64 {
        let (own, others) = (self.tokens(), other.tokens());
        let shared = own.intersection(others).count();
        match own.len() + others.len() - shared {
            0 => 0.0,
            all => 1.0 - shared as f64 / all as f64,
        }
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

/// A scored program and its place in any grid.
pub(super) struct Program {
    pub node: Node,
    pub sketch: Arc<Sketch>,
    /// The value of each feature. A metric may be missing.
    pub features: Vec<Option<f64>>,
    /// Unset where a feature is missing. Such a program can join an island, and holds no cell.
    pub cell: Option<Cell>,
}

struct Axis {
    name: String,
    bins: u32,
    /// The lowest and the highest value so far.
    seen: Option<(f64, f64)>,
}

impl Axis {
    fn bin(&mut self, value: f64) -> u32 {
        let (low, high) = self.seen.map_or((value, value), |(low, high)| {
            (low.min(value), high.max(value))
        });
        self.seen = Some((low, high));
        let scaled = match self.name.as_str() {
            LOG_LENGTH | TOKEN_DISTANCE => value,
            // Halving keeps the widest range finite.
            _ if low < high => (value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0),
            _ => 0.5,
        };
        ((scaled * f64::from(self.bins)) as u32).min(self.bins - 1)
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
        let known = || {
            BUILT_IN
                .into_iter()
                .chain(root.metrics.keys().map(String::as_str))
        };
        let axis = |name: &str| match known().any(|known| known == name) {
            true => Ok(Axis {
                name: name.into(),
                bins: settings.bins(name),
                seen: None,
            }),
            false => Err(Error::input(format!(
                "the feature `{name}` is not a metric of the initial harness"
            ))
            .hint(text::suggest(name, known()))),
        };
        let axes = settings
            .features()
            .into_iter()
            .map(axis)
            .collect::<Result<_>>()?;
        Ok(Self {
            axes,
            references: VecDeque::new(),
            most_references: settings.references,
        })
    }

    /// Places `node`, and widens each axis to hold it. A metric hides a built-in feature of its name.
    pub fn place(&mut self, node: Node) -> Program {
        let sketch = Arc::new(Sketch::of(node.harness.clone()));
        let apart = |distance: fn(&Sketch, &Sketch) -> f64| {
            let distances: Vec<_> = self
                .references
                .iter()
                .map(|other| distance(&sketch, other))
                .collect();
            mean(&distances).unwrap_or(0.0)
        };
        let value = |axis: &Axis| match (node.metrics.get(&axis.name), axis.name.as_str()) {
            (Some(metric), _) => Some(*metric),
            (_, COMPLEXITY) => Some(sketch.length as f64),
            (_, DIVERSITY) => Some(apart(Sketch::distance)),
            (_, SCORE) => Some(node.score),
            // Rounded, so that a run resumes on a machine whose logarithm differs in its last bit.
            (_, LOG_LENGTH) => {
                Some((1e9 * (sketch.length as f64).ln_1p() / LONGEST.ln_1p()).round() / 1e9)
            }
            (_, TOKEN_DISTANCE) => Some(apart(Sketch::token_distance)),
            _ => None,
        };
        let features: Vec<_> = self.axes.iter().map(value).collect();
        let cell = self
            .axes
            .iter_mut()
            .zip(&features)
            .map(|(axis, value)| Some(axis.bin((*value)?)))
            .collect();
        Program {
            node,
            sketch,
            features,
            cell,
        }
    }

    /// Measures the diversity of later programs against `program` too.
    pub fn refer_to(&mut self, program: &Program) {
        self.references.push_back(program.sketch.clone());
        if self.references.len() > self.most_references {
            self.references.pop_front();
        }
    }
}
