//! Where work runs, so that none of it delays the caller's async threads.

use std::sync::LazyLock;
use std::time::Duration;

use coevo_core::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

/// How many processors coevo may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The runtime of guests. It has one thread for each core, on which WebAssembly guests run.
///
/// Its blocking threads start native guests. They are kept alive for ever, because bubblewrap kills
/// its guest when the thread that started it ends.
pub fn guest_threads() -> Result<&'static Handle> {
    const FOR_EVER: Duration = Duration::from_secs(1 << 32);
    static THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread()
            .thread_name("guest")
            .thread_keep_alive(FOR_EVER)
            .build()
    });
    THREADS
        .as_ref()
        .map(Runtime::handle)
        .map_err(|e| Error::outage(format!("cannot start threads for guests: {e}")))
}

/// A task that is aborted when this handle is dropped.
pub struct AbortOnDrop<T>(JoinHandle<T>);

impl<T: Send + 'static> AbortOnDrop<T> {
    pub fn spawn(runtime: &Handle, work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(runtime.spawn(work))
    }

    /// Waits for the task's result, which can be taken only once.
    pub async fn join(&mut self) -> Result<T> {
        Ok((&mut self.0).await?)
    }
}

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs `work`, which may block, off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// The same, on a thread that is kept for ever. There is one to be had even when the machine allows
/// no new thread.
pub async fn blocking_on_guest_threads<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    guest_threads()?.spawn_blocking(work).await?
}
