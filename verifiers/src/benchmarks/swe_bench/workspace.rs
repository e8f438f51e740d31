//! A private copy of an instance's repository: in its image, or in the native sandbox.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::service::sandbox::{self, Job, NoHost, Outcome, Program};
use coevo_core::{Error, Limits, Result, text};
use serde::Deserialize;
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::container::{Container, Engine};
use super::instance::Instance;
use crate::Task;
use crate::benchmarks::host;
use crate::kinds::Case;

/// The checkout takes the place of an installed package.
const LOCAL: &str = "export PYTHONPATH=\"$PWD/src:$PWD/lib:$PWD${PYTHONPATH:+:$PYTHONPATH}\"";
const IMAGE: &str = "cd /testbed; source /opt/miniconda3/bin/activate testbed 2>/dev/null";
/// An image's clone may hold the commits that came after the instance, and so its fix.
const FORGET: &str = "mv .git /tmp/full.git && git init -q && git fetch -q --depth 1 file:///tmp/full.git HEAD && \
    git reset -q FETCH_HEAD && rm -rf /tmp/full.git .git/FETCH_HEAD";

/// `[verifier.options]`: where instances run.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Site {
    /// A folder of clones. With it, no container is used.
    repositories: Option<PathBuf>,
    engine: Option<Engine>,
    /// An image for every instance in place of its own; `{id}` stands for the instance's id.
    image: Option<String>,
    #[serde(skip)]
    working: OnceCell<Engine>,
}

impl Site {
    pub fn new(task: &Task) -> Result<Self> {
        let site: Self = task.options()?;
        if site.repositories.is_some() && (site.engine.is_some() || site.image.is_some()) {
            return Err(Error::input(
                "`verifier.options` names both local repositories and a container",
            )
            .hint("keep either `repositories`, or `engine` and `image`"));
        }
        let find = |path: &PathBuf| {
            task.folder
                .join(path)
                .canonicalize()
                .map_err(|e| Error::unreadable(path, e))
        };
        Ok(Self {
            repositories: site.repositories.as_ref().map(find).transpose()?,
            ..site
        })
    }

    pub async fn ready(&self) -> Result<()> {
        if self.repositories.is_some() {
            Ok(())
        } else {
            self.engine().await.map(drop)
        }
    }

    async fn engine(&self) -> Result<Engine> {
        self.working
            .get_or_try_init(|| Engine::find(self.engine))
            .await
            .copied()
    }

    pub async fn open(&self, case: &Case, instance: &Instance) -> Result<Workspace> {
        let Some(repositories) = &self.repositories else {
            let image = self.image.as_ref().map_or(instance.image.clone(), |image| {
                image.replace("{id}", &instance.id)
            });
            let container = Container::start(self.engine().await?, &image, case.limits).await?;
            return Ok(Workspace::Container(container.into()));
        };
        let Instance { repo, commit, .. } = instance;
        let names = [
            repo.clone(),
            repo.replace('/', "__"),
            repo.rsplit('/').next().unwrap_or_default().into(),
        ];
        let clone = names
            .iter()
            .map(|name| repositories.join(name))
            .find(|path| path.is_dir())
            .ok_or_else(|| {
                Error::input(format!(
                    "`{}` holds no clone of {repo}",
                    repositories.display()
                ))
                .hint(format!("run `git clone https://github.com/{repo}` there"))
            })?;
        // A fetch of depth 1 brings this commit and no other.
        let folder = host::Scratch::new()?;
        let source = format!("file://{}", clone.display());
        let fetch = [
            "-c",
            "protocol.version=2",
            "fetch",
            "-q",
            "--depth=1",
            "--no-write-fetch-head",
            &source,
            commit,
        ];
        for args in [
            &["init", "-q", "--template="][..],
            &fetch,
            &["-c", "core.autocrlf=false", "checkout", "-q", commit],
        ] {
            let mut git = Command::new("git");
            git.args(args)
                .current_dir(folder.path())
                .env("GIT_DIR", ".git")
                .env_remove("GIT_INDEX_FILE");
            let done = host::output(git.env_remove("GIT_WORK_TREE")).await;
            done.map_err(|e| {
                e.hint(format!(
                    "check that `{}` is a whole clone of {repo}",
                    clone.display()
                ))
            })?;
        }
        Ok(Workspace::Local(folder, case.clone().into()))
    }
}

pub enum Workspace {
    Local(host::Scratch, Box<Case>),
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
                container
                    .run(&format!("exec 2>&1; {IMAGE}; {script}"), stdin, limits)
                    .await
            }
            Self::Local(folder, case) => {
                // An earlier command may have shut the folder, and no sandbox could then start in it.
                let opened =
                    std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o700));
                opened.map_err(|e| Error::unwritable(folder.path(), e))?;
                let argv = vec![
                    "bash".into(),
                    "-c".into(),
                    format!("exec 2>&1; {LOCAL}; {script}"),
                ];
                let command = sandbox::Command {
                    argv,
                    stdin,
                    folder: Some(folder.path().into()),
                    ..Default::default()
                };
                case.kernel
                    .sandbox
                    .run(
                        Job {
                            limits,
                            ..case.job(Program::Command(command))
                        },
                        Arc::new(NoHost),
                    )
                    .await
            }
        }
    }

    /// Leaves one commit in the repository. It also shows that Git works there.
    pub async fn forget_history(&self, limits: Limits) -> Result<()> {
        let outcome = self
            .run(
                if self.is_container() {
                    FORGET
                } else {
                    "git rev-parse HEAD"
                },
                String::new(),
                limits,
            )
            .await?;
        if outcome.status == Status::Ok {
            return Ok(());
        }
        Err(Error::outage(format!(
            "the repository cannot be set up: {}",
            text::cut(outcome.stdout.trim(), 600)
        ))
        .hint("the environment needs Bash and Git, and an image needs its clone at /testbed"))
    }
}
