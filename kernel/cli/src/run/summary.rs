//! A run's results in a few lines, for a person.

use std::fmt;
use std::process::ExitCode;
use std::time::Duration;

use coevo_core::service::verifier::{Direction, Split};
use coevo_core::{Error, Result, text};
use indicatif::HumanDuration;

use super::{Ending, RunResult, Status};
use crate::output::{self, count, score};

impl RunResult {
    pub fn print(&self, json: bool) -> Result<()> {
        if json {
            output::print_json(self)
        } else {
            output::print(self.to_string().trim_end())
        }
    }

    fn scores(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |split| {
            self.record
                .manifest
                .splits
                .get(&split)
                .map_or(0, |split| split.count)
        };
        let (validation, test) = (
            format!("validation ({})", size(Split::Validation)),
            format!("test ({})", size(Split::Test)),
        );
        let sense = if self.record.manifest.direction == Direction::Minimize {
            "  (lower is better)"
        } else {
            ""
        };
        writeln!(f, "{:10}{validation:>18}{test:>14}{sense}", "")?;
        for (name, scored) in [
            ("initial", &self.summary.initial),
            ("best", &self.summary.best),
        ] {
            writeln!(
                f,
                "{name:10}{:>18}{:>14}",
                score(scored.validation),
                score(scored.test)
            )?;
        }
        writeln!(f)?;
        let gain = match &self.summary.gain {
            _ if self.summary.proposals == 0 => return Ok(()),
            _ if self.summary.best.sha256 == self.summary.initial.sha256 => {
                "none; no edit beat the initial harness".into()
            }
            Some(gain) => {
                let doubt = if gain.low <= 0.0 && gain.high >= 0.0 {
                    ", which includes zero"
                } else {
                    ""
                };
                format!(
                    "{:+.4} on the test split, 95% interval [{:+.4}, {:+.4}]{doubt}",
                    gain.mean, gain.low, gain.high
                )
            }
            None if size(Split::Test) == 0 => {
                "not tested: there is no test split, and validation chose the best".into()
            }
            None if self.summary.best.test.is_some() => {
                "no interval can be given for this test split".into()
            }
            None if self.status == Status::Complete => {
                "not tested: scoring again gave the same scores, so nothing is unseen".into()
            }
            None => "not tested; validation chose the best, so its score flatters it".into(),
        };
        writeln!(f, "{:10}{gain}", "Gain")
    }

    fn reason_in_brief(&self) -> String {
        match self.reason.as_deref().map(brief) {
            Some(reason) if reason.starts_with("the cap of") => {
                format!("{reason}; `coevo resume --set caps.NAME=N` raises it")
            }
            reason => reason.unwrap_or_default(),
        }
    }

    fn files(&self) -> String {
        let names = [
            "best/",
            "adapter/",
            "artifacts/",
            "result.json",
            "report.html",
        ];
        let there: Vec<_> = names
            .into_iter()
            .filter(|name| self.folder.join(name).exists())
            .collect();
        format!(
            "{}: {}",
            self.folder.display(),
            if there.is_empty() {
                "run.db".into()
            } else {
                there.join(", ")
            }
        )
    }
}

/// The first line of `text`, cut to fit a row.
fn brief(text: &str) -> String {
    text::cut(text.lines().next().unwrap_or_default(), 300).into()
}

impl fmt::Display for RunResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            record, summary, ..
        } = self;
        let status = match self.status {
            Status::Complete => "complete",
            Status::Stopped => "stopped",
            Status::Failed => "failed",
        };
        let time =
            HumanDuration(Duration::try_from_secs_f64(self.spend.seconds).unwrap_or_default());
        let proposals = format!(
            "{} of {}",
            summary.proposals,
            count(record.budget(), "proposal")
        );
        writeln!(
            f,
            "{} on {}: {status} after {proposals} and {time}\n",
            record.method, record.task.name
        )?;
        self.scores(f)?;

        let failures: Vec<_> = summary
            .failures
            .iter()
            .map(|(kind, number)| format!("{number} {kind}"))
            .collect();
        let shared = "the tests share a process with the candidate: this machine is protected, but the score is not";
        let metrics: Vec<_> = summary
            .best
            .metrics
            .iter()
            .map(|(name, value)| format!("{name} {}", score(Some(*value))))
            .collect();
        let rows = [
            ("Metrics", metrics.join(", ")),
            (
                if self.status == Status::Failed {
                    "Failed"
                } else {
                    "Stopped"
                },
                self.reason_in_brief(),
            ),
            ("Training", summary.training.note.clone()),
            ("Wasted", failures.join(", ")),
            (
                "",
                self.first_fault
                    .as_ref()
                    .map(|fault| format!("the first because {}", brief(fault)))
                    .unwrap_or_default(),
            ),
            (
                "Caution",
                if record.manifest.shared_process {
                    shared.into()
                } else {
                    String::new()
                },
            ),
            (
                "Caution",
                Some(summary.test_openings)
                    .filter(|n| *n > 1)
                    .map(|n| format!("the test split has been opened {n} times"))
                    .unwrap_or_default(),
            ),
            ("Spent", output::spend(&self.spend)),
            ("Files", self.files()),
        ];
        let method = summary
            .highlights
            .iter()
            .enumerate()
            .map(|(line, text)| (if line == 0 { "Method" } else { "" }, text.clone()));
        let rows: Vec<_> = method.chain(rows).collect();
        rows.iter()
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(name, text)| writeln!(f, "{name:10}{text}"))
    }
}

impl Ending {
    /// Prints the results, and gives the error that cut the run short with the way to go on.
    pub fn report(self, json: bool) -> Result<ExitCode> {
        if json || self.error.is_none() || self.result.summary.initial.validation.is_some() {
            self.result.print(json)?;
        }
        self.into_result().map(|_| ExitCode::SUCCESS)
    }

    pub fn into_result(self) -> Result<RunResult> {
        let Some(error) = self.error else {
            return Ok(self.result);
        };
        let resume = format!(
            "`coevo resume {}` continues the run",
            self.result.folder.display()
        );
        let hint = error
            .hint
            .as_ref()
            .map_or(resume.clone(), |hint| format!("{hint}\n      {resume}"));
        Err(Error::hint(error, hint))
    }
}
