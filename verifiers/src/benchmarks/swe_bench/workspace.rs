//! A private copy of an instance's repository, in a container or in the native sandbox.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::service::sandbox::{self, NoHost, Outcome, Program};
use coevo_core::{Error, Limits, Result, text};
use serde::Deserialize;
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::container::{Container, Engine, Network};
use super::image::Image;
use super::instance::Instance;
use crate::Task;
use crate::benchmarks::host;
use crate::kinds::Case;

/// Starts each script on a local clone. It makes Python import the copy, not an installed package.
const LOCAL_SETUP: &str = "export PYTHONPATH=\"$PWD/src:$PWD/lib:$PWD${PYTHONPATH:+:$PYTHONPATH}\"";
/// Starts each script in a container. The official images have their clone and environment there.
const CONTAINER_SETUP: &str =
    "cd /testbed; source /opt/miniconda3/bin/activate testbed 2>/dev/null";
/// Replaces the repository by one that has only the present commit. An image's clone may hold
/// later commits, and so the fix.
const FORGET_HISTORY: &str = "mv .git /tmp/full.git && git init -q && \
    git fetch -q --depth 1 file:///tmp/full.git HEAD && \
    git reset -q FETCH_HEAD && rm -rf /tmp/full.git .git/FETCH_HEAD";
/// How long a workspace may take to run an empty script.
const RESPONSE_SECONDS: f64 = 120.0;
const ERROR_BYTES: usize = 600;

/// `[verifier.options]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// A folder of clones. With it, no container is used.
    repositories: Option<PathBuf>,
    engine: Option<Engine>,
    /// An image for every instance in place of its own; `{id}` stands for the instance's id.
    image: Option<String>,
    /// Whether the container that runs the tests has a network.
    network: bool,
}

/// What a workspace is opened for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// A harness's `shell` tool. It never has a network, from which it could fetch the fix.
    Shell,
    /// Testing a patch, after the harness has ended.
    Tests,
}

/// Makes workspaces in the way that the task's options ask for.
pub struct Workspaces {
    options: Options,
    /// The engine that was found to work.
    engine: OnceCell<Engine>,
}

impl Workspaces {
    pub fn new(task: &Task) -> Result<Self> {
        let mut options: Options = task.options()?;
        if let Some(path) = &options.repositories {
            if options.engine.is_some() || options.image.is_some() {
                let cause = "`verifier.options` names both local repositories and a container";
                let hint = "keep either `repositories`, or `engine` and `image`";
                return Err(Error::input(cause).hint(hint));
            }
            if options.network {
                let cause = "`verifier.options.network` needs a container, \
                    because the native sandbox has no network";
                return Err(Error::input(cause).hint("remove either it or `repositories`"));
            }
            let folder = task.folder.join(path).canonicalize();
            options.repositories = Some(folder.map_err(|e| Error::unreadable(path, e))?);
        }
        Ok(Self {
            options,
            engine: OnceCell::new(),
        })
    }

    /// Fails if a container engine is needed and none works.
    pub async fn ready(&self) -> Result<()> {
        if self.options.repositories.is_none() {
            self.engine().await?;
        }
        Ok(())
    }

    /// What is likeliest to help where the tests fail with the gold patch.
    pub fn remedy(&self) -> &'static str {
        if self.options.repositories.is_some() {
            "give the environment the repository's packages and test runner, \
             as in `sandbox.packages`"
        } else if self.options.network {
            "check the image, and the time and memory in `verifier.limits`"
        } else {
            "set `verifier.options.network = true` if the tests download something, \
             or check the image and `verifier.limits`"
        }
    }

    async fn engine(&self) -> Result<Engine> {
        let find = || Engine::find(self.options.engine);
        self.engine.get_or_try_init(find).await.copied()
    }

    pub async fn open(
        &self,
        case: &Case,
        instance: &Instance,
        purpose: Purpose,
    ) -> Result<Workspace> {
        if let Some(repositories) = &self.options.repositories {
            let clone = find_clone(repositories, &instance.repo)?;
            return Ok(Workspace::Local {
                folder: copy_commit(&clone, instance).await?,
                case: case.clone().into(),
            });
        }
        let image = match &self.options.image {
            Some(pattern) => Image {
                name: pattern.replace("{id}", &instance.id),
            },
            None => instance.image.clone(),
        };
        let network = match purpose {
            Purpose::Tests if self.options.network => Network::EnginesDefault,
            _ => Network::None,
        };
        let engine = self.engine().await?;
        let container = Container::start(engine, &image, network, case.limits).await?;
        Ok(Workspace::Container(container.into()))
    }
}

/// The clone of `owner/name`, in a folder called that, `owner__name` or `name`.
fn find_clone(repositories: &Path, repo: &str) -> Result<PathBuf> {
    let short_name = repo.rsplit('/').next().unwrap_or_default();
    for name in [repo, &repo.replace('/', "__"), short_name] {
        let path = repositories.join(name);
        if path.is_dir() {
            return Ok(path);
        }
    }
    let cause = format!("`{}` holds no clone of {repo}", repositories.display());
    Err(Error::input(cause).hint(format!("run `git clone https://github.com/{repo}` there")))
}

/// Makes a repository that has the instance's base commit and no other.
async fn copy_commit(clone: &Path, instance: &Instance) -> Result<host::Scratch> {
    let Instance { repo, commit, .. } = instance;
    let clone = clone.display();
    let url = format!("file://{clone}");
    let steps: [&[&str]; 3] = [
        &["init", "-q", "--template="],
        &[
            "-c",
            "protocol.version=2",
            "fetch",
            "-q",
            "--depth=1",
            "--no-write-fetch-head",
            &url,
            commit,
        ],
        &["-c", "core.autocrlf=false", "checkout", "-q", commit],
    ];
    let folder = host::Scratch::new()?;
    for args in steps {
        let mut git = Command::new("git");
        // coevo may itself run under Git, whose variables would name another repository.
        git.args(args)
            .current_dir(folder.path())
            .env("GIT_DIR", ".git")
            .env_remove("GIT_INDEX_FILE")
            .env_remove("GIT_WORK_TREE");
        host::output(&mut git)
            .await
            .map_err(|e| e.hint(format!("check that `{clone}` is a whole clone of {repo}")))?;
    }
    Ok(folder)
}

pub enum Workspace {
    /// A folder on the host, in which scripts run under the native sandbox.
    Local {
        folder: host::Scratch,
        case: Box<Case>,
    },
    Container(Box<Container>),
}

impl Workspace {
    pub fn is_container(&self) -> bool {
        matches!(self, Self::Container(_))
    }

    /// Runs a Bash script at the repository's root, with both streams on standard output.
    pub async fn run(&self, script: &str, stdin: String, limits: Limits) -> Result<Outcome> {
        match self {
            Self::Container(container) => {
                let script = format!("exec 2>&1; {CONTAINER_SETUP}; {script}");
                container.run(&script, stdin, limits).await
            }
            Self::Local { folder, case } => {
                let script = format!("exec 2>&1; {LOCAL_SETUP}; {script}");
                let command = sandbox::Command {
                    argv: vec!["bash".into(), "-c".into(), script],
                    stdin,
                    folder: Some(folder.path().into()),
                    ..Default::default()
                };
                let mut job = case.job(Program::Command(command));
                job.limits = limits;
                case.kernel.sandbox.run(job, Arc::new(NoHost)).await
            }
        }
    }

    /// As [`run`](Self::run), for a script of any length. It is sent on standard input, and so is
    /// never on a command line.
    pub async fn run_long(&self, script: String, limits: Limits) -> Result<Outcome> {
        self.run("eval \"$(cat)\"", script, limits).await
    }

    /// Whether a script can still run and write a file. It fails if the container engine has stopped.
    pub async fn responds(&self, limits: Limits) -> Result<bool> {
        let limits = Limits {
            seconds: RESPONSE_SECONDS,
            ..limits
        };
        let script = "head -c 4000000 /dev/zero >.git/probe && rm .git/probe";
        let outcome = self.run(script, String::new(), limits).await?;
        Ok(outcome.status == Status::Ok)
    }

    /// Leaves one commit in the repository. It also shows that Git works there.
    pub async fn forget_history(&self, limits: Limits) -> Result<()> {
        let script = match self {
            Self::Container(_) => FORGET_HISTORY,
            // A local copy never had more than one commit.
            Self::Local { .. } => "git rev-parse HEAD",
        };
        let outcome = self.run(script, String::new(), limits).await?;
        if outcome.status == Status::Ok {
            return Ok(());
        }
        let output = text::cut(outcome.stdout.trim(), ERROR_BYTES);
        let cause = format!("the repository cannot be set up: {output}");
        Err(Error::outage(cause)
            .hint("the environment needs Bash and Git, and an image needs its clone at /testbed"))
    }
}
