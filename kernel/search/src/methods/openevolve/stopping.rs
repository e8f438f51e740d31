//! Early stopping: when a watched value is reached, or has not improved for a while.

use coevo_core::{Error, Result, text};

use super::Settings;
use crate::search::Node;

pub(super) struct Stopping<'a> {
    settings: &'a Settings,
    /// The watched value at its last gain, with the sign that makes more better.
    last_gain: f64,
    /// Programs scored or dropped since then.
    since_gain: u64,
    has_reached_value: bool,
}

impl<'a> Stopping<'a> {
    pub fn new(settings: &'a Settings, root: &Node) -> Result<Self> {
        if let Some(name) = &settings.stop_metric
            && !root.metrics.contains_key(name)
        {
            let hint = match text::nearest(name, root.metrics.keys().map(String::as_str)) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => "leave it out to watch the score".into(),
            };
            return Err(Error::input(format!(
                "early stopping watches `{name}`, which the initial harness has no value for"
            ))
            .hint(hint));
        }
        let mut stopping = Self {
            settings,
            last_gain: f64::NEG_INFINITY,
            since_gain: 0,
            has_reached_value: false,
        };
        stopping.observe(root);
        Ok(stopping)
    }

    pub fn observe(&mut self, node: &Node) {
        let value = match &self.settings.stop_metric {
            Some(name) => node.metrics.get(name).copied(),
            None => Some(node.score),
        };
        if value.is_some() && value == self.settings.stop_at {
            self.has_reached_value = true;
        }
        // More of a metric is always better. The score has the task's direction.
        let fitness = match self.settings.stop_metric {
            Some(_) => value,
            None => Some(node.fitness),
        };
        if let Some(fitness) = fitness
            && fitness > self.last_gain
            && fitness - self.last_gain >= self.settings.min_gain
        {
            self.last_gain = fitness;
            self.since_gain = 0;
        } else {
            self.since_gain += 1;
        }
    }

    /// A program that an island starts from may be a gain, but uses up no patience.
    pub fn observe_start(&mut self, node: &Node) {
        self.observe(node);
        self.since_gain = 0;
    }

    /// A program that screening dropped has gained nothing.
    pub fn observe_dropped(&mut self) {
        self.since_gain += 1;
    }

    /// Ends the search if it is time.
    pub fn check(&self) -> Result<()> {
        let settings = self.settings;
        let name = settings.stop_metric.as_deref().unwrap_or("the score");
        if let Some(value) = settings.stop_at
            && self.has_reached_value
        {
            return Err(Error::stopped(format!("{name} reached {value}")));
        }
        if let Some(patience) = settings.patience
            && self.since_gain >= patience
        {
            return Err(Error::stopped(format!(
                "{name} gained less than {} over {} programs",
                settings.min_gain, self.since_gain
            )));
        }
        Ok(())
    }
}
