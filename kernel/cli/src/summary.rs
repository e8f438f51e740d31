//! A run's results in a few lines, for a person.

use std::fmt;
use std::time::Duration;

use coevo_core::evaluate::FailedItems;
use coevo_core::score_format::ScoreFormat;
use coevo_core::service::verifier::{Direction, Split};
use coevo_core::text;
use coevo_run::{RunResult, Status, Tally, UsageComparison};
use coevo_search::{Period, Standing, TaskSummary};
use indicatif::HumanDuration;

use crate::output::{self, CUT, FILTERED, REFUSED, count, score};

/// The most bytes of a reason that fit in a row.
const REASON_BYTES: usize = 300;
const RESULT_FILES: [&str; 5] = [
    "best/",
    "adapter/",
    "artifacts/",
    "result.json",
    "report.html",
];
/// Why a complete run has budget left.
const PERFECT: [&str; 2] = [
    "early, because no harness can beat a perfect validation score",
    "more budget changes nothing; a new run with `--set search.stop_at_perfect=false` goes on",
];
/// The most harnesses of the front that are listed.
const FRONT_ROWS: usize = 6;

pub struct Summary<'a>(pub &'a RunResult);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = self.0;
        let summary = &result.summary;
        writeln!(f, "{}\n", headline(result))?;
        if result.record.is_training() {
            write_curve(f, &summary.curve)?;
            row(f, "Tasks", &task_scores(&summary.tasks))?;
        } else {
            write_scores(f, result)?;
            row(f, "Gain", &gain(result))?;
            row(f, "Baseline", baseline(result))?;
            rows(f, "Failures", &failed_items(result))?;
        }
        rows(f, "Method", &summary.highlights)?;
        rows(f, "Metrics", &metrics(&summary.best))?;
        rows(f, "Usage", &usage(result))?;
        rows(f, "Front", &front(&summary.front, &summary.best))?;
        row(f, "Weight", &cost_weight(summary.cost_weight))?;
        if summary.perfect && result.status == Status::Complete {
            rows(f, "Ended", &PERFECT.map(String::from))?;
        }
        let ending = if result.status == Status::Failed {
            "Failed"
        } else {
            "Stopped"
        };
        if !result.is_running {
            row(f, ending, &reason(result))?;
        }
        row(f, "Training", &summary.training.note)?;
        if let Some(state) = &result.record.remote_state {
            row(f, "", &format!("The server keeps the adapter as {state}"))?;
        }
        row(f, "Adapter", adapter(result))?;
        row(f, "Dropped", &dropped(summary.dropped))?;
        row(f, "Wasted", &wasted(result))?;
        if let Some(fault) = &result.first_fault {
            row(f, "", &format!("the first because {}", first_line(fault)))?;
        }
        let unanswered = &result.unanswered;
        rows(f, "Refused", &tally(&unanswered.refused, REFUSED, result))?;
        rows(
            f,
            "Filtered",
            &tally(&unanswered.filtered, FILTERED, result),
        )?;
        rows(f, "Cut", &tally(&unanswered.cut, CUT, result))?;
        for caution in cautions(result) {
            row(f, "Caution", &caution)?;
        }
        row(f, "Spent", &output::spend(&result.spend))?;
        if let Some(reused) = output::reused(&result.spend) {
            row(f, "Reused", &reused)?;
        }
        row(f, "Files", &files(result))?;
        row(f, "Next", &next_command(result))
    }
}

/// Writes one row, unless it has nothing to say.
fn row(f: &mut fmt::Formatter<'_>, name: &str, text: &str) -> fmt::Result {
    if text.is_empty() {
        return Ok(());
    }
    writeln!(f, "{name:10}{text}")
}

/// Writes a row for each of `lines`, of which only the first is named.
fn rows(f: &mut fmt::Formatter<'_>, name: &str, lines: &[String]) -> fmt::Result {
    for (index, line) in lines.iter().enumerate() {
        row(f, if index == 0 { name } else { "" }, line)?;
    }
    Ok(())
}

fn headline(result: &RunResult) -> String {
    let record = &result.record;
    let work = match &record.training {
        Some(set) => format!("training on {}", count(set.members.len() as u64, "task")),
        None => format!("{} on {}", record.method, record.snapshot.name),
    };
    let status = match result.status {
        _ if result.is_running => "running",
        Status::Complete => "complete",
        Status::Stopped => "stopped",
        Status::Failed => "failed",
    };
    let made = result.summary.proposals;
    let budget = count(result.record.budget(), "proposal");
    let time = HumanDuration(Duration::try_from_secs_f64(result.spend.seconds).unwrap_or_default());
    format!("{work}: {status} after {made} of {budget} and {time}")
}

fn split_size(result: &RunResult, split: Split) -> usize {
    let splits = &result.record.manifest.splits;
    splits.get(&split).map_or(0, |split| split.count)
}

/// The heading of a split's column, such as `test (50)`, or `test (50 x 3)` with repeats.
fn heading(result: &RunResult, split: Split) -> String {
    let size = result
        .record
        .manifest
        .splits
        .get(&split)
        .map(output::split_size);
    format!("{split} ({})", size.as_deref().unwrap_or("0"))
}

fn write_scores(f: &mut fmt::Formatter<'_>, result: &RunResult) -> fmt::Result {
    let manifest = &result.record.manifest;
    let summary = &result.summary;
    let mut table = vec![
        (
            "initial",
            [summary.initial.validation, summary.initial.test],
        ),
        ("best", [summary.best.validation, summary.best.test]),
    ];
    if let Some(baseline) = summary.baseline {
        table.push(("constant", [Some(baseline.validation), baseline.test]));
    }
    let format = ScoreFormat::telling_apart(table.iter().flat_map(|(_, scores)| *scores));

    let validation = heading(result, Split::Validation);
    let test = heading(result, Split::Test);
    let is_minimized = manifest.direction == Direction::Minimize;
    let remarks = [
        output::aggregate(manifest.aggregate),
        is_minimized.then_some("lower is better"),
    ];
    let remarks: String = remarks
        .iter()
        .flatten()
        .map(|it| format!("  ({it})"))
        .collect();
    let first = validation.len().max(18);
    let second = test.len().max(13);
    writeln!(f, "{:10}{validation:>first$} {test:>second$}{remarks}", "")?;
    for (name, scores) in table {
        let [validation, test] = scores.map(|score| format.write(score));
        let remark = if name == "constant" {
            "  (always the commonest answer)"
        } else {
            ""
        };
        writeln!(f, "{name:10}{validation:>first$} {test:>second$}{remark}")?;
    }
    writeln!(f)
}

fn baseline(result: &RunResult) -> &'static str {
    if result
        .summary
        .baseline
        .is_some_and(|baseline| baseline.beats_initial)
    {
        "a constant beats the initial harness, so any gain over that harness flatters the search"
    } else {
        ""
    }
}

/// A line for each of the two harnesses that fails on some validation items.
fn failed_items(result: &RunResult) -> Vec<String> {
    let summary = &result.summary;
    let mut harnesses = vec![("initial", &summary.initial), ("best", &summary.best)];
    harnesses.dedup_by_key(|(_, harness)| harness.id);
    let line = |(name, harness): (&str, &Standing)| {
        let FailedItems { count, total } = harness.failed_items?;
        Some(format!(
            "the {name} harness fails on {count} of {total} validation items"
        ))
    };
    harnesses.into_iter().filter_map(line).collect()
}

/// How the policy's edits changed in training.
fn write_curve(f: &mut fmt::Formatter<'_>, curve: &[Period]) -> fmt::Result {
    if curve.is_empty() {
        return Ok(());
    }
    writeln!(
        f,
        "{:16}{:>8}{:>28}",
        "proposals", "valid", "mean gain of valid edits"
    )?;
    let mut made = 0;
    for period in curve {
        let span = format!("{} to {}", made + 1, made + period.proposals);
        made += period.proposals;
        let percent = 100.0 * period.valid as f64 / period.proposals as f64;
        let gain = period.mean_valid_gain.map(|gain| format!("{gain:+.4}"));
        let gain = gain.as_deref().unwrap_or("-");
        writeln!(f, "{span:16}{percent:>7.0}%{gain:>28}")?;
    }
    writeln!(f)
}

fn task_scores(tasks: &[TaskSummary]) -> String {
    if tasks.is_empty() {
        return String::new();
    }
    let improved = tasks.iter().filter(|task| task.best.id != task.initial.id);
    format!(
        "{} of {} found a better harness on validation; `--json` gives their scores",
        improved.count(),
        tasks.len()
    )
}

/// An adapter does not say which records it was trained on, so coevo cannot check them.
fn adapter(result: &RunResult) -> &'static str {
    if !result.record.adapters.contains_key("policy") {
        ""
    } else if result.record.is_training() {
        "the policy started from one"
    } else {
        "the policy has one; the test score is fair only if it was trained on other records"
    }
}

/// How to use what a training run has made.
fn next_command(result: &RunResult) -> String {
    if !result.record.is_training() {
        return String::new();
    }
    let folder = result.folder.display();
    if result.status != Status::Complete {
        return format!("finish the training with `coevo resume {folder}` before using it");
    }
    if !result.folder.join("adapter").exists() {
        return String::new();
    }
    format!("`coevo run TASK --adapter {folder}` searches with the trained policy")
}

fn gain(result: &RunResult) -> String {
    let summary = &result.summary;
    if summary.proposals == 0 && result.record.steering.added.is_empty() {
        return String::new();
    }
    if summary.best.sha256 == summary.initial.sha256 {
        return "none; no edit beat the initial harness".into();
    }
    if let Some(gain) = summary.gain {
        return output::gain(gain, " on the test split");
    }
    let why_unknown = if split_size(result, Split::Test) == 0 {
        "not tested: there is no test split, and validation chose the best"
    } else if summary.best.test.is_some() {
        "no interval can be given for this test split"
    } else if result.status == Status::Complete {
        "not tested: scoring again gave the same scores, so nothing is unseen"
    } else {
        "not tested; validation chose the best, so its score flatters it"
    };
    why_unknown.into()
}

/// The best harness's metrics on each split that it has any for.
fn metrics(best: &Standing) -> Vec<String> {
    let mut lines = Vec::new();
    for (split, metrics) in [
        ("validation:", &best.metrics),
        ("test:      ", &best.test_metrics),
    ] {
        let show = |(name, value): (&String, &f64)| format!("{name} {}", score(Some(*value)));
        let shown: Vec<_> = metrics.iter().map(show).collect();
        if !shown.is_empty() {
            lines.push(format!("best on {split} {}", shown.join(", ")));
        }
    }
    lines
}

/// What each harness uses on a validation item, and a sentence on each large difference.
fn usage(result: &RunResult) -> Vec<String> {
    let Some(usage) = UsageComparison::of(&result.summary) else {
        return Vec::new();
    };
    let mut lines = vec![
        format!("initial: {}", output::usage(&usage.initial)),
        format!("best:    {}", output::usage(&usage.best)),
    ];
    lines.extend(usage.changes().iter().map(ToString::to_string));
    lines
}

/// The choice between score and cost, where there is one. A long front loses its middle.
fn front(front: &[Standing], best: &Standing) -> Vec<String> {
    if front.len() < 2 {
        return Vec::new();
    }
    let format = ScoreFormat::telling_apart(front.iter().map(|harness| harness.validation));
    let describe = |harness: &Standing| {
        let usage = harness.usage.as_ref().map(output::usage);
        let validation = format.write(harness.validation);
        let mark = if harness.id == best.id { " (best)" } else { "" };
        format!(
            "candidate {}{mark}: {validation} with {}",
            harness.id,
            usage.unwrap_or_default()
        )
    };
    let mut lines: Vec<_> = front.iter().map(describe).collect();
    if front.len() > FRONT_ROWS {
        let middle = FRONT_ROWS / 2..front.len() - FRONT_ROWS / 2;
        let gap = format!("and {} more, which result.json lists", middle.len());
        lines.splice(middle, [gap]);
    }
    let heading = "no other harness is both better on validation and cheaper than these";
    lines.insert(0, heading.into());
    lines
}

fn cost_weight(weight: f64) -> String {
    if weight == 0.0 {
        return String::new();
    }
    format!("the best was chosen by its validation score less {weight} for each doubling of cost")
}

fn dropped(dropped: u64) -> String {
    if dropped == 0 {
        return String::new();
    }
    let proposals = count(dropped, "proposal");
    format!("{proposals} showed no clear gain on a few items, and got no whole score")
}

/// Why the run is not complete.
fn reason(result: &RunResult) -> String {
    first_line(result.reason.as_deref().unwrap_or_default())
}

fn wasted(result: &RunResult) -> String {
    let failures = result.summary.failures.iter();
    let shown: Vec<_> = failures
        .map(|(kind, number)| format!("{number} {kind}"))
        .collect();
    shown.join(", ")
}

/// How often `cause` left an item without an answer, and on which items.
fn tally(tally: &Tally, cause: &str, result: &RunResult) -> Vec<String> {
    if tally.runs == 0 {
        return Vec::new();
    }
    let scores = count(tally.runs, "item score");
    let mut lines = vec![format!("{cause} in {scores}, over all harnesses")];
    if !result.record.is_training() {
        lines.push(format!(
            "of those, the initial harness has {} and the best has {}",
            tally.initial, tally.best
        ));
    }
    if !tally.items.is_empty() {
        let ids: Vec<_> = tally.items.iter().map(String::as_str).collect();
        lines.push(first_line(&format!("items: {}", ids.join(", "))));
    }
    lines
}

fn cautions(result: &RunResult) -> Vec<String> {
    let mut cautions = Vec::new();
    let record = &result.record;
    let mut members = record.training.iter().flat_map(|set| &set.members);
    if record.manifest.shared_process || members.any(|member| member.manifest.shared_process) {
        cautions.push(
            "the tests share a process with the candidate: this machine is protected, but the \
             score is not"
                .into(),
        );
    }
    if record.test_was_seen {
        cautions.push(
            "a harness came from a run that searched on some of these test items, so its test \
             score is too high"
                .into(),
        );
    }
    let openings = result.summary.test_openings;
    if openings > 1 {
        cautions.push(format!("the test split has been opened {openings} times"));
    }
    cautions
}

fn files(result: &RunResult) -> String {
    let mut names = RESULT_FILES.to_vec();
    names.retain(|name| result.folder.join(name).exists());
    if names.is_empty() {
        names.push("run.db");
    }
    format!("{}: {}", result.folder.display(), names.join(", "))
}

/// The first line of `text`, cut to fit a row.
fn first_line(text: &str) -> String {
    text::cut(text.lines().next().unwrap_or_default(), REASON_BYTES).into()
}
