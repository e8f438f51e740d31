//! Notices when a guest has gone unwatched, because coevo or the whole machine was suspended.

use std::time::{Duration, Instant, SystemTime};

/// Two samples are never this far apart, unless coevo could not run between them.
const GAP: Duration = Duration::from_millis(500);

/// When a guest was last looked at.
pub struct LastSeen {
    monotonic: Instant,
    /// The monotonic clock stands still while the machine sleeps, and this one does not.
    wall: SystemTime,
}

impl LastSeen {
    pub fn now() -> Self {
        Self {
            monotonic: Instant::now(),
            wall: SystemTime::now(),
        }
    }

    /// Notes another look, and says whether there was a gap before it.
    pub fn renew(&mut self) -> bool {
        let last = std::mem::replace(self, Self::now());
        last.monotonic.elapsed() > GAP || last.wall.elapsed().is_ok_and(|time| time > GAP)
    }
}
