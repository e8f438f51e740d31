//! The kernel: grants, budgets, host-call dispatch, and the traits of every service.
//!
//! Internal to coevo. Service crates depend on this one and never on each other.

pub use coevo_abi as abi;

pub mod corpus;
pub mod dispatch;
mod error;
pub mod evaluate;
pub mod gateway;
pub mod harness;
pub mod hash;
pub mod json;
pub mod limits;
pub mod markers;
pub mod recipe;
pub mod reply;
pub mod score_format;
pub mod scratch;
pub mod service;
pub mod spend;
pub mod statistics;
pub mod text;
pub mod unanswered;
pub mod usage;
pub mod web;

pub use error::{Error, ErrorKind, Result};
pub use harness::Harness;
pub use limits::{Allowance, Grants, Limits};

/// Locks `mutex`. No critical section in coevo leaves its data half changed, so a lock that a
/// panicking thread held is still good.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
