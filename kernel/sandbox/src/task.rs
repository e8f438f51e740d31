//! Where work runs, so that none of it delays the caller's async threads.

use std::sync::LazyLock;
use std::time::Duration;

use coevo_core::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

/// One thread for each core, for WebAssembly guests. Its blocking threads start native guests, and
/// never retire, because bubblewrap ends with the thread that started it.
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

/// A task that ends when its owner is dropped.
pub struct Owned<T>(JoinHandle<T>);

impl<T: Send + 'static> Owned<T> {
    pub fn spawn(runtime: &Handle, work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(runtime.spawn(work))
    }

    pub async fn join(mut self) -> Result<T> {
        Ok((&mut self.0).await?)
    }
}

impl<T> Drop for Owned<T> {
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
