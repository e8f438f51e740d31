//! Asynchronous mode, in which no proposal waits for another.
//!
//! The order in which work finishes is journalled before it is acted on, so a resume or a replay
//! takes the same course.

use std::future::poll_fn;
use std::task::Poll;

use coevo_core::{Error, Result};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::{Evolution, Origin};
use crate::search::{Child, Search, diverged};

/// The two jobs of a proposal, in their order.
#[derive(Clone, Copy)]
enum Stage {
    Drafting,
    Scoring,
}

/// A job that has finished, or failed.
struct Finished {
    origin: Origin,
    stage: Stage,
    child: Result<Child>,
}

/// The proposals under way.
#[derive(Default)]
pub(super) struct Pipeline<'a> {
    running: FuturesUnordered<BoxFuture<'a, Finished>>,
    /// Oldest first. A failure waits here for its turn too, behind whatever the journal has first.
    finished: Vec<Finished>,
    /// How many jobs have been taken from `finished`.
    turns: u64,
}

impl<'a> Pipeline<'a> {
    fn start(
        &mut self,
        origin: Origin,
        stage: Stage,
        job: impl Future<Output = Result<Child>> + Send + 'a,
    ) {
        let finished = job.map(move |child| Finished {
            origin,
            stage,
            child,
        });
        self.running.push(finished.boxed());
    }

    /// The job whose turn it is: the one that the journal names, or else the first to finish.
    async fn next(&mut self, search: &Search) -> Result<Finished> {
        // A harness that the user adds takes an id, so an order from before it no longer holds.
        let key = match search.added_count() {
            0 => format!("openevolve/{}", self.turns),
            added => format!("openevolve/{}/{added}", self.turns),
        };
        let stored_id = search.recall::<u64>(&key)?;
        if stored_id.is_none() && search.is_offline() {
            return Err(Error::stopped("the journal holds no more proposals"));
        }
        let is_due = |job: &Finished| stored_id.is_none_or(|id| id == job.origin.id);
        let job = loop {
            if let Some(index) = self.finished.iter().position(is_due) {
                break self.finished.remove(index);
            }
            match self.running.next().await {
                Some(job) => self.finished.push(job),
                None => return Err(diverged("order", &key)),
            }
        };
        // A job that failed takes no turn, so that a resume can try it again.
        if job.child.is_ok() {
            if stored_id.is_none() {
                search.remember(&key, job.origin.id)?;
            }
            self.turns += 1;
        }
        Ok(job)
    }

    /// Keeps the running jobs going while `work` is awaited.
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        poll_fn(|context| {
            while let Poll::Ready(Some(finished)) = self.running.poll_next_unpin(context) {
                self.finished.push(finished);
            }
            work.as_mut().poll(context)
        })
        .await
    }
}

impl<'a> Evolution<'a> {
    /// Spends the present budget. `search.batch` workers ask the model, and hand their drafts on to
    /// be scored and merged.
    pub(super) async fn run_pipeline(&mut self, pipeline: &mut Pipeline<'a>) -> Result<()> {
        let search = self.search;
        let mut drafting = 0;
        let mut scoring = 0;
        loop {
            self.adopt(pipeline.during(search.take_added()).await?)?;
            // Workers pause while too many drafts wait for their scores.
            if scoring <= self.settings.async_ratio {
                for id in search.take_ids(search.settings.batch - drafting)? {
                    let (origin, edit) = pipeline.during(self.prepare(id)).await?;
                    pipeline.start(origin, Stage::Drafting, search.draft(edit));
                    drafting += 1;
                }
            }
            if drafting == 0 && scoring == 0 {
                return Ok(());
            }
            let job = pipeline.next(search).await?;
            let child = job.child?;
            match job.stage {
                Stage::Drafting => {
                    let validating = search.validate(vec![child]);
                    let scored = async { Ok(validating.await?.remove(0)) };
                    pipeline.start(job.origin, Stage::Scoring, scored);
                    drafting -= 1;
                    scoring += 1;
                }
                Stage::Scoring => {
                    self.merge(&job.origin, child)?;
                    self.stopping.check()?;
                    scoring -= 1;
                }
            }
        }
    }
}
