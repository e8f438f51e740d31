//! A thread that takes jobs in turn.
//!
//! Training runs on one of these, and not on whichever blocking thread is free. The allocator keeps
//! freed memory for each thread, so on one thread a step reuses the memory of the step before. And
//! two steps never run, and need their memory, at the same time.

use std::sync::mpsc;

use coevo_core::Result;
use tokio::sync::oneshot;

use crate::failed;

/// The thread ends when this is dropped.
pub struct Worker(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Worker {
    pub fn start(name: &str) -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        std::thread::Builder::new()
            .name(name.into())
            .spawn(|| jobs.into_iter().for_each(|job| job()))
            .map_err(failed)?;
        Ok(Self(sender))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let run_and_reply = || {
            // The caller may have gone.
            let _ = reply.send(job());
        };
        self.0.send(Box::new(run_and_reply)).map_err(failed)?;
        answer.await.map_err(failed)?
    }
}
