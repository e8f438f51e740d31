//! Admission: only code whose every import the host offers becomes a [`Guest`].

use wasmtime::component::Component;
use wasmtime::{Module, Result, Store, bail};
use wasmtime_wasi::p2::bindings::CommandPre;

use super::engine::GuestEngine;
use super::preview1;
use super::state::State;
use super::wit::HarnessPre;
use crate::ending::{Ending, Stop};

/// What a guest is run as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunAs {
    Harness,
    Solver,
}

/// GuestEngine code, whose imports have not been checked yet.
pub enum Compiled {
    Component(Component),
    Module(Module),
}

impl Compiled {
    pub fn new(engine: &GuestEngine, wasm: &[u8]) -> Result<Self> {
        // After the magic number come a version and a layer, which is 0 for a core module.
        match wasm {
            [0, b'a', b's', b'm', _, _, 0, 0, ..] => {
                Module::from_binary(&engine.wasmtime, wasm).map(Self::Module)
            }
            [0, b'a', b's', b'm', ..] => {
                Component::from_binary(&engine.wasmtime, wasm).map(Self::Component)
            }
            _ => bail!("it is not a WebAssembly binary"),
        }
    }

    /// Checks the imports and exports. None of the code runs.
    pub fn admit(&self, engine: &GuestEngine, run_as: RunAs) -> Result<Guest> {
        Ok(match (self, run_as) {
            (Self::Component(component), RunAs::Harness) => {
                Guest::Harness(HarnessPre::new(engine.linker.instantiate_pre(component)?)?)
            }
            (Self::Component(component), RunAs::Solver) => {
                Guest::Command(CommandPre::new(engine.linker.instantiate_pre(component)?)?)
            }
            (Self::Module(module), RunAs::Solver) if module.get_export("_start").is_some() => {
                Guest::Module(preview1::linker(&engine.wasmtime)?.instantiate_pre(module)?)
            }
            (Self::Module(_), RunAs::Solver) => {
                bail!("it is a core module that exports no `_start`")
            }
            (Self::Module(_), RunAs::Harness) => {
                bail!(
                    "it is a core module, and a harness is a component; build it for \
                     `wasm32-wasip2`"
                )
            }
        })
    }
}

/// Code that has been admitted. Any number of instances can be made of it.
pub enum Guest {
    Harness(HarnessPre<State>),
    Command(CommandPre<State>),
    Module(wasmtime::InstancePre<State>),
}

impl Guest {
    /// Makes a fresh instance and runs it. A harness with no `item` is only instantiated.
    pub async fn run(&self, store: &mut Store<State>, item: Option<String>) -> Result<Ending> {
        match self {
            Self::Harness(harness) => {
                let harness = harness.instantiate_async(&mut *store).await?;
                let Some(item) = item else {
                    return Ok(Ok(None));
                };
                Ok(match harness.call_solve(store, &item).await? {
                    Ok(json) => Ok(Some(json)),
                    Err(failure) => Err(failure.into()),
                })
            }
            Self::Command(command) => {
                let command = command.instantiate_async(&mut *store).await?;
                let exit = command.wasi_cli_run().call_run(store).await?;
                let code = if exit.is_ok() { 0 } else { 1 };
                Ok(Stop::exited(code, false))
            }
            Self::Module(module) => {
                let instance = module.instantiate_async(&mut *store).await?;
                instance
                    .get_typed_func::<(), ()>(&mut *store, "_start")?
                    .call_async(store, ())
                    .await?;
                Ok(Ok(None))
            }
        }
    }
}
