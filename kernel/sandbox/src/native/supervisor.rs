//! Runs a native guest until it has an outcome that is its own doing, and not the machine's.
//!
//! Most guests run once. After a [`Symptom`] the machine is checked, with the guest and its
//! neighbours gone. If the machine is at fault, that is an outage. If not, the guest runs a second
//! time, and that outcome stands. So a guest that harms itself cannot cause an outage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use coevo_core::abi::Status;
use coevo_core::scratch::{self, ScratchFolder};
use coevo_core::service::sandbox::Outcome;
use coevo_core::{Result, lock};
use tokio::time::sleep;

use super::machine::{Needs, Resource, Shortage, disk};
use super::process::{Process, Streams};
use super::spares::Spares;
use super::symptom::Symptom;
use super::transcript::Transcript;
use super::watch::{Running, Watched, Watcher};
use super::{Native, Prepared, os, outage};
use crate::budget::{Budget, Profile, Share};
use crate::task::blocking_on_guest_threads;
use crate::{Isolation, JobContext};

/// About what an idle Python holds. It is set aside before a guest starts.
const START_BYTES: u64 = 5 << 20;
/// The least that is set aside for a guest that starts afresh for want of memory.
const RESTART_BYTES: u64 = 256 << 20;
/// The memory that a machine must have free, unless the kernel may have killed the guest for it.
const LEAST_FREE_BYTES: u64 = 256 << 20;
/// The kernel takes a while to free what a killed guest held, so a shortage must last through this
/// many checks.
const CHECKS: u32 = 10;
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// One run of a guest, from its start to its end.
pub struct Attempt {
    /// An error means that the guest never started.
    pub outcome: Result<Outcome>,
    symptom: Option<Symptom>,
}

/// A shortage that a solver or a tool was told of, because its caller may have caused it.
#[derive(Clone, Copy)]
pub struct DeferredShortage {
    resource: Resource,
    time: Instant,
}

/// What a check found, other than an outage.
#[derive(PartialEq)]
enum Diagnosis {
    Healthy,
    UsedUpByGuests,
}

pub struct Supervisor<'a> {
    native: &'a Native,
    isolation: Isolation,
    guest: Arc<Prepared>,
    context: JobContext,
    needs: Needs,
    share: Arc<Share>,
    transcript: Transcript,
    /// The bytes to set aside before the guest next starts.
    start_bytes: u64,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        native: &'a Native,
        budget: &Arc<Budget>,
        isolation: Isolation,
        guest: Prepared,
        context: JobContext,
    ) -> Self {
        let share = budget.join(Profile {
            max_memory: context.limits.memory,
            is_native: true,
            is_nested: context.is_nested,
        });
        let mut folders = vec![scratch::parent_folder()];
        folders.extend(guest.spec.folder.clone());
        Self {
            native,
            isolation,
            guest: Arc::new(guest),
            needs: Needs {
                folders,
                memory: context.limits.memory,
            },
            transcript: Transcript::new(context.host.clone(), share.clone()),
            context,
            share,
            start_bytes: START_BYTES,
        }
    }

    pub async fn run(mut self) -> Result<Outcome> {
        let first = self.attempt().await?;
        let Some(symptom) = first.symptom else {
            return first.outcome;
        };
        let may_repeat = self.is_safe_to_repeat(&first) && self.transcript.rewind().await?;
        if self.check_machine(&first).await? == Diagnosis::UsedUpByGuests {
            return Ok(blame_guests(first));
        }
        if !may_repeat {
            let mut outcome = first.outcome?;
            outcome.was_interrupted = symptom == Symptom::Interrupted;
            return Ok(outcome);
        }
        if matches!(symptom, Symptom::Lacked(_)) {
            self.transcript.forget_failed_solvers();
        }

        tracing::info!(?symptom, "a native guest runs again");
        let second = self.attempt().await?;
        if self.check_machine(&second).await? == Diagnosis::UsedUpByGuests {
            return Ok(blame_guests(second));
        }
        second.outcome
    }

    /// A command with a folder of its caller's would change that folder twice. So it runs again
    /// only if it failed, and the machine was seen to be at fault.
    fn is_safe_to_repeat(&self, attempt: &Attempt) -> bool {
        let Ok(outcome) = &attempt.outcome else {
            return true;
        };
        let is_machines_failure =
            outcome.status != Status::Ok && matches!(attempt.symptom, Some(Symptom::Lacked(_)));
        self.guest.spec.folder.is_none() || is_machines_failure
    }

    /// Runs the guest to its end, once the budget has room for it.
    pub async fn attempt(&mut self) -> Result<Attempt> {
        loop {
            let spares = match &self.guest.warm {
                Some(wanted) => self.native.templates.get(self.isolation, wanted).await,
                None => None,
            };
            self.share.reserve(self.start_bytes).await;
            self.share.try_use(START_BYTES);
            let attempt = self.attempt_within_budget(spares).await;
            let used = self.share.release();
            self.start_bytes = self.start_bytes.max(used);
            if let Some(attempt) = attempt? {
                return Ok(attempt);
            }
        }
    }

    /// Runs the guest. It gives nothing if the guest must start afresh with more memory.
    async fn attempt_within_budget(
        &mut self,
        spares: Option<Arc<Spares>>,
    ) -> Result<Option<Attempt>> {
        let start_permit = self.native.start_permits.clone().acquire_owned().await;
        let start_permit = start_permit.map_err(outage)?;
        let start_time = Instant::now();
        let oom_kills_before = os::oom_kills();
        let (mut running, streams) = match self.start(spares).await {
            Ok(started) => started,
            Err(error) => return Ok(Some(never_started(error))),
        };

        let leaves_no_trace = self.guest.spec.folder.is_none() && self.transcript.is_empty();
        let watcher = Watcher::new(
            self.guest.clone(),
            self.context.limits,
            self.share.clone(),
            start_permit,
            leaves_no_trace,
        );
        let watched = watcher.watch(&mut running, streams, &mut self.transcript);
        let watched = watched.await;
        let scratch = running.take_scratch();
        let needs = self.needs.clone();
        let remove_scratch = move || {
            let was_disk_full = needs.is_a_disk_full();
            drop(scratch);
            Ok(was_disk_full)
        };
        let was_disk_full = blocking_on_guest_threads(remove_scratch).await?;

        let (outcome, was_interrupted) = match watched? {
            Watched::Ended {
                outcome,
                was_interrupted,
            } => (outcome, was_interrupted),
            Watched::NeverStarted(error) => return Ok(Some(never_started(error))),
            Watched::OutgrewBudget { bytes } => {
                let wanted = bytes.saturating_mul(2).max(RESTART_BYTES);
                self.start_bytes = wanted.min(self.context.limits.memory);
                return Ok(None);
            }
        };
        // A guest may catch the error that a shortage gives it, so this holds for a success too.
        let lacked = if was_disk_full {
            Some(Resource::Disk)
        } else if oom_kills_before.is_some() && os::oom_kills() > oom_kills_before {
            Some(Resource::Memory)
        } else {
            self.deferred_since(start_time)
        };
        let symptom = lacked.map(Symptom::Lacked);
        Ok(Some(Attempt {
            symptom: symptom.or_else(|| Symptom::of(&outcome, was_interrupted)),
            outcome: Ok(outcome),
        }))
    }

    /// Makes the guest's scratch folder, and starts its first process: from `spares` if that
    /// works, and else cold.
    async fn start(&self, spares: Option<Arc<Spares>>) -> Result<(Running, Streams)> {
        let guest = self.guest.clone();
        let isolation = self.isolation;
        let corpus = self.context.corpus.clone();
        let to_replenish = spares.clone();
        let started = blocking_on_guest_threads(move || {
            let fill = |scratch: &ScratchFolder| {
                guest.files.write(&scratch.work())?;
                if let Some(corpus) = &corpus {
                    corpus.link_into(&scratch.work())?;
                }
                Ok::<_, coevo_core::Error>(())
            };
            if let Some(spares) = spares {
                match spares.take() {
                    Ok((process, streams)) => {
                        if let Some(scratch) = &process.scratch {
                            fill(scratch)?;
                            if !guest.stdin.is_empty() {
                                std::fs::write(scratch.stdin(), &guest.stdin).map_err(outage)?;
                            }
                        }
                        return Ok((Running::new(process), streams));
                    }
                    Err(cause) => tracing::info!(%cause, "a fork failed, so its guest starts cold"),
                }
            }
            if let Some(folder) = &guest.spec.folder {
                disk::track_kept_folder(folder);
            }
            let scratch = ScratchFolder::new(&guest.stdin)?;
            fill(&scratch)?;
            // An earlier command may have changed this folder's mode. That must not make this one
            // fail to start, which would count as an outage.
            scratch::restore_access(&guest.spec.folder(&scratch));
            let launch = os::confine(isolation, &guest.spec, &scratch).map_err(outage)?;
            let (process, streams) = Process::start(launch, scratch).map_err(outage)?;
            Ok((Running::new(process), streams))
        })
        .await;
        if let Some(spares) = to_replenish {
            spares.replenish();
        }
        started
    }

    /// Waits until no neighbour runs, and fails if the machine then lacks what the symptom of
    /// `attempt` suggests.
    async fn check_machine(&self, attempt: &Attempt) -> Result<Diagnosis> {
        let Some(symptom) = attempt.symptom.filter(|it| !it.suspects().is_empty()) else {
            return Ok(Diagnosis::Healthy);
        };
        let mut needs = self.needs.clone();
        // A sound machine may have less free than a guest's limit, and any guest can complain.
        let has_failed = !matches!(&attempt.outcome, Ok(outcome) if outcome.status == Status::Ok);
        if !(has_failed && symptom == Symptom::Lacked(Resource::Memory)) {
            needs.memory = needs.memory.min(LEAST_FREE_BYTES);
        }
        self.share.wait_until_alone().await;
        let mut checks = 0;
        while let Some(shortage) = find_shortage(needs.clone(), symptom).await? {
            checks += 1;
            if self.context.is_nested && self.native.budget.has_native_caller() {
                // The caller may hold what is missing. The machine is checked again at its end.
                *lock(&self.native.deferred) = Some(DeferredShortage {
                    resource: shortage.resource,
                    time: Instant::now(),
                });
                return Ok(Diagnosis::UsedUpByGuests);
            }
            if checks == CHECKS && shortage.is_left_by_guests {
                return Ok(Diagnosis::UsedUpByGuests);
            }
            if checks == CHECKS {
                return Err(shortage.error);
            }
            sleep(CHECK_INTERVAL).await;
        }
        Ok(Diagnosis::Healthy)
    }

    /// What a solver or a tool has lacked since `time`.
    fn deferred_since(&self, time: Instant) -> Option<Resource> {
        let deferred = (*lock(&self.native.deferred))?;
        (deferred.time > time).then_some(deferred.resource)
    }
}

async fn find_shortage(needs: Needs, symptom: Symptom) -> Result<Option<Shortage>> {
    let mut suspects = symptom.suspects().into_iter();
    blocking_on_guest_threads(move || Ok(suspects.find_map(|it| needs.shortage(it)))).await
}

fn never_started(error: coevo_core::Error) -> Attempt {
    Attempt {
        outcome: Err(error),
        symptom: Some(Symptom::NeverStarted),
    }
}

/// The outcome of an attempt that lacked something which guests have used up.
fn blame_guests(attempt: Attempt) -> Outcome {
    let reason = "it could not start, because the disk, processes or descriptors were used up";
    let not_started = |_| Outcome::failed(Status::Error, reason);
    attempt.outcome.unwrap_or_else(not_started)
}
