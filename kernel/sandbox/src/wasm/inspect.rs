//! What `coevo abi` prints: what the ABI can reach, and what a guest imports.

use coevo_core::text::printable;
use coevo_core::{Error, Result, abi};
use serde::Serialize;
use wasmtime::Engine;
use wasmtime::component::types::ComponentItem;

use super::engine::{CodeOrigin, GuestEngine, PoolSize};
use super::guest::{Compiled, RunAs};

/// The WIT package, and what each import can reach.
pub fn describe_abi() -> String {
    format!("{}\n{}", abi::WIT, include_str!("reach.txt"))
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Inspection {
    pub imports: Vec<String>,
    /// Whether it would run, as a harness or as a solver.
    pub admitted: bool,
    /// Why not.
    pub reason: Option<String>,
}

/// Checks a guest as a run would, and runs none of its code.
pub fn inspect(wasm: &[u8]) -> Result<Inspection> {
    let engine = GuestEngine::new(CodeOrigin::Foreign, PoolSize::default())?;
    let compiled = Compiled::new(&engine, wasm).map_err(|e| {
        Error::input(printable(&format!("cannot load the guest: {e:#}")))
            .hint("pass a `.wasm` file that was built for `wasm32-wasip2` or `wasm32-wasip1`")
    })?;
    let imports = imports(&compiled, &engine.wasmtime);
    let run_as = intended_use(&compiled, &engine.wasmtime);
    let reason = compiled
        .admit(&engine, run_as)
        .err()
        .map(|e| printable(&format!("{e:#}")));
    Ok(Inspection {
        imports: imports.iter().map(|name| printable(name)).collect(),
        admitted: reason.is_none(),
        reason,
    })
}

fn imports(compiled: &Compiled, engine: &Engine) -> Vec<String> {
    match compiled {
        Compiled::Module(module) => module
            .imports()
            .map(|import| format!("{}.{}", import.module(), import.name()))
            .collect(),
        // A type that a world uses is an import too, but it holds no function.
        Compiled::Component(component) => component
            .component_type()
            .imports(engine)
            .filter(|(_, import)| !matches!(import.ty, ComponentItem::Type(_)))
            .map(|(name, _)| name.into())
            .collect(),
    }
}

/// A core module or a WASI command is a solver. Any other component is taken for a harness.
fn intended_use(compiled: &Compiled, engine: &Engine) -> RunAs {
    let Compiled::Component(component) = compiled else {
        return RunAs::Solver;
    };
    let is_command = component
        .component_type()
        .exports(engine)
        .any(|(name, _)| name.starts_with("wasi:cli/run@"));
    if is_command {
        RunAs::Solver
    } else {
        RunAs::Harness
    }
}
