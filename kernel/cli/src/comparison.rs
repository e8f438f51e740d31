//! The table of `coevo compare`.

use std::fmt;

use coevo_core::evaluate::mean;
use coevo_core::service::verifier::Direction;
use indicatif::HumanCount;
use serde::Serialize;

use crate::output::score;
use crate::run::{RunResult, Status};

#[derive(Serialize)]
pub struct Comparison {
    task: String,
    budget: u64,
    seeds: Vec<u64>,
    direction: Direction,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    initial: Option<Estimate>,
    test: Option<Estimate>,
    /// The test score less the first row's, seed by seed.
    difference: Option<Estimate>,
    validation: Option<Estimate>,
    /// Each run's mean reward for a proposal.
    reward: Option<Estimate>,
    /// These three are means over the seeds.
    tokens: f64,
    dollars: Option<f64>,
    seconds: f64,
    /// Runs that a cap or the target ended before the budget.
    stopped: usize,
}

/// One value for each seed, their mean, and Student's 95% interval where there are two or more.
#[derive(Serialize)]
struct Estimate {
    mean: f64,
    low: Option<f64>,
    high: Option<f64>,
    values: Vec<f64>,
}

impl Estimate {
    /// There is none unless every seed has a value.
    fn of(values: impl Iterator<Item = Option<f64>>) -> Option<Self> {
        let values: Vec<_> = values.collect::<Option<_>>()?;
        let interval = coevo_search::interval(&values);
        Some(Self {
            mean: mean(&values)?,
            low: interval.map(|i| i.low),
            high: interval.map(|i| i.high),
            values,
        })
    }
}

impl Comparison {
    /// `arms` holds each row's name and its runs, with the same seeds in the same order.
    pub fn new(arms: &[(String, Vec<RunResult>)]) -> Self {
        let first = arms.first().map_or(&[][..], |(_, runs)| runs);
        let row = |(place, (name, runs)): (usize, &(String, Vec<RunResult>))| {
            let over = |value: fn(&RunResult) -> Option<f64>| Estimate::of(runs.iter().map(value));
            let differences = runs
                .iter()
                .zip(first)
                .map(|(a, b)| Some(a.summary.best.test? - b.summary.best.test?));
            Row {
                name: name.clone(),
                initial: over(|run| run.summary.initial.test),
                test: over(|run| run.summary.best.test),
                difference: Estimate::of(differences).filter(|_| place > 0),
                validation: over(|run| run.summary.best.validation),
                reward: over(|run| run.summary.mean_reward),
                tokens: over(|run| Some(run.spend.total().tokens() as f64))
                    .map_or(0.0, |tokens| tokens.mean),
                dollars: over(|run| run.spend.total().dollars).map(|dollars| dollars.mean),
                seconds: over(|run| Some(run.spend.seconds)).map_or(0.0, |seconds| seconds.mean),
                stopped: runs
                    .iter()
                    .filter(|run| run.status != Status::Complete)
                    .count(),
            }
        };
        let record = first.first().map(|run| &run.record);
        Self {
            task: record
                .map(|record| record.task.name.clone())
                .unwrap_or_default(),
            budget: record.map_or(0, |record| record.budget()),
            seeds: first.iter().map(|run| run.record.seed).collect(),
            direction: record
                .map(|record| record.manifest.direction)
                .unwrap_or_default(),
            rows: arms.iter().enumerate().map(row).collect(),
        }
    }
}

/// A Markdown table.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let point =
            |estimate: &Option<Estimate>| score(estimate.as_ref().map(|estimate| estimate.mean));
        let ranged = |estimate: &Option<Estimate>| match estimate {
            Some(Estimate {
                low: low @ Some(_),
                high,
                ..
            }) => {
                format!("{} [{}, {}]", point(estimate), score(*low), score(*high))
            }
            _ => point(estimate),
        };
        let header = [
            "",
            "Initial",
            "Test [95%]",
            "Less the first row [95%]",
            "Validation",
            "Tokens",
            "Dollars",
        ];
        let mut table = vec![header.map(String::from)];
        table.extend(self.rows.iter().map(|row| {
            [
                row.name.clone(),
                point(&row.initial),
                ranged(&row.test),
                ranged(&row.difference),
                point(&row.validation),
                HumanCount(row.tokens.round() as u64).to_string(),
                row.dollars
                    .map_or("-".into(), |dollars| format!("{dollars:.4}")),
            ]
        }));
        let widths: [_; 7] = std::array::from_fn(|at| {
            table
                .iter()
                .map(|row| row[at].chars().count())
                .max()
                .unwrap_or(0)
        });
        table.insert(1, widths.map(|width| "-".repeat(width)));

        let better = if self.direction == Direction::Maximize {
            "higher"
        } else {
            "lower"
        };
        writeln!(
            f,
            "{} at a budget of {}; means over the seeds {:?}; {better} is better\n",
            self.task, self.budget, self.seeds
        )?;
        for row in table {
            let cells: Vec<_> = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}"))
                .collect();
            writeln!(f, "| {} |", cells.join(" | "))?;
        }
        let mut stopped = self.rows.iter().filter(|row| row.stopped > 0);
        stopped.try_for_each(|row| {
            writeln!(
                f,
                "\n{}: {} of its runs stopped before the budget.",
                row.name, row.stopped
            )
        })
    }
}
