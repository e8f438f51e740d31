//! From a file's bytes to UTF-8 text or Parquet: gzip, encodings, and what is not data at all.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use sha2::{Digest, Sha256};

use super::{MAX_FILE, MAX_UNPACKED, too_large};

const CHUNK: usize = 1 << 16;

/// The first bytes of files that get mistaken for data, what they are, and the remedy.
const FOREIGN: [(&[u8], &str, &str); 10] = [
    (
        b"PK\x03\x04",
        "a spreadsheet or a zip archive",
        "save it as CSV, or unpack it",
    ),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook", "save it as CSV"),
    (
        b"\x28\xb5\x2f\xfd",
        "compressed with Zstandard",
        "unpack it",
    ),
    (b"\xfd7zXZ", "compressed with xz", "unpack it"),
    (b"BZh91AY", "compressed with bzip2", "unpack it"),
    (b"ARROW1", "an Arrow file", "save it as Parquet"),
    (b"\xff\xfe\0\0", "UTF-32 text", "save it as UTF-8"),
    (
        b"version https://git-lfs",
        "a Git LFS pointer",
        "fetch the file itself with `git lfs pull`",
    ),
    (b"<!DOCTYPE", "a web page", "download the raw file"),
    (b"<!doctype", "a web page", "download the raw file"),
];

#[derive(Clone, Copy)]
pub enum Content {
    Parquet,
    /// With `lines`, the file's name promises one record a line.
    Json {
        lines: bool,
    },
    Table,
}

/// The file itself, or an unpacked and converted copy that has no name.
pub struct Source {
    pub file: Arc<File>,
    pub content: Content,
}

impl Source {
    pub fn open(path: &Path, progress: &dyn Progress) -> Result<Self> {
        let file = plain_file(path)?;
        let warn = |text: &str| progress.warn(&format!("`{}`: {text}", path.display()));
        let name = path.to_string_lossy().to_lowercase();
        let extension = name
            .trim_end_matches(".gz")
            .rsplit('.')
            .next()
            .unwrap_or_default();
        Self::decode(file, extension, &warn)
            .map_err(|e| e.context(format_args!("`{}`", path.display())))
    }

    fn decode(mut file: File, extension: &str, warn: &dyn Fn(&str)) -> Result<Self> {
        if head(&file)?.starts_with(b"\x1f\x8b") {
            file = unpack(&file)?;
        }
        let start = head(&file)?;
        if start.starts_with(b"PAR1") {
            return Ok(Self {
                file: file.into(),
                content: Content::Parquet,
            });
        }
        if let Some((_, what, remedy)) = FOREIGN.iter().find(|(magic, ..)| start.starts_with(magic))
        {
            return Err(Error::input(format!("the file is {what}")).hint(*remedy));
        }
        if extension == "parquet" {
            return Err(Error::input("the file does not start as Parquet does")
                .hint("download or write it again"));
        }
        let encoding = match (Encoding::for_bom(&start), start.as_slice()) {
            (Some((marked, _)), _) if marked != UTF_8 => marked,
            (_, [1..=0x7f, 0, 1..=0x7f, 0, ..]) => UTF_16LE,
            (_, [0, 1..=0x7f, 0, 1..=0x7f, ..]) => UTF_16BE,
            _ => narrow_encoding(&file)?,
        };
        if encoding == WINDOWS_1252 {
            warn(
                "the file is not UTF-8, so it was read as Windows-1252; save it as UTF-8 if that is wrong",
            );
        }
        if encoding != UTF_8 {
            file = convert(&file, encoding)?;
        }
        let first = head(&file)?.into_iter().find(u8::is_ascii_graphic);
        let content = match (extension, first) {
            ("jsonl" | "ndjson", _) => Content::Json { lines: true },
            ("csv" | "tsv", _) => Content::Table,
            ("json", _) | (_, Some(b'{' | b'[')) => Content::Json { lines: false },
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
        within(self.file.metadata().map_err(failed)?.len())?;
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
    let source = Source::open(path, progress)?;
    if matches!(source.content, Content::Parquet) {
        Ok(None)
    } else {
        source.text().map(Some)
    }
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

fn plain_file(path: &Path) -> Result<File> {
    let metadata = path.metadata().map_err(|e| Error::unreadable(path, e))?;
    if !metadata.is_file() {
        return Err(
            Error::input(format!("`{}` is not a plain file", path.display()))
                .hint("name one JSON Lines, JSON, CSV, TSV or Parquet file"),
        );
    }
    if metadata.len() > MAX_FILE {
        let error = too_large(format_args!("{} GiB in a file", MAX_FILE >> 30));
        return Err(error.context(format_args!("`{}`", path.display())));
    }
    File::open(path).map_err(|e| Error::unreadable(path, e))
}

pub fn failed(error: io::Error) -> Error {
    Error::input(format!("the file cannot be read to its end: {error}"))
        .hint("download or write it again")
}

fn within(bytes: u64) -> Result<()> {
    if bytes <= MAX_UNPACKED {
        return Ok(());
    }
    Err(too_large(format_args!(
        "{} GiB for a table, or a compressed or converted file",
        MAX_UNPACKED >> 30
    ))
    .hint("save it as plain UTF-8 JSON Lines, or keep fewer records"))
}

/// Reads `file` without moving its shared position.
fn from_start(file: &File) -> impl BufRead {
    struct Cursor<'a>(&'a File, u64);
    impl Read for Cursor<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0
                .read_at(buffer, self.1)
                .inspect(|read| self.1 += *read as u64)
        }
    }
    BufReader::with_capacity(CHUNK, Cursor(file, 0))
}

fn head(file: &File) -> Result<Vec<u8>> {
    Ok(from_start(file).fill_buf().map_err(failed)?.to_vec())
}

/// Gives `each` every chunk of `reader`, and last of all an empty one.
fn chunks(mut reader: impl BufRead, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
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
struct Spool(File, u64);

impl Spool {
    fn new() -> Result<Self> {
        Ok(Self(
            tempfile::tempfile().map_err(|e| Error::unwritable(&std::env::temp_dir(), e))?,
            0,
        ))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.1 += bytes.len() as u64;
        within(self.1)?;
        self.0
            .write_all(bytes)
            .map_err(|e| Error::unwritable(&std::env::temp_dir(), e))
    }
}

fn unpack(file: &File) -> Result<File> {
    let unpacked = || {
        BufReader::with_capacity(
            CHUNK,
            flate2::bufread::MultiGzDecoder::new(from_start(file)),
        )
    };
    // A large file is measured first, so that one over the limit never fills the disk.
    if file.metadata().map_err(failed)?.len() > MAX_UNPACKED / 1100 {
        within(io::copy(&mut unpacked().take(MAX_UNPACKED + 1), &mut io::sink()).map_err(failed)?)?;
    }
    let mut spool = Spool::new()?;
    chunks(unpacked(), |chunk| spool.write(chunk))?;
    Ok(spool.0)
}

fn lines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

/// UTF-8, or Windows-1252 where nothing beyond ASCII is UTF-8. A mixture has no right reading.
fn narrow_encoding(file: &File) -> Result<&'static Encoding> {
    let (mut line, mut wide, mut broken, mut pending) = (1, false, None, Vec::new());
    chunks(from_start(file), |chunk| {
        if let Some(at) = memchr::memchr(0, chunk) {
            return Err(Error::input(format!(
                "line {}: a zero byte, so this is not text",
                line + lines(&chunk[..at])
            ))
            .hint("give a JSON Lines, JSON, CSV, TSV or Parquet file"));
        }
        pending.extend_from_slice(chunk);
        let mut rest = pending.as_slice();
        while !rest.is_empty() {
            let error = str::from_utf8(rest).err();
            let (valid, after) =
                rest.split_at(error.map_or(rest.len(), |error| error.valid_up_to()));
            (line, wide, rest) = (line + lines(valid), wide || !valid.is_ascii(), after);
            // A character that the end of a chunk cut in two waits for the next.
            if error.is_none_or(|error| error.error_len().is_none() && !chunk.is_empty()) {
                break;
            }
            (broken, rest) = (broken.or(Some(line)), &after[1..]);
        }
        pending = rest.to_vec();
        match broken {
            Some(line) if wide => Err(Error::input(format!(
                "line {line}: a byte that is not UTF-8, in a file that is"
            ))
            .hint("mend that line, or save the whole file as UTF-8")),
            _ => Ok(()),
        }
    })?;
    Ok(if broken.is_some() {
        WINDOWS_1252
    } else {
        UTF_8
    })
}

fn convert(file: &File, encoding: &'static Encoding) -> Result<File> {
    let (mut spool, mut decoder, mut line) =
        (Spool::new()?, encoding.new_decoder_with_bom_removal(), 1);
    let mut text = String::with_capacity(4 * CHUNK);
    chunks(from_start(file), |chunk| {
        text.clear();
        let (result, _) =
            decoder.decode_to_string_without_replacement(chunk, &mut text, chunk.is_empty());
        line += lines(text.as_bytes());
        if result != DecoderResult::InputEmpty {
            return Err(Error::input(format!(
                "line {line}: the text is not valid {}",
                encoding.name()
            ))
            .hint("save the file as UTF-8"));
        }
        spool.write(text.as_bytes())
    })?;
    Ok(spool.0)
}
