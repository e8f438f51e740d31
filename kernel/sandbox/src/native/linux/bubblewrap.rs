//! bubblewrap: new namespaces, with a read-only root that holds only what the guest was given.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use coevo_core::scratch::ScratchFolder;

use super::{Confinement, bpf, seccomp};
use crate::native::process::Launch;
use crate::native::spec::ProcessSpec;
use crate::native::{find_program, host_path};

static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| find_program("bwrap", host_path()));

/// The descriptor that bubblewrap reads the seccomp filter from: [`Launch::extra`].
const FILTER_DESCRIPTOR: &str = "4";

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

pub fn launch(spec: &ProcessSpec, scratch: &ScratchFolder) -> io::Result<Launch> {
    let Some(program) = &*PROGRAM else {
        return Err(io::Error::other("`bwrap` is not installed"));
    };
    let mut arguments = Arguments(vec![program.into()]);
    // The first process of a namespace ignores the lifeline's signal, so it is made to die with
    // its parent, which does not.
    arguments.add(&[&"--die-with-parent"]);
    arguments.add(&[&"--unshare-all"]);
    arguments.add(&[&"--cap-drop", &"ALL"]);
    arguments.add(&[&"--seccomp", &FILTER_DESCRIPTOR]);
    arguments.add(&[&"--proc", &"/proc"]);
    arguments.add(&[&"--dev", &"/dev"]);

    // Every writable folder is one of the host's. A file system in memory would hold memory that
    // no sample counts.
    let temporary = scratch.temporary();
    let host_folder = spec.folder(scratch);
    let guest_folder = spec.folder.as_deref().unwrap_or(Path::new("/work"));
    let mut mounts = vec![
        Mount::writable(&temporary, Path::new("/tmp")),
        Mount::writable(&temporary, Path::new("/dev/shm")),
    ];
    mounts.extend(spec.readable().into_iter().map(Mount::read_only));
    mounts.push(Mount::writable(&host_folder, guest_folder));
    // A mount hides whatever was mounted beneath it before, so outer folders go first.
    mounts.sort_by_key(|mount| mount.inside);
    for mount in mounts {
        mount.add_to(&mut arguments);
    }
    arguments.add(&[&"--remount-ro", &"/dev"]);
    arguments.add(&[&"--remount-ro", &"/"]);
    arguments.add(&[&"--chdir", &guest_folder]);

    // bubblewrap itself starts unconfined, so it must not obey a variable such as `LD_PRELOAD`.
    // Its own environment is empty, and the guest's is passed as arguments.
    for (name, value) in spec.variables(Path::new("/tmp")) {
        arguments.add(&[&"--setenv", &name, &value]);
    }
    arguments.add(&[&"--"]);
    arguments.0.extend_from_slice(&spec.argv);

    let (filter, mut writer) = io::pipe()?;
    writer.write_all(&bpf::to_bytes(&seccomp::for_bubblewrap()))?;
    Ok(Launch {
        argv: arguments.0,
        env: [].into(),
        folder: "/".into(),
        extra: Some(filter.into()),
        confinement: Confinement::new(None)?,
    })
}
