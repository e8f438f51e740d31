//! A thread that takes jobs in turn.
//!
//! Training has one, instead of whichever blocking thread is free. The allocator keeps memory by
//! thread, so each step then reuses the last one's, and two steps never need memory at once.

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
        self.0
            .send(Box::new(|| drop(reply.send(job()))))
            .map_err(failed)?;
        answer.await.map_err(failed)?
    }
}
