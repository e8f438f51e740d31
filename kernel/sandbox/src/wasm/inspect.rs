//! What a reviewer asks: what the ABI reaches, and what a guest imports.

use coevo_core::text::printable;
use coevo_core::{Error, Result, abi};
use serde::Serialize;
use wasmtime::component::types::ComponentItem;

use super::engine::{Code, Machine};
use super::guest::{Compiled, Role};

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
    let machine = Machine::new(Code::Foreign, 0)?;
    let compiled = Compiled::new(&machine, wasm).map_err(|e| {
        Error::input(printable(&format!("cannot load the guest: {e:#}")))
            .hint("pass a `.wasm` file that was built for `wasm32-wasip2` or `wasm32-wasip1`")
    })?;
    let (imports, role): (Vec<String>, _) = match &compiled {
        Compiled::Module(module) => (
            module
                .imports()
                .map(|import| format!("{}.{}", import.module(), import.name()))
                .collect(),
            Role::Solver,
        ),
        Compiled::Component(component) => {
            let shape = component.component_type();
            let is_command = shape
                .exports(&machine.engine)
                .any(|(name, _)| name.starts_with("wasi:cli/run@"));
            // A type that a world uses is an import too, but it holds no function.
            let imports = shape
                .imports(&machine.engine)
                .filter(|(_, import)| !matches!(import.ty, ComponentItem::Type(_)));
            (
                imports.map(|(name, _)| name.into()).collect(),
                if is_command {
                    Role::Solver
                } else {
                    Role::Harness
                },
            )
        }
    };
    let reason = compiled
        .admit(&machine, role)
        .err()
        .map(|e| printable(&format!("{e:#}")));
    Ok(Inspection {
        imports: imports.iter().map(|name| printable(name)).collect(),
        admitted: reason.is_none(),
        reason,
    })
}
