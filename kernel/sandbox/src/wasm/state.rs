//! One guest's store: its fuel, its limit on handles, and what became of it.

use std::sync::{Arc, Mutex};

use coevo_core::scratch::ScratchFolder;
use coevo_core::service::sandbox::Outcome;
use coevo_core::{Allowance, Limits, Result, lock};
use tokio::runtime::Handle;
use wasmtime::{AsContext, Store, Trap};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{I32Exit, WasiCtxView, WasiView};

use super::clock::TimeUsed;
use super::engine::{self, CodeOrigin, GuestEngine};
use super::limiter::Limiter;
use super::wasi;
use crate::JobContext;
use crate::ending::{self, Ending, Output, Stop};

/// A guest gives its thread to the next one after this much fuel: a few milliseconds.
const FUEL_PER_YIELD: u64 = 25_000_000;
/// The most streams, timers and other WASI resources that a guest may hold.
const MAX_HANDLES: usize = 4096;

/// What a guest is started with, beside its code.
pub struct Setup {
    pub context: JobContext,
    pub stdin: String,
    /// The folder that it can read as its working folder: a solver's files, or the task's.
    pub folder: Option<Arc<ScratchFolder>>,
    /// Whether the guest is a function that owes a result, and not a program that only exits.
    pub must_return: bool,
}

pub struct State {
    pub setup: Setup,
    pub time: Arc<TimeUsed>,
    /// The part of the guest's fuel that its tools burned.
    pub tool_fuel: u64,
    pub wasi: WasiP1Ctx,
    /// The runtime that answers host calls, which is not the one that guests run on.
    pub host_runtime: Handle,
    output: Arc<Mutex<Output>>,
    pub memory: Limiter,
}

impl Setup {
    /// For a guest that can read the task's `files`, if its job may.
    pub fn new(context: JobContext, stdin: String, must_return: bool) -> Self {
        Self {
            folder: context.corpus.as_ref().map(|copy| copy.scratch.clone()),
            context,
            stdin,
            must_return,
        }
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

/// The fuel that the guest has burned, with that of its solvers and tools.
pub fn fuel_burned(store: impl AsContext<Data = State>) -> u64 {
    let store = store.as_context();
    let limit = store.data().setup.context.limits.fuel;
    limit.saturating_sub(store.get_fuel().unwrap_or(0))
}

/// A fresh store on `engine`.
pub fn store(
    engine: &GuestEngine,
    mut setup: Setup,
    memory: Limiter,
    host_runtime: Handle,
) -> Result<Store<State>> {
    let limits = setup.context.limits;
    let output = Arc::new(Mutex::new(Output::new(&limits)));
    let mut wasi = wasi::context(&mut setup, &output).map_err(engine::outage)?;
    wasi.ctx().table.set_max_capacity(MAX_HANDLES);
    let state = State {
        setup,
        time: Arc::default(),
        wasi,
        tool_fuel: 0,
        host_runtime,
        output,
        memory,
    };
    let mut store = Store::new(&engine.wasmtime, state);
    store.limiter_async(|state| &mut state.memory);
    // Despite its name, this bounds the bytes that a guest can pass to the host at once.
    store.set_hostcall_fuel(ending::message_bytes(&limits));
    store.set_max_component_handles(MAX_HANDLES);
    store
        .fuel_async_yield_interval(Some(FUEL_PER_YIELD))
        .map_err(engine::outage)?;
    store.set_fuel(limits.fuel).map_err(engine::outage)?;
    if engine.origin == CodeOrigin::Foreign {
        store.set_epoch_deadline(1);
        store.epoch_deadline_async_yield_and_update(1);
    }
    Ok(store)
}

/// What became of a guest. It has no `result` if it ran out of time.
pub fn outcome(store: &Store<State>, result: Option<wasmtime::Result<Ending>>) -> Result<Outcome> {
    let state = store.data();
    let limits = &state.setup.context.limits;
    let ending = match result {
        Some(Ok(ending)) => ending,
        Some(Err(error)) => match error.downcast_ref() {
            Some(I32Exit(code)) => Stop::exited(*code, state.setup.must_return),
            None => Err(classify(&error, limits)),
        },
        None => Err(Stop::timeout(limits)),
    };
    let used = Allowance {
        fuel: fuel_burned(store),
        time: state.time.used().min(limits.allowance().time),
    };
    lock(&state.output).outcome(ending, used)
}

/// Decides whether an error of wasmtime's is the guest's fault or the machine's, and words it.
fn classify(error: &wasmtime::Error, limits: &Limits) -> Stop {
    if let Some(stop) = error.downcast_ref::<Stop>() {
        return stop.clone();
    }
    let cause = error.root_cause().to_string();
    match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => Stop::out_of_fuel(limits),
        Some(Trap::StackOverflow) => Stop::Died("its recursion overflowed the stack".into()),
        Some(Trap::UnreachableCodeReached) => Stop::Died("it aborted".into()),
        // wasmtime does not export the type of this error, so it is known only by its words.
        _ if cause.starts_with("too much data") => Stop::oversized(),
        _ if engine::is_machines_fault(error) => engine::outage(error).into(),
        _ => Stop::Died(format!("it trapped ({cause})")),
    }
}
