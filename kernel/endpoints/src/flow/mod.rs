//! Flow control: requests to one model on one server take turns, at the [`pace`] that it allows.

mod pace;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use coevo_core::lock;
use nix::sys::resource::{Resource, getrlimit};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

pub use pace::Load;
use pace::{Pace, Ticket, Wait};

/// The most connections that are in use at once. The journal and the guests need open files too.
pub fn most_connections() -> usize {
    let open_files = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _hard)| soft);
    (open_files / 4).clamp(1, 1 << 20) as usize
}

pub struct Flow {
    pace: Mutex<Pace>,
    /// Held by the request that starts next.
    queue: tokio::sync::Mutex<()>,
    /// Wakes that request when another ends.
    ended: Notify,
    /// One permit for each connection. All flows share it.
    connections: Arc<Semaphore>,
}

/// A request in flight. Set `load` before dropping it.
pub struct Slot<'a> {
    pub load: Load,
    flow: &'a Flow,
    ticket: Ticket,
    _connection: Option<SemaphorePermit<'a>>,
}

impl Flow {
    pub fn new(connections: Arc<Semaphore>) -> Self {
        Self {
            pace: Mutex::new(Pace::new(Instant::now())),
            queue: tokio::sync::Mutex::default(),
            ended: Notify::new(),
            connections,
        }
    }

    /// Waits until a request may start.
    pub async fn start(&self) -> Slot<'_> {
        let _turn = self.queue.lock().await;
        let connection = self.connections.acquire().await.ok();
        loop {
            let started = lock(&self.pace).start(Instant::now());
            match started {
                Ok(ticket) => {
                    return Slot {
                        load: Load::Unknown,
                        flow: self,
                        ticket,
                        _connection: connection,
                    };
                }
                Err(Wait::ForRoom) => self.ended.notified().await,
                Err(Wait::Until(due)) => {
                    // A request that ends meanwhile may move that time.
                    let _ = tokio::time::timeout_at(due.into(), self.ended.notified()).await;
                }
            }
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        lock(&self.flow.pace).end(self.ticket, self.load, Instant::now());
        self.flow.ended.notify_one();
    }
}
