//! bubblewrap: new namespaces, with a read-only root that holds only what the guest was given.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use coevo_core::scratch::ScratchFolder;
use serde_json::{Value, json};

use super::{Confinement, bpf, gpu, seccomp};
use crate::native::process::Launch;
use crate::native::spec::ProcessSpec;
use crate::native::{find_program, host_path};

static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| find_program("bwrap", host_path()));

/// The descriptor that bubblewrap reads the seccomp filter from: [`Launch::extra`].
const FILTER_DESCRIPTOR: &str = "4";
/// Where a guest sees its working folder.
pub const WORK: &str = "/work";
/// Where it sees its temporary folder.
const TEMPORARY: [&str; 2] = ["/tmp", "/dev/shm"];
/// What a template needs to make its guests' namespaces, and to enter them. These hold only in its
/// own user namespace.
const TEMPLATE_CAPABILITIES: [&str; 3] = ["CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_NET_ADMIN"];

/// bubblewrap's command line.
struct Arguments(Vec<OsString>);

impl Arguments {
    fn add(&mut self, words: &[&dyn AsRef<OsStr>]) {
        self.0.extend(words.iter().map(|word| word.as_ref().into()));
    }
}

/// A file or folder of the host that the guest can see.
struct Mount<'a> {
    outside: &'a Path,
    inside: &'a Path,
    is_writable: bool,
}

impl<'a> Mount<'a> {
    fn read_only(path: &'a Path) -> Self {
        Self {
            outside: path,
            inside: path,
            is_writable: false,
        }
    }

    fn writable(outside: &'a Path, inside: &'a Path) -> Self {
        Self {
            outside,
            inside,
            is_writable: true,
        }
    }

    fn add_to(&self, arguments: &mut Arguments) {
        // Where `/bin` is a link to `usr/bin`, a link is quicker to make than a mount.
        if let Ok(target) = self.outside.read_link()
            && target.starts_with("usr")
            && self.inside.parent() == Some(Path::new("/"))
        {
            arguments.add(&[&"--symlink", &target, &self.inside]);
        } else if self.is_writable {
            arguments.add(&[&"--bind", &self.outside, &self.inside]);
        } else {
            arguments.add(&[&"--ro-bind", &self.outside, &self.inside]);
        }
    }
}

/// All that the process of `spec` can see, in the order in which it is mounted.
///
/// Every writable folder is one of the host's. A file system in memory would hold memory that no
/// sample counts.
fn mounts<'a>(spec: &'a ProcessSpec, folder: &'a Path, temporary: &'a Path) -> Vec<Mount<'a>> {
    let mut mounts =
        Vec::from(TEMPORARY.map(|inside| Mount::writable(temporary, Path::new(inside))));
    mounts.extend(spec.readable().into_iter().map(Mount::read_only));
    mounts.push(Mount::writable(folder, guest_folder(spec)));
    // A mount hides whatever was mounted beneath it before, so outer folders go first.
    mounts.sort_by_key(|mount| mount.inside);
    mounts
}

fn guest_folder(spec: &ProcessSpec) -> &Path {
    spec.folder.as_deref().unwrap_or(Path::new(WORK))
}

/// The mounts that turn a template's view into that of its guest: each folder that the template
/// can write is covered, and what was readable beneath it is mounted again.
pub fn mounts_of_fork(spec: &ProcessSpec, scratch: &ScratchFolder) -> Value {
    // The template sees the guest's scratch folder inside its own working folder.
    let in_template = |path: PathBuf| {
        let mut last_two: Vec<_> = path.iter().rev().take(2).collect();
        last_two.reverse();
        Path::new(WORK).join(PathBuf::from_iter(last_two))
    };
    let folder = in_template(scratch.work());
    let temporary = in_template(scratch.temporary());
    let mut covering = Vec::new();
    for mount in mounts(spec, &folder, &temporary) {
        let is_covered = TEMPORARY
            .iter()
            .chain([&WORK])
            .any(|it| mount.inside.starts_with(it));
        if mount.is_writable || (is_covered && mount.inside != Path::new(WORK)) {
            covering.push(json!({
                "source": mount.outside.to_string_lossy(),
                "target": mount.inside.to_string_lossy(),
            }));
        }
    }
    covering.into()
}

pub fn launch(spec: &ProcessSpec, scratch: &ScratchFolder) -> io::Result<Launch> {
    let (filter, mut writer) = io::pipe()?;
    writer.write_all(&bpf::to_bytes(&seccomp::for_bubblewrap()))?;
    launch_with(
        spec,
        scratch,
        &["--seccomp", FILTER_DESCRIPTOR],
        filter.into(),
    )
}

/// A template installs its own filter, before it imports any package. `namespace_requests` becomes
/// its descriptor 4.
pub fn launch_template(
    spec: &ProcessSpec,
    scratch: &ScratchFolder,
    namespace_requests: OwnedFd,
) -> io::Result<Launch> {
    // `--unshare-all` would go on without a user namespace where it cannot have one.
    let mut options = vec!["--unshare-user"];
    for capability in TEMPLATE_CAPABILITIES {
        options.extend(["--cap-add", capability]);
    }
    launch_with(spec, scratch, &options, namespace_requests)
}

fn launch_with(
    spec: &ProcessSpec,
    scratch: &ScratchFolder,
    options: &[&str],
    extra: OwnedFd,
) -> io::Result<Launch> {
    let Some(program) = &*PROGRAM else {
        return Err(io::Error::other("`bwrap` is not installed"));
    };
    let mut arguments = Arguments(vec![program.into()]);
    // The first process of a namespace ignores the lifeline's signal, so it is made to die with
    // its parent, which does not.
    arguments.add(&[&"--die-with-parent"]);
    arguments.add(&[&"--unshare-all"]);
    arguments.add(&[&"--cap-drop", &"ALL"]);
    arguments.0.extend(options.iter().map(OsString::from));
    arguments.add(&[&"--proc", &"/proc"]);
    arguments.add(&[&"--dev", &"/dev"]);

    for mount in mounts(spec, &spec.folder(scratch), &scratch.temporary()) {
        mount.add_to(&mut arguments);
    }
    if spec.has_gpu {
        for device in gpu::devices() {
            arguments.add(&[&"--dev-bind", &device, &device]);
        }
        for folder in gpu::READABLE {
            arguments.add(&[&"--ro-bind-try", &folder, &folder]);
        }
    }
    arguments.add(&[&"--remount-ro", &"/dev"]);
    arguments.add(&[&"--remount-ro", &"/"]);
    arguments.add(&[&"--chdir", &guest_folder(spec)]);

    // bubblewrap itself starts unconfined, so it must not obey a variable such as `LD_PRELOAD`.
    // Its own environment is empty, and the guest's is passed as arguments.
    for (name, value) in spec.variables(Path::new("/tmp")) {
        arguments.add(&[&"--setenv", &name, &value]);
    }
    arguments.add(&[&"--"]);
    arguments.0.extend_from_slice(&spec.argv);

    Ok(Launch {
        argv: arguments.0,
        env: [].into(),
        folder: "/".into(),
        extra: Some(extra),
        confinement: Confinement::new(None)?,
    })
}
