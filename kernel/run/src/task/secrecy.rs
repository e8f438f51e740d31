//! Keeping a task's answers out of its harness, all of whose files guests and the policy can read.

use std::path::Path;

use coevo_core::{Error, Result};
use coevo_verifiers::{DataSettings, SplitSource};

/// Refuses a `harness` folder that holds the data or the scripts of the task in `task_folder`.
pub(crate) fn keep_answers_out(
    harness: &Path,
    task_folder: &Path,
    data: &DataSettings,
) -> Result<()> {
    let Some(harness) = harness
        .canonicalize()
        .ok()
        .filter(|harness| harness.is_dir())
    else {
        return Ok(());
    };
    let mut secrets = Vec::new();
    for split in [&data.train, &data.validation, &data.test] {
        if let Some(SplitSource::File(path)) = split {
            secrets.push(path.as_path());
        }
    }
    secrets.extend(data.path.as_deref());
    // The task's scripts lie beside this file.
    secrets.push(Path::new("task.toml"));

    for secret in secrets {
        let real_path = task_folder.join(secret).canonicalize();
        if real_path.is_ok_and(|path| path.starts_with(&harness)) {
            let secret = secret.display();
            return Err(Error::input(format!(
                "the harness folder holds `{secret}`, so it could read the answers"
            ))
            .hint(
                "move the harness's files to a folder of their own, and name that folder instead",
            ));
        }
    }
    Ok(())
}
