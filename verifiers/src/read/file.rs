//! Opens a data file: unpacks it, converts it to UTF-8, and tells what it holds.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};
use flate2::bufread::MultiGzDecoder;
use sha2::{Digest, Sha256};

use super::{MAX_FILE, MAX_UNPACKED, encoding, too_large};

/// The bytes in one read of a file.
pub const CHUNK: usize = 1 << 16;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const PARQUET_MAGIC: &[u8] = b"PAR1";
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// Unpacking gzip makes data at most this many times larger.
const MAX_GZIP_RATIO: u64 = 1100;

/// A kind of file that gets mistaken for data.
struct Foreign {
    /// Its first bytes.
    magic: &'static [u8],
    description: &'static str,
    remedy: &'static str,
}

const FOREIGN: &[Foreign] = &[
    Foreign {
        magic: b"\xd0\xcf\x11\xe0",
        description: "an old or a password-protected Excel workbook",
        remedy: "save it as `.xlsx` with no password, or as CSV",
    },
    Foreign {
        magic: b"\x28\xb5\x2f\xfd",
        description: "compressed with Zstandard",
        remedy: "unpack it",
    },
    Foreign {
        magic: b"\xfd7zXZ",
        description: "compressed with xz",
        remedy: "unpack it",
    },
    Foreign {
        magic: b"BZh91AY",
        description: "compressed with bzip2",
        remedy: "unpack it",
    },
    Foreign {
        magic: b"ARROW1",
        description: "an Arrow file",
        remedy: "save it as Parquet",
    },
    Foreign {
        magic: b"\xff\xfe\0\0",
        description: "UTF-32 text",
        remedy: "save it as UTF-8",
    },
    Foreign {
        magic: b"version https://git-lfs",
        description: "a Git LFS pointer",
        remedy: "fetch the file itself with `git lfs pull`",
    },
    Foreign {
        magic: b"<!DOCTYPE",
        description: "a web page",
        remedy: "download the raw file",
    },
    Foreign {
        magic: b"<!doctype",
        description: "a web page",
        remedy: "download the raw file",
    },
];

/// What a data file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Parquet,
    Workbook,
    /// JSON in a file whose name promises one record a line.
    JsonLines,
    Json,
    Table,
}

/// An open data file, as Parquet, a workbook or UTF-8 text.
pub struct DataFile {
    /// The file itself, or a temporary copy that has been unpacked or converted.
    pub file: Arc<File>,
    pub content: Content,
}

impl DataFile {
    pub fn open(path: &Path, progress: &dyn Progress) -> Result<Self> {
        let file = plain_file(path)?;
        let warn = |text: &str| progress.warn(&format!("`{}`: {text}", path.display()));
        let name = path.to_string_lossy().to_lowercase();
        let extension = name.trim_end_matches(".gz").rsplit('.').next();
        Self::decode(file, extension.unwrap_or_default(), &warn)
            .map_err(|e| e.context(format_args!("`{}`", path.display())))
    }

    fn decode(mut file: File, extension: &str, warn: &dyn Fn(&str)) -> Result<Self> {
        if head(&file)?.starts_with(GZIP_MAGIC) {
            file = unpack(&file)?;
        }
        let start = head(&file)?;
        for (magic, content) in [
            (PARQUET_MAGIC, Content::Parquet),
            (ZIP_MAGIC, Content::Workbook),
        ] {
            if start.starts_with(magic) {
                let file = file.into();
                return Ok(Self { file, content });
            }
        }
        if let Some(foreign) = FOREIGN.iter().find(|kind| start.starts_with(kind.magic)) {
            let cause = format!("the file is {}", foreign.description);
            return Err(Error::input(cause).hint(foreign.remedy));
        }
        if extension == "parquet" {
            return Err(Error::input("the file does not start as Parquet does")
                .hint("download or write it again"));
        }
        let file = encoding::into_utf8(file, &start, warn)?;
        let first_visible = head(&file)?.into_iter().find(u8::is_ascii_graphic);
        let content = match (extension, first_visible) {
            ("jsonl" | "ndjson", _) => Content::JsonLines,
            ("csv" | "tsv", _) => Content::Table,
            ("json", _) | (_, Some(b'{' | b'[')) => Content::Json,
            _ => Content::Table,
        };
        Ok(Self {
            file: file.into(),
            content,
        })
    }

    pub fn reader(&self) -> impl BufRead {
        from_start(&self.file)
    }

    /// The whole text, with `\n` line ends and no byte-order mark.
    pub fn text(&self) -> Result<String> {
        check_unpacked_size(self.file.metadata().map_err(failed)?.len())?;
        let text = io::read_to_string(self.reader()).map_err(failed)?;
        Ok(text
            .replace('\u{feff}', "")
            .replace("\r\n", "\n")
            .replace('\r', "\n"))
    }
}

/// The text of a file, where it is text and small enough to be a list of ids.
pub fn small_text(path: &Path, progress: &dyn Progress) -> Result<Option<String>> {
    const SMALL: u64 = 32 << 20;
    if plain_file(path)?.metadata().map_err(failed)?.len() > SMALL {
        return Ok(None);
    }
    let file = DataFile::open(path, progress)?;
    if matches!(file.content, Content::Parquet | Content::Workbook) {
        return Ok(None);
    }
    file.text().map(Some)
}

/// What `sha256sum` prints for the file at `path`.
pub fn sha256(path: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    chunks(from_start(&plain_file(path)?), |chunk| {
        hasher.update(chunk);
        Ok(())
    })?;
    Ok(hex::encode(hasher.finalize()))
}

/// Opens `path`, unless it is a folder, a pipe or a device, or too large.
fn plain_file(path: &Path) -> Result<File> {
    let metadata = path.metadata().map_err(|e| Error::unreadable(path, e))?;
    if !metadata.is_file() {
        return Err(
            Error::input(format!("`{}` is not a plain file", path.display()))
                .hint("name one JSON Lines, JSON, CSV, TSV, Parquet or Excel file"),
        );
    }
    if metadata.len() > MAX_FILE {
        let error = too_large(format_args!("{} GiB in a file", MAX_FILE >> 30));
        return Err(error.context(format_args!("`{}`", path.display())));
    }
    File::open(path).map_err(|e| Error::unreadable(path, e))
}

/// The error for a file that fails in the middle of being read.
pub fn failed(error: io::Error) -> Error {
    Error::input(format!("the file cannot be read to its end: {error}"))
        .hint("download or write it again")
}

pub fn check_unpacked_size(bytes: u64) -> Result<()> {
    if bytes <= MAX_UNPACKED {
        return Ok(());
    }
    Err(too_large(format_args!(
        "{} GiB for a table, or a compressed or converted file",
        MAX_UNPACKED >> 30
    ))
    .hint("save it as plain UTF-8 JSON Lines, or keep fewer records"))
}

/// Reads `file` from its start, without moving the position that its other readers share.
pub fn from_start(file: &File) -> impl BufRead {
    BufReader::with_capacity(CHUNK, Cursor { file, offset: 0 })
}

struct Cursor<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// The first chunk of `file`.
fn head(file: &File) -> Result<Vec<u8>> {
    Ok(from_start(file).fill_buf().map_err(failed)?.to_vec())
}

/// Gives `each` every chunk of `reader`, and last of all an empty one.
pub fn chunks(mut reader: impl BufRead, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    loop {
        let chunk = reader.fill_buf().map_err(failed)?;
        each(chunk)?;
        match chunk.len() {
            0 => return Ok(()),
            length => reader.consume(length),
        }
    }
}

/// A temporary file of limited size.
pub struct Spool {
    pub file: File,
    size: u64,
}

impl Spool {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile().map_err(Self::unwritable)?;
        Ok(Self { file, size: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.size += bytes.len() as u64;
        check_unpacked_size(self.size)?;
        self.file.write_all(bytes).map_err(Self::unwritable)
    }

    fn unwritable(error: io::Error) -> Error {
        Error::unwritable(&std::env::temp_dir(), error)
    }
}

/// Unpacks a gzip file into a temporary one.
fn unpack(file: &File) -> Result<File> {
    let unpacked = || BufReader::with_capacity(CHUNK, MultiGzDecoder::new(from_start(file)));
    // A file that could be over the limit is measured first, so that it never fills the disk.
    if file.metadata().map_err(failed)?.len() > MAX_UNPACKED / MAX_GZIP_RATIO {
        let size = io::copy(&mut unpacked().take(MAX_UNPACKED + 1), &mut io::sink());
        check_unpacked_size(size.map_err(failed)?)?;
    }
    let mut spool = Spool::new()?;
    chunks(unpacked(), |chunk| spool.write(chunk))?;
    Ok(spool.file)
}
