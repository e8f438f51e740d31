//! Handing a run's tasks to the search: one task for a better harness, or many to train a policy.

use std::sync::Arc;

use coevo_core::Result;
use coevo_core::evaluate::{Audit, Evaluator, Mode};
use coevo_core::service::journal::Journal;
use coevo_core::service::trainer::Trainer;
use coevo_core::service::verifier::Verifier;
use coevo_search::{CodingAgent, TrainingTask, task_journal};

use crate::services::Services;
use crate::{Context, Record, Task};

/// A task that a run searches on, with what scores it.
#[derive(Clone)]
pub(crate) struct ScoredTask {
    pub task: Arc<Task>,
    pub verifier: Arc<dyn Verifier>,
}

/// All that one execution of a run's search works with.
pub(crate) struct Job<'a> {
    pub record: &'a Record,
    pub tasks: &'a [ScoredTask],
    pub services: &'a Services,
    pub trainer: Option<Arc<dyn Trainer>>,
    pub coding_agent: Option<CodingAgent>,
    pub mode: Mode,
}

pub(crate) struct Searched {
    pub ending: Result<()>,
    /// What a replay found, over all tasks.
    pub audit: Audit,
}

impl Job<'_> {
    /// Runs the search from the top, until it ends or `context` cancels it.
    pub async fn run(self, context: &Context) -> Searched {
        let mut tasks = self.search_tasks(context);
        let evaluators: Vec<_> = tasks
            .iter()
            .map(|task| task.services.evaluator.clone())
            .collect();
        let search = async {
            if self.record.is_training() {
                return coevo_search::train(&*self.services.journal, tasks).await;
            }
            let only = tasks.remove(0);
            coevo_search::run(only.plan, only.services).await
        };
        let gateway = &self.services.kernel.gateway;
        let supervised = context
            .cancel
            .supervise(search, gateway, &*context.progress);
        Searched {
            ending: supervised.await,
            audit: self.total_audit(&evaluators),
        }
    }

    fn search_tasks(&self, context: &Context) -> Vec<TrainingTask> {
        let mut tasks = Vec::new();
        for (index, ScoredTask { task, verifier }) in self.tasks.iter().enumerate() {
            let mut journal: Arc<dyn Journal> = self.services.journal.clone();
            if self.record.is_training() {
                journal = Arc::new(task_journal(journal, index));
            }
            let verifier = verifier.clone();
            let services = self
                .services
                .for_search(verifier, journal, self.mode, context);
            tasks.push(TrainingTask {
                name: task.snapshot.name.clone(),
                plan: self.record.plan(task),
                services: coevo_search::Services {
                    trainer: self.trainer.clone(),
                    coding_agent: self.coding_agent.clone(),
                    ..services
                },
            });
        }
        tasks
    }

    /// What the `evaluators` of the tasks have found together.
    fn total_audit(&self, evaluators: &[Arc<Evaluator>]) -> Audit {
        let mut total = Audit::default();
        for (scored, evaluator) in self.tasks.iter().zip(evaluators) {
            let audit = evaluator.audit().unwrap_or_default();
            total.recomputed += audit.recomputed;
            total.reused += audit.reused;
            for mut difference in audit.differences {
                if self.record.is_training() {
                    difference = format!("{}: {difference}", scored.task.snapshot.name);
                }
                total.differences.push(difference);
            }
        }
        total
    }
}
