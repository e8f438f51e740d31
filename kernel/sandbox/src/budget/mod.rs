//! The memory and descriptors that all guests of a process share.
//!
//! A guest's own limits decide its verdict. The budget decides only when it runs: a guest that
//! wants more than is left waits, with its clock stopped. `ledger` has the rules.

mod ledger;

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use coevo_core::abi::Call;
use coevo_core::service::sandbox::Host;
use coevo_core::{Error, Result, lock};
use tokio::sync::Notify;
use tokio::time::timeout;

pub use ledger::Profile;
use ledger::{Awaited, Capacity, Id, Ledger, STALL, Want};

use crate::native;

/// The variable that replaces the default budget.
const MEMORY_VARIABLE: &str = "COEVO_GUEST_MEMORY";
/// The default budget is half of the machine's memory, up to this.
const MAX_DEFAULT_BYTES: u64 = 3_000_000_000;
/// Less than this holds hardly one guest, so it is most likely a number without its unit.
const MIN_BYTES: u64 = 16 << 20;

/// The bytes that [`MEMORY_VARIABLE`] gives, if it is set.
fn memory_in_variable() -> Result<Option<u64>> {
    let Some(value) = std::env::var_os(MEMORY_VARIABLE).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let refuse = |cause: String| {
        Error::input(cause).context(MEMORY_VARIABLE).hint(
            "set it to the memory that all sandboxes may use together, such as `32GiB`, or unset it",
        )
    };
    let bytes = coevo_core::limits::parse_size(&value.to_string_lossy()).map_err(refuse)?;
    if bytes < MIN_BYTES {
        return Err(refuse(format!("{bytes} bytes is less than 16 MiB")));
    }
    Ok(Some(bytes))
}

/// What guests share. [`Sandboxes::new`](crate::Sandboxes::new) uses one for the whole process.
pub struct Budget {
    capacity: Capacity,
    ledger: Mutex<Ledger>,
    granted: Notify,
}

impl Budget {
    /// A budget of `memory` bytes, and of as many native guests as there are descriptors for.
    pub fn new(memory: u64) -> Arc<Self> {
        let capacity = Capacity {
            memory,
            native_guests: native::max_guests(),
        };
        Arc::new(Self {
            capacity,
            ledger: Mutex::new(Ledger::new(capacity, Instant::now())),
            granted: Notify::new(),
        })
    }

    pub(crate) fn of_process() -> Result<Arc<Self>> {
        static BUDGET: LazyLock<Result<Arc<Budget>>> = LazyLock::new(|| {
            let chosen = memory_in_variable()?;
            let default = || MAX_DEFAULT_BYTES.min(native::machine_memory().total / 2);
            let budget = Budget::new(chosen.unwrap_or_else(default));
            tracing::info!(
                memory = budget.capacity.memory,
                native_guests = budget.capacity.native_guests,
                "budget of all guests set"
            );
            Ok(budget)
        });
        BUDGET.clone()
    }

    pub(crate) fn memory(&self) -> u64 {
        self.capacity.memory
    }

    /// Opens the share of a new guest, which holds nothing yet.
    pub(crate) fn join(self: &Arc<Self>, profile: Profile) -> Arc<Share> {
        let id = lock(&self.ledger).join(profile);
        Arc::new(Share {
            budget: self.clone(),
            id,
        })
    }

    /// Whether a live native guest waits for a solver or a tool.
    pub(crate) fn has_native_caller(&self) -> bool {
        lock(&self.ledger).has_native_caller()
    }

    /// Changes the ledger, and wakes the guests that can then go on.
    fn update<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = lock(&self.ledger);
        let result = change(&mut ledger);
        if ledger.settle(Instant::now()) {
            self.granted.notify_waiters();
        }
        result
    }
}

/// One guest's part of the budget. It is given back when this is dropped.
pub struct Share {
    budget: Arc<Budget>,
    id: Id,
}

impl Share {
    /// Notes that the guest uses `bytes` in all, if it can have them now.
    pub fn try_use(&self, bytes: u64) -> bool {
        lock(&self.budget.ledger).try_use(self.id, bytes)
    }

    /// Waits until `bytes` in all are set aside for the guest.
    pub async fn reserve(&self, bytes: u64) {
        self.wait_for(Want::Memory(bytes)).await;
    }

    /// Waits until every other guest has ended or cannot go on. From then on, only solvers and
    /// tools start beside this one.
    pub async fn wait_until_alone(&self) {
        self.wait_for(Want::Solitude).await;
    }

    async fn wait_for(&self, want: Want) {
        self.budget.update(|ledger| ledger.request(self.id, want));
        loop {
            let granted = self.budget.granted.notified();
            if !self.must_wait() {
                return;
            }
            let _elapsed = timeout(STALL, granted).await;
        }
    }

    /// Notes that the guest took `bytes` that it could not have. It [must wait](Self::must_wait).
    pub fn overran(&self, bytes: u64) {
        self.budget.update(|ledger| ledger.overran(self.id, bytes));
    }

    /// Whether the guest has yet to get what it asked for. A guest that waits must ask this now and
    /// then, because that is how a stall is found.
    pub fn must_wait(&self) -> bool {
        let mut ledger = lock(&self.budget.ledger);
        if ledger.break_stall(Instant::now()) {
            self.budget.granted.notify_waiters();
        }
        ledger.is_waiting(self.id)
    }

    /// Gives back all that the guest holds, and says how many bytes it used at most.
    pub fn release(&self) -> u64 {
        self.budget.update(|ledger| ledger.release(self.id))
    }

    /// Notes that the guest waits for `host` to answer `call`, until the result is dropped.
    pub fn begin_call(self: &Arc<Self>, call: &Call, host: &dyn Host) -> Option<OpenCall> {
        let awaited = match call {
            Call::Note(_) => return None,
            Call::Request(_) => Awaited::Model,
            _ if host.only_relays() => Awaited::Work,
            Call::Chat(_) | Call::ChatMany(_) => Awaited::Model,
            Call::Run(_) | Call::Tool { .. } => Awaited::Nested,
        };
        self.budget
            .update(|ledger| ledger.begin_call(self.id, awaited));
        Some(OpenCall(self.clone()))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.update(|ledger| ledger.leave(self.id));
    }
}

/// A host call that has not been answered yet.
pub struct OpenCall(Arc<Share>);

impl Drop for OpenCall {
    fn drop(&mut self) {
        let share = &self.0;
        share.budget.update(|ledger| ledger.end_call(share.id));
    }
}
