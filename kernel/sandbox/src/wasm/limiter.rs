//! A guest's memory: it is ended if it passes its own limit, and waits if it passes the budget.

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::{Limits, Result};
use tokio::runtime::Handle;
use wasmtime::ResourceLimiterAsync;

use super::engine::{self, CORE_INSTANCES, CodeOrigin, TABLE_ELEMENTS, TABLES};
use crate::budget::Share;
use crate::ending::Stop;
use crate::task::AbortOnDrop;

/// What a guest is taken to hold beside the memory that it asks for: its stack, wasmtime's records,
/// and the pages of the Python runner's snapshot that it changes.
pub const OVERHEAD_BYTES: u64 = 2 << 20;

pub struct Limiter {
    pub share: Arc<Share>,
    limits: Limits,
    host_runtime: Handle,
    /// The bytes that count against `limits.memory`.
    bytes: u64,
    /// The Python runner's first allocation is its snapshot. Guests share that, so it is free.
    next_allocation_is_free: bool,
}

impl Limiter {
    pub fn new(share: Arc<Share>, limits: Limits, origin: CodeOrigin, runtime: Handle) -> Self {
        Self {
            share,
            limits,
            host_runtime: runtime,
            bytes: 0,
            next_allocation_is_free: origin == CodeOrigin::Runner,
        }
    }

    /// Waits until the budget has room for what the guest has asked for so far.
    pub async fn wait_for_room(&self) -> Result<()> {
        let bytes = self.bytes.saturating_add(OVERHEAD_BYTES);
        while !self.share.try_use(bytes) {
            // A guest is charged for each poll, so the wait is a task of its own.
            let share = self.share.clone();
            let wait = async move { share.reserve(bytes).await };
            AbortOnDrop::spawn(&self.host_runtime, wait).join().await?;
        }
        Ok(())
    }
}

#[async_trait]
impl ResourceLimiterAsync for Limiter {
    /// Ends the guest rather than refusing it, so that it cannot catch the failure.
    async fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if self.next_allocation_is_free {
            self.next_allocation_is_free = false;
        } else {
            let growth = desired.saturating_sub(current) as u64;
            self.bytes = self.bytes.saturating_add(growth);
        }
        if self.bytes > self.limits.memory {
            return Err(Stop::out_of_memory(&self.limits).into());
        }
        self.wait_for_room().await.map_err(Stop::from)?;
        Ok(true)
    }

    /// A guest is told if it has passed its memory's own maximum. A refusal by the system is an
    /// outage.
    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> wasmtime::Result<()> {
        if engine::is_machines_fault(&error) {
            return Err(Stop::from(engine::outage(error)).into());
        }
        Ok(())
    }

    async fn table_growing(
        &mut self,
        _: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(desired <= TABLE_ELEMENTS)
    }

    fn instances(&self) -> usize {
        CORE_INSTANCES as usize
    }

    fn tables(&self) -> usize {
        TABLES as usize
    }

    fn memories(&self) -> usize {
        1
    }
}
