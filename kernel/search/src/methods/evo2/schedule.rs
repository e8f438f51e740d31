//! The three stages of Evo2, in which one policy works on one task or on many.

use coevo_core::Result;
use coevo_core::service::trainer::{Adapter, Average, Objective};
use futures::future::try_join_all;
use rand::seq::SliceRandom;

use super::advantage::{PenaltyShare, weigh_harm, with_advantages};
use super::imitation::Trajectories;
use super::{Evo2, Settings};
use crate::search::{Node, Policy, Rollout, Search};

/// How far a token's probability ratio may move from 1 before it is clipped.
const CLIP: f64 = 0.2;

/// Runs Evo2 from each of `roots`, the scored initial harnesses of `searches`. The settings of
/// `lead`, which is the first of those, decide the schedule and the training.
pub(crate) async fn run(lead: &Search, searches: &[Search], roots: Vec<Node>) -> Result<()> {
    let policy = Policy::start(lead).await?;
    let mut tasks = Vec::new();
    for (search, root) in searches.iter().zip(roots) {
        tasks.push(Evo2::new(search, &policy, root));
    }
    let mut schedule = Schedule {
        lead,
        settings: &lead.settings.evo2,
        policy: &policy,
        tasks,
        penalty_share: Some(PenaltyShare::default()),
    };
    schedule.run().await
}

struct Schedule<'a> {
    lead: &'a Search,
    settings: &'a Settings,
    policy: &'a Policy<'a>,
    tasks: Vec<Evo2<'a>>,
    /// Unset once the user has been warned.
    penalty_share: Option<PenaltyShare>,
}

/// One of a step's places for a group of each role.
struct Slot {
    /// Counts the slots of the whole run, and so names this one's draws.
    number: u64,
    /// The index of the task that gives its parents.
    task: usize,
}

impl Schedule<'_> {
    async fn run(&mut self) -> Result<()> {
        let mut trajectories = Trajectories::default();
        for task in &mut self.tasks {
            task.collect(&mut trajectories).await?;
        }
        self.imitate(trajectories).await?;
        self.score_last_stones().await?;

        // The counterpart is the policy as it was when the round began.
        let mut counterpart = None;
        let mut step = 0;
        while self.lead.has_budget() {
            for task in &mut self.tasks {
                task.adopt_added().await?;
            }
            if step % self.settings.steps == 0 {
                counterpart = self.policy.adapter();
            }
            self.reinforce(step, counterpart.as_ref()).await?;
            self.policy.release_earlier(counterpart.as_ref()).await?;
            self.score_last_stones().await?;
            step += 1;
        }
        Ok(())
    }

    /// The second stage, SFT. Each step takes one good trajectory of each kind.
    async fn imitate(&self, mut trajectories: Trajectories) -> Result<()> {
        if !self.settings.train.sft() {
            return Ok(());
        }
        trajectories.keep_good(&mut self.lead.rng("sft"));
        let optimiser = self.settings.optimiser();
        for step in 0..self.settings.sft_steps {
            let groups = trajectories.batch(step);
            let objective = Objective::Supervised;
            self.policy.step(objective, optimiser, &groups).await?;
            self.policy.release_earlier(None).await?;
        }
        Ok(())
    }

    /// One step of the third stage, GRPO: groups from each role, and one update over all of them.
    /// On odd steps the Proposer gets a directive, and the Reflector is offered the library.
    async fn reinforce(&mut self, step: u64, counterpart: Option<&Adapter>) -> Result<()> {
        let is_directed = step % 2 == 1;
        let slots = self.slots(step);
        let mut groups = self
            .proposer_groups(&slots, is_directed, counterpart)
            .await?;
        for slot in &slots {
            let task = &mut self.tasks[slot.task];
            let reflecting = task.reflector_group(slot.number, is_directed, counterpart);
            groups.push(reflecting.await?);
        }
        if !self.settings.train.grpo() {
            return Ok(());
        }

        for group in &mut groups {
            weigh_harm(group, self.settings.harm_weight);
        }
        let normalize = self.settings.normalize_advantages;
        let advantaged = |group| with_advantages(group, normalize);
        let groups: Vec<_> = groups.into_iter().map(advantaged).collect();
        self.watch_penalty(&groups);
        let objective = Objective::Clipped {
            low: CLIP,
            high: CLIP,
            average: Average::FixedLength(self.lead.edit_token_limit()),
        };
        let optimiser = self.settings.optimiser();
        self.policy.step(objective, optimiser, &groups).await
    }

    /// The slots of `step`. The tasks take turns, in a new order each time that all have had one.
    fn slots(&self, step: u64) -> Vec<Slot> {
        let task_count = self.tasks.len() as u64;
        let first = step * self.settings.groups;
        let mut slots = Vec::new();
        for number in first..first + self.settings.groups {
            let epoch = number / task_count;
            let mut order: Vec<_> = (0..self.tasks.len()).collect();
            order.shuffle(&mut self.lead.rng(&format!("tasks/{epoch}")));
            let task = order[(number % task_count) as usize];
            slots.push(Slot { number, task });
        }
        slots
    }

    /// A group of edits for each of `slots`. All are written side by side, as one batch.
    async fn proposer_groups(
        &mut self,
        slots: &[Slot],
        is_directed: bool,
        counterpart: Option<&Adapter>,
    ) -> Result<Vec<Vec<Rollout>>> {
        let mut drafting = Vec::new();
        let mut edit_types = Vec::new();
        for slot in slots {
            let task = &self.tasks[slot.task];
            let asking = task.proposer_requests(slot.number, is_directed, counterpart);
            let requests = asking.await?;
            edit_types.push(requests.iter().map(super::EditType::of).collect());
            drafting.push(task.search.draft_all(requests));
        }
        let drafts = try_join_all(drafting).await?;

        let mut groups = Vec::new();
        for ((slot, drafts), edit_types) in slots.iter().zip(drafts).zip(edit_types) {
            let task = &mut self.tasks[slot.task];
            groups.push(task.proposer_group(drafts, edit_types).await?);
        }
        Ok(groups)
    }

    /// Warns once, if the policy is taught to write valid edits far more than to write good ones.
    fn watch_penalty(&mut self, groups: &[Vec<Rollout>]) {
        let Some(penalty_share) = &mut self.penalty_share else {
            return;
        };
        for group in groups {
            penalty_share.add(group);
        }
        if let Some(share) = penalty_share.if_dominant()
            && self.lead.is_trained()
        {
            self.lead.warn(&format!(
                "the penalty for invalid edits makes {:.0}% of the advantages' variance, so the \
                 policy learns to write valid edits more than good ones; in a new run, lower \
                 `search.evo2.invalid_penalty` to about what a good edit gains",
                100.0 * share
            ));
            self.penalty_share = None;
        }
    }

    async fn score_last_stones(&mut self) -> Result<()> {
        for task in &mut self.tasks {
            task.score_last_stone().await?;
        }
        Ok(())
    }
}
