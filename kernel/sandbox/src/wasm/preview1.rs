//! WASI preview 1, for solvers that are plain modules, with the same virtual clock as components have.

use wasmtime::{Caller, Engine, Extern, Linker, Memory, Result, format_err};
use wasmtime_wasi::p2::Pollable;

use super::state::{State, now};
use super::wasi::{START, Timer};

const MODULE: &str = "wasi_snapshot_preview1";
const REAL_TIME: u32 = 0;
const INVALID: u32 = 28;
const SUBSCRIPTION_BYTES: usize = 48;
const EVENT_BYTES: usize = 32;
const MOST_SUBSCRIPTIONS: u32 = 1024;

pub fn linker(engine: &Engine) -> Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p1::add_to_linker_async(&mut linker, |state: &mut State| &mut state.wasi)?;
    linker.allow_shadowing(true);
    linker.func_wrap(
        MODULE,
        "clock_res_get",
        |mut caller: Caller<'_, State>, _: u32, at: u32| {
            write(&mut caller, at, &1_u64.to_le_bytes())
        },
    )?;
    linker.func_wrap(
        MODULE,
        "clock_time_get",
        |mut caller: Caller<'_, State>, clock: u32, _: u64, at: u32| {
            let time = read_clock(&caller, clock);
            write(&mut caller, at, &time.to_le_bytes())
        },
    )?;
    linker.func_wrap_async(MODULE, "poll_oneoff", |caller, arguments| {
        Box::new(poll(caller, arguments))
    })?;
    Ok(linker)
}

fn read_clock(caller: &Caller<'_, State>, clock: u32) -> u64 {
    now(caller).saturating_add(if clock == REAL_TIME { START } else { 0 })
}

fn memory(caller: &mut Caller<'_, State>) -> Result<Memory> {
    caller
        .get_export("memory")
        .and_then(Extern::into_memory)
        .ok_or_else(|| format_err!("it exports no memory"))
}

fn write(caller: &mut Caller<'_, State>, at: u32, bytes: &[u8]) -> Result<u32> {
    memory(caller)?.write(caller, at as usize, bytes)?;
    Ok(0)
}

/// Sleeps until the first subscription is due. Descriptors are always ready.
async fn poll(
    mut caller: Caller<'_, State>,
    (input, output, count, stored): (u32, u32, u32, u32),
) -> Result<u32> {
    if !(1..=MOST_SUBSCRIPTIONS).contains(&count) {
        return Ok(INVALID);
    }
    let mut subscriptions = vec![0; count as usize * SUBSCRIPTION_BYTES];
    memory(&mut caller)?.read(&caller, input as usize, &mut subscriptions)?;
    // A subscription has its user's data at byte 0 and its kind at 8. A clock is kind 0, and has
    // its id at 16, its timeout at 24, and at 40 a flag that makes the timeout absolute.
    let waits = subscriptions
        .chunks_exact(SUBSCRIPTION_BYTES)
        .map(|subscription| {
            let timeout = u64::from_le_bytes(std::array::from_fn(|i| subscription[24 + i]));
            let wait = match (subscription[8], subscription[40] & 1) {
                (0, 0) => timeout,
                (0, _) => timeout.saturating_sub(read_clock(&caller, subscription[16].into())),
                _ => 0,
            };
            (wait, subscription)
        });
    let waits: Vec<_> = waits.collect();
    let first = waits.iter().map(|(wait, _)| *wait).min().unwrap_or(0);
    let mut events = Vec::new();
    for (_, subscription) in waits.iter().filter(|(wait, _)| *wait == first) {
        // An event has the same data at byte 0, and the kind at 10.
        let mut event = [0; EVENT_BYTES];
        event[..8].copy_from_slice(&subscription[..8]);
        event[10] = subscription[8];
        events.push(event);
    }
    let mut timer = Timer::new(caller.data(), first);
    timer.ready().await;
    write(&mut caller, output, events.as_flattened())?;
    write(&mut caller, stored, &(events.len() as u32).to_le_bytes())
}
