//! Data files as people save them, read one row at a time.

mod column;
mod encoding;
mod file;
mod guard;
mod json;
mod lines;
mod parquet;
mod table;
mod workbook;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};

pub use column::is_padded;
use file::{Content, DataFile};
pub use file::{sha256, small_text};
pub use table::TableSettings;

use crate::fields::Fields;
use crate::value::{Digest, Hasher};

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

/// One row of a file, before its format has given the fields a meaning.
pub struct Row {
    pub fields: Fields,
    pub at: At,
    pub stored: Stored,
}

impl Row {
    /// A row that is kept in memory.
    pub fn held(fields: Fields, at: At) -> Self {
        // A map whose keys are strings always serialises.
        let json = serde_json::to_vec(&fields).unwrap_or_default();
        let stored = Stored::Held(json.into());
        Self { fields, at, stored }
    }
}

/// A row between its uses.
#[derive(Clone)]
pub enum Stored {
    /// The row's JSON, in memory.
    Held(Arc<[u8]>),
    /// Where the row's JSON is in a file.
    Indexed {
        file: Arc<File>,
        offset: u64,
        length: usize,
        /// A hash of those bytes, which shows whether the file has changed.
        digest: Digest,
    },
}

impl Stored {
    pub fn fields(&self) -> Result<Fields> {
        let changed = || {
            Error::input("the data file changed while it was in use")
                .hint("put the file back as it was, and go on")
        };
        let parse = |json: &[u8]| Fields::from_json(json).map_err(|_| changed());
        match self {
            Self::Held(json) => parse(json),
            Self::Indexed {
                file,
                offset,
                length,
                digest,
            } => {
                let mut json = vec![0; *length];
                file.read_exact_at(&mut json, *offset)
                    .map_err(|_| changed())?;
                if Hasher::default().bytes(&json).finish() != *digest {
                    return Err(changed());
                }
                parse(&json)
            }
        }
    }
}

/// Takes each row of the file at a path.
pub type Sink<'a> = &'a mut dyn FnMut(&Path, Row) -> Result<()>;

/// Takes each row of one file.
type Rows<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

/// Reads a task's files, and keeps their hashes for the manifest.
pub struct Reader<'a> {
    pub progress: &'a dyn Progress,
    /// The hash of each file that was read, by its name.
    pub files: BTreeMap<String, String>,
    tables: TableSettings,
}

impl<'a> Reader<'a> {
    pub fn new(tables: TableSettings, progress: &'a dyn Progress) -> Self {
        Self {
            progress,
            files: BTreeMap::new(),
            tables,
        }
    }

    /// Hands each row of a file in any format to `sink`.
    ///
    /// `wanted` names some of the fields, which tell a table's header from a title above it.
    pub fn read(&mut self, path: &Path, wanted: &[&str], sink: Sink) -> Result<()> {
        let file = DataFile::open(path, self.progress)?;
        let mut count = 0;
        let mut held_bytes = 0;
        let rows = &mut |row: Row| {
            let at = row.at;
            count += 1;
            if let Stored::Held(json) = &row.stored {
                held_bytes += json.len() as u64;
            }
            if count > MAX_RECORDS || held_bytes > MAX_UNPACKED {
                return Err(too_large(format_args!(
                    "{MAX_RECORDS} records, or {} GiB in memory",
                    MAX_UNPACKED >> 30
                )));
            }
            sink(path, row).map_err(|e| e.context(at))
        };
        let warn = |text: &str| self.warn(path, text);
        let tables = &self.tables;
        let result = match file.content {
            Content::Parquet => parquet::read(&file, rows),
            Content::JsonLines | Content::Json => json::read(&file, rows),
            Content::Table => table::read(&file.text()?, wanted, tables, &warn, rows),
            Content::Workbook => workbook::sheet_as_csv(&file, tables.sheet.as_deref())
                .and_then(|csv| table::read(&csv, wanted, tables, &warn, rows)),
        };
        result.map_err(|e| e.context(format_args!("`{}`", path.display())))?;
        tracing::debug!(
            path = %path.display(),
            content = ?file.content,
            rows = count,
            held_bytes,
            "read a data file"
        );
        if count == 0 {
            return Err(
                Error::input(format!("`{}` holds no records", path.display())).hint(
                    "give a JSON Lines, JSON, CSV, TSV, Parquet or Excel file with at least one record",
                ),
            );
        }
        self.note(path, sha256(path)?);
        Ok(())
    }

    /// Keeps a file's hash under its bare name, so that a run's receipt holds no absolute path.
    /// Another file of the same name gets a `'` after it.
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

/// The sorted names in `folder`, without those that start with a dot.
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

/// The relative paths of the files below `folder`. It skips names that start with a dot, and links
/// to folders.
pub fn tree(folder: &Path) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for name in listing(folder)? {
        let path = folder.join(&name);
        if path.is_file() {
            files.push(name);
        } else if path.is_dir() && !path.is_symlink() {
            for inner in tree(&path)? {
                files.push(format!("{name}/{inner}"));
            }
        }
    }
    Ok(files)
}
