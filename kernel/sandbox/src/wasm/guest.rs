//! Admission: only code whose every import the host offers becomes a [`Guest`].

use wasmtime::component::Component;
use wasmtime::{Module, Result, Store, bail};
use wasmtime_wasi::p2::bindings::CommandPre;

use super::engine::Machine;
use super::preview1;
use super::state::State;
use super::wit::HarnessPre;
use crate::ending::{Ending, Stop};

/// What a guest is run as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Harness,
    Solver,
}

pub enum Compiled {
    Component(Component),
    Module(Module),
}

impl Compiled {
    pub fn new(machine: &Machine, wasm: &[u8]) -> Result<Self> {
        // After the magic number come a version and a layer, which is 0 for a core module.
        match wasm {
            [0, b'a', b's', b'm', _, _, 0, 0, ..] => {
                Module::from_binary(&machine.engine, wasm).map(Self::Module)
            }
            [0, b'a', b's', b'm', ..] => {
                Component::from_binary(&machine.engine, wasm).map(Self::Component)
            }
            _ => bail!("it is not a WebAssembly binary"),
        }
    }

    pub fn admit(&self, machine: &Machine, role: Role) -> Result<Guest> {
        Ok(match (self, role) {
            (Self::Component(component), Role::Harness) => {
                Guest::Harness(HarnessPre::new(machine.linker.instantiate_pre(component)?)?)
            }
            (Self::Component(component), Role::Solver) => {
                Guest::Command(CommandPre::new(machine.linker.instantiate_pre(component)?)?)
            }
            (Self::Module(module), Role::Solver) if module.get_export("_start").is_some() => {
                Guest::Module(preview1::linker(&machine.engine)?.instantiate_pre(module)?)
            }
            (Self::Module(_), Role::Solver) => {
                bail!("it is a core module that exports no `_start`")
            }
            (Self::Module(_), Role::Harness) => {
                bail!(
                    "it is a core module, and a harness is a component; build it for `wasm32-wasip2`"
                )
            }
        })
    }
}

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
                Ok(harness
                    .call_solve(store, &item)
                    .await?
                    .map(Some)
                    .map_err(Stop::from))
            }
            Self::Command(command) => {
                let command = command.instantiate_async(&mut *store).await?;
                let exit = command.wasi_cli_run().call_run(store).await?;
                Ok(Stop::exited(exit.is_err().into(), false))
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
