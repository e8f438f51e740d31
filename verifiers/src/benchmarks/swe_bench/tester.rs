//! Tests one patch: applies it to a fresh copy of the repository, runs the tests and grades them.

use std::fmt;
use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::service::sandbox::Outcome;
use coevo_core::{Error, Result, text};

use super::grade::Grade;
use super::instance::{Instance, recording_exit_code};
use super::log;
use super::workspace::{Purpose, Workspace, Workspaces};
use crate::kinds::{Case, reason};

/// Applies the patch on standard input.
const APPLY: &str = include_str!("apply.sh");
/// The same in revision 1, where `patch` turns a reversed patch round.
const FIRST_APPLY: &str = "cat >.git/candidate.patch && \
    { git apply .git/candidate.patch || patch --batch --fuzz=5 -p1 -i .git/candidate.patch; }";

/// The most bytes of a command's output that a verdict quotes.
const FEEDBACK_BYTES: usize = 600;

/// Why a patch does not resolve an instance. Its text is feedback, so it quotes no test.
pub enum Fault {
    /// With what the commands that tried to apply it printed.
    DoesNotApply(String),
    /// With the reason why the tests were stopped.
    Unfinished(String),
    NoTestRuns,
    /// The test command's exit code is missing, or the log has no failure to explain it.
    UntrustedLog,
    TestsFail {
        unfixed: usize,
        to_fix: usize,
        broken: usize,
        to_keep: usize,
    },
    /// The container went away, or its disk is full. The engine may be to blame, or else the code under test.
    ContainerLost,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DoesNotApply(output) => write!(f, "the patch does not apply: {output}"),
            Self::Unfinished(reason) => write!(f, "the tests did not finish: {reason}"),
            Self::NoTestRuns => f.write_str("with the patch, no test runs"),
            Self::UntrustedLog => f.write_str("the tests' exit code does not agree with their log"),
            Self::TestsFail {
                unfixed,
                to_fix,
                broken,
                to_keep,
            } => write!(
                f,
                "{unfixed} of {to_fix} tests that should now pass do not, \
                 and {broken} of {to_keep} that passed before now fail"
            ),
            Self::ContainerLost => f.write_str("the container stopped while the patch was tested"),
        }
    }
}

/// What came of testing a patch.
pub struct Report {
    /// Unset if the patch resolves the instance.
    pub fault: Option<Fault>,
    /// What the tests printed. It is empty if they were not run.
    pub log: String,
    /// Whether a script failed after a signal or a pause.
    was_interrupted: bool,
}

pub struct Tester {
    pub workspaces: Arc<Workspaces>,
    /// Whether the run began with revision 1 of the scorer, which applies patches in its own way
    /// and trusts the log alone.
    pub is_first_revision: bool,
}

impl Tester {
    /// Tests `patch`, and once more if the machine may be why it failed.
    pub async fn test(&self, case: &Case, instance: &Instance, patch: &str) -> Result<Report> {
        let first = self.test_in_fresh_copy(case, instance, patch).await?;
        let is_doubtful = match first.fault {
            None => false,
            Some(Fault::ContainerLost) => true,
            Some(_) => first.was_interrupted,
        };
        if !is_doubtful {
            return Ok(first);
        }
        self.test_in_fresh_copy(case, instance, patch).await
    }

    /// Fails unless a container in which no patch has run can do its work.
    pub async fn check_engine(&self, case: &Case, instance: &Instance) -> Result<()> {
        let workspace = self.workspaces.open(case, instance, Purpose::Tests).await?;
        if workspace.responds(case.limits).await? {
            return Ok(());
        }
        Err(
            Error::outage("a new container cannot run a script that writes a file")
                .hint("check that the container engine works, and that its disk has room"),
        )
    }

    /// The copy is fresh, so nothing that the harness's shell did counts.
    async fn test_in_fresh_copy(
        &self,
        case: &Case,
        instance: &Instance,
        patch: &str,
    ) -> Result<Report> {
        let workspace = self.workspaces.open(case, instance, Purpose::Tests).await?;
        let applied = self.apply(&workspace, case, patch).await?;
        if applied.status != Status::Ok {
            let output = text::cut(applied.stdout.trim(), FEEDBACK_BYTES);
            let fault = Fault::DoesNotApply(output.into());
            return Ok(Report {
                fault: Some(self.unless_lost(fault, &workspace, &applied, case).await?),
                log: String::new(),
                was_interrupted: applied.was_interrupted,
            });
        }

        let mut script = instance.test_script(workspace.is_container());
        let mut records_exit_code = false;
        if !self.is_first_revision
            && let Some(recording) = recording_exit_code(&script)
        {
            script = recording;
            records_exit_code = true;
        }
        let tested = workspace.run_long(script, case.limits).await?;
        let fault = match find_fault(instance, &tested, records_exit_code) {
            Some(fault) => Some(self.unless_lost(fault, &workspace, &tested, case).await?),
            None => None,
        };
        Ok(Report {
            fault,
            log: tested.stdout,
            was_interrupted: tested.was_interrupted,
        })
    }

    async fn apply(&self, workspace: &Workspace, case: &Case, patch: &str) -> Result<Outcome> {
        let mut patch = patch.to_owned();
        if !patch.ends_with('\n') {
            patch.push('\n');
        }
        let script = if self.is_first_revision {
            FIRST_APPLY
        } else {
            APPLY
        };
        workspace.run(script, patch, case.limits).await
    }

    /// `fault`, unless the script that ended with `outcome` had lost its container.
    async fn unless_lost(
        &self,
        fault: Fault,
        workspace: &Workspace,
        outcome: &Outcome,
        case: &Case,
    ) -> Result<Fault> {
        if self.is_first_revision || !workspace.is_container() {
            return Ok(fault);
        }
        // Both scripts print something before they fail, so silence means that one never started.
        let never_started = outcome.status == Status::Error && outcome.stdout.is_empty();
        if never_started || !workspace.responds(case.limits).await? {
            return Ok(Fault::ContainerLost);
        }
        Ok(fault)
    }
}

fn find_fault(instance: &Instance, tested: &Outcome, records_exit_code: bool) -> Option<Fault> {
    if !matches!(tested.status, Status::Ok | Status::Error) {
        return Some(Fault::Unfinished(reason(tested)));
    }
    let results = log::parse(&instance.repo, &tested.stdout);
    if results.is_empty() {
        return Some(Fault::NoTestRuns);
    }
    let grade = Grade::new(instance, &results);
    if !grade.is_resolved() {
        return Some(Fault::TestsFail {
            unfixed: grade.unfixed.len(),
            to_fix: instance.fail_to_pass.len(),
            broken: grade.broken.len(),
            to_keep: instance.pass_to_pass.len(),
        });
    }
    if records_exit_code && !log::agrees_with_exit_code(&instance.repo, &tested.stdout, &results) {
        return Some(Fault::UntrustedLog);
    }
    None
}
