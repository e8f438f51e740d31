//! WASI preview 1, for solvers that are core modules. Its three functions of time are replaced, so
//! that they use the same virtual clock as components do.

use wasmtime::{Caller, Engine, Extern, Linker, Memory, Result, format_err};
use wasmtime_wasi::p2::Pollable;

use super::clock::{Timer, now, wall_clock};
use super::state::State;

const MODULE: &str = "wasi_snapshot_preview1";
const MAX_SUBSCRIPTIONS: u32 = 1024;

// These numbers are preview 1's own.
const ERRNO_SUCCESS: u32 = 0;
const ERRNO_INVAL: u32 = 28;
const CLOCK_REALTIME: u32 = 0;
const EVENT_TYPE_CLOCK: u8 = 0;
const FLAG_ABSOLUTE_TIME: u8 = 1;

// The sizes of its `subscription` and `event` records, and the offsets of their fields. Both start
// with the guest's own `userdata`.
const USERDATA_BYTES: usize = 8;
const SUBSCRIPTION_BYTES: usize = 48;
const SUBSCRIPTION_TYPE: usize = 8;
const SUBSCRIPTION_CLOCK: usize = 16;
const SUBSCRIPTION_TIMEOUT: usize = 24;
const SUBSCRIPTION_FLAGS: usize = 40;
const EVENT_BYTES: usize = 32;
const EVENT_TYPE: usize = 10;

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
        Box::new(poll_oneoff(caller, arguments))
    })?;
    Ok(linker)
}

fn read_clock(caller: &Caller<'_, State>, clock: u32) -> u64 {
    if clock == CLOCK_REALTIME {
        wall_clock(caller)
    } else {
        now(caller)
    }
}

fn memory(caller: &mut Caller<'_, State>) -> Result<Memory> {
    caller
        .get_export("memory")
        .and_then(Extern::into_memory)
        .ok_or_else(|| format_err!("it exports no memory"))
}

fn write(caller: &mut Caller<'_, State>, at: u32, bytes: &[u8]) -> Result<u32> {
    memory(caller)?.write(caller, at as usize, bytes)?;
    Ok(ERRNO_SUCCESS)
}

/// Sleeps until the first subscription is due, and reports each that is due then. All of its
/// arguments but `count` are addresses in the guest's memory.
async fn poll_oneoff(
    mut caller: Caller<'_, State>,
    (subscriptions_at, events_at, count, event_count_at): (u32, u32, u32, u32),
) -> Result<u32> {
    if !(1..=MAX_SUBSCRIPTIONS).contains(&count) {
        return Ok(ERRNO_INVAL);
    }
    let mut bytes = vec![0; count as usize * SUBSCRIPTION_BYTES];
    memory(&mut caller)?.read(&caller, subscriptions_at as usize, &mut bytes)?;
    let subscriptions: Vec<_> = bytes.chunks_exact(SUBSCRIPTION_BYTES).collect();
    let waits: Vec<_> = subscriptions
        .iter()
        .map(|subscription| time_until_due(&caller, subscription))
        .collect();
    let shortest = waits.iter().copied().min().unwrap_or(0);
    let mut events = Vec::new();
    for (subscription, wait) in subscriptions.into_iter().zip(waits) {
        if wait == shortest {
            events.push(event_for(subscription));
        }
    }
    let mut timer = Timer::new(caller.data(), shortest);
    timer.ready().await;
    write(&mut caller, events_at, events.as_flattened())?;
    write(
        &mut caller,
        event_count_at,
        &(events.len() as u32).to_le_bytes(),
    )
}

/// The nanoseconds until `subscription` is due. A descriptor is always ready.
fn time_until_due(caller: &Caller<'_, State>, subscription: &[u8]) -> u64 {
    if subscription[SUBSCRIPTION_TYPE] != EVENT_TYPE_CLOCK {
        return 0;
    }
    let timeout = std::array::from_fn(|index| subscription[SUBSCRIPTION_TIMEOUT + index]);
    let timeout = u64::from_le_bytes(timeout);
    if subscription[SUBSCRIPTION_FLAGS] & FLAG_ABSOLUTE_TIME == 0 {
        return timeout;
    }
    timeout.saturating_sub(read_clock(caller, subscription[SUBSCRIPTION_CLOCK].into()))
}

fn event_for(subscription: &[u8]) -> [u8; EVENT_BYTES] {
    let mut event = [0; EVENT_BYTES];
    event[..USERDATA_BYTES].copy_from_slice(&subscription[..USERDATA_BYTES]);
    event[EVENT_TYPE] = subscription[SUBSCRIPTION_TYPE];
    event
}
