//! The limits of one item and the sandbox that enforces them, in words that a policy can act on.

use coevo_core::Limits;
use coevo_core::service::sandbox::Backend;
use coevo_sandbox::{FUEL_PER_CLOCK_SECOND, Settings, WASM_MISSING_MODULES, WASM_PYTHON_VERSION};

use super::{Granted, Language, code_list, rust};
use crate::Task;

/// A native guest burns one fuel for each nanosecond of processor time.
const NATIVE_FUEL_PER_SECOND: f64 = 1e9;

/// Where the harness runs.
fn backend(task: &Task, language: Language) -> Backend {
    match language {
        Language::Rust => Backend::Wasm,
        Language::Python | Language::Evaluated => task.file.sandbox.kind,
    }
}

pub(super) fn limits(task: &Task, language: Language, granted: Granted) -> String {
    let limits = &task.file.limits;
    let heading = match language {
        Language::Evaluated => "## Limits of the evaluator and the program together, in each stage",
        Language::Python | Language::Rust => "## Limits of one item",
    };
    let mut lines = vec![
        heading.to_owned(),
        "Exceeding a limit fails the item at once, and cannot be caught.".into(),
    ];
    match backend(task, language) {
        Backend::Wasm => lines.extend(wasm_computation(limits, language)),
        Backend::Native => lines.extend(native_computation(limits)),
    }
    let memory = size(limits.memory);
    let output = size(limits.output);
    lines.push(format!(
        "- {memory} of memory, and {output} for the result and all that is printed."
    ));
    if granted.solvers {
        lines.push(format!("- {}.", calls(limits, granted)));
        lines.push(
            "- A solver can make no calls. It has memory and output of its own, but spends the \
             harness's fuel and seconds. Give it lower limits, or an endless loop in it fails the \
             item. Its `seconds` are those of the processor."
                .into(),
        );
    }
    if granted.tools {
        lines.push("- Tools spend the harness's fuel and seconds too.".into());
    }
    lines.join("\n")
}

fn wasm_computation(limits: &Limits, language: Language) -> [String; 2] {
    let rule_of_thumb = match language {
        Language::Rust => "One WebAssembly instruction burns about 1 fuel",
        _ => "One turn of a short Python loop burns about 1,000 to 4,000 fuel",
    };
    let clock = match language {
        Language::Rust => "std::time::Instant",
        _ => "time.monotonic()",
    };
    let fuel = grouped(limits.fuel);
    let rate = grouped(FUEL_PER_CLOCK_SECOND);
    let seconds = limits.seconds;
    let fuel_seconds = limits.fuel as f64 / FUEL_PER_CLOCK_SECOND as f64;
    let deadline = rounded_down(fuel_seconds.min(seconds));
    [
        format!(
            "- {fuel} fuel, and {seconds} s of real processor time and sleep. {rule_of_thumb}."
        ),
        format!(
            "- The clock is virtual: it gains a second for each {rate} fuel, and waiting for a \
             model or a tool does not move it. So the first of those limits is met when \
             `{clock}` has gained {deadline} s. A search can watch that, and return with a margin."
        ),
    ]
}

fn native_computation(limits: &Limits) -> [String; 2] {
    let seconds = limits.seconds;
    let processor = rounded_down(limits.fuel as f64 / NATIVE_FUEL_PER_SECOND);
    let deadline = processor.min(seconds);
    [
        format!(
            "- {seconds} s running or asleep, not counting waits for a model, and {processor} s of \
             processor time on all cores together (a nanosecond is one fuel)."
        ),
        format!(
            "- The clock is real. A search on one core can watch `time.monotonic()`, and must \
             return before that has gained {deadline} s. Leave a margin."
        ),
    ]
}

/// The limits on calls and tokens, and what counts towards them.
fn calls(limits: &Limits, granted: Granted) -> String {
    let mut counted = vec!["solver"];
    if granted.tools {
        counted.push("tool call");
    }
    if granted.models {
        counted.push("prompt");
    }
    let counted = counted.join(" or ");
    let mut text = format!("{} calls, one for each {counted}", grouped(limits.calls));
    if granted.models {
        let tokens = grouped(limits.tokens);
        text += &format!(". {tokens} tokens, of all prompts and replies together");
    }
    text
}

/// What the harness and its solvers run on.
pub(super) fn describe(task: &Task, language: Language, granted: Granted) -> String {
    let settings = &task.file.sandbox;
    let own_backend = backend(task, language);
    let own = match language {
        Language::Python => format!("The harness runs on {}", python(settings, own_backend)),
        Language::Evaluated => format!("The evaluator runs on {}", python(settings, own_backend)),
        Language::Rust => format!(
            "The harness is built for `wasm32-wasip2`, so `usize` has 32 bits. It has `std`, \
             without files, threads or processes, and the crates of its `Cargo.toml`: {}.",
            code_list(rust::crates(&task.snapshot.harness))
        ),
    };
    let mut lines = vec![
        "## Sandbox".to_owned(),
        format!("There is no network. {own}"),
    ];
    if granted.solvers {
        let solver_backend = settings.solvers.unwrap_or(settings.kind);
        if language == Language::Python && solver_backend == own_backend {
            lines.push("Python solvers run on the same.".into());
        } else {
            let python = python(settings, solver_backend);
            lines.push(format!("Python solvers run on {python}"));
        }
    }
    lines.join("\n")
}

/// The Python of `backend`. It completes a sentence that ends in "runs on".
fn python(settings: &Settings, backend: Backend) -> String {
    if backend == Backend::Wasm {
        return format!(
            "CPython {WASM_PYTHON_VERSION} in 32-bit WebAssembly, with only the standard library \
             (no numpy). These modules are missing: {}. Processes, sockets, `asyncio.run` and \
             `signal.alarm` do not work, and a thread runs to its end as it starts. Files are in \
             memory. `random` is seeded for each item.",
            code_list(WASM_MISSING_MODULES)
        );
    }
    let listed = settings.packages.iter();
    let packages: Vec<_> = listed.filter_map(|line| requirement(line)).collect();
    let packages = if packages.is_empty() {
        "Packages beyond the standard library are there only if the machine has them".into()
    } else {
        format!("It has these packages: {}", code_list(packages))
    };
    format!(
        "native CPython, 3.9 or later. {packages}. It can start threads and processes, and write \
         to its working folder. `random` is not seeded."
    )
}

/// A requirement without the URL that it may have. One that is only a URL, a path or an option of
/// the installer gives nothing.
fn requirement(line: &str) -> Option<&str> {
    let name = line.split('@').next()?.trim();
    let is_name = !name.contains(['/', ':']) && !name.starts_with(['-', '.']);
    is_name.then_some(name)
}

/// `seconds` to a thousandth, and never more than it was.
fn rounded_down(seconds: f64) -> f64 {
    (seconds * 1e3).floor() / 1e3
}

/// `number` with a comma between thousands.
fn grouped(number: u64) -> String {
    if number < 1000 {
        return number.to_string();
    }
    format!("{},{:03}", grouped(number / 1000), number % 1000)
}

/// `bytes` in the largest unit that holds it exactly.
fn size(bytes: u64) -> String {
    for (unit, name) in [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")] {
        if bytes.is_multiple_of(unit) {
            return format!("{} {name}", bytes / unit);
        }
    }
    format!("{} bytes", grouped(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requirement_shows_no_address() {
        assert_eq!(requirement("numpy>=2"), Some("numpy>=2"));
        assert_eq!(requirement("own @ https://u:key@host/a.whl"), Some("own"));
        for line in ["git+https://u:key@host/a", "/home/me/a.whl", "--pre"] {
            assert_eq!(requirement(line), None);
        }
    }
}
