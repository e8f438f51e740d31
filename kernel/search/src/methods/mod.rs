//! The search methods. Each opens with its departures from the published one.

pub mod best_of_n;
pub mod evo2;
pub mod evolvenet;
pub mod openevolve;
pub mod pacevolve;

use coevo_core::{Harness, Result, text};

use crate::record::Event;
use crate::{Method, Node, Search};

const HIGHLIGHT_WIDTH: usize = 110;

pub(crate) async fn run(search: &Search, root: Node) -> Result<()> {
    match search.settings.method {
        Method::Evo2 => evo2::run(search, root).await,
        Method::Evolvenet => evolvenet::run(search, root).await,
        Method::Pacevolve => pacevolve::run(search, root).await,
        Method::OpenEvolve => openevolve::run(search, root).await,
        Method::BestOfN => best_of_n::run(search, root).await,
    }
}

/// Refuses a task that the method cannot work on, before anything is paid.
pub(crate) fn admit(search: &Search, initial: &Harness) -> Result<()> {
    match search.settings.method {
        Method::Evolvenet => evolvenet::admit(search, initial),
        _ => Ok(()),
    }
}

/// What `events` say of a run, in lines that are safe to print.
pub(crate) fn highlights(method: &str, events: &[Event]) -> Vec<String> {
    let lines = match method.parse() {
        _ if events.is_empty() => Vec::new(),
        Ok(Method::Evolvenet) => evolvenet::highlights(events),
        Ok(Method::Pacevolve) => pacevolve::highlights(events),
        _ => Vec::new(),
    };
    let shown = |line: &String| match text::printable(line).replace(['\n', '\t'], " ") {
        line if line.chars().count() > HIGHLIGHT_WIDTH => {
            format!("{line:.*}...", HIGHLIGHT_WIDTH - 3)
        }
        line => line,
    };
    lines.iter().map(shown).collect()
}
