//! A run's results, from its journal alone.

use std::collections::BTreeMap;

use coevo_core::Result;
use coevo_core::service::journal::Journal;
use coevo_core::service::trainer::Adapter;
use serde::{Deserialize, Serialize};

use crate::record::{
    Best, Candidate, Ending, Event, Gain, Outcome, Phase, Start, TestOpening, Update,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub proposals: u64,
    pub initial: Standing,
    pub best: Standing,
    pub gain: Option<Gain>,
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
}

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
    let start = journal.get::<Start>("")?.unwrap_or_default();
    let mut summary = Summary::default();
    let mut rewards = Vec::new();
    for candidate in journal.all::<Candidate>()? {
        let Candidate {
            role,
            outcome,
            status,
            reward,
            ..
        } = candidate?;
        if role.is_none() {
            continue;
        }
        summary.proposals += 1;
        rewards.extend(reward);
        let kind = match (outcome, status) {
            (Outcome::Scored, _) => continue,
            (Outcome::Failed, Some(status)) => status.to_string(),
            _ => outcome.to_string(),
        };
        *summary.failures.entry(kind).or_default() += 1;
    }
    summary.mean_reward = coevo_core::evaluate::mean(&rewards);

    let leaders: Vec<_> = journal.all::<Best>()?.collect::<Result<_>>()?;
    let standing = |best: Option<&Best>| match best.cloned() {
        Some(Best {
            id,
            sha256,
            validation,
            metrics,
            ..
        }) => Standing {
            id,
            validation: Some(validation),
            test: None,
            sha256,
            metrics,
        },
        None => Standing {
            sha256: start.sha256.clone(),
            ..Standing::default()
        },
    };
    (summary.initial, summary.best) = (standing(leaders.first()), standing(leaders.last()));
    for opening in journal.all::<TestOpening>()? {
        let opening = opening?;
        summary.test_openings += 1;
        summary.initial.test = opening.initial.or(summary.initial.test);
        if opening.sha256 == summary.best.sha256 && opening.best.is_some() {
            (summary.best.test, summary.gain) = (opening.best, opening.gain);
        }
    }

    let events: Vec<Event> = journal.all()?.collect::<Result<_>>()?;
    summary.highlights = crate::methods::highlights(&start.method, &events);
    summary.steps = journal.all::<Update>()?.collect::<Result<_>>()?;
    summary.training = training(&summary.steps, start.untrained);
    if let Some(ending) = journal
        .get::<Ending>("")?
        .filter(|ending| ending.after == summary.proposals)
    {
        (summary.ended, summary.stopped) = (true, ending.stopped);
    }
    Ok(summary)
}

fn training(steps: &[Update], untrained: Option<String>) -> Training {
    let mut training = Training::default();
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
    training.adapter = steps
        .last()
        .filter(|_| training.active)
        .and_then(|step| step.adapter.clone());

    let Training {
        sft_steps,
        rl_steps,
        groups,
        groups_without_signal: idle,
        ..
    } = training;
    let signal = if groups > 0 {
        format!("; there was no signal in {idle} of {groups} groups")
    } else {
        String::new()
    };
    training.note = match untrained {
        Some(reason) => reason,
        None if training.active => {
            format!("The policy took {sft_steps} SFT and {rl_steps} RL steps{signal}.")
        }
        None => format!("Training had nothing to learn from, so the policy is unchanged{signal}."),
    };
    training
}
