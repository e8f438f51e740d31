//! Data files as people save them, read one row at a time.

mod json;
mod parquet;
mod source;
mod table;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};

use source::{Content, Source};
pub use source::{sha256, small_text};

use crate::value::{Digest, Fields, Hasher};

/// The most bytes in a data file.
const MAX_FILE: u64 = 16 << 30;
/// The most bytes that are unpacked, converted from another encoding, or held in memory.
const MAX_UNPACKED: u64 = 2 << 30;
/// The most bytes in one record.
pub const MAX_RECORD: usize = 512 << 20;
/// The most records in a task.
pub const MAX_RECORDS: usize = 2_000_000;

/// Where a row is, for messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    Line(usize),
    Record(usize),
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Record(number) => write!(f, "record {number}"),
        }
    }
}

pub struct Row {
    pub fields: Fields,
    pub at: At,
    pub stored: Stored,
}

impl Row {
    pub fn held(fields: Fields, at: At) -> Self {
        Self {
            stored: Stored::Held(serde_json::to_vec(&fields).unwrap_or_default().into()),
            fields,
            at,
        }
    }
}

/// A row between uses: its JSON, or the place in a file where that is.
pub enum Stored {
    Held(Box<[u8]>),
    Indexed {
        file: Arc<File>,
        offset: u64,
        length: usize,
        digest: Digest,
    },
}

impl Stored {
    pub fn fields(&self) -> Result<Fields> {
        let changed = || {
            Error::input("the data file changed while it was in use")
                .hint("put the file back as it was, and go on")
        };
        match self {
            Self::Held(json) => serde_json::from_slice(json),
            Self::Indexed {
                file,
                offset,
                length,
                digest,
            } => {
                let mut json = vec![0; *length];
                if file.read_exact_at(&mut json, *offset).is_err()
                    || Hasher::default().bytes(&json).finish() != *digest
                {
                    return Err(changed());
                }
                serde_json::from_slice(&json)
            }
        }
        .map_err(|_| changed())
    }
}

/// Takes each row of the file at a path.
pub type Sink<'a> = &'a mut dyn FnMut(&Path, Row) -> Result<()>;

/// Takes each row of one file.
type Rows<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

pub struct Reader<'a> {
    pub progress: &'a dyn Progress,
    /// The hash of each file that was read, by its name.
    pub files: BTreeMap<String, String>,
}

impl<'a> Reader<'a> {
    pub fn new(progress: &'a dyn Progress) -> Self {
        Self {
            progress,
            files: BTreeMap::new(),
        }
    }

    /// Reads a file in any format. `wanted` names fields that tell a table's header from its title.
    pub fn read(&mut self, path: &Path, wanted: &[&str], sink: Sink) -> Result<()> {
        let source = Source::open(path, self.progress)?;
        let (mut count, mut held) = (0, 0);
        let rows = &mut |row: Row| {
            let at = row.at;
            count += 1;
            if let Stored::Held(json) = &row.stored {
                held += json.len() as u64;
            }
            if count > MAX_RECORDS || held > MAX_UNPACKED {
                return Err(too_large(format_args!(
                    "{MAX_RECORDS} records, or {} GiB in memory",
                    MAX_UNPACKED >> 30
                )));
            }
            sink(path, row).map_err(|e| e.context(at))
        };
        match source.content {
            Content::Parquet => parquet::read(&source, rows),
            Content::Json { lines } => json::read(&source, lines, rows),
            Content::Table => {
                table::read(&source.text()?, wanted, &|text| self.warn(path, text), rows)
            }
        }
        .map_err(|e| e.context(format_args!("`{}`", path.display())))?;
        if count == 0 {
            return Err(
                Error::input(format!("`{}` holds no records", path.display())).hint(
                    "give a JSON Lines, JSON, CSV, TSV or Parquet file with at least one record",
                ),
            );
        }
        self.note(path, sha256(path)?);
        Ok(())
    }

    /// Puts a file's hash in the receipt, which holds no path of this machine.
    pub fn note(&mut self, path: &Path, sha256: String) {
        let mut name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        while self.files.get(&name).is_some_and(|other| *other != sha256) {
            name.push('\'');
        }
        self.files.insert(name, sha256);
    }

    pub fn warn(&self, path: &Path, text: &str) {
        self.progress.warn(&format!("`{}`: {text}", path.display()));
    }
}

pub fn too_large(limit: impl fmt::Display) -> Error {
    Error::input(format!("the data is over the limit of {limit}"))
        .hint("keep only the records and fields that the task needs")
}

/// The entries of `folder` that are not hidden, by name.
pub fn listing(folder: &Path) -> Result<Vec<String>> {
    let entries = folder
        .read_dir()
        .and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|e| Error::unreadable(folder, e))?;
    let mut names: Vec<_> = entries
        .iter()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

/// The files below `folder` that are not hidden, by relative path. Links to folders are not followed.
pub fn tree(folder: &Path) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for name in listing(folder)? {
        let path = folder.join(&name);
        if path.is_file() {
            files.push(name);
        } else if path.is_dir() && !path.is_symlink() {
            files.extend(
                tree(&path)?
                    .into_iter()
                    .map(|inner| format!("{name}/{inner}")),
            );
        }
    }
    Ok(files)
}
