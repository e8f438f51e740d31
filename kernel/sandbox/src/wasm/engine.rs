//! wasmtime's configuration, and the engines that guests are instantiated on.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use coevo_core::{Error, Result};
use tokio::sync::Semaphore;
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use super::state::State;
use super::{calls, wasi};
use crate::cache::{self, Cache};
use crate::python::runner::Runner;

// What one guest may have, beside its one memory.
const STACK_BYTES: usize = 32 << 20;
pub const TABLE_ELEMENTS: usize = 200_000;
pub const TABLES: u32 = 4;
pub const CORE_INSTANCES: u32 = 64;
/// The size of wasmtime's own records of one instance.
const INSTANCE_BYTES: usize = 16 << 20;
/// The stack that host functions have beyond the guest's.
const HOST_STACK_BYTES: usize = 2 << 20;

/// How often a timer interrupts foreign code.
const EPOCH: Duration = Duration::from_millis(5);

/// A harness may have a scorer, a tool and a solver beside it.
const SLOTS_PER_WORKER: usize = 4;
const SPARE_SLOTS: usize = 32;
const MAX_WORKERS: usize = 1 << 16;
/// How many unused slots are kept for other code before one of them is taken over.
const WARM_SLOTS: u32 = 16;
/// The most bytes of a slot that are reset in place. They stay resident after its guest has ended.
const RESIDENT_MEMORY_BYTES: usize = 4 << 20;
const RESIDENT_TABLE_BYTES: usize = 1 << 20;
const RESIDENT_STACK_BYTES: usize = 64 << 10;
/// Without a pool, the address space that a memory has to grow into before it must move.
const GROWTH_RESERVATION_BYTES: u64 = 64 << 20;

/// Who wrote the WebAssembly that an engine runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CodeOrigin {
    /// It is coevo's own CPython, which burns fuel in step with time.
    Runner,
    /// It is anyone's. It could spend its time in WASI calls that cost no fuel, so a timer
    /// interrupts it too.
    Foreign,
}

/// What an engine's pool must have room for. The default is for an engine that runs nothing.
#[derive(Clone, Copy, Default)]
pub struct PoolSize {
    /// The items in flight.
    pub workers: usize,
    /// The bytes that all guests may hold together.
    pub budget: u64,
}

impl PoolSize {
    fn slots(self) -> usize {
        SLOTS_PER_WORKER * self.workers.min(MAX_WORKERS) + SPARE_SLOTS
    }

    /// The bytes of memory that a slot keeps. With one slot used for each worker, all keep no more
    /// than a quarter of the budget.
    fn resident_bytes(self) -> usize {
        let for_each_worker = self.budget / 4 / self.workers.max(1) as u64;
        for_each_worker.min(RESIDENT_MEMORY_BYTES as u64) as usize
    }
}

/// An engine, with everything that its guests may import.
pub struct GuestEngine {
    pub origin: CodeOrigin,
    pub wasmtime: Engine,
    pub linker: Linker<State>,
    /// One permit for each slot of the pool.
    pub slots: Semaphore,
}

pub fn outage(error: impl std::fmt::Display) -> Error {
    Error::outage(format!("the WebAssembly sandbox failed: {error:#}"))
        .hint("lower `--workers`, or raise the limits that `ulimit -a` shows")
}

/// Whether `error` is the system's refusal of something that wasmtime asked for.
pub fn is_machines_fault(error: &wasmtime::Error) -> bool {
    error.is::<rustix::io::Errno>() || error.is::<wasmtime::OutOfMemory>()
}

fn config(origin: CodeOrigin) -> Config {
    let mut config = Config::new();
    config
        .consume_fuel(true)
        .epoch_interruption(origin == CodeOrigin::Foreign);
    config
        .max_wasm_stack(STACK_BYTES)
        .async_stack_size(STACK_BYTES + HOST_STACK_BYTES);
    config.relaxed_simd_deterministic(true).wasm_memory64(false);
    config
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false);
    config
}

/// Slots that are reset in place, which makes a fresh Python guest about three times as quick.
fn pool(size: PoolSize) -> PoolingAllocationConfig {
    let slots = size.slots() as u32;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_memories(slots)
        .total_stacks(slots);
    pool.max_memories_per_component(1)
        .max_memories_per_module(1);
    pool.total_core_instances(slots * CORE_INSTANCES)
        .max_core_instances_per_component(CORE_INSTANCES);
    pool.total_tables(slots * TABLES)
        .max_tables_per_component(TABLES)
        .max_tables_per_module(TABLES);
    pool.table_elements(TABLE_ELEMENTS)
        .max_component_instance_size(INSTANCE_BYTES)
        .max_core_instance_size(INSTANCE_BYTES);
    pool.linear_memory_keep_resident(size.resident_bytes())
        .async_stack_keep_resident(RESIDENT_STACK_BYTES)
        .table_keep_resident(RESIDENT_TABLE_BYTES)
        .pagemap_scan(Enabled::Auto);
    pool.max_unused_warm_slots(WARM_SLOTS);
    pool
}

/// An engine with a pool of `size`, or without a pool if the machine will not allow one.
fn engine(origin: CodeOrigin, size: PoolSize) -> wasmtime::Result<Engine> {
    let slots = size.slots();
    let mut pooled = config(origin);
    // Only a stack that is zeroed gives its pages back. One deep recursion would keep them all.
    pooled.async_stack_zeroing(true);
    match Engine::new(pooled.allocation_strategy(pool(size))) {
        Ok(engine) => {
            tracing::info!(?origin, slots, "WebAssembly engine started");
            Ok(engine)
        }
        // The pool reserves 4 GiB of address space for each slot. Where that is forbidden, memories
        // are mapped at their size, and their bounds are checked in code.
        Err(cause) => {
            tracing::info!(?origin, %cause, "WebAssembly engine starts without a pool");
            let mut config = config(origin);
            config
                .memory_reservation(0)
                .memory_reservation_for_growth(GROWTH_RESERVATION_BYTES);
            Engine::new(&config)
        }
    }
}

/// Starts the thread that interrupts the guests of `engine`. It ends when the engine is dropped.
fn start_epoch_timer(engine: &Engine) -> std::io::Result<()> {
    let weak = engine.weak();
    let tick = move || {
        while let Some(engine) = weak.upgrade() {
            engine.increment_epoch();
            drop(engine);
            std::thread::sleep(EPOCH);
        }
    };
    std::thread::Builder::new()
        .name("epochs".into())
        .spawn(tick)?;
    Ok(())
}

impl GuestEngine {
    pub fn new(origin: CodeOrigin, size: PoolSize) -> Result<Self> {
        let engine = engine(origin, size).map_err(outage)?;
        let mut linker = Linker::new(&engine);
        wasi::link(&mut linker).map_err(outage)?;
        calls::link(&mut linker).map_err(outage)?;
        if origin == CodeOrigin::Foreign {
            start_epoch_timer(&engine).map_err(outage)?;
        }
        Ok(Self {
            origin,
            wasmtime: engine,
            linker,
            slots: Semaphore::new(size.slots()),
        })
    }

    /// The runner as machine code, which is compiled once for each kind of processor.
    pub fn load(&self, runner: &Runner, cache: &Cache) -> Result<Component> {
        let mut hasher = DefaultHasher::new();
        self.wasmtime
            .precompile_compatibility_hash()
            .hash(&mut hasher);
        let name = format!("code-{:.16}-{:016x}", runner.sha256, hasher.finish());
        let folder = cache.folder(&name, |draft| {
            let notice = "Compiling the Python runner for this machine. This happens once.";
            cache.progress.say(notice);
            let bytes = std::fs::read(&runner.path).map_err(|e| cache::damaged(&runner.path, e))?;
            let code = self.wasmtime.precompile_component(&bytes);
            let code = code.map_err(|e| cache::damaged(&runner.path, e))?;
            cache::write(&draft.join("runner.cwasm"), code)
        })?;
        // SAFETY: `precompile_component` wrote this file, in the user's own cache, which no guest
        // can write. It is never changed once it has its name.
        #[allow(unsafe_code)]
        unsafe { Component::deserialize_file(&self.wasmtime, folder.join("runner.cwasm")) }
            .map_err(|e| cache::damaged(&folder, e))
    }
}
