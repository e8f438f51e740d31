//! bubblewrap: new namespaces, with a read-only root that holds only what the guest was given.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::{Restraint, seccomp};
use crate::Isolation;
use crate::native::cell::{Cell, Scratch};
use crate::native::process::Launch;
use crate::native::{find_program, host_path};

static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| find_program("bwrap", host_path()));

pub fn launch(cell: &Cell, scratch: &Scratch) -> io::Result<Launch> {
    let program = PROGRAM
        .as_ref()
        .ok_or_else(|| io::Error::other("`bwrap` is not installed"))?;
    let mut argv = vec![OsString::from(program)];
    let mut add =
        |words: &[&dyn AsRef<OsStr>]| argv.extend(words.iter().map(|word| word.as_ref().into()));
    // The namespace's first process ignores the lifeline's signal, but not the death of its parent.
    add(&[&"--die-with-parent"]);
    add(&[
        &"--unshare-all",
        &"--cap-drop",
        &"ALL",
        &"--seccomp",
        &"4",
        &"--proc",
        &"/proc",
        &"--dev",
        &"/dev",
    ]);

    // Nothing that is writable is in memory, where no sample would count it.
    let (work, temporary) = (scratch.work(), scratch.temporary());
    let (outside, inside) = cell
        .folder
        .as_deref()
        .map_or((&*work, Path::new("/work")), |folder| (folder, folder));
    let mut mounts = vec![
        (Path::new("/tmp"), &*temporary, "--bind"),
        (Path::new("/dev/shm"), &temporary, "--bind"),
    ];
    mounts.extend(
        cell.readable()
            .into_iter()
            .map(|path| (path, path, "--ro-bind")),
    );
    mounts.push((inside, outside, "--bind"));
    // A mount hides whatever was mounted beneath it before.
    mounts.sort_by_key(|(inside, ..)| *inside);
    for (inside, outside, how) in mounts {
        match outside.read_link() {
            // Where `/bin` is a link to `usr/bin`, a link is quicker to make than a mount.
            Ok(target) if target.starts_with("usr") && inside.parent() == Some(Path::new("/")) => {
                add(&[&"--symlink", &target, &inside]);
            }
            _ => add(&[&how, &outside, &inside]),
        }
    }
    add(&[
        &"--remount-ro",
        &"/dev",
        &"--remount-ro",
        &"/",
        &"--chdir",
        &inside,
    ]);
    // The variables are for the guest. bubblewrap itself starts unconfined, so it must not obey them.
    for (name, value) in cell.variables(Path::new("/tmp")) {
        add(&[&"--setenv", &name, &value]);
    }
    argv.push("--".into());
    argv.extend(cell.argv.iter().cloned());

    let (filter, mut writer) = io::pipe()?;
    writer.write_all(&seccomp::bytes(&seccomp::filter(Isolation::Bubblewrap)))?;
    Ok(Launch {
        argv,
        env: [].into(),
        folder: "/".into(),
        extra: Some(filter.into()),
        restraint: Restraint::new(None)?,
    })
}
