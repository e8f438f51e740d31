//! Where a project lies on its owner's machine, so that its paths keep their places in a sandbox.
//!
//! A guest cannot be given the real folder, because it must have a copy to write in. So the paths of
//! the machine are rebuilt below [`MIRROR`] in the guest's working folder: the copy is at the path of
//! the project, and there is a link at the path of each thing that the guest may read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const MIRROR: &str = "host";
/// Holds a link to each module whose file or folder has another name than the module.
const RENAMED_MODULES: &str = "modules";

/// `[verifier.options.places]`. Each path is the whole path on the owner's machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Places {
    /// The evaluator's folder.
    pub folder: PathBuf,
    /// The evaluator's working folder.
    pub launch: PathBuf,
    /// The evaluator's home folder, if it may read something there.
    pub home: Option<PathBuf>,
    /// The target of the link at each place. A relative target stays in the sandbox.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The files and folders to import, by module name, that are outside Python's own folders.
    pub modules: BTreeMap<String, PathBuf>,
    /// The files of the project's copy that can be run.
    pub executables: Vec<String>,
}

/// The part of the driver's setting that says where things are. Each path is relative to the
/// guest's first working folder.
#[derive(Default, Serialize)]
pub(super) struct Layout {
    pub folder: String,
    launch: Option<String>,
    home: Option<String>,
    /// Each is a place and its target, with outer places first.
    pub links: Vec<(String, PathBuf)>,
    import_paths: Vec<String>,
    pub executables: Vec<String>,
}

fn mirrored(path: &Path) -> String {
    let path = format!("{MIRROR}{}", path.display());
    path.trim_end_matches('/').into()
}

/// The path on this machine that a guest's `path` stands for, if it stands for any.
pub(super) fn on_host(path: &str) -> Option<PathBuf> {
    if let Some(rest) = path.strip_prefix("~/") {
        return Some(std::env::home_dir()?.join(rest));
    }
    let path = Path::new(path.strip_prefix(MIRROR).unwrap_or(path));
    path.is_absolute().then(|| path.into())
}

impl Layout {
    pub fn of(places: &Places) -> Self {
        let mut layout = Self {
            folder: mirrored(&places.folder),
            launch: Some(mirrored(&places.launch)),
            home: places.home.as_deref().map(mirrored),
            executables: places.executables.clone(),
            ..Self::default()
        };
        for (place, target) in &places.links {
            layout.links.push((mirrored(place), target.clone()));
        }
        for (name, path) in &places.modules {
            let mut folder = mirrored(path.parent().unwrap_or(path));
            if path.file_prefix() != Some(name.as_ref()) {
                let suffix = if path.extension() == Some("py".as_ref()) {
                    ".py"
                } else {
                    ""
                };
                let target = format!("../{}", mirrored(path));
                let place = format!("{RENAMED_MODULES}/{name}{suffix}");
                layout.links.push((place, target.into()));
                folder = RENAMED_MODULES.into();
            }
            if !layout.import_paths.contains(&folder) {
                layout.import_paths.push(folder);
            }
        }
        layout
    }

    /// Where the guest has the file `name` of the project.
    pub fn path_of(&self, name: &str) -> String {
        match self.folder.as_str() {
            "" => name.into(),
            folder => format!("{folder}/{name}"),
        }
    }
}
