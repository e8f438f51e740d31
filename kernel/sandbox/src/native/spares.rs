//! Processes that are forked before their guests come, while a processor would be idle.
//!
//! A spare is confined already, and has an empty folder. It has been told nothing, and serves one
//! guest.

use std::sync::{Arc, Mutex};

use coevo_core::{Result, lock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::os::Template;
use super::outage;
use super::process::{Process, Streams};
use super::spec::ProcessSpec;

/// How many spares a template has at most.
const MAX_SPARES: usize = 2;

/// A template, and the processes that it has ready.
pub struct Spares {
    pub template: Arc<Template>,
    spec: ProcessSpec,
    ready: Mutex<Vec<Spare>>,
    /// One permit for each spare that may yet be made.
    room: Arc<Semaphore>,
}

struct Spare {
    process: Process,
    streams: Streams,
    _room: OwnedSemaphorePermit,
}

impl Spares {
    /// `spec` says what the template, and so each of its guests, can read.
    pub fn new(template: Template, spec: ProcessSpec) -> Self {
        Self {
            template: Arc::new(template),
            spec,
            ready: Mutex::default(),
            room: Arc::new(Semaphore::new(MAX_SPARES)),
        }
    }

    /// A process for one guest: a spare, or else one that is forked now.
    pub fn take(&self) -> Result<(Process, Streams)> {
        let spare = lock(&self.ready).pop();
        if let Some(mut spare) = spare
            && spare.process.poll_exit().is_none()
        {
            return Ok((spare.process, spare.streams));
        }
        self.fork()
    }

    /// Has one more spare made in the background, if there is room for it.
    pub fn replenish(self: Arc<Self>) {
        let Ok(room) = self.room.clone().try_acquire_owned() else {
            return;
        };
        tokio::task::spawn_blocking(move || {
            if let Ok((process, streams)) = self.fork() {
                lock(&self.ready).push(Spare {
                    process,
                    streams,
                    _room: room,
                });
            }
        });
    }

    fn fork(&self) -> Result<(Process, Streams)> {
        let scratch = self.template.scratch_for("")?;
        Process::fork(self.template.clone(), &self.spec, scratch).map_err(outage)
    }
}
