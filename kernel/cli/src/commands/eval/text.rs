//! The results of `coevo eval`, for a person.

use std::collections::BTreeMap;

use coevo_core::abi::Status;
use coevo_core::evaluate::Evaluation;
use coevo_core::score_format::ScoreFormat;
use coevo_core::service::verifier::Item;
use coevo_core::statistics::Interval;
use coevo_core::text;
use coevo_core::unanswered::Unanswered;
use coevo_run::items::{field_lines, plain_text};
use coevo_run::{Evaluated, Mistake, Moves, Rival};
use indicatif::HumanCount;

use crate::output::{self, count, labelled};

/// The most bytes shown of why an item failed.
const REASON_BYTES: usize = 600;

fn headline(evaluated: &Evaluated, format: ScoreFormat) -> String {
    let scored = evaluated.items.len();
    let repeats = evaluated.items.last().map_or(0, |last| last.repeat) + 1;
    let mut size = count((scored / repeats) as u64, "item");
    if repeats > 1 {
        size += &format!(", {repeats} times each");
    }
    if let Some(unfinished) = &evaluated.unfinished {
        let total = count(unfinished.total_items as u64, "item");
        size = format!("only {} of {total}", HumanCount(scored as u64));
        if scored == 0 {
            return format!("No score: it stopped before any of {total} was scored.");
        }
    }
    let evaluation = &evaluated.evaluation;
    if let Some(fault) = &evaluation.aggregate_fault {
        return format!("No score on {size}: {fault}");
    }
    if evaluation.score().is_none() {
        return format!(
            "No score on {size}, because of the failures below. With `verifier.range`, a failed \
             item gets the worst score."
        );
    }
    let name = output::aggregate(evaluated.aggregate).map(|name| format!(" ({name})"));
    let score = format.write(evaluation.score()) + &name.unwrap_or_default();
    format!(
        "Score {score} on {size}{}",
        bounds(evaluated.interval, format)
    )
}

fn bounds(interval: Option<Interval>, format: ScoreFormat) -> String {
    let Some(Interval { low, high, .. }) = interval else {
        return String::new();
    };
    let [low, high] = [low, high].map(|end| format.write(Some(end)));
    format!(", 95% interval [{low}, {high}]")
}

fn comparison(items: &[Item], rival: &Rival, format: ScoreFormat) -> Vec<String> {
    let score = format.write(rival.evaluation.score());
    let Moves { fixed, broken, .. } = rival.moves;
    let mut lines = vec![format!(
        "The other harness scores {score}{}",
        bounds(rival.interval, format)
    )];
    let failures = failures(items, &rival.evaluation);
    lines.extend(failures.iter().map(|line| format!("  {line}")));
    lines.extend(
        rival
            .gain
            .map(|gain| format!("Gain over it: {}", output::gain(gain, ""))),
    );
    lines.push(format!(
        "Against it: {} fixed, {broken} broken",
        count(fixed as u64, "item")
    ));
    lines
}

/// A line for each way in which items failed.
fn failures(items: &[Item], evaluation: &Evaluation) -> Vec<String> {
    let mut by_status = BTreeMap::<Status, Vec<usize>>::new();
    for (index, verdict) in evaluation.verdicts.iter().enumerate() {
        if verdict.status != Status::Ok {
            by_status.entry(verdict.status).or_default().push(index);
        }
    }
    let line = |(status, indices): (Status, Vec<usize>)| {
        let failed = count(indices.len() as u64, "item");
        let first = indices[0];
        let id = &items[first].id;
        let reason = text::cut(evaluation.verdicts[first].feedback.trim(), REASON_BYTES);
        format!("{failed} ended with `{status}`, first {id}: {reason}")
    };
    by_status.into_iter().map(line).collect()
}

fn mistake(evaluated: &Evaluated, Mistake { index, example }: &Mistake) -> Vec<String> {
    let verdict = &evaluated.evaluation.verdicts[*index];
    let id = &evaluated.items[*index].id;
    let mut lines = vec![
        String::new(),
        format!("Item {id} scored {}", output::score(verdict.score)),
        labelled("Input", &field_lines(&example.input)),
    ];
    if !verdict.output.to_value().is_null() || verdict.status == Status::Ok {
        lines.push(labelled("Output", &plain_text(&verdict.output.to_value())));
    }
    if !example.answer.is_null() {
        lines.push(labelled("Expected", &plain_text(&example.answer)));
    }
    if !verdict.feedback.is_empty() {
        lines.push(labelled("Why", &verdict.feedback));
    }
    lines
}

/// The score, the metrics, the first failure of each kind, the usage, the spend and some mistakes.
pub fn describe(evaluated: &Evaluated) -> Vec<String> {
    let Evaluated {
        items, evaluation, ..
    } = evaluated;
    let rival = evaluated.rival.as_ref();
    let rival_score = rival.and_then(|rival| rival.evaluation.score());
    let format = ScoreFormat::telling_apart([evaluation.score(), rival_score]);
    let mut lines = vec![headline(evaluated, format)];
    for (name, mean) in evaluation.metrics() {
        lines.push(format!("  {name} {}", output::score(Some(mean))));
    }
    lines.extend(failures(items, evaluation));
    if let Some(baseline) = evaluated.baseline {
        let score = format.write(Some(baseline));
        lines.push(format!("Always giving the commonest answer scores {score}"));
    }
    lines.extend(
        rival
            .into_iter()
            .flat_map(|rival| comparison(items, rival, format)),
    );

    lines.extend(unanswered(evaluated, output::REFUSED, |all| all.refused));
    lines.extend(unanswered(evaluated, output::FILTERED, |all| all.filtered));
    lines.extend(unanswered(evaluated, output::CUT, |all| all.cut));

    if evaluated.shared_process {
        lines.push("The tests share a process with the code under test.".into());
    }
    if let Some(usage) = evaluation.usage().filter(|usage| usage.calls > 0.0) {
        lines.push(format!("Usage: {}", output::usage(&usage)));
    }
    if !evaluated.spend.roles.is_empty() {
        lines.push(format!("Spent: {}", output::spend(&evaluated.spend)));
    }
    if let Some(reused) = output::reused(&evaluated.spend) {
        lines.push(format!("Reused: {reused}"));
    }
    lines.extend(
        evaluated
            .mistakes
            .iter()
            .flat_map(|it| mistake(evaluated, it)),
    );
    lines
}

/// A line on the items that had `requests` with no answer, for this `cause`, if there are any.
fn unanswered(
    evaluated: &Evaluated,
    cause: &str,
    requests: fn(Unanswered) -> u64,
) -> Option<String> {
    let pairs = evaluated.items.iter().zip(&evaluated.evaluation.verdicts);
    let mut affected = pairs.filter(|(_, verdict)| requests(verdict.unanswered()) > 0);
    let (first, _) = affected.next()?;
    let items = count(1 + affected.count() as u64, "item");
    Some(format!(
        "On {items} {cause}; the first has the id `{}`",
        first.id
    ))
}
