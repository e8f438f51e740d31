//! What a run's summary says of PACEvolve++.

use serde_json::Value;

use crate::record::Event;

/// The most islands that a summary lists.
const LISTED: usize = 8;

/// The interventions, and each island as the last step left it.
pub(super) fn highlights(events: &[Event]) -> Vec<String> {
    let count = |kind| events.iter().filter(|event| event.kind == kind).count();
    let mut lines = vec![format!(
        "{} step(s), {} backtrack(s), {} crossover(s)",
        count("step"),
        count("backtrack"),
        count("crossover")
    )];
    let islands: Vec<Value> = Event::read(events, "island");
    if let Some(last) = islands.last() {
        let latest = islands.iter().filter(|each| each["step"] == last["step"]);
        lines.extend(latest.take(LISTED).map(island_line));
    }
    lines
}

/// An island's state, with the idea that reached its best score.
fn island_line(island: &Value) -> String {
    let number = |key: &str| island[key].as_f64().unwrap_or_default();
    let mut line = format!(
        "island {}: momentum {:.4}, best {:.4}",
        island["island"],
        number("momentum"),
        number("score")
    );
    if let Some(ideas) = island["pool"].as_array()
        && let Some(winner) = ideas.iter().find(|idea| idea["best"] == island["score"])
        && let Some(description) = winner["description"].as_str()
    {
        line += &format!(", by: {description}");
    }
    line
}
