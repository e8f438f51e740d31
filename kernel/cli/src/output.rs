//! Results on standard output, and the words for numbers in them.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use coevo_core::score_format::ScoreFormat;
use coevo_core::service::verifier::{Aggregate, SplitManifest};
use coevo_core::spend::{Spend, Spent};
use coevo_core::statistics::Interval;
use coevo_core::usage::MeanUsage;
use coevo_core::{Error, ErrorKind, Result, text};
use indicatif::HumanCount;
use serde::Serialize;
use serde_json::{Value, json};

// Why a request got no answer.
pub const REFUSED: &str = "the server refused a request";
pub const FILTERED: &str = "a reply was filtered";
pub const CUT: &str = "a reply was cut before any answer";

static HAS_PRINTED_JSON: AtomicBool = AtomicBool::new(false);

/// Prints `text`, which may hold a guest's or a model's words, and a newline.
pub fn print(text: &str) -> Result<()> {
    print_raw(&text::printable(text))
}

/// Prints one strict JSON object.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    let json = coevo_run::json::pretty(value)?;
    HAS_PRINTED_JSON.store(true, Ordering::Relaxed);
    print_raw(&json)
}

/// Prints `error` as the one JSON object of a command that has `--json` and has printed no result.
pub fn print_json_error(error: &Error) {
    let mut flags = std::env::args_os().take_while(|word| word != "--");
    if flags.any(|word| word == "--json") && !HAS_PRINTED_JSON.load(Ordering::Relaxed) {
        // With standard output closed there is nobody to tell.
        let _ = print_json(&json!({"error": error_json(error)}));
    }
}

/// The public form of `error`.
pub fn error_json(error: &Error) -> Value {
    let kind = match error.kind {
        ErrorKind::Input | ErrorKind::Diverged => "input",
        ErrorKind::Interrupted => "interrupted",
        ErrorKind::Outage | ErrorKind::Refused | ErrorKind::Stopped => "failed",
    };
    json!({"kind": kind, "message": error.cause, "hint": error.hint})
}

/// Prints `text` as it is, for a program to read.
pub fn print_raw(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(e) if e.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::unwritable(Path::new("standard output"), e))
        }
        _ => Ok(()),
    }
}

/// A score to four significant decimals, or a dash for none.
pub fn score(score: Option<f64>) -> String {
    ScoreFormat::default().write(score)
}

/// A gain on the items that `place` names, with its interval.
pub fn gain(gain: Interval, place: &str) -> String {
    let format = ScoreFormat::default();
    let [mean, low, high] = [gain.mean, gain.low, gain.high].map(|it| format.signed(it));
    let doubt = if gain.includes_zero() {
        ", which includes zero"
    } else {
        ""
    };
    format!("{mean}{place}, 95% interval [{low}, {high}]{doubt}")
}

/// `50`, or `50 x 3` where each item is scored three times.
pub fn split_size(split: &SplitManifest) -> String {
    let repeats = split.repeats.map(|repeats| format!(" x {repeats}"));
    format!("{}{}", split.records(), repeats.unwrap_or_default())
}

/// The name of a score that is not the mean.
pub fn aggregate(aggregate: Aggregate) -> Option<&'static str> {
    match aggregate {
        Aggregate::Mean => None,
        Aggregate::MacroF1 => Some("macro-F1"),
        Aggregate::Script => Some("by `aggregate`"),
    }
}

/// `text` under `name`, indented, with any further lines below its first.
pub fn labelled(name: &str, text: &str) -> String {
    const MAX_BYTES: usize = 400;
    let text = text::cut(text.trim(), MAX_BYTES).replace('\n', "\n            ");
    format!("  {name:10}{text}")
}

/// `1 step`, `2 steps`.
pub fn count(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        HumanCount(number),
        if number == 1 { "" } else { "s" }
    )
}

/// What a harness uses on an average item, on one line.
pub fn usage(usage: &MeanUsage) -> String {
    let MeanUsage { calls, tokens, .. } = usage;
    // One item's price is often below a hundredth of a cent.
    let dollars = usage
        .dollars
        .filter(|dollars| *dollars > 0.0)
        .map(|dollars| format!(" (${:.4} for 1,000 items)", 1000.0 * dollars))
        .unwrap_or_default();
    format!("{calls:.2} calls and {tokens:.0} tokens for an item{dollars}")
}

/// How many replies came from a cache and what they would have cost, if any did.
pub fn reused(spend: &Spend) -> Option<String> {
    let reused = spend.total().reused.as_paid();
    let replies = match reused.requests {
        0 => return None,
        1 => "1 reply".into(),
        number => format!("{} replies", HumanCount(number)),
    };
    Some(format!(
        "{replies} from the cache, worth {}; `--no-cache` asks the models again",
        cost(&reused)
    ))
}

/// The tokens and dollars that each role paid for, on one line.
pub fn spend(spend: &Spend) -> String {
    let role = |(role, spent): (&String, &Spent)| format!("{role} {}", cost(spent));
    spend.roles.iter().map(role).collect::<Vec<_>>().join(", ")
}

/// `15 tokens ($0.0200)`.
fn cost(spent: &Spent) -> String {
    let about = if spent.estimated_requests > 0 {
        "about "
    } else {
        ""
    };
    let dollars = spent
        .dollars
        .map(|dollars| format!(" (${dollars:.4})"))
        .unwrap_or_default();
    format!("{about}{}{dollars}", count(spent.tokens(), "token"))
}
