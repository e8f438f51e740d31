//! Calls into libraries that may panic on a damaged file.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use coevo_core::text;

/// Runs `step`, and turns its error or its panic into a short cause.
pub fn catch_panic<T, E: Display>(step: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    // The hook keeps a panic in `step` off the terminal, and passes on every other.
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_GUARDED.get() {
                usual(info);
            }
        }));
    });
    IS_GUARDED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(step));
    IS_GUARDED.set(false);
    match result {
        Ok(result) => result.map_err(|e| text::printable(&text::cut(&e.to_string(), 200))),
        Err(_) => Err("it is damaged".into()),
    }
}
