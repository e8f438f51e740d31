//! Signs that the way a native guest ended may not have been its own doing.
//!
//! A guest can fake most of them. So a symptom is a reason to look closer, and never an outage.

use coevo_core::abi::Status;
use coevo_core::service::sandbox::Outcome;

use super::machine::Resource;

/// What programs say when the system refuses them something.
const COMPLAINTS: [(&str, Resource); 8] = [
    ("No space left on device", Resource::Disk),
    ("no space left on device", Resource::Disk),
    ("No usable temporary directory", Resource::Disk),
    ("Cannot allocate memory", Resource::Memory),
    ("Resource temporarily unavailable", Resource::Processes),
    ("can't start new thread", Resource::Processes),
    ("Cannot fork", Resource::Processes),
    ("Too many open files in system", Resource::Descriptors),
];
/// What Python makes of SIGINT.
const INTERRUPT: &str = "KeyboardInterrupt";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symptom {
    /// Its sandbox did not come up, so none of its code ran.
    NeverStarted,
    /// The machine was seen to run out of this while the guest ran.
    Lacked(Resource),
    /// It failed, and says that it was refused this.
    Complained(Resource),
    /// It failed after it was signalled or stopped, or coevo was suspended.
    Interrupted,
}

impl Symptom {
    /// The symptom in how a guest failed, if it failed and there is one.
    pub fn of(outcome: &Outcome, was_interrupted: bool) -> Option<Self> {
        if !matches!(outcome.status, Status::Error | Status::Timeout) {
            return None;
        }
        let reason = outcome.reason.as_deref().unwrap_or_default();
        let texts = [reason, &outcome.stderr, &outcome.stdout];
        for (complaint, resource) in COMPLAINTS {
            if texts.iter().any(|text| text.contains(complaint)) {
                return Some(Self::Complained(resource));
            }
        }
        (was_interrupted || reason.contains(INTERRUPT)).then_some(Self::Interrupted)
    }

    /// What the machine should be checked for.
    pub fn suspects(self) -> Vec<Resource> {
        match self {
            Self::NeverStarted => vec![Resource::Disk, Resource::Processes, Resource::Descriptors],
            Self::Lacked(resource) | Self::Complained(resource) => vec![resource],
            Self::Interrupted => Vec::new(),
        }
    }
}
