//! Early stopping.

use coevo_core::{Error, Result, text};

use super::Settings;
use crate::Node;

pub(super) struct Stopping<'a> {
    settings: &'a Settings,
    /// The watched value at its last gain.
    mark: f64,
    /// Programs scored since then.
    idle: u64,
    is_reached: bool,
}

impl<'a> Stopping<'a> {
    pub fn new(settings: &'a Settings, root: &Node) -> Result<Self> {
        if let Some(name) = settings
            .stop_metric
            .as_ref()
            .filter(|name| !root.metrics.contains_key(*name))
        {
            let nearest = text::nearest(name, root.metrics.keys().map(String::as_str));
            return Err(Error::input(format!(
                "early stopping watches `{name}`, which the initial harness has no value for"
            ))
            .hint(
                nearest.map_or("leave it out to watch the score".into(), |name| {
                    format!("did you mean `{name}`?")
                }),
            ));
        }
        let mut stopping = Self {
            settings,
            mark: f64::NEG_INFINITY,
            idle: 0,
            is_reached: false,
        };
        stopping.observe(root);
        Ok(stopping)
    }

    pub fn observe(&mut self, node: &Node) {
        let (value, merit) = match &self.settings.stop_metric {
            Some(name) => node.metrics.get(name).map(|value| (*value, *value)).unzip(),
            None => (Some(node.score), Some(node.fitness)),
        };
        self.is_reached |= value.is_some() && value == self.settings.stop_at;
        match merit
            .filter(|merit| *merit > self.mark && merit - self.mark >= self.settings.min_gain)
        {
            Some(merit) => (self.mark, self.idle) = (merit, 0),
            None => self.idle += 1,
        }
    }

    /// Ends the search if it is time.
    pub fn check(&self) -> Result<()> {
        let Settings {
            patience,
            min_gain,
            stop_at,
            stop_metric,
            ..
        } = self.settings;
        let name = stop_metric.as_deref().unwrap_or("the score");
        match stop_at.filter(|_| self.is_reached) {
            Some(value) => Err(Error::stopped(format!("{name} reached {value}"))),
            None if patience.is_some_and(|patience| self.idle >= patience) => {
                Err(Error::stopped(format!(
                    "{name} gained less than {min_gain} over {} programs",
                    self.idle
                )))
            }
            None => Ok(()),
        }
    }
}
