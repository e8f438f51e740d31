//! A run's results, from its journal alone.

use std::collections::BTreeMap;

use coevo_core::evaluate::{FailedItems, mean};
use coevo_core::service::journal::Journal;
use coevo_core::service::trainer::Adapter;
use coevo_core::service::verifier::Direction;
use coevo_core::statistics::Interval;
use coevo_core::usage::MeanUsage;
use coevo_core::{Result, text};
use serde::{Deserialize, Serialize};

use crate::record::{
    Best, Candidate, Ending, Event, Outcome, Phase, Start, TaskCount, TestDetails, TestOpening,
    Update, ValidationBaseline,
};
use crate::{Period, Settings, cost, curve, task_journal};

/// The most characters in a line of highlights.
const HIGHLIGHT_WIDTH: usize = 110;
/// Scores that differ by no more than this are equal.
const ROUNDING: f64 = 1e-12;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub proposals: u64,
    pub initial: Standing,
    pub best: Standing,
    pub gain: Option<Interval>,
    /// Unset where always giving one answer has no meaning.
    #[serde(default)]
    pub baseline: Option<Baseline>,
    /// The harnesses that no other beats on both validation score and cost, cheapest first.
    #[serde(default)]
    pub front: Vec<Standing>,
    /// The score that choosing the best gave up for each doubling of cost.
    #[serde(default)]
    pub cost_weight: f64,
    /// The proposals that screening dropped. They are not among the `failures`.
    #[serde(default)]
    pub dropped: u64,
    /// Whether the search ended before its budget, because no score could be better.
    #[serde(default)]
    pub perfect: bool,
    /// What a proposal earned on average.
    pub mean_reward: Option<f64>,
    pub training: Training,
    pub steps: Vec<Update>,
    /// Proposals that gave no new harness: by outcome, or by status for those that ran and failed.
    pub failures: BTreeMap<String, u64>,
    /// What the method did, in lines for a person. Their wording may change.
    #[serde(default)]
    pub highlights: Vec<String>,
    pub test_openings: u64,
    /// Whether the search has ended, early or not, since its last proposal.
    pub ended: bool,
    /// Why it ended early.
    pub stopped: Option<String>,
    /// Whether it came to its end without one usable reply.
    #[serde(default)]
    pub wasted: bool,
    /// The tasks of a training run, which has no initial or best harness of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskSummary>,
    /// A training run's proposals, from the untrained policy's to the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curve: Vec<Period>,
}

/// The scores of always giving the commonest answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub validation: f64,
    pub test: Option<f64>,
    /// Whether the initial harness scores worse: on the test split once that is open.
    pub beats_initial: bool,
}

/// What a training run did on one of its tasks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskSummary {
    pub proposals: u64,
    pub initial: Standing,
    pub best: Standing,
}

/// One harness's scores.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub id: u64,
    pub validation: Option<f64>,
    pub test: Option<f64>,
    /// Empty until the search has begun.
    pub sha256: String,
    /// On the validation split.
    pub metrics: BTreeMap<String, f64>,
    /// On the validation split. Null if a release that did not measure it scored the harness.
    #[serde(default)]
    pub usage: Option<MeanUsage>,
    /// On how many validation items it failed, if it did on any.
    #[serde(default)]
    pub failed_items: Option<FailedItems>,
    #[serde(default)]
    pub test_interval: Option<Interval>,
    #[serde(default)]
    pub test_metrics: BTreeMap<String, f64>,
}

/// What became of the policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Training {
    /// Whether any step changed the policy's weights.
    pub active: bool,
    pub sft_steps: u64,
    pub rl_steps: u64,
    pub skipped_steps: u64,
    /// Groups of samples that reinforcement steps compared.
    pub groups: u64,
    pub groups_without_signal: u64,
    /// What training did, as a sentence.
    pub note: String,
    /// The newest adapter, when `active`.
    pub adapter: Option<Adapter>,
}

/// What `journal` holds so far. It may be read at any moment of a run.
pub fn summary(journal: &dyn Journal) -> Result<Summary> {
    let mut summary = Summary {
        steps: journal.all::<Update>()?.collect::<Result<_>>()?,
        ..Summary::default()
    };
    match journal.get("")? {
        Some(TaskCount(count)) => summary.add_tasks(journal, count)?,
        None => summary.add_search(journal)?,
    }

    // An ending from before the last proposal belongs to a run that was then resumed.
    if let Some(ending) = journal.get::<Ending>("")?
        && ending.after == summary.proposals
    {
        summary.ended = true;
        summary.stopped = ending.stopped;
        summary.wasted = ending.wasted;
        summary.perfect = ending.perfect;
    }
    Ok(summary)
}

impl Summary {
    /// Adds the results of a run on one task.
    fn add_search(&mut self, journal: &dyn Journal) -> Result<()> {
        let start = journal.get::<Start>("")?.unwrap_or_default();
        let mut rewards = Vec::new();
        let mut scored = Vec::new();
        for candidate in journal.all::<Candidate>()? {
            let candidate = candidate?;
            scored.extend(Standing::of_scored(&candidate));
            if candidate.role.is_some() {
                self.count_proposal(&candidate);
                rewards.extend(candidate.reward);
            }
        }
        self.mean_reward = mean(&rewards);
        self.front = front(scored, start.direction);
        self.cost_weight = start.cost_weight;
        [self.initial, self.best] = first_and_last_leader(journal, &start)?;
        self.add_test_scores(journal, start.direction)?;

        let events: Vec<Event> = journal.all()?.collect::<Result<_>>()?;
        self.highlights = highlights(&start.method, &events);
        self.training = Training::of(&self.steps, start.untrained);
        Ok(())
    }

    /// Adds the results of a training run on `count` tasks.
    fn add_tasks(&mut self, journal: &dyn Journal, count: u64) -> Result<()> {
        let mut proposals = Vec::new();
        for index in 0..count as usize {
            let section: &dyn Journal = &task_journal(journal, index);
            let earlier = proposals.len();
            for candidate in section.all::<Candidate>()? {
                proposals.extend(Some(candidate?).filter(|each| each.role.is_some()));
            }
            let start = section.get::<Start>("")?.unwrap_or_default();
            let [initial, best] = first_and_last_leader(section, &start)?;
            self.tasks.push(TaskSummary {
                proposals: (proposals.len() - earlier) as u64,
                initial,
                best,
            });
        }
        for proposal in &proposals {
            self.count_proposal(proposal);
        }
        let rewards: Vec<_> = proposals.iter().filter_map(|each| each.reward).collect();
        self.mean_reward = mean(&rewards);
        self.curve = curve::curve(proposals, &self.steps);
        self.training = Training::of(&self.steps, None);
        Ok(())
    }

    fn count_proposal(&mut self, proposal: &Candidate) {
        self.proposals += 1;
        let failure = match (proposal.outcome, proposal.status) {
            (Outcome::Scored, _) => return,
            (Outcome::Dropped, _) => {
                self.dropped += 1;
                return;
            }
            (Outcome::Failed, Some(status)) => status.to_string(),
            (outcome, _) => outcome.to_string(),
        };
        *self.failures.entry(failure).or_default() += 1;
    }

    /// Adds the test scores, and the baseline beside them.
    fn add_test_scores(&mut self, journal: &dyn Journal, direction: Direction) -> Result<()> {
        let mut test_baseline = None;
        for opening in journal.all::<TestOpening>()? {
            let opening = opening?;
            self.test_openings += 1;
            test_baseline = opening.baseline.or(test_baseline);
            if opening.initial.is_some() {
                self.initial
                    .set_test(opening.initial, opening.initial_details);
            }
            if opening.sha256 == self.best.sha256 && opening.best.is_some() {
                self.best.set_test(opening.best, opening.best_details);
                self.gain = opening.gain;
            }
        }
        if let Some(ValidationBaseline(validation)) = journal.get("")? {
            let on_validation = self.initial.validation.zip(Some(validation));
            let scores = self.initial.test.zip(test_baseline).or(on_validation);
            let is_better = |(initial, baseline)| direction.fitness(baseline - initial) > ROUNDING;
            self.baseline = Some(Baseline {
                validation,
                test: test_baseline,
                beats_initial: scores.is_some_and(is_better),
            });
        }
        Ok(())
    }
}

/// The validation scores of the initial harness and of the best.
fn first_and_last_leader(journal: &dyn Journal, start: &Start) -> Result<[Standing; 2]> {
    let leaders: Vec<Best> = journal.all()?.collect::<Result<_>>()?;
    let unscored = Standing {
        sha256: start.sha256.clone(),
        ..Standing::default()
    };
    let standing = |leader: Option<&Best>| match leader {
        Some(leader) => Standing::of(leader, journal),
        None => Ok(unscored.clone()),
    };
    Ok([standing(leaders.first())?, standing(leaders.last())?])
}

impl Standing {
    fn of(leader: &Best, journal: &dyn Journal) -> Result<Self> {
        let candidate = journal.get::<Candidate>(&leader.id.to_string())?;
        Ok(Self {
            id: leader.id,
            validation: Some(leader.validation),
            sha256: leader.sha256.clone(),
            metrics: leader.metrics.clone(),
            usage: leader.usage,
            failed_items: candidate.and_then(|candidate| candidate.failed_items),
            ..Self::default()
        })
    }

    fn set_test(&mut self, score: Option<f64>, details: Option<TestDetails>) {
        let details = details.unwrap_or_default();
        self.test = score;
        self.test_interval = details.interval;
        self.test_metrics = details.metrics;
    }

    /// The standing of a candidate that has a validation score and a known cost.
    fn of_scored(candidate: &Candidate) -> Option<Self> {
        if !candidate.outcome.is_valid() {
            return None;
        }
        Some(Self {
            id: candidate.id,
            validation: Some(candidate.validation?),
            sha256: candidate.sha256.clone()?,
            metrics: candidate.metrics.clone(),
            usage: Some(candidate.usage?),
            failed_items: candidate.failed_items,
            ..Self::default()
        })
    }
}

/// Those of `scored` that beat every cheaper one, cheapest first. Of equals, the earliest stays.
fn front(mut scored: Vec<Standing>, direction: Direction) -> Vec<Standing> {
    let fitness = |standing: &Standing| direction.fitness(standing.validation.unwrap_or(0.0));
    // Dollars can order the harnesses only if all of them have dollars.
    let is_priced = |standing: &Standing| standing.usage.is_some_and(|u| u.dollars.is_some());
    let all_are_priced = scored.iter().all(is_priced);
    let usage = |standing: &Standing| {
        let usage = standing.usage.unwrap_or_default();
        MeanUsage {
            dollars: usage.dollars.filter(|_| all_are_priced),
            ..usage
        }
    };
    scored.sort_by(|a, b| {
        cost::compare(&usage(a), &usage(b)).then(fitness(b).total_cmp(&fitness(a)))
    });

    let mut front: Vec<Standing> = Vec::new();
    for standing in scored {
        if front
            .last()
            .is_none_or(|last| fitness(&standing) > fitness(last))
        {
            front.push(standing);
        }
    }
    front
}

impl Training {
    fn of(steps: &[Update], why_untrained: Option<String>) -> Self {
        let mut training = Self::default();
        for step in steps {
            match (step.updated, step.phase) {
                (false, _) => training.skipped_steps += 1,
                (true, Phase::Sft) => training.sft_steps += 1,
                (true, Phase::Rl) => training.rl_steps += 1,
            }
            if step.phase == Phase::Rl {
                training.groups += step.rewards.len() as u64;
                training.groups_without_signal += step.groups_without_signal;
            }
            training.active |= step.parameters_changed;
        }
        if training.active {
            training.adapter = steps.last().and_then(|step| step.adapter.clone());
        }
        training.note = why_untrained.unwrap_or_else(|| training.in_words());
        training
    }

    fn in_words(&self) -> String {
        let mut sentence = if self.active {
            format!(
                "The policy took {} SFT and {} RL steps",
                self.sft_steps, self.rl_steps
            )
        } else {
            "Training had nothing to learn from, so the policy is unchanged".into()
        };
        if self.groups > 0 {
            sentence += &format!(
                "; there was no signal in {} of {} groups",
                self.groups_without_signal, self.groups
            );
        }
        sentence + "."
    }
}

/// What the method with this name makes of `events`, in lines that are safe to print.
fn highlights(method: &str, events: &[Event]) -> Vec<String> {
    match method.parse() {
        Ok(method) if !events.is_empty() => {
            let lines = Settings::default().of(method).highlights(events);
            lines.iter().map(|line| one_short_line(line)).collect()
        }
        _ => Vec::new(),
    }
}

fn one_short_line(line: &str) -> String {
    const ELLIPSIS: &str = "...";
    let line = text::printable(line).replace(['\n', '\t'], " ");
    if line.chars().count() <= HIGHLIGHT_WIDTH {
        return line;
    }
    format!("{line:.*}{ELLIPSIS}", HIGHLIGHT_WIDTH - ELLIPSIS.len())
}
