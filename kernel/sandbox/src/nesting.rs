//! Tells a solver or a tool, for which another guest waits, from a job that stands alone.

use std::sync::Arc;

use coevo_core::abi::Call;
use coevo_core::service::sandbox::{Answered, Halt, Host};
use coevo_core::{Allowance, Limits};

tokio::task_local! {
    /// Set while a task answers a guest's host call.
    static IN_HOST_CALL: ();
}

/// Has `host` answer a guest's `call`. Any job that it runs meanwhile is nested.
pub async fn answer(host: Arc<dyn Host>, call: Call, left: Allowance) -> Result<Answered, Halt> {
    IN_HOST_CALL.scope((), host.call(call, left)).await
}

/// Whether the job that this task is about to run, with `limits` and `host`, is nested.
pub fn is_nested(limits: &Limits, host: &dyn Host) -> bool {
    // `tools.py` outlives the call that starts it, so it has a task of its own. It is known by the
    // limits of a nested guest, which allow no calls.
    let is_resident_tool = host.only_relays() && limits.calls == 0;
    is_resident_tool || IN_HOST_CALL.try_with(|()| ()).is_ok()
}
