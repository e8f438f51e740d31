//! Stopping work from outside, without losing a reply that is already being paid for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use coevo_core::gateway::Gateway;
use coevo_core::service::progress::Progress;
use coevo_core::{Error, ErrorKind, Result};
use tokio::sync::watch;
use tokio::time::sleep;

/// How often the progress sink is told the spend.
const SPEND_INTERVAL: Duration = Duration::from_millis(500);
/// The run's clock is stored each time the spend has been told this many times.
const TICKS_BETWEEN_SAVES: u64 = 10;
/// How long replies are waited for before the user is told of the wait.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// A token by which a front end stops work. Its clones share one state.
#[derive(Clone, Default)]
pub struct Cancel {
    /// How often [`cancel`](Self::cancel) has been called.
    requests: watch::Sender<u32>,
    work_has_begun: Arc<AtomicBool>,
}

impl Cancel {
    /// The first call stops the work, which then waits for the replies that are on their way.
    /// A second call drops those replies.
    pub fn cancel(&self) {
        self.requests
            .send_modify(|requests| *requests = requests.saturating_add(1));
    }

    /// Whether any work that heeds the token has begun. Until then nothing has been paid for, so a
    /// process may simply exit.
    pub fn work_has_begun(&self) -> bool {
        self.work_has_begun.load(Ordering::Relaxed)
    }

    /// Waits until there have been `count` requests.
    async fn requested(&self, count: u32) {
        // Waiting fails only without a sender, and `self` is one.
        let _ = self
            .requests
            .subscribe()
            .wait_for(|requests| *requests >= count)
            .await;
    }

    /// Waits for `work`, which pays for nothing, unless it is cancelled.
    pub(crate) async fn unless_cancelled<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            () = self.requested(1) => Err(interrupted()),
            result = work => result,
        }
    }

    /// Waits for `work` until it ends or is cancelled, and reports its spend meanwhile. Then it
    /// closes `gateway`, and lets it store the replies that are on their way.
    pub(crate) async fn supervise<T>(
        &self,
        work: impl Future<Output = Result<T>>,
        gateway: &Gateway,
        progress: &dyn Progress,
    ) -> Result<T> {
        self.work_has_begun.store(true, Ordering::Relaxed);
        let mut requests_to_drop = 1;
        let result = tokio::select! {
            biased;
            () = self.requested(1) => {
                requests_to_drop = 2;
                Err(interrupted())
            }
            error = report_spend(gateway, progress) => Err(error),
            result = work => result,
        };

        gateway.close(Error::stopped("the run has ended"));
        let explain_wait = async {
            sleep(QUIET_WAIT).await;
            progress.say("Storing the replies that are on their way; Ctrl-C drops them.");
            std::future::pending().await
        };
        tokio::select! {
            () = gateway.drain() => {}
            () = explain_wait => {}
            () = self.requested(requests_to_drop) => {}
        }
        result
    }
}

fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "interrupted")
}

/// Reports the spend and stores the run's clock, again and again. It ends only if storing fails.
async fn report_spend(gateway: &Gateway, progress: &dyn Progress) -> Error {
    loop {
        for _ in 0..TICKS_BETWEEN_SAVES {
            sleep(SPEND_INTERVAL).await;
            progress.spend(&gateway.spend());
        }
        if let Err(error) = gateway.save_clock() {
            return error;
        }
    }
}
