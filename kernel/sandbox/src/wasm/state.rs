//! One guest's store: its meters, its memory limit, and the watch on its time.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use coevo_core::service::sandbox::Outcome;
use coevo_core::{Allowance, Result, lock};
use nix::time::ClockId;
use tokio::runtime::Handle;
use wasmtime::{AsContext, ResourceLimiter, Store, Trap};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{I32Exit, WasiCtxView, WasiView};

use super::engine::{self, CORE_INSTANCES, Code, Machine, TABLE_ELEMENTS, TABLES};
use super::wasi;
use crate::Terms;
use crate::ending::{self, Ending, Output, Stop};

/// A guest gives its thread to the next one after this much fuel: a few milliseconds.
const FUEL_A_TURN: u64 = 25_000_000;
/// The guest's clock runs at 5 billion fuel a second, about the pace of a slow machine.
const FUEL_A_NANOSECOND: u64 = 5;
const MOST_HANDLES: usize = 4096;

/// The time that a guest has used, in nanoseconds.
#[derive(Default)]
pub struct Time {
    /// On a processor, by the guest and by its solvers and tools.
    busy: AtomicU64,
    /// Asleep. A sleep takes no real time.
    slept: AtomicU64,
}

impl Time {
    pub fn used(&self) -> Duration {
        Duration::from_nanos(self.busy.load(Ordering::Relaxed)) + Duration::from_nanos(self.slept())
    }

    pub fn charge(&self, time: Duration) {
        self.busy
            .fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }

    pub fn slept(&self) -> u64 {
        self.slept.load(Ordering::Relaxed)
    }

    pub fn sleep_until(&self, slept: u64) {
        self.slept.fetch_max(slept, Ordering::Relaxed);
    }
}

/// What a guest is started with, beside its code.
pub struct Setup {
    pub terms: Terms,
    pub stdin: String,
    /// A folder of the guest's own files, to be its working folder.
    pub folder: Option<tempfile::TempDir>,
    pub must_return: bool,
}

pub struct State {
    pub setup: Setup,
    pub time: Arc<Time>,
    pub wasi: WasiP1Ctx,
    /// The runtime that answers host calls, unless the host only relays. Guests have threads of their own.
    pub kernel: Handle,
    output: Arc<Mutex<Output>>,
    memory: u64,
    /// The runner's snapshot is shared between guests, so they are charged only for growing it.
    has_free_image: bool,
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

impl ResourceLimiter for State {
    /// Ends the guest rather than refusing it, so that it cannot catch the failure.
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if !std::mem::take(&mut self.has_free_image) {
            self.memory = self
                .memory
                .saturating_add(desired.saturating_sub(current) as u64);
        }
        let limits = &self.setup.terms.limits;
        if self.memory > limits.memory {
            Err(Stop::out_of_memory(limits).into())
        } else {
            Ok(true)
        }
    }

    fn table_growing(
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

fn burned(store: impl AsContext<Data = State>) -> u64 {
    let store = store.as_context();
    store
        .data()
        .setup
        .terms
        .limits
        .fuel
        .saturating_sub(store.get_fuel().unwrap_or(0))
}

/// The guest's clock, in nanoseconds. It follows from fuel and sleep alone, so it repeats exactly.
pub fn now(store: impl AsContext<Data = State>) -> u64 {
    (burned(&store) / FUEL_A_NANOSECOND).saturating_add(store.as_context().data().time.slept())
}

/// A fresh store on `machine`.
pub fn store(machine: &Machine, mut setup: Setup, kernel: Handle) -> Result<Store<State>> {
    let limits = setup.terms.limits;
    let output = Arc::new(Mutex::new(Output::new(&limits)));
    let mut wasi = wasi::context(&mut setup, &output).map_err(engine::outage)?;
    wasi.ctx().table.set_max_capacity(MOST_HANDLES);
    let has_free_image = machine.code == Code::Runner;
    let state = State {
        setup,
        time: Arc::default(),
        wasi,
        kernel,
        output,
        memory: 0,
        has_free_image,
    };
    let mut store = Store::new(&machine.engine, state);
    store.limiter(|state| state);
    store.set_hostcall_fuel(ending::message_bytes(&limits));
    store.set_max_component_handles(MOST_HANDLES);
    store
        .fuel_async_yield_interval(Some(FUEL_A_TURN))
        .map_err(engine::outage)?;
    store.set_fuel(limits.fuel).map_err(engine::outage)?;
    if machine.code == Code::Foreign {
        store.set_epoch_deadline(1);
        store.epoch_deadline_async_yield_and_update(1);
    }
    Ok(store)
}

fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID
        .now()
        .map(Duration::from)
        .unwrap_or_default()
}

/// Drives `guest`, and charges it the processor time of its own turns. Gives nothing once `limit` is passed.
pub async fn watch<T>(time: &Time, limit: Duration, guest: impl Future<Output = T>) -> Option<T> {
    let mut guest = pin!(guest);
    poll_fn(|context| {
        let start = thread_time();
        let poll = guest.as_mut().poll(context);
        time.charge(thread_time().saturating_sub(start));
        if time.used() > limit {
            Poll::Ready(None)
        } else {
            poll.map(Some)
        }
    })
    .await
}

/// What became of a guest that `watch` is done with.
pub fn outcome(store: &Store<State>, watched: Option<wasmtime::Result<Ending>>) -> Result<Outcome> {
    let state = store.data();
    let limits = &state.setup.terms.limits;
    let ending = match watched {
        Some(result) => result.unwrap_or_else(|error| ending(&error, &state.setup)),
        None => Err(Stop::timeout(limits)),
    };
    let used = Allowance {
        fuel: burned(store),
        time: state.time.used().min(limits.allowance().time),
    };
    lock(&state.output).outcome(ending, used)
}

fn ending(error: &wasmtime::Error, setup: &Setup) -> Ending {
    if let Some(I32Exit(code)) = error.downcast_ref() {
        return Stop::exited(*code, setup.must_return);
    }
    let cause = error.root_cause().to_string();
    Err(
        match (error.downcast_ref::<Stop>(), error.downcast_ref::<Trap>()) {
            (Some(stop), _) => stop.clone(),
            (_, Some(Trap::OutOfFuel)) => Stop::out_of_fuel(&setup.terms.limits),
            (_, Some(Trap::StackOverflow)) => {
                Stop::Died("its recursion overflowed the stack".into())
            }
            (_, Some(Trap::UnreachableCodeReached)) => Stop::Died("it aborted".into()),
            // wasmtime keeps the type of this error to itself.
            _ if cause.starts_with("too much data") => Stop::oversized(),
            _ if error.is::<rustix::io::Errno>() || error.is::<wasmtime::OutOfMemory>() => {
                engine::outage(error).into()
            }
            _ => Stop::Died(format!("it trapped ({cause})")),
        },
    )
}
