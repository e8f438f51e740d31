//! The table of `coevo compare`.

use std::fmt;

use coevo_core::evaluate::mean;
use coevo_core::score_format::ScoreFormat;
use coevo_core::service::verifier::{Aggregate, Direction};
use coevo_core::spend::Spent;
use coevo_core::statistics::{self, Clusters};
use coevo_run::{RunResult, Status};
use indicatif::HumanCount;
use serde::Serialize;

use crate::output::{self, count};

const HEADER: [&str; 7] = [
    "",
    "Initial",
    "Test [95%]",
    "Less the first row [95%]",
    "Validation",
    "Tokens",
    "Dollars",
];

/// The runs of one method or variant, in the order of their seeds.
pub struct ArmResults {
    pub name: String,
    pub runs: Vec<RunResult>,
}

impl ArmResults {
    fn aggregate(&self) -> Aggregate {
        let manifest = self.runs.first().map(|run| &run.record.manifest);
        manifest.map(|it| it.aggregate).unwrap_or_default()
    }
}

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
    aggregate: Aggregate,
    initial: Option<Estimate>,
    test: Option<Estimate>,
    /// The test score less the first row's, seed by seed. Both must have one aggregate.
    difference: Option<Estimate>,
    validation: Option<Estimate>,
    /// Each run's mean reward for a proposal.
    reward: Option<Estimate>,
    /// These six are means over the seeds. `tokens` and `dollars` are what a run would have cost
    /// alone, so they do not depend on which rows ran before it.
    tokens: f64,
    dollars: Option<f64>,
    paid_tokens: f64,
    paid_dollars: Option<f64>,
    reused_requests: f64,
    seconds: f64,
    /// Runs that a cap or the target ended before the budget.
    stopped: usize,
    /// Runs in which no reply was usable.
    wasted: usize,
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
        let interval = statistics::student(&values, &Clusters::independent(values.len()));
        Some(Self {
            mean: mean(&values)?,
            low: interval.map(|i| i.low),
            high: interval.map(|i| i.high),
            values,
        })
    }
}

impl Row {
    /// `first` is the first row's arm, unless that is `arm` itself.
    fn new(arm: &ArmResults, first: Option<&ArmResults>) -> Self {
        let estimate =
            |value: fn(&RunResult) -> Option<f64>| Estimate::of(arm.runs.iter().map(value));
        let average = |value| estimate(value).map(|estimate| estimate.mean);
        let is_comparable = |first: &&ArmResults| first.aggregate() == arm.aggregate();
        let difference = first.filter(is_comparable).and_then(|first| {
            let pairs = arm.runs.iter().zip(&first.runs);
            Estimate::of(
                pairs.map(|(own, first)| Some(own.summary.best.test? - first.summary.best.test?)),
            )
        });
        Self {
            name: arm.name.clone(),
            aggregate: arm.aggregate(),
            initial: estimate(|run| run.summary.initial.test),
            test: estimate(|run| run.summary.best.test),
            difference,
            validation: estimate(|run| run.summary.best.validation),
            reward: estimate(|run| run.summary.mean_reward),
            tokens: average(|run| Some(cost_alone(run).tokens() as f64)).unwrap_or(0.0),
            dollars: average(|run| cost_alone(run).dollars),
            paid_tokens: average(|run| Some(run.spend.total().tokens() as f64)).unwrap_or(0.0),
            paid_dollars: average(|run| run.spend.total().dollars),
            reused_requests: average(|run| Some(run.spend.total().reused.requests as f64))
                .unwrap_or(0.0),
            seconds: average(|run| Some(run.spend.seconds)).unwrap_or(0.0),
            stopped: arm
                .runs
                .iter()
                .filter(|run| run.status == Status::Stopped)
                .count(),
            wasted: arm.runs.iter().filter(|run| run.is_wasted()).count(),
        }
    }

    fn cells(&self, format: ScoreFormat) -> [String; HEADER.len()] {
        let aggregate = output::aggregate(self.aggregate).map(|name| format!(" ({name})"));
        [
            self.name.clone() + &aggregate.unwrap_or_default(),
            point(&self.initial, format),
            with_interval(&self.test, format),
            with_interval(&self.difference, format),
            point(&self.validation, format),
            HumanCount(self.tokens.round() as u64).to_string(),
            self.dollars
                .map_or("-".into(), |dollars| format!("{dollars:.4}")),
        ]
    }

    /// What was paid for one of its runs, after the row's name.
    fn paid(&self) -> String {
        let tokens = count(self.paid_tokens.round() as u64, "token");
        match self.paid_dollars {
            Some(dollars) => format!("{} {tokens} (${dollars:.4})", self.name),
            None => format!("{} {tokens}", self.name),
        }
    }
}

fn cost_alone(run: &RunResult) -> Spent {
    run.spend.total().without_cache()
}

fn point(estimate: &Option<Estimate>, format: ScoreFormat) -> String {
    format.write(estimate.as_ref().map(|estimate| estimate.mean))
}

fn with_interval(estimate: &Option<Estimate>, format: ScoreFormat) -> String {
    let mean = point(estimate, format);
    match estimate {
        Some(Estimate { low, high, .. }) if low.is_some() => {
            format!("{mean} [{}, {}]", format.write(*low), format.write(*high))
        }
        _ => mean,
    }
}

impl Comparison {
    /// Every one of `arms` has the same seeds.
    pub fn new(arms: &[ArmResults]) -> Self {
        let first_runs = arms.first().map_or(&[][..], |arm| &arm.runs);
        let record = first_runs.first().map(|run| &run.record);
        let row = |(index, arm)| Row::new(arm, arms.first().filter(|_| index > 0));
        Self {
            task: record
                .map(|record| record.snapshot.name.clone())
                .unwrap_or_default(),
            budget: record.map_or(0, |record| record.budget()),
            seeds: first_runs.iter().map(|run| run.record.seed).collect(),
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
        let better = match self.direction {
            Direction::Maximize => "higher",
            Direction::Minimize => "lower",
        };
        writeln!(
            f,
            "{} at a budget of {}; means over the seeds {:?}; {better} is better\n",
            self.task, self.budget, self.seeds
        )?;

        let mut table = vec![HEADER.map(String::from)];
        let scores = self
            .rows
            .iter()
            .flat_map(|row| [&row.initial, &row.test, &row.validation]);
        let format = ScoreFormat::telling_apart(scores.map(|it| it.as_ref().map(|it| it.mean)));
        table.extend(self.rows.iter().map(|row| row.cells(format)));
        let mut widths = [0; HEADER.len()];
        for row in &table {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        table.insert(1, widths.map(|width| "-".repeat(width)));
        for row in table {
            let cells: Vec<_> = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}"))
                .collect();
            writeln!(f, "| {} |", cells.join(" | "))?;
        }

        if self.rows.iter().any(|row| row.reused_requests > 0.0) {
            let paid: Vec<_> = self.rows.iter().map(Row::paid).collect();
            writeln!(
                f,
                "\nTokens and Dollars are what a run would have cost alone. Some replies were \
                 reused, which `--no-cache` prevents, so a run paid for: {}.",
                paid.join("; ")
            )?;
        }
        for Row {
            name,
            stopped,
            wasted,
            ..
        } in &self.rows
        {
            if *wasted > 0 {
                writeln!(f, "\n{name}: in {wasted} of its runs no reply was usable.")?;
            }
            if *stopped > 0 {
                writeln!(
                    f,
                    "\n{name}: {stopped} of its runs stopped before the budget."
                )?;
            }
        }
        Ok(())
    }
}
