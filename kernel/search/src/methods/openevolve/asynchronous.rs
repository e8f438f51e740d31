//! Asynchronous mode: no barrier. The order in which work finishes is journalled before it is acted
//! on, so a resume or a replay takes the same course.

use std::future::poll_fn;
use std::task::Poll;

use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::{Evolution, Plan};
use crate::Search;
use crate::propose::Child;

/// A proposal whose model has answered, or that has also been scored.
struct Finished {
    plan: Plan,
    is_scored: bool,
    child: Result<Child>,
}

/// The proposals under way.
#[derive(Default)]
pub(super) struct Pipeline<'a> {
    running: FuturesUnordered<BoxFuture<'a, Finished>>,
    /// Oldest first. A failure waits here for its turn too, behind whatever the journal has first.
    finished: Vec<Finished>,
    /// How many have been taken from `finished`.
    turns: u64,
}

impl Pipeline<'_> {
    /// The proposal whose turn it is: the one that the journal names, or else the first to finish.
    async fn next(&mut self, search: &Search) -> Result<(Plan, bool, Child)> {
        let key = format!("openevolve/{}", self.turns);
        let stored = search.recall::<u64>(&key)?;
        if stored.is_none() && search.is_replay() {
            return Err(Error::stopped("the journal holds no more proposals"));
        }
        let place = loop {
            match self
                .finished
                .iter()
                .position(|finished| stored.is_none_or(|id| id == finished.plan.id))
            {
                Some(place) => break place,
                None => {
                    let finished = self.running.next().await;
                    self.finished
                        .push(finished.ok_or_else(|| crate::search::diverged("order", &key))?);
                }
            }
        };
        let Finished {
            plan,
            is_scored,
            child,
        } = self.finished.remove(place);
        let child = child?;
        if stored.is_none() {
            search.remember(&key, plan.id)?;
        }
        self.turns += 1;
        Ok((plan, is_scored, child))
    }

    /// Keeps the proposals going while `work` is awaited.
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
    pub(super) async fn flow(&mut self, pipeline: &mut Pipeline<'a>) -> Result<()> {
        let search = self.search;
        let (mut asking, mut queued) = (0, 0);
        loop {
            let idle = if queued > self.settings.async_ratio {
                0
            } else {
                search.settings.batch - asking
            };
            for id in search.take(idle)? {
                let (plan, order) = pipeline.during(self.plan(id)).await?;
                let drafted = self.draft(order).map(|child| Finished {
                    plan,
                    is_scored: false,
                    child,
                });
                pipeline.running.push(drafted.boxed());
                asking += 1;
            }
            if asking == 0 && queued == 0 {
                return Ok(());
            }
            match pipeline.next(search).await? {
                (plan, false, draft) => {
                    let scored = search.score(draft, search.items(Split::Validation));
                    pipeline.running.push(
                        scored
                            .map(|child| Finished {
                                plan,
                                is_scored: true,
                                child,
                            })
                            .boxed(),
                    );
                    (asking, queued) = (asking - 1, queued + 1);
                }
                (plan, true, child) => {
                    self.merge(&plan, child)?;
                    self.stopping.check()?;
                    queued -= 1;
                }
            }
        }
    }
}
