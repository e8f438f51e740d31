//! WASI, granting nothing of the host: memory pipes, a seeded random source and a virtual clock.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use coevo_core::{hash, lock};
use tokio::io::AsyncWrite;
use wasmtime::StoreContextMut;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::pipe::MemoryInputPipe;
use wasmtime_wasi::p2::{DynPollable, OutputStream, Pollable, StreamError, StreamResult};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder, WasiView};

use super::clock::{NANOSECONDS_PER_SECOND, Timer, now, wall_clock};
use super::state::{Setup, State};
use crate::ending::{Output, Stream};

/// The most random bytes that a guest may ask for at once.
const MAX_RANDOM_BYTES: u64 = 1 << 20;
/// The most bytes that a guest may write to a stream at once.
const MAX_WRITE_BYTES: usize = 64 << 10;

/// Everything that WASI gives one guest. A context starts empty, so whatever is not named here,
/// such as variables, is absent.
pub fn context(setup: &mut Setup, output: &Arc<Mutex<Output>>) -> wasmtime::Result<WasiP1Ctx> {
    let seed = setup.context.seed;
    let pipe = |stream| Pipe {
        output: output.clone(),
        stream,
    };
    let mut wasi = WasiCtxBuilder::new();
    wasi.arg("guest")
        .stdin(MemoryInputPipe::new(std::mem::take(&mut setup.stdin)));
    wasi.stdout(pipe(Stream::Out)).stderr(pipe(Stream::Err));
    wasi.secure_random(hash::rng(seed, "secure"))
        .insecure_random(hash::rng(seed, "insecure"));
    wasi.insecure_random_seed(seed.into())
        .max_random_size(MAX_RANDOM_BYTES);
    wasi.allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false);
    if let Some(folder) = &setup.folder {
        wasi.preopened_dir(folder.work(), ".", FsPerms::ReadOnly)?;
    }
    Ok(wasi.build_p1())
}

/// Links wasmtime's WASI 0.2, and replaces its clocks with the virtual one.
pub fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    // The version in these names must be the one that wasmtime links. With any other, they would be
    // added beside its real clocks and would not replace them.
    linker.allow_shadowing(true);
    let mut wall = linker.instance("wasi:clocks/wall-clock@0.2.12")?;
    let datetime = |time: u64| Datetime {
        seconds: time / NANOSECONDS_PER_SECOND,
        nanoseconds: (time % NANOSECONDS_PER_SECOND) as u32,
    };
    wall.func_wrap("now", move |store, ()| Ok((datetime(wall_clock(store)),)))?;
    wall.func_wrap("resolution", move |_, ()| Ok((datetime(1),)))?;
    let mut monotonic = linker.instance("wasi:clocks/monotonic-clock@0.2.12")?;
    monotonic.func_wrap("now", |store, ()| Ok((now(store),)))?;
    monotonic.func_wrap("resolution", |_, ()| Ok((1_u64,)))?;
    monotonic.func_wrap("subscribe-duration", |store, (duration,): (u64,)| {
        timer(store, duration)
    })?;
    monotonic.func_wrap("subscribe-instant", |store, (when,): (u64,)| {
        let duration = when.saturating_sub(now(&store));
        timer(store, duration)
    })?;
    linker.allow_shadowing(false);
    Ok(())
}

fn timer(
    mut store: StoreContextMut<'_, State>,
    duration: u64,
) -> wasmtime::Result<(Resource<DynPollable>,)> {
    let timer = Timer::new(store.data(), duration);
    let table = store.data_mut().ctx().table;
    let timer = table.push(timer)?;
    Ok((wasmtime_wasi::p2::subscribe(table, timer)?,))
}

/// Standard output or standard error.
#[derive(Clone)]
struct Pipe {
    output: Arc<Mutex<Output>>,
    stream: Stream,
}

impl IsTerminal for Pipe {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Pipe {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

#[async_trait]
impl Pollable for Pipe {
    async fn ready(&mut self) {}
}

impl OutputStream for Pipe {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        lock(&self.output)
            .write(self.stream, &bytes)
            .map_err(|stop| StreamError::Trap(stop.into()))
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE_BYTES)
    }
}
