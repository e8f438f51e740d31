//! The field's benchmarks. Each is a data format and a verifier kind of one name.

use coevo_core::{Error, Result};

use crate::Task;
use crate::data::Format;
use crate::kinds::Build;

pub struct Benchmark {
    pub name: &'static str,
    pub kind: Build,
    format: fn(&Task) -> Result<Box<dyn Format>>,
    /// The command that downloads the pinned revision, and the path that it leaves.
    download: (&'static str, &'static str),
}

pub const ALL: &[Benchmark] = &[];

pub fn find(name: &str) -> Option<&'static Benchmark> {
    ALL.iter().find(|benchmark| benchmark.name == name)
}

impl Benchmark {
    pub fn open(&self, task: &Task, has_data: bool) -> Result<Box<dyn Format>> {
        let (name, (command, path), data) = (self.name, self.download, &task.data);
        let missing = match task.data_path() {
            Some(path) if !path.exists() => format!("`{}` does not exist", path.display()),
            _ if !has_data => format!("`{name}` needs its data, which coevo does not ship"),
            _ if !data.inputs.is_empty() || data.answer.is_some() || data.id.is_some() => {
                return Err(Error::input(format!("the `{name}` format fixes the inputs, the answer and the id"))
                    .hint("remove `data.inputs`, `data.answer` and `data.id`"));
            }
            _ => return (self.format)(task),
        };
        Err(Error::input(missing)
            .hint(format!("download it with this command, then pass `--data {path}`:\n\n{command}")))
    }
}
