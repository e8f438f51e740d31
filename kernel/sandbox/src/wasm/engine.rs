//! wasmtime's configuration, and the machines that guests are instantiated on.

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

const STACK_BYTES: usize = 32 << 20;
pub const TABLE_ELEMENTS: usize = 200_000;
pub const TABLES: u32 = 4;
pub const CORE_INSTANCES: u32 = 64;
const EPOCH: Duration = Duration::from_millis(5);

/// Who wrote the instructions that a machine runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Code {
    /// Our CPython, which burns fuel in step with time.
    Runner,
    /// Anyone. It could spend its time in WASI calls that cost no fuel, so a timer interrupts it too.
    Foreign,
}

pub struct Machine {
    pub code: Code,
    pub engine: Engine,
    pub linker: Linker<State>,
    /// One permit for each slot of the pool.
    pub slots: Semaphore,
}

pub fn outage(error: impl std::fmt::Display) -> Error {
    Error::outage(format!("the WebAssembly sandbox failed: {error:#}"))
        .hint("lower `--workers`, or raise the limits that `ulimit -a` shows")
}

fn config(code: Code) -> Config {
    let mut config = Config::new();
    config
        .consume_fuel(true)
        .epoch_interruption(code == Code::Foreign);
    config
        .max_wasm_stack(STACK_BYTES)
        .async_stack_size(STACK_BYTES + (2 << 20));
    config.relaxed_simd_deterministic(true).wasm_memory64(false);
    config
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false);
    config
}

/// Slots that are reset in place, which makes a fresh Python guest about three times as quick.
fn pool(slots: u32) -> PoolingAllocationConfig {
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
        .max_component_instance_size(16 << 20)
        .max_core_instance_size(16 << 20);
    pool.linear_memory_keep_resident(8 << 20)
        .table_keep_resident(1 << 20)
        .pagemap_scan(Enabled::Auto);
    pool.max_unused_warm_slots(16);
    pool
}

impl Machine {
    /// A machine for `workers` harnesses, each of which may have a scorer, a tool and a solver beside it.
    pub fn new(code: Code, workers: usize) -> Result<Self> {
        let slots = 4 * workers.min(1 << 16) + 32;
        let engine = Engine::new(config(code).allocation_strategy(pool(slots as u32)))
            // The pool reserves 4 GiB of address space for each slot. Where that is forbidden,
            // memories are mapped at their size, and their bounds are checked in code.
            .or_else(|_| {
                Engine::new(
                    config(code)
                        .memory_reservation(0)
                        .memory_reservation_for_growth(64 << 20),
                )
            })
            .map_err(outage)?;
        let mut linker = Linker::new(&engine);
        wasi::link(&mut linker)
            .and_then(|()| calls::link(&mut linker))
            .map_err(outage)?;
        if code == Code::Foreign {
            let engine = engine.weak();
            let tick = move || {
                while engine.upgrade().inspect(Engine::increment_epoch).is_some() {
                    std::thread::sleep(EPOCH);
                }
            };
            std::thread::Builder::new()
                .name("epochs".into())
                .spawn(tick)
                .map_err(outage)?;
        }
        Ok(Self {
            code,
            engine,
            linker,
            slots: Semaphore::new(slots),
        })
    }

    /// The runner as machine code, which is compiled once for each kind of processor.
    pub fn load(&self, runner: &Runner, cache: &Cache) -> Result<Component> {
        let mut engine = DefaultHasher::new();
        self.engine
            .precompile_compatibility_hash()
            .hash(&mut engine);
        let folder = cache.folder(
            &format!("code-{:.16}-{:016x}", runner.sha256, engine.finish()),
            |draft| {
                cache
                    .progress
                    .say("Compiling the Python runner for this machine. This happens once.");
                let bytes =
                    std::fs::read(&runner.path).map_err(|e| cache::damaged(&runner.path, e))?;
                let code = self
                    .engine
                    .precompile_component(&bytes)
                    .map_err(|e| cache::damaged(&runner.path, e))?;
                cache::write(&draft.join("runner.cwasm"), code)
            },
        )?;
        // SAFETY: `precompile_component` wrote this file, in the user's own cache, which no guest can
        // write. It is never changed once it has its name.
        #[allow(unsafe_code)]
        unsafe { Component::deserialize_file(&self.engine, folder.join("runner.cwasm")) }
            .map_err(|e| cache::damaged(&folder, e))
    }
}
